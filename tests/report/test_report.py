"""The report and the demo page, as text and in a browser."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics

import hedgerow
from hedgerow._analysis.evaluation import Evaluation
from hedgerow._analysis.inputs import encode_for_model, make_evaluation_dataset
from hedgerow._cli.main import main
from tests.conftest import ROOT
from tests.export.model_fixtures import SPECIAL_STRINGS, fit_model, format_test_id, make_table
from tests.report.html_text import read_page_text

CHROMIUM_OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture
def report_path(tmp_path):
    return tmp_path / "report.html"


def compute_metrics(model, X, y, sample_weight):
    dataset = make_evaluation_dataset(model, encode_for_model(model, X), y, sample_weight)
    return Evaluation.from_model(model, X, dataset).compute_metrics()


def test_classification_metrics_match_scikit_learn(penguins):
    X = penguins[0][["bill_depth_mm", "sex"]]
    y = penguins[1]
    weights = np.arange(344) % 3
    model = hedgerow.LogisticRegression().fit(X, y)
    y_pred = model.predict(X)
    probabilities = model.predict_proba(X)
    expected = {
        "accuracy": metrics.accuracy_score(y, y_pred, sample_weight=weights),
        "balanced-accuracy": metrics.balanced_accuracy_score(y, y_pred, sample_weight=weights),
        "auc": metrics.roc_auc_score(y, probabilities, multi_class="ovr", sample_weight=weights),
        "log-loss": metrics.log_loss(y, probabilities, sample_weight=weights),
    }
    assert compute_metrics(model, X, y, weights) == pytest.approx(expected)


def test_regression_metrics_match_scikit_learn(penguins):
    X = penguins[0][["bill_depth_mm", "sex"]]
    y = np.arange(344)
    weights = np.arange(344) % 3
    model = hedgerow.Ridge().fit(X, y)
    expected = [
        metric(y, model.predict(X), sample_weight=weights)
        for metric in (metrics.r2_score, metrics.root_mean_squared_error, metrics.mean_absolute_error)
    ]
    assert list(compute_metrics(model, X, y, weights).values()) == pytest.approx(expected)


def test_report_states_basis_of_scores(penguins, report_path):
    X, y = penguins
    X = X.assign(noise=np.random.default_rng(0).random(len(y)))
    forest = hedgerow.RandomForestClassifier(30, oob_score=True, random_state=0).fit(X, y)
    hedgerow.report.write(forest, X, y, report_path)
    text = read_page_text(report_path)
    assert "Scores are out-of-bag" in text
    assert f"Accuracy{forest.oob_score_:.1%}" in text

    hedgerow.report.write(forest, X[::2], y[::2], report_path)
    text = read_page_text(report_path)
    assert "Scores are on the rows given" in text
    assert not re.search("held-out|out-of-bag", text, re.IGNORECASE)

    data_path = ROOT / "examples" / "penguins.csv"
    assert (
        main(["fit", str(data_path), "--target", "species", "--model", "logistic", "--report", str(report_path)]) == 0
    )
    text = read_page_text(report_path)
    assert "Predicting species" in text
    assert "Scores are held-out (5 folds)" in text
    assert "island=Dream" in text


@pytest.mark.parametrize(
    ("model", "expected_text"),
    [
        (hedgerow.DecisionTreeRegressor(pruning="ccp"), "rules that cover the most training rows"),
        (hedgerow.AdaBoostRegressor(), "first tree"),
        (hedgerow.SVR(), "support vectors"),
    ],
    ids=format_test_id,
)
def test_regression_report_has_every_section(model, expected_text, report_path):
    model, X = fit_model(model, 0)
    X_test, signal = make_table(1)
    hedgerow.report.write(model, X_test[X.columns[::-1]], np.abs(signal), report_path)
    text = read_page_text(report_path)
    assert expected_text in text
    assert "Residuals" in text
    assert "Partial dependence" in text


def test_report_on_wide_sparse_input_with_unknown_or_single_class(report_path):
    X = sparse.random_array((200, 500), density=0.05, rng=0, format="csr")
    y = np.arange(200) % 3
    model = hedgerow.LinearSVC().fit(X, y)
    hedgerow.report.write(model, X, np.where(y == 2, 7, y), report_path)
    assert "first 100 of 500 columns" in read_page_text(report_path)
    hedgerow.report.write(model, X[:3], [1, 1, 1], report_path)
    assert "ROC" not in read_page_text(report_path)


@pytest.mark.parametrize(
    "model", [hedgerow.DecisionTreeClassifier(), hedgerow.LogisticRegression()], ids=format_test_id
)
def test_markup_and_template_syntax_in_user_text_are_escaped(model, report_path):
    name = "<u>{{ 6 * 7 }}"
    labels = np.repeat(["<u>a\x1b", "<u>b"], 20)
    X = pd.DataFrame({name: labels})
    y = pd.Series(labels, name="<u>y")
    hedgerow.report.write(model.fit(X, y), X, y, report_path)
    page = report_path.read_text("utf-8")
    assert "<u>" not in page
    assert "\x1b" not in page
    text = read_page_text(report_path)
    assert f"It relies most on {name}." in text
    assert "Predicting <u>y" in text
    assert r"<u>a\x1b" in text


@pytest.mark.slow
def test_pages_open_in_browser_without_errors_requests_or_overflow(tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright

    model, X = fit_model(hedgerow.C45Classifier(min_branch_weight=12), 8)
    title = "</title><script>alert(1)</script>"
    hedgerow.report.write(model, X, model.predict(X), tmp_path / "report.html", title=title)
    assert main(["demo", "--output", str(tmp_path / "demo.html")]) == 0
    expected_texts_by_page = {"report": [title, *SPECIAL_STRINGS[:5], "好瓜"], "demo": ["held-out ones", "RBF SVM"]}
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_OFFLINE_FLAGS) as browser,
    ):
        for name, expected_texts in expected_texts_by_page.items():
            url = (tmp_path / f"{name}.html").as_uri()
            for width in (1280, 375):
                page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
                events = []
                for event_type in ("console", "pageerror", "request"):
                    page.on(event_type, lambda event, events=events: events.append(getattr(event, "url", event)))
                page.goto(url)
                assert [event for event in events if not str(event).startswith("data:")] == [url]
                assert page.evaluate("document.documentElement.scrollWidth") <= width
                assert all(text in page.inner_text("body") for text in expected_texts)
                assert page.locator("figure svg").count() >= 10
