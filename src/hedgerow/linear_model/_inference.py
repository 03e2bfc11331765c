"""Maximum-likelihood estimates and their standard errors."""

from dataclasses import dataclass, replace

import numpy as np

from hedgerow._jit.typing import Array, Floats
from hedgerow._loss.empirical_risk import LossEvaluation
from hedgerow._loss.losses import SOFTMAX, SQUARED_ERROR
from hedgerow._loss.tweedie_risk import TweedieRisk
from hedgerow.linear_model._covariance import ErrorModel, compute_covariance
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._family import compute_saturated_log_densities
from hedgerow.linear_model._fit_context import FitContext
from hedgerow.linear_model._separation import find_separating_columns
from hedgerow.linear_model._solvers.dispatch import PenalizedSolver
from hedgerow.linear_model._solvers.least_squares import NormalEquations
from hedgerow.linear_model._solvers.newton import SolverResult

# A column is aliased if the previous columns leave at most this fraction of its sum of squares unexplained.
_ALIASING_TOLERANCE = 1e-12
_MAX_SEPARATED_LOSS = 1e-6  # with a summed log loss up to this, the separation is complete


def find_independent_columns(matrix: DesignMatrix, row_weights: Floats, order: Array) -> Array:
    """Return the columns of `matrix` that are not a linear combination of the intercept and those earlier in `order`.

    This is a Cholesky factorization of the Gram matrix under `row_weights`, which skips the zero pivots.
    """
    intercept_column = matrix.n_columns - 1
    order = np.append(intercept_column, order)
    gram = NormalEquations(matrix, row_weights, matrix.compute_gram(row_weights)).gram[np.ix_(order, order)]
    factor = np.zeros_like(gram, order="C")
    independent_columns: list[int] = []
    for index, column in enumerate(order.tolist()):
        rank = len(independent_columns)
        residual = gram[index, index:] - factor[:rank, index] @ factor[:rank, index:]
        if residual[0] > _ALIASING_TOLERANCE * gram[index, index]:
            factor[rank, index:] = residual / np.sqrt(residual[0])
            independent_columns.append(column)
    return np.sort([column for column in independent_columns if column != intercept_column]).astype(np.intp)


@dataclass(frozen=True, kw_only=True)
class CoefficientEstimates:
    """Estimates in the layout and units of `LinearModel.weights`. Softmax's are relative to the first class."""

    weights: Floats
    standard_errors: Floats  # NaN for a term that is excluded, or that separates the rows
    separating_terms: Array
    log_likelihood: float  # NaN if the distribution has no formula for its density
    n_parameters: int
    residual_count: float  # the number of observations minus the number of each output's coefficients
    dispersions: list[float]  # in regression, Pearson's estimate for each target
    is_interior: bool  # whether the solver converged, and to means that are not on the boundary of their domain


def estimate_coefficients(context: FitContext, error_model: ErrorModel) -> CoefficientEstimates:
    """Fit `context` with no penalty, and compute the standard errors of `error_model`.

    The matrix of `context` must have independent columns.
    """
    matrix = context.matrix
    coefficient_count = len(matrix.terms) + (1 if matrix.intercept_scaling else 0)  # of each output
    residual_count = error_model.observation_count - coefficient_count
    needs_residuals = error_model.estimates_dispersion or error_model.cov_type != "nonrobust"
    if needs_residuals and residual_count <= 0:
        raise ValueError(
            f"Standard errors need more rows than the {coefficient_count} coefficients, but there are "
            f"{error_model.observation_count:g}, counting frequency weights as repeated rows."
        )
    solvers = _make_exact_solvers(context)
    results = [solver.solve(0.0) for solver in solvers]
    weights = context.to_model_weights(results)
    standard_errors = []
    separating_terms = []
    dispersions = []
    log_likelihood = 0.0
    for solver, result in zip(solvers, results, strict=True):
        risk = solver.risk
        evaluate = risk.evaluate_expected if isinstance(risk, TweedieRisk) else risk.evaluate
        evaluation = evaluate(solver.operator.matvec(result.weights))
        dispersion = 1.0
        if context.dataset.classes:
            log_likelihood -= evaluation.value
        else:
            pearson_statistic = _compute_pearson_statistic(evaluation)
            dispersions.append(pearson_statistic / residual_count if residual_count > 0 else np.nan)
            dispersion = dispersions[-1] if error_model.estimates_dispersion else 1.0
            log_likelihood += _compute_regression_log_likelihood(solver, evaluation, dispersion, error_model)
        terms = matrix.terms[find_separating_columns(solver, matrix, result)]
        separating_terms += terms.tolist()
        is_completely_separated = len(terms) > 0 and not evaluation.value > _MAX_SEPARATED_LOSS
        covariance = compute_covariance(solver, evaluation, dispersion, error_model)
        for start in range(0, len(covariance), matrix.n_columns):
            output_columns = slice(start, start + matrix.n_columns)
            variances = _compute_term_variances(context, covariance[output_columns, output_columns])
            variances[terms] = np.nan
            is_valid = (variances >= 0) & (not is_completely_separated)
            standard_errors.append(np.sqrt(np.where(is_valid, variances, np.nan)))
    if context.targets.loss_id == SOFTMAX:
        weights = weights[1:] - weights[:1]
    return CoefficientEstimates(
        weights=weights,
        standard_errors=np.array(standard_errors) / np.append(context.preprocessor.scale, 1),
        separating_terms=np.array(list(dict.fromkeys(separating_terms)), np.intp),
        log_likelihood=float(log_likelihood),
        n_parameters=coefficient_count * len(weights),
        residual_count=residual_count,
        dispersions=dispersions,
        is_interior=all(map(_is_interior_optimum, solvers, results, strict=True)),
    )


def _make_exact_solvers(context: FitContext) -> list[PenalizedSolver]:
    """Return the solvers of `context`. Fisher scoring converges only linearly, so it runs until rounding stops it."""
    solvers = context.make_solvers()
    if not isinstance(solvers[0].risk, TweedieRisk) or solvers[0].risk.has_exact_hessian:
        return solvers
    return replace(context, solver_params=replace(context.solver_params, tolerance=0.0, max_steps=1000)).make_solvers()


def _is_interior_optimum(solver: PenalizedSolver, result: SolverResult) -> bool:
    if isinstance(solver.risk, TweedieRisk) and solver.risk.is_on_boundary(result.evaluation.raw_prediction):
        return False
    return result.is_converged


def _compute_pearson_statistic(evaluation: LossEvaluation) -> float:
    """Return the weighted sum of the squared residuals over the variance function, given the expected hessian.

    Under any link, a row's term is its squared gradient over that hessian.
    """
    has_weight = evaluation.hessian > 0
    gradient = evaluation.gradient[has_weight]
    return float(gradient @ (gradient / evaluation.hessian[has_weight]))


def _compute_regression_log_likelihood(
    solver: PenalizedSolver, evaluation: LossEvaluation, dispersion: float, error_model: ErrorModel
) -> float:
    """Return the log-likelihood at `evaluation` and `dispersion`. Least squares uses the mean squared error."""
    risk = solver.risk
    if risk.power == 1 and error_model.estimates_dispersion:  # quasi-Poisson is no distribution
        return np.nan
    if risk.loss_id == SQUARED_ERROR:
        dispersion = 2 * evaluation.value / error_model.observation_count
    if not dispersion:  # a perfect fit
        return np.inf
    rows = np.flatnonzero(risk.row_weights)
    counts = error_model.counts[rows]
    with np.errstate(over="ignore", invalid="ignore"):
        row_dispersions = dispersion * counts / risk.row_weights[rows]
        log_densities = compute_saturated_log_densities(risk.y[rows], risk.power, row_dispersions)
    if not np.isfinite(log_densities).all():
        return np.nan
    return float(counts @ log_densities) - evaluation.value / dispersion


def _compute_term_variances(context: FitContext, covariance: Floats) -> Floats:
    """Return the variance of each term's scaled weight, then of the uncentered intercept, given their `covariance`.

    It is NaN for a term that is not in the matrix of `context`.
    """
    matrix = context.matrix
    preprocessor = context.preprocessor
    variances = np.full(preprocessor.encoder.n_terms + 1, np.nan)
    variances[matrix.terms] = covariance.diagonal()[:-1]
    center = (preprocessor.center / preprocessor.scale)[matrix.terms]
    intercept_contrast = np.append(-center, matrix.intercept_scaling)
    variances[-1] = intercept_contrast @ covariance @ intercept_contrast
    return variances
