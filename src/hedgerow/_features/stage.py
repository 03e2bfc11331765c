"""The step of a fit that appends derived features to its dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from hedgerow._features.calendar import make_calendar_features
from hedgerow._features.linear import fit_linear_features
from hedgerow._features.pairs import make_arithmetic_features, make_category_pairs
from hedgerow._features.sample import FeatureSample
from hedgerow._features.scores import CrossFittedFeature
from hedgerow._features.screening import rank_columns, select_features
from hedgerow._features.text import fit_text_features
from hedgerow._jit.typing import Array, Floats
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.column_reader import compact_indices
from hedgerow._table.dataset import Dataset
from hedgerow._table.derivation import FeatureProgram
from hedgerow._table.expressions import SINGLE_COLUMN_KINDS, DerivedFeature, FeatureKind
from hedgerow._table.folds import CROSS_FITTING_FOLD_COUNT
from hedgerow._table.schema import ColumnSpec, EncodedTable, Schema
from hedgerow._table.tables import MatrixTable, SparseTable, assign_columns, take_rows
from hedgerow._utils.param_validation import NONE, Constraint, require_one_of

type FittedFeature = DerivedFeature | CrossFittedFeature

_KIND = require_one_of(*get_args(FeatureKind))
DERIVED_FEATURES = (
    require_one_of("auto")
    | NONE
    | Constraint(
        lambda value: isinstance(value, list | tuple | set | frozenset) and all(map(_KIND.accepts, value)),
        f"a list whose items are {_KIND.description}",
    )
)
_MAX_REPEATED_FRACTION_OF_FREE_TEXT = 0.05
_WORK_PER_SCORE = 50  # in nanoseconds


def resolve_kinds(derived_features: Any, auto_kinds: frozenset[str] = SINGLE_COLUMN_KINDS) -> frozenset[str]:
    """Return the kinds that a valid value of the parameter `derived_features` selects."""
    return auto_kinds if isinstance(derived_features, str) else frozenset(derived_features or ())


@dataclass(frozen=True, kw_only=True)
class FeatureOptions:
    """What an estimator allows to be derived."""

    kinds: frozenset[str]
    is_for_trees: bool
    monotonic_columns: frozenset[int] = frozenset()  # a feature of one of these could break its constraint
    allows_interactions: bool = True
    categorical_features: Any = None  # the user says that these are not text

    def make_sample(self, dataset: Dataset) -> FeatureSample:
        """Return the sample of `dataset` on which to choose its features."""
        schema = dataset.schema.inputs
        excluded_columns = self.monotonic_columns.union(schema.empty_columns, schema.offset_indices)
        columns = [column for column in range(schema.n_columns) if column not in excluded_columns]
        return FeatureSample(dataset.absorb_offsets(), columns, self.allows_interactions)


def may_derive_features(dataset: Dataset, kinds: frozenset[str]) -> bool:
    """Return whether `dataset` could have features of `kinds`. A sparse matrix has none, as they would be dense."""
    applicable_kinds = kinds if dataset.schema.column_specs else kinds - SINGLE_COLUMN_KINDS
    return bool(applicable_kinds) and not isinstance(dataset.table, SparseTable)


def derive_features(dataset: Dataset, options: FeatureOptions) -> Dataset:
    """Return the dense `dataset`, which has only input columns, with the features that `options` ask for."""
    if options.kinds & SINGLE_COLUMN_KINDS:
        sample = options.make_sample(dataset)
        features: list[FittedFeature] = []
        if "calendar" in options.kinds:
            features += make_calendar_features(sample, options.is_for_trees)
        if "text" in options.kinds:
            declared_categories = dataset.schema.find_indices(options.categorical_features, "categorical_features")
            features += fit_text_features(sample, declared_categories)
        dataset = _discard_free_text_levels(append_features(dataset, sample, features), sample)
    if options.kinds - SINGLE_COLUMN_KINDS and options.allows_interactions:
        sample = options.make_sample(dataset)
        features = make_multi_column_features(sample, options.kinds, rank_columns(sample))
        dataset = append_features(dataset, sample, features)
    return dataset


def make_multi_column_features(
    sample: FeatureSample, kinds: frozenset[str], ranked_columns: list[int], residuals: Floats | None = None
) -> list[FittedFeature]:
    """Return the features of `kinds` that combine several of `ranked_columns`, of which the first is the strongest.

    The pairs are selected to explain a model's `residuals`, of shape (n_outputs, n_sampled_rows), or else the targets.
    """
    features: list[FittedFeature] = []
    if "arithmetic" in kinds:
        features += select_features(sample, make_arithmetic_features(sample, ranked_columns), residuals)
    if "category_pairs" in kinds:
        features += select_features(sample, make_category_pairs(sample, ranked_columns), residuals)
    if "linear" in kinds:
        features += fit_linear_features(sample, ranked_columns)
    return features


def append_features(dataset: Dataset, sample: FeatureSample, features: Sequence[FittedFeature]) -> Dataset:
    """Return `dataset` with a further column for each of `features`, which were fitted to `sample`."""
    if not features:
        return dataset
    fixed = [item for item in features if isinstance(item, DerivedFeature)]
    cross_fitted = [item for item in features if isinstance(item, CrossFittedFeature)]
    inputs = EncodedTable(dataset.schema, dataset.table)
    columns: list[Array] = []
    if fixed:
        columns += list(_evaluate_features(fixed, inputs, dataset.n_jobs))
    if cross_fitted:
        columns += list(_evaluate_out_of_fold(cross_fitted, inputs, sample.row_folds, dataset.n_jobs))
        dataset = replace(dataset, constraints=sample.constraints)  # free text may identify groups, and be discarded
    new_features = (*fixed, *(item.feature for item in cross_fitted))
    schema = dataset.schema.with_derived_features(dataset.schema.derived_features + new_features)
    table = assign_columns(dataset.table, dict(enumerate(columns, dataset.schema.n_columns)))
    return replace(dataset, schema=schema, table=table)


def append_features_to_new_rows(dataset: Dataset, schema: Schema) -> Dataset:
    """Return `dataset` with the further derived features of `schema`, as prediction computes them. None reads text."""
    features = schema.derived_features[len(dataset.schema.derived_features) :]
    if not features:
        return dataset
    columns = _evaluate_features(features, EncodedTable(dataset.schema, dataset.table), dataset.n_jobs)
    return replace(
        dataset, schema=schema, table=assign_columns(dataset.table, dict(enumerate(columns, dataset.schema.n_columns)))
    )


def get_final_feature(feature: FittedFeature) -> DerivedFeature:
    """Return `feature` as the model stores it."""
    return feature.feature if isinstance(feature, CrossFittedFeature) else feature


def _evaluate_features(features: Sequence[DerivedFeature], inputs: EncodedTable, n_jobs: int | None) -> Floats:
    program = FeatureProgram(features)
    assert not isinstance(inputs.table, SparseTable)
    texts = {column: inputs.decode_column(column) for column in program.text_columns}
    return program.evaluate(inputs.table, texts, n_jobs)


def _evaluate_out_of_fold(
    features: list[CrossFittedFeature], inputs: EncodedTable, folds: Array, n_jobs: int | None
) -> Floats:
    """Return `features` for each row of `inputs`, from the fit that excluded its item of `folds`."""
    values = np.empty((len(features), len(folds)))
    indices_by_column: dict[int | None, list[int]] = {}
    for index, item in enumerate(features):
        text_column = item.feature.source_columns[0] if item.feature.kind == "text" else None
        indices_by_column.setdefault(text_column, []).append(index)
    other_indices = indices_by_column.pop(None, [])

    def evaluate_text_scores(column: Any) -> None:
        indices = indices_by_column[column]
        values[indices] = _evaluate_text_scores([features[index] for index in indices], inputs, column, folds)

    def evaluate_other_scores(fold: int) -> None:
        rows = np.flatnonzero(folds == fold)
        fits = [features[index].fits[fold] for index in other_indices]
        fold_inputs = replace(inputs, table=take_rows(inputs.table, rows))
        values[np.ix_(other_indices, rows)] = _evaluate_features(fits, fold_inputs, 1)

    pool = ThreadPool(n_jobs, values.size * _WORK_PER_SCORE)
    pool.map(evaluate_text_scores, list(indices_by_column))
    pool.map(evaluate_other_scores, np.unique(folds).tolist() if other_indices else [])
    return values


def _evaluate_text_scores(
    features: list[CrossFittedFeature], inputs: EncodedTable, column: int, folds: Array
) -> Floats:
    """Implement `_evaluate_out_of_fold` for `features` of one text `column`. Each distinct text is searched once."""
    text = inputs.decode_column(column)
    shifted_codes, text_indices = compact_indices(text.values + 1)
    program = FeatureProgram([fit for item in features for fit in item.fits])
    unused_table = MatrixTable(np.zeros((len(shifted_codes), 1)))
    scores = program.evaluate(unused_table, {column: replace(text, values=shifted_codes - 1)})
    return scores.reshape(len(features), CROSS_FITTING_FOLD_COUNT + 1, len(shifted_codes))[:, folds, text_indices]


def _discard_free_text_levels(dataset: Dataset, sample: FeatureSample) -> Dataset:
    """Return `dataset` without the levels of each scored text column whose texts hardly ever repeat.

    New rows would not have those levels. A model could only memorize them, and its file would hold every text.
    """
    schema = dataset.schema
    scored_columns = {feature.source_columns[0] for feature in schema.derived_features if feature.kind == "text"}
    free_text_columns = []
    for column in sorted(scored_columns):
        codes = sample.read_column(column)
        codes = codes[codes >= 0]
        if np.count_nonzero(np.bincount(codes.astype(np.intp))) >= (1 - _MAX_REPEATED_FRACTION_OF_FREE_TEXT) * len(
            codes
        ):
            free_text_columns.append(column)
    if not free_text_columns:
        return dataset
    column_specs = schema.column_specs | dict.fromkeys(free_text_columns, ColumnSpec("category"))
    table = assign_columns(dataset.table, dict.fromkeys(free_text_columns, np.full(dataset.row_count, np.nan)))
    return replace(dataset, schema=replace(schema, column_specs=column_specs), table=table)
