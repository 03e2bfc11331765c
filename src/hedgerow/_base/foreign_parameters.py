"""Rejects LightGBM's and XGBoost's parameter names with an error that gives hedgerow's."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, cast

from hedgerow._utils.param_validation import InvalidParameterError


class Replacement(NamedTuple):
    """What to use in place of a foreign parameter."""

    names: str  # the parameters that can replace it, separated by spaces; an estimator has at most one of them
    note: str = ""  # how its value differs or, if there are no `names`, what to do


_NO_EQUIVALENT = "It has no equivalent, so remove it."
# Each key lists foreign names, with the aliases that the libraries document.
_REPLACEMENT_BY_NAMES = {
    "n_estimators num_iterations num_iteration num_boost_round num_round num_rounds num_trees nrounds max_iter": (
        Replacement("n_estimators max_iter")
    ),
    "eta shrinkage_rate": Replacement("learning_rate"),
    "num_leaves num_leaf max_leaves max_leaf": Replacement("max_leaf_nodes"),
    "min_child_samples min_data_in_leaf min_data_per_leaf min_data": Replacement("min_samples_leaf"),
    "min_child_weight min_sum_hessian_in_leaf min_sum_hessian min_hessian": Replacement("min_child_weight"),
    "min_split_gain min_gain_to_split min_split_loss gamma": Replacement(
        "min_impurity_decrease", "It bounds the gain divided by the total sample weight."
    ),
    "reg_alpha lambda_l1 alpha": Replacement("l1_regularization"),
    "reg_lambda lambda_l2 lambda": Replacement("l2_regularization"),
    "subsample bagging_fraction sub_row": Replacement("subsample max_samples"),
    "colsample_bytree feature_fraction sub_feature": Replacement("max_features_per_tree"),
    "colsample_bynode feature_fraction_bynode": Replacement("max_features"),
    "colsample_bylevel": Replacement("max_features", "It samples the columns for each node, not for each level."),
    "max_bin": Replacement("max_bins", "The maximum is 255."),
    "objective objective_type application": Replacement(
        "loss", "Its values are scikit-learn's, such as 'log_loss', 'squared_error' and 'poisson', or a function."
    ),
    "tweedie_variance_power": Replacement("power", "Set loss='tweedie' too."),
    "quantile_alpha": Replacement("quantile alpha", "Set loss='quantile' too."),
    "eval_metric metric metrics feval": Replacement("scoring", "It takes a scikit-learn scorer, such as 'roc_auc'."),
    "early_stopping_rounds early_stopping_round": Replacement("n_iter_no_change"),
    "early_stopping_min_delta": Replacement("tol"),
    "monotone_constraints monotone_constraint": Replacement("monotonic_cst"),
    "interaction_constraints": Replacement("interaction_cst"),
    "categorical_feature categorical_column cat_feature feature_types": Replacement(
        "categorical_features", "Text and categorical columns need no listing."
    ),
    "scale_pos_weight": Replacement("class_weight", "It takes a weight for each class, such as {0: 1, 1: 10}."),
    "is_unbalance unbalance": Replacement("class_weight", "Set it to 'balanced'."),
    "class_weight": Replacement("class_weight"),
    "base_score boost_from_average": Replacement("init", "It takes an estimator, or 'zero'."),
    "seed random_seed": Replacement("random_state"),
    "nthread nthreads num_thread num_threads": Replacement("n_jobs"),
    "verbosity silent verbose_eval verbose": Replacement("verbose"),
    "eval_at ndcg_eval_at lambdarank_truncation_level lambdarank_num_pair_per_sample": Replacement("ndcg_at"),
    "init_score base_margin eval_init_score base_margin_eval_set": Replacement(
        "offset_column", "It names a column of X, which predict also reads."
    ),
    "init_model xgb_model": Replacement("warm_start", "It continues this estimator's previous fit."),
    "eval_class_weight": Replacement("class_weight", "It applies to the validation set too."),
    "eval_set evals valid_sets eval_X": Replacement("X_val", "Pass one validation set, as X_val and y_val."),
    "eval_y": Replacement("y_val"),
    "eval_sample_weight sample_weight_eval_set": Replacement("sample_weight_val"),
    "group qid": Replacement("groups", "It takes each row's query, not the queries' sizes."),
    "eval_group eval_qid": Replacement("groups_val", "It takes each row's query, not the queries' sizes."),
    "callbacks": Replacement(
        "", "For early stopping, set n_iter_no_change. Otherwise, pass scikit-learn's callbacks to set_callbacks."
    ),
    "subsample_freq bagging_freq": Replacement("", "Remove it: subsample draws new rows in every round."),
    "enable_categorical": Replacement("", "Remove it: text and categorical columns are always accepted."),
    "feature_name": Replacement("", "Remove it: the names are those of the columns of X."),
    "num_class num_classes": Replacement("", "Remove it: the classes are those in y."),
    "missing use_missing zero_as_missing": Replacement("", "Remove it, and write missing values as NaN or None."),
    "importance_type": Replacement("", "Remove it: feature_importances_ is the total gain."),
    "boosting_type boosting booster tree_method grow_policy sampling_method": Replacement(
        "", "Remove it: every round grows histogram-based trees, best leaf first, on a uniform sample of the rows."
    ),
    "device device_type": Replacement("", "Remove it: hedgerow runs on the CPU."),
    "subsample_for_bin max_delta_step num_parallel_tree validate_parameters feature_weights max_cat_to_onehot "
    "max_cat_threshold multi_strategy eval_names use_label_encoder force_col_wise force_row_wise deterministic "
    "cat_smooth cat_l2 path_smooth extra_trees linear_tree min_data_in_bin": Replacement("", _NO_EQUIVALENT),
}
_REPLACEMENTS = {name: replacement for names, replacement in _REPLACEMENT_BY_NAMES.items() for name in names.split()}


def reject_foreign_parameters(estimator: Any, names: Collection[str], method_name: str) -> None:
    """Raise an error for those of `names` that are another library's. The method `method_name` takes none of them.

    A booster has advice for every such name. Another estimator has it only for those that it has a parameter for.
    """
    foreign_names = [name for name in names if name in _REPLACEMENTS]
    advice_by_name = {name: _format_advice(estimator, _REPLACEMENTS[name], method_name) for name in foreign_names}
    lines = [f"  {name}: {advice}" for name, advice in advice_by_name.items() if advice]
    if lines:
        owner = type(estimator).__name__ + (".fit" if method_name == "fit" else "")
        raise InvalidParameterError("\n".join([f"{owner} does not take these LightGBM or XGBoost parameters:", *lines]))


def _format_advice(estimator: Any, replacement: Replacement, method_name: str) -> str | None:
    """Return how to apply `replacement` to `estimator`, in a call of `method_name`, or None if it is irrelevant."""
    parameters = estimator._get_param_names()
    fit_parameters = inspect.signature(estimator.fit).parameters
    is_booster = "max_bins" in parameters
    for name in replacement.names.split():
        if name == "max_iter" and not is_booster:  # a solver's steps are not rounds
            continue
        if name in parameters:
            location = " in the constructor" if method_name == "fit" else ""
            return f"Use {name}{location}. {replacement.note}".rstrip()
        if name in fit_parameters:
            location = "" if method_name == "fit" else " in fit"
            return f"Use {name}{location}. {replacement.note}".rstrip()
    if not is_booster:
        return None
    if not replacement.names:
        return replacement.note
    name = replacement.names.split()[0]
    for parent_class in type(estimator).__mro__[1:]:
        if name in getattr(parent_class, "_parameter_constraints", ()):
            return f"Use {parent_class.__name__}, which has {name}. {replacement.note}".rstrip()
    return _NO_EQUIVALENT


def explain_foreign_parameters[Method: Callable[..., Any]](method: Method) -> Method:
    """Decorate an estimator's ``__init__`` or `fit`, so that it calls `reject_foreign_parameters`."""
    parameters = inspect.signature(method).parameters
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        return method
    foreign_names = _REPLACEMENTS.keys() - parameters.keys()

    @functools.wraps(method)
    def call_method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not foreign_names.isdisjoint(kwargs):
            reject_foreign_parameters(self, [name for name in kwargs if name in foreign_names], method.__name__)
        return method(self, *args, **kwargs)

    return cast("Method", call_method)
