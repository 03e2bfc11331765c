"""Minimizes the quadratic model of one Newton step, by the method that suits the shape of the matrix.

    columns   Hessian    smooth penalty                       L1 penalty or lower bound
    few       explicit   Cholesky factorization               coordinate descent, and exact solves on the support
    many      implicit   preconditioned conjugate gradients   coordinate descent on the columns; exact solves if slow

`row_hessian` is the second derivative of the empirical risk with respect to each raw prediction.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Floats, Int32s
from hedgerow._loss.penalties import Penalty
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._utils.blas import add_scaled_vector, compute_dot_product
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._solvers.cholesky import InverseOperator, factorize_hessian
from hedgerow.linear_model._solvers.column_descent import ColumnStep, CscMatrix, descend_on_columns
from hedgerow.linear_model._solvers.hessian_descent import descend_on_hessian
from hedgerow.linear_model._solvers.multinomial import DesignOperator, MultinomialOperator, zero_small_weights

# Maps the weights and the gradient there to the step that minimizes a quadratic model.
type ModelMinimizer = Callable[[Floats, Floats], Floats]

# These three are numbers of columns.
MAX_FACTORED_SIZE = 4000
_MAX_ALWAYS_FACTORED_SIZE = 300
_MAX_PRECONDITIONER_BLOCK_SIZE = 300  # the scales and correlations within this block do not slow conjugate gradients
_MAX_CG_ITERATION_COUNT = 2000
# These two are in nanoseconds.
_COLUMN_OVERHEAD = 20  # of one update in coordinate descent
_MIN_EXACT_SOLVE_WORK = 2_000_000
_MIN_REMAINING_FRACTION = 1e-6  # of an objective; a smaller remainder after a step is not estimated reliably


def estimate_factorization_work(operator: DesignOperator) -> float:
    """Estimate the time to form and factorize the Hessian of `operator`, in nanoseconds."""
    size = operator.n_columns
    if isinstance(operator, MultinomialOperator):
        return math.comb(operator.n_classes, 2) * (operator.matrix.gram_work + 1e5) + size**3 / 60
    return operator.gram_work + size**3 / 60 + 10 * size**2


def should_factorize(operator: DesignOperator, cost_ratio: float = 1) -> bool:
    """Return whether factorizing the Hessian costs at most `cost_ratio` times as much as a typical iterative solve."""
    if operator.n_columns > MAX_FACTORED_SIZE:
        return False
    if isinstance(operator, MultinomialOperator):
        iterative_work = 20 * operator.matvec_work + 3e6
    elif operator.n_columns <= _MAX_ALWAYS_FACTORED_SIZE:
        return True
    else:
        iterative_work = 100 * operator.nonzero_count
    return operator.communicator.any(estimate_factorization_work(operator) <= cost_ratio * iterative_work)


def is_newton_feasible(matrix: DesignMatrix) -> bool:
    """Return whether the Hessian of `matrix` can be factorized, or at least its block of dense columns.

    It is the dense columns that slow coordinate descent.
    """
    return should_factorize(matrix) or _has_small_dense_block(matrix)


def _has_small_dense_block(matrix: DesignMatrix) -> bool:
    return 0 < matrix.n_dense_columns <= _MAX_PRECONDITIONER_BLOCK_SIZE


def _make_preconditioner(matrix: DesignMatrix, row_hessian: Floats, l2: Floats) -> InverseOperator:
    """Return a preconditioner that is exact on a small dense block and the intercept, and diagonal elsewhere."""
    diagonal = matrix.compute_gram_diagonal(row_hessian) + l2
    if not _has_small_dense_block(matrix):
        return _make_centered_preconditioner(matrix, row_hessian, l2, diagonal)
    inverse_diagonal = 1 / np.where(diagonal > 0, diagonal, np.inf)
    dense_columns = np.arange(matrix.n_dense_columns)
    block_columns = np.append(dense_columns, -1)
    block = matrix.select_columns(dense_columns).compute_gram(row_hessian) + np.diag(l2[block_columns])
    solve_block = factorize_hessian(block)

    def precondition(residual: Floats) -> Floats:
        result = inverse_diagonal * residual
        result[block_columns] = solve_block(residual[block_columns])
        return result

    return precondition


def _make_centered_preconditioner(
    matrix: DesignMatrix, row_hessian: Floats, l2: Floats, diagonal: Floats
) -> InverseOperator:
    """Return a diagonal preconditioner for the implicitly centered columns, which are orthogonal to the intercept.

    `diagonal` is that of the uncentered Hessian, and includes `l2`.
    """
    intercept_diagonal = diagonal[-1] or np.inf
    intercept_products = matrix.rmatvec(row_hessian)[:-1] * matrix.intercept_scaling
    means = intercept_products / intercept_diagonal
    centered_diagonal = np.maximum(diagonal[:-1] - intercept_products**2 / intercept_diagonal, 1e-9 * diagonal[:-1])
    if not matrix.n_dense_columns:
        if l2[0]:  # on text, a small fraction of the diagonal converges fastest
            centered_diagonal = l2[:-1] + 0.03 * centered_diagonal
        else:  # a uniform diagonal keeps the steps on the minimum-norm solution
            centered_diagonal = np.full(len(centered_diagonal), centered_diagonal.mean())
    inverse_diagonal = 1 / np.where(centered_diagonal > 0, centered_diagonal, np.inf)

    def precondition(residual: Floats) -> Floats:
        result = np.empty(len(residual))
        _apply_centered_preconditioner(inverse_diagonal, means, intercept_diagonal, residual, result)
        return result

    return precondition


@kernel
def _apply_centered_preconditioner(
    inverse_diagonal: Floats, means: Floats, intercept_diagonal: float, residual: Floats, result: Floats
) -> None:
    """Write the preconditioned `residual` to `result`. The other arguments are `_make_centered_preconditioner`'s."""
    intercept_residual = residual[len(means)]
    for column in range(len(means)):
        result[column] = inverse_diagonal[column] * (residual[column] - means[column] * intercept_residual)
    result[len(means)] = intercept_residual / intercept_diagonal - compute_dot_product(means, result)


def _make_class_preconditioner(matrix: DesignMatrix, row_hessian: Floats, l2: Floats) -> InverseOperator:
    """Return a preconditioner for one class's diagonal block. It is a factorization if that is cheap enough."""
    if not should_factorize(matrix):
        return _make_preconditioner(matrix, row_hessian, l2)
    jitter = 1e-9 * matrix.compute_gram_diagonal(row_hessian)
    gram = matrix.compute_gram(zero_small_weights(row_hessian, 0.01))
    return factorize_hessian(gram + np.diag(l2 + jitter))


def _make_multinomial_preconditioner(operator: MultinomialOperator, row_hessian: Floats, l2: Floats) -> InverseOperator:
    """Return a block-diagonal preconditioner, with a block for each class."""
    n_classes = operator.n_classes
    class_l2 = l2[: operator.matrix.n_columns]
    class_hessians = row_hessian.reshape(n_classes, -1)
    probabilities = operator.compute_probabilities(row_hessian)

    def make_class_preconditioner(class_index: int, pool: ThreadPool) -> InverseOperator:
        diagonal_hessian = class_hessians[class_index] * (1 - probabilities[class_index])
        return _make_class_preconditioner(operator.matrix.with_pool(pool), diagonal_hessian, class_l2)

    class_preconditioners = operator.matrix.map_collective_tasks(make_class_preconditioner, range(n_classes))

    def precondition(residual: Floats) -> Floats:
        pairs = zip(class_preconditioners, residual.reshape(n_classes, -1), strict=True)
        result = np.array([precondition_class(class_residual) for precondition_class, class_residual in pairs])
        return (result - result.mean(axis=0)).ravel()  # at the optimum, the weights sum to zero over the classes

    return precondition


def _make_model_minimizer(hessian: Floats, penalty: Penalty) -> ModelMinimizer:
    """Return the minimizer of quadratic models with `hessian`, plus any L1 term or bound of `penalty`."""
    if penalty.is_nonsmooth:
        return lambda weights, gradient: descend_on_hessian(hessian, gradient, weights, penalty)
    solve = factorize_hessian(hessian)
    return lambda _weights, gradient: -solve(gradient)


def _solve_working_set(
    matrix: DesignMatrix, working_set: Int32s, row_hessian: Floats, gradient: Floats, weights: Floats, penalty: Penalty
) -> Floats:
    """Return the step that minimizes the model over `working_set` and the intercept, on their explicit Hessian."""
    columns = np.union1d(working_set, matrix.n_columns - 1)
    working_penalty = penalty.take(columns)
    hessian = matrix.select_columns(columns[:-1]).compute_gram(row_hessian) + np.diag(working_penalty.l2)
    step = np.zeros(len(weights))
    step[columns] = descend_on_hessian(hessian, gradient[columns], weights[columns], working_penalty)
    return step


class NewtonStepSolver:
    """Computes the Newton steps on `operator`, and caches what later steps can reuse.

    `is_quadratic` means that the model is exact, and `is_smooth` that the loss is differentiable but not quadratic.
    With `keeps_hessian`, an explicit Hessian is kept for `compute_chord_step`.
    """

    def __init__(
        self, operator: DesignOperator, is_quadratic: bool = False, is_smooth: bool = False, keeps_hessian: bool = False
    ) -> None:
        self._keeps_hessian = keeps_hessian
        self._minimize_last_model: ModelMinimizer | None = None
        self._operator = operator
        self._is_quadratic = is_quadratic
        # Sparse columns are nearly orthogonal, so a smooth loss on them needs few conjugate gradient iterations.
        self._converges_quickly = is_smooth and isinstance(operator, DesignMatrix) and not operator.n_dense_columns
        self._multinomial_preconditioner: InverseOperator | None = None
        self._product_count = 0  # Hessian-vector products since that preconditioner was made
        self._swept_penalty: Penalty | None = None
        self._swept_column_count = 0  # the updates of coordinate descent on the columns, under that penalty
        self.damping: Floats | None = None  # added to each class's diagonal block of an explicit Hessian
        self.has_reached_minimum = False  # whether the last step minimized the objective itself, within the tolerance

    def compute_step(
        self,
        penalty: Penalty,
        weights: Floats,
        gradient: Floats,
        row_hessian: Floats,
        tolerance: float,
        objective: float = np.inf,
    ) -> Floats:
        """Return the step from `weights` that minimizes the model. `gradient` includes the L2 term of `penalty`.

        A decrease below the absolute `tolerance` would end the fit, so such a step is computed more accurately.
        `objective` is the value at `weights`, to which `tolerance` is proportional.
        """
        operator = self._operator
        communicator = operator.communicator
        self._minimize_last_model = None
        self.has_reached_minimum = False
        if not penalty.l2[-1] and not communicator.any(np.count_nonzero(row_hessian[:100]) or row_hessian.any()):
            # A piecewise loss may be linear on every row, but a free intercept needs a positive second derivative.
            row_hessian = np.full(len(row_hessian), 1e-9 / len(row_hessian))
        # On a cluster, coordinate descent on the columns would need a round trip for each coordinate.
        needs_hessian = penalty.is_nonsmooth and not communicator.is_local
        if needs_hessian and operator.n_columns > MAX_FACTORED_SIZE:
            raise ValueError(
                f"On a cluster, an L1 penalty or positive=True is limited to {MAX_FACTORED_SIZE:,} coefficients, but "
                f"this model has {operator.n_columns:,}. Use an L2 penalty, or drop the columns with the most levels."
            )
        if needs_hessian or should_factorize(operator, self._get_cost_ratio(penalty)):
            minimize_model = _make_model_minimizer(self._compute_hessian(penalty, row_hessian), penalty)
            if self._keeps_hessian:
                self._minimize_last_model = minimize_model
            return minimize_model(weights, gradient)
        if not penalty.is_nonsmooth:
            step = self._run_conjugate_gradients(penalty.l2, gradient, row_hessian, tolerance, objective)
            self.has_reached_minimum = communicator.broadcast(self.has_reached_minimum)
            return step
        if not self._is_quadratic:
            # The loss may be linear on all the rows of a rare column, whose step would then be unbounded.
            row_hessian = np.maximum(row_hessian, 1e-6 * row_hessian.mean())
        probabilities = np.zeros(0)
        if isinstance(operator, MultinomialOperator):
            probabilities = operator.compute_probabilities(row_hessian).ravel()
        result = descend_on_columns(self._csc_matrix, row_hessian, probabilities, gradient, weights, penalty, tolerance)
        if isinstance(operator, DesignMatrix) and self._record_sweeps(penalty, result):
            return _solve_working_set(operator, result.working_set, row_hessian, gradient, weights, penalty)
        return result.step

    def _record_sweeps(self, penalty: Penalty, result: ColumnStep) -> bool:
        """Add the work of `result` to that under `penalty`, and return whether an exact solve would have cost less.

        Sweeps converge slowly if the support is nearly as large as the rank, as under a weak penalty on wide data.
        """
        if penalty is not self._swept_penalty:
            self._swept_penalty = penalty
            self._swept_column_count = 0
        size = len(result.working_set)
        self._swept_column_count += result.sweep_count * size
        work_per_column = _COLUMN_OVERHEAD + 2 * len(self._csc_matrix.data) / self._operator.n_columns
        exact_work = size**3 / 2 + size * len(self._operator) + _MIN_EXACT_SOLVE_WORK
        return size < MAX_FACTORED_SIZE and self._swept_column_count * work_per_column > exact_work

    def matvec(self, weights: Floats) -> Floats:
        """Return the raw predictions of `weights`. After a step on the columns, only the nonzero ones are read."""
        if "_csc_matrix" in vars(self):
            return self._csc_matrix.matvec(weights)
        return self._operator.matvec(weights)

    def compute_chord_step(self, weights: Floats, gradient: Floats) -> Floats | None:
        """Return the step under the Hessian and the penalty of the last `compute_step`, or None if it kept none."""
        return None if self._minimize_last_model is None else self._minimize_last_model(weights, gradient)

    def _get_cost_ratio(self, penalty: Penalty) -> float:
        """Return the cost of an iterative solve under `penalty`, relative to a typical one."""
        if penalty.is_nonsmooth:
            return 30 if isinstance(self._operator, MultinomialOperator) else 1
        return 0.4 if self._converges_quickly and penalty.l2[0] else 1

    def _compute_hessian(self, penalty: Penalty, row_hessian: Floats) -> Floats:
        """Return the Hessian of the empirical risk and the L2 term of `penalty`, plus any damping."""
        operator = self._operator
        if isinstance(operator, MultinomialOperator) and (penalty.l2[0] or penalty.l1[0]):
            hessian = operator.compute_gram(row_hessian, min_relative_weight=1e-5)
        else:
            hessian = operator.compute_gram(row_hessian)
        hessian.ravel()[:: len(hessian) + 1] += penalty.l2
        if self.damping is not None:
            hessian += np.kron(np.eye(len(hessian) // len(self.damping)), self.damping)
        return hessian

    @cached_property
    def _csc_matrix(self) -> CscMatrix:
        operator = self._operator
        matrix = operator.matrix if isinstance(operator, MultinomialOperator) else operator
        return CscMatrix.from_design_matrix(matrix)

    def _prepare_preconditioner(self, row_hessian: Floats, l2: Floats) -> InverseOperator:
        """Return a preconditioner. A multinomial one is reused until its products have cost as much as a new one."""
        operator = self._operator
        if not isinstance(operator, MultinomialOperator):
            return _make_preconditioner(operator, row_hessian, l2)
        rebuild_work = 0.0
        if should_factorize(operator.matrix):
            rebuild_work = operator.n_classes * estimate_factorization_work(operator.matrix) / 4
        product_work = 2 * self._product_count * operator.matvec_work
        if self._multinomial_preconditioner is None or operator.communicator.any(product_work >= rebuild_work):
            self._multinomial_preconditioner = _make_multinomial_preconditioner(operator, row_hessian, l2)
            self._product_count = 0
        return self._multinomial_preconditioner

    def _run_conjugate_gradients(
        self, l2: Floats, gradient: Floats, row_hessian: Floats, tolerance: float, objective: float
    ) -> Floats:
        """Return an approximate solution of ``hessian @ step = -gradient``. The scalars are as in `compute_step`."""
        precondition = self._prepare_preconditioner(row_hessian, l2)
        step = np.zeros(len(gradient))
        residual = -gradient
        direction = precondition(residual)
        squared_norm = float(residual.dot(direction))  # of the residual, in the preconditioner's metric
        min_squared_norm = 1e-28 * squared_norm
        decrease = 0.0
        for iteration in range(1, _MAX_CG_ITERATION_COUNT):
            if not squared_norm > min_squared_norm:
                break
            product = self._operator.gram_matvec(row_hessian, direction)
            self._product_count += 1
            length = _advance_conjugate_gradients(direction, product, l2, squared_norm, step, residual)
            if not length:
                break
            decrease += squared_norm * length
            # Nash's test: stop when the last decrease is small relative to the mean of all of them.
            remaining_fraction = 0.0
            if decrease <= tolerance:
                threshold = 0.001 * tolerance
            elif self._is_quadratic:  # an exact model is solved fully, as a restart would lose the conjugate directions
                remaining_fraction = 1 - decrease / (2 * objective)
                threshold = 0.005 * tolerance * max(remaining_fraction, _MIN_REMAINING_FRACTION)
            else:
                threshold = 0.1 * decrease
            if iteration > 2 and iteration * squared_norm * length <= threshold:
                self.has_reached_minimum = remaining_fraction > _MIN_REMAINING_FRACTION
                break
            preconditioned = precondition(residual)
            previous_squared_norm = squared_norm
            squared_norm = float(residual.dot(preconditioned))
            direction *= squared_norm / previous_squared_norm
            direction += preconditioned
            self._operator.pool.raise_if_cancelled()
        return step


@kernel
def _advance_conjugate_gradients(
    direction: Floats, product: Floats, l2: Floats, squared_norm: float, step: Floats, residual: Floats
) -> float:
    """Minimize along `direction`, updating `step` and `residual`. Return the length, or 0 if there is no minimum.

    `product` is the empirical risk's Hessian times `direction`. The term of `l2` is added to it in place.
    """
    for index in range(len(direction)):
        product[index] += l2[index] * direction[index]
    quadratic_form = compute_dot_product(direction, product)
    if not quadratic_form > 0:
        return 0.0
    length = squared_norm / quadratic_form
    add_scaled_vector(direction, length, step)
    add_scaled_vector(product, -length, residual)
    return length
