"""The results of a comparison."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from hedgerow._analysis.evaluation import MIN_PROBABILITY, Evaluation
from hedgerow._analysis.holdout import GROUPS_HELD_OUT_MESSAGE, FoldFit
from hedgerow._analysis.outcome_tables import Outcomes, OutcomeTable
from hedgerow._analysis.positive_class import find_positive_index
from hedgerow._jit.typing import Floats
from hedgerow._registry import METRICS, get_deviance_name
from hedgerow._table.split_constraints import SplitConstraints
from hedgerow._table.summary import Summary

CONSTANT_MODEL_NAME = "constant"
BLEND_MODEL_NAME = "blend"
_MIN_BLEND_LOSS_DECREASE = 0.005  # as a fraction of the best family's loss
_LIFT_BIN_COUNT = 10
_CLASSIFICATION_METRICS = ("log-loss", "auc", "accuracy")


@dataclass(frozen=True, kw_only=True)
class ModelScore:
    """The cross-validated score of one family, of the blend, or of the constant baseline."""

    name: str
    estimator: BaseEstimator | None  # unfitted; None for the constant
    score: float  # on all the held-out rows together; for AUC, the weighted mean over the folds
    fold_scores: Floats  # for each fold on which the metric is defined
    metrics: dict[str, float]  # every metric that applies, computed as `score` is
    fold_aucs: Floats
    zero_probability_count: int  # of held-out rows whose true class was given a probability of 0
    fit_seconds: float = 0.0  # the median over the folds
    size_bytes: int = 0  # of the model file
    sample_size: int | None = None  # the number of each fold's training rows, if they were sampled
    sampling_reason: str = ""

    @property
    def standard_error(self) -> float:
        return compute_standard_error(self.fold_scores)

    @property
    def ranks_above_chance(self) -> bool:
        """Whether the AUC exceeds 0.5 by three standard errors, which allows for the number of families tried."""
        return bool(self.metrics.get("auc", 0.5) - 0.5 > 3 * compute_standard_error(self.fold_aucs))


def compute_standard_error(values: Floats) -> float:
    """Return the standard error of the mean of `values`, or NaN if there are fewer than two."""
    return float(np.std(values, ddof=1) / np.sqrt(len(values))) if len(values) > 1 else np.nan


def _differ_significantly(first: ModelScore, second: ModelScore) -> bool:
    """Return whether the mean paired difference of the fold scores exceeds two standard errors. One fold never does."""
    differences = first.fold_scores - second.fold_scores
    return bool(abs(differences.mean()) > 2 * compute_standard_error(differences))


@dataclass(repr=False)
class Comparison:
    """The scores of the model families on the same folds, as `compare` returns them. It prints as a ranked table.

    Attributes
    ----------
    task, metric, folds : str
    table : Summary
        Best first: each ``model``, its score, the ``standard_error`` over the folds, a classifier's ``log-loss``,
        ``auc`` and ``accuracy``, a fold's ``fit_seconds``, and the size of its file in ``kB``. ``close`` marks those
        within two standard errors of the best, fold by fold.
    best : str
        The best family, or "blend" if that was selected. It may still be worse than the constant baseline.
    best_model : estimator
        The estimator of ``best``, fitted on all the rows; or None with ``refit=False``.
    blend : BlendClassifier, BlendRegressor or None
        The unfitted blend with its chosen members and weights, whether or not it was selected.
    skipped : dict
        The reason why each family that is not in the table was skipped.
    warnings : list of str
        A message for each column that looks like a row ID or leaks the target.
    groups_inferred : bool
        Whether groups of duplicate or related rows were found, and each kept in one fold.
    positive_class : str or None
        With two classes, the text of ``classes_[1]``.
    power : float or None
        The Tweedie power of the deviance that the linear model and boosting minimized, if they had a log link.
    lift : OutcomeTable
        The result of `explain.lift` for the held-out predictions of ``best``.
    intervals : Summary or None
        The result of `explain.interval_coverage` for ``best``, on up to 5,000 held-out rows of the last fold. It is
        None if that model has no intervals.
    """

    task: str
    metric: str
    folds: str
    warnings: list[str]
    constraints: SplitConstraints  # which the folds followed, and which a refit must follow
    groups_inferred: bool = False
    positive_class: str | None = None
    power: float | None = None
    offset_names: dict[str, str] = field(default_factory=dict)  # by "exposure_column" or "offset_column"
    intervals: Summary | None = None
    entries: list[ModelScore] = field(default_factory=list)  # best first
    skipped: dict[str, str] = field(default_factory=dict)
    best_model: Any = None
    best_evaluation: Evaluation | None = None  # the winner's held-out predictions
    best_fold_fit: FoldFit | None = None  # the winner's model of the last fold
    blend_mode: bool | str = False  # the `blend` argument of `compare`
    has_named_families: bool = False  # whether the `models` argument of `compare` was given
    blend_skip_reason: str = ""

    def add(self, entry: ModelScore) -> None:
        """Insert `entry` at its rank."""
        self.entries.append(entry)
        sign = -1 if METRICS[self.metric].greater_is_better else 1
        self.entries.sort(key=lambda ranked_entry: sign * ranked_entry.score)

    @property
    def winner(self) -> ModelScore:
        """The blend's entry if it is selected, and otherwise the best family's."""
        blend_entry = self._get_blend_entry()
        if blend_entry is None or self._explain_blend_rejection(blend_entry):
            return self._get_best_family_entry()
        return blend_entry

    @property
    def blend(self) -> Any:
        """The unfitted blend, or None if none was ranked."""
        blend_entry = self._get_blend_entry()
        return None if blend_entry is None else blend_entry.estimator

    @property
    def best(self) -> str:
        """The name of the best family, or "blend"."""
        return self.winner.name

    @property
    def lift(self) -> OutcomeTable:
        """The held-out actual and expected outcomes of the selected model, by deciles of its prediction."""
        evaluation = self.best_evaluation
        assert evaluation is not None
        labels = [] if evaluation.classes is None else evaluation.classes.tolist()
        return Outcomes.from_evaluation(evaluation, find_positive_index(labels, None, "")).tabulate_lift(
            _LIFT_BIN_COUNT
        )

    @property
    def secondary_metrics(self) -> list[str]:
        """The metrics that are shown beside the ranking metric."""
        if self.task != "classification":
            return []
        return [name for name in _CLASSIFICATION_METRICS if name != self.metric]

    @property
    def table(self) -> Summary:
        """A row for each family, best first."""
        entries = self.entries
        table = Summary()
        table["model"] = np.array([entry.name for entry in entries], object)
        table[self.metric] = np.array([entry.score for entry in entries])
        table["standard_error"] = np.array([float(f"{entry.standard_error:.2g}") for entry in entries])
        for name in self.secondary_metrics:
            table[name] = np.array([entry.metrics.get(name, np.nan) for entry in entries])
        table["fit_seconds"] = np.array([float(f"{entry.fit_seconds:.2g}") for entry in entries])
        table["kB"] = np.array([round(entry.size_bytes / 1000) for entry in entries])
        close_flags = ["yes" if self._is_close_to_best(entry) else "" for entry in entries[1:]]
        table["close"] = np.array(["best", *close_flags], object)
        table.notes = list(self._generate_notes())
        return table

    def to_dict(self) -> dict[str, Any]:
        """Return the results as built-in types that can be written as JSON."""
        return {
            "task": self.task,
            "metric": self.metric,
            "power": self.power,
            "exposure_column": self.offset_names.get("exposure_column"),
            "offset_column": self.offset_names.get("offset_column"),
            "folds": self.folds,
            "best": self.best,
            "blend_weights": self._get_blend_weights(),
            "skipped": self.skipped,
            "warnings": self.warnings,
            "groups_inferred": self.groups_inferred,
            "positive_class": self.positive_class,
            "models": [self._serialize_entry(entry) for entry in self.entries],
        }

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()

    def _get_best_family_entry(self) -> ModelScore:
        return next(entry for entry in self.entries if entry.name not in (CONSTANT_MODEL_NAME, BLEND_MODEL_NAME))

    def _get_blend_entry(self) -> ModelScore | None:
        return next((entry for entry in self.entries if entry.name == BLEND_MODEL_NAME), None)

    def _get_blend_weights(self) -> dict[str, float]:
        """Return the weight of each member of the blend, by family. It is empty if no blend was ranked."""
        if self.blend is None:
            return {}
        return {name: weight for (name, _), weight in zip(self.blend.estimators, self.blend.weights, strict=True)}

    def _explain_blend_rejection(self, blend_entry: ModelScore) -> str:
        """Return why the best family is selected instead of `blend_entry`, or "" if the blend is selected."""
        family_entry = self._get_best_family_entry()
        family_loss = self._convert_to_loss(family_entry.score)
        loss_decrease = family_loss - self._convert_to_loss(blend_entry.score)
        if len(self._get_blend_weights()) < 2:
            return "the blend has only one member."
        if loss_decrease <= 0:
            return "the blend is no better."
        if self.blend_mode != "auto":
            return ""
        advice = "To select the blend, use blend=True or --blend."
        is_significant = _differ_significantly(blend_entry, family_entry)
        if not is_significant or loss_decrease < _MIN_BLEND_LOSS_DECREASE * family_loss:
            return f"it is simpler, and the blend is not clearly better. {advice}"
        return f"the families to compare were named. {advice}" if self.has_named_families else ""

    def _convert_to_loss(self, score: float) -> float:
        """Return the distance of `score` from a perfect one, which is 1 for every metric where greater is better."""
        return 1 - score if METRICS[self.metric].greater_is_better else score

    def _serialize_entry(self, entry: ModelScore) -> dict[str, Any]:
        return {
            "model": entry.name,
            "score": entry.score,
            "standard_error": entry.standard_error if len(entry.fold_scores) > 1 else None,
            "metrics": entry.metrics,
            "fold_scores": entry.fold_scores.tolist(),
            "fit_seconds": entry.fit_seconds,
            "size_bytes": entry.size_bytes,
            "sampled_rows": entry.sample_size,
            "close_to_best": self._is_close_to_best(entry),
            "estimator": None if entry.estimator is None else " ".join(repr(entry.estimator).split()),
        }

    def _is_close_to_best(self, entry: ModelScore) -> bool:
        """Return whether the mean paired difference of `entry` from the best is within two standard errors of 0."""
        return len(entry.fold_scores) > 1 and not _differ_significantly(self.entries[0], entry)

    def _generate_notes(self) -> Iterator[str]:
        """Yield the sentences that are printed below the table."""
        yield f"Held-out {METRICS[self.metric].display_name}, from {self.folds}."
        if self.power is not None:
            power_text = f" of power {self.power:g}" if self.metric == "tweedie-deviance" else ""
            deviance_name = METRICS[get_deviance_name(self.power)].display_name
            yield f"Only linear and boosting minimize the {deviance_name}{power_text}, through a log link."
        for parameter, name in self.offset_names.items():
            yield f"The {parameter} {name!r} is not a feature. Every model has it, and so has the constant."
        if self.groups_inferred:
            yield GROUPS_HELD_OUT_MESSAGE
        if self.positive_class is not None:
            yield f"The positive class is {self.positive_class!r}."
        yield from self._generate_blend_notes()
        for entry in self.entries:
            if entry.sample_size:
                yield f"{entry.name} was fitted on samples of {entry.sample_size:,} rows, {entry.sampling_reason}."
        if self.metric == "log-loss" and (counts := self._list_zero_probability_counts()):
            loss = -np.log(MIN_PROBABILITY)
            yield f"Rows whose true class got probability 0, for a loss of {loss:.0f} each: {', '.join(counts)}."
        for name, reason in self.skipped.items():
            yield f"Skipped {name}: {reason}"
        if self.entries[0].estimator is None and len(self.entries) > 1:
            yield self._explain_best_constant()

    def _generate_blend_notes(self) -> Iterator[str]:
        if self.blend_skip_reason:
            yield f"No blend was ranked: {self.blend_skip_reason}"
        blend_entry = self._get_blend_entry()
        if blend_entry is None:
            return
        terms = " + ".join(f"{weight:.2g} {name}" for name, weight in self._get_blend_weights().items())
        yield f"The blend is {terms}. Each fold was scored with weights that were chosen without its rows."
        if reason := self._explain_blend_rejection(blend_entry):
            yield f"Selected {self.best}: {reason}"

    def _list_zero_probability_counts(self) -> list[str]:
        # The constant gives 0 to a class that a fold's training rows lack, as every model must.
        unavoidable_count = min((entry.zero_probability_count for entry in self.entries), default=0)
        return [
            f"{entry.name} {entry.zero_probability_count:,}"
            for entry in self.entries
            if entry.zero_probability_count > unavoidable_count
        ]

    def _explain_best_constant(self) -> str:
        names = [entry.name for entry in self.entries if entry.ranks_above_chance]
        if not names:
            return "No model beats the constant."
        return (
            f"The constant has the best {METRICS[self.metric].display_name}, but {', '.join(names)} ranked the rows "
            "better than chance. To compare by that, set the metric to auc."
        )
