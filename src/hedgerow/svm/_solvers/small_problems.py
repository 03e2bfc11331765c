"""Solves many small dual problems by SMO in one kernel, since each takes less time than the Python around it."""

from dataclasses import dataclass

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow._jit.simd import VECTOR_WIDTH
from hedgerow._jit.typing import Array, Floats, Int64s
from hedgerow.svm._kernels import KernelMatrix
from hedgerow.svm._problem import SvmProblem, SvmSolution
from hedgerow.svm._solvers.dual import EXACT_TOLERANCE_FACTOR, MAX_EXACT_ROW_COUNT, DualParams, make_solutions
from hedgerow.svm._solvers.smo import SMO_SCRATCH_ROW_COUNT, DualState, take_smo_steps
from hedgerow.svm._tiles import pad_length

_MAX_STEPS_PER_ROW = 40  # a problem that needs more is ill-conditioned, and needs Newton steps too
_MACHINE_EPSILON = float(np.finfo(np.float64).eps)


@dataclass(slots=True, kw_only=True)
class _ProblemBatch:
    """Problems whose rows are concatenated, and the Gram matrix of all their distinct points."""

    offsets: Int64s  # the first row of each problem, followed by the number of rows
    points: Int64s  # each row's index in `gram`
    gram: Floats  # flat
    gram_stride: int
    # These have an item for each problem.
    tolerances: Floats
    step_counts: Int64s  # the limits, which are overwritten by the numbers of steps taken


def solve_small_problems(
    problems: list[SvmProblem], rows: list[Array], kernel_matrix: KernelMatrix, params: DualParams
) -> list[SvmSolution | None]:
    """Return the solution of each soft-margin one of `problems`, or None where it needs `solve_dual`.

    `rows` has each problem's indices in the float64 `kernel_matrix`. The problems should share most of their rows,
    since the kernel is evaluated on all the pairs in their union. They must have the same epsilon.
    """
    sizes = np.array([len(problem_rows) for problem_rows in rows])
    distinct_rows = rows[0]
    point_indices = np.arange(len(distinct_rows))
    if len(rows) > 1:
        distinct_rows, point_indices = np.unique(np.concatenate(rows), return_inverse=True)
    points = kernel_matrix.take_points(distinct_rows)
    max_error = kernel_matrix.compute_error_bounds(points).max()
    if not np.isfinite(max_error):
        return [None] * len(problems)
    gram = kernel_matrix.compute_block(points, points, params.pool)

    problem = SvmProblem.concatenate(problems)
    state = DualState.from_problem(problem)
    offsets = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(out=offsets[1:])
    tolerances = params.tolerance * np.where(sizes <= MAX_EXACT_ROW_COUNT, EXACT_TOLERANCE_FACTOR, 1.0)
    batch = _ProblemBatch(
        offsets=offsets,
        points=point_indices,
        gram=gram.ravel(),
        gram_stride=gram.shape[1],
        tolerances=tolerances / 2,
        step_counts=np.minimum(_MAX_STEPS_PER_ROW * sizes + 1000, min(params.max_steps, 2**62)),
    )
    stride = pad_length(int(sizes.max()))
    _solve_batch(batch, state, np.empty(stride * (stride + SMO_SCRATCH_ROW_COUNT)))

    solutions = make_solutions(problem, state, offsets, batch.step_counts, params.tolerance)
    # SMO updates the gradient incrementally, so its rounding error must be far below the tolerance.
    is_accurate = max_error * np.add.reduceat(np.abs(state.coefficients), offsets[:-1]) < 0.01 * params.tolerance
    return [
        solution if is_valid and solution.violation < tolerance else None
        for solution, tolerance, is_valid in zip(solutions, tolerances.tolist(), is_accurate.tolist(), strict=True)
    ]


@kernel
def _solve_batch(batch: _ProblemBatch, state: DualState, scratch: Floats) -> None:
    """Run SMO on each problem of `batch`, and update its rows of `state`.

    `scratch` holds the padded Gram matrix of one problem, and the scratch of `take_smo_steps`.
    """
    coefficients = state.coefficients
    gradient = state.gradient
    lower_bounds = state.lower_bounds
    upper_bounds = state.upper_bounds
    for problem in range(len(batch.tolerances)):
        start = batch.offsets[problem]
        stop = batch.offsets[problem + 1]
        points = batch.points[start:stop]
        size = stop - start
        stride = (size + VECTOR_WIDTH - 1) // VECTOR_WIDTH * VECTOR_WIDTH
        for row in range(size):
            source = batch.gram[points[row] * batch.gram_stride :]
            destination = scratch[row * stride :]
            for column in range(size):
                destination[column] = source[points[column]]
            for column in range(size, stride):
                destination[column] = 0.0

        # Python does not see these assignments.
        state.coefficients = coefficients[start:stop]
        state.gradient = gradient[start:stop]
        state.lower_bounds = lower_bounds[start:stop]
        state.upper_bounds = upper_bounds[start:stop]
        smo_scratch = scratch[size * stride : (size + SMO_SCRATCH_ROW_COUNT) * stride]
        batch.step_counts[problem] = take_smo_steps(
            state, scratch, smo_scratch, 0.0, batch.tolerances[problem], batch.step_counts[problem], _MACHINE_EPSILON
        )
