"""Makes the folds of a comparison: at random, by group, or forward in time."""

import numpy as np

from hedgerow._jit.typing import Array
from hedgerow._table.dataset import Dataset
from hedgerow._table.folds import make_folds

type Folds = list[tuple[Array, Array]]


def make_splits(dataset: Dataset, fold_count: int, seed: int) -> tuple[Folds, str]:
    """Return the training and test rows of `fold_count` folds of `dataset`, and a description of them.

    The folds follow the constraints of `dataset`. Rows of zero weight are in no fold.
    """
    rows = np.flatnonzero(dataset.weights)
    constraints = dataset.constraints.take_rows(rows)
    if constraints.groups is not None:
        check_distinct_count(constraints.groups, fold_count, "groups")
        description = "that keep each group together"
    elif constraints.times is not None:
        check_distinct_count(constraints.times, fold_count + 1, "time")
        description = "that each predict later rows from earlier ones"
    elif len(rows) < fold_count:
        raise ValueError(f"{fold_count} folds require at least {fold_count} rows, but there are {len(rows)}.")
    else:
        description = "assigned at random"
    folds = make_folds(fold_count, dataset.y[rows], dataset.weights[rows], seed, constraints=constraints)
    return [(rows[training], rows[test]) for training, test in folds], f"{len(folds)} folds {description}"


def check_distinct_count(values: Array, min_count: int, name: str) -> None:
    """Reject `values`, of the argument `name`, if fewer than `min_count` are distinct."""
    count = len(np.unique(values))
    if count < min_count:
        advice = " Use fewer folds." if count > 1 else ""
        raise ValueError(f"The folds need {min_count} distinct values for the {name}, but there are {count}.{advice}")
