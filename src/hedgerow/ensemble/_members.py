"""How an ensemble evaluates one of its members, and presents it as an estimator.

hedgerow's own trees share one encoded table, and are kept as fitted models over all its columns. Any other member is a
fitted estimator, which receives the user's own container, restricted to its columns.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone

from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.containers import as_array, open_frame, reorder_columns, take_container_rows
from hedgerow._table.schema import EncodedTable, Schema
from hedgerow._table.tables import Table, take_rows
from hedgerow._utils.param_validation import require_integer
from hedgerow.tree._base import BaseDecisionTree
from hedgerow.tree._cart import DecisionTreeClassifier, DecisionTreeRegressor
from hedgerow.tree._extra_tree import ExtraTreeClassifier, ExtraTreeRegressor
from hedgerow.tree._id3_c45 import C45Classifier, ID3Classifier
from hedgerow.tree._model import TreeModel

type Member = TreeModel | BaseEstimator

N_ESTIMATORS_CONSTRAINT = require_integer(1, 1_000_000)


def is_builtin_tree(estimator: BaseEstimator) -> bool:
    """Return whether `estimator` is one of hedgerow's single trees.

    A subclass is not, as it may override `fit` or `predict`, which the shared table would bypass.
    """
    cart_classes = DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier, ExtraTreeRegressor
    return type(estimator) in (*cart_classes, ID3Classifier, C45Classifier)


@dataclass(frozen=True)
class MemberInput:
    """The same rows in the two forms that members take."""

    table: Table
    container: Any = None  # the user's array or frame, with the model's column order; None if no member needs it

    @classmethod
    def from_input(cls, X: Any, table: Table, schema: Schema, base_estimator: BaseEstimator) -> Self:
        """Return the input for copies of `base_estimator`. `table` is `X` as `schema` encodes it."""
        if is_builtin_tree(base_estimator):
            return cls(table)
        if isinstance(X, EncodedTable):
            X = X.source
        X = schema.convert_dict_input(X)
        if open_frame(X) is not None:
            return cls(table, reorder_columns(X, schema.names))
        return cls(table, X.tocsr() if sparse.issparse(X) else as_array(X))

    @property
    def row_count(self) -> int:
        return self.table.shape[0]

    def take_rows(self, rows: Array) -> MemberInput:
        """Return a copy of `rows` alone."""
        container = None if self.container is None else take_container_rows(self.container, rows)
        return MemberInput(take_rows(self.table, rows), container)

    def take_out_of_bag_rows(self, rows: Array) -> MemberInput:
        """Like `take_rows`, but with the first row in place of none, as a member cannot predict for zero rows.

        Assigning that one prediction to the empty `rows` has no effect.
        """
        return self.take_rows(rows if len(rows) else np.zeros(1, np.intp))

    def select_columns(self, columns: Array) -> Any:
        """Return `container` restricted to `columns`."""
        if np.array_equal(columns, np.arange(self.table.shape[1])):
            return self.container
        frame = open_frame(self.container)
        if frame is None:
            return self.container[:, columns]
        return frame[:, columns.tolist()].to_native()


def predict_member(
    member: Member, columns: Array, inputs: MemberInput, classes: list[Array], is_hard_voting: bool
) -> Floats:
    """Return a row of values for each of `inputs`: the outputs, the class probabilities, or a one-hot vote.

    `columns` are the member's, and `classes` the ensemble's. An estimator was fitted to the indices of those classes.
    """
    if isinstance(member, TreeModel):
        values = member.predict_values(inputs.table, 1)
        return member.to_one_hot_votes(values) if classes and is_hard_voting else values
    X = inputs.select_columns(columns)
    if not classes:
        return np.asarray(member.predict(X), np.float64).reshape(inputs.row_count, -1)
    values = np.zeros((inputs.row_count, len(classes[0])))
    if is_hard_voting or not hasattr(member, "predict_proba"):
        values[np.arange(inputs.row_count), np.asarray(member.predict(X), np.intp)] = 1
    else:  # the member's sample may have lacked a class
        values[:, np.asarray(member.classes_, np.intp)] = member.predict_proba(X)
    return values


def clone_for_columns(base_estimator: BaseEstimator, schema: Schema, columns: Array) -> BaseEstimator:
    """Return an unfitted copy of `base_estimator` for a table that has only these `columns` of `schema`."""
    estimator = clone(base_estimator)
    if isinstance(estimator, Estimator) and estimator.categorical_features is not None:
        categorical_columns = schema.find_indices(estimator.categorical_features, "categorical_features")
        indices = [index for index, column in enumerate(columns.tolist()) if column in categorical_columns]
        estimator.set_params(categorical_features=indices)
    return estimator


def bind_tree_model[TreeEstimator: BaseDecisionTree](
    estimator: TreeEstimator, member: TreeModel, seed: int | None, classes: list[Array]
) -> TreeEstimator:
    """Make the unfitted `estimator` hold `member`, as if it had been fitted with `seed` to the labels `classes`."""
    estimator.random_state = seed
    estimator._fitted = replace(member, classes=classes, ensemble_classes=member.classes)
    return estimator
