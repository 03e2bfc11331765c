"""A fitted booster: its raw prediction is a baseline plus the sum of its trees' leaf values."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from hedgerow._boosting.interval_model import IntervalModel
from hedgerow._jit.typing import Floats, Records
from hedgerow._loss.losses import LOSS_SPECS, TWEEDIE, LossSpec, select_tweedie_loss
from hedgerow._parallel.thread_pool import split_range
from hedgerow._table.dataset import Dataset
from hedgerow._table.tables import Table
from hedgerow.tree._model import FittedTrees
from hedgerow.tree._predict.predictor import Predictor

MAX_LEAF_INDEX_COUNT = 2**22  # rows times trees whose leaves are held in memory at once

# A round's mean losses. Each is NaN if there are no such rows. The field names are part of the file format.
ROUND_LOSSES = np.dtype(
    [
        ("training", "f8"),  # on its in-bag rows, after the round
        ("validation", "f8"),
        ("out_of_bag_before", "f8"),  # on the training rows that it did not draw, before the round
        ("out_of_bag", "f8"),
        ("rate", "f8"),  # the round's learning rate
    ]
)


class ScoreHistory(NamedTuple):
    """The scores before the first round and after each. `validation` is empty if there were no validation rows."""

    training: Floats
    validation: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class BoostingModel(FittedTrees):
    """A round has a tree for each output, or one with vector leaves. Leaf values include the learning rate."""

    loss: int  # an index in LOSS_SPECS
    power: float = 0.0  # of the Tweedie loss
    baseline_prediction: Floats  # the raw prediction of each output before the first round
    init: Any = None  # a fitted estimator, whose raw predictions are added to the baseline
    round_losses: Records  # ROUND_LOSSES
    validation_losses: Floats  # with `scoring`, the negated scores
    scoring: str | None = None  # the name of the score that the validation set was measured by
    intervals: IntervalModel | None = None
    score_history: ScoreHistory | None = None  # of the HistGradientBoosting estimators, if they stop early
    # If `validation_losses` come from a trial, the number of this model's rounds that each of them stands for.
    rounds_per_trial_round: float = 1.0
    resolved_params: dict[str, Any]  # the value that each "auto" parameter took
    seed: int
    tree_parameters: list[tuple[dict[str, Any], int]]  # for each call of `fit`, with the number of rounds it added

    @cached_property
    def loss_spec(self) -> LossSpec:
        return select_tweedie_loss(self.power) if self.loss == TWEEDIE else LOSS_SPECS[self.loss]

    @property
    def n_outputs(self) -> int:
        return len(self.baseline_prediction)

    @property
    def n_targets(self) -> int:
        """The number of columns of y."""
        return 1 if self.loss_spec.predicts_quantile else len(self.classes) or self.n_outputs

    @property
    def value_width(self) -> int:
        """The number of values in a leaf: 1 or, with vector leaves, one for each output."""
        return self.trees[0].values.shape[1] if self.trees else 1

    @property
    def trees_per_round(self) -> int:
        return self.n_outputs // self.value_width

    @property
    def n_rounds(self) -> int:
        return len(self.trees) // self.trees_per_round

    @property
    def has_loss_history(self) -> bool:
        """Whether the fit recorded any loss. An imported model has none."""
        return len(self.validation_losses) > 0 or not np.isnan(self.round_losses["training"]).all()

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.trees, self.schema, n_groups=self.trees_per_round)

    @cached_property
    def _baseline_row(self) -> Floats:
        return np.array(self.baseline_prediction, np.float64, ndmin=2)

    def truncate(self, n_rounds: int) -> Self:
        """Return the model of the first `n_rounds`. It has no intervals, which hold only for all of them."""
        if n_rounds == self.n_rounds:
            return self
        [(tree_parameters, _)] = self.tree_parameters
        return replace(
            self,
            trees=self.trees[: n_rounds * self.trees_per_round],
            round_losses=self.round_losses[:n_rounds],
            validation_losses=self.validation_losses[: math.ceil(n_rounds / self.rounds_per_trial_round)],
            tree_parameters=[(tree_parameters, n_rounds)],
            intervals=None,
        )

    def predict_initial_raw(self, X: Any, n_rows: int, offsets: Floats | None) -> Floats:
        """Return the raw predictions of the `n_rows` in `X`, which have `offsets`, before the first round."""
        raw_prediction = self._baseline_row.repeat(n_rows, 0)
        if offsets is not None and self.init is None:  # the predictions of `init` include the offsets
            raw_prediction += offsets[:, None]
        if self.init is None:
            return raw_prediction
        link = self.loss_spec.link
        predictions = self.init.predict_proba(X) if link.is_for_classes else self.init.predict(X)
        init_raw_prediction = link.apply(np.asarray(predictions, np.float64).reshape(n_rows, -1))
        expected_shape = (n_rows, 1) if link.is_sorted else raw_prediction.shape  # quantiles share their start
        if init_raw_prediction.shape != expected_shape or not np.isfinite(init_raw_prediction).all():
            raise ValueError(
                f"The init estimator {self.init!r} must return one finite prediction for each row and class."
            )
        return raw_prediction + init_raw_prediction

    def predict_start(self, X: Any, dataset: Dataset, n_jobs: int | None) -> Floats:
        """Return the raw predictions of `dataset`, which is `X` in a fit: one row if they are all equal."""
        if not self.trees and self.init is None and dataset.offsets is None:
            return self.baseline_prediction[None]
        raw_prediction = self.predict_initial_raw(X, dataset.row_count, dataset.offsets)
        if self.trees and dataset.row_count:
            self.predictor.add_values(dataset.table, raw_prediction, n_jobs)
        return raw_prediction

    def predict_raw(self, X: Any, table: Table, n_jobs: int | None) -> Floats:
        """Return the raw predictions, of shape (n_rows, n_outputs), for `table`, which is `X` encoded."""
        raw_prediction = self.predict_initial_raw(X, table.shape[0], self.schema.compute_offsets(table))
        if self.trees:  # a scorer also sees the model before its first round
            self.predictor.add_values(table, raw_prediction, n_jobs)
        return raw_prediction

    def staged_predict_raw(self, X: Any, table: Table, n_jobs: int | None) -> Iterator[Floats]:
        """Yield the result of `predict_raw` after each round."""
        raw_prediction = self.predict_initial_raw(X, table.shape[0], self.schema.compute_offsets(table))
        return self.iterate_stages(table, raw_prediction, n_jobs)

    def iterate_stages(self, table: Table, raw_prediction: Floats, n_jobs: int | None) -> Iterator[Floats]:
        """Add each round's values for `table` to `raw_prediction`, and yield a copy of it."""
        if not len(raw_prediction):  # a process of a cluster may have no validation rows
            yield from itertools.repeat(raw_prediction, self.n_rounds)
            return
        trees_per_round = self.trees_per_round
        rounds_per_batch = max(1, MAX_LEAF_INDEX_COUNT // raw_prediction.size)
        for start, stop in split_range(len(self.trees), trees_per_round * rounds_per_batch):
            trees = self.trees[start:stop]
            nodes_by_tree = Predictor(trees, self.schema).find_leaves(table, n_jobs).T
            for tree_index, (tree, node_indices) in enumerate(zip(trees, nodes_by_tree, strict=True)):
                first_output = tree_index % trees_per_round
                outputs = slice(first_output, first_output + self.value_width)
                leaf_indices = np.cumsum(~tree.is_split)[node_indices] - 1
                raw_prediction[:, outputs] += tree.compute_leaf_values()[leaf_indices]
                if first_output == trees_per_round - 1:
                    yield raw_prediction.copy()

    def compute_importances(self) -> Floats:
        """Return each input column's fraction of the total gain of all the splits."""
        gains = np.zeros(self.schema.n_columns)
        for tree in self.trees:
            gains += tree.compute_column_gains(self.schema.n_columns)
        return self.schema.credit_inputs(gains / (np.sum(gains) or 1.0))
