"""Moves raw predictions from the shards to an `Objective`, and its derivatives back.

A user's function gives no loss, which early stopping needs. So a row's loss starts at zero, and each round adds the
integral of its gradient along that round's step, by the trapezoid rule. That is exact for a quadratic loss.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._boosting.sharding import ShardRows
from hedgerow._jit.decorators import inline
from hedgerow._jit.typing import Floats, Int64s
from hedgerow._loss.losses import LossState


@dataclass(slots=True, kw_only=True)
class ExternalRows:
    """A process's training rows, followed by its validation rows. An array has one row's outputs after another's."""

    dataset_starts: Int64s
    shard_ranges: Int64s  # for each shard in turn, the start and the stop of its rows of each dataset
    raw_prediction: Floats
    steps: Floats  # what the latest round added to `raw_prediction`
    gradient: Floats
    hessian: Floats
    loss: Floats  # one for each row
    integrates_loss: bool

    @classmethod
    def allocate(cls, row_counts: list[int], n_outputs: int) -> Self:
        """Return the arrays for datasets of `row_counts`."""
        row_count = sum(row_counts)
        return cls(
            dataset_starts=np.cumsum([0, *row_counts[:-1]]),
            shard_ranges=np.zeros(0, np.int64),
            raw_prediction=np.zeros(row_count * n_outputs),
            steps=np.zeros(row_count * n_outputs),
            gradient=np.zeros(row_count * n_outputs),
            hessian=np.zeros(row_count * n_outputs),
            loss=np.zeros(row_count),
            integrates_loss=True,
        )

    def attach(self, partition: list[ShardRows], raw_predictions: list[Floats]) -> None:
        """Prepare for new shards, which have the rows in `partition` and each dataset's `raw_predictions`."""
        bounds = np.array([[(rows.start, rows.stop) for rows in shard.ranges] for shard in partition], np.int64)
        self.shard_ranges = (bounds + self.dataset_starts[:, None]).ravel()
        self.raw_prediction[:] = np.concatenate(raw_predictions).ravel()


@inline
def load_derivatives(rows: ExternalRows, rank: int, state: LossState, has_moved: bool) -> None:
    """Copy the derivatives and losses of the shard `rank` from `rows` to `state`. If `has_moved`, a round preceded."""
    if state.n_outputs == 1:  # with that constant the copies are contiguous, and LLVM vectorizes them
        _load_derivatives(rows, rank, state, has_moved, 1)
    else:
        _load_derivatives(rows, rank, state, has_moved, state.n_outputs)


@inline
def _load_derivatives(rows: ExternalRows, rank: int, state: LossState, has_moved: bool, n_outputs: int) -> None:
    n_datasets = len(rows.dataset_starts)
    offset = 0
    for index in range(rank * n_datasets, (rank + 1) * n_datasets):
        start = rows.shard_ranges[2 * index]
        size = rows.shard_ranges[2 * index + 1] - start
        losses = rows.loss[start:]
        for output in range(n_outputs):
            negative_gradient = state.negative_gradient[output * state.stride + offset :]
            hessian = state.hessian[output * state.stride + offset :]
            new_gradient = rows.gradient[start * n_outputs + output :]
            new_hessian = rows.hessian[start * n_outputs + output :]
            steps = rows.steps[start * n_outputs + output :]
            for row in range(size if has_moved and rows.integrates_loss else 0):
                losses[row] += 0.5 * (new_gradient[row * n_outputs] - negative_gradient[row]) * steps[row * n_outputs]
            for row in range(size):
                negative_gradient[row] = -new_gradient[row * n_outputs]
                hessian[row] = abs(new_hessian[row * n_outputs])  # so that a step descends where the loss is concave
        shard_losses = state.loss[offset:]
        for row in range(size):
            shard_losses[row] = losses[row]
        offset += size
    for row in range(offset, state.stride):
        state.loss[row] = 0.0  # the padding has held quantized gradients


@inline
def store_raw_predictions(rows: ExternalRows, rank: int, state: LossState) -> None:
    """Copy the raw predictions of the shard `rank` from `state` to `rows`, and record how far they have moved."""
    if state.n_outputs == 1:
        _store_raw_predictions(rows, rank, state, 1)
    else:
        _store_raw_predictions(rows, rank, state, state.n_outputs)


@inline
def _store_raw_predictions(rows: ExternalRows, rank: int, state: LossState, n_outputs: int) -> None:
    n_datasets = len(rows.dataset_starts)
    offset = 0
    for index in range(rank * n_datasets, (rank + 1) * n_datasets):
        start = rows.shard_ranges[2 * index]
        size = rows.shard_ranges[2 * index + 1] - start
        for output in range(n_outputs):
            source = state.raw_prediction[output * state.stride + offset :]
            destination = rows.raw_prediction[start * n_outputs + output :]
            steps = rows.steps[start * n_outputs + output :]
            for row in range(size):
                steps[row * n_outputs] = source[row] - destination[row * n_outputs]
                destination[row * n_outputs] = source[row]
        offset += size
