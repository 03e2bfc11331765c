"""Imported XGBoost models predict as XGBoost does, up to the rounding of its float32 sums."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse

import hedgerow
from hedgerow import explain
from tests.importing.peer_fixtures import (
    NUMERIC_COLUMNS,
    XGBOOST_PARAMETERS,
    assert_same_predictions,
    check_import,
    make_frame,
    make_target,
)

X, Y = make_frame()
X_NEW, Y_NEW = make_frame(seed=1)
TOLERANCE = 5e-6


def make_estimator(class_count=0, **parameters):
    estimator_class = xgboost.XGBClassifier if class_count else xgboost.XGBRegressor
    return estimator_class(**XGBOOST_PARAMETERS | parameters)


@pytest.mark.filterwarnings("ignore:.*squaredlogerror` is now deprecated")
@pytest.mark.parametrize(
    ("class_count", "parameters"),
    [
        *[(0, {"objective": f"reg:{name}error"}) for name in ("squared", "absolute", "squaredlog", "pseudohuber")],
        *[(0, {"objective": name}) for name in ("count:poisson", "reg:gamma", "reg:tweedie")],
        (0, {"objective": "reg:expectileerror", "expectile_alpha": 0.3}),
        (0, {"objective": "reg:quantileerror", "quantile_alpha": 0.3}),
        (0, {"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.5, 0.55]}),
        (0, {"rate_drop": 0.5}),
        (0, {"max_cat_to_onehot": 100}),
        (0, {"gamma": 1e9}),
        (2, {}),
        (2, {"base_score": 0.2}),
        (3, {}),
        (3, {"objective": "multi:softmax", "num_parallel_tree": 2, "subsample": 0.5}),
        (3, {"multi_strategy": "multi_output_tree"}),
    ],
    ids=str,
)
def test_predictions_match(class_count, parameters):
    check_import(make_estimator(class_count, **parameters).fit(X, make_target(Y, class_count)), X_NEW, TOLERANCE)


def test_pruned_exact_trees_match():
    source = make_estimator(tree_method="exact", max_depth=6, gamma=2.0).fit(X[NUMERIC_COLUMNS], Y)
    check_import(source, X_NEW[NUMERIC_COLUMNS], TOLERANCE)


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_several_targets_match(strategy):
    check_import(make_estimator(multi_strategy=strategy).fit(X, np.column_stack([Y, 1 / Y])), X_NEW, TOLERANCE)


def test_ranker_matches():
    source = xgboost.XGBRanker(**XGBOOST_PARAMETERS).fit(X, make_target(Y, 4), qid=np.arange(len(X)) // 20)
    assert isinstance(check_import(source, X_NEW, TOLERANCE), hedgerow.GradientBoostingRanker)


@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_only_an_estimator_and_its_file_stop_at_the_best_iteration(suffix, tmp_path):
    source = make_estimator(3, n_estimators=50, learning_rate=1, early_stopping_rounds=2, num_parallel_tree=2)
    source.fit(X, make_target(Y, 3), eval_set=[(X_NEW, make_target(Y_NEW, 3))], verbose=False)
    booster = source.get_booster()
    assert source.best_iteration + 1 < booster.num_boosted_rounds()
    path = tmp_path / f"model.{suffix}"
    source.save_model(path)
    for argument in (source, path):
        assert_same_predictions(hedgerow.import_model(argument), source, X_NEW, TOLERANCE)
    booster.save_model(path)
    for argument in (booster, path):
        actual = hedgerow.import_model(argument).predict_proba(X_NEW)
        np.testing.assert_allclose(actual, booster.inplace_predict(X_NEW), atol=TOLERANCE)


def test_absent_sparse_entries_are_missing(tmp_path):
    matrix = sparse.csr_matrix(X[NUMERIC_COLUMNS].fillna(0))
    matrix.data[::7] = 0  # a stored zero is a value
    source = make_estimator().fit(matrix, Y)
    hedgerow.save(hedgerow.import_model(source), tmp_path / "model")
    model = hedgerow.load(tmp_path / "model")
    assert_same_predictions(model, source, matrix, TOLERANCE)
    assert_same_predictions(model, source, matrix.toarray(), TOLERANCE)
    assert not np.allclose(model.predict(matrix), model.predict(matrix.toarray()))


def test_large_sparse_input_is_rejected():
    source = make_estimator(n_estimators=1).fit(sparse.eye(4, 2**14, format="csr"), np.arange(4))
    with pytest.raises(ValueError, match="at most 8,192 rows at a time"):
        hedgerow.import_model(source).predict(sparse.eye(2**14, format="csr"))


def test_unrecorded_levels_come_from_the_table():
    codes = X.assign(city=X["city"].cat.codes, store=X["store"].cat.codes).replace(-1, np.nan).to_numpy()
    source = make_estimator(feature_types=list("qcqcq")).fit(codes, Y)
    with pytest.raises(ValueError, match="does not record the levels of the categorical column 'x1'"):
        hedgerow.import_model(source)
    assert_same_predictions(hedgerow.import_model(source, codes), source, codes, TOLERANCE)
    np.testing.assert_allclose(hedgerow.import_model(source, X).predict(X), source.predict(codes), atol=TOLERANCE)
    with pytest.raises(ValueError, match="column 'city' of X must have the categorical dtype"):
        hedgerow.import_model(source, X.astype({"city": "str"}))


@pytest.mark.parametrize("class_count", [0, 3])
def test_shap_values_and_interactions_match(class_count):
    source = make_estimator(class_count, max_depth=6).fit(X, make_target(Y, class_count))
    model = hedgerow.import_model(source)
    rows = X_NEW[:50]
    matrix = xgboost.DMatrix(rows, enable_categorical=True)
    contributions = source.get_booster().predict(matrix, pred_contribs=True)[..., :-1]
    interactions = source.get_booster().predict(matrix, pred_interactions=True)[..., :-1, :-1]
    if class_count:
        contributions = np.moveaxis(contributions, 1, -1)
        interactions = np.moveaxis(interactions, 1, -1)
    np.testing.assert_allclose(explain.shap_values(model, rows).values, contributions, atol=1e-5)
    np.testing.assert_allclose(explain.shap_interaction_values(model, rows).values, interactions, atol=1e-5)


@pytest.mark.filterwarnings("ignore:(?s).*(are not used|deprecated)")
@pytest.mark.parametrize(
    ("class_count", "parameters", "y", "message"),
    [
        (0, {"booster": "gblinear"}, Y, "booster='gblinear'"),
        (0, {"objective": "reg:squaredlog1perror"}, Y, "'reg:squaredlog1perror'"),
        (0, {"missing": -1}, Y, "missing=-1"),
        (0, {"objective": "survival:cox"}, Y, "'survival:cox'"),
        (0, {"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.8]}, Y, "expectile_alpha"),
        (0, {"objective": "reg:logistic"}, Y > 1, "does not match the task of XGBRegressor"),
        (2, {"objective": "binary:hinge"}, Y > 1, "'binary:hinge'"),
        (2, {}, np.column_stack([Y > 1, Y > 2]), "multi-label"),
    ],
)
def test_unsupported_options_are_rejected_by_name(class_count, parameters, y, message):
    source = make_estimator(class_count, **parameters).fit(X[NUMERIC_COLUMNS], y)
    with pytest.raises(ValueError, match=f"cannot be imported: .*{message}"):
        hedgerow.import_model(source)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "int16"])
def test_integer_levels_keep_their_sign(dtype, tmp_path):
    codes = np.arange(90) % 3
    levels = pd.Index([np.iinfo(dtype).max, np.iinfo(dtype).min, 3], dtype=dtype)
    frame = pd.DataFrame({"zip": pd.Categorical.from_codes(codes, levels)})
    source = make_estimator().fit(frame, codes)
    source.save_model(tmp_path / "model.json")
    for model in map(hedgerow.import_model, [source, tmp_path / "model.json"]):
        assert model._model.schema.get_column(0).levels == tuple(levels)
        np.testing.assert_allclose(model.predict(frame), source.predict(frame), atol=TOLERANCE)
