"""A fitted forest."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hedgerow._jit.typing import Array
from hedgerow._parallel.thread_pool import split_range
from hedgerow.ensemble._members import Member, MemberInput
from hedgerow.ensemble._resampled_model import OutOfBagSums, ResampledModel, make_out_of_bag_pool
from hedgerow.ensemble._sampling import list_member_draws
from hedgerow.tree._format import Tree
from hedgerow.tree._model import TreeModel
from hedgerow.tree._predict.predictor import MAX_SKIPPED_TREE_COUNT, Predictor


@dataclass(frozen=True, eq=False, kw_only=True)
class ForestModel(TreeModel, ResampledModel):
    """CART trees over the same columns, which one predictor traverses together."""

    tree_parameters: list[tuple[dict[str, Any], int]]  # of each fit, with the number of trees that it added

    @property
    def member_count(self) -> int:
        return len(self.trees)

    @property
    def has_only_pure_leaves(self) -> bool:
        return not any(len(tree.values) for tree in self.trees)

    @cached_property
    def edited_model_cache(self) -> dict[tuple[Tree, ...], ForestModel]:
        """At most one forest that the user made from this one by editing ``estimators_``, keyed by its trees."""
        return {}

    def make_member(self, tree: Tree) -> TreeModel:
        """Return one `tree` of the forest as a model of its own."""
        return TreeModel(schema=self.schema, classes=self.classes, trees=[tree], max_features=self.max_features)

    def list_members(self) -> list[tuple[Member, Array]]:
        columns = np.arange(self.schema.n_columns)
        return [(self.make_member(tree), columns) for tree in self.trees]

    def sum_out_of_bag(self, inputs: MemberInput, previous: OutOfBagSums | None, n_jobs: int | None) -> OutOfBagSums:
        """Return the sums for the training rows `inputs`. Only the trees that `previous` lacks are traversed.

        One traversal serves both voting methods. A second block of columns accumulates each impure leaf's vote minus
        its class probabilities, so the two blocks add up to the votes, which are integers.
        """
        row_count = inputs.row_count
        width = self.value_width
        needs_votes = bool(self.classes) and not self.has_only_pure_leaves
        sums = np.zeros((row_count, 2 * width if needs_votes else width))
        voter_counts = np.zeros(row_count)
        first_tree = 0
        if previous is not None:
            first_tree = previous.member_count
            voter_counts += previous.voter_counts
            sums[:, :width] = previous.values
            if previous.votes is not None:
                sums[:, width:] = previous.votes - previous.values
        trees = self.trees[first_tree:]
        draws = list_member_draws(self.samplings, first_tree)

        def prepare_batch(span: tuple[int, int]) -> tuple[Predictor, Array, Array]:
            """Return a predictor for `span`, and for each row a mask of the trees that drew it and how many did not."""
            start, stop = span
            in_bag_bits = np.zeros(row_count, np.uint16)
            for bit, (sampling, seed) in enumerate(draws[start:stop]):
                in_bag_bits |= (sampling.draw_counts(seed) > 0) * np.uint16(1 << bit)
            batch = trees[start:stop]
            if needs_votes:
                batch = list(map(self._append_vote_differences, batch))
            return Predictor(batch, self.schema), in_bag_bits, stop - start - np.bitwise_count(in_bag_bits)

        pool = make_out_of_bag_pool(n_jobs, row_count, len(trees))
        for spans in itertools.batched(split_range(len(trees), MAX_SKIPPED_TREE_COUNT), pool.size, strict=False):
            for predictor, in_bag_bits, batch_voter_counts in pool.map(prepare_batch, spans):
                voter_counts += batch_voter_counts
                predictor.add_values(inputs.table, sums, n_jobs, skipped=in_bag_bits)
        values = sums[:, :width]
        votes = np.rint(values + sums[:, width:]) if needs_votes else None
        return OutOfBagSums(np.ascontiguousarray(values), votes, voter_counts, len(self.trees))

    def _append_vote_differences(self, tree: Tree) -> Tree:
        """Return a copy of `tree` whose class probabilities are followed by the one-hot vote minus those."""
        return replace(tree, values=np.hstack([tree.values, self.to_one_hot_votes(tree.values) - tree.values]))
