"""The entry point of SQL export."""

from collections.abc import Sequence
from typing import Any

from hedgerow._base.estimator import get_fitted_model
from hedgerow._jit.typing import Array
from hedgerow._utils.param_validation import require_one_of
from hedgerow._wrappers.adapter import to_estimator
from hedgerow.export._lowering import list_prediction_columns
from hedgerow.export._model import lower_whole_model
from hedgerow.export._sql_backend import SqlBackend
from hedgerow.export._sql_dialects import DIALECTS
from hedgerow.export._sql_query import SqlFragment, SqlQueryBuilder


def to_sql(model: Any, table: str | tuple[str, ...], dialect: str = "sqlite", *, keep: Sequence[str] = ()) -> str:
    """Return one SELECT that computes each row's ``prediction``, and a ``probability_…`` column for each class.

    Parameters
    ----------
    model : any hedgerow estimator except an SVM with a nonlinear kernel
        It may be inside scikit-learn's calibration, threshold, target transformation, voting or search estimators.
    table : str or tuple of str
        The table or view, which must have the model's columns. Give a qualified name as ``("schema", "table")``.
    dialect : {"sqlite", "duckdb", "postgresql", "spark"}
    keep : list of str
        Columns to copy to the result, such as a key. SQL does not guarantee the order of the rows.
    """
    estimator = to_estimator(model, "to_sql")
    fitted_model = get_fitted_model(estimator, "to_sql")
    qualified_name = (table,) if isinstance(table, str) else tuple(table)
    require_one_of(*DIALECTS).check(dialect, "dialect", "to_sql")
    if not qualified_name or not all(name and isinstance(name, str) for name in qualified_name):
        raise ValueError(f"table must be a name, or a tuple of names such as ('schema', 'table'), not {table!r}.")
    inputs = fitted_model.schema.inputs
    query = SqlQueryBuilder(DIALECTS[dialect], inputs, qualified_name)
    lowered = lower_whole_model(estimator, SqlBackend(query))

    kept_names = [keep] if isinstance(keep, str) else keep
    outputs = [(name, query.copy_column(name)) for name in kept_names]
    for name, expression, labels in list_prediction_columns(fitted_model, lowered):
        outputs.append((name, expression.code if labels is None else _decode_labels(query, expression.code, labels)))
    is_multilabel = len(lowered.predictions) > 1
    for index, probability in enumerate(lowered.probabilities):
        suffix = index if is_multilabel else fitted_model.classes[0][index]
        outputs.append((f"probability_{suffix}", probability.code))

    distinct_names = {name.encode()[: query.dialect.max_identifier_bytes] for name, _ in outputs}
    if len(distinct_names) < len(outputs):
        raise ValueError("Two result columns would have the same name. Change keep, or shorten the class labels.")
    return query.format_query(outputs)


def _decode_labels(query: SqlQueryBuilder, class_index: SqlFragment, labels: Array) -> SqlFragment:
    """Return an expression for the item of `labels` at `class_index`."""
    reference = query.materialize(class_index)
    when_clauses = "".join(
        f" WHEN {index} THEN {query.dialect.format_literal(label)}" for index, label in enumerate(labels)
    )
    return SqlFragment(f"CASE {reference.text}{when_clauses} END", reference.dependencies)
