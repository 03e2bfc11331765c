"""Trees in ONNX: as a TreeEnsemble operator if that can express their routing, and otherwise as tensor operations."""

from typing import Any

import numpy as np

from hedgerow._analysis.additive_model import AdditiveTreeModel, MergedTrees
from hedgerow._analysis.conditions import SplitPredicate, list_predicates
from hedgerow._analysis.edges import list_edges
from hedgerow._jit.typing import Array
from hedgerow._table.schema import Schema
from hedgerow.export._onnx_graph import DOUBLE, INT64, ML_DOMAIN, OnnxGraphBuilder
from hedgerow.tree._format import FIRST_BRANCH, LEVEL_ORDER, LEVEL_SET, MULTIWAY
from hedgerow.tree._predict.split_predicate import UNROUTED

# TreeEnsemble's node modes.
_BRANCH_LEQ = 0
_BRANCH_MEMBER = 6


def add_tree_scores(graph: OnnxGraphBuilder, model: AdditiveTreeModel, input_columns: Array) -> list[str]:
    """Add the scores of `model` to `graph`, without the division by its `divisor`."""
    scores = []
    for trees in dict.fromkeys(trees for trees, _ in model.outputs):
        items = [item for output_trees, item in model.outputs if output_trees is trees]
        tree = trees.nodes.tree
        if len(tree.splits) == 1:  # every tree is a single leaf; unlike sum, cumsum adds in the order of `predict`
            sums = graph.broadcast_row([np.cumsum(trees.compute_end_values(item))[-1] for item in items])
        elif tree.has_direct_routing and not (tree.splits["kind"][1:] == MULTIWAY).any():
            sums = _add_tree_ensemble(graph, model.schema, input_columns, trees, items)
        else:
            sums = _add_depthwise_traversal(graph, model.schema, input_columns, trees, items)
        scores += graph.split_columns(sums, len(items))
    return [
        graph.add_node("Add", score, baseline) if baseline else score
        for score, baseline in zip(scores, model.baseline_prediction, strict=True)
    ]


def _add_tree_ensemble(
    graph: OnnxGraphBuilder, schema: Schema, input_columns: Array, trees: MergedTrees, items: list[int]
) -> str:
    """Return the sums of the value `items` of `trees`, computed by one TreeEnsemble operator.

    A leaf of that operator holds one number. So each item gets a copy of the trees, without its all-zero subtrees.
    """
    tree = trees.nodes.tree
    splits = tree.splits[1:]
    # A feature of the operator is a column, or the ranks of a column's levels in an ordering.
    split_orderings = np.where(splits["kind"] == LEVEL_ORDER, splits["operand"], -1)
    features, feature_ids = np.unique(np.column_stack([split_orderings, splits["column"]]), axis=0, return_inverse=True)
    unranked_columns = features[features[:, 0] < 0, 1]
    feature_blocks = [graph.read_columns(schema, input_columns, unranked_columns)] if len(unranked_columns) else []
    for ordering, column in features[len(unranked_columns) :].tolist():
        ranks = tree.orderings[ordering][1:, None]
        feature_blocks.append(graph.map_levels(int(input_columns[column]), schema.get_column(column), np.nan, ranks))

    copies = []
    n_nodes = 0
    n_leaves = 0
    for target, item in enumerate(items):
        copy = _flatten_trees(trees, item, target, n_nodes, n_leaves)
        copies.append(copy)
        n_nodes += len(copy["split_indices"])
        n_leaves += len(copy["leaf_weights"])
    arrays = {name: np.concatenate([copy[name] for copy in copies]) for name in copies[0]}
    split_indices = arrays.pop("split_indices")
    leaf_weights = arrays.pop("leaf_weights")
    node_splits = splits[split_indices]
    is_level_set = node_splits["kind"] == LEVEL_SET
    arrays["nodes_featureids"] = feature_ids.ravel()[split_indices]
    arrays["nodes_missing_value_tracks_true"] = ~is_level_set & (node_splits["missing"] == FIRST_BRANCH)

    attributes: dict[str, Any] = {name: array.astype(np.int64).tolist() for name, array in arrays.items()}
    if is_level_set.any():
        set_indices = node_splits["operand"][is_level_set].tolist()
        terminated_sets = [np.append(tree.level_sets[set_index], np.nan) for set_index in set_indices]
        attributes["membership_values"] = np.concatenate(terminated_sets)
    return graph.add_node(
        "TreeEnsemble",
        graph.concatenate_columns(feature_blocks),
        domain=ML_DOMAIN,
        nodes_modes=np.where(is_level_set, _BRANCH_MEMBER, _BRANCH_LEQ).astype(np.uint8),
        nodes_splits=np.where(is_level_set, 0, node_splits["threshold"]),
        leaf_weights=leaf_weights,
        n_targets=len(items),
        **attributes,
    )


def _flatten_trees(trees: MergedTrees, item: int, target: int, first_node: int, first_leaf: int) -> dict[str, Array]:
    """Return TreeEnsemble's attributes for the value `item` of `trees`, indexed from `first_node` and `first_leaf`.

    The extra entry "split_indices" holds each node's split, counted without the virtual root. A constant tree still
    needs a node, so it becomes the first split of `trees` with two leaves of equal weight. onnxruntime 1.29 and some
    earlier versions read the wrong weight if both branches point at one leaf.
    """
    nodes = trees.nodes
    values = trees.compute_end_values(item)
    is_internal = trees.find_nonzero_subtrees(values) & nodes.tree.is_split & (nodes.depth > 0)
    is_root = nodes.depth == 1
    is_leaf = ~is_internal & (is_internal[nodes.parent] | is_root)
    is_emitted = is_internal | is_root
    emitted = np.flatnonzero(is_emitted)
    is_constant = is_leaf[emitted]
    leaf_counts = np.where(is_leaf, 1 + is_root, 0)
    node_ids = np.cumsum(is_emitted) - 1 + first_node
    leaf_ids = np.cumsum(leaf_counts) - leaf_counts + first_leaf
    ids = np.where(is_internal, node_ids, leaf_ids)

    split_indices = np.where(is_constant, 1, trees.routes.split_indices[emitted])
    left = np.where(is_constant, emitted, emitted + 1)
    right = np.where(is_constant, emitted, left + nodes.size[left])
    splits = nodes.tree.splits[split_indices]
    set_goes_right = (splits["kind"] == LEVEL_SET) & (splits["missing"] == FIRST_BRANCH)
    if_true = np.where(set_goes_right, right, left)
    if_false = np.where(set_goes_right, left, right)
    return {
        "split_indices": split_indices - 1,
        "tree_roots": node_ids[trees.roots],
        "nodes_truenodeids": ids[if_true],
        "nodes_trueleafs": is_leaf[if_true],
        "nodes_falsenodeids": ids[if_false] + is_constant,
        "nodes_falseleafs": is_leaf[if_false],
        "leaf_weights": values.repeat(leaf_counts),
        "leaf_targetids": np.full(leaf_counts.sum(), target),
    }


def _add_depthwise_traversal(
    graph: OnnxGraphBuilder, schema: Schema, input_columns: Array, trees: MergedTrees, items: list[int]
) -> str:
    """Return the sums of the value `items` of `trees`, computed by tensor operations.

    The graph evaluates every split, and then propagates each row's fraction to every node, one depth at a time.
    """
    nodes = trees.nodes
    is_split = nodes.tree.is_split
    values = np.column_stack([trees.compute_end_values(item) for item in items])
    # With end values of 1, an edge's `value` indicates whether a row ends at its target.
    edges, targets = list_edges(trees, np.ones(len(nodes)), np.ones(len(nodes), np.bool_))
    split_branches = _add_split_branches(graph, schema, input_columns, trees)
    split_nodes = np.flatnonzero(is_split)
    fraction_columns = np.zeros(len(nodes), np.int64)  # each node's column in the `fractions` of its depth
    fraction_columns[trees.roots] = np.arange(len(trees.roots))
    fractions = graph.broadcast_row(np.ones(len(trees.roots)))
    sums = graph.add_node("MatMul", fractions, values[trees.roots] * ~is_split[trees.roots, None])

    order = np.argsort(edges["depth"], kind="stable")
    depth_starts = np.flatnonzero(np.diff(edges["depth"][order])) + 1
    for edge_indices in np.split(order, depth_starts):
        layer = edges[edge_indices]
        layer_targets = targets[edge_indices]
        branches = graph.gather_columns(split_branches, layer["split"] - 1)
        takes_edge = graph.add_cast(graph.add_node("Equal", branches, layer["branch"].astype(np.float64)), DOUBLE)
        is_unrouted = graph.add_node("Less", branches, 0.0)
        edge_fractions = graph.add_node("Where", is_unrouted, layer["unrouted_fraction"], takes_edge)
        source_fractions = graph.gather_columns(fractions, fraction_columns[split_nodes[layer["split"]]])
        fractions = graph.add_node("Mul", source_fractions, edge_fractions)
        fraction_columns[layer_targets] = np.arange(len(layer))
        layer_sums = graph.add_node("MatMul", fractions, values[layer_targets] * layer["value"][:, None])
        sums = graph.add_node("Add", sums, layer_sums)
    return sums


def _add_split_branches(graph: OnnxGraphBuilder, schema: Schema, input_columns: Array, trees: MergedTrees) -> str:
    """Return the branch, or UNROUTED, of each row at each split of `trees` except the virtual root."""
    tree = trees.nodes.tree
    split_predicates = [list_predicates(schema, tree, split_index) for split_index in range(1, len(tree.splits))]
    predicates = [predicate for group in split_predicates for predicate in group]
    predicate_branches = _add_predicate_branches(graph, schema, input_columns, predicates)
    predicate_counts = np.array(list(map(len, split_predicates)))
    primary_indices = np.cumsum(predicate_counts) - predicate_counts
    branches = graph.gather_columns(predicate_branches, primary_indices)
    for rank in range(1, predicate_counts.max()):  # a surrogate applies to the rows that are still unrouted
        surrogate_indices = primary_indices + np.minimum(rank, predicate_counts - 1)
        surrogate_branches = graph.gather_columns(predicate_branches, surrogate_indices)
        branches = graph.add_node("Where", graph.add_node("Less", branches, 0.0), surrogate_branches, branches)
    return branches


def _add_predicate_branches(
    graph: OnnxGraphBuilder, schema: Schema, input_columns: Array, predicates: list[SplitPredicate]
) -> str:
    """Return the branch, or UNROUTED, of each row under each of `predicates`.

    Each predicate has a segment in one lookup table: the branch of a missing value, and then that of each level or of
    each side of the threshold.
    """
    columns, column_indices = np.unique([predicate.column for predicate in predicates], return_inverse=True)
    values = graph.gather_columns(graph.read_columns(schema, input_columns, columns), column_indices)
    segments = []
    for predicate in predicates:
        sides = [predicate.base_branch, 1 - predicate.base_branch]
        segments.append([UNROUTED, *(sides if predicate.level_branches is None else predicate.level_branches)])
    segment_starts = np.cumsum([0, *map(len, segments[:-1])], dtype=np.float64)
    thresholds = np.array([predicate.threshold for predicate in predicates])
    is_threshold = np.array([predicate.level_branches is None for predicate in predicates])

    is_above = graph.add_cast(graph.add_node("Greater", values, thresholds), DOUBLE)
    offsets = graph.add_node("Where", is_threshold, is_above, values)
    offsets = graph.add_node("Where", graph.add_node("IsNaN", values), -1.0, offsets)
    indices = graph.add_cast(graph.add_node("Add", offsets, segment_starts + 1), INT64)
    return graph.add_node("Gather", np.concatenate(segments).astype(np.float64), indices)
