"""LightGBM's and XGBoost's parameter names get an error that gives hedgerow's."""

import inspect
import re

import pytest

import hedgerow
from hedgerow._base.foreign_parameters import _REPLACEMENTS

BOOSTERS = [
    hedgerow.GradientBoostingClassifier,
    hedgerow.GradientBoostingRegressor,
    hedgerow.GradientBoostingRanker,
    hedgerow.HistGradientBoostingClassifier,
    hedgerow.HistGradientBoostingRegressor,
]


@pytest.mark.parametrize(
    ("estimator_class", "name", "advice"),
    [
        (hedgerow.GradientBoostingClassifier, "num_leaves", "Use max_leaf_nodes."),
        (hedgerow.GradientBoostingClassifier, "colsample_bytree", "Use max_features_per_tree."),
        (hedgerow.GradientBoostingClassifier, "alpha", "Use l1_regularization."),
        (hedgerow.GradientBoostingClassifier, "eval_set", "Use X_val in fit."),
        (hedgerow.GradientBoostingRegressor, "tweedie_variance_power", "Use power."),
        (hedgerow.GradientBoostingRegressor, "tree_method", "Remove it"),
        (hedgerow.GradientBoostingRegressor, "scale_pos_weight", "It has no equivalent"),
        (hedgerow.GradientBoostingRanker, "eval_at", "Use ndcg_at."),
        (hedgerow.HistGradientBoostingRegressor, "n_estimators", "Use max_iter."),
        (hedgerow.HistGradientBoostingRegressor, "reg_alpha", "Use GradientBoostingRegressor, which has l1_reg"),
        (hedgerow.RandomForestClassifier, "subsample", "Use max_samples."),
        (hedgerow.DecisionTreeRegressor, "min_child_samples", "Use min_samples_leaf."),
    ],
)
def test_the_constructor_and_set_params_give_the_replacement(estimator_class, name, advice):
    message = re.escape(f"{name}: {advice}")
    with pytest.raises(TypeError, match=message):
        estimator_class(**{name: 1})
    estimator = estimator_class()
    with pytest.raises(ValueError, match=message):
        estimator.set_params(max_depth=7, **{name: 1})
    assert estimator.get_params() == estimator_class().get_params()


@pytest.mark.parametrize("estimator_class", BOOSTERS)
def test_fit_lists_every_foreign_argument(estimator_class):
    message = r"eval_set: Use X_val\..*\n  early_stopping_rounds: Use n_iter_no_change in the constructor"
    with pytest.raises(TypeError, match=message):
        estimator_class().fit([[0]], [0], eval_set=[], early_stopping_rounds=5)


def test_other_names_keep_their_meanings_and_errors():
    assert hedgerow.SVC(gamma=2).set_params(gamma=3).gamma == 3
    for estimator_class, name in [(hedgerow.Ridge, "n_estimators"), (hedgerow.GradientBoostingRegressor, "depth")]:
        with pytest.raises(TypeError, match="unexpected keyword argument"):
            estimator_class(**{name: 1})
        with pytest.raises(ValueError, match="Invalid parameter"):
            estimator_class().set_params(**{name: 1})


def test_a_subclass_may_take_a_foreign_name():
    class Booster(hedgerow.GradientBoostingRegressor):
        def __init__(self, num_leaves=4):
            super().__init__(max_leaf_nodes=num_leaves)
            self.num_leaves = num_leaves

    assert Booster(num_leaves=5).set_params(num_leaves=6).get_params() == {"num_leaves": 6}


def list_parameter_names(estimator_class):
    return {*estimator_class().get_params(), *inspect.signature(estimator_class.fit).parameters}


def test_every_replacement_exists():
    names = set().union(*map(list_parameter_names, [*BOOSTERS, hedgerow.RandomForestRegressor]))
    assert {name for replacement in _REPLACEMENTS.values() for name in replacement.names.split()} <= names


@pytest.mark.parametrize(("library", "prefix"), [("lightgbm", "LGBM"), ("xgboost", "XGB")])
@pytest.mark.parametrize("task", ["Classifier", "Regressor", "Ranker"])
def test_every_parameter_of_the_installed_library_is_accepted_or_explained(library, prefix, task):
    foreign_names = list_parameter_names(getattr(pytest.importorskip(library), prefix + task))
    own_names = list_parameter_names(getattr(hedgerow, f"GradientBoosting{task}"))
    assert foreign_names - own_names - _REPLACEMENTS.keys() == set()
