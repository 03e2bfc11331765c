"""One boosting run with fixed parameters, which adds rounds on request."""

import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np

from hedgerow._boosting.bin_mapper import BinCache, BinMapper, fit_bin_mapper
from hedgerow._boosting.data import BoostingData
from hedgerow._boosting.drivers import FusedDriver, ObjectiveDriver, RoundDriver
from hedgerow._boosting.model import ROUND_LOSSES
from hedgerow._boosting.parameters import BoosterParams
from hedgerow._boosting.replay import LOGGED_NODE, SplitLog
from hedgerow._boosting.shard_group import ShardGroup
from hedgerow._boosting.thread_layout import TreeCost, choose_thread_layout
from hedgerow._boosting.tree_output import allocate_tree_writer
from hedgerow._jit.typing import Array, Floats, Records
from hedgerow._parallel.thread_pool import choose_thread_group_size
from hedgerow._table.dataset import Dataset
from hedgerow._table.tables import SparseTable
from hedgerow.tree._format import RaggedArray, Tree
from hedgerow.tree._writer import TreeWriter

_BATCH_SECONDS = 0.1
_MAX_BATCH_LEAF_COUNT = 2**18
_MAX_BATCH_GROWTH = 10  # a batch has at most this many times the rounds of the previous one
_DEFAULT_BIN_DENSITY = 0.05  # the typical fraction of rows outside the default bin of a dense table's feature
# The threads are halved if they have been idle for longer than both of these.
_MAX_IDLE_SECONDS = 0.1
_MAX_IDLE_FRACTION = 0.45
_MAX_LOSS = 1e250


@dataclass(frozen=True)
class Recording:
    """The splits of a run, as a LOGGED_NODE array for each round, and the bins that they refer to."""

    bin_mapper: BinMapper
    nodes_by_round: list[Records]


class Booster:
    """Bins the rows once, and collects the `trees` and `round_losses` of the rounds that it runs."""

    def __init__(
        self,
        data: BoostingData,
        params: BoosterParams,
        n_jobs: int | None,
        *,
        first_round: int = 0,
        previous_orderings: RaggedArray | None = None,
        bin_cache: BinCache | None = None,
        recording: Recording | None = None,
    ) -> None:
        """Prepare to fit `data` on up to `n_jobs` threads.

        A warm start passes the number of rounds that it has as `first_round`, and its trees' `previous_orderings`.
        The first rounds repeat the splits of `recording`, if it is given.
        """
        training = data.training
        previous_orderings = previous_orderings or RaggedArray()
        self._params = params
        self._first_round = first_round
        self._driver: RoundDriver = FusedDriver()
        if params.objective:
            self._driver = ObjectiveDriver(params.objective, data, params.n_outputs, n_jobs)
        self._replayed_rounds = recording.nodes_by_round if recording else []
        self._recorded_rounds: list[Records] | None = None
        if recording:
            self._bin_mapper = recording.bin_mapper
        else:
            self._bin_mapper = fit_bin_mapper(training.absorb_offsets(), params, n_jobs, previous_orderings, bin_cache)
        orderings = [previous_orderings[index] for index in range(len(previous_orderings))]
        self.orderings = RaggedArray.from_lists(orderings + self._bin_mapper.list_orderings())
        self.trees: list[Tree] = []
        self.round_losses: Records = np.zeros(0, ROUND_LOSSES)

        features = self._bin_mapper.features
        table = training.table
        density = _DEFAULT_BIN_DENSITY
        if isinstance(table, SparseTable):
            density = table.matrix.nnz / max(1, training.row_count * len(features))
        max_leaves = params.count_max_leaves(training.row_count)
        self._tree_cost = TreeCost.estimate(
            features, training.row_count, density, params.value_width, max_leaves, bool(params.max_leaf_nodes)
        )
        self._max_batch_rounds = 1 if params.objective else _MAX_BATCH_GROWTH  # an objective's cost is unknown
        self._seconds_per_round = 1e-9 * self._tree_cost.compute_times(1, np.ones(1))[0] * params.trees_per_round
        self._create_shards(data, choose_thread_group_size(n_jobs))

    @property
    def n_rounds(self) -> int:
        return len(self.round_losses)

    @property
    def training_dataset(self) -> Dataset:
        """The training set, in which held-out rows have weight 0."""
        return self._group.data.training

    def find_validation_rows(self) -> Array:
        """Return the rows of the last dataset that have a validation weight."""
        data = self._group.data
        weights = data.holdout_weights if data.validation is None else data.validation.weights
        return np.zeros(0, np.intp) if weights is None else np.flatnonzero(weights > 0)

    def gather_raw_predictions(self) -> list[Floats]:
        """Return the current raw predictions of each dataset, with shape (n_rows, n_outputs)."""
        return self._group.gather_raw_predictions()

    def start_recording(self) -> None:
        """Keep the splits of every round. Call it before the first."""
        self._recorded_rounds = []

    def get_recording(self, n_rounds: int) -> Recording:
        """Return the splits of the first `n_rounds`, after `start_recording`."""
        assert self._recorded_rounds is not None
        return Recording(self._bin_mapper, self._recorded_rounds[:n_rounds])

    def keep_threads(self) -> AbstractContextManager[object]:
        """Return a context in which all the batches of rounds run on the same threads."""
        return self._group.pool.keep_alive()

    def run_until(self, n_rounds: int) -> None:
        """Add rounds until there are `n_rounds`."""
        while self.n_rounds < n_rounds:
            self._shrink_if_oversubscribed()
            self._run_batch(self.choose_batch_size(n_rounds - self.n_rounds))

    def choose_batch_size(self, max_rounds: int) -> int:
        """Return as many rounds as take about a tenth of a second: at least one, and at most `max_rounds`."""
        max_leaves = self._group.shards[0].grower.max_leaves
        rounds_by_memory = _MAX_BATCH_LEAF_COUNT // (max_leaves * self._params.n_outputs)
        rounds_by_time = int(_BATCH_SECONDS / self._seconds_per_round)
        n_rounds = max(1, min(max_rounds, self._max_batch_rounds, rounds_by_memory, rounds_by_time))
        return int(self.training_dataset.communicator.min(n_rounds))

    def _run_batch(self, n_rounds: int) -> None:
        """Add up to `n_rounds` in one call of the kernel."""
        group = self._group
        replayed_rounds = self._replayed_rounds[self.n_rounds : self.n_rounds + n_rounds]
        n_rounds = len(replayed_rounds) or n_rounds
        trees = self._allocate_writer(n_rounds)
        logged_nodes = np.empty(0 if self._recorded_rounds is None else len(trees.is_split), LOGGED_NODE)
        if replayed_rounds:
            logged_nodes = np.concatenate(replayed_rounds)
        for shard in group.shards:
            shard.split_log = SplitLog(logged_nodes, is_replayed=bool(replayed_rounds))
        round_losses = np.zeros(n_rounds, ROUND_LOSSES)

        group.pool.set_expected_work(1e9 * self._seconds_per_round * n_rounds)
        start_time = time.perf_counter()
        self._driver.run_rounds(group, self._first_round + self.n_rounds, trees, round_losses)
        elapsed_seconds = time.perf_counter() - start_time
        self._max_batch_rounds = _MAX_BATCH_GROWTH * n_rounds
        self._seconds_per_round = max(1e-6, elapsed_seconds / n_rounds)
        self._group_seconds += elapsed_seconds

        if not (np.abs(round_losses["training"]) < _MAX_LOSS).all():
            raise ValueError("The training loss diverged. Lower learning_rate.")
        self.round_losses = np.concatenate([self.round_losses, round_losses])
        new_trees = trees.copy_trees(n_rounds * self._params.trees_per_round, self.orderings)
        self.trees += new_trees
        if self._recorded_rounds is not None:
            node_counts = np.reshape([len(tree.is_split) for tree in new_trees], (n_rounds, -1)).sum(axis=1)
            self._recorded_rounds += np.split(logged_nodes[: node_counts.sum()].copy(), np.cumsum(node_counts)[:-1])

    def _create_shards(self, data: BoostingData, max_thread_count: int) -> None:
        """Divide `data` among up to `max_thread_count` threads."""
        layout = choose_thread_layout(self._tree_cost, max_thread_count)
        self._group = ShardGroup(data, self._bin_mapper, self._params, layout)
        self._group_seconds = 0.0
        self._driver.attach(self._group, self._allocate_writer(0), self.round_losses[:0])

    def _shrink_if_oversubscribed(self) -> None:
        """Halve the threads if other work takes their cores.

        At each barrier all threads wait for any that is descheduled, so they can be far slower than one thread. The
        model does not depend on their number.
        """
        thread_count = len(self._group.shards)
        max_idle_seconds = max(_MAX_IDLE_SECONDS, _MAX_IDLE_FRACTION * self._group_seconds)
        # In a cluster, the threads are also idle while they wait for other processes.
        is_local = self.training_dataset.communicator.is_local
        if is_local and thread_count > 1 and self._group.idle_seconds > max_idle_seconds:
            data = replace(self._group.data, initial_raw_predictions=self._group.gather_raw_predictions())
            del self._group  # so that the old shards and the new ones are never in memory together
            self._create_shards(data, thread_count // 2)

    def _allocate_writer(self, n_rounds: int) -> TreeWriter:
        max_leaves = self._group.shards[0].grower.max_leaves
        has_categories = bool(self.training_dataset.schema.categorical_indices)
        return allocate_tree_writer(
            n_rounds * self._params.trees_per_round, max_leaves, self._params.value_width, has_categories
        )
