"""The interface between the splitters and a measure of impurity.

A criterion holds one node at a time. It scores a cut so that score - baseline is the decrease in cost (weight times
impurity), in units that suit the node. Weights and targets are rounded to about 50 bits of the node's totals and added
as integers, so sums are exact: they do not depend on the order of the rows, and one side's sum is exactly the total
minus the other side's.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hedgerow._jit.decorators import generic, inline, subroutine
from hedgerow._jit.intrinsics import select
from hedgerow._jit.simd import VECTOR_WIDTH, find_first_at_least
from hedgerow._jit.typing import Floats, Int32s
from hedgerow._table.targets import get_outputs
from hedgerow._utils.fixed_point import compute_fixed_point_scale, round_to_integer
from hedgerow.tree._exact.buckets import NodeKeys, densify_keys
from hedgerow.tree._exact.training_context import TrainingContext
from hedgerow.tree._format import FIRST_BRANCH, LAST_BRANCH

INVALID_SCORE = -np.inf  # the score of a cut that violates a constraint
SUM_BITS = 50  # the precision of a node's fixed-point sums
MAX_ENUMERATED_LEVELS = 12  # no criterion scores every subset of more levels than this
MAX_LEVEL_SUBSETS = 2 ** (MAX_ENUMERATED_LEVELS - 1)


@dataclass(slots=True, kw_only=True)
class NodeSummary:
    """The statistics of the current node, which `summarize_node` writes."""

    n_rows: int = 0
    weight: float = 0.0
    cost: float = 0.0  # weight times impurity
    is_pure: bool = False

    weight_scale: float = 1.0  # converts a weight to fixed point
    scaled_weight: float = 0.0
    min_scaled_weight: float = 0.0  # on each side of a cut

    cost_per_score: float = 1.0
    baseline_score: float = 0.0  # the score of a cut that has no gain
    max_score: float = 0.0  # no cut exceeds it; at most the score of a cut into two pure nodes
    tolerance: float = 0.0  # scores this close are tied

    n_level_orders: int = 1  # the number of sort orders in which to scan a categorical column's levels
    max_enumerated_levels: int = 0  # up to this many levels, every subset is scored instead


@dataclass(slots=True, kw_only=True)
class CutScores:
    """The results of `score_cuts` or `score_moves`, with one item for each cut of the current column."""

    scores: Floats
    left_weights: Floats  # scaled
    left_values: Floats  # this and `right_values` are written only if the criterion tracks values
    right_values: Floats

    @classmethod
    def allocate(cls, max_cuts: int) -> Self:
        size = max_cuts + VECTOR_WIDTH
        return cls(
            scores=np.empty(size), left_weights=np.empty(size), left_values=np.empty(size), right_values=np.empty(size)
        )


@dataclass(slots=True, kw_only=True)
class Criterion:
    """The base class of criteria. A subclass registers variants of this module's generic functions."""

    n_outputs: int
    value_width: int
    min_samples_leaf: int
    tracks_values: bool  # whether to compute each side's value at every cut, for monotonic constraints

    # The current tree.
    row_weights: Floats
    has_integer_weights: bool = False  # and their total is below 2^31
    min_leaf_weight: float = 0.0

    summary: NodeSummary
    cuts: CutScores

    @classmethod
    def allocate(cls, context: TrainingContext, max_levels: int) -> Self:
        """Allocate a criterion for `context`. No column that is split by level sets has more than `max_levels`."""
        raise NotImplementedError


def compute_max_buckets(context: TrainingContext, max_levels: int) -> int:
    """Return an upper bound on the number of buckets, or of subsets of levels, that one column can have at a node."""
    max_buckets = min(4 * context.max_entries + 16, max(context.ranks.max_rank_count + 1, 64))
    return max(max_buckets, MAX_LEVEL_SUBSETS) if max_levels else max_buckets


def make_criterion_fields(context: TrainingContext, max_buckets: int) -> dict[str, Any]:
    """Return the constructor arguments for the fields that `Criterion` declares."""
    return {
        "n_outputs": len(get_outputs(context.target)),
        "value_width": context.value_width,
        "min_samples_leaf": context.params.min_samples_leaf,
        "tracks_values": bool(context.params.monotonic_cst.any()),
        "row_weights": np.empty(0),
        "summary": NodeSummary(),
        "cuts": CutScores.allocate(max_buckets),
    }


# The interface. Each body is the default.


@generic
def prepare_tree(criterion: Criterion) -> None:
    """Prepare for a tree with `criterion.row_weights`. It is required only if `has_integer_weights` is set."""


@generic
def summarize_node(criterion: Criterion, rows: Int32s) -> None:
    """Make the node of `rows` the current node, and write `criterion.summary`. Entry i is then ``rows[i]``."""


@generic
def write_node_value(criterion: Criterion, rows: Int32s, value: Floats) -> None:
    """Write the prediction of a leaf of `rows` to `value`, which starts as zeros."""


@generic
def get_pure_class(criterion: Criterion) -> int:
    """Return the class of the current node if it is pure and has one output, and otherwise -1."""
    return -1


@generic
def has_quadratic_score(criterion: Criterion) -> bool:
    """Return whether a cut's gain is a decrease in squared error, and `compute_row_cost` is implemented."""
    return False


@generic
def compute_row_cost(criterion: Criterion, entry: int, row: int) -> tuple[float, float]:
    """Return the scaled weight of `row`, which is `entry` of the current node, and its term of the node's cost.

    The term is the weight times the squared distance from the node's mean, in the units of a score.
    """
    return 0.0, np.inf


@generic
def compute_max_key_span(criterion: Criterion, n_entries: int) -> int:
    """Return the widest range of keys that is cheaper to scan than to compress, at most 4 * `n_entries` + 16."""
    return n_entries


@generic
def score_cuts(criterion: Criterion, node_keys: NodeKeys) -> float:
    """Write the score of the cut after each bucket of `node_keys` to `criterion.cuts`, and return the best score."""
    return INVALID_SCORE


@generic
def accumulate_levels(criterion: Criterion, node_keys: NodeKeys, is_occupied: Int32s) -> None:
    """Sum each bucket, for `compute_level_sort_key` and `score_moves`, and flag the nonempty ones in `is_occupied`.

    In these three functions, buckets are indexed from `node_keys.first_bucket`.
    """


@generic
def compute_level_sort_key(criterion: Criterion, order: int, bucket: int) -> float:
    """Return the sort key of `bucket` in the sort order with index `order`."""
    return 0.0


@generic
def score_moves(criterion: Criterion, moves: Int32s, n_moves: int) -> float:
    """Write the score of the cut after each of the first `n_moves` to `criterion.cuts`, and return the best score.

    Every bucket starts on the right side. Move b transfers bucket b to the left side, and move ~b transfers it back.
    """
    return INVALID_SCORE


@generic
def clear_levels(criterion: Criterion, buckets: Int32s, n_buckets: int) -> None:
    """Reset the sums that `accumulate_levels` wrote for ``buckets[:n_buckets]``."""


@generic
def add_implicit_zeros(criterion: Criterion, node_keys: NodeKeys, row_indices: Int32s, zero_key: int) -> None:
    """Add entries with `zero_key` to a sparse column. Stored entry i belongs to the node's row ``row_indices[i]``."""
    densify_keys(node_keys, row_indices, zero_key, criterion.summary.n_rows)


@generic
def exclude_missing(criterion: Criterion, node_keys: NodeKeys, missing_key: int) -> float:
    """Remove the entries with `missing_key` from the node until `restore_missing`, as C4.5 and surrogate splits do.

    Return the offset to add to a score of the remaining entries to compare it with the whole node's scores.
    """
    return 0.0


@generic
def restore_missing(criterion: Criterion) -> None:
    """Restore the node's statistics after `exclude_missing`."""


# Routines for the splitters, which read the scores.


@inline
def find_first_tied_cut(criterion: Criterion, score: float) -> int:
    """Return the first cut that ties with `score`, which must be the score of some cut."""
    return find_first_at_least(criterion.cuts.scores, 0, score - criterion.summary.tolerance)


@inline
def get_heavier_branch(criterion: Criterion, cut: int) -> int:
    """Return the branch of `cut` with more weight, which missing values take if the node has none."""
    is_left_lighter = criterion.cuts.left_weights[cut] < criterion.summary.scaled_weight * (0.5 - 1e-12)
    return LAST_BRANCH if is_left_lighter else FIRST_BRANCH


@subroutine
def apply_monotonic_cst(
    cuts: CutScores, n_cuts: int, monotonic_cst: int, lower_bound: float, upper_bound: float
) -> float:
    """Invalidate the `cuts` whose values violate `monotonic_cst` or the bounds, and return the best remaining score."""
    best_score = INVALID_SCORE
    for cut in range(n_cuts):
        left = cuts.left_values[cut]
        right = cuts.right_values[cut]
        is_monotonic = (right - left) * monotonic_cst >= 0
        if not (is_monotonic and lower_bound <= min(left, right) and max(left, right) <= upper_bound):
            cuts.scores[cut] = INVALID_SCORE
        best_score = max(best_score, cuts.scores[cut])
    return best_score


# Routines for the subclasses, which summarize a node.


@inline
def compute_weight_scale(criterion: Criterion, rows: Int32s) -> float:
    """Return the factor that converts the weights of `rows` to fixed point."""
    if criterion.has_integer_weights:
        return 1.0
    row_weights = criterion.row_weights
    total = 0.0
    for entry in range(len(rows)):
        total += row_weights[rows[entry]]
    return compute_fixed_point_scale(total, SUM_BITS)


@inline
def scale_weight(weight: float, scale: float) -> int:
    """Convert `weight` to fixed point. The result is at least 1, so that no row is ignored."""
    return round_to_integer(select(weight * scale > 1.0, weight * scale, 1.0))


@inline
def set_node_weight(criterion: Criterion, n_rows: int, scaled_weight: int, weight_scale: float) -> None:
    """Write the size and the weights in `criterion.summary`."""
    summary = criterion.summary
    summary.n_rows = n_rows
    summary.weight_scale = weight_scale
    summary.scaled_weight = scaled_weight
    summary.weight = scaled_weight / weight_scale
    summary.min_scaled_weight = max(1.0, criterion.min_leaf_weight * weight_scale * (1 - 1e-12))


@inline
def set_score_range(summary: NodeSummary, baseline_score: float, scaled_cost: float, cost_per_score: float) -> None:
    """Write the cost and the score limits in `summary`. `scaled_cost` is the node's cost in the units of a score."""
    summary.baseline_score = baseline_score
    summary.max_score = baseline_score + scaled_cost
    summary.cost_per_score = cost_per_score
    summary.cost = scaled_cost * cost_per_score
    summary.tolerance = 1e-12 * scaled_cost + 4e-15 * abs(baseline_score)
