"""Builds one SELECT in stages, so that no expression is evaluated twice or exceeds an engine's depth limit.

Each stage is a materialized common table expression. A computed column belongs to the first stage that follows those of
all the columns that it reads.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from hedgerow._table.column_reader import TEMPORAL_KINDS
from hedgerow._table.schema import ColumnSpec, Schema
from hedgerow.export._ir import has_large_integer_levels
from hedgerow.export._sql_dialects import SqlDialect

# SQLite and DuckDB reject an expression of depth 1,000, and SQLite's parser about 15 nested CASE expressions.
_MAX_TERMS_PER_STAGE = 200
_MAX_OPERAND_NESTING = 4
# The time of DuckDB's optimizer is proportional to a sum's length in characters times its number of terms.
_TARGET_STAGE_LENGTH = 100_000
_TARGET_STAGE_COUNT = 100
# Spark would merge the stages of a long sum into one expression, whose depth overflows its stack. A fold is flat.
_MAX_TERMS_WITHOUT_FOLD = 16
_MAX_COLUMN_COUNT = 1600  # PostgreSQL allows 1,664 columns in a SELECT, and SQLite 2,000


@dataclass(frozen=True)
class SqlFragment:
    """An SQL expression that can be an operand without further parentheses."""

    text: str
    dependencies: frozenset[str] = frozenset()  # the names of the computed columns that it reads
    nesting: int = 0


def collect_dependencies(fragments: Iterable[SqlFragment]) -> frozenset[str]:
    """Return the names of the computed columns that any of `fragments` reads."""
    return frozenset().union(*(fragment.dependencies for fragment in fragments))


class _ComputedColumn(NamedTuple):
    stage: int
    definition: SqlFragment


class SqlQueryBuilder:
    """Accumulates the computed columns of a query on `table`, a qualified name, which has the columns of `schema`."""

    def __init__(self, dialect: SqlDialect, schema: Schema, table: tuple[str, ...]) -> None:
        column_names = [name.casefold() for name in schema.labels]
        if dialect.is_case_insensitive and len(set(column_names)) < schema.n_columns:
            raise ValueError(
                "Two column names differ only in case, which this SQL dialect ignores. Rename one of them."
            )
        self.dialect = dialect
        self._schema = schema
        self._table = table
        reserved_names = [*column_names, *(name.casefold() for name in table)]
        self._prefix = "h_"  # of every generated name
        while any(name.startswith(self._prefix) for name in reserved_names):
            self._prefix += "_"
        self._columns: dict[str, _ComputedColumn] = {}
        self._references_by_text: dict[str, SqlFragment] = {}
        self._input_references: dict[tuple[int, ColumnSpec], SqlFragment] = {}
        self._code_references: dict[tuple[int, ColumnSpec], SqlFragment] = {}
        self._derived_inputs: dict[int, tuple[SqlFragment, tuple[int, ...]]] = {}  # each one's reference and keys

    def _define_column(self, definition: SqlFragment, name: str | None = None) -> SqlFragment:
        """Add a computed column, with a generated name unless `name` is given, and return a reference to it."""
        name = name or f"{self._prefix}{len(self._columns)}"
        stage = 1 + max((self._columns[dependency].stage for dependency in definition.dependencies), default=-1)
        self._columns[name] = _ComputedColumn(stage, definition)
        return SqlFragment(name, frozenset([name]))

    def materialize(self, fragment: SqlFragment) -> SqlFragment:
        """Return a reference to a computed column that holds `fragment`."""
        if fragment.text in self._columns:
            return fragment
        if fragment.text not in self._references_by_text:
            self._references_by_text[fragment.text] = self._define_column(fragment)
        return self._references_by_text[fragment.text]

    def inline_column(self, reference: SqlFragment, max_nesting: int) -> SqlFragment:
        """Return the definition of `reference` if it nests at most `max_nesting` deep, or else `reference`."""
        definition = self._columns[reference.text].definition if reference.text in self._columns else reference
        return definition if definition.nesting <= max_nesting else reference

    def _qualify_column(self, name: str) -> str:
        # Without the table alias, SQLite would read the quoted name of a nonexistent column as a string.
        return f"t.{self.dialect.quote_identifier(name)}"

    def copy_column(self, name: str) -> SqlFragment:
        """Return a reference to the unconverted column `name` of the table."""
        return self._define_column(SqlFragment(self._qualify_column(name)))

    def add_input(self, value: SqlFragment, keys: tuple[int, ...]) -> int:
        """Make `value` a further input, and return its index. If there are `keys`, they stand for its levels."""
        value = self.materialize(value)
        if keys:
            text = f"CASE WHEN {value.text} IN ({', '.join(map(str, keys))}) THEN {value.text} END"
            value = self.materialize(SqlFragment(text, value.dependencies))
        input_index = self._schema.n_columns + len(self._derived_inputs)
        self._derived_inputs[input_index] = value, keys
        return input_index

    def get_levels(self, input_index: int, column: ColumnSpec) -> tuple[object, ...]:
        """Return the value of the input `input_index` at each level of `column`."""
        return self._derived_inputs[input_index][1] if input_index in self._derived_inputs else column.levels

    def read_normalized_text(self, input_index: int) -> SqlFragment:
        """Return a reference to the input `input_index` in the form in which terms are searched for."""
        text = self.dialect.read_text(self._qualify_column(self._schema.labels[input_index]))
        return self.materialize(SqlFragment(self.dialect.normalize_text(text)))

    def read_input(self, input_index: int, column: ColumnSpec) -> SqlFragment:
        """Return a reference to the input `input_index` as a number, a level of `column`, or else NULL."""
        if input_index in self._derived_inputs:
            return self._derived_inputs[input_index][0]
        if (input_index, column) not in self._input_references:
            label = self._schema.labels[input_index]
            definition = SqlFragment(self._convert_input(self._qualify_column(label), column))
            name = self.dialect.quote_identifier(label)
            # SQLite renames a subquery's column "true" or "false", and then reads the quoted name as a string.
            is_reserved = name in self._columns or name.lower() in ('"true"', '"false"')
            self._input_references[input_index, column] = self._define_column(definition, None if is_reserved else name)
        return self._input_references[input_index, column]

    def _convert_input(self, source: str, column: ColumnSpec) -> str:
        """Return SQL that converts the input `source` to the type of `column`. An unseen level becomes NULL."""
        dialect = self.dialect
        if column.kind in TEMPORAL_KINDS:
            value = dialect.read_seconds(source, column.kind, bool(column.time_zone))
        elif column.content_description == "text":
            value = dialect.read_text(source)
        elif column.content_description == "booleans":
            value = dialect.read_boolean(source)
        elif not column.has_levels or any(isinstance(level, float) for level in column.levels):
            value = dialect.read_float(source)
        else:
            value = dialect.read_integer_level(source, has_large_integer_levels(column))
        if not column.has_levels:
            return value
        level_list = ", ".join(map(dialect.format_level, column.levels)) or "NULL"
        return f"CASE WHEN {value} IN ({level_list}) THEN {value} END"

    def map_levels(
        self, input_index: int, column: ColumnSpec, level_results: Iterable[str | None], default: str
    ) -> SqlFragment:
        """Return the item of `level_results` for the level of the input `input_index`, or `default` if it has none."""
        value = self.read_input(input_index, column)
        when_clauses = "".join(
            f" WHEN {self.dialect.format_level(level)} THEN {result}"
            for level, result in zip(self.get_levels(input_index, column), level_results, strict=True)
            if result is not None
        )
        text = f"CASE {value.text}{when_clauses} ELSE {default} END" if when_clauses else default
        return SqlFragment(text, value.dependencies, nesting=1)

    def read_level_code(self, input_index: int, column: ColumnSpec) -> SqlFragment:
        """Return a reference to the index of the level of `column` in the input `input_index`, or else NULL."""
        if (input_index, column) not in self._code_references:
            codes = self.map_levels(input_index, column, map(str, range(len(column.levels))), "NULL")
            self._code_references[input_index, column] = self.materialize(codes)
        return self._code_references[input_index, column]

    def fill_template(self, template: str, *operands: SqlFragment) -> SqlFragment:
        """Substitute `operands` into the format string `template`. A deeply nested operand is materialized first."""
        shallow_operands = [
            self.materialize(operand) if operand.nesting >= _MAX_OPERAND_NESTING else operand for operand in operands
        ]
        return _combine_operands(template.format(*(operand.text for operand in shallow_operands)), shallow_operands)

    def build_sum(self, terms: list[SqlFragment]) -> SqlFragment:
        """Return the sum of `terms`, added from left to right. A long sum is a fold, or has several stages."""
        if self.dialect.has_lambda_functions and len(terms) > _MAX_TERMS_WITHOUT_FOLD:
            items = ",\n    ".join(term.text for term in terms[1:])
            return _combine_operands(
                f"aggregate(array({items}), {terms[0].text}, (total, term) -> total + term)", terms
            )
        terms_in_target_length = _TARGET_STAGE_LENGTH * len(terms) // sum(len(term.text) for term in terms)
        terms_per_stage = min(_MAX_TERMS_PER_STAGE, max(2, terms_in_target_length, len(terms) // _TARGET_STAGE_COUNT))
        partial_sum = terms[0]
        for start in range(1, len(terms), terms_per_stage):
            if start > 1:
                partial_sum = self.materialize(partial_sum)
            operands = [partial_sum, *terms[start : start + terms_per_stage]]
            text = "\n    + ".join(operand.text for operand in operands)
            partial_sum = _combine_operands(f"({text})", operands)
        return partial_sum

    def format_query(self, outputs: list[tuple[str, SqlFragment]]) -> str:
        """Return the query whose result has the named `outputs`. It omits the computed columns that none depends on."""
        live_columns = collect_dependencies(fragment for _, fragment in outputs)
        last_stage = max((self._columns[name].stage for name in live_columns), default=0)
        definition_order = {name: index for index, name in enumerate(self._columns)}
        output_items = [f"{fragment.text} AS {self.dialect.quote_identifier(name)}" for name, fragment in outputs]
        final_select = self._format_select(output_items, last_stage)

        # Going backward, each stage selects the columns that later stages read.
        stage_texts = []
        for stage in range(last_stage, -1, -1):
            names = sorted(live_columns, key=definition_order.__getitem__)
            definitions = {name: self._columns[name].definition for name in names if self._columns[name].stage == stage}
            items = [f"{definitions[name].text} AS {name}" if name in definitions else name for name in names]
            select = self._format_select(items or [f"1 AS {self._prefix}row"], stage - 1)
            stage_texts.append(f"{self._prefix}stage{stage} AS {self.dialect.materialization_keyword}(\n{select}\n)")
            live_columns = live_columns.difference(definitions) | collect_dependencies(definitions.values())
        return "WITH " + ",\n".join(reversed(stage_texts)) + "\n" + final_select

    def _format_select(self, items: list[str], source_stage: int) -> str:
        """Return a SELECT of `items` from the stage `source_stage`, or from the table if that is -1."""
        if len(items) > _MAX_COLUMN_COUNT:
            raise ValueError(
                f"The query would select {len(items):,} columns at once, and SQL engines allow about "
                f"{_MAX_COLUMN_COUNT:,}. Use fewer columns, classes or ensemble members, or use to_onnx."
            )
        if source_stage >= 0:
            source = f"{self._prefix}stage{source_stage}"
        else:
            source = ".".join(map(self.dialect.quote_identifier, self._table)) + " AS t"
        return "SELECT\n  " + ",\n  ".join(items) + f"\nFROM {source}"


def _combine_operands(text: str, operands: list[SqlFragment]) -> SqlFragment:
    """Return the fragment `text`, which contains `operands` one level deep."""
    return SqlFragment(text, collect_dependencies(operands), 1 + max(operand.nesting for operand in operands))
