"""Recognizes and parses numbers in text, with any decimal mark, thousands separator, currency or unit.

An amount is split into a prefix, a body and a suffix. Arrow converts the bodies. A column has few distinct pairs of
prefix and suffix, so Python interprets those.
"""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hedgerow._io.errors import Option
from hedgerow._io.formats import ColumnFormat
from hedgerow._io.options import ReadOptions
from hedgerow._io.strings import (
    ALL_MISSING_MARKERS,
    ConversionError,
    Strings,
    check_values,
    concatenate_strings,
    match_pattern,
    matches_all,
)

NUMBER_PATTERN = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_AMOUNT = re.compile(
    r"^(?P<prefix>\D*[a-z]\.|\D*[^\d.,]|)(?P<body>[.,]?\d(?:.*?\d)??\.?)(?P<suffix>\D*(?:m[23]|/100 ?[a-z]+)?)$"
)
_CURRENCY = re.compile(
    r"[A-Z]{0,3}[$¢-¥฿₠-⃀]|USD|EUR|GBP|JPY|CNY|RMB|INR|CHF|CAD|AUD|NZD|BRL|MXN|RUB|KRW|SEK|NOK|DKK|PLN|CZK|HUF|TRY|ZAR"
    r"|HKD|SGD|TWD|THB|IDR|MYR|AED|SAR|(?:Rs|Rp|RM|kr|Fr)\.?|zł|Kč|[元円원]"
)
_UNIT = re.compile(r"[%‰°]|(?:°|sq\.? |cu\.? |fl\.? )?[^\W\d_](?:[^\W\d_]|[/.]){0,9}(?:[23]|100 ?[a-z]+)?")
# A unit that ends in a multiplier. A number without it may be on either scale, so it is never optional.
_MULTIPLIER = re.compile(r"(?:^| )(?:[%‰kKMB]|bn|mn|[Mm]illions?|[Bb]illions?|[Ll]akhs?|Cr|[千万萬亿億]元?)$")
_MEASUREMENT_UNIT = re.compile(
    r"[kcmμ]?[gm]|m[23]|sq ?ft|km/h|mph|lbs?|oz|ft|ml|cc|CC|ms|s|h|min|k[WJ]h?|°[CF]?|[KMGT]B|公斤|米"
)
# Such a level extends a short list of integers: 3+, <1, 5-9, 4 or more.
_BOUND = re.compile(r"[<>≤≥]=? ?\d+\D*|\d+ ?(?:\+\D*|-|- ?\d+\D*|(?:or |and )?(?:more|less|plus|over|above)|以上|以下)")
_DIGIT_SHAPES = str.maketrans("23456789", "1" * 8)
_MAX_SHORT_SCALE_LENGTH = 10  # so few distinct values may be a scale of levels, such as 2, 3, 4 and "more"
_MAX_BOUNDED_SCALE_LENGTH = 20
_FRACTION_PATTERN = r"^\D{0,4}[\d., ]+[.,](\d\d?|\d{4,})\D{0,4}$"  # its last mark cannot separate thousands
_SAMPLE_SIZE = 50  # in rows, and in columns
_MAX_PLAIN_INTEGER_LENGTH = 15  # a longer integer may be an identifier
_MAX_UNIT_COUNT = 3  # with more, the values are text that starts with a number, such as addresses


def infer_plain_types(rows: list[list[str]], markers: list[str]) -> dict[int, pa.DataType]:
    """Return by index the types of the columns of `rows` that hold plain numbers, and otherwise only `markers`."""
    cells = pa.array(itertools.chain.from_iterable(rows), pa.string())
    masks = [
        pc.is_in(cells, pa.array(markers)),
        match_pattern(cells, rf"^-?(0|[1-9]\d{{0,{_MAX_PLAIN_INTEGER_LENGTH - 2}}})$"),
        match_pattern(cells, r"^-?(\d*\.\d+(e[-+]?\d+)?|\d+e[-+]\d+)$"),
    ]
    is_missing, is_integer, is_float = (np.reshape(mask, (len(rows) or 1, -1)) for mask in masks)
    is_numeric = (is_missing | is_integer | is_float).all(axis=0) & ~is_missing.all(axis=0)
    types = np.where(is_float.any(axis=0), pa.float64(), pa.int64())
    return {index: types[index] for index in np.flatnonzero(is_numeric).tolist()}


def cast_plain_numbers(strings: pa.StringArray, arrow_type: pa.DataType, markers: list[str]) -> pa.Array:
    """Return the unsliced `strings` as `arrow_type`, with null for `markers`. Raise `ArrowInvalid` for any other text.

    The first and last bytes of each string are tested in NumPy, which is several times faster than Arrow's matching.
    """
    offsets = np.frombuffer(strings.buffers()[1], np.int32, len(strings) + 1)
    data = np.frombuffer(strings.buffers()[2] if offsets[-1] else b" ", np.uint8)
    lengths = np.diff(offsets)
    is_missing = (data.take(offsets[1:] - 1, mode="clip") - ord("0") > 9) | (lengths == 0)
    if arrow_type == pa.int64():
        is_padded = (data.take(offsets[:-1], mode="clip") == ord("0")) & (lengths > 1)
        if is_padded.any() or lengths.max(initial=0) > _MAX_PLAIN_INTEGER_LENGTH:
            raise pa.ArrowInvalid("The integers may be codes.")
    if is_missing.any():
        if pc.is_in(strings.filter(is_missing), pa.array(markers)).false_count:
            raise pa.ArrowInvalid("A string neither ends in a digit nor is a missing-value marker.")
        validity = pa.py_buffer(np.packbits(~is_missing, bitorder="little"))
        strings = pa.Array.from_buffers(pa.string(), len(strings), [validity, *strings.buffers()[1:]])
    return strings.cast(arrow_type)


@cache
def _make_body_pattern(decimal: str, thousands: str = "") -> str:
    """Return the pattern of an unsigned number with the mark `decimal`. It allows Indian grouping, as in 12,34,567."""
    separator = re.escape(thousands) if thousands.strip() else f"[{'.,'.replace(decimal, '')} '’]"  # noqa: RUF001
    return rf"^(\d*|[1-9]\d{{0,2}}({separator}\d{{2,3}})*{separator}\d{{3}})([{decimal}]\d*)?([eE][-+]?\d+)?$"


@lru_cache(1024)
def _parse_affixes(prefix: str, suffix: str) -> tuple[str, str] | None:
    """Return the sign, if any, and the unit of a number between `prefix` and `suffix`, or None if it is invalid."""
    currency = prefix.strip("-+( ")
    unit = suffix.strip("-) ")
    signs = prefix.replace(currency, "").replace(" ", "") + "|" + suffix.replace(unit, "").replace(" ", "")
    is_valid_prefix = not currency or currency == "%" or _CURRENCY.fullmatch(currency)
    is_valid_suffix = not unit or _UNIT.fullmatch(unit) or _CURRENCY.fullmatch(unit)
    if "-" in suffix.removesuffix("-") and not _CURRENCY.fullmatch(unit):
        return None  # a hyphen, as in 13-Jan or 3-door
    if not (is_valid_prefix and is_valid_suffix and signs in ("|", "+|", "-|", "|-", "(|)")):
        return None
    return {"|": "", "+|": "+"}.get(signs, "-"), f"{currency} {unit}".strip()


def _normalize_amounts(strings: Strings) -> Strings:
    """Return `strings` with ASCII digits, spaces and minus signs. Infinity and an accounting zero get digits."""
    strings = pc.replace_substring_regex(pc.utf8_normalize(strings, "NFKC"), "[\N{MINUS SIGN}\N{EN DASH}]", "-")
    strings = pc.replace_substring_regex(strings, r"(\d[.,])--?(\D*)$", r"\100\2")  # 13,- means 13,00
    strings = pc.replace_substring_regex(strings, r"(?i)^([-+]?)inf(inity)?$", r"\11e999")
    return pc.replace_substring_regex(strings, r"^([$€£¥]) *-$", r"\10")


def split_amounts(texts: list[str]) -> list[tuple[str, str, list[str]] | None]:
    """Return the body, the unit and the possible decimal marks of each of `texts`, or None if it is not an amount."""
    if not all(text.isascii() and text[-1:].isdigit() for text in texts):  # otherwise they are already normalized
        texts = _normalize_amounts(pa.array(texts, pa.string())).to_pylist()
    return list(map(_split_amount, texts))


def _split_amount(text: str) -> tuple[str, str, list[str]] | None:
    match = _AMOUNT.match(text)
    if not match or not (affixes := _parse_affixes(match["prefix"], match["suffix"])):
        return None
    body, unit = match["body"], affixes[1]
    is_word = len(unit) > 1 and unit.islower() and unit not in ("st", "nd", "rd", "th")
    if text == body + unit and body.isdigit() and unit.isascii() and not (is_word or not unit or is_known_unit(unit)):
        return None  # a code, such as 12A
    marks = [mark for mark in ".," if re.match(_make_body_pattern(mark), body)]
    return (body, unit, marks) if marks else None


def is_known_unit(unit: str) -> bool:
    return bool(unit == "%" or _CURRENCY.fullmatch(unit) or _MEASUREMENT_UNIT.fullmatch(unit))


def has_multiplier(unit: str) -> bool:
    return bool(_MULTIPLIER.search(unit))


def find_decimal_marks(columns: Iterable[Sequence[str]]) -> set[str]:
    """Return the marks that some cell can only have as its decimal mark, in those `columns` that are mostly amounts."""
    marks = set()
    for column in columns:
        shapes = {text.translate(_DIGIT_SHAPES) for text in set(column).difference(ALL_MISSING_MARKERS)}
        if not any("." in shape or "," in shape for shape in shapes):
            continue
        amounts = list(filter(None, split_amounts(list(shapes))))
        if 2 * len(amounts) > len(shapes):  # 1,2 in a column of text may be a list
            marks |= {fits[0] for body, _, fits in amounts if len(fits) == 1 and body[-1] != "."}
    return marks


def sample_columns(rows: list[list[str]]) -> Iterable[Sequence[str]]:
    """Return the first columns of `rows` that have a point or a comma. They decide the decimal mark of a file."""
    columns = itertools.zip_longest(*rows[:_SAMPLE_SIZE], fillvalue="")
    return itertools.islice((column for column in columns if re.search(r"[.,]\d", " ".join(column))), _SAMPLE_SIZE)


def looks_numeric(row_counts: Mapping[str, int]) -> bool:
    """Return whether a column with these `row_counts` of distinct values is numeric, even if some do not parse."""
    texts = list(row_counts)
    others = [text for text in texts if not text.isdigit()]
    if len(texts) <= _MAX_BOUNDED_SCALE_LENGTH and others and all(map(_BOUND.fullmatch, others)):
        return False
    unit_by_text = {text: amount[1] for text, amount in zip(texts, split_amounts(texts), strict=True) if amount}
    units = {unit for unit in unit_by_text.values() if unit not in ("", "%") and not _CURRENCY.fullmatch(unit)}
    has_many_values = len(texts) > _MAX_SHORT_SCALE_LENGTH
    are_measurements = all(map(is_known_unit, units)) and 2 * len(texts) > sum(row_counts.values())
    accepts_units = (has_many_values or are_measurements) and len(set(map(_get_unit_key, units))) <= _MAX_UNIT_COUNT
    numbers = [text for text, unit in unit_by_text.items() if accepts_units or unit not in units]
    if sum(row_counts[text] for text in numbers) > 0.8 * sum(row_counts.values()):
        return True
    is_continuous = has_many_values or 2 * sum("." in text or "," in text for text in numbers) > len(texts)
    return is_continuous and len(texts) - len(numbers) < max(1.5, len(texts) / 10)


def _get_unit_key(unit: str) -> str:
    """Return the same key for "Years" and "year". A symbol keeps its case, which may be a scale: mW, MW, Mbps, MBps."""
    is_word = len(unit) > 3 and (unit[1:].islower() or unit.isupper())
    return unit.casefold().removesuffix("s") if is_word or unit.lower() in ("cc", "kg", "km", "lbs") else unit


class NumberParser:
    """Parses the numbers of a file that has the `delimiter`, if any, and whose first data rows are `rows`."""

    def __init__(self, options: ReadOptions, delimiter: str, rows: list[list[str]]) -> None:
        self._options = options
        self._delimiter = delimiter
        self._first_row = rows[0] if rows else []
        self._file_marks = find_decimal_marks(sample_columns(rows))

    @property
    def file_decimal(self) -> str:
        """The decimal mark to record for the file. A default point is omitted, to allow either later."""
        is_notable = self._file_marks == {","} or (self._file_marks == {"."} and self._delimiter == ";")
        return self._options.decimal_mark or (min(self._file_marks) if is_notable else "")

    @property
    def is_undecided(self) -> bool:
        """Whether rows after the sample may change how 1.096 is read."""
        return not (self._file_marks or self._options.decimal_mark)

    def update_file_marks(self, table: pa.Table, header: list[str]) -> None:
        """Search `table` for the file's decimal mark, if the sample has none. `header` names the sample's fields."""
        if not self.is_undecided:
            return
        markers = {*ALL_MISSING_MARKERS, *self._options.na}
        first_cells = zip(header, self._first_row, strict=False)
        word_names = {name for name, cell in first_cells if cell.isalpha() and cell not in markers}
        table = table.select([index for index, name in enumerate(table.column_names) if name not in word_names])
        strings = concatenate_strings(table)
        strings = pc.unique(strings.filter(pc.invert(pc.ascii_is_alnum(strings))))  # faster than matching every value
        fractions = strings.filter(match_pattern(strings, _FRACTION_PATTERN))
        for column in table.columns if len(fractions) else ():
            if column.type == pa.string() and not self._file_marks:
                values = pc.unique(column)
                column_fractions = values.filter(match_pattern(values, _FRACTION_PATTERN))
                texts = values[:_SAMPLE_SIZE].to_pylist() + column_fractions[:1].to_pylist()
                self._file_marks = find_decimal_marks([list(map(str.strip, texts))])

    def resolve_separator(self, separator: str, known_decimal: str) -> str:
        """Return the decimal mark of a column that fits both, as 1.096 does with the `separator` ".", or "" if unknown.

        The evidence is the rest of the file, the `known_decimal` of the training data, and the delimiter.
        """
        if self._options.decimal_mark:
            return self._options.decimal_mark
        marks = self._file_marks | set(known_decimal)
        is_point = separator == "." and self._delimiter != ";"
        if is_point and "." in self._file_marks and (known_decimal != "," or self._delimiter == ","):
            return "."
        if not self._file_marks and ((is_point and not marks) or (self._delimiter == "," and (is_point or not marks))):
            marks.add(".")
        return marks.pop() if len(marks) == 1 else ""

    def parse(self, strings: Strings, known: ColumnFormat | None) -> tuple[pa.Array, ColumnFormat]:
        """Return `strings` as int64 or float64, and their format. Reject any that contradict the `known` format."""
        prefixes, bodies, suffixes = pc.extract_regex(_normalize_amounts(strings), _AMOUNT.pattern).flatten()
        pairs = pc.binary_join_element_wise(prefixes, suffixes, pa.scalar("9", prefixes.type)).dictionary_encode()
        affixes = [_parse_affixes(*pair.split("9")) or (None, None) for pair in pairs.dictionary.to_pylist()]
        signs, units = (pa.array([pair[i] for pair in affixes], bodies.type).take(pairs.indices) for i in (0, 1))
        advice = (
            t"Correct it, or describe the file's numbers with {Option('decimal')}, {Option('thousands')} or "
            t"{Option('na')}."
        )
        check_values(strings, units.is_valid(), advice)
        known_decimal = known.decimal if known else ""
        decimal = self._select_decimal(bodies, known_decimal)
        mark = decimal or "."
        check_values(strings, match_pattern(bodies, _make_body_pattern(mark, self._options.thousands)), advice)
        digits = pc.replace_substring_regex(bodies, rf"[^-+\deE{mark}]", "")
        unit = _select_unit(units, match_pattern(digits, "^[0.,]*$"), known)

        empty = pa.scalar("", bodies.type)
        numbers = pc.binary_join_element_wise(signs, pc.replace_substring(digits, ",", "."), empty)
        markers = pa.array([marker.replace(mark, ".") for marker in self._options.na], pa.string())
        # Numeric markers are compared by value, so that -999 also matches -999.0.
        missing_numbers = markers.filter(match_pattern(markers, NUMBER_PATTERN)).cast(pa.float64())
        numbers = pc.if_else(pc.is_in(numbers.cast(pa.float64()), missing_numbers), None, numbers)
        if unit == "%":  # shifting the exponent rounds once, so 20.92% equals 0.2092
            numbers = pc.replace_substring_regex(numbers, r"^([^eE]+)$", r"\1e-2")
            check_values(strings, match_pattern(digits, "^[^e]*$"), advice)
        decisions = {
            "a decimal comma": decimal == "," and pc.any(pc.match_substring(bodies, ",")).as_py(),
            "thousands separators": not digits.equals(bodies),
            "negatives in parentheses": pc.any(pc.match_substring(prefixes, "(")).as_py(),
            "percent signs, divided by 100" if unit == "%" else f"the unit {unit!r}": unit,
        }
        description = ", ".join(text for text, applies in decisions.items() if applies)
        values = numbers.cast(pa.int64() if matches_all(numbers, r"^-?\d{1,18}$") else pa.float64())
        recorded_decimal = (decimal if description else "") or known_decimal or self.file_decimal
        return values, ColumnFormat(recorded_decimal, unit, description=description and f"numbers with {description}")

    def _select_decimal(self, bodies: Strings, known_decimal: str) -> str:
        """Return the decimal mark of `bodies`, or "" if they have no dot or comma."""
        index = pc.index(match_pattern(bodies, "[.,]"), True).as_py()
        if index < 0 or self._options.decimal_mark:
            return self._options.decimal_mark
        fits = {mark: match_pattern(bodies, _make_body_pattern(mark, self._options.thousands)) for mark in ".,"}
        decimal = max(fits, key=lambda mark: fits[mark].true_count)
        if not fits["."].false_count and not fits[","].false_count:
            decimal = self.resolve_separator("." if "." in bodies[index].as_py() else ",", known_decimal)
        options = t"Use {Option('decimal', '.')} or {Option('decimal', ',')}."
        if not decimal:
            raise ConversionError(index, t"It may have a decimal mark or a thousands separator. " + options)
        if known_decimal and (decimal, self._delimiter) != (".", ","):  # standard CSV is valid for any model
            check_values(
                bodies, fits[known_decimal], t"The training data's decimal mark is {known_decimal!r}. " + options
            )
            return known_decimal
        return decimal


def _select_unit(units: Strings, is_zero: pa.BooleanArray, known: ColumnFormat | None) -> str:
    """Return the one unit of a column, given each value's `units`. A currency, or the unit of zero, may be omitted."""
    distinct_units = [unit for unit in pc.unique(units).to_pylist() if unit]
    unit = distinct_units[0] if distinct_units else ""
    if known and (known.unit or not _CURRENCY.fullmatch(unit)):
        unit = known.unit
    accepted_units = [other for other in distinct_units if _get_unit_key(other) == _get_unit_key(unit)]
    is_optional = not unit or _CURRENCY.fullmatch(unit) or (not distinct_units and not has_multiplier(unit))
    is_valid = pc.is_in(units, pa.array(accepted_units, units.type))
    is_valid = pc.or_(is_valid, pc.and_(pc.equal(units, ""), pc.or_(is_zero, bool(is_optional))))
    if (index := pc.index(is_valid, False).as_py()) >= 0:
        actual, expected = (f"the unit {text!r}" if text else "no unit" for text in (units[index].as_py(), unit))
        source = "the training data" if known else "another row"
        raise ConversionError(index, t"It has {actual}, but {source} has {expected}. Convert them to one unit.")
    return unit
