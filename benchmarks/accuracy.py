"""The untuned accuracy of the default booster on raw frames, and the cost of its derived features."""

import importlib.util
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd

import hedgerow
from benchmarks.datasets import select_dense
from benchmarks.measurement import HEDGEROW, LIGHTGBM, measure_peak_memory, run_in_new_process, time_interleaved
from benchmarks.reporting import Report

CATBOOST = "CatBoost"
CHIMERABOOST = "ChimeraBoost"
MAX_ROW_COUNT = 30_000
LOG_LOSS_OFFSET = 0.01  # so that a nearly separable dataset does not decide a ratio
LOSS_TARGETS = {"fast": 0.985, "balanced": 0.94, "best": 0.93}
TIME_TARGETS = {"fast": 0.06, "balanced": 0.2, "best": 1.0}
# Each of these has a column that is not a feature, or is a set of images.
SKIPPED_DATASETS = {"motor_frequency", "motor_severity", "car_claim_cost", "mq2008", "flchain", "fashion_mnist_20k"}


class Split:
    """The first 80% of the first `MAX_ROW_COUNT` rows of `dataset` for training, and the others for testing."""

    def __init__(self, dataset):
        dataset = dataset.truncate(MAX_ROW_COUNT)
        self.name = dataset.name
        self.is_regression = dataset.is_regression or dataset.y_raw.dtype.kind == "f"
        self.suffix = "Regressor" if self.is_regression else "Classifier"
        self.X = dataset.X_raw
        self.y_train, self.y_test = dataset.split_rows(dataset.y_raw.astype(float) if self.is_regression else dataset.y)

    def measure(self, model, X, **fit_params):
        """Fit `model` to the training rows of `X`. Return its test loss, and the CPU seconds to fit and predict."""
        train_count = len(self.y_train)
        start_time = time.process_time()
        with warnings.catch_warnings(action="ignore"):
            model.fit(X[:train_count], self.y_train, **fit_params)
            predictions = (model.predict if self.is_regression else model.predict_proba)(X[train_count:])
        seconds = time.process_time() - start_time
        if self.is_regression:
            return float(np.sqrt(np.mean((predictions - self.y_test) ** 2))), seconds
        classes = np.unique(self.y_train)
        rows = np.flatnonzero(np.isin(self.y_test, classes))
        probabilities = predictions[rows, np.searchsorted(classes, self.y_test[rows])]
        return float(-np.log(np.maximum(probabilities, 1e-15)).mean() + LOG_LOSS_OFFSET), seconds

    def make_booster(self, **params):
        return getattr(hedgerow, f"GradientBoosting{self.suffix}")(**{"random_state": 0, "n_jobs": 1} | params)


def list_splits(datasets):
    return [Split(dataset) for dataset in select_dense(datasets) if dataset.name not in SKIPPED_DATASETS]


def add_calendar_parts(X):
    """Return `X` with each date as seconds and as its parts, as a skilled user would give it to a peer."""
    for name in X.select_dtypes("datetime"):
        parts = {
            f"{name}_{part}": getattr(X[name].dt, part)
            for part in ("hour", "day_of_week", "day", "month", "day_of_year")
        }
        X = X.assign(**parts, **{name: (X[name] - pd.Timestamp(0)).dt.total_seconds()})
    return X


def list_string_columns(X):
    return [name for name in X if X[name].dtype.kind not in "fiub"]


def prepare_for_lightgbm(X):
    X = add_calendar_parts(X)
    X = X.astype(dict.fromkeys(list_string_columns(X), "category"))
    return X.set_axis([f"x{index}" for index in range(X.shape[1])], axis=1)


def measure_peer(library, split):
    """Return the test loss and the CPU seconds of the default model of `library` on one thread."""
    X = add_calendar_parts(split.X)
    strings = list_string_columns(X)
    if library == CHIMERABOOST:
        import chimeraboost

        model = getattr(chimeraboost, f"ChimeraBoost{split.suffix}")(random_state=0, thread_count=1)
        return split.measure(model, X, cat_features=list(map(X.columns.get_loc, strings)) or None)
    import catboost

    X = X.assign(**{name: X[name].astype(object).fillna("?").astype(str) for name in strings})
    if any(X[name].str.count(" ").mean() > 20 for name in strings):
        return None, None  # with long texts as `text_features`, CatBoost does not finish in ten minutes
    texts = [name for name in strings if X[name].str.count(" ").mean() > 2 and X[name].nunique() > len(X) / 4]
    model = getattr(catboost, f"CatBoost{split.suffix}")(verbose=0, allow_writing_files=False, thread_count=1)
    categories = [name for name in strings if name not in texts]
    return split.measure(model, X, cat_features=categories, text_features=texts or None)


def get_peer_result(library, split, options):
    """Return the loss and seconds of `library`, which are None if unknown. `--reference` gives only its loss."""
    if options.reference:
        losses = pd.read_csv(options.reference).set_index(["table", "model"])["loss"]
        return losses.get((split.name, library.lower())), None
    if library == CHIMERABOOST and not importlib.util.find_spec("chimeraboost"):
        return None, None
    return measure_peer(library, split)


def divide(value, reference):
    return None if reference is None else value / reference


def benchmark_presets(presets, datasets, options):
    """Compare the test loss and the CPU time of each of `presets` with CatBoost's, on one thread."""
    splits = list_splits(datasets)
    catboost_results = [get_peer_result(CATBOOST, split, options) for split in splits]
    chimeraboost_losses = [get_peer_result(CHIMERABOOST, split, options)[0] for split in splits]
    for preset in presets:
        report = Report(f"Untuned accuracy, preset={preset!r}")
        for split, (peer_loss, peer_seconds), other_loss in zip(
            splits, catboost_results, chimeraboost_losses, strict=True
        ):
            split.make_booster().fit(split.X[:300], split.y_train[:300])  # so that compilation is not timed
            loss, seconds = split.measure(split.make_booster(preset=preset), split.X)
            report.add_row(
                dataset=split.name,
                loss=loss,
                seconds=seconds,
                catboost_loss_ratio=divide(loss, peer_loss),
                catboost_time_ratio=divide(seconds, peer_seconds),
                chimeraboost_loss_ratio=divide(loss, other_loss),
                long_text_loss=loss if split.name == "clothing_reviews" else None,
            )
        report.check_target("catboost_loss_ratio", at_most=LOSS_TARGETS[preset])
        report.check_target("catboost_time_ratio", at_most=TIME_TARGETS[preset])
        if preset == "balanced":
            report.check_target("catboost_loss_ratio", at_most=0.98, statistic="median")
            report.check_target("catboost_loss_ratio", at_most=1.05, statistic="max")
            report.check_target("chimeraboost_loss_ratio", at_most=1)
            report.check_target("long_text_loss", at_most=0.8)
        yield report


def benchmark_forest_dates(datasets, options):
    """Compare a default forest on raw dates with one that is given the calendar parts."""
    report = Report("Default forest on dates")
    for split in list_splits(datasets):
        if len(split.X.select_dtypes("datetime").columns):
            model = getattr(hedgerow, f"RandomForest{split.suffix}")(random_state=0, n_jobs=options.threads)
            loss, _ = split.measure(model, split.X)
            manual_loss, _ = split.measure(model, add_calendar_parts(split.X))
            report.add_row(dataset=split.name, loss=loss, manual_loss_ratio=loss / manual_loss)
    report.check_target("manual_loss_ratio", at_most=1.02, statistic="max")
    yield report


def generate_texts(rng, row_count, word_count):
    """Return texts of `word_count` random words, whose frequencies follow Zipf's law."""
    vocabulary = np.array(["".join(letters) for letters in rng.choice(list("etaoinshrdlu"), (20_000, 6))])
    return [" ".join(words) for words in vocabulary[(rng.zipf(1.2, (row_count, word_count)) - 1) % len(vocabulary)]]


def benchmark_noise(datasets, options):
    """Measure how much a column of pure noise raises the default booster's test loss."""
    report = Report("Test loss with a noise column, relative to that without")
    rng = np.random.default_rng(0)
    for split in list_splits(datasets):
        row_count = len(split.X)
        columns = {
            "text_ratio": generate_texts(rng, row_count, 12),
            "date_ratio": pd.to_datetime(rng.integers(1.5e9, 1.7e9, row_count), unit="s"),
            "identifier_ratio": [f"ID-{number}" for number in rng.permutation(row_count)],
        }
        model = split.make_booster(n_jobs=options.threads)
        loss, _ = split.measure(model, split.X)
        ratios = {
            name: split.measure(model, split.X.assign(noise=values))[0] / loss for name, values in columns.items()
        }
        report.add_row(dataset=split.name, **ratios)
    for column in ("text_ratio", "date_ratio", "identifier_ratio"):
        report.check_target(column, at_most=1.005)
    yield report


def benchmark_predict(datasets, options):
    """Compare the default booster's batch prediction with that of a default LightGBM that has as many rounds."""
    import lightgbm

    report = Report("Default model's batch prediction on raw frames")
    for split in list_splits(datasets):
        train_count = len(split.y_train)
        model = split.make_booster(n_jobs=options.threads).fit(split.X[:train_count], split.y_train)
        X_peer = prepare_for_lightgbm(split.X)
        peer = getattr(lightgbm, f"LGBM{split.suffix}")(
            n_estimators=model.n_estimators_, n_jobs=options.threads, verbose=-1
        )
        peer.fit(X_peer[:train_count], split.y_train)
        calls = {
            HEDGEROW: partial(model.predict, split.X[train_count:]),
            LIGHTGBM: partial(peer.predict, X_peer[train_count:]),
        }
        timings = time_interleaved(calls, options.rounds)
        report.add_row(dataset=split.name, rounds=model.n_estimators_, speedup=timings.compute_speedup(LIGHTGBM))
    report.check_target("speedup", at_least=1, statistic="min")
    yield report


def measure_derivation(row_count, column_count, word_count):
    """Return the CPU seconds and the peak MB of a one-round fit with every kind of derived feature."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x")
    X["date"] = pd.to_datetime(rng.integers(1.5e9, 1.7e9, row_count), unit="s")
    X["text"] = generate_texts(rng, row_count, word_count)
    y = X["x0"] * X["x1"] + X["x2"] + X["text"].str.count(X["text"][0][:6]).clip(upper=3) + rng.normal(size=row_count)
    kinds = ["calendar", "text", "arithmetic", "category_pairs", "linear"]
    model = hedgerow.GradientBoostingRegressor(n_estimators=1, derived_features=kinds, n_jobs=1)
    model.fit(X[:300], y[:300])
    start_time = time.process_time()
    peak_mb = measure_peak_memory(partial(model.fit, X, y))
    return time.process_time() - start_time, peak_mb


def benchmark_scaling(_datasets, _options):
    """Measure the derived features on generated data, and then on ten times the rows, the columns or the text."""
    report = Report("Cost of derived features")
    base_seconds = None
    for shape in [(20_000, 50, 60), (200_000, 50, 60), (20_000, 500, 60), (20_000, 50, 600)]:
        seconds, peak_mb = run_in_new_process(measure_derivation, *shape)
        base_seconds = base_seconds or seconds
        row = dict(zip(("rows", "columns", "words"), shape, strict=True))
        report.add_row(**row, seconds=seconds, peak_mb=peak_mb, time_ratio=seconds / base_seconds)
    report.check_target("time_ratio", at_most=11, statistic="max")
    yield report


SUITES = {
    "defaults": partial(benchmark_presets, ["fast", "balanced"]),
    "best": partial(benchmark_presets, ["best"]),
    "forest_dates": benchmark_forest_dates,
    "noise": benchmark_noise,
    "predict": benchmark_predict,
    "scaling": benchmark_scaling,
}
