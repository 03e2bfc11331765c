"""The linear models against scikit-learn's solvers, scikit-learn-intelex, glum and skglm."""

import multiprocessing
import time
import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sklearn.linear_model
from scipy import sparse, special
from sklearn.metrics import mean_tweedie_deviance
from threadpoolctl import threadpool_limits

import hedgerow
from benchmarks.datasets import generate_dataset, select_classification
from benchmarks.measurement import (
    HEDGEROW,
    INTELEX,
    SKLEARN,
    can_instantiate,
    measure_peak_memory,
    run_in_new_process,
    time_call,
    time_interleaved,
)
from benchmarks.reporting import Report

PEER_TOLERANCES = (1e-3, 1e-4, 1e-5, 1e-6, 1e-8)
DEFAULT_TOLERANCE = 1e-4
REFERENCE_TOLERANCE = 1e-10  # hedgerow's solution at this tolerance is taken as the optimum
TIMEOUT_FACTOR = 20  # a peer's timeout is this multiple of hedgerow's time
MIN_TIMEOUT_SECONDS = 3
WARM_UP_TIMEOUT_SECONDS = 60
# The Tweedie power of each insurance table. Its columns named exposure and weight are not features.
INSURANCE_POWERS = {"motor_frequency": 1, "motor_severity": 2, "car_claim_cost": 1.5}
GLM_PENALTIES = {"L2": (1e-4, 0), "L1": (1e-4, 1), "none": (0, 0)}  # alpha and l1_ratio
MAX_UNPENALIZED_LEVELS = 50  # a rare level with no claims has no finite estimate


def time_peer(make_peers, name, compute_objective, max_objective, connection):
    """Send through `connection` the seconds of the peer `name` at the loosest tolerance that reaches `max_objective`.

    A string announces each fit, so that the parent can apply a timeout to it. None means that no tolerance sufficed.
    """
    warnings.simplefilter("ignore")
    fit_peer = make_peers()[name]
    connection.send("warming up")
    fit_peer(1.0)
    for tolerance in PEER_TOLERANCES:
        connection.send("fitting")
        start = time.perf_counter()
        solution = fit_peer(tolerance)
        seconds = time.perf_counter() - start
        if np.all(compute_objective(solution) <= max_objective):
            if seconds < 0.3:
                seconds = min(seconds, time_call(partial(fit_peer, tolerance), 2))
            connection.send(seconds)
            return
    connection.send(None)


def find_fastest_peer(make_peers, compute_objective, max_objective, timeout_seconds):
    """Return the name and the seconds of the fastest peer, or `timeout_seconds` if none finishes within that.

    Each peer runs in a child process, which is killed once it cannot be the fastest.
    """
    best_name = "all timed out"
    best_seconds = timeout_seconds
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["glum", "skglm", "sklearnex.linear_model", __name__])
    for name in make_peers():
        connection, child_connection = context.Pipe()
        process = context.Process(
            target=time_peer, args=(make_peers, name, compute_objective, max_objective, child_connection)
        )
        process.start()
        child_connection.close()
        fit_timeout_seconds = best_seconds + 3 * min(best_seconds, 0.4) + 0.5  # allows for repeating a short fit
        message = connection.recv()
        while isinstance(message, str):
            if not connection.poll(WARM_UP_TIMEOUT_SECONDS if message == "warming up" else fit_timeout_seconds):
                break
            message = connection.recv()
        process.kill()
        if isinstance(message, float) and message < best_seconds:
            best_name = name
            best_seconds = message
    return best_name, best_seconds


def compare_solvers(fit, make_peers, compute_objective, round_count):
    """Return the report columns that compare `fit` with the fastest peer to come within 1e-6 of the optimum.

    `fit`, and each function in the dict that `make_peers` returns, takes a tolerance and returns a solution.
    """
    optimum = compute_objective(fit(REFERENCE_TOLERANCE))
    timings = time_interleaved({HEDGEROW: partial(fit, DEFAULT_TOLERANCE)}, round_count)
    seconds = timings.get_min_seconds()
    suboptimality = np.max(compute_objective(timings.results[HEDGEROW]) / optimum - 1)
    timeout_seconds = max(MIN_TIMEOUT_SECONDS, TIMEOUT_FACTOR * seconds)
    peer, peer_seconds = find_fastest_peer(make_peers, compute_objective, optimum * (1 + 1e-6), timeout_seconds)
    return {
        "seconds": seconds,
        "peer": peer,
        "speedup": peer_seconds / seconds,
        "suboptimality": max(0.0, suboptimality),
    }


def check_speedup_targets(report, mean_speedup=2):
    report.check_target("speedup", at_least=mean_speedup)
    report.check_target("speedup", at_least=1, statistic="min")


def fit_estimator(estimator_class, X, y, tolerance, **params):
    return estimator_class(tol=tolerance, **params).fit(X, y)


def compute_logistic_objective(model, X, y, l1_ratio):
    weights = np.atleast_2d(model.coef_).astype(float)
    raw_predictions = X @ weights.T + model.intercept_
    if len(weights) == 1:
        raw_predictions = np.hstack([np.zeros_like(raw_predictions), raw_predictions])
    loss = -special.log_softmax(raw_predictions, axis=1)[np.arange(len(y)), y].sum()
    penalty = np.abs(weights).sum() if l1_ratio else np.sum(weights**2) / 2
    return loss + penalty


def make_logistic_peers(X, y, l1_ratio):
    """Return the fit function of each peer that supports this problem."""
    import glum
    import skglm
    import sklearnex.linear_model

    def make_solver(solver, estimator_class=sklearn.linear_model.LogisticRegression, **params):
        return partial(fit_estimator, estimator_class, X, y, solver=solver, l1_ratio=l1_ratio, max_iter=10**5, **params)

    is_binary = y.max() == 1
    n_outputs = 1 if is_binary else y.max() + 1
    has_small_hessian = X.shape[1] * n_outputs <= 2000
    peers = {}
    if l1_ratio:
        # A large intercept_scaling makes LIBLINEAR's penalty on the intercept negligible.
        peers["liblinear"] = make_solver("liblinear", intercept_scaling=1e4)
        if has_small_hessian:
            peers["newton-cd-gram"] = make_solver("newton-cd-gram")
        peers["newton-cd"] = make_solver("newton-cd")
        peers["skglm"] = partial(fit_estimator, skglm.SparseLogisticRegression, X, y, alpha=1 / len(y), max_iter=200)
    else:
        if has_small_hessian:
            peers["newton-cholesky"] = make_solver("newton-cholesky")
        peers["lbfgs"] = make_solver("lbfgs")
        peers["newton-cg"] = make_solver("newton-cg")
        if can_instantiate(sklearnex.linear_model.LogisticRegression):
            peers[INTELEX] = make_solver("lbfgs", sklearnex.linear_model.LogisticRegression)
    if is_binary and has_small_hessian:
        make_glm = partial(glum.GeneralizedLinearRegressor, family="binomial", alpha=1 / len(y), l1_ratio=l1_ratio)
        peers["glum"] = lambda tolerance: make_glm(gradient_tol=tolerance).fit(X, y)
    return peers


def benchmark_logistic(datasets, options):
    for title, l1_ratio, is_binary in [("L2", 0, True), ("L1", 1, True), ("softmax, L2", 0, False)]:
        report = Report(f"Logistic regression, {title}, C = 1")
        for dataset in select_classification(datasets):
            if dataset.is_binary != is_binary:
                continue
            X, _ = dataset.split_rows(dataset.X_standardized)
            y = dataset.y_train
            fit = partial(fit_estimator, hedgerow.LogisticRegression, X, y, l1_ratio=l1_ratio, n_jobs=options.threads)
            make_peers = partial(make_logistic_peers, X, y, l1_ratio)
            compute_objective = partial(compute_logistic_objective, X=X, y=y, l1_ratio=l1_ratio)
            report.add_row(dataset=dataset.name, **compare_solvers(fit, make_peers, compute_objective, options.rounds))
        check_speedup_targets(report)
        yield report


def iterate_regression_problems(datasets):
    """Yield each regression or sparse dataset with its training X and y.

    For sparse classification, y is the centered indicator of the first class.
    """
    for dataset in datasets:
        if dataset.is_regression:
            y = dataset.y_standardized
        elif dataset.is_sparse:
            y = (dataset.y == 0) - np.mean(dataset.y == 0)
        else:
            continue
        yield dataset, dataset.split_rows(dataset.X_standardized)[0], dataset.split_rows(y)[0]


def compute_ridge_objective(model, X, y, alpha):
    return np.sum((X @ np.ravel(model.coef_) + model.intercept_ - y) ** 2) + alpha * np.sum(model.coef_**2)


def make_least_squares_peers(X, y, alpha):
    import sklearnex.linear_model

    if alpha:
        return {
            solver: partial(fit_estimator, sklearn.linear_model.Ridge, X, y, alpha=alpha, solver=solver)
            for solver in ("sparse_cg", "lsqr")
        }
    return {
        INTELEX: lambda _tolerance: sklearnex.linear_model.LinearRegression().fit(X, y),
        "cholesky": lambda _tolerance: sklearn.linear_model.Ridge(0, solver="cholesky").fit(X, y),
        SKLEARN: lambda _tolerance: sklearn.linear_model.LinearRegression().fit(X, y),
    }


def benchmark_least_squares(datasets, options):
    """Compare least squares. Sparse datasets get a ridge penalty, because they could be interpolated without one."""
    report = Report("Least squares, or ridge with alpha = 1 on sparse datasets")
    for dataset, X, y in iterate_regression_problems(datasets):
        estimator_class = hedgerow.Ridge if dataset.is_sparse else hedgerow.LinearRegression
        alpha = 1 if dataset.is_sparse else 0
        fit = partial(fit_estimator, estimator_class, X, y, n_jobs=options.threads)
        make_peers = partial(make_least_squares_peers, X, y, alpha)
        compute_objective = partial(compute_ridge_objective, X=X, y=y, alpha=alpha)
        report.add_row(dataset=dataset.name, **compare_solvers(fit, make_peers, compute_objective, options.rounds))
    check_speedup_targets(report, mean_speedup=1.5)
    yield report


def fit_lasso_path(X, y, alphas, thread_count, tolerance):
    """Return the coefficients, with one column for each of `alphas`."""
    model = hedgerow.Lasso(fit_intercept=False, tol=tolerance, n_jobs=thread_count)
    return model.regularization_path(X, y, values=alphas).coefs[:, 0].T


def compute_path_objectives(coefs, X, y, alphas):
    return np.mean((X @ coefs - y[:, None]) ** 2, axis=0) / 2 + alphas * np.abs(coefs).sum(axis=0)


def make_path_peers(X, y, alphas):
    import skglm

    X = X.tocsc() if sparse.issparse(X) else np.asfortranarray(X)
    return {
        SKLEARN: lambda tol: sklearn.linear_model.lasso_path(X, y, alphas=alphas, tol=tol, max_iter=10**5)[1],
        "skglm": lambda tol: skglm.Lasso(fit_intercept=False, tol=tol * alphas[-1] * 10).path(X, y, alphas)[1],
    }


def benchmark_lasso_path(datasets, options):
    report = Report("Lasso path of 100 steps, with no intercept")
    for dataset, X, y in iterate_regression_problems(datasets):
        max_alpha = np.abs(X.T @ y).max() / len(y)
        alphas = max_alpha * np.geomspace(1, 1e-2 if dataset.is_sparse else 1e-3, 100)
        fit = partial(fit_lasso_path, X, y, alphas, options.threads)
        make_peers = partial(make_path_peers, X, y, alphas)
        compute_objective = partial(compute_path_objectives, X=X, y=y, alphas=alphas)
        report.add_row(dataset=dataset.name, **compare_solvers(fit, make_peers, compute_objective, options.rounds))
    check_speedup_targets(report, mean_speedup=1.5)
    yield report


def compute_raw_objective(model, X, y):
    """Return the L2-penalized objective from the predictions of `model`, which encodes the raw `X` itself."""
    if isinstance(model, hedgerow.Ridge):
        losses = (model.predict(X) - y) ** 2 / 2
    else:
        losses = -model.predict_log_proba(X)[np.arange(len(y)), y]
    return losses.sum() + np.sum(model.coef_**2) / 2


def benchmark_raw(datasets, options):
    """Measure the time and the suboptimality of a default fit to each dataset without preprocessing."""
    report = Report("Default settings on raw datasets")
    for dataset in datasets:
        X, _ = dataset.split_rows(dataset.X_raw)
        y = dataset.y_train
        estimator_class = hedgerow.Ridge if dataset.is_regression else hedgerow.LogisticRegression
        reference_model = fit_estimator(estimator_class, X, y, REFERENCE_TOLERANCE, n_jobs=options.threads)
        model = estimator_class(tol=DEFAULT_TOLERANCE, n_jobs=options.threads)
        seconds = time_call(partial(model.fit, X, y), 1)
        suboptimality = compute_raw_objective(model, X, y) / compute_raw_objective(reference_model, X, y) - 1
        report.add_row(
            dataset=dataset.name,
            seconds=seconds,
            term_count=len(model.term_names_),
            suboptimality=max(0.0, suboptimality),
        )
    yield report


class GlmProblem(NamedTuple):
    name: str
    X: Any
    y: np.ndarray
    power: float
    weights: np.ndarray | None = None

    @property
    def exposure_column(self):
        return "exposure" if "exposure" in getattr(self.X, "columns", ()) else None


def draw_tweedie_target(means, power, rng):
    if power == 1:
        return rng.poisson(means).astype(float)
    return rng.gamma(2 if power == 2 else 2 * rng.poisson(means), means / 2 if power == 2 else 0.5)


def generate_insurance_problem(power, row_count):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(row_count, 5))).add_prefix("x")
    log_rates = 0.2 * X.sum(axis=1).to_numpy() - 1
    for level_count in (3, 12, 300):
        codes = rng.integers(level_count, size=row_count)
        X[f"text{level_count}"] = codes.astype(str)
        log_rates += rng.normal(scale=0.2, size=level_count)[codes]
    X["exposure"] = rng.uniform(0.1, 1, row_count)
    y = draw_tweedie_target(np.exp(log_rates) * X["exposure"].to_numpy(), power, rng)
    return GlmProblem(f"generated, power {power}", X, y, power)


def list_insurance_problems(datasets, options):
    """Return the insurance tables among `datasets`, or generated ones if there is no data directory."""
    if options.data is None:
        return [generate_insurance_problem(power, options.rows or 50_000) for power in INSURANCE_POWERS.values()]
    problems = []
    for dataset in datasets:
        if dataset.name in INSURANCE_POWERS:
            weights = dataset.X_raw["weight"].to_numpy(float) if "weight" in dataset.X_raw else None
            X = dataset.X_raw.drop(columns="weight", errors="ignore")
            problems.append(GlmProblem(dataset.name, X, dataset.y_raw, INSURANCE_POWERS[dataset.name], weights))
    return problems


def make_glum_fit(problem, alpha, l1_ratio):
    """Return a function from a tolerance to glum's model, and one from that model to its training predictions.

    The categorical dtypes and the offsets that glum needs are prepared here, outside its time.
    """
    import glum

    X = problem.X
    offsets = np.log(X["exposure"].to_numpy()) if problem.exposure_column else None
    if isinstance(X, pd.DataFrame):
        X = X.drop(columns="exposure", errors="ignore")
        X = X.astype(dict.fromkeys(X, float) | dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    elif sparse.issparse(X):
        X = sparse.csc_matrix(X)
    family = {1: "poisson", 2: "gamma"}.get(problem.power) or glum.TweedieDistribution(problem.power)

    def fit(tolerance):
        model = glum.GeneralizedLinearRegressor(
            family=family, link="log", alpha=alpha, l1_ratio=l1_ratio, drop_first=not alpha, gradient_tol=tolerance
        )
        return model.fit(X, problem.y, sample_weight=problem.weights, offset=offsets)

    return fit, lambda model: model.predict(X, offset=offsets)


def compare_with_glum(problem, alpha, l1_ratio, options):
    """Return the report columns that compare a default fit with glum at its loosest tolerance that is as accurate."""

    def compute_objective(model, predictions):
        deviance = mean_tweedie_deviance(problem.y, predictions, sample_weight=problem.weights, power=problem.power)
        penalty = l1_ratio * np.abs(model.coef_).sum() + (1 - l1_ratio) * np.sum(model.coef_**2) / 2
        return deviance / 2 + alpha * penalty

    def fit(tolerance=DEFAULT_TOLERANCE):
        model = hedgerow.TweedieRegressor(power=problem.power, alpha=alpha, l1_ratio=l1_ratio, tol=tolerance)
        model.set_params(exposure_column=problem.exposure_column, n_jobs=options.threads)
        return model.fit(problem.X, problem.y, problem.weights)

    reference_model = fit(REFERENCE_TOLERANCE)
    optimum = compute_objective(reference_model, reference_model.predict(problem.X))
    fit_glum, predict_glum = make_glum_fit(problem, alpha, l1_ratio)
    with threadpool_limits(options.threads):
        for tolerance in PEER_TOLERANCES:
            glum_model = fit_glum(tolerance)
            glum_suboptimality = compute_objective(glum_model, predict_glum(glum_model)) / optimum - 1
            if glum_suboptimality <= 1e-6:
                break
        timings = time_interleaved({HEDGEROW: fit, "glum": partial(fit_glum, tolerance)}, options.rounds)
    model = timings.results[HEDGEROW]
    return {
        "seconds": timings.get_median_seconds(),
        "speedup": timings.compute_speedup("glum"),
        "suboptimality": max(0.0, compute_objective(model, model.predict(problem.X)) / optimum - 1),
        "glum_suboptimality": max(0.0, glum_suboptimality),
    }


def benchmark_glm(datasets, options):
    """Compare Poisson, gamma and Tweedie fits to raw frames with glum's, under each kind of penalty."""
    report = Report("Generalized linear models on raw frames, against glum")
    for problem in list_insurance_problems(datasets, options):
        level_counts = problem.X.select_dtypes(exclude="number").nunique()
        rare_level_columns = level_counts.index[level_counts > MAX_UNPENALIZED_LEVELS]
        for penalty, (alpha, l1_ratio) in GLM_PENALTIES.items():
            X = problem.X if alpha else problem.X.drop(columns=rare_level_columns)
            columns = compare_with_glum(problem._replace(X=X), alpha, l1_ratio, options)
            report.add_row(dataset=problem.name, penalty=penalty, **columns)
    check_speedup_targets(report)
    report.check_target("suboptimality", at_most=1e-6, statistic="max")
    yield report


def benchmark_glm_shapes(_datasets, options):
    """Compare Poisson fits to generated matrices that are small, tall, wide or sparse."""
    report = Report("Poisson regression on generated matrices, against glum")
    rng = np.random.default_rng(0)
    matrices = {
        "1,000 x 10": rng.normal(size=(1000, 10)),
        "50,000 x 50": rng.normal(size=(50_000, 50)),
        "200 x 1,000": rng.normal(size=(200, 1000)),
        "sparse 10,000 x 1,000": sparse.random_array((10_000, 1000), density=0.01, format="csr", rng=rng),
    }
    for name, X in matrices.items():
        signal = X[:, :10] @ rng.normal(size=10)
        problem = GlmProblem(name, X, draw_tweedie_target(np.exp(np.tanh(signal / signal.std())), 1, rng), 1)
        max_alpha = np.abs(X.T @ (problem.y - problem.y.mean())).max() / len(problem.y)
        for penalty, l1_ratio in (("L2", 0), ("L1", 1)):
            report.add_row(
                dataset=name, penalty=penalty, **compare_with_glum(problem, max_alpha / 10, l1_ratio, options)
            )
    check_speedup_targets(report)
    yield report


def measure_memory_ratio(n_rows, thread_count):
    """Return the peak memory of a logistic fit divided by the size of X."""
    dataset = generate_dataset(n_rows)
    X = dataset.X_ordinal
    y = dataset.y
    model = hedgerow.LogisticRegression(n_jobs=thread_count)
    model.fit(X[:500], y[:500])  # warm-up
    return measure_peak_memory(partial(model.fit, X, y)) / (X.nbytes / 1e6)


def benchmark_memory(_datasets, options):
    report = Report("Peak memory of a logistic fit")
    n_rows = options.rows or 10**6
    peak_ratio = run_in_new_process(measure_memory_ratio, n_rows, options.threads)
    report.add_row(dataset=f"generated {n_rows:,} x 28, float32", peak_to_input_ratio=peak_ratio)
    report.check_target("peak_to_input_ratio", at_most=2)
    yield report


SUITES = {
    "logistic": benchmark_logistic,
    "least_squares": benchmark_least_squares,
    "lasso_path": benchmark_lasso_path,
    "raw": benchmark_raw,
    "glm": benchmark_glm,
    "glm_shapes": benchmark_glm_shapes,
    "memory": benchmark_memory,
}
