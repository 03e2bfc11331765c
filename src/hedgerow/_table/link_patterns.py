"""Decides whether the links between rows show groups, or are coincidences.

`linkage` proposes links on the assumption that columns are independent. Correlated columns make random agreement more
common than that, so links are accepted only if they form one of three patterns:

- A key: rows agree in a fixed set of columns, as copies, panels and joins do.
- An identifier: one column has a few rows for each value, which share their target though adjacent values do not.
- Near copies: rows agree in most columns, and few other pairs come close.

Linked rows must also share their target. Rows of one entity with different targets are separate observations: a
model that learns the entity's effect from them gains far more on its later rows than it loses on new entities.

Groups are represented by `parents`: for each row, an earlier row of its group, or else the row itself.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow._jit.typing import Array, Floats
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.linkage import NO_LINK, CodedRows, RowLinks, encode_rows, find_links

MIN_ROW_COUNT = 20
MAX_GROUP_FRACTION = 0.1  # a larger set of rows is a common value or a chain of neighbors, and is not a group
WORK_PER_VALUE = 30  # in nanoseconds
_MAX_CODE = 2**16 - 1
_MIN_LINK_COUNT = 3
_MIN_ACCEPTED_LINK_FRACTION = 0.7  # for near copies; mere neighbors are at every distance, so most links are weak
_APPROXIMATE_BIN_COUNT = 32
_MAX_ROWS_PER_IDENTIFIER = 16
_MIN_EXPECTED_DISAGREEMENT_COUNT = 15  # among an identifier's links, for their agreement to be significant
_MAX_MEAN_SIZE_WITH_NOISY_TARGET = 32  # the effect of a larger group can be learned, like that of a category
# Each is the difference between linked rows, relative to that between random rows.
_MAX_DISAGREEMENT = 0.15  # how often a value differs, for it to count as copied
_MAX_NOISY_DISAGREEMENT = 0.5  # the same, for a target that was copied with noise
_MAX_NOISY_SQUARED_DIFFERENCE = 0.02  # or its mean squared difference


@dataclass(frozen=True)
class _LinkRule:
    """A condition under which links are accepted."""

    margin: float  # a link's bits beyond log2(row count); at most 2^-margin of independent rows have such a link
    min_link_fraction: float  # of the rows
    min_similarity: float
    needs_exact_target: bool  # which is evidence too, so the columns need to give less


_KEY_RULES = (
    _LinkRule(margin=1, min_link_fraction=0.4, min_similarity=0.2, needs_exact_target=True),
    _LinkRule(margin=6, min_link_fraction=0.2, min_similarity=0.2, needs_exact_target=True),
    _LinkRule(margin=14, min_link_fraction=0.01, min_similarity=0.2, needs_exact_target=True),
    _LinkRule(margin=8, min_link_fraction=0.3, min_similarity=0.3, needs_exact_target=False),
    _LinkRule(margin=20, min_link_fraction=0.05, min_similarity=0.3, needs_exact_target=False),
)
_NEAR_COPY_RULES = (
    _LinkRule(margin=8, min_link_fraction=0.05, min_similarity=0.6, needs_exact_target=True),
    _LinkRule(margin=20, min_link_fraction=0.2, min_similarity=0.6, needs_exact_target=False),
)


@dataclass(frozen=True)
class LinkageSample:
    """Some or all of the rows of a table."""

    columns: Floats  # (n_columns, n_sampled_rows), with no NaN
    targets: Array
    table_row_count: int

    @property
    def rows(self) -> Array:
        return np.arange(len(self.targets))

    @cached_property
    def target_indices_and_counts(self) -> tuple[Array, Array]:
        """Each row's index among the sorted distinct targets, and the number of rows with each of those."""
        _, indices, counts = np.unique(self.targets, return_inverse=True, return_counts=True)
        return indices, counts

    @property
    def baseline_evidence(self) -> float:
        """The evidence, in bits, at which an independent row is expected to have one link."""
        return math.log2(self.table_row_count)


@dataclass(frozen=True)
class RowGrouping:
    """The groups in a sample."""

    key_columns: Array | None  # the columns in which a group's rows agree; None for near copies
    parents: Array


def find_grouping(sample: LinkageSample, pool: ThreadPool) -> RowGrouping | None:
    """Return the groups in `sample`, or None if its rows match none of the patterns."""
    order = np.empty(sample.columns.shape, np.int64)

    def sort_columns(span: tuple[int, int]) -> None:
        for column in range(*span):
            order[column] = _argsort_values(sample.columns[column])

    pool.parallel_for(sort_columns, len(order), order.size * WORK_PER_VALUE)
    coded = encode_rows(sample.columns, order, min_bin_size=1)
    links = find_links(coded, sample.baseline_evidence, pool)
    grouping = _group_by_key(sample, coded, links)
    near_copy_parents = _link_near_copies(sample, links)
    if grouping is None and near_copy_parents is None:
        grouping = _group_by_identifier(sample, order)
        # Noise that was added to copies leaves values that are unique, but close.
        if grouping is None and np.count_nonzero(coded.bits == coded.max_bits) > len(sample.rows):
            binned = encode_rows(sample.columns, order, max(2, len(sample.rows) // _APPROXIMATE_BIN_COUNT))
            near_copy_parents = _link_near_copies(sample, find_links(binned, sample.baseline_evidence, pool))
    if grouping is None:
        return None if near_copy_parents is None else RowGrouping(None, near_copy_parents)
    parents = grouping.parents
    if near_copy_parents is not None:
        parents = np.where(parents == sample.rows, near_copy_parents, parents)
    return RowGrouping(grouping.key_columns, _unlink_large_groups(parents))


def _argsort_values(values: Floats) -> Array:
    """Return the order that sorts `values`. Level codes get a radix sort, as many ties slow a quicksort down."""
    codes = np.clip(values, 0, _MAX_CODE).astype(np.uint16)
    are_codes = np.where(codes == _MAX_CODE, values == np.inf, codes == values).all()
    return np.argsort(codes, kind="stable") if are_codes else np.argsort(values)


def _group_by_key(sample: LinkageSample, coded: CodedRows, links: RowLinks) -> RowGrouping | None:
    """Group the rows by the columns in which `links` usually agree, or return None if that passes no rule."""
    linked_rows = np.flatnonzero(links.parents != NO_LINK)
    if len(linked_rows) < _MIN_LINK_COUNT:
        return None
    codes = coded.codes.reshape(-1, coded.column_count)
    bits = coded.bits.reshape(codes.shape)
    # The stronger half of the links has the fewest coincidences.
    linked_rows = linked_rows[links.evidence[linked_rows] >= np.median(links.evidence[linked_rows])]
    disagreements = np.count_nonzero(codes[linked_rows] != codes[links.parents[linked_rows]], axis=0)
    expected_disagreements = (1 - np.exp2(-bits[linked_rows])).sum(axis=0)
    is_copied = disagreements <= _MAX_DISAGREEMENT * expected_disagreements
    all_columns = np.arange(coded.column_count)
    candidate_keys: list[Array] = [all_columns] if is_copied.all() else [all_columns[is_copied], all_columns]
    for key_columns in candidate_keys:
        parents = _find_first_rows(hash_rows(sample.columns[key_columns]))
        key_bits = bits[:, key_columns].sum(axis=1, dtype=np.float64)
        evidence = np.where(parents != sample.rows, key_bits, 0.0)
        key_links = RowLinks(parents, evidence, similarity=key_bits / np.maximum(coded.row_bits, 1))
        if any(_apply_rule(rule, sample, key_links) is not None for rule in _KEY_RULES):
            return RowGrouping(key_columns, parents)
    return None


def _group_by_identifier(sample: LinkageSample, order: Array) -> RowGrouping | None:
    """Group the rows by one column that identifies entities, or return None. `order` sorts each column."""
    rows = sample.rows
    sorted_values = np.array(list(map(np.take, sample.columns, order, strict=True)))
    is_tie = sorted_values[:, 1:] == sorted_values[:, :-1]
    tie_counts = np.count_nonzero(is_tie, axis=1)
    is_candidate = (tie_counts >= _MIN_EXPECTED_DISAGREEMENT_COUNT) & (len(rows) - tie_counts >= MIN_ROW_COUNT)
    is_candidate &= tie_counts < len(rows) * (1 - 1 / _MAX_ROWS_PER_IDENTIFIER)
    sorted_targets = sample.targets[order[is_candidate]]
    is_change = sorted_targets[:, 1:] != sorted_targets[:, :-1]
    for column, ties, changes in zip(np.flatnonzero(is_candidate), is_tie[is_candidate], is_change, strict=True):
        # If the target follows the order of the values, it is a function of a measurement.
        expected_change_count = changes[~ties].mean() * tie_counts[column]
        if expected_change_count < _MIN_EXPECTED_DISAGREEMENT_COUNT:
            continue
        if np.count_nonzero(changes & ties) > _MAX_DISAGREEMENT * expected_change_count:
            continue
        parents = _unlink_large_groups(_find_first_rows(sample.columns[column]))
        if not 1.5 <= _estimate_mean_group_size(sample, parents) <= _MAX_ROWS_PER_IDENTIFIER:
            continue
        is_linked = parents != rows
        disagreement, _ = _compare_targets(sample, rows[is_linked], parents[is_linked])
        if disagreement <= _MAX_DISAGREEMENT:
            return RowGrouping(np.array([column]), parents)
    return None


def _link_near_copies(sample: LinkageSample, links: RowLinks) -> Array | None:
    """Return each row's parent by the first rule that accepts most of `links`, or None if there is none."""
    for rule in _NEAR_COPY_RULES:
        parents = _apply_rule(rule, sample, links)
        if parents is None:
            continue
        accepted_count = np.count_nonzero(parents != sample.rows)
        if accepted_count > _MIN_ACCEPTED_LINK_FRACTION * np.count_nonzero(links.parents != NO_LINK):
            return parents
    return None


def _apply_rule(rule: _LinkRule, sample: LinkageSample, links: RowLinks) -> Array | None:
    """Return each row's parent by the `links` that `rule` accepts, or None if the rule is not satisfied."""
    rows = sample.rows
    sampling_fraction = len(rows) / sample.table_row_count
    # A pair is in the sample with the square of the probability that a row is.
    min_link_count = max(_MIN_LINK_COUNT, rule.min_link_fraction * len(rows) * sampling_fraction)
    is_strong = (links.evidence >= sample.baseline_evidence + rule.margin) & (links.similarity >= rule.min_similarity)
    if np.count_nonzero(is_strong) < min_link_count:
        return None
    parents = _unlink_large_groups(np.where(is_strong, links.parents, rows))
    is_linked = parents != rows
    if np.count_nonzero(is_linked) < min_link_count:
        return None
    disagreement, squared_difference = _compare_targets(sample, rows[is_linked], parents[is_linked])
    if disagreement <= _MAX_DISAGREEMENT:
        return parents
    if rule.needs_exact_target:
        return None
    is_noisy_copy = disagreement <= _MAX_NOISY_DISAGREEMENT or squared_difference <= _MAX_NOISY_SQUARED_DIFFERENCE
    is_small = _estimate_mean_group_size(sample, parents) <= _MAX_MEAN_SIZE_WITH_NOISY_TARGET
    return parents if is_noisy_copy and is_small else None


def _compare_targets(sample: LinkageSample, rows: Array, parents: Array) -> tuple[float, float]:
    """Return how often and by how much `rows` differ from `parents` in their targets, relative to random pairs."""
    targets = sample.targets
    value_indices, counts = sample.target_indices_and_counts
    if len(counts) < 2:
        return math.inf, math.inf
    expected_disagreements = 1 - counts[value_indices[rows]] / len(targets)
    disagreement = np.count_nonzero(targets[rows] != targets[parents]) / expected_disagreements.sum()
    ranks = (np.cumsum(counts) - counts / 2)[value_indices]  # which outliers and the scale do not affect
    return disagreement, float(np.mean((ranks[rows] - ranks[parents]) ** 2) / (2 * ranks.var()))


def _find_first_rows(keys: Array) -> Array:
    """Return, for each row, the first row with the same value in `keys`."""
    distinct_keys, key_indices = np.unique(keys, return_inverse=True)  # `return_index` would need a slow, stable sort
    first_rows = np.full(len(distinct_keys), len(keys))
    np.minimum.at(first_rows, key_indices, np.arange(len(keys)))
    return first_rows[key_indices]


def _estimate_mean_group_size(sample: LinkageSample, parents: Array) -> float:
    """Return the mean size of a row's group in the table from which `sample` was drawn."""
    return 1 + (_compute_group_sizes(parents).mean() - 1) * sample.table_row_count / len(parents)


def _unlink_large_groups(parents: Array) -> Array:
    """Return `parents` without the links of the groups that exceed MAX_GROUP_FRACTION of the rows."""
    is_large = _compute_group_sizes(parents) > MAX_GROUP_FRACTION * len(parents)
    return np.where(is_large, np.arange(len(parents)), parents)


def _compute_group_sizes(parents: Array) -> Array:
    """Return the size of each row's group."""
    roots = find_roots(parents)
    return np.bincount(roots)[roots]


def find_roots(parents: Array) -> Array:
    """Return the first row of each row's group, by pointer jumping over `parents`."""
    while not np.array_equal(grandparents := parents[parents], parents):
        parents = grandparents
    return parents


def hash_rows(columns: Floats) -> Array:
    """Return a 64-bit hash of each row's values. `columns` has shape (n_columns, n_rows)."""
    hashes = np.zeros(columns.shape[1], np.uint64)
    for column in columns:
        hashes ^= (column + 0.0).view(np.uint64)  # adding zero turns -0.0 into 0.0
        hashes ^= hashes >> 32
        hashes *= np.uint64(0x9E3779B97F4A7C15)
    return hashes
