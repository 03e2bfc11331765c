"""Averages boosters as one sum of trees."""

import itertools
from dataclasses import replace

import numpy as np

from hedgerow._boosting.model import ROUND_LOSSES, BoostingModel
from hedgerow._jit.typing import Array, Floats, Records
from hedgerow._table.schema import Schema
from hedgerow.tree._format import LEVEL_ORDER, RaggedArray, Tree


def average_models(models: list[BoostingModel], weights: Floats) -> BoostingModel:
    """Return the model whose raw prediction is the mean of those of `models`, under `weights` that sum to 1.

    The rounds are interleaved, so that each prefix of the result averages members that have come equally far. The
    `models` share their baseline and input columns. The first gives the parameters that the result reports.
    """
    schema, column_maps = _merge_schemas(models)
    orderings, ordering_maps = _merge_orderings(models)
    round_counts = [model.n_rounds for model in models]
    progress = np.concatenate([(np.arange(count) + 0.5) / count for count in round_counts])
    member_by_round = np.repeat(np.arange(len(models)), round_counts)[np.argsort(progress, kind="stable")]

    rounds_by_member = []
    for model, weight, column_map, ordering_map in zip(models, weights, column_maps, ordering_maps, strict=True):
        trees = [_convert_tree(tree, weight, column_map, ordering_map, orderings) for tree in model.trees]
        rounds_by_member.append(itertools.batched(trees, model.trees_per_round, strict=True))
    leader = models[0]
    round_losses = _average_round_losses(models, weights, member_by_round)
    resolved_params = leader.resolved_params
    if len(models) > 1:
        resolved_params = resolved_params | {"learning_rate": float(round_losses["rate"][0])}
    [(tree_parameters, _)] = leader.tree_parameters
    return replace(
        leader,
        schema=schema,
        trees=[tree for member in member_by_round.tolist() for tree in next(rounds_by_member[member])],
        max_features=min(leader.max_features, schema.n_columns),
        round_losses=round_losses,
        rounds_per_trial_round=leader.rounds_per_trial_round * sum(round_counts) / leader.n_rounds,
        resolved_params=resolved_params,
        tree_parameters=[(tree_parameters, sum(round_counts))],
    )


def _merge_schemas(models: list[BoostingModel]) -> tuple[Schema, list[Array]]:
    """Return the schema of the derived features that `models` need, and the new index of each model's columns."""
    inputs = models[0].schema.inputs
    features = {}
    for model in models:
        used_columns = set(np.concatenate([tree.splits["column"] for tree in model.trees]).tolist())
        for column, feature in enumerate(model.schema.derived_features, inputs.n_columns):
            if column in used_columns or not feature.combines_columns:  # all members have the other features
                features[id(feature)] = feature
    column_by_id = {key: column for column, key in enumerate(features, inputs.n_columns)}
    column_maps = [
        np.array([*range(inputs.n_columns), *(column_by_id.get(id(item), 0) for item in model.schema.derived_features)])
        for model in models
    ]
    return inputs.with_derived_features(list(features.values())), column_maps


def _merge_orderings(models: list[BoostingModel]) -> tuple[RaggedArray, list[Array]]:
    """Return the orderings that `models` split on, and the new index of each model's orderings."""
    orderings: list[Array] = []
    ordering_maps = []
    for model in models:
        own_orderings = model.trees[0].orderings
        ordering_map = np.zeros(len(own_orderings), np.int32)
        if len(own_orderings):
            splits = np.concatenate([tree.splits for tree in model.trees])
            used_indices = np.unique(splits["operand"][splits["kind"] == LEVEL_ORDER])
            ordering_map[used_indices] = len(orderings) + np.arange(len(used_indices))
            orderings += [own_orderings[index] for index in used_indices]
        ordering_maps.append(ordering_map)
    return RaggedArray.from_lists(orderings), ordering_maps


def _convert_tree(tree: Tree, weight: float, column_map: Array, ordering_map: Array, orderings: RaggedArray) -> Tree:
    """Return `tree` times `weight`, with the indices that `column_map` and `ordering_map` give, into `orderings`."""
    splits = tree.splits.copy()
    splits["column"] = column_map[splits["column"]]
    splits["gain"] *= weight
    if len(ordering_map):
        is_ordered = splits["kind"] == LEVEL_ORDER
        splits["operand"][is_ordered] = ordering_map[splits["operand"][is_ordered]]
    return replace(tree, splits=splits, values=tree.values * weight, orderings=orderings)


def _average_round_losses(models: list[BoostingModel], weights: Floats, member_by_round: Array) -> Records:
    """Return for each round the mean of the latest losses of `models`. The round is that of `member_by_round`."""
    if len(models) == 1:
        return models[0].round_losses
    losses = np.zeros(len(member_by_round), ROUND_LOSSES)
    total_shrinkage = 0.0
    for member, (model, weight) in enumerate(zip(models, weights, strict=True)):
        is_own = member_by_round == member
        latest = model.round_losses[np.maximum(np.cumsum(is_own) - 1, 0)]
        for name in ("training", "validation", "out_of_bag"):
            losses[name] += weight * latest[name]
        losses["out_of_bag_before"] += weight * np.where(is_own, latest["out_of_bag_before"], latest["out_of_bag"])
        total_shrinkage += weight * model.round_losses["rate"].sum()
    # One booster with as many rounds would need this rate to move as far.
    losses["rate"] = float(f"{total_shrinkage / len(losses):.3g}")
    return losses
