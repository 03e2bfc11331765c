"""The base class of every estimator.

The result of `fit` is one immutable model, which is assigned last, and the fitted attributes are properties that read
it. So a fit that fails or is interrupted leaves the estimator unchanged.
"""

import functools
import json
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.utils import Tags

from hedgerow._base.fitted_model import FittedModel
from hedgerow._base.foreign_parameters import explain_foreign_parameters, reject_foreign_parameters
from hedgerow._base.out_of_fold import copy_out_of_fold_values, find_cross_fitted_kinds
from hedgerow._base.scoring import score_classifier, score_regressor
from hedgerow._features.stage import FeatureOptions, derive_features, may_derive_features, resolve_kinds
from hedgerow._jit.typing import Array
from hedgerow._parallel.communicator import LOCAL, Communicator
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.containers import reorder_columns
from hedgerow._table.dataset import Dataset
from hedgerow._table.schema import Schema
from hedgerow._table.summary import Summary
from hedgerow._table.tables import Table
from hedgerow._utils.param_validation import Constraint

ORIGIN_METADATA_KEY = b"hedgerow.origin"  # in the schema of an Arrow table from `read_table`


class Estimator[Model: FittedModel = Any](BaseEstimator):
    """An estimator whose `fit` produces a `Model`."""

    _parameter_constraints: ClassVar[dict[str, Constraint]]  # one for each parameter
    categorical_features: Any
    derived_features: Any
    _model_class: ClassVar[type]  # the class of the fitted model
    _fitted: Model | None = None
    _schema_and_origin: tuple[Schema | None, Mapping[str, Any]] = None, {}
    _communicator: Communicator = LOCAL  # in a distributed fit, it reaches the processes with the other rows

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Wrap a new constructor, and replace the `score` of scikit-learn's mixins, which take precedence over this."""
        if "__init__" in vars(cls):
            cls.__init__ = explain_foreign_parameters(cls.__init__)  # type: ignore[method-assign]
        inherited_score = getattr(cls, "score", None)
        if inherited_score is ClassifierMixin.score:
            cls.score = score_classifier
        elif inherited_score is RegressorMixin.score:
            cls.score = score_regressor
        super().__init_subclass__(**kwargs)  # it reads the signature of `score`, for metadata routing

    @classmethod
    @functools.cache
    def _get_param_names(cls) -> list[str]:
        """Cache the names. scikit-learn inspects the signature at every `clone`, which takes as long as a small fit."""
        return super()._get_param_names()

    def set_params(self, **params: Any) -> Self:
        """Set parameters as in scikit-learn."""
        own_names = self._get_param_names()
        reject_foreign_parameters(self, [name for name in params if name not in own_names], "set_params")
        return super().set_params(**params)

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    @property
    def _model(self) -> Model:
        if self._fitted is None:
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")
        return self._fitted

    @property
    def _origin(self) -> Mapping[str, Any]:
        """The metadata about the training file. What was assigned is discarded when a fit infers a new schema."""
        if self._fitted is None:
            return {}
        schema, origin = self._schema_and_origin
        return origin if self._fitted.schema is schema else self._fitted.schema.file_origin

    @_origin.setter
    def _origin(self, origin: Mapping[str, Any]) -> None:
        self._schema_and_origin = self._model.schema, origin

    @property
    def n_features_in_(self) -> int:
        return self._model.schema.inputs.n_columns

    @property
    def feature_names_in_(self) -> Array:
        if not self._model.schema.has_string_names:
            raise AttributeError("feature_names_in_ requires a fit on a data frame whose column names are all strings.")
        return np.array(self._model.schema.names, object)

    @property
    def derived_features_(self) -> Summary:
        """The ``name``, ``kind`` and input ``columns`` of each derived feature. They follow the input columns."""
        schema = self._model.schema
        features = schema.derived_features
        return Summary(
            name=np.array([feature.name for feature in features], object),
            kind=np.array([feature.kind for feature in features], object),
            columns=np.array([", ".join(schema.labels[feature.source_columns]) for feature in features], object),
        )

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Store the arguments of ``__init__`` unchanged, as scikit-learn requires."""
        for name in self._parameter_constraints:
            setattr(self, name, arguments[name])

    def _check_parameters(self) -> None:
        """Raise an InvalidParameterError if a parameter violates its constraint."""
        for name, constraint in self._parameter_constraints.items():
            if not constraint.accepts(value := getattr(self, name)):
                constraint.check(value, name, type(self).__name__)

    def _replace_model(self, model: Model) -> None:
        self._fitted = model

    def _get_schema_options(self) -> tuple[Any, bool]:
        """Return the arguments `categorical_features` and `keeps_declared_levels` of `Schema.infer`."""
        return self.categorical_features, False

    def _get_class_weight(self) -> Any:
        """Return the class weights that a training dataset has."""
        return getattr(self, "class_weight", None)

    def _get_log_link_power(self) -> float | None:
        """Return the Tweedie power of the loss if the model has a log link, and otherwise None."""
        return None

    def _select_offset_columns(self, schema: Schema) -> Schema:
        """Return `schema` with the `exposure_column` and the `offset_column`, if the estimator has those parameters."""
        exposure_column = getattr(self, "exposure_column", None)
        if exposure_column is not None and self._get_log_link_power() is None:
            raise ValueError(
                "exposure_column multiplies the prediction, so it needs a log link: a Poisson, gamma or Tweedie loss. "
                "To add a column to the prediction, use offset_column."
            )
        return schema.with_offset_columns(exposure_column, getattr(self, "offset_column", None))

    def _read_dataset(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        time: Any = None,
        previous_model: FittedModel | None = None,
    ) -> Dataset:
        """Validate the arguments of `fit`. A warm start keeps the schema and classes of its `previous_model`."""
        dataset = self._encode_dataset(X, y, sample_weight, groups, time, previous_model)
        if previous_model is not None:
            return self._restore_out_of_fold_values(dataset, X) or dataset
        return self._derive_features(dataset)

    def _encode_dataset(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        time: Any = None,
        previous_model: FittedModel | None = None,
    ) -> Dataset:
        """Like `_read_dataset`, but with only the derived features that the schema has, as prediction computes them."""
        check_index_alignment(X, y=y, sample_weight=sample_weight, groups=groups, time=time)
        n_jobs = getattr(self, "n_jobs", 1)
        if previous_model is None:
            schema, table = Schema.infer(X, *self._get_schema_options(), n_jobs=n_jobs)
            schema = _attach_file_origin(self._select_offset_columns(schema), X)
        else:
            schema = previous_model.schema
            if self._select_offset_columns(schema) != schema:
                raise ValueError("warm_start cannot change exposure_column or offset_column.")
            table = self._encode_features(X)
        dataset = Dataset.from_table(
            schema,
            table,
            y,
            sample_weight,
            is_classification=is_classifier(self),
            classes=None if previous_model is None else previous_model.classes,
            class_weight=self._get_class_weight(),
            groups=groups,
            time=time,
            communicator=self._communicator,
            n_jobs=n_jobs,
        )
        return dataset.extract_offsets(self._get_log_link_power())

    def _derive_features(self, dataset: Dataset) -> Dataset:
        """Return the training `dataset` with the features that `derived_features` asks for, unless it has some."""
        kinds = resolve_kinds(self.derived_features)
        if dataset.schema.derived_features or not may_derive_features(dataset, kinds):
            return dataset
        return derive_features(dataset, self._make_feature_options(dataset, kinds))

    def _restore_out_of_fold_values(self, dataset: Dataset, X: Any) -> Dataset | None:
        """Return `dataset`, which is `X` under the fitted schema, with the text and linear scores of the fit.

        Return None if it has such a score, and these rows give none like it.
        """
        kinds = find_cross_fitted_kinds(dataset.schema)
        if not kinds:
            return dataset
        schema, table = Schema.infer(reorder_columns(X, dataset.schema.names), *self._get_schema_options())
        inputs = replace(dataset, schema=self._select_offset_columns(schema), table=table)
        inputs = inputs.extract_offsets(dataset.log_link_power)
        if not may_derive_features(inputs, kinds):
            return None
        rederived = derive_features(inputs, self._make_feature_options(inputs, kinds))
        return copy_out_of_fold_values(rederived, dataset)

    def _make_feature_options(self, dataset: Dataset, kinds: frozenset[str]) -> FeatureOptions:
        """Return what this estimator allows, of the features of `kinds` that could be derived from `dataset`."""
        return FeatureOptions(kinds=kinds, is_for_trees=False, categorical_features=self.categorical_features)

    def _encode_features(self, X: Any) -> Table:
        """Encode `X` with the fitted schema. Warn if only one of them has column names."""
        schema = self._model.schema
        name = type(self).__name__
        table, has_names = schema.encode(X, name, getattr(self, "n_jobs", 1))
        if schema.has_string_names and not has_names:
            _warn_positional_matching(f"X does not have valid feature names, but {name} was fitted with feature names.")
        elif has_names and schema.names is None:
            _warn_positional_matching(f"X has feature names, but {name} was fitted without feature names.")
        return table


def get_fitted_model(estimator: object, caller: str) -> Any:
    """Return the fitted model of `estimator`. If it is not hedgerow's, raise a TypeError that names `caller`."""
    if not isinstance(estimator, Estimator):
        advice = " Pass its best_estimator_." if hasattr(estimator, "best_estimator_") else ""
        raise TypeError(f"{caller} takes one of hedgerow's models, not a {type(estimator).__name__}.{advice}")
    return estimator._model


def _attach_file_origin(schema: Schema, X: Any) -> Schema:
    """Return `schema` with the record of how `X` was read, if it is a table from `read_table`."""
    metadata = getattr(getattr(X, "schema", None), "metadata", None)
    if isinstance(metadata, dict) and ORIGIN_METADATA_KEY in metadata:
        return replace(schema, file_origin=json.loads(metadata[ORIGIN_METADATA_KEY]))
    return schema


def _warn_positional_matching(reason: str) -> None:
    warnings.warn(f"{reason} Its columns are matched by position.", UserWarning, stacklevel=4)


def warn_if_column_vector(y: Any) -> None:
    """Issue scikit-learn's DataConversionWarning if `y` has shape (n_rows, 1)."""
    if getattr(y, "shape", ())[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel(), or one column."
        warnings.warn(message, DataConversionWarning, stacklevel=3)


def check_single_output(estimator: BaseEstimator, y: Any, output_count: int) -> None:
    """Raise a ValueError if `y`, which has `output_count` columns, has more than the one that `estimator` supports."""
    if output_count > 1:
        name = type(estimator).__name__
        raise ValueError(f"y should be a 1d array, but it has {output_count} columns. Fit one {name} to each.")
    warn_if_column_vector(y)


def combine_outputs(results: list[Any], combine: Callable[[list[Any]], Any] = list) -> Any:
    """Return the only one of `results`, or ``combine(results)`` if there are several outputs, as scikit-learn does."""
    return results[0] if len(results) == 1 else combine(results)
