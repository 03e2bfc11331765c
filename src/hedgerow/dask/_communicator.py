"""All-reduce among the tasks of one fit, over Dask's connections and without the scheduler.

Each task listens on a port of its own, with its worker's host and security settings, and runs its own event loop. Using
the worker's loop would cost two thread switches for each message, which doubles the round-trip time.

A worker behind NAT is reachable only at its contact address, since no other port is forwarded to it, and an in-process
worker has no port. A task on either opens no listener: it takes over the connections that its peers make to the worker.
"""

import asyncio
import contextlib
import pickle
from collections import defaultdict
from collections.abc import Callable, Coroutine
from typing import Any

from distributed import Worker, get_worker
from distributed.comm import Comm, connect, get_address_host, listen, parse_address, unparse_host_port
from distributed.comm.core import Listener
from distributed.protocol import Serialized

from hedgerow._parallel.communicator import Communicator, RowPartitioning
from hedgerow.dask._cancellation import make_cancellation_check

_HANDLER_NAME = "hedgerow_communicator_address"
_CANCELLATION_POLL_SECONDS = 0.2
_CONNECT_POLL_SECONDS = 0.005
_OPEN_COMMUNICATORS: dict[tuple[str, int], DaskCommunicator] = {}  # in this process, by group ID and rank


class WorkerLostError(ConnectionError):
    """Another task of the fit has failed, or its worker has."""


def register_address_handler(dask_worker: Worker) -> None:
    """Make `dask_worker` reply to requests for its communicators' addresses. Call it through `Client.run`."""
    dask_worker.handlers[_HANDLER_NAME] = _handle_address_request


async def _handle_address_request(comm: Comm, group_id: str, rank: int, peer_rank: int) -> None:
    """Send `peer_rank` the address of the communicator with `group_id` and `rank`, or None if it is not open yet."""
    if communicator := _OPEN_COMMUNICATORS.get((group_id, rank)):
        await communicator.serve_address_request(comm, peer_rank)
    else:
        await comm.write(None)


def _can_use_own_port(worker: Worker, address: str) -> bool:
    """Return whether `address`, the scheduler's resolved address for `worker`, is a socket that `worker` has bound."""
    return parse_address(address)[0] != "inproc" and address == worker.listener.contact_address


async def _exchange_message(comm: Comm, message: bytes) -> bytes:
    """Write `message` to `comm`, and return the peer's message."""
    await comm.write(Serialized({}, [message]))
    reply = await comm.read()
    stream = getattr(comm, "stream", None)
    if stream and stream.writing():  # flush before the event loop stops
        await stream.write(b"")
    return reply.frames[0]


class DaskCommunicator(Communicator):
    """The communicator of one task, in a group that has a task on each of the workers at `addresses`.

    `group_id` is unique to the fit, `rank` is the index of this task's worker in `addresses`, and `partitioning` says
    which rows the task has. Construct it inside the task, after `register_address_handler` has run on every worker.
    """

    is_local = False

    def __init__(self, partitioning: RowPartitioning, group_id: str, addresses: list[str], rank: int) -> None:
        super().__init__(partitioning, len(addresses))
        self._group_id = group_id
        self._addresses = addresses
        self._rank = rank
        self._worker = get_worker()
        self._raise_if_cancelled = make_cancellation_check()
        self._loop = asyncio.new_event_loop()
        # These three are indexed by peer rank. The higher rank of a pair opens the connection.
        self._comms: dict[int, Comm] = {}  # on this communicator's event loop
        self._worker_comms: dict[int, Comm] = {}  # on the worker's event loop
        self._connected_events: dict[int, asyncio.Event] = defaultdict(asyncio.Event)
        self._closed_event = asyncio.Event()  # used only on the worker's event loop
        self._listener: Listener | None = None
        if _can_use_own_port(self._worker, addresses[rank]):
            self._listener = self._run_coroutine(self._start_listener())
        _OPEN_COMMUNICATORS[group_id, rank] = self
        self._loop.call_soon(self._poll_cancellation)

    def allreduce[Value](self, value: Value, merge: Callable[[Value, Value], Value]) -> Value:
        """Reduce every rank's `value` with `merge`, by recursive doubling.

        After step k, each rank has the reduction of its block of 2^k ranks. A rank beyond the largest power of two
        sends its value to a partner first, and receives the result from it last. All the ranks merge in the same order,
        so their results are identical bit for bit.
        """
        self._raise_if_cancelled()
        rank = self._rank
        tag = merge.__name__
        n_steps = self.size.bit_length() - 1
        n_paired_ranks = 1 << n_steps
        if rank >= n_paired_ranks:
            partner_rank = rank - n_paired_ranks
            self._exchange_value(partner_rank, tag, value)
            return self._exchange_value(partner_rank, tag, None)

        extra_rank = rank + n_paired_ranks
        if extra_rank < self.size:
            value = merge(value, self._exchange_value(extra_rank, tag, None))
        for step in range(n_steps):
            peer_rank = rank ^ (1 << step)
            peer_value = self._exchange_value(peer_rank, tag, value)
            value = merge(peer_value, value) if peer_rank < rank else merge(value, peer_value)
        if extra_rank < self.size:
            self._exchange_value(extra_rank, tag, value)
        return value

    def _exchange_value(self, peer_rank: int, tag: str, value: object) -> Any:
        """Send `value` to `peer_rank`, and return the value that it sends with the same `tag`."""
        message = pickle.dumps((tag, value), protocol=5)
        reply = self._run_coroutine(self._write_and_read(peer_rank, message))
        peer_tag, peer_value = pickle.loads(reply)
        if peer_tag != tag:
            raise RuntimeError(
                f"The workers are out of sync: one called the reduction {tag!r}, and another {peer_tag!r}. Install "
                "the same versions of hedgerow and NumPy on all of them."
            )
        return peer_value

    async def _write_and_read(self, peer_rank: int, message: bytes) -> bytes:
        """Send `message` to `peer_rank`, connecting first if necessary, and return that rank's message."""
        try:
            if peer_rank > self._rank:
                await self._connected_events[peer_rank].wait()
            elif peer_rank not in self._comms:
                await self._connect_to_peer(peer_rank)
            if peer_rank in self._comms:
                return await _exchange_message(self._comms[peer_rank], message)
            exchange = _exchange_message(self._worker_comms[peer_rank], message)
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(exchange, self._worker.loop.asyncio_loop))
        except OSError as error:
            raise WorkerLostError(f"The connection to the worker at {self._addresses[peer_rank]} failed.") from error

    async def _start_listener(self) -> Listener:
        """Accept connections from the higher ranks, on a port of the worker's host that the system chooses."""

        async def accept_connection(comm: Comm) -> None:
            group_id, peer_rank = await comm.read()
            if group_id == self._group_id:
                self._comms[peer_rank] = comm
                self._connected_events[peer_rank].set()

        worker_address = self._worker.listener.contact_address
        scheme = parse_address(worker_address)[0]
        address = f"{scheme}://{unparse_host_port(get_address_host(worker_address), 0)}"
        security_options = self._worker.security.get_listen_args("worker")
        return await listen(address, accept_connection, deserialize=False, **security_options)

    async def serve_address_request(self, comm: Comm, peer_rank: int) -> None:
        """Reply on `comm` with the address at which `peer_rank` reaches this task. It runs on the worker's event loop.

        Without a listener that is the worker's address, and `comm` itself carries the messages. The worker does not
        read from `comm` while this handler waits.
        """
        if self._listener:
            await comm.write(self._listener.contact_address)
            return
        comm.deserialize = False
        await comm.write(self._addresses[self._rank])
        self._worker_comms[peer_rank] = comm
        with contextlib.suppress(RuntimeError):  # a cancelled task may have closed the event loop
            self._loop.call_soon_threadsafe(lambda: self._connected_events[peer_rank].set())
        await self._closed_event.wait()
        comm.abort()

    async def _connect_to_peer(self, peer_rank: int) -> None:
        """Connect to the lower `peer_rank`. The connection is in `_comms` throughout, so that `close` can abort it."""
        options = {"deserialize": False, **self._worker.connection_args}
        worker_address = self._addresses[peer_rank]
        comm = await connect(worker_address, **options)
        self._comms[peer_rank] = comm
        request = {"op": _HANDLER_NAME, "group_id": self._group_id, "rank": peer_rank, "peer_rank": self._rank}
        while True:  # until the peer's task has started
            await comm.write(request | {"reply": False})
            if address := await comm.read():
                break
            await asyncio.sleep(_CONNECT_POLL_SECONDS)
        if address != worker_address:
            comm.abort()
            comm = await connect(address, **options)
            self._comms[peer_rank] = comm
            await comm.write((self._group_id, self._rank))

    def _run_coroutine[Value](self, coroutine: Coroutine[Any, Any, Value]) -> Value:
        """Run `coroutine` on this communicator's event loop. Raise InterruptedError if the task is cancelled."""
        try:
            return self._loop.run_until_complete(coroutine)
        except asyncio.CancelledError:
            raise InterruptedError from None

    def _poll_cancellation(self) -> None:
        """Cancel the pending coroutines if the task has been cancelled, and schedule the next poll."""
        try:
            self._raise_if_cancelled()
        except InterruptedError:
            for task in asyncio.all_tasks(self._loop):
                task.cancel()
        self._loop.call_later(_CANCELLATION_POLL_SECONDS, self._poll_cancellation)

    def close(self) -> None:
        """Close the listener, the connections and the event loop."""

        async def close_connections() -> None:
            if self._listener:
                self._listener.stop()
            for comm in self._comms.values():
                comm.abort()

        del _OPEN_COMMUNICATORS[self._group_id, self._rank]
        self._worker.loop.add_callback(self._closed_event.set)
        self._run_coroutine(close_connections())
        self._loop.close()
