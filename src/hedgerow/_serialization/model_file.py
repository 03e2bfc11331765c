"""Saves an estimator to a model file, and loads it."""

import io
import os
from typing import Any

import hedgerow
from hedgerow._base.estimator import Estimator
from hedgerow._serialization.archive import read_archive, write_archive
from hedgerow._serialization.estimators import read_estimator, write_estimator
from hedgerow._serialization.validation import check_int, require
from hedgerow._utils.atomic_write import open_atomically

FORMAT_VERSION = 2  # `save` writes this version, and `load` reads every version up to it


class ModelFileError(ValueError):
    """The file is not a model, is damaged, or comes from a later hedgerow."""


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to one file. An existing file is replaced only once the new one is complete.

    `model` may be inside scikit-learn's calibration, threshold, target transformation, voting or search estimators.
    """
    document = _build_document(model)
    with open_atomically(path) as file:
        write_archive(file, document)


def compute_saved_size(model: Any) -> int:
    """Return the size in bytes of the file that `save` would write for `model`."""
    file = io.BytesIO()
    write_archive(file, _build_document(model))
    return file.tell()


def _build_document(model: Any) -> dict[str, Any]:
    if isinstance(model, Estimator):
        data = write_estimator(model, is_fitted=True)
    else:
        from hedgerow._serialization.wrappers import write_wrapper  # imports much of scikit-learn

        data = write_wrapper(model)
    return {"format": "hedgerow", "version": FORMAT_VERSION, "written_by": hedgerow.__version__} | data


def _read_document(document: dict[str, Any]) -> Any:
    if "members" not in document:
        return read_estimator(document)
    from hedgerow._serialization.wrappers import read_wrapper

    return read_wrapper(document)


def load_estimator(path: str | os.PathLike[str]) -> Estimator:
    """Like `load`, but return a wrapper as an `Estimator`."""
    model = load(path)
    if isinstance(model, Estimator):
        return model
    from hedgerow._wrappers.adapter import to_estimator

    return to_estimator(model, "load")


def load(path: str | os.PathLike[str], *, memory_map: bool = False) -> Any:
    """Read a file that `save` wrote. No code in it is run, and it is checked before it is used.

    Parameters
    ----------
    path : str or path-like
    memory_map : bool, default=False
        Whether to map the file into memory, and not copy it. That is faster for a large model, and processes share the
        pages. The file must then not be modified or truncated while the model exists, or the process can crash. A file
        of format 1 is always copied.

    Raises
    ------
    ModelFileError
        If the file is not a model, is damaged, or has a later format than this hedgerow reads.
    """
    with open(path, "rb") as file:
        try:
            document = read_archive(file, memory_map)
            require(document["format"] == "hedgerow", "its format")
            version = check_int(document["version"], 1, 2**31, "its version")
            if version <= FORMAT_VERSION:
                return _read_document(document)
        except Exception as error:  # damage surfaces as a dozen kinds of error from zipfile, NumPy and json
            reason = str(error).partition("\n")[0] if type(error) is ValueError else "it cannot be decoded"
            raise ModelFileError(f"{os.fspath(path)} is damaged or is not a hedgerow model: {reason}.") from error
    raise ModelFileError(
        f"{os.fspath(path)} has format version {version}, and hedgerow {hedgerow.__version__} reads only up to "
        f"{FORMAT_VERSION}. Upgrade hedgerow to open it."
    )
