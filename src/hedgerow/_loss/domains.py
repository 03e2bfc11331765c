"""Checks that regression targets are in the domain of a loss with a log link."""

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow._parallel.communicator import LOCAL, Communicator


def check_target_sign(
    targets: Floats, power: float, loss: str, communicator: Communicator = LOCAL, name: str = "y"
) -> None:
    """Raise a ValueError if `targets`, of shape (n_outputs, n_rows), are outside the Tweedie family of `power`.

    The message calls the targets `name`, and the family `loss`.
    """
    is_invalid = (targets <= 0 if power >= 2 else targets < 0).any(axis=0)
    if power >= 1 and is_invalid.any():
        [row] = communicator.to_global_rows(np.array([is_invalid.argmax()]))
        sign = "zero or negative" if power >= 2 else "negative"
        advice = " A Tweedie loss with a power below 2 allows zeros." if power >= 2 and targets.min() == 0 else ""
        raise ValueError(f"Some value(s) of {name} are {sign}, first in row {row}, which {loss!r} forbids.{advice}")


def check_tweedie_target(
    targets: Floats, weights: Floats, power: float, loss: str, communicator: Communicator = LOCAL
) -> None:
    """Like `check_target_sign`, and also require that each output of `targets` is positive in a row with `weights`."""
    check_target_sign(targets, power, loss, communicator)
    if not all(communicator.any(output[weights > 0] > 0) for output in targets):
        raise ValueError(f"Sum of y is not positive, which {loss!r} needs. Use 'squared_error'.")
