"""Stores compiled kernels on disk, one file for each kernel, signature and processor.

An entry's path is ``<cache root>/<installation>/<version>/<kernel>-<key>.kernel``. The version hashes all of the
package's sources, because a kernel contains routines and constants from other modules. An entry starts with a
checksum, because damaged machine code would crash the process.
"""

import contextlib
import functools
import hashlib
import os
import secrets
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

from hedgerow._jit.pipeline import get_user_cache_directory
from hedgerow._jit.sources import PACKAGE_DIRECTORY, are_sources_unchanged, compute_source_digest

_CHECKSUM_SIZE = hashlib.sha256().digest_size


def compute_key(*parts: object) -> str:
    """Return a short hash of the text of `parts`, for a file or symbol name."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def read_entry(function: Callable[..., Any], key: str) -> bytes | None:
    """Return the payload stored for `function` and `key`, or None if there is no intact one."""
    for path in _list_entry_paths(function, key):
        with contextlib.suppress(OSError):
            contents = path.read_bytes()
            payload = contents[_CHECKSUM_SIZE:]
            if contents[:_CHECKSUM_SIZE] == _compute_checksum(path, payload):
                return payload
    return None


def write_entry(function: Callable[..., Any], key: str, payload: bytes) -> None:
    """Store `payload` in the first writable cache directory. If there is none, the next process compiles again."""
    for path in _list_entry_paths(function, key):
        temporary_path = path.with_suffix(f".{secrets.token_hex(6)}.tmp")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.write_bytes(_compute_checksum(path, payload) + payload)
            temporary_path.replace(path)
        except OSError:
            with contextlib.suppress(OSError):
                temporary_path.unlink()
        else:
            _delete_stale_versions(path.parent)
            return


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    """The name is included, so that an entry copied over another one is rejected."""
    return hashlib.sha256(f"{path.parent.name}/{path.name}".encode() + payload).digest()


def _list_entry_paths(function: Callable[..., Any], key: str) -> list[Path]:
    # Each module imported since the last check may come from an upgrade, so the check is repeated.
    module_count = sum(name.startswith("hedgerow.") for name in list(sys.modules))
    directories = _list_version_directories(module_count)
    return [directory / f"{function.__name__}-{key}.kernel" for directory in directories]


@functools.lru_cache(maxsize=1)
def _list_version_directories(module_count: int) -> list[Path]:
    """Return the directories for the code in memory. There are none if it may differ from the files on disk."""
    try:
        version = compute_key(compute_source_digest(), numba.__version__, llvmlite.__version__, np.__version__)
    except OSError:
        return []
    if not are_sources_unchanged():
        return []
    interpreter = f"{sys.implementation.cache_tag}{getattr(sys, 'abiflags', '')}"
    installation = f"hedgerow-{interpreter}-{compute_key(os.fspath(PACKAGE_DIRECTORY))}"
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, installation, version)]
    in_package = PACKAGE_DIRECTORY / "__pycache__" / f"kernels-{interpreter}"
    return [in_package / version, Path(get_user_cache_directory(), installation, version)]


@functools.cache
def _delete_stale_versions(version_directory: Path) -> None:
    """Delete the entries of this installation's other versions, unless this process is the outdated one."""
    if are_sources_unchanged():
        for directory in set(version_directory.parent.glob("*")) - {version_directory}:
            shutil.rmtree(directory, ignore_errors=True)
