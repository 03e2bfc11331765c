"""A barrier and an integer all-reduce for a group of threads that run the same kernel, each on its own shard.

In a distributed fit every process has a thread group. Its thread of rank 0 calls back into Python to combine the
group's result with those of the other processes.
"""

import ctypes
import sys
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hedgerow._jit.decorators import inline, subroutine
from hedgerow._jit.intrinsics import call_function_at, load_acquire, store_release
from hedgerow._jit.typing import Int64s
from hedgerow._parallel.communicator import Communicator
from hedgerow._utils.sorting import copy_items

REDUCE_BUFFER_SIZE = 8192
_COUNTER_STRIDE = 16  # items between the barrier counters of two threads, so that they share no cache line
_MAX_SPIN_COUNT = 2000  # before a waiting thread yields its core
_EMPTY_BUFFER = np.zeros(0, np.int64)


class AllreduceCallback:
    """A C function that replaces the start of `message` by its sum or maximum over the processes of a communicator.

    A kernel fills in `header` and calls `address`. An exception cannot pass through compiled code, so it is appended
    to `errors`, and the cancel flag is set.
    """

    def __init__(self, communicator: Communicator, capacity: int, cancel_flag: Int64s) -> None:
        """Allocate a message of at least `capacity` items."""
        self.message = np.zeros(max(capacity, REDUCE_BUFFER_SIZE), np.int64)
        self.header = np.zeros(2, np.int64)
        self.errors: list[BaseException] = []
        # The function does not refer to `self`, as that would be a reference cycle.
        message = self.message
        header = self.header
        errors = self.errors

        def reduce_message() -> int:
            try:
                size, is_max = header.tolist()
                reduce = communicator.max if is_max else communicator.sum
                message[:size] = reduce(message[:size])
            except BaseException as error:
                errors.append(error)
                cancel_flag[0] = 1
            return 0

        self._c_function = ctypes.CFUNCTYPE(ctypes.c_int)(reduce_message)
        self.address = _get_function_address(self._c_function)


@dataclass(slots=True, kw_only=True)
class ThreadContext:
    """One thread's handle on its group."""

    rank: int
    group_size: int
    reduce_buffer: Int64s  # private: the thread's input to an all-reduce, and then the result
    exchange_buffer: Int64s  # shared: two copies of each thread's reduce buffer, used alternately
    barrier_counts: Int64s  # shared: the number of barriers that each thread has reached
    cancel_flag: Int64s
    yield_address: int  # of the system call that lets another thread run
    # These three are an AllreduceCallback's. In a local fit they are 0 or empty.
    callback_address: int
    message: Int64s  # shared: the items to combine with those of the other processes
    message_header: Int64s  # the message's size, and 1 for a maximum or 0 for a sum

    @classmethod
    def make_group(cls, size: int, cancel_flag: Int64s, callback: AllreduceCallback | None = None) -> list[Self]:
        """Return a context for each of `size` threads. The caller must keep `callback` alive while they run."""
        exchange_buffer = np.empty(2 * size * REDUCE_BUFFER_SIZE, np.int64)
        barrier_counts = np.zeros(size * _COUNTER_STRIDE, np.int64)
        if sys.platform == "win32":
            yield_address = _get_function_address(ctypes.windll.kernel32.SwitchToThread)
        else:
            yield_address = _get_function_address(ctypes.CDLL(None).sched_yield)
        return [
            cls(
                rank=rank,
                group_size=size,
                reduce_buffer=np.empty(REDUCE_BUFFER_SIZE, np.int64),
                exchange_buffer=exchange_buffer,
                barrier_counts=barrier_counts,
                cancel_flag=cancel_flag,
                yield_address=yield_address,
                callback_address=callback.address if callback else 0,
                message=callback.message if callback else _EMPTY_BUFFER,
                message_header=callback.header if callback else _EMPTY_BUFFER,
            )
            for rank in range(size)
        ]


def _get_function_address(c_function: Any) -> int:
    return ctypes.cast(c_function, ctypes.c_void_p).value or 0


@subroutine
def wait_at_barrier(context: ThreadContext) -> None:
    """Wait for the other threads of the group. What each of them wrote before is then visible to all.

    Raise InterruptedError if the cancel flag is set.
    """
    barrier_count = context.barrier_counts[context.rank * _COUNTER_STRIDE] + 1
    store_release(context.barrier_counts, context.rank * _COUNTER_STRIDE, barrier_count)
    awaited_rank = 0
    spin_count = 0
    while not load_acquire(context.cancel_flag, 0):
        if load_acquire(context.barrier_counts, awaited_rank * _COUNTER_STRIDE) >= barrier_count:
            awaited_rank += 1
            if awaited_rank == context.group_size:
                return
        elif spin_count < _MAX_SPIN_COUNT:
            spin_count += 1
        else:
            call_function_at(context.yield_address)
    raise InterruptedError


@inline
def get_barrier_parity(context: ThreadContext) -> int:
    """Return 0 and 1 in turn after each barrier.

    No thread can be two barriers ahead of another. So a thread may overwrite what the others read after a barrier, if
    it alternates between two copies by this index.
    """
    return context.barrier_counts[context.rank * _COUNTER_STRIDE] & 1


@subroutine
def allreduce_message(context: ThreadContext, size: int, is_max: bool) -> None:
    """Replace the first `size` items of `context.message` by their sums, or maxima if `is_max`, over all processes.

    If a thread other than rank 0 wrote to the message, the group must have passed a barrier since. Every
    all-reduce over the processes leaves its result there, so a barrier must also precede the next write.
    """
    if context.rank == 0:
        context.message_header[0] = size
        context.message_header[1] = int(is_max)
        call_function_at(context.callback_address)
    wait_at_barrier(context)


@subroutine
def _allreduce(context: ThreadContext, size: int, is_max: bool, spans_processes: bool) -> None:
    """Combine the first `size` items of every thread's reduce buffer, and leave the result in each."""
    copies = context.exchange_buffer[get_barrier_parity(context) * context.group_size * REDUCE_BUFFER_SIZE :]
    result = context.reduce_buffer[:size]
    copy_items(result, copies[context.rank * REDUCE_BUFFER_SIZE :])
    wait_at_barrier(context)
    for rank in range(context.group_size):
        if rank != context.rank:
            for index in range(size):
                operand = copies[rank * REDUCE_BUFFER_SIZE + index]
                result[index] = max(result[index], operand) if is_max else result[index] + operand
    if spans_processes and context.callback_address:
        if context.rank == 0:
            copy_items(result, context.message)
        allreduce_message(context, size, is_max)
        copy_items(context.message[:size], result)


@inline
def allreduce_sum(context: ThreadContext, size: int) -> None:
    """Replace the first `size` items of the reduce buffer by their sums over the threads of all processes."""
    _allreduce(context, size, False, True)


@inline
def allreduce_sum_in_process(context: ThreadContext, size: int) -> None:
    """Replace the first `size` items of the reduce buffer by their sums over the threads of this process."""
    _allreduce(context, size, False, False)


@inline
def allreduce_max(context: ThreadContext, size: int) -> None:
    """Replace the first `size` items of the reduce buffer by their maxima over the threads of all processes."""
    _allreduce(context, size, True, True)
