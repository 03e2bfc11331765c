"""Sums of points over the terms that occur in a text. Several sums share one search."""

from collections.abc import Sequence

from hedgerow._jit.typing import Int64s
from hedgerow.export._sql_query import SqlFragment, SqlQueryBuilder


def build_term_sums(
    query: SqlQueryBuilder, input_index: int, terms: Sequence[str], points: Int64s
) -> list[SqlFragment]:
    """Return, for each row of `points`, the sum of its items whose `terms` occur in the text input `input_index`."""
    build_sums = _build_lambda_sums if query.dialect.has_lambda_functions else _build_subquery_sums
    return build_sums(query, query.read_normalized_text(input_index), terms, points)


def _build_lambda_sums(
    query: SqlQueryBuilder, text: SqlFragment, terms: Sequence[str], points: Int64s
) -> list[SqlFragment]:
    """List the indices of the `terms` in `text`, and then sum each row of `points` at those indices."""
    dialect = query.dialect
    term_array = "array(" + ",\n    ".join(map(dialect.format_string, terms)) + ")"
    search = f"filter(sequence(0, {len(terms) - 1}), i -> contains(normalized, {term_array}[i]))"
    # Spark would inline `text` into the inner function, and normalize it again for each term. `transform` binds it.
    indices = SqlFragment(f"transform(array({text.text}), normalized -> {search})[0]", text.dependencies)
    indices = query.materialize(indices)
    additions = [f"(total, i) -> total + {dialect.look_up_integer(row, 'i')}" for row in points.tolist()]
    return [query.fill_template(f"CAST(aggregate({{}}, 0L, {addition}) AS DOUBLE)", indices) for addition in additions]


def _build_subquery_sums(
    query: SqlQueryBuilder, text: SqlFragment, terms: Sequence[str], points: Int64s
) -> list[SqlFragment]:
    """Sum `points` in a correlated subquery, over a table of the `terms` that it filters by `text`."""
    dialect = query.dialect
    names = [f"points{index}" for index in range(len(points))]
    table = dialect.format_table(list(map(dialect.format_string, terms)), *points.astype(str).tolist())
    sums = dialect.pack_integers([f"COALESCE(SUM({name}), 0)" for name in names])
    subquery = (
        f"(WITH terms(term, {', '.join(names)}) AS ({table})\n"
        f"    SELECT {sums} FROM terms WHERE {dialect.position_function}({text.text}, term) > 0)"
    )
    packed_sums = query.materialize(SqlFragment(subquery, text.dependencies))
    return [query.fill_template(dialect.unpack_integer("{}", index), packed_sums) for index in range(len(points))]
