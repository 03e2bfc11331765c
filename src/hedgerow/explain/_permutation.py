"""Permutation feature importance, for any estimator."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_random_state

from hedgerow._base.estimator import Estimator
from hedgerow._base.scoring import convert_labels
from hedgerow._boosting.ranker import GradientBoostingRanker
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.containers import open_features, permute_column
from hedgerow._table.schema import Schema
from hedgerow._table.summary import Summary
from hedgerow._utils.param_validation import require_integer


def importances(
    model: BaseEstimator,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    groups: Any = None,
    scoring: str | Callable[..., float] | None = None,
    n_repeats: int = 5,
    columns: Iterable[str | int] | None = None,
    random_state: int | np.random.RandomState | None = 0,
) -> Summary:
    """Compute the permutation feature importance: the decrease in score when one column's values are shuffled.

    Use a validation or test set. On the training set, noise that the model has memorized appears important.

    Parameters
    ----------
    model : any fitted estimator or pipeline
    X, y, sample_weight
        The rows to score.
    groups : array of shape (n_rows,), optional
        The query of each row, which a ranker needs. It is passed to the scorer.
    scoring : str or callable, optional
        As in scikit-learn. The default is the model's `score` method, such as accuracy, R2 or NDCG.
    n_repeats : int
        The number of permutations of each column.
    columns : list of names or indices, optional
        The default is every column that the model was fitted on, except for an exposure or an offset.
    random_state : int, RandomState or None
        The seed of the permutations.

    Returns
    -------
    Summary
        For each ``column``, the mean decrease as its ``importance``, and the ``standard_error`` of that mean over the
        permutations.
    """
    require_integer(2).check(n_repeats, "n_repeats", "importances")
    check_index_alignment(X, y=y, sample_weight=sample_weight, groups=groups)
    features, names = open_features(X)
    n_rows, n_columns = features.shape
    if isinstance(model, GradientBoostingRanker) and (groups is None or isinstance(scoring, str)):
        raise ValueError(
            "A ranker is scored within each query. Pass groups, and no scoring or a function that takes it."
        )
    from sklearn.metrics import check_scoring  # slow to import

    scorer = check_scoring(model, scoring)
    if y is not None and is_classifier(model):
        y = convert_labels(y, n_rows)
    input_schema = Schema(n_columns, None if names is None else tuple(map(str, names)))

    arguments = {"sample_weight": sample_weight, "groups": groups}
    score_params = {name: value for name, value in arguments.items() if value is not None}
    baseline_score = scorer(model, X, y, **score_params)
    column_indices = _select_columns(model, input_schema, columns)  # the scorer has checked the columns of X
    rng = check_random_state(random_state)
    decreases = np.empty((n_repeats, len(column_indices)))
    for repeat in range(n_repeats):
        permutation = rng.permutation(n_rows)
        for index, column in enumerate(column_indices):
            permuted_score = scorer(model, permute_column(X, int(column), permutation), y, **score_params)
            decreases[repeat, index] = baseline_score - permuted_score
    return Summary(
        column=input_schema.labels[np.array(column_indices, np.intp)],
        importance=decreases.mean(axis=0),
        standard_error=decreases.std(axis=0, ddof=1) / np.sqrt(n_repeats),
    )


def _select_columns(model: BaseEstimator, input_schema: Schema, columns: Iterable[str | int] | None) -> list[int]:
    """Return the ascending indices of `columns` in `input_schema`: by default, of all the features of `model`."""
    model_columns = list(range(input_schema.n_columns))
    offset_indices = set()
    if isinstance(model, Estimator):
        schema = model._model.schema
        if schema.names is not None and input_schema.names is not None:
            index_by_name = {name: index for index, name in enumerate(input_schema.names)}
            model_columns = [index_by_name[name] for name in schema.names]
        offset_indices = {model_columns[index] for index in schema.offset_indices}
    if columns is None:
        return sorted(set(model_columns) - offset_indices)
    indices = input_schema.find_indices(columns, "columns")
    if selected_offsets := indices & offset_indices:
        label = input_schema.labels[min(selected_offsets)]
        raise ValueError(f"columns names {label!r}, which is the model's exposure or offset, and not a feature.")
    return sorted(indices)
