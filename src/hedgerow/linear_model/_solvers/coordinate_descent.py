"""The parts of coordinate descent on a quadratic model with an L1 penalty or bounds that its variants share.

`hessian_descent.py` needs the explicit Hessian. `column_descent.py` reads the columns of the design matrix instead.
"""

import numpy as np

from hedgerow._jit.decorators import inline, kernel, subroutine
from hedgerow._jit.typing import Floats, Int32s
from hedgerow._utils.sorting import sort_by_key

_MIN_WORKING_SET_SIZE = 200


@inline
def minimize_coordinate(
    weight: float, gradient: float, hessian_diagonal: float, l1: float, lower_bound: float
) -> float:
    """Return the value of one weight that minimizes the model, by soft thresholding. `weight` is its current value."""
    if not hessian_diagonal > 0:
        return 0.0 if abs(gradient) < l1 else weight
    negative_gradient_at_zero = hessian_diagonal * weight - gradient
    thresholded = negative_gradient_at_zero - min(max(negative_gradient_at_zero, -l1), l1)
    return max(thresholded / hessian_diagonal, lower_bound)


@inline
def compute_violation(gradient: float, l1: float, lower_bound: float, upper_bound: float) -> float:
    """Return by how much the `gradient` of a weight that is zero exceeds `l1`, in a direction that is feasible."""
    return max(gradient if lower_bound < 0 else 0.0, -gradient if upper_bound > 0 else 0.0) - l1


@subroutine
def select_working_set(weights: Floats, keys: Floats, indices: Int32s) -> int:
    """Write the ascending `indices` of the nonzero `weights`, and of about as many zeros with the largest violations.

    Return their number. `keys` are the negated results of `compute_violation`. Those of the selected become -inf.
    """
    size = len(weights)
    nonzero_count = 0
    violator_count = 0
    for index in range(size):
        if weights[index] or size <= _MIN_WORKING_SET_SIZE:
            keys[index] = -np.inf
            nonzero_count += 1
        elif keys[index] < 0:
            indices[violator_count] = index
            violator_count += 1
    max_violator_count = max(_MIN_WORKING_SET_SIZE - nonzero_count, nonzero_count)
    max_key = 0.0
    if violator_count > max_violator_count:
        sort_by_key(indices, violator_count, keys)
        max_key = keys[indices[max_violator_count - 1]]
    count = 0
    for index in range(size):
        if keys[index] < 0 and keys[index] <= max_key:
            keys[index] = -np.inf
            indices[count] = index
            count += 1
    return count


@subroutine
def write_path_start(strengths: Floats, last_weights: Floats, second_last_weights: Floats, weights: Floats) -> None:
    """Write the initial `weights` at the last of three decreasing `strengths`, given the solutions at the other two.

    The lasso's path is linear between the strengths at which terms enter or leave, so it is extrapolated. A weight
    that would change its sign stops at zero.
    """
    fraction = 0.0
    if strengths[1] < strengths[0]:
        fraction = min(1.0, (strengths[1] - strengths[2]) / (strengths[0] - strengths[1]))
    for index in range(len(weights)):
        weight = last_weights[index]
        extrapolated = weight + fraction * (weight - second_last_weights[index])
        weights[index] = extrapolated if extrapolated * weight > 0 else 0.0


@kernel
def extrapolate_path(strengths: Floats, last_weights: Floats, second_last_weights: Floats, weights: Floats) -> None:
    """Call `write_path_start` from Python."""
    write_path_start(strengths, last_weights, second_last_weights, weights)
