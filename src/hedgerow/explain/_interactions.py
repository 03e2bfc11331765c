"""SHAP interaction values: each row's SHAP values, divided among the pairs of columns."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgerow._base.estimator import Estimator, get_fitted_model
from hedgerow._base.fitted_model import FittedModel
from hedgerow._boosting.model import BoostingModel
from hedgerow._jit.typing import Floats
from hedgerow._table.containers import is_dict_input, take_container_rows
from hedgerow._table.schema import Schema
from hedgerow._table.summary import Summary
from hedgerow._table.tables import Table
from hedgerow._utils.param_validation import require_integer
from hedgerow.ensemble._blend_model import BlendModel
from hedgerow.ensemble._model import AdaBoostModel
from hedgerow.explain._input_credit import credit_input_columns
from hedgerow.explain._shapley import _TREE_SHAP_CACHE, _attribute_scores, _check_no_row_is_divided, compute_shap_values
from hedgerow.linear_model._model import LinearModel
from hedgerow.svm._model import KernelModel

_MAX_VALUE_COUNT = 2**28


@dataclass(frozen=True, eq=False, repr=False)
class ShapInteractionValues:
    """A symmetric matrix for each row. ``values.sum(axis=2)`` equals the values of `shap_values`.

    Attributes
    ----------
    values : array of shape (n_rows, n_columns, n_columns) or (n_rows, n_columns, n_columns, n_outputs)
        The interaction of columns i and j is divided equally between items (i, j) and (j, i). The diagonal holds the
        main effects.
    base_values, method, output_names, feature_names
        As in `ShapValues`.
    """

    values: Floats
    base_values: Floats
    method: str
    output_names: list[str] | None
    feature_names: list[str]

    def rank_pairs(self, top: int = 10) -> Summary:
        """Return the `top` pairs of columns by the magnitude of their interaction, averaged over rows and outputs."""
        require_integer(1).check(top, "top", "rank_pairs")
        first, second = np.triu_indices(len(self.feature_names), 1)
        magnitudes = np.abs(self.values).mean(axis=(0, *range(3, self.values.ndim)))
        strengths = 2 * magnitudes[first, second]
        order = np.argsort(-strengths, kind="stable")[:top]
        names = np.array(self.feature_names, object)
        return Summary(first=names[first[order]], second=names[second[order]], interaction=strengths[order])

    def __repr__(self) -> str:
        return f"<ShapInteractionValues of {self.method}, with values of shape {self.values.shape}>"


def shap_interaction_values(model: Estimator, X: Any) -> ShapInteractionValues:
    """Compute the exact SHAP interaction values of each pair of the model's input columns, for each row of `X`.

    The models and their scores are those of `shap_values`. A linear model has only main effects. A derived feature's
    values are divided among its columns on both axes, so a feature of two columns is partly their interaction.
    """
    fitted_model = get_fitted_model(model, "shap_interaction_values")
    row_count = model._encode_features(X).shape[0]
    _check_result_size(fitted_model, row_count)
    # This rejects unsupported models, describes the outputs and caches the explainers.
    sample = compute_shap_values(model, X if is_dict_input(X) else take_container_rows(X, np.arange(1)))
    values = _compute_input_interactions(model, X)
    base_values = sample.base_values[:1].repeat(row_count, axis=0)
    if isinstance(fitted_model, BoostingModel) and fitted_model.loss_spec.link.is_sorted and values.shape[3] > 1:
        values, base_values = _sort_quantiles(fitted_model, values)
    if base_values.ndim == 1:
        values = values[..., 0]
    return ShapInteractionValues(values, base_values, sample.method, sample.output_names, sample.feature_names)


def _check_result_size(model: FittedModel, row_count: int) -> None:
    """Raise a ValueError if the interaction values of `model` for `row_count` rows exceed _MAX_VALUE_COUNT."""
    output_count = getattr(model, "n_outputs", None) or getattr(model, "value_width", None)
    row_size = model.schema.n_columns**2 * (output_count or sum(map(len, model.classes)) or 1)
    if row_count * row_size > _MAX_VALUE_COUNT:
        advice = f"Pass at most {_MAX_VALUE_COUNT // row_size:,} rows at a time."
        raise ValueError(
            f"X has {row_count:,} rows of {row_size:,} interaction values each, and the limit is {_MAX_VALUE_COUNT:,} "
            f"in total. {advice if row_size <= _MAX_VALUE_COUNT else 'Use shap_values.'}"
        )


def _compute_input_interactions(model: Estimator, X: Any) -> Floats:
    """Return the (n_rows, n_inputs, n_inputs, n_outputs) interactions of `model`, after `compute_shap_values`."""
    fitted_model = model._model
    n_jobs = getattr(model, "n_jobs", None)
    if isinstance(fitted_model, BlendModel):
        members = zip(fitted_model.list_members(n_jobs), fitted_model.weights, strict=True)
        return np.asarray(sum(weight * _compute_input_interactions(member, X) for member, weight in members))
    table = model._encode_features(X)
    if fitted_model in _TREE_SHAP_CACHE:
        values = _compute_tree_interactions(fitted_model, table, n_jobs)
    elif isinstance(fitted_model, LinearModel | KernelModel):
        attribution = _attribute_scores(fitted_model, table, n_jobs)
        assert attribution is not None
        values = attribution.values[:, :, None] * np.eye(table.shape[1])[:, :, None]
    else:
        raise TypeError(f"shap_interaction_values does not support a {type(model).__name__}. Use shap_values.")
    schema = fitted_model.schema
    values = _credit_both_axes(schema, table, values)
    for column, terms in zip(schema.offset_indices, schema.compute_offset_terms(table), strict=True):
        values[:, column, column] = terms[:, None]
    return values


def _compute_tree_interactions(model: FittedModel, table: Table, n_jobs: int | None) -> Floats:
    """Return the interaction values of all the columns of `table`, with the cached explainers of `model`."""
    additive_model, explainers = _TREE_SHAP_CACHE[model]
    _check_no_row_is_divided(additive_model.dividing_voters, table)
    values = np.zeros((*table.shape, table.shape[1], len(additive_model.outputs)))
    for output, explainer in enumerate(explainers):
        explainer.write_contributions(table, values[..., output], n_jobs)
    if len(explainers) < len(additive_model.outputs):  # the outputs are probabilities, which sum to 1
        values[..., -1] = -values.sum(axis=3)
    if additive_model.divisor != 1:
        values /= additive_model.divisor
    if isinstance(model, AdaBoostModel) and values.shape[3] == 2:  # the score is half the difference of the votes
        return np.diff(values) / 2
    return values


def _sort_quantiles(model: BoostingModel, values: Floats) -> tuple[Floats, Floats]:
    """Return `values` and their base values, with each row's outputs in the order to which `predict` sorts them."""
    additive_model, explainers = _TREE_SHAP_CACHE[model]
    base_values = additive_model.baseline_prediction + [explainer.expected_value for explainer in explainers]
    order = np.argsort(base_values + values.sum(axis=(1, 2)), axis=1, kind="stable")
    return np.take_along_axis(values, order[:, None, None], axis=3), base_values[order]


def _credit_both_axes(schema: Schema, table: Table, values: Floats) -> Floats:
    """Return C V C' for each row's matrix V in `values`, where C is the linear map of `credit_input_columns`."""
    if not schema.derived_features:
        return values
    for _ in range(2):
        row_count, column_count, *other_lengths = values.shape
        credited = credit_input_columns(
            schema, table, values.reshape(row_count, column_count, math.prod(other_lengths))
        )
        values = credited.reshape(row_count, -1, *other_lengths).swapaxes(1, 2)
    return np.ascontiguousarray(values)
