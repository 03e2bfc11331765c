"""The covariance of maximum-likelihood estimates: classical, robust to any variance, or clustered.

The classical covariance is the dispersion times the inverse of the expected Hessian. The others are the sandwich
H^-1 S H^-1, where H is the observed Hessian. S is the sum, over independent observations or clusters, of the outer
product of each one's gradient.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from hedgerow._jit.typing import Floats, Int64s
from hedgerow._loss.empirical_risk import LossEvaluation
from hedgerow._loss.losses import SOFTMAX
from hedgerow._loss.tweedie_risk import TweedieRisk
from hedgerow._parallel.thread_pool import split_range
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._solvers.cholesky import factorize_hessian
from hedgerow.linear_model._solvers.dispatch import PenalizedSolver

COVARIANCE_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster")
_LEVERAGE_EXPONENTS = {"HC2": 1, "HC3": 2}  # a squared residual is divided by this power of one minus its leverage
_MAX_LEVERAGE = 1 - 1e-8
_BLOCK_SIZE = 2**21  # values


@dataclass(frozen=True, kw_only=True)
class ErrorModel:
    """What the standard errors assume about the rows."""

    cov_type: str  # one of COVARIANCE_TYPES
    counts: Floats  # the number of observations that each row stands for
    groups: Int64s | None  # each row's cluster index, if `cov_type` is "cluster"
    estimates_dispersion: bool  # otherwise the distribution fixes it at 1

    @cached_property
    def observation_count(self) -> float:
        return float(self.counts.sum())

    @cached_property
    def cluster_count(self) -> int:
        """The number of clusters that have an observation."""
        assert self.groups is not None
        return int(np.count_nonzero(np.bincount(self.groups, self.counts)))


def compute_covariance(
    solver: PenalizedSolver, evaluation: LossEvaluation, dispersion: float, error_model: ErrorModel
) -> Floats:
    """Return the covariance of the weights of `solver`, whose optimum has `evaluation` and `dispersion`.

    `evaluation` has the expected hessian. Softmax's first class is fixed, so the result omits its weights.
    """
    risk = solver.risk
    matrix = solver.gram_cache.matrix
    fixed_output_count = 1 if risk.loss_id == SOFTMAX else 0
    is_classical = error_model.cov_type == "nonrobust"
    if isinstance(risk, TweedieRisk) and not is_classical:
        hessian = _compute_signed_gram(matrix, risk.compute_observed_hessian(evaluation))
    else:
        free_columns = slice(fixed_output_count * matrix.n_columns, None)
        hessian = solver.operator.compute_gram(evaluation.hessian)[free_columns, free_columns]
    inverse = factorize_hessian(hessian)(np.eye(len(hessian)))
    if is_classical:
        return dispersion * inverse

    gradients = evaluation.gradient.reshape(risk.n_outputs, -1)[fixed_output_count:]
    parameter_count = len(gradients) * (len(matrix.terms) + bool(matrix.intercept_scaling))
    correction = _compute_small_sample_correction(error_model, parameter_count)
    if error_model.groups is not None:
        return correction * inverse @ _sum_cluster_products(matrix, gradients, error_model.groups) @ inverse
    # A row's gradient is the sum of those of its identical observations.
    row_factors = 1 / np.where(error_model.counts > 0, error_model.counts, np.inf)
    if exponent := _LEVERAGE_EXPONENTS.get(error_model.cov_type):
        leverages = _compute_quadratic_forms(matrix, inverse) * risk.row_weights * row_factors
        if leverages.max() > _MAX_LEVERAGE:
            raise ValueError(
                f"cov_type={error_model.cov_type!r} is undefined, because row {leverages.argmax()} has a leverage "
                "of 1: it alone determines a coefficient. Merge rare levels, or use cov_type='HC1'."
            )
        row_factors /= (1 - leverages) ** exponent
    return correction * inverse @ _sum_row_products(matrix, gradients, row_factors) @ inverse


def _compute_small_sample_correction(error_model: ErrorModel, parameter_count: int) -> float:
    """Return the factor on the sandwich of `error_model`, for a fit of `parameter_count` parameters."""
    if error_model.cov_type not in ("HC1", "cluster"):
        return 1.0
    observation_count = error_model.observation_count
    residual_count = observation_count - parameter_count
    if error_model.cov_type == "HC1":
        return observation_count / residual_count
    cluster_count = error_model.cluster_count
    if cluster_count < 2 or residual_count <= 0:
        raise ValueError(
            f"Clustered standard errors need at least 2 groups, and more rows than the {parameter_count} coefficients, "
            f"but there are {observation_count:g} rows in {cluster_count} group(s)."
        )
    return cluster_count / (cluster_count - 1) * (observation_count - 1) / residual_count


def _compute_signed_gram(matrix: DesignMatrix, row_weights: Floats) -> Floats:
    """Return ``X' diag(row_weights) X`` for `row_weights` of either sign."""
    return matrix.compute_gram(np.maximum(row_weights, 0)) - matrix.compute_gram(np.maximum(-row_weights, 0))


def _compute_quadratic_forms(matrix: DesignMatrix, inverse: Floats) -> Floats:
    """Return ``x' inverse x`` for each row x of `matrix`."""
    forms = np.empty(len(matrix))
    for start, stop in split_range(len(matrix), _BLOCK_SIZE // matrix.n_columns):
        rows = matrix.take(slice(start, stop)).to_centered_array()
        forms[start:stop] = np.vecdot(rows @ inverse, rows)
    return forms


def _sum_row_products(matrix: DesignMatrix, gradients: Floats, row_factors: Floats) -> Floats:
    """Return the sum of each row's outer product of its gradient with respect to the weights, times `row_factors`.

    `gradients` is with respect to the raw predictions, and has shape (n_outputs, n_rows).
    """
    output_count = len(gradients)
    products = np.empty((output_count, matrix.n_columns, output_count, matrix.n_columns))
    for first, second in combinations_with_replacement(range(output_count), 2):
        block = _compute_signed_gram(matrix, gradients[first] * row_factors * gradients[second])
        products[first, :, second] = block
        products[second, :, first] = block
    return products.reshape(output_count * matrix.n_columns, -1)


def _sum_cluster_products(matrix: DesignMatrix, gradients: Floats, groups: Int64s) -> Floats:
    """Like `_sum_row_products`, for the summed gradients of the rows in each of `groups`."""
    size = len(gradients) * matrix.n_columns
    centered = matrix.dense - matrix.dense_center
    # Each of these has a row for each cluster, which holds one output's gradients of the cluster's rows.
    cluster_gradients = [sparse.csr_array((gradient, (groups, np.arange(len(groups))))) for gradient in gradients]
    products = np.zeros((size, size))
    for start, stop in split_range(int(groups.max()) + 1, _BLOCK_SIZE // size):
        blocks = []
        for output_gradients in cluster_gradients:
            block_gradients = output_gradients[start:stop]
            blocks.append(block_gradients @ centered)
            if matrix.sparse is not None:
                blocks.append((block_gradients @ matrix.sparse).toarray())
            blocks.append(matrix.intercept_scaling * block_gradients.sum(axis=1)[:, None])
        sums = np.hstack(blocks)
        products += sums.T @ sums
    return products
