"""The learner of `LogisticRegression`."""

from dataclasses import replace
from typing import override

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow._loss.losses import LOG_LOSS, SOFTMAX
from hedgerow._table.dataset import Dataset
from hedgerow.linear_model._fit_context import FitContext, LossTargets
from hedgerow.linear_model._learner import LinearLearner, LinearLearnerParams
from hedgerow.linear_model._model import LinearDiagnostics, LinearModel
from hedgerow.linear_model._separation import find_separating_columns, name_columns
from hedgerow.linear_model._solvers.dispatch import PenalizedSolver
from hedgerow.linear_model._solvers.newton import SolverResult

_SATURATED_LOG_ODDS = 750.0  # its probability rounds to exactly 1
_SAMPLE_ROW_COUNT = 4096


def choose_probability_form(n_classes: int, multi_class: str) -> str:
    """Return the `LinearModel.probability_form` for one target of `n_classes`, under the parameter `multi_class`."""
    if n_classes == 2:
        return "binary"
    return "ovr" if multi_class == "ovr" else "multinomial"


class LogisticLearner(LinearLearner):
    """Minimizes the log loss or the softmax loss. `multi_class` is "auto", "multinomial" or "ovr".

    A dataset with several outputs is multilabel: the classes of each output must be 0 and 1.
    """

    parameter_name = "C"
    default_path_length = 30

    def __init__(self, params: LinearLearnerParams, multi_class: str) -> None:
        super().__init__(params)
        self._multi_class = multi_class

    @override
    def make_targets(self, dataset: Dataset) -> LossTargets:
        targets = dataset.targets
        if dataset.output_count == 1:
            n_classes = len(dataset.classes[0])
            if self._multi_class == "multinomial" or (self._multi_class == "auto" and n_classes > 2):
                return LossTargets(SOFTMAX, targets.astype(np.float64), n_classes, dataset.offsets)
            if n_classes > 2:
                targets = dataset.y == np.arange(n_classes)[:, None]
        return LossTargets(LOG_LOSS, targets.astype(np.float64), offsets=dataset.offsets)

    @override
    def _to_strength(self, values: Floats, total_weight: float) -> Floats:
        return 1 / values

    @override
    def _from_strength(self, strengths: Floats, total_weight: float) -> Floats:
        return 1 / strengths

    @override
    def _extend_diagnostics(
        self,
        diagnostics: LinearDiagnostics,
        context: FitContext,
        solvers: list[PenalizedSolver],
        results: list[SolverResult],
        strengths: Floats,
    ) -> LinearDiagnostics:
        """Add the terms that separate the classes. It also marks `results` on a constant target as converged."""
        columns: list[int] = []
        for solver, result in zip(solvers, results, strict=True):
            if _find_constant_target(solver.risk.y, context.dataset) is not None:
                result.is_converged = True  # its intercept diverges, and `_postprocess_weights` sets the limit
            elif not strengths.any():
                columns += find_separating_columns(solver, context.matrix, result).tolist()
        solver_name = "gd" if self.params.solver.uses_gradient_descent else "newton"
        return replace(diagnostics, separating_terms=name_columns(context, columns), solver_name=solver_name)

    @override
    def _postprocess_weights(self, weights: Floats, context: FitContext, is_penalized: bool) -> Floats:
        if context.targets.loss_id == SOFTMAX:
            # A shift common to all the classes changes no probability, so what no penalty determines is centered.
            free_columns = slice(-1, None) if is_penalized else slice(None)
            weights[:, free_columns] -= weights[:, free_columns].mean(axis=0)
            return weights[1:] - weights[:1] if len(weights) == 2 else weights
        for output, y in enumerate(context.targets.values):
            constant_target = _find_constant_target(y, context.dataset)
            if constant_target is not None:
                weights[output, :-1] = 0
                weights[output, -1] = _SATURATED_LOG_ODDS if constant_target else -_SATURATED_LOG_ODDS
        return weights

    @override
    def _make_model(
        self, context: FitContext, weights: Floats, diagnostics: LinearDiagnostics
    ) -> LinearModel[LinearDiagnostics]:
        dataset = context.dataset
        if dataset.output_count > 1:
            classes = [np.arange(dataset.output_count)]
            probability_form = "labels"
        else:
            classes = dataset.classes
            probability_form = choose_probability_form(len(classes[0]), self._multi_class)
        return LinearModel(
            encoder=context.preprocessor.encoder,
            classes=classes,
            weights=weights,
            probability_form=probability_form,
            diagnostics=diagnostics,
        )


def _find_constant_target(y: Floats, dataset: Dataset) -> float | None:
    """Return the value of `y` if it is the same on all the rows of `dataset` with positive weight, or else None."""
    # The first rows usually differ already, and then the others need not be read.
    first_values = y[:_SAMPLE_ROW_COUNT][dataset.weights[:_SAMPLE_ROW_COUNT] > 0]
    if dataset.communicator.any(first_values != first_values[:1]):
        return None
    values = y[dataset.weights > 0]
    minimum = float(dataset.communicator.min(values.min(initial=np.inf)))
    return None if dataset.communicator.any(values != minimum) else minimum
