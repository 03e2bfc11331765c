"""Runs scikit-learn's estimator checks and meta-estimators on every estimator."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.inspection import partial_dependence
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import hedgerow

ESTIMATORS = [
    hedgerow.DecisionTreeClassifier(),
    hedgerow.DecisionTreeRegressor(),
    hedgerow.DecisionTreeClassifier(missing="surrogate", pruning="pep"),
    hedgerow.DecisionTreeRegressor(missing="surrogate", pruning=hedgerow.pruning.CostComplexity(cp=0.01)),
    hedgerow.ID3Classifier(categorical_features="all"),
    hedgerow.C45Classifier(),
    hedgerow.RandomForestClassifier(5),
    hedgerow.RandomForestRegressor(5),
    hedgerow.ExtraTreesClassifier(5),
    hedgerow.ExtraTreesRegressor(5),
    hedgerow.GradientBoostingClassifier(n_estimators=10),
    hedgerow.GradientBoostingRegressor(n_estimators=10, learning_rate=0.3),
    # Automatic settings, with short trials.
    hedgerow.GradientBoostingClassifier(learning_rate=0.5, tol=1e-3),
    hedgerow.GradientBoostingRegressor(learning_rate=0.5, tol=1e-3),
    hedgerow.HistGradientBoostingRegressor(max_iter=10, min_samples_leaf=1, max_depth=3, learning_rate=0.3),
    hedgerow.BaggingClassifier(),
    hedgerow.BaggingRegressor(),
    hedgerow.AdaBoostClassifier(n_estimators=10),
    hedgerow.AdaBoostRegressor(n_estimators=10),
    hedgerow.BlendClassifier([("tree", hedgerow.DecisionTreeClassifier()), ("linear", hedgerow.LogisticRegression())]),
    hedgerow.BlendRegressor([("tree", hedgerow.DecisionTreeRegressor()), ("linear", hedgerow.Ridge())], weights=[1, 2]),
    hedgerow.SVC(),
    hedgerow.SVC(kernel="linear", probability=True),
    hedgerow.SVC(kernel="precomputed"),
    hedgerow.SVR(),
    hedgerow.LinearSVC(),
    hedgerow.LinearSVR(),
    hedgerow.LogisticRegression(),
    hedgerow.LinearRegression(),
    hedgerow.Ridge(),
    hedgerow.Lasso(),
    hedgerow.ElasticNet(),
    hedgerow.PoissonRegressor(),
    hedgerow.GammaRegressor(),
    hedgerow.TweedieRegressor(),
    hedgerow.RidgeClassifier(),
    hedgerow.RidgeCV(),
    hedgerow.ElasticNetCV(alphas=3, cv=2),
]


def get_expected_failures(estimator):
    """Return the reason for each check that `estimator` is expected to fail, by the check's name."""
    if isinstance(estimator, hedgerow.ID3Classifier):
        return {"check_estimators_nan_inf": "ID3 rejects missing values in fit, but accepts them in predict"}
    samples_rows = (
        getattr(estimator, "probability", False)
        or getattr(estimator, "bootstrap", False)
        or getattr(estimator, "n_estimators", 0) == "auto"
        or isinstance(estimator, hedgerow.AdaBoostRegressor)
    )
    if not samples_rows:
        return {}
    reason = "random sampling separates the copies of a repeated row, but cannot divide a weighted row"
    return {f"check_sample_weight_equivalence_on_{layout}_data": reason for layout in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore")  # The checks trigger warnings, and catch those that they assert on.
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=get_expected_failures, xfail_strict=True)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_meta_estimators_accept_an_unencoded_data_frame(penguins):
    X, y = penguins
    members = [
        ("forest", hedgerow.RandomForestClassifier(10)),
        ("booster", hedgerow.GradientBoostingClassifier(n_estimators=20)),
        ("svm", hedgerow.SVC(probability=True)),
        ("logistic", hedgerow.LogisticRegression()),
    ]
    search = GridSearchCV(
        make_pipeline(hedgerow.DecisionTreeClassifier()), {"decisiontreeclassifier__max_depth": [1, 4]}
    )
    for model in (search, VotingClassifier(members, voting="soft"), StackingClassifier(members)):
        assert model.fit(X, y).score(X, y) > 0.95


def test_partial_dependence(penguins):
    X = penguins[0].dropna()
    model = hedgerow.RandomForestRegressor(10, random_state=0).fit(X.drop(columns="body_mass_g"), X["body_mass_g"])
    curve = partial_dependence(model, X.drop(columns="body_mass_g"), ["flipper_length_mm"])["average"][0]
    assert curve[-1] > curve[0] + 500


@pytest.mark.parametrize(
    "estimator", [estimator for estimator in ESTIMATORS if "precomputed" not in repr(estimator)], ids=repr
)
def test_a_pickle_contains_the_model_but_not_its_predictor(estimator, penguins):
    X = penguins[0].dropna()
    model = clone(estimator).fit(X, X["year"])
    pickle_size = len(pickle.dumps(model))
    predictions = model.predict(X)
    assert len(pickle.dumps(model)) == pickle_size
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), predictions)
    assert not hasattr(clone(model), "n_features_in_")
