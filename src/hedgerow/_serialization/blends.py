"""Converts a blend to JSON-compatible data and back. The keys are part of the file format.

The members are estimators themselves, so the caller passes the functions that convert those.
"""

from collections.abc import Callable

import numpy as np

from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Array
from hedgerow._serialization.validation import JsonDict, check_finite_array, require
from hedgerow._table.schema import Schema
from hedgerow.ensemble._blend_model import BlendModel


def write_blend_model(model: BlendModel, write_estimator: Callable[..., JsonDict]) -> JsonDict:
    """Return `model` as JSON-compatible data."""
    return {
        "member_names": model.names,
        "members": [write_estimator(member, is_fitted=True) for member in model.members],
        "member_weights": model.weights,
    }


def read_blend_model(
    data: JsonDict, schema: Schema, classes: list[Array], read_estimator: Callable[..., Estimator]
) -> BlendModel:
    """Return the validated model in `data`, whose members must have the input columns of `schema`, and `classes`."""
    members = [read_estimator(member) for member in data["members"]]
    names = list(data["member_names"])
    require(set(map(type, names)) == {str} and len(set(names)) == len(names) == len(members), "a member's name")
    weights = check_finite_array(data["member_weights"], (len(members),), "a member's weight")
    require((weights > 0) & np.isclose(weights.sum(), 1), "a member's weight")
    for member in members:
        inputs = member._model.schema.inputs
        require((inputs.n_columns, inputs.names) == (schema.inputs.n_columns, schema.names), "a member's schema")
        member_classes = member._model.classes
        require(len(member_classes) == len(classes), "a member's number of outputs")
        if classes:
            require(np.array_equal(member_classes[0], classes[0]), "a member's class")
            require(hasattr(member, "predict_proba"), "a member's estimator")
    return BlendModel.from_members(names, members, weights)
