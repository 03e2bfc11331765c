"""Fitted models that consist of trees."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow._jit.intrinsics import select
from hedgerow._jit.typing import Array, Floats, Int32s, Int64s
from hedgerow._table.schema import Schema
from hedgerow._table.tables import SparseTable, Table, may_have_missing_values
from hedgerow._utils.pickling import PickleFieldsMixin
from hedgerow.tree._format import Tree, compute_impurity_importances
from hedgerow.tree._nodes import Nodes
from hedgerow.tree._predict.fractional import FractionalPredictor
from hedgerow.tree._predict.predictor import Predictor
from hedgerow.tree._predict.used_columns import UsedColumns
from hedgerow.tree._pruning.record import PruningRecord
from hedgerow.tree._view import TreeView

TIE_TOLERANCE = 1e-9  # with a `class_order`, probabilities that are this close to the maximum tie with it
_MAX_SUMMED_CLASS_COUNT = 16  # above this, looking up a node's label is faster than summing its probabilities
_MIN_ROWS_FOR_PACKING = 500  # below this, packing a tree costs more than the packed predictor saves


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedTrees(PickleFieldsMixin):
    """The fields that single trees, forests and gradient boosting models have in common."""

    schema: Schema
    classes: list[Array]  # the labels of each output; empty in regression
    trees: list[Tree]
    max_features: int


@dataclass(frozen=True, eq=False, kw_only=True)
class TreeModel(FittedTrees):
    """A model that predicts the mean of its trees' leaf values: a single tree or a forest."""

    is_hard_voting: bool = False  # whether each tree casts one vote for its most probable class
    # The next three fields apply to single trees.
    class_order: tuple[int, ...] = ()  # class indices in tie-breaking order; -1 is a declared class with no rows
    is_smoothed: bool = False  # whether the probabilities get Laplace smoothing
    pruning: PruningRecord | None = None
    # The next two fields apply to the members of an ensemble.
    ensemble_classes: list[Array] | None = None  # the ensemble's labels, of which `classes` may hold the indices
    has_costs: bool = True  # False for a gradient boosting tree, whose leaves store no cost

    @property
    def value_width(self) -> int:
        """The number of values in a leaf."""
        return self.trees[0].values.shape[1]

    @cached_property
    def predictor(self) -> Predictor | FractionalPredictor:
        """A predictor that is correct for any row."""
        if self.is_smoothed or not self.trees[0].has_direct_routing:
            return FractionalPredictor(Nodes(self.trees[0]), self.is_smoothed)
        return self.make_predictor(self.trees)

    @cached_property
    def restriction(self) -> tuple[UsedColumns, TreeModel] | None:
        """The used columns and the model of those alone, if that saves much encoding."""
        columns = UsedColumns.from_trees(self.trees, self.schema)
        return None if columns is None else (columns, replace(self, trees=columns.trees, schema=columns.schema))

    @cached_property
    def view(self) -> TreeView:
        """The ``tree_`` attribute of a model that has one tree."""
        return TreeView(self.trees[0], self.schema, self.classes, self._find_first_tree_leaves)

    def _find_first_tree_leaves(self, table: Table) -> Int32s:
        return self.predictor.find_leaves(table, None)[:, 0]

    def make_predictor(self, trees: list[Tree]) -> Predictor:
        """Return a predictor for `trees` that follows this model's voting mode."""
        if self.is_hard_voting:
            trees = [replace(tree, values=self.to_one_hot_votes(tree.values)) for tree in trees]
        return Predictor(trees, self.schema)

    def predict_values(self, table: Table, n_jobs: int | None) -> Floats:
        """Return the mean leaf values of each row of `table`, with shape (n_rows, value_width)."""
        sums = np.zeros((table.shape[0], self.value_width))
        self._select_predictor(table).add_values(table, sums, n_jobs)
        if len(self.trees) > 1:
            sums /= len(self.trees)
        return sums

    def _select_predictor(self, table: Table) -> Predictor | FractionalPredictor:
        """Return the fastest predictor that is correct for `table`.

        Rows without missing values need none of the routing rules that only `FractionalPredictor` implements.
        """
        predictor = self.predictor
        if isinstance(predictor, Predictor) or self.is_smoothed or table.shape[0] < _MIN_ROWS_FOR_PACKING:
            return predictor
        tree = self.trees[0]
        # A categorical split may leave a level to its surrogates, and `Predictor` reads no sparse categorical column.
        if (len(tree.surrogates) or isinstance(table, SparseTable)) and tree.splits["kind"].any():
            return predictor
        return predictor if may_have_missing_values(table) else self._complete_rows_predictor

    @cached_property
    def _complete_rows_predictor(self) -> Predictor:
        """A packed predictor for the single tree, which is correct only for rows without missing values."""
        tree = self.trees[0]
        splits = tree.splits.copy()
        splits["missing"] %= 2  # the parity also gives the direction of a LEVEL_SET
        return self.make_predictor([replace(tree, splits=splits, surrogates=tree.surrogates[:0])])

    def predict(self, table: Table, n_jobs: int | None) -> Array:
        """Return the label or the regression value of each row of `table`."""
        if self.value_width > _MAX_SUMMED_CLASS_COUNT and isinstance(self.predictor, FractionalPredictor):
            end_nodes = np.concatenate([assignments.nodes for assignments in self.predictor.assign_leaves(table)])
            # If every row ends at one node, no (n_rows, n_classes) array of probabilities is needed.
            if len(end_nodes) == table.shape[0]:
                return self._node_predictions.take(end_nodes, axis=0)
        return self.to_predictions(self.predict_values(table, n_jobs))

    @cached_property
    def _node_predictions(self) -> Array:
        assert isinstance(self.predictor, FractionalPredictor)
        return self.to_predictions(self.predictor.values)

    def split_outputs(self, probabilities: Floats) -> list[Floats]:
        """Split the columns of `probabilities` into one array for each output."""
        if len(self.classes) == 1:
            return [probabilities]
        return np.hsplit(probabilities, np.cumsum([len(labels) for labels in self.classes[:-1]]))

    def to_predictions(self, values: Floats) -> Array:
        """Convert the mean leaf `values` to what `predict` returns."""
        if not self.classes:
            return values[:, 0] if self.value_width == 1 else values
        return self.to_labels([self.argmax_class(probabilities) for probabilities in self.split_outputs(values)])

    def argmax_class(self, probabilities: Floats) -> Array:
        """Return the index of the most probable class in each row of one output's `probabilities`."""
        if not self.class_order:
            return probabilities.argmax(1)
        class_order = np.array([index for index in self.class_order if index >= 0], np.int64)
        class_indices = np.empty(len(probabilities), np.int64)
        _find_ordered_argmax(np.ravel(probabilities), probabilities.shape[1], class_order, class_indices)
        return class_indices

    def to_one_hot_votes(self, values: Floats) -> Floats:
        """Return an array like `values` that has 1 for the most probable class of each output, and otherwise 0."""
        votes = [
            np.arange(probabilities.shape[1]) == self.argmax_class(probabilities)[:, None]
            for probabilities in self.split_outputs(values)
        ]
        return np.hstack(votes, dtype=np.float64)

    def to_encoded_predictions(self, values: Floats) -> Floats:
        """Return the regression value or the predicted class index for each row of a single output's `values`."""
        predictions = self.argmax_class(values) if self.classes else values[:, 0]
        return predictions.astype(np.float64)

    def compute_leaf_predictions(self) -> Floats:
        """Return the encoded prediction of each leaf of the first tree, without expanding pure leaves to one-hot."""
        tree = self.trees[0]
        value_indices = tree.leaves["value"]
        predictions = (~value_indices).astype(np.float64)
        has_values = value_indices >= 0
        predictions[has_values] = self.to_encoded_predictions(tree.values)[value_indices[has_values]]
        return predictions

    def to_labels(self, class_indices: list[Array]) -> Array:
        """Return the labels for `class_indices`, which holds one array of indices for each output."""
        labels = [classes.take(indices) for classes, indices in zip(self.classes, class_indices, strict=True)]
        if len(labels) == 1:
            return labels[0]
        has_mixed_dtypes = len({classes.dtype.kind for classes in self.classes}) > 1
        return np.stack(labels, axis=1, dtype=object if has_mixed_dtypes else None)

    def compute_importances(self) -> Floats:
        """Return the impurity-based feature importances of the input columns."""
        return self.schema.credit_inputs(compute_impurity_importances(self.trees, self.schema.n_columns))


@kernel
def _find_ordered_argmax(probabilities: Floats, n_classes: int, class_order: Int64s, class_indices: Int64s) -> None:
    """Write to `class_indices` each row's first class in `class_order` that is within TIE_TOLERANCE of its maximum."""
    for row in range(len(class_indices)):
        row_probabilities = probabilities[row * n_classes :]
        maximum = 0.0
        best_class = class_order[0]
        for class_index in range(n_classes):
            maximum = select(row_probabilities[class_index] > maximum, row_probabilities[class_index], maximum)
        for rank in range(len(class_order) - 1, -1, -1):
            is_tied = row_probabilities[class_order[rank]] >= maximum - TIE_TOLERANCE
            best_class = select(is_tied, class_order[rank], best_class)
        class_indices[row] = best_class
