"""Restricts trees to the columns that they read, so that the other columns of a wide matrix need no level lookups."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hedgerow._jit.typing import Array, Records
from hedgerow._table.schema import Schema
from hedgerow._table.tables import Table
from hedgerow.tree._format import Tree

_MIN_UNUSED_CATEGORICAL_COUNT = 100  # fewer would not repay a copy of the trees


@dataclass(frozen=True)
class UsedColumns:
    """The columns that some trees read, and those trees with their columns renumbered."""

    indices: Array
    trees: list[Tree]
    schema: Schema  # of the used columns alone
    numeric_schema: Schema  # of all the columns, without their levels

    @classmethod
    def from_trees(cls, trees: list[Tree], schema: Schema) -> Self | None:
        """Return the used columns of `trees`, or None unless `schema` has many others, all with numeric levels."""
        specs = schema.column_specs
        if len(specs) < _MIN_UNUSED_CATEGORICAL_COUNT or not schema.describes_numeric_matrix:
            return None
        indices = np.unique(np.concatenate([tree.used_columns for tree in trees]))
        used_specs = {index: specs[column] for index, column in enumerate(indices.tolist()) if column in specs}
        if not len(indices) or len(specs) - len(used_specs) < _MIN_UNUSED_CATEGORICAL_COUNT:
            return None

        def renumber_columns(splits: Records) -> Records:
            splits = splits.copy()
            splits["column"] = indices.searchsorted(splits["column"])
            return splits

        trees = [
            replace(tree, splits=renumber_columns(tree.splits), surrogates=renumber_columns(tree.surrogates))
            for tree in trees
        ]
        return cls(indices, trees, Schema(len(indices), column_specs=used_specs), Schema(schema.n_columns))

    def encode(self, X: Any, model_name: str, n_jobs: int | None) -> Table | None:
        """Validate all of `X` and encode its used columns, or return None if it is not a numeric array."""
        if type(X) is not np.ndarray or X.dtype.kind not in "iuf":
            return None
        self.numeric_schema.encode(X, model_name, n_jobs)
        table, _ = self.schema.encode(X[:, self.indices], model_name, n_jobs)
        return table
