"""Scores each model family on the same folds, within a time budget."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from hedgerow._analysis.evaluation import Evaluation
from hedgerow._analysis.holdout import FoldFit, format_basis
from hedgerow._analysis.inputs import read_column_values
from hedgerow._analysis.prediction_spec import PredictionSpec
from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Array
from hedgerow._registry import DEVIANCE_POWERS, FAMILIES_WITH_OFFSETS, METRICS
from hedgerow._selection.candidates import fit_candidate, make_candidate
from hedgerow._selection.results import CONSTANT_MODEL_NAME, ModelScore
from hedgerow._selection.splits import Folds
from hedgerow._serialization.model_file import compute_saved_size
from hedgerow._table.containers import take_container_rows
from hedgerow._table.dataset import Dataset

_MAX_KERNEL_SVM_ROWS = 30_000
_PILOT_ROW_COUNT = 2000  # the size of the fit whose time is extrapolated
_TIME_MARGIN = 1.3  # allows for prediction, and for the extrapolation's error


class ModelSkippedError(Exception):
    """A family has no score. The message gives the reason."""


@dataclass(frozen=True)
class ValidationResult:
    """A model's score, its held-out predictions for each fold, and its fit on the last fold."""

    entry: ModelScore
    evaluations: list[Evaluation]
    last_fold_fit: FoldFit


@dataclass(frozen=True, kw_only=True)
class CrossValidator:
    """Fits candidates on `folds` of the caller's `X` and `y`, from which `dataset` was read, and scores them."""

    X: Any
    y: Any
    dataset: Dataset
    folds: Folds
    metric: str
    seed: int
    shared_params: dict[str, Any]  # for every estimator that has them
    spec: PredictionSpec = field(default_factory=PredictionSpec)  # every family is evaluated as this kind of model

    def score_constant(self) -> ModelScore:
        """Return the score of predicting the best constant for each fold's training rows."""
        evaluations = [
            Evaluation.from_constant(self.dataset, training_rows, test_rows, self.spec)
            for training_rows, test_rows in self.folds
        ]
        if not all(map(self._has_finite_deviance, evaluations)):
            raise ValueError(f"y is 0 in all the training rows of a fold, so {self.metric} is infinite.")
        return self.summarize_folds(CONSTANT_MODEL_NAME, None, evaluations)

    def score_family(self, family: str, time_budget: float, deadline: float) -> ValidationResult:
        """Return the score of `family`, its held-out predictions, and the last fold's model.

        The training rows are sampled to take about `time_budget` seconds, and no fold starts after the monotonic time
        `deadline`. Raise ModelSkippedError if the family cannot be scored.
        """
        candidate = self._make_candidate(family)
        basis = format_basis(len(self.folds), self.dataset.constraints)
        evaluations: list[Evaluation] = []
        fit_durations = []
        _check_deadline(deadline)
        try:
            sample_size, sampling_reason = self._choose_sample_size(family, candidate, time_budget)
            for training_rows, test_rows in self.folds:
                _check_deadline(deadline)
                fold_model, fit_seconds = self._fit_and_time(candidate, training_rows, sample_size)
                X_test = take_container_rows(self.X, test_rows)
                evaluation = Evaluation.from_model(fold_model, X_test, self.dataset, test_rows, basis)
                evaluations.append(replace(evaluation, spec=self.spec))
                if not self._has_finite_deviance(evaluations[-1]):
                    raise ModelSkippedError(f"some of its predictions are not positive, which {self.metric} requires.")
                fit_durations.append(fit_seconds)
        except ValueError as error:
            raise ModelSkippedError(f"it cannot be fitted on fold {len(evaluations) + 1}. {error}") from error
        model_score = replace(
            self.summarize_folds(family, candidate, evaluations),
            fit_seconds=float(np.median(fit_durations)),
            size_bytes=compute_saved_size(fold_model),
            sample_size=sample_size,
            sampling_reason=sampling_reason,
        )
        return ValidationResult(model_score, evaluations, FoldFit(fold_model, test_rows))

    def _make_candidate(self, family: str) -> BaseEstimator:
        """Return the unfitted estimator of `family`, or raise ModelSkippedError if it does not apply to the data."""
        training_rows, _ = self.folds[0]
        candidate = make_candidate(
            family, self.dataset, self.metric, len(training_rows), self.shared_params, self.spec.power
        )
        if candidate is None:
            raise ModelSkippedError(f"it does not support {METRICS[self.metric].task}.")
        if self.dataset.schema.offset_columns and family not in FAMILIES_WITH_OFFSETS:
            parameter = self.dataset.schema.offset_columns[0].parameter
            raise ModelSkippedError(f"it cannot take an {parameter}, and would use that column as a feature.")
        if family == "id3" and not all(map(self._is_complete_categorical, range(self.dataset.schema.n_columns))):
            raise ModelSkippedError("it requires categorical columns without missing values.")
        return candidate

    def _has_finite_deviance(self, evaluation: Evaluation) -> bool:
        """Return False if `metric` is a deviance that is undefined for a prediction in `evaluation`."""
        return self.metric not in DEVIANCE_POWERS or bool((evaluation.y_pred > 0).all())

    def _is_complete_categorical(self, column_index: int) -> bool:
        if not self.dataset.schema.get_column(column_index).has_levels:
            return False
        return not np.isnan(read_column_values(self.dataset.table, column_index)).any()

    def _choose_sample_size(self, family: str, candidate: BaseEstimator, time_budget: float) -> tuple[int | None, str]:
        """Return how many of each fold's training rows to sample, or None for all of them, and the reason."""
        rows = max((training_rows for training_rows, _ in self.folds), key=len)
        sample_size = len(rows)
        reason = "to fit the time budget"
        if time_budget < np.inf and len(rows) >= 2 * _PILOT_ROW_COUNT:
            self._fit_and_time(candidate, rows, _PILOT_ROW_COUNT // 4)  # excludes compilation from the next fit's time
            _, pilot_seconds = self._fit_and_time(candidate, rows, _PILOT_ROW_COUNT)
            time_ratio = max(time_budget, 0) / len(self.folds) / _TIME_MARGIN / pilot_seconds
            exponent = 0.5 if family == "svm" else 0.9  # the inverse of the power of the rows that the time grows with
            sample_size = int(_PILOT_ROW_COUNT * max(1, time_ratio) ** exponent)
        if family == "svm" and sample_size > _MAX_KERNEL_SVM_ROWS:
            sample_size = _MAX_KERNEL_SVM_ROWS
            reason = "as its training time is quadratic in the number of rows"
        if sample_size >= len(rows):
            return None, ""
        return sample_size, reason

    def _fit_and_time(self, candidate: BaseEstimator, rows: Array, sample_size: int | None) -> tuple[Estimator, float]:
        """Fit `candidate` on `rows`, or on `sample_size` of them, and return the model and the seconds taken."""
        if sample_size is not None:
            rows = np.sort(np.random.default_rng(self.seed).permutation(rows)[:sample_size])
        X = take_container_rows(self.X, rows)
        y = take_container_rows(self.y, rows)
        start_time = time.perf_counter()
        model = fit_candidate(candidate, X, y, self.dataset.weights[rows], self.dataset.constraints.take_rows(rows))
        return model, time.perf_counter() - start_time

    def summarize_folds(self, name: str, candidate: BaseEstimator | None, evaluations: list[Evaluation]) -> ModelScore:
        """Return the score of the model `name` from its `evaluations` on the folds.

        The rows are pooled, because folds may differ in size or lack a class. AUC is averaged over the folds instead,
        because the scores of different models cannot be ranked together.
        """
        fold_metrics = [evaluation.compute_metrics() for evaluation in evaluations]
        fold_scores = np.array([metrics[self.metric] for metrics in fold_metrics if self.metric in metrics])
        if not len(fold_scores):
            raise ValueError(f"No fold has more than one value of the target, so {self.metric} is undefined.")
        pooled = Evaluation.concatenate(evaluations)
        pooled_metrics = {metric: float(value) for metric, value in pooled.compute_metrics().items() if metric != "auc"}
        auc_folds = [index for index, metrics in enumerate(fold_metrics) if "auc" in metrics]
        fold_aucs = np.array([fold_metrics[index]["auc"] for index in auc_folds])
        if auc_folds:
            fold_weights = [evaluations[index].weights.sum() for index in auc_folds]
            pooled_metrics["auc"] = float(np.average(fold_aucs, weights=fold_weights))
        return ModelScore(
            name=name,
            estimator=candidate,
            score=pooled_metrics[self.metric],
            fold_scores=fold_scores,
            metrics=pooled_metrics,
            fold_aucs=fold_aucs,
            zero_probability_count=pooled.count_zero_probabilities(),
        )


def _check_deadline(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise ModelSkippedError("the time budget was exceeded.")
