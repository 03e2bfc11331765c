"""SQL, ONNX, Shapley values and a saved copy agree with `predict`, whatever the parameters.

Set HEDGEROW_TEST_SEED_COUNT for a longer run.
"""

import os
import zlib
from functools import lru_cache

import numpy as np
import pytest

import hedgerow
from hedgerow.explain import shap_values
from tests.export.engines import DEFAULT_SQL_ENGINES, OPTIONAL_SQL_ENGINES, check_export
from tests.export.random_models import (
    ESTIMATOR_CLASSES,
    draw_dataset,
    fit_random_model,
    list_candidates,
    list_parameter_names,
)

# In any run of this many seeds, every parameter takes a value other than its default.
SEED_PERIOD = 6
SEED_COUNT = int(os.environ.get("HEDGEROW_TEST_SEED_COUNT", SEED_PERIOD))
# The dialects share all but their syntax, so each seed runs one of them.
CASES = [
    (seed, name)
    for seed in range(SEED_COUNT)
    for name in (DEFAULT_SQL_ENGINES[seed % 3], *OPTIONAL_SQL_ENGINES, "onnx", "shap", "save")
]


@lru_cache(1)
def fit_case(estimator_class, seed):
    """Return the random model and dataset for `seed`. Consecutive tests of its interfaces share one fit."""
    rng = np.random.default_rng([seed, zlib.crc32(estimator_class.__name__.encode())])
    required_names = list_parameter_names(estimator_class)[seed % SEED_PERIOD :: SEED_PERIOD]
    return fit_random_model(rng, estimator_class, required_names)


def list_nested_estimators(model):
    """Return the fitted `model` and the fitted estimators inside it, at any depth."""
    children = [getattr(model._model, "init", None), *getattr(model._model, "members", [])]
    return [model, *(item for child in children if hasattr(child, "fit") for item in list_nested_estimators(child))]


def get_documented_rejection(interface, model):
    """Return the pattern of the error that docs/limits.md gives `model` in `interface`, or None if it is supported."""
    estimators = list_nested_estimators(model)
    kernels = {item._model.kernel_params.name for item in estimators if isinstance(item, hedgerow.SVC | hedgerow.SVR)}
    if interface == "save":
        inits = [getattr(owner, "init", None) for item in estimators for owner in (item, item._model)]
        return "Use pickle" if any(hasattr(init, "fit") for init in inits) else None
    if interface == "shap" and isinstance(model, hedgerow.BlendClassifier | hedgerow.BlendRegressor):
        return None if all(map(has_shap_values_of_prediction, model.estimators_)) else "sum or mean of trees"
    if interface == "shap":
        is_unsupported = len(estimators) > 1 or kernels - {"linear"} or isinstance(model, hedgerow.AdaBoostRegressor)
        return "sum or mean of trees" if is_unsupported else None
    return "kernel" if kernels - {"linear"} and (interface != "onnx" or "precomputed" in kernels) else None


def has_shap_values_of_prediction(model):
    """Return whether the SHAP values of `model` are those of its probabilities or its regression values."""
    if get_documented_rejection("shap", model):
        return False
    if hasattr(model, "classes_"):
        return type(model).__name__.startswith(("DecisionTree", "ID3", "C45", "Random", "Extra", "Bagging", "Blend"))
    link = getattr(getattr(model._model, "loss_spec", model._model), "link", None)
    return link is None or not link.is_logarithmic


def check_shap_additivity(model, X):
    try:
        explanation = shap_values(model, X)
    except ValueError as error:
        if "C4.5 divides row" not in str(error):
            raise
        members = [member for item in list_nested_estimators(model) for member in getattr(item, "estimators_", [])]
        assert any(isinstance(member, hedgerow.C45Classifier) for member in members)
        return
    if explanation.method == "log(predict)":
        expected = np.log(model.predict(X))
    else:
        expected = getattr(model, explanation.method)(X)
    expected = np.hstack(expected) if isinstance(expected, list) else expected
    # A linear model's terms may be much larger than their sum.
    tolerance = 1e-9 * (1 + np.abs(explanation.values).max())
    actual = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=tolerance)


def check_saved_copy(model, X, path):
    hedgerow.save(model, path)
    loaded = hedgerow.load(path)
    for method in ("predict", "predict_proba"):
        assert hasattr(loaded, method) == hasattr(model, method)
        if hasattr(model, method):
            np.testing.assert_equal(getattr(loaded, method)(X), getattr(model, method)(X))


def check_interface(interface, model, X, directory):
    if interface == "save":
        check_saved_copy(model, X, directory / "model.hedgerow")
    elif interface == "shap":
        check_shap_additivity(model, X)
    else:
        check_export(interface, model, X)


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_every_parameter_has_a_candidate(estimator_class):
    rng = np.random.default_rng(0)
    datasets = [draw_dataset(rng, estimator_class) for _ in range(3)]
    for name in list_parameter_names(estimator_class):
        has_candidate = any(list_candidates(rng, estimator_class, name, dataset) for dataset in datasets)
        assert has_candidate, f"Add a value for {name} to draw_structured_values."


@pytest.mark.filterwarnings("ignore")  # Random parameters may be deprecated, or stop a solver before it converges.
@pytest.mark.parametrize(("seed", "interface"), CASES)
@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.slow
def test_interface_agrees_with_predict(estimator_class, seed, interface, tmp_path):
    model, dataset = fit_case(estimator_class, seed)
    if pattern := get_documented_rejection(interface, model):
        with pytest.raises((TypeError, ValueError), match=pattern):
            check_interface(interface, model, dataset.X_test, tmp_path)
    else:
        check_interface(interface, model, dataset.X_test, tmp_path)
