"""Limits the rows of the report's analyses, so that each takes a few seconds whatever the model's size."""

from functools import singledispatch

import numpy as np

from hedgerow._base.fitted_model import FittedModel
from hedgerow.ensemble._blend_model import BlendModel
from hedgerow.ensemble._model import EnsembleModel
from hedgerow.svm._model import KernelModel
from hedgerow.tree._model import FittedTrees

_BUDGET_NANOSECONDS = 3e9
_NANOSECONDS_PER_COLUMN = 20


def choose_row_count(model: FittedModel, pass_count: int, max_row_count: int) -> int:
    """Return how many rows `model` can predict `pass_count` times, between a tenth of `max_row_count` and all of it."""
    row_nanoseconds = _estimate_prediction_nanoseconds(model)
    return int(np.clip(_BUDGET_NANOSECONDS / pass_count / row_nanoseconds, max_row_count // 10, max_row_count))


def _estimate_prediction_nanoseconds(model: FittedModel) -> int:
    """Return the approximate time that `model` takes to read and predict one row."""
    return _estimate_row_nanoseconds(model) + _NANOSECONDS_PER_COLUMN * model.schema.n_columns


@singledispatch
def _estimate_row_nanoseconds(model: FittedModel) -> int:
    """Return the approximate time that `model` takes to predict one row, beyond reading its columns."""
    return 0


@_estimate_row_nanoseconds.register
def _estimate_tree_nanoseconds(model: FittedTrees) -> int:
    return 10 * len(model.trees)


@_estimate_row_nanoseconds.register
def _estimate_ensemble_nanoseconds(model: EnsembleModel) -> int:
    return 30 * len(model.members)


@_estimate_row_nanoseconds.register
def _estimate_blend_nanoseconds(model: BlendModel) -> int:
    return sum(_estimate_prediction_nanoseconds(member._model) for member in model.members)


@_estimate_row_nanoseconds.register
def _estimate_kernel_nanoseconds(model: KernelModel) -> int:
    return 2 * len(model.support)
