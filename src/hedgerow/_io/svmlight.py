"""Reads LIBSVM's svmlight format. Column j of a matrix is the file's index j, whether the file counts from 0 or 1."""

import io
from collections.abc import Iterator

import pyarrow as pa
from scipy import sparse

from hedgerow._io.block_reader import join_chunks
from hedgerow._io.errors import DataFileError
from hedgerow._io.options import MAX_SPARSE_COLUMN_COUNT, check_column_count

TARGET_NAME = "target"
_BLOCK_SIZE = 2**22  # in bytes


def read_blocks(chunks: Iterator[bytes], file_name: str) -> Iterator[tuple[pa.Table, sparse.csr_array]]:
    """Yield a table of the targets and a matrix of the features for each block of `chunks`."""
    from sklearn.datasets import load_svmlight_file  # slow to import

    for data in join_chunks(chunks, _BLOCK_SIZE):
        try:
            X, y = load_svmlight_file(io.BytesIO(data.replace(b"\r", b"\n")), zero_based=True)
        except (ValueError, OverflowError) as error:
            raise DataFileError(f"{file_name} cannot be read as svmlight: {str(error).rstrip('.')[:200]}.") from error
        check_column_count(file_name, X.shape[1], MAX_SPARSE_COLUMN_COUNT)
        if len(y):
            yield pa.table({TARGET_NAME: y}), sparse.csr_array(X)


def slice_columns(X: sparse.csr_array, start: int, stop: int) -> sparse.csr_array:
    """Return the columns of `X` from `start` to `stop`, padded with zero columns if `X` has too few."""
    return sparse.csr_array((X.data, X.indices, X.indptr), (X.shape[0], max(X.shape[1], stop)))[:, start:stop]


def stack_blocks(blocks: list[sparse.csr_array]) -> sparse.csr_array:
    """Concatenate the rows of `blocks`, each padded to the largest column count."""
    column_count = max(block.shape[1] for block in blocks)
    return sparse.vstack([slice_columns(block, 0, column_count) for block in blocks], "csr")
