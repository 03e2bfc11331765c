"""Runs scikit-learn's own tests, from its installed package, against hedgerow's classes.

    python tools/sklearn_suite.py [FILE ...] [pytest's options]

A FILE is a key of `TEST_MODULES`, and the default is all of them. `-k NAME --tb=short` shows why a test fails.
The exit status is 1 if a failure belongs to no group of `EXPECTED_FAILURES`.
"""

import builtins
import contextlib
import os
import re
import sys
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import sklearn

import hedgerow
from hedgerow._base.estimator import Estimator

TEST_MODULES = {
    name: f"sklearn.{package}.tests.test_{name}"
    for package, names in {
        "tree": "tree monotonic_tree",
        "ensemble": "forest bagging weight_boosting gradient_boosting",
        "linear_model": "base logistic ridge coordinate_descent sparse_coordinate_descent",
        "svm": "svm sparse",
    }.items()
    for name in names.split()
} | {
    f"hist_{name}": f"sklearn.ensemble._hist_gradient_boosting.tests.test_{name}"
    for name in ("gradient_boosting", "warm_start", "monotonic_constraints")
}
FILE_BY_MODULE = {module: file for file, module in TEST_MODULES.items()}
PACKAGES = {"sklearn", *(module.partition(".tests")[0] for module in TEST_MODULES.values())}

PASSED = "passed"
REWORDED = "reworded"
PRIVATE = "private API"
DOCUMENTED = "documented"
UNEXPLAINED = "unexplained"
OUTCOMES = (PASSED, REWORDED, PRIVATE, DOCUMENTED, UNEXPLAINED)

# The expected failures, by group and file. Each word is a test's name without "test_", or a glob for some of its cases.
# Every group but the first is a difference that docs/scikit-learn.md lists.
EXPECTED_FAILURES = {
    PRIVATE: {
        "tree": "build_pruned_tree_py build_pruned_tree_infinite_loop fit_categorical_raw_labels_are_reencoded "
        "fit_categorical_missing_values categorical_preprocessor_preserves_feature_order "
        "categorical_features_mixed_containers",
        "forest": "validate_y_class_weight class_weights_forest oob_not_computed_twice max_samples_geq_one "
        "mse_criterion_object_segfault_smoke_test forest_multioutput_integral_regression_target "
        "fit_categorical_raw_labels_are_reencoded categorical_from_dtype_propagated_to_trees",
        "bagging": "max_samples_consistency",
        "gradient_boosting": "max_feature_regression huber_overfit",
        "logistic": "logistic_cv_multinomial_score logreg_predict_proba_multinomial get_default_scorer",
        "hist_gradient_boosting": "should_stop binning_train_validation_are_separated small_trainset "
        "sample_weight_effect max_depth_max_leaf_nodes early_stopping_with_sample_weights custom_loss "
        "raw_predict_is_called_with_custom_scorer categorical_encoding_strategies check_interaction_cst "
        "dataframe_categorical_results_same_as_ndarray categorical_different_order_same_model",
        "hist_warm_start": "warm_start_yields_identical_results warm_start_max_depth warm_start_equal_n_estimators "
        "warm_start_clear random_seeds_warm_start",
        "ridge": "ridge_array_api_support_tag",
        "coordinate_descent": "lassoCV_does_not_set_precompute",
        "svm": "svc_raises_error_internal_representation",
    },
    "deprecated options and their warnings": {
        "tree": "*friedman_mse*",
        "forest": "*friedman_mse*",
        "gradient_boosting": "criterion_param_deprecation",
        "logistic": "C_deprecated liblinear_deprecated dual_deprecated intercept_scaling_deprecated "
        "use_legacy_attributes_deprecated lr_scoring_warns Cs_deprecated",
        "ridge": "regularization_limits_ridge_gcv*csr_*-svd-*",
        "svm": "probability_raises_futurewarning svc_nusvc_probA_probB_deprecated",
    },
    "input that only scikit-learn rejects": {
        "tree": "sample_weight_invalid missing_value_errors huge_allocations error fit_categorical_with_absolute_error "
        "predict_sparse_int64_indices_raises decision_tree_best_splitter_rejects_categorical_limits",
        "forest": "classifier_error_oob_score_multiclass_multioutput categorical_absolute_error_unsupported "
        "extratrees_high_cardinality_categorical warm_start_with_categorical_features_raises",
        "bagging": "warm_start_with_oob_score_fails bagging_allow_nan_tag",
        "gradient_boosting": "early_stopping_stratified early_stopping_n_classes",
        "base": "raises_value_error_if_positive_and_sparse",
        "logistic": "nan large_sparse_matrix liblinear_with_large_values liblinear_multiclass_raises tags",
        "ridge": "raises_value_error_if_sample_weights_greater_than_1d",
        "coordinate_descent": "check_input_false cv_estimators_reject_params_with_no_routing_enabled",
        "svm": "bad_input",
        "hist_gradient_boosting": "categorical_bad_encoding_errors dataframe_categorical_errors",
    },
    "input that only hedgerow rejects": {
        "forest": "class_weight_errors",
        "bagging": "bagging_regressor_with_missing_inputs bagging_classifier_with_missing_inputs",
        "weight_boosting": "classification_toy estimator multidimensional_X",
        "svm": "svr_errors negative_weights_svc_leave_two_labels negative_weight_equal_coeffs",
        "hist_gradient_boosting": "infinite_values infinite_values_missing_values single_node_trees",
    },
    "float64": {
        "tree": "almost_constant_feature big_input",
        "logistic": "dtype_match",
        "ridge": "dtype_match dtype_match_cholesky",
        "coordinate_descent": "enet_float_precision",
    },
    "ties, sampling and weights": {
        "tree": "min_weight_fraction_leaf_on_sparse_input missing_values_best_splitter_on_equal_nodes_no_missing "
        "random_splitter_missing_values_uses_non_missing_min_max*",
        "forest": "forest_classifier_oob*0.18*ExtraTrees* fit_categorical_missing_and_unknown_values*ForestRegressor*",
        "bagging": "warning_bootstrap_sample_weight invalid_sample_weight_max_samples_bootstrap_combinations "
        "draw_indices_using_sample_weight",
        "svm": "svc_ovr_tie_breaking",
        "hist_gradient_boosting": "X_val_in_fit interaction_cst_numerically",
    },
    "solver options, iteration counts and rounding": {
        "gradient_boosting": "multinomial_error_exact_backward_compat",
        "base": "inplace_data_preprocessing",
        "logistic": "check_solver_option liblinear_dual_random_state zero_max_iter newton_cholesky_fallback_to_lbfgs",
        "ridge": "ridge_regression n_iter ridge_fit_intercept_sparse*lbfgs* ridge_fit_intercept_sparse_error "
        "ridge_fit_intercept_sparse_sag ridge_positive_error_test lbfgs_solver_error",
        "coordinate_descent": "lasso_dual_gap lasso_alpha_warning elasticnet_precompute_incorrect_gram "
        "warm_start_convergence warm_start_convergence_with_regularizer_decrement overridden_gram_matrix "
        "enet_copy_X_False_check_input_False enet_coordinate_descent_raises_convergence "
        "1d_multioutput_*_cv sparse_input_convergence_warning",
        "sparse_coordinate_descent": "sparse_dense_equality*True-6-24-0.5-True-ElasticNet* "
        "enet_coordinate_descent_sparse sparse_dense_equality*24-6-0.5-True-*CV* "
        "same_output_sparse_dense_lasso_and_enet_cv",
        "svm": "libsvm_parameters precomputed tweak_params svm_classifier_sided_sample_weight linearsvc_parameters "
        "svc_clone_with_callable_kernel libsvm_convergence_warnings custom_kernel_not_array_input",
        "sparse": "timeout",
    },
    "container types: dense coefficients, and CSR for members": {
        "bagging": "sparse_classification*csc* sparse_regression*csc*",
        "weight_boosting": "sparse_classification*csc* sparse_regression*csc*",
        "sparse_coordinate_descent": "sparse_coef",
        "sparse": "sparse_realdata",
    },
    "boosting's scores, early stopping and progress output": {
        "weight_boosting": "adaboost_decision_function",
        "gradient_boosting": "oob_improvement binomial_error_exact_backward_compat verbose_output more_verbose_output "
        "gradient_boosting_validation_fraction",
    },
    "unsupported features": {
        "tree": "different_endianness_pickle different_endianness_joblib_pickle no_sparse_with_categorical "
        "random_splitter_high_cardinality_categorical random_splitter_categorical*",
        "forest": "memory_layout backend_respected no_sparse_with_categorical",
        "bagging": "metadata_routing_with_dynamic_method_selection",
        "logistic": "logistic_regression_*callback* logistic_regression_passing_params_without_* "
        "passing_params_without_enabling_metadata_routing lr_cv_scores_differ_when_sample_weight_is_requested",
        "hist_gradient_boosting": "X_val_auto_request_hgb",
        "svm": "linearsvc_crammer_singer crammer_singer_binary",
    },
}


class PackageProxy:
    """A scikit-learn package whose estimators are replaced by hedgerow's. The real package is not modified."""

    def __init__(self, package):
        self._package = package

    def __getattr__(self, name):
        value = getattr(self._package, name)
        return getattr(hedgerow, name) if name in hedgerow.__all__ else wrap_package(value)


def wrap_package(value):
    """Return a proxy of `value` if it is one of `PACKAGES`, or else `value` itself."""
    return PackageProxy(value) if getattr(value, "__name__", None) in PACKAGES else value


def find_failure_group(file, test):
    """Return the group of `EXPECTED_FAILURES` that lists the pytest item `test` of `file`, or `UNEXPLAINED`."""
    names = [name.removeprefix("test_") for name in (test.originalname, test.name)]
    for group, patterns_by_file in EXPECTED_FAILURES.items():
        patterns = patterns_by_file.get(file, "").split()
        if any(fnmatchcase(name, pattern) for name in names for pattern in patterns):
            return group
    return UNEXPLAINED


class SubstitutionPlugin:
    """A pytest plugin that substitutes hedgerow's estimators and classifies each test's outcome.

    A pass counts only if the test called `fit` on a hedgerow estimator. Every failure counts.
    """

    def __init__(self):
        self.outcomes = {}
        self._has_fitted = False
        self._is_reworded = False
        self._monkeypatch = pytest.MonkeyPatch()

    def pytest_configure(self):
        original_import = builtins.__import__
        original_check_parameters = Estimator._check_parameters

        def import_with_proxy(name, globals=None, *args, **kwargs):
            module = original_import(name, globals, *args, **kwargs)
            importer_name = (globals or {}).get("__name__")
            return wrap_package(module) if importer_name in TEST_MODULES.values() else module

        def record_fit(estimator):  # Every fit starts by calling _check_parameters.
            self._has_fitted = True
            original_check_parameters(estimator)

        raises = self._relax_message_match(pytest.raises, lambda exception_info: [exception_info.value])
        warns = self._relax_message_match(pytest.warns, lambda records: [record.message for record in records])
        self._monkeypatch.setattr(builtins, "__import__", import_with_proxy)
        self._monkeypatch.setattr(Estimator, "_check_parameters", record_fit)
        self._monkeypatch.setattr(pytest, "raises", raises)
        self._monkeypatch.setattr(pytest, "warns", warns)

    def pytest_unconfigure(self):
        self._monkeypatch.undo()

    def _relax_message_match(self, expect, get_messages):
        """Return a version of `expect`, which is `pytest.raises` or `pytest.warns`, that requires only the class.

        A message that differs from `match` marks the test as reworded, and the rest of the test still runs.
        `get_messages` extracts the messages from the value that `expect` yields.
        """

        @contextlib.contextmanager
        def expect_class(*classes, match=None):
            with expect(*classes) as caught:
                yield caught
            messages = list(map(str, get_messages(caught)))
            if match and not any(re.search(match, message) for message in messages):
                self._is_reworded = True
                print(f"Expected {match!r}, and got {messages}.")

        return expect_class

    def pytest_runtest_setup(self):
        self._has_fitted = False
        self._is_reworded = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        file = FILE_BY_MODULE[item.module.__name__]
        if report.failed:
            self.outcomes[file, item.name] = find_failure_group(file, item)
        elif report.when == "call" and report.passed and self._has_fitted:
            self.outcomes[file, item.name] = REWORDED if self._is_reworded else PASSED
        return report


def print_table(header, rows):
    """Print `header` and `rows` as a Markdown table, after an empty line."""
    print()
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(map(str, row))} |")


def print_outcomes(outcomes):
    """Print the counts by file and by group, and the unexplained failures. `outcomes` is keyed by (file, test)."""
    counts_by_file = {file: Counter() for file, _ in outcomes} | {"all": Counter()}
    for (file, _), outcome in outcomes.items():
        column = outcome if outcome in OUTCOMES else DOCUMENTED
        counts_by_file[file][column] += 1
        counts_by_file["all"][column] += 1
    file_rows = [
        [file, counts.total(), *(counts[outcome] for outcome in OUTCOMES)] for file, counts in counts_by_file.items()
    ]
    print_table(["file", "tests", *OUTCOMES], file_rows)

    group_sizes = Counter(outcomes.values())
    group_rows = [[group, group_sizes[group]] for group in EXPECTED_FAILURES if group != PRIVATE]
    print_table(["documented difference", "tests"], group_rows)

    print()
    for (file, test), outcome in outcomes.items():
        if outcome == UNEXPLAINED:
            print(f"Unexplained: test_{file}.py::{test}")


def main(arguments):
    files = [argument for argument in arguments if argument in TEST_MODULES] or TEST_MODULES
    user_options = [argument for argument in arguments if argument not in TEST_MODULES]
    root = Path(sklearn.__file__).parent
    paths = [str(root.parent.joinpath(*TEST_MODULES[file].split(".")).with_suffix(".py")) for file in files]
    isolation_options = ["-c", os.devnull, f"--rootdir={root}", f"--confcutdir={root}", "-p", "no:cacheprovider"]
    output_options = ["-qq", "--tb=no", "-rN", "--disable-warnings"]
    plugin = SubstitutionPlugin()
    exit_code = pytest.main([*paths, *isolation_options, *output_options, *user_options], [plugin])
    print_outcomes(plugin.outcomes)
    if exit_code not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        return exit_code
    return int(UNEXPLAINED in plugin.outcomes.values())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
