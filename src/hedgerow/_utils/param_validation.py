"""Constraints on the values of an estimator's parameters."""

import functools
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


class InvalidParameterError(ValueError, TypeError):
    """A parameter has an invalid value or type. It derives from both errors, as scikit-learn's does."""


@dataclass(frozen=True)
class Constraint:
    """A predicate on a parameter's value. ``first | second`` accepts the values that either accepts."""

    accepts: Callable[[Any], bool]
    description: str  # completes "The parameter must be ..."

    def __or__(self, other: Constraint) -> Constraint:
        description = f"{self.description} or {other.description}"
        return Constraint(lambda value: self.accepts(value) or other.accepts(value), description)

    def check(self, value: object, name: str, owner: str) -> None:
        """Raise an InvalidParameterError if `value` is invalid for the parameter `name` of the class `owner`."""
        if not self.accepts(value):
            raise InvalidParameterError(
                f"The {name!r} parameter of {owner} must be {self.description}. Got {value!r} instead."
            )


def is_integer(value: Any) -> bool:
    """Return whether `value` is a Python or NumPy integer, and not a boolean."""
    return _is_subclass(value.__class__, numbers.Integral)


@functools.cache
def _is_subclass(value_class: type, number_class: type) -> bool:
    """Return whether `value_class` is a `number_class` other than bool. Abstract base classes are slow to test."""
    return issubclass(value_class, number_class) and value_class is not bool


def require_integer(minimum: int, maximum: float = math.inf) -> Constraint:
    """Accept an integer from `minimum` to `maximum`, inclusive."""
    description = f"an int of at least {minimum}" if maximum == math.inf else f"an int from {minimum} to {maximum}"
    return Constraint(lambda value: is_integer(value) and minimum <= value <= maximum, description)


def require_number(interval: str) -> Constraint:
    """Accept a real number in `interval`, which is in mathematical notation, such as "(0, 1]"."""
    lower_bound, upper_bound = map(float, interval[1:-1].split(","))
    closed_bounds = []
    if interval.startswith("["):
        closed_bounds.append(lower_bound)
    if interval.endswith("]"):
        closed_bounds.append(upper_bound)

    def is_in_interval(value: Any) -> bool:
        if not _is_subclass(value.__class__, numbers.Real):
            return False
        return lower_bound < float(value) < upper_bound or value in closed_bounds

    return Constraint(is_in_interval, f"a number in {interval}")


def require_fraction(interval: str) -> Constraint:
    """Accept a float in `interval`, for a parameter that interprets an int as a count."""
    number = require_number(interval)
    return Constraint(lambda value: not is_integer(value) and number.accepts(value), f"a float in {interval}")


def require_one_of(*options: str) -> Constraint:
    """Accept one of the strings in `options`."""
    return Constraint(lambda value: isinstance(value, str) and value in options, " or ".join(map(repr, options)))


def require_instance(types: type | tuple[type, ...], description: str) -> Constraint:
    """Accept an instance of `types`."""
    return Constraint(lambda value: isinstance(value, types), description)


NONE = Constraint(lambda value: value is None, "None")
BOOLEAN = require_instance((bool, np.bool_), "True or False")
CALLABLE = Constraint(callable, "a function")
LIST = Constraint(lambda value: hasattr(value, "__len__") and not isinstance(value, str | dict), "a list")
RANDOM_STATE = require_integer(0, 2**32 - 1) | require_instance(np.random.RandomState, "a numpy RandomState") | NONE
N_JOBS = Constraint(lambda value: is_integer(value) and value != 0, "an int other than 0") | NONE
VERBOSE = require_integer(0) | BOOLEAN
COLUMNS = LIST | require_instance(str, "a column name") | NONE
COLUMN = require_instance(str, "a column name") | require_integer(0) | NONE
CLASS_WEIGHT = require_one_of("balanced") | require_instance((dict, list), "a dict or a list of dicts") | NONE
FOLDS = require_integer(2) | Constraint(lambda value: hasattr(value, "get_n_splits"), "a splitter") | LIST
