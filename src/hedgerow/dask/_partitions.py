"""The partitions of a Dask table: their alignment on the client, and their concatenation on a worker."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import dask
import narwhals.stable.v2 as nw
import numpy as np
from distributed import Client, futures_of

from hedgerow._jit.typing import Floats
from hedgerow._table.targets import read_partition_weights

if TYPE_CHECKING:
    import pyarrow as pa

_ALIGNMENT_ADVICE = (
    "Take both from one frame. If Dask has merged the files behind one of them, call that frame's persist() first."
)


class Partition(NamedTuple):
    """One partition of the arguments of `fit`.

    On the client, the fields after `name` are futures. Dask replaces them with their values when it passes the tuple to
    a task.
    """

    name: str  # for error messages
    X: Any
    y: Any
    weights: Any = None
    groups: Any = None
    time: Any = None

    def release_futures(self) -> None:
        for future in self[1:]:
            if future is not None:
                future.release()


def is_dask_array(collection: Any) -> bool:
    """Return whether the Dask `collection` is an array. A frame can have columns named like an array's attributes."""
    return hasattr(collection, "chunks") and hasattr(collection, "numblocks") and not hasattr(collection, "divisions")


def check_features(X: Any, name: str) -> Any:
    """Validate `X`, the argument called `name`. Return a frame unchanged, or an array with each row in one chunk."""
    if not (dask.is_dask_collection(X) and getattr(X, "ndim", 0) == 2):
        raise TypeError(
            f"{name} must be a Dask frame or a 2D Dask array, not a {type(X).__name__}. Pass in-memory data to the "
            "estimator's own methods."
        )
    return X.rechunk({1: -1}) if is_dask_array(X) else X


@dataclass(frozen=True)
class AlignedCollections:
    """The Dask collections that were passed to `fit`, all with the same number of partitions."""

    collections: dict[str, Any]  # by field of `Partition`
    suffix: str  # of the arguments' names: "" or "_val"

    @classmethod
    def from_arguments(
        cls, X: Any, y: Any, sample_weight: Any, *, groups: Any = None, time: Any = None, suffix: str = ""
    ) -> Self:
        """Validate the arguments of `fit`, and align them with `X`. `suffix` completes their names in errors."""
        X = check_features(X, f"X{suffix}")
        collections = {"X": X, "y": _align_collection(y, f"y{suffix}", X)}
        if sample_weight is not None:
            collections["weights"] = _align_collection(sample_weight, f"sample_weight{suffix}", X)
        if groups is not None:
            collections["groups"] = _align_collection(groups, "groups", X)
        if time is not None:
            collections["time"] = _align_collection(time, "time", X)
        return cls(collections, suffix)

    def persist_partitions(self, client: Client) -> list[Partition]:
        """Start computing the collections on the cluster of `client`, and return their partitions as futures."""
        # They are persisted together, so that a shared shuffle runs once and leaves their rows in the same order.
        # Dask's tuning would merge the Parquet files behind y, which is narrow, and not those behind X.
        with dask.config.set({"optimization.tune.active": False}):
            persisted = dask.persist(*self.collections.values(), scheduler=client)
        futures_by_field = [
            sorted(futures_of(collection), key=lambda future: future.key[1:]) for collection in persisted
        ]
        if len({len(futures) for futures in futures_by_field}) > 1:
            raise ValueError(
                f"X{self.suffix} and one of the other arguments have different partitions. {_ALIGNMENT_ADVICE}"
            )
        partitions = []
        for index, futures in enumerate(zip(*futures_by_field, strict=True)):
            name = f"partition {index} of X{self.suffix}" if self.suffix else f"partition {index}"
            partitions.append(Partition(name, **dict(zip(self.collections, futures, strict=True))))
        return partitions


def _align_collection(collection: Any, name: str, X: Any) -> Any:
    """Return `collection`, the argument called `name`, with the partitions of `X`. Only an array can be rechunked."""
    if not dask.is_dask_collection(collection) or getattr(collection, "ndim", 0) not in (1, 2):
        raise TypeError(f"{name} must be a Dask series, frame or array, like X, not a {type(collection).__name__}.")
    if is_dask_array(collection):
        if is_dask_array(X) and not np.isnan([X.shape[0], collection.shape[0]]).any():
            if X.shape[0] != collection.shape[0]:
                raise ValueError(f"X has {X.shape[0]:,} rows, and {name} has {collection.shape[0]:,}.")
            collection = collection.rechunk({0: X.chunks[0]})
        if collection.ndim == 2:
            collection = collection.rechunk({1: -1})
    if collection.npartitions != X.npartitions:
        raise ValueError(
            f"X has {X.npartitions:,} partitions, and {name} has {collection.npartitions:,}. {_ALIGNMENT_ADVICE}"
        )
    return collection


@contextlib.contextmanager
def prefix_errors(partition_name: str) -> Iterator[None]:
    """Add `partition_name` to a TypeError or ValueError from the block, whose row indices count from that partition."""
    try:
        yield
    except (TypeError, ValueError) as error:
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        raise error_type(f"In {partition_name}: {error}") from error


def concatenate_weights(partitions: list[Partition]) -> Floats | None:
    """Return the validated sample weights of all the rows of `partitions`, or None if none has weights."""
    if all(partition.weights is None for partition in partitions):
        return None
    return np.concatenate([read_partition_weights(partition.weights, len(partition.y)) for partition in partitions])


def concatenate_containers(containers: Sequence[Any]) -> Any:
    """Concatenate the rows of `containers`: NumPy arrays, or pandas or Arrow columns or tables, all of one type."""
    first = containers[0]
    if nw.dependencies.is_pandas_like_dataframe(first) or nw.dependencies.is_pandas_like_series(first):
        from dask.dataframe.methods import concat

        return concat(list(containers), uniform=True, ignore_index=True)
    if isinstance(first, np.ndarray):
        return np.concatenate(containers)
    import pyarrow as pa

    if not isinstance(first, pa.Table):
        return concatenate_containers([pa.table([column], ["values"]) for column in containers])["values"]
    tables = [pa.table(list(map(_normalize_arrow_type, table.columns)), first.column_names) for table in containers]
    return pa.concat_tables(tables, promote_options="permissive")


def _normalize_arrow_type(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return `column` without the choices that can differ between files of one table.

    Those are dictionary encoding for unordered strings, and the type of a column that has only missing values.
    """
    import pyarrow as pa

    if column.null_count == len(column):
        return pa.nulls(len(column))
    dtype = column.type
    is_string_dictionary = pa.types.is_dictionary(dtype) and dtype.value_type in (pa.string(), pa.large_string())
    return column.cast(pa.large_string()) if is_string_dictionary and not dtype.ordered else column
