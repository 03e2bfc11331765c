"""The path of one row through a single tree, which `explain.reasons` describes and `export.to_dot` highlights."""

from typing import Any

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow._table.containers import to_single_row
from hedgerow.tree._model import TreeModel
from hedgerow.tree._nodes import Nodes
from hedgerow.tree._predict.fractional import FractionalPredictor


def compute_path_fractions(model: TreeModel, row: Any) -> Floats:
    """Return the fraction of the user's `row` that passes through each node of the single tree `model`."""
    table, _ = model.schema.encode(to_single_row(row))
    nodes = Nodes(model.trees[0])
    end_fractions = np.zeros(len(nodes))
    for assignments in FractionalPredictor(nodes).assign_leaves(table):
        end_fractions += np.bincount(assignments.nodes, assignments.fractions, len(nodes))
    is_split = nodes.tree.is_split
    return nodes.sum_subtrees(end_fractions[is_split], end_fractions[~is_split])
