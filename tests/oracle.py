"""Naive reference implementations of the tree kernels, and random data on which to compare the two."""

import itertools

import numpy as np
import pandas as pd
from scipy.special import xlogy

from hedgerow.tree._format import FIRST_BRANCH, LEVEL_ORDER, LEVEL_SET, MULTIWAY


def compute_cost(criterion, y, weights):
    """Return the total of `weights` times the impurity under `criterion`, averaged over the columns of `y`."""
    return np.mean([_compute_output_cost(criterion, output, weights) for output in y.reshape(len(y), -1).T])


def _compute_output_cost(criterion, y, weights):
    total_weight = weights.sum()
    if criterion in ("gini", "entropy"):
        fractions = np.array([weights[y == label].sum() for label in set(y)]) / total_weight
        impurity = 1 - fractions @ fractions if criterion == "gini" else -fractions @ np.log2(fractions)
        return total_weight * impurity
    if criterion == "absolute_error":
        return (np.abs(y[:, None] - y) @ weights).min()
    mean = weights @ y / total_weight
    if criterion == "squared_error":
        return weights @ (y - mean) ** 2
    return weights @ xlogy(y, y / mean) if mean > 0 else np.inf


def iterate_splits(values, is_categorical):
    """Yield a mask of the left rows for every binary split of the encoded column `values`."""
    is_missing = np.isnan(values)
    if is_categorical:
        levels = np.where(is_missing, -1, values)
        movable_levels = np.unique(levels)[1:]
        for size in range(1, len(movable_levels) + 1):
            for subset in itertools.combinations(movable_levels, size):
                yield np.isin(levels, subset)
        return
    for threshold in np.unique(values[~is_missing]):
        masks = [values <= threshold]
        if is_missing.any():
            masks.append((values <= threshold) | is_missing)
        yield from (is_left for is_left in masks if not is_left.all())


def _count_branches(split):
    return split["operand"] if split["kind"] == MULTIWAY else 2


def _find_branch(tree, split, value):
    """Return the branch that `value` takes at `split`, which is a record of `tree`."""
    missing_branch = 0 if split["missing"] == FIRST_BRANCH else _count_branches(split) - 1
    if np.isnan(value):
        return missing_branch
    if split["kind"] == MULTIWAY:
        return int(value)
    if split["kind"] == LEVEL_SET:
        return 1 - missing_branch if value in tree.level_sets[split["operand"]] else missing_branch
    if split["kind"] == LEVEL_ORDER:
        value = tree.orderings[split["operand"]][int(value) + 1]
    return int(value > split["threshold"])


def find_node_rows(tree, X):
    """Return, for each node of `tree` in preorder, the rows of the encoded `X` that reach it."""
    node_rows = []
    stack = [np.arange(len(X))]
    splits = iter(tree.splits)
    for is_split in tree.is_split:
        rows = stack.pop()
        node_rows.append(rows)
        if is_split:
            split = next(splits)
            branches = np.array([_find_branch(tree, split, value) for value in X[rows, split["column"]]])
            stack += [rows[branches == branch] for branch in reversed(range(_count_branches(split)))]
    return node_rows


def find_leaves(tree, X):
    """Return the node index of the leaf of `tree` that each row of the encoded `X` reaches."""
    leaf_nodes = np.empty(len(X), int)
    for node, rows in enumerate(find_node_rows(tree, X)):
        leaf_nodes[rows] = node  # a child comes after its parent, and overwrites it
    return leaf_nodes


def encode_table(model, X):
    """Return `X` as the float array that the schema of `model` encodes it to."""
    table, _ = model._model.schema.encode(X)
    return table.read_rows(0, table.shape[0])


def have_same_trees(first_model, second_model):
    """Return whether two fitted estimators have equal splits, and equal leaf values to within rounding."""
    fields = ["column", "kind", "threshold", "missing", "operand"]
    return all(
        np.array_equal(first.is_split, second.is_split)
        and np.array_equal(first.splits[fields], second.splits[fields])
        and np.array_equal(first.level_sets.items, second.level_sets.items)
        and np.allclose(first.compute_leaf_values(), second.compute_leaf_values(), rtol=1e-9, atol=1e-12)
        for first, second in zip(first_model._model.trees, second_model._model.trees, strict=True)
    )


def make_mixed_frame(rng, n_rows, n_levels=5, missing_fraction=0.15):
    """Return a DataFrame of continuous, discrete, boolean, ordered and text columns, with missing values."""
    frame = pd.DataFrame(
        {
            "fine": rng.normal(size=n_rows),
            "coarse": rng.integers(4, size=n_rows).astype(float),
            "flag": pd.array(rng.random(n_rows) < 0.4, "boolean"),
            "grade": pd.Categorical(rng.choice(["low", "mid", "high"], n_rows), ["low", "mid", "high"], True),
            "text": [f"level {code}" for code in rng.integers(n_levels, size=n_rows)],
        }
    )
    return frame.mask(rng.random(frame.shape) < missing_fraction)


def make_random_target(rng, criterion, n_rows, n_outputs=1, n_classes=3):
    """Return a random target that is valid for `criterion`."""
    shape = (n_rows,) if n_outputs == 1 else (n_rows, n_outputs)
    if criterion in ("gini", "entropy"):
        return rng.integers(n_classes, size=shape)
    if criterion == "poisson":
        counts = rng.poisson(2.0, size=shape).astype(float)
        counts[0] += 1  # every output needs a positive sum
        return counts
    return rng.normal(size=shape).round(rng.choice([0, 6]))
