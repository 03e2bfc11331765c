"""Fits on workers that are in the client's process, or whose contact address is not their listen address."""

import _thread
import asyncio
import contextlib
import socket
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
from distributed import LocalCluster, Scheduler, SpecCluster, Worker
from distributed.comm import inproc
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import hedgerow as h
from hedgerow.dask import _communicator
from tests.boosting.helpers import serialize_model

WORKER_COUNT = 3
X = np.random.default_rng(0).normal(size=(900, 4))
Y = X[:, 0] * X[:, 1] + X[:, 2]


async def forward_bytes(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()


class ForwardedWorker(Worker):
    """Listens on 127.0.0.1. Its contact address is a port on `contact_host` that is forwarded to it, as by NAT."""

    def __init__(self, *args, contact_host, **options):
        try:
            self.contact_socket = socket.create_server((contact_host, 0))
        except OSError:
            pytest.skip(f"{contact_host} is not a loopback address on this system")
        contact_address = f"tcp://{contact_host}:{self.contact_socket.getsockname()[1]}"
        super().__init__(*args, contact_address=contact_address, **options)

    async def start_unsafe(self):
        self.forwarder = await asyncio.start_server(self.forward_connection, sock=self.contact_socket)
        return await super().start_unsafe()

    async def forward_connection(self, reader, writer):
        worker_reader, worker_writer = await asyncio.open_connection(*self.listener.get_host_port())
        await asyncio.gather(forward_bytes(reader, worker_writer), forward_bytes(worker_reader, writer))

    async def close(self, *args, **options):
        self.forwarder.close()
        self.forwarder.abort_clients()
        return await super().close(*args, **options)


def start_cluster(topology):
    """Start a cluster whose workers run in this process. Every socket is on loopback."""
    http_options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    if topology == "inproc":
        return LocalCluster(
            n_workers=WORKER_COUNT,
            processes=False,
            threads_per_worker=1,
            memory_limit=0,
            silence_logs=50,
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
        )
    options = {"host": "127.0.0.1", "nthreads": 1, "memory_limit": 0, **http_options}
    direct = {"cls": Worker, "options": options}
    forwarded = {"cls": ForwardedWorker, "options": options | {"contact_host": "127.0.0.2"}}
    same_host = {"cls": ForwardedWorker, "options": options | {"contact_host": "127.0.0.1"}}
    workers = {"nat": [forwarded] * WORKER_COUNT, "mixed": [direct, forwarded, same_host]}[topology]
    scheduler = {"cls": Scheduler, "options": {"host": "127.0.0.1", "port": 0, **http_options}}
    return SpecCluster(dict(enumerate(workers)), scheduler, silence_logs=50)


@pytest.fixture(scope="module", params=["inproc", "nat", "mixed"])
def cluster(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inproc.global_manager, "_ip", "127.0.0.1")  # or Dask looks up the host's external address
        with warnings.catch_warnings(action="ignore"):
            started_cluster = start_cluster(request.param)
        with started_cluster:
            yield started_cluster


def scatter_rows(client, array):
    """Return `array` as a Dask array with one chunk on each worker."""
    chunks = []
    for address, chunk in zip(sorted(client.nthreads()), np.split(array, WORKER_COUNT), strict=True):
        future = client.submit(np.copy, chunk, workers=[address], pure=False)
        chunks.append(da.from_delayed(future, chunk.shape, chunk.dtype))
    return da.concatenate(chunks)


def fit_on_cluster(client, model, y=Y):
    return h.dask.fit(clone(model), scatter_rows(client, X), scatter_rows(client, y), client)


def count_open_handlers(cluster):
    """Return the number of connections that the workers keep open for a communicator."""
    handler_names = [name for worker in cluster.workers.values() for name in list(worker._comms.values())]
    return handler_names.count(_communicator._HANDLER_NAME)


def test_booster_equals_local_model_and_binds_only_worker_host(client, cluster, wait_until, monkeypatch):
    listen = _communicator.listen
    bound_addresses = []

    def record_listen(address, *args, **options):
        bound_addresses.append(address)
        return listen(address, *args, **options)

    monkeypatch.setattr(_communicator, "listen", record_listen)
    model = h.GradientBoostingRegressor(n_estimators=5, subsample=0.7, random_state=0)
    assert serialize_model(fit_on_cluster(client, model)) == serialize_model(clone(model).fit(X, Y))
    # 127.0.0.2 can be bound here, unlike a NAT gateway's address, so success alone would not show this.
    direct_count = sum(type(worker) is Worker and "tcp" in worker.address for worker in cluster.workers.values())
    assert bound_addresses == ["tcp://127.0.0.1:0"] * direct_count
    wait_until(lambda: count_open_handlers(cluster) == 0)


@pytest.mark.parametrize("model", [h.Ridge(), h.RandomForestRegressor(4, random_state=0)], ids=["ridge", "forest"])
def test_other_families_equal_local_model(client, model):
    np.testing.assert_allclose(fit_on_cluster(client, model).predict(X), clone(model).fit(X, Y).predict(X), rtol=1e-9)


def test_allreduce_message_larger_than_socket_buffers(client):
    addresses = sorted(client.nthreads())
    client.run(_communicator.register_address_handler)

    def sum_ranks(rank):
        with contextlib.closing(_communicator.DaskCommunicator(None, "large-message", addresses, rank)) as communicator:
            total = communicator.sum(np.full(2_000_000, rank + 1.0))
            communicator.broadcast(None)
        return len(total), set(np.unique(total))

    futures = [client.submit(sum_ranks, rank, workers=[address]) for rank, address in enumerate(addresses)]
    assert client.gather(futures) == [(2_000_000, {6.0})] * WORKER_COUNT


@pytest.mark.parametrize("cluster", ["inproc"], indirect=True)
def test_warning_reaches_client_once_and_later_warnings_are_not_lost(client):
    for _ in range(3):
        with warnings.catch_warnings(record=True, action="always") as records:
            fit_on_cluster(client, h.LogisticRegression(C=np.inf), X[:, 0] > 0)
            warnings.warn("after the fit", FutureWarning, stacklevel=1)
        assert [record.category for record in records] == [ConvergenceWarning, FutureWarning]


def test_error_on_one_worker_reaches_client(client, cluster, wait_until):
    with pytest.raises(ValueError, match="negative, first in row 899"):
        fit_on_cluster(client, h.GradientBoostingRegressor(loss="poisson"), np.append(np.ones(899), -1))
    wait_until(lambda: not _communicator._OPEN_COMMUNICATORS and count_open_handlers(cluster) == 0)


def test_concurrent_fits_equal_local_model(client):
    model = h.GradientBoostingRegressor(n_estimators=5, random_state=0)
    with ThreadPoolExecutor(2) as pool:
        actual = [serialize_model(fitted) for fitted in pool.map(fit_on_cluster, [client] * 2, [model] * 2)]
    assert actual == [serialize_model(clone(model).fit(X, Y))] * 2


def test_keyboard_interrupt_closes_every_communicator(client, cluster, wait_until):
    def interrupt_fit():
        wait_until(lambda: len(_communicator._OPEN_COMMUNICATORS) == WORKER_COUNT)
        _thread.interrupt_main()

    threading.Thread(target=interrupt_fit).start()
    with pytest.raises(KeyboardInterrupt):
        fit_on_cluster(client, h.GradientBoostingRegressor(n_estimators=10**5))
    wait_until(lambda: not _communicator._OPEN_COMMUNICATORS and count_open_handlers(cluster) == 0)
