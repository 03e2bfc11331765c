"""The report's section on a model's structure: its tree, rules, training curve, coefficients or members."""

import contextlib
import copy
import re
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any

import numpy as np

from hedgerow import explain, plot
from hedgerow._analysis.formatting import format_level, shorten_thresholds
from hedgerow._analysis.overview import format_size, has_coefficients, list_trees, summarize_coefficients
from hedgerow._base.estimator import Estimator
from hedgerow._boosting.base import BaseGradientBoosting
from hedgerow._jit.typing import Floats
from hedgerow._table.summary import Summary
from hedgerow.ensemble._adaboost import BaseAdaBoost
from hedgerow.ensemble._blend import BaseBlend
from hedgerow.linear_model._penalized import BasePenalizedModel
from hedgerow.report._rendering import HtmlTable, SvgFigure, render_figure
from hedgerow.tree._base import BaseDecisionTree

_MAX_RULE_COUNT = 12
_MAX_LEAVES_FOR_RULES = 100
_MAX_COEFFICIENT_COUNT = 60


@dataclass(frozen=True, kw_only=True)
class StructureSection:
    """The contents of the section. A part that does not apply to the model is None."""

    members: HtmlTable | None = None  # of a blend
    tree: plot.TreePicture | None = None
    is_ensemble: bool = False  # whether `tree` is only the first of several
    rules: HtmlTable | None = None
    training_figure: SvgFigure | None = None
    coefficients: HtmlTable | None = None
    increasing_class: str | None = None  # the one of two classes that a higher raw prediction favors


@singledispatch
def summarize_structure(model: Estimator, X: Any, y: Any, weights: Floats) -> StructureSection:
    """Return the section for `model`. `X`, `y` and `weights` are the report's rows."""
    if has_coefficients(model._model):
        return _make_coefficient_section(model, summarize_coefficients(model._model, _MAX_COEFFICIENT_COUNT))
    return _make_first_tree_section(model)


@summarize_structure.register
def _summarize_single_tree(model: BaseDecisionTree, X: Any, y: Any, weights: Floats) -> StructureSection:
    rules = tabulate_rules(model) if model.get_n_leaves() <= _MAX_LEAVES_FOR_RULES else None
    pruning_figure = None
    if model.pruning_ and model.pruning_.path:
        caption = "The subtrees that pruning chose among."
        pruning_figure = render_figure(lambda ax: plot.pruning_path(model, ax=ax), caption, size=(5.6, 3.4))
    return StructureSection(tree=plot.tree(model), rules=rules, training_figure=pruning_figure)


@summarize_structure.register
def _summarize_booster(model: BaseGradientBoosting | BaseAdaBoost, X: Any, y: Any, weights: Floats) -> StructureSection:
    if isinstance(model, BaseGradientBoosting) and not model._model.has_loss_history:
        return _make_first_tree_section(model)
    figure = render_figure(lambda ax: plot.training_curve(model, ax=ax), "The training curve.", size=(5.6, 3.2))
    return replace(_make_first_tree_section(model), training_figure=figure)


@summarize_structure.register
def _summarize_linear_model(model: BasePenalizedModel, X: Any, y: Any, weights: Floats) -> StructureSection:
    if model._model.weights.size <= _MAX_COEFFICIENT_COUNT:
        with contextlib.suppress(ValueError):  # standard errors need the training rows, and these may be others
            return _make_coefficient_section(model, explain.coefficients(model, X, y, weights))
    return _make_coefficient_section(model, summarize_coefficients(model._model, _MAX_COEFFICIENT_COUNT))


@summarize_structure.register
def _summarize_blend(model: BaseBlend, X: Any, y: Any, weights: Floats) -> StructureSection:
    blend = model._model
    rows = [
        [name, weight, type(member).__name__, format_size(member._model)]
        for name, weight, member in zip(blend.names, blend.weights.tolist(), blend.members, strict=True)
    ]
    note = f"The blend is the weighted mean of the members' {'probabilities' if blend.classes else 'predictions'}."
    return StructureSection(members=HtmlTable(["member", "weight", "estimator", "size"], rows, [note]))


def _make_first_tree_section(model: Estimator) -> StructureSection:
    trees = list_trees(model)
    return StructureSection(tree=plot.tree(trees[0]) if trees else None, is_ensemble=True)


def _make_coefficient_section(model: Estimator, coefficients: Summary) -> StructureSection:
    classes = getattr(model, "classes_", [])
    return StructureSection(
        coefficients=HtmlTable.from_summary(coefficients, _MAX_COEFFICIENT_COUNT),
        increasing_class=format_level(classes[1]) if len(classes) == 2 else None,
    )


def tabulate_rules(tree: BaseDecisionTree) -> HtmlTable:
    """Return the rules of `tree` that have the most support, with short thresholds."""
    rounded_tree = copy.copy(tree)
    rounded_tree._fitted = shorten_thresholds(tree._model)
    rules = explain.rules(rounded_tree)
    order = np.argsort(-rules["support"], kind="stable")
    rules.update({name: values[order] for name, values in rules.items()})
    del rules["node"]
    return HtmlTable.from_summary(rules, _MAX_RULE_COUNT)


def tabulate_parameters(model: Estimator) -> HtmlTable:
    """Return the parameters of `model`, with the value that each automatic one took."""
    params = model.get_params(deep=False) | getattr(model, "settings_", {})
    rows = [[name, re.sub(r"\s+", " ", str(value))] for name, value in params.items()]
    return HtmlTable(["parameter", "value"], rows)
