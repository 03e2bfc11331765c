"""Reads LightGBM's text format: a header and one block for each tree, of key=value lines, and then the parameters.

LightGBM compares in float64, and sends a value left if it is at most the threshold. A categorical split has a bitset of
the level codes that go left. Any other code goes right, and so does a missing value.
"""

import json
import re
from typing import Any

import numpy as np

from hedgerow._boosting.base import BaseGradientBoosting
from hedgerow._importing.boosters import SourceBooster, build_booster
from hedgerow._importing.columns import ColumnSample
from hedgerow._importing.errors import ModelImportError
from hedgerow._importing.lightgbm_columns import LightgbmColumns, read_columns
from hedgerow._importing.trees import SourceTree, convert_trees, unpack_bitset
from hedgerow._jit.typing import Array, Bools, Floats
from hedgerow._loss import losses
from hedgerow._serialization.validation import check_int, require

_LOSS_BY_OBJECTIVE = {
    "regression": losses.SQUARED_ERROR,
    "regression_l1": losses.ABSOLUTE_ERROR,
    "quantile": losses.QUANTILE,
    "huber": losses.CUSTOM_REGRESSION,  # its delta is a constant, and hedgerow's is a quantile of the residuals
    "fair": losses.CUSTOM_REGRESSION,
    "mape": losses.CUSTOM_REGRESSION,
    "custom": losses.CUSTOM_REGRESSION,
    "poisson": losses.POISSON,
    "gamma": losses.GAMMA,
    "tweedie": losses.TWEEDIE,
    "binary": losses.LOG_LOSS,
    "cross_entropy": losses.LOG_LOSS,
    "multiclass": losses.SOFTMAX,
    "lambdarank": losses.LAMBDARANK,
    "rank_xendcg": losses.LAMBDARANK,
}

# The bit fields of a split's `decision_type`.
_IS_CATEGORICAL = 0b0001
_DEFAULT_IS_LEFT = 0b0010
_ZERO_IS_MISSING = 0b0100
_NAN_IS_MISSING = 0b1000  # with neither of these two, NaN is read as 0

_ZERO_TOLERANCE = float(np.float32(1e-35))  # a value of at most this magnitude is read as 0

type _Block = dict[str, str]


def import_lightgbm_object(source: Any, sample: ColumnSample | None) -> BaseGradientBoosting:
    """Import `source`, which is a Booster or one of LightGBM's scikit-learn estimators, up to its best iteration."""
    if hasattr(source, "model_to_string"):
        return build_booster(_read_booster(source.model_to_string(), sample))
    return build_booster(_read_booster(source.booster_.model_to_string(), sample), source)


def import_lightgbm_file(contents: bytes, sample: ColumnSample | None) -> BaseGradientBoosting:
    """Import the `contents` of a text model file."""
    return build_booster(_read_booster(contents.decode().replace("\r\n", "\n"), sample))


def _read_booster(text: str, sample: ColumnSample | None) -> SourceBooster:
    body, separator, footer = text.partition("\nend of trees\n")
    require(separator and "\nend of parameters\n" in footer, "its length")
    header, *tree_blocks = map(_parse_block, re.split(r"\nTree=\d+\n", body))
    parameters = dict(re.findall(r"^\[(\w+): (.*)\]$", footer, re.MULTILINE))
    objective, *option_texts = header.get("objective", "custom").split()
    options = dict(option.partition(":")[::2] for option in option_texts)
    if objective not in _LOSS_BY_OBJECTIVE:
        raise ModelImportError(f"hedgerow has no equivalent of LightGBM's objective {objective!r}.")
    if "sqrt" in options:
        raise ModelImportError("with reg_sqrt=True, its predictions are not sums of trees.")
    if not tree_blocks:
        raise ModelImportError("it has no trees.")
    loss = _LOSS_BY_OBJECTIVE[objective]
    output_count = check_int(int(header["num_tree_per_iteration"]), 1, len(tree_blocks), "num_tree_per_iteration")
    value_scale = float(options.get("sigmoid", 1))
    if "average_output" in header:  # boosting="rf"
        value_scale *= output_count / len(tree_blocks)

    columns = read_columns(
        header["feature_names"].split(" "),
        header["feature_infos"].split(" "),
        {int(item) for item in parameters.get("categorical_feature", "").split(",") if item.isdecimal()},
        json.loads(footer.partition("\npandas_categorical:")[2] or "null") or [],
        sample,
    )
    estimator_parameters = {
        "learning_rate": float(parameters["learning_rate"]),
        "max_leaf_nodes": int(parameters["num_leaves"]),
        "max_depth": max(0, int(parameters["max_depth"])) or None,
    }
    if loss == losses.QUANTILE:
        estimator_parameters["alpha"] = float(parameters["alpha"])
    if loss == losses.TWEEDIE:
        estimator_parameters["power"] = float(parameters["tweedie_variance_power"])
    return SourceBooster(
        schema=columns.schema,
        trees=convert_trees(_read_tree(block, value_scale, columns) for block in tree_blocks),
        baseline_prediction=np.zeros(output_count),  # the first trees include it
        loss=loss,
        objective=objective,
        parameters=estimator_parameters,
    )


def _parse_block(text: str) -> _Block:
    return dict(line.partition("=")[::2] for line in text.split("\n"))


def _read_tree(block: _Block, value_scale: float, columns: LightgbmColumns) -> SourceTree:
    """Return the tree in `block`, with its values multiplied by `value_scale`. Its leaves follow its splits."""
    if block.get("is_linear", "0") != "0":
        raise ModelImportError("with linear_tree=True, its leaves are linear models.")

    def parse_array(key: str, dtype: type = np.int64) -> Array:
        return np.array(block.get(key, "").split(), dtype)

    leaf_values = parse_array("leaf_value", np.float64)
    split_count = len(leaf_values) - 1

    def parse_split_array(key: str, dtype: type = np.int64) -> Array:
        items = parse_array(key, dtype)
        require(len(items) == split_count, key)
        return np.pad(items, (0, len(leaf_values)))

    def parse_children(key: str) -> Array:
        children = parse_split_array(key)
        children = np.where(children < 0, split_count + ~children, children)  # ~i is leaf i
        children[split_count:] = -1
        return children

    decision_types = parse_split_array("decision_type")
    is_categorical = decision_types & _IS_CATEGORICAL > 0
    if (decision_types[~is_categorical] & _ZERO_IS_MISSING).any():
        raise ModelImportError("it has zero_as_missing=True, and only NaN can mark a missing value.")
    split_columns = parse_split_array("split_feature")
    thresholds = parse_split_array("threshold", np.float64)  # for a categorical split, the index of its bitset
    missing_goes_left = np.where(
        decision_types & _NAN_IS_MISSING, decision_types & _DEFAULT_IS_LEFT > 0, thresholds >= 0
    )
    bitset_offsets = parse_array("cat_boundaries")
    bitset_words = parse_array("cat_threshold")

    def find_left_levels(node: int) -> Bools:
        bitset_index = int(thresholds[node])
        words = bitset_words[bitset_offsets[bitset_index] : bitset_offsets[bitset_index + 1]]
        return unpack_bitset(words, columns.codes_by_column[split_columns[node]])

    row_counts = np.pad(parse_array("leaf_count") if block.get("leaf_count") else [0], (split_count, 0))
    return SourceTree(
        left_children=parse_children("left_child"),
        right_children=parse_children("right_child"),
        columns=split_columns,
        thresholds=_exclude_zero_interval(thresholds),
        missing_goes_left=missing_goes_left & ~is_categorical,
        is_categorical=is_categorical,
        find_left_levels=find_left_levels,
        gains=parse_split_array("split_gain", np.float64),
        weights=row_counts,  # as in LightGBM's own SHAP values
        row_counts=row_counts,
        values=np.pad(leaf_values * value_scale, (split_count, 0))[:, None],
    )


def _exclude_zero_interval(thresholds: Floats) -> Floats:
    """Move `thresholds` out of the interval that is read as 0, so that all its values take the branch of 0."""
    interval_bounds = np.where(thresholds < 0, np.nextafter(-_ZERO_TOLERANCE, -1), _ZERO_TOLERANCE)
    return np.where(np.abs(thresholds) <= _ZERO_TOLERANCE, interval_bounds, thresholds)
