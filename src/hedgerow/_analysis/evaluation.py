"""A model's predictions with the true targets, and the metrics that are computed from them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hedgerow._analysis.inputs import find_class_indices
from hedgerow._analysis.prediction_spec import PredictionSpec, get_prediction_spec
from hedgerow._analysis.regression_losses import (
    compute_best_rate,
    compute_deviances,
    compute_pinball_losses,
    is_in_deviance_domain,
)
from hedgerow._base.estimator import Estimator
from hedgerow._boosting.scoring import compute_curve_area
from hedgerow._jit.typing import Array, Bools, Floats
from hedgerow._loss.ranking import Queries, check_relevance
from hedgerow._registry import get_deviance_name
from hedgerow._table.dataset import Dataset

GIVEN_ROWS_BASIS = "on the rows given"
OUT_OF_BAG_BASIS = "out-of-bag"
MIN_PROBABILITY = float(np.finfo(float).eps)  # the log loss clips to this, as scikit-learn's does
_MIN_DECISION_VALUE = -1e300  # for a class that the model lacks; scikit-learn's curves reject infinity
_ALL_ROWS = slice(None)
_MEAN_SPEC = PredictionSpec()
_MAX_LOG_ODDS = 50.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation:
    """The predictions of a model of one target for some rows, with those rows' targets and weights."""

    basis: str  # how the rows relate to the training rows, such as "out-of-bag"
    classes: Array | None  # None in regression
    y_true: Array  # values, or indices into `classes`
    y_pred: Array  # in the same form as `y_true`; for several quantiles, with a column for each
    weights: Floats
    scores: Floats | None = None  # (n_rows, n_classes) probabilities or decision values
    has_probabilities: bool = False  # whether `scores` are probabilities
    spec: PredictionSpec = _MEAN_SPEC
    rows: Array  # the index of each row in its dataset
    offsets: Floats | None = None  # which the predictions include, and which the constant baseline is given too
    queries: Array | None = None  # for a ranker, the query of each row

    @classmethod
    def from_predictions(
        cls,
        dataset: Dataset,
        rows: Array | slice,
        y_pred: Array,
        scores: Floats | None = None,
        *,
        has_probabilities: bool = False,
        basis: str = GIVEN_ROWS_BASIS,
    ) -> Self:
        """Pair `y_pred` and `scores`, which are encoded as the targets are, with `rows` of `dataset`."""
        return cls(
            basis=basis,
            classes=dataset.classes[0] if dataset.classes else None,
            y_true=dataset.y[rows],
            y_pred=y_pred,
            weights=dataset.weights[rows],
            scores=scores,
            has_probabilities=has_probabilities,
            rows=np.arange(dataset.row_count)[rows],
            offsets=None if dataset.offsets is None else dataset.offsets[rows],
        )

    @classmethod
    def from_model(
        cls, model: Estimator, X: Any, dataset: Dataset, rows: Array | slice = _ALL_ROWS, basis: str = GIVEN_ROWS_BASIS
    ) -> Self:
        """Evaluate `model` on `X`, which holds the features of `rows` of `dataset`. A ranker needs its groups."""
        predictions = model.predict(X)
        if predictions.size == len(predictions):
            predictions = predictions.ravel()
        elif not get_prediction_spec(model).quantiles:
            raise ValueError(f"Evaluation requires one output, but the model has {predictions.shape[1]}.")
        if not dataset.classes:
            return cls.from_predictions(dataset, rows, predictions, basis=basis)._describe_model(model, dataset)
        return cls.from_labels(model, predictions, _compute_class_scores(model, X), dataset, rows, basis)

    @classmethod
    def from_labels(
        cls,
        model: Estimator,
        labels: Array,
        model_scores: Floats | None,
        dataset: Dataset,
        rows: Array | slice = _ALL_ROWS,
        basis: str = GIVEN_ROWS_BASIS,
    ) -> Self:
        """Evaluate the `labels` that a classifier predicted for `rows` of `dataset`, which may have more classes.

        `model_scores` are the probabilities of `model` or, if it has none, its decision values.
        """
        class_indices = find_class_indices(model.classes_, dataset.classes[0])
        y_pred = class_indices[np.searchsorted(model.classes_, labels)]
        if model_scores is None:
            return cls.from_predictions(dataset, rows, y_pred, basis=basis)
        if model_scores.ndim == 1:
            model_scores = np.column_stack([-model_scores, model_scores])
        has_probabilities = hasattr(model, "predict_proba")
        scores = np.full((len(y_pred), len(dataset.classes[0])), 0.0 if has_probabilities else _MIN_DECISION_VALUE)
        scores[:, class_indices] = model_scores
        evaluation = cls.from_predictions(
            dataset, rows, y_pred, scores, has_probabilities=has_probabilities, basis=basis
        )
        return evaluation._describe_model(model, dataset)

    @classmethod
    def from_constant(cls, dataset: Dataset, training_rows: Array, test_rows: Array, spec: PredictionSpec) -> Self:
        """Evaluate, on `test_rows` of `dataset`, the best constant of the kind `spec` for its `training_rows`."""
        training = cls.from_predictions(dataset, training_rows, dataset.y[training_rows])
        test = cls.from_predictions(dataset, test_rows, dataset.y[test_rows])
        return replace(test, spec=spec)._predict_constant(training)

    @classmethod
    def concatenate(cls, evaluations: list[Self]) -> Self:
        """Pool the rows of `evaluations`. The result has scores only if all of them do."""
        fields: dict[str, Any] = {}
        for name in ("y_true", "y_pred", "weights", "scores", "rows", "offsets", "queries"):
            arrays = [getattr(evaluation, name) for evaluation in evaluations]
            fields[name] = None if any(array is None for array in arrays) else np.concatenate(arrays)
        return replace(evaluations[0], **fields)

    @property
    def row_count(self) -> int:
        return len(self.y_true)

    @property
    def exposures(self) -> Floats | None:
        """The factor that the offsets put on each prediction, or None unless they are under a log link."""
        return np.exp(self.offsets) if self.offsets is not None and self.spec.has_log_link else None

    def compute_confusion_matrix(self, matrix_indices: Array, size: int) -> Floats:
        """Return the (`size`, `size`) weights by true and predicted class. Class k counts at ``matrix_indices[k]``."""
        flat_indices = matrix_indices[self.y_true] * size + matrix_indices[self.y_pred]
        return np.bincount(flat_indices, self.weights, size**2).reshape(size, size).astype(np.float64)

    def count_zero_probabilities(self) -> int:
        """Return the number of rows whose true class was given a probability of 0."""
        if self.scores is None or not self.has_probabilities:
            return 0
        return int(np.count_nonzero(self.scores[np.arange(self.row_count), self.y_true] < MIN_PROBABILITY))

    def compute_metrics(self) -> dict[str, float]:
        """Return each metric of `METRICS` that is defined for these rows and predictions."""
        fractions = self.weights / self.weights.sum()
        if self.spec.ndcg_at:
            assert self.queries is not None
            queries = Queries(self.y_true, self.queries, self.spec.ndcg_at, n_jobs=1)
            return {"ndcg": queries.compute_mean_ndcg(self.y_pred, self.weights)}
        if self.classes is None:
            return self._compute_loss_metrics(fractions) | self._compute_regression_metrics(fractions)
        return self._compute_classification_metrics(fractions, len(self.classes))

    def compute_baseline_metrics(self) -> dict[str, float]:
        """Return the metrics of the best constant prediction for the same rows. It includes any offsets."""
        metrics = self._predict_constant(self).compute_metrics()
        if len(self.spec.quantiles) == 1:  # the mean remains the baseline of the other metrics
            metrics |= replace(self, spec=_MEAN_SPEC).compute_baseline_metrics()
        if self.spec.power and not self.y_true[self.weights > 0].any():  # the constant is 0, which is exact
            metrics[get_deviance_name(self.spec.power)] = 0.0
        return metrics

    def _describe_model(self, model: Estimator, dataset: Dataset) -> Self:
        """Return these predictions, which `model` made for rows of `dataset`, with its spec, offsets and queries."""
        spec = get_prediction_spec(model)
        offsets = self.offsets
        schema = model._model.schema
        if offsets is None and schema.offset_columns:
            offsets = np.sum(schema.compute_offset_terms(dataset.table), axis=0)[self.rows]
        queries = None
        if spec.ndcg_at:
            if dataset.constraints.groups is None:
                raise ValueError("A ranker is evaluated within each query. Pass the query of each row as groups.")
            check_relevance(self.y_true, "y")
            if not self.y_true[self.weights > 0].any():
                raise ValueError("NDCG is undefined, because y is 0 in every row.")
            queries = dataset.constraints.groups[self.rows]
        return replace(self, spec=spec, offsets=offsets, queries=queries)

    def _predict_constant(self, training: Evaluation) -> Self:
        """Return the predictions, for these rows, of the constant that fits `training` best beside any offsets."""
        y = training.y_true
        weights = training.weights
        training_offsets = np.zeros(len(y)) if training.offsets is None else training.offsets
        offsets = np.zeros(self.row_count) if self.offsets is None else self.offsets
        if self.classes is not None:
            priors = np.bincount(y, weights, len(self.classes)) / weights.sum()
            scores = np.broadcast_to(priors, (self.row_count, len(priors)))
            if self.offsets is not None and len(priors) == 2 and priors.all():
                intercept = _solve_intercept(self.spec, training_offsets, weights, priors[1])
                scores = self.spec.link.apply_inverse((intercept + offsets)[:, None])
            return replace(self, y_pred=scores.argmax(axis=1), scores=scores, has_probabilities=True)
        if self.spec.ndcg_at:
            return replace(self, y_pred=np.zeros(self.row_count))
        if self.spec.quantiles:
            constants = np.quantile(y - training_offsets, self.spec.quantiles, weights=weights, method="inverted_cdf")
            return replace(self, y_pred=(offsets[:, None] + constants).reshape(self.y_pred.shape))
        if self.spec.has_log_link:
            rate = compute_best_rate(y, np.exp(training_offsets), weights, self.spec.power or 0)
            return replace(self, y_pred=rate * np.exp(offsets))
        return replace(self, y_pred=offsets + np.average(y - training_offsets, weights=weights))

    def _compute_loss_metrics(self, fractions: Floats) -> dict[str, float]:
        """Return the pinball loss or the deviance, if the model minimizes one and it is defined for these rows."""
        if self.spec.quantiles:
            return {"pinball": float(fractions @ compute_pinball_losses(self.y_true, self.y_pred, self.spec.quantiles))}
        power = self.spec.power
        has_weight = fractions > 0
        y_true = self.y_true[has_weight]
        y_pred = self.y_pred[has_weight]
        if power is None or not is_in_deviance_domain(y_true, y_pred, power):
            return {}
        return {get_deviance_name(power): float(fractions[has_weight] @ compute_deviances(y_true, y_pred, power))}

    def _compute_regression_metrics(self, fractions: Floats) -> dict[str, float]:
        if self.y_pred.ndim > 1:
            return {}
        errors = self.y_pred - self.y_true
        mean_squared_error = fractions @ errors**2
        metrics = {}
        if np.ptp(self.y_true[fractions > 0]):
            variance = fractions @ (self.y_true - fractions @ self.y_true) ** 2
            metrics["r2"] = 1 - mean_squared_error / variance
        metrics["rmse"] = np.sqrt(mean_squared_error)
        metrics["mae"] = float(fractions @ np.abs(errors))
        return metrics

    def _compute_classification_metrics(self, fractions: Floats, class_count: int) -> dict[str, float]:
        class_fractions = np.bincount(self.y_true, fractions)
        correct_fractions = np.bincount(self.y_true, fractions * (self.y_pred == self.y_true))
        present_classes = np.flatnonzero(class_fractions)
        recalls = correct_fractions[present_classes] / class_fractions[present_classes]
        metrics = {"accuracy": correct_fractions.sum(), "balanced-accuracy": np.mean(recalls)}
        if self.scores is None:
            return metrics
        if len(present_classes) > 1:
            positive_classes = present_classes[1:] if class_count == 2 else present_classes
            one_vs_rest_aucs = [
                _compute_auc(self.y_true == class_index, self.scores[:, class_index], fractions)
                for class_index in positive_classes
            ]
            metrics["auc"] = np.mean(one_vs_rest_aucs)
        if self.has_probabilities:
            probabilities = np.maximum(self.scores[np.arange(self.row_count), self.y_true], MIN_PROBABILITY)
            metrics["log-loss"] = 0.0 - fractions @ np.log(probabilities)  # negation would give -0.0
        return metrics


def _compute_auc(is_positive: Bools, scores: Floats, weights: Floats) -> float:
    """Return the area under the ROC curve. Importing scikit-learn's would take a third of a small `hedgerow fit`."""
    scores = np.ascontiguousarray(scores, np.float64)
    if np.isnan(scores).any():
        raise ValueError("ROC AUC is undefined, because a score is NaN.")
    return min(1.0, compute_curve_area(scores, np.where(is_positive, weights, -weights), np.argsort(scores), True))


def _compute_class_scores(model: Estimator, X: Any) -> Floats | None:
    """Return the probabilities or decision values of `model` for `X`, or None if no class has its own."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)
    if getattr(model, "decision_function_shape", "") == "ovo" and len(model.classes_) > 2:
        return None
    return model.decision_function(X) if hasattr(model, "decision_function") else None


def _solve_intercept(spec: PredictionSpec, offsets: Floats, weights: Floats, positive_fraction: float) -> float:
    """Return the number that, added to `offsets`, gives the second class a mean probability of `positive_fraction`."""
    from scipy import optimize  # slow to import

    def compute_excess(intercept: float) -> float:
        probabilities = spec.link.apply_inverse((intercept + offsets)[:, None])[:, 1]
        return float(np.average(probabilities, weights=weights) - positive_fraction)

    return float(optimize.brentq(compute_excess, -_MAX_LOG_ODDS - offsets.max(), _MAX_LOG_ODDS - offsets.min()))
