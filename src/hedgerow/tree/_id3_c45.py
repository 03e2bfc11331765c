"""Quinlan's ID3 and C4.5, whose categorical splits have a branch for each level."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import Tags

from hedgerow._base.estimator import check_single_output
from hedgerow._table.dataset import Dataset
from hedgerow._table.tables import SparseTable, may_have_missing_values
from hedgerow._table.targets import find_declared_classes
from hedgerow._utils.param_validation import BOOLEAN, CLASS_WEIGHT, require_number
from hedgerow.tree._base import SINGLE_TREE_CONSTRAINTS, BaseDecisionTree, BaseTreeClassifier
from hedgerow.tree._exact.multiway import MultiwayParams
from hedgerow.tree._exact.training_context import BuilderParams
from hedgerow.tree._learner import PruningParams
from hedgerow.tree._model import TreeModel
from hedgerow.tree._multiway_learner import MultiwayLearner
from hedgerow.tree._parameters import GROWTH_CONSTRAINTS, resolve_row_count
from hedgerow.tree._pruning.base import Pruner
from hedgerow.tree._pruning.error_based import CONFIDENCE_CONSTRAINT, ErrorBased

_GROWTH_PARAMETERS = ("max_depth", "min_samples_split", "min_samples_leaf", "categorical_features", "random_state")
_MULTIWAY_CONSTRAINTS = {
    **{name: GROWTH_CONSTRAINTS[name] for name in _GROWTH_PARAMETERS},
    **SINGLE_TREE_CONSTRAINTS,
    "min_gain": require_number("[0, inf)"),
    "class_weight": CLASS_WEIGHT,
}
_DEFAULT_CONFIDENCE = 0.25


class BaseMultiwayTree(BaseTreeClassifier, BaseDecisionTree):
    """What ID3 and C4.5 have in common: one output, the entropy criterion, and declared levels and classes."""

    min_gain: float

    _keeps_declared_levels = True
    _supports_multi_output = False

    def _make_empty_model(self, dataset: Dataset, y: Any) -> TreeModel:
        check_single_output(self, y, dataset.output_count)
        model = super()._make_empty_model(dataset, y)
        return replace(model, class_order=find_declared_classes(y, dataset.classes[0]))

    def _resolve_builder_params(self, dataset: Dataset) -> BuilderParams:
        n_columns = dataset.schema.n_columns
        return BuilderParams(
            criterion="entropy",
            max_features=n_columns,
            max_depth=int(min(self.max_depth or 2**31, 2**31)),
            min_samples_split=max(2, resolve_row_count(self.min_samples_split, dataset.row_count)),
            min_samples_leaf=resolve_row_count(self.min_samples_leaf, dataset.row_count),
            monotonic_cst=np.zeros(n_columns, np.int8),
        )


class ID3Classifier(BaseMultiwayTree):
    """ID3 (Quinlan, 1986): split on the categorical column of largest information gain, with a branch for each level.

    It accepts only categorical columns, and no missing values in training. At prediction, a row with a missing or
    unseen level stops at the node that tests it.

    Parameters
    ----------
    max_depth : int, optional
        The maximum depth. The root has depth 0.
    min_samples_split, min_samples_leaf : int or float
        The minimum number of rows to split a node, and in each non-empty branch. A float is a fraction of all rows.
    min_gain : float
        The minimum information gain of a split, in bits. At 0, a split with no gain is made, so XOR can be learned.
    min_validation_gain : float, optional
        Make a split only if it alone lowers the validation error rate by more than this.
    pruning : pruner or {"rep", "pep", "ccp", "mep", "cvp", "opp", "ebp"}, optional
        The post-pruning method; see `hedgerow.pruning`.
    validation_fraction : float
        The fraction of the rows to hold out, if a validation set is needed and `fit` is given no X_val.
    class_weight : dict or "balanced", optional
        A factor for each row's weight, by class.
    categorical_features : "all", list of names or indices, or a boolean mask, optional
        The numeric columns to treat as categorical.
    derived_features : "auto" or list of str, optional
        As in `DecisionTreeClassifier`. See :doc:`/derived-features`.
    random_state : int or RandomState, optional
        It determines only the validation rows.

    Attributes
    ----------
    classes_, n_features_in_, feature_names_in_, feature_importances_, tree_, pruning_
        As in `DecisionTreeClassifier`.
    """

    _parameter_constraints = _MULTIWAY_CONSTRAINTS

    def __init__(
        self,
        *,
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_gain: float = 0.0,
        min_validation_gain: float | None = None,
        pruning: str | Pruner | None = None,
        validation_fraction: float = 1 / 3,
        class_weight: Any = None,
        categorical_features: Any = None,
        derived_features: Any = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        tags.input_tags.allow_nan = False
        tags.input_tags.sparse = False
        return tags

    def _make_learner(
        self, dataset: Dataset, empty_model: TreeModel, pruning: PruningParams, breaks_ties_randomly: bool = False
    ) -> MultiwayLearner:
        _check_id3_columns(dataset)
        multiway_params = MultiwayParams(min_gain=float(self.min_gain))
        return MultiwayLearner(dataset, empty_model, self._resolve_builder_params(dataset), pruning, multiway_params)


def _check_id3_columns(dataset: Dataset) -> None:
    """Raise a ValueError if a column of `dataset` is not categorical, or is missing in a row of positive weight."""
    schema = dataset.schema
    table = dataset.table
    if schema.n_levels.all() and not may_have_missing_values(table):
        return
    for column in range(schema.n_columns):
        title = schema.format_column_title(column)
        column_spec = schema.get_column(column)
        if isinstance(table, SparseTable) or not column_spec.has_levels:
            raise ValueError(
                f"{title} holds {column_spec.content_description}, but ID3 splits only categorical columns. Use "
                "C45Classifier (c45) or, if the values are labels, name the column in categorical_features."
            )
        is_missing = np.isnan(table.read_columns(column, column + 1)[0]) & (dataset.weights > 0)
        if is_missing.any():
            raise ValueError(
                f"{title} is missing (None or NaN) in row {is_missing.argmax()}, but ID3 does not support missing "
                "values. Use C45Classifier, or impute them."
            )


class C45Classifier(BaseMultiwayTree):
    """C4.5 release 8 (Quinlan, 1993 and 1996). With the default parameters it gives the tree of Weka's J48.

    It splits by gain ratio, on every level of a categorical column or at a threshold. A row with a missing value goes
    down every branch with a fraction of its weight. Sample weights are interpreted as row counts.

    Parameters
    ----------
    pruning : pruner, {"rep", "pep", "ccp", "mep", "cvp", "opp", "ebp"} or None
        The post-pruning method; see `hedgerow.pruning`. None is J48's -U, and "rep" its -R.
    confidence : float in (0, 0.5]
        The confidence factor of ``pruning="ebp"``; a smaller value prunes more. J48's -C.
    subtree_raising : bool
        Whether ``pruning="ebp"`` may replace a node by its largest branch. False is J48's -S.
    min_branch_weight : float
        At least two branches of a split must have this weight. J48's -M.
    binary_splits : bool
        Split a categorical column into one level and the rest. J48's -B.
    collapse : bool
        After growing, remove the subtrees that do not reduce the training error. False is J48's -O.
    mdl_correction : bool
        Penalize the gain of a threshold by the number of candidate thresholds. False is J48's -J.
    snap_thresholds : bool
        Lower each threshold from the midpoint to a training value. False is -doNotMakeSplitPointActualValue.
    laplace : bool
        Add one to each class count in `predict_proba`. J48's -A.
    min_gain : float
        The minimum information gain of the chosen split, in bits, after any MDL correction.

    The other parameters, and the attributes, are those of `ID3Classifier`.
    """

    confidence: float
    subtree_raising: bool
    min_branch_weight: float
    binary_splits: bool
    collapse: bool
    mdl_correction: bool
    snap_thresholds: bool
    laplace: bool

    _parameter_constraints = _MULTIWAY_CONSTRAINTS | {
        "confidence": CONFIDENCE_CONSTRAINT,
        "min_branch_weight": require_number("(0, inf)"),
        "subtree_raising": BOOLEAN,
        "binary_splits": BOOLEAN,
        "collapse": BOOLEAN,
        "mdl_correction": BOOLEAN,
        "snap_thresholds": BOOLEAN,
        "laplace": BOOLEAN,
    }

    def __init__(
        self,
        *,
        pruning: str | Pruner | None = "ebp",
        confidence: float = _DEFAULT_CONFIDENCE,
        subtree_raising: bool = True,
        min_branch_weight: float = 2,
        binary_splits: bool = False,
        collapse: bool = True,
        mdl_correction: bool = True,
        snap_thresholds: bool = True,
        laplace: bool = False,
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_gain: float = 0.0,
        min_validation_gain: float | None = None,
        validation_fraction: float = 1 / 3,
        class_weight: Any = None,
        categorical_features: Any = None,
        derived_features: Any = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _resolve_pruner(self) -> Pruner | None:
        if isinstance(self.pruning, str) and self.pruning == "ebp":
            return ErrorBased(self.confidence, subtree_raising=self.subtree_raising)
        overrides_raising = isinstance(self.pruning, ErrorBased) and not self.subtree_raising
        if self.confidence != _DEFAULT_CONFIDENCE or overrides_raising:
            raise ValueError(f"confidence and subtree_raising apply only to pruning='ebp', not to {self.pruning!r}.")
        return super()._resolve_pruner()

    def _set_pruner(self, pruner: Pruner | None) -> None:
        """Set `pruner`, and reset the parameters that apply only to the name "ebp"."""
        self.pruning = pruner
        self.confidence = _DEFAULT_CONFIDENCE
        self.subtree_raising = True

    def _make_learner(
        self, dataset: Dataset, empty_model: TreeModel, pruning: PruningParams, breaks_ties_randomly: bool = False
    ) -> MultiwayLearner:
        weights = dataset.weights
        min_split_weight = 2 * self.min_branch_weight
        if weights.sum() < min_split_weight - 1e-6 <= np.count_nonzero(weights):
            raise ValueError(
                f"C4.5 interprets sample weights as counts of rows, but they sum to {weights.sum():.6g} and a split "
                f"needs {min_split_weight:g}. Rescale them to a mean of 1, or lower min_branch_weight."
            )
        multiway_params = MultiwayParams(
            uses_gain_ratio=True,
            min_gain=float(self.min_gain),
            min_branch_weight=float(self.min_branch_weight),
            n_classes=len(empty_model.class_order),
            mdl_correction=bool(self.mdl_correction),
            binary_splits=bool(self.binary_splits),
        )
        return MultiwayLearner(
            dataset,
            replace(empty_model, is_smoothed=bool(self.laplace)),
            self._resolve_builder_params(dataset),
            pruning,
            multiway_params,
            snaps_thresholds=self.snap_thresholds,
            collapses=self.collapse,
        )
