"""Fits the members of a bagging or AdaBoost ensemble."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import has_fit_parameter

from hedgerow._jit.typing import Array, Floats, Int64s
from hedgerow._parallel.thread_collective import ThreadContext
from hedgerow._table.containers import take_container_rows
from hedgerow._table.dataset import Dataset
from hedgerow._table.targets import Labels, apply_class_weights
from hedgerow.ensemble._members import Member, MemberInput, clone_for_columns, is_builtin_tree
from hedgerow.tree._learner import MemberOptions, TreeLearner


class MemberFitter:
    """Fits copies of `base_estimator` to `dataset`, each with its own row weights, columns and seed.

    `inputs` and `y` are the same rows in the user's containers. With `is_bagging`, CART trees break ties between
    columns at random, which makes them more diverse.
    """

    def __init__(
        self, base_estimator: BaseEstimator, dataset: Dataset, inputs: MemberInput, y: Any, *, is_bagging: bool
    ) -> None:
        self.base_estimator = base_estimator
        self.supports_sample_weight: bool = has_fit_parameter(base_estimator, "sample_weight")
        self.tree_learner: TreeLearner | None = None  # for hedgerow's own trees, which share one ranked table
        self._dataset = dataset
        self._inputs = inputs
        self._fixed_class_weights: Floats | None = None  # a factor for each row
        if not is_builtin_tree(base_estimator):
            return
        self.tree_learner = base_estimator._make_member_learner(dataset, y, breaks_ties_randomly=is_bagging)
        if dataset.classes and base_estimator.class_weight is not None and not is_bagging:
            # Balancing the classes again in each round would undo the boosting.
            weights = dataset.weights
            self._fixed_class_weights = self._apply_class_weight(weights) / np.where(weights > 0, weights, 1)

    def fit(
        self,
        weights: Floats,
        columns: Array,
        seed: int,
        cancel_flag: Int64s,
        repeats_rows: bool = False,
        thread_context: ThreadContext | None = None,
    ) -> Member:
        """Return a member that is fitted to `columns` with the row `weights`.

        With `repeats_rows`, or if the member does not support sample weights, `weights` must be integers. Each thread
        of a group that grows one CART tree passes its `thread_context`, and its own part of the columns.
        """
        if self.tree_learner is None:
            return self._fit_estimator(weights, columns, seed, repeats_rows)
        if self._fixed_class_weights is not None:
            weights = weights * self._fixed_class_weights
        elif self._dataset.classes:
            weights = self._apply_class_weight(weights)
        column_mask = np.zeros(self._dataset.schema.n_columns, np.uint8)
        column_mask[columns] = 1
        if thread_context is not None and thread_context.group_size == 1:
            thread_context = None
        options = MemberOptions(seed, column_mask, thread_context)
        return self.tree_learner.fit_member(self._dataset.with_weights(weights), cancel_flag, options)

    def _apply_class_weight(self, weights: Floats) -> Floats:
        labels = Labels(self._dataset.classes, self._dataset.targets)
        return apply_class_weights(self.base_estimator.class_weight, labels, weights)

    def _fit_estimator(self, weights: Floats, columns: Array, seed: int, repeats_rows: bool) -> BaseEstimator:
        dataset = self._dataset
        estimator = self._make_estimator(columns, seed)
        X = self._inputs.select_columns(columns)
        y = dataset.y if dataset.output_count == 1 else dataset.targets.T
        if self.supports_sample_weight and not repeats_rows:
            estimator.fit(X, y, sample_weight=weights)
        else:
            rows = np.repeat(np.arange(len(weights)), weights.astype(np.intp))
            estimator.fit(take_container_rows(X, rows), y[rows])
        return estimator

    def _make_estimator(self, columns: Array, seed: int) -> BaseEstimator:
        """Return an unfitted member. Its parameters refer to classes by index, as its target does, and to `columns`."""
        dataset = self._dataset
        estimator = clone_for_columns(self.base_estimator, dataset.schema, columns)
        labels = dataset.classes[0].tolist() if dataset.classes else []
        for name, value in estimator.get_params().items():
            if name.rpartition("__")[2] == "random_state":
                estimator.set_params(**{name: seed})
            elif name.endswith("class_weight") and isinstance(value, dict) and set(value) <= set(labels):
                weight_by_index = {labels.index(label): weight for label, weight in value.items()}
                estimator.set_params(**{name: weight_by_index})
        return estimator
