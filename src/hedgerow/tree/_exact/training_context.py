"""The inputs of the exact tree builder, which all the trees of one fit share."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hedgerow._jit.typing import Array, Floats
from hedgerow._table.ranks import Ranks
from hedgerow._table.schema import Schema
from hedgerow._table.targets import Labels, get_outputs
from hedgerow.tree._format import RaggedArray

MAX_CLASS_LEVEL_PRODUCT = 2**31


@dataclass(frozen=True, kw_only=True)
class BuilderParams:
    """An estimator's growth parameters, with sizes resolved to counts of rows and columns."""

    criterion: str
    max_features: int  # the number of columns to evaluate at each node
    shuffles_columns: bool = False  # whether the columns are drawn in random order
    uses_random_splits: bool = False  # whether each column gets one random cut, as in extremely randomized trees
    max_depth: int
    max_leaf_nodes: int = 0  # 0 for no limit
    min_samples_split: int
    min_samples_leaf: int
    min_weight_fraction: float = 0.0  # a fraction of the root's weight
    min_impurity_decrease: float = 0.0  # per unit of the root's weight
    monotonic_cst: Array  # -1, 0 or 1 for each column
    uses_surrogates: bool = False
    max_surrogates: int = 0  # the limit for each split


@dataclass(frozen=True)
class TrainingContext:
    """The ranked table, the target and the parameters of one fit."""

    ranks: Ranks
    schema: Schema
    target: Labels | Floats
    params: BuilderParams
    orderings: RaggedArray = field(default_factory=RaggedArray)
    ordered_columns: list[int] = field(default_factory=list)  # the categorical columns that are split by `orderings`

    def __post_init__(self) -> None:
        """Reject a column for which one node's search, which scans every level for every class, is infeasible."""
        column = int(self.schema.n_levels.argmax())
        n_levels = int(self.schema.n_levels[column])
        if self.value_width * n_levels > MAX_CLASS_LEVEL_PRODUCT:
            raise ValueError(
                f"y has {self.value_width:,} classes or outputs and {self.schema.format_column_title(column)} has "
                f"{n_levels:,} levels, which are too many to search: the limit on their product is "
                f"{MAX_CLASS_LEVEL_PRODUCT:,}. Drop the column, or merge rare levels or classes."
            )

    @cached_property
    def value_width(self) -> int:
        """The number of classes of all the outputs, or in regression the number of outputs."""
        return sum(map(len, self.target.classes)) if isinstance(self.target, Labels) else len(self.target)

    @cached_property
    def n_rows(self) -> int:
        return get_outputs(self.target).shape[1]

    @cached_property
    def max_entries(self) -> int:
        """The capacity for one column's entries at a node. A sparse column adds one entry for each accumulator."""
        return self.n_rows + self.value_width + 2

    @property
    def estimated_work(self) -> float:
        """An estimate of the time to grow one tree, in nanoseconds."""
        depth = min(self.params.max_depth, 1.5 * np.log2(self.n_rows + 1))
        criterion_factor = 20 if self.params.criterion == "absolute_error" else 1
        return 4 * self.n_rows * depth * (self.params.max_features + 2) * criterion_factor
