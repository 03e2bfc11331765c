"""The members of an automatic fit: boosters that differ in their derived features and in how they split."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hedgerow._boosting.parameters import is_additive
from hedgerow._boosting.scored_rows import ScoredRows
from hedgerow._boosting.training import BoostingTrainer
from hedgerow._boosting.trials import BoostingTrial, has_user_tree_size, list_candidates
from hedgerow._features.sample import FeatureSample
from hedgerow._features.stage import (
    FittedFeature,
    append_features,
    append_features_to_new_rows,
    get_final_feature,
    make_multi_column_features,
    may_derive_features,
    resolve_kinds,
)
from hedgerow._table.expressions import ALL_KINDS, SINGLE_COLUMN_KINDS
from hedgerow.tree._parameters import make_tree_feature_options

_PAIRS = frozenset({"arithmetic", "category_pairs"})
_LINEAR = frozenset({"linear"})


@dataclass(frozen=True)
class MemberSpec:
    """How a member differs from the first one, which has only calendar and text features."""

    kinds: frozenset[str] = frozenset()
    has_random_thresholds: bool = False
    params: Mapping[str, Any] = field(default_factory=dict)  # for those that the user has left at "auto"


@dataclass(frozen=True)
class Preset:
    other_members: tuple[MemberSpec, ...]
    target_round_count: int  # of all the members together
    searches_member_tree_sizes: bool = False  # otherwise they all have the first member's


# A node that sees every column finds a strong interaction at once, which sampled columns would only approximate.
_GREEDY_PARAMS = {"max_features": 1.0, "max_depth": None, "max_leaf_nodes": 31}
_BALANCED_MEMBERS = (
    MemberSpec(_PAIRS),
    MemberSpec(_LINEAR, has_random_thresholds=True),
    MemberSpec(params=_GREEDY_PARAMS),
)
_FURTHER_MEMBERS = (
    MemberSpec(_LINEAR),
    MemberSpec(has_random_thresholds=True, params={"max_features": 1.0}),
    MemberSpec(_PAIRS | _LINEAR, params={"max_features": 0.25, "subsample": 0.6}),
    MemberSpec(_PAIRS, has_random_thresholds=True),
)
PRESETS = {
    "fast": Preset((), 700),
    "balanced": Preset(_BALANCED_MEMBERS, 1400),
    "best": Preset(_BALANCED_MEMBERS + _FURTHER_MEMBERS, 6000, searches_member_tree_sizes=True),
}
# Random thresholds give smooth curves, and large greedy trees find narrow peaks.
_ADDITIVE_MEMBERS = (
    MemberSpec(has_random_thresholds=True, params={"max_leaf_nodes": 4, "max_features": 0.5}),
    MemberSpec(params={"max_leaf_nodes": 12}),
)


def get_preset(estimator_params: Mapping[str, Any]) -> Preset:
    """Return the preset that `estimator_params` select."""
    preset = PRESETS[estimator_params["preset"]]
    if preset.other_members and is_additive(estimator_params):
        return Preset(_ADDITIVE_MEMBERS, preset.target_round_count)
    return preset


def list_member_candidates(first_trial: BoostingTrial, preset: Preset) -> list[list[BoostingTrainer]]:
    """Return the trainers to try for each other member of `preset`. They start from the parameters of `first_trial`."""
    trainer = first_trial.trainer
    training = trainer.data.training
    kinds = resolve_kinds(trainer.estimator_params["derived_features"], ALL_KINDS) - SINGLE_COLUMN_KINDS
    options = make_tree_feature_options(trainer.estimator_params, training, kinds)
    sample = options.make_sample(training)
    features: list[FittedFeature] = []
    if options.allows_interactions and may_derive_features(training, kinds):
        features = _fit_member_features(first_trial, sample, kinds)

    candidates_by_member = []
    trainer_by_kinds: dict[frozenset[str], BoostingTrainer] = {}
    for index, spec in enumerate(preset.other_members, 1):
        if spec.kinds not in trainer_by_kinds:
            member_features = [feature for feature in features if get_final_feature(feature).kind in spec.kinds]
            trainer_by_kinds[spec.kinds] = _add_features(trainer, sample, member_features)
        member = trainer_by_kinds[spec.kinds]
        model = replace(member.initial_model, seed=(trainer.initial_model.seed + index) % 2**31)
        member = replace(member, initial_model=model, has_random_thresholds=spec.has_random_thresholds)
        candidates = list_candidates(member) if preset.searches_member_tree_sizes else [member]
        candidates_by_member.append(_override_defaults(candidates, spec.params))
    return candidates_by_member


def _override_defaults(candidates: list[BoostingTrainer], params: Mapping[str, Any]) -> list[BoostingTrainer]:
    """Return `candidates` with `params`, except where the user has set a parameter or any limit on a tree's size."""
    if "max_leaf_nodes" in params:
        candidates = candidates[:1]
        if has_user_tree_size(candidates[0].estimator_params):
            params = {name: value for name, value in params.items() if name not in ("max_depth", "max_leaf_nodes")}
    return [trainer.with_defaults({**trainer.initial_model.resolved_params, **params}) for trainer in candidates]


def _fit_member_features(trial: BoostingTrial, sample: FeatureSample, kinds: frozenset[str]) -> list[FittedFeature]:
    """Return the features of `kinds` that combine the columns that `trial` used most, and explain its residuals."""
    columns = [column for column in sample.columns if column not in trial.trainer.excluded_columns]
    ranked_columns = sorted(columns, key=lambda column: -trial.importances[column])
    scored_rows = ScoredRows.gather(trial.trainer.booster_params, trial.trainer.data.training, sample.rows)
    derivatives = scored_rows.with_reference(trial.sample_prediction).compute_derivatives(trial.sample_prediction)
    return make_multi_column_features(sample, kinds, ranked_columns, np.ascontiguousarray(-derivatives.gradient.T))


def _add_features(trainer: BoostingTrainer, sample: FeatureSample, features: list[FittedFeature]) -> BoostingTrainer:
    """Return a copy of `trainer` whose datasets also have `features`."""
    data = trainer.data
    training = append_features(data.training, sample, features)
    validation = data.validation and append_features_to_new_rows(data.validation, training.schema)
    return replace(
        trainer,
        data=replace(data, training=training, validation=validation),
        initial_model=replace(trainer.initial_model, schema=training.schema),
    )
