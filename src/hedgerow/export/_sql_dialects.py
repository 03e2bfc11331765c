"""The syntax of each SQL engine: literals, identifiers, and the conversion of an input column."""

import string
from abc import ABC, abstractmethod
from decimal import Decimal
from functools import lru_cache
from math import ulp

import numpy as np

from hedgerow._table.column_reader import ColumnKind
from hedgerow._table.term_matching import SEPARATORS

_PACKED_INTEGER_WIDTH = 20  # in characters, which is enough for any int64


class SqlDialect(ABC):
    """Standard SQL. In the `read_` methods, `column` is the SQL text that refers to an input column."""

    maximum_function = "GREATEST"
    position_function = "strpos"  # of a substring, from 1, or 0 if it is absent
    character_function = "chr"
    binary_collation = '"C"'
    max_identifier_bytes: int | None = None  # the engine truncates a longer identifier
    is_case_insensitive = True  # for quoted identifiers
    identifier_quote = '"'
    materialization_keyword = "MATERIALIZED "  # without it, an engine would inline a stage at every reference
    has_list_functions = False  # list_sort, list_grade_up, list_select and list_sum
    has_lambda_functions = False  # aggregate, filter and transform

    def quote_identifier(self, name: str) -> str:
        if not name:
            raise ValueError("A column has an empty name, which SQL does not allow. Rename it and refit.")
        _check_no_nul(name)
        quote = self.identifier_quote
        return quote + name.replace(quote, quote * 2) + quote

    def format_string(self, text: str) -> str:
        _check_no_nul(text)
        return "'" + text.replace("'", "''") + "'"

    def format_float(self, value: float) -> str:
        """Return `value` with an exponent, so that the engine parses it as a float and not as a decimal."""
        digits = repr(float(value))
        return digits if "e" in digits else digits + "e0"

    def format_literal(self, value: object) -> str:
        """Return `value` as a Boolean, integer or float literal if it is one, and otherwise as a string."""
        if isinstance(value, bool | np.bool_):
            return "TRUE" if value else "FALSE"
        if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
            return str(value)
        if isinstance(value, float | np.floating):
            return self.format_float(float(value))
        return self.format_string(str(value))

    def format_level(self, level: object) -> str:
        """Return the literal that equals a converted input column at `level`. Booleans are read as 0 or 1."""
        return self.format_literal(int(level) if isinstance(level, bool) else level)

    def format_floor(self, value: str) -> str:
        """Return the floor of the expression `value`, as a float64."""
        return f"floor({value})"

    def format_table(self, *columns: list[str]) -> str:
        """Return a query whose rows are the expressions in `columns`, which have equal lengths."""
        return "VALUES " + ",\n    ".join(f"({', '.join(row)})" for row in zip(*columns, strict=True))

    def look_up_integer(self, values: list[int], index: str) -> str:
        """Return the item of the non-negative `values` at the expression `index`, which counts from 0, or is NULL."""
        return f"(ARRAY[{','.join(map(str, values))}])[{index} + 1]"

    def pack_integers(self, items: list[str]) -> str:
        """Return one value that holds the integer expressions `items`, as a scalar subquery has only one column."""
        return format_array(items)

    def unpack_integer(self, packed: str, index: int) -> str:
        """Return as a float64 the item `index` of `packed`, which is a result of `pack_integers`."""
        return f"CAST({packed}[{index + 1}] AS DOUBLE PRECISION)"

    def read_float(self, column: str) -> str:
        """Return `column` as a float64, or NULL if it is NaN."""
        return f"NULLIF(CAST({column} AS DOUBLE PRECISION), CAST('NaN' AS DOUBLE PRECISION))"

    def read_boolean(self, column: str) -> str:
        """Return `column` as the float64 0 or 1."""
        return f"CAST(CAST({column} AS INTEGER) AS DOUBLE PRECISION)"

    def read_integer_level(self, column: str, is_large: bool) -> str:
        """Return `column`, which may be stored as text or floats, as a number. If `is_large`, a float64 is inexact."""
        return f"CAST({column} AS {'NUMERIC' if is_large else 'DOUBLE PRECISION'})"

    def read_text(self, column: str) -> str:
        """Return `column` as text with a binary collation. Its own collation might make two levels equal."""
        return f"(CAST({column} AS TEXT) COLLATE {self.binary_collation})"

    def normalize_text(self, text: str) -> str:
        """Return the SQL expression `text` normalized as in `term_matching.py`. NULL is like the empty text."""
        return f"(' ' || {self._translate_characters(f"COALESCE({text}, '')")} || ' ')"

    def _format_character(self, character: str) -> str:
        """Return `character` as a function call, which an editor's newline conversion cannot change."""
        return f"{self.character_function}({ord(character)})"

    def _translate_characters(self, text: str) -> str:
        """Return `text` with its ASCII letters in lower case, and with a space for each of SEPARATORS."""
        originals = " || ".join([self.format_string(string.ascii_uppercase), *map(self._format_character, SEPARATORS)])
        replacements = self.format_string(string.ascii_lowercase + " " * len(SEPARATORS))
        return f"translate({text}, {originals}, {replacements})"

    @abstractmethod
    def read_seconds(self, column: str, kind: ColumnKind, has_time_zone: bool) -> str:
        """Return a temporal `column` as integer seconds plus a fraction, which rounds as in `column_reader`."""


class SQLiteDialect(SqlDialect):
    maximum_function = "MAX"
    position_function = "instr"
    character_function = "char"
    binary_collation = "BINARY"

    def format_float(self, value: float) -> str:
        return _format_sqlite_float(float(value))

    def look_up_integer(self, values: list[int], index: str) -> str:
        width = len(str(max(values)))
        digits = "".join(str(value).zfill(width) for value in values)
        # In a BLOB, substr finds its offset without a scan.
        return f"CAST(substr(CAST('{digits}' AS BLOB), {index} * {width} + 1, {width}) AS INTEGER)"

    def pack_integers(self, items: list[str]) -> str:
        return " || ".join(f"printf('%{_PACKED_INTEGER_WIDTH}d', {item})" for item in items)  # SQLite has no arrays

    def unpack_integer(self, packed: str, index: int) -> str:
        return f"CAST(substr({packed}, {index * _PACKED_INTEGER_WIDTH + 1}, {_PACKED_INTEGER_WIDTH}) AS REAL)"

    def read_float(self, column: str) -> str:
        # A cast alone would turn text such as '' or 'NA' into 0.
        return f"CASE WHEN CAST({column} AS NUMERIC) = {column} THEN CAST({column} AS REAL) END"

    def read_integer_level(self, column: str, is_large: bool) -> str:
        return f"CASE WHEN CAST({column} AS NUMERIC) = {column} THEN CAST({column} AS NUMERIC) END"

    def _translate_characters(self, text: str) -> str:
        text = f"lower({text})"  # it changes only ASCII letters
        for separator in SEPARATORS:
            text = f"replace({text}, {self._format_character(separator)}, ' ')"
        return text

    def read_boolean(self, column: str) -> str:
        return f"CASE lower({column}) WHEN 'true' THEN 1.0 WHEN 'false' THEN 0.0 ELSE {self.read_float(column)} END"

    def read_seconds(self, column: str, kind: ColumnKind, has_time_zone: bool) -> str:
        if kind == "duration":
            return self.read_float(column)
        if kind == "time":
            column = f"('1970-01-01 ' || {column})"
        # Dates are ISO 8601 text. SQLite's date functions would round the fraction to the millisecond.
        seconds = f"strftime('%s', substr({column}, 1, 19) || ltrim(substr({column}, 20), '.0123456789'))"
        fraction = f"CASE substr({column}, 20, 1) WHEN '.' THEN CAST(substr({column}, 20) AS REAL) ELSE 0 END"
        return f"CAST({seconds} AS REAL) + {fraction}"


@lru_cache(2**16)
def _format_sqlite_float(value: float) -> str:
    """Return `value` with enough digits for SQLite, which can misparse a decimal nearly halfway between two floats."""
    is_safe = abs(Decimal(repr(value)) - Decimal(value)) < 0.4 * ulp(value)
    return repr(value) if is_safe or not value else f"{value:.17e}"


class DuckDBDialect(SqlDialect):
    has_list_functions = True

    def read_integer_level(self, column: str, is_large: bool) -> str:
        return f"TRY_CAST({column} AS {'HUGEINT' if is_large else 'DOUBLE'})"

    def read_seconds(self, column: str, kind: ColumnKind, has_time_zone: bool) -> str:
        sql_type = {"date": "TIMESTAMP", "duration": "INTERVAL", "time": "TIME"}[kind]
        if has_time_zone:
            sql_type = "TIMESTAMPTZ"
        microseconds = f"epoch_us(CAST({column} AS {sql_type}))"
        remainder = f"(({microseconds} % 1000000 + 1000000) % 1000000)"
        return f"CAST(({microseconds} - {remainder}) // 1000000 AS DOUBLE) + {remainder} / 1e6"


class PostgreSQLDialect(SqlDialect):
    max_identifier_bytes = 63
    is_case_insensitive = False

    def format_string(self, text: str) -> str:
        if "\\" not in text:
            return super().format_string(text)
        # An escape string has the same meaning whether or not standard_conforming_strings is on.
        return "E" + super().format_string(text.replace("\\", "\\\\"))

    def format_float(self, value: float) -> str:
        return f"{float(value)!r}::float8"

    def format_table(self, *columns: list[str]) -> str:
        """Unnest an array for each of `columns`. PostgreSQL would initialize a VALUES list again on every scan."""
        return "SELECT " + ", ".join(f"unnest({format_array(column)})" for column in columns)

    def read_seconds(self, column: str, kind: ColumnKind, has_time_zone: bool) -> str:
        exact_seconds = f"EXTRACT(EPOCH FROM {column})"
        return f"floor({exact_seconds})::float8 + ({exact_seconds} - floor({exact_seconds}))::float8"


class SparkDialect(SqlDialect):
    """Its casts give the same results whether or not ``spark.sql.ansi.enabled`` is set."""

    identifier_quote = "`"
    materialization_keyword = ""  # Spark has none, and does not inline a costly expression that is used twice
    has_lambda_functions = True

    def quote_identifier(self, name: str) -> str:
        if "${" in name:
            raise ValueError(
                f"Spark would substitute a variable for '${{' in the name {name!r}. Rename that column, class or table."
            )
        return super().quote_identifier(name)

    def format_string(self, text: str) -> str:
        """Write `text` in hexadecimal if it needs escapes, whose meaning depends on the session's settings.

        Spark also substitutes variables such as ``${env:HOME}``, even inside a literal.
        """
        if text.isprintable() and not any(special in text for special in ("'", "\\", "${")):
            return f"'{text}'"
        return f"CAST(X'{text.encode().hex()}' AS STRING)"

    def format_float(self, value: float) -> str:
        return f"{float(value)!r}D"

    def format_floor(self, value: str) -> str:
        return f"CAST(floor({value}) AS DOUBLE)"  # Spark's floor is a BIGINT

    def look_up_integer(self, values: list[int], index: str) -> str:
        # Spark takes an item of an array with no NULL to be non-null, even if the index is NULL.
        return f"CASE WHEN {index} IS NOT NULL THEN array({','.join(map(str, values))})[{index}] END"

    def read_float(self, column: str) -> str:
        # Adding 0 turns -0.0 into 0.0. The hash set of a long IN list may distinguish them.
        return f"(nanvl(TRY_CAST({column} AS DOUBLE), NULL) + 0D)"

    def read_boolean(self, column: str) -> str:
        return f"CAST(TRY_CAST({column} AS BOOLEAN) AS DOUBLE)"

    def read_integer_level(self, column: str, is_large: bool) -> str:
        return f"TRY_CAST({column} AS DECIMAL(38, 0))" if is_large else self.read_float(column)

    def read_text(self, column: str) -> str:
        return f"(CAST({column} AS STRING) COLLATE UTF8_BINARY)"

    def read_seconds(self, column: str, kind: ColumnKind, has_time_zone: bool) -> str:
        # A TIMESTAMP_NTZ is not shifted by the session's time zone, as a TIMESTAMP is.
        epoch = "TIMESTAMP_NTZ '1970-01-01 00:00:00'"
        if has_time_zone:
            exact_value = f"CAST(unix_micros(CAST({column} AS TIMESTAMP)) AS DECIMAL(20, 0)) * 0.000001BD"
        elif kind == "date":
            exact_value = f"CAST({column} AS TIMESTAMP_NTZ) - {epoch}"
        elif kind == "time":
            exact_value = f"CAST('1970-01-01 ' || CAST({column} AS STRING) AS TIMESTAMP_NTZ) - {epoch}"
        else:
            exact_value = f"CAST({column} AS INTERVAL DAY TO SECOND)"
        seconds = f"CAST({exact_value} AS DECIMAL(20, 6))"
        return f"CAST(floor({seconds}) AS DOUBLE) + CAST(pmod({seconds}, 1) AS DOUBLE)"


def format_array(items: list[str]) -> str:
    """Return an array constructor for the expressions in `items`, in the syntax of DuckDB and PostgreSQL."""
    return "ARRAY[" + ",\n    ".join(items) + "]"


def _check_no_nul(text: str) -> None:
    if "\0" in text:
        raise ValueError(f"SQL cannot represent the NUL character in {text!r}. Remove it and refit.")


DIALECTS: dict[str, SqlDialect] = {
    "sqlite": SQLiteDialect(),
    "duckdb": DuckDBDialect(),
    "postgresql": PostgreSQLDialect(),
    "postgres": PostgreSQLDialect(),
    "spark": SparkDialect(),
}
