"""What the fitted models of forests and bagging have in common: row samples, voting and out-of-bag estimates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from hedgerow._jit.typing import Array, Floats
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.schema import Schema
from hedgerow.ensemble._members import Member, MemberInput
from hedgerow.ensemble._sampling import Sampling

_MAX_SERIAL_ROW_COUNT = 10_000  # with so few rows, a member's NumPy calls are so brief that threads contend for the GIL


class OutOfBagEstimate(NamedTuple):
    """Each training row's mean out-of-bag prediction, and the score of those means, for one value of `voting`."""

    values: Floats
    score: float


@dataclass(frozen=True)
class OutOfBagSums:
    """Each training row's sums over those of the first `member_count` members that never drew it."""

    values: Floats  # (row_count, value_width)
    votes: Floats | None  # of hard voting; None in regression, and where they are known to equal `values`
    voter_counts: Floats  # (row_count,)
    member_count: int

    def compute_means(self, is_hard_voting: bool) -> Floats:
        """Return each row's mean, of the votes if `is_hard_voting`, or NaN if every member drew the row."""
        sums = self.votes if is_hard_voting and self.votes is not None else self.values
        return sums / np.where(self.voter_counts > 0, self.voter_counts, np.nan)[:, None]


@dataclass(frozen=True, eq=False, kw_only=True)
class ResampledModel:
    """Members that were fitted independently, each to its own sample of the rows, and that count equally."""

    schema: Schema
    classes: list[Array]
    samplings: list[Sampling]  # together they cover the members in order; empty if the samples are unknown
    is_hard_voting: bool = False
    oob_estimate: OutOfBagEstimate | None = None
    alternate_oob_estimate: OutOfBagEstimate | None = None  # for the other value of `is_hard_voting`
    oob_sums: OutOfBagSums | None = None  # what a warm start continues from; a model file omits it

    @cached_property
    def with_other_voting(self) -> Self:
        """The same members with the opposite `is_hard_voting`, and that method's out-of-bag estimate.

        A model file need not hold the other estimate, and the result then has none.
        """
        model = replace(self, is_hard_voting=not self.is_hard_voting)
        if self.has_only_pure_leaves:
            return model
        return replace(model, oob_estimate=self.alternate_oob_estimate, alternate_oob_estimate=self.oob_estimate)

    @property
    def member_count(self) -> int:
        raise NotImplementedError

    @property
    def has_only_pure_leaves(self) -> bool:
        """Whether the members are trees whose every leaf holds one class, so that soft and hard voting agree."""
        raise NotImplementedError

    def list_members(self) -> list[tuple[Member, Array]]:
        """Return each member with the columns that it was given."""
        raise NotImplementedError

    def sum_out_of_bag(self, inputs: MemberInput, previous: OutOfBagSums | None, n_jobs: int | None) -> OutOfBagSums:
        """Return the sums for the training rows `inputs`. Only the members that `previous` lacks are evaluated."""
        raise NotImplementedError

    def to_predictions(self, values: Floats) -> Array:
        """Convert the mean `values` of the members to what `predict` returns."""
        raise NotImplementedError

    def to_labels(self, codes: list[Array]) -> Array:
        """Convert each output's class indices in `codes` to labels."""
        raise NotImplementedError


def make_out_of_bag_pool(n_jobs: int | None, row_count: int, member_count: int) -> ThreadPool:
    """Return the threads that draw the samples of `member_count` members again, each of `row_count` rows."""
    return ThreadPool(n_jobs if row_count > _MAX_SERIAL_ROW_COUNT else 1, 10 * row_count * member_count)
