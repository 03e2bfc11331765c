"""The report and the plots of models with derived features."""

import re

import matplotlib.pyplot as plt
import pytest

import hedgerow
from hedgerow import plot
from tests.listings import make_listings
from tests.report.html_text import read_page_text

X, Y = make_listings()


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_report_describes_inputs_and_derived_features(tmp_path):
    new_X, new_y = make_listings(200, seed=1)
    names = {"review": "<i>review"}
    model = hedgerow.DecisionTreeRegressor(max_depth=4, derived_features="auto").fit(X.rename(columns=names), Y)
    hedgerow.report.write(model, new_X.rename(columns=names), new_y, tmp_path / "page.html")
    assert "<i>review" not in (tmp_path / "page.html").read_text("utf-8")
    text = " ".join(read_page_text(tmp_path / "page.html").split())
    assert "uses 6 columns" in text
    assert "Column '" not in text  # no warning
    assert "text_score(<i>review) text <i>review" in text
    assert re.search("Terms of the text scores.*superb.*awful", text)
    data_summary = text.rpartition("Data summary")[2]
    assert "<i>review free text 5.0% length" in data_summary
    assert "opens time 00:00 to 23:30" in data_summary
    assert "weekday" not in data_summary


def test_importance_plot_names_input_columns():
    model = hedgerow.DecisionTreeRegressor(max_depth=4, derived_features="auto").fit(X, Y)
    assert {label.get_text() for label in plot.importances(model).get_yticklabels()} == set(X)


def test_decision_boundary_labels_times_of_day():
    model = hedgerow.SVC(derived_features="auto").fit(X, Y > 4)
    ax = plot.decision_boundary(model, X, Y > 4, ["opens", "price"], resolution=20)
    labels = [label.get_text() for label in ax.get_xticklabels() if label.get_text()]
    assert len(labels) > 2
    assert all(re.fullmatch(r"\d\d:\d\d", label) for label in labels)
