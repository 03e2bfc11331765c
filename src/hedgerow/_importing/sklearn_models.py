"""Reads scikit-learn's fitted trees, forests and boosters.

`sklearn.tree` converts a value to float32 before it compares, and the histogram boosters do not. Categorical splits and
the histogram boosters have no public interface, so this module reads private attributes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn import ensemble, tree
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.utils.validation import check_is_fitted

import hedgerow
from hedgerow._base.estimator import Estimator
from hedgerow._importing.boosters import SourceBooster, build_booster
from hedgerow._importing.columns import ColumnSample, make_column_spec, make_schema
from hedgerow._importing.errors import ModelImportError
from hedgerow._importing.parameters import select_parameters
from hedgerow._importing.trees import SourceTree, convert_trees, unpack_bitset, widen_float32_thresholds
from hedgerow._jit.typing import Array, Bools, Floats
from hedgerow._loss.losses import LOSS_IDS, SOFTMAX
from hedgerow._table.schema import Schema
from hedgerow.ensemble._forest_model import ForestModel
from hedgerow.tree._format import Tree
from hedgerow.tree._model import TreeModel

# The values of a node's `split_kind`.
_BITSET_SPLIT = 1
_HASH_SPLIT = 2


@dataclass(frozen=True)
class _SklearnColumns:
    """A model's `schema`, and the codes that scikit-learn's OrdinalEncoder gives to its levels."""

    schema: Schema
    codes_by_column: dict[int, Array]
    none_code_by_column: dict[int, int]  # for the encoder, None is a level and only NaN is missing

    @classmethod
    def from_estimator(cls, source: Any, sample: ColumnSample | None) -> Self:
        names = source.feature_names_in_.tolist() if hasattr(source, "feature_names_in_") else None
        schema = make_schema(source.n_features_in_, names, {}, sample)
        if getattr(source, "is_categorical_", None) is None:
            return cls(schema, {}, {})
        _, encoder, _ = source._preprocessor.transformers_[0]
        column_specs = dict(schema.column_specs)
        codes_by_column = {}
        none_code_by_column = {}
        for column, categories in zip(
            np.flatnonzero(source.is_categorical_).tolist(), encoder.categories_, strict=True
        ):
            name = schema.labels[column]
            if categories.dtype.kind in "Mm":
                raise ModelImportError(f"the levels of the categorical column {name!r} are dates or durations.")
            is_none = np.array([level is None for level in categories], np.bool_)
            is_nan = categories != categories
            if is_none.any() and is_nan.any():
                raise ModelImportError(f"it distinguishes None from NaN in the categorical column {name!r}.")
            if is_none.any():
                none_code_by_column[column] = int(is_none.argmax())
            codes_by_column[column] = np.flatnonzero(~is_none & ~is_nan)
            column_specs[column] = make_column_spec(categories[codes_by_column[column]])
        return cls(replace(schema, column_specs=column_specs), codes_by_column, none_code_by_column)

    def describe_routing(
        self, nodes: Array, columns: Array, is_categorical: Bools, route_codes: Callable[[int, Array], Bools]
    ) -> dict[str, Any]:
        """Return the routing fields of a `SourceTree`. ``route_codes(node, codes)`` says which codes go left."""
        missing_goes_left = nodes["missing_go_to_left"].astype(np.bool_)
        for column, none_code in self.none_code_by_column.items():
            for node in np.flatnonzero(is_categorical & (columns == column)).tolist():
                [missing_goes_left[node]] = route_codes(node, np.array([none_code]))
        return {
            "columns": columns,
            "is_categorical": is_categorical,
            "missing_goes_left": missing_goes_left,
            "find_left_levels": lambda node: route_codes(node, self.codes_by_column[int(columns[node])]),
        }


def import_sklearn_estimator(source: Any, sample: ColumnSample | None) -> Estimator | None:
    """Import `source`, or return None if it is not one of scikit-learn's trees, forests and gradient boosters."""
    for source_class, import_estimator in _IMPORTERS.items():
        if isinstance(source, source_class):
            check_is_fitted(source)
            return import_estimator(source, _SklearnColumns.from_estimator(source, sample), source_class.__name__)
    return None


def _import_tree(source: Any, columns: _SklearnColumns, class_name: str) -> Estimator:
    estimator = _make_estimator(source, class_name)
    estimator._fitted = TreeModel(
        schema=columns.schema,
        classes=_list_classes(source),
        trees=_convert_averaged_trees(source, [source], columns),
        max_features=int(source.max_features_),
    )
    return estimator


def _import_forest(source: Any, columns: _SklearnColumns, class_name: str) -> Estimator:
    estimator = _make_estimator(source, class_name)
    members = source.estimators_
    tree_parameters = select_parameters(type(estimator)._member_class, members[0].get_params() | {"random_state": None})
    del tree_parameters["random_state"]
    estimator._fitted = ForestModel(
        schema=columns.schema,
        classes=_list_classes(source),
        trees=_convert_averaged_trees(source, members, columns),
        max_features=int(members[0].max_features_),
        samplings=[],
        tree_parameters=[(tree_parameters, len(members))],
    )
    return estimator


def _import_exact_booster(source: Any, columns: _SklearnColumns, class_name: str) -> Estimator:
    init = source.init_
    is_constant = isinstance(init, str | DummyRegressor | DummyClassifier)
    if not is_constant or getattr(init, "strategy", None) == "stratified":
        raise ModelImportError(f"its init estimator, a {type(init).__name__}, does not predict a constant.")
    trees = convert_trees(
        _read_exact_tree(member.tree_, member.tree_.value[:, 0] * source.learning_rate, columns)
        for member in source.estimators_.ravel()
    )
    [baseline_prediction] = source._raw_predict_init(np.zeros((1, source.n_features_in_)))
    return _build_sklearn_booster(source, columns.schema, trees, baseline_prediction, source.get_params(deep=False))


def _import_histogram_booster(source: Any, columns: _SklearnColumns, class_name: str) -> Estimator:
    if not isinstance(source.loss, str):
        raise ModelImportError(f"its loss is a {type(source.loss).__name__} object, and not a name.")
    # The preprocessor moves the categorical columns to the front.
    column_order = np.argsort(
        [index not in columns.codes_by_column for index in range(source.n_features_in_)], stable=True
    )
    trees = convert_trees(
        _read_histogram_tree(predictor, column_order, columns)
        for predictors in source._predictors
        for predictor in predictors
    )
    names = ("learning_rate", "max_depth", "max_leaf_nodes", "min_samples_leaf", "l2_regularization", "max_bins")
    parameters = {name: getattr(source, name) for name in names}
    if source.loss == "quantile":
        parameters["alpha"] = float(source.quantile)
    return _build_sklearn_booster(source, columns.schema, trees, source._baseline_prediction[0], parameters)


def _build_sklearn_booster(
    source: Any, schema: Schema, trees: list[Tree], baseline_prediction: Floats, parameters: dict[str, Any]
) -> Estimator:
    booster = SourceBooster(
        schema=schema,
        trees=trees,
        baseline_prediction=np.array(baseline_prediction, np.float64),
        loss=SOFTMAX if len(baseline_prediction) > 1 else LOSS_IDS[source.loss],
        objective=source.loss,
        parameters=parameters,
    )
    return build_booster(booster, source)


def _make_estimator(source: Any, class_name: str) -> Any:
    """Return hedgerow's unfitted estimator called `class_name`, with the parameters of `source`."""
    estimator_class = getattr(hedgerow, class_name)
    return estimator_class(**select_parameters(estimator_class, source.get_params(deep=False)))


def _list_classes(source: Any) -> list[Array]:
    """Return the labels of each output of the tree or forest `source`."""
    if not is_classifier(source):
        return []
    return list(map(np.array, source.classes_ if source.n_outputs_ > 1 else [source.classes_]))


def _convert_averaged_trees(source: Any, members: list[Any], columns: _SklearnColumns) -> list[Tree]:
    """Return the trees of `members`, whose mean is the prediction of `source`."""
    widths = list(map(len, _list_classes(source))) or [1] * source.n_outputs_

    def read_member(member: Any) -> SourceTree:
        padded_values = member.tree_.value  # (n_nodes, n_outputs, max_n_classes)
        values = np.hstack([padded_values[:, output, :width] for output, width in enumerate(widths)])
        return replace(
            _read_exact_tree(member.tree_, values, columns),
            has_split_values=member.criterion == "absolute_error" or member.monotonic_cst is not None,
            has_class_values=is_classifier(source) and source.n_outputs_ == 1,
        )

    return convert_trees(map(read_member, members))


def _read_exact_tree(sklearn_tree: Any, values: Floats, columns: _SklearnColumns) -> SourceTree:
    """Return the ``tree_`` attribute `sklearn_tree`, with `values` in its nodes."""
    nodes = sklearn_tree.__getstate__()["nodes"]
    split_kinds = nodes["split_kind"]
    bitsets = nodes["left_cat_bitset"]

    def route_codes(node: int, codes: Array) -> Bools:
        if split_kinds[node] == _HASH_SPLIT:
            return _hash_codes(codes, seed=bitsets[node][0]) & 1 == 1
        return unpack_bitset(bitsets[node], codes)

    costs = nodes["impurity"] * nodes["weighted_n_node_samples"]
    is_categorical = np.isin(split_kinds, (_BITSET_SPLIT, _HASH_SPLIT))
    return SourceTree(
        left_children=nodes["left_child"],
        right_children=nodes["right_child"],
        thresholds=widen_float32_thresholds(nodes["threshold"]),
        gains=costs - costs[nodes["left_child"]] - costs[nodes["right_child"]],
        weights=nodes["weighted_n_node_samples"],
        row_counts=nodes["n_node_samples"],
        costs=costs,
        values=values,
        **columns.describe_routing(nodes, nodes["feature"], is_categorical, route_codes),
    )


def _hash_codes(codes: Array, seed: np.uint32) -> Array:
    """Return Wellons's lowbias32 hash of ``codes ^ seed``, whose lowest bit routes a level at a random split."""
    hashes = codes.astype(np.uint32) ^ seed
    hashes ^= hashes >> 16
    hashes *= np.uint32(0x7FEB352D)
    hashes ^= hashes >> 15
    hashes *= np.uint32(0x846CA68B)
    return hashes ^ (hashes >> 16)


def _read_histogram_tree(predictor: Any, column_order: Array, columns: _SklearnColumns) -> SourceTree:
    """Return the tree of a histogram booster's `predictor`, whose feature i is the column ``column_order[i]``."""
    nodes = predictor.nodes

    def route_codes(node: int, codes: Array) -> Bools:
        return unpack_bitset(predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]], codes)

    is_leaf = nodes["is_leaf"] > 0
    is_categorical = (nodes["is_categorical"] > 0) & ~is_leaf
    return SourceTree(
        left_children=np.where(is_leaf, -1, nodes["left"].astype(np.int64)),
        right_children=nodes["right"],
        thresholds=nodes["num_threshold"],
        gains=nodes["gain"],
        weights=nodes["count"],
        row_counts=nodes["count"],
        values=nodes["value"][:, None],
        **columns.describe_routing(nodes, column_order[nodes["feature_idx"]], is_categorical, route_codes),
    )


# An ExtraTreeClassifier is a DecisionTreeClassifier, and likewise for the regressor.
_IMPORTERS: dict[type, Callable[[Any, _SklearnColumns, str], Estimator]] = {
    tree.DecisionTreeClassifier: _import_tree,
    tree.DecisionTreeRegressor: _import_tree,
    ensemble.RandomForestClassifier: _import_forest,
    ensemble.RandomForestRegressor: _import_forest,
    ensemble.ExtraTreesClassifier: _import_forest,
    ensemble.ExtraTreesRegressor: _import_forest,
    ensemble.GradientBoostingClassifier: _import_exact_booster,
    ensemble.GradientBoostingRegressor: _import_exact_booster,
    ensemble.HistGradientBoostingClassifier: _import_histogram_booster,
    ensemble.HistGradientBoostingRegressor: _import_histogram_booster,
}
