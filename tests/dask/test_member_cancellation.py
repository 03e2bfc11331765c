"""Ctrl-C during the submission of an ensemble's tasks cancels all of them."""

import dask.array as da
import pytest

import hedgerow as h
from hedgerow.dask import _task_parallel


@pytest.mark.parametrize(
    ("max_table_rows", "interrupted_function"),
    [
        (100, "_sample_partition"),
        (100, "_compute_shared_setup"),
        (100, "_fit_on_sample"),
        (100, "_assemble_on_sample"),
        (1000, "_fit_on_table"),
        (1000, "_assemble_on_table"),
    ],
)
def test_keyboard_interrupt_before_future_is_returned_cancels_every_task(
    max_table_rows, interrupted_function, client, wait_until, monkeypatch
):
    futures = []  # keeps them alive, as a traceback does

    def wrap_method(method):
        def submit_then_interrupt(function, *args, **options):
            result = method(function, *args, **options)
            if function.__module__ == _task_parallel.__name__:
                futures.extend(result if isinstance(result, list) else [result])
            if function.__name__ == interrupted_function:
                raise KeyboardInterrupt
            return result

        return submit_then_interrupt

    monkeypatch.setattr(_task_parallel, "compute_row_limits", lambda *_: (max_table_rows, 100))
    monkeypatch.setattr(client, "submit", wrap_method(client.submit))
    monkeypatch.setattr(client, "map", wrap_method(client.map))
    X = da.random.default_rng(0).normal(size=(600, 3), chunks=(200, 3))
    with pytest.raises(KeyboardInterrupt):
        h.dask.fit(h.RandomForestRegressor(4, max_samples=50), X, X[:, 0])
    assert {future.status for future in futures} == {"cancelled"}
    wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values()))
