"""`hedgerow.dask.fit` on a cluster of worker processes."""

import _thread
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsRegressor

import hedgerow as h
from hedgerow.dask import _data_parallel, _task_parallel
from tests import oracle
from tests.boosting.helpers import serialize_model

BOUNDARIES = [0, 1, 400, 400, 1100, 1900, 2990]  # with empty partitions, and one of a single row


def make_dataset(n_rows=3000):
    """Return features, regression targets, labels and weights. Some levels and a class occur only in the last rows."""
    rng = np.random.default_rng(0)
    row_indices = np.arange(n_rows)
    X = oracle.make_mixed_frame(rng, n_rows, n_levels=90).assign(late=np.where(row_indices > 2000, "yes", None))
    X.loc[2995:, "text"] = "only at the end"
    targets = X["fine"].fillna(1) + X["text"].str.endswith("7", na=False) + rng.normal(size=n_rows)
    labels = pd.Series(np.where(row_indices > 2992, "rare", np.where(targets > 0.5, "high", "low")))
    weights = pd.Series(rng.integers(3, size=n_rows) * rng.uniform(1, 2, n_rows))
    return X, targets.astype(float), labels, weights


X, TARGETS, LABELS, WEIGHTS = make_dataset()


def make_lazy_dataset():
    X_lazy = da.random.default_rng(0).normal(size=(6000, 4), chunks=(500, 4))
    return X_lazy, X_lazy[:, 0] * X_lazy[:, 1]


def count_open_communicators(client):
    """Return the number of open communicators on all the workers that can be reached."""

    def count_on_worker():
        from hedgerow.dask._communicator import _OPEN_COMMUNICATORS

        return len(_OPEN_COMMUNICATORS)

    return sum(client.run(count_on_worker, on_error="ignore").values())


def is_idle(client):
    task_counts = client.run(lambda dask_worker: len(dask_worker.state.tasks))
    return not any(task_counts.values()) and not count_open_communicators(client)


def test_default_booster_equals_local_model_and_can_be_saved(distribute_table, tmp_path):
    model = h.GradientBoostingClassifier(class_weight="balanced", learning_rate=0.5, preset="fast", random_state=0)
    model.set_params(validation_fraction=0.4, n_iter_no_change=3)
    expected = clone(model).fit(X, LABELS, WEIGHTS)
    X_lazy, y_lazy, lazy_weights = (distribute_table(table, BOUNDARIES) for table in (X, LABELS, WEIGHTS))
    assert h.dask.fit(model, X_lazy, y_lazy, sample_weight=lazy_weights) is model
    assert serialize_model(model) == serialize_model(expected)
    assert model._model.schema == expected._model.schema
    assert model.get_params() == expected.get_params()
    h.save(model, tmp_path / "model")
    assert h.load(tmp_path / "model").predict(X).tolist() == expected.predict(X).tolist()


def test_validation_set_and_warm_start_equal_local_model(distribute_table):
    model = h.GradientBoostingRegressor(n_estimators=4, n_iter_no_change=2, warm_start=True, random_state=0, n_jobs=2)
    expected = clone(model)
    X_lazy = distribute_table(X, BOUNDARIES)
    y_lazy = distribute_table(TARGETS, BOUNDARIES)
    for n_estimators in (4, 7):
        expected.set_params(n_estimators=n_estimators).fit(X, TARGETS, X_val=X[:90], y_val=TARGETS[:90])
        model.set_params(n_estimators=n_estimators)
        h.dask.fit(
            model, X_lazy, y_lazy, X_val=distribute_table(X[:90], [50]), y_val=distribute_table(TARGETS[:90], [50])
        )
        assert serialize_model(model) == serialize_model(expected)


def test_arrays_with_mismatched_chunks_and_global_random_state_equal_local_model(client):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(900, 5))
    y = rng.normal(size=900)
    model = h.GradientBoostingRegressor(n_estimators=3, subsample=0.5)
    global_state = np.random.get_state()  # noqa: NPY002
    h.dask.fit(model, da.from_array(features, (200, 2)), da.from_array(y, 350), client)
    np.random.set_state(global_state)  # noqa: NPY002
    assert serialize_model(model) == serialize_model(clone(model).fit(features, y))


def test_columns_of_shuffled_frame_stay_aligned(client):
    frame = dd.from_pandas(pd.DataFrame({"key": np.arange(4000) % 97, "x": np.arange(4000.0)}), npartitions=6)
    frame = frame.assign(y=3 * frame["x"]).shuffle("key")
    assert h.dask.fit(h.LinearRegression(), frame[["x"]], frame["y"]).coef_ == pytest.approx([3])


def test_columns_read_separately_from_parquet_stay_aligned(client, tmp_path):
    """Dask's optimizer would merge the files behind y, which is narrow, and not those behind X."""
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 9)), columns=list("abcdefghy"))
    dd.from_pandas(frame, npartitions=12).to_parquet(tmp_path / "table")
    names = list("abcdefgh")
    expected = h.Ridge().fit(frame[names], frame["y"]).coef_

    def read_table(**options):
        return dd.read_parquet(tmp_path / "table", **options)

    for X_lazy, y_lazy in [
        (read_table()[names], read_table()["y"]),
        (read_table(columns=names), read_table(columns=["y"])["y"]),
    ]:
        np.testing.assert_allclose(h.dask.fit(h.Ridge(), X_lazy, y_lazy).coef_, expected)
    for X_lazy, y_lazy in [
        (read_table()[names].values, read_table()["y"].values),
        (read_table()[names].persist(), read_table()["y"].persist()),
    ]:
        try:  # whether Dask has already merged the files depends on its cache of their statistics
            np.testing.assert_allclose(h.dask.fit(h.Ridge(), X_lazy, y_lazy).coef_, expected)
        except ValueError as error:
            assert "call that frame's persist() first" in str(error)  # noqa: PT017


def test_linear_model_equals_local_model_and_warnings_reach_client(distribute_table):
    model = h.dask.fit(
        h.LogisticRegression(tol=1e-9), distribute_table(X, BOUNDARIES), distribute_table(LABELS, BOUNDARIES)
    )
    np.testing.assert_allclose(model.predict_proba(X), clone(model).fit(X, LABELS).predict_proba(X), atol=1e-6)
    X_separable = distribute_table(TARGETS.to_frame("y"), BOUNDARIES)
    with pytest.warns(ConvergenceWarning, match="separated by 'y'"):
        h.dask.fit(h.LogisticRegression(C=np.inf), X_separable, distribute_table(TARGETS > 0, BOUNDARIES))


@pytest.mark.parametrize(
    "model",
    [
        h.RandomForestClassifier(25, oob_score=True, class_weight="balanced"),
        h.ExtraTreesRegressor(2),
        h.BaggingClassifier(h.C45Classifier(), 4, max_features=0.7),
        h.BaggingRegressor(h.Ridge(), 4),
    ],
    ids=lambda model: type(model).__name__,
)
def test_ensemble_equals_local_model_if_table_fits_in_worker_memory(model, distribute_table):
    model = clone(model).set_params(random_state=0)
    y = LABELS if is_classifier(model) else TARGETS
    expected = clone(model).fit(X, y, WEIGHTS)
    h.dask.fit(
        model,
        distribute_table(X, BOUNDARIES),
        distribute_table(y, BOUNDARIES),
        sample_weight=distribute_table(WEIGHTS, BOUNDARIES),
    )
    method_name = "predict_proba" if is_classifier(model) else "predict"
    np.testing.assert_allclose(getattr(model, method_name)(X), getattr(expected, method_name)(X), rtol=1e-9)
    assert getattr(model, "oob_score_", None) == getattr(expected, "oob_score_", None)
    np.testing.assert_array_equal(model.estimators_samples_[-1], expected.estimators_samples_[-1])


@pytest.mark.parametrize("model", [h.RandomForestClassifier(6), h.BaggingClassifier(n_estimators=6)], ids=str)
def test_members_sample_all_partitions_if_table_exceeds_worker_memory(model, distribute_table, monkeypatch, tmp_path):
    monkeypatch.setattr(_task_parallel, "compute_row_limits", lambda *_: (1000, 600))
    order = np.argsort(LABELS.to_numpy(), kind="stable")
    model = clone(model).set_params(random_state=0)
    X_lazy = distribute_table(X.iloc[order], BOUNDARIES)
    y_lazy = distribute_table(LABELS.iloc[order], BOUNDARIES)
    with pytest.warns(UserWarning, match="sample of 600 of its 3,000 rows"):
        h.dask.fit(model, X_lazy, y_lazy)
    class_fractions = np.array([member.tree_.value[0, 0] for member in model.estimators_])
    np.testing.assert_allclose(class_fractions, [LABELS.value_counts(normalize=True).sort_index()] * 6, atol=0.03)
    assert len({member.tree_.threshold.tobytes() for member in model.estimators_}) == 6
    assert model._model.schema == h.DecisionTreeClassifier().fit(X, LABELS)._model.schema

    h.save(model, tmp_path / "model")
    expected = h.dask.fit(clone(model).set_params(max_samples=600), X_lazy, y_lazy)
    np.testing.assert_array_equal(h.load(tmp_path / "model").predict_proba(X), expected.predict_proba(X))
    with pytest.raises(ValueError, match="oob_score needs the whole table"):
        h.dask.fit(model.set_params(oob_score=True), X_lazy, y_lazy)


def test_row_limits_follow_smallest_memory_limit():
    workers = [{"memory_limit": 8e9, "nthreads": 4}, {"memory_limit": 0, "nthreads": 1}]
    max_table_rows, max_sample_rows = _task_parallel.compute_row_limits(workers, 200)
    assert 8e9 / 10 < 200 * max_table_rows * 2 < 8e9 / 2
    assert 4 * max_sample_rows < max_table_rows * 2


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (h.SVC(), "SVC cannot be fitted on a cluster.*GradientBoostingClassifier"),
        (h.AdaBoostRegressor(), "Use GradientBoostingRegressor or RandomForestRegressor"),
        (h.LinearSVC(), "Use LogisticRegression"),
        (KNeighborsRegressor(), "one of hedgerow's models"),
        (h.Ridge("cv", cv=KFold()), "cv must be a number"),
        (h.GradientBoostingRegressor(init=h.Ridge()), "init must be"),
    ],
)
def test_unsupported_estimator_error_suggests_alternative(model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        h.dask.fit(model, None, None)


def test_invalid_input_errors_name_partition_and_column(client, distribute_table):
    def fit_on_cluster(X=X, y=TARGETS, y_boundaries=BOUNDARIES, model=None, **fit_params):
        return h.dask.fit(
            model or h.Ridge(), distribute_table(X, BOUNDARIES), distribute_table(y, y_boundaries), **fit_params
        )

    poisson_model = h.GradientBoostingRegressor(loss="poisson")
    X_infinite = X.assign(fine=np.where(X.index == 405, np.inf, 1))
    X_mixed = X.assign(fine=X["fine"].astype(object).where(X.index < 1900, "high"))
    y_negative = pd.Series(np.where(X.index == 2000, -1.0, 1.0))
    for call, message in [
        (lambda: fit_on_cluster(X_infinite), "partition 4: Column 'fine' .* in row 5"),
        (lambda: fit_on_cluster(X_mixed), "'fine' holds numbers in partition 1, but text as levels in partition 6"),
        (lambda: fit_on_cluster(y=TARGETS.where(X.index != 1100)), "partition 5: y is missing"),
        (lambda: fit_on_cluster(y_boundaries=[5]), "8 partitions, and y has 2"),
        (lambda: fit_on_cluster(y_boundaries=[0, 1, 400, 400, 1100, 1900, 2989]), "inconsistent numbers"),
        (
            lambda: fit_on_cluster(sample_weight=distribute_table(0 * WEIGHTS, BOUNDARIES)),
            "Every sample_weight is zero",
        ),
        (lambda: fit_on_cluster(y=y_negative, model=poisson_model), "negative, first in row 2000"),
        (lambda: h.dask.fit(h.Ridge(), X, TARGETS), "must be a Dask frame"),
        (lambda: h.dask.fit(h.Ridge(), distribute_table(X, BOUNDARIES), TARGETS), "y must be a Dask series"),
        (lambda: h.dask.fit(h.Ridge(), distribute_table(X[:0], [0]), distribute_table(TARGETS[:0], [0])), "0 sample"),
        (lambda: h.dask.fit(h.Ridge(), da.eye(4).map_blocks(sparse.csr_array), da.ones(4)), "dense chunks"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
        assert not hasattr(poisson_model, "n_estimators_")


@pytest.mark.parametrize(
    "model", [h.GradientBoostingRegressor(n_estimators=10**6), h.ExtraTreesRegressor(10**5)], ids=str
)
def test_keyboard_interrupt_stops_workers_and_frees_their_memory(model, client, wait_until):
    def is_fitting(dask_worker):
        return any("fit" in str(task.key) for task in dask_worker.state.all_running_tasks)

    def interrupt_fit():
        wait_until(lambda: sum(client.run(is_fitting).values()) > 1)
        _thread.interrupt_main()

    threading.Thread(target=interrupt_fit).start()
    with pytest.raises(KeyboardInterrupt) as exception_info:
        h.dask.fit(model, *make_lazy_dataset())
    wait_until(lambda: is_idle(client))
    assert exception_info.traceback  # the memory was freed although the traceback is still alive


def test_keyboard_interrupt_during_submission_cancels_that_task(client, wait_until, monkeypatch):
    submit = client.submit
    futures = []

    def submit_then_interrupt(function, *args, **options):
        future = submit(function, *args, **options)
        if function is _data_parallel._fit_local_partitions:
            futures.append(future)
            raise KeyboardInterrupt
        return future

    monkeypatch.setattr(client, "submit", submit_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        h.dask.fit(h.GradientBoostingRegressor(n_estimators=10**6), *make_lazy_dataset())
    assert futures[0].cancelled()
    wait_until(lambda: is_idle(client))


def test_failure_frees_worker_memory_but_fit_keeps_persisted_collections(client, wait_until):
    X_lazy, y_lazy = make_lazy_dataset()
    with pytest.raises(ValueError, match="negative"):
        h.dask.fit(h.GradientBoostingRegressor(loss="poisson"), X_lazy, y_lazy)
    wait_until(lambda: is_idle(client))
    X_persisted, y_persisted = client.persist([X_lazy, y_lazy])
    h.dask.fit(h.Ridge(), X_persisted, y_persisted)
    assert X_persisted.compute().shape == (6000, 4)


def test_concurrent_fits_give_same_model(client):
    X_persisted, y_persisted = client.persist(make_lazy_dataset())
    models = [h.GradientBoostingRegressor(n_estimators=20, random_state=0) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda model: h.dask.fit(model, X_persisted, y_persisted, client), models)
    assert serialize_model(first) == serialize_model(second)


def test_grid_search_runs_on_joblib_dask_backend(client):
    search = GridSearchCV(h.DecisionTreeRegressor(), {"max_depth": [1, 3]}, cv=2, n_jobs=-1)
    with joblib.parallel_config(backend="dask"):
        actual = search.fit(X, TARGETS).cv_results_["mean_test_score"]
    expected = search.set_params(n_jobs=1).fit(X, TARGETS).cv_results_["mean_test_score"]
    assert actual.tolist() == expected.tolist()


def test_fit_recovers_from_killed_worker_with_same_model(client, wait_until):
    X_lazy, y_lazy = make_lazy_dataset()
    model = h.GradientBoostingRegressor(n_estimators=150, subsample=0.7, random_state=0)
    pid_by_address = client.run(os.getpid)

    def kill_fitting_worker():
        wait_until(lambda: count_open_communicators(client) > 1)
        keys_by_address = client.processing()
        address = next(address for address, keys in keys_by_address.items() if any("fit" in str(key) for key in keys))
        os.kill(pid_by_address[address], signal.SIGKILL)
        return address

    with ThreadPoolExecutor(1) as pool:
        killed_address = pool.submit(kill_fitting_worker)
        h.dask.fit(model, X_lazy, y_lazy)
        assert killed_address.result(0) not in client.nthreads()
    assert serialize_model(model) == serialize_model(clone(model).fit(X_lazy.compute(), y_lazy.compute()))
