"""Every output takes the same class as positive, and names it."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hedgerow
from tests.report.html_text import read_page_text


@pytest.fixture
def loans(run):
    """Write a file whose first class is the rare one, and fit a model on it."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"debt": rng.normal(size=300)})
    frame["status"] = np.where(frame["debt"] + rng.normal(size=300) > 1.5, "bad", "good")
    frame.to_csv("loans.csv", index=False)
    assert "The positive class is 'good'" in run("fit loans.csv --target status --model logistic --output model")[1]
    return frame


def read_positive_classes(path):
    """Return the classes that the lead, the partial dependence plot and the curves' legends name."""
    text = read_page_text(Path(path))
    legends = re.findall(r"<text[^>]*>(bad|good)</text>", Path(path).read_text("utf-8"))
    assert len(legends) == 3
    return {re.search(r"positive class is (\w+)", text)[1], re.search(r"probability: (\w+)", text)[1], *legends}


@pytest.mark.parametrize(("option", "expected"), [("", "good"), ("--positive BAD", "bad")])
def test_threshold_and_report_agree(run, loans, option, expected):
    model = hedgerow.load("model")
    probabilities = model.predict_proba(loans[["debt"]])[:, list(model.classes_).index(expected)]
    predictions = np.array(run(f"predict model loans.csv --threshold 0.3 {option}")[1].split()[1:])
    np.testing.assert_array_equal(predictions == expected, probabilities >= 0.3)

    scores = json.loads(run(f"evaluate model loans.csv --threshold 0.3 --json --report page.html {option}")[1])
    assert scores["positive_class"] == expected
    assert scores["metrics"]["accuracy"] == pytest.approx(np.mean(predictions == loans["status"]))
    assert read_positive_classes("page.html") == {expected}
    assert "at a probability of 0.3 or more" in read_page_text(Path("page.html"))

    comparison = json.loads(run(f"compare loans.csv --target status --models logistic --json {option}")[1])
    assert comparison["positive_class"] == expected


@pytest.mark.parametrize(("positive", "expected"), [(None, "good"), ("bad", "bad")])
def test_report_from_python_ignores_class_frequencies(loans, positive, expected):
    hedgerow.report.write(hedgerow.load("model"), loans[["debt"]], loans["status"], "page.html", positive=positive)
    assert read_positive_classes("page.html") == {expected}


def test_invalid_positive_class_is_rejected(run, loans):
    assert "'bad' or 'good'" in run("fit loans.csv --target status --positive late")[2]
    assert "two classes" in run("fit loans.csv --target debt --positive bad")[2]
    assert "requires --threshold" in run("predict model loans.csv --positive bad")[2]
    with pytest.raises(ValueError, match="positive must be 'bad' or 'good'"):
        hedgerow.report.write(hedgerow.load("model"), loans[["debt"]], loans["status"], "page.html", positive=1)
