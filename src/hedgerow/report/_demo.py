"""The demo page, which fits every model family on Fisher's iris data."""

import os
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split

from hedgerow import plot
from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Array
from hedgerow.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
)
from hedgerow.linear_model import LogisticRegression
from hedgerow.report._rendering import SvgFigure, check_report_dependencies, render_figure, write_page
from hedgerow.report._structure import tabulate_rules
from hedgerow.svm import SVC
from hedgerow.tree import C45Classifier, DecisionTreeClassifier

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class _FamilyDemo:
    """One family's decision regions and held-out accuracy."""

    name: str
    accuracy: float
    figure: SvgFigure


def write_demo(path: str | os.PathLike[str]) -> float:
    """Write the page to `path`, and return the held-out accuracy of its decision tree."""
    check_report_dependencies()
    iris = load_iris()
    X = pa.table(dict(zip(iris.feature_names, iris.data.T, strict=True)))
    y = iris.target_names[iris.target]
    training_rows, test_rows = train_test_split(np.arange(len(y)), test_size=1 / 3, stratify=y, random_state=0)
    tree = DecisionTreeClassifier(max_depth=3).fit(X.take(training_rows), y[training_rows])
    accuracy = tree.score(X.take(test_rows), y[test_rows])

    sepals = X.select([0, 1])
    training_sepals = sepals.take(training_rows)
    families = []
    for name, model, caption in _list_families():
        model.set_params(random_state=0).fit(training_sepals, y[training_rows])
        figure = render_figure(partial(_draw_decision_regions, model, training_sepals, y[training_rows]), caption)
        families.append(_FamilyDemo(name, model.score(sepals.take(test_rows), y[test_rows]), figure))

    write_page(
        path,
        "demo.html.jinja",
        scatter_figures=_render_scatter_figures(X, y),
        accuracy=accuracy,
        tree=plot.tree(tree),
        rules=tabulate_rules(tree),
        families=families,
    )
    return accuracy


def _list_families() -> list[tuple[str, Estimator, str]]:
    """Return the name, an unfitted estimator and a caption for each family."""
    return [
        ("CART", DecisionTreeClassifier(max_depth=4), "One tree partitions the plane into rectangles."),
        ("C4.5", C45Classifier(), "It is pruned, so it has fewer regions."),
        ("Bagging", BaggingClassifier(n_estimators=30), "Trees fitted on bootstrap samples vote."),
        ("Random forest", RandomForestClassifier(), "Each split also samples the columns."),
        ("Extra trees", ExtraTreesClassifier(), "Random thresholds give smoother boundaries."),
        ("AdaBoost", AdaBoostClassifier(), "Each stump gives more weight to the previous ones' errors."),
        ("Gradient boosting", GradientBoostingClassifier(), "Each small tree corrects the sum of the previous ones."),
        ("Logistic regression", LogisticRegression(), "Its boundaries are linear."),
        ("Linear SVM", SVC(kernel="linear"), "Its margins are dashed, and its support vectors are circled."),
        ("RBF SVM", SVC(), "A kernel allows curved boundaries."),
    ]


def _render_scatter_figures(X: pa.Table, y: Array) -> list[SvgFigure]:
    def render_scatter(columns: list[int], caption: str) -> SvgFigure:
        projection = "3d" if len(columns) == 3 else None
        return render_figure(lambda ax: plot.scatter(X, y, columns, ax=ax), caption, projection=projection)

    return [
        render_scatter([0, 1, 2], "In three dimensions, the species are nearly separable."),
        render_scatter([0, 1], "By their sepals alone, versicolor and virginica overlap."),
        render_scatter([2, 3], "Their petals separate them much better."),
    ]


def _draw_decision_regions(model: Estimator, X: pa.Table, y: Array, ax: Axes) -> None:
    plot.decision_boundary(model, X, y, ax=ax)
    if legend := ax.get_legend():
        legend.set_loc("upper right")
