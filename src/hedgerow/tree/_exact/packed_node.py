"""Operations that only a packed node supports, because each of its entries is one integer. See `sum_criterion`."""

from hedgerow._jit.decorators import generic, inline, variant
from hedgerow._jit.simd import VECTOR_WIDTH, load, reduce_max, splat, where
from hedgerow._jit.typing import Array, Int32s, Int64s
from hedgerow._table.ranks import DenseRanks
from hedgerow.tree._exact.buckets import NodeKeys
from hedgerow.tree._exact.criterion import INVALID_SCORE, Criterion
from hedgerow.tree._exact.sum_criterion import SumCriterion, get_packed_constants, score_packed_cuts

# Consecutive rows go to different copies of a histogram, so that additions to one bin do not wait for each other.
_HISTOGRAM_COPY_COUNT = 4
_MIN_ROWS_FOR_HISTOGRAM = 32  # in addition to one for each bin of each copy


@generic
def is_packed(criterion: Criterion) -> bool:
    """Return whether the current node is packed."""
    return False


@variant(is_packed, SumCriterion)
def _is_packed(criterion: SumCriterion) -> bool:
    return criterion.totals.weight_bits > 0


@inline
def compute_packed_row_cost(criterion: SumCriterion, entry: int) -> tuple[float, float]:
    """Do as `compute_row_cost` does, for `entry` of a packed node."""
    weight_bits, total, node_weight, _ = get_packed_constants(criterion)
    amount = criterion.row_terms.amounts[entry]
    weight = float(amount & ((1 << weight_bits) - 1))
    deviation = (amount >> weight_bits) * node_weight - weight * total
    return weight, deviation * deviation / (weight * node_weight * node_weight)


@generic
def compute_best_score(criterion: Criterion, keys: Array) -> float:
    """Return the best score of any cut of `keys`, which has an item for each row of a packed node, and padding.

    It compares all pairs of keys, so it suits only a small node.
    """
    return INVALID_SCORE


@variant(compute_best_score, SumCriterion)
def _compute_best_score(criterion: SumCriterion, keys: Array) -> float:
    n_rows = criterion.summary.n_rows
    amounts = criterion.row_terms.amounts
    best_scores = splat(INVALID_SCORE)
    for start in range(0, n_rows, VECTOR_WIDTH):
        cut_keys = load(keys, start)  # a key in the padding repeats another cut, or leaves one side empty
        left_sums = splat(0)
        for entry in range(n_rows):
            left_sums += where(cut_keys >= keys[entry], splat(amounts[entry]), 0)
        best_scores = max(best_scores, score_packed_cuts(get_packed_constants(criterion), left_sums)[0])
    return reduce_max(best_scores)


@generic
def try_merge_equal_keys(
    criterion: Criterion, ranks: DenseRanks, column: int, rows: Int32s, node_keys: NodeKeys
) -> bool:
    """Write one entry for each distinct key of `column` in `rows`, if that is faster than one for each row.

    If this returns False, `criterion` expects an entry for each row.
    """
    return False


@variant(try_merge_equal_keys, SumCriterion)
def _try_merge_equal_keys(
    criterion: SumCriterion, ranks: DenseRanks, column: int, rows: Int32s, node_keys: NodeKeys
) -> bool:
    layout = ranks.columns[column]
    n_keys = layout.rank_count
    n_bins = _HISTOGRAM_COPY_COUNT * n_keys
    criterion.terms = criterion.row_terms
    if len(rows) < n_bins + _MIN_ROWS_FOR_HISTOGRAM or layout.width > 2 or not is_packed(criterion):
        return False
    histogram = criterion.scratch_terms.amounts
    for index in range(n_bins):
        histogram[index] = 0
    if layout.width == 1:
        _fill_histogram(histogram, n_keys, ranks.ranks8[layout.start :], rows, criterion.row_terms.amounts)
    else:
        _fill_histogram(histogram, n_keys, ranks.ranks16[layout.start :], rows, criterion.row_terms.amounts)
    keys = node_keys.keys
    size = 0
    for key in range(n_keys):
        amount = 0
        for copy in range(_HISTOGRAM_COPY_COUNT):
            amount += histogram[copy * n_keys + key]
        keys[size] = key
        histogram[size] = amount
        size += amount != 0  # the weight in its low bits is positive if any row has the key
    node_keys.size = size
    node_keys.min_key = keys[0]
    node_keys.max_key = keys[size - 1]
    criterion.terms = criterion.scratch_terms
    return True


@inline
def _fill_histogram(histogram: Int64s, n_keys: int, row_keys: Array, rows: Int32s, amounts: Int64s) -> None:
    """Add ``amounts[i]`` to the bin ``row_keys[rows[i]]`` of one of the copies of `histogram`."""
    n_unrolled = len(rows) - len(rows) % _HISTOGRAM_COPY_COUNT
    for start in range(0, n_unrolled, _HISTOGRAM_COPY_COUNT):
        for copy in range(_HISTOGRAM_COPY_COUNT):
            histogram[copy * n_keys + row_keys[rows[start + copy]]] += amounts[start + copy]
    for entry in range(n_unrolled, len(rows)):
        histogram[row_keys[rows[entry]]] += amounts[entry]
