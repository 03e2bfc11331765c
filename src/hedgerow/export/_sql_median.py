"""Each row's weighted median of n expressions, in O(n) characters of SQL and O(n log n) operations."""

from hedgerow._jit.typing import Floats
from hedgerow.export._sql_dialects import format_array
from hedgerow.export._sql_query import SqlFragment, SqlQueryBuilder, collect_dependencies

# A sum of trees nests this deep. With the subquery around it, that is within the stack of SQLite's parser.
_MAX_VALUE_NESTING = 8
_SUBQUERY_NESTING = 3


def build_weighted_median(
    query: SqlQueryBuilder, values: list[SqlFragment], weights: Floats, min_weight: float
) -> SqlFragment:
    """Return the smallest of `values` at which the cumulative sum of `weights` reaches `min_weight`."""
    # Inlined values are not columns, so the engines' limit on a SELECT's columns does not bound their number.
    values = [query.inline_column(value, _MAX_VALUE_NESTING) for value in values]
    build_median = _build_window_subquery
    if query.dialect.has_list_functions:
        build_median = _build_binary_search
    elif query.dialect.has_lambda_functions:
        build_median = _build_array_fold
    weight_literals = list(map(query.dialect.format_float, weights.tolist()))
    return build_median(query, values, weight_literals, query.dialect.format_float(min_weight))


def _build_window_subquery(
    query: SqlQueryBuilder, values: list[SqlFragment], weights: list[str], min_weight: str
) -> SqlFragment:
    """Sort `values` in a correlated subquery, and accumulate `weights` with a window function."""
    table = query.dialect.format_table([value.text for value in values], weights)
    text = (
        f"(WITH members(prediction, weight) AS ({table})\n"
        "    SELECT MIN(prediction) FROM (\n"
        "      SELECT prediction,\n"
        "        SUM(weight) OVER (ORDER BY prediction ROWS UNBOUNDED PRECEDING) AS cumulative_weight\n"
        "      FROM members\n"
        f"    ) AS sorted_members WHERE cumulative_weight >= {min_weight})"
    )
    return query.materialize(SqlFragment(text, collect_dependencies(values), _MAX_VALUE_NESTING + _SUBQUERY_NESTING))


def _build_array_fold(
    query: SqlQueryBuilder, values: list[SqlFragment], weights: list[str], min_weight: str
) -> SqlFragment:
    """Sort `values` as an array, and fold it into the last prediction that was read and the sum of `weights` so far."""
    members = ",\n    ".join(
        f"named_struct('prediction', {value.text}, 'weight', {weight})"
        for value, weight in zip(values, weights, strict=True)
    )
    text = (
        f"aggregate(sort_array(array({members})),\n"
        "    named_struct('prediction', CAST(NULL AS DOUBLE), 'weight', 0D),\n"
        f"    (prefix, member) -> IF(prefix.weight >= {min_weight}, prefix,\n"
        "      named_struct('prediction', member.prediction, 'weight', prefix.weight + member.weight))).prediction"
    )
    return query.materialize(SqlFragment(text, collect_dependencies(values), _MAX_VALUE_NESTING + _SUBQUERY_NESTING))


def _build_binary_search(
    query: SqlQueryBuilder, values: list[SqlFragment], weights: list[str], min_weight: str
) -> SqlFragment:
    """Sort `values` as a list, and find the longest prefix whose `weights` sum to less than `min_weight`.

    DuckDB would turn a correlated subquery into a join that copies every input column for each of `values`.
    """
    value_list = SqlFragment(format_array([value.text for value in values]), collect_dependencies(values))
    predictions = query.materialize(value_list)
    sort_template = f"list_select({format_array(weights)}, list_grade_up({{}}))"
    sorted_weights = query.materialize(query.fill_template(sort_template, predictions))
    prefix_length = SqlFragment("0")
    for bit in reversed(range((len(values) - 1).bit_length())):
        # A slice past the end is the whole list, whose sum is at least min_weight.
        candidate_length = f"{{1}} + {1 << bit}"
        is_below = f"list_sum({{0}}[1 : {candidate_length}]) < {min_weight}"
        template = f"CASE WHEN {is_below} THEN {candidate_length} ELSE {{1}} END"
        prefix_length = query.materialize(query.fill_template(template, sorted_weights, prefix_length))
    return query.fill_template("list_sort({})[{} + 1]", predictions, prefix_length)
