"""The condition that a split, or all the splits on a path, impose on one column."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hedgerow._jit.typing import Array, Bools, Record
from hedgerow._table.schema import Schema
from hedgerow.tree._format import EVERY_BRANCH, NO_BRANCH, Tree
from hedgerow.tree._nodes import Nodes
from hedgerow.tree._predict.split_predicate import compute_level_branches, get_base_branch, get_missing_branch


@dataclass(frozen=True, eq=False)
class Condition:
    """A number satisfies it if lower_bound < number <= upper_bound, and a level if it is in `level_mask`."""

    column: int
    lower_bound: float = -np.inf
    upper_bound: float = np.inf
    level_mask: Bools | None = None  # None for a column that has no levels
    missing_fraction: float = 0.0  # the fraction that passes of a row with a missing value or an unseen level

    def __and__(self, other: Condition) -> Condition:
        level_mask = None
        if self.level_mask is not None and other.level_mask is not None:
            level_mask = self.level_mask & other.level_mask
        return Condition(
            self.column,
            max(self.lower_bound, other.lower_bound),
            min(self.upper_bound, other.upper_bound),
            level_mask,
            self.missing_fraction * other.missing_fraction,
        )

    def contains_value(self, value: float) -> bool:
        """Return whether the encoded `value` is not missing and satisfies the condition."""
        if np.isnan(value):
            return False
        if self.level_mask is None:
            return bool(self.lower_bound < value <= self.upper_bound)
        return bool(self.level_mask[int(value)])


def add_condition(conditions: dict[int, Condition], condition: Condition) -> dict[int, Condition]:
    """Return a copy of `conditions`, which is keyed by column, that also requires `condition`."""
    if condition.column in conditions:
        condition = conditions[condition.column] & condition
    return conditions | {condition.column: condition}


@dataclass(frozen=True, eq=False)
class SplitPredicate:
    """A primary or surrogate split. It uses `level_branches` if its column has levels, and otherwise `threshold`."""

    column: int
    threshold: float
    level_branches: Array | None  # the branch of each level, or UNROUTED
    base_branch: int = 0  # see `get_base_branch`

    def make_condition(self, branch: int, missing_fraction: float = 0.0) -> Condition:
        """Return the condition under which a row takes `branch`, with the given `missing_fraction`."""
        if self.level_branches is not None:
            return Condition(self.column, level_mask=self.level_branches == branch, missing_fraction=missing_fraction)
        if branch == self.base_branch:
            return Condition(self.column, upper_bound=self.threshold, missing_fraction=missing_fraction)
        return Condition(self.column, lower_bound=self.threshold, missing_fraction=missing_fraction)


def list_predicates(schema: Schema, tree: Tree, split_index: int) -> list[SplitPredicate]:
    """Return the predicate of ``tree.splits[split_index]``, followed by those of its surrogates."""
    surrogates = tree.get_surrogates(split_index)
    primary = _make_predicate(schema, tree, tree.splits[split_index], routes_all_levels=not len(surrogates))
    return [primary, *(_make_predicate(schema, tree, surrogate, routes_all_levels=False) for surrogate in surrogates)]


def _make_predicate(schema: Schema, tree: Tree, split: Record, routes_all_levels: bool) -> SplitPredicate:
    column = int(split["column"])
    level_branches = None
    if schema.get_column(column).has_levels:
        level_branches = compute_level_branches(tree, split, schema.n_levels[column], routes_all_levels)
    return SplitPredicate(column, float(split["threshold"]), level_branches, get_base_branch(split))


class BranchConditions:
    """The conditions on a tree's branches. At a split with surrogates, they cover the rows that the split can route."""

    def __init__(self, schema: Schema, nodes: Nodes) -> None:
        self.schema = schema
        self.nodes = nodes

    def get_split(self, node: int) -> Record:
        """Return the SPLIT record of the internal `node`."""
        return self.nodes.tree.splits[self.nodes.split_index[node]]

    def list_predicates(self, node: int) -> list[SplitPredicate]:
        """Return the primary predicate of `node`, followed by those of its surrogates."""
        return list_predicates(self.schema, self.nodes.tree, self.nodes.split_index[node])

    def _get_missing_rule(self, node: int) -> int:
        return int(self.nodes.tree.splits["missing"][self.nodes.split_index[node]])

    def get_default_branch(self, node: int) -> int:
        """Return the branch of `node` for a row that none of its predicates can route, or UNROUTED if it has none."""
        return get_missing_branch(self._get_missing_rule(node), int(self.nodes.n_children[node]))

    def list_branches(self, node: int) -> list[tuple[int, Condition]]:
        """Return each child of `node`, with the condition for reaching it."""
        primary, *surrogates = self.list_predicates(node)
        weight = self.nodes.weight
        default_branch = self.get_default_branch(node)
        divides_rows = self._get_missing_rule(node) == EVERY_BRANCH
        branches = []
        for branch, child in enumerate(self.nodes.list_children(node)):
            if divides_rows:
                missing_fraction = weight[child] / (weight[node] or 1)
            else:
                missing_fraction = float(branch == default_branch and not surrogates)
            branches.append((child, primary.make_condition(branch, missing_fraction)))
        return branches

    def iterate_leaves(self, root: int = 0, node_mask: Bools | None = None) -> Iterator[tuple[int, list[Condition]]]:
        """Yield each leaf below `root` in preorder, with one condition for each column on its path.

        The subtree of a node that is not in `node_mask` is skipped.
        """
        stack: list[tuple[int, dict[int, Condition]]] = [(root, {})]
        while stack:
            node, conditions = stack.pop()
            if not self.nodes.tree.is_split[node]:
                yield node, list(conditions.values())
                continue
            for child, condition in reversed(self.list_branches(node)):
                if node_mask is None or node_mask[child]:
                    stack.append((child, add_condition(conditions, condition)))

    def describe_missing_rule(self, node: int) -> str:
        """Return how `node` routes a missing value, or an empty string if one fixed branch takes it."""
        _, *surrogates = self.list_predicates(node)
        if surrogates:
            names = dict.fromkeys(self.schema.labels[surrogate.column] for surrogate in surrogates)
            return f"placed by {', then '.join(names)}"
        descriptions = {NO_BRANCH: "stops here", EVERY_BRANCH: "shared among the branches"}
        return descriptions.get(self._get_missing_rule(node), "")
