"""Cancellation of a fit's tasks: the client requests it, and each running task polls for it."""

import contextlib
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from distributed import Client, Future, get_worker


def make_cancellation_check() -> Callable[[], None]:
    """Return a function that raises InterruptedError once the current task is cancelled or its worker is closing.

    Dask cannot stop a running task, so the task must poll. Any thread may call the function.
    """
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def raise_if_cancelled() -> None:
        if task.state == "cancelled" or worker.status.name in ("closing", "closed"):
            raise InterruptedError

    return raise_if_cancelled


class TaskSubmitter:
    """Records each task's key before it submits the task, since Ctrl-C can arrive before Dask returns the future.

    It holds keys and not futures, so Dask still frees a result as soon as its dependents have run.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self.keys: list[str] = []

    def submit(self, function: Callable[..., object], *args: Any, **options: Any) -> Future:
        """Call `Client.submit` with `function`, `args` and `options`."""
        return self._client.submit(function, *args, key=self._create_key(function), **options)

    def map(self, function: Callable[..., object], *sequences: Sequence[object], **options: Any) -> list[Future]:
        """Call `Client.map` with `function`, `sequences` and `options`. It sends all the tasks in one message."""
        keys = [self._create_key(function) for _ in sequences[0]]
        return self._client.map(function, *sequences, key=keys, **options)

    def _create_key(self, function: Callable[..., object]) -> str:
        key = f"hedgerow-{function.__name__.strip('_')}-{uuid.uuid4().hex}"
        self.keys.append(key)
        return key


@contextlib.contextmanager
def open_task_submitter(client: Client) -> Iterator[TaskSubmitter]:
    """Yield a submitter of tasks to `client`, and cancel all of its tasks when the block exits."""
    submitter = TaskSubmitter(client)
    try:
        yield submitter
    finally:
        client.cancel([Future(key, client) for key in submitter.keys])
