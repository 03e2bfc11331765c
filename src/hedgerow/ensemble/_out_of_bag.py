"""The attributes and diagnostics that forests and bagging derive from the rows that each member never drew."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.dataset import Dataset
from hedgerow._table.summary import Summary
from hedgerow._table.tables import Table
from hedgerow.ensemble._members import MemberInput, predict_member
from hedgerow.ensemble._permutation_importance import compute_loss_increases, compute_row_losses
from hedgerow.ensemble._resampled_model import OutOfBagEstimate, ResampledModel
from hedgerow.ensemble._sampling import compute_checksum, list_member_draws, supports_out_of_bag


class OutOfBagMixin(Estimator):
    """The methods of an estimator whose fitted model is a `ResampledModel`."""

    voting: str  # only in classifiers
    n_jobs: int | None

    @property
    def _is_hard_voting(self) -> bool:
        return getattr(self, "voting", "soft") == "hard"

    @property
    def _model(self) -> Any:
        """The fitted model under the current `voting`, which may be changed after the fit."""
        model: ResampledModel = super()._model
        if "voting" in self._parameter_constraints:
            self._parameter_constraints["voting"].check(self.voting, "voting", type(self).__name__)
        return model if model.is_hard_voting == self._is_hard_voting else model.with_other_voting

    @property
    def oob_score_(self) -> float:
        """The accuracy or R² of the out-of-bag predictions, or the value of a callable `oob_score`."""
        return self._get_oob_estimate().score

    @property
    def estimators_samples_(self) -> list[Array]:
        """The row indices that each member drew, with repeats."""
        samplings = self._model.samplings
        if not samplings:
            raise AttributeError(
                "The members' samples are unknown: estimators_ was edited, or they were drawn on a cluster."
            )
        return [
            np.repeat(np.arange(sampling.n_rows, dtype=np.int32), sampling.draw_counts(seed).astype(np.intp))
            for sampling, seed in list_member_draws(samplings)
        ]

    def oob_curve(self, X: Any, y: Any, sample_weight: Any = None) -> Summary:
        """Return the out-of-bag ``error`` rate, or mean squared error, as members are added.

        `X`, `y` and `sample_weight` must be the training set. ``n_rows`` counts the rows that have an estimate so far.
        """
        dataset = self._read_out_of_bag_rows(X, y, sample_weight)
        errors = []
        row_counts = []
        for values in _compute_staged_estimates(self._model, self._read_member_input(X, dataset.table)):
            weights = np.where(np.isnan(values[:, 0]), 0.0, dataset.weights)
            losses = np.nan_to_num(compute_row_losses(values, dataset.y, bool(dataset.classes)))
            errors.append(losses @ weights / (weights.sum() or np.nan))
            row_counts.append(np.count_nonzero(weights))
        return Summary(n_estimators=np.arange(1, len(errors) + 1), error=np.array(errors), n_rows=np.array(row_counts))

    def oob_importances(self, X: Any, y: Any, sample_weight: Any = None) -> Summary:
        """Return each column's permutation importance on the members' out-of-bag rows (Breiman, 2001).

        `X`, `y` and `sample_weight` must be the training set. ``importance`` is the mean over the members of the
        increase in error rate or in mean squared error, and ``standard_error`` is that of the mean.
        """
        dataset = self._read_out_of_bag_rows(X, y, sample_weight)
        model = self._model
        increases = compute_loss_increases(model, dataset, self._read_member_input(X, dataset.table), self.n_jobs)
        if len(increases) < 2:
            raise ValueError("oob_importances needs at least two members that have an out-of-bag row.")
        return Summary(
            column=model.schema.inputs.labels.copy(),
            importance=increases.mean(axis=0),
            standard_error=increases.std(axis=0, ddof=1) / np.sqrt(len(increases)),
        )

    def _get_oob_estimate(self) -> OutOfBagEstimate:
        """Return the estimate for the current `voting`, or raise an AttributeError that says why there is none."""
        model: ResampledModel = self._model
        if model.oob_estimate is not None:
            return model.oob_estimate
        if model.alternate_oob_estimate is not None:
            raise AttributeError(
                f"This model's file holds no out-of-bag estimates for voting={self.voting!r}. Restore the previous "
                "value of voting, or fit again."
            )
        raise AttributeError("Out-of-bag estimates need a fit with oob_score=True.")

    def _try_predict_out_of_bag(self, X: Any, y: Any) -> Floats | None:
        """Return each row's mean out-of-bag value, or None unless `X` and `y` are the resampled training set."""
        try:
            dataset = self._read_out_of_bag_rows(X, y, None)
        except ValueError:
            return None
        model: ResampledModel = self._model
        if model.oob_estimate is not None:
            return model.oob_estimate.values
        return deque(_compute_staged_estimates(model, self._read_member_input(X, dataset.table)), maxlen=1)[0]

    def _read_member_input(self, X: Any, table: Table | None = None) -> MemberInput:
        """Return `X` in the form that the fitted members take. `table` is `X` encoded, if that has been done."""
        return MemberInput(table or self._encode_features(X))

    def _read_sampled_rows(self, X: Any, y: Any, sample_weight: Any) -> Dataset:
        """Return the dataset, without class weights, or raise a ValueError if the members were not drawn from it."""
        model: ResampledModel = self._model
        dataset = self._encode_dataset(X, y, sample_weight, previous_model=model)
        fitted_tables = {(sampling.n_rows, sampling.rows_checksum) for sampling in model.samplings}
        if fitted_tables != {(dataset.row_count, compute_checksum(dataset))}:
            raise ValueError("X and y must be the training rows that every member was drawn from, in the same order.")
        if dataset.output_count > 1:
            raise ValueError(f"This method needs one output, but y has {dataset.output_count}.")
        training = self._restore_out_of_fold_values(dataset, X)
        if training is None:
            raise ValueError(
                "The text or linear scores that the members were fitted to cannot be reproduced. X, y, sample_weight "
                "and class_weight must be those of the first fit."
            )
        return training.with_weights(training.sample_weight)

    def _read_out_of_bag_rows(self, X: Any, y: Any, sample_weight: Any) -> Dataset:
        """Like `_read_sampled_rows`, but also require that every member left some rows out."""
        dataset = self._read_sampled_rows(X, y, sample_weight)
        if not supports_out_of_bag(self._model.samplings):
            raise ValueError(
                "No row is out of bag, as every member was fitted to all of them. Fit with bootstrap=True."
            )
        return dataset


def _compute_staged_estimates(model: ResampledModel, inputs: MemberInput) -> Iterator[Floats]:
    """Yield, after each member, every row's mean over the members so far that never drew it, or NaN.

    `inputs` are the training rows. The same array is updated and yielded each time.
    """
    means = None
    voter_counts = np.zeros((inputs.row_count, 1))
    draws = list_member_draws(model.samplings)
    for (member, columns), (sampling, seed) in zip(model.list_members(), draws, strict=True):
        rows = np.flatnonzero(sampling.draw_counts(seed) == 0)
        values = predict_member(member, columns, inputs.take_out_of_bag_rows(rows), model.classes, model.is_hard_voting)
        if means is None:
            sums = np.zeros((inputs.row_count, values.shape[1]))
            means = np.full(sums.shape, np.nan)
        sums[rows] += values
        voter_counts[rows] += 1
        means[rows] = sums[rows] / voter_counts[rows]
        yield means
