"""Converts bagging and AdaBoost models to JSON-compatible data and back. The keys are part of the file format.

Both kinds of model have the same keys. What only one kind has is under "facts". The members and base estimators are
estimators themselves, so the caller passes the functions that convert those.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Array
from hedgerow._serialization.forests import read_samplings, write_oob_estimate, write_sampling
from hedgerow._serialization.trees import read_tree_model, read_tree_models, write_tree_arrays, write_tree_attributes
from hedgerow._serialization.validation import JsonDict, check_array, check_int, require
from hedgerow._table.schema import Schema
from hedgerow.ensemble._members import Member
from hedgerow.ensemble._model import AdaBoostModel, BaggingModel, EnsembleModel
from hedgerow.ensemble._resampled_model import OutOfBagEstimate
from hedgerow.ensemble._weight_update import WeightUpdate
from hedgerow.tree._base import BaseDecisionTree
from hedgerow.tree._model import TreeModel


def write_ensemble_model(model: EnsembleModel, write_estimator: Callable[..., JsonDict]) -> JsonDict:
    """Return the bagging or AdaBoost `model` as JSON-compatible data."""
    data = {
        "columns": model.columns,
        **write_oob_estimate(None),
        "facts": {},
        "samplings": [],
        "members": [
            write_tree_attributes(member) if isinstance(member, TreeModel) else write_estimator(member, is_fitted=True)
            for member in model.members
        ],
        "earlier_prototypes": [],
        "prototype": write_estimator(model.base_estimator, is_fitted=False),
    }
    if trees := [member.trees[0] for member in model.members if isinstance(member, TreeModel)]:
        data["trees"] = write_tree_arrays(trees)
    if isinstance(model, AdaBoostModel):
        return data | _write_adaboost_keys(model)
    assert isinstance(model, BaggingModel)
    return data | _write_bagging_keys(model, write_estimator)


def _write_bagging_keys(model: BaggingModel, write_estimator: Callable[..., JsonDict]) -> JsonDict:
    alternate_estimate = model.alternate_oob_estimate
    return {
        **write_oob_estimate(model.oob_estimate),
        "facts": {} if alternate_estimate is None else {"alternate_oob": alternate_estimate},
        "samplings": list(map(write_sampling, model.samplings)),
        "earlier_prototypes": [
            [write_estimator(estimator, is_fitted=False), count] for estimator, count in model.previous_base_estimators
        ],
    }


def _write_adaboost_keys(model: AdaBoostModel) -> JsonDict:
    update = model.weight_update
    facts: JsonDict = {
        "errors": model.errors,
        "vote_weights": model.vote_weights,
        "stop_reason": model.stop_reason,
        "rule": {"n_classes": update.n_classes, "rate": update.learning_rate, "shape": update.loss},
    }
    if model.seeds is not None:
        facts["seeds"] = model.seeds
    return {"facts": facts}


def read_ensemble_model(
    data: JsonDict,
    schema: Schema,
    classes: list[Array],
    model_class: type[EnsembleModel],
    read_estimator: Callable[..., Estimator],
) -> EnsembleModel:
    """Return the validated model in `data`. `model_class` is `BaggingModel` or `AdaBoostModel`."""
    base_estimator = read_estimator(data["prototype"], is_fitted=False)
    members: list[Member]
    if not isinstance(base_estimator, BaseDecisionTree):
        members = [read_estimator(member) for member in data["members"]]
    elif "trees" in data:
        members = [*read_tree_models(data["trees"], data["members"], schema, classes)]
    else:  # in format 1 each member has its own arrays
        members = [read_tree_model(member, schema, classes) for member in data["members"]]
    columns = list(data["columns"])
    _check_members(members, columns, schema, classes)
    fields: dict[str, Any] = {
        "schema": schema,
        "classes": classes,
        "base_estimator": base_estimator,
        "members": members,
        "columns": columns,
    }
    if model_class is AdaBoostModel:
        return _read_adaboost_model(dict(data["facts"]), fields)
    return _read_bagging_model(data, fields, read_estimator)


def _check_members(members: list[Member], columns: list[Array], schema: Schema, classes: list[Array]) -> None:
    """Reject `members` unless each has valid `columns`, and all the trees have one value width and no orderings.

    The labels of any other member must be indices of the ensemble's `classes`.
    """
    require(0 < len(members) == len(columns), "the number of members")
    indices = np.concatenate([check_array(member_columns, np.int64, "a column") for member_columns in columns])
    require((indices >= 0) & (indices < schema.inputs.n_columns), "a column")
    for member in members:
        if classes and isinstance(member, Estimator):
            [labels] = member._model.classes
            require(np.isin(labels, np.arange(len(classes[0]))), "a member's class")
    tree_members = [member for member in members if isinstance(member, TreeModel)]
    require(len({member.value_width for member in tree_members}) <= 1, "a member")
    require(not any(len(member.trees[0].orderings) for member in tree_members), "a member")


def _read_bagging_model(
    data: JsonDict, fields: dict[str, Any], read_estimator: Callable[..., Estimator]
) -> BaggingModel:
    """Return the model in `data`, given the `fields` that every `EnsembleModel` has."""
    member_count = len(fields["members"])
    alternate_estimate = dict(data["facts"]).get("alternate_oob")
    return BaggingModel(
        **fields,
        previous_base_estimators=[
            (read_estimator(estimator, is_fitted=False), check_int(count, 0, member_count, "the number of members"))
            for estimator, count in data.get("earlier_prototypes", ())
        ],
        samplings=read_samplings(data, member_count),
        oob_estimate=None if data["oob_values"] is None else OutOfBagEstimate(data["oob_values"], data["oob_score"]),
        alternate_oob_estimate=None if alternate_estimate is None else OutOfBagEstimate(*alternate_estimate),
        is_voting_known=False,
    )


def _read_adaboost_model(facts: JsonDict, fields: dict[str, Any]) -> AdaBoostModel:
    """Return the model with the file's `facts`, given the `fields` that every `EnsembleModel` has."""
    vote_weights = check_array(facts["vote_weights"], np.float64, "a vote weight")
    require(vote_weights.shape == (len(fields["members"]),), "the number of vote weights")
    rule = facts["rule"]
    return AdaBoostModel(
        **fields,
        errors=check_array(facts["errors"], np.float64, "a member's error"),
        vote_weights=vote_weights,
        weight_update=WeightUpdate(n_classes=rule["n_classes"], learning_rate=rule["rate"], loss=rule["shape"]),
        stop_reason=facts["stop_reason"],
        seeds=facts.get("seeds"),
    )
