"""`BlendClassifier` and `BlendRegressor`: prediction, parameters, model files, exports and explanations."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import VotingClassifier, VotingRegressor

import hedgerow
from hedgerow import explain
from hedgerow._serialization.archive import read_archive, write_archive
from tests.export.engines import ENGINES, check_export
from tests.selection.review_data import make_reviews

X, TARGET = make_reviews(300, seed=0)
X_TEST, _ = make_reviews(40, seed=1)
X_TEST.loc[0, ["review", "date", "price"]] = None
LABELS = np.array(["low", "medium", "high"])[np.digitize(TARGET, np.quantile(TARGET, [0.3, 0.7]))]
WEIGHTS = [3, 1, 2]


def make_classifiers():
    """Return members whose schemas differ: the tree keeps the reviews as levels, and reads `stars` as a category."""
    return [
        ("boosting", hedgerow.GradientBoostingClassifier(n_estimators=5, random_state=0)),
        ("tree", hedgerow.DecisionTreeClassifier(max_depth=3, categorical_features=["stars"], random_state=0)),
        ("logistic", hedgerow.LogisticRegression(standardize=True, derived_features="auto")),
    ]


def make_regressors():
    return [
        ("boosting", hedgerow.GradientBoostingRegressor(n_estimators=5, random_state=0)),
        ("tree", hedgerow.DecisionTreeRegressor(max_depth=3, categorical_features=["stars"], random_state=0)),
        ("ridge", hedgerow.Ridge(standardize=True, derived_features="auto")),
    ]


@pytest.fixture(scope="module")
def classifier():
    return hedgerow.BlendClassifier(make_classifiers(), weights=WEIGHTS).fit(X, LABELS)


@pytest.fixture(scope="module")
def regressor():
    return hedgerow.BlendRegressor(make_regressors(), weights=WEIGHTS).fit(X, TARGET)


@pytest.fixture(params=["classifier", "regressor"])
def blend(request):
    return request.getfixturevalue(request.param)


def test_predictions_equal_those_of_scikit_learn_voting(classifier, regressor):
    voting_classifier = VotingClassifier(make_classifiers(), voting="soft", weights=WEIGHTS).fit(X, LABELS)
    np.testing.assert_allclose(classifier.predict_proba(X_TEST), voting_classifier.predict_proba(X_TEST), atol=1e-9)
    np.testing.assert_array_equal(classifier.predict(X_TEST), voting_classifier.predict(X_TEST))
    voting_regressor = VotingRegressor(make_regressors(), weights=WEIGHTS).fit(X, TARGET)
    np.testing.assert_allclose(regressor.predict(X_TEST), voting_regressor.predict(X_TEST))


@pytest.mark.parametrize("engine", ENGINES)
def test_export_equals_predict_on_unseen_texts_and_levels(blend, engine):
    assert {"calendar", "text"} <= set(blend.derived_features_["kind"])
    check_export(engine, blend, X_TEST.assign(stars=X_TEST["stars"] + 0.5 * (X_TEST.index % 2)))


def test_saved_blend_has_format_2_and_equal_predictions(blend, tmp_path):
    hedgerow.save(blend, tmp_path / "model")
    loaded = hedgerow.load(tmp_path / "model")
    assert repr(loaded) == repr(blend)
    np.testing.assert_array_equal(loaded.predict(X_TEST), blend.predict(X_TEST))
    plain_blend = hedgerow.BlendRegressor([("ridge", hedgerow.Ridge())]).fit(X[["price"]], TARGET)
    hedgerow.save(plain_blend, tmp_path / "model")
    with (tmp_path / "model").open("rb") as file:
        assert read_archive(file)["version"] == 2


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("member_weights", np.array([0.5, 0.5])),
        ("member_weights", np.array([1.0, 1.0, -1.0])),
        ("member_names", ["a", "a", "b"]),
        ("members", []),
        ("classes", [np.array(["a", "b", "c"])]),
    ],
)
def test_inconsistent_file_is_rejected(classifier, key, value, tmp_path):
    path = tmp_path / "model"
    hedgerow.save(classifier, path)
    with path.open("rb") as file:
        document = read_archive(file)
    document["model"][key] = value
    with path.open("wb") as file:
        write_archive(file, document)
    with pytest.raises(hedgerow.ModelFileError, match="a member's"):
        hedgerow.load(path)


def test_blend_loads_if_a_derived_feature_reads_a_column_that_members_encode_differently(tmp_path):
    features = X[["price", "stars"]]
    members = [
        ("numeric", hedgerow.Ridge()),
        ("categorical", hedgerow.Ridge(categorical_features=["stars"], derived_features=["linear"])),
    ]
    blend = hedgerow.BlendRegressor(members).fit(features, X["price"] + X["stars"] % 2)
    assert list(blend.named_estimators_.categorical.derived_features_["kind"]) == ["linear"]
    hedgerow.save(blend, tmp_path / "model")
    np.testing.assert_array_equal(hedgerow.load(tmp_path / "model").predict(features), blend.predict(features))


def test_file_omits_free_text_that_no_member_keeps(tmp_path):
    members = [member for member in make_regressors() if member[0] != "tree"]
    hedgerow.save(hedgerow.BlendRegressor(members).fit(X, TARGET), tmp_path / "model")
    assert X["review"][0].encode() not in (tmp_path / "model").read_bytes()


def test_shap_values_sum_to_the_blended_score():
    features = X[["price", "stars"]]
    regressor = hedgerow.BlendRegressor(make_regressors(), weights=WEIGHTS).fit(features, TARGET)
    members = [("forest", hedgerow.RandomForestClassifier(3)), ("tree", hedgerow.C45Classifier())]
    classifier = hedgerow.BlendClassifier(members, weights=[1, 4]).fit(features, LABELS)
    for model, predict in [(regressor, regressor.predict), (classifier, classifier.predict_proba)]:
        result = explain.shap_values(model, features[:20])
        np.testing.assert_allclose(result.base_values + result.values.sum(axis=1), predict(features[:20]), atol=1e-9)
        assert set(explain.reasons(model, features[:1])["column"]) == {"price", "stars"}


def test_shap_values_of_members_with_different_derived_features(regressor):
    result = explain.shap_values(regressor, X_TEST)
    assert result.feature_names == list(X)
    np.testing.assert_allclose(result.base_values + result.values.sum(axis=1), regressor.predict(X_TEST), atol=1e-9)


def test_shap_error_names_the_unsupported_member(classifier):
    with pytest.raises(TypeError, match=r"predict_proba of this blend's member 'boosting'.*explain\.importances"):
        explain.shap_values(classifier, X_TEST)
    with pytest.raises(TypeError, match="member 'svm'"):
        explain.shap_values(hedgerow.BlendRegressor([("svm", hedgerow.SVR())]).fit(X, TARGET), X_TEST)


def test_permutation_importances_are_for_the_input_columns(regressor):
    table = pd.DataFrame(explain.importances(regressor, X, TARGET, n_repeats=2)).set_index("column")
    assert list(table.index) == list(X)
    assert table["importance"]["review"] > table["importance"]["stars"]


def test_member_of_zero_weight_is_not_fitted():
    members = [*make_regressors()[1:], ("invalid", hedgerow.Ridge(alpha=-1))]
    blend = hedgerow.BlendRegressor(members, weights=[1, 3, 0]).fit(X, TARGET)
    assert list(blend.named_estimators_) == ["tree", "ridge"]
    assert blend.weights_.tolist() == [0.25, 0.75]


def test_parameters_reach_the_members():
    members = make_regressors()
    blend = hedgerow.BlendRegressor(members, random_state=7, derived_features=[], n_jobs=1)
    blend.set_params(tree__max_depth=1, ridge=hedgerow.Lasso()).fit(X, TARGET)
    assert blend.get_params()["tree__max_depth"] == blend.named_estimators_.tree.get_depth() == 1
    assert isinstance(blend.named_estimators_.ridge, hedgerow.Lasso)
    assert isinstance(members[2][1], hedgerow.Ridge)
    assert blend.named_estimators_.boosting.random_state == 7
    assert len(blend.derived_features_["name"]) == 0
    assert blend.named_estimators_.boosting.n_jobs is None
    assert blend._model.list_members(2)[0].n_jobs == 2


def test_time_reaches_the_members_that_take_it():
    lasso = hedgerow.Lasso("cv", cv=3)
    features = X[["price", "stars"]]
    blend = hedgerow.BlendRegressor([("lasso", lasso), ("forest", hedgerow.RandomForestRegressor(2))])
    member = blend.fit(features, TARGET, time=X["date"]).named_estimators_.lasso
    assert member.alpha_ == lasso.fit(features, TARGET, time=X["date"]).alpha_
    assert member.alpha_ != lasso.fit(features, TARGET).alpha_


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"estimators": []}, "non-empty list"),
        ({"estimators": [("voting", VotingClassifier([]))]}, "estimators from hedgerow"),
        ({"estimators": [("svm", hedgerow.SVC())]}, "has no predict_proba"),
        ({"estimators": [("ridge", hedgerow.Ridge())]}, "different task"),
        ({"estimators": [("tree", hedgerow.C45Classifier())] * 2}, "must be unique"),
        ({"estimators": [("weights", hedgerow.C45Classifier())]}, "must not be a parameter"),
        ({"weights": [1]}, "there are 2 estimators"),
        ({"weights": [0, 0]}, "not all 0"),
        ({"weights": [2, -1]}, "non-negative"),
        ({"weights": [1, np.nan]}, "finite"),
    ],
)
def test_invalid_parameters_are_rejected(parameters, message):
    with pytest.raises(ValueError, match=message):
        hedgerow.BlendClassifier(**parameters).fit(X, LABELS)


def test_several_outputs_are_rejected():
    with pytest.raises(ValueError, match="Fit one BlendRegressor to each"):
        hedgerow.BlendRegressor().fit(X, np.column_stack([TARGET, TARGET]))
