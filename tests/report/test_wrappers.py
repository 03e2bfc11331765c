"""The report on scikit-learn's wrappers."""

import re

import pytest

import hedgerow
from tests.wrapped_models import fit_wrapper, make_table, make_target


@pytest.mark.parametrize(
    ("name", "expected_texts"),
    [
        (
            "nested",
            ["This FixedThresholdClassifier has 4 estimators", "predicts no at a probability of 0.4", "1.1.2.1.2"],
        ),
        ("hard voting with ties", ["majority vote, with weights 1, 2, 1"]),
        ("log1p transformer", ["applies expm1 to the prediction"]),
        ("default threshold", ["at a decision value of 0 or more", "describes the LinearSVC alone", "(intercept)"]),
    ],
)
def test_the_report_scores_and_describes_the_wrapper(name, expected_texts, tmp_path):
    model = fit_wrapper(name)
    X, values = make_table(1)
    y = make_target(values, len(getattr(model, "classes_", [])))

    hedgerow.report.write(model, X, y, tmp_path / "report.html")

    page = (tmp_path / "report.html").read_text("utf-8")
    assert [text for text in expected_texts if text not in page] == []
    score, percent_sign = re.search(r'"card">[^<]+<b>([-.\d]+)(%?)</b>', page).groups()  # accuracy or R2
    assert float(score) / (100 if percent_sign else 1) == pytest.approx(model.score(X, y), abs=1e-3)
