"""Atomic file writes: a reader sees either the previous file or the complete new one."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def open_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path`, and inherits its permissions, if the block raises no exception."""
    if Path(path).exists() and not Path(path).is_file():  # a device or pipe must not be replaced
        with open(path, "wb") as stream:
            yield stream
        return
    target_path = Path(path).resolve()  # so that a symbolic link is followed, not replaced
    temporary_path = target_path.with_name(f".hedgerow-{secrets.token_hex(6)}.tmp")
    try:
        with open(temporary_path, "xb") as file:
            if target_path.exists():
                shutil.copymode(target_path, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target_path)
    except OSError as error:
        error.filename = os.fspath(path)  # the temporary path would mean nothing to the user
        raise
    finally:
        temporary_path.unlink(missing_ok=True)
