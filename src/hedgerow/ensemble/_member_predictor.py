"""Predicts the same rows with each of AdaBoost's members in turn."""

from typing import Any

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.tables import MatrixTable, SparseTable
from hedgerow.ensemble._members import Member, MemberInput, predict_member
from hedgerow.ensemble._row_blocks import RowBlocks
from hedgerow.tree._model import TreeModel
from hedgerow.tree._nodes import Nodes
from hedgerow.tree._predict.split_predicate import NO_SPLIT, RoutingTable, find_branch, make_row_values


class MemberPredictor:
    """Predicts the same rows with one member after another. A class is predicted as its index."""

    def __init__(self, inputs: MemberInput, classes: list[Array], blocks: RowBlocks) -> None:
        self._row_values: Any = None  # dense or sparse, from `make_row_values`
        if inputs.container is None:
            if not isinstance(inputs.table, SparseTable):
                inputs = MemberInput(MatrixTable(inputs.table.read_rows(0, inputs.row_count)))
            self._row_values = make_row_values(inputs.table, 0, inputs.row_count)
        self._inputs = inputs
        self._classes = classes
        self._blocks = blocks
        self._columns = np.arange(inputs.table.shape[1])

    def predict(self, member: Member) -> Floats:
        """Return the value or class index that `member` predicts for each row."""
        if isinstance(member, TreeModel) and member.trees[0].has_direct_routing:
            nodes = Nodes(member.trees[0])
            node_predictions = nodes.interleave_items(0.0, member.compute_leaf_predictions())
            predictions = np.empty(self._inputs.row_count)
            routing = RoutingTable.from_nodes(nodes)
            self._blocks.map(
                lambda rows: _predict_tree(routing, self._row_values, node_predictions, rows.start, predictions[rows])
            )
            return predictions
        values = predict_member(member, self._columns, self._inputs, self._classes, is_hard_voting=True)
        return values.argmax(axis=1).astype(np.float64) if self._classes else values[:, 0]


@kernel
def _predict_tree(
    routing: RoutingTable, row_values: Any, node_predictions: Floats, first_row: int, predictions: Floats
) -> None:
    """Write the item of `node_predictions` for the leaf of each row from `first_row` on to `predictions`."""
    for index in range(len(predictions)):
        node = 0
        while routing.split_indices[node] != NO_SPLIT:
            split_index = routing.split_indices[node]
            branch = find_branch(routing, split_index, row_values, first_row + index)
            node = routing.children[routing.first_child[split_index] + branch]
        predictions[index] = node_predictions[node]
