"""The HistGradientBoosting estimators, against scikit-learn's."""

import numpy as np
import pytest
import sklearn.ensemble
from sklearn.metrics import accuracy_score
from sklearn.pipeline import make_pipeline

import hedgerow
from hedgerow import HistGradientBoostingClassifier, HistGradientBoostingRegressor

RNG = np.random.default_rng(0)
X = RNG.integers(20, size=(900, 4)).astype(float)  # so that both libraries have a bin for each value
Y = X[:, 0] * X[:, 1] / 100 + np.sin(X[:, 2]) + RNG.normal(size=len(X))
TARGETS = {
    "real": Y,
    "positive": np.exp(Y / 3),
    "binary": np.where(Y > 1, "high", "low"),
    "multiclass": np.digitize(Y, [0, 1.5]),
}


def fit_both(target, params, **fit_params):
    name = "HistGradientBoosting" + ("Regressor" if target in ("real", "positive") else "Classifier")
    y = TARGETS[target]
    if fit_params.pop("has_validation_set", False):
        fit_params |= {"X_val": X[600:], "y_val": y[600:]}
    return [
        getattr(module, name)(**params).fit(X[:600], y[:600], **fit_params) for module in (hedgerow, sklearn.ensemble)
    ]


@pytest.mark.parametrize("target", ["real", "binary", "multiclass"])
@pytest.mark.parametrize(
    "params", [{}, {"l2_regularization": 30.0, "max_leaf_nodes": 5, "interaction_cst": [[0, 1]], "learning_rate": 0.3}]
)
def test_the_parameters_mean_what_they_do_in_scikit_learn(target, params):
    actual, expected = fit_both(target, params | {"max_iter": 6}, sample_weight=np.linspace(0.5, 2, 600))
    method = "staged_predict" if target == "real" else "staged_decision_function"
    stages = [list(getattr(model, method)(X[:600])) for model in (actual, expected)]
    np.testing.assert_allclose(*stages, atol=1e-3)
    for name in ("n_iter_", "do_early_stopping_", "n_trees_per_iteration_", "is_categorical_", "train_score_"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))


@pytest.mark.parametrize(
    ("target", "scoring"), [("real", "loss"), ("real", None), ("binary", "roc_auc"), ("multiclass", "loss")]
)
@pytest.mark.parametrize("has_validation_set", [True, False])
def test_early_stopping_gives_the_scores_and_rounds_of_scikit_learn(target, scoring, has_validation_set):
    params = {"early_stopping": True, "validation_fraction": None, "n_iter_no_change": 3, "tol": 0.02}
    params |= {"scoring": scoring, "max_leaf_nodes": 4, "learning_rate": 0.3}
    actual, expected = fit_both(target, params, has_validation_set=has_validation_set)
    assert actual.n_iter_ == expected.n_iter_ < 100
    np.testing.assert_allclose(actual.train_score_, expected.train_score_, atol=1e-3)
    np.testing.assert_allclose(actual.validation_score_, expected.validation_score_, atol=1e-3)


@pytest.mark.parametrize("loss", ["poisson", "gamma", "absolute_error", "quantile"])
def test_the_other_losses_have_the_scale_of_scikit_learn(loss):
    params = {"loss": loss, "quantile": 0.8, "max_iter": 15, "max_leaf_nodes": 4}
    actual, expected = fit_both("positive", params, has_validation_set=True)
    np.testing.assert_allclose(actual.validation_score_, expected.validation_score_, rtol=0.03)


def test_automatic_early_stopping_starts_above_10000_rows():
    rows = np.arange(10_001)
    model = HistGradientBoostingRegressor(max_iter=1)
    assert not model.fit(rows[1:, None], rows[1:] % 7).do_early_stopping_
    assert model.fit(rows[:, None], rows % 7).do_early_stopping_
    assert len(model.validation_score_) == 2


def test_a_scorer_gets_the_estimator_and_the_held_out_rows():
    row_counts = []

    def compute_score(estimator, X_scored, y):
        row_counts.append(len(y))
        assert isinstance(estimator, HistGradientBoostingClassifier)
        return accuracy_score(y, estimator.predict(X_scored.copy()))

    params = {"early_stopping": True, "validation_fraction": 90, "max_iter": 3, "random_state": 0}
    actual = HistGradientBoostingClassifier(scoring=compute_score, **params).fit(X, TARGETS["binary"])
    expected = HistGradientBoostingClassifier(scoring=None, **params).fit(X, TARGETS["binary"])
    assert row_counts == [810, 90] * 4
    np.testing.assert_array_equal(actual.validation_score_, expected.validation_score_)


def test_a_pipeline_passes_the_validation_set_with_auto_requests():
    with sklearn.config_context(enable_metadata_routing=True, enable_metadata_auto_requests=True):
        pipeline = make_pipeline(HistGradientBoostingRegressor(max_iter=2)).fit(X, Y, X_val=X, y_val=Y)
    assert len(pipeline[-1].validation_score_) == 3


def test_a_warm_start_from_a_file_continues_the_model_and_its_scores(tmp_path):
    params = {"early_stopping": True, "max_features": 0.6, "random_state": 0}
    hedgerow.save(HistGradientBoostingRegressor(max_iter=3, warm_start=True, **params).fit(X, Y), tmp_path / "model")
    actual = hedgerow.load(tmp_path / "model").set_params(max_iter=6).fit(X, Y)
    expected = HistGradientBoostingRegressor(max_iter=6, **params).fit(X, Y)
    assert actual.max_features_ == 3
    np.testing.assert_allclose(actual.predict(X), expected.predict(X))
    np.testing.assert_allclose(actual.validation_score_, expected.validation_score_)
    with pytest.raises(ValueError, match="max_iter=2 must be larger than or equal to n_iter_=6"):
        actual.set_params(max_iter=2).fit(X, Y)


@pytest.mark.parametrize(
    ("params", "fit_params", "message"),
    [
        ({"loss": "quantile"}, {}, "needs a quantile"),
        ({"early_stopping": False}, {"X_val": X, "y_val": Y}, "X_val would be unused"),
        ({"early_stopping": True, "validation_fraction": len(X)}, {}, "cannot split these 900 rows"),
        ({"max_features": 2}, {}, "'max_features' parameter of HistGradientBoostingRegressor"),
    ],
)
def test_invalid_parameters_are_rejected(params, fit_params, message):
    with pytest.raises(ValueError, match=message):
        HistGradientBoostingRegressor(**params).fit(X, Y, **fit_params)
