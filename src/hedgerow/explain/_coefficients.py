"""The coefficient table of a linear, logistic or generalized linear regression, with standard errors."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import is_classifier

from hedgerow._jit.typing import Array, Floats
from hedgerow._loss.domains import check_target_sign
from hedgerow._loss.losses import SOFTMAX, SQUARED_ERROR
from hedgerow._table.dataset import Dataset
from hedgerow._table.schema import Schema
from hedgerow._table.summary import Summary
from hedgerow._utils.param_validation import NONE, require_number, require_one_of
from hedgerow._utils.text import escape_unprintable
from hedgerow.linear_model._covariance import COVARIANCE_TYPES, ErrorModel
from hedgerow.linear_model._encoder import DesignEncoder
from hedgerow.linear_model._fit_context import FitContext, LossTargets
from hedgerow.linear_model._glm import BaseGeneralizedLinearModel, PoissonRegressor
from hedgerow.linear_model._inference import CoefficientEstimates, estimate_coefficients, find_independent_columns
from hedgerow.linear_model._model import LinearModel, compute_raw_predictions
from hedgerow.linear_model._penalized import BasePenalizedModel
from hedgerow.linear_model._preprocessor import Preprocessor
from hedgerow.linear_model._separation import format_separation_warning
from hedgerow.linear_model._solvers.dispatch import SolverParams
from hedgerow.linear_model._solvers.newton_step import MAX_FACTORED_SIZE

_INTERCEPT_NAME = "(intercept)"
_REFIT_PARAMS = SolverParams(tolerance=1e-11, max_steps=100)
_CROSS_FITTED_KINDS = ("text", "linear")


class Coefficients(Summary):
    """The coefficient table of a regression. It has a row for each term, and statistics of the fit as attributes.

    Attributes
    ----------
    log_likelihood, aic, bic : float or None
        They are None where they do not apply, such as under a penalty.
    deviance, null_deviance : float or None
        For a generalized linear model, the deviance of the fit, and that of an intercept with the same offsets.
    dispersion : float or None
        For an unpenalized regression of one target, Pearson's statistic over the residual degrees of freedom.
    cov_type : str or None
        The type of the standard errors, if there are any.
    reference : dict
        The reference level of each categorical column.
    aliased : list of str
        The terms that are linear combinations of others, and so have no estimate.
    separating : list of str
        The terms that separate the classes, or rows whose target is zero, so that their estimates have no finite limit.
    notes : list of str
        The notes that are printed under the table.
    """

    log_likelihood: float | None = None
    aic: float | None = None
    bic: float | None = None
    deviance: float | None = None
    null_deviance: float | None = None
    dispersion: float | None = None
    cov_type: str | None = None
    reference: dict[str, Any]
    aliased: list[str]
    separating: list[str]
    notes: list[str]

    def _format_footer(self) -> list[str]:
        lines = []
        if self.aic:
            lines.append(f"Log-likelihood {self.log_likelihood:.6g}, AIC {self.aic:.6g}, BIC {self.bic:.6g}.")
        if self.deviance is not None:
            dispersion = "" if self.dispersion is None else f", dispersion {self.dispersion:.6g}"
            lines.append(f"Deviance {self.deviance:.6g}, null deviance {self.null_deviance:.6g}{dispersion}.")
        if self.reference:
            levels = ", ".join(f"{column}={level}" for column, level in self.reference.items())
            lines.append(f"Reference levels: {levels}.")
        return [escape_unprintable(line) for line in (*lines, *self.notes)]


@dataclass(frozen=True)
class _TermEstimates:
    """The numbers for the table's rows. The arrays have the layout of `LinearModel.weights`."""

    weights: Floats
    standard_errors: Floats | None
    terms: Array  # those that have a row
    degrees_of_freedom: float = np.inf  # of the t statistics of least squares


def coefficients(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    reference: dict[Any, Any] | None = None,
    level: float = 0.95,
    cov_type: str | None = None,
    groups: Any = None,
    weight_type: str = "frequency",
) -> Coefficients:
    """Return the coefficient table of a fitted logistic, linear or generalized linear regression.

    Parameters
    ----------
    model : LogisticRegression, LinearRegression, Ridge, Lasso, ElasticNet, or a Poisson, gamma or Tweedie regressor
    X, y, sample_weight
        The training data of `model`.
    reference : dict, optional
        The reference level of any categorical column or derived feature. By default it is the first level.
    level : float
        The confidence level of the intervals.
    cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"}, optional
        The standard errors, by statsmodels' names. "HC0" is the sandwich estimate, which assumes nothing about the
        variance. "HC1" to "HC3" correct it for small samples, in least squares only. By default it is "cluster" if
        there are `groups`, and otherwise "nonrobust".
    groups : array, optional
        Each row's cluster, such as its customer. The errors of a cluster's rows may be correlated.
    weight_type : {"frequency", "variance"}
        Whether a row of weight w stands for w identical rows, or is one observation with 1 / w of the variance, such
        as the mean of w claims. The estimates are the same.

    Returns
    -------
    Coefficients
        Each ``term``'s ``estimate``, and its ``odds_ratio`` for a classifier or its ``rate_ratio`` under a log link. An
        unpenalized fit also has a ``standard_error``, ``z`` or ``t``, ``p_value``, and a confidence interval from
        ``low`` to ``high``. With several classes or targets there is an ``output`` column. Softmax's estimates are
        relative to the first class.
    """
    if not isinstance(model, BasePenalizedModel):
        raise TypeError(f"coefficients takes a logistic or linear regression, not a {type(model).__name__}.")
    require_number("(0, 1)").check(level, "level", "coefficients")
    require_one_of("frequency", "variance").check(weight_type, "weight_type", "coefficients")
    cov_type = _resolve_cov_type(model, cov_type, has_groups=groups is not None)
    fitted_model = model._model
    encoder = fitted_model.encoder
    dataset = model._read_dataset(X, y, sample_weight, groups, previous_model=fitted_model)
    _check_same_classes(dataset, fitted_model)
    targets = _make_fitted_targets(model, dataset)
    matrix = encoder.transform(dataset.table)
    term_totals = matrix.rmatvec(dataset.weights)[np.argsort(matrix.terms)]
    reference_terms = _choose_reference_terms(encoder, term_totals, reference or {})
    weights = fitted_model.weights
    if fitted_model.probability_form == "multinomial":
        weights = weights[1:] - weights[:1]

    table = Coefficients()
    table.aliased = []
    table.separating = []
    table.notes = []
    if reason := _find_reason_for_no_inference(model):
        table.notes.append(f"No standard errors or p-values: {reason}.")
        if not model.fit_intercept:
            reference_terms = {}
        terms = np.delete(np.arange(encoder.n_terms), list(reference_terms.values()))
        estimates = _TermEstimates(_subtract_reference_levels(encoder, weights, reference_terms), None, terms)
    else:
        preprocessor = Preprocessor.from_matrix(
            encoder, matrix, dataset.weights, float(model.fit_intercept), has_free_intercept=True, standardize=False
        )
        context = FitContext(dataset, targets, preprocessor, _REFIT_PARAMS)
        error_model = ErrorModel(
            cov_type=cov_type,
            counts=dataset.weights if weight_type == "frequency" else (dataset.weights > 0).astype(np.float64),
            groups=None if groups is None else dataset.constraints.groups,
            estimates_dispersion=not (is_classifier(model) or isinstance(model, PoissonRegressor)),
        )
        estimates = _run_inference(table, context, error_model, reference_terms, weights)
        weights = np.nan_to_num(estimates.weights)
        if any(feature.combines_columns for feature in encoder.schema.derived_features):
            table.notes.append("Some derived features were selected on these rows, so their p-values are too small.")
    if isinstance(model, BaseGeneralizedLinearModel):
        _add_deviances(table, model, dataset, compute_raw_predictions(matrix, weights, 1)[:, 0])
    table.reference = {
        encoder.schema.labels[column]: encoder.schema.get_column(column).levels[term - encoder.term_offsets[column]]
        for column, term in reference_terms.items()
        if term not in estimates.terms
    }
    _add_table_columns(table, model, estimates, level)
    return table


def _is_least_squares(model: BasePenalizedModel) -> bool:
    return not (is_classifier(model) or isinstance(model, BaseGeneralizedLinearModel))


def _resolve_cov_type(model: BasePenalizedModel, cov_type: str | None, has_groups: bool) -> str:
    """Validate `cov_type` for `model`, and return it or its default."""
    (require_one_of(*COVARIANCE_TYPES) | NONE).check(cov_type, "cov_type", "coefficients")
    if cov_type is None:
        return "cluster" if has_groups else "nonrobust"
    if cov_type == "cluster" and not has_groups:
        raise ValueError("cov_type='cluster' needs groups, with each row's cluster.")
    if cov_type != "cluster" and has_groups:
        raise ValueError(f"groups gives clustered standard errors, so cov_type must be 'cluster', not {cov_type!r}.")
    if cov_type in ("HC1", "HC2", "HC3") and not _is_least_squares(model):
        raise ValueError(f"cov_type={cov_type!r} is a correction for least squares. Use cov_type='HC0'.")
    return cov_type


def _make_fitted_targets(model: BasePenalizedModel, dataset: Dataset) -> LossTargets:
    """Return the loss of `model` on `dataset`. Its power and link are those of the fit, whatever was set since."""
    if not isinstance(model, BaseGeneralizedLinearModel):
        return model._make_learner().make_targets(dataset)
    family = model._get_fitted_family()
    check_target_sign(dataset.targets, family.domain_power, family.name)
    return family.make_targets(dataset.targets, dataset.offsets)


def _add_deviances(
    table: Coefficients, model: BaseGeneralizedLinearModel, dataset: Dataset, linear_scores: Floats
) -> None:
    """Set the deviances of `table`, given the raw predictions of `model` for `dataset` without their offsets."""
    family = model._get_fitted_family()
    raw_prediction = linear_scores if dataset.offsets is None else linear_scores + dataset.offsets
    table.deviance = family.compute_deviance(dataset.y, dataset.weights, raw_prediction)
    table.null_deviance = family.compute_null_deviance(dataset.y, dataset.weights, dataset.offsets)


def _check_same_classes(dataset: Dataset, model: LinearModel) -> None:
    """Raise a ValueError unless every class or label of `model` occurs in `dataset`, which has no other classes."""
    if not model.classes:
        return
    is_multilabel = dataset.output_count > 1
    class_count = dataset.output_count if is_multilabel else len(np.unique(dataset.y))
    if class_count != len(model.classes[0]) or is_multilabel != (model.probability_form == "labels"):
        raise ValueError("y must have the same classes as in fit.")


def _find_reason_for_no_inference(model: BasePenalizedModel) -> str | None:
    """Return why `model` can have no standard errors, and how to get them. Return None if it can have them."""
    fitted_model = model._model
    if not fitted_model.get_diagnostics().is_unpenalized:
        alternative = "LinearRegression()" if _is_least_squares(model) else f"{type(model).__name__}(alpha=0)"
        return f"this fit is penalized or constrained, which biases its estimates. To get them, fit {alternative}"
    if getattr(model, "class_weight", None) is not None:
        return "class weights change what is estimated. To get them, fit without class_weight"
    for feature in fitted_model.schema.derived_features:
        if feature.kind in _CROSS_FITTED_KINDS:
            return f"{feature.name} is itself fitted to the target. To get them, fit with derived_features=['calendar']"
    if fitted_model.encoder.n_terms * len(fitted_model.weights) > MAX_FACTORED_SIZE:
        return f"there are over {MAX_FACTORED_SIZE:,} coefficients. To get them, merge rare levels"
    return None


def _choose_reference_terms(encoder: DesignEncoder, term_totals: Floats, reference: dict[Any, Any]) -> dict[int, int]:
    """Return the term of each categorical column's reference level, by column index.

    It is the level that `reference` gives, or else the first level whose weighted count in `term_totals` is nonzero.
    """
    reference_terms = {}
    for column in encoder.categorical_columns:
        start = int(encoder.term_offsets[column])
        present_levels = np.flatnonzero(term_totals[start : encoder.term_offsets[column + 1]])
        if len(present_levels):
            reference_terms[column] = start + int(present_levels[0])
    for name, level in reference.items():
        column = _find_reference_column(encoder.schema, name)
        levels = encoder.schema.get_column(column).levels
        start = int(encoder.term_offsets[column])
        if column not in reference_terms or level not in levels or not term_totals[start + levels.index(level)]:
            title = encoder.schema.format_column_title(column)
            raise ValueError(f"reference names {level!r}, which is not a level that occurs in {title}.")
        reference_terms[column] = start + levels.index(level)
    return reference_terms


def _find_reference_column(schema: Schema, name: object) -> int:
    """Return the index of the input column or else the derived feature of `schema` that a key of `reference` names."""
    feature_names = [feature.name for feature in schema.derived_features]
    if name in feature_names and name not in (schema.names or ()):
        return schema.inputs.n_columns + feature_names.index(name)
    return schema.find_index(name, "reference")


def _subtract_reference_levels(encoder: DesignEncoder, weights: Floats, reference_terms: dict[int, int]) -> Floats:
    """Return `weights` with the coefficient of each of `reference_terms` moved from its column to the intercept."""
    weights = weights.copy()
    for column, term in reference_terms.items():
        shift = weights[:, [term]]
        weights[:, np.flatnonzero(encoder.term_columns == column)] -= shift
        weights[:, -1:] += shift
    return weights


def _run_inference(
    table: Coefficients,
    context: FitContext,
    error_model: ErrorModel,
    reference_terms: dict[int, int],
    fitted_weights: Floats,
) -> _TermEstimates:
    """Refit without `reference_terms` and the aliased terms, which gives the same model as `fitted_weights`.

    It sets the attributes of `table` that describe the fit.
    """
    matrix = context.matrix
    term_names = context.preprocessor.encoder.term_names
    is_reference = np.isin(matrix.terms, list(reference_terms.values()))
    order = np.lexsort((matrix.terms, is_reference))  # the reference levels come last, so they are dropped first
    independent_columns = find_independent_columns(matrix, context.dataset.weights, order)
    aliased_columns = np.setdiff1d(np.flatnonzero(~is_reference), independent_columns)
    preprocessor = replace(context.preprocessor, matrix=matrix.select_columns(independent_columns))
    estimates = estimate_coefficients(replace(context, preprocessor=preprocessor), error_model)

    table.aliased = term_names[np.sort(matrix.terms[aliased_columns])].tolist()
    table.separating = term_names[estimates.separating_terms].tolist()
    if table.aliased:
        table.notes.append(
            f"Aliased, so not estimable: {', '.join(table.aliased)}. Each is a linear combination of earlier terms."
        )
    if table.separating:
        table.notes.append(format_separation_warning(table.separating, bool(context.dataset.classes)))
    else:
        _check_same_predictions(context, estimates.weights, fitted_weights)
        if not estimates.is_interior:
            table.notes.append(
                "No interior maximum of the likelihood was found, so the standard errors are not reliable."
            )
    _add_fit_statistics(table, estimates, error_model)

    estimates.weights[:, matrix.terms[aliased_columns]] = np.nan
    terms = np.sort(matrix.terms[np.union1d(independent_columns, aliased_columns)])
    degrees_of_freedom = estimates.residual_count if error_model.groups is None else error_model.cluster_count - 1
    return _TermEstimates(estimates.weights, estimates.standard_errors, terms, degrees_of_freedom)


def _add_fit_statistics(table: Coefficients, estimates: CoefficientEstimates, error_model: ErrorModel) -> None:
    """Set the likelihood, the dispersion and the type of the standard errors of `table`."""
    if not np.isnan(estimates.log_likelihood):
        table.log_likelihood = estimates.log_likelihood
        table.aic = 2 * estimates.n_parameters - 2 * estimates.log_likelihood
        table.bic = float(np.log(error_model.observation_count)) * estimates.n_parameters - 2 * estimates.log_likelihood
    if len(estimates.dispersions) == 1:
        table.dispersion = estimates.dispersions[0]
    table.cov_type = error_model.cov_type
    if error_model.cov_type == "cluster":
        table.notes.append(f"The standard errors are clustered, in {error_model.cluster_count:,} groups.")
    elif error_model.cov_type != "nonrobust":
        table.notes.append(f"The standard errors are robust ({error_model.cov_type}).")
    elif table.dispersion is not None and not error_model.estimates_dispersion:
        table.notes.append("The standard errors assume a dispersion of 1. Those of cov_type='HC0' do not.")


def _check_same_predictions(context: FitContext, refitted_weights: Floats, fitted_weights: Floats) -> None:
    """Raise a ValueError unless `refitted_weights` and `fitted_weights` predict alike on the rows of `context`."""
    matrix = replace(context.matrix, center=np.zeros(0))
    has_weight = context.dataset.weights > 0
    refitted = compute_raw_predictions(matrix, refitted_weights, 1)[has_weight]
    fitted = compute_raw_predictions(matrix, fitted_weights, 1)[has_weight]
    targets = context.targets
    if targets.loss_id == SQUARED_ERROR:
        tolerance = 1e-3 * np.std(targets.values) + 1e-12 * np.abs(refitted).max()
    elif targets.link is not None and not targets.link.is_logarithmic:
        tolerance = 0.01 * np.std(targets.values) + 1e-12 * np.abs(refitted).max()
    else:
        tolerance = 0.11 if targets.loss_id == SOFTMAX else 0.01
    if not np.sqrt(np.mean((refitted - fitted) ** 2)) <= tolerance:
        raise ValueError(
            "The model is not the optimal fit to these rows. Pass the X, y and sample_weight that it was fitted to."
        )


def _add_table_columns(table: Coefficients, model: BasePenalizedModel, estimates: _TermEstimates, level: float) -> None:
    """Add the columns for the `estimates` of `model` to `table`, with intervals at the confidence `level`."""
    fitted_model = model._model
    classes = fitted_model.classes
    n_outputs = len(estimates.weights)
    terms = np.append(-1, estimates.terms) if model.fit_intercept else estimates.terms
    if n_outputs > 1:
        outputs = classes[0][-n_outputs:] if classes else np.arange(n_outputs)
        table["output"] = outputs.repeat(len(terms))
    if fitted_model.probability_form == "multinomial":
        table.notes.append(f"The estimates for each class are relative to {classes[0][0]}.")
    table["term"] = np.tile(np.append(fitted_model.encoder.term_names, _INTERCEPT_NAME)[terms], n_outputs)
    values = estimates.weights[:, terms].ravel()
    table["estimate"] = values
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        if classes:
            table["odds_ratio"] = np.exp(values)
        elif fitted_model.link.is_logarithmic:
            table["rate_ratio"] = np.exp(values)
        if estimates.standard_errors is None:
            return
        standard_errors = estimates.standard_errors[:, terms].ravel()
        statistics = values / standard_errors
        degrees_of_freedom = estimates.degrees_of_freedom if _is_least_squares(model) else np.inf
        half_widths = special.stdtrit(degrees_of_freedom, (1 + level) / 2) * standard_errors
        table["standard_error"] = standard_errors
        table["t" if _is_least_squares(model) else "z"] = statistics
        table["p_value"] = 2 * special.stdtr(degrees_of_freedom, -np.abs(statistics))
        table["low"] = values - half_widths
        table["high"] = values + half_widths
