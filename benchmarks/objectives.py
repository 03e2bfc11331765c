"""Boosting with gamma, Tweedie, ranking and Python losses; prediction intervals; and additive boosters."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import special
from sklearn.metrics import mean_tweedie_deviance, ndcg_score

import hedgerow
from benchmarks.accuracy import CATBOOST, add_calendar_parts, list_splits, list_string_columns
from benchmarks.boosting import DEFAULT_SHAPE, make_booster
from benchmarks.datasets import BenchmarkDataset, generate_dataset
from benchmarks.measurement import HEDGEROW, LIGHTGBM, time_interleaved
from benchmarks.reporting import Report

POWERS = {"poisson": 1.0, "gamma": 2.0, "tweedie": 1.5}
LOSS_BY_DATASET = {"motor_frequency": "poisson", "motor_severity": "gamma", "car_claim_cost": "tweedie"}
MQ2008_TRAIN_COUNT = 9630
TIME_ORDERED_DATASETS = {"bike_sharing", "seoul_bike"}
EQUAL_PARAMS = {"n_estimators": 100, "learning_rate": 0.05, "min_child_weight": 1.0}


@dataclass
class Task:
    """A dataset for one loss. `X` has only the features, and the other columns are arrays or None."""

    name: str
    loss: str
    X: pd.DataFrame
    y: np.ndarray
    train_count: int
    exposure: np.ndarray | None = None
    weights: np.ndarray | None = None
    queries: np.ndarray | None = None

    def split(self, rows):
        return (None, None) if rows is None else (rows[: self.train_count], rows[self.train_count :])

    def fit_hedgerow(self, X, **params):
        """Fit to the training rows of `X`, and return a function that predicts its test rows."""
        y_train = self.split(self.y)[0]
        if self.loss == "lambdarank":
            model = hedgerow.GradientBoostingRanker(**params)
            model.fit(self.split(X)[0], y_train, groups=self.split(self.queries)[0])
        else:
            if self.exposure is not None:
                is_frame = isinstance(X, pd.DataFrame)
                params["exposure_column"] = "exposure" if is_frame else X.shape[1]
                X = X.assign(exposure=self.exposure) if is_frame else np.column_stack([X, self.exposure])
            model = hedgerow.GradientBoostingRegressor(loss=self.loss, **params)
            model.fit(self.split(X)[0], y_train, self.split(self.weights)[0])
        return partial(model.predict, self.split(X)[1])

    def compute_peer_offsets(self):
        """Return each row's log exposure plus the log of the mean rate, from which a peer starts."""
        y_train, weights = self.split(self.y)[0], self.split(self.weights)[0]
        if self.exposure is None:
            return np.full(len(self.y), np.log(np.average(y_train, weights=weights)))
        return np.log(self.exposure * y_train.sum() / self.split(self.exposure)[0].sum())

    def fit_lightgbm(self, X, **params):
        import lightgbm

        X_train, X_test = self.split(X)
        y_train = self.split(self.y)[0]
        if self.loss == "lambdarank":
            sizes = pd.Series(self.split(self.queries)[0]).value_counts(sort=False).to_numpy()
            model = lightgbm.LGBMRanker(verbose=-1, **params).fit(X_train, y_train, group=sizes)
            return partial(model.booster_.predict, X_test)
        train_offsets, test_offsets = self.split(self.compute_peer_offsets())
        model = lightgbm.LGBMRegressor(objective=self.loss, verbose=-1, **params)
        model.fit(X_train, y_train, sample_weight=self.split(self.weights)[0], init_score=train_offsets)
        return lambda: np.exp(model.booster_.predict(X_test, raw_score=True) + test_offsets)

    def fit_catboost(self, thread_count):
        import catboost

        strings = list_string_columns(self.X)
        X_train, X_test = self.split(self.X.astype(dict.fromkeys(strings, object)).fillna(dict.fromkeys(strings, "?")))
        y_train = self.split(self.y)[0]
        params = {"verbose": 0, "allow_writing_files": False, "thread_count": thread_count}
        if self.loss == "lambdarank":
            model = catboost.CatBoostRanker(**params).fit(X_train, y_train, group_id=self.split(self.queries)[0])
            return partial(model.predict, X_test)
        # CatBoost has no gamma loss, and its Tweedie power must be below 2.
        loss = "Poisson" if self.loss == "poisson" else f"Tweedie:variance_power={min(POWERS[self.loss], 1.99)}"
        train_offsets, test_offsets = self.split(self.compute_peer_offsets())
        weights = self.split(self.weights)[0]
        model = catboost.CatBoostRegressor(loss_function=loss, **params)
        model.fit(X_train, y_train, cat_features=strings, sample_weight=weights, baseline=train_offsets)
        return lambda: np.exp(model.predict(X_test, prediction_type="RawFormulaVal") + test_offsets)

    def compute_test_loss(self, predictions):
        """Return the mean deviance of `predictions` or, in ranking, the reciprocal of their mean NDCG@10."""
        y_test = self.split(self.y)[1]
        if self.loss != "lambdarank":
            weights = self.split(self.weights)[1]
            return mean_tweedie_deviance(y_test, predictions, sample_weight=weights, power=POWERS[self.loss])
        rows = pd.DataFrame({"gain": 2.0**y_test - 1, "score": predictions}).groupby(self.split(self.queries)[1])
        queries = [query for _, query in rows if query["gain"].any() and len(query) > 1]
        return 1 / np.mean([ndcg_score([query["gain"]], [query["score"]], k=10) for query in queries])

    def compute_total_error(self, predictions):
        """Return the relative error of the total of `predictions` for the test rows, or None in ranking."""
        if self.loss == "lambdarank":
            return None
        weights = self.split(self.weights)[1]
        return abs(np.average(predictions, weights=weights) / np.average(self.split(self.y)[1], weights=weights) - 1)

    def estimate_total_noise(self):
        """Return the relative standard error of the test rows' observed total, which no model can predict."""
        y_test, weights = self.split(self.y)[1], self.split(self.weights)[1]
        weights = np.ones(len(y_test)) if weights is None else weights
        deviations = weights * (y_test - np.average(y_test, weights=weights))
        return None if self.loss == "lambdarank" else np.linalg.norm(deviations) / (weights @ y_test)


def make_task(dataset):
    """Return the task of a real `dataset`, or None if it has no loss of this module."""
    if dataset.name not in (*LOSS_BY_DATASET, "mq2008"):
        return None
    X = dataset.X_raw.copy()
    extra_columns = {
        field: X.pop(column).to_numpy()
        for field, column in (("exposure", "exposure"), ("weights", "weight"), ("queries", "query"))
        if column in X
    }
    train_count = MQ2008_TRAIN_COUNT if dataset.name == "mq2008" else len(dataset.y_train)
    loss = LOSS_BY_DATASET.get(dataset.name, "lambdarank")
    return Task(dataset.name, loss, X, dataset.y_raw.astype(float), train_count, **extra_columns)


def generate_tasks():
    dataset = generate_dataset(40_000, n_classes=0)
    rng = np.random.default_rng(0)
    exposure = rng.uniform(0.1, 1, dataset.row_count)
    mean = np.exp(dataset.y / 4)
    counts = rng.poisson(exposure * mean).astype(float)
    grades = np.digitize(dataset.y + 2 * rng.standard_normal(len(mean)), [1, 3, 5]).astype(float)
    make = partial(Task, X=dataset.X_raw, train_count=32_000)
    return [
        make("generated counts", "poisson", y=counts, exposure=exposure),
        make("generated amounts", "gamma", y=rng.gamma(2, mean)),
        make("generated claims", "tweedie", y=rng.gamma(2 * counts), exposure=exposure),
        make("generated queries", "lambdarank", y=grades, queries=np.arange(len(mean)) // 100),
    ]


def list_tasks(datasets):
    return [task for task in map(make_task, datasets) if task] or generate_tasks()


def benchmark_losses(datasets, options):
    """Compare the fit time and the test loss of each loss with LightGBM's, at equal settings."""
    report = Report("Equal settings: 100 trees of 31 leaves, with an L2 penalty of 1")
    for task in list_tasks(datasets):
        X = BenchmarkDataset(task.name, task.X, task.y).X_ordinal
        params = EQUAL_PARAMS | {"n_jobs": options.threads}
        calls = {
            HEDGEROW: partial(task.fit_hedgerow, X, max_leaf_nodes=31, l2_regularization=1.0, **params),
            LIGHTGBM: partial(task.fit_lightgbm, X, num_leaves=31, min_child_samples=1, reg_lambda=1.0, **params),
        }
        calls[HEDGEROW](n_estimators=2)
        timings = time_interleaved(calls, options.rounds)
        losses = {name: task.compute_test_loss(predict()) for name, predict in timings.results.items()}
        report.add_row(
            dataset=task.name,
            loss=task.loss,
            seconds=timings.get_median_seconds(),
            speedup=timings.compute_speedup(LIGHTGBM),
            loss_ratio=losses[HEDGEROW] / losses[LIGHTGBM],
        )
    report.check_target("speedup", at_least=2.5)
    report.check_target("loss_ratio", at_most=1.005, statistic="max")
    yield report


def benchmark_defaults(datasets, options):
    """Compare the test loss at default settings with LightGBM's and CatBoost's, and check the predicted totals."""
    report = Report("Default settings")
    for task in list_tasks(datasets):
        predictions = task.fit_hedgerow(task.X, random_state=0, n_jobs=options.threads)()
        categories = task.X.astype(dict.fromkeys(list_string_columns(task.X), "category"))
        peer_predictions = {
            LIGHTGBM: task.fit_lightgbm(categories, n_jobs=options.threads)(),
            CATBOOST: task.fit_catboost(options.threads)(),
        }
        loss = task.compute_test_loss(predictions)
        report.add_row(
            dataset=task.name,
            loss=loss,
            lightgbm_loss_ratio=loss / task.compute_test_loss(peer_predictions[LIGHTGBM]),
            catboost_loss_ratio=loss / task.compute_test_loss(peer_predictions[CATBOOST]),
            test_total_error=task.compute_total_error(predictions),
            lightgbm_total_error=task.compute_total_error(peer_predictions[LIGHTGBM]),
            catboost_total_error=task.compute_total_error(peer_predictions[CATBOOST]),
            total_standard_error=task.estimate_total_noise(),
        )
    report.check_target("lightgbm_loss_ratio", at_most=1, statistic="max")
    report.check_target("catboost_loss_ratio", at_most=1, statistic="max")
    report.check_target("test_total_error", at_most=0.02, statistic="max")
    yield report


def compute_pseudo_huber_derivatives(y_true, raw_prediction):
    errors = raw_prediction - y_true
    scales = np.sqrt(1 + errors * errors)
    return errors / scales, 1 / scales


def compute_log_loss_derivatives(y_true, raw_prediction):
    probabilities = special.expit(raw_prediction)
    return probabilities - y_true, probabilities * (1 - probabilities)


def benchmark_python_loss(datasets, options):
    """Compare the fit time with LightGBM's, where both call the same Python function."""
    report = Report("A Python loss: 100 trees of 31 leaves")
    for dataset in datasets:
        if dataset.is_sparse or not (dataset.is_regression or dataset.is_binary):
            continue
        function = compute_pseudo_huber_derivatives if dataset.is_regression else compute_log_loss_derivatives
        X = dataset.split_rows(dataset.X_ordinal)[0]
        y = dataset.split_rows(dataset.y_standardized)[0]
        models = {
            HEDGEROW: make_booster(HEDGEROW, dataset, DEFAULT_SHAPE, options.threads).set_params(loss=function),
            LIGHTGBM: make_booster(LIGHTGBM, dataset, DEFAULT_SHAPE, options.threads).set_params(objective=function),
        }
        models[HEDGEROW].fit(X[:500], y[:500])
        timings = time_interleaved({name: partial(model.fit, X, y) for name, model in models.items()}, options.rounds)
        speedup = timings.compute_speedup(LIGHTGBM)
        report.add_row(dataset=dataset.name, seconds=timings.get_median_seconds(), speedup=speedup)
    report.check_target("speedup", at_least=2)
    yield report


def list_shuffled_splits(datasets):
    return [split for split in list_splits(datasets) if split.name not in TIME_ORDERED_DATASETS]


def benchmark_intervals(datasets, options):
    """Measure the coverage of the default booster's 90% intervals, and their mean width relative to a forest's."""
    report = Report("90% intervals")
    for split in list_shuffled_splits(datasets):
        if not split.is_regression:
            continue
        X_train, X_test = split.X[: len(split.y_train)], split.X[len(split.y_train) :]
        bounds = split.make_booster(n_jobs=options.threads).fit(X_train, split.y_train).predict_interval(X_test)
        forest = hedgerow.RandomForestRegressor(random_state=0, n_jobs=options.threads).fit(X_train, split.y_train)
        forest_bounds = forest.predict_interval(X_test, X_train=X_train, y_train=split.y_train)
        coverage, forest_coverage = (
            np.mean((lower <= split.y_test) & (split.y_test <= upper)) for lower, upper in (bounds.T, forest_bounds.T)
        )
        report.add_row(
            dataset=split.name,
            test_rows=len(X_test),
            coverage=coverage,
            forest_coverage=forest_coverage,
            width_ratio=np.diff(bounds).mean() / np.diff(forest_bounds).mean(),
        )
    report.check_target("coverage", at_least=0.88, statistic="min")
    report.check_target("coverage", at_most=0.92, statistic="max")
    report.check_target("width_ratio", at_most=1, statistic="max")
    yield report


def measure_ebm(split):
    """Return the test loss and the CPU seconds of interpret's default EBM without interactions, on one thread."""
    from interpret import glassbox

    X = add_calendar_parts(split.X)
    strings = list_string_columns(X)
    model = getattr(glassbox, f"ExplainableBoosting{split.suffix}")(interactions=0, n_jobs=1, random_state=0)
    return split.measure(model, X.astype(dict.fromkeys(strings, object)))


def benchmark_additive(datasets, options):
    """Compare the test loss and the CPU time of the additive booster with those of an EBM without interactions."""
    report = Report("Additive models")
    for split in list_shuffled_splits(datasets):
        model = split.make_booster(interaction_cst="no_interactions")
        model.fit(split.X[:300], split.y_train[:300])
        loss, seconds = split.measure(model, split.X)
        ebm_loss, ebm_seconds = measure_ebm(split)
        report.add_row(
            dataset=split.name, loss=loss, seconds=seconds, loss_ratio=loss / ebm_loss, time_ratio=seconds / ebm_seconds
        )
    report.check_target("loss_ratio", at_most=1.01)
    report.check_target("time_ratio", at_most=0.1)
    yield report


SUITES = {
    "losses": benchmark_losses,
    "defaults": benchmark_defaults,
    "python_loss": benchmark_python_loss,
    "intervals": benchmark_intervals,
    "additive": benchmark_additive,
}
