"""The hyperparameters of a kernel SVM, and the resolution of those that depend on the data: gamma and standardize."""

from dataclasses import dataclass

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow.linear_model._conditioning import condition_matrix
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._encoder import DesignEncoder
from hedgerow.svm._kernel_functions import KERNEL_FUNCTIONS, is_nonlinear
from hedgerow.svm._kernels import KernelCallable, KernelParams

_NEAR_CONSTANT_FRACTION = 0.9  # of a column's weight, at its minimum or at its maximum
_MAX_SCALE_RATIO = 10  # between columns that standardize="auto" leaves unscaled


@dataclass(frozen=True, kw_only=True)
class KernelSvmParams:
    """The validated parameters of `SVC` or `SVR`. A field without a comment is the parameter of that name."""

    kernel_name: str  # a key of KERNEL_FUNCTIONS, "precomputed" or "callable"
    kernel_callable: KernelCallable | None  # set if and only if the name is "callable"
    C: float
    degree: int
    gamma: float | str
    coef0: float
    shrinking: bool
    tol: float
    cache_size: float
    max_iter: int
    standardize: bool | str
    n_jobs: int | None
    verbose: bool
    epsilon: float
    calibration_seed: int | None  # for the folds of Platt scaling, or None for no calibration


def resolve_kernel_params(
    params: KernelSvmParams, encoder: DesignEncoder, matrix: DesignMatrix, sample_weight: Floats
) -> tuple[KernelParams, bool]:
    """Return the kernel that `params` describes for the training `matrix`, and whether it standardizes the columns."""
    name = params.kernel_name
    conditioned = condition_matrix(encoder, matrix, sample_weight)
    means, deviations, center, scale = conditioned.compute_standardization(sample_weight)

    if not isinstance(params.standardize, str):
        is_standardized = bool(params.standardize)
    elif is_nonlinear(name) and isinstance(params.gamma, str) and params.gamma == "scale":
        # gamma="scale" includes the variance of the columns' means, so one column of years would flatten the kernel.
        has_disparate_means = matrix.n_dense_columns > 0 and np.var(means) > _MAX_SCALE_RATIO**2 * np.mean(
            deviations**2
        )
        is_standardized = bool(has_disparate_means) or _has_disparate_ranges(encoder, conditioned.matrix, sample_weight)
    else:
        is_standardized = False

    is_shift_invariant = name == "linear" or (name in KERNEL_FUNCTIONS and KERNEL_FUNCTIONS[name].is_distance_based)
    if not is_standardized:
        conditioned.check_squares_are_representable()
        center = np.zeros(len(means))
        scale = np.ones(len(means))
    elif name == "precomputed":
        raise ValueError("standardize=True cannot be used with kernel='precomputed', which has no features to scale.")
    elif scale.min() < np.finfo(np.float64).tiny:
        term_name = encoder.describe_term(int(scale.argmin()))
        raise ValueError(f"{term_name} has a standard deviation that is too small to invert. Rescale it.")
    elif is_shift_invariant:  # the offset of a sparse timestamp, for example, would make gamma far too small
        has_large_offset = (scale != 1) & (np.abs(means) > _MAX_SCALE_RATIO * deviations)
        center = np.where(has_large_offset, means, center)

    gamma = params.gamma
    if isinstance(gamma, str):
        gamma = _compute_gamma(gamma, (means - center) / scale, deviations / scale)
    if not np.isfinite(deviations).all() or not np.isfinite(gamma):
        raise ValueError("The values in X are too large or too small to square. Rescale them.")

    if is_shift_invariant:  # centering does not change the model, and it reduces the rounding error
        center = means
    if is_standardized:  # a large constant's rounding errors must not outweigh the columns of variance 1
        scale = np.where(conditioned.is_rounded & (center != 0), np.maximum(np.abs(center), 1), scale)
    kernel_params = KernelParams(
        name=name, gamma=float(gamma), degree=int(params.degree), coef0=float(params.coef0), center=center, scale=scale
    )
    return kernel_params, is_standardized


def _compute_gamma(mode: str, means: Floats, deviations: Floats) -> float:
    """Return gamma for `mode`, "scale" or "auto", from the terms' `means` and standard `deviations` after scaling."""
    variance = np.mean(deviations**2) + np.var(means) if mode == "scale" else 1.0
    if variance > 1e-28 * np.mean(means**2):
        return float(1 / (len(means) * variance))
    return 1.0  # all the values are equal, up to rounding


def _has_disparate_ranges(encoder: DesignEncoder, matrix: DesignMatrix, sample_weight: Floats) -> bool:
    """Return whether the widest column of `matrix` has more than `_MAX_SCALE_RATIO` times the range of another.

    An indicator's range is 1. A narrow column that is nearly constant, like a pixel at an image's edge, is ignored.
    """
    if not matrix.n_dense_columns:
        return False
    dense = matrix.dense if sample_weight.all() else matrix.dense[sample_weight > 0]
    weight_fractions = sample_weight[sample_weight > 0] / sample_weight.sum()
    minima = dense.min(axis=0)
    maxima = dense.max(axis=0)
    ranges = maxima.astype(np.float64) - minima
    max_range = ranges.max()
    if (encoder.schema.n_levels[encoder.categorical_columns] > 1).any():
        if max_range > _MAX_SCALE_RATIO:
            return True
        max_range = max(max_range, 1.0)
    for column in np.flatnonzero((ranges > 0) & (ranges * _MAX_SCALE_RATIO < max_range)):
        fraction_at_minimum = weight_fractions @ (dense[:, column] == minima[column])
        fraction_at_maximum = weight_fractions @ (dense[:, column] == maxima[column])
        if max(fraction_at_minimum, fraction_at_maximum) < _NEAR_CONSTANT_FRACTION:
            return True
    return False
