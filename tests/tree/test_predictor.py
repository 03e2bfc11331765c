"""The predictors and the split predicates agree with a naive traversal, on random trees with every kind of split."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from hedgerow._serialization.trees import read_tree_arrays, write_tree_arrays
from hedgerow._table.schema import ColumnSpec, Schema
from hedgerow._table.tables import ColumnTable, MatrixTable, SparseTable
from hedgerow.tree._format import LEAF, LEVEL_ORDER, LEVEL_SET, MULTIWAY, SPLIT, THRESHOLD, RaggedArray, Tree
from hedgerow.tree._nodes import Nodes
from hedgerow.tree._predict.fractional import FractionalPredictor
from hedgerow.tree._predict.predictor import Predictor
from hedgerow.tree._predict.split_predicate import compute_level_branches, get_missing_branch
from hedgerow.tree._predict.vectorized import MAX_NODE_COUNT
from tests import oracle

# By column. Column 0 is numeric, and a bitset holds at most 62 levels.
LEVEL_COUNTS = {1: 3, 2: 62, 3: 63, 4: 200}
SCHEMA = Schema(
    5, column_specs={column: ColumnSpec("category", tuple(range(count))) for column, count in LEVEL_COUNTS.items()}
)
EDGE_CASE_VALUES = [-1e308, -1.5, -5e-324, -0.0, 0.0, 5e-324, 1.5, np.nextafter(1.5, 2), 1e308]


def draw_tree(rng, orderings, width, is_vectorizable):
    """Return a random tree whose leaves have `width` values. If `is_vectorizable`, it has no slow splits."""
    is_split = []
    splits = []
    level_sets = []
    pending_depths = [0]
    while pending_depths:
        depth = pending_depths.pop()
        is_split.append(rng.random() < 0.95 - 0.09 * depth)
        if not is_split[-1]:
            continue
        column = rng.integers(5)
        if column == 0:
            kind = THRESHOLD
            threshold = rng.choice([*EDGE_CASE_VALUES, np.inf, -np.inf])
        else:
            kind = rng.integers(4 if column == 1 else 3)
            threshold = rng.uniform(0, LEVEL_COUNTS[column])
        if is_vectorizable and (kind == MULTIWAY or (kind == LEVEL_SET and column > 2)):
            kind = THRESHOLD
        operand = {LEVEL_SET: len(level_sets), LEVEL_ORDER: column - 1, MULTIWAY: rng.integers(3, 5)}.get(kind, 0)
        if kind == LEVEL_SET:
            level_sets.append(np.unique(rng.integers(LEVEL_COUNTS[column], size=LEVEL_COUNTS[column] // 2)))
        splits.append((threshold, 1.0, column, operand, kind, rng.integers(2)))
        pending_depths += [depth + 1] * (operand if kind == MULTIWAY else 2)
    leaves = np.ones(len(is_split) - len(splits), LEAF)
    leaves["value"] = rng.integers(-width, 4, len(leaves))
    return Tree(
        is_split=np.array(is_split),
        splits=np.array(splits, SPLIT),
        leaves=leaves,
        values=rng.normal(size=(4, width)),
        split_values=np.zeros((0, width)),
        level_sets=RaggedArray.from_lists(level_sets),
        orderings=orderings,
    )


def draw_trees_and_rows(seed, n_trees, n_rows, width=1, is_vectorizable=False):
    rng = np.random.default_rng(seed)
    orderings = RaggedArray.from_lists([np.append(0, rng.permutation(count) + 1) for count in LEVEL_COUNTS.values()])
    numeric_column = rng.choice(EDGE_CASE_VALUES, n_rows)
    X = np.column_stack([numeric_column, *(rng.integers(count, size=n_rows) for count in LEVEL_COUNTS.values())])
    X[rng.random(X.shape) < 0.15] = np.nan
    return [draw_tree(rng, orderings, width, is_vectorizable) for _ in range(n_trees)], X


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(1, 6), st.sampled_from([1, 7, 300]), st.sampled_from([1, 3]))
def test_predictor_matches_naive_traversal(seed, n_trees, n_rows, width):
    trees, X = draw_trees_and_rows(seed, n_trees, n_rows, width)
    for tree in trees:
        read_tree_arrays(write_tree_arrays([tree]), SCHEMA, has_pure_leaves=True, may_divide_rows=True)
    predictor = Predictor(trees, SCHEMA)
    expected_leaves = [oracle.find_leaves(tree, X) for tree in trees]
    np.testing.assert_array_equal(predictor.find_leaves(MatrixTable(X), 1), np.column_stack(expected_leaves))

    values = np.array([Nodes(tree).value[leaves] for tree, leaves in zip(trees, expected_leaves, strict=True)])
    skipped = np.random.default_rng(seed).integers(2**n_trees, size=n_rows, dtype=np.uint16)
    is_used = ((skipped >> np.arange(n_trees)[:, None]) & 1) == 0
    sums = np.zeros((n_rows, width))
    partial_sums = np.zeros((n_rows, width))
    predictor.add_values(MatrixTable(X), sums, 1)
    predictor.add_values(MatrixTable(X), partial_sums, 1, skipped)
    np.testing.assert_allclose(sums, values.sum(axis=0), atol=1e-12)
    np.testing.assert_allclose(partial_sums, (values * is_used[:, :, None]).sum(axis=0), atol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_numpy_predicates_match_find_branch(seed):
    trees, X = draw_trees_and_rows(seed, 5, 100)
    for tree in trees:
        nodes = Nodes(tree)
        expected = FractionalPredictor(nodes).find_leaves(MatrixTable(X), 1)[:, 0]
        for row, expected_leaf in zip(X, expected, strict=True):
            node = 0
            while tree.is_split[node]:
                split = tree.splits[nodes.split_index[node]]
                children = nodes.list_children(node)
                value = row[split["column"]]
                if np.isnan(value):
                    branch = get_missing_branch(int(split["missing"]), len(children))
                elif split["column"] in LEVEL_COUNTS:
                    n_levels = LEVEL_COUNTS[split["column"]]
                    branch = compute_level_branches(tree, split, n_levels, routes_all_levels=True)[int(value)]
                else:
                    branch = int(value > split["threshold"])
                node = children[branch]
            assert node == expected_leaf


@pytest.mark.parametrize(("n_trees", "n_rows"), [(5, 30_000), (2500, 3)])
def test_single_row_prediction_is_bitwise_equal_to_batch(n_trees, n_rows):
    trees, X = draw_trees_and_rows(0, 5, n_rows)
    predictor = Predictor(trees * (n_trees // 5), SCHEMA)
    batch_sums = np.zeros((n_rows, 1))
    predictor.add_values(MatrixTable(X), batch_sums, 3)
    for row in np.linspace(0, n_rows - 1, 50).astype(int):
        row_sums = np.zeros((1, 1))
        predictor.add_values(MatrixTable(X[row : row + 1]), row_sums, 1)
        assert row_sums == batch_sums[row]


@given(st.integers(0, 10**6))
@settings(max_examples=20)
def test_rows_end_at_collapsed_nodes(seed):
    [tree], X = draw_trees_and_rows(seed, 1, 100)
    nodes = Nodes(tree)
    is_collapsed = np.random.default_rng(seed).random(len(nodes)) < 0.2
    collapsed = nodes.collapse(is_collapsed)
    read_tree_arrays(write_tree_arrays([collapsed]), SCHEMA, has_pure_leaves=True, may_divide_rows=True)
    paths = nodes.build_path_matrix(oracle.find_leaves(tree, X).astype(np.int32))
    end_nodes = [next((node for node in path.indices if is_collapsed[node]), path.indices[-1]) for path in paths]
    np.testing.assert_allclose(Nodes(collapsed).value[oracle.find_leaves(collapsed, X)], nodes.value[end_nodes])


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("width", "n_groups"), [(1, 1), (1, 3), (3, 1)])
def test_vectorized_kernel_matches_dense_kernel_and_naive_traversal(seed, width, n_groups, monkeypatch):
    n_trees = 400 if seed == 0 else 40  # with 400, some columns have more thresholds than one byte feature holds
    trees, X = draw_trees_and_rows(seed, n_trees, 200, width, is_vectorizable=True)
    trees = [tree for tree in trees if len(tree.is_split) <= MAX_NODE_COUNT]
    predictor = Predictor(trees, SCHEMA, n_groups)
    dense_sums = np.ones((200, width * n_groups))
    vectorized_sums = dense_sums.copy()
    predictor._vectorized_work_per_row = np.inf
    predictor.add_values(MatrixTable(X), dense_sums, 1)
    predictor._vectorized_work_per_row = 0
    monkeypatch.setattr("hedgerow.tree._predict.dense._traverse_dense", None)
    predictor.add_values(MatrixTable(X), vectorized_sums, 1)
    np.testing.assert_array_equal(vectorized_sums, dense_sums)
    expected_leaves = np.column_stack([oracle.find_leaves(tree, X) for tree in trees[:10]])
    np.testing.assert_array_equal(predictor.find_leaves(MatrixTable(X), 1)[:, :10], expected_leaves)


def make_complete_tree(rng, depth):
    """Return a tree of random thresholds on column 0, with 2 ** `depth` leaves of distinct values."""
    is_split = [False]
    for _ in range(depth):
        is_split = [True, *is_split, *is_split]
    splits = np.zeros(2**depth - 1, SPLIT)
    splits["threshold"] = rng.normal(size=len(splits))
    splits["missing"] = rng.integers(2, size=len(splits))
    leaves = np.ones(2**depth, LEAF)
    leaves["value"] = np.arange(len(leaves))
    no_lists = RaggedArray.from_lists([])
    return Tree(
        is_split=np.array(is_split),
        splits=splits,
        leaves=leaves,
        values=rng.normal(size=(len(leaves), 1)),
        split_values=np.zeros((0, 1)),
        level_sets=no_lists,
        orderings=no_lists,
    )


@pytest.mark.parametrize("depth", range(9))
@pytest.mark.parametrize("work_per_row", [0, np.inf], ids=["vectorized", "dense"])
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_every_layout_reaches_the_same_leaves(depth, work_per_row, missing_fraction):
    rng = np.random.default_rng(depth)
    tree = make_complete_tree(rng, depth)
    X = rng.normal(size=(300, 2)).astype(np.float32)
    X[rng.random(X.shape) < missing_fraction] = np.nan
    predictor = Predictor([tree], Schema(2))
    predictor._vectorized_work_per_row = work_per_row
    doubles = X.astype(np.float64)
    expected = oracle.find_leaves(tree, doubles)
    matrices = [X, np.asfortranarray(X), doubles, np.asfortranarray(doubles), np.repeat(doubles, 2, axis=0)[::2]]
    for table in [*map(MatrixTable, matrices), ColumnTable(list(X.T))]:
        np.testing.assert_array_equal(predictor.find_leaves(table, 1)[:, 0], expected)


def test_single_rows_reuse_buffers_without_writing_to_the_input():
    rng = np.random.default_rng(0)
    tree = make_complete_tree(rng, 4)
    predictor = Predictor([tree], Schema(2))
    X = rng.normal(size=(6, 2)) * (rng.random((6, 2)) < 0.7)
    original = X.copy()
    for row, leaf in enumerate(oracle.find_leaves(tree, X)):
        for table in (MatrixTable(X[row : row + 1]), SparseTable(sparse.csr_array(X[row : row + 1]))):
            sums = np.zeros((1, 1))
            predictor.add_values(table, sums, 1)
            assert sums == Nodes(tree).value[leaf]
    np.testing.assert_array_equal(X, original)
