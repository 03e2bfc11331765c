"""`score` accepts every form of target that `fit` does."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, f1_score, r2_score

import hedgerow
from hedgerow._base.scoring import convert_labels

X = np.random.default_rng(0).normal(size=(60, 2))
CODES = (X[:, 0] + X[:, 1] > 0).astype(int)
WEIGHTS = np.arange(60.0)
DATES = np.array(["2020-01-01", "2020-01-02"], "M8[D]")[CODES]
STRINGS = np.array(["no", "yes"])[CODES]
METRIC_LABELS = {
    "object integers": pd.Series(CODES, dtype=object),
    "object booleans": pd.Series(CODES == 1, dtype=object),
    "StringDType": STRINGS.astype(np.dtypes.StringDType()),
    "nullable integers": pd.Series(CODES, dtype="Int64"),
    "nullable booleans": pd.Series(CODES == 1, dtype="boolean"),
    "categorical": pd.Categorical(STRINGS),
    "polars categorical": pl.Series(STRINGS, dtype=pl.Categorical),
    "arrow text": pa.chunked_array([STRINGS]),
    "masked": np.ma.array(CODES),
}
LABELS = METRIC_LABELS | {
    "bytes": STRINGS.astype("S"),
    "arrow bytes": pa.chunked_array([STRINGS.astype("S").tolist()]),
    "dates": DATES,
    "date objects": DATES.tolist(),
    "times with a time zone": pd.Series(DATES).dt.tz_localize("Asia/Tokyo"),
    "durations": DATES - DATES.min(),
    "times of day": [dt.time(code) for code in CODES],
    "decimals": [Decimal(int(code)) for code in CODES],
    "intervals": pd.Series(pd.cut(CODES, 2)),
    "large integers": [2**70 + int(code) for code in CODES],
}


@pytest.mark.parametrize("form", LABELS)
def test_accuracy_does_not_depend_on_the_form_of_the_labels(form):
    predictions = hedgerow.DecisionTreeClassifier(max_depth=1).fit(X, CODES).predict(X)
    expected = accuracy_score(CODES, predictions, sample_weight=WEIGHTS)
    model = hedgerow.DecisionTreeClassifier(max_depth=1).fit(X, LABELS[form])
    assert model.score(X, LABELS[form], WEIGHTS) == expected < 1


@pytest.mark.parametrize("form", METRIC_LABELS)
def test_predictions_and_converted_labels_work_in_metrics(form):
    y = METRIC_LABELS[form]
    assert f1_score(convert_labels(y, 60), hedgerow.DecisionTreeClassifier().fit(X, y).predict(X), average="macro") == 1


@pytest.mark.parametrize(
    "name", [name for name in hedgerow.__all__ if name.endswith(("Classifier", "SVC", "cRegression"))]
)
def test_every_classifier_scores_object_labels_and_routes_weights(name):
    model = getattr(hedgerow, name)()
    if "n_estimators" in model.get_params():
        model.set_params(n_estimators=3)
    assert is_classifier(model)
    model.fit(X > 0, LABELS["object integers"])
    assert model.score(X > 0, LABELS["object integers"]) == np.mean(model.predict(X > 0) == CODES)
    with sklearn.config_context(enable_metadata_routing=True):
        routing = model.set_score_request(sample_weight=True).get_metadata_routing()
    assert routing.consumes("score", ["sample_weight", "groups"]) == {"sample_weight"}


def test_dates_match_across_units_and_containers():
    forms = [DATES, DATES.astype("M8[ns]"), DATES.tolist(), pl.Series(DATES), pd.Series(DATES).astype(object)]
    for y_train in forms:
        model = hedgerow.DecisionTreeClassifier().fit(X, y_train)
        assert [model.score(X, y) for y in forms] == [1] * len(forms)


def test_an_unknown_class_is_misclassified_and_another_type_is_rejected():
    model = hedgerow.DecisionTreeClassifier().fit(X, CODES)
    assert model.score(X, CODES * 7) == np.mean(CODES == 0)
    assert model.score(X, CODES == 1) == model.score(X, CODES * 1.0) == 1
    with pytest.raises(ValueError, match="y contains text, but the model's classes are numbers"):
        model.score(X, CODES.astype(str))


def test_several_outputs_are_correct_only_together():
    y = pd.DataFrame({"text": STRINGS, "code": X[:, 0] > 0})
    model = hedgerow.DecisionTreeClassifier(max_depth=1).fit(X, y)
    assert model.score(X, y) == (model.predict(X) == y.to_numpy()).all(axis=1).mean()
    with pytest.raises(ValueError, match="1 column"):
        model.score(X, STRINGS)
    indicators = (X > 0.5).astype(int)
    model = hedgerow.LogisticRegression().fit(X, sparse.csr_array(indicators))
    assert model.score(X, sparse.csr_array(indicators)) == accuracy_score(indicators, model.predict(X))


@pytest.mark.parametrize("scale", [1, 1e-200, 1e90])
def test_r2_does_not_depend_on_the_units(scale):
    y = X**3
    expected = r2_score(y, hedgerow.LinearRegression().fit(X, y).predict(X), sample_weight=WEIGHTS)
    assert hedgerow.LinearRegression().fit(X, y * scale).score(X, y * scale, WEIGHTS * scale) == pytest.approx(expected)
