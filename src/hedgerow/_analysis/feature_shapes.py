"""Decomposes a model without interactions into an intercept and one function of each feature.

The decomposition is exact. Each function has a mean of 0 on the training rows, so it gives the feature's SHAP value.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import singledispatch

import numpy as np

from hedgerow._analysis.column_bins import ColumnBins
from hedgerow._base.fitted_model import FittedModel
from hedgerow._boosting.model import BoostingModel
from hedgerow._jit.typing import Floats
from hedgerow._table.schema import Schema
from hedgerow._table.tables import ColumnTable
from hedgerow.linear_model._model import LinearModel
from hedgerow.tree._format import Tree
from hedgerow.tree._predict.predictor import Predictor


class NotAdditiveError(ValueError):
    """A model's raw prediction is not a sum of functions of one feature each. The message gives the reason."""


@dataclass(frozen=True, eq=False)
class FeatureShape:
    """A feature adds the `values` of its bin and, unless it is missing, `slopes` times its distance from `center`."""

    bins: ColumnBins
    values: Floats  # (n_bins, n_outputs), with the missing bin last
    slopes: Floats | None = None  # (n_outputs,); None for a step function
    center: float = np.nan

    @property
    def column(self) -> int:
        return self.bins.column

    def evaluate(self, feature_values: Floats, output: int) -> Floats:
        """Return what each of the encoded `feature_values` adds to the raw prediction at the index `output`."""
        contributions = self.values[self.bins.find_bins(feature_values), output]
        if self.slopes is None:
            return contributions
        return contributions + self.slopes[output] * np.nan_to_num(feature_values - self.center)


@dataclass(frozen=True, eq=False)
class ShapeDecomposition:
    """The raw prediction is `intercepts` plus the `shapes` plus any offsets. An unused feature has no shape."""

    intercepts: Floats  # (n_outputs,)
    shapes: list[FeatureShape]


@singledispatch
def decompose_model(model: FittedModel) -> ShapeDecomposition:
    """Return the decomposition of `model`, or raise NotAdditiveError."""
    raise NotAdditiveError(
        "Only a linear model, or a gradient booster with interaction_cst='no_interactions', is a sum of one function "
        "for each column. explain.importances supports any model."
    )


@decompose_model.register
def _decompose_linear_model(model: LinearModel) -> ShapeDecomposition:
    encoder = model.encoder
    schema = model.schema
    coefficients = model.weights[:, :-1].T
    mean_contributions = np.zeros((schema.n_columns, len(model.weights)))
    np.add.at(mean_contributions, encoder.term_columns, coefficients * encoder.term_means[:, None])
    missing_contributions = encoder.compute_missing_contributions(model.weights).T
    constant_columns = [*schema.offset_indices, *schema.empty_columns]  # their terms do not depend on the row
    used_columns = np.setdiff1d(encoder.term_columns[coefficients.any(axis=1)], constant_columns)
    shapes = []
    for column in used_columns.tolist():
        terms = coefficients[encoder.term_offsets[column] : encoder.term_offsets[column + 1]]
        spec = schema.get_column(column)
        if spec.kind == "boolean":
            terms = terms * [[0.0], [1.0]]
        if spec.has_levels:
            values = np.vstack([terms, missing_contributions[column]]) - mean_contributions[column]
            shapes.append(FeatureShape(ColumnBins.from_levels(schema, column), values))
        else:
            center = encoder.means[column]
            values = np.vstack([terms * center, missing_contributions[column]]) - mean_contributions[column]
            shapes.append(FeatureShape(ColumnBins(column), values, terms[0], center))
    return ShapeDecomposition(model.weights[:, -1] + mean_contributions.sum(axis=0), shapes)


@decompose_model.register
def _decompose_boosting_model(model: BoostingModel) -> ShapeDecomposition:
    if model.init is not None:
        raise NotAdditiveError("The booster's init estimator is not a sum of one function for each column.")
    intercepts = model.baseline_prediction.copy()
    trees_by_column: dict[int, dict[int, list[Tree]]] = defaultdict(lambda: defaultdict(list))
    for index, tree in enumerate(model.trees):
        columns = tree.used_columns.tolist()
        if len(columns) > 1:
            first, second = model.schema.labels[columns[:2]]
            raise NotAdditiveError(
                f"A tree of this booster splits on both {first!r} and {second!r}, so their effects do not add. Fit it "
                "with interaction_cst='no_interactions'."
            )
        first_output = index % model.trees_per_round
        intercepts[first_output : first_output + model.value_width] += _compute_mean_value(tree)
        if columns:
            trees_by_column[columns[0]][first_output].append(tree)
    shapes = [_sum_trees(model, column, trees_by_column[column]) for column in sorted(trees_by_column)]
    return ShapeDecomposition(intercepts, shapes)


def _compute_mean_value(tree: Tree) -> Floats:
    """Return the mean of the leaf values of `tree` over its training rows."""
    weights = tree.leaves["weight"]
    return np.average(tree.compute_leaf_values(), axis=0, weights=weights if weights.any() else None)


def _sum_trees(model: BoostingModel, column: int, trees_by_output: dict[int, list[Tree]]) -> FeatureShape:
    """Return the shape of the trees of `model` that split on `column`. Their keys are their first outputs."""
    spec = model.schema.get_column(column)
    if spec.has_levels:
        bins = ColumnBins.from_levels(model.schema, column)
    else:
        thresholds = np.concatenate([tree.splits["threshold"] for trees in trees_by_output.values() for tree in trees])
        bins = ColumnBins(column, np.unique(thresholds[np.isfinite(thresholds)]))
    # The trees are evaluated on a table of this column alone, so that the time does not grow with the model's width.
    table = ColumnTable([bins.list_example_values()])
    schema = Schema(1, column_specs={0: spec})
    values = np.zeros((table.shape[0], model.n_outputs))
    for first_output, trees in trees_by_output.items():
        sums = np.zeros((table.shape[0], model.value_width))
        Predictor(list(map(_move_splits_to_first_column, trees)), schema).add_values(table, sums, n_jobs=1)
        values[:, first_output : first_output + model.value_width] = sums - sum(map(_compute_mean_value, trees))
    return FeatureShape(bins, values)


def _move_splits_to_first_column(tree: Tree) -> Tree:
    splits = tree.splits.copy()
    splits["column"] = 0
    return replace(tree, splits=splits)


def format_input_names(schema: Schema, column: int) -> str:
    """Return the name of the input column at `column` or, for a derived feature, those of the columns that it reads."""
    feature_index = column - schema.inputs.n_columns
    if feature_index < 0:
        return str(schema.labels[column])
    return ", ".join(schema.labels[schema.derived_features[feature_index].source_columns])
