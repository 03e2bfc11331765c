"""Validates and encodes targets, sample weights and class weights."""

import datetime as dt
import numbers
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from hedgerow._jit.typing import Array, Bools, Floats, Int32s
from hedgerow._parallel.communicator import LOCAL, Communicator
from hedgerow._parallel.reductions import compute_group_sums
from hedgerow._table.column_reader import (
    TEMPORAL_KINDS,
    WIDE_INTEGER_DTYPES,
    factorize,
    read_column,
    read_declared_levels,
)
from hedgerow._table.containers import (
    NotDenseError,
    RawColumn,
    Series,
    as_array,
    list_frame_columns,
    open_frame,
    open_series,
)
from hedgerow._table.tables import map_row_blocks

MAX_MAGNITUDE = 1e100  # squares, and sums of them, stay finite
MIN_MAGNITUDE = 1e-140  # squares, and small fractions of them, stay above the smallest normal float64
_MAGNITUDE_EXPLANATION = f"Infinity and magnitudes above {MAX_MAGNITUDE:g} are not supported: drop the row, or rescale."

_CLASS_SAMPLE_SIZE = 1000

# In order of precedence, as a timedelta64 is also a number. The types are those that `_normalize_label` returns.
_DESCRIPTION_BY_LABEL_TYPE: dict[type, str] = {
    str: "text",
    bytes: "bytes",
    np.datetime64: "dates",
    dt.datetime: "dates with a time zone",
    np.timedelta64: "durations",
    numbers.Number: "numbers",
}


@dataclass(frozen=True)
class Labels:
    """An encoded classification target."""

    classes: list[Array]  # the sorted labels of each output, in their original type
    codes: Int32s  # (n_outputs, n_rows) indices into `classes`

    def recode(self, classes: list[Array]) -> Labels:
        """Return the same labels as indices into the `classes` of a previous fit, which must include them all."""
        codes = np.empty_like(self.codes)
        for output, (current_classes, model_classes) in enumerate(zip(self.classes, classes, strict=True)):
            indices = _find_classes(current_classes, model_classes)
            if indices.min() < 0:
                label = current_classes.tolist()[indices.argmin()]
                raise ValueError(f"y contains the class {label!r}, which the model was not fitted on.")
            codes[output] = indices[self.codes[output]]
        return Labels(classes, codes)


def get_outputs(target: Labels | Floats) -> Array:
    """Return the values or class indices of `target`, with shape (n_outputs, n_rows)."""
    return target.codes if isinstance(target, Labels) else target


def get_classes(target: Labels | Floats) -> list[Array]:
    """Return the classes of each output of `target`. The list is empty in regression."""
    return target.classes if isinstance(target, Labels) else []


def match_classes(classes: Array, model_classes: Array) -> Array:
    """Return the index in `model_classes` of each of `classes`, or -1. Raise if their types can never be equal."""
    label_type = _describe_label_type(classes[0])
    model_type = _describe_label_type(model_classes[0])
    indices = _find_classes(classes, model_classes)
    if label_type != model_type and indices.max() < 0:
        raise ValueError(f"y contains {label_type}, but the model's classes are {model_type}. Convert y to that type.")
    return indices


def _find_classes(classes: Array, model_classes: Array) -> Array:
    index_by_label = {_normalize_label(label): index for index, label in enumerate(model_classes)}
    return np.array([index_by_label.get(_normalize_label(label), -1) for label in classes])


def _normalize_label(label: Any) -> Any:
    """Return `label` in a form whose equality is exact, and depends on neither its container nor its time unit."""
    if isinstance(label, dt.date | dt.timedelta) and getattr(label, "tzinfo", None) is None:
        if hasattr(label, "to_numpy"):  # pandas has nanoseconds
            return label.to_numpy()
        return np.datetime64(label) if isinstance(label, dt.date) else np.timedelta64(label)
    if isinstance(label, np.generic) and label.dtype.kind not in "Mm":
        return label.item()
    return label


def _describe_label_type(label: object) -> str:
    label = _normalize_label(label)
    for label_type, description in _DESCRIPTION_BY_LABEL_TYPE.items():
        if isinstance(label, label_type):
            return description
    return "objects"


def find_declared_classes(y: Any, classes: Array) -> tuple[int, ...]:
    """Return the index in `classes` of each class that the dtype of `y` declares, or -1, and then of the others."""
    series = open_series(y)
    index_by_label = {label: index for index, label in enumerate(classes.tolist())}
    declared_labels = list(getattr(y, "categories", ())) if series is None else read_declared_levels(series)
    declared_indices = [index_by_label.pop(label, -1) for label in declared_labels]
    return (*declared_indices, *index_by_label.values())


def _split_outputs(y: Any, row_count: int, argument: str = "y") -> list[tuple[RawColumn, str]]:
    """Return each column of `y`, with its name for error messages. `argument` is the name of `y` itself."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise NotDenseError(f"Sparse data was passed for {argument}, but dense data is required. Use .toarray().")
    outputs: list[tuple[RawColumn, str]]
    if (series := open_series(y)) is not None:
        name = f"{argument} ({series.name!r})" if series.name else argument
        outputs = [(series.alias("values"), name)]  # polars interprets some names as patterns
    elif (frame := open_frame(y)) is not None:
        names = [f"{argument} ({name!r})" for name in frame.columns]
        outputs = list(zip(list_frame_columns(frame), names, strict=True))
    else:
        array = as_array(y)
        if array.ndim not in (1, 2):
            raise ValueError(f"{argument} must have one entry for each row, but its shape is {array.shape}.")
        outputs = [(column, argument) for column in np.atleast_2d(array.T)]
    if not outputs:
        raise ValueError(f"{argument} has no columns.")
    if (length := len(outputs[0][0])) != row_count:
        raise ValueError(f"Found inconsistent numbers of samples: X has {row_count} rows and {argument} has {length}.")
    return outputs


def _reject_missing(is_missing: Bools, name: str) -> None:
    if is_missing.any():
        raise ValueError(
            f"{name} is missing (None or NaN) in row {is_missing.argmax()}, and in {is_missing.sum()} row(s) "
            "in total. Drop those rows or fill in the missing values."
        )


def _reject_invalid(is_invalid: Bools, values: Array, name: str, explanation: str) -> None:
    """Raise a ValueError that shows the first of `values` for which `is_invalid` is set, if there is one."""
    if is_invalid.any():
        row = is_invalid.argmax()
        raise ValueError(f"{name} contains {values[row]} in row {row}. {explanation}")


def read_labels(y: Any, row_count: int, n_jobs: int | None = 1) -> Labels:
    """Validate and encode the classification target `y`, which must have `row_count` rows."""
    if isinstance(y, Labels):  # a partition, with the classes of the global table
        return y
    outputs = _split_outputs(y, row_count)
    codes = np.empty((len(outputs), row_count), np.int32)
    classes = [
        _encode_label_column(*output, output_codes, n_jobs) for output, output_codes in zip(outputs, codes, strict=True)
    ]
    return Labels(classes, codes)


def _encode_label_column(column: RawColumn, name: str, codes: Int32s, n_jobs: int | None) -> Array:
    """Return the sorted classes of `column`, and write each row's index among them to `codes`."""
    if not isinstance(column, np.ndarray) and column.dtype not in (nw.String, nw.Categorical, nw.Enum):
        column = _to_label_array(column, name)
    if isinstance(column, np.ndarray) and column.dtype.kind not in "OT":
        if column.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: {name} must contain class labels.")
        classes = _encode_array_labels(column, name, codes, n_jobs)
    else:
        classes = _encode_object_labels(column, name, codes, n_jobs)
    if classes.dtype.kind == "f" and not (np.isfinite(classes) & (np.floor(classes) == classes)).all():
        _reject_invalid(np.isinf(classes)[codes], classes[codes], name, "A class label cannot be infinity.")
        explanation = "Unknown label type: continuous. Use a regressor, or convert the labels to strings."
        _reject_invalid((classes % 1 != 0)[codes], classes[codes], name, explanation)
    return classes


def _encode_array_labels(labels: Array, name: str, codes: Int32s, n_jobs: int | None) -> Array:
    """Implement `_encode_label_column` for NumPy's own dtypes.

    Finding the distinct values takes far longer than a search among a few. So the classes come from a sample, and the
    search is repeated if it finds any others.
    """
    classes = np.unique(labels[:: len(labels) // _CLASS_SAMPLE_SIZE + 1])

    def find_other_labels(rows: slice) -> Array:
        indices = classes.searchsorted(labels[rows])
        codes[rows] = indices
        return labels[rows][classes.take(indices, mode="clip") != labels[rows]]

    while len(other_labels := np.concatenate(map_row_blocks(find_other_labels, len(labels), n_jobs, 1, 5))):
        _reject_missing(labels != labels, name)
        classes = np.union1d(classes, other_labels)
    return classes


def _to_label_array(series: Series, name: str) -> Array:
    """Convert `series` to an array, of objects if NumPy would drop its time zone or has no such integer type."""
    if series.null_count():
        _reject_missing(series.is_null().to_numpy(), name)
    if getattr(series.dtype, "time_zone", None) is not None or series.dtype in WIDE_INTEGER_DTYPES:
        return np.fromiter(series.to_list(), object)
    return series.to_numpy()


def _encode_object_labels(column: RawColumn, name: str, codes: Int32s, n_jobs: int | None) -> Array:
    """Implement `_encode_label_column` for text and other objects. Numbers get a numeric dtype if that is exact."""
    label_indices, labels = factorize(column, name)
    _reject_missing(label_indices < 0, name)
    try:
        order = sorted(range(len(labels)), key=labels.__getitem__)
    except TypeError as error:
        raise TypeError(f"{name} mixes types of label ({error}). Convert them to one type.") from None
    classes = np.fromiter(map(labels.__getitem__, order), object)
    are_numbers = all(isinstance(label, int | float | np.number | np.bool_) for label in labels)
    if are_numbers and np.array(labels).tolist() == list(map(_normalize_label, labels)):
        classes = np.array(classes.tolist())
    ranks = np.argsort(order).astype(np.int32)
    map_row_blocks(lambda rows: ranks.take(label_indices[rows], out=codes[rows], mode="clip"), len(codes), n_jobs)
    return classes


def read_numbers(y: Any, row_count: int, argument: str = "y", n_jobs: int | None = 1) -> Floats:
    """Return `y` as a finite array of shape (n_outputs, row_count). Error messages call it `argument`."""
    outputs = _split_outputs(y, row_count, argument)
    values = np.empty((len(outputs), row_count))
    for (column, name), output_values in zip(outputs, values, strict=True):
        data = read_column(column, name)
        if data.kind in TEMPORAL_KINDS or any(isinstance(level, str) for level in data.levels or ()):
            _reject_missing(data.is_missing(), name)
            content = "times" if data.levels is None else f"text, such as {data.levels[data.values[0]]!r}"
            advice = "Convert it to numbers, or use a classifier." if argument == "y" else "Convert it to numbers."
            raise ValueError(f"{name} contains {content} in row 0, where a number is required. {advice}")
        if not _copy_numbers(data.to_numbers(), output_values, n_jobs):
            _reject_missing(data.is_missing(), name)
            _reject_invalid(np.abs(output_values) > MAX_MAGNITUDE, output_values, name, _MAGNITUDE_EXPLANATION)
    return values


def _copy_numbers(source: Array, destination: Floats, n_jobs: int | None) -> bool:
    """Copy `source` to `destination`. Return whether no value is NaN or above MAX_MAGNITUDE in magnitude."""

    def copy_block(rows: slice) -> bool:
        destination[rows] = source[rows]
        return np.abs(destination[rows]).max(initial=0) <= MAX_MAGNITUDE

    return all(map_row_blocks(copy_block, len(source), n_jobs, 1, 3))


def check_magnitude(values: Floats, name: str, communicator: Communicator = LOCAL) -> None:
    """Raise a ValueError if one of the rows of `values` is too small to square, without being all zero.

    `values` is the argument called `name`: a vector, or a row for each output.
    """
    rows = np.atleast_2d(values)
    magnitudes = communicator.max(np.maximum(rows.max(axis=1, initial=0), -rows.min(axis=1, initial=0)))
    is_too_small = (magnitudes > 0) & (magnitudes < MIN_MAGNITUDE)
    if is_too_small.any():
        index = int(is_too_small.argmax())
        subject = name if len(rows) == 1 else f"Column {index} of {name}"
        raise ValueError(
            f"{subject} is at most {magnitudes[index]:.3g} in magnitude, and this model requires at least "
            f"{MIN_MAGNITUDE:g}. Rescale it."
        )


def read_weights(
    sample_weight: Any, row_count: int, communicator: Communicator = LOCAL, n_jobs: int | None = 1
) -> Floats:
    """Return `sample_weight` as `row_count` non-negative floats. Some process must have a positive one."""
    weights = read_partition_weights(sample_weight, row_count, n_jobs)
    if sample_weight is not None and not communicator.any(weights):
        raise ValueError("Every sample_weight is zero. At least one row must have a positive weight.")
    return weights


def read_partition_weights(sample_weight: Any, row_count: int, n_jobs: int | None = 1) -> Floats:
    """Return `sample_weight` as `row_count` non-negative floats. They may all be zero, as in one partition."""
    if sample_weight is None:
        ones = np.empty(row_count)
        map_row_blocks(lambda rows: ones[rows].fill(1.0), row_count, n_jobs)
        return ones
    if np.isscalar(sample_weight):
        sample_weight = np.full(row_count, sample_weight)
    columns = read_numbers(sample_weight, row_count, "sample_weight", n_jobs)
    if len(columns) > 1:
        raise ValueError(f"sample_weight must be 1D, but it has {len(columns)} columns.")
    weights = columns[0]
    _reject_invalid(weights < 0, weights, "sample_weight", "Negative weights are not supported: use 0 or more.")
    return weights


def apply_class_weights(
    class_weight: Any, labels: Labels, sample_weight: Floats, communicator: Communicator = LOCAL
) -> Floats:
    """Return `sample_weight` times the `class_weight` of each row's `labels`.

    "balanced" gives every class the same total weight. If `class_weight` is None, `sample_weight` itself is returned.
    """
    if class_weight is None:
        return sample_weight
    output_count = len(labels.classes)
    output_class_weights = class_weight if isinstance(class_weight, list) else [class_weight]
    if class_weight == "balanced":
        output_class_weights *= output_count
    if len(output_class_weights) != output_count:
        raise ValueError(f"class_weight must be a list with one dict for each of y's {output_count} output(s).")
    weights = sample_weight.copy()
    for output_class_weight, classes, codes in zip(output_class_weights, labels.classes, labels.codes, strict=True):
        if output_class_weight == "balanced":
            totals = compute_group_sums(sample_weight, codes, len(classes), communicator)
            mean_total = totals.sum() / np.count_nonzero(totals)
            weights *= mean_total / np.where(totals > 0, totals, 1)[codes]
        else:
            weights *= _read_class_weight_dict(output_class_weight, classes.tolist())[codes]
    if not communicator.any(weights):
        raise ValueError("class_weight gives every row zero weight.")
    return weights


def _read_class_weight_dict(class_weight: object, classes: list[Any]) -> Floats:
    """Return the weight of each of `classes` in `class_weight`, or 1 if it has none."""
    if not isinstance(class_weight, dict):
        raise ValueError(f"class_weight must map classes to weights, but it contains {class_weight!r}.")
    # A fold may lack a listed class, so an unknown key is an error only if some class also has no key.
    unknown_keys = set(class_weight) - set(classes)
    if unknown_keys and not set(classes) <= set(class_weight):
        raise ValueError(f"class_weight names {unknown_keys.pop()!r}, which is not among y's classes {classes[:20]}.")
    factors = np.array([class_weight.get(label, 1.0) for label in classes], np.float64)
    if not ((factors >= 0) & (factors <= MAX_MAGNITUDE)).all():
        raise ValueError(f"class_weight must contain finite weights of 0 or more, but it is {class_weight}.")
    return factors


def compute_class_weights(
    codes: Array, class_count: int, sample_weight: Floats, weights: Floats, communicator: Communicator
) -> Floats:
    """Return the factor for each class in `codes` that turns `sample_weight` into `weights`, or 1 if it is empty."""
    sample_weight_totals = compute_group_sums(sample_weight, codes, class_count, communicator)
    weight_totals = compute_group_sums(weights, codes, class_count, communicator)
    return np.divide(weight_totals, sample_weight_totals, out=np.ones(class_count), where=sample_weight_totals > 0)
