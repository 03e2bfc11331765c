"""Infers the delimiter and the quoting of delimited text, and rewrites it with the standard quoting of RFC 4180."""

import csv
import re
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from hedgerow._io.date_parser import is_temporal, matches_date_layout
from hedgerow._io.layout import Row, find_values, infer_field_count

DELIMITERS = "\t;|,"  # The first wins a tie, because a comma may be a decimal mark.
_QUOTED = r'"(?:[^"]|"")*"'
_BARE_QUOTE_FIELD = r'(?!"(?:[^"\t\r\n]|"")*" *(?![^\t\r\n]))("[^\t\r\n]*)'  # starts with a quote, but is not quoted
_ALIGNED_FIELD = re.compile(rb""""(?:[^"]|"")*"(?!\S)|'[^']*'(?!\S)|\S+""")


@dataclass(frozen=True)
class Dialect:
    """How a file separates and quotes its fields."""

    delimiter: str
    is_aligned: bool = False  # runs of whitespace separate the fields, and are rewritten as `delimiter`
    has_single_quotes: bool = False
    has_escaped_delimiters: bool = False  # as in a\,b
    may_have_bare_quotes: bool = False  # TSV has no quoting of its own

    def standardize(self, data: bytes, field_count: int | None = None, is_last: bool = True) -> bytes:
        """Return `data` with standard quoting, if some reading of it is valid. Each line remains one line.

        `field_count` is that of a row, if it is known. Unless `is_last`, more lines follow `data`.
        """
        delimiter = self.delimiter.encode()
        if self.is_aligned:
            data = b"".join(delimiter.join(_ALIGNED_FIELD.findall(line)) + b"\n" for line in data.splitlines())
        if self.has_single_quotes:
            data = self._quote_fields(data, r" *'(.*?)' *", rb"""\\(['"\\])|'(')""")
        if self.has_escaped_delimiters:
            data = self._quote_fields(data, r"((?:[^\\D\r\n]|\\.)+)", rb"\\(.)")
        if b'"' not in data:
            return data
        if delimiter != b" " and b' "' in data and re.search(re.escape(delimiter) + b' +"', data):
            data = self._compile_field(rf' *({_QUOTED}|"(?:[^"\\]|\\.)*") *').sub(rb"\1", data)
        if b'\\"' in data and (invalid_size := self.find_invalid_size(data)):
            unescaped = re.sub(rb'\\(["\\])', lambda match: b'""' if match[1] == b'"' else match[1], data)
            data = unescaped if self.find_invalid_size(unescaped) < invalid_size else data
        if not self.may_have_bare_quotes or self._matches_rows(data, _QUOTED.replace('[^"]', r'[^"\r\n]')):
            return data
        # If each line has all the fields, then no quoted field spans two.
        lines = data.splitlines(keepends=True)
        field_counts = {line.count(delimiter) + 1 for line in lines if line.strip(b"\r\n")}
        if field_counts != {field_count or max(field_counts)} or field_counts == {1}:
            return data
        tail = b"" if is_last else lines.pop()  # the next block may close its quote
        return self._quote_fields(b"".join(lines), _BARE_QUOTE_FIELD, None) + tail

    def find_invalid_size(self, data: bytes) -> int:
        """Return the size of the end of `data`, from the first row with an unclosed or misplaced quote on."""
        if b'"' not in data or self._matches_rows(data, _QUOTED):
            return 0
        row_pattern = self._make_row_pattern(_QUOTED.replace(")*", ")*+"))
        valid_rows = re.match(f"(?:{row_pattern})*+".encode(), data)  # slower than Arrow's RE2
        return len(data) - (valid_rows.end() if valid_rows else 0)

    def split_rows(self, lines: list[bytes]) -> tuple[list[Row], list[int]]:
        """Return the rows in `lines`, and the index of the line where each starts, followed by the line count."""
        texts = map(bytes.decode, self.standardize(b"".join(lines)).splitlines(keepends=True))
        reader = csv.reader(texts, delimiter=self.delimiter)
        rows = []
        line_indices = [0]
        for row in reader:
            rows.append(list(map(str.strip, row)))
            line_indices.append(reader.line_num)
        return rows, line_indices

    def _make_row_pattern(self, quoted_field: str) -> str:
        field = rf'(?:{quoted_field} *|[^"D\r\n][^D\r\n]*)?'
        return rf"{field}(?:[D]{field})*(?:[\r\n]|$)".replace("D", re.escape(self.delimiter))

    def _matches_rows(self, data: bytes, quoted_field: str) -> bool:
        """Return whether each field in `data` that starts with a quote matches the pattern `quoted_field`."""
        return pc.match_substring_regex(pa.array([data]), f"^(?:{self._make_row_pattern(quoted_field)})*$")[0].as_py()

    def _compile_field(self, pattern: str) -> re.Pattern[bytes]:
        """Return a pattern that matches `pattern` as a whole field. D stands for the delimiter."""
        return re.compile(rf"(?<![^D\r\n]){pattern}(?![^D\r\n])".replace("D", re.escape(self.delimiter)).encode())

    def _quote_fields(self, data: bytes, pattern: str, escape_pattern: bytes | None) -> bytes:
        """Replace each field that matches `pattern` by its group, quoted and with each escape sequence resolved."""

        def quote_field(match: re.Match[bytes]) -> bytes:
            text = match[1]
            if escape_pattern:
                text = re.sub(escape_pattern, lambda escape: escape[0][-1:], text)
            return b'"' + text.replace(b'"', b'""') + b'"'

        return self._compile_field(pattern).sub(quote_field, data)


def infer_dialect(lines: list[bytes], delimiter: str | None) -> tuple[Dialect, str]:
    """Return the dialect that gives most of `lines` the same field count, and its delimiter, or "" for one column.

    Only dialects with the `delimiter` are considered, unless it is None.
    """
    data = b"".join(lines)
    first_text, *texts = [line.decode().strip() for line in lines if line.strip()] or [""]
    if not delimiter and not re.search(f"[{DELIMITERS}]", first_text) and b"," in data and all(find_values(texts)):
        return Dialect(";"), ""  # as with 612,4 in a single column
    candidates = [Dialect(character) for character in delimiter or DELIMITERS if character.encode() in data]
    if delimiter in (None, " ") and b" " in data:
        candidates.append(Dialect("\t", is_aligned=True))
    for index, dialect in enumerate(list(candidates)):
        separators = r"\s" if dialect.is_aligned else re.escape(dialect.delimiter) + r"\r\n"
        quoted_field = rf"""(?<![^{separators}]) *(['"]).*?\1 *(?![^{separators}])""".encode()
        quotes = re.findall(quoted_field, data) if b"'" in data else []
        candidates[index] = replace(
            dialect,
            has_single_quotes=quotes.count(b"'") > 1 and b'"' not in quotes,
            may_have_bare_quotes=dialect.delimiter == "\t" and not re.match(rb'"[^"]*"\t', data),  # a quoted header
        )
        if f"\\{dialect.delimiter}".encode() in data:
            candidates.append(replace(candidates[index], has_single_quotes=False, has_escaped_delimiters=True))
    scores = {dialect: _score_dialect(dialect, lines) for dialect in candidates}
    best_dialect = max(scores, key=scores.__getitem__, default=None)
    if best_dialect and (scores[best_dialect][0] or delimiter):
        return best_dialect, best_dialect.delimiter
    return Dialect(delimiter or ","), delimiter or ""


def _score_dialect(dialect: Dialect, lines: list[bytes]) -> tuple[float, int]:
    """Return the fraction of the rows in `lines` that have the usual field count, or 0, and a number to break ties."""
    rows = [row for row in dialect.split_rows(lines)[0] if any(row)] or [[""]]
    width = max(infer_field_count(rows), 1)
    later_rows = rows[len(rows) // 2 :]
    fraction = sum(len(row) == width for row in rows) / len(rows)
    footer_length = sum(len(row) == 1 for row in later_rows[-2:]) if len(later_rows) > 3 else 0
    is_regular = all(len(row) == width for row in later_rows[: len(later_rows) - footer_length])
    values = find_values(later_rows[0][:100])
    if dialect.is_aligned:
        text = " ".join(later_rows[0])
        has_padding = all(b"  " in line or b'" ' in line for line in lines[len(lines) // 2 :] if line.strip())
        is_table = (has_padding and is_regular) or (fraction == 1 and (any(values) or width > 2))
        is_table |= is_regular and sum(values) > 2
        has_delimiter = any(cell[-1:] in ",;|" for cell in later_rows[0][:-1])
        is_one_value = matches_date_layout(text) or (is_temporal(text) and (fraction < 1 or width < 3))
        if width == 1 or not is_table or has_delimiter or is_one_value:
            return 0, 0
        return fraction, width if has_padding and 2 * sum(values) > len(values) else -1
    if len(rows[0]) == 1 and not (
        is_regular and width > 1 and (any(values) or width > 2 or dialect.delimiter in ",\t")
    ):
        return 0, 0  # the first row is the name of the only column, not a title
    has_names = fraction == 1 and not any(find_values(rows[0][:100]))
    return fraction if width > 1 else 1e-9, width if has_names else 0
