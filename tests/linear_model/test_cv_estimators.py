"""The cross-validated linear estimators and `RidgeClassifier`, against scikit-learn's and against refitting."""

import numpy as np
import pandas as pd
import pytest
import sklearn.linear_model
from scipy import sparse
from sklearn.datasets import make_classification, make_regression
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, KFold

import hedgerow

X, Y = make_regression(60, 6, n_informative=3, n_targets=2, noise=40, bias=50, random_state=0)
X_CLASSES, CLASSES = make_classification(90, 5, n_informative=3, n_classes=3, flip_y=0.2, random_state=0)
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, 90)

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # scikit-learn's, for deprecated parameters


def assert_same_attributes(name, params, X, y, attributes, sample_weight=None, tolerance=1e-6):
    actual, expected = (
        getattr(module, name)(**params).fit(X, y, sample_weight) for module in (hedgerow, sklearn.linear_model)
    )
    for attribute in ["coef_", "intercept_", *attributes.split()]:
        actual_value = getattr(actual, attribute)
        expected_value = getattr(expected, attribute)
        if isinstance(expected_value, dict):
            assert list(actual_value) == list(expected_value)
            actual_value = list(actual_value.values())
            expected_value = list(expected_value.values())
        if attribute == "intercept_" and not actual.fit_intercept:  # scikit-learn has one 0.0 for all outputs
            expected_value = np.zeros_like(actual_value)
        assert np.shape(actual_value) == np.shape(expected_value), attribute
        np.testing.assert_allclose(actual_value, expected_value, tolerance, tolerance, err_msg=attribute)
    return actual, expected


@pytest.mark.parametrize("sample_weight", [None, WEIGHTS[:60]], ids=["unweighted", "weighted"])
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("LassoCV", {"alphas": 12}),
        ("LassoCV", {"alphas": [1, 30, 5], "positive": True, "fit_intercept": False, "cv": 3}),
        (
            "ElasticNetCV",
            {"alphas": 6, "eps": 0.01, "l1_ratio": [0.5, 0.99], "cv": KFold(3, shuffle=True, random_state=0)},
        ),
    ],
)
def test_elastic_net_cv_matches_scikit_learn(name, params, sample_weight):
    attributes = "alpha_ alphas_ mse_path_" + (" l1_ratio_" if name == "ElasticNetCV" else "")
    assert_same_attributes(name, params | {"tol": 1e-12}, X, Y[:, 0], attributes, sample_weight)


@pytest.mark.parametrize("y", [Y, Y[:, 0], Y[:, :1]], ids=["two targets", "1D", "column vector"])
@pytest.mark.parametrize(
    "params",
    [
        {"store_cv_results": True},
        {"store_cv_results": True, "alpha_per_target": True, "fit_intercept": False},
        {"store_cv_results": True, "scoring": "neg_mean_absolute_error"},
        {"alpha_per_target": True, "scoring": "r2"},
        {"cv": 4},
    ],
)
def test_ridge_cv_matches_scikit_learn(y, params):
    if params.get("alpha_per_target") and y.shape != Y.shape:
        params = params | {"alpha_per_target": False}  # scikit-learn's shapes vary with one target
    attributes = "alpha_ best_score_" + (" cv_results_" if "store_cv_results" in params else "")
    assert_same_attributes("RidgeCV", params | {"alphas": [30, 0.1, 3, 1]}, X, y, attributes, WEIGHTS[:60])


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("column_count", [4, 30])
@pytest.mark.parametrize("container", ["dense", "sparse", "frame"])
def test_leave_one_out_predictions_match_refitting(container, column_count, fit_intercept):
    rng = np.random.default_rng(column_count)
    table = rng.normal(size=(14, column_count)) * (rng.random((14, column_count)) < 0.6)
    y = rng.normal(size=14) + 5
    if container == "sparse":
        table = sparse.csr_array(table)
    elif container == "frame":
        table = pd.DataFrame(table).assign(city=rng.choice(list("abc"), 14), time=1.7e9 + 1e8 * rng.random(14))
    weights = WEIGHTS[:14] * (np.arange(14) != 3)
    alphas = [0.01, 5.0]
    model = hedgerow.RidgeCV(alphas, fit_intercept=fit_intercept, scoring="r2", store_cv_results=True)
    model.fit(table, y, weights)
    for row in (0, 7, 13):
        refitted = [
            hedgerow.Ridge(alpha, fit_intercept=fit_intercept, tol=1e-12).fit(
                table, y, weights * (np.arange(14) != row)
            )
            for alpha in alphas
        ]
        np.testing.assert_allclose(model.cv_results_[row], [ridge.predict(table)[row] for ridge in refitted], 1e-4)


@pytest.mark.parametrize("y", [CLASSES, np.where(CLASSES == 1, "yes", "no")], ids=["multiclass", "binary"])
@pytest.mark.parametrize(
    "params",
    [
        {"alphas": [1, 100, 10], "scoring": "accuracy"},
        {"Cs": [0.03, 0.3], "l1_ratios": [0, 0.5], "class_weight": "balanced", "use_legacy_attributes": True},
        {"alphas": [30, 3], "refit": False, "fit_intercept": False},
        {"Cs": [0.03, 0.3], "refit": False},
    ],
)
def test_logistic_regression_cv_matches_scikit_learn(y, params):
    attributes = "alpha_ C_ l1_ratio_ alphas_ Cs_ l1_ratios_ scores_ coefs_paths_"
    params = {"scoring": "neg_log_loss", "cv": 3, "tol": 1e-10, "max_iter": 1000} | params
    actual, expected = assert_same_attributes("LogisticRegressionCV", params, X_CLASSES, y, attributes, WEIGHTS, 1e-3)
    assert actual.n_iter_.shape == expected.n_iter_.shape
    assert actual.score(X_CLASSES, y) == pytest.approx(expected.score(X_CLASSES, y), abs=1e-4)


@pytest.mark.parametrize(
    ("y", "params"),
    [
        (CLASSES, {"alpha": [1, 10, 100]}),
        (CLASSES == 1, {"class_weight": {True: 4}}),
        (np.column_stack([CLASSES == 0, CLASSES < 2]).astype(int), {"fit_intercept": False}),
    ],
    ids=["multiclass", "binary", "multilabel"],
)
def test_ridge_classifier_matches_scikit_learn(y, params):
    actual, expected = assert_same_attributes("RidgeClassifier", params, X_CLASSES, y, "classes_", WEIGHTS)
    np.testing.assert_array_equal(actual.predict(X_CLASSES), expected.predict(X_CLASSES))
    assert not hasattr(actual, "predict_proba")


def test_a_scorer_can_decline_the_weights():
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = get_scorer("r2").set_score_request(sample_weight=False)
        assert_same_attributes("RidgeCV", {"scoring": scorer}, X, Y[:, 0], "best_score_", WEIGHTS[:60])


def test_folds_follow_groups_and_time():
    groups = np.arange(60) % 3
    y = Y[:, 0]
    expected = hedgerow.LassoCV(alphas=4, cv=GroupKFold(3).split(X, y, groups)).fit(X, y).mse_path_
    for cv in (3, GroupKFold(3)):
        actual = hedgerow.LassoCV(alphas=4, cv=cv).fit(X, y, groups=groups).mse_path_
        np.testing.assert_allclose(np.sort(actual), np.sort(expected))
    splits = [(np.flatnonzero(groups < period), np.flatnonzero(groups == period)) for period in (1, 2)]
    assert (
        hedgerow.RidgeCV(cv=2).fit(X, y, time=groups).best_score_ == hedgerow.RidgeCV(cv=splits).fit(X, y).best_score_
    )


@pytest.mark.parametrize(
    ("estimator", "fit_params", "message"),
    [
        (hedgerow.RidgeCV([0, 1]), {}, "needs positive alphas"),
        (hedgerow.RidgeCV(), {"groups": np.arange(90) % 3}, "cannot follow groups or time"),
        (hedgerow.RidgeCV(cv=3, alpha_per_target=True), {}, "incompatible"),
        (hedgerow.RidgeCV(scoring=lambda *_: np.nan), {}, "NaN for every alpha"),
        (hedgerow.ElasticNetCV(l1_ratio=[0, 1]), {}, "pass a list for alphas"),
        (hedgerow.LassoCV(alphas=[]), {}, "non-empty list"),
        (hedgerow.LassoCV(cv=iter([])), {}, "cv"),
        (hedgerow.LogisticRegressionCV(alphas=3, Cs=3), {}, "not both"),
        (hedgerow.LogisticRegressionCV(scoring="auc"), {}, "name of a scikit-learn scorer"),
    ],
)
def test_invalid_parameters_are_rejected(estimator, fit_params, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X_CLASSES, CLASSES, **fit_params)
    assert not hasattr(estimator, "coef_")
