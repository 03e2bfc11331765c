"""Behavior that programs written for scikit-learn rely on."""

import importlib
import inspect
import math
import pickle
import re

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris, make_classification, make_regression
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.utils import all_estimators

import hedgerow
from tests.export.engines import check_export

X, Y = make_classification(200, 6, n_informative=4, n_classes=3, flip_y=0.3, random_state=0)


def save_and_load(model, directory):
    hedgerow.save(model, directory / "model.hedgerow")
    return hedgerow.load(directory / "model.hedgerow")


@pytest.mark.parametrize("module_name", ["tree", "ensemble", "linear_model", "svm"])
def test_estimators_import_from_the_same_module_as_in_scikit_learn(module_name):
    module = importlib.import_module(f"hedgerow.{module_name}")
    sklearn_module = importlib.import_module(f"sklearn.{module_name}")
    expected_names = set(sklearn_module.__all__) & set(hedgerow.__all__)
    own_names = {"ID3Classifier", "C45Classifier", "BlendClassifier", "BlendRegressor", "GradientBoostingRanker"}
    assert set(module.__all__) - own_names == expected_names
    for name in module.__all__:
        assert getattr(module, name) is getattr(hedgerow, name)


ADAPTERS = [
    hedgerow.HistGradientBoostingClassifier(max_iter=4, early_stopping=True, scoring="accuracy"),
    hedgerow.HistGradientBoostingRegressor("quantile", quantile=0.7, max_iter=4),
    hedgerow.LogisticRegressionCV(alphas=[1, 10], cv=2, standardize=True),
    hedgerow.RidgeCV(store_cv_results=True),
    hedgerow.LassoCV(alphas=3, cv=KFold(2)),
    hedgerow.ElasticNetCV(alphas=3, l1_ratio=[0.5, 1], cv=2),
    hedgerow.RidgeClassifier(),
    hedgerow.ExtraTreeClassifier(max_depth=3, random_state=0),
    hedgerow.ExtraTreeRegressor(max_depth=3, random_state=0),
]
parametrize_adapters = pytest.mark.parametrize("estimator", ADAPTERS, ids=lambda estimator: type(estimator).__name__)


def fit_penguins(estimator, penguins):
    X, y = penguins
    y = y if is_classifier(estimator) else y.str.len()
    return clone(estimator).fit(X, y), X, y


@parametrize_adapters
def test_an_adapter_has_the_signature_and_attributes_of_scikit_learn_also_in_a_file(estimator, penguins, tmp_path):
    sklearn_class = dict(all_estimators())[type(estimator).__name__]
    actual_parameters = inspect.signature(type(estimator)).parameters
    for name, expected in inspect.signature(sklearn_class).parameters.items():
        assert (actual_parameters[name].kind, actual_parameters[name].default) == (expected.kind, expected.default)
    model, X, _ = fit_penguins(estimator, penguins)
    loaded = save_and_load(model, tmp_path)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    attributes_section = sklearn_class.__doc__.partition("Attributes\n")[2]
    for name in set(re.findall(r"^ *(\w+_) :", attributes_section, re.MULTILINE)) - {"tree_"}:
        np.testing.assert_array_equal(getattr(loaded, name), getattr(model, name))


@parametrize_adapters
def test_an_adapter_is_explained_and_exported(estimator, penguins):
    model, X, _ = fit_penguins(estimator, penguins)
    explanation = hedgerow.explain.shap_values(model, X)
    expected = getattr(model, explanation.method)(X)
    np.testing.assert_allclose(explanation.base_values + explanation.values.sum(axis=1), expected, atol=1e-9)
    for engine in ("sqlite", "onnx"):
        check_export(engine, model, X)


@pytest.mark.parametrize("estimator", [ADAPTERS[1], ADAPTERS[4]], ids=lambda estimator: type(estimator).__name__)
def test_an_adapter_has_a_report(estimator, penguins, tmp_path):
    model, X, y = fit_penguins(estimator, (penguins[0][["island", "bill_length_mm"]], penguins[1]))
    hedgerow.report.write(model, X, y, tmp_path / "report.html")
    assert type(model).__name__ in (tmp_path / "report.html").read_text("utf-8")


def test_a_multilabel_ridge_classifier_exports_each_label(penguins):
    X, y = penguins
    model = hedgerow.RidgeClassifier().fit(X, np.column_stack([y == "Adelie", y != "Gentoo"]))
    for engine in ("sqlite", "onnx"):
        check_export(engine, model, X)


def test_bagged_extra_trees_keep_their_class_in_a_file(tmp_path):
    bagging = hedgerow.BaggingClassifier(hedgerow.ExtraTreeClassifier(), 3).fit(X, Y)
    loaded = save_and_load(bagging, tmp_path)
    assert {type(member) for member in loaded.estimators_} == {hedgerow.ExtraTreeClassifier}
    np.testing.assert_allclose(hedgerow.explain.shap_values(loaded, X).values.sum(axis=(1, 2)), 0, atol=1e-9)


@pytest.mark.parametrize("estimator_class", [hedgerow.RandomForestClassifier, hedgerow.ExtraTreesClassifier])
def test_a_cloned_member_fits_the_same_tree_on_its_sample(estimator_class):
    forest = estimator_class(3, bootstrap=True, random_state=0).fit(X, Y)
    for member, rows in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        assert rows.dtype == np.int32
        refitted = clone(member).fit(X[rows], Y[rows])
        np.testing.assert_array_equal(refitted.tree_.threshold, member.tree_.threshold)


@pytest.mark.parametrize("error_class", [TypeError, ValueError])
def test_a_sparse_target_or_kernel_raises_both_type_error_and_value_error(error_class):
    with pytest.raises(error_class, match="dense"):
        hedgerow.RandomForestClassifier().fit(X, sparse.csr_array(Y[:, None]))
    with pytest.raises(error_class, match="dense"):
        hedgerow.SVC(kernel="precomputed").fit(sparse.csr_array(X @ X.T), Y)


class ShiftedTree(hedgerow.DecisionTreeRegressor):
    def fit(self, X, y, sample_weight=None):
        return super().fit(X, y + 100, sample_weight)


@pytest.mark.parametrize("estimator_class", [hedgerow.BaggingRegressor, hedgerow.AdaBoostRegressor])
def test_a_subclass_of_a_tree_is_fitted_by_its_own_method(estimator_class):
    assert estimator_class(ShiftedTree(max_depth=2), n_estimators=2).fit(X, Y).predict(X).min() >= 100


@pytest.mark.parametrize("estimator_class", [hedgerow.BaggingClassifier, hedgerow.AdaBoostClassifier])
def test_members_have_distinct_seeds(estimator_class, tmp_path):
    model = save_and_load(estimator_class(n_estimators=5, random_state=0).fit(X, Y), tmp_path)
    assert len({member.random_state for member in model.estimators_}) == 5


def test_warm_started_bagging_members_keep_their_parameters(tmp_path):
    bagging = hedgerow.BaggingClassifier(hedgerow.DecisionTreeClassifier(max_depth=1), 2, warm_start=True).fit(X, Y)
    bagging.set_params(n_estimators=3, estimator__max_depth=2).fit(X, Y)
    bagging.set_params(n_estimators=5, estimator__max_depth=3).fit(X, Y)
    for model in (bagging, save_and_load(bagging, tmp_path)):
        assert [tree.max_depth for tree in model.estimators_] == [1, 1, 2, 3, 3]
        assert [tree.get_depth() for tree in model.estimators_] == [1, 1, 2, 3, 3]
        assert model.estimator_.max_depth == 3


def test_bagging_of_logistic_models_handles_a_sample_of_one_class():
    bagging = hedgerow.BaggingClassifier(hedgerow.LogisticRegression(), 20, random_state=0).fit(
        X[:20], np.arange(20) == 0
    )
    assert any(0 not in rows for rows in bagging.estimators_samples_)
    assert np.isfinite(bagging.predict_proba(X)).all()


def test_adaboost_warns_when_its_weights_overflow():
    with pytest.warns(UserWarning, match="Lower learning_rate"):
        hedgerow.AdaBoostClassifier(learning_rate=40).fit(*load_iris(return_X_y=True))


def test_a_warm_started_booster_keeps_the_parameters_and_losses_of_each_round(tmp_path):
    booster = hedgerow.GradientBoostingClassifier(n_estimators=2, min_impurity_decrease=1e-4, warm_start=True).fit(X, Y)
    booster.set_params(n_estimators=3, max_depth=1, subsample=0.5).fit(X, Y)
    for model in (booster, save_and_load(booster, tmp_path)):
        assert [tree.max_depth for tree in model.estimators_[:, 2]] == [3, 3, 1]
        assert model.estimators_[0, 0].min_impurity_decrease == 1e-4
        assert (model.oob_scores_ == 0).tolist() == (model.oob_improvement_ == 0).tolist() == [True, True, False]


def test_a_booster_rejects_an_incompatible_init():
    with pytest.raises(ValueError, match=r"'init'.*'predict_proba'"):
        hedgerow.GradientBoostingClassifier(init=DummyRegressor()).fit(X, Y)
    with pytest.raises(ValueError, match="KNeighborsRegressor does not support sample weights"):
        hedgerow.GradientBoostingRegressor(init=KNeighborsRegressor()).fit(X, Y, np.ones(len(Y)))


def test_a_regressor_starts_from_the_predictions_of_init_and_not_its_probabilities():
    init = hedgerow.LogisticRegression()
    booster = hedgerow.GradientBoostingRegressor(n_estimators=1, learning_rate=0, init=init).fit(X, Y)
    np.testing.assert_array_equal(booster.predict(X), init.fit(X, Y).predict(X))


def test_a_booster_requires_two_classes_of_positive_weight():
    with pytest.raises(ValueError, match="only one class: 1"):
        hedgerow.GradientBoostingClassifier(n_estimators=2).fit(X, Y, 1.0 * (Y == 1))


def test_the_elasticnet_penalty_requires_l1_ratio():
    with pytest.raises(ValueError, match="l1_ratio"):
        hedgerow.LogisticRegression("elasticnet", l1_ratio=None).fit(X, Y)


@pytest.mark.parametrize("solver", ["lbfgs", "gd"])
def test_a_verbose_logistic_fit_reports_its_iteration_count(solver, capsys):
    model = hedgerow.LogisticRegression(solver=solver, max_iter=5000).fit(X, Y)
    assert capsys.readouterr() == ("", "")
    model.set_params(verbose=1).fit(X, Y)
    assert f"{model.n_iter_[0]} steps" in capsys.readouterr().err


@pytest.mark.parametrize("multi_class", ["multinomial", "ovr"])
def test_a_class_of_zero_weight_is_not_reported_as_separation(multi_class):
    model = hedgerow.LogisticRegression(C=math.inf, multi_class=multi_class).fit(X, Y, 1.0 * (Y != 1))
    two_class_model = hedgerow.LogisticRegression(C=math.inf).fit(X[Y != 1], Y[Y != 1])
    np.testing.assert_allclose(model.predict_proba(X)[:, [0, 2]], two_class_model.predict_proba(X), atol=1e-4)
    with pytest.warns(ConvergenceWarning, match="separated by 'x6'"):
        model.fit(np.column_stack([X, Y]), Y, 1.0 * (Y != 1))


@pytest.mark.parametrize(
    "estimator_class",
    [hedgerow.LogisticRegression, hedgerow.LinearSVC, hedgerow.LinearRegression, hedgerow.Lasso, hedgerow.LinearSVR],
)
@pytest.mark.parametrize("y", [Y + 5, Y > 0], ids=["multiclass", "binary"])
@pytest.mark.parametrize("attribute_names", [("classes_", "intercept_", "coef_"), ("coef_", "intercept_", "classes_")])
def test_a_linear_model_predicts_from_assigned_attributes(estimator_class, y, attribute_names, tmp_path):
    fitted = estimator_class().fit(X, y)
    assigned = estimator_class()
    for name in attribute_names:
        if hasattr(fitted, name):
            setattr(assigned, name, getattr(fitted, name))
    assert not hasattr(assigned, "n_iter_")
    for model in (assigned, pickle.loads(pickle.dumps(assigned)), save_and_load(assigned, tmp_path)):
        for method in ("predict", "predict_proba"):
            if hasattr(fitted, method):
                np.testing.assert_array_equal(getattr(model, method)(X), getattr(fitted, method)(X))


def test_assigned_coefficients_initialize_a_warm_start():
    cold = hedgerow.LogisticRegression().fit(X, Y)
    warm = hedgerow.LogisticRegression(warm_start=True)
    warm.coef_ = cold.coef_
    warm.intercept_ = cold.intercept_
    assert warm.fit(X, Y).n_iter_ == 1
    with pytest.raises(ValueError, match="3 classes"):
        warm.classes_ = ["a", "b"]


def test_the_coefficients_of_a_kernel_svm_are_read_only():
    with pytest.raises(ValueError, match="read-only"):
        hedgerow.SVC(kernel="linear").fit(X, Y).coef_[0, 0] = 0


def test_enabling_probability_after_fit_raises_not_fitted_error():
    with pytest.raises(NotFittedError):
        hedgerow.SVC().fit(X, Y).set_params(probability=True).predict_proba(X)


def count_shared_letters(words, other_words):
    return np.array([[len(set(word) & set(other)) for other in other_words] for word in words])


@pytest.mark.parametrize("estimator_class", [hedgerow.SVC, hedgerow.SVR])
def test_a_callable_kernel_accepts_strings(estimator_class):
    words = ["oak", "ash", "elm", "yew", "holly", "hazel"]
    y = [0, 0, 1, 1, 0, 1]
    new_words = ["alder", "box"]
    precomputed = estimator_class(kernel="precomputed").fit(count_shared_letters(words, words), y)
    model = pickle.loads(pickle.dumps(estimator_class(kernel=count_shared_letters).fit(words, y)))
    np.testing.assert_array_equal(model.predict(new_words), precomputed.predict(count_shared_letters(new_words, words)))


def test_svr_with_infinite_c_keeps_every_row_in_its_tube():
    X, y = make_regression(40, 3, noise=5, random_state=0)
    assert np.abs(hedgerow.SVR(C=math.inf).fit(X, y).predict(X) - y).max() == pytest.approx(0.1, abs=1e-4)
    with pytest.raises(ValueError, match="not all within epsilon"):
        hedgerow.SVR(kernel="linear", C=math.inf).fit(X, y)
