"""Finds and validates the exposure and offset columns of a data file."""

import numpy as np
import pyarrow as pa

from hedgerow._base.estimator import Estimator
from hedgerow._io.data_file import DataFile
from hedgerow._io.errors import DataFileError

OFFSET_ROLES = ("exposure", "offset")  # each is an option, and with "_column" an estimator's parameter


def get_offset_names(model: Estimator) -> dict[str, str]:
    """Return the name of the column that has each of `OFFSET_ROLES` in the fitted `model`, if any does."""
    schema = model._model.schema
    return {item.parameter.removesuffix("_column"): schema.labels[item.index] for item in schema.offset_columns}


def check_has_offset_columns(file: DataFile, model: Estimator) -> None:
    """Reject `file` if it lacks the named exposure or offset column of `model`."""
    if file.is_sparse or model._model.schema.names is None:
        return
    for role, name in get_offset_names(model).items():
        try:
            file.find_column(name)
        except DataFileError as error:
            advice = "For rates per unit of exposure, fill it with 1." if role == "exposure" else "0 means no offset."
            raise ValueError(
                f"The model needs its {role} column {name!r}, which {file.name} lacks. Add that column. {advice}"
            ) from error


def check_offset_values(X: pa.Table, name_by_role: dict[str, str], row_offset: int = 0) -> None:
    """Reject a missing offset or a non-positive exposure in `X`, which follows `row_offset` rows of its file.

    An estimator rejects them too, but its message has an index into one batch or fold, and not the file's row.
    """
    if not isinstance(X, pa.Table):
        return
    for role, name in name_by_role.items():
        try:
            values = X[name].cast(pa.float64(), safe=False).to_numpy()
        except pa.ArrowException as error:
            raise ValueError(f"The {role} column {name!r} must be numeric, but it holds {X[name].type}.") from error
        is_valid = np.isfinite(values)
        if role == "exposure":
            is_valid &= values > 0
        if not is_valid.all():
            row = is_valid.argmin()
            value = "missing" if np.isnan(values[row]) else f"{values[row]:g}"
            requirement = "positive" if role == "exposure" else "finite"
            raise ValueError(
                f"The {role} column {name!r} is {value} in data row {row_offset + row + 1}. It must be {requirement}."
            )
