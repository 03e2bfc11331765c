"""Connects to the Dask cluster that ``--scheduler`` names. Each data file is a partition, which a worker reads."""

import argparse
import contextlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import hedgerow.dask  # noqa: F401  (raises an error with the install command if Dask is absent)
from hedgerow._cli.inputs import make_read_options
from hedgerow._cli.messages import format_file_errors, print_message
from hedgerow._io.directories import list_files
from hedgerow._io.errors import EmptyFileError
from hedgerow.dask._partitions import prefix_errors

if TYPE_CHECKING:
    from distributed import Client, Future

_CONNECTION_TIMEOUT_SECONDS = 10


@contextlib.contextmanager
def connect_to_cluster(options: argparse.Namespace) -> Iterator[tuple[Client, list[Path]]]:
    """Yield a client of the scheduler that `options` name, and the paths of their data files."""
    from distributed import Client, KilledWorker

    paths = list_files(options.data, make_read_options(options))
    with Client(options.scheduler, timeout=_CONNECTION_TIMEOUT_SECONDS, set_as_default=False) as client:
        if not client.nthreads():
            print_message("the scheduler has no workers yet. Waiting for one.")
        try:
            yield client, paths
        except KilledWorker as error:
            raise ValueError(
                "Workers were repeatedly killed on one file. If they run out of memory, split it into smaller files."
            ) from error


def map_files[Batch](options: argparse.Namespace, process_file: Callable[[Path], Iterable[Batch]]) -> Generator[Batch]:
    """Run `process_file` on a worker for each data file of `options`, and yield the batches in order.

    Only a few files are in progress at once, which bounds the memory.
    """
    if options.output and options.output.parent.resolve() == options.data.resolve():
        raise ValueError(f"--output {options.output} is in the input directory. Choose another directory.")
    has_rows = False
    with connect_to_cluster(options) as (client, paths):
        # As a task's result, the function and its model are sent to each worker once.
        function_future = client.submit(lambda: process_file, pure=False)
        pending: deque[Future] = deque()
        max_pending_count = 2 * max(1, sum(client.nthreads().values()))
        for submitted_count, path in enumerate(paths, 1):
            pending.append(client.submit(_collect_batches, function_future, path, pure=False))
            is_last = submitted_count == len(paths)
            while pending and (is_last or len(pending) > max_pending_count):
                batches = pending.popleft().result()
                has_rows |= bool(batches)
                yield from batches
    if not has_rows:
        raise ValueError(f"{options.data} has no rows of data.")


def _collect_batches[Batch](process_file: Callable[[Path], Iterable[Batch]], path: Path) -> list[Batch]:
    """Return the batches that `process_file` gives for `path`. An empty file has none."""
    with prefix_errors(path.name), format_file_errors(), contextlib.suppress(EmptyFileError):
        return list(process_file(path))
    return []
