"""The container of a model file: a header, a JSON document, and the bytes of the arrays that the document refers to.

Reading takes one buffer, which is a copy or a memory map of the file, and every array is a view of it.
"""

import functools
import io
import math
import mmap
import os
import struct
from typing import Any, BinaryIO

import numpy as np
import xxhash

from hedgerow._jit.typing import Array
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._serialization.document import decode_document, encode_document
from hedgerow._serialization.npz_archive import NPZ_SIGNATURE, make_npz_archive, read_npz_archive
from hedgerow._serialization.validation import require

# As in PNG, a transfer that converts the encoding or the line endings changes the signature.
_SIGNATURE = b"\x89hedgerow\r\n\x1a\n\0\0\0"
_HEADER = struct.Struct("<16sQQQ")  # the signature, the checksum, the file's size and the document's size
_CHECKSUM_END = 24  # the checksum covers every byte from this offset on
_ALIGNMENT = 64
_READ_NANOSECONDS_PER_BYTE = 0.1
# A zip reader starts at the end of a file, so this makes hedgerow 0.1.0 ask for an upgrade instead of reporting damage.
_TRAILER = make_npz_archive(b'{"format":"hedgerow","version":2}')


def write_archive(file: BinaryIO | io.BytesIO, data: Any) -> None:
    """Write `data` to `file`, which need not be seekable. Raise a TypeError if it holds code or a custom object."""
    writer = _ArrayWriter()
    document = encode_document(data, writer.add_array)
    chunks = [document, _make_padding(_HEADER.size + len(document)), *writer.chunks, _TRAILER]
    sizes = (_HEADER.size + sum(map(len, chunks)), len(document))
    checksum = xxhash.xxh3_64(_HEADER.pack(_SIGNATURE, 0, *sizes)[_CHECKSUM_END:])
    for chunk in chunks:
        checksum.update(chunk)
    file.write(_HEADER.pack(_SIGNATURE, checksum.intdigest(), *sizes))
    file.writelines(chunks)


def read_archive(file: BinaryIO, memory_map: bool = False) -> Any:
    """Return the data in `file`, which was opened by its path. With `memory_map`, its arrays are not copied."""
    header = file.read(_HEADER.size)
    if header.startswith(NPZ_SIGNATURE):
        return read_npz_archive(file)
    require(header.startswith(_SIGNATURE) and len(header) == _HEADER.size, "its header")
    _, checksum, file_size, document_size = _HEADER.unpack(header)
    actual_size = os.fstat(file.fileno()).st_size
    if file_size != actual_size:
        raise ValueError(f"it has {actual_size:,} bytes, but its header declares {file_size:,}")
    document_end = _HEADER.size + document_size
    require(document_end <= file_size, "its header")
    contents = _map_file(file, file_size) if memory_map else _copy_file(file, file_size)
    require(xxhash.xxh3_64_intdigest(contents[_CHECKSUM_END:]) == checksum, "its checksum")
    reader = _ArrayReader(contents, document_end + len(_make_padding(document_end)))
    return decode_document(contents[_HEADER.size : document_end].tobytes(), {"$array": reader.read_array})


def _map_file(file: BinaryIO, size: int) -> memoryview:
    """Map the first `size` bytes of `file`, copy-on-write, so that the arrays are writable and the file is not."""
    return memoryview(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_COPY))


def _copy_file(file: BinaryIO, size: int) -> memoryview:
    """Read the first `size` bytes of `file`, on several threads if it is large. The checksum detects a short read."""
    contents = _allocate_page_aligned(size)

    def read_span(span: tuple[int, int]) -> bool:
        start, stop = span
        with open(file.name, "rb") as reopened_file:  # each thread needs its own file position
            reopened_file.seek(start)
            reopened_file.readinto(contents[start:stop])
            return os.path.sameopenfile(file.fileno(), reopened_file.fileno())

    work = size * _READ_NANOSECONDS_PER_BYTE
    pool = ThreadPool(None, work)
    # If `save` has replaced the path meanwhile, only `file` still has the contents that the header describes.
    if pool.size == 1 or not all(pool.parallel_for(read_span, size, work)):
        file.seek(0)
        file.readinto(contents)  # type: ignore[attr-defined]
    return contents


def _allocate_page_aligned(size: int) -> memoryview:
    """Return `size` uninitialized bytes. They come from NumPy, because it requests huge pages.

    On AMD processors the kernel's copy takes three times as long if the destination is 16 bytes past a page boundary,
    which is where a large allocation starts.
    """
    allocation = np.empty(size + mmap.PAGESIZE, np.uint8)
    start = -allocation.ctypes.data % mmap.PAGESIZE
    return allocation.data[start : start + size]


def _make_padding(offset: int) -> bytes:
    """Return the zeros from `offset` to the next aligned offset."""
    return bytes(-offset % _ALIGNMENT)


class _ArrayWriter:
    """Collects the bytes of arrays, in C order and each at an aligned offset."""

    def __init__(self) -> None:
        self.chunks: list[Any] = []
        self._size = 0

    def add_array(self, array: Array) -> dict[str, Any]:
        """Append `array`, and return the JSON object that refers to it."""
        reference = {"$array": [_format_dtype(array.dtype), self._size, *array.shape]}
        if array.nbytes:
            padding = _make_padding(array.nbytes)
            self.chunks += [np.asarray(array).ravel().view(np.uint8).data, padding]
            self._size += array.nbytes + len(padding)
        return reference


class _ArrayReader:
    """Returns views of `contents`. Offsets count from `start`."""

    def __init__(self, contents: memoryview, start: int) -> None:
        self._contents = contents[start:]
        self._file_size = len(contents)
        self._previous_end = 0

    def read_array(self, reference: list[Any]) -> Array:
        """Return the array for a `reference` that `_ArrayWriter` made.

        Arrays may not overlap, and an empty one may not have long axes, or a small file could exhaust the memory.
        """
        dtype_text, offset, *shape = reference
        dtype = _parse_dtype(dtype_text)
        if offset < self._previous_end or offset % _ALIGNMENT or min(shape, default=0) < 0:
            raise ValueError("an array's offset or shape is not valid")
        array = np.ndarray(shape, dtype, self._contents[offset:])  # NumPy rejects a shape that exceeds the buffer
        if not array.size:
            require(math.prod(filter(None, shape)) <= self._file_size, "an array's shape")
        self._previous_end = offset + array.nbytes
        return array


@functools.lru_cache
def _format_dtype(dtype: np.dtype[Any]) -> str:
    """Return the text of `dtype`, such as "<f8" or, for records, "weight:<f8,value:<i4"."""
    text = dtype.str if dtype.names is None else ",".join(f"{name}:{dtype[name].str}" for name in dtype.names)
    try:
        require(_parse_dtype(text) == dtype, "an array's dtype")
    except (ValueError, TypeError) as error:
        raise TypeError(f"A model file holds no array of dtype {dtype}. Use pickle.") from error
    return text


@functools.lru_cache
def _parse_dtype(text: str) -> np.dtype[Any]:
    """Return the dtype that `_format_dtype` wrote as `text`. One that holds pointers is rejected."""
    dtype = np.dtype([tuple(field.split(":")) for field in text.split(",")] if ":" in text else text)
    require(
        dtype.itemsize and dtype.kind in "biufcmMSUV" and not dtype.hasobject and not dtype.shape, "an array's dtype"
    )
    return dtype
