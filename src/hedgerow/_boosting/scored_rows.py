"""Rows on which Python code compares raw predictions, by the booster's own loss."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hedgerow._boosting.parameters import BoosterParams
from hedgerow._boosting.sharding import ShardRows
from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Array, Floats, Int64s
from hedgerow._loss.losses import LossSpec, LossState, count_target_arrays, update_derivatives
from hedgerow._loss.objective import RowDerivatives, RowObjective
from hedgerow._table.dataset import Dataset

_GAUSS_NODES = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)  # their mean integrates a cubic on [0, 1] exactly


@dataclass(frozen=True)
class ScoredRows:
    """The `targets`, of shape (n_targets, n_rows), the `weights` and the `groups` of some rows of all processes."""

    params: BoosterParams
    targets: Array
    weights: Floats
    groups: Int64s | None = None
    reference: Floats | None = None  # the raw predictions that `with_reference` was given

    @classmethod
    def gather(cls, params: BoosterParams, dataset: Dataset, rows: Array) -> Self:
        """Return the ascending `rows` of `dataset`, together with those of the other processes."""
        communicator = dataset.communicator
        targets = communicator.gather(dataset.targets[:, rows], rows)
        groups = dataset.constraints.groups if params.objective else None
        if groups is not None:
            groups = communicator.gather(groups[rows], rows)
        return cls(params, targets, communicator.gather(dataset.weights[rows], rows), groups)

    def with_reference(self, raw_prediction: Floats) -> Self:
        """Return these rows with losses that are comparable between predictions near `raw_prediction`.

        It gives an adaptive delta. It is also where a loss is zero if only its gradient is known.
        """
        return replace(self, reference=raw_prediction)

    def compute_losses(self, raw_prediction: Floats) -> Floats:
        """Return each row's loss under `raw_prediction`, of shape (n_rows, n_outputs)."""
        if self.params.loss.has_loss_values:
            losses = self.compute_derivatives(raw_prediction).loss
            assert losses is not None
            return losses
        assert self.reference is not None
        steps = raw_prediction - self.reference
        terms = [self.compute_derivatives(self.reference + node * steps).gradient * steps for node in _GAUSS_NODES]
        return np.mean(terms, axis=0).sum(axis=1)

    def compute_derivatives(self, raw_prediction: Floats) -> RowDerivatives:
        """Return the derivatives at `raw_prediction`."""
        if self._row_objective:
            return self._row_objective.compute_derivatives(raw_prediction)
        return evaluate_loss(self.params.loss, self.targets, raw_prediction, self.params.quantiles, self._delta)

    @cached_property
    def _row_objective(self) -> RowObjective | None:
        objective = self.params.objective
        return objective.bind_rows(self.targets[0], self.groups, 1) if objective else None

    @cached_property
    def _delta(self) -> float:
        if not self.params.loss.has_adaptive_delta or self.reference is None:
            return 0.0
        return float(np.quantile(np.abs(self.targets.T - self.reference), self.params.quantiles[0]))


def evaluate_loss(
    loss: LossSpec, targets: Array, raw_prediction: Floats, quantiles: ArrayLike = 0.5, delta: float = 0.0
) -> RowDerivatives:
    """Evaluate the built-in `loss` for `targets`, of shape (n_targets, n_rows), at `raw_prediction`."""
    row_count, output_count = raw_prediction.shape
    layout = ShardRows([range(row_count)], row_count)
    state = LossState.allocate(
        loss,
        quantiles,
        y_true=layout.take([targets.T], count_target_arrays(loss, output_count)),
        raw_prediction=layout.take([raw_prediction], output_count),
        loss_buffer=np.zeros(layout.stride),
    )
    state.delta = delta
    _evaluate_loss(state)
    return RowDerivatives(
        gradient=-state.negative_gradient.reshape(output_count, -1).T[:row_count],
        hessian=state.hessian.reshape(output_count, -1).T[:row_count],
        loss=state.loss[:row_count],
    )


@kernel
def _evaluate_loss(state: LossState) -> None:
    update_derivatives(state)
