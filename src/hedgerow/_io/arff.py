"""Reads Weka's ARFF format. A nominal attribute keeps its declared levels, in their order."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from hedgerow._io.date_parser import parse_dates
from hedgerow._io.errors import DataFileError
from hedgerow._io.formats import ColumnFormat
from hedgerow._io.options import check_column_count
from hedgerow._io.strings import ConversionError

_BATCH_VALUE_COUNT = 2**19
# As in Weka, any run of commas and whitespace separates two tokens, and % starts a comment.
_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|%.*|[{}]|[^\s,{}]+""")
_SPECIAL_CHARACTER = re.compile(r"""[\s'"{%]""")
_CHARACTER_BY_ESCAPE = {"n": "\n", "r": "\r", "t": "\t"}
_CODE_BY_JAVA_PATTERN = {"yyyy": "%Y", "yy": "%y", "MMMM": "%b", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d"}
_CODE_BY_JAVA_PATTERN |= {"d": "%d", "HH": "%H", "hh": "%I", "mm": "%M", "ss": "%S", "SSS": "%f", "'": ""}


class ArffReader:
    """Reads the attributes from the first of `chunks`, and then the rows in batches."""

    def __init__(self, chunks: Iterator[bytes], file_name: str) -> None:
        self._file_name = file_name
        self._lines = enumerate((line for chunk in chunks for line in chunk.splitlines()), 1)
        self.column_names: list[str] = []
        self._types: list[str | list[str]] = []  # "numeric", "string", a date format, or the levels
        self._converters: list[Callable[[str], Any]] = []
        for line_number, line in self._lines:
            keyword, *tokens = _split_tokens(line.decode()) or ["@relation"]
            if keyword.lower() == "@data" and self.column_names:
                return
            if keyword.lower() != "@relation" and not (keyword.lower() == "@attribute" and self._add_attribute(tokens)):
                raise self._make_error(line_number, "is not a supported declaration")
        raise DataFileError(f"{file_name} cannot be read as ARFF: it has no @data line.")

    def _add_attribute(self, tokens: list[str]) -> bool:
        """Record the attribute whose name and type are `tokens`. Return whether the type is supported."""
        name, type_name, *arguments = *map(_unquote, tokens), *[""] * (2 - len(tokens))
        self.column_names.append(name)
        check_column_count(self._file_name, len(self.column_names))
        if type_name == "{" and "}" in tokens:
            levels = arguments[: tokens.index("}") - 2]
            self._types.append(levels)
            self._converters.append({level: code for code, level in enumerate(levels)}.__getitem__)
        elif type_name.lower() in ("string", "date"):
            java_format = arguments[0] if arguments else "yyyy-MM-dd'T'HH:mm:ss"
            date_format = re.sub(
                "|".join(_CODE_BY_JAVA_PATTERN), lambda code: _CODE_BY_JAVA_PATTERN[code[0]], java_format
            )
            self._types.append(date_format if type_name.lower() == "date" else "string")
            self._converters.append(str)
        elif re.match(r"(?i)(real|integer|numeric)\b", type_name):
            self._types.append("numeric")
            self._converters.append(float)
        return len(self._types) == len(self.column_names)

    def read_tables(self) -> Iterator[pa.Table]:
        rows = filter(None, itertools.starmap(self._parse_row, self._lines))
        for batch in itertools.batched(rows, _BATCH_VALUE_COUNT // len(self._types) + 1, strict=False):
            line_numbers, *columns = zip(*batch, strict=True)
            try:
                yield pa.table(list(map(_convert_column, columns, self._types, strict=True)), self.column_names)
            except ConversionError as error:
                raise self._make_error(line_numbers[error.index], "has an invalid date") from None

    def _parse_row(self, line_number: int, line: bytes) -> list[Any]:
        """Return `line_number` and the values in `line`, or nothing if it is blank or a comment."""
        text = line.decode().strip()
        tokens = text.split(",")
        if len(tokens) != len(self._types) or not text or _SPECIAL_CHARACTER.search(text):
            tokens = _split_tokens(text)
        if not tokens:
            return []
        try:
            if tokens[0] == "{" and tokens[-1] == "}":  # a sparse row omits zeros, and each attribute's first level
                row = [0 if kind == "numeric" or isinstance(kind, list) else None for kind in self._types]
                for index, token in zip(map(int, tokens[1:-1:2]), tokens[2:-1:2], strict=True):
                    row[index] = None if token == "?" else self._converters[index](_unquote(token))
                return [line_number, *row]
            pairs = zip(self._converters, tokens, strict=True)
            return [
                line_number,
                *(None if token in ("?", "") else convert(_unquote(token)) for convert, token in pairs),
            ]
        except (ValueError, LookupError) as error:
            raise self._make_error(
                line_number, f"does not fit the {len(self._types)} attributes: {text[:60]!r}"
            ) from error

    def _make_error(self, line_number: int, problem: str) -> DataFileError:
        return DataFileError(f"{self._file_name} cannot be read as ARFF: line {line_number} {problem}.")


def _split_tokens(line: str) -> list[str]:
    return [token for token in _TOKEN.findall(line) if token[0] != "%"]


def _unquote(token: str) -> str:
    if token[0] not in "'\"":
        return token
    return re.sub(r"\\(.)", lambda match: _CHARACTER_BY_ESCAPE.get(match[1], match[1]), token[1:-1])


def _convert_column(values: Sequence[object], attribute_type: str | list[str]) -> pa.Array:
    """Return `values` as an Arrow array. A nominal `attribute_type` is a list of levels, which `values` index."""
    if isinstance(attribute_type, list):
        return pa.DictionaryArray.from_arrays(pa.array(values, pa.int32()), pa.array(attribute_type, pa.string()))
    if attribute_type in ("numeric", "string"):
        return pa.array(values, pa.float64() if attribute_type == "numeric" else pa.string())
    return parse_dates(pa.array(values, pa.string()), [attribute_type], ColumnFormat())[0]
