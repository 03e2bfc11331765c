"""The container of format 1: an uncompressed NumPy .npz archive, with the JSON document as one member."""

import io
import math
import os
import zipfile
from typing import Any, BinaryIO

import numpy as np

from hedgerow._jit.typing import Array
from hedgerow._serialization.document import decode_document
from hedgerow._serialization.validation import require

NPZ_SIGNATURE = b"PK\3\4"
_DOCUMENT_MEMBER = "document"


class _MemberReader:
    """Reads arrays from an archive. Each item can be read only once, or a small file could exhaust the memory."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._unread = set(archive.namelist())
        self._remainders: dict[str, Array] = {}

    def read_member(self, name: str) -> Array:
        self._unread.remove(f"{name}.npy")
        with self._archive.open(f"{name}.npy") as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            member.read()  # the checksum is compared at the end
        return array

    def read_part(self, reference: list[Any]) -> Array:
        """Return the next items of a member that small arrays share. `reference` is its name and then a shape."""
        name, *shape = reference
        require(min(shape, default=0) >= 0, "an array's shape")
        remainder = self._remainders[name] if name in self._remainders else self.read_member(name)
        size = math.prod(shape)
        self._remainders[name] = remainder[size:]
        return remainder[:size].reshape(shape)


def read_npz_archive(file: BinaryIO) -> Any:
    """Return the data in `file`."""
    with zipfile.ZipFile(file) as archive:
        # Nothing is compressed, so the contents cannot be larger than the file.
        if sum(member.file_size for member in archive.infolist()) > os.fstat(file.fileno()).st_size:
            raise ValueError("it claims to hold more than its size")
        reader = _MemberReader(archive)
        document = reader.read_member(_DOCUMENT_MEMBER).tobytes()
        return decode_document(document, {"$array": reader.read_member, "$part": reader.read_part})


def make_npz_archive(document: bytes) -> bytes:
    """Return an archive that holds only the JSON `document`."""
    file = io.BytesIO()
    members: dict[str, Any] = {_DOCUMENT_MEMBER: np.frombuffer(document, np.uint8)}
    np.savez(file, **members)
    return file.getvalue()
