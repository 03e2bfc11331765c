"""Merged trees as a list of edges, each of which passes some fraction of a row from a split to a node."""

import numpy as np

from hedgerow._analysis.additive_model import MergedTrees
from hedgerow._jit.typing import Array, Bools, Floats, Records
from hedgerow.tree._format import FIRST_BRANCH, LAST_BRANCH
from hedgerow.tree._predict.split_predicate import UNROUTED

EDGE = np.dtype(
    [
        ("weight_fraction", "f8"),  # its fraction of the split's training weight
        ("unrouted_fraction", "f8"),  # the fraction that it takes of a row whose branch is UNROUTED
        ("value", "f8"),  # the value of a row that ends at its target, or 0 if the row continues
        ("split", "i4"),
        ("column", "i4"),
        ("branch", "i4"),
        ("depth", "i4"),  # 1 for an edge from a tree's root
        # TreeSHAP fills in the next two fields.
        ("previous_depth", "i4"),  # the depth of the previous edge on the path that has the same column, or 0
        ("n_points", "i4"),  # at depth 1, the number of quadrature points that the subtree needs
    ],
    align=True,
)


def list_edges(trees: MergedTrees, end_values: Floats, node_mask: Bools) -> tuple[Records, Array]:
    """Return the edges of `trees` that lead to the nodes in `node_mask`, in preorder, and the target node of each.

    `end_values` holds the value of a row that ends at each node. A split at which rows stop has an extra stop edge,
    whose target is the split's own node.
    """
    nodes = trees.nodes
    has_incoming_edge = node_mask & (nodes.depth > 1)
    has_stop_edge = node_mask & trees.stops_rows
    edge_ids = np.flatnonzero(np.column_stack([has_incoming_edge, has_stop_edge]))
    targets = edge_ids // 2
    is_stop_edge = edge_ids % 2 == 1
    sources = np.where(is_stop_edge, targets, nodes.parent[targets])

    edges = np.zeros(len(targets), EDGE)
    edges["split"] = trees.routes.split_indices[sources]
    edges["depth"] = nodes.depth[sources]
    edges["column"] = nodes.tree.splits["column"][edges["split"]]
    edges["branch"] = np.where(is_stop_edge, UNROUTED, nodes.branch[targets])
    edges["weight_fraction"] = np.where(is_stop_edge, 0.0, trees.weight_fractions[targets])
    missing = nodes.tree.splits["missing"][edges["split"]]
    is_first_branch = edges["branch"] == 0
    is_last_branch = edges["branch"] == nodes.n_children[sources] - 1
    takes_missing = ((missing == FIRST_BRANCH) & is_first_branch) | ((missing == LAST_BRANCH) & is_last_branch)
    edges["unrouted_fraction"] = np.where(
        trees.divides_rows[sources], edges["weight_fraction"], takes_missing | is_stop_edge
    )
    edges["value"] = np.where(is_stop_edge | ~nodes.tree.is_split[targets], end_values[targets], 0.0)
    return edges, targets
