"""Chooses the weights of an average of predictions."""

import itertools
from collections.abc import Callable

import numpy as np

from hedgerow._jit.typing import Array, Floats

_UNITS_PER_MEMBER = 3
_SPARSE_UNIT_COUNT = 10
_STANDARD_ERROR_MULTIPLE = 0.5


def choose_blend_weights(
    predictions: list[Floats], compute_losses: Callable[[Floats], Floats], row_weights: Floats
) -> Floats:
    """Return a weight for each of the held-out `predictions`. They sum to 1, and may be 0.

    ``compute_losses(prediction)`` returns each row's loss. The weights start equal. A unit of weight is moved from one
    member to another for as long as that lowers the mean loss by more than its noise would. So with few rows, where
    choosing a member would be chance, they stay equal.
    """
    units = np.full(len(predictions), _UNITS_PER_MEMBER)
    blend = np.asarray(sum(predictions) / len(predictions))
    return _search_weights(predictions, compute_losses, row_weights, units, blend)


def choose_sparse_blend_weights(
    predictions: list[Floats], compute_losses: Callable[[Floats], Floats], row_weights: Floats
) -> Floats:
    """Like `choose_blend_weights`, but for members of very unequal quality. The best one starts with all the weight.

    So another member is added only if it lowers the loss, and most weights stay 0.
    """
    best_index = int(np.argmin([(row_weights * compute_losses(prediction)).sum() for prediction in predictions]))
    units = np.zeros(len(predictions), np.int64)
    units[best_index] = _SPARSE_UNIT_COUNT
    return _search_weights(predictions, compute_losses, row_weights, units, predictions[best_index])


def compute_improvement_margin(losses: Floats, new_losses: Floats, row_weights: Floats) -> float:
    """Return how much the mean of `new_losses` is below that of `losses`, less an allowance for its noise."""
    decreases = row_weights / row_weights.sum() * (losses - new_losses)
    scale = np.abs(decreases).max() or 1.0  # so that the squares stay finite
    return float(decreases.sum() - _STANDARD_ERROR_MULTIPLE * scale * np.sqrt(((decreases / scale) ** 2).sum()))


def _search_weights(
    predictions: list[Floats],
    compute_losses: Callable[[Floats], Floats],
    row_weights: Floats,
    units: Array,
    blend: Floats,
) -> Floats:
    """Return the weights that greedy moves reach from the integer `units`, whose prediction is `blend`."""
    unit_count = int(units.sum())
    losses = compute_losses(blend)
    for _ in range(2 * unit_count):
        best_margin = 0.0
        best_move = None
        for source, target in itertools.permutations(range(len(predictions)), 2):
            if units[source]:
                new_blend = blend + (predictions[target] - predictions[source]) / unit_count
                new_losses = compute_losses(new_blend)
                margin = compute_improvement_margin(losses, new_losses, row_weights)
                if margin > best_margin:
                    best_margin = margin
                    best_move = source, target, new_blend, new_losses
        if best_move is None:
            break
        source, target, blend, losses = best_move
        units[source] -= 1
        units[target] += 1
    return units / unit_count
