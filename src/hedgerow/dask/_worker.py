"""The context of a fit on a worker: its own copy of the estimator, and the capture of its warnings."""

import contextlib
import copy
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass

from distributed import get_worker

from hedgerow._base.estimator import Estimator
from hedgerow._base.fitted_model import FittedModel


@dataclass(frozen=True)
class WorkerFitResult:
    """What a worker returns to the client."""

    model: FittedModel
    warnings: list[UserWarning]  # for the client to issue again, since the user does not see a worker's log


def copy_for_worker[EstimatorType: Estimator](
    estimator: EstimatorType, *, shows_progress: bool = False, n_threads: int | None = None
) -> EstimatorType:
    """Return a copy of `estimator` with its own random state, to be fitted on the current worker.

    The copy's `n_jobs` is `n_threads` if that is given, or else the original's if that is positive, or else the
    worker's number of threads. Its `verbose` is off unless `shows_progress` is set.
    """
    estimator = copy.copy(estimator)
    if n_threads is not None:
        estimator.n_jobs = n_threads
    elif estimator.n_jobs is None or estimator.n_jobs <= 0:
        estimator.n_jobs = get_worker().state.nthreads
    if hasattr(estimator, "verbose"):
        estimator.verbose = estimator.verbose and shows_progress
    estimator.random_state = copy.deepcopy(getattr(estimator, "random_state", None))
    return estimator


class _SharedWarningCapture:
    """One `warnings.catch_warnings` block, which the first thread to enter opens and the last to exit closes.

    In-process workers fit concurrently, and that block replaces process-wide state. If each thread had its own, they
    would exit out of order and leave a recorder installed, which would discard every later warning in the process.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._exit_stack = contextlib.ExitStack()
        self._thread_count = 0
        self._records: list[warnings.WarningMessage] = []

    def __enter__(self) -> list[warnings.WarningMessage]:
        with self._lock:
            if not self._thread_count:
                capture = warnings.catch_warnings(record=True, action="always", category=UserWarning)
                self._records = self._exit_stack.enter_context(capture)
            self._thread_count += 1
            return self._records

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._thread_count -= 1
            if not self._thread_count:
                self._exit_stack.close()


_WARNING_CAPTURE = _SharedWarningCapture()


def capture_fit_result(fit: Callable[[], FittedModel]) -> WorkerFitResult:
    """Call `fit`, and return its model with each distinct `UserWarning` that the process issued meanwhile."""
    with _WARNING_CAPTURE as records:
        first_index = len(records)
        model = fit()
        distinct = {(record.category, str(record.message)): record.message for record in records[first_index:]}
    return WorkerFitResult(model, [message for message in distinct.values() if isinstance(message, UserWarning)])
