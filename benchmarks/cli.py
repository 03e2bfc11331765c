"""The CLI as a whole process, against equivalent scripts."""

import compileall
import contextlib
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import pandas as pd
import psutil
import pyarrow as pa
from pyarrow import csv
from sklearn import compose, dummy, ensemble, impute, linear_model, model_selection, preprocessing, svm, tree
from sklearn.pipeline import make_pipeline

import hedgerow
from benchmarks.datasets import select_classification, select_dense
from benchmarks.measurement import HEDGEROW, SKLEARN, time_call, time_interleaved
from benchmarks.reporting import Report

PENGUINS_PATH = Path(__file__).parents[1] / "examples" / "penguins.csv"
LIGHTGBM_PREDICT_SCRIPT = """
import sys, lightgbm, pandas
model_path, input_path, output_path, parser, *text_columns = sys.argv[1:]
model = lightgbm.Booster(model_file=model_path)
X = pandas.read_csv(input_path, engine=parser, dtype=dict.fromkeys(text_columns, "category"))
pandas.DataFrame({"prediction": (model.predict(X) > 0.5).astype(int)}).to_csv(output_path, index=False)
"""


def run_python(*arguments):
    """Run Python with `arguments`, and return the peak resident set size of that process in MB."""
    command = [sys.executable, *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak_bytes = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak_bytes / 1e6


@cache
def compile_bytecode():
    """Compile hedgerow's modules, as pip did the peers'. With PYTHONDONTWRITEBYTECODE set, a checkout has none."""
    compileall.compile_dir(Path(hedgerow.__file__).parent, quiet=1)


def run_cli(*arguments):
    compile_bytecode()
    return run_python("-m", "hedgerow", *arguments)


def compare_with_sklearn(path, n_jobs):
    """Return the best cross-validated accuracy among scikit-learn's equivalents of hedgerow's model families.

    The folds run in parallel. scikit-learn has no C4.5, and its tree is not tuned.
    """
    X = pd.read_parquet(path)
    y = X.pop("target")
    numeric_columns = X.select_dtypes("number").columns
    tree_preprocessor = compose.make_column_transformer(
        (impute.SimpleImputer(), numeric_columns),
        remainder=preprocessing.OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-1
        ),
    )
    scaling_preprocessor = compose.make_column_transformer(
        (make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()), numeric_columns),
        remainder=preprocessing.OneHotEncoder(handle_unknown="ignore"),
    )
    unscaled_models = [
        dummy.DummyClassifier(),
        tree.DecisionTreeClassifier(),
        ensemble.HistGradientBoostingClassifier(),
        ensemble.BaggingClassifier(n_estimators=50),
        ensemble.RandomForestClassifier(),
        ensemble.ExtraTreesClassifier(),
        ensemble.AdaBoostClassifier(),
    ]
    scaled_models = [linear_model.LogisticRegression(), svm.LinearSVC(), svm.SVC()]
    pipelines = [make_pipeline(tree_preprocessor, model) for model in unscaled_models]
    pipelines += [make_pipeline(scaling_preprocessor, model) for model in scaled_models]
    folds = model_selection.StratifiedKFold(5, shuffle=True, random_state=0)
    return max(model_selection.cross_val_score(model, X, y, cv=folds, n_jobs=n_jobs).mean() for model in pipelines)


def benchmark_compare(datasets, options):
    """Time `hedgerow compare`. Both sides rank by accuracy, so neither calibrates its SVMs."""
    report = Report("Comparing every model family")
    run_compare = partial(run_cli, "compare", "--target", "target", "--metric", "accuracy", "--jobs", options.threads)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "data.parquet")
        warm_up_path = Path(directory, "warm_up.parquet")
        for dataset in select_classification(select_dense(datasets)):
            frame = dataset.X_raw.assign(target=dataset.y_raw)
            frame.to_parquet(path)
            frame[:3000].to_parquet(warm_up_path)
            run_compare(warm_up_path)
            calls = {
                HEDGEROW: partial(run_compare, path),
                SKLEARN: partial(compare_with_sklearn, path, options.threads),
            }
            timings = time_interleaved(calls, options.rounds)
            report.add_row(
                dataset=dataset.name,
                seconds=timings.get_median_seconds(),
                sklearn_seconds=timings.get_median_seconds(SKLEARN),
                speedup=timings.compute_speedup(SKLEARN),
            )
    report.check_target("seconds", at_most=60, statistic="max")
    report.check_target("speedup", at_least=3)
    yield report


def benchmark_predict(datasets, options):
    """Time `hedgerow predict` on a long CSV file, against LightGBM with the faster of pandas' parsers."""
    import lightgbm

    row_count = options.rows or 10**7
    report = Report(f"Predicting {row_count:,} rows of CSV")
    with tempfile.TemporaryDirectory() as directory:
        input_path = Path(directory, "input.csv")
        output_path = Path(directory, "output.csv")
        model_path = Path(directory, "model.hedgerow")
        peer_model_path = Path(directory, "model.lightgbm")
        for dataset in select_dense(datasets):
            if not dataset.is_binary:
                continue
            # These are LightGBM's defaults.
            model = hedgerow.GradientBoostingClassifier(
                n_estimators=100, max_depth=None, max_leaf_nodes=31, min_samples_leaf=20
            )
            hedgerow.save(model.fit(dataset.X_raw, dataset.y), model_path)
            model.predict(dataset.X_raw)  # warm-up
            X_categorical = dataset.X_raw.astype(dict.fromkeys(dataset.text_columns, "category"))
            lightgbm.LGBMClassifier(verbose=-1).fit(X_categorical, dataset.y).booster_.save_model(peer_model_path)
            table = pa.Table.from_pandas(dataset.X_raw, preserve_index=False)
            csv.write_csv(pa.concat_tables([table] * (row_count // len(table) + 1))[:row_count], input_path)

            calls = {HEDGEROW: partial(run_cli, "predict", model_path, input_path, "--output", output_path)}
            for parser in ("c", "pyarrow"):
                arguments = [peer_model_path, input_path, output_path, parser, *dataset.text_columns]
                calls[parser] = partial(run_python, "-c", LIGHTGBM_PREDICT_SCRIPT, *arguments)
            timings = time_interleaved(calls, options.rounds)
            parser = timings.find_fastest_peer()
            report.add_row(
                dataset=dataset.name,
                seconds=timings.get_median_seconds(),
                peak_mb=timings.results[HEDGEROW],
                peer_parser=parser,
                peer_peak_mb=timings.results[parser],
                speedup=timings.compute_speedup(parser),
            )
    report.check_target("peak_mb", at_most=1000, statistic="max")
    report.check_target("speedup", at_least=2)
    yield report


def benchmark_fit(_datasets, options):
    report = Report("Fitting penguins")
    for family in ("boosting", "forest", "cart", "logistic", "svm"):
        run_fit = partial(run_cli, "fit", PENGUINS_PATH, "--target", "species", "--model", family)
        run_fit()  # warm-up
        report.add_row(model=family, seconds=time_call(run_fit, options.rounds))
    report.check_target("seconds", at_most=3, statistic="max")
    yield report


SUITES = {"compare": benchmark_compare, "predict": benchmark_predict, "fit": benchmark_fit}
