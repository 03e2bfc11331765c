"""A loss summed over weighted rows, and its derivatives with respect to each raw prediction."""

import operator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self, override

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow._jit.simd import VECTOR_WIDTH, load, reduce_sum, splat
from hedgerow._jit.simd_math import multiply_add
from hedgerow._jit.typing import Array, Floats
from hedgerow._loss.losses import SOFTMAX, SQUARED_ERROR, LossState, update_derivatives
from hedgerow._parallel.communicator import Communicator
from hedgerow._parallel.row_blocks import Span, map_row_blocks
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._utils.blas import add_scaled_vector, compute_dot_product
from hedgerow._utils.sorting import copy_items

_BLOCK_SIZE = 1024  # raw predictions that are evaluated together
_MIN_BLOCK_ROW_COUNT = 32
_WORK_PER_VALUE = 6  # the time to evaluate one raw prediction, in nanoseconds
NO_DIRECTION = _EMPTY_FLOATS = np.zeros(0)


@dataclass(frozen=True)
class LossEvaluation:
    """The value and derivatives of an empirical risk at `raw_prediction`.

    The arrays are flat, of shape (n_outputs * n_rows,), with one output after another. Under softmax, `hessian` holds
    the weighted probabilities h, and the Hessian of a row is ``diag(h) - h h' / sum(h)``.
    """

    raw_prediction: Floats
    value: float
    gradient: Floats
    hessian: Floats
    # A bound on the error of `value`, if that is a difference of larger sums. Otherwise its own magnitude gives one.
    rounding_error: float = 0.0
    # These two are derivatives of `value` along the direction that `EmpiricalRisk.evaluate` was given.
    derivative: float = 0.0
    second_derivative: float = 0.0


@dataclass(frozen=True, kw_only=True)
class EmpiricalRisk:
    """The data term of the objective that a linear model's solver minimizes: a sum over every process's rows."""

    n_outputs: int  # more than 1 only under softmax
    pool: ThreadPool
    communicator: Communicator

    def evaluate(self, origin: Floats, direction: Floats = NO_DIRECTION, length: float = 0.0) -> LossEvaluation:
        """Return the value and the derivatives at the raw prediction `origin`, plus `length` times any `direction`."""
        size = len(origin)
        n_rows = size // self.n_outputs
        raw_prediction = np.empty(size) if len(direction) else origin
        gradient = np.empty(size)
        hessian = np.empty(size)

        def evaluate_span(span: Span) -> tuple[float, ...]:
            start, stop = span
            if len(direction):
                _move_along(origin, direction, length, n_rows, start, stop, raw_prediction)
            items = slice(start, stop + size - n_rows)
            value = self._evaluate_rows(slice(start, stop), raw_prediction[items], gradient[items], hessian[items])
            if not len(direction):
                return value, 0.0, 0.0
            return value, *_sum_directional_derivatives(gradient, hessian, direction, n_rows, start, stop)

        span_sums = map_row_blocks(self.pool, evaluate_span, n_rows, _WORK_PER_VALUE * size)
        value, derivative, second_derivative = self.communicator.allreduce(reduce(_add_tuples, span_sums), _add_tuples)
        return LossEvaluation(raw_prediction, value, gradient, hessian, 0.0, derivative, second_derivative)

    def _evaluate_rows(self, rows: slice, raw_prediction: Floats, gradient: Floats, hessian: Floats) -> float:
        """Return the loss of `rows`, and write their `gradient` and `hessian`. It runs on a thread of the pool.

        The three arrays are slices of those of `LossEvaluation`, from the first output of the first of `rows` to the
        last output of the last.
        """
        raise NotImplementedError


def _add_tuples(left: tuple[float, ...], right: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(map(operator.add, left, right, strict=True))


@kernel
def _move_along(
    origin: Floats, direction: Floats, length: float, n_rows: int, start: int, stop: int, result: Floats
) -> None:
    """Write ``origin + length * direction`` to `result`, in each output's rows from `start` to `stop` of `n_rows`."""
    for offset in range(0, len(origin), n_rows):
        for index in range(offset + start, offset + stop):
            result[index] = origin[index] + length * direction[index]


@kernel
def _sum_directional_derivatives(
    gradient: Floats, hessian: Floats, direction: Floats, n_rows: int, start: int, stop: int
) -> tuple[float, float]:
    """Return the first and second derivatives along `direction`, of the rows from `start` to `stop` of `n_rows`."""
    first_sums = second_sums = splat(0.0)
    is_softmax = len(direction) > n_rows
    vector_stop = start if is_softmax else stop - (stop - start) % VECTOR_WIDTH
    for row in range(start, vector_stop, VECTOR_WIDTH):
        changes = load(direction, row)
        first_sums = multiply_add(changes, load(gradient, row), first_sums)
        second_sums = multiply_add(changes * load(hessian, row), changes, second_sums)
    first = reduce_sum(first_sums)
    second = reduce_sum(second_sums)
    for row in range(vector_stop, stop):
        hessian_sum = 1e-300
        weighted_change = 0.0
        for index in range(row, len(direction), n_rows):
            first += gradient[index] * direction[index]
            second += hessian[index] * direction[index] * direction[index]
            hessian_sum += hessian[index]
            weighted_change += hessian[index] * direction[index]
        if is_softmax:
            second -= weighted_change * weighted_change / hessian_sum
    return first, second


@dataclass(slots=True)
class _RiskArrays:
    """The inputs and outputs of `_evaluate_blocks`, for some rows. The last three have `stride` between outputs."""

    stride: int
    y: Floats
    row_weights: Floats
    offsets: Floats  # empty if there are none
    raw_prediction: Floats
    gradient: Floats
    hessian: Floats


@dataclass(frozen=True, kw_only=True)
class PointwiseRisk(EmpiricalRisk):
    """The weighted sum of the loss `loss_id` over every process's rows. The squared error is halved."""

    loss_id: int
    y: Floats
    row_weights: Floats
    offsets: Floats | None = None  # added to the last output; the squared error has them subtracted from `y` instead
    power: float = 0.0  # of a Tweedie loss

    def take_rows(self, rows: Array, row_weights: Floats) -> Self:
        """Return the risk of `rows` alone, each with its item of `row_weights`."""
        offsets = None if self.offsets is None else self.offsets[rows]
        return replace(self, y=self.y[rows], row_weights=row_weights, offsets=offsets)

    @override
    def _evaluate_rows(self, rows: slice, raw_prediction: Floats, gradient: Floats, hessian: Floats) -> float:
        if self.loss_id != SQUARED_ERROR:
            return self._evaluate_loss(rows, raw_prediction, gradient, hessian, adds_offsets=True)
        errors = raw_prediction - self.y[rows]
        hessian[:] = self.row_weights[rows]
        np.multiply(errors, hessian, out=gradient)
        return float(gradient @ errors) / 2

    def _evaluate_loss(
        self, rows: slice, raw_prediction: Floats, gradient: Floats, hessian: Floats, adds_offsets: bool
    ) -> float:
        """Do the work of `_evaluate_rows` with the kernels of `losses.py`, adding any offsets if `adds_offsets`."""
        offsets = self.offsets[rows] if adds_offsets and self.offsets is not None else _EMPTY_FLOATS
        y = self.y[rows]
        arrays = _RiskArrays(len(self.y), y, self.row_weights[rows], offsets, raw_prediction, gradient, hessian)
        return _evaluate_blocks(self._allocate_block(len(y)), arrays)

    def _allocate_block(self, row_count: int) -> LossState:
        """Return the scratch buffers in which one thread evaluates `row_count` rows, a block at a time."""
        block_row_count = min(max(_BLOCK_SIZE // self.n_outputs, _MIN_BLOCK_ROW_COUNT), row_count)
        stride = (block_row_count // VECTOR_WIDTH + 1) * VECTOR_WIDTH
        raw_prediction, negative_gradient, hessian = np.zeros((3, stride * self.n_outputs))
        return LossState(
            kind=self.loss_id,
            quantiles=np.zeros(self.n_outputs),
            power=self.power,
            n_outputs=self.n_outputs,
            stride=stride,
            y_true=np.zeros(stride),
            raw_prediction=raw_prediction,
            loss=np.zeros(stride),
            negative_gradient=negative_gradient,
            hessian=hessian,
        )


@kernel
def _evaluate_blocks(block: LossState, arrays: _RiskArrays) -> float:
    """Return the weighted loss of the rows of `arrays`.

    It writes `arrays.gradient` and `arrays.hessian`, and uses `block` as scratch space.
    """
    value = 0.0
    n_rows = arrays.stride
    stride = block.stride
    for block_start in range(0, len(arrays.y), stride):
        size = min(stride, len(arrays.y) - block_start)
        row_weights = arrays.row_weights[block_start:]
        y_true = block.y_true
        copy_items(arrays.y[block_start : block_start + size], y_true)
        for output in range(block.n_outputs):
            offset = output * n_rows + block_start
            copy_items(arrays.raw_prediction[offset : offset + size], block.raw_prediction[output * stride :])
        if len(arrays.offsets):
            last_output = block.raw_prediction[(block.n_outputs - 1) * stride :]
            add_scaled_vector(arrays.offsets[block_start : block_start + size], 1.0, last_output)
        update_derivatives(block)
        value += compute_dot_product(block.loss[:size], row_weights)

        for output in range(block.n_outputs):
            negative_gradient = block.negative_gradient[output * stride :]
            unweighted_hessian = block.hessian[output * stride :]
            gradient = arrays.gradient[output * n_rows + block_start :]
            hessian = arrays.hessian[output * n_rows + block_start :]
            for row in range(size):
                gradient[row] = -row_weights[row] * negative_gradient[row]
                # Under softmax, the class indicator minus the negative gradient is the probability.
                hessian[row] = row_weights[row] * (
                    (y_true[row] == output) - negative_gradient[row]
                    if block.kind == SOFTMAX
                    else unweighted_hessian[row]
                )
    return value
