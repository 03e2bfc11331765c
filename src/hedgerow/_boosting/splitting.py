"""Finds the best split in a node's histogram.

Let G be a child's sum of negative gradients and H its sum of hessians. A split's gain is G^2 / (H + l2) summed over
both children, minus the same for the node. That is twice the decrease in a second-order model of the loss. With
T = H + 2 l2 for the node, L = H + l2 for the left child and R = T - L, the children's terms add up to

    G_node^2 / T + T (G_left - L G_node / T)^2 / (L R),

so splits are compared by the last fraction alone, called the score. It is cheaper, and has less rounding error.

An L1 penalty moves each G towards zero by l1, which breaks that identity. The score is then the gain over T.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._boosting.bin_mapper import MAX_FEATURE_SIZE
from hedgerow._boosting.histograms import sum_bins
from hedgerow._boosting.parameters import BoosterParams
from hedgerow._boosting.quantization import MAX_CHANNEL_COUNT, QuantizedGradients, unpack_hessian
from hedgerow._jit.decorators import inline, subroutine
from hedgerow._jit.intrinsics import count_trailing_zeros, float_from_bits, float_to_bits, select
from hedgerow._jit.simd import (
    VECTOR_WIDTH,
    Vector,
    find_first_at_least,
    load,
    reduce_max,
    shift_right_logical,
    splat,
    store,
    to_float,
    where,
)
from hedgerow._jit.typing import Array, Floats, Int32s, Int64s, Record, Records
from hedgerow._loss.penalties import soft_threshold
from hedgerow._utils.rng import mix64
from hedgerow._utils.sorting import sort_by_key
from hedgerow.tree._format import FIRST_BRANCH, LAST_BRANCH, LEVEL_SET

SPLIT_INFO = np.dtype(
    [
        ("score", "f8"),
        ("gain", "f8"),
        ("feature", "i8"),
        # The last bin of the left child or, for LEVEL_SET, a mask of the bins that go opposite to missing values.
        ("cut", "i8"),
        ("missing_branch", "i8"),  # FIRST_BRANCH or LAST_BRANCH
        # The left child's sum in each channel.
        ("left_sum_0", "i8"),
        ("left_sum_1", "i8"),
        ("left_sum_2", "i8"),
    ]
)
_NO_FEATURE = -1
_SCRATCH_SIZE = MAX_FEATURE_SIZE + VECTOR_WIDTH  # of one channel of `cumulative_scratch`
_UNDECIDED_BRANCH = -1  # for a feature that has no missing values in the node
_SCORE_ROUNDING_UNIT = 2**12  # in the score's bit pattern, which leaves 40 bits of mantissa
_HALF_ROUNDING_UNIT = _SCORE_ROUNDING_UNIT // 2


@dataclass(slots=True, kw_only=True)
class HistogramSplitter:
    """The parameters and scratch arrays of one shard's split search."""

    quantized: QuantizedGradients
    features: Records  # FEATURE
    l1_regularization: float
    l2_regularization: float
    min_hessian: float  # these three limits apply to each child
    min_samples_leaf: int
    min_weight_fraction: float
    has_random_thresholds: bool
    scaled_min_weight: float = 0.0  # for the current tree

    # The caller sets these for the current node.
    is_column_allowed: Array
    node_totals: Int64s  # the sum of each channel
    n_rows: int = 0
    node_seed: int = 0

    # These describe the current node in quantized units.
    scaled_l1: float = 0.0
    scaled_l2: float = 0.0
    scaled_min_hessian: float = 0.0
    gradient_sum: float = 0.0
    hessian_sum: float = 0.0
    node_term: float = 0.0  # G^2 / (H + l2)
    best_score: float = 0.0

    # Scratch for the current feature.
    cumulative_scratch: Int64s  # as a stored histogram, of bins that are completed, reordered or merged for a scan
    bin_order: Int32s
    sort_keys: Floats
    scores: Floats

    @classmethod
    def allocate(
        cls, quantized: QuantizedGradients, features: Records, params: BoosterParams, is_hessian_row_count: bool
    ) -> Self:
        """Return a splitter of `features`. If `is_hessian_row_count`, `min_samples_leaf` is a limit on the hessian."""
        min_hessian = params.min_child_weight
        if is_hessian_row_count:
            min_hessian = max(min_hessian, params.min_samples_leaf)
        return cls(
            quantized=quantized,
            features=features,
            l1_regularization=params.l1_regularization,
            l2_regularization=params.l2_regularization,
            min_hessian=min_hessian,
            min_samples_leaf=params.min_samples_leaf,
            min_weight_fraction=params.min_weight_fraction_leaf,
            has_random_thresholds=params.has_random_thresholds,
            is_column_allowed=np.ones(len(params.monotonic_cst), np.uint8),
            node_totals=np.zeros(MAX_CHANNEL_COUNT, np.int64),
            cumulative_scratch=np.zeros(MAX_CHANNEL_COUNT * _SCRATCH_SIZE, np.int64),
            bin_order=np.zeros(MAX_FEATURE_SIZE, np.int32),
            sort_keys=np.zeros(MAX_FEATURE_SIZE),
            scores=np.zeros(MAX_FEATURE_SIZE),
        )


@subroutine
def find_best_split(
    splitter: HistogramSplitter,
    histogram: Int64s,
    channel_size: int,
    first_feature: int,
    stop_feature: int,
    best: Record,
) -> None:
    """Write to `best` the best split in the stored `histogram` of the features `first_feature` to `stop_feature` - 1.

    A tie goes to the first feature and the lowest cut. ``best.score`` is 0 if no split has a positive gain.
    """
    quantized = splitter.quantized
    totals = splitter.node_totals
    splitter.scaled_l1 = splitter.l1_regularization * quantized.gradient_scale
    splitter.scaled_l2 = splitter.l2_regularization * quantized.hessian_scale
    splitter.scaled_min_hessian = max(1.0, splitter.min_hessian * quantized.hessian_scale * (1 - 1e-12))
    splitter.gradient_sum = totals[0] >> quantized.gradient_shift
    splitter.hessian_sum = unpack_hessian(quantized, totals[quantized.hessian_channel])
    shrunk_gradient = soft_threshold(splitter.gradient_sum, splitter.scaled_l1)
    node_term = shrunk_gradient**2 / (splitter.hessian_sum + splitter.scaled_l2)
    splitter.node_term = node_term
    rounding_gain = 64 * splitter.n_rows / splitter.hessian_sum  # more than quantization errors could gain
    denominator = splitter.hessian_sum + 2 * splitter.scaled_l2  # T
    penalty = 0.0 if splitter.scaled_l1 else node_term * (splitter.scaled_l2 / denominator)  # node_term - G^2 / T
    splitter.best_score = (penalty + node_term * 1e-11 + rounding_gain) / denominator
    best.feature = _NO_FEATURE
    best.score = 0.0
    for feature_index in range(first_feature, stop_feature):
        feature = splitter.features[feature_index]
        if splitter.is_column_allowed[feature.column]:
            sums = histogram[feature.start - splitter.features[first_feature].start :]
            if feature.kind == LEVEL_SET:
                _evaluate_level_subsets(splitter, sums, channel_size, feature_index, best)
            else:
                _evaluate_thresholds(splitter, sums, channel_size, feature_index, best)
    if best.feature != _NO_FEATURE:
        best.score = splitter.best_score
        scaled_gain = best.score * denominator - penalty
        best.gain = scaled_gain / quantized.gradient_scale * (quantized.hessian_scale / quantized.gradient_scale)
        if best.missing_branch == _UNDECIDED_BRANCH:  # missing values follow the larger hessian
            left_hessian = unpack_hessian(quantized, best.left_sum_1 if quantized.hessian_channel else best.left_sum_0)
            best.missing_branch = FIRST_BRANCH if 2 * left_hessian >= splitter.hessian_sum else LAST_BRANCH


@inline
def list_left_ranges(feature: Record, split: Record, ranges: Array) -> Array:
    """Return, in `ranges`, the first and the last bin of each range of `feature` that `split` sends left."""
    if feature.kind != LEVEL_SET:
        ranges[0] = split.missing_branch != FIRST_BRANCH
        ranges[1] = split.cut
        return ranges[:2]
    left_mask = (~split.cut if split.missing_branch == FIRST_BRANCH else split.cut) & ~(-1 << feature.n_bins)
    size = 0
    while left_mask:
        first_bin = count_trailing_zeros(left_mask)
        stop_bin = first_bin + count_trailing_zeros(~(left_mask >> first_bin))
        ranges[size] = first_bin
        ranges[size + 1] = stop_bin - 1
        size += 2
        left_mask &= -1 << stop_bin
    return ranges[:size]


@inline
def _evaluate_thresholds(
    splitter: HistogramSplitter, sums: Int64s, channel_size: int, feature_index: int, best: Record
) -> None:
    """Update `best` if a threshold of the feature `feature_index`, which has the cumulative `sums`, is better."""
    feature = splitter.features[feature_index]
    n_bins = feature.n_bins
    hessian_channel = splitter.quantized.hessian_channel
    if feature.default_bin:
        other_hessian = unpack_hessian(splitter.quantized, sum_bins(sums[channel_size * hessian_channel :], 0, n_bins))
        if other_hessian < splitter.scaled_min_hessian:  # the other bins are not enough for a child
            return
        _restore_default_bin(splitter, sums, channel_size, feature)
        sums = splitter.cumulative_scratch
        channel_size = _SCRATCH_SIZE
    hessians = sums[channel_size * hessian_channel :]
    has_missing = hessians[1] != hessians[0]
    if n_bins == 3 and not has_missing and ((hessians[2] == hessians[1]) | (hessians[3] == hessians[2])):
        return  # a binary feature that is constant in this node
    random_cut = 0
    if splitter.has_random_thresholds:
        random_cut = _merge_around_random_cut(splitter, sums, channel_size, feature_index)
        sums = splitter.cumulative_scratch
        channel_size = _SCRATCH_SIZE
        n_bins = 3
    # A scan from bin 1 sends missing values right. If there are any, a second scan from bin 0 sends them left.
    for scan in range(2 if has_missing else 1):
        first_bin = 1 - scan
        if _scan_cuts(splitter, sums, channel_size, first_bin, n_bins, feature.monotonic_cst, best):
            best.feature = feature_index
            if random_cut and best.cut:
                best.cut = random_cut if best.cut == 1 else feature.n_bins - 1
            best.missing_branch = _UNDECIDED_BRANCH
            if has_missing:
                best.missing_branch = LAST_BRANCH if first_bin else FIRST_BRANCH


@subroutine
def _merge_around_random_cut(splitter: HistogramSplitter, sums: Int64s, channel_size: int, feature_index: int) -> int:
    """Draw a cut within the node's range of the feature `feature_index`, and return it.

    `splitter.cumulative_scratch`, which may be `sums`, gets three bins: the missing values, and the others up to and
    after the cut.
    """
    quantized = splitter.quantized
    hessians = sums[channel_size * quantized.hessian_channel :]
    first_bin = 1
    last_bin = splitter.features[feature_index].n_bins - 1
    while first_bin < last_bin and hessians[first_bin + 1] == hessians[first_bin]:
        first_bin += 1
    while first_bin < last_bin and hessians[last_bin + 1] == hessians[last_bin]:
        last_bin -= 1
    random_bits = mix64(splitter.node_seed ^ mix64(feature_index + 1)) & (2**32 - 1)
    cut = first_bin + (random_bits * (last_bin - first_bin) >> 32)
    for channel in range(quantized.n_channels):
        missing_sum = sum_bins(sums[channel * channel_size :], 0, 1)
        left_sum = sum_bins(sums[channel * channel_size :], 0, cut + 1)
        merged_sums = splitter.cumulative_scratch[channel * _SCRATCH_SIZE :]
        merged_sums[1] = missing_sum
        merged_sums[2] = left_sum
        store(merged_sums, 3, splitter.node_totals[channel])
    return cut


@inline
def _restore_default_bin(splitter: HistogramSplitter, sums: Int64s, channel_size: int, feature: Record) -> None:
    """Write to `splitter.cumulative_scratch` the `sums` of `feature`, with the rest of the node in its default bin."""
    n_bins = feature.n_bins
    for channel in range(splitter.quantized.n_channels):
        channel_sums = sums[channel * channel_size :]
        restored_sums = splitter.cumulative_scratch[channel * _SCRATCH_SIZE :]
        default_sum = splitter.node_totals[channel] - sum_bins(channel_sums, 0, n_bins)
        for stop in range(1, n_bins):
            restored_sums[stop] = sum_bins(channel_sums, 0, stop) + select(stop > feature.default_bin, default_sum, 0)
        store(restored_sums, n_bins, splitter.node_totals[channel])


@subroutine
def _evaluate_level_subsets(
    splitter: HistogramSplitter, sums: Int64s, channel_size: int, feature_index: int, best: Record
) -> None:
    """Update `best` if a subset of the bins of the categorical feature `feature_index`, which has `sums`, is better.

    Without limits on the children, the best subset is a prefix of the levels in order of gradient over hessian.
    """
    quantized = splitter.quantized
    hessians = sums[channel_size * quantized.hessian_channel :]
    order = splitter.bin_order
    n_present = 0
    for bin_index in range(splitter.features[feature_index].n_bins):
        gradient = sum_bins(sums, bin_index, bin_index + 1) >> quantized.gradient_shift
        hessian = unpack_hessian(quantized, sum_bins(hessians, bin_index, bin_index + 1))
        splitter.sort_keys[bin_index] = gradient / (hessian + splitter.scaled_l2)
        order[n_present] = bin_index
        n_present += hessian > 0
    if n_present < 2:
        return
    sort_by_key(order, n_present, splitter.sort_keys)
    for channel in range(quantized.n_channels):
        sorted_sums = splitter.cumulative_scratch[channel * _SCRATCH_SIZE :]
        total = 0
        for rank in range(n_present):
            total += sum_bins(sums[channel * channel_size :], order[rank], order[rank] + 1)
            sorted_sums[rank + 1] = total
        store(sorted_sums, n_present, total)
    if not _scan_cuts(splitter, splitter.cumulative_scratch, _SCRATCH_SIZE, 0, n_present, 0, best):
        return

    left_mask = 0
    right_mask = 0
    for rank in range(n_present):
        if rank <= best.cut:
            left_mask |= 1 << order[rank]
        else:
            right_mask |= 1 << order[rank]
    if (left_mask | right_mask) & 1:
        missing_goes_left = (left_mask & 1) == 1
    else:  # the node has no missing values, so they follow the larger hessian
        left_hessian = unpack_hessian(quantized, best.left_sum_1 if quantized.hessian_channel else best.left_sum_0)
        missing_goes_left = 2 * left_hessian >= splitter.hessian_sum
    best.feature = feature_index
    best.cut = right_mask if missing_goes_left else left_mask
    best.missing_branch = FIRST_BRANCH if missing_goes_left else LAST_BRANCH


@subroutine
def _scan_cuts(
    splitter: HistogramSplitter,
    sums: Int64s,
    channel_size: int,
    first_bin: int,
    n_bins: int,
    monotonic_cst: int,
    best: Record,
) -> bool:
    """Score the left children that have the bins from `first_bin` to each of `n_bins`, given their cumulative `sums`.

    If one beats `splitter.best_score`, update that and the cut and left sums of `best`, and return True. The last of
    `sums` must be repeated to fill a vector.
    """
    quantized = splitter.quantized
    scores = splitter.scores
    hessians = sums[channel_size * quantized.hessian_channel :]
    # Inlining with a constant leaves the usual case with fewer instructions and registers.
    if splitter.scaled_l1 or monotonic_cst or quantized.hessian_channel or quantized.count_bits:
        max_scores = _score_cuts(splitter, sums, hessians, first_bin, n_bins, monotonic_cst, False)
    else:
        max_scores = _score_cuts(splitter, sums, sums, first_bin, n_bins, 0, True)
    best_score = _round_score(reduce_max(max_scores))
    if not best_score > splitter.best_score:
        return False

    # The left child's row count and weight only grow with the cut, so their limits leave one range of cuts.
    first_cut = 0
    stop_cut = n_bins
    if quantized.count_bits:
        total = splitter.node_totals[quantized.hessian_channel]
        mask = (1 << quantized.count_bits) - 1
        first_cut, stop_cut = _find_valid_cuts(hessians, first_bin, n_bins, total, mask, splitter.min_samples_leaf)
    if quantized.has_weight_channel:
        weights = sums[channel_size * (quantized.n_channels - 1) :]
        total = splitter.node_totals[quantized.n_channels - 1]
        first_by_weight, stop_by_weight = _find_valid_cuts(
            weights, first_bin, n_bins, total, -1, splitter.scaled_min_weight
        )
        first_cut = max(first_cut, first_by_weight)
        stop_cut = min(stop_cut, stop_by_weight)
    if stop_cut - first_cut < n_bins:
        best_score = 0.0
        for cut in range(first_cut, stop_cut):
            best_score = select(scores[cut] > best_score, scores[cut], best_score)
        best_score = _round_score(best_score)
        if not best_score > splitter.best_score:
            return False
    splitter.best_score = best_score
    min_tied_score = float_from_bits(float_to_bits(best_score) - _HALF_ROUNDING_UNIT)
    cut = find_first_at_least(scores, first_cut, min_tied_score)
    best.cut = cut
    best.left_sum_0 = sum_bins(sums, first_bin, cut + 1)
    best.left_sum_1 = sum_bins(sums[channel_size:], first_bin, cut + 1) if quantized.n_channels > 1 else 0
    best.left_sum_2 = sum_bins(sums[2 * channel_size :], first_bin, cut + 1) if quantized.n_channels > 2 else 0
    return True


@inline
def _score_cuts(
    splitter: HistogramSplitter,
    gradients: Int64s,
    hessians: Int64s,
    first_bin: int,
    n_bins: int,
    monotonic_cst: int,
    is_plain: bool,
) -> Vector:
    """Write `splitter.scores` for `_scan_cuts`, from the cumulative `gradients` and `hessians`. Return their maxima.

    If `is_plain`, the sums are packed with no count, and there is no L1 penalty.
    """
    quantized = splitter.quantized
    scores = splitter.scores
    hessian_sum = splitter.hessian_sum
    l1 = 0.0 if is_plain else splitter.scaled_l1
    l2 = splitter.scaled_l2
    min_hessian = splitter.scaled_min_hessian
    mean_gradient = splitter.gradient_sum / (hessian_sum + 2 * l2)
    gradient_shift = quantized.gradient_shift
    count_bits = 0 if is_plain else quantized.count_bits
    hessian_mask = (1 << quantized.hessian_bits) - 1
    # A bias makes a packed sum positive for the logical shift, and is subtracted afterwards.
    bias = 2**62 if is_plain or not quantized.hessian_channel else 0
    shifted_bias = bias >> gradient_shift
    gradient_offsets = splat(bias) - gradients[first_bin]
    hessian_offsets = gradient_offsets if is_plain else splat(0) - hessians[first_bin]
    max_scores = splat(0.0)
    for start in range(0, n_bins, VECTOR_WIDTH):
        gradient_sums = load(gradients, start + 1) + gradient_offsets
        hessian_sums = load(hessians, start + 1) + hessian_offsets
        left_gradient = to_float(shift_right_logical(gradient_sums, gradient_shift) - shifted_bias)
        left_hessian = to_float(shift_right_logical(hessian_sums, count_bits) & hessian_mask)
        right_hessian = hessian_sum - left_hessian
        if l1:
            right_gradient = soft_threshold(splitter.gradient_sum - left_gradient, l1)
            left_gradient = soft_threshold(left_gradient, l1)
            left_step = left_gradient / (left_hessian + l2)
            right_step = right_gradient / (right_hessian + l2)
            deviation = left_step - right_step
            gain = left_gradient * left_step + right_gradient * right_step - splitter.node_term
            score = gain * (1 / (hessian_sum + 2 * l2))
        else:
            deviation = left_gradient - (left_hessian + l2) * mean_gradient
            score = deviation * deviation / ((left_hessian + l2) * (right_hessian + l2))
        score = where(min(left_hessian, right_hessian) >= min_hessian, score, 0.0)
        if monotonic_cst:
            score = where(deviation * monotonic_cst <= 0.0, score, 0.0)
        store(scores, start, score)
        max_scores = max(max_scores, score)
    return max_scores


@inline
def _round_score(score: float) -> float:
    """Round `score`, so that equal gains tie despite rounding errors, in whatever order they are compared."""
    return float_from_bits((float_to_bits(score) + _HALF_ROUNDING_UNIT) & -_SCORE_ROUNDING_UNIT)


@inline
def _find_valid_cuts(
    sums: Int64s, first_bin: int, n_bins: int, total: int, mask: int, minimum: float
) -> tuple[int, int]:
    """Return the range of cuts that leave each child at least `minimum` in the field `mask` of `sums` and `total`."""
    first_cut = 0
    stop_cut = 0
    for cut in range(n_bins):
        left_sum = sum_bins(sums, first_bin, cut + 1) & mask
        first_cut += left_sum < minimum
        stop_cut += (total & mask) - left_sum >= minimum
    return first_cut, stop_cut
