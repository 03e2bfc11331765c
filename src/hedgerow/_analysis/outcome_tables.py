"""Compares actual with expected outcomes in groups of rows: by their prediction, or by the values of a column."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._analysis.column_bins import ColumnBins, compute_quantile_thresholds
from hedgerow._analysis.credit_statistics import divide_or_nan
from hedgerow._analysis.evaluation import Evaluation
from hedgerow._analysis.formatting import format_level, format_value
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.schema import ColumnSpec
from hedgerow._table.summary import Summary
from hedgerow._utils.text import format_rounded

_MAX_RATE_DIGITS = 12  # a rate is a prediction divided by its exposure, so equal rates differ in their last digits


class OutcomeTable(Summary):
    """The ``actual`` and ``expected`` outcomes of groups of rows, as means or, with an exposure, for each unit of it.

    Attributes
    ----------
    grouping : str
        What the groups are ranges or levels of.
    unit : str
        What ``actual`` and ``expected`` measure.
    """

    grouping: str
    unit: str


@dataclass(frozen=True, kw_only=True)
class Outcomes:
    """Each row's actual and expected outcome, and its exposure. All three are multiplied by the row's weight."""

    actual: Floats
    expected: Floats
    exposures: Floats
    rates: Floats  # the prediction for one unit of exposure
    unit: str
    support_name: str

    @classmethod
    def from_evaluation(cls, evaluation: Evaluation, positive_index: int | None) -> Self:
        """Return the outcomes in `evaluation`. With two classes, the outcome is the class at `positive_index`."""
        if evaluation.spec.quantiles or evaluation.spec.ndcg_at:
            raise ValueError("This model predicts quantiles or ranks, so it has no expected outcome.")
        y_true = evaluation.y_true
        y_pred = evaluation.y_pred
        exposures = evaluation.exposures
        unit = "mean" if exposures is None else "per unit of exposure"
        if evaluation.classes is not None:
            if positive_index is None or evaluation.scores is None or not evaluation.has_probabilities:
                raise ValueError("The expected outcomes of a classifier need two classes, and predict_proba.")
            y_true = y_true == positive_index
            y_pred = evaluation.scores[:, positive_index]
            unit = f"fraction in {format_level(evaluation.classes[positive_index])}"
        weights = evaluation.weights
        rates = y_pred
        if exposures is not None:
            rates = np.exp(np.log(np.maximum(y_pred / exposures, np.finfo(float).tiny)).round(_MAX_RATE_DIGITS))
        return cls(
            actual=weights * y_true,
            expected=weights * y_pred,
            exposures=weights if exposures is None else weights * exposures,
            rates=rates,
            unit=unit,
            support_name="support" if exposures is None else "exposure",
        )

    def tabulate_lift(self, bin_count: int) -> OutcomeTable:
        """Return the outcomes in up to `bin_count` bins of about equal exposure, in ascending order of the rate."""
        table = self.tabulate_by_column("prediction", ColumnSpec("number"), self.rates, bin_count)
        mean_outcome = np.array(self.actual.sum() / self.exposures.sum())
        table["lift"] = divide_or_nan(table["actual"], mean_outcome)
        return table

    def tabulate_by_column(self, name: str, spec: ColumnSpec, values: Floats, bin_count: int) -> OutcomeTable:
        """Return the outcomes in up to `bin_count` bins of the encoded `values` of the column `name`."""
        bins = self._choose_bins(spec, values, bin_count)
        exposures, actual, expected = (
            bins.sum_rows(values, items) for items in (self.exposures, self.actual, self.expected)
        )
        used_bins = np.flatnonzero(exposures)
        row_bins = np.where(self.exposures > 0, bins.find_bins(values), -1)
        table = OutcomeTable(
            bin=np.array([_format_bin(spec, values[row_bins == index]) for index in used_bins], object)
        )
        table[self.support_name] = exposures[used_bins]
        table["actual"] = actual[used_bins] / exposures[used_bins]
        table["expected"] = expected[used_bins] / exposures[used_bins]
        table["ratio"] = divide_or_nan(actual, expected)[used_bins]
        table.grouping = name
        table.unit = self.unit
        totals = f"{format_rounded(actual.sum())}, and the expected total is {format_rounded(expected.sum())}"
        table.notes = [f"The actual total is {totals}."]
        return table

    def compute_lorenz_curve(self) -> tuple[Floats, Floats]:
        """Return the cumulative fractions of the exposure and of the actual outcome, in ascending order of the rate."""
        _, ranks = np.unique(self.rates, return_inverse=True)
        exposures = np.append(0, np.bincount(ranks, self.exposures).cumsum())
        actual = np.append(0, np.bincount(ranks, self.actual).cumsum())
        return exposures / exposures[-1], divide_or_nan(actual, actual[-1:])

    def _choose_bins(self, spec: ColumnSpec, values: Floats, bin_count: int) -> ColumnBins:
        """Return quantile bins or, for a category, its levels, of which those with the least exposure share a bin."""
        if spec.kind != "category":
            return ColumnBins(0, compute_quantile_thresholds(values, self.exposures, bin_count))
        bins = ColumnBins(0, level_bins=np.arange(len(spec.levels)))
        exposures = bins.sum_rows(values, self.exposures)[:-1]
        if np.count_nonzero(exposures) <= bin_count:
            return bins
        ranks: Array = np.argsort(np.argsort(-exposures, kind="stable"))
        return bins.merge_bins(np.minimum(ranks, bin_count - 1))


def _format_bin(spec: ColumnSpec, values: Floats) -> str:
    """Return the level or the range of the encoded `values`, which are those of one bin."""

    def format_item(value: float) -> str:
        if spec.has_levels:
            return format_level(spec.levels[int(value)])
        return format_rounded(value) if spec.kind == "number" else format_value(spec, value)

    minimum = values.min()
    maximum = values.max()
    if np.isnan(minimum):
        return "missing"
    if minimum == maximum:
        return format_item(minimum)
    return "(the others)" if spec.kind == "category" else f"{format_item(minimum)} to {format_item(maximum)}"
