"""Naive, recursive reference implementations of C4.5, surrogate splits and the pruners."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from hedgerow import DecisionTreeClassifier
from hedgerow.tree._format import LEVEL_SET, MULTIWAY, SPLIT, SPLIT_SCORE, THRESHOLD
from hedgerow.tree._impurity import fill_tree_statistics
from tests.oracle import encode_table

LEAF_FEATURE = -2  # scikit-learn's value of `tree_.feature` at a leaf
EPSILON = 1e-6  # C4.5 treats weights and gains this close as equal


def make_mixed_table(seed, n_rows, missing_fraction):
    """Return a DataFrame of two numeric and two categorical columns that are correlated, and three classes."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, 4)) + rng.normal(size=(n_rows, 1))
    X = pd.DataFrame(
        {"a": x[:, 0].round(1), "b": x[:, 1], "c": x[:, 2].round().astype(str), "d": (x[:, 3] // 2).astype(str)}
    )
    y = np.digitize(x[:, 0] * x[:, 1] + x[:, 2] + rng.normal(size=n_rows), [0, 1.5])
    return X.mask(rng.random(X.shape) < missing_fraction), y


def make_tree_from_structure(X, y, structure):
    """Return a fitted classifier whose tree has the given `structure`, Gini costs and ID3's split scores.

    A `structure` is None for a leaf, or else the name of a column with two levels followed by two structures.
    """
    model = DecisionTreeClassifier().fit(X, y)
    node_columns = []
    node_counts = []

    def visit_node(structure, is_in_node):
        node_counts.append(np.bincount(y[is_in_node], minlength=2))
        if structure is None:
            node_columns.append(LEAF_FEATURE)
            return
        name, *subtrees = structure
        node_columns.append(X.columns.get_loc(name))
        for level, subtree in zip(sorted(set(X[name])), subtrees, strict=True):
            visit_node(subtree, is_in_node & (X[name] == level))

    visit_node(structure, np.ones(len(y), bool))
    columns = np.array(node_columns)
    counts = np.array(node_counts, float)
    row_counts = counts.sum(axis=1)
    is_split = columns != LEAF_FEATURE
    splits = np.zeros(is_split.sum(), SPLIT)
    splits["column"] = columns[is_split]
    splits["kind"] = MULTIWAY
    splits["operand"] = 2
    split_scores = np.zeros(len(splits), SPLIT_SCORE)
    tree = replace(model._model.trees[0], is_split=is_split, splits=splits, split_scores=split_scores)
    split_scores["score"] = (
        fill_tree_statistics(tree, counts, row_counts, uses_entropy=True).splits["gain"] / row_counts[is_split]
    )
    model._fitted = replace(model._model, trees=[fill_tree_statistics(tree, counts, row_counts, uses_entropy=False)])
    return model


def list_prunings(view, node=0):
    """Return every pruned subtree of `view` that is rooted at `node`, each as the list of its leaves."""
    leaf_lists = [[node]]
    child_prunings = [list_prunings(view, child) for child in view.children(node)]
    if child_prunings:
        leaf_lists += [list(itertools.chain(*combination)) for combination in itertools.product(*child_prunings)]
    return leaf_lists


def compute_training_error(model, leaves):
    """Return the weighted training error of `model` if it were pruned to `leaves`."""
    view = model.tree_
    error_rates = 1 - view.value[:, 0].max(axis=1) if hasattr(model, "classes_") else view.impurity
    return (error_rates * view.weighted_n_node_samples)[leaves].sum()


def compute_validation_error(model, leaves, X, y):
    """Return the number of errors, or the squared error, on `X` and `y` of `model` if it were pruned to `leaves`."""
    leaf_indices = model.decision_path(X).toarray()[:, leaves].argmax(axis=1)
    values = model.tree_.value[leaves, 0][leaf_indices]
    if hasattr(model, "classes_"):
        return np.sum(model.classes_[values.argmax(axis=1)] != y)
    return np.sum((values[:, 0] - y) ** 2)


def find_branch(tree, split_index, row):
    """Return the branch that the encoded `row` takes at a split of `tree`, or -1 if it takes a fraction of each."""
    split = tree.splits[split_index]
    surrogates = tree.surrogates[tree.surrogates["split"] == split_index]
    primary_branch = 0 if split["kind"] == THRESHOLD else int(split["missing"]) % 2
    predicates = [(split, primary_branch), *((surrogate, int(surrogate["branch"])) for surrogate in surrogates)]
    for predicate, default_branch in predicates:
        value = row[predicate["column"]]
        if np.isnan(value):
            continue
        if predicate["kind"] == MULTIWAY:
            return int(value)
        if predicate["kind"] != LEVEL_SET:
            return default_branch ^ int(value > predicate["threshold"])
        if value in tree.level_sets[predicate["operand"]]:
            return 1 - default_branch
        if not len(surrogates) or value in tree.level_sets[predicate["operand"] + 1]:
            return default_branch
    return int(split["missing"]) if split["missing"] < 2 else -1


def _distribute_weights(branches, weights, n_branches):
    """Return the weight of every row in each branch. A row whose item of `branches` is -1 takes a fraction of each."""
    totals = np.array([weights[branches == branch].sum() for branch in range(n_branches)])
    fractions = totals / totals.sum() if totals.sum() else np.full(n_branches, 1 / n_branches)
    return [weights * np.where(branches < 0, fractions[branch], branches == branch) for branch in range(n_branches)]


def _estimate_errors(weight, errors, confidence=0.25):
    """Return C4.5's upper confidence limit on the errors of a leaf that has `errors` in its training `weight`."""
    if weight < EPSILON:
        return 0.0
    if errors < 1:
        limit_without_errors = weight * (1 - confidence ** (1 / weight))
        return (1 - errors) * limit_without_errors + (errors * _estimate_errors(weight, 1) if errors > 0 else 0)
    z = stats.norm.isf(confidence)
    rate = (errors + 0.5) / weight
    if rate >= 1:
        return max(weight, errors)
    half_width = z * np.sqrt(rate * (1 - rate) / weight + z**2 / 4 / weight**2)
    return weight * (rate + z**2 / 2 / weight + half_width) / (1 + z**2 / weight)


def prune_error_based(model, X, y):
    """Prune `model` as C4.5 does, with subtree raising. Return each node's column and class counts, in preorder."""
    tree = model._model.trees[0]
    view = model.tree_
    encoded_rows = encode_table(model, X)
    labels = np.searchsorted(model.classes_, y)
    children = {node: view.children(node) for node in range(view.node_count)}
    branches = {
        node: np.array([find_branch(tree, split_index, row) for row in encoded_rows])
        for split_index, node in enumerate(np.flatnonzero(tree.is_split))
    }

    def list_weighted_children(node, weights):
        if not children[node]:
            return []
        child_weights = _distribute_weights(branches[node], weights, len(children[node]))
        return list(zip(children[node], child_weights, strict=True))

    def estimate_leaf_errors(weights):
        return _estimate_errors(weights.sum(), weights.sum() - np.bincount(labels, weights).max())

    def estimate_subtree_errors(node, weights):
        if not children[node]:
            return estimate_leaf_errors(weights)
        return sum(estimate_subtree_errors(*child) for child in list_weighted_children(node, weights))

    def prune_node(node, weights):
        if not children[node]:
            return node
        children[node] = [prune_node(*child) for child in list_weighted_children(node, weights)]
        totals = np.array([child_weights.sum() for _, child_weights in list_weighted_children(node, weights)])
        heaviest_child = children[node][np.flatnonzero(totals >= totals.max() - EPSILON)[-1]]
        subtree_errors = estimate_subtree_errors(node, weights)
        raised_errors = estimate_subtree_errors(heaviest_child, weights)
        if estimate_leaf_errors(weights) <= min(subtree_errors, raised_errors) + 0.1:
            children[node] = []
        elif raised_errors <= subtree_errors + 0.1:
            return prune_node(heaviest_child, weights)
        return node

    def list_nodes(node, weights):
        column = view.feature[node] if children[node] else LEAF_FEATURE
        nodes = [(column, np.bincount(labels, weights))]
        for child in list_weighted_children(node, weights):
            nodes += list_nodes(*child)
        return nodes

    root_weights = np.ones(len(labels))
    return list_nodes(prune_node(0, root_weights), root_weights)


class _C45Split(NamedTuple):
    gain: float
    split_information: float
    branches: np.ndarray  # for each row; -1 for a missing value

    @property
    def gain_ratio(self):
        return self.gain / self.split_information


def _compute_information(counts):
    """Return the total of `counts` times their entropy in bits."""
    return counts.sum() * stats.entropy(counts, base=2) if counts.sum() else 0.0


def _find_c45_split(x, n_levels, y, weights, min_branch_weight):
    """Return the best split of the encoded column `x`, or None. `n_levels` is 0 for a numeric column."""
    total_weight = weights.sum()
    observed_weights = weights * ~np.isnan(x)
    missing_weight = max(0, total_weight - observed_weights.sum())
    if n_levels:
        partitions = [x]
    else:
        values = np.unique(x[observed_weights > 0])
        partitions = [x > threshold for threshold in (values[1:] + values[:-1]) / 2]
        min_branch_weight = max(min_branch_weight, min(0.1 * observed_weights.sum() / (y.max() + 1), 25))

    splits = []
    for partition in partitions:
        branches = np.where(np.isnan(x), -1, partition)
        counts = np.array([np.bincount(y, observed_weights * (branches == branch)) for branch in range(n_levels or 2)])
        branch_weights = counts.sum(axis=1)
        if np.sum(branch_weights >= min_branch_weight - EPSILON) >= 2:
            gain = (_compute_information(counts.sum(axis=0)) - sum(map(_compute_information, counts))) / total_weight
            split_information = _compute_information(np.append(branch_weights, missing_weight)) / total_weight
            splits.append(_C45Split(gain, split_information, branches))
    if not splits:
        return None
    max_gain = max(split.gain for split in splits)
    best_split = next(split for split in splits if split.gain > max_gain - EPSILON)
    corrected_gain = best_split.gain - np.log2(len(splits)) / total_weight
    return best_split._replace(gain=corrected_gain) if n_levels or corrected_gain > EPSILON else None


def grow_c45(X, n_levels, y, weights, min_branch_weight=2):
    """Grow an unpruned C4.5 tree on the encoded `X`. Return each node's column and weight, in preorder."""
    total_weight = weights.sum()
    minority_weight = total_weight - np.bincount(y, weights).max()
    if total_weight < 2 * min_branch_weight - EPSILON or minority_weight <= EPSILON:
        return [(LEAF_FEATURE, total_weight)]
    splits = {
        column: split
        for column in range(X.shape[1])
        if (split := _find_c45_split(X[:, column], n_levels[column], y, weights, min_branch_weight))
    }
    averaged_gains = [split.gain for column, split in splits.items() if n_levels[column] < 0.3 * len(y)]
    gain_ratios = {
        column: split.gain_ratio
        for column, split in splits.items()
        if averaged_gains and split.gain >= np.mean(averaged_gains) - 1e-3 and split.gain_ratio > EPSILON
    }
    if not gain_ratios:
        return [(LEAF_FEATURE, total_weight)]
    best_column = next(column for column, ratio in gain_ratios.items() if ratio > max(gain_ratios.values()) - EPSILON)
    nodes = [(best_column, total_weight)]
    for child_weights in _distribute_weights(splits[best_column].branches, weights, n_levels[best_column] or 2):
        nodes += grow_c45(X, n_levels, y, child_weights, min_branch_weight)
    return nodes


def compute_gini_improvement(y, weights, is_left, is_observed):
    """Return the decrease in Gini cost from splitting the rows that `is_observed` flags by `is_left`."""

    def compute_cost(is_selected):
        counts = np.bincount(y, weights * is_selected)
        return counts.sum() - (counts**2).sum() / (counts.sum() or 1)

    return compute_cost(is_observed) - compute_cost(is_observed & is_left) - compute_cost(is_observed & ~is_left)


def list_binary_splits(x, is_categorical):
    """Return a mask of the left rows for every binary split of the observed values in `x`, in both directions."""
    values = np.unique(x[~np.isnan(x)])
    if is_categorical:
        return [np.isin(x, subset) for size in range(1, len(values)) for subset in itertools.combinations(values, size)]
    return [is_left for threshold in values[:-1] for is_left in (x <= threshold, x > threshold)]
