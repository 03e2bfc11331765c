"""Class probabilities from decision values: Platt scaling for each pair of classes, then pairwise coupling."""

import numpy as np
from scipy import special

from hedgerow._jit.typing import Bools, Floats

MIN_PAIRWISE_PROBABILITY = 1e-7
_MAX_NEWTON_STEPS = 100
_COUPLING_BATCH_VALUE_COUNT = 2**18  # the number of matrix entries that are held at once


def fit_sigmoid(decision_values: Floats, is_positive: Bools, weights: Floats) -> tuple[float, float]:
    """Return A and B of P(positive) = 1 / (1 + exp(A f + B)), where f is one of `decision_values` (Platt, 2000).

    They minimize the log loss, under `weights`, against Platt's smoothed version of `is_positive`. The solver is
    Newton's method with a backtracking line search.
    """
    positive_weight = weights[is_positive].sum()
    negative_weight = weights[~is_positive].sum()
    targets = np.where(is_positive, (positive_weight + 1) / (positive_weight + 2), 1 / (negative_weight + 2))
    features = np.column_stack([decision_values, np.ones(len(decision_values))])

    def compute_loss(params: Floats) -> float:
        exponents = features @ params
        return float(weights @ (np.logaddexp(0, exponents) - (1 - targets) * exponents))

    params = np.array([0, np.log((negative_weight + 1) / (positive_weight + 1))])
    for _ in range(_MAX_NEWTON_STEPS):
        probabilities = special.expit(-features @ params)
        gradient = features.T @ (weights * (targets - probabilities))
        if np.abs(gradient).max() < 1e-5:
            break
        hessian = (features.T * (weights * probabilities * (1 - probabilities))) @ features
        step = -np.linalg.lstsq(hessian + 1e-12 * np.eye(2), gradient)[0]
        loss = compute_loss(params)
        while compute_loss(params + step) > loss + 1e-4 * gradient @ step and np.abs(step).max() > 1e-12:
            step /= 2
        params += step
    return float(params[0]), float(params[1])


def couple_pairwise_probabilities(log_odds: Floats, n_classes: int) -> Floats:
    """Return the class probabilities that agree best with the pairwise `log_odds` (Wu, Lin and Weng, 2004).

    `log_odds` has shape (n_rows, n_pairs), and is positive for the first class of a pair. With r_ij the probability of
    class i against class j, the result P minimizes the sum over the pairs of (r_ji P_i - r_ij P_j)^2, which is a
    quadratic form P' Q P, subject to sum P = 1.
    """
    first_classes, second_classes = np.triu_indices(n_classes, 1)
    diagonal = np.arange(n_classes)
    probabilities = np.empty((len(log_odds), n_classes))
    batch_size = _COUPLING_BATCH_VALUE_COUNT // n_classes**2 + 1
    for start in range(0, len(log_odds), batch_size):
        batch = slice(start, start + batch_size)
        clipped = np.clip(special.expit(log_odds[batch]), MIN_PAIRWISE_PROBABILITY, 1 - MIN_PAIRWISE_PROBABILITY)
        pairwise = np.zeros((len(clipped), n_classes, n_classes))
        pairwise[:, first_classes, second_classes] = clipped
        pairwise[:, second_classes, first_classes] = 1 - clipped
        quadratic_form = -pairwise * pairwise.transpose(0, 2, 1)
        quadratic_form[:, diagonal, diagonal] = (pairwise**2).sum(axis=1)
        # Adding 1 to every entry of Q does not move the constrained minimum, and it makes Q positive definite.
        unnormalized = np.maximum(np.linalg.solve(quadratic_form + 1, np.ones(n_classes)), 1e-300)
        probabilities[batch] = unnormalized / unnormalized.sum(axis=1, keepdims=True)
    return probabilities
