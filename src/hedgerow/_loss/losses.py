"""The built-in losses. For a raw prediction F, each gives a row's loss, negative gradient and hessian.

    loss          per row                     negative gradient   hessian
    squared       r^2, with r = y - F         r                   1
    absolute      |r|                         1 or -1             1
    Huber         r^2 / 2, or d (|r| - d/2)   r, clipped to d     1
    quantile q    q r, or (q - 1) r           q, or q - 1         1
    Poisson       exp(F) - y F                y - exp(F)          exp(F)
    gamma         y exp(-F) + F               y exp(-F) - 1       1
    Tweedie p     a / (p - 1) + b / (2 - p)   a - b               b
    log loss      -ln p_y, p = sigmoid(F)     y - p               p (1 - p)
    exponential   exp(-s F), s = 2y - 1       s exp(-s F)         exp(-s F)
    softmax       -ln p_y, p = softmax(F)     [y = k] - p_k       p_k (1 - p_k)

The squared error is twice the loss whose derivatives are given, so that its mean is the mean squared error. For
Tweedie, a = y exp((1 - p) F) and b = exp((2 - p) F). Its hessian and gamma's are the expected ones, at y = exp(F). The
second derivative itself is that hessian plus (p - 1) times the negative gradient, where gamma has p = 2.

To add a loss, call `_register_loss` and add a branch to `_evaluate_pointwise_loss`. Other modules do not test which
loss they have. Python code reads the traits in its `LossSpec`, and kernels call the functions that take a
`LossState`. A loss that Python evaluates implements `objective.Objective`.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hedgerow._jit.decorators import inline, subroutine
from hedgerow._jit.simd import VECTOR_WIDTH, Vector, load, splat, store, where
from hedgerow._jit.simd_math import exp, log
from hedgerow._jit.typing import Floats
from hedgerow._loss.links import HALF_LOGIT, IDENTITY, LOG, LOGIT, MULTINOMIAL_LOGIT, SORTED_IDENTITY, LinkFunction
from hedgerow._parallel.communicator import Communicator
from hedgerow._parallel.reductions import compute_exact_mean, compute_group_sums, compute_weighted_quantile

# Without these limits a leaf's value would be unbounded as its hessian vanishes. Both apply after the learning rate.
_MAX_NEWTON_STEP = 5.0
_MAX_LOG_RATIO = 19.0
_MAX_EXPONENT = 300.0

# The rules for a booster's leaf values. `step` is the leaf's sum of negative gradients over its sum of hessians.
MEAN_LEAF = 0  # step
NEWTON_LEAF = 1  # step, clipped
LOG_RATIO_LEAF = 2  # ln(1 + rate * step) / rate, for a loss whose negative gradient is hessian * (y / exp(F) - 1)
MEDIAN_LEAF = 3  # the median residual, plus a step from there if the loss has an adaptive delta
QUANTILE_LEAF = 4  # the quantile q of the residuals


@dataclass(frozen=True, kw_only=True)
class LossSpec:
    """The traits of a loss, which are all that Python code may depend on."""

    kind: int  # its index in LOSS_SPECS
    name: str  # in the `loss` parameter, and in model files
    link: LinkFunction
    leaf_rule: int
    power: float = 0.0  # under a log link, the variance of y is proportional to this power of its mean
    is_built_in: bool = True  # otherwise an `Objective` gives the derivatives
    has_loss_values: bool = True  # otherwise only the derivatives are known
    constant_hessian: bool = False  # a sum of hessians is then a row count
    gradient_scales_with_y: bool = False  # an outlier may then need wider integer sums
    is_nonsmooth: bool = False  # the gradient jumps where the residual is zero
    has_adaptive_delta: bool = False  # the gradient is clipped to a quantile of |residual|, found anew in each round

    @property
    def has_quantile_leaves(self) -> bool:
        """Whether a leaf's value starts from a quantile of its residuals."""
        return self.leaf_rule in (MEDIAN_LEAF, QUANTILE_LEAF)

    @property
    def predicts_quantile(self) -> bool:
        """Whether the model predicts the quantile that the user asked for."""
        return self.leaf_rule == QUANTILE_LEAF

    @property
    def preserves_total(self) -> bool:
        """Whether the predictions for the training rows should sum to their observed total."""
        return self.leaf_rule == LOG_RATIO_LEAF

    def count_outputs(self, n_classes: int) -> int:
        """Return the number of raw predictions that a row has, given `n_classes`, which is 0 in regression."""
        return n_classes if self.link.is_multiclass else 1


LOSS_SPECS: list[LossSpec] = []


def _register_loss(name: str, link: LinkFunction, leaf_rule: int, **traits: Any) -> int:
    """Add a `LossSpec`, and return its kind. Kernels branch on that at run time, so all losses share a compilation."""
    kind = len(LOSS_SPECS)
    LOSS_SPECS.append(LossSpec(kind=kind, name=name, link=link, leaf_rule=leaf_rule, **traits))
    return kind


SQUARED_ERROR = _register_loss("squared_error", IDENTITY, MEAN_LEAF, constant_hessian=True, gradient_scales_with_y=True)
ABSOLUTE_ERROR = _register_loss("absolute_error", IDENTITY, MEDIAN_LEAF, constant_hessian=True, is_nonsmooth=True)
HUBER = _register_loss("huber", IDENTITY, MEDIAN_LEAF, constant_hessian=True, has_adaptive_delta=True)
QUANTILE = _register_loss("quantile", SORTED_IDENTITY, QUANTILE_LEAF, constant_hessian=True, is_nonsmooth=True)
POISSON = _register_loss("poisson", LOG, LOG_RATIO_LEAF, power=1.0, gradient_scales_with_y=True)
LOG_LOSS = _register_loss("log_loss", LOGIT, NEWTON_LEAF)
EXPONENTIAL = _register_loss("exponential", HALF_LOGIT, NEWTON_LEAF)
SOFTMAX = _register_loss("softmax", MULTINOMIAL_LOGIT, NEWTON_LEAF)
GAMMA = _register_loss("gamma", LOG, LOG_RATIO_LEAF, power=2.0, constant_hessian=True, gradient_scales_with_y=True)
TWEEDIE = _register_loss("tweedie", LOG, LOG_RATIO_LEAF, power=1.5, gradient_scales_with_y=True)
_CUSTOM_TRAITS = {"is_built_in": False, "has_loss_values": False}
CUSTOM_REGRESSION = _register_loss("custom", IDENTITY, MEAN_LEAF, **_CUSTOM_TRAITS, gradient_scales_with_y=True)
CUSTOM_BINARY = _register_loss("custom_binary", LOGIT, NEWTON_LEAF, **_CUSTOM_TRAITS)
CUSTOM_MULTICLASS = _register_loss("custom_multiclass", MULTINOMIAL_LOGIT, NEWTON_LEAF, **_CUSTOM_TRAITS)
LAMBDARANK = _register_loss("lambdarank", IDENTITY, NEWTON_LEAF, is_built_in=False)

LOSS_IDS = {spec.name: spec.kind for spec in LOSS_SPECS}
# The values of the estimators' `loss` parameter, and the loss that each selects.
_SCALAR_LOSSES = [spec for spec in LOSS_SPECS if spec.is_built_in and not spec.link.is_multiclass]
REGRESSION_LOSSES = {spec.name: spec for spec in _SCALAR_LOSSES if not spec.link.is_for_classes}
BINARY_LOSSES = {spec.name: spec for spec in _SCALAR_LOSSES if spec.link.is_for_classes}
MULTICLASS_LOSSES = {"log_loss": LOSS_SPECS[SOFTMAX]}


def select_tweedie_loss(power: float) -> LossSpec:
    """Return the log-link loss of `power`. At 1 and 2 Tweedie's formula is singular, and its limits are used."""
    kind = {1.0: POISSON, 2.0: GAMMA}.get(power, TWEEDIE)
    return replace(LOSS_SPECS[kind], power=float(power))


def count_target_arrays(spec: LossSpec, n_outputs: int) -> int:
    """Return how many arrays of rows `LossState.y_true` has. Several quantiles each have a copy of the target."""
    return 1 if spec.link.is_for_classes else n_outputs


@dataclass(slots=True, kw_only=True)
class LossState:
    """A loss and the rows that a kernel evaluates it on.

    `loss` has `stride` items, and so has `y_true` if it holds class indices. The other arrays have that many for each
    output in turn. `stride` is a multiple of VECTOR_WIDTH, and the items after the last row are padding.
    """

    kind: int
    # These two are copied from the LossSpec. Only boosting reads them.
    leaf_rule: int = NEWTON_LEAF
    has_adaptive_delta: bool = False
    quantiles: Floats  # for each output: of the quantile loss, or of the |residual| that gives an adaptive delta
    power: float = 0.0  # Tweedie's
    delta: float = 0.0  # Huber's d; it stays 0 unless the loss has an adaptive delta
    ignores_exact_fits: bool = False  # whether a row with zero loss has zero gradient, under a nonsmooth loss
    n_outputs: int
    stride: int
    y_true: Floats  # values, or class indices
    raw_prediction: Floats
    loss: Floats
    negative_gradient: Floats
    hessian: Floats

    @classmethod
    def allocate(
        cls,
        spec: LossSpec,
        quantiles: ArrayLike,
        y_true: Floats,
        raw_prediction: Floats,
        loss_buffer: Floats,
        ignores_exact_fits: bool = False,
    ) -> Self:
        """Return the state of `spec` on the padded `y_true` and `raw_prediction`. Row losses go to `loss_buffer`."""
        n_outputs = len(raw_prediction) // len(loss_buffer)
        return cls(
            kind=spec.kind,
            leaf_rule=spec.leaf_rule,
            has_adaptive_delta=spec.has_adaptive_delta,
            quantiles=np.full(n_outputs, quantiles, np.float64),
            power=spec.power,
            ignores_exact_fits=ignores_exact_fits,
            n_outputs=n_outputs,
            stride=len(loss_buffer),
            y_true=y_true,
            raw_prediction=raw_prediction,
            loss=loss_buffer,
            negative_gradient=np.zeros(len(raw_prediction)),
            hessian=np.zeros(len(raw_prediction)),
        )


@subroutine
def update_derivatives(state: LossState) -> None:
    """Write the `loss`, `negative_gradient` and `hessian` of `state` for its current `raw_prediction`."""
    if state.kind == SOFTMAX:
        _update_softmax_derivatives(state)
    elif state.kind == LOG_LOSS:  # a constant removes the other losses from the loop
        _update_pointwise_derivatives(state, LOG_LOSS)
    else:
        _update_pointwise_derivatives(state, state.kind)


@inline
def _update_pointwise_derivatives(state: LossState, kind: int) -> None:
    """Do `update_derivatives` for the loss `kind`, which treats each output separately."""
    ignores_exact_fits = state.ignores_exact_fits and kind != LOG_LOSS
    delta = state.delta
    output_weight = 1 / state.n_outputs  # a row's loss is the mean over its outputs
    for output in range(state.n_outputs):
        shape = state.power if kind == TWEEDIE else state.quantiles[output]
        for row in range(0, state.stride, VECTOR_WIDTH):
            index = output * state.stride + row
            y = load(state.y_true, index)
            raw_prediction = load(state.raw_prediction, index)
            loss, negative_gradient, hessian = _evaluate_pointwise_loss(kind, y, raw_prediction, shape, delta)
            if ignores_exact_fits:
                negative_gradient = where(loss == 0.0, 0.0, negative_gradient)
            loss *= output_weight
            store(state.loss, row, loss + load(state.loss, row) if output else loss)
            store(state.negative_gradient, index, negative_gradient)
            store(state.hessian, index, hessian)


@inline
def _evaluate_pointwise_loss(
    kind: int, y: Vector, raw_prediction: Vector, shape: float, delta: float
) -> tuple[Vector, Vector, Vector]:
    """Return the loss `kind`, its negative gradient and its hessian for a vector of rows.

    `shape` is the quantile or the Tweedie power.
    """
    residual = y - raw_prediction
    ones = splat(1.0)
    if kind == SQUARED_ERROR:
        return residual * residual, residual, ones
    if kind == ABSOLUTE_ERROR:
        return max(residual, 0.0 - residual), where(residual >= 0.0, ones, -1.0), ones
    if kind == QUANTILE:
        negative_gradient = where(residual >= 0.0, ones * shape, shape - 1.0)
        return negative_gradient * residual, negative_gradient, ones
    if kind == HUBER:
        negative_gradient = min(max(residual, -delta), delta)
        return negative_gradient * (residual - 0.5 * negative_gradient), negative_gradient, ones

    # The remaining losses share one call of `exp`, which is long once it is inlined.
    sign = 2.0 * y - 1.0
    margin = sign * raw_prediction
    if kind == POISSON:
        exponent = raw_prediction
    elif kind == GAMMA:
        exponent = 0.0 - raw_prediction
    elif kind == TWEEDIE:
        exponent = (2.0 - shape) * raw_prediction
    elif kind == EXPONENTIAL:
        exponent = 0.0 - margin
    else:
        exponent = min(raw_prediction, 0.0 - raw_prediction)
    exponential = exp(min(max(exponent, -_MAX_EXPONENT), _MAX_EXPONENT))
    if kind == POISSON:
        return exponential - y * raw_prediction, y - exponential, exponential
    if kind == GAMMA:
        return y * exponential + raw_prediction, y * exponential - 1.0, ones
    if kind == TWEEDIE:
        observed = y * exp(min(max((1.0 - shape) * raw_prediction, -_MAX_EXPONENT), _MAX_EXPONENT))
        loss = observed * (1 / (shape - 1)) + exponential * (1 / (2 - shape))
        return loss, observed - exponential, exponential
    if kind == EXPONENTIAL:
        return exponential, sign * exponential, exponential
    max_probability = 1.0 / (1.0 + exponential)  # the larger of p and 1 - p
    min_probability = exponential * max_probability
    loss = log(1.0 + exponential) - min(margin, 0.0)
    return loss, sign * where(margin >= 0.0, min_probability, max_probability), min_probability * max_probability


@inline
def _update_softmax_derivatives(state: LossState) -> None:
    """Do `update_derivatives` for softmax. The exponentials are kept in `negative_gradient` between two passes."""
    raw_prediction = state.raw_prediction
    negative_gradient = state.negative_gradient
    stride = state.stride
    stop = len(raw_prediction)
    for row in range(0, stride, VECTOR_WIDTH):
        y = load(state.y_true, row)
        max_logit = load(raw_prediction, row)
        total = splat(0.0)
        true_logit = splat(0.0)
        for index in range(row, stop, stride):
            max_logit = max(max_logit, load(raw_prediction, index))
        for index in range(row, stop, stride):
            exponential = exp(max(load(raw_prediction, index) - max_logit, -_MAX_EXPONENT))
            store(negative_gradient, index, exponential)
            total += exponential
        inverse_total = 1.0 / total
        for class_index in range(state.n_outputs):
            index = class_index * stride + row
            probability = load(negative_gradient, index) * inverse_total
            is_true_class = y == class_index
            true_logit = where(is_true_class, load(raw_prediction, index), true_logit)
            store(negative_gradient, index, where(is_true_class, 1.0 - probability, 0.0 - probability))
            store(state.hessian, index, probability * (1.0 - probability))
        store(state.loss, row, log(total) + (max_logit - true_logit))


@inline
def get_leaf_quantile(state: LossState, output: int) -> float:
    """Return the quantile of a leaf's residuals that its value for `output` starts from, or 0 for none."""
    if state.leaf_rule == QUANTILE_LEAF:
        return state.quantiles[output]
    return 0.5 if state.leaf_rule == MEDIAN_LEAF else 0.0


@inline
def center_gradient(state: LossState, index: int, center: float) -> None:
    """Write the negative gradient at `index` after its raw prediction has moved by `center`, a residual quantile.

    It is zero unless the loss has an adaptive delta, because the quantile already minimizes the other losses.
    """
    residual = state.y_true[index] - state.raw_prediction[index]
    state.negative_gradient[index] = min(max(residual - center, -state.delta), state.delta)


@inline
def compute_leaf_value(state: LossState, center: float, step: float, learning_rate: float) -> float:
    """Return a leaf's value before `learning_rate` is applied.

    `center` is the quantile that `get_leaf_quantile` asks for, or 0. `step` is the Newton step from there.
    """
    if state.leaf_rule == LOG_RATIO_LEAF:
        # The leaf's predicted total moves a fraction `learning_rate` of the way to its observed total, so the sum over
        # all leaves is preserved. Shrinking the logarithm would lower that sum in every round, as ln is concave.
        log_ratio = math.log1p(max(learning_rate * step, -1.0))
        return min(max(log_ratio, -_MAX_LOG_RATIO), _MAX_LOG_RATIO) / max(learning_rate, 1e-100)
    if state.leaf_rule != NEWTON_LEAF:
        return center + step
    if state.kind == SOFTMAX:
        step *= (state.n_outputs - 1) / state.n_outputs
    max_step = _MAX_NEWTON_STEP / max(learning_rate, 1e-100)
    return min(max(step, -max_step), max_step)


def compute_baseline_prediction(
    kind: int, quantile: float, y: Floats, weights: Floats, n_outputs: int, communicator: Communicator
) -> Floats:
    """Return the best constant raw prediction of each output under the loss `kind`.

    It predicts the `quantile`, the median or the mean of `y`, or the class frequencies.
    """
    spec = LOSS_SPECS[kind]
    if spec.has_quantile_leaves:
        leaf_quantile = quantile if spec.predicts_quantile else 0.5
        return np.array([compute_weighted_quantile(y, weights, leaf_quantile, communicator)])
    if not spec.link.is_for_classes:
        return spec.link.apply(np.array([[compute_exact_mean(y, weights, communicator)]]))[0]
    class_totals = compute_group_sums(weights, y, max(2, n_outputs), communicator)
    return spec.link.apply(class_totals[None] / class_totals.sum())[0]


def apply_inverse_link(kind: int, raw_prediction: Floats) -> Floats:
    """Return the values or class probabilities that `raw_prediction` stands for under the loss `kind`."""
    return LOSS_SPECS[kind].link.apply_inverse(raw_prediction)
