"""The rows that each member is fitted to. A sample is never stored: it is drawn again from the member's seed."""

import zlib
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Floats, Int64s
from hedgerow._table.containers import MAX_ROWS
from hedgerow._table.dataset import Dataset
from hedgerow._table.tables import SparseTable, take_rows
from hedgerow._utils.param_validation import is_integer
from hedgerow._utils.rng import RandomGenerator, draw_integer
from hedgerow.ensemble._weighted_sampling import (
    compute_expected_counts,
    compute_inclusion_probabilities,
    draw_with_replacement,
    draw_without_replacement,
)

_CHECKSUM_ROW_COUNT = 16


@dataclass(frozen=True, eq=False, kw_only=True)
class Sampling:
    """How the rows of some consecutive members were drawn. A row is eligible if its weight is positive."""

    seeds: Int64s  # one for each member
    n_rows: int
    zero_weight_rows: Int64s  # these are never drawn
    n_draws: int  # 0 if each member takes every eligible row once
    rows_checksum: int  # shows whether a later call passes the same rows
    with_replacement: bool = True
    # For each eligible row. If this is None the draw is uniform, and the weights multiply its counts.
    expected_counts: Floats | None = None

    @classmethod
    def from_dataset(
        cls,
        dataset: Dataset,
        weights: Floats,
        seeds: Int64s,
        max_samples: float | None,
        *,
        resamples: bool,
        with_replacement: bool,
    ) -> Self:
        """Return the sampling of `dataset` by `weights`. If `resamples` is false, nothing is drawn.

        `max_samples` is a count, a fraction of the eligible rows, or None for as many draws as there are such rows.
        """
        zero_weight_rows = np.flatnonzero(weights == 0).astype(np.int64)
        n_eligible = len(weights) - len(zero_weight_rows)
        requested_draws: float = n_eligible
        if max_samples is not None:
            requested_draws = max_samples if is_integer(max_samples) else max(1, max_samples * n_eligible)
        max_draws = MAX_ROWS if with_replacement else n_eligible
        if requested_draws > max_draws:
            raise ValueError(
                f"max_samples requests {requested_draws:,.0f} draws for each member, but the limit is {max_draws:,}."
            )
        n_draws = 0
        if resamples and (with_replacement or requested_draws < n_eligible):
            n_draws = int(requested_draws)
        expected_counts = None
        if n_draws and has_unequal_weights(weights):
            expected_counts = compute_expected_counts(weights[weights > 0], n_draws, with_replacement)
        return cls(
            seeds=seeds,
            n_rows=len(weights),
            zero_weight_rows=zero_weight_rows,
            n_draws=n_draws,
            rows_checksum=compute_checksum(dataset),
            with_replacement=with_replacement,
            expected_counts=expected_counts,
        )

    def append_to(self, previous: list[Sampling]) -> list[Sampling]:
        """Return the non-empty list `previous` followed by this sampling.

        It is merged into the last of `previous` if only their seeds differ, so that repeated warm starts store the
        per-row arrays once.
        """
        last = previous[-1]
        names = [field.name for field in fields(self) if field.name != "seeds"]
        if all(np.array_equal(getattr(self, name), getattr(last, name)) for name in names):
            return [*previous[:-1], replace(last, seeds=np.append(last.seeds, self.seeds))]
        return [*previous, self]

    def draw_counts(self, seed: int) -> Floats:
        """Return how often each row occurs in the sample of the member with `seed`."""
        return self.draw_count_matrix(np.array([seed], np.int64))[0]

    def draw_count_matrix(self, seeds: Int64s) -> Floats:
        """Return the result of `draw_counts` for each of `seeds`, as the rows of a matrix."""
        n_eligible = self.n_rows - len(self.zero_weight_rows)
        counts = np.empty((len(seeds), n_eligible))
        if not self.n_draws:
            counts[:] = 1
        elif self.expected_counts is not None:
            draw = draw_with_replacement if self.with_replacement else draw_without_replacement
            for seed, member_counts in zip(seeds.tolist(), counts, strict=True):
                member_counts[:] = draw(self.expected_counts, self.n_draws, seed)
        elif self.with_replacement:
            _draw_bootstraps(RandomGenerator(0), seeds, self.n_draws, counts.ravel())
        else:
            counts[:] = 0
            for seed, member_counts in zip(seeds.tolist(), counts, strict=True):
                rng = np.random.default_rng(seed)
                member_counts[rng.choice(n_eligible, self.n_draws, replace=False, shuffle=False)] = 1
        return self._expand_to_all_rows(counts)

    def compute_residual_weights(self, weights: Floats) -> Floats:
        """Return the factor for each row's count that applies the part of `weights` that the draw did not.

        `weights` are those that the rows were drawn by. The factors are 1 after a weighted draw with replacement.
        """
        if self.expected_counts is None:
            return weights
        if self.with_replacement:
            return np.ones(self.n_rows)
        eligible_weights = np.delete(weights, self.zero_weight_rows)
        uncapped_counts = compute_expected_counts(eligible_weights, self.n_draws, with_replacement=True)
        return self._expand_to_all_rows(uncapped_counts / self.expected_counts)

    def compute_out_of_bag_weights(self, weights: Floats) -> Floats:
        """Return `weights` corrected for the bias of a member's out-of-bag rows towards the rarely drawn ones."""
        if self.expected_counts is None:
            return weights
        probabilities = self.expected_counts
        if self.with_replacement:
            probabilities = compute_inclusion_probabilities(self.expected_counts, self.n_draws)
        return weights / np.maximum(1 - self._expand_to_all_rows(probabilities), np.finfo(np.float64).eps)

    def _expand_to_all_rows(self, values: Floats) -> Floats:
        """Return `values`, whose last axis is for the eligible rows, with a zero inserted for each other row."""
        if not len(self.zero_weight_rows):
            return values
        return np.insert(values, self.zero_weight_rows - np.arange(len(self.zero_weight_rows)), 0.0, axis=-1)


def draw_seeds(random_state: np.random.RandomState, count: int) -> Int64s:
    """Return a seed for each of `count` members. A larger `count` extends the sequence, as a warm start needs."""
    return random_state.randint(2**31 - 1, size=count, dtype=np.int64)


def has_unequal_weights(weights: Floats) -> bool:
    """Return whether the positive entries of `weights` differ."""
    return bool(((weights > 0) & (weights < weights.max())).any())


def compute_checksum(dataset: Dataset) -> int:
    """Hash all the targets and a few rows of `dataset`. Neither the container nor rounding to float32 affects it."""
    rows = np.linspace(0, dataset.row_count - 1, _CHECKSUM_ROW_COUNT).astype(np.intp)
    table = take_rows(dataset.without_derived_features().table, rows)
    values = table.matrix.data if isinstance(table, SparseTable) else table.read_rows(0, _CHECKSUM_ROW_COUNT)
    with np.errstate(over="ignore"):
        nonzeros = values[np.abs(values) > 0].astype(np.float32)
    return zlib.crc32(nonzeros.data, zlib.crc32(dataset.targets.data))


def list_member_draws(samplings: list[Sampling], first_member: int = 0) -> list[tuple[Sampling, int]]:
    """Return the sampling and the seed of each member from the index `first_member` on."""
    draws = []
    for sampling in samplings:
        draws += [(sampling, seed) for seed in sampling.seeds[first_member:].tolist()]
        first_member = max(0, first_member - len(sampling.seeds))
    return draws


def supports_out_of_bag(samplings: list[Sampling]) -> bool:
    """Return whether all `samplings` draw from the same table, and each leaves some of its rows out."""
    tables = {(sampling.n_rows, sampling.rows_checksum) for sampling in samplings}
    return len(tables) == 1 and all(sampling.n_draws for sampling in samplings)


@kernel
def _draw_bootstraps(rng: RandomGenerator, seeds: Int64s, n_draws: int, counts: Floats) -> None:
    """Write the counts of `n_draws` uniform draws to one row of the flattened `counts` for each of `seeds`."""
    n_rows = len(counts) // len(seeds)
    for member in range(len(seeds)):
        rng.state = seeds[member]
        member_counts = counts[member * n_rows :]
        for row in range(n_rows):
            member_counts[row] = 0.0
        for _ in range(n_draws):
            member_counts[draw_integer(rng, n_rows)] += 1.0
