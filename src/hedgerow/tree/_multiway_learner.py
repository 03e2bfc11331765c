"""The learner of ID3 and C4.5, whose categorical splits have a branch for each level."""

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Floats, Int64s, Records
from hedgerow._table.dataset import Dataset
from hedgerow._table.tables import Table, make_column_reader
from hedgerow._utils.sorting import find_upper_bound
from hedgerow.tree._exact.multiway import MultiwayParams, grow_multiway
from hedgerow.tree._exact.training_context import BuilderParams
from hedgerow.tree._format import THRESHOLD, Tree
from hedgerow.tree._learner import MemberOptions, PruningParams, TreeLearner
from hedgerow.tree._model import TreeModel
from hedgerow.tree._pruning.context import PruningContext

_COLLAPSE_TOLERANCE = 1e-3  # in training errors, as in Weka's J48


class MultiwayLearner(TreeLearner):
    """Grows multiway trees. `snaps_thresholds` and `collapses` are C4.5's `snap_thresholds` and `collapse`."""

    def __init__(
        self,
        dataset: Dataset,
        empty_model: TreeModel,
        builder_params: BuilderParams,
        pruning: PruningParams,
        multiway_params: MultiwayParams,
        *,
        snaps_thresholds: bool = False,
        collapses: bool = False,
    ) -> None:
        super().__init__(dataset, empty_model, builder_params, pruning)
        self._table = dataset.table
        self._multiway_params = multiway_params
        self._snaps_thresholds = snaps_thresholds
        self._collapses = collapses

    def _grow_tree(
        self,
        weights: Floats,
        cancel_flag: Int64s,
        min_split_cost: float,
        is_temporary: bool,
        options: MemberOptions | None,
    ) -> Tree:
        column_mask = True if options is None else options.column_mask
        tree, min_spacings = grow_multiway(
            self.training_context, self._multiway_params, weights, cancel_flag, column_mask
        )
        if self._snaps_thresholds:
            _snap_thresholds(tree, self._table, weights, min_spacings / 10)
        return tree

    def _postprocess_tree(self, context: PruningContext) -> Tree:
        """With `collapses`, replace each subtree that does not reduce the training error by a leaf."""
        if not self._collapses:
            return context.tree
        as_leaf = context.training_errors
        as_subtree = context.nodes.sum_subtrees(0, as_leaf[~context.tree.is_split])
        becomes_leaf = context.tree.is_split & (as_subtree >= as_leaf - _COLLAPSE_TOLERANCE)
        return context.nodes.collapse(becomes_leaf) if becomes_leaf.any() else context.tree


def _snap_thresholds(tree: Tree, table: Table, weights: Floats, tolerances: Floats) -> None:
    """Lower each threshold of `tree`, in place, to a value that its column has in a row with a positive weight.

    A value may exceed the threshold by its column's item of `tolerances`.
    """
    splits = tree.splits
    read_column = make_column_reader(table, np.flatnonzero(weights))
    for column in set(splits["column"][splits["kind"] == THRESHOLD].tolist()):
        _snap_column_thresholds(splits, column, np.sort(read_column(column)), tolerances[column])


@kernel
def _snap_column_thresholds(splits: Records, column: int, sorted_values: Floats, tolerance: float) -> None:
    """Do as `_snap_thresholds` does for those of `splits` that read `column`. NaN is last in `sorted_values`."""
    for split_index in range(len(splits)):
        split = splits[split_index]
        if split.column == column:
            index = find_upper_bound(sorted_values, 0, len(sorted_values), split.threshold + tolerance) - 1
            # For large values, that sum may round up to the first value above the threshold.
            index -= sorted_values[index] - split.threshold > tolerance
            split.threshold = sorted_values[index] + 0.0  # the addition turns -0.0 into 0.0
