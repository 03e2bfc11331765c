"""The losses by which counts, amounts and quantiles are evaluated, and the constants that minimize them."""

import numpy as np
import scipy

from hedgerow._jit.typing import Floats


def is_in_deviance_domain(y_true: Floats, y_pred: Floats, power: float) -> bool:
    """Return whether the Tweedie deviance of `power` is finite for every item of `y_true` and `y_pred`."""
    has_valid_targets = power < 1 or (y_true > 0 if power >= 2 else y_true >= 0).all()
    return bool(has_valid_targets and (power == 0 or (y_pred > 0).all()))


def compute_deviances(y_true: Floats, y_pred: Floats, power: float) -> Floats:
    """Return each row's Tweedie deviance of `power`: twice its loss, less that of a perfect prediction."""
    if power == 0:
        return (y_true - y_pred) ** 2
    if power == 1:
        return 2 * scipy.special.kl_div(y_true, y_pred)
    if power == 2:
        return 2 * (np.log(y_pred / y_true) + y_true / y_pred - 1)
    perfect_term = np.maximum(y_true, 0) ** (2 - power) / ((1 - power) * (2 - power))
    return 2 * (perfect_term - y_true * y_pred ** (1 - power) / (1 - power) + y_pred ** (2 - power) / (2 - power))


def compute_best_rate(y_true: Floats, exposures: Floats, weights: Floats, power: float) -> float:
    """Return the r for which r times `exposures` has the lowest Tweedie deviance of `power`, under `weights`."""
    return float(np.average(y_true / exposures, weights=weights * exposures ** (2 - power)))


def compute_pinball_losses(y_true: Floats, y_pred: Floats, quantiles: tuple[float, ...]) -> Floats:
    """Return each row's mean pinball loss over `quantiles`, for each of which `y_pred` has a column."""
    residuals = y_true[:, None] - y_pred.reshape(len(y_true), -1)
    return (residuals * (np.array(quantiles) - (residuals < 0))).mean(axis=1)
