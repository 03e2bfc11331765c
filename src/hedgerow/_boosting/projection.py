"""Projects the gradients of several outputs to one, so that a single tree with vector leaves can serve them all.

The splits are searched on a random direction, which is drawn anew in each round. In expectation, a split's gain along
that direction is the mean of its gains for the outputs. The leaf values are then computed for each output separately.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import subroutine
from hedgerow._jit.simd import VECTOR_WIDTH, load, splat, store
from hedgerow._jit.typing import Floats
from hedgerow._loss.losses import LossState
from hedgerow._utils.rng import RandomGenerator, draw_uniform


@dataclass(slots=True, kw_only=True)
class GradientProjection:
    """One shard's projected derivatives. The arrays are empty unless the trees have vector leaves."""

    direction: Floats
    negative_gradient: Floats
    hessian: Floats

    @classmethod
    def allocate(cls, loss_state: LossState, has_vector_leaves: bool) -> Self:
        stride = loss_state.stride if has_vector_leaves else 0
        direction = np.zeros(loss_state.n_outputs if has_vector_leaves else 0)
        return cls(direction=direction, negative_gradient=np.zeros(stride), hessian=np.zeros(stride))


@subroutine
def project_derivatives(projection: GradientProjection, loss_state: LossState, rng: RandomGenerator) -> None:
    """Draw a direction with `rng`. Write each row's negative gradient along it, and its mean hessian."""
    direction = projection.direction
    n_outputs = len(direction)
    half_width = (3 / n_outputs) ** 0.5  # so that the direction's expected squared length is 1
    for output in range(n_outputs):
        direction[output] = (2 * draw_uniform(rng) - 1) * half_width
    stride = loss_state.stride
    for row in range(0, stride, VECTOR_WIDTH):
        gradient_sum = splat(0.0)
        hessian_sum = splat(0.0)
        for output in range(n_outputs):
            gradient_sum += load(loss_state.negative_gradient, output * stride + row) * direction[output]
            hessian_sum += load(loss_state.hessian, output * stride + row)
        store(projection.negative_gradient, row, gradient_sum)
        store(projection.hessian, row, hessian_sum / float(n_outputs))
