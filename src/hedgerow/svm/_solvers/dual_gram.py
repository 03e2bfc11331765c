"""Solves the dual of a linear SVM with few rows in one kernel, on the Gram matrix of those rows.

With a penalized intercept the dual has no equality constraint. So it is a quadratic with bounds and an L1 term, which
the lasso's solver minimizes exactly.
"""

from dataclasses import replace

import numpy as np

from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._solvers.hessian_descent import QuadraticModel, descend_along_path
from hedgerow.svm._problem import SvmProblem, SvmSolution
from hedgerow.svm._solvers.dual_coordinate_descent import measure_dual_solution
from hedgerow.svm._solvers.primal import PrimalParams, SmoothedHinge

# The solver's time is cubic in the number of rows. Up to these, it is below the Python in Newton's method.
_MAX_SQUARED_LOSS_ROW_COUNT = 150
_MAX_HINGE_ROW_COUNT = 250  # Newton's method takes ten times as many steps on the hinge
_MAX_WIDE_ROW_COUNT = 1000  # with more columns than rows, the Gram matrix takes most of the time
_MAX_ROUND_COUNT = 50  # more rounds mean that rounding error prevents convergence
_MAX_RELATIVE_GAP = 1e-6  # a larger duality gap after an exact solve comes from rounding error
_MIN_DIAGONAL = 1e-150  # it moves the coefficient of a row of zeros to its bound


def has_few_rows(matrix: DesignMatrix, params: PrimalParams) -> bool:
    """Return whether `solve_on_row_gram` is the fastest solver for `matrix` under `params`."""
    if params.is_l1_penalty or params.max_steps < _MAX_ROUND_COUNT:
        return False
    if params.is_squared_loss:
        return len(matrix) <= _MAX_SQUARED_LOSS_ROW_COUNT
    return len(matrix) <= (_MAX_WIDE_ROW_COUNT if matrix.is_wide_and_dense else _MAX_HINGE_ROW_COUNT)


def solve_on_row_gram(matrix: DesignMatrix, problem: SvmProblem, params: PrimalParams) -> SvmSolution | None:
    """Solve `problem` on the rows of `matrix`. Return None if rounding error prevents that, as disparate scales do."""
    row_count = len(matrix)
    loss = SmoothedHinge.from_problem(problem, params.is_squared_loss, matrix.pool)
    with np.errstate(over="ignore", invalid="ignore"):
        gram = matrix.compute_row_products()
        model = QuadraticModel(
            hessian=gram.ravel(),
            origin=np.zeros(row_count),
            origin_gradient=-problem.y,
            l2=1 / loss.quadratic_hessian + _MIN_DIAGONAL,
            l1=np.full(row_count, problem.epsilon),
            lower_bound=loss.lower_bounds,
            upper_bound=loss.upper_bounds,
        )
        path = descend_along_path(model, np.ones(1), model.origin, _MAX_ROUND_COUNT, matrix.pool)
        solution = measure_dual_solution(matrix, loss, path.weights[0])
    duality_gap = solution.primal_objective - solution.dual_objective
    if not duality_gap <= min(params.tolerance, _MAX_RELATIVE_GAP) * solution.primal_objective < np.inf:
        return None
    return replace(solution, n_steps=int(path.round_counts[0]))
