"""The kernel functions. Each depends on two points a and b only through their distance or their dot product.

The points are scaled once, so that little arithmetic is left for each kernel value. With the `argument_scale` s of
the function's entry in `KERNEL_FUNCTIONS`,

    evaluate_distance_kernel      receives x = -s gamma |a - b|^2 / 2
    evaluate_dot_product_kernel   receives x = s (gamma a.b + coef0)

To add a kernel function, add an entry to that table and a branch to one of those two functions.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from hedgerow._jit.decorators import inline
from hedgerow._jit.simd import Vector
from hedgerow._jit.simd_math import exp2
from hedgerow._jit.typing import Floats

RBF, POLYNOMIAL, SIGMOID = range(3)
_EXP2_SCALE = 2 / math.log(2)  # exp(2 t) = exp2(_EXP2_SCALE t), and exp2 is faster


@dataclass(frozen=True, kw_only=True)
class KernelFunction:
    """The properties of one kernel function.

    `error_bound` takes the points' magnitudes and the degree, and returns a bound on the rounding error of each point's
    kernel values, in machine epsilons. A point's magnitude is s gamma |a|^2 / 2 for a function of the distance, and
    otherwise its largest possible |x|. A function without a bound is never evaluated in float32.
    """

    kind: int  # compiled code branches on this at run time, so all the functions share one compilation
    is_distance_based: bool
    argument_scale: float = 1.0
    error_bound: Callable[[Floats, int], Floats] | None = None


KERNEL_FUNCTIONS = {
    "linear": KernelFunction(kind=POLYNOMIAL, is_distance_based=False, error_bound=lambda magnitude, _: 4 * magnitude),
    "poly": KernelFunction(
        kind=POLYNOMIAL,
        is_distance_based=False,
        error_bound=lambda magnitude, degree: (2 + 2 * degree) * magnitude**degree,
    ),
    # The value is large only between nearby points, whose magnitudes are similar.
    "rbf": KernelFunction(
        kind=RBF, is_distance_based=True, argument_scale=_EXP2_SCALE, error_bound=lambda magnitude, _: 4 + 4 * magnitude
    ),
    "sigmoid": KernelFunction(
        kind=SIGMOID,
        is_distance_based=False,
        argument_scale=_EXP2_SCALE,
        error_bound=lambda magnitude, _: 4 + 2 * magnitude,
    ),
}


def is_nonlinear(name: str) -> bool:
    """Return whether `name` is a built-in kernel function that takes `gamma`."""
    return name in KERNEL_FUNCTIONS and name != "linear"


@inline
def evaluate_distance_kernel(kind: int, x: Vector) -> Vector:
    """Return the values of the kernel function `kind` at the scaled, negated squared distances `x`."""
    return exp2(x)  # exp(-gamma |a - b|^2)


@inline
def evaluate_dot_product_kernel(kind: int, x: Vector, degree: int) -> Vector:
    """Return the values of the kernel function `kind` at the scaled, shifted dot products `x`."""
    if kind == SIGMOID:  # tanh(t) = 1 - 2 / (exp(2 t) + 1)
        return 1.0 - 2.0 / (exp2(min(x, 100.0)) + 1.0)
    # Compute x^degree by repeated squaring.
    power = x if degree & 1 else x * 0.0 + 1.0
    degree = degree >> 1
    while degree:
        x = x * x
        power = power * x if degree & 1 else power
        degree = degree >> 1
    return power
