"""Tests the thread pool: the order of results, exceptions, thread counts and Ctrl-C."""

import signal
import threading
import time

import numpy as np
import pytest

import hedgerow as h
from hedgerow._parallel.thread_pool import ThreadPool, resolve_thread_count


def list_pool_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("hedgerow")]


def test_results_keep_their_order_and_each_thread_has_its_own_scratch():
    def compute_square(index, thread_id):
        assert thread_id == threading.get_ident()
        return index**2

    actual = ThreadPool(4, 1e9).map(compute_square, range(500), scratch=threading.get_ident)
    assert actual == [index**2 for index in range(500)]


@pytest.mark.parametrize("work", [1e7, 1e12])
def test_an_exception_cancels_the_other_threads_and_reaches_the_caller(work):
    pool = ThreadPool(3, work)

    def fail_or_wait(index):
        while index != 2 and not pool.cancel_flag[0]:
            time.sleep(0.001)
        return 1 / (index - 2)

    with pytest.raises(ZeroDivisionError):
        pool.map(fail_or_wait, range(100))


def test_n_jobs_is_interpreted_as_in_joblib(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert [resolve_thread_count(n_jobs) for n_jobs in (None, 5, -1000)] == [1, 5, 1]


def test_ctrl_c_cancels_boosting_on_every_thread():
    X = np.random.default_rng(0).normal(size=(50_000, 10))
    model = h.GradientBoostingRegressor(n_estimators=2).fit(X, X[:, 0])
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(n_estimators=10**6).fit(X, X[:, 0])
    assert model.n_estimators_ == 2
    assert not list_pool_threads()


@pytest.mark.parametrize("model", [h.DecisionTreeClassifier(), h.RandomForestClassifier(bootstrap=False)], ids=repr)
def test_ctrl_c_cancels_a_long_kernel_and_keeps_the_previous_fit(model):
    # One tree on these rows would take hours.
    X = np.arange(2_000_000.0)[:, None]
    y = np.arange(2_000_000) % 2
    model.fit(X[:10], y[:10])
    threading.Timer(1.0, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert len(model._model.trees[0].leaves) == 10
    assert not list_pool_threads()
