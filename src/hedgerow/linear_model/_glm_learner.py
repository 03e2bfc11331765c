"""The learner of `PoissonRegressor`, `GammaRegressor` and `TweedieRegressor`."""

from dataclasses import replace
from typing import override

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow._loss.domains import check_target_sign
from hedgerow._loss.losses import SQUARED_ERROR
from hedgerow._table.dataset import Dataset
from hedgerow.linear_model._family import TweedieFamily
from hedgerow.linear_model._fit_context import FitContext, LossTargets
from hedgerow.linear_model._learner import LinearLearnerParams, MeanLossLearner
from hedgerow.linear_model._model import LinearDiagnostics, LinearModel
from hedgerow.linear_model._separation import find_separating_columns, name_columns
from hedgerow.linear_model._solvers.dispatch import PenalizedSolver
from hedgerow.linear_model._solvers.newton import SolverResult

_MAX_EXPONENT = 250.0  # the loss clips its exponents a little beyond this


class GlmLearner(MeanLossLearner):
    """Minimizes half the mean deviance of `family`."""

    default_path_length = 30

    def __init__(self, params: LinearLearnerParams, family: TweedieFamily) -> None:
        super().__init__(params)
        self._family = family

    @override
    def make_targets(self, dataset: Dataset) -> LossTargets:
        targets = self._family.make_targets(dataset.targets, dataset.offsets)
        if targets.loss_id != SQUARED_ERROR:
            self._check_target(dataset)
        return targets

    def _check_target(self, dataset: Dataset) -> None:
        """Raise a ValueError unless the target of `dataset` is in the family's domain, and its loss is in range."""
        family = self._family
        communicator = dataset.communicator
        check_target_sign(dataset.targets, family.domain_power, family.name, communicator)
        mean = communicator.sum(dataset.y @ dataset.weights) / communicator.sum(dataset.weights.sum())
        if not mean > 0:
            raise ValueError(
                f"{self.params.estimator_name} with power={family.power:g} predicts only positive values, but the "
                f"mean of y is {mean:.3g}. Use Ridge or LinearRegression."
            )
        maximum = communicator.max(dataset.y[dataset.weights > 0].max(initial=0))
        exponent_scale = max(1.0, abs(1 - family.power), abs(2 - family.power))
        for value in (mean, maximum):
            if exponent_scale * abs(np.log(value)) > _MAX_EXPONENT:
                raise ValueError(
                    f"y has values near {value:.3g}, whose deviance is out of range with power={family.power:g}. "
                    "Rescale y."
                )

    @override
    def _extend_diagnostics(
        self,
        diagnostics: LinearDiagnostics,
        context: FitContext,
        solvers: list[PenalizedSolver],
        results: list[SolverResult],
        strengths: Floats,
    ) -> LinearDiagnostics:
        """Add the solver's name, and the terms that separate rows whose target is zero."""
        columns = [] if strengths.any() else find_separating_columns(solvers[0], context.matrix, results[0]).tolist()
        solver_name = "newton" if results[0].objective_history else "cholesky"
        return replace(diagnostics, separating_terms=name_columns(context, columns), solver_name=solver_name)

    @override
    def _make_model(
        self, context: FitContext, weights: Floats, diagnostics: LinearDiagnostics
    ) -> LinearModel[LinearDiagnostics]:
        model = super()._make_model(context, weights, diagnostics)
        return replace(model, link=self._family.link, power=self._family.power)
