"""Model files with derived features, vector leaves and times of day."""

import copy

import numpy as np
import pytest
from sklearn.base import clone

import hedgerow
from tests.derived_tables import ALL_KINDS, get_derived_kinds, make_derived_table, make_labels
from tests.store.test_files import predict_outputs, read_contents, save_and_load, write_contents

X, TARGETS = make_derived_table()
LABELS = make_labels(TARGETS, 2)
X_NEW = make_derived_table(1, 100)[0]


@pytest.mark.parametrize(
    "model",
    [
        hedgerow.C45Classifier(),
        hedgerow.RandomForestClassifier(3),
        hedgerow.GradientBoostingClassifier(n_estimators=3),
        hedgerow.BaggingClassifier(n_estimators=3, max_features=6),
        hedgerow.AdaBoostClassifier(n_estimators=3),
        hedgerow.LogisticRegression(),
        hedgerow.SVR(standardize=True),
    ],
    ids=lambda model: type(model).__name__,
)
def test_derived_features_round_trip(model, tmp_path):
    model = clone(model).set_params(derived_features=ALL_KINDS).fit(X, LABELS)
    loaded = save_and_load(model, tmp_path)

    assert get_derived_kinds(loaded) == set(ALL_KINDS)
    assert read_contents(tmp_path / "model")["version"] == 2
    assert loaded.get_params() == model.get_params()
    assert loaded._model.schema == model._model.schema
    np.testing.assert_array_equal(predict_outputs(loaded, X_NEW), predict_outputs(model, X_NEW))


def test_loaded_forest_recovers_its_out_of_fold_scores(tmp_path):
    forest = hedgerow.RandomForestRegressor(3, random_state=0).fit(X, TARGETS)
    actual = save_and_load(forest, tmp_path).oob_curve(X, TARGETS)
    np.testing.assert_array_equal(actual["error"], forest.oob_curve(X, TARGETS)["error"])


@pytest.mark.parametrize(
    ("model", "columns", "class_count"),
    [
        (hedgerow.DecisionTreeClassifier(), ["opens"], 2),
        (hedgerow.GradientBoostingClassifier(learning_rate=0.5), ["price"], 5),
        (hedgerow.BaggingClassifier(hedgerow.LogisticRegression(derived_features="auto"), 2), ["sold"], 2),
    ],
    ids=["times of day", "vector leaves", "members with derived features"],
)
def test_probabilities_are_unchanged_by_saving(model, columns, class_count, tmp_path):
    model = clone(model).set_params(random_state=0).fit(X[columns], make_labels(TARGETS, class_count))
    np.testing.assert_array_equal(save_and_load(model, tmp_path).predict_proba(X_NEW), model.predict_proba(X_NEW))


@pytest.fixture(scope="module")
def saved_contents(tmp_path_factory):
    """The document of a tree that has every kind of derived feature."""
    path = tmp_path_factory.mktemp("format2") / "model"
    hedgerow.save(hedgerow.DecisionTreeRegressor(derived_features=ALL_KINDS, max_depth=5).fit(X, TARGETS), path)
    return read_contents(path)


@pytest.mark.parametrize(
    ("item_type", "key", "value"),
    [
        ("column", "column", 7),
        ("column", "column", -1),
        ("column", "column", 4),  # it has levels
        ("constant", "value", np.inf),
        ("level_lookup", "values", np.zeros(1)),
        ("level_lookup", "column", 0),
        ("term_sum", "points", np.zeros(1, np.int64)),
        ("term_sum", "vocabulary", 1),
        ("term_sum", "column", 0),
        ("step_function", "values", np.zeros(2)),
        ("step_function", "bounds", np.zeros(0)),
        ("/", "operands", [0]),
        ("/", "operands", [0, 10**6]),
        ("/", "operands", [0, -1]),
        ("/", "type", "**"),
        ("arithmetic", "node", -1),
        ("arithmetic", "shares", [[7, 1.0]]),
        ("arithmetic", "shares", [[3, 1.0]]),  # its expression reads other columns
        ("arithmetic", "levels", ["a"]),
        ("arithmetic", "kind", "other"),
        ("category_pairs", "keys", np.arange(100)),
    ],
)
def test_damaged_derived_feature_is_rejected(item_type, key, value, saved_contents, tmp_path):
    contents = copy.deepcopy(saved_contents)
    data = contents["model"]["schema"]["derived_features"]
    item = next(item for item in data["nodes"] + data["features"] if item_type in (item.get("type"), item.get("kind")))
    item[key] = value
    with pytest.raises(hedgerow.ModelFileError, match="is damaged"):
        hedgerow.load(write_contents(contents, tmp_path / "model"))


@pytest.mark.parametrize("term", ["", " ", "Upper", "a,b", "x" * 41, 3])
def test_damaged_term_is_rejected(term, saved_contents, tmp_path):
    contents = copy.deepcopy(saved_contents)
    contents["model"]["schema"]["derived_features"]["vocabularies"][0][0] = term
    with pytest.raises(hedgerow.ModelFileError, match="is damaged"):
        hedgerow.load(write_contents(contents, tmp_path / "model"))


def test_split_on_a_removed_feature_is_rejected(saved_contents, tmp_path):
    contents = copy.deepcopy(saved_contents)
    del contents["model"]["schema"]["derived_features"]["features"][1:]
    with pytest.raises(hedgerow.ModelFileError, match="a split's column"):
        hedgerow.load(write_contents(contents, tmp_path / "model"))
