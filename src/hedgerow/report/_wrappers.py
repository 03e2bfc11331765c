"""The report on a wrapper. Its scores and importances are the wrapper's own, which only need its predictions."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hedgerow._analysis.formatting import format_level
from hedgerow._analysis.overview import format_size
from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Floats
from hedgerow._wrappers.adapter import WrapperAdapter
from hedgerow._wrappers.model import WrapperModel
from hedgerow.report._budget import _estimate_prediction_nanoseconds, _estimate_row_nanoseconds
from hedgerow.report._rendering import HtmlTable
from hedgerow.report._structure import StructureSection, summarize_structure

_MAX_TABLE_ROW_COUNT = 40


@_estimate_row_nanoseconds.register
def _estimate_wrapper_nanoseconds(model: WrapperModel) -> int:
    return sum(_estimate_prediction_nanoseconds(estimator._model) for estimator in model.base_estimators)


@summarize_structure.register
def _summarize_wrapper(model: WrapperAdapter, X: Any, y: Any, weights: Floats) -> StructureSection:
    """List the estimators in the wrapper. The structure of a single one is shown too, if it has the same targets."""
    from sklearn.compose import TransformedTargetRegressor

    wrapper = model._model.wrapper
    rows = list(_iterate_rows(wrapper, "1"))
    notes = []
    if len(rows) > _MAX_TABLE_ROW_COUNT:
        notes.append(f"These are the first {_MAX_TABLE_ROW_COUNT} of {len(rows):,} estimators.")
    section = StructureSection()
    [base_estimator, *others] = model._model.base_estimators
    # A wrapper may fit its estimator to class indices or to a transformed target, which would mislabel the section.
    has_same_targets = TransformedTargetRegressor.__name__ not in (name for _, name, _ in rows) and (
        not model._model.classes or base_estimator.classes_.tolist() == model.classes_.tolist()
    )
    if not others and has_same_targets:
        section = summarize_structure(base_estimator, X, y, weights)
        notes.append(f"The rest of this section describes the {type(base_estimator).__name__} alone.")
    table = HtmlTable(["part", "estimator", "description"], rows[:_MAX_TABLE_ROW_COUNT], notes)
    return replace(section, members=table)


def _iterate_rows(model: Any, part_number: str) -> Iterator[list[Any]]:
    """Yield a table row for `model` and for each estimator in it. Those in part "1" are "1.1", "1.2" and so on."""
    from hedgerow._wrappers.structure import list_members

    if isinstance(model, Estimator):
        yield [part_number, type(model).__name__, format_size(model._model)]
        return
    yield [part_number, type(model).__name__, _describe_wrapper(model)]
    for member_number, member in enumerate(list_members(model), 1):
        yield from _iterate_rows(member, f"{part_number}.{member_number}")


def _describe_wrapper(wrapper: Any) -> str:
    """Return what `wrapper` does with the results of its members."""
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.compose import TransformedTargetRegressor

    from hedgerow._wrappers import structure

    if isinstance(wrapper, structure.THRESHOLD_CLASSES):
        rule = structure.get_decision_rule(wrapper)
        score_name = "probability" if rule.uses_probability else "decision value"
        label = format_level(wrapper.classes_[rule.positive_index])
        return f"predicts {label} at a {score_name} of {rule.threshold:.4g} or more"
    if isinstance(wrapper, structure.VOTING_CLASSES):
        method = "majority vote" if getattr(wrapper, "voting", None) == "hard" else "mean"
        return f"{method}, with weights {', '.join(f'{weight:g}' for weight in structure.get_voting_weights(wrapper))}"
    if isinstance(wrapper, structure.SEARCH_CLASSES):
        return f"best candidate: {', '.join(f'{name}={value}' for name, value in wrapper.best_params_.items())}"
    if isinstance(wrapper, CalibratedClassifierCV):
        folds = wrapper.calibrated_classifiers_
        return f"{folds[0].method} calibration" + (f", averaged over {len(folds)} folds" if len(folds) > 1 else "")
    if isinstance(wrapper, TransformedTargetRegressor):
        function = getattr(wrapper.transformer_, "inverse_func", None)
        name = getattr(function, "__name__", f"the inverse of its {type(wrapper.transformer_).__name__}")
        return f"applies {name} to the prediction"
    return "keeps its estimator's fit"
