"""One representation of every model whose scores are a sum or mean of trees, for SHAP values and for export."""

from dataclasses import dataclass
from functools import cached_property, singledispatch
from typing import Self

import numpy as np

from hedgerow._base.fitted_model import FittedModel
from hedgerow._boosting.model import BoostingModel
from hedgerow._jit.typing import Array, Bools, Floats, Int32s
from hedgerow._table.schema import Schema
from hedgerow.ensemble._model import AdaBoostModel, BaggingModel
from hedgerow.tree._format import EVERY_BRANCH, LEVEL_SET, MULTIWAY, NO_BRANCH, SPLIT, RaggedArray, Tree
from hedgerow.tree._model import TreeModel
from hedgerow.tree._nodes import Nodes
from hedgerow.tree._predict.fractional import FractionalPredictor, compute_node_values
from hedgerow.tree._predict.split_predicate import RoutingTable


@dataclass(frozen=True, eq=False)
class MergedTrees:
    """Several trees as the branches of one virtual root, so that array operations process them all at once.

    The virtual root is node 0 and split 0.
    """

    nodes: Nodes
    values: Floats
    value_indices: Array  # for each node, a row index of `values`, or ~k for a one-hot row with 1 at item k

    @classmethod
    def from_trees(cls, trees: list[Tree]) -> Self:
        """Merge `trees`, with the values of their own leaves."""
        nodes = Nodes(_merge_under_root(trees))
        return cls(nodes, nodes.tree.values, nodes.interleave_items(0, nodes.tree.leaves["value"]))

    @classmethod
    def from_node_values(cls, trees: list[Tree], values: list[Floats], value_indices: list[Array]) -> Self:
        """Merge `trees`, where node i of tree t has the values ``values[t][value_indices[t][i]]``."""
        offsets = np.cumsum([0, *map(len, values[:-1])])
        shifted_indices = [indices + offset for indices, offset in zip(value_indices, offsets, strict=True)]
        return cls(Nodes(_merge_under_root(trees)), np.vstack(values), np.concatenate([[0], *shifted_indices]))

    @cached_property
    def routes(self) -> RoutingTable:
        return RoutingTable.from_nodes(self.nodes)

    @cached_property
    def roots(self) -> Array:
        """The node index of each original tree's root."""
        return np.flatnonzero(self.nodes.depth == 1)

    @cached_property
    def stops_rows(self) -> Bools:
        """Whether a row with a missing value stops at each node."""
        return self.nodes.interleave_items(self.nodes.tree.splits["missing"] == NO_BRANCH, False)

    @cached_property
    def divides_rows(self) -> Bools:
        """Whether each node divides a row with a missing value among its branches."""
        return self.nodes.interleave_items(self.nodes.tree.splits["missing"] == EVERY_BRANCH, False)

    @cached_property
    def weight_fractions(self) -> Floats:
        """Each node's fraction of its parent's training weight. The children of an empty node get equal fractions."""
        nodes = self.nodes
        parent_weights = nodes.weight[nodes.parent]
        fractions = 1 / np.maximum(nodes.n_children[nodes.parent], 1)
        np.divide(nodes.weight, parent_weights, out=fractions, where=parent_weights > 0)
        return np.where(nodes.depth <= 1, 1, fractions)

    def compute_end_values(self, item: int) -> Floats:
        """Return what each node adds to value `item` of a row that ends there. It is 0 where no row can end."""
        is_one_hot = self.value_indices < 0
        padded_values = np.append(self.values[:, item], 0)
        stored_values = padded_values[np.where(is_one_hot, -1, self.value_indices)]
        one_hot_values = self.value_indices == ~item
        can_end = self.stops_rows | ~self.nodes.tree.is_split
        return (stored_values + one_hot_values) * can_end

    def find_nonzero_subtrees(self, end_values: Floats) -> Bools:
        """Return a mask of the nodes whose subtree has a nonzero item of `end_values`."""
        cumulative_counts = np.append(0, np.cumsum(end_values != 0))
        subtree_stops = np.arange(len(end_values)) + self.nodes.size
        return cumulative_counts[subtree_stops] > cumulative_counts[:-1]


def _merge_under_root(trees: list[Tree]) -> Tree:
    """Return one tree whose multiway root has `trees` as its branches. They must share their orderings."""

    def repeat_offsets(sizes: list[int], repeats: list[int]) -> Int32s:
        """Return the sum of the `sizes` of the trees before tree t, ``repeats[t]`` times for each t."""
        return np.repeat(np.cumsum([0, *sizes[:-1]], dtype=np.int32), repeats)

    split_counts = [len(tree.splits) for tree in trees]
    leaf_counts = [len(tree.leaves) for tree in trees]
    surrogate_counts = [len(tree.surrogates) for tree in trees]
    set_counts = [len(tree.level_sets) for tree in trees]
    value_counts = [len(tree.values) for tree in trees]

    root = np.zeros(1, SPLIT)
    root["kind"] = MULTIWAY
    root["operand"] = len(trees)
    splits = np.concatenate([tree.splits for tree in trees])
    splits["operand"] += np.where(splits["kind"] == LEVEL_SET, repeat_offsets(set_counts, split_counts), 0)
    surrogates = np.concatenate([tree.surrogates for tree in trees])
    surrogates["operand"] += np.where(surrogates["kind"] == LEVEL_SET, repeat_offsets(set_counts, surrogate_counts), 0)
    surrogates["split"] += repeat_offsets(split_counts, surrogate_counts) + 1
    leaves = np.concatenate([tree.leaves for tree in trees])
    leaves["value"] += np.where(leaves["value"] >= 0, repeat_offsets(value_counts, leaf_counts), 0)
    set_sizes = np.concatenate([[0], *(np.diff(tree.level_sets.starts) for tree in trees)])
    set_items = np.concatenate([tree.level_sets.items for tree in trees])
    return Tree(
        is_split=np.concatenate([[True], *(tree.is_split for tree in trees)]),
        splits=np.concatenate([root, splits]),
        leaves=leaves,
        values=np.vstack([tree.values for tree in trees]),
        split_values=trees[0].values[:0],
        level_sets=RaggedArray(np.cumsum(set_sizes, dtype=np.int64), set_items),
        orderings=trees[0].orderings,
        surrogates=surrogates,
    )


@dataclass(frozen=True, eq=False)
class AdditiveTreeModel:
    """Scores that are sums of trees.

    With ``trees, item = outputs[k]``, score k of a row is ``baseline_prediction[k]`` plus value `item` of every node of
    `trees` at which the row ends, all divided by `divisor`.
    """

    schema: Schema
    outputs: list[tuple[MergedTrees, int]]
    baseline_prediction: Floats
    divisor: int = 1
    # The trees that may divide a row among their branches and then cast one vote for it. That vote is not a sum over
    # leaves, so the scores are wrong for a row that one of these trees divides.
    dividing_voters: tuple[FractionalPredictor, ...] = ()


@singledispatch
def to_additive_model(model: FittedModel) -> AdditiveTreeModel | None:
    """Return the scores of the fitted `model` as sums of trees, or None if they have no such form."""
    return None


@to_additive_model.register
def _convert_tree_model(model: TreeModel) -> AdditiveTreeModel:
    return _average_trees([model] * len(model.trees), model.trees, model.is_hard_voting, model.schema)


@to_additive_model.register
def _convert_bagging_model(model: BaggingModel) -> AdditiveTreeModel | None:
    if not isinstance(model.members[0], TreeModel):
        return None
    trees = [member.trees[0] for member in model.members]
    return _average_trees(model.members, trees, bool(model.is_hard_voting), model.schema)


@to_additive_model.register
def _convert_adaboost_model(model: AdaBoostModel) -> AdditiveTreeModel | None:
    """Return the weighted votes of a classifier. A regressor predicts a weighted median, which is not additive."""
    if not model.classes or not isinstance(model.members[0], TreeModel):
        return None
    trees = [member.trees[0] for member in model.members]
    return _sum_votes(model.members, trees, model.vote_weights, model.schema, divisor=1)


@to_additive_model.register
def _convert_boosting_model(model: BoostingModel) -> AdditiveTreeModel:
    """Return the raw predictions, without those of any `init` estimator."""
    step = model.trees_per_round
    merged_trees = [MergedTrees.from_trees(model.trees[first::step]) for first in range(step)]
    outputs = [(trees, item) for trees in merged_trees for item in range(model.value_width)]
    return AdditiveTreeModel(model.schema, outputs, model.baseline_prediction)


def _average_trees(
    members: list[TreeModel], trees: list[Tree], is_hard_voting: bool, schema: Schema
) -> AdditiveTreeModel:
    """Return the mean of the values or votes of `trees`. ``members[i]`` is the model that holds ``trees[i]``."""
    if is_hard_voting:
        return _sum_votes(members, trees, np.ones(len(trees)), schema, divisor=len(trees))
    is_smoothed = members[0].is_smoothed
    if not is_smoothed and all(tree.has_direct_routing for tree in trees):
        merged = MergedTrees.from_trees(trees)
    else:
        values = [compute_node_values(Nodes(tree), is_smoothed) for tree in trees]
        merged = MergedTrees.from_node_values(trees, values, [np.arange(len(tree.is_split)) for tree in trees])
    width = members[0].value_width
    return AdditiveTreeModel(schema, [(merged, item) for item in range(width)], np.zeros(width), len(trees))


def _sum_votes(
    members: list[TreeModel], trees: list[Tree], vote_weights: Floats, schema: Schema, divisor: int
) -> AdditiveTreeModel:
    """Return the model in which each of `trees` gives its item of `vote_weights` to the class that it predicts."""
    values = []
    value_indices = []
    dividing_voters = []
    for member, tree, vote_weight in zip(members, trees, vote_weights, strict=True):
        nodes = Nodes(tree)
        votes = vote_weight * member.to_one_hot_votes(compute_node_values(nodes, members[0].is_smoothed))
        distinct_votes, indices = np.unique(votes, axis=0, return_inverse=True)
        values.append(distinct_votes)
        value_indices.append(indices.ravel())
        if (tree.splits["missing"] == EVERY_BRANCH).any():
            dividing_voters.append(FractionalPredictor(nodes))
    merged = MergedTrees.from_node_values(trees, values, value_indices)
    width = members[0].value_width
    outputs = [(merged, item) for item in range(width)]
    return AdditiveTreeModel(schema, outputs, np.zeros(width), divisor, tuple(dividing_voters))
