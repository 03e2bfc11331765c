"""Converts forests to JSON-compatible data and back. The keys are part of the file format."""

from dataclasses import replace
from typing import Any

import numpy as np

from hedgerow._jit.typing import Array
from hedgerow._serialization.trees import check_value_width, read_tree_parameters, read_trees, write_trees
from hedgerow._serialization.validation import JsonDict, check_array, check_int, require
from hedgerow._table.containers import MAX_ROWS
from hedgerow._table.schema import Schema
from hedgerow.ensemble._forest_model import ForestModel
from hedgerow.ensemble._resampled_model import OutOfBagEstimate
from hedgerow.ensemble._sampling import Sampling
from hedgerow.ensemble._weighted_sampling import MIN_RELATIVE_WEIGHT


def write_forest_model(model: ForestModel) -> JsonDict:
    """Return the forest `model` as JSON-compatible data."""
    data = {
        **write_trees(model),
        "counts_votes": model.is_hard_voting,
        **write_oob_estimate(model.oob_estimate),
        "samplings": list(map(write_sampling, model.samplings)),
        "tree_parameters": model.tree_parameters,
    }
    if model.alternate_oob_estimate is not None:
        data["alternate_oob"] = model.alternate_oob_estimate
    return data


def read_forest_model(data: JsonDict, schema: Schema, classes: list[Array]) -> ForestModel:
    """Return the validated forest in `data`."""
    trees, max_features = read_trees(data, schema, has_pure_leaves=len(classes) == 1, may_divide_rows=False)
    check_value_width(trees, classes)
    samplings = read_samplings(data, len(trees))
    require(data["counts_votes"] in {False, bool(classes)}, "the voting method")
    model = ForestModel(
        schema=schema,
        classes=classes,
        trees=trees,
        max_features=max_features,
        is_hard_voting=data["counts_votes"],
        samplings=samplings,
        tree_parameters=read_tree_parameters(data, len(trees)),
    )
    return replace(
        model,
        oob_estimate=_read_oob_estimate(model, data["oob_values"], data["oob_score"]),
        alternate_oob_estimate=_read_oob_estimate(model, *data.get("alternate_oob", (None, None))),
    )


def write_oob_estimate(estimate: OutOfBagEstimate | None) -> JsonDict:
    """Return the two keys of `estimate`, which a file has even if there is none."""
    if estimate is None:
        return {"oob_values": None, "oob_score": None}
    return {"oob_values": estimate.values, "oob_score": estimate.score}


def _read_oob_estimate(model: ForestModel, values: Any, score: Any) -> OutOfBagEstimate | None:
    """Return the validated out-of-bag `values` and `score` of `model`, or None if `values` is None."""
    if values is None:
        return None
    values = check_array(values, np.float64, "an out-of-bag estimate", 2)
    require(values.shape == (model.samplings[0].n_rows, model.value_width), "the number of out-of-bag estimates")
    return OutOfBagEstimate(values, float(score))


def write_sampling(sampling: Sampling) -> JsonDict:
    """Return `sampling` as JSON-compatible data. The key "expected_counts" is omitted if the draw is uniform."""
    data = {
        "seeds": sampling.seeds,
        "n_rows": sampling.n_rows,
        "weightless_rows": sampling.zero_weight_rows,
        "n_draws": sampling.n_draws,
        "rows_checksum": sampling.rows_checksum,
        "replaces": sampling.with_replacement,
    }
    if sampling.expected_counts is not None:
        data["expected_counts"] = sampling.expected_counts
    return data


def read_samplings(data: JsonDict, member_count: int) -> list[Sampling]:
    """Return the validated samplings in the `data` of a model with `member_count` members."""
    samplings = list(map(_read_sampling, data["samplings"]))
    seed_count = sum(len(sampling.seeds) for sampling in samplings)
    require(not samplings or seed_count == member_count, "the number of seeds")
    return samplings


def _read_sampling(data: JsonDict) -> Sampling:
    n_rows = check_int(data["n_rows"], 1, MAX_ROWS, "the number of rows")
    zero_weight_rows = check_array(data["weightless_rows"], np.int64, "a row")
    require(len(zero_weight_rows) < n_rows and (np.diff([-1, *zero_weight_rows, n_rows]) > 0).all(), "a row")
    n_draws = check_int(data["n_draws"], 0, MAX_ROWS, "the number of draws")
    with_replacement = bool(data["replaces"])
    expected_counts = data.get("expected_counts")
    if expected_counts is not None:
        expected_counts = check_array(expected_counts, np.float64, "a row's expected count")
        require(len(expected_counts) == n_rows - len(zero_weight_rows), "the number of expected counts")
        require(0 < n_draws <= (MAX_ROWS if with_replacement else len(expected_counts)), "the number of draws")
        lower_bound = MIN_RELATIVE_WEIGHT / (2 * MAX_ROWS)
        upper_bound = 2 * n_draws if with_replacement else 1
        require((expected_counts >= lower_bound) & (expected_counts <= upper_bound), "a row's expected count")
    return Sampling(
        seeds=check_array(data["seeds"], np.int64, "a seed"),
        n_rows=n_rows,
        zero_weight_rows=zero_weight_rows,
        n_draws=n_draws,
        rows_checksum=check_int(data["rows_checksum"], 0, 2**32, "the rows' checksum"),
        with_replacement=with_replacement,
        expected_counts=expected_counts,
    )
