"""The rows on which derived features are chosen and fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hedgerow._jit.typing import Array, Floats
from hedgerow._table.dataset import Dataset
from hedgerow._table.derivation import FeatureProgram
from hedgerow._table.expressions import DerivedFeature
from hedgerow._table.folds import assign_cross_fitting_folds, sample_rows
from hedgerow._table.schema import Schema
from hedgerow._table.split_constraints import SplitConstraints
from hedgerow._table.tables import ColumnTable, SparseTable

MAX_SAMPLE_ROW_COUNT = 50_000
MAX_MAGNITUDE = 1e50


def sample_feature_rows(dataset: Dataset) -> Array:
    """Return this process's rows of the sample of `dataset`."""
    return sample_rows(dataset.weights, dataset.communicator, MAX_SAMPLE_ROW_COUNT)


@dataclass(frozen=True)
class FeatureSample:
    """A sample of the rows of `dataset`. Every process gathers the same one, so a cluster derives the local features.

    Whatever is not given is read on first use, and all processes must do that in the same order.
    """

    dataset: Dataset
    columns: list[int]  # the input columns that features may be derived from
    allows_interactions: bool  # whether a feature may read several columns

    @property
    def schema(self) -> Schema:
        return self.dataset.schema.inputs

    @cached_property
    def rows(self) -> Array:
        """This process's rows of the sample."""
        return sample_feature_rows(self.dataset)

    def gather(self, values: Array) -> Array:
        """Return the sample of `values`, whose last axis has an item for each of this process's rows."""
        return self.dataset.communicator.gather(values[..., self.rows], self.rows)

    @cached_property
    def weights(self) -> Floats:
        """The sample's weights, with mean 1."""
        weights = self.gather(self.dataset.weights)
        weights = weights / weights.max()
        return weights / weights.mean()

    @cached_property
    def target_names_and_values(self) -> tuple[list[str], Floats]:
        """A name for each quantity that a score can predict, and their values, of shape (n_quantities, n_rows)."""
        dataset = self.dataset
        targets = dataset.list_numeric_targets()
        return list(targets), np.array([self.gather(values) for values in targets.values()], np.float64)

    @cached_property
    def constraints(self) -> SplitConstraints:
        """The dataset's constraints, with its inferred groups."""
        return self.dataset.resolve_constraints().constraints

    @cached_property
    def row_folds(self) -> Array:
        """The cross-fitting fold of each of this process's rows, whether it is in the sample or not."""
        return assign_cross_fitting_folds(self.dataset.weights, 0, self.dataset.communicator, self.constraints)

    @cached_property
    def _values_by_column(self) -> dict[int, Floats]:
        return {}

    def read_column(self, column: int) -> Floats:
        """Return the sample's encoded values in `column`."""
        if column not in self._values_by_column:
            table = self.dataset.table
            assert not isinstance(table, SparseTable)
            [values] = table.read_columns(column, column + 1, self.rows)
            self._values_by_column[column] = self.dataset.communicator.gather(values, self.rows)
        return self._values_by_column[column]

    def evaluate(self, features: Sequence[DerivedFeature]) -> Floats:
        """Return the sample's values of `features`, none of which reads text, with shape (n_features, n_rows)."""
        if not features:
            return np.zeros((0, 1))
        sources = sorted({column for feature in features for column in feature.source_columns})
        arrays = [self.read_column(sources[0])] * (sources[-1] + 1)  # only the sources are used
        for column in sources:
            arrays[column] = self.read_column(column)
        return FeatureProgram(features).evaluate(ColumnTable(arrays), {})

    def has_moderate_numbers(self, column: int) -> bool:
        """Return whether `column` has nonzero numbers, of magnitudes whose products and ratios stay finite."""
        magnitudes = np.abs(self.read_column(column))
        magnitudes = magnitudes[magnitudes > 0]
        return len(magnitudes) > 0 and magnitudes.min() > 1 / MAX_MAGNITUDE and magnitudes.max() < MAX_MAGNITUDE
