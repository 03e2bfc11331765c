"""Describes a fitted model without its data: its size, its trees and its coefficients."""

from functools import singledispatch
from itertools import combinations

import numpy as np

from hedgerow._base.estimator import Estimator
from hedgerow._base.fitted_model import FittedModel
from hedgerow._jit.typing import Array
from hedgerow._table.summary import Summary
from hedgerow._utils.text import escape_unprintable
from hedgerow._wrappers.model import WrapperModel
from hedgerow.ensemble._blend import BaseBlend
from hedgerow.ensemble._blend_model import BlendModel
from hedgerow.ensemble._model import EnsembleModel
from hedgerow.linear_model._model import LinearModel
from hedgerow.svm._model import KernelModel
from hedgerow.tree._base import BaseDecisionTree
from hedgerow.tree._format import Tree
from hedgerow.tree._model import FittedTrees, TreeModel


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return `count` with its noun. The default `plural` appends an s to `singular`."""
    if count == 1:
        return f"1 {singular}"
    return f"{count:,} {plural or singular + 's'}"


@singledispatch
def format_size(model: FittedModel) -> str:
    """Return the size of `model` in its own units, such as "100 trees with 3,100 leaves"."""
    raise NotImplementedError(f"format_size is not implemented for {type(model).__name__}.")


@format_size.register
def _format_tree_model_size(model: FittedTrees) -> str:
    return _format_tree_counts(model.trees)


@format_size.register
def _format_ensemble_size(model: EnsembleModel) -> str:
    trees = [member.trees[0] for member in model.members if isinstance(member, TreeModel)]
    return _format_tree_counts(trees) if trees else format_count(len(model.members), "member")


@format_size.register
def _format_blend_size(model: BlendModel) -> str:
    descriptions = [
        f"{escape_unprintable(name)} (weight {weight:.2g}, {format_size(member._model)})"
        for name, weight, member in zip(model.names, model.weights, model.members, strict=True)
    ]
    return f"{format_count(len(descriptions), 'member')}: {', '.join(descriptions)}"


@format_size.register
def _format_wrapper_size(model: WrapperModel) -> str:
    if len(model.base_estimators) == 1:
        return format_size(model.base_estimators[0]._model)
    names = dict.fromkeys(type(estimator).__name__ for estimator in model.base_estimators)
    return f"{len(model.base_estimators):,} estimators ({', '.join(names)})"


@format_size.register
def _format_kernel_model_size(model: KernelModel) -> str:
    return format_count(len(model.support), "support vector")


@format_size.register
def _format_linear_model_size(model: LinearModel) -> str:
    return format_count(model.weights[:, :-1].size, "coefficient")


def _format_tree_counts(trees: list[Tree]) -> str:
    leaves = format_count(sum(len(tree.leaves) for tree in trees), "leaf", "leaves")
    return leaves if len(trees) == 1 else f"{len(trees):,} trees with {leaves}"


@singledispatch
def list_trees(estimator: Estimator) -> list[BaseDecisionTree]:
    """Return the trees of `estimator` as estimators. A booster's are ordered by round, and then by class."""
    members = getattr(estimator, "estimators_", [])
    if isinstance(members, np.ndarray):
        members = members.ravel().tolist()
    return [member for member in members if isinstance(member, BaseDecisionTree)]


@list_trees.register
def _list_single_tree(estimator: BaseDecisionTree) -> list[BaseDecisionTree]:
    return [estimator]


@list_trees.register
def _list_blend_trees(estimator: BaseBlend) -> list[BaseDecisionTree]:
    return [tree for member in estimator.estimators_ for tree in list_trees(member)]


def has_coefficients(model: FittedModel) -> bool:
    """Return whether `model` is a linear model or an SVM with a linear kernel."""
    return isinstance(model, LinearModel | KernelModel) and model.weights is not None


def summarize_coefficients(model: LinearModel | KernelModel, max_count: int) -> Summary:
    """Return a table of the coefficients of `model`, or of the largest `max_count` if it has more."""
    assert model.weights is not None
    output_count, term_count = model.weights.shape
    coefficients = model.weights.ravel()
    selected = np.arange(len(coefficients))
    notes = []
    if len(coefficients) > max_count:
        selected = np.argsort(-np.abs(coefficients), kind="stable")[:max_count]
        notes.append(
            f"These are the {max_count} largest of {len(coefficients):,}. Their sizes depend on the columns' units."
        )
    table = Summary()
    if output_count > 1:
        table["output"] = _list_output_names(model, output_count)[selected // term_count]
    elif model.classes:
        notes.append(f"A positive score predicts {model.classes[0][1]}.")
    table["term"] = np.append(model.encoder.term_names, "(intercept)")[selected % term_count]
    table["estimate"] = coefficients[selected]
    table.notes = notes
    return table


@singledispatch
def _list_output_names(model: FittedModel, output_count: int) -> Array:
    """Return a name for each of the `output_count` rows of coefficients of `model`."""
    if model.classes and len(model.classes[0]) == output_count:
        return model.classes[0]
    return np.arange(output_count)


@_list_output_names.register
def _list_class_pair_names(model: KernelModel, output_count: int) -> Array:
    return np.array([f"{first} against {second}" for first, second in combinations(model.classes[0], 2)], object)
