"""The fit of a forest or a bagging ensemble.

The estimator validates its input and draws every member's seed, which gives a `FitPlan`. The plan fits any subset of
the members and then assembles them, so that a cluster's workers can each fit some.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from hedgerow._jit.typing import Array, Floats, Int64s
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.dataset import Dataset
from hedgerow._utils.param_validation import BOOLEAN, NONE, VERBOSE, require_fraction, require_integer
from hedgerow.ensemble._members import MemberInput
from hedgerow.ensemble._out_of_bag import OutOfBagMixin
from hedgerow.ensemble._resampled_model import OutOfBagEstimate, ResampledModel
from hedgerow.ensemble._sampling import Sampling, draw_seeds, has_unequal_weights, supports_out_of_bag

RESAMPLING_CONSTRAINTS = {
    "bootstrap": BOOLEAN,
    "max_samples": require_integer(1) | require_fraction("(0, inf)") | NONE,
    "verbose": VERBOSE,
    "warm_start": BOOLEAN,
}

type OutOfBagScorer = Callable[[Array, Array], float]


@dataclass(frozen=True, kw_only=True)
class ResampledFitParams:
    """The estimator's parameters that every `FitPlan` reads."""

    is_hard_voting: bool
    oob_score: bool | OutOfBagScorer
    warm_start: bool
    n_jobs: int | None
    verbose: int


@dataclass(frozen=True, eq=False, kw_only=True)
class FitPlan[Model: ResampledModel = Any](ABC):
    """The members that one fit adds to `previous_model`: one for each seed of `sampling`."""

    params: ResampledFitParams
    dataset: Dataset
    inputs: MemberInput  # the rows of `dataset`
    previous_model: Model | None
    sampling: Sampling  # of the new members
    samplings: list[Sampling]  # of all the members
    residual_weights: Floats  # a factor for each row's count in a sample

    def run(self) -> Model:
        """Fit all the members in this process, and return the model."""
        return self.finish(self.fit_members(range(len(self.sampling.seeds)), lambda: None))

    @abstractmethod
    def fit_members(self, indices: Sequence[int], raise_if_cancelled: Callable[[], None]) -> list[Any]:
        """Return the new members with `indices`. `raise_if_cancelled` is called before each."""

    @abstractmethod
    def _build_model(self, members: list[Any]) -> Model:
        """Return the model of the previous members and the new `members`, without out-of-bag estimates."""

    def finish(self, members: list[Any]) -> Model:
        """Return the model, given all the new `members` in order."""
        model = self._build_model(members)
        if not self.params.oob_score:
            return model
        previous_sums = self.previous_model.oob_sums if self.previous_model else None
        sums = model.sum_out_of_bag(self.inputs, previous_sums, self.params.n_jobs)
        if unscored_count := np.count_nonzero(sums.voter_counts == 0):
            warnings.warn(
                f"Some inputs do not have OOB scores: every member drew {unscored_count} row(s), which get NaN and "
                "are excluded from oob_score_. Increase n_estimators.",
                stacklevel=4,
            )
        estimate = self._score_out_of_bag(model, sums.compute_means(model.is_hard_voting))
        alternate_estimate = None
        if sums.votes is not None:
            alternate_estimate = self._score_out_of_bag(model, sums.compute_means(not model.is_hard_voting))
        return replace(
            model,
            oob_estimate=estimate,
            alternate_oob_estimate=alternate_estimate,
            oob_sums=sums if self.params.warm_start else None,
        )

    def _score_out_of_bag(self, model: ResampledModel, values: Floats) -> OutOfBagEstimate:
        """Return the out-of-bag means `values` with their score. Rows whose mean is NaN are excluded."""
        dataset = self.dataset
        is_scored = ~np.isnan(values[:, 0]) & (dataset.sample_weight > 0)
        if not is_scored.any():
            return OutOfBagEstimate(values, np.nan)
        weights = dataset.sample_weight[is_scored]
        y_pred = model.to_predictions(values[is_scored])
        y_true = model.to_labels(list(dataset.targets[:, is_scored])) if model.classes else dataset.targets.T[is_scored]
        y_true = y_true.reshape(y_pred.shape)
        if callable(self.params.oob_score):
            score = self.params.oob_score(y_true, y_pred)
        elif model.classes:
            is_correct = (y_true == y_pred).reshape(len(y_true), -1).all(axis=1)
            score = np.average(is_correct, weights=weights)
        else:
            from sklearn.metrics import r2_score  # slow to import

            score = r2_score(y_true, y_pred, sample_weight=weights)
        return OutOfBagEstimate(values, float(score))


class BaseResampledEnsemble(OutOfBagMixin):
    """The base class of forests and bagging. A subclass builds its `FitPlan` from the steps here, in `_prepare_fit`."""

    n_estimators: int
    max_samples: float | None
    bootstrap: bool
    oob_score: bool | OutOfBagScorer
    warm_start: bool
    random_state: int | np.random.RandomState | None
    verbose: int

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the members.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The training rows, in any form that the members accept.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The class labels or target values.
        sample_weight : array-like of shape (n_samples,), optional
            It sets each row's probability of being drawn or, where rows are not drawn by weight, its weight in a
            member. A row of weight 0 is excluded.
        """
        check_index_alignment(X, y=y, sample_weight=sample_weight)
        self._replace_model(self._prepare_fit(X, y, sample_weight).run())
        return self

    def _prepare_fit(self, X: Any, y: Any, sample_weight: Any, *, is_subsample: bool = False) -> FitPlan:
        """Validate the parameters and the arguments of `fit`, and return the plan.

        If `is_subsample` is true, `X` is a uniform sample already, and is resampled only to apply unequal weights.
        """
        raise NotImplementedError

    def _get_warm_start_model(self) -> Any:
        """Return the fitted model that this fit extends, or None if it starts anew."""
        if not self.warm_start or self._fitted is None:
            return None
        model = self._model
        if self.n_estimators < model.member_count:
            raise ValueError(
                f"n_estimators={self.n_estimators} must be larger or equal to len(estimators_)={model.member_count} "
                "when warm_start==True"
            )
        if self.n_estimators == model.member_count:
            warnings.warn("Warm-start fitting without increasing n_estimators does not fit new trees.", stacklevel=4)
        return model

    def _read_training_set(
        self, X: Any, y: Any, sample_weight: Any, previous_model: ResampledModel | None, is_subsample: bool
    ) -> Dataset:
        """Return the dataset of a fit. A subsample already has the derived features that all the members share."""
        read_dataset = self._encode_dataset if is_subsample else self._read_dataset
        return read_dataset(X, y, sample_weight, previous_model=previous_model)

    def _draw_member_seeds(self) -> Int64s:
        """Return a seed for each member, those of a previous fit included."""
        return draw_seeds(check_random_state(self.random_state), self.n_estimators)

    def _uses_bootstrap(self, weights: Floats, is_subsample: bool) -> bool:
        return bool(self.bootstrap) and (not is_subsample or has_unequal_weights(weights))

    def _combine_samplings(self, previous_model: ResampledModel | None, sampling: Sampling) -> list[Sampling]:
        """Return the samplings of `previous_model` and the new `sampling`, or none if the former are unknown."""
        samplings = [sampling]
        if previous_model is not None:
            samplings = sampling.append_to(previous_model.samplings) if previous_model.samplings else []
        if self.oob_score and not supports_out_of_bag(samplings):
            raise ValueError(
                "oob_score needs every member to leave out some of these same rows. Set bootstrap=True or a smaller "
                "max_samples, and do not use warm_start with other rows."
            )
        return samplings

    def _get_fit_params(self) -> ResampledFitParams:
        return ResampledFitParams(
            is_hard_voting=self._is_hard_voting,
            oob_score=self.oob_score,
            warm_start=self.warm_start,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )
