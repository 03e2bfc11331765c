"""NDCG, and LambdaMART's gradients for it.

A row of relevance y has the gain 2^y - 1. At rank r, from 0, it has the discount 1 / log2(r + 2). A query's NDCG is its
sum of gain times discount over the top ranks, divided by the same sum in the best order.

LambdaMART minimizes the logistic loss of each pair of rows in a query whose gains differ, weighted by how much the NDCG
would change if they swapped ranks (Burges, 2010). Two normalizations follow LightGBM. A pair's weight is divided by
0.01 plus the distance between its scores. A query's derivatives are scaled so that their total S becomes log2(1 + S).
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.simd import VECTOR_WIDTH, load, make_lane_indices, reduce_sum, splat, store, where
from hedgerow._jit.typing import Array, Floats, Int32s, Int64s
from hedgerow._loss.objective import RowDerivatives
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._utils.sorting import sort_by_key

MAX_RELEVANCE = 31
_MIN_PAIR_DEPTH = 30  # a pair counts if one of its rows is in this many top ranks, or in those that NDCG reads
_MIN_SCORE_DISTANCE = 0.01
_MIN_EXPONENT = -300.0
_MAX_COUNTED_QUERY_SIZE = 400
_WORK_PER_ROW = 80


@dataclass(slots=True, kw_only=True)
class _QueryArrays:
    """The rows of each query, and their constants."""

    starts: Int64s  # of each query in `rows`, followed by the number of rows
    rows: Int64s
    gains: Floats  # by row
    discounts: Floats  # by rank, with padding for a vector
    ndcg_depth: int
    pair_depth: int
    ndcg_scales: Floats  # for each query, 1 over its best sum within `ndcg_depth`, or 0 if it has no relevant row
    pair_scales: Floats  # the same within `pair_depth`


@dataclass(slots=True, kw_only=True)
class _RankedQuery:
    """One thread's scratch for a query. The arrays after the first three are by rank, with padding for a vector."""

    order: Int32s
    ranks: Int64s
    keys: Floats
    scores: Floats
    gains: Floats
    exponentials: Floats
    gradient: Floats
    hessian: Floats

    @classmethod
    def allocate(cls, size: int) -> Self:
        keys, scores, gains, exponentials, gradient, hessian = np.zeros((6, size))
        return cls(
            order=np.zeros(size, np.int32),
            ranks=np.zeros(size, np.int64),
            keys=keys,
            scores=scores,
            gains=gains,
            exponentials=exponentials,
            gradient=gradient,
            hessian=hessian,
        )


def check_relevance(y: Floats, name: str) -> None:
    """Raise a ValueError, which calls it `name`, unless `y` has only valid grades of relevance."""
    is_invalid = (y < 0) | (y > MAX_RELEVANCE)
    if is_invalid.any():
        row = is_invalid.argmax()
        raise ValueError(
            f"{name} is {y[row]:g} in row {row}, but a relevance must be from 0 to {MAX_RELEVANCE}, because its gain "
            "is 2^y - 1. Convert it to a few grades, in which higher is better."
        )


@dataclass(frozen=True)
class RankingObjective:
    """The `Objective` of LambdaMART. A row's loss is 1 minus its query's NDCG in the top `ndcg_depth` ranks."""

    ndcg_depth: int

    def bind_rows(self, y: Array, groups: Int64s | None, n_jobs: int | None) -> Queries:
        assert groups is not None
        return Queries(y, groups, self.ndcg_depth, n_jobs)


class Queries:
    """Rows with a relevance `y`, in the queries that `groups` gives. A query's rows need not be adjacent."""

    def __init__(self, y: Floats, groups: Int64s, ndcg_depth: int, n_jobs: int | None) -> None:
        rows = np.argsort(groups, kind="stable")
        _, self._query_by_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        starts = np.cumsum(np.append(0, sizes))
        gains = np.exp2(y) - 1
        discounts = 1 / np.log2(np.arange(sizes.max(initial=0) + VECTOR_WIDTH) + 2.0)
        ndcg_depth = min(ndcg_depth, len(discounts))
        pair_depth = max(_MIN_PAIR_DEPTH, ndcg_depth)

        sorted_queries = self._query_by_row[rows]
        ranks = np.arange(len(rows)) - starts[sorted_queries]
        best_terms = gains[np.lexsort([-gains, groups])] * discounts[ranks]

        def compute_scales(depth: int) -> Floats:
            best_sums = np.bincount(sorted_queries, best_terms * (ranks < depth), len(sizes))
            return 1 / np.where(best_sums > 0, best_sums, np.inf)

        self._n_jobs = n_jobs
        self._arrays = _QueryArrays(
            starts=starts,
            rows=rows,
            gains=gains,
            discounts=discounts,
            ndcg_depth=ndcg_depth,
            pair_depth=pair_depth,
            ndcg_scales=compute_scales(ndcg_depth),
            pair_scales=compute_scales(pair_depth),
        )

    def has_ordered_pair(self) -> bool:
        """Return whether some query has two rows whose gains differ."""
        arrays = self._arrays
        first_gains = arrays.gains[arrays.rows[arrays.starts[:-1]]]
        return bool((arrays.gains != first_gains[self._query_by_row]).any())

    def compute_derivatives(self, raw_prediction: Floats) -> RowDerivatives:
        """Return LambdaMART's derivatives at `raw_prediction`, of shape (n_rows, 1)."""
        gradient = np.empty(len(raw_prediction))
        hessian = np.empty(len(raw_prediction))
        query_losses = 1 - self._evaluate(raw_prediction.ravel(), gradient, hessian)
        loss = query_losses[self._query_by_row]
        return RowDerivatives(gradient=gradient[:, None], hessian=hessian[:, None], loss=loss)

    def compute_mean_ndcg(self, scores: Floats, row_weights: Floats) -> float:
        """Return the mean NDCG of `scores` over the queries that have a relevant row, or 1 if there are none.

        A query's weight is the mean of its `row_weights`.
        """
        ndcg = self._evaluate(scores, np.empty(0), np.empty(0))
        weights = np.bincount(self._query_by_row, row_weights) / np.diff(self._arrays.starts)
        weights *= self._arrays.ndcg_scales > 0
        return float(np.average(ndcg, weights=weights)) if weights.any() else 1.0

    def _evaluate(self, scores: Floats, gradient: Floats, hessian: Floats) -> Floats:
        """Return each query's NDCG under `scores`. Also write `gradient` and `hessian`, unless they are empty."""
        arrays = self._arrays
        scores = np.ascontiguousarray(scores)
        ndcg = np.empty(len(arrays.ndcg_scales))
        work = _WORK_PER_ROW * len(scores)

        def evaluate_span(span: tuple[int, int]) -> None:
            query = _RankedQuery.allocate(len(arrays.discounts))
            _evaluate_queries(arrays, query, scores, span[0], span[1], ndcg, gradient, hessian)

        ThreadPool(self._n_jobs, work).parallel_for(evaluate_span, len(ndcg), work)
        return ndcg


@kernel
def _evaluate_queries(
    arrays: _QueryArrays,
    query: _RankedQuery,
    scores: Floats,
    start: int,
    stop: int,
    ndcg: Floats,
    gradient: Floats,
    hessian: Floats,
) -> None:
    """Write the results of `Queries._evaluate` for the queries from `start` to `stop`. `query` is scratch."""
    for query_index in range(start, stop):
        rows = arrays.rows[arrays.starts[query_index] : arrays.starts[query_index + 1]]
        if arrays.ndcg_scales[query_index] == 0:  # every order is as good as any other
            ndcg[query_index] = 1.0
            for index in range(len(rows) if len(gradient) else 0):
                gradient[rows[index]] = 0.0
                hessian[rows[index]] = 0.0
            continue
        for index in range(len(rows)):
            query.keys[index] = -scores[rows[index]]
        _sort_rows(query, len(rows))
        for rank in range(len(rows)):
            row = rows[query.order[rank]]
            query.scores[rank] = scores[row]
            query.gains[rank] = arrays.gains[row]
        ndcg[query_index] = arrays.ndcg_scales[query_index] * _compute_dcg(arrays, query, len(rows))
        if len(gradient):
            factor = _accumulate_pairs(arrays, query, len(rows), arrays.pair_scales[query_index])
            for rank in range(len(rows)):
                row = rows[query.order[rank]]
                gradient[row] = factor * query.gradient[rank]
                hessian[row] = factor * query.hessian[rank]


@inline
def _sort_rows(query: _RankedQuery, size: int) -> None:
    """Write the `order` of the first `size` of `query.keys`, with ties in their own order."""
    keys = query.keys
    for index in range(size):  # so that it stays valid if the keys of a diverged fit are NaN
        query.order[index] = index
    if size > _MAX_COUNTED_QUERY_SIZE:
        return sort_by_key(query.order, size, keys)
    # A key's rank is the number of keys before it. Counting those mispredicts no branch.
    store(keys, size, np.inf)
    for start in range(0, size, VECTOR_WIDTH):
        own_keys = load(keys, start)
        own_indices = make_lane_indices() + start
        ranks = splat(0)
        for index in range(start):
            ranks += where(keys[index] <= own_keys, splat(1), 0)
        for index in range(start, min(start + VECTOR_WIDTH, size)):
            ranks += where(keys[index] < own_keys, splat(1), 0)
            ranks += where(keys[index] == own_keys, where(own_indices > index, splat(1), 0), 0)
        for index in range(start + VECTOR_WIDTH, size):
            ranks += where(keys[index] < own_keys, splat(1), 0)
        store(query.ranks, start, ranks)
    for index in range(size):
        query.order[query.ranks[index]] = index


@inline
def _compute_dcg(arrays: _QueryArrays, query: _RankedQuery, size: int) -> float:
    """Return the discounted gain of `query`, which has `size` rows. Rows with equal scores share their mean gain."""
    depth = min(arrays.ndcg_depth, size)
    total = 0.0
    rank = 0
    while rank < depth:
        first_rank = rank
        gain_sum = 0.0
        discount_sum = 0.0
        while rank == first_rank or (rank < size and query.scores[rank] == query.scores[first_rank]):
            gain_sum += query.gains[rank]
            discount_sum += arrays.discounts[rank] * (rank < depth)
            rank += 1
        total += gain_sum / (rank - first_rank) * discount_sum
    return total


@inline
def _accumulate_pairs(arrays: _QueryArrays, query: _RankedQuery, size: int, scale: float) -> float:
    """Write the derivatives of the `size` rows of `query`, and return the factor that normalizes them."""
    for rank in range(size):
        # With e = exp(score), a pair is in the wrong order with probability e_worse / (e_better + e_worse).
        query.exponentials[rank] = math.exp(max(query.scores[rank] - query.scores[0], _MIN_EXPONENT))
        query.gradient[rank] = 0.0
        query.hessian[rank] = 0.0
    min_distance = 1.0 if query.scores[0] == query.scores[size - 1] else _MIN_SCORE_DISTANCE
    totals = splat(0.0)
    for rank in range(min(arrays.pair_depth, size - 1)):
        exponential = query.exponentials[rank]
        gradient_sums = splat(0.0)
        hessian_sums = splat(0.0)
        for start in range((rank + 1) // VECTOR_WIDTH * VECTOR_WIDTH, size, VECTOR_WIDTH):
            other_ranks = make_lane_indices() + start
            is_pair = min(other_ranks - rank, size - other_ranks) > 0
            gain_difference = query.gains[rank] - load(query.gains, start)
            discount_difference = arrays.discounts[rank] - load(arrays.discounts, start)
            distance = query.scores[rank] - load(query.scores, start) + min_distance
            other_exponentials = load(query.exponentials, start)
            inverse_total = 1.0 / (exponential + other_exponentials)
            signed_weight = where(is_pair, gain_difference * discount_difference * scale / distance, 0.0)
            probability = where(gain_difference > 0.0, other_exponentials, exponential) * inverse_total
            negative_gradient = signed_weight * probability  # of the row at `rank`, and the gradient of the other
            magnitude = max(negative_gradient, 0.0 - negative_gradient)
            hessian = magnitude * (1.0 - probability)
            store(query.gradient, start, load(query.gradient, start) + negative_gradient)
            store(query.hessian, start, load(query.hessian, start) + hessian)
            gradient_sums -= negative_gradient
            hessian_sums += hessian
            totals += magnitude
        query.gradient[rank] += reduce_sum(gradient_sums)
        query.hessian[rank] += reduce_sum(hessian_sums)
    total = 2 * reduce_sum(totals)
    return math.log2(1 + total) / total if total > 0 else 1.0
