"""Lowers each kind of fitted model to the IR: the computation from its input columns to its predictions."""

from dataclasses import dataclass, field
from functools import singledispatch
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from hedgerow._analysis.additive_model import to_additive_model
from hedgerow._base.estimator import Estimator
from hedgerow._base.fitted_model import FittedModel
from hedgerow._boosting.model import BoostingModel
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.schema import Schema
from hedgerow.ensemble._blend_model import BlendModel
from hedgerow.ensemble._medians import MEDIAN_FRACTION
from hedgerow.ensemble._model import AdaBoostModel, BaggingModel
from hedgerow.export._derived_features import lower_derived_features
from hedgerow.export._ir import Backend, Expression
from hedgerow.export._ir_functions import (
    build_argmax,
    build_class_index,
    build_coupled_probabilities,
    build_exp,
    build_log,
    build_one_vs_rest_probabilities,
    build_probabilities,
    build_sigmoid,
    build_softmax,
    build_sorted,
)
from hedgerow.linear_model._model import LinearModel
from hedgerow.svm._model import KernelModel
from hedgerow.tree._model import TreeModel


@dataclass(frozen=True)
class LoweredModel:
    """The expressions for the results of a model."""

    predictions: list[Expression]  # for each output, a regression value or a class index
    # For each class of a single output, or for each label of a multilabel model. It is empty if there are none.
    probabilities: list[Expression] = field(default_factory=list)
    scores: list[Expression] = field(default_factory=list)  # those from which `decision_function` is computed


@dataclass(frozen=True)
class _LoweringContext:
    backend: Backend
    input_columns: Array  # the input's column index for each of the model's columns
    break_ties: bool = False  # this parameter of SVC is not part of its fitted model
    offset: Expression | None = None  # what the model's offset columns add to its score

    def add_offset(self, scores: list[Expression]) -> list[Expression]:
        """Return `scores` plus the offset, if there is one."""
        return scores if self.offset is None else self.backend.materialize_all(score + self.offset for score in scores)


def lower_estimator(estimator: object, backend: Backend, input_columns: Array) -> LoweredModel:
    """Emit the fitted `estimator` to `backend`. Its input column i is column ``input_columns[i]`` of the input."""
    if not isinstance(estimator, Estimator):
        raise TypeError(
            f"This model contains a {type(estimator).__name__}, and only hedgerow's estimators can be exported."
        )
    if not isinstance(estimator._model, BlendModel):  # each member of a blend lowers its own derived features
        input_columns = lower_derived_features(estimator._model.schema, backend, input_columns)
    offset = _lower_offset(estimator._model.schema, backend, input_columns)
    context = _LoweringContext(backend, input_columns, getattr(estimator, "break_ties", False), offset)
    if offset is not None:
        backend.offsets.append(offset)
    return _lower_model(estimator._model, context)


def _lower_offset(schema: Schema, backend: Backend, input_columns: Array) -> Expression | None:
    """Return the sum of the terms of the offset columns of `schema`. It is missing unless an exposure is positive."""
    terms = []
    for column in schema.offset_columns:
        term = backend.read_number(int(input_columns[column.index]), schema.get_column(column.index))
        if column.is_exposure:
            exposure = backend.build_case([(term > 0.0, term)], 0.0)
            term = build_log(backend.apply_operator("missing_if_zero", exposure))
        terms.append(term)
    return backend.materialize(backend.build_sum(terms)) if terms else None


class PredictionColumn(NamedTuple):
    """One prediction in the result of an exported model."""

    name: str
    expression: Expression
    labels: Array | None  # the labels that `expression` indexes, or None in regression


def list_prediction_columns(model: FittedModel, lowered: LoweredModel) -> list[PredictionColumn]:
    """Return a result column for each prediction in `lowered`, which is the lowered form of `model`."""
    n_outputs = len(lowered.predictions)
    columns = []
    for output, expression in enumerate(lowered.predictions):
        labels = None
        if len(model.classes) == n_outputs:
            labels = model.classes[output]
        elif model.classes:  # a multilabel model predicts 0 or 1 for each label
            labels = np.arange(2)
        name = "prediction" if n_outputs == 1 else f"prediction_{output}"
        columns.append(PredictionColumn(name, expression, labels))
    return columns


@singledispatch
def _lower_model(model: FittedModel, context: _LoweringContext) -> LoweredModel:
    """Return the expressions for the predictions and probabilities of `model`."""
    raise TypeError(f"A {type(model).__name__} cannot be exported.")


@_lower_model.register
def _lower_tree_model(model: TreeModel, context: _LoweringContext) -> LoweredModel:
    means = _build_additive_scores(model, context)
    assert means is not None
    return _lower_means(means, model.classes, model.class_order)


@_lower_model.register
def _lower_boosting_model(model: BoostingModel, context: _LoweringContext) -> LoweredModel:
    backend = context.backend
    scores = _build_additive_scores(model, context)
    assert scores is not None
    link = model.loss_spec.link
    if model.init is None:
        scores = context.add_offset(scores)
    else:
        init = lower_estimator(model.init, backend, context.input_columns[: model.schema.inputs.n_columns])
        offsets = init.probabilities or init.predictions
        if link.is_sorted and len(offsets) == 1:  # every quantile starts from the same prediction
            offsets = offsets * len(scores)
        if link.is_logarithmic:
            offsets = [build_log(backend.build_maximum([offset, link.lower_bound])) for offset in offsets]
            if len(offsets) > len(scores):  # two classes have one score, which is proportional to the log-odds
                offsets = [(offsets[1] - offsets[0]) / link.scale]
        scores = backend.materialize_all([offset + score for offset, score in zip(offsets, scores, strict=True)])
    if link.is_sorted:
        return LoweredModel(build_sorted(scores))
    if not model.classes:
        return LoweredModel(list(map(build_exp, scores)) if link.is_logarithmic else scores)
    class_index = build_class_index(scores)
    logits = scores if link.scale == 1 else [scores[0] * link.scale]
    return LoweredModel([class_index], build_probabilities(logits), scores)


@_lower_model.register
def _lower_bagging_model(model: BaggingModel, context: _LoweringContext) -> LoweredModel:
    means = _build_additive_scores(model, context)
    if means is None:
        n_members = len(model.members)
        sums = _sum_members(model, context, np.ones(n_members), is_hard_voting=bool(model.is_hard_voting))
        means = context.backend.materialize_all([total / n_members for total in sums])
    return _lower_means(means, model.classes)


@_lower_model.register
def _lower_adaboost_model(model: AdaBoostModel, context: _LoweringContext) -> LoweredModel:
    backend = context.backend
    vote_weights = model.vote_weights
    if not model.classes:
        predictions = backend.materialize_all([member.predictions[0] for member in _lower_members(model, context)])
        min_weight = MEDIAN_FRACTION * vote_weights.sum()
        return LoweredModel([backend.build_weighted_median(predictions, vote_weights, min_weight)])
    votes = _build_additive_scores(model, context)
    if votes is None:
        votes = backend.materialize_all(_sum_members(model, context, vote_weights, is_hard_voting=True))
    return LoweredModel([build_argmax(votes)], build_softmax(votes), votes)


@_lower_model.register
def _lower_blend_model(model: BlendModel, context: _LoweringContext) -> LoweredModel:
    backend = context.backend
    member_terms = []
    for member, weight in zip(model.members, model.weights.tolist(), strict=True):
        lowered = lower_estimator(member, backend, context.input_columns)
        values = lowered.probabilities if model.classes else lowered.predictions
        member_terms.append([value * weight for value in values])
    means = backend.materialize_all(backend.build_sum(terms) for terms in zip(*member_terms, strict=True))
    return _lower_means(means, model.classes)


@_lower_model.register
def _lower_linear_model(model: LinearModel, context: _LoweringContext) -> LoweredModel:
    backend = context.backend
    scores = backend.materialize_all(backend.build_linear_scores(model.encoder, model.weights, context.input_columns))
    scores = context.add_offset(scores)
    if not model.classes:
        return LoweredModel(list(map(build_exp, scores)) if model.link.is_logarithmic else scores)
    match model.probability_form:
        case None:
            return LoweredModel([build_class_index(scores)], scores=scores)
        case "labels":
            return LoweredModel([build_class_index([score]) for score in scores], list(map(build_sigmoid, scores)))
        case "indicators":
            return LoweredModel([build_class_index([score]) for score in scores])
        case "ovr":
            return LoweredModel([build_argmax(scores)], build_one_vs_rest_probabilities(scores), scores)
        case _:
            return LoweredModel([build_class_index(scores)], build_probabilities(scores), scores)


@_lower_model.register
def _lower_kernel_model(model: KernelModel, context: _LoweringContext) -> LoweredModel:
    backend = context.backend
    kernel_name = model.kernel_params.name
    if kernel_name in ("callable", "precomputed"):
        raise ValueError(f"A {kernel_name} kernel is not part of the model, so it cannot be exported.")
    if model.weights is None:
        scores = backend.build_kernel_scores(model, context.input_columns)
    else:
        scores = backend.build_linear_scores(model.encoder, model.weights, context.input_columns)
    scores = backend.materialize_all(scores)
    if not model.classes:
        return LoweredModel(scores)

    n_classes = len(model.classes[0])
    if len(model.sigmoids):  # Platt scaling
        log_odds = backend.materialize_all(
            [score * -slope - offset for score, (slope, offset) in zip(scores, model.sigmoids.tolist(), strict=True)]
        )
        probabilities = backend.materialize_all(
            build_probabilities(log_odds) if n_classes == 2 else build_coupled_probabilities(log_odds, n_classes)
        )
        return LoweredModel([build_argmax(probabilities)], probabilities, log_odds)
    if n_classes == 2:
        return LoweredModel([build_class_index(scores)], scores=scores)
    return LoweredModel([build_argmax(count_one_vs_one_votes(scores, n_classes, context.break_ties))], scores=scores)


def _build_additive_scores(model: FittedModel, context: _LoweringContext) -> list[Expression] | None:
    """Return the scores of `model` as sums of trees, or None if they have no such form for every row."""
    additive_model = to_additive_model(model)
    if additive_model is None or additive_model.dividing_voters:
        return None
    scores = context.backend.build_tree_scores(additive_model, context.input_columns)
    if additive_model.divisor > 1:
        scores = [score / additive_model.divisor for score in scores]
    return context.backend.materialize_all(scores)


def _lower_means(means: list[Expression], classes: list[Array], class_order: tuple[int, ...] = ()) -> LoweredModel:
    """Return the results for `means`: regression values, or the concatenated probabilities of `classes`."""
    if not classes:
        return LoweredModel(means)
    output_offsets = np.cumsum([0, *map(len, classes)]).tolist()
    class_indices = [build_argmax(means[start:stop], class_order) for start, stop in pairwise(output_offsets)]
    return LoweredModel(class_indices, means if len(classes) == 1 else [])


def _lower_members(model: BaggingModel | AdaBoostModel, context: _LoweringContext) -> list[LoweredModel]:
    """Lower each member of `model`. A `TreeModel` indexes all the ensemble's columns, and an estimator only its own."""
    return [
        _lower_model(member, context)
        if isinstance(member, TreeModel)
        else lower_estimator(member, context.backend, context.input_columns[columns])
        for member, columns in zip(model.members, model.columns, strict=True)
    ]


def _sum_members(
    model: BaggingModel | AdaBoostModel, context: _LoweringContext, vote_weights: Floats, is_hard_voting: bool
) -> list[Expression]:
    """Return the sums of the members' regression values, probabilities or votes.

    A classifier votes, with its item of `vote_weights`, if `is_hard_voting` or if it has no probabilities.
    """
    backend = context.backend
    lowered_members = _lower_members(model, context)
    first_predictions = lowered_members[0].predictions
    n_sums = len(model.classes[0]) if model.classes else len(first_predictions)
    terms: list[list[Expression]] = [[] for _ in range(n_sums)]
    for member, lowered, vote_weight in zip(model.members, lowered_members, vote_weights.tolist(), strict=True):
        # An estimator's classes are indices of the ensemble's classes, and its sample may have lacked some.
        sum_indices = member.classes_ if model.classes and not isinstance(member, TreeModel) else range(n_sums)
        values = lowered.probabilities or lowered.predictions
        if model.classes and (is_hard_voting or not lowered.probabilities):
            class_index = backend.materialize(lowered.predictions[0])
            values = [
                backend.build_case([(backend.apply_operator("==", class_index, index), vote_weight)], 0.0)
                for index in range(len(sum_indices))
            ]
        for sum_index, value in zip(sum_indices, values, strict=True):
            terms[sum_index].append(value)
    # A class that no member has seen still needs a zero for each row.
    return [backend.build_sum(sum_terms) if sum_terms else first_predictions[0] * 0.0 for sum_terms in terms]


def count_one_vs_one_votes(scores: list[Expression], n_classes: int, break_ties: bool) -> list[Expression]:
    """Return the votes for each of `n_classes` classes. A positive item of `scores` is for the first class of its pair.

    With `break_ties`, a class also gets its total margin, mapped into (-1/3, 1/3) as in scikit-learn.
    """
    backend = scores[0].backend
    pair_scores = list(zip(combinations(range(n_classes), 2), scores, strict=True))
    vote_counts = []
    for class_index in range(n_classes):
        # `is_first` is 1.0 or 0.0: the vote that this class gets from a positive score.
        class_scores = [(float(class_index == pair[0]), score) for pair, score in pair_scores if class_index in pair]
        vote_count = backend.build_sum(
            [backend.build_case([(score > 0.0, is_first)], 1 - is_first) for is_first, score in class_scores]
        )
        if break_ties:
            signed_scores = [score * (1.0 if is_first else -1.0) for is_first, score in class_scores]
            margin = backend.materialize(backend.build_sum(signed_scores))
            vote_count += margin / ((abs(margin) + 1.0) * 3.0)
        vote_counts.append(vote_count)
    return backend.materialize_all(vote_counts)
