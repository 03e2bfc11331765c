"""Identifies the source code that this process has imported."""

import functools
import hashlib
import os
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[1]


def _stat_sources(directory: str | Path) -> dict[str, tuple[int, ...]]:
    """Return the inode, size and timestamps of each Python file below `directory`, by path."""
    statuses: dict[str, tuple[int, ...]] = {}
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                status = entry.stat()
                statuses[entry.path] = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            elif entry.name != "__pycache__" and entry.is_dir():
                statuses |= _stat_sources(entry.path)
    return statuses


def _try_stat_sources() -> dict[str, tuple[int, ...]] | None:
    """Return None if the package is in a zip archive, or if an installer is replacing its files."""
    try:
        return _stat_sources(PACKAGE_DIRECTORY)
    except OSError:
        return None


# `hedgerow._jit` imports this module, so this runs before any module that defines compiled code is read.
_STATUSES_AT_IMPORT = _try_stat_sources()


def are_sources_unchanged() -> bool:
    """Return whether the package's files are still those that it had when it was imported."""
    return _STATUSES_AT_IMPORT is not None and _try_stat_sources() == _STATUSES_AT_IMPORT


@functools.cache
def compute_source_digest() -> str:
    """Hash the contents of the package's files. It describes imported code only if `are_sources_unchanged` follows."""
    digest = hashlib.sha256()
    for path in sorted(_STATUSES_AT_IMPORT or ()):
        with open(path, "rb") as file:
            digest.update(file.read())
    return digest.hexdigest()
