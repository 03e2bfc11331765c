"""The two ways to run a batch of rounds: in one kernel for a built-in loss, or with an `Objective`'s derivatives."""

from functools import partial
from typing import Protocol

from hedgerow._boosting.data import BoostingData
from hedgerow._boosting.external_rows import ExternalRows
from hedgerow._boosting.shard_group import ShardGroup
from hedgerow._boosting.training_loop import Shard, run_external_steps, run_fused_rounds
from hedgerow._jit.typing import Records
from hedgerow._loss.objective import Objective
from hedgerow.tree._writer import TreeWriter


class RoundDriver(Protocol):
    def attach(self, group: ShardGroup, trees: TreeWriter, round_losses: Records) -> None:
        """Prepare to run `group`, and compile its kernel so that no round's time includes that. The rest are empty."""
        ...

    def run_rounds(self, group: ShardGroup, first_round: int, trees: TreeWriter, round_losses: Records) -> None:
        """Run a round on `group` for each of `round_losses`, numbered from `first_round`. Write those and `trees`."""
        ...


class FusedDriver:
    """Runs all the rounds in one kernel, with the derivatives of the shards' built-in loss."""

    def attach(self, group: ShardGroup, trees: TreeWriter, round_losses: Records) -> None:
        run_fused_rounds(group.shards[0], 0, trees, round_losses)

    def run_rounds(self, group: ShardGroup, first_round: int, trees: TreeWriter, round_losses: Records) -> None:
        group.run_kernel(run_fused_rounds, first_round, trees, round_losses)


class ObjectiveDriver:
    """Returns to Python after every round, for the derivatives of `objective` on each dataset of `data`."""

    def __init__(self, objective: Objective, data: BoostingData, n_outputs: int, n_jobs: int | None) -> None:
        self._objectives = [
            objective.bind_rows(dataset.y, dataset.constraints.groups, n_jobs) for dataset in data.datasets
        ]
        self._rows = ExternalRows.allocate([dataset.row_count for dataset in data.datasets], n_outputs)
        self._dataset_slices = [slice(data.training.row_count), slice(data.training.row_count, None)]
        self._n_outputs = n_outputs

    def attach(self, group: ShardGroup, trees: TreeWriter, round_losses: Records) -> None:
        self._rows.attach(group.partition, group.gather_raw_predictions())
        self._evaluate_objective()
        run_external_steps(group.shards[0], self._rows, 0, trees, round_losses, 0, 0)

    def run_rounds(self, group: ShardGroup, first_round: int, trees: TreeWriter, round_losses: Records) -> None:
        def run_shard(shard: Shard) -> None:
            run_steps = partial(run_external_steps, shard, self._rows, first_round, trees, round_losses)
            if shard.grower.context.rank:  # waking a thread for each round would take as long as a small round does
                return run_steps(0, len(round_losses) + 1)
            run_steps(0, 1)
            for step in range(1, len(round_losses) + 1):
                self._evaluate_objective()
                run_steps(step, step + 1)

        group.run_kernel(run_shard)

    def _evaluate_objective(self) -> None:
        """Give the external rows the derivatives at their current raw predictions."""
        rows = self._rows
        shape = (-1, self._n_outputs)
        for objective, dataset_slice in zip(self._objectives, self._dataset_slices, strict=False):
            derivatives = objective.compute_derivatives(rows.raw_prediction.reshape(shape)[dataset_slice])
            rows.gradient.reshape(shape)[dataset_slice] = derivatives.gradient
            rows.hessian.reshape(shape)[dataset_slice] = derivatives.hessian
            rows.integrates_loss = derivatives.loss is None
            if derivatives.loss is not None:
                rows.loss[dataset_slice] = derivatives.loss
