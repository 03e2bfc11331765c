"""Runs kernels on a thread pool that lives for one call, so that forks and callers' threads are safe."""

import contextlib
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import joblib
import numpy as np

from hedgerow._utils.progress import open_progress_bar

# Callers estimate their work in units of roughly a nanosecond.
_MIN_WORK_PER_THREAD = 400_000  # less work than this does not amortize the start of a thread
_MAX_UNINTERRUPTED_WORK = 200_000_000  # more work than this would delay Ctrl-C noticeably
_MAX_UNCHECKED_GROUP_SIZE = 4  # counting the physical cores starts a process, which a small group would not repay
_THREAD_NAME_PREFIX = "hedgerow"


def resolve_thread_count(n_jobs: int | None) -> int:
    """Interpret `n_jobs` as joblib does, except that None means every core that the process may use."""
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    core_count = _count_cores(os.getpid())
    if n_jobs is not None:
        return max(1, core_count + 1 + int(n_jobs))
    # joblib and Dask limit the threads of their workers through this variable.
    thread_limit = os.environ.get("OMP_NUM_THREADS", "")
    if thread_limit.isdecimal():
        return min(core_count, max(1, int(thread_limit)))
    return core_count


def choose_thread_group_size(n_jobs: int | None, max_size: int = 2**31) -> int:
    """Return the number of threads, up to `max_size`, for a kernel whose threads synchronize at barriers.

    Such threads never gain by outnumbering the cores, whatever `n_jobs` requests. A thread that spins at a barrier also
    slows the other hyperthread of its core, so only a positive `n_jobs` makes the group exceed the physical cores.
    """
    size = max(1, min(resolve_thread_count(n_jobs), _count_cores(os.getpid()), max_size))
    if size > _MAX_UNCHECKED_GROUP_SIZE and (n_jobs is None or n_jobs < 0):
        return min(size, max(_MAX_UNCHECKED_GROUP_SIZE, _count_cores(os.getpid(), only_physical_cores=True)))
    return size


@functools.cache
def _count_cores(_process_id: int, only_physical_cores: bool = False) -> int:
    """Return the number of usable cores. Reading the affinity mask and the CPU quota is slow, so it is cached."""
    return joblib.cpu_count(only_physical_cores=only_physical_cores)


class ThreadPool:
    """The threads for one computation, which is estimated to take `work` nanoseconds on a single thread.

    A long kernel should read ``cancel_flag[0]`` with `load_acquire`, and return early once it is set. It is set on
    Ctrl-C, and when another thread raises an exception.
    """

    def __init__(self, n_jobs: int | None, work: float) -> None:
        max_size = int(work // _MIN_WORK_PER_THREAD)
        self.size = min(resolve_thread_count(n_jobs), max_size) if max_size > 1 else 1
        self.cancel_flag = np.zeros(1, np.int64)
        self.set_expected_work(work)
        self._executor: ThreadPoolExecutor | None = None

    @classmethod
    def from_size(cls, size: int) -> ThreadPool:
        """Return a pool for kernels that synchronize. Map over exactly `size` items, so that each has a thread."""
        return cls(size, size * _MIN_WORK_PER_THREAD)

    def make_serial_pool(self) -> ThreadPool:
        """Return a pool of one thread, for use inside a task of this pool. The two share their cancel flag."""
        pool = ThreadPool(1, 0)
        pool.cancel_flag = self.cancel_flag
        return pool

    @contextlib.contextmanager
    def keep_alive(self) -> Iterator[ThreadPool]:
        """Reuse the same threads for every call of `map` inside the context."""
        try:
            with ThreadPoolExecutor(self.size, thread_name_prefix=_THREAD_NAME_PREFIX) as self._executor:
                yield self
        finally:
            self._executor = None

    def set_expected_work(self, work: float) -> None:
        """Declare that the next call of `map` will take about `work` nanoseconds."""
        # Python handles a signal only between kernels, so the caller's thread must not run long ones.
        self._caller_only_waits = work > _MAX_UNINTERRUPTED_WORK

    def raise_if_cancelled(self) -> None:
        """Raise InterruptedError if the cancel flag is set."""
        if self.cancel_flag[0]:
            raise InterruptedError

    def parallel_for[Result](
        self, task: Callable[[tuple[int, int]], Result], length: int, work: float, step: int = 1
    ) -> list[Result]:
        """Call `task` on consecutive (start, stop) spans of ``range(length)``, and return its results in order.

        The estimated total `work` determines the number of spans. Each span starts at a multiple of `step`.
        """
        task_count = self.size if work > _MIN_WORK_PER_THREAD else 1
        task_count *= 1 + int(work // (task_count * _MAX_UNINTERRUPTED_WORK))
        if task_count == 1:
            return [task((0, length))]
        self.set_expected_work(0)
        steps_per_task = max(1, -(-length // (task_count * step)))
        results = self.map(task, split_range(length, steps_per_task * step))
        self.raise_if_cancelled()
        return results

    def map[Item, Result](
        self,
        task: Callable[..., Result],
        items: Sequence[Item],
        scratch: Callable[[], object] | None = None,
        progress: str | None = None,
    ) -> list[Result]:
        """Return ``task(item)`` for each of `items`, in order.

        If `scratch` is given, each thread calls it once to allocate its buffers, and runs ``task(item, buffers)``.
        If `progress` is given, a progress bar counts the items in that unit.
        """
        results: list[Any] = [None] * len(items)
        pending_indices = iter(range(len(items)))
        lock = threading.Lock()

        def run_worker() -> None:
            try:
                scratch_arguments = () if scratch is None else (scratch(),)
                while not self.cancel_flag[0]:
                    with lock:
                        index = next(pending_indices, None)
                    if index is None:
                        return
                    results[index] = task(items[index], *scratch_arguments)
                    advance_progress()
            except BaseException as error:
                # A cancelled task raises InterruptedError, which must not hide the cause of the cancellation.
                if not (self.cancel_flag[0] and isinstance(error, InterruptedError)):
                    self.cancel_flag[0] = 1
                    raise

        with open_progress_bar(progress, len(items)) as advance_progress:
            self._run_workers(run_worker, min(self.size, len(items)))
        return results

    def _run_workers(self, run_worker: Callable[[], None], thread_count: int) -> None:
        """Call `run_worker` on `thread_count` threads, and wait for them. For short work the caller's is one."""
        background_count = thread_count if self._caller_only_waits else thread_count - 1
        if background_count < 1:
            run_worker()
            return
        with contextlib.ExitStack() as stack:
            executor = self._executor
            if executor is None:
                executor = ThreadPoolExecutor(background_count, thread_name_prefix=_THREAD_NAME_PREFIX)
                stack.enter_context(executor)
            try:
                futures = [executor.submit(run_worker) for _ in range(background_count)]
                if not self._caller_only_waits:
                    run_worker()
                while wait(futures, timeout=0.1).not_done:  # Windows delivers Ctrl-C only between waits
                    pass
            except BaseException:
                self.cancel_flag[0] = 1
                raise
        for future in futures:
            future.result()


def map_in_order[Item, Result](
    task: Callable[[Item], Result], items: Iterable[Item], n_threads: int
) -> Generator[Result]:
    """Yield ``task(item)`` for each of `items`, computed on `n_threads` threads.

    Only a few items are read ahead, so memory use does not grow with the number of items.
    """
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(n_threads, thread_name_prefix=_THREAD_NAME_PREFIX) as executor:
        for item in items:
            pending.append(executor.submit(task, item))
            if len(pending) > n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def split_range(length: int, step: int) -> list[tuple[int, int]]:
    """Split ``range(length)`` into (start, stop) spans of at most `step` items."""
    return [(start, min(start + step, length)) for start in range(0, length, step)]
