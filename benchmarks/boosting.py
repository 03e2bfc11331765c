"""Gradient boosting against LightGBM, XGBoost, hessboost, YDF and scikit-learn's histogram booster."""

import contextlib
import importlib.util
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn.metrics import log_loss, root_mean_squared_error
from threadpoolctl import threadpool_limits

import hedgerow
from benchmarks.datasets import (
    convert_to_ydf_columns,
    find_longest,
    generate_dataset,
    group_by_layout,
    select_dense,
    slice_single_rows,
)
from benchmarks.measurement import (
    HEDGEROW,
    HESSBOOST,
    LIGHTGBM,
    SKLEARN,
    XGBOOST,
    compute_memory_ratio,
    measure_peak_memory,
    predict_each_row,
    run_in_new_process,
    time_interleaved,
)
from benchmarks.reporting import Report
from hedgerow._table.groups import infer_groups
from hedgerow._table.schema import Schema

QUANTIZED_LIGHTGBM = "LightGBM quantized"
TOTAL_TREE_COUNT = 100  # over all outputs, so a multiclass dataset gets fewer rounds
MIN_ROUND_COUNT = 10
MAX_YDF_VALUE_COUNT = 200_000  # its fit is slow, and only its prediction is timed
DENSE_LIBRARIES = [HEDGEROW, LIGHTGBM, QUANTIZED_LIGHTGBM, XGBOOST, HESSBOOST, SKLEARN]
# scikit-learn rejects a category of more than 255 levels.
FRAME_LIBRARIES = [HEDGEROW, LIGHTGBM, QUANTIZED_LIGHTGBM, XGBOOST, HESSBOOST]


@dataclass(frozen=True)
class TreeShape:
    """A limit on the leaves of a tree that is grown best first, or on the depth of one that is grown by level."""

    leaf_count: int | None = None
    depth: int | None = None

    def __str__(self):
        return f"depth {self.depth}" if self.depth else f"{self.leaf_count} leaves"


DEFAULT_SHAPE = TreeShape(leaf_count=31)


def get_booster_class(dataset):
    return getattr(hedgerow, f"GradientBoosting{dataset.estimator_suffix}")


def make_booster(library, dataset, shape, thread_count):
    """Return the unfitted booster of `library` for the task of `dataset`, with settings equal to the others'.

    The learning rate is 0.1, with 255 bins, an L2 penalty of 1 and a minimum hessian sum of 1 per leaf. scikit-learn
    has no parameter for the last of these, and gets `min_samples_leaf=4` instead.
    """
    suffix = dataset.estimator_suffix
    n_outputs = 1 if dataset.is_regression or dataset.is_binary else int(dataset.y.max()) + 1
    round_count = max(MIN_ROUND_COUNT, TOTAL_TREE_COUNT // n_outputs)
    params = {"n_estimators": round_count, "learning_rate": 0.1, "min_child_weight": 1.0, "n_jobs": thread_count}
    limits = {"max_leaf_nodes": shape.leaf_count, "max_depth": shape.depth}
    if library == HEDGEROW:
        return get_booster_class(dataset)(l2_regularization=1.0, **limits, **params)
    if library in (XGBOOST, HESSBOOST):
        params["max_depth"] = shape.depth or 0
        if shape.leaf_count:
            params |= {"max_leaves": shape.leaf_count, "grow_policy": "lossguide"}
    if library == XGBOOST:
        import xgboost

        return getattr(xgboost, f"XGB{suffix}")(enable_categorical=True, **params)
    if library == HESSBOOST:
        import hessboost.sklearn

        return getattr(hessboost.sklearn, f"Hessboost{suffix}")(**params)
    if library == SKLEARN:
        import sklearn.ensemble

        return getattr(sklearn.ensemble, f"HistGradientBoosting{suffix}")(
            max_iter=round_count, min_samples_leaf=4, l2_regularization=1.0, early_stopping=False, **limits
        )
    import lightgbm

    return getattr(lightgbm, f"LGBM{suffix}")(
        num_leaves=shape.leaf_count or 2**shape.depth,
        max_depth=shape.depth or -1,
        min_child_samples=1,
        reg_lambda=1.0,
        use_quantized_grad=library == QUANTIZED_LIGHTGBM,
        verbose=-1,
        **params,
    )


def fit_booster(library, dataset, X, shape, thread_count):
    """Fit the booster of `library` to `X`, which contains the first rows of `dataset`."""
    with threadpool_limits(thread_count, "openmp") if library == SKLEARN else contextlib.nullcontext():
        return make_booster(library, dataset, shape, thread_count).fit(X, dataset.y[: X.shape[0]])


def warm_up(libraries, dataset, X, thread_count=1):
    """Fit small models, so that imports and compilation precede the measurement."""
    for library in libraries:
        fit_booster(library, dataset, X[:500], TreeShape(leaf_count=4), thread_count)


def compute_test_loss(dataset, model, X_test):
    """Return the root mean squared error or the log loss of `model` on the test rows."""
    with warnings.catch_warnings(action="ignore"):
        if dataset.is_regression:
            return root_mean_squared_error(dataset.y_test, model.predict(X_test))
        return log_loss(dataset.y_test, model.predict_proba(X_test), labels=model.classes_)


def compare_fits(report, libraries, dataset, X, shape, options):
    """Add to `report` the times and test losses of `libraries` on `X`, an encoding of `dataset`."""
    X_train, X_test = dataset.split_rows(X)
    warm_up(libraries, dataset, X_train)
    calls = {name: partial(fit_booster, name, dataset, X_train, shape, options.threads) for name in libraries}
    timings = time_interleaved(calls, 1)
    # A peer that takes twice the time of another is not the fastest, so it is not timed again.
    max_seconds = 2 * timings.get_min_seconds(timings.find_fastest_peer())
    loss = compute_test_loss(dataset, timings.results[HEDGEROW], X_test)
    lightgbm_loss = compute_test_loss(dataset, timings.results[LIGHTGBM], X_test)
    if options.rounds > 1:
        names = [name for name in libraries if name == HEDGEROW or timings.get_min_seconds(name) < max_seconds]
        timings.extend(time_interleaved({name: calls[name] for name in names}, options.rounds - 1))
    peer = timings.find_fastest_peer()
    report.add_row(
        dataset=dataset.name,
        seconds=timings.get_median_seconds(),
        peer=peer,
        speedup=timings.compute_speedup(peer),
        lightgbm_loss_ratio=loss / lightgbm_loss,
    )


def benchmark_fit(shape, datasets, options):
    """Compare fit time and test loss at equal settings, with trees of `shape`."""
    for layout, group in group_by_layout(datasets).items():
        is_sparse = layout == "sparse"
        libraries = [HEDGEROW, LIGHTGBM] if is_sparse else DENSE_LIBRARIES
        report = Report(f"Boosting fit, {shape}, {layout}")
        for dataset in group:
            compare_fits(report, libraries, dataset, dataset.X_ordinal, shape, options)
        report.check_target("speedup", at_least=1 if is_sparse else 3)
        report.check_target("speedup", at_least=1 if is_sparse else 1.5, statistic="min")
        yield report


def benchmark_frames(datasets, options):
    """Compare fits to frames that have categorical columns, which every library handles in its own way."""
    report = Report(f"Boosting fit, {DEFAULT_SHAPE}, frames with categories")
    for dataset in datasets:
        if dataset.text_columns:
            compare_fits(report, FRAME_LIBRARIES, dataset, dataset.X_categorical, DEFAULT_SHAPE, options)
    report.check_target("speedup", at_least=3)
    report.check_target("speedup", at_least=1.5, statistic="min")
    yield report


def benchmark_related_rows(datasets, options):
    """Measure the time of group inference on each dataset, and the test loss on panel data made from that dataset."""
    report = Report("Related rows, default settings")
    rng = np.random.default_rng(0)
    for dataset in select_dense(datasets):
        model = get_booster_class(dataset)(random_state=0, n_jobs=options.threads)
        X_train, X_test = dataset.split_rows(dataset.X_raw)
        y_train = dataset.y_train

        # The panel has 2,000 entities with 4 rows each, which differ only in a column of noise.
        entities = np.arange(4 * min(2000, len(y_train))) // 4
        X_panel = X_train.iloc[entities].assign(noise=rng.normal(size=len(entities)))
        y_panel = y_train[entities]
        X_test = X_test.assign(noise=rng.normal(size=len(X_test)))
        deduplicated_loss = compute_test_loss(dataset, model.fit(X_panel[::4], y_panel[::4]), X_test)
        panel_loss = compute_test_loss(dataset, model.fit(X_panel, y_panel), X_test)
        model.fit(X_panel, y_panel, groups=np.arange(len(X_panel)))  # one group per row disables the inference
        ungrouped_loss = compute_test_loss(dataset, model, X_test)

        _, table = Schema.infer(X_train)
        calls = {
            HEDGEROW: partial(model.fit, X_train, y_train),
            "inference": partial(infer_groups, table, y_train, np.ones(len(y_train))),
        }
        timings = time_interleaved(calls, options.rounds)
        groups = timings.results["inference"]
        report.add_row(
            dataset=dataset.name,
            groups_per_row=1.0 if groups is None else len(np.unique(groups)) / len(y_train),
            inference_time_fraction=timings.compute_speedup("inference"),
            panel_loss_ratio=panel_loss / deduplicated_loss,
            ungrouped_loss_ratio=ungrouped_loss / deduplicated_loss,
        )
    report.check_target("inference_time_fraction", at_most=0.05, statistic="max")
    report.check_target("panel_loss_ratio", at_most=1.1)
    yield report


def make_optional_predictors(dataset, models, thread_count):
    """Return calls that predict the test rows with oneDAL and YDF, if they are installed.

    oneDAL runs the trees of `models[LIGHTGBM]`. YDF trains its own trees, of the same number and size.
    """
    X_train, X_test = dataset.split_rows(dataset.X_imputed)
    calls = {}
    if importlib.util.find_spec("daal4py"):
        import daal4py.mb

        converted = daal4py.mb.convert_model(models[LIGHTGBM].booster_)
        calls["oneDAL"] = partial(converted.predict if dataset.is_regression else converted.predict_proba, X_test)
    if importlib.util.find_spec("ydf"):
        import ydf

        ydf_rows = slice(MAX_YDF_VALUE_COUNT // X_train.shape[1])
        model = ydf.GradientBoostedTreesLearner(
            "y",
            task=ydf.Task.REGRESSION if dataset.is_regression else ydf.Task.CLASSIFICATION,
            num_trees=models[HEDGEROW].n_estimators_,
            growing_strategy="BEST_FIRST_GLOBAL",
            max_num_nodes=31,
            max_depth=-1,
            validation_ratio=0.0,
            early_stopping="NONE",
            discretize_numerical_columns=True,
            num_threads=thread_count,
        ).train(convert_to_ydf_columns(X_train[ydf_rows]) | {"y": dataset.y_train[ydf_rows]}, verbose=0)
        calls["YDF"] = partial(model.predict, convert_to_ydf_columns(X_test), num_threads=thread_count)
    return calls


def benchmark_predict(datasets, options):
    """Compare batch and single-row prediction, using each peer's fastest API."""
    report = Report("Boosting predict, 31 leaves")
    for dataset in select_dense(datasets):
        X_train, X_test = dataset.split_rows(dataset.X_imputed)
        libraries = (HEDGEROW, LIGHTGBM, XGBOOST, HESSBOOST)
        models = {name: fit_booster(name, dataset, X_train, DEFAULT_SHAPE, options.threads) for name in libraries}
        predictors = {
            HEDGEROW: models[HEDGEROW].predict if dataset.is_regression else models[HEDGEROW].predict_proba,
            LIGHTGBM: models[LIGHTGBM].booster_.predict,
            XGBOOST: models[XGBOOST].get_booster().inplace_predict,
            HESSBOOST: models[HESSBOOST].get_booster().predict,
        }
        calls = {name: partial(predict, X_test) for name, predict in predictors.items()}
        calls |= make_optional_predictors(dataset, models, options.threads)
        time_interleaved(calls, 1)  # warm-up
        batch_timings = time_interleaved(calls, 3 * options.rounds)

        rows = slice_single_rows(X_test, 500)
        calls = {name: partial(predict_each_row, predictors[name], rows) for name in (HEDGEROW, LIGHTGBM)}
        calls[HESSBOOST] = partial(predict_each_row, models[HESSBOOST].get_booster().predict_row, list(X_test[:500]))
        row_timings = time_interleaved(calls, 3)
        peer = batch_timings.find_fastest_peer()
        report.add_row(
            dataset=dataset.name,
            batch_milliseconds=1e3 * batch_timings.get_median_seconds(),
            peer=peer,
            batch_speedup=batch_timings.compute_speedup(peer),
            row_microseconds=1e6 * row_timings.get_median_seconds() / len(rows),
            row_speedup=row_timings.compute_speedup(row_timings.find_fastest_peer()),
            row_lightgbm_speedup=row_timings.compute_speedup(LIGHTGBM),
        )
    report.check_target("batch_speedup", at_least=4)
    report.check_target("row_speedup", at_least=3)
    report.check_target("row_lightgbm_speedup", at_least=3)
    yield report


def measure_fit_memory(library, dataset, thread_count):
    X_train, _ = dataset.split_rows(dataset.X_ordinal)
    warm_up([library], dataset, X_train, thread_count)
    return measure_peak_memory(partial(fit_booster, library, dataset, X_train, DEFAULT_SHAPE, thread_count))


def benchmark_large(datasets, options):
    """Measure thread scaling and peak memory on the longest dataset, and on a million generated rows."""
    report = Report("Threads and memory, 31 leaves")
    for dataset in (find_longest(datasets), generate_dataset(options.rows or 10**6)):
        X_train, _ = dataset.split_rows(dataset.X_ordinal)
        warm_up([HEDGEROW, LIGHTGBM], dataset, X_train)
        calls = {
            HEDGEROW: partial(fit_booster, HEDGEROW, dataset, X_train, DEFAULT_SHAPE, options.threads),
            "one thread": partial(fit_booster, HEDGEROW, dataset, X_train, DEFAULT_SHAPE, 1),
            LIGHTGBM: partial(fit_booster, LIGHTGBM, dataset, X_train, DEFAULT_SHAPE, options.threads),
        }
        timings = time_interleaved(calls, options.rounds)
        peak_mb = run_in_new_process(measure_fit_memory, HEDGEROW, dataset, options.threads)
        lightgbm_peak_mb = run_in_new_process(measure_fit_memory, LIGHTGBM, dataset, options.threads)
        report.add_row(
            dataset=dataset.name,
            seconds=timings.get_median_seconds(),
            thread_speedup=timings.compute_speedup("one thread"),
            lightgbm_speedup=timings.compute_speedup(LIGHTGBM),
            peak_mb=peak_mb,
            peak_ratio=compute_memory_ratio(peak_mb, lightgbm_peak_mb),
        )
    report.check_target("thread_speedup", at_least=1.7)
    report.check_target("peak_ratio", at_most=1, statistic="max")
    yield report


SUITES = {
    "leaves_31": partial(benchmark_fit, DEFAULT_SHAPE),
    "leaves_255": partial(benchmark_fit, TreeShape(leaf_count=255)),
    "depth_6": partial(benchmark_fit, TreeShape(depth=6)),
    "frames": benchmark_frames,
    "related_rows": benchmark_related_rows,
    "predict": benchmark_predict,
    "large": benchmark_large,
}
