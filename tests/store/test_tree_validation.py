"""The kernel that validates trees, against a slow statement of the same rules."""

import copy

import numpy as np
import pytest

import hedgerow
from hedgerow._serialization.trees import read_tree_arrays, write_tree_arrays
from hedgerow.tree._format import LEVEL_ORDER, LEVEL_SET, MULTIWAY, THRESHOLD
from tests.store.snapshots import SAVED_DIRECTORY

MUTATED_ARRAYS = ("is_split", "splits", "leaves", "surrogates", "set_starts", "set_levels")


def has_valid_shape(is_split, splits):
    branch_counts = iter(split["operand"] if split["kind"] == MULTIWAY else 2 for split in splits)
    unvisited_count = 1
    for flag in is_split.tolist():
        if unvisited_count < 1 or flag > 1:
            return False
        unvisited_count += flag * int(next(branch_counts, 0) if flag else 0) - 1
    return unvisited_count == 0 and is_split.sum() == len(splits)


def is_valid_tree(tree, ordering_sizes, n_levels):
    """Apply the rules of `hedgerow.tree._format` to the dict of one tree's arrays."""
    starts = tree["set_starts"].tolist()
    if starts != sorted(set(starts)) or (starts[0], starts[-1]) != (0, len(tree["set_levels"])):
        return False
    sets = dict(enumerate(part.tolist() for part in np.split(tree["set_levels"], starts[1:])[:-1]))
    if not all(levels == sorted(set(levels)) and levels[0] >= 0 for levels in sets.values()):
        return False

    def is_valid_predicate(record, set_count):
        if record["column"] not in range(len(n_levels)):
            return False
        operand = int(record["operand"])
        level_count = n_levels[record["column"]]
        is_valid_by_kind = {
            THRESHOLD: True,
            LEVEL_SET: all(max(sets.get(operand + step, [np.inf])) < level_count for step in range(set_count)),
            LEVEL_ORDER: level_count > 0 and ordering_sizes.get(operand) == level_count + 1,
            MULTIWAY: level_count > 0 and operand >= max(2, level_count),
        }
        return is_valid_by_kind.get(record["kind"], False)

    def is_valid_surrogate(surrogate):
        if surrogate["split"] not in range(len(splits)) or surrogate["kind"] > LEVEL_SET or surrogate["branch"] > 1:
            return False
        primary = splits[surrogate["split"]]
        return primary["kind"] != MULTIWAY and is_valid_predicate(primary, 2) and is_valid_predicate(surrogate, 2)

    splits = tree["splits"]
    leaves = tree["leaves"]
    surrogate_splits = tree["surrogates"]["split"].tolist()
    return (
        all(is_valid_predicate(split, 1) and split["missing"] <= 3 and split["gain"] >= 0 for split in splits)
        and not np.isnan(splits["threshold"]).any()
        and has_valid_shape(tree["is_split"], splits)
        and all(-tree["values"].shape[1] <= index < len(tree["values"]) for index in leaves["value"])
        and all((leaves[name] >= 0).all() for name in ("weight", "cost", "n_rows"))
        and all(map(is_valid_surrogate, tree["surrogates"]))
        and surrogate_splits == sorted(surrogate_splits)
    )


def are_valid_trees(data, n_levels):
    names = [*MUTATED_ARRAYS, "values"]
    parts = [np.split(data[name]["items"], np.cumsum(data[name]["lengths"])[:-1]) for name in names]
    ordering_sizes = dict(enumerate(np.diff(data["ordering_starts"])))
    return all(
        is_valid_tree(dict(zip(names, arrays, strict=True)), ordering_sizes, n_levels)
        for arrays in zip(*parts, strict=True)
    )


def replace_random_item(data, rng):
    arrays = [data[name]["items"] for name in MUTATED_ARRAYS if len(data[name]["items"])]
    fields = [array[name] if name else array for array in arrays for name in array.dtype.names or [None]]
    field = fields[rng.integers(len(fields))]
    index = rng.integers(len(field))
    candidates = [np.nan, -1.0] if field.dtype.kind == "f" else [-(2**31), -4, -1, 0, 1, 2, 3, 4, 70, 2**31 - 1]
    field[index] = np.array(rng.choice([*candidates, field[index].item() + 1])).astype(field.dtype)


def is_accepted(data, schema, may_divide_rows=True):
    try:
        read_tree_arrays(data, schema, has_pure_leaves=True, may_divide_rows=may_divide_rows)
    except ValueError:
        return False
    return True


def load_tree_arrays(name):
    model = hedgerow.load(SAVED_DIRECTORY / f"{name}.hedgerow")._model
    return write_tree_arrays(model.trees), model.schema


@pytest.mark.parametrize(
    "name",
    ["version1-tree", "version1-c45", "version1-surrogates", "version1-booster", "version1/forest-level-orderings"],
)
def test_kernel_matches_naive_validation(name):
    original_data, schema = load_tree_arrays(name)
    results = set()
    for seed in range(250):
        data = copy.deepcopy(original_data)
        replace_random_item(data, np.random.default_rng(seed))
        expected = are_valid_trees(data, schema.n_levels.tolist())
        assert is_accepted(data, schema) == expected, seed
        results.add(expected)
    assert results == {False, True}


@pytest.mark.parametrize("name", ["is_split", "splits", "leaves", "values", "merits", "set_starts", "set_levels"])
@pytest.mark.parametrize("changes", [(1, 0, 0, 0), (-1, 1, 0, 0), (2**62,) * 4], ids=["total", "moved", "overflow"])
def test_wrong_lengths_are_rejected(name, changes):
    model = hedgerow.load(SAVED_DIRECTORY / "version1-tree.hedgerow")._model
    data = write_tree_arrays(model.trees * 4)
    assert is_accepted(data, model.schema)
    data[name]["lengths"] += changes
    assert not is_accepted(data, model.schema)


@pytest.mark.parametrize("name", ["version1-c45", "version1-surrogates"])
def test_only_a_single_tree_may_divide_rows(name):
    data, schema = load_tree_arrays(name)
    assert is_accepted(data, schema)
    assert not is_accepted(data, schema, may_divide_rows=False)
