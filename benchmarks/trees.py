"""C4.5 against Weka's J48, surrogate splits against R's rpart, and the pruners against one another."""

import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import hedgerow
from benchmarks.datasets import generate_dataset, select_classification, select_dense
from benchmarks.measurement import HEDGEROW, time_interleaved
from benchmarks.reporting import Report
from hedgerow import pruning

SCRIPT_DIRECTORY = Path(__file__).parent
WEKA_JAR = os.environ.get("WEKA_JAR", "/usr/share/java/weka.jar")


def measure_min_fit_seconds(model, dataset, round_count):
    """Fit `model` to the raw training rows, and return the minimum time, as the peers' scripts do."""
    X, _ = dataset.split_rows(dataset.X_raw)
    model.fit(X[:2000], dataset.y_train[:2000])  # warm-up
    return time_interleaved({HEDGEROW: partial(model.fit, X, dataset.y_train)}, round_count).get_min_seconds()


def make_peer_frame(dataset):
    """Return the training rows and their target `y`, with column names and levels that need no quoting."""
    X, _ = dataset.split_rows(dataset.X_raw)
    y = dataset.y_train
    frame = X.set_axis([f"x{index}" for index in range(X.shape[1])], axis=1)
    frame = frame.assign(y=y if dataset.is_regression else np.char.zfill(y.astype(str), 4))
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = (
            frame[name].astype("category").cat.rename_categories(lambda level: "v" + str(level).encode().hex())
        )
    return frame


def format_arff(frame):
    lines = ["@relation rows"]
    for name, column in frame.items():
        attribute_type = "{" + ",".join(column.cat.categories) + "}" if column.dtype == "category" else "numeric"
        lines.append(f"@attribute {name} {attribute_type}")
    return "\n".join([*lines, "@data", frame.to_csv(header=False, index=False, na_rep="?")])


def run_peer_script(command, file_contents, file_suffix, *arguments):
    """Run `command` on a file of `file_contents`, and return the seconds and the leaf count that it prints."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows" + file_suffix)
        path.write_text(file_contents)
        seconds, leaf_count = subprocess.check_output([*command, path, *map(str, arguments)], text=True).split()
    return float(seconds), int(float(leaf_count))


def benchmark_c45(datasets, options):
    report = Report("C4.5 fit")
    command = ["java", "-Xmx16g", "-cp", WEKA_JAR, SCRIPT_DIRECTORY / "TimeJ48.java"]
    for dataset in select_classification(select_dense(datasets)):
        arff_text = format_arff(make_peer_frame(dataset))
        peer_seconds, peer_leaf_count = run_peer_script(command, arff_text, ".arff", options.rounds)
        model = hedgerow.C45Classifier()
        seconds = measure_min_fit_seconds(model, dataset, options.rounds)
        report.add_row(
            dataset=dataset.name,
            seconds=seconds,
            speedup=peer_seconds / seconds,
            leaf_count=model.get_n_leaves(),
            peer_leaf_count=peer_leaf_count,
        )
    report.check_target("speedup", at_least=5)
    yield report


def benchmark_rpart(datasets, options):
    """Compare with rpart's default tree: surrogate splits, and cost-complexity pruning by 10-fold cross-validation."""
    command = ["Rscript", SCRIPT_DIRECTORY / "time_rpart.R"]
    for cp in (0.01, 0.0001):
        report = Report(f"Surrogates and 10-fold pruning, cp = {cp}")
        for dataset in select_dense(datasets):
            csv_text = make_peer_frame(dataset).to_csv(index=False)
            peer_seconds, peer_leaf_count = run_peer_script(command, csv_text, ".csv", options.rounds, cp)
            model = getattr(hedgerow, f"DecisionTree{dataset.estimator_suffix}")(
                min_samples_split=20,
                min_samples_leaf=7,
                max_depth=30,
                missing="surrogate",
                pruning=pruning.CostComplexity(min_cp=cp, n_jobs=options.threads),
                random_state=0,
            )
            seconds = measure_min_fit_seconds(model, dataset, options.rounds)
            report.add_row(
                dataset=dataset.name,
                seconds=seconds,
                speedup=peer_seconds / seconds,
                leaf_count=model.get_n_leaves(),
                peer_leaf_count=peer_leaf_count,
            )
        report.check_target("speedup", at_least=3)
        yield report


def benchmark_pruners(_datasets, options):
    """Time each pruner relative to the fit, on generated datasets whose full trees have about 100,000 leaves."""
    training_set_pruners = [
        pruning.Pessimistic(),
        pruning.MinimumError(),
        pruning.ErrorBased(subtree_raising=False),
        pruning.CostComplexity(cp=1e-4),
        pruning.Optimal(1000),
    ]
    validation_set_pruners = [pruning.ReducedError(), pruning.CriticalValue()]
    cases = {
        hedgerow.DecisionTreeClassifier: generate_dataset(options.rows or 1_100_000, n_columns=8),
        hedgerow.DecisionTreeRegressor: generate_dataset(options.rows or 125_000, n_columns=8, n_classes=0),
    }
    for tree_class, dataset in cases.items():
        X, X_val = dataset.split_rows(dataset.X_ordinal)
        y, y_val = dataset.split_rows(dataset.y)
        model = tree_class().fit(X, y)
        prune_calls = {}
        for pruner in training_set_pruners + validation_set_pruners:
            if pruner._supports_regression or not dataset.is_regression:
                validation_set = {"X_val": X_val, "y_val": y_val} if pruner in validation_set_pruners else {}
                prune_calls[repr(pruner)] = partial(pruner.prune, model, **validation_set)
        calls = {"fit": partial(tree_class().fit, X, y)} | prune_calls
        time_interleaved(calls, 1)  # warm-up
        timings = time_interleaved(calls, options.rounds)
        fit_seconds = timings.get_median_seconds("fit")
        report = Report(f"{tree_class.__name__}: {model.get_n_leaves():,} leaves, fitted in {fit_seconds:.3g} s")
        for name in prune_calls:
            report.add_row(
                pruner=name,
                seconds=timings.get_median_seconds(name),
                fit_time_fraction=timings.compute_speedup(name, subject="fit"),
            )
        report.check_target("fit_time_fraction", at_most=1, statistic="max")
        yield report


def benchmark_sizes(datasets, _options):
    """Measure the leaf count and the test error for each tree and pruner, as geometric means over the datasets."""
    report = Report("Tree size and test error")
    for pruner_name in (None, "rep", "pep", "ccp", "mep", "cvp", "opp", "ebp"):
        row = {"pruning": pruner_name or "none"}
        for prefix, tree_class in {"c45": hedgerow.C45Classifier, "cart": hedgerow.DecisionTreeClassifier}.items():
            leaf_counts = []
            error_percentages = []
            for dataset in select_classification(select_dense(datasets)):
                X_train, X_test = dataset.split_rows(dataset.X_raw)
                model = tree_class(pruning=pruner_name, random_state=0).fit(X_train, dataset.y_train)
                leaf_counts.append(model.get_n_leaves())
                error_percentages.append(100 * (1 - dataset.compute_test_score(model.predict(X_test))))
            row[f"{prefix}_leaf_count"] = geometric_mean(leaf_counts)
            row[f"{prefix}_error_percent"] = geometric_mean(error_percentages)
        report.add_row(**row)
    yield report


SUITES = {"c45": benchmark_c45, "rpart": benchmark_rpart, "pruners": benchmark_pruners, "sizes": benchmark_sizes}
