"""Imported scikit-learn models predict as scikit-learn does."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import ensemble, linear_model, pipeline, tree
from sklearn.exceptions import NotFittedError

import hedgerow
from hedgerow._importing.trees import widen_float32_thresholds
from tests.importing.peer_fixtures import IGNORE_FOREST_WARNING, NUMERIC_COLUMNS, check_import, make_frame, make_target

X, Y = make_frame()
X_NEW, _ = make_frame(seed=1)
CATEGORICAL = {"categorical_features": "from_dtype", "random_state": 0}


@given(st.floats(-3e38, 3e38) | st.floats(-(2.0**127), 2.0**127, width=32))
def test_widened_threshold_is_the_last_value_that_goes_left(threshold):
    [bound] = widen_float32_thresholds(np.array([threshold]))
    assert float(np.float32(bound)) <= threshold < float(np.float32(np.nextafter(bound, np.inf)))


@IGNORE_FOREST_WARNING
@pytest.mark.parametrize(
    ("source", "class_count"),
    [
        (tree.DecisionTreeClassifier(**CATEGORICAL), 2),
        (tree.DecisionTreeRegressor(max_leaf_nodes=30, **CATEGORICAL), 0),
        (tree.ExtraTreeClassifier(max_depth=8, **CATEGORICAL), 3),
        (ensemble.RandomForestClassifier(4, class_weight="balanced", min_samples_leaf=3, **CATEGORICAL), 2),
        (ensemble.RandomForestRegressor(4, criterion="poisson", **CATEGORICAL), 0),
        (ensemble.ExtraTreesClassifier(4, **CATEGORICAL), 3),
        (ensemble.ExtraTreesRegressor(4, max_depth=6, **CATEGORICAL), 0),
        (ensemble.HistGradientBoostingClassifier(max_iter=4), 2),
        (ensemble.HistGradientBoostingClassifier(max_iter=4), 3),
        (ensemble.HistGradientBoostingRegressor(max_iter=4, loss="gamma"), 0),
        (ensemble.HistGradientBoostingRegressor(max_iter=4, loss="quantile", quantile=0.2), 0),
    ],
    ids=lambda value: type(value).__name__,
)
def test_predictions_match_with_categories_and_missing_values(source, class_count):
    y = np.array(["c", "a", "b"], object)[make_target(Y, class_count)] if class_count else Y
    rows = X_NEW.assign(city=X_NEW["city"].cat.rename_categories({"Oslo": "Rome"}))
    check_import(source.fit(X, y), rows)


@pytest.mark.parametrize(
    ("source", "class_count"),
    [
        (ensemble.GradientBoostingClassifier(n_estimators=4), 3),
        (ensemble.GradientBoostingClassifier(n_estimators=4, loss="exponential"), 2),
        (ensemble.GradientBoostingClassifier(n_estimators=4, init="zero"), 2),
        (ensemble.GradientBoostingRegressor(n_estimators=4, loss="huber", subsample=0.5, random_state=0), 0),
        (ensemble.GradientBoostingRegressor(n_estimators=4, loss="quantile", alpha=0.2), 0),
        (tree.DecisionTreeRegressor(criterion="absolute_error", max_depth=4), 0),
        (tree.DecisionTreeRegressor(min_samples_split=10_000), 0),
    ],
    ids=lambda value: type(value).__name__,
)
def test_predictions_match_on_numbers(source, class_count):
    source.fit(X[NUMERIC_COLUMNS].fillna(0), make_target(Y, class_count))
    model = check_import(source, X_NEW[NUMERIC_COLUMNS].fillna(0))
    assert type(model).__name__ == type(source).__name__
    np.testing.assert_allclose(model.feature_importances_, source.feature_importances_, atol=1e-9)


@pytest.mark.parametrize("source", [ensemble.RandomForestClassifier(3), ensemble.ExtraTreesRegressor(3)], ids=str)
def test_several_outputs_match(source):
    source.set_params(categorical_features=None, random_state=0)
    source.fit(X[NUMERIC_COLUMNS], np.column_stack([make_target(Y, 2), make_target(Y, 3)]))
    check_import(source, X_NEW[NUMERIC_COLUMNS])


def test_imported_tree_keeps_its_parameters_and_node_statistics():
    source = tree.DecisionTreeRegressor(criterion="absolute_error", max_depth=3).fit(X[NUMERIC_COLUMNS].fillna(0), Y)
    model = hedgerow.import_model(source)
    assert (model.criterion, model.max_depth) == ("absolute_error", 3)
    for name in ("value", "impurity", "n_node_samples", "children_right"):
        np.testing.assert_allclose(getattr(model.tree_, name), getattr(source.tree_, name))


def test_none_level_takes_the_missing_values():
    frame = X.assign(city=X["city"].astype(object).where(X["city"].notna(), None))
    source = ensemble.HistGradientBoostingRegressor(max_iter=9, categorical_features=["city", "store"])
    check_import(source.fit(frame, Y), frame)
    frame.loc[0, "city"] = np.nan
    with pytest.raises(ValueError, match="distinguishes None from NaN in the categorical column 'city'"):
        hedgerow.import_model(source.fit(frame, Y))


def test_unsupported_models_are_rejected_by_name():
    rows = X[["complete"]]
    with pytest.raises(ValueError, match="its init estimator, a Ridge,"):
        hedgerow.import_model(
            ensemble.GradientBoostingRegressor(n_estimators=1, init=linear_model.Ridge()).fit(rows, Y)
        )
    with pytest.raises(TypeError, match="not a AdaBoostRegressor"):
        hedgerow.import_model(ensemble.AdaBoostRegressor())
    with pytest.raises(TypeError, match=r"not a Pipeline\. Pass its last step"):
        hedgerow.import_model(pipeline.make_pipeline(tree.DecisionTreeRegressor()))
    with pytest.raises(NotFittedError):
        hedgerow.import_model(ensemble.RandomForestRegressor())
