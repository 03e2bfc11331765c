"""Imported LightGBM models predict as LightGBM does."""

import re

import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

import hedgerow
from hedgerow import explain
from tests.importing.peer_fixtures import (
    LIGHTGBM_PARAMETERS,
    NUMERIC_COLUMNS,
    assert_same_predictions,
    check_import,
    make_frame,
    make_target,
)

X, Y = make_frame()
X_NEW = make_frame(seed=1)[0].mask(np.random.default_rng(0).random(X.shape) < 0.1)  # also in the complete column


def make_estimator(class_count=0, **parameters):
    estimator_class = lightgbm.LGBMClassifier if class_count else lightgbm.LGBMRegressor
    return estimator_class(**LIGHTGBM_PARAMETERS | parameters)


def compute_squared_error_derivatives(y_true, raw_prediction):
    return raw_prediction - y_true, np.ones_like(y_true)


@pytest.mark.parametrize(
    ("class_count", "parameters"),
    [
        *[(0, {"objective": name}) for name in ("l2", "l1", "huber", "fair", "mape", "quantile", "poisson", "gamma")],
        (0, {"objective": "tweedie", "tweedie_variance_power": 1.2}),
        (0, {"objective": "tweedie", "tweedie_variance_power": 1.0}),
        (0, {"objective": compute_squared_error_derivatives}),
        (0, {"boosting_type": "dart", "skip_drop": 0.0}),
        (0, {"use_missing": False}),
        (0, {"min_split_gain": 1e9}),
        (2, {"sigmoid": 0.7}),
        (2, {"objective": "cross_entropy"}),
        (2, {"objective": "multiclass", "num_class": 2}),
        (3, {}),
        (3, {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}),
    ],
    ids=lambda value: re.sub(" at 0x\\w+", "", str(value)),
)
def test_predictions_match(class_count, parameters):
    y = np.array(["c", "a", "b"])[make_target(Y, class_count)] if class_count else Y
    check_import(make_estimator(class_count, **parameters).fit(X, y), X_NEW)


def test_ranker_matches():
    source = lightgbm.LGBMRanker(**LIGHTGBM_PARAMETERS).fit(X, make_target(Y, 4), group=[20] * 20)
    assert isinstance(check_import(source, X_NEW), hedgerow.GradientBoostingRanker)


def test_unseen_levels_and_text_columns_match():
    source = make_estimator().fit(X, Y)
    rows = X_NEW.assign(city=X_NEW["city"].cat.rename_categories({"Oslo": "Rome"}))
    actual = hedgerow.import_model(source).predict(rows.astype({"city": "str", "store": float}))
    np.testing.assert_allclose(actual, source.predict(rows))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_integer_codes_in_an_array_match():
    codes = X.assign(city=X["city"].cat.codes, store=X["store"].cat.codes * 3).to_numpy()
    source = make_estimator().fit(codes, Y, categorical_feature=[1, 3])
    assert_same_predictions(hedgerow.import_model(source), source, np.vstack([codes, codes + np.eye(5)[3]]))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_sparse_input_matches():
    matrix = sparse.csr_matrix(X[NUMERIC_COLUMNS].clip(lower=0))
    source = make_estimator().fit(matrix, Y)
    assert_same_predictions(hedgerow.import_model(source), source, matrix)


def test_ordered_and_constant_categories_are_located():
    size = pd.cut(Y, [0, 1, 1.5, 2, np.inf], labels=["S", "M", "L", "XL"])
    frame = X.assign(constant=pd.Categorical(["same"] * len(X)), size=size)
    model = check_import(make_estimator().fit(frame, Y), frame)
    assert model._model.schema.get_column(6).levels == ("S", "M", "L", "XL")


def test_ambiguous_ordered_category_needs_the_table():
    frame = X.assign(is_odd=np.arange(len(X)) % 2 > 0, size=pd.qcut(Y, 2, labels=["small", "large"]))
    source = make_estimator().fit(frame, Y)
    with pytest.raises(ValueError, match=r"which columns had a pandas categorical dtype.*import_model\(source, X\)"):
        hedgerow.import_model(source)
    model = hedgerow.import_model(source, frame[:5])
    assert_same_predictions(model, source, frame)
    assert list(model.feature_names_in_) == list(frame.columns)
    assert model._model.schema.get_column(5).kind == "boolean"
    with pytest.raises(ValueError, match="its column 0 is 'unit_price', but that of X is 'size'"):
        hedgerow.import_model(source, frame.iloc[:, ::-1])
    with pytest.raises(ValueError, match="it has 7 columns, but X has 5"):
        hedgerow.import_model(source, X)


def test_booster_stops_at_its_best_iteration():
    training = lightgbm.Dataset(X, Y)
    booster = lightgbm.train(
        {"verbose": -1, "num_threads": 1, "learning_rate": 0.9},
        training,
        valid_sets=[lightgbm.Dataset(*make_frame(seed=2), reference=training)],
        callbacks=[lightgbm.early_stopping(3, verbose=False)],
        keep_training_booster=True,
    )
    assert check_import(booster, X_NEW).n_estimators_ == booster.best_iteration < booster.current_iteration()


def test_shap_values_match():
    source = make_estimator(2).fit(X, make_target(Y, 2))
    actual = explain.shap_values(hedgerow.import_model(source), X_NEW)
    expected = source.predict(X_NEW, pred_contrib=True)
    np.testing.assert_allclose(np.column_stack([actual.values, actual.base_values]), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("class_count", "parameters", "message"),
    [
        (0, {"linear_tree": True}, "linear_tree=True"),
        (0, {"zero_as_missing": True}, "zero_as_missing=True"),
        (0, {"reg_sqrt": True}, "reg_sqrt=True"),
        (3, {"objective": "multiclassova"}, "'multiclassova'"),
        (2, {"objective": "cross_entropy_lambda"}, "'cross_entropy_lambda'"),
        (2, {"objective": "l2"}, "does not match the task of LGBMClassifier"),
    ],
)
def test_unsupported_options_are_rejected_by_name(class_count, parameters, message):
    source = make_estimator(class_count, **parameters).fit(X, make_target(Y, class_count))
    with pytest.raises(ValueError, match=f"cannot be imported: .*{message}"):
        hedgerow.import_model(source)


def test_unfitted_estimator_is_rejected():
    with pytest.raises(NotFittedError):
        hedgerow.import_model(make_estimator())


def test_dict_keys_may_have_the_spaces_that_lightgbm_replaced():
    frame = X[NUMERIC_COLUMNS].add_prefix("my ")
    source = make_estimator().fit(frame, Y)
    model = hedgerow.import_model(source)
    for orient in ("records", "list"):
        np.testing.assert_allclose(model.predict(frame.to_dict(orient)), source.predict(frame), atol=1e-12)
