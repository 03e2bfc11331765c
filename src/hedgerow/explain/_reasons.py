"""The contributions of one row's values to its prediction."""

from typing import Any

import numpy as np

from hedgerow._analysis.conditions import BranchConditions, Condition, add_condition
from hedgerow._analysis.decision_path import compute_path_fractions
from hedgerow._analysis.derived_features import list_scored_text_columns
from hedgerow._analysis.formatting import format_condition, format_conjunction, format_encoded_values, format_level
from hedgerow._analysis.prediction_spec import get_prediction_spec
from hedgerow._base.estimator import Estimator, get_fitted_model
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.containers import to_single_row
from hedgerow._table.schema import Schema
from hedgerow._table.summary import Summary
from hedgerow._table.tables import to_dense
from hedgerow._utils.text import truncate_text
from hedgerow.explain._shapley import ShapValues, shap_values
from hedgerow.tree._base import BaseDecisionTree
from hedgerow.tree._model import TreeModel
from hedgerow.tree._nodes import Nodes

_REGRESSION_SCORE_NAMES = {"predict": "it", "log(predict)": "its logarithm"}
_MAX_TEXT_LENGTH = 80


def reasons(model: Estimator, row: Any, *, class_label: object = None, quantile: float | None = None) -> Summary:
    """Explain the prediction for one row, for any model that `shap_values` supports.

    Parameters
    ----------
    model : estimator
    row : one row of a data frame or array, or a dict from column names to values
    class_label : one of the model's classes, optional
        The class whose probability or score is explained. With two classes the default is ``classes_[1]`` for every
        row, so a positive contribution always favors that class. With more, it is the row's predicted class.
    quantile : float, optional
        For a booster of several quantiles, the one to explain. It is then required.

    Returns
    -------
    Summary
        For each ``column`` that affects the prediction, in descending order of absolute contribution: the row's
        ``value``, for a single tree the ``condition`` that it satisfied, and its ``contribution``, which is its SHAP
        value for that class or for the regression value. A condition on a derived feature is listed for each of its
        input columns. An offset's contribution is its value, and an exposure's is its logarithm.
    """
    fitted_model = get_fitted_model(model, "reasons")
    schema = fitted_model.schema
    row = to_single_row(row)
    explanation = shap_values(model, row)
    [prediction] = model.predict(row)
    contributions = explanation.values[0]
    base_value = explanation.base_values[0]
    spec = get_prediction_spec(model)
    if quantile is not None or len(spec.quantiles) > 1:
        output = _find_quantile_index(spec.quantiles, quantile)
        if np.ndim(prediction):
            prediction, contributions, base_value = prediction[output], contributions[:, output], base_value[output]
    if np.ndim(prediction) or (contributions.ndim > 1 and explanation.output_names is None):
        raise ValueError("This model has several scores, and no single one gives the prediction. Use shap_values.")

    if fitted_model.classes:
        labels = fitted_model.classes[0]
        predicted_index = _find_class_index(labels, prediction)
        if isinstance(fitted_model, TreeModel) and fitted_model.ensemble_classes:
            labels = fitted_model.ensemble_classes[0]
        prediction = labels[predicted_index]
        if class_label is not None:
            class_index = _find_class_index(labels, class_label)
        else:
            class_index = 1 if len(labels) == 2 else predicted_index
        contributions, base_value = _select_class(contributions, base_value, class_index)
        score_kind = "probability of" if explanation.method == "predict_proba" else "score for"
        score_name = f"the {score_kind} {format_level(labels[class_index])}"
    elif class_label is None:
        score_name = _REGRESSION_SCORE_NAMES[explanation.method]
    else:
        raise ValueError(f"class_label={class_label!r} needs a classifier, but model is a {type(model).__name__}.")

    is_single_tree = isinstance(model, BaseDecisionTree)
    conditions = _group_by_input_column(schema, _describe_path(fitted_model, row)) if is_single_tree else {}
    ranking = np.argsort(-np.abs(contributions), kind="stable").tolist()
    columns = [column for column in ranking if contributions[column] or column in conditions]
    value_texts = _format_row_values(explanation, columns, list_scored_text_columns(schema))
    summary = Summary(column=schema.labels[columns], value=np.array(value_texts, object))
    if is_single_tree:
        summary["condition"] = np.array([conditions.get(column, "") for column in columns], object)
    summary["contribution"] = contributions[columns]

    total = contributions.sum()
    digits = _count_significant_digits(base_value, total)
    prediction_text = format_level(prediction) if fitted_model.classes else f"{prediction:.{digits + 2}g}"
    change = f"from {base_value:.{digits}g} on average to {base_value + total:.{digits}g}"
    subject = "The ranking score" if spec.ndcg_at else "The prediction"
    if spec.quantiles:
        subject = f"The predicted {quantile or spec.quantiles[0]:g} quantile"
    notes = [f"{subject} is {prediction_text}. These take {score_name} {change}."]
    for column in schema.offset_columns:
        role, neutral_value = ("exposure", 1) if column.is_exposure else ("offset", 0)
        name = schema.labels[column.index]
        notes.append(f"{name!r} is the {role}, and not a feature. The average is for an {role} of {neutral_value}.")
    summary.notes = notes
    return summary


def _find_quantile_index(quantiles: tuple[float, ...], quantile: float | None) -> int:
    """Return the index of `quantile` in the model's `quantiles`."""
    if not quantiles:
        raise ValueError(f"quantile={quantile!r} needs a booster with loss='quantile'.")
    if quantile not in quantiles:
        raise ValueError(f"quantile must be one of the model's, {list(quantiles)}. Got {quantile!r} instead.")
    return quantiles.index(quantile)


def _format_row_values(explanation: ShapValues, columns: list[int], text_columns: list[int]) -> list[str]:
    """Return the text of `columns` in the one row of `explanation`. That of `text_columns` is truncated."""
    [row_values] = to_dense(explanation._table)
    texts = []
    for column in columns:
        [text] = format_encoded_values(explanation._schema.get_column(column), row_values[[column]])
        texts.append(truncate_text(text, _MAX_TEXT_LENGTH) if column in text_columns else text)
    return texts


def _find_class_index(classes: Array, class_label: Any) -> int:
    """Return the index of `class_label` in `classes`."""
    indices = np.flatnonzero(classes == class_label) if np.ndim(class_label) == 0 else np.zeros(0, np.intp)
    if not len(indices):
        class_list = np.array2string(classes, separator=", ", threshold=20)
        raise ValueError(f"class_label must be one of the model's classes, {class_list}. Got {class_label!r} instead.")
    return int(indices[0])


def _select_class(contributions: Floats, base_values: Floats, class_index: int) -> tuple[Floats, float]:
    """Return the `contributions` and the item of `base_values` for the class `class_index`."""
    if contributions.ndim > 1:
        return contributions[:, class_index], base_values[class_index]
    if class_index == 0:  # A single score is for classes_[1]. Subtracting it from 0 avoids a negative zero.
        return 0.0 - contributions, 0.0 - float(base_values)
    return contributions, float(base_values)


def _count_significant_digits(base_value: float, change: float) -> int:
    """Return the number of significant digits of `base_value` that shows about four digits of `change`."""
    base_magnitude = abs(base_value) or 1
    change_magnitude = abs(change) or base_magnitude
    return 4 + int(np.clip(np.log10(base_magnitude / change_magnitude), 0, 11))


def _group_by_input_column(schema: Schema, conditions: dict[int, str]) -> dict[int, str]:
    """Return, for each input column of `schema`, the conjunction of the `conditions` on it and on its features."""
    input_count = schema.inputs.n_columns
    clauses_by_column: dict[int, list[str]] = {}
    for index, clause in conditions.items():
        columns = [index] if index < input_count else schema.derived_features[index - input_count].source_columns
        for column in columns:
            clauses_by_column.setdefault(column, []).append(clause)
    return {column: format_conjunction(clauses) for column, clauses in clauses_by_column.items()}


def _describe_path(model: TreeModel, row: Any) -> dict[int, str]:
    """Return the conditions that `row` satisfies in the tree `model`, by the index of their column or derived feature.

    If the tree divides the row, they are those on the path of its largest fraction.
    """
    [row_values] = to_dense(model.schema.encode(row)[0])
    path_fractions = compute_path_fractions(model, row)
    branch_conditions = BranchConditions(model.schema, Nodes(model.trees[0]))
    satisfied: dict[int, Condition] = {}
    unrouted: dict[int, str] = {}
    node = 0
    while model.trees[0].is_split[node]:
        child, condition = max(branch_conditions.list_branches(node), key=lambda branch: path_fractions[branch[0]])
        reaches_child = path_fractions[child] > 0
        missing_rule = branch_conditions.describe_missing_rule(node)
        if not missing_rule or (reaches_child and condition.contains_value(row_values[condition.column])):
            satisfied = add_condition(satisfied, condition)
        else:
            unrouted.setdefault(condition.column, f"unknown: {missing_rule}")
        if not reaches_child:
            break
        node = child
    return {column: format_condition(model.schema, condition) for column, condition in satisfied.items()} | unrouted
