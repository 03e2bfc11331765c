"""The report's section on predictive performance: metrics, and the confusion matrix and curves or the residuals."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.metrics import precision_recall_curve, roc_curve

from hedgerow._analysis.evaluation import Evaluation
from hedgerow._analysis.palette import MUTED, get_class_colors, tint_color
from hedgerow._analysis.regression_losses import compute_pinball_losses
from hedgerow._jit.typing import Array, Bools, Floats
from hedgerow._registry import METRICS
from hedgerow._utils.text import format_rounded, truncate_text
from hedgerow.plot._axes import add_legend, finish_axes
from hedgerow.report._rendering import HtmlTable, SvgFigure, render_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_PLOTTED_CLASSES = 6
_MAX_MATRIX_CLASSES = 30
_MAX_CURVE_POINTS = 300
_MAX_SCATTER_POINTS = 3000
_MIN_CALIBRATION_BIN_ROWS = 5
_NDCG_DEPTHS = (1, 2, 3, 5, 10, 20)
_BLUE = get_class_colors(1)[0]
_VERMILION = "#d55e00"


@dataclass(frozen=True)
class MetricCard:
    """A formatted metric of the model and of the constant baseline."""

    title: str
    value: str
    baseline: str


@dataclass(frozen=True)
class ConfusionMatrix:
    """The weight of the rows by actual and predicted class."""

    class_names: list[str]
    weights: Floats

    def compute_color(self, actual: int, predicted: int) -> str:
        """Return the background color of an entry, whose strength is its fraction of the `actual` class."""
        fraction = self.weights[actual, predicted] / (self.weights[actual].sum() or 1)
        return tint_color(_BLUE if actual == predicted else _VERMILION, 0.45 * np.sqrt(fraction))

    def format_recall(self, index: int) -> str:
        return _format_ratio(self.weights[index, index], self.weights[index].sum())

    def format_precision(self, index: int) -> str:
        return _format_ratio(self.weights[index, index], self.weights[:, index].sum())


@dataclass(frozen=True)
class PerformanceSection:
    """The contents of the section. Regression has no `confusion_matrix`."""

    metric_cards: list[MetricCard]
    confusion_matrix: ConfusionMatrix | None
    figures: list[SvgFigure]
    quantiles: HtmlTable | None = None


@dataclass(frozen=True, kw_only=True)
class _CurveSpec:
    """A kind of one-vs-rest curve. `compute` takes the class mask, scores and weights, and returns x and y."""

    compute: Callable[[Bools, Floats, Floats], tuple[Floats, Floats]]
    x_label: str
    y_label: str
    caption: str
    line_style: dict[str, Any]
    has_diagonal: bool = True
    legend_location: str = "lower right"


def summarize_performance(evaluation: Evaluation, positive_index: int | None) -> PerformanceSection:
    """Return the section for `evaluation`. With two classes, the curves are for the one at `positive_index`."""
    metric_cards = _make_metric_cards(evaluation)
    spec = evaluation.spec
    if spec.ndcg_at:
        caption = f"NDCG by the number of top ranks that it reads. The model's ndcg_at is {spec.ndcg_at}."
        return PerformanceSection(metric_cards, None, [render_figure(partial(_draw_ndcg_curve, evaluation), caption)])
    if spec.quantiles:
        return PerformanceSection(metric_cards, None, [], _tabulate_quantiles(evaluation))
    if spec.power:  # the residuals of counts and amounts are skewed, so the outcomes of groups of rows replace them
        return PerformanceSection(metric_cards, None, [])
    if evaluation.classes is None:
        return PerformanceSection(metric_cards, None, _render_regression_figures(evaluation))
    confusion_matrix = _make_confusion_matrix(evaluation, evaluation.classes)
    weighted_y = evaluation.y_true[evaluation.weights > 0]
    if evaluation.scores is None or len(np.unique(weighted_y)) < 2:
        return PerformanceSection(metric_cards, confusion_matrix, [])
    class_indices = select_plotted_classes(len(evaluation.classes), weighted_y, positive_index)
    specs = [_ROC_CURVE, _PRECISION_RECALL_CURVE]
    if evaluation.has_probabilities:
        specs.append(_CALIBRATION_CURVE)
    figures = [render_figure(partial(_draw_curves, evaluation, class_indices, spec), spec.caption) for spec in specs]
    return PerformanceSection(metric_cards, confusion_matrix, figures)


def select_plotted_classes(class_count: int, y: Array, positive_index: int | None) -> Array:
    """Return the indices of the classes to plot: `positive_index` if there is one, or else the most frequent in `y`."""
    if positive_index is not None:
        return np.array([positive_index])
    counts = np.bincount(y, minlength=class_count)[:class_count]
    plotted_count = np.clip(np.count_nonzero(counts), 1, _MAX_PLOTTED_CLASSES)
    return np.sort(np.argsort(-counts, kind="stable")[:plotted_count])


def _make_metric_cards(evaluation: Evaluation) -> list[MetricCard]:
    baseline_metrics = evaluation.compute_baseline_metrics()
    cards = []
    for name, value in evaluation.compute_metrics().items():
        display_name = METRICS[name].display_name.replace("R2", "R²")
        title = display_name[0].upper() + display_name[1:]
        if name == "ndcg":
            title += f"@{evaluation.spec.ndcg_at}"
        if name == "tweedie-deviance":
            title += f", power {evaluation.spec.power:g}"
        cards.append(MetricCard(title, _format_metric(name, value), _format_metric(name, baseline_metrics[name])))
    return cards


def _format_metric(name: str, value: float) -> str:
    if name in ("accuracy", "balanced-accuracy"):
        return f"{value:.1%}"
    if name in ("auc", "r2", "log-loss", "ndcg"):
        return f"{value:z.3f}"
    return format_rounded(value)


def _format_ratio(numerator: float, denominator: float) -> str:
    return f"{numerator / denominator:.1%}" if denominator else ""


def _make_confusion_matrix(evaluation: Evaluation, classes: Array) -> ConfusionMatrix:
    """Return the matrix of the most frequent `classes` in `evaluation`, with any others pooled in a last entry."""
    class_counts = np.bincount(evaluation.y_true, minlength=len(classes))
    shown_classes = np.sort(np.argsort(-class_counts, kind="stable")[:_MAX_MATRIX_CLASSES])
    matrix_indices = np.full(len(classes), len(shown_classes))
    matrix_indices[shown_classes] = np.arange(len(shown_classes))
    names = [truncate_text(str(classes[index]), 24) for index in shown_classes]
    if len(shown_classes) < len(classes):
        names.append("(the others)")
    return ConfusionMatrix(names, evaluation.compute_confusion_matrix(matrix_indices, len(names)))


def _compute_roc_curve(is_positive: Bools, scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
    false_positive_rate, true_positive_rate, _ = roc_curve(is_positive, scores, sample_weight=weights)
    return false_positive_rate, true_positive_rate


def _compute_precision_recall_curve(is_positive: Bools, scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
    precision, recall, _ = precision_recall_curve(is_positive, scores, sample_weight=weights)
    return recall, np.append(precision[:-1], precision[-2])  # scikit-learn's last precision is 1 by convention


def _compute_calibration_curve(is_positive: Bools, probabilities: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the mean of `probabilities` and of `is_positive` in each equal-width bin that has enough rows."""
    bin_count = 10 if len(probabilities) >= 2000 else 5
    bins = np.minimum(probabilities * bin_count, bin_count - 1).astype(np.intp)
    bin_weights = np.bincount(bins, weights)
    is_used = (np.bincount(bins) >= _MIN_CALIBRATION_BIN_ROWS) & (bin_weights > 0)
    mean_probabilities = np.bincount(bins, weights * probabilities)[is_used] / bin_weights[is_used]
    positive_fractions = np.bincount(bins, weights * is_positive)[is_used] / bin_weights[is_used]
    return mean_probabilities, positive_fractions


_ROC_CURVE = _CurveSpec(
    compute=_compute_roc_curve,
    x_label="false positive rate",
    y_label="true positive rate",
    caption="ROC curve, over all thresholds. A random ranking follows the diagonal.",
    line_style={},
)
_PRECISION_RECALL_CURVE = _CurveSpec(
    compute=_compute_precision_recall_curve,
    x_label="recall",
    y_label="precision",
    caption="Precision against recall, which is more informative for a rare class.",
    line_style={"drawstyle": "steps-post"},
    has_diagonal=False,
    legend_location="lower left",
)
_CALIBRATION_CURVE = _CurveSpec(
    compute=_compute_calibration_curve,
    x_label="predicted probability",
    y_label="observed frequency",
    caption="Calibration: on the diagonal, 70% of the rows with a probability of 0.7 are in the class.",
    line_style={"marker": "o", "markersize": 3},
)


def _draw_curves(evaluation: Evaluation, class_indices: Array, spec: _CurveSpec, ax: Axes) -> None:
    """Draw the curve of `spec` on `ax` for each of `class_indices`."""
    assert evaluation.classes is not None
    assert evaluation.scores is not None
    handles = []
    for class_index, color in zip(class_indices, get_class_colors(len(class_indices)), strict=True):
        x, y = spec.compute(evaluation.y_true == class_index, evaluation.scores[:, class_index], evaluation.weights)
        points = np.linspace(0, len(x) - 1, min(len(x), _MAX_CURVE_POINTS)).round().astype(np.intp)
        handles += ax.plot(x[points], y[points], color=color, **spec.line_style)
    if spec.has_diagonal:
        ax.plot([0, 1], [0, 1], color=MUTED, ls=":", lw=1)
    ax.set(xlabel=spec.x_label, ylabel=spec.y_label, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    add_legend(ax, handles, evaluation.classes[class_indices], loc=spec.legend_location)
    finish_axes(ax)


def _tabulate_quantiles(evaluation: Evaluation) -> HtmlTable:
    """Return the fraction of the targets in `evaluation` that are at most each predicted quantile, and its loss."""
    rows = []
    columns = evaluation.y_pred.reshape(evaluation.row_count, -1).T
    for quantile, y_pred in zip(evaluation.spec.quantiles, columns, strict=True):
        fraction = np.average(evaluation.y_true <= y_pred, weights=evaluation.weights)
        loss = np.average(compute_pinball_losses(evaluation.y_true, y_pred, (quantile,)), weights=evaluation.weights)
        rows.append([quantile, fraction, loss])
    return HtmlTable(["quantile", "fraction at or below it", "pinball loss"], rows)


def _draw_ndcg_curve(evaluation: Evaluation, ax: Axes) -> None:
    evaluations = [replace(evaluation, spec=replace(evaluation.spec, ndcg_at=depth)) for depth in _NDCG_DEPTHS]
    scores = [item.compute_metrics()["ndcg"] for item in evaluations]
    baseline_scores = [item.compute_baseline_metrics()["ndcg"] for item in evaluations]
    handles = ax.plot(_NDCG_DEPTHS, scores, color=_BLUE, marker="o", markersize=3)
    handles += ax.plot(_NDCG_DEPTHS, baseline_scores, color=MUTED, ls=":")
    ax.set(xlabel="top ranks", ylabel="NDCG", xticks=_NDCG_DEPTHS)
    add_legend(ax, handles, ["model", "random order"])
    finish_axes(ax)


def _render_regression_figures(evaluation: Evaluation) -> list[SvgFigure]:
    residuals = evaluation.y_true - evaluation.y_pred
    return [
        render_figure(
            partial(_draw_against_predictions, evaluation.y_pred, evaluation.y_true, "actual", 1),
            "Actual against predicted. A perfect model is on the diagonal.",
        ),
        render_figure(
            partial(_draw_against_predictions, evaluation.y_pred, residuals, "residual", 0),
            "Residuals: actual minus predicted. A trend or a changing variance is a pattern that the model misses.",
        ),
        render_figure(
            partial(_draw_residual_histogram, residuals, evaluation.weights),
            "The distribution of the residuals, excluding the outermost 1%.",
        ),
    ]


def _draw_against_predictions(y_pred: Floats, values: Floats, y_label: str, ideal_slope: int, ax: Axes) -> None:
    """Scatter a sample of `values` against `y_pred` on `ax`, with a line through the origin of `ideal_slope`."""
    rows = np.random.default_rng(0).permutation(len(y_pred))[:_MAX_SCATTER_POINTS]
    size, alpha = (14, 0.6) if len(rows) < 500 else (6, 0.3)
    ax.scatter(y_pred[rows], values[rows], s=size, color=_BLUE, alpha=alpha, linewidths=0, rasterized=True)
    anchor = y_pred[rows[0]]  # the axis limits include this point, so it must lie among the data
    ax.axline((anchor, anchor * ideal_slope), slope=ideal_slope, color=MUTED, ls=":", lw=1)
    ax.set(xlabel="predicted", ylabel=y_label)
    ax.locator_params(nbins=5)
    finish_axes(ax)


def _draw_residual_histogram(residuals: Floats, weights: Floats, ax: Axes) -> None:
    lower_edge, upper_edge = np.quantile(residuals, [0.005, 0.995])
    bin_count = 40 if len(residuals) > 1000 else 20
    edges = np.unique(np.linspace(lower_edge, upper_edge, bin_count + 1)).tolist()
    if len(edges) <= 2:
        edges = [lower_edge - 0.5, upper_edge + 0.5]
    ax.hist(residuals, edges, weights=weights, color=_BLUE, histtype="stepfilled")
    ax.set(xlabel="residual", ylabel="rows")
    ax.locator_params(nbins=5)
    finish_axes(ax)
