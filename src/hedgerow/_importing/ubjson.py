"""Decodes Universal Binary JSON, which is the default format of XGBoost's model files.

A value is a one-byte marker and its big-endian payload. After the marker of an array or an object, "$" may give one
marker for all the items, and "#" their count. Without a count, a closing bracket ends the items.
"""

from typing import Any

import numpy as np

from hedgerow._jit.typing import Array
from hedgerow._serialization.validation import require

_DTYPES = {
    marker: np.dtype(dtype)
    for marker, dtype in {
        b"i": "i1",
        b"U": "u1",
        b"I": ">i2",
        b"l": ">i4",
        b"L": ">i8",
        b"d": ">f4",
        b"D": ">f8",
    }.items()
}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def decode_ubjson(contents: bytes) -> Any:
    """Return the value in `contents`. A typed array becomes a NumPy array. Raise a ValueError if it is damaged."""
    return _UbjsonDecoder(contents).read_value()


class _UbjsonDecoder:
    """Reads values from `contents` in order."""

    def __init__(self, contents: bytes) -> None:
        self._contents = contents
        self._offset = 0

    def read_value(self) -> Any:
        marker = self._read_bytes(1)
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        match marker:
            case b"S":
                return self._read_string()
            case b"[" if self._skip_marker(b"$"):
                item_marker = self._read_bytes(1)
                require(self._skip_marker(b"#"), "an array")
                return self._read_numbers(item_marker, self._read_length())
            case b"[":
                return self._read_items(self.read_value, b"]")
            case b"{":
                return dict(self._read_items(lambda: (self._read_string(), self.read_value()), b"}"))
        return self._read_numbers(marker, 1).item()

    def _read_items(self, read_item: Any, closing_marker: bytes) -> list[Any]:
        if self._skip_marker(b"#"):
            return [read_item() for _ in range(self._read_length())]
        items = []
        while not self._skip_marker(closing_marker):
            items.append(read_item())
        return items

    def _read_numbers(self, marker: bytes, count: int) -> Array:
        require(marker in _DTYPES, "a type marker")
        dtype = _DTYPES[marker]
        return np.frombuffer(self._read_bytes(count * dtype.itemsize), dtype)

    def _read_length(self) -> int:
        return int(self._read_numbers(self._read_bytes(1), 1).item())

    def _read_string(self) -> str:
        return self._read_bytes(self._read_length()).decode()

    def _read_bytes(self, count: int) -> bytes:
        start = self._offset
        require(0 <= count <= len(self._contents) - start, "its length")
        self._offset += count
        return self._contents[start : self._offset]

    def _skip_marker(self, marker: bytes) -> bool:
        """Advance past the next byte if it is `marker`, and return whether it was."""
        is_next = self._contents.startswith(marker, self._offset)
        self._offset += is_next
        return is_next
