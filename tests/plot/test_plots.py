"""Tree figures and matplotlib plots."""

import io
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import image
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.neighbors import KNeighborsClassifier

import hedgerow
from hedgerow import plot
from hedgerow._analysis.formatting import format_level
from hedgerow._analysis.palette import ACCENT, get_class_colors, tint_color
from hedgerow._utils.text import escape_unprintable
from hedgerow.plot._axes import find_font_family
from tests.export.model_fixtures import SHAP_MODELS, SPECIAL_STRINGS, fit_model, format_test_id

BILL_COLUMNS = ["bill_length_mm", "bill_depth_mm"]
requires_chinese_font = pytest.mark.skipif(not find_font_family("瓜"), reason="no font has Chinese characters")


@pytest.fixture
def ax():
    return Figure().add_subplot()


def list_svg_texts(svg):
    return ["".join(node.itertext()) for node in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def list_drawn_texts(ax):
    """Return the text elements of the figure of `ax`."""
    buffer = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(buffer, format="svg")
    return list_svg_texts(buffer.getvalue())


def test_tree_figure_shows_names_and_levels_literally():
    for name in SPECIAL_STRINGS[:8]:
        X = pd.DataFrame({name: SPECIAL_STRINGS})
        texts = {
            text.replace("\xa0", " ")
            for text in list_svg_texts(plot.tree(hedgerow.ID3Classifier().fit(X, SPECIAL_STRINGS)).svg)
        }
        assert {escape_unprintable(name), *map(format_level, SPECIAL_STRINGS)} <= texts


@pytest.mark.parametrize(("model", "n_classes"), SHAP_MODELS[:17], ids=format_test_id)
@pytest.mark.filterwarnings("ignore:X has feature names")
def test_tree_figure_highlights_decision_path(model, n_classes):
    model, X = fit_model(model, n_classes)
    tree = model if hasattr(model, "tree_") else np.ravel(np.array(model.estimators_, object))[0]
    row = X.dropna()[:1]
    figure = plot.tree(tree, row=row, max_depth=1)
    highlighted_nodes = {
        int(line.split()[0]) for line in figure.dot.splitlines() if "fillcolor" in line and ACCENT in line
    }
    assert highlighted_nodes == set(tree.decision_path(row).indices)
    assert len(list_svg_texts(figure._repr_svg_())) > 2
    assert plot.tree(tree).dot.count("fillcolor") < 60


def test_tree_figure_shows_missing_value_branch_and_truncation(penguins, tmp_path):
    X, y = penguins
    texts = list_svg_texts(
        plot.tree(hedgerow.DecisionTreeClassifier(max_depth=3).fit(X, y), tmp_path / "tree.svg", max_depth=1).svg
    )
    assert {"flipper_length_mm", "≤ 206.5", "or missing", "4 leaves below", "n = 344"} <= set(texts)
    assert (tmp_path / "tree.svg").read_text("utf-8").startswith("<svg")
    assert "if missing: placed by" in hedgerow.export.to_dot(
        hedgerow.DecisionTreeClassifier(missing="surrogate").fit(X, y)
    )


@requires_chinese_font
def test_chinese_characters_are_drawn():
    """Without the glyphs, both names would be drawn as the same boxes."""
    trees = [hedgerow.ID3Classifier().fit(pd.DataFrame({name: ["a", "b"]}), [0, 1]) for name in ("色泽", "根蒂")]
    first, second = (image.imread(io.BytesIO(plot.tree(tree).png)) for tree in trees)
    assert first.shape != second.shape or (first != second).any()


@requires_chinese_font
def test_plot_shows_names_and_levels_literally(ax):
    X = pd.DataFrame({"$a$ 色泽": SPECIAL_STRINGS, "_b\\": range(len(SPECIAL_STRINGS))})
    texts = list_drawn_texts(plot.scatter(X, [f"_{level}" for level in SPECIAL_STRINGS], ax=ax))
    assert {*X, *map(escape_unprintable, filter(None, SPECIAL_STRINGS)), "_$x$ \\$", "_好瓜"} <= set(texts)
    ax.figure.savefig(io.BytesIO(), format="png")  # a missing glyph would warn


@pytest.mark.parametrize(
    "container", [lambda X: X, pl.from_pandas, np.asarray, lambda X: sparse.csr_array(X.to_numpy())]
)
@pytest.mark.parametrize("model", [hedgerow.SVC(), hedgerow.LinearSVC(standardize=True), KNeighborsClassifier()])
def test_region_colors_match_predictions(penguins, ax, container, model):
    X = penguins[0][BILL_COLUMNS].fillna(20).round()
    y = penguins[1].to_numpy()
    model.fit(container(X), y)
    mesh = plot.decision_boundary(model, container(X), y, resolution=20, ax=ax).collections[0]
    corners = mesh.get_coordinates().data
    centers = pd.DataFrame((corners[1:, 1:] / 2 + corners[:-1, :-1] / 2).reshape(-1, 2), columns=BILL_COLUMNS)
    colors = dict(zip(model.classes_, get_class_colors(3), strict=True))
    expected = [tint_color(colors[label], 0.25) for label in model.predict(container(centers))]
    assert ["#" + bytes(rgb).hex() for rgb in mesh.get_array().data.reshape(-1, 3)] == expected


def test_svm_margins_and_support_vectors_are_drawn(ax):
    X = np.array([[3.0, 3], [4, 3], [1, 1]])
    y = [1, 1, -1]
    _, *contours, support_vectors = plot.decision_boundary(
        hedgerow.SVC(kernel="linear", C=1e6).fit(X, y), X, ax=ax
    ).collections
    for contour, coordinate_sum in zip(contours, [2, 4, 6], strict=True):
        np.testing.assert_allclose(contour.get_paths()[0].vertices.sum(axis=1), coordinate_sum, atol=1e-2)
    assert support_vectors.get_offsets().tolist() == [[1, 1], [3, 3]]


def test_decision_boundary_labels_levels_and_dates(ax):
    model, X = fit_model(hedgerow.SVC(), 3)
    texts = list_drawn_texts(plot.decision_boundary(model, X, columns=["when", "order"], ax=ax))
    assert {"low", "high", "2020", "other columns at typical values"} <= set(texts)


def test_plotted_values_match_model_attributes(penguins):
    X, y = penguins
    tree = hedgerow.DecisionTreeClassifier(pruning="ccp").fit(X, y)
    booster = hedgerow.GradientBoostingClassifier().fit(X, y)
    forest = hedgerow.RandomForestClassifier(9).fit(X, y)
    path = hedgerow.Lasso().regularization_path(X, y == "Adelie")
    error_bars = plot.pruning_path(tree, ax=Figure().add_subplot()).containers[1]
    np.testing.assert_allclose(
        np.ptp(error_bars[2][0].get_segments(), axis=1)[:, 1], 2 * tree.pruning_.path["standard_error"][::-1]
    )
    for ax, expected in [
        (plot.training_curve(booster, ax=Figure().add_subplot()), booster.train_score_),
        (plot.training_curve(forest, X, y, ax=Figure().add_subplot()), forest.oob_curve(X, y)["error"]),
        (
            plot.coefficient_path(path, top=20, ax=Figure().add_subplot()),
            path.coefs[:, 0, np.abs(path.coefs).max(axis=0).argmax()],
        ),
    ]:
        np.testing.assert_array_equal(ax.lines[0].get_ydata(), expected)
    widths = [bar.get_width() for bar in plot.importances(forest, ax=Figure().add_subplot()).patches]
    np.testing.assert_array_equal(widths, np.sort(forest.feature_importances_))
    assert plot.scatter(X, y, [*BILL_COLUMNS, "year"], ax=Figure().add_subplot(projection="3d")).get_zlabel() == "year"


@pytest.mark.parametrize(
    ("module", "extra", "call"),
    [
        ("pygraphviz", "plot", lambda model, X, y: plot.tree(model)),
        ("matplotlib.pyplot", "plot", lambda model, X, y: plot.scatter(X, y)),
        ("matplotlib", "plot", lambda model, X, y: hedgerow.report.write(model, X, y, "unused")),
        ("jinja2", "plot", lambda model, X, y: hedgerow.report.write(model, X, y, "unused")),
        ("onnx", "onnx", lambda model, X, y: hedgerow.export.to_onnx(model)),
        ("shap", "shap", lambda model, X, y: hedgerow.explain.shap_values(model, X).explanation()),
    ],
)
def test_missing_dependency_error_names_install_command(penguins, monkeypatch, module, extra, call):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError, match=rf'pip install "\.\[{extra}\]"'):
        call(hedgerow.DecisionTreeClassifier().fit(*penguins), *penguins)
