"""Compiles Python kernels with Numba, and caches them on disk."""

from hedgerow._jit import sources as sources  # records the state of the source files before more are imported
