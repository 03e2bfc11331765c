"""Reads a text file as chunks of complete UTF-8 lines, in bounded memory."""

import io
import itertools
import json
from collections.abc import Iterator

from hedgerow._io.errors import DataFileError
from hedgerow._io.options import MAX_LINE_LENGTH

_CHUNK_SIZE = 2**17  # in characters


def read_chunks(stream: io.BufferedReader, file_name: str, encoding: str | None) -> Iterator[bytes]:
    """Yield the lines of `stream`. The default `encoding` is the one that its byte-order mark names, or else UTF-8."""
    if encoding is None:  # of the library's results, only these two come from a byte-order mark and are not UTF-8
        encoding = name if (name := json.detect_encoding(stream.peek(4)[:4])) in ("utf-16", "utf-32") else "utf-8"
    with io.TextIOWrapper(stream, encoding, newline="") as text:
        while chunk := text.read(_CHUNK_SIZE):
            line_end = text.readline(MAX_LINE_LENGTH + 1).encode()
            if len(line_end) > MAX_LINE_LENGTH:
                raise DataFileError(f"{file_name} has a line longer than the limit of {MAX_LINE_LENGTH:,} bytes.")
            yield (chunk.encode() + line_end).removesuffix(b"\x1a")  # the end-of-file character of DOS


def join_chunks(chunks: Iterator[bytes], block_size: int) -> Iterator[bytes]:
    """Concatenate consecutive `chunks` into blocks of about `block_size` bytes."""
    return map(b"".join, itertools.batched(chunks, -(-block_size // _CHUNK_SIZE), strict=False))
