"""Builds a scorecard from a classifier whose log odds are a sum of one function for each feature."""

import copy
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import special

from hedgerow._analysis.credit_statistics import compute_log_ratios, divide_or_nan
from hedgerow._analysis.feature_shapes import decompose_model, format_input_names
from hedgerow._analysis.formatting import format_level
from hedgerow._analysis.inputs import ColumnReader, read_weighted_features
from hedgerow._analysis.positive_class import find_positive_index
from hedgerow._analysis.prediction_spec import get_prediction_spec
from hedgerow._base.estimator import Estimator, get_fitted_model
from hedgerow._jit.typing import Bools, Floats
from hedgerow._table.schema import Schema
from hedgerow._table.summary import Summary
from hedgerow._utils.param_validation import NONE, require_instance, require_integer, require_number, require_one_of
from hedgerow.explain._characteristics import CharacteristicBuilder
from hedgerow.explain._scorecard_table import Scorecard, ScoreScale, ScoringRule, measure_errors, stack_rows

_BY_FEATURE = require_instance(Mapping, "a dict by feature") | NONE
_PARAMETER_CONSTRAINTS = {
    "base_points": require_number("[-1e9, 1e9]"),
    "base_odds": require_number("(0, inf)"),
    "points_to_double_odds": require_number("(0, 1e6]"),
    "max_bins": require_integer(2) | NONE,
    "min_bin_fraction": require_number("[0, 0.5]"),
    "monotonic_cst": require_one_of("auto") | _BY_FEATURE,
    "bin_edges": _BY_FEATURE,
    "decimals": require_integer(0, 10) | NONE,
}
# Points fall as the risk rises, so their directions are the opposite of those that `monotonic_cst` gives.
_POINT_SIGNS: dict[object, tuple[int, ...]] = {1: (-1,), -1: (1,), 0: (), "auto": (1, -1)}
_BASE_NAME = "(base)"
_MIN_HESSIAN = 1e-12
_MAX_POINTS = 2.0**53


def scorecard(
    model: Estimator,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    base_points: float = 600,
    base_odds: float = 50,
    points_to_double_odds: float = 20,
    bad_class: Any = None,
    max_bins: int | None = 8,
    min_bin_fraction: float = 0.02,
    monotonic_cst: str | Mapping[Any, int | str] | None = None,
    bin_edges: Mapping[Any, Any] | None = None,
    decimals: int | None = 0,
) -> Scorecard:
    """Return a points table for a classifier of two classes, and measure how far its scores are from the model's.

    Parameters
    ----------
    model : LogisticRegression, or GradientBoostingClassifier with ``interaction_cst="no_interactions"``
    X, y, sample_weight
        The development rows, usually the training set. `y` only adds statistics, and changes no bin and no points.
    base_points, base_odds, points_to_double_odds : float
        The scale. A score of `base_points` means odds of `base_odds` good rows to one bad row.
    bad_class : one of the model's classes, optional
        The class that a higher score makes less probable. The default is ``classes_[1]``.
    max_bins : int or None
        The maximum number of bins for a feature, besides that for missing values. With None, only bins of equal points
        are merged, and a linear term gets 200 quantile bins.
    min_bin_fraction : float
        The minimum fraction of the rows in a bin, unless it is for missing values or `max_bins` is None.
    monotonic_cst : "auto" or dict, optional
        By feature: 1 if the risk of `bad_class` must not fall as the feature rises, -1 if it must not rise, or "auto"
        for the direction that is closer to the model. "auto" alone applies to every input column that has an order.
    bin_edges : dict, optional
        By numeric feature, the inclusive upper bounds of its bins. These bins are not merged.
    decimals : int or None
        The number of decimals in the points. With None they are not rounded.

    Returns
    -------
    Scorecard
        After the base score, a line for each ``bin`` of each ``feature``, which is the input ``column`` or is derived
        from it. It has the bin's ``points``, and the ``support`` and ``fraction`` of the rows in it. With `y` it also
        has their ``bad_rate`` and their weight of evidence, ``woe``.
    """
    arguments = locals()
    for name, constraint in _PARAMETER_CONSTRAINTS.items():
        constraint.check(arguments[name], name, "scorecard")
    schema = get_fitted_model(model, "scorecard").schema
    decomposition = decompose_model(model._model)
    if reason := explain_scorecard_rejection(model):
        raise ValueError(reason)
    bad_index = find_positive_index(model.classes_.tolist(), bad_class, "bad_class")
    assert bad_index is not None
    points_per_log_odds = points_to_double_odds / math.log(2)
    scale = ScoreScale(
        even_odds_score=base_points - points_per_log_odds * math.log(base_odds),
        points_per_log_odds=points_per_log_odds,
        bad_index=bad_index,
        log_odds_per_raw_unit=get_prediction_spec(model).link.scale,
    )
    signs_by_column = _resolve_monotonic_cst(schema, monotonic_cst)
    edges_by_column = _resolve_bin_edges(schema, bin_edges)

    read_column, weights = read_weighted_features(model, X, sample_weight)
    exact_scores = scale.convert_to_scores(model.decision_function(X))
    if not np.abs(exact_scores).max() < _MAX_POINTS:
        raise ValueError(f"Row {np.abs(exact_scores).argmax()} of X has a score that is too large for a points table.")
    probabilities = special.expit(scale.convert_to_bad_log_odds(exact_scores))
    builder = CharacteristicBuilder(
        points_per_raw_unit=scale.points_per_raw_unit,
        weights=weights,
        hessians=weights * np.maximum(probabilities * (1 - probabilities), _MIN_HESSIAN),
        max_bins=max_bins,
        min_bin_fraction=min_bin_fraction,
        decimals=decimals,
    )
    [unrounded_base] = scale.convert_to_scores(decomposition.intercepts)
    unrounded_scores = np.full(len(weights), unrounded_base)
    characteristics = []
    feature_rows = []
    for shape in decomposition.shapes:
        column = shape.column
        values = read_column(column)
        item = builder.build_characteristic(
            shape, schema.get_column(column), values, edges_by_column.get(column), signs_by_column.get(column, ())
        )
        bins = item.bins.find_bins(values)
        unrounded_scores += item.unrounded_points[bins]
        if item.points.any():
            characteristics.append(item)
        feature_rows.append(
            {
                "feature": schema.labels[column],
                "bins": item.bins.missing_bin,
                "min_points": item.points.min(),
                "max_points": item.points.max(),
                **measure_errors(item.points[bins] - builder.compute_exact_points(shape, values), weights),
            }
        )

    rule = ScoringRule(
        model=copy.copy(model),  # a later fit of `model` must not change the encoding
        scale=scale,
        base_score=builder.round_points(np.array([unrounded_base])).item(),
        characteristics=characteristics,
        decimals=decimals,
    )
    scores = rule.sum_points(read_column, len(weights))
    card = _tabulate_points(rule, read_column, scores, weights)
    card.features = Summary(stack_rows(feature_rows))
    card.approximation = _tabulate_approximation(exact_scores, unrounded_scores, scores, weights)
    if y is not None:
        _add_outcome_statistics(card, read_column, rule.read_bad_mask(X, y, weights), weights)
    card.notes = list(_generate_notes(card, base_points, base_odds, points_to_double_odds))
    return card


def explain_scorecard_rejection(model: Estimator) -> str:
    """Return why the additive `model` has no scorecard, or "" if it has one."""
    fitted_model = model._model
    is_binary = bool(fitted_model.classes) and len(model.classes_) == 2 and hasattr(model, "predict_proba")
    if not is_binary or getattr(fitted_model, "probability_form", "binary") != "binary":
        return "A scorecard needs the log odds of a classifier with one target of two classes."
    if fitted_model.schema.offset_columns:
        return "A points table cannot hold an offset_column. Fit the model with that column as a feature."
    return ""


def _find_feature(schema: Schema, feature: object, parameter: str) -> int:
    """Return the index of the input column or derived feature that is named in `parameter` as `feature`."""
    derived_names = [item.name for item in schema.derived_features]
    if feature in derived_names:
        return schema.inputs.n_columns + derived_names.index(str(feature))
    return schema.find_index(feature, parameter)


def _resolve_monotonic_cst(schema: Schema, monotonic_cst: Any) -> dict[int, tuple[int, ...]]:
    """Return, by column index, the directions that `monotonic_cst` allows for the points."""
    if isinstance(monotonic_cst, str):
        ordered_columns = set(range(schema.inputs.n_columns)).difference(schema.categorical_indices)
        return dict.fromkeys(ordered_columns, _POINT_SIGNS["auto"])
    signs_by_column = {}
    for feature, direction in (monotonic_cst or {}).items():
        column = _find_feature(schema, feature, "monotonic_cst")
        if np.ndim(direction) or direction not in _POINT_SIGNS:
            raise ValueError(f"monotonic_cst must hold 1, -1, 0 or 'auto', but it holds {direction!r} for {feature!r}.")
        if direction and schema.get_column(column).kind == "category":
            raise ValueError(f"monotonic_cst names {feature!r}, which is a category with no order.")
        signs_by_column[column] = _POINT_SIGNS[direction]
    return signs_by_column


def _resolve_bin_edges(schema: Schema, bin_edges: Mapping[Any, Any] | None) -> dict[int, Floats]:
    """Return the validated thresholds in `bin_edges`, by column index."""
    edges_by_column = {}
    for feature, edges in (bin_edges or {}).items():
        column = _find_feature(schema, feature, "bin_edges")
        if schema.get_column(column).kind != "number":
            raise ValueError(f"bin_edges names {feature!r}, which does not contain numbers.")
        array = np.asarray(edges)
        is_numeric = array.ndim == 1 and array.dtype.kind in "iuf"
        if not (is_numeric and np.isfinite(array).all() and (array[1:] > array[:-1]).all()):
            raise ValueError(f"bin_edges must hold an increasing list of finite numbers for {feature!r}.")
        edges_by_column[column] = array.astype(np.float64)
    return edges_by_column


def _tabulate_points(rule: ScoringRule, read_column: ColumnReader, scores: Floats, weights: Floats) -> Scorecard:
    """Return the table of `rule`, with the distribution of the development rows, which have `scores` and `weights`."""
    schema = rule.schema
    card = Scorecard()
    card._rule = rule
    card._record_development_rows(read_column, scores, weights)
    card.base_score = rule.base_score
    card.bad_class = rule.model.classes_.tolist()[rule.scale.bad_index]
    items = rule.characteristics
    line_counts = [1, *(len(item.points) for item in items)]
    input_names = [format_input_names(schema, item.bins.column) for item in items]
    card["column"] = np.array([_BASE_NAME, *input_names], object).repeat(line_counts)
    card["feature"] = np.array([_BASE_NAME, *rule.feature_names], object).repeat(line_counts)
    card["bin"] = np.array(
        ["always", *(text for item in items for text in item.bins.format_conditions(schema))], object
    )
    card["points"] = np.concatenate([[rule.base_score], *(item.points for item in items)])
    card["support"] = np.concatenate([[weights.sum()], *card._development_supports[:-1]])
    card["fraction"] = card["support"] / weights.sum()
    return card


def _tabulate_approximation(exact_scores: Floats, unrounded_scores: Floats, scores: Floats, weights: Floats) -> Summary:
    errors_by_source = {
        "binning": unrounded_scores - exact_scores,
        "rounding": scores - unrounded_scores,
        "total": scores - exact_scores,
    }
    rows = [{"source": source, **measure_errors(errors, weights)} for source, errors in errors_by_source.items()]
    return Summary(stack_rows(rows))


def _add_outcome_statistics(card: Scorecard, read_column: ColumnReader, is_bad: Bools, weights: Floats) -> None:
    """Add to `card` the bad rate and weight of evidence of each bin, and the information value of each feature."""
    rule = card._rule
    bad_supports = [np.array([weights @ is_bad])]
    weights_of_evidence = [np.array([np.nan])]
    information_values = {}
    for name, item in zip(rule.feature_names, rule.characteristics, strict=True):
        values = read_column(item.bins.column)
        bad_supports.append(item.bins.sum_rows(values, weights * is_bad))
        good_supports = item.bins.sum_rows(values, weights * ~is_bad)
        log_ratios, information_values[name] = compute_log_ratios(
            good_supports, bad_supports[-1], card._mean_row_weight
        )
        weights_of_evidence.append(log_ratios)
    card["bad_rate"] = divide_or_nan(np.concatenate(bad_supports), card["support"])
    card["woe"] = np.concatenate(weights_of_evidence)
    if card.features:
        card.features["information_value"] = np.array(
            [information_values.get(name, np.nan) for name in card.features["feature"]]
        )


def _generate_notes(card: Scorecard, base_points: float, base_odds: float, points_to_double: float) -> Iterator[str]:
    rule = card._rule
    yield (
        f"A row's score is the sum of the points of the lines that it matches. At {base_points:g} points the odds "
        f"against the class {format_level(card.bad_class)} are {base_odds:g} to 1, and {points_to_double:g} more "
        "points double them."
    )
    binning_error, rounding_error, total_error = card.approximation["rms_error"].round(9)
    yield (
        f"On the development rows, the scores differ from the model's by {total_error:.3g} points (root mean square), "
        f"and by at most {card.approximation['max_error'][-1].round(9):.3g}. Binning alone gives {binning_error:.3g}, "
        f"and rounding {rounding_error:.3g}."
    )
    listed_names = set(rule.feature_names)
    if omitted_names := [name for name in card.features.get("feature", ()) if name not in listed_names]:
        yield f"These features have 0 points in every bin, and are omitted: {', '.join(omitted_names)}."
    if getattr(rule.model, "class_weight", None) is not None:
        yield "The model was fitted with class_weight, so its odds are not those of the population."
