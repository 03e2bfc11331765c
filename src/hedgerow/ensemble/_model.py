"""The fitted models of bagging and AdaBoost, whose members are copies of any base estimator."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from sklearn.base import BaseEstimator

from hedgerow._jit.typing import Array, Floats, Int64s
from hedgerow._table.schema import Schema
from hedgerow._utils.pickling import PickleFieldsMixin
from hedgerow.ensemble._column_subsets import restrict_tree_model
from hedgerow.ensemble._medians import SortedLeafValues
from hedgerow.ensemble._members import Member, MemberInput, bind_tree_model, clone_for_columns, predict_member
from hedgerow.ensemble._resampled_model import OutOfBagSums, ResampledModel, make_out_of_bag_pool
from hedgerow.ensemble._sampling import list_member_draws
from hedgerow.ensemble._weight_update import WeightUpdate
from hedgerow.tree._model import TreeModel
from hedgerow.tree._predict.predictor import Predictor


@dataclass(frozen=True, eq=False, kw_only=True)
class EnsembleModel(PickleFieldsMixin):
    """Fitted copies of `base_estimator`. Each is converted to an estimator only when a user asks for it."""

    schema: Schema
    classes: list[Array]
    base_estimator: BaseEstimator  # of the newest members
    members: list[Member]
    columns: list[Int64s]  # the input columns of each member

    @cached_property
    def forest(self) -> TreeModel | None:
        """The members as one model, or None unless they are all trees that `Predictor` supports."""
        if not all(
            isinstance(member, TreeModel) and member.trees[0].has_direct_routing and not member.class_order
            for member in self.members
        ):
            return None
        return replace(self.members[0], trees=[member.trees[0] for member in self.members], pruning=None)

    def get_estimator(self, index: int) -> BaseEstimator:
        """Return member `index` as an estimator that takes its own columns, as scikit-learn's members do."""
        if self._estimator_cache[index] is None:
            self._estimator_cache[index] = self._make_estimator(index)
        return self._estimator_cache[index]

    @cached_property
    def estimators(self) -> tuple[BaseEstimator, ...]:
        """Every member, as `get_estimator` returns it."""
        return tuple(map(self.get_estimator, range(len(self.members))))

    @cached_property
    def _estimator_cache(self) -> list[BaseEstimator | None]:
        return [None] * len(self.members)

    def _make_estimator(self, index: int) -> BaseEstimator:
        member = self.members[index]
        if not isinstance(member, TreeModel):
            return member
        columns = self.columns[index]
        estimator = clone_for_columns(self._get_base_estimator(index), self.schema, columns)
        model = restrict_tree_model(member, columns)
        return bind_tree_model(estimator, model, self._get_seed(index), self._get_member_classes())

    def _get_base_estimator(self, index: int) -> BaseEstimator:
        """Return the estimator that member `index` is a copy of."""
        return self.base_estimator

    def _get_seed(self, index: int) -> int | None:
        """Return the seed of member `index`, or None if it is unknown."""
        raise NotImplementedError

    def _get_member_classes(self) -> list[Array]:
        """Return the labels that a tree predicts as an estimator, which follow scikit-learn's ensemble."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class BaggingModel(EnsembleModel, ResampledModel):
    """Members that were fitted independently, to random rows and columns."""

    # Those of the fits before the last warm start, each with the number of members that it added.
    previous_base_estimators: list[tuple[BaseEstimator, int]]
    # A model file records the voting method only as a parameter of the estimator, which completes a loaded model.
    is_voting_known: bool = True

    @property
    def member_count(self) -> int:
        return len(self.members)

    @property
    def has_only_pure_leaves(self) -> bool:
        return all(
            isinstance(member, TreeModel) and not len(member.trees[0].values) and member.trees[0].has_direct_routing
            for member in self.members
        )

    @cached_property
    def column_copies(self) -> tuple[Int64s, ...]:
        """A copy of each member's `columns`, which a caller may modify without changing the predictions."""
        return tuple(columns.copy() for columns in self.columns)

    def predict_values(self, inputs: MemberInput, n_jobs: int | None) -> Floats:
        """Return the members' mean output, class probabilities or one-hot vote for each row of `inputs`."""
        if self._voting_forest is not None:
            return self._voting_forest.predict_values(inputs.table, n_jobs)
        member_values = (
            predict_member(member, columns, inputs, self.classes, self.is_hard_voting)
            for member, columns in self.list_members()
        )
        total = 0.0 + next(member_values)  # a new array, as the first may belong to the member
        for values in member_values:
            total += values
        return total / len(self.members)

    @cached_property
    def _voting_forest(self) -> TreeModel | None:
        return None if self.forest is None else replace(self.forest, is_hard_voting=self.is_hard_voting)

    def list_members(self) -> list[tuple[Member, Array]]:
        return list(zip(self.members, self.columns, strict=True))

    def list_base_estimators(self) -> list[tuple[BaseEstimator, int]]:
        """Return the base estimator of every fit, with the number of members that it added."""
        newest_count = len(self.members) - sum(count for _, count in self.previous_base_estimators)
        return [*self.previous_base_estimators, (self.base_estimator, newest_count)]

    def sum_out_of_bag(self, inputs: MemberInput, previous: OutOfBagSums | None, n_jobs: int | None) -> OutOfBagSums:
        row_count = inputs.row_count
        first_member = previous.member_count if previous else 0
        voter_counts = previous.voter_counts.copy() if previous else np.zeros(row_count)
        value_sums = previous.values.copy() if previous else None
        vote_sums = None
        if self.classes and not self.has_only_pure_leaves:
            vote_sums = np.zeros((row_count, len(self.classes[0])))
            if previous:
                vote_sums += previous.values if previous.votes is None else previous.votes
        draws = list_member_draws(self.samplings, first_member)

        def predict_out_of_bag(index: int) -> tuple[Array, Floats, Floats | None]:
            sampling, seed = draws[index - first_member]
            rows = np.flatnonzero(sampling.draw_counts(seed) == 0)
            member_inputs = inputs.take_out_of_bag_rows(rows)
            return rows, *self._predict_values_and_votes(index, member_inputs, vote_sums is not None)

        def add_predictions(predictions: list[tuple[Array, Floats, Floats | None]], span: tuple[int, int]) -> None:
            assert value_sums is not None
            for rows, values, votes in predictions:  # in order, so that the sums do not depend on the thread count
                entries = slice(*rows.searchsorted(span))
                value_sums[rows[entries]] += values[entries]
                voter_counts[rows[entries]] += 1
                if vote_sums is not None and votes is not None:
                    vote_sums[rows[entries]] += votes[entries]

        has_only_trees = all(isinstance(member, TreeModel) for member in self.members[first_member:])
        pool = make_out_of_bag_pool(n_jobs if has_only_trees else 1, row_count, len(draws))
        for indices in itertools.batched(range(first_member, len(self.members)), pool.size, strict=False):
            predictions = pool.map(predict_out_of_bag, indices)
            if value_sums is None:
                value_sums = np.zeros((row_count, predictions[0][1].shape[1]))
            pool.parallel_for(partial(add_predictions, predictions), row_count, 10 * row_count * len(indices))
        assert value_sums is not None
        return OutOfBagSums(value_sums, vote_sums, voter_counts, len(self.members))

    def _predict_values_and_votes(
        self, index: int, inputs: MemberInput, needs_votes: bool
    ) -> tuple[Floats, Floats | None]:
        """Return the values of the member at `index` for `inputs` and, if `needs_votes`, its one-hot votes."""
        member = self.members[index]
        columns = self.columns[index]
        values = predict_member(member, columns, inputs, self.classes, is_hard_voting=False)
        if not needs_votes:
            return values, None
        if isinstance(member, TreeModel):
            return values, member.to_one_hot_votes(values)
        if hasattr(member, "predict_proba"):  # its `predict` need not be the most probable class
            return values, predict_member(member, columns, inputs, self.classes, is_hard_voting=True)
        return values, values

    def to_predictions(self, values: Floats) -> Array:
        if self.classes:
            return self.classes[0][values.argmax(axis=1)]
        return values[:, 0] if values.shape[1] == 1 else values

    def to_labels(self, codes: list[Array]) -> Array:
        return self.classes[0][codes[0]]

    def _get_base_estimator(self, index: int) -> BaseEstimator:
        return self._member_base_estimators[index]

    @cached_property
    def _member_base_estimators(self) -> list[BaseEstimator]:
        return [estimator for estimator, count in self.list_base_estimators() for _ in range(count)]

    def _get_seed(self, index: int) -> int | None:
        return self._seeds[index] if self._seeds else None

    @cached_property
    def _seeds(self) -> list[int]:
        return [seed for _, seed in list_member_draws(self.samplings)]

    def _get_member_classes(self) -> list[Array]:
        return [np.arange(len(labels)) for labels in self.classes]


@dataclass(frozen=True, eq=False, kw_only=True)
class AdaBoostModel(EnsembleModel):
    """Members that were fitted in sequence, each with a weight for its vote."""

    errors: Floats  # each member's weighted training error
    vote_weights: Floats
    weight_update: WeightUpdate
    stop_reason: str
    seeds: list[int] | None  # of each member; a model file may omit them

    @cached_property
    def vote_predictor(self) -> Predictor:
        """A predictor that adds each tree's vote weight to the class that it predicts. It requires `forest`."""
        trees = []
        for member, vote_weight in zip(self.members, self.vote_weights, strict=True):
            tree = member.trees[0]
            class_indices, value_indices = np.unique(member.compute_leaf_predictions(), return_inverse=True)
            leaves = tree.leaves.copy()
            leaves["value"] = value_indices
            one_hot_votes = class_indices[:, None] == np.arange(member.value_width)
            trees.append(replace(tree, leaves=leaves, values=vote_weight * one_hot_votes))
        return Predictor(trees, self.schema)

    @cached_property
    def sorted_leaf_values(self) -> SortedLeafValues:
        """The index that finds the weighted medians of regression trees. It requires `forest`."""
        return SortedLeafValues.from_trees([member.trees[0] for member in self.members], self.vote_weights)

    def _get_seed(self, index: int) -> int | None:
        return self.seeds[index] if self.seeds else None

    def _get_member_classes(self) -> list[Array]:
        return self.classes
