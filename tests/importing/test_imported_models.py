"""Imported models work with the exports, the report, model files and the commands. Damaged files are rejected."""

import io
import json
import pickle
from functools import cache

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import ensemble

import hedgerow
from hedgerow import plot, report
from hedgerow._importing import trees
from hedgerow._importing.sources import load_or_import_model
from hedgerow.tree._predict import packing
from tests.export.engines import check_export
from tests.importing.peer_fixtures import (
    IGNORE_FOREST_WARNING,
    LIGHTGBM_PARAMETERS,
    XGBOOST_PARAMETERS,
    make_boundary_rows,
    make_frame,
    make_target,
)

pytestmark = IGNORE_FOREST_WARNING

X, Y = make_frame()
LABELS = make_target(Y, 2)
SOURCES = {
    "lightgbm": lightgbm.LGBMClassifier(**LIGHTGBM_PARAMETERS),
    "xgboost": xgboost.XGBClassifier(**XGBOOST_PARAMETERS),
    "histogram": ensemble.HistGradientBoostingClassifier(max_iter=3),
    "forest": ensemble.RandomForestClassifier(3, max_depth=5, categorical_features="from_dtype", random_state=0),
}
FILE_NAMES = ["model.txt", "model.json", "model.ubj"]


@cache
def fit_source(name):
    return SOURCES[name].fit(X, LABELS)


def save_source(path):
    """Write the file of the library that the suffix of `path` belongs to, and return the source estimator."""
    source = fit_source("lightgbm" if path.suffix == ".txt" else "xgboost")
    getattr(source, "booster_", source).save_model(path)
    return source


@pytest.mark.parametrize("name", SOURCES)
def test_exports_and_saved_copy_match(name, tmp_path):
    model = hedgerow.import_model(fit_source(name), X)
    rows = make_boundary_rows(model, X[:50])
    for engine in ("sqlite", "onnx"):
        check_export(engine, model, rows)
    hedgerow.save(model, tmp_path / "model")
    np.testing.assert_array_equal(
        load_or_import_model(tmp_path / "model").predict_proba(rows), model.predict_proba(rows)
    )


def test_report_has_no_training_curve(tmp_path):
    report.write(hedgerow.import_model(fit_source("lightgbm")), X, LABELS, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "北京" in page
    assert "The training curve" not in page


def test_training_curve_is_rejected():
    with pytest.raises(TypeError, match="has no training curve"):
        plot.training_curve(hedgerow.import_model(fit_source("xgboost")))


@pytest.mark.parametrize("file_name", FILE_NAMES)
def test_commands_take_the_file(file_name, run, tmp_path):
    source = save_source(tmp_path / file_name)
    X.assign(target=LABELS).to_csv("rows.csv", index=False)
    exit_code, output, errors = run(f"predict {file_name} rows.csv --probabilities")
    assert exit_code == 0, errors
    actual = pd.read_csv(io.StringIO(output))["probability_1"]
    np.testing.assert_allclose(actual, source.predict_proba(X)[:, 1], atol=1e-6)
    assert "GradientBoostingClassifier" in run(f"show {file_name}")[1]
    assert "accuracy" in run(f"evaluate {file_name} rows.csv --target target")[1]
    assert run(f"export {file_name} --as sql --output model.sql")[0] == 0


@pytest.mark.parametrize("file_name", FILE_NAMES)
def test_truncated_file_is_rejected(file_name, tmp_path):
    path = tmp_path / file_name
    save_source(path)
    contents = path.read_bytes()
    for length in np.linspace(0, len(contents) - 3, 25).astype(int):
        path.write_bytes(contents[:length])
        with pytest.raises(hedgerow.ModelFileError, match=file_name):
            hedgerow.import_model(path)


@pytest.mark.parametrize(
    ("key", "value"),
    [("left_children", 0), ("right_children", 1), ("right_children", -1), ("left_children", 999), ("split_indices", 5)],
)
def test_invalid_index_is_rejected(key, value, tmp_path):
    path = tmp_path / "model.json"
    save_source(path)
    document = json.loads(path.read_bytes())
    document["learner"]["gradient_booster"]["model"]["trees"][0][key][0] = value
    path.write_text(json.dumps(document))
    with pytest.raises(hedgerow.ModelFileError, match="is damaged"):
        hedgerow.import_model(path)


def test_pickle_is_not_opened(tmp_path, monkeypatch):
    path = tmp_path / "model.pkl"
    path.write_bytes(pickle.dumps(fit_source("forest")))
    monkeypatch.setattr(ensemble.RandomForestClassifier, "__setstate__", pytest.fail)
    for load in (hedgerow.import_model, load_or_import_model):
        with pytest.raises(hedgerow.ModelFileError, match="is a pickle"):
            load(path)


def test_too_many_listed_levels_are_rejected(monkeypatch):
    monkeypatch.setattr(trees, "_MAX_LEVEL_SET_ITEM_COUNT", 5)
    with pytest.raises(ValueError, match="list more than 5 levels"):
        hedgerow.import_model(fit_source("forest"))


def test_level_sets_without_bitmaps_give_the_same_predictions(monkeypatch):
    source = fit_source("forest")
    assert len(hedgerow.import_model(source)._model.predictor._packed.set_bitmaps)
    monkeypatch.setattr(packing, "_MAX_BITMAP_WORD_COUNT", 0)
    np.testing.assert_allclose(hedgerow.import_model(source).predict_proba(X), source.predict_proba(X))
