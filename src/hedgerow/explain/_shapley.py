"""SHAP values: the contribution of each column to each row's score."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from hedgerow._analysis.additive_model import AdditiveTreeModel, to_additive_model
from hedgerow._analysis.formatting import format_encoded_values
from hedgerow._analysis.inputs import select_inputs
from hedgerow._base.estimator import Estimator, get_fitted_model
from hedgerow._base.fitted_model import FittedModel
from hedgerow._boosting.model import BoostingModel
from hedgerow._jit.typing import Floats
from hedgerow._loss.links import LinkFunction
from hedgerow._table.schema import Schema
from hedgerow._table.tables import Table, may_have_missing_values, to_dense
from hedgerow._utils.optional_imports import import_optional
from hedgerow.ensemble._model import AdaBoostModel, BaggingModel
from hedgerow.explain._input_credit import credit_input_columns
from hedgerow.explain._tree_shap import TreeShap
from hedgerow.linear_model._encoder import DesignEncoder
from hedgerow.linear_model._model import LinearModel
from hedgerow.svm._model import KernelModel
from hedgerow.tree._model import TreeModel
from hedgerow.tree._predict.fractional import FractionalPredictor

# Setting up TreeSHAP takes longer than explaining a few rows. A fitted model is immutable, so its setup is cached for
# as long as it lives.
_TREE_SHAP_CACHE: weakref.WeakKeyDictionary[FittedModel, tuple[AdditiveTreeModel, list[TreeShap]]] = (
    weakref.WeakKeyDictionary()
)


@dataclass(frozen=True, eq=False, repr=False)
class ShapValues:
    """SHAP values, for which ``base_values + values.sum(axis=1)`` equals the result of the model's `method`.

    Attributes
    ----------
    values : array of shape (n_rows, n_columns) or (n_rows, n_columns, n_outputs)
    base_values : array of shape (n_rows,) or (n_rows, n_outputs)
        The mean score on the training set.
    method : str
        The explained score, such as "predict_proba", or "log(predict)" for a model with a log link.
    output_names : list or None
        The class labels, if there is one output for each class.
    """

    values: Floats
    base_values: Floats
    method: str
    output_names: list[str] | None
    _schema: Schema  # of the input columns, as `select_inputs` gives it
    _table: Table

    @property
    def feature_names(self) -> list[str]:
        return self._schema.labels.tolist()

    def explanation(self) -> Any:
        """Return a ``shap.Explanation`` for the plots of the shap package. They display levels and dates as text."""
        shap = import_optional("shap", "shap")
        data = np.array(to_dense(self._table))
        display_data = None
        if self._schema.column_specs:
            display_data = data.astype(object)
            for index, column in self._schema.column_specs.items():
                display_data[:, index] = format_encoded_values(column, data[:, index])
        return shap.Explanation(
            self.values,
            self.base_values,
            data,
            display_data,
            feature_names=self.feature_names,
            output_names=self.output_names,
        )

    def __repr__(self) -> str:
        return f"<ShapValues of {self.method}, with values of shape {self.values.shape}>"


def shap_values(model: Estimator, X: Any) -> ShapValues:
    """Compute the exact SHAP value of each of the model's input columns, for each row of `X`.

    The explained score is `predict` for a regressor, `predict_proba` for a classifier that averages trees, and
    otherwise `decision_function`. An absent column is averaged over the training rows: in a tree, over those at each
    split on that column, and in a linear model, over all of them. The value of a derived feature is divided among the
    columns that it is computed from. An offset column's value is the offset, and an exposure's is its logarithm.
    """
    return compute_shap_values(model, X)


@singledispatch
def compute_shap_values(model: Estimator, X: Any) -> ShapValues:
    """Implement `shap_values`. An estimator whose members each encode `X` registers its own implementation."""
    fitted_model = get_fitted_model(model, "shap_values")
    table = model._encode_features(X)
    attribution = _attribute_scores(fitted_model, table, getattr(model, "n_jobs", None))
    if attribution is None:
        raise TypeError(
            "shap_values needs a score that is linear, or a sum or mean of trees, and that of this "
            f"{type(model).__name__} is neither. explain.importances supports any model."
        )
    values, base_values, method = attribution
    values = credit_input_columns(fitted_model.schema, table, values)
    schema = fitted_model.schema
    for column, terms in zip(schema.offset_indices, schema.compute_offset_terms(table), strict=True):
        values[:, column] = terms[:, None]
    classes = fitted_model.classes
    output_names = None
    if method != "raw_decision_function" and len(classes) == 1 and len(base_values) == len(classes[0]):
        output_names = [str(label) for label in classes[0]]
    if len(base_values) == 1 and method != "predict_proba":
        values = values[:, :, 0]
        base_values = base_values[0]
    row_base_values = np.full((table.shape[0], *base_values.shape), base_values)
    if isinstance(fitted_model, BoostingModel) and fitted_model.loss_spec.link.is_sorted and values.ndim == 3:
        order = np.argsort(row_base_values + values.sum(axis=1), axis=1, kind="stable")  # as `predict` sorts them
        values = np.take_along_axis(values, order[:, None], axis=2)
        row_base_values = np.take_along_axis(row_base_values, order, axis=1)
    inputs = select_inputs(fitted_model.schema, table, X)
    return ShapValues(values, row_base_values, method, output_names, inputs.schema, inputs.table)


class _Attribution(NamedTuple):
    values: Floats  # (n_rows, n_columns, n_outputs), where the columns include the derived features
    base_values: Floats  # (n_outputs,)
    method: str


@singledispatch
def _attribute_scores(model: FittedModel, table: Table, n_jobs: int | None) -> _Attribution | None:
    """Return the SHAP values of `model` for `table`, or None if its scores are neither linear nor sums of trees."""
    return None


@_attribute_scores.register
def _attribute_linear_model(model: LinearModel, table: Table, n_jobs: int | None) -> _Attribution:
    return _compute_linear_shap(model.encoder, model.weights, table, _name_raw_prediction(model, model.link))


@_attribute_scores.register
def _attribute_kernel_model(model: KernelModel, table: Table, n_jobs: int | None) -> _Attribution | None:
    if model.weights is None:  # only the linear kernel has weights
        return None
    method = "raw_decision_function" if model.classes else "predict"
    return _compute_linear_shap(model.encoder, model.weights, table, method)


@_attribute_scores.register
def _attribute_tree_average(model: TreeModel | BaggingModel, table: Table, n_jobs: int | None) -> _Attribution | None:
    method = "predict_proba" if model.classes else "predict"
    return _compute_tree_shap(model, table, n_jobs, method, sums_to_one=len(model.classes) == 1)


@_attribute_scores.register
def _attribute_adaboost_model(model: AdaBoostModel, table: Table, n_jobs: int | None) -> _Attribution | None:
    votes = _compute_tree_shap(model, table, n_jobs, "decision_function")
    if votes is None or len(votes.base_values) != 2:
        return votes
    # With two classes, the decision function is half the difference between their votes.
    return _Attribution(np.diff(votes.values) / 2, np.diff(votes.base_values) / 2, votes.method)


@_attribute_scores.register
def _attribute_boosting_model(model: BoostingModel, table: Table, n_jobs: int | None) -> _Attribution | None:
    if model.init is not None:
        return None
    return _compute_tree_shap(model, table, n_jobs, _name_raw_prediction(model, model.loss_spec.link))


def _name_raw_prediction(model: FittedModel, link: LinkFunction) -> str:
    """Return the `ShapValues.method` for the raw prediction of `model`, which has `link` if it is a regression."""
    if model.classes:
        return "decision_function"
    return "log(predict)" if link.is_logarithmic else "predict"


def _compute_linear_shap(encoder: DesignEncoder, weights: Floats, table: Table, method: str) -> _Attribution:
    """Return the SHAP values of the linear scores `weights` of the terms of `encoder`, for the rows of `table`.

    The score is additive in its terms, so a term contributes its coefficient times its deviation from its mean.
    """
    X = to_dense(table)
    first_term = encoder.term_offsets
    coefficients = np.zeros((table.shape[1], len(weights)))
    coefficients[encoder.numeric_columns] = weights.take(first_term[encoder.numeric_columns], axis=1).T
    values = (X - encoder.means)[:, :, None] * coefficients
    if may_have_missing_values(table):
        rows, columns = np.nonzero(np.isnan(X))
        missing_contributions = encoder.compute_missing_contributions(weights).T - encoder.means[:, None] * coefficients
        values[rows, columns] = missing_contributions[columns]
    for column in encoder.categorical_columns:
        rows = np.flatnonzero(~np.isnan(X[:, column]))
        values[rows, column] = weights[:, first_term[column] + X[rows, column].astype(np.intp)].T
    if encoder.categorical_columns or len(
        encoder.missing_indicator_columns
    ):  # the indicator terms are not yet centered
        indicator_means = np.zeros_like(coefficients)
        np.add.at(indicator_means, encoder.term_columns, (weights[:, :-1] * encoder.frequencies).T)
        values -= indicator_means
    base_values = weights[:, :-1] @ encoder.term_means + weights[:, -1]
    return _Attribution(values, base_values, method)


def _compute_tree_shap(
    model: FittedModel, table: Table, n_jobs: int | None, method: str, sums_to_one: bool = False
) -> _Attribution | None:
    """Return the SHAP values of the additive form of `model` for `table`, or None if it has no such form.

    If `sums_to_one`, the outputs are probabilities, so the last one follows from the others by subtraction.
    """
    if model not in _TREE_SHAP_CACHE:
        additive_model = to_additive_model(model)
        if additive_model is None:
            return None
        outputs = additive_model.outputs[:-1] if sums_to_one else additive_model.outputs
        explainers = [TreeShap(trees, item, model.schema.n_columns) for trees, item in outputs]
        _TREE_SHAP_CACHE[model] = additive_model, explainers
    additive_model, explainers = _TREE_SHAP_CACHE[model]
    _check_no_row_is_divided(additive_model.dividing_voters, table)

    values = np.zeros((*table.shape, len(additive_model.outputs)))
    base_values = additive_model.baseline_prediction.copy()
    for output, explainer in enumerate(explainers):
        explainer.write_contributions(table, values[:, :, output], n_jobs)
        base_values[output] += explainer.expected_value
    if sums_to_one:
        values[:, :, -1] = -values.sum(axis=2)
        base_values[-1] = additive_model.divisor - base_values.sum()
    values /= additive_model.divisor
    base_values /= additive_model.divisor
    return _Attribution(values, base_values, method)


def _check_no_row_is_divided(voters: Sequence[FractionalPredictor], table: Table) -> None:
    """Raise ValueError if one of `voters` divides a row of `table` among its branches."""
    for voter in voters:
        for assignments in voter.assign_leaves(table):
            is_divided = assignments.fractions < 1
            if is_divided.any():
                raise ValueError(
                    f"C4.5 divides row {assignments.rows[np.argmax(is_divided)]} of X among its branches before it "
                    "votes, so that row's score is not a sum of trees. Remove the rows with missing values, or use "
                    "explain.importances."
                )
