"""Finds columns that only identify rows.

Distinct values alone are no evidence, as prices, dates and measurements are distinct too. A numeric column also needs
the name of an identifier, or values that count the rows.
"""

import re
from enum import Enum, auto

import numpy as np
import scipy

from hedgerow._analysis.free_text import is_free_text, sample_texts
from hedgerow._analysis.inputs import read_column_values
from hedgerow._features.sample import FeatureSample
from hedgerow._features.text import fit_text_features
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.dataset import Dataset
from hedgerow._table.tables import SparseTable, make_column_reader

MIN_DISTINCT_FRACTION = 0.9
_MIN_PRESENT_FRACTION = 0.9
_PROBE_ROW_COUNT = 1000
_MIN_CODE_DIGITS = 5
_SIGNIFICANCE_LEVEL = 0.01

# These match a name as `_normalize_name` gives it.
_IDENTIFIER_NAME = re.compile(r"\b(id|uuid|guid|key|pk)$|^id\b|编号|序号")
_ROW_INDEX_NAME = re.compile(r"|#|index|idx|row|row ?(names?|no|num|number)|unnamed 0|index level 0")
_CODE_NAME = re.compile(r"\b(no|nr|num|number|code|serial|ref)$")
_QUANTITY_NAME = re.compile(
    r"\b(t|time|timestamp|date|year|quarter|month|week|day|hour|minute|second|period|step|epoch|age|rank|position"
    r"|price|cost|amount|count|total|size|score|dose|depth|distance|length|height|weight|temperature)s?\b"
)
_NUMBER_OR_DATE_TEXT = re.compile(
    r"^[-+(]?[$€£¥]?\s?(0|[1-9]\d*|[1-9]\d{0,2}([,. ']\d{3})+)([.,]\d+)?(\s?[%$€£¥)]| [^\W\d]{1,4})?$"
    r"|^(\d{1,2}|\d{4})[-/.]\d{1,2}([-/.](\d{1,2}|\d{4}))?(\s|T|$)|\b\d{1,2}:\d\d\b"
    r"|\d[- /](jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[- /,]+\d"
    r"|\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[- ]\d",
    re.IGNORECASE,
)


class Uniqueness(Enum):
    """Why a column has a different value in nearly every row."""

    IDENTIFIER = auto()
    POSSIBLE_IDENTIFIER = auto()  # it may also be a feature, such as a time step
    UNPARSED_TEXT = auto()  # numbers or dates, which a model can only take as levels
    FREE_TEXT = auto()  # a model can only take it as levels, unless it has a text score


def find_unique_columns(dataset: Dataset, derives_text: bool) -> dict[int, Uniqueness]:
    """Return the suspect columns of `dataset` by index. Its schema must have been inferred from the same rows.

    If the model `derives_text` features, names or codes whose words predict the target are not identifiers.
    """
    if isinstance(dataset.table, SparseTable):
        return {}
    row_count, column_count = dataset.table.shape
    read_probe = make_column_reader(dataset.table, np.arange(min(row_count, _PROBE_ROW_COUNT)))
    unique_columns = {}
    for index in range(column_count):
        kind = dataset.schema.get_column(index).kind
        if kind not in ("number", "category") or not _may_be_unique(read_probe(index)):
            continue
        if uniqueness := _classify_column(dataset, index, derives_text):
            unique_columns[index] = uniqueness
    return unique_columns


def _may_be_unique(probe: Floats) -> bool:
    """Reject most columns from their first values, `probe`, so that few are read in full."""
    return not (probe % 1 > 0).any() and 2 * len(np.unique(probe)) > len(probe)


def _classify_column(dataset: Dataset, index: int, derives_text: bool) -> Uniqueness | None:
    """Return why the column at `index` is nearly unique, or None if it is not or if it is an ordinary feature."""
    values = read_column_values(dataset.table, index)
    is_present = ~np.isnan(values)
    present_values = values[is_present]
    if is_present.mean() < _MIN_PRESENT_FRACTION or (present_values % 1).any():
        return None
    distinct_fraction = len(np.unique(present_values)) / len(present_values)
    if distinct_fraction < MIN_DISTINCT_FRACTION:
        return None
    column = dataset.schema.get_column(index)
    if column.kind == "category" and is_free_text(column.levels):
        return Uniqueness.FREE_TEXT
    name = _normalize_name(dataset.schema.labels[index])
    is_quantity = bool(_QUANTITY_NAME.search(name))
    if _IDENTIFIER_NAME.search(name) or (distinct_fraction == 1 and _ROW_INDEX_NAME.fullmatch(name)):
        return Uniqueness.POSSIBLE_IDENTIFIER if is_quantity else Uniqueness.IDENTIFIER
    if column.kind == "category":
        if is_quantity or (not _CODE_NAME.search(name) and _is_unparsed_text(column.levels)):
            return Uniqueness.UNPARSED_TEXT
        return None if derives_text and has_predictive_words(dataset, index) else Uniqueness.IDENTIFIER
    if is_quantity or distinct_fraction < 1:
        return None
    # Independent measurements that fill half of their range would collide, so such distinct integers are a counter.
    is_counter = np.ptp(present_values) < 2 * len(present_values)
    if not is_counter and not (_CODE_NAME.search(name) and _has_fixed_width(present_values)):
        return None
    is_predictive = _is_associated(present_values, dataset.y[is_present], bool(dataset.classes))
    return Uniqueness.POSSIBLE_IDENTIFIER if is_predictive else Uniqueness.IDENTIFIER


def _normalize_name(name: str) -> str:
    """Return the words of `name` in lower case, with a space between them: "PassengerId" gives "passenger id"."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().lower() or name.strip()


def _is_unparsed_text(levels: tuple[object, ...]) -> bool:
    """Return whether a sample of `levels` is numbers or dates that were read as text."""
    return bool(np.mean([bool(_NUMBER_OR_DATE_TEXT.search(text)) for text in sample_texts(levels)]) > 0.95)


def has_predictive_words(dataset: Dataset, index: int) -> bool:
    """Return whether the column at `index` would get a text score, as names that include a title may."""
    return bool(fit_text_features(FeatureSample(dataset, [index], allows_interactions=False), set()))


def _has_fixed_width(values: Floats) -> bool:
    """Return whether all the integer `values` have the same number of digits, and enough to be a code."""
    digit_count = len(str(int(values.max())))
    return bool(digit_count >= _MIN_CODE_DIGITS and values.min() >= 10.0 ** (digit_count - 1))


def _is_associated(values: Floats, y: Array, is_classification: bool) -> bool:
    """Apply Pearson's chi-squared test to quantile bins of `values` against the classes, or quantile bins, of `y`."""
    bin_count = int(np.clip(np.sqrt(len(y)) / 2, 2, 30))
    target_bins = y if is_classification else _assign_bins(y, min(bin_count, 4))
    target_codes = np.unique(target_bins, return_inverse=True)[1]
    observed = np.zeros((bin_count, target_codes.max() + 1))
    np.add.at(observed, (_assign_bins(values, bin_count), target_codes), 1)
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / len(y)
    degrees_of_freedom = (bin_count - 1) * target_codes.max()
    statistic = np.sum((observed - expected) ** 2 / expected)
    return bool(degrees_of_freedom and scipy.special.chdtrc(degrees_of_freedom, statistic) < _SIGNIFICANCE_LEVEL)


def _assign_bins(values: Array, bin_count: int) -> Array:
    """Return the index of each of `values` among `bin_count` quantile bins."""
    return np.searchsorted(np.sort(values), values) * bin_count // len(values)
