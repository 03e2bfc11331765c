"""Recognizes and parses dates, times of day and durations in text.

Every format is a regular expression whose groups are named after `strptime` codes. Arrow extracts the groups and NumPy
combines them, so the result depends on neither the C library nor the locale.
"""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hedgerow._io.errors import DataFileError, Option
from hedgerow._io.formats import ColumnFormat
from hedgerow._io.strings import ConversionError, Strings, check_values

ISO_DATE_PATTERN = r"^\d{4}-\d\d-\d\d([T ]\d\d(:\d\d(:\d\d(\.\d+)?)?)?(Z|[-+]\d\d(:?\d\d)?)?)?$"
# How each month's name starts in English, German, French, Spanish, Portuguese, Italian and Dutch.
_MONTHS = ["jan|ene|gen", "f[eé][bv]", "m[aä]r|mrz|mrt|maa", "a[pbv]r", "ma[yig]|mei", "jun|juin|giu", "jul|juil|lug"]
_MONTHS += ["aug|ago|ao[uû]", "se[pt]", "o[ckut]t", "nov", "d[eéi][cz]"]
# In hours. Abbreviations that several large regions share, such as CST and IST, are omitted.
_OFFSET_BY_ZONE = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3}
_OFFSET_BY_ZONE |= {"EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}
_OFFSET_BY_ZONE |= {"HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11}
_ZONE = rf"(?P<z>(?:UTC|GMT)?[-+]\d\d?(?::?[0-5]\d)?|{'|'.join(_OFFSET_BY_ZONE)}|[a-z]+/[a-z_/-]+)"
_PATTERN_BY_CODE = {
    "Y": r"(?P<Y>\d{4})",
    "y": r"(?P<Y>\d\d)",
    "m": r"(?P<m>1[0-2]|0?[1-9])",
    "j": r"(?P<j>[0-3]?\d?\d)",
    "M": r"(?P<M>[0-5]?\d)",
    "S": r"(?P<S>[0-5]?\d|60)",
    "s": r"(?P<s>\d{9,10})",
    "f": r"(?P<f>\d{1,6})\d*",
    "p": "[ \N{NARROW NO-BREAK SPACE}]?(?P<p>[ap])[.]?m[.]?",
    "%": "%",
    **dict.fromkeys("de", r"(?P<d>3[01]|[12]\d|0?[1-9])"),
    **dict.fromkeys("bBh", rf"(?P<m>(?:{'|'.join(_MONTHS)})[a-zçéû]{{0,7}})"),
    **dict.fromkeys("aA", "(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"),
    **dict.fromkeys("HIkl", r"(?P<H>2[0-3]|[01]?\d)"),
    **dict.fromkeys("zZ", _ZONE),
    **dict.fromkeys("nt", r"\s*"),
}
_EXPANSION_BY_CODE = {"%T": "%H:%M:%S", "%R": "%H:%M", "%F": "%Y-%m-%d", "%D": "%m/%d/%y", "%r": "%I:%M:%S %p"}


def _compile_codes(template: str) -> re.Pattern[str]:
    """Return the regular expression `template`, anchored, with each `strptime` code replaced by its pattern."""
    return re.compile("(?i)^" + re.sub("%(.)", lambda match: _PATTERN_BY_CODE[match[1]], template) + "$")


_FRACTION = r"(?:[.,](?P<f>\d{1,9})\d*)?"
_CLOCK = rf"(?:(?P<P>[上下]午|午[前後]|오[전후]) ?)?%H(?:[:.h时時]%M分?(?:[:.]?%S秒?{_FRACTION})?)?(?:%p)?"
_ZONE_COMMENT = r"(?: \([a-z ]+\)| [a-z]{3,4})?"  # as in +0100 CET
_TIME = rf"(?: ?(?:星期|周).)?(?:(?:T|,? +| at | - |[:_]){_CLOCK}(?: ?%z{_ZONE_COMMENT})?)?"
_WEEKDAY = r"(?:%a\.?,? )?"
_ORDINAL_DAY = r"%d(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<Y>\d{4}|\d\d)"
_RECENT_YEAR = r"(?P<Y>(?:1[89]|2[01])\d\d)"
_SHORT_YEAR_FIRST = "a two-digit year first"
_SHORT_YEAR_LAST = "only a month name and a two-digit year"
_TEMPLATE_BY_LAYOUT = {
    "the year first": rf"{_WEEKDAY}%Y[-/.年년] ?%m[-/.月월] ?%d[日号일.]?{_TIME}",
    "the day first": rf"{_WEEKDAY}%d[-/.] ?%m[-/.] ?{_YEAR}{_TIME}",
    "the month first": rf"{_WEEKDAY}%m[-/.] ?%d[-/.] ?{_YEAR}{_TIME}",
    _SHORT_YEAR_FIRST: rf"%y[-/.年]%m[-/.月]%d日?{_TIME}",
    "the day and a month name": rf"{_WEEKDAY}{_ORDINAL_DAY}[-/ ]?(?:de |of )?%b[-/., ]*(?:de )?{_YEAR}{_TIME}",
    "a month name and the day": rf"{_WEEKDAY}%b\.?[-/ ]*{_ORDINAL_DAY}[-/, ]+{_YEAR}{_TIME}",
    "the year and a month name": rf"%Y[-/ ]?%b[-/ ]?%d{_TIME}",
    "the year after the time": rf"%a %b +%d {_CLOCK}(?: %z)? %Y",
    "the basic format of ISO 8601": rf"%Y%m%dT%H%M%S{_FRACTION}(?:%z)?",
    "only a year and a month": rf"{_RECENT_YEAR}(?:[-/M](?P<m>0[1-9]|1[0-2]))",
    "only a year and a month, in Chinese": r"%Y年 ?%m月",
    "only a year and a month name": rf"{_RECENT_YEAR}[- ]%b",
    "only a month and a year": rf"%m[-/]{_RECENT_YEAR}",
    "only a month name and a year": rf"%b\.?[-/, ]*{_RECENT_YEAR}",
    _SHORT_YEAR_LAST: r"%b[-']%y",
    "only a year and a quarter": rf"{_RECENT_YEAR}[-/ ]?Q(?P<q>[1-4])",
    "only a quarter and a year": rf"Q(?P<q>[1-4])[-/ ]{_RECENT_YEAR}",
}
_PATTERN_BY_LAYOUT = {layout: _compile_codes(template) for layout, template in _TEMPLATE_BY_LAYOUT.items()}
_ORDERS = ["the day first", "the month first"]
_ANY_DATE = re.compile(r"(\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d)([T ].*)?$")
_ANY_TIME = re.compile(r"(?i)\d\d?:[0-5]\d(:\d\d(\.\d+)?)?(\s?[ap]\.?m\.?)?$|\d\d\.\d\d\.\d\d$")
_TIME_OF_DAY = _compile_codes(rf"%H[:.]%M(?:[:.]%S{_FRACTION})?(?:%p)?")
_DURATION = _compile_codes(rf"(?:(?P<D>-?\d{{1,6}}) days?,? \+?)?(?P<H>\d{{1,7}}):%M:%S{_FRACTION}")
_MICROSECONDS_PER_DAY = 86_400 * 10**6


def is_temporal(text: str) -> bool:
    """Return whether `text` looks like a date or a time."""
    return bool(_ANY_TIME.match(text)) or _is_date(text)


def _is_date(text: str) -> bool:
    return bool(_ANY_DATE.match(text)) or matches_date_layout(text)


def matches_date_layout(text: str) -> bool:
    return any(pattern.match(text) for pattern in _PATTERN_BY_LAYOUT.values())


def infer_temporal_type(row_counts: Mapping[str, int], date_formats: Sequence[str]) -> str | None:
    """Return "dates", "times of day", "durations" or None, for a column with these `row_counts` of distinct values."""
    if all(re.fullmatch(r"\d{4}[-/]\d\d", text) and (int(text[:4]) + 1) % 100 == int(text[5:]) for text in row_counts):
        return None  # fiscal years, such as 2010-11
    if any(compile_date_format(date_format).match(next(iter(row_counts))) for date_format in date_formats):
        return "dates"
    matches = list(filter(None, map(_PATTERN_BY_LAYOUT[_SHORT_YEAR_LAST].match, row_counts)))
    if 2 * len(matches) > len(row_counts) and not _are_months_of_years(matches):
        return None
    date_count = sum(count for text, count in row_counts.items() if _is_date(text))
    row_count = sum(row_counts.values())
    if date_count < row_count and all(_ANY_TIME.match(text) and _TIME_OF_DAY.match(text) for text in row_counts):
        return "times of day"
    if all(map(_DURATION.match, row_counts)):
        return "durations"
    return "dates" if 2 * date_count > row_count else None


def _are_months_of_years(matches: list[re.Match[str]]) -> bool:
    """Return whether `matches` such as Jan-24 end in a year. Days of the month, and codes such as Set-45, do not."""
    month_count = len({_parse_month(match["m"]) for match in matches})
    numbers = {int(match["Y"]) for match in matches}
    is_year_range = max(numbers) - min(numbers) < len(numbers) < 28 and month_count > min(len(numbers), 5)
    return month_count > 2 and (is_year_range or not numbers <= set(range(1, 32)))


def compile_date_format(date_format: str) -> re.Pattern[str]:
    """Return the pattern for the `strptime` format `date_format`."""
    expanded_format = re.sub("%.", lambda match: _EXPANSION_BY_CODE.get(match[0], match[0]), date_format)
    try:
        return _compile_codes(re.escape(expanded_format).replace(r"\ ", r"\s*"))
    except (KeyError, re.PatternError) as error:
        raise DataFileError(t"{Option('date_format', date_format)} has an unknown or repeated code.") from error


def parse_dates(strings: Strings, date_formats: Sequence[str], known: ColumnFormat) -> tuple[pa.Array, ColumnFormat]:
    """Return `strings` as timestamps, and their format.

    The `date_formats`, or else the `known` ones, may be mixed with ISO 8601. If none of them fits any value, one layout
    must fit all. The order of the day and the month must not contradict them, or the `known` order.
    """
    formats = tuple(date_formats) or known.date_formats
    order = "" if date_formats else known.date_order
    if not order and (match := re.search("%d.*%m|^%m.*%d", " ".join(formats))):
        order = _ORDERS[match[0].startswith("%m")]
    advice = t"Write dates in one format, or give each with {Option('date_format')}, such as %d/%m/%Y or %d/%m/%y."
    if order:
        advice = t"Dates with {order} are expected. " + advice
    candidates = [_parse_pattern(strings, compile_date_format(date_format)) for date_format in formats]
    if candidates := [dates for dates in candidates if dates.null_count < len(dates)]:
        candidates.append(_parse_pattern(strings, _PATTERN_BY_LAYOUT["the year first"]))
        zones = {dates.type.tz for dates in candidates if dates.null_count < len(dates)}
        arrow_type = pa.timestamp("us", zones.pop() if len(zones) == 1 else "UTC")
        dates = pc.coalesce(*(dates.cast(arrow_type, safe=False) for dates in candidates))
        check_values(strings, dates.is_valid(), advice)
        return dates, ColumnFormat(date_formats=formats, description=f"dates as {' or '.join(formats)}")

    first_text = next((text.as_py() for text in strings if text.is_valid), "2000-01-01")
    is_iso = re.match(ISO_DATE_PATTERN, first_text)
    if is_iso:
        with contextlib.suppress(pa.ArrowInvalid):  # the fast path, for ISO 8601 without a time zone
            pa.scalar(first_text).cast(pa.timestamp("us"))  # a cast that fails on every row is slow
            return strings.cast(pa.timestamp("us")), known
    excluded_layouts = {*_ORDERS, _SHORT_YEAR_FIRST} - {order} if order else ()
    readings = {
        layout: _parse_pattern(strings, pattern)
        for layout, pattern in _PATTERN_BY_LAYOUT.items()
        if layout not in excluded_layouts and pattern.match(first_text)
    }
    no_dates = pa.nulls(len(strings), pa.timestamp("us"))
    layout, dates = min(readings.items(), key=lambda item: item[1].null_count, default=("", no_dates))
    check_values(strings, dates.is_valid(), advice)
    rivals = [name for name, other in readings.items() if other.null_count == dates.null_count and name != layout]
    for rival in rivals:
        # 25/08/04 also fits the year first, which is plausible only if that puts the dates closer together.
        is_plausible = rival != _SHORT_YEAR_FIRST or _compute_span(readings[rival]) < _compute_span(dates)
        if is_plausible and (index := pc.index(pc.equal(dates, readings[rival]), False).as_py()) >= 0:
            advice = t"The whole column fits both {layout} and {rival}. Give {Option('date_format')}, such as %d/%m/%Y."
            raise ConversionError(index, advice)
    is_decisive = layout in (*_ORDERS, _SHORT_YEAR_FIRST) and not set(rivals) & set(_ORDERS)
    description = "" if is_iso else f"dates with {layout}"
    return dates, ColumnFormat(
        date_order=layout if is_decisive else order, date_formats=formats, description=description
    )


def parse_times(strings: Strings, is_duration: bool) -> pa.Array:
    """Return `strings` as times of day or, with `is_duration`, as durations. Both are truncated to microseconds."""
    matches = pc.extract_regex(strings, (_DURATION if is_duration else _TIME_OF_DAY).pattern)
    check_values(strings, matches.is_valid(), t"Write it as 13:45:30.")
    microseconds = pa.array(_compute_microseconds(matches), pa.int64(), mask=np.array(matches.is_null()))
    return microseconds.cast(pa.duration("us") if is_duration else pa.time64("us"))


def _compute_span(dates: pa.TimestampArray) -> int:
    return int(np.ptp(dates.drop_null().cast(pa.int64()).to_numpy()))


def _read_group(
    matches: pa.StructArray, name: str, default: int = 0, convert: Callable[[str], int] = int
) -> np.ndarray:
    """Return the group `name` of each of `matches` as an integer, or `default` where it is empty or absent."""
    if name not in matches.type.names:
        return np.full(len(matches), default, np.int64)
    encoded = pc.struct_field(matches, name).fill_null("").dictionary_encode()
    values = [convert(text) if text else default for text in encoded.dictionary.to_pylist()]
    return np.array(values, np.int64)[encoded.indices.to_numpy()]


def _read_nanoseconds(matches: pa.StructArray) -> np.ndarray:
    return _read_group(matches, "f", 0, lambda digits: int(digits.ljust(9, "0")))


def _compute_microseconds(matches: pa.StructArray) -> np.ndarray:
    """Return the sum of the days, hours, minutes and seconds in `matches`."""
    read_group = partial(_read_group, matches)
    hours = read_group("H")
    is_afternoon = read_group("p", -1, lambda letter: letter in "pP")
    is_afternoon = np.maximum(is_afternoon, read_group("P", -1, lambda word: word in ("下午", "午後", "오후")))
    hours = np.where(is_afternoon < 0, hours, hours % 12 + 12 * is_afternoon) + 24 * read_group("D")
    return ((60 * hours + read_group("M")) * 60 + read_group("S")) * 10**6 + _read_nanoseconds(matches) // 1000


def _parse_pattern(strings: Strings, pattern: re.Pattern[str]) -> pa.TimestampArray:
    """Return `strings` as timestamps, with null where one does not match `pattern` or is not a day of the calendar."""
    matches = pc.extract_regex(strings, pattern.pattern)
    read_group = partial(_read_group, matches)
    # As in POSIX, a two-digit year is from 1969 to 2068.
    years = read_group("Y", 1900, lambda text: int(text) if len(text) > 2 else (int(text) - 69) % 100 + 1969)
    months = read_group("m", 1, _parse_month) - 1 + 3 * (read_group("q", 1) - 1)
    months = (12 * (years - 1970) + months).astype("M8[M]")
    days = months.astype("M8[D]") + (read_group("d", 1) - 1).astype("m8[D]")
    is_valid = np.array(matches.is_valid()) & (days.astype("M8[M]") == months)
    microseconds = (days.astype(np.int64) + read_group("j", 1) - 1) * _MICROSECONDS_PER_DAY
    microseconds = read_group("s") * 10**6 if "s" in pattern.groupindex else microseconds
    microseconds += _compute_microseconds(matches)

    zones = pc.unique(pc.struct_field(matches, "z")).drop_null().to_pylist() if "z" in pattern.groupindex else []
    region = zones[0] if zones and "/" in zones[0] else None  # such as Europe/Paris
    time_zone = None
    if any(zones):
        is_valid &= read_group("z", 0, lambda zone: zone == region if region else "/" not in zone) > 0
        microseconds -= read_group("z", 0, _parse_offset) * 60 * 10**6
        offset, *other_offsets = {_parse_offset(zone) for zone in zones if zone}
        time_zone = f"{'-' if offset < 0 else '+'}{abs(offset) // 60:02}:{abs(offset) % 60:02}"
        time_zone = None if region else "UTC" if other_offsets or not offset else time_zone
    dates = pa.array(microseconds, pa.timestamp("us", time_zone), mask=~is_valid)
    if (nanoseconds := _read_nanoseconds(matches) % 1000).any():
        dates = pc.add(dates.cast(pa.timestamp("ns", time_zone)), pa.array(nanoseconds, pa.duration("ns")))
    return pc.assume_timezone(dates, region, ambiguous="earliest", nonexistent="latest") if region else dates


def _parse_month(text: str) -> int:
    names = (number for number, pattern in enumerate(_MONTHS, 1) if re.match(pattern, text, re.IGNORECASE))
    return int(text) if text.isdigit() else next(names)


def _parse_offset(zone: str) -> int:
    """Return the UTC offset of `zone` in minutes, or 0 for the name of a region."""
    if match := re.search(r"([-+])(\d\d?):?(\d\d|)$", zone):
        return int(match[1] + "1") * (60 * int(match[2]) + int(match[3] or 0))
    return 60 * _OFFSET_BY_ZONE.get(zone.upper(), 0)
