"""Converts trees and single-tree models to JSON-compatible data and back. The keys are part of the file format."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from hedgerow._jit.typing import Array
from hedgerow._serialization.tree_validation import ConcatenatedTrees, check_trees
from hedgerow._serialization.validation import JsonDict, check_array, check_int, check_ragged_array, require
from hedgerow._table.containers import MAX_ROWS
from hedgerow._table.schema import Schema
from hedgerow._table.summary import Summary
from hedgerow.tree._format import LEAF, SPLIT, SPLIT_SCORE, SURROGATE, RaggedArray, Tree
from hedgerow.tree._model import FittedTrees, TreeModel
from hedgerow.tree._pruning.record import PruningRecord

# The arrays of one key are concatenated over all the trees. These are their dtypes and numbers of dimensions.
# The order is that of the fields of `Tree`, and `tree_validation` relies on it.
_TREE_ARRAYS = {
    "is_split": (np.uint8, 1),
    "splits": (SPLIT, 1),
    "leaves": (LEAF, 1),
    "values": (np.float64, 2),
    "split_values": (np.float64, 2),
    "surrogates": (SURROGATE, 1),
    "merits": (SPLIT_SCORE, 1),
    "set_starts": (np.int64, 1),
    "set_levels": (np.int32, 1),
}


def write_trees(model: FittedTrees) -> JsonDict:
    """Return the keys that every model made of trees has."""
    return {"trees": write_tree_arrays(model.trees), "max_features": model.max_features}


def read_trees(data: JsonDict, schema: Schema, has_pure_leaves: bool, may_divide_rows: bool) -> tuple[list[Tree], int]:
    """Return the validated trees in `data`, and the model's `max_features`."""
    trees = read_tree_arrays(data["trees"], schema, has_pure_leaves, may_divide_rows)
    return trees, check_int(data["max_features"], 1, schema.n_columns, "max_features")


def check_value_width(trees: list[Tree], classes: list[Array]) -> None:
    """Reject `trees` unless their leaves hold a value for each of `classes`, or any values in regression."""
    width = trees[0].values.shape[1]
    require(width > 0 and sum(map(len, classes)) == width * bool(classes), "the number of classes")


def write_tree_model(model: TreeModel) -> JsonDict:
    """Return the single-tree `model` as JSON-compatible data."""
    return {"trees": write_tree_arrays(model.trees)} | write_tree_attributes(model)


def write_tree_attributes(model: TreeModel) -> JsonDict:
    """Return the keys of the single-tree `model`, other than its arrays."""
    return {
        "max_features": model.max_features,
        "class_order": model.class_order,
        "is_smoothed": model.is_smoothed,
        "pruning": None if model.pruning is None else _write_pruning_record(model.pruning),
    }


def read_tree_model(data: JsonDict, schema: Schema, classes: list[Array]) -> TreeModel:
    """Return the validated single-tree model in `data`."""
    [model] = read_tree_models(data["trees"], [data], schema, classes)
    return model


def read_tree_models(
    arrays: JsonDict, attributes: list[JsonDict], schema: Schema, classes: list[Array]
) -> list[TreeModel]:
    """Return a validated single-tree model for each of the trees in `arrays`, with its item of `attributes`."""
    trees = read_tree_arrays(arrays, schema, has_pure_leaves=len(classes) == 1, may_divide_rows=True)
    check_value_width(trees, classes)
    require(len(trees) == len(attributes), "the number of trees")
    return [_make_tree_model(tree, data, schema, classes) for tree, data in zip(trees, attributes, strict=True)]


def _make_tree_model(tree: Tree, data: JsonDict, schema: Schema, classes: list[Array]) -> TreeModel:
    order = tuple(data["class_order"])
    present = sorted(check_int(index, -1, MAX_ROWS, "a class") for index in order if index != -1)
    require(not order or (len(classes) == 1 and present == list(range(len(classes[0])))), "the order of the classes")
    require(data["is_smoothed"] in {False, len(classes) == 1}, "the smoothing")
    return TreeModel(
        schema=schema,
        classes=classes,
        trees=[tree],
        max_features=check_int(data["max_features"], 1, schema.n_columns, "max_features"),
        class_order=order,
        is_smoothed=data["is_smoothed"],
        pruning=None if data["pruning"] is None else _read_pruning_record(data["pruning"], schema),
    )


def _write_pruning_record(record: PruningRecord) -> JsonDict:
    return {
        "rule": record.rule,
        "chosen": record.chosen,
        "n_leaves_before": record.n_leaves_before,
        "n_leaves_after": record.n_leaves_after,
        "path": record.path,
        "numbers": record.encoded_decisions,
    }


def _read_pruning_record(data: JsonDict, schema: Schema) -> PruningRecord:
    record = PruningRecord(
        rule=data["rule"],
        chosen=data["chosen"],
        n_leaves_before=data["n_leaves_before"],
        n_leaves_after=data["n_leaves_after"],
        path=Summary(data["path"]),
        column_labels=schema.labels,
        encoded_decisions=data["numbers"],
    )
    for table in (record.path, record.decisions):
        require(len({column.shape for column in table.values()}) <= 1, "the record of pruning")
    return record


def read_tree_parameters(data: JsonDict, n_rounds: int) -> list[tuple[JsonDict, int]]:
    """Return the tree parameters of each fit, with the number of rounds that it added. A forest's round is one tree."""
    fits = [
        (dict(parameters), check_int(count, 0, n_rounds, "the number of rounds"))
        for parameters, count in data.get("tree_parameters", [({}, n_rounds)])
    ]
    require(sum(count for _, count in fits) == n_rounds, "the number of rounds")
    return fits


def write_tree_arrays(trees: list[Tree]) -> JsonDict:
    """Return each array of `trees`, concatenated, with its length in each tree."""
    parts = [
        (
            tree.is_split.view(np.uint8),
            tree.splits,
            tree.leaves,
            tree.values,
            tree.split_values,
            tree.surrogates,
            tree.split_scores,
            tree.level_sets.starts,
            tree.level_sets.items,
        )
        for tree in trees
    ]
    data: JsonDict = {"ordering_starts": trees[0].orderings.starts, "ordering_places": trees[0].orderings.items}
    for name, arrays in zip(_TREE_ARRAYS, zip(*parts, strict=True), strict=True):
        data[name] = {"lengths": np.array(list(map(len, arrays)), np.int64), "items": _concatenate_arrays(arrays)}
    return data


def _concatenate_arrays(arrays: Sequence[Array]) -> Array:
    """Concatenate `arrays` of one dtype. Records are joined as bytes, as NumPy would compare each one's fields."""
    arrays = [array for array in arrays if len(array)] or arrays[:1]
    if len(arrays) == 1:
        return arrays[0]
    if arrays[0].dtype.names is None:
        return np.concatenate(arrays)
    return np.concatenate([np.ascontiguousarray(array).view(np.uint8) for array in arrays]).view(arrays[0].dtype)


def read_tree_arrays(data: JsonDict, schema: Schema, has_pure_leaves: bool, may_divide_rows: bool) -> list[Tree]:
    """Split the concatenated arrays in `data` into trees, and validate them against `schema`."""
    orderings = RaggedArray(*check_ragged_array(data["ordering_starts"], data["ordering_places"], "an ordering"))
    arrays = [
        check_array(data[name]["items"], dtype, f"the array {name!r}", ndim)
        for name, (dtype, ndim) in _TREE_ARRAYS.items()
    ]
    offsets = _compute_offsets([data[name]["lengths"] for name in _TREE_ARRAYS], list(map(len, arrays)))
    is_split, splits, leaves, values, split_values, surrogates, _, set_starts, set_levels = arrays
    require(values.shape[1] == split_values.shape[1], "the number of values")
    require(np.isfinite(values).all() and np.isfinite(split_values).all(), "a value")
    check_trees(
        ConcatenatedTrees(
            offsets=offsets.T.ravel(),
            is_split=is_split,
            splits=splits,
            leaves=leaves,
            surrogates=surrogates,
            set_starts=set_starts,
            set_levels=set_levels,
            ordering_starts=orderings.starts,
            n_levels=schema.n_levels,
            min_value_index=-values.shape[1] if has_pure_leaves else 0,
            may_divide_rows=may_divide_rows,
        )
    )
    arrays[0] = is_split.view(np.bool_)
    tree_count = offsets.shape[1] - 1
    parts = map(_split_array, arrays, offsets.tolist(), strict=True)
    *node_parts, surrogate_parts, score_parts, start_parts, level_parts = parts
    if len(set_levels):
        level_sets = list(map(RaggedArray, start_parts, level_parts, strict=True))
    else:
        level_sets = [RaggedArray()] * tree_count
    return list(map(Tree, *node_parts, level_sets, [orderings] * tree_count, surrogate_parts, score_parts, strict=True))


def _compute_offsets(lengths: list[Any], totals: list[int]) -> Array:
    """Return the cumulative sums of each array of `lengths`, from 0, if they ascend to its item of `totals`."""
    stacked_lengths = check_array(np.array(lengths), np.int64, "a tree's size", 2)
    offsets = np.zeros((len(totals), stacked_lengths.shape[1] + 1), np.int64)
    np.cumsum(stacked_lengths, axis=1, out=offsets[:, 1:])
    # With no negative length, the first sum that overflows is negative.
    require(stacked_lengths.min() >= 0 and offsets.min() >= 0 and offsets[:, -1].tolist() == totals, "a tree's size")
    return offsets


def _split_array(array: Array, offsets: list[int]) -> Iterator[Array]:
    """Return the views of `array` between consecutive `offsets`. All the trees share an empty array."""
    if not len(array):
        return repeat(array, len(offsets) - 1)
    return (array[start:stop] for start, stop in pairwise(offsets))
