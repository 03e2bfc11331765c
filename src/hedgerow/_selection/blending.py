"""Blends the families of a comparison from their out-of-fold predictions, without fitting any model."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.base import clone

from hedgerow._analysis.evaluation import MIN_PROBABILITY, Evaluation
from hedgerow._analysis.holdout import FoldFit
from hedgerow._analysis.regression_losses import compute_deviances
from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Floats
from hedgerow._registry import DEVIANCE_POWERS
from hedgerow._selection.cross_validation import CrossValidator, ValidationResult
from hedgerow._selection.results import BLEND_MODEL_NAME
from hedgerow._table.blending import choose_sparse_blend_weights
from hedgerow.ensemble._blend import BaseBlend, BlendClassifier, BlendRegressor
from hedgerow.ensemble._blend_model import BlendModel, compute_weighted_sum, replace_n_jobs

_DEFAULT_FAMILY = "boosting"
_MAX_SEARCH_ROW_COUNT = 30_000
_MIN_PREDICTION = 1e-100


def select_members(
    results: list[ValidationResult], best_family: str, allows_kernel_svm: bool
) -> list[ValidationResult]:
    """Return those `results` whose families a blend may contain.

    A member is one of hedgerow's estimators and, in classification, has probabilities. A family that was sampled would
    be slow to refit, and a kernel SVM has no SQL form, so those are excluded unless they are `best_family`.
    """
    members = []
    for result in results:
        entry = result.entry
        evaluation = result.evaluations[0]
        can_average = isinstance(entry.estimator, Estimator) and (
            evaluation.classes is None or evaluation.has_probabilities
        )
        is_restricted = entry.sample_size is not None or (entry.name == "svm" and not allows_kernel_svm)
        if can_average and (entry.name == best_family or not is_restricted):
            members.append(result)
    return members


@dataclass(frozen=True)
class BlendValidator:
    """Scores a blend of `members` on the folds of `validator`, of which there are at least two."""

    validator: CrossValidator
    members: list[ValidationResult]

    def score_blend(self) -> ValidationResult:
        """Return the blend's result. Its estimator has weights chosen on all the folds, which no score uses."""
        fold_indices = range(len(self.validator.folds))
        fold_weights = [self._choose_weights(self._list_selection_folds(index)) for index in fold_indices]
        evaluations = [self._blend_fold(index, weights) for index, weights in enumerate(fold_weights)]
        final_weights = self._choose_weights(list(fold_indices))
        final_entries = [self.members[index].entry for index in np.flatnonzero(final_weights)]
        entry = replace(
            self.validator.summarize_folds(BLEND_MODEL_NAME, self._make_estimator(final_weights), evaluations),
            fit_seconds=sum(member_entry.fit_seconds for member_entry in final_entries),
            size_bytes=sum(member_entry.size_bytes for member_entry in final_entries),
        )
        return ValidationResult(entry, evaluations, self._assemble_last_fold_fit(fold_weights[-1]))

    def _list_selection_folds(self, fold_index: int) -> list[int]:
        """Return the folds whose test rows choose the weights for `fold_index`. Time folds are in ascending order."""
        if self.validator.dataset.constraints.times is not None:
            return list(range(fold_index))
        return [index for index in range(len(self.validator.folds)) if index != fold_index]

    def _choose_weights(self, fold_indices: list[int]) -> Floats:
        """Return a weight for each member, chosen on the test rows of `fold_indices`.

        With no folds, the default family has all the weight. If it is not a member, the weights are equal.
        """
        if not fold_indices:
            is_default = np.array([member.entry.name == _DEFAULT_FAMILY for member in self.members])
            return is_default.astype(np.float64) if is_default.any() else np.full(len(is_default), 1 / len(is_default))
        evaluations = [self.members[0].evaluations[index] for index in fold_indices]
        row_weights = np.concatenate([evaluation.weights for evaluation in evaluations])
        rows = np.random.default_rng(self.validator.seed).permutation(len(row_weights))[:_MAX_SEARCH_ROW_COUNT]
        outcomes = [
            np.concatenate([_compute_outcomes(member.evaluations[index]) for index in fold_indices])[rows]
            for member in self.members
        ]
        y_true = np.concatenate([evaluation.y_true for evaluation in evaluations])[rows]
        return choose_sparse_blend_weights(outcomes, partial(self._compute_losses, y_true), row_weights[rows])

    def _compute_losses(self, y_true: Floats, outcomes: Floats) -> Floats:
        """Return each row's loss from its items of `y_true` and `outcomes`, as `_compute_outcomes` defines those.

        Every classification metric uses the log loss, as a small change of the weights seldom changes a label.
        """
        if self.validator.dataset.classes:
            return -np.log(np.maximum(outcomes, MIN_PROBABILITY))
        if self.validator.metric in DEVIANCE_POWERS:
            assert self.validator.spec.power is not None
            # The search updates a blend by differences, whose rounding errors can make a tiny prediction negative.
            return compute_deviances(y_true, np.maximum(outcomes, _MIN_PREDICTION), self.validator.spec.power)
        residuals = outcomes - y_true
        return np.abs(residuals) if self.validator.metric == "mae" else residuals**2

    def _blend_fold(self, fold_index: int, weights: Floats) -> Evaluation:
        """Return the evaluation of the blend with `weights` on the test rows of `fold_index`."""
        evaluations = [member.evaluations[fold_index] for member in self.members]
        values = [evaluation.y_pred if evaluation.scores is None else evaluation.scores for evaluation in evaluations]
        blended_values = compute_weighted_sum(values, weights)
        if not self.validator.dataset.classes:
            return replace(evaluations[0], y_pred=blended_values)
        return replace(evaluations[0], y_pred=blended_values.argmax(axis=1), scores=blended_values)

    def _make_estimator(self, weights: Floats) -> BaseBlend:
        """Return the unfitted blend of the members that have positive `weights`. It alone holds their `n_jobs`."""
        entries = [self.members[index].entry for index in np.flatnonzero(weights)]
        estimators = [(entry.name, clone(entry.estimator)) for entry in entries]
        for _, estimator in estimators:
            replace_n_jobs(estimator, None)
        blend_class = BlendClassifier if self.validator.dataset.classes else BlendRegressor
        n_jobs = self.validator.shared_params["n_jobs"]
        return blend_class(estimators, weights=weights[weights > 0].tolist(), n_jobs=n_jobs)

    def _assemble_last_fold_fit(self, weights: Floats) -> FoldFit:
        """Return the blend, with `weights`, of the members' models of the last fold."""
        members = [self.members[index] for index in np.flatnonzero(weights)]
        names = [member.entry.name for member in members]
        models = [member.last_fold_fit.model for member in members]
        blend = self._make_estimator(weights)
        blend._replace_model(BlendModel.from_members(names, models, weights[weights > 0]))
        return FoldFit(blend, members[0].last_fold_fit.test_rows)


def _compute_outcomes(evaluation: Evaluation) -> Floats:
    """Return each row's prediction, or the probability of its true class. Both are linear in a blend's weights."""
    if evaluation.scores is None:
        return evaluation.y_pred
    return evaluation.scores[np.arange(evaluation.row_count), evaluation.y_true]
