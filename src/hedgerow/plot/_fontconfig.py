"""Keeps Fontconfig's warnings about the system's configuration off standard error.

pygraphviz bundles a Fontconfig that is older than the sample configurations of current Linux distributions. It parses
those whatever FONTCONFIG_FILE is, and its C code writes a warning about each unknown element to file descriptor 2.
"""

import contextlib
import os
import sys
import tempfile
import threading
from collections.abc import Iterator

_STDERR_DESCRIPTOR = 2
_REDIRECTION_LOCK = threading.Lock()


@contextlib.contextmanager
def suppress_fontconfig_warnings() -> Iterator[None]:
    """Buffer standard error during the context, and then write all its lines other than Fontconfig's warnings."""
    if sys.platform == "win32":  # it has no such configurations, and a GUI process has no standard error
        yield
        return
    with (
        _REDIRECTION_LOCK,
        tempfile.TemporaryFile() as buffer,
        open(os.dup(_STDERR_DESCRIPTOR), "wb") as standard_error,
    ):
        os.dup2(buffer.fileno(), _STDERR_DESCRIPTOR)
        try:
            yield
        finally:
            os.dup2(standard_error.fileno(), _STDERR_DESCRIPTOR)
            buffer.seek(0)
            standard_error.writelines(line for line in buffer if not line.startswith(b"Fontconfig warning:"))
