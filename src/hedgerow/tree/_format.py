"""The fitted tree: flat arrays that are independent of the algorithm that built them.

Nodes are indexed in preorder, so a node's first child follows it and no child pointers are stored. The i-th internal
node has the record ``splits[i]``, and the i-th leaf has ``leaves[i]``. The statistics of an internal node follow from
those of its leaves, and `_nodes.Nodes` computes them. `_predict.split_predicate` evaluates the splits.

The field names of the dtypes in this module are part of the model file format.
"""

import bisect
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hedgerow._jit.typing import Array, Bools, Floats, Int32s, Int64s, Records

# The values of a split's `kind`, with the branch that a non-missing value takes. A category's value is its level code.
THRESHOLD = 0  # branch 0 if value <= threshold, otherwise branch 1
LEVEL_SET = 1  # branch `missing` mod 2, unless the level is in ``level_sets[operand]``
LEVEL_ORDER = 2  # branch 0 if the level's rank in ``orderings[operand]`` is <= threshold, otherwise branch 1
MULTIWAY = 3  # the branch whose index is the level code; there are `operand` branches

# The values of a split's `missing`: the branch that a missing value or an unseen level takes.
FIRST_BRANCH = 0
LAST_BRANCH = 1
NO_BRANCH = 2  # the row stops at this node, as in ID3
EVERY_BRANCH = 3  # each branch takes a fraction of the row, proportional to its training weight, as in C4.5

SPLIT = np.dtype(
    [
        ("threshold", "<f8"),
        ("gain", "<f8"),  # the node's cost minus the sum of its children's costs
        ("column", "<i4"),
        ("operand", "<i4"),
        ("kind", "u1"),
        ("missing", "u1"),
    ]
)
LEAF = np.dtype(
    [
        ("weight", "<f8"),
        ("cost", "<f8"),  # weight times impurity
        ("n_rows", "<i4"),
        ("value", "<i4"),  # a row index of `Tree.values`, or ~k for a pure leaf of class k
    ]
)
# If a split cannot route a row, its surrogates are tried in order, and only then does its `missing` apply. A LEVEL_SET
# that has surrogates or is one routes only the levels in the sets `operand` and `operand` + 1.
SURROGATE = np.dtype(
    [
        ("threshold", "<f8"),
        ("agreement", "<f8"),  # the fraction of the weight that it routes as the primary split does
        ("adjusted", "<f8"),  # the fraction of the majority rule's errors that it avoids
        ("split", "<i4"),  # the index of the primary split
        ("column", "<i4"),
        ("operand", "<i4"),
        ("kind", "u1"),
        ("branch", "u1"),  # the branch of values <= threshold, or of the levels in the set `operand` + 1
    ]
)
SPLIT_SCORE = np.dtype(
    [
        ("improvement", "<f8"),  # the decrease in cost on the rows in which the split's column is not missing
        ("score", "<f8"),  # the criterion by which the builder selected the split
    ]
)
_NO_SURROGATES = np.zeros(0, SURROGATE)
_NO_SPLIT_SCORES = np.zeros(0, SPLIT_SCORE)


@dataclass(frozen=True, eq=False)
class RaggedArray:
    """Concatenated lists of integers. List i is ``items[starts[i]:starts[i + 1]]``."""

    starts: Int64s = field(default_factory=lambda: np.zeros(1, np.int64))
    items: Int32s = field(default_factory=lambda: np.zeros(0, np.int32))

    @classmethod
    def from_lists(cls, lists: list[Array]) -> RaggedArray:
        starts = np.cumsum([0, *map(len, lists)], dtype=np.int64)
        return cls(starts, np.concatenate([np.zeros(0, np.int32), *lists], dtype=np.int32))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: int) -> Int32s:
        return self.items[self.starts[index] : self.starts[index + 1]]


@dataclass(frozen=True, eq=False)
class Tree:
    """One fitted decision tree, of any learner."""

    is_split: Bools  # (n_nodes,), in preorder
    splits: Records  # SPLIT
    leaves: Records  # LEAF
    # A row holds one value for each output or, in classification, the concatenated class probabilities of the outputs.
    values: Floats
    # One row for each split. It is empty if an internal node's value is the weighted mean of its leaves' values.
    split_values: Floats
    level_sets: RaggedArray  # each holds level codes in ascending order
    # All the trees of a model share these. Item 0 of an ordering is 0, and item code + 1 is the level's 1-based rank.
    orderings: RaggedArray
    surrogates: Records = field(default_factory=lambda: _NO_SURROGATES)  # SURROGATE, sorted by `split`
    # One SPLIT_SCORE for each split. It is empty if both of its fields would equal the split's gain.
    split_scores: Records = field(default_factory=lambda: _NO_SPLIT_SCORES)

    @property
    def used_columns(self) -> Array:
        """The sorted indices of the columns that a split or a surrogate reads."""
        return np.union1d(self.splits["column"], self.surrogates["column"])

    @property
    def selection_scores(self) -> Floats:
        """The value of the criterion that selected each split."""
        return self.split_scores["score"] if len(self.split_scores) else self.splits["gain"]

    @property
    def has_direct_routing(self) -> bool:
        """Whether every split sends every row down exactly one branch, using only the split's column."""
        return not len(self.surrogates) and not (self.splits["missing"] > LAST_BRANCH).any()

    @property
    def n_branches(self) -> Int32s:
        """The number of branches of each split."""
        return np.where(self.splits["kind"] == MULTIWAY, self.splits["operand"], 2).astype(np.int32)

    def get_surrogates(self, split_index: int) -> Records:
        """Return the surrogates of ``splits[split_index]``, best first."""
        split_indices = self.surrogates["split"]
        # np.searchsorted would copy the strided field on every call.
        start = bisect.bisect_left(split_indices, split_index)
        stop = bisect.bisect_right(split_indices, split_index)
        return self.surrogates[start:stop]

    def select_split_fields(self, is_kept: Bools) -> dict[str, Any]:
        """Return the per-split fields restricted to the splits that `is_kept` marks, as keywords for `replace`."""
        kept_indices = np.flatnonzero(is_kept)
        surrogates = self.surrogates[is_kept[self.surrogates["split"]]]
        surrogates["split"] = np.searchsorted(kept_indices, surrogates["split"])

        def take_kept(items: Array) -> Array:
            return items.take(kept_indices, axis=0) if len(items) else items

        return {
            "splits": take_kept(self.splits),
            "split_values": take_kept(self.split_values),
            "split_scores": take_kept(self.split_scores),
            "surrogates": surrogates,
        }

    def compute_leaf_values(self) -> Floats:
        """Return one row of values for each leaf. A pure leaf gets a one-hot row."""
        value_indices = self.leaves["value"]
        is_pure = value_indices < 0
        values = np.zeros((len(value_indices), self.values.shape[1]))
        values[~is_pure] = self.values[value_indices[~is_pure]]
        values[is_pure, ~value_indices[is_pure]] = 1.0
        return values

    def compute_column_gains(self, n_columns: int) -> Floats:
        """Return the total decrease in cost due to each of `n_columns` columns.

        A surrogate's column is credited with the gain of the primary split times the surrogate's adjusted agreement.
        """
        split_gains = self.split_scores["improvement"] if len(self.split_scores) else self.splits["gain"]
        column_gains = np.bincount(self.splits["column"], split_gains, n_columns).astype(np.float64)
        surrogates = self.surrogates
        if len(surrogates):
            surrogate_gains = surrogates["adjusted"] * split_gains[surrogates["split"]]
            column_gains += np.bincount(surrogates["column"], surrogate_gains, n_columns)
        return column_gains


def compute_impurity_importances(trees: list[Tree], n_columns: int) -> Floats:
    """Return the normalized gains of `n_columns` columns, averaged over those of `trees` that have any gain."""
    importances = np.zeros(n_columns)
    for tree in trees:
        gains = tree.compute_column_gains(n_columns)
        importances += gains / (gains.sum() or 1.0)
    return importances / (importances.sum() or 1.0)
