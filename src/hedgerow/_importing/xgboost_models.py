"""Reads XGBoost's model document, from a file or from a fitted object.

XGBoost converts a value to float32, and sends it left if it is strictly less than the threshold. A categorical split
lists the level codes that go right.
"""

import itertools
import json
from dataclasses import replace
from typing import Any

import numpy as np

from hedgerow._boosting.base import BaseGradientBoosting
from hedgerow._importing.boosters import SourceBooster, build_booster
from hedgerow._importing.columns import SAMPLE_ADVICE, ColumnSample, make_column_spec, make_schema
from hedgerow._importing.errors import ModelImportError
from hedgerow._importing.trees import SourceTree, convert_trees, widen_float32_thresholds
from hedgerow._importing.ubjson import decode_ubjson
from hedgerow._jit.typing import Array, Bools, Floats
from hedgerow._loss import losses
from hedgerow._serialization.validation import JsonDict, check_int, require
from hedgerow._table.containers import MAX_COLUMNS
from hedgerow._table.schema import ColumnSpec, Schema

_LOSS_BY_OBJECTIVE = {
    "reg:squarederror": losses.SQUARED_ERROR,
    "reg:linear": losses.SQUARED_ERROR,
    "reg:absoluteerror": losses.ABSOLUTE_ERROR,
    "reg:quantileerror": losses.QUANTILE,
    "reg:squaredlogerror": losses.CUSTOM_REGRESSION,
    "reg:pseudohubererror": losses.CUSTOM_REGRESSION,
    "reg:expectileerror": losses.CUSTOM_REGRESSION,
    "count:poisson": losses.POISSON,
    "reg:gamma": losses.GAMMA,
    "reg:tweedie": losses.TWEEDIE,
    "reg:logistic": losses.LOG_LOSS,
    "binary:logistic": losses.LOG_LOSS,
    "multi:softmax": losses.SOFTMAX,
    "multi:softprob": losses.SOFTMAX,
    "rank:ndcg": losses.LAMBDARANK,
    "rank:map": losses.LAMBDARANK,
    "rank:pairwise": losses.LAMBDARANK,
}
_MAX_LEVEL_CODE = 2**24  # XGBoost's own limit, as it stores codes in float32
# By the "type" of a column's encoding. UBJSON lacks these dtypes, so it stores their bits as signed integers.
_UNSIGNED_DTYPE_BY_TYPE_ID = {12: "uint16", 14: "uint32", 16: "uint64"}


def import_xgboost_object(source: Any, sample: ColumnSample | None) -> BaseGradientBoosting:
    """Import `source`, which is a Booster or one of XGBoost's scikit-learn estimators."""
    source_estimator = source if hasattr(source, "get_booster") else None
    if source_estimator is not None and source.missing is not None and not np.isnan(source.missing):
        raise ModelImportError(f"it has missing={source.missing!r}, and only NaN can mark a missing value.")
    booster = source if source_estimator is None else source.get_booster()
    learner = decode_ubjson(bytes(booster.save_raw("ubj")))["learner"]
    return build_booster(_read_learner(learner, sample, source_estimator is not None), source_estimator)


def import_xgboost_file(contents: bytes, sample: ColumnSample | None) -> BaseGradientBoosting:
    """Import the `contents` of a JSON or UBJSON model file."""
    is_json = contents.lstrip()[1:].lstrip().startswith(b'"')
    learner = (json.loads(contents) if is_json else decode_ubjson(contents))["learner"]
    return build_booster(_read_learner(learner, sample, "scikit_learn" in learner["attributes"]))


def _read_learner(learner: JsonDict, sample: ColumnSample | None, stops_at_best_iteration: bool) -> SourceBooster:
    """Return the booster in `learner`. XGBoost's estimators stop at the best iteration, and its Booster does not."""
    booster = learner["gradient_booster"]
    if booster["name"] not in ("gbtree", "dart"):
        raise ModelImportError(f"booster={booster['name']!r} is not a tree model.")
    objective = learner["objective"]["name"]
    if objective not in _LOSS_BY_OBJECTIVE:
        raise ModelImportError(f"hedgerow has no equivalent of XGBoost's objective {objective!r}.")
    loss = _LOSS_BY_OBJECTIVE[objective]
    model = booster.get("gbtree", booster)["model"]
    tree_weights = booster.get("weight_drop", model.get("weight_drop", np.ones(len(model["trees"]))))

    tree_count = len(model["trees"])
    if not tree_count:
        raise ModelImportError("it has no trees.")
    value_width = max(1, int(model["trees"][0]["tree_param"]["size_leaf_vector"]))
    dimensions = learner["learner_model_param"]
    output_count = max(1, int(dimensions["num_class"]), int(dimensions.get("num_target", 1)))
    require(output_count <= tree_count * value_width, "the number of outputs")
    if objective == "reg:expectileerror" and output_count > 1:
        raise ModelImportError("with several values of expectile_alpha, its predictions are not sums of trees.")
    group_count = output_count // value_width
    if stops_at_best_iteration and "best_iteration" in learner["attributes"]:
        trees_per_iteration = group_count * int(model["gbtree_model_param"].get("num_parallel_tree", 1))
        tree_count = min(tree_count, (int(learner["attributes"]["best_iteration"]) + 1) * trees_per_iteration)
    # With num_parallel_tree, an output's trees are adjacent. A round of hedgerow's has one tree for each output.
    tree_groups = np.asarray(model["tree_info"][:tree_count])
    tree_indices = np.column_stack([np.flatnonzero(tree_groups == group) for group in range(group_count)]).ravel()
    require(len(tree_indices) == tree_count, "the number of trees")

    schema = _read_schema(learner, model, sample)
    trees = (_read_tree(model["trees"][index], tree_weights[index], schema) for index in tree_indices)
    return SourceBooster(
        schema=schema,
        trees=convert_trees(trees),
        baseline_prediction=_read_baseline(dimensions["base_score"], loss, output_count),
        loss=loss,
        objective=objective,
        parameters=_read_loss_parameters(learner["objective"]),
    )


def _read_baseline(base_score: str, loss: int, output_count: int) -> Floats:
    """Return the raw prediction for `base_score`, which is on the scale of the predictions except under softmax."""
    scores = np.broadcast_to(np.float32(json.loads(base_score)), output_count).astype(np.float64)
    link = losses.LOSS_SPECS[loss].link
    if link.is_multiclass:
        return scores
    predictions = np.column_stack([1 - scores, scores]) if link.is_for_classes else scores[:, None]
    return link.apply(predictions)[:, 0]


def _read_loss_parameters(objective: JsonDict) -> dict[str, Any]:
    if objective["name"] == "reg:tweedie":
        return {"power": float(objective["tweedie_regression_param"]["tweedie_variance_power"])}
    if objective["name"] == "reg:quantileerror":
        quantiles = np.ravel(json.loads(objective["quantile_loss_param"]["quantile_alpha"])).tolist()
        if quantiles != sorted(set(quantiles)):
            raise ModelImportError(f"quantile_alpha={quantiles} is not increasing.")
        return {"alpha": quantiles if len(quantiles) > 1 else quantiles[0]}
    return {}


def _read_schema(learner: JsonDict, model: JsonDict, sample: ColumnSample | None) -> Schema:
    column_count = check_int(int(learner["learner_model_param"]["num_feature"]), 1, MAX_COLUMNS, "num_feature")
    schema = make_schema(column_count, learner.get("feature_names") or None, {}, sample)
    encodings = model.get("cats", {}).get("enc", [])
    column_specs = dict(schema.column_specs)
    for index, feature_type in enumerate(learner.get("feature_types", [])):
        if feature_type == "c" and encodings:
            column_specs[index] = make_column_spec(_decode_levels(encodings[index]))
        elif feature_type == "c":
            column_specs[index] = _infer_levels(model, index, schema.labels[index], sample)
    return replace(schema, column_specs=column_specs, absent_is_missing=True)


def _decode_levels(encoding: JsonDict) -> list[Any]:
    """Return the levels in `encoding`, which holds integers, or UTF-8 bytes and the offset of each string in those."""
    if "offsets" not in encoding:
        levels = np.asarray(encoding["values"])
        return levels.astype(_UNSIGNED_DTYPE_BY_TYPE_ID.get(encoding.get("type", 0), levels.dtype)).tolist()
    text = np.asarray(encoding.get("utf8_bytes", encoding.get("values"))).astype(np.uint8).tobytes()
    offsets = list(encoding["offsets"])
    require(max(offsets, default=0) == len(text), "the encoding of a categorical column")
    return [text[start:stop].decode() for start, stop in itertools.pairwise(offsets)]


def _infer_levels(model: JsonDict, column: int, name: str, sample: ColumnSample | None) -> ColumnSpec:
    """Return the type of a categorical `column` whose levels `model` does not record, from the `sample`.

    The splits alone do not give the number of levels, and an unlisted level need not follow the missing values.
    """
    if sample is None or not sample.columns:
        raise ModelImportError(f"it does not record the levels of the categorical column {name!r}. {SAMPLE_ADVICE}")
    data = sample.columns[column]
    max_split_code = max(
        (
            int(codes.max(initial=-1))
            for tree in model["trees"]
            for node, codes in _read_right_codes(tree).items()
            if tree["split_indices"][node] == column
        ),
        default=-1,
    )
    if levels := data.get_declared_levels():
        if len(levels) <= max_split_code:
            raise ModelImportError(f"it has more levels of {name!r} than the {len(levels)} that X declares.")
        return make_column_spec(levels)
    if data.kind != "number":
        raise ModelImportError(f"column {name!r} of X must have the categorical dtype or the codes that it had in fit.")
    max_code = max(max_split_code, int(np.fmax.reduce(data.to_numbers(), initial=0)))
    return make_column_spec(range(check_int(max_code, 0, _MAX_LEVEL_CODE, f"a level code of {name!r}") + 1))


def _read_right_codes(tree: JsonDict) -> dict[int, Array]:
    """Return the level codes that go right, for each categorical node of `tree`."""
    codes = np.asarray(tree.get("categories", []), np.int64)
    segments = [tree.get(f"categories_{name}", []) for name in ("nodes", "segments", "sizes")]
    return {int(node): codes[start : start + size] for node, start, size in zip(*segments, strict=True)}


def _read_tree(tree: JsonDict, tree_weight: float, schema: Schema) -> SourceTree:
    """Return `tree`, with its leaf values multiplied by the dropout weight `tree_weight`."""
    left_children = np.asarray(tree["left_children"], np.int64)
    right_children = np.asarray(tree["right_children"], np.int64)
    columns = np.asarray(tree["split_indices"], np.int64)
    conditions = np.asarray(tree["split_conditions"], np.float32)
    value_width = int(tree["tree_param"]["size_leaf_vector"])
    if value_width <= 1:
        values = conditions[:, None]
    elif "leaf_weights" in tree:  # a leaf's right child is then its row of `leaf_weights`
        leaf_values = np.asarray(tree["leaf_weights"], np.float32).reshape(-1, value_width)
        values = leaf_values[np.where(left_children < 0, right_children, 0)]
    else:
        raise ModelImportError("it has multi_strategy='multi_output_tree' in the format of an earlier XGBoost.")
    right_codes = _read_right_codes(tree)

    def find_left_levels(node: int) -> Bools:
        goes_left = np.ones(schema.n_levels[columns[node]], np.bool_)
        goes_left[right_codes[node]] = False
        return goes_left

    with np.errstate(over="ignore"):
        max_left_values = np.nextafter(conditions, np.float32(-np.inf))
    return SourceTree(
        left_children=left_children,
        right_children=right_children,
        columns=columns,
        thresholds=widen_float32_thresholds(max_left_values),
        missing_goes_left=np.asarray(tree["default_left"], np.bool_),
        is_categorical=np.asarray(tree.get("split_type", np.zeros(len(columns))), np.bool_),
        find_left_levels=find_left_levels,
        gains=np.asarray(tree["loss_changes"], np.float32),
        weights=np.asarray(tree["sum_hessian"], np.float32),  # as in XGBoost's own SHAP values
        values=values.astype(np.float64) * float(np.float32(tree_weight)),
    )
