"""The learners of `LinearRegression`, `Ridge`, `Lasso` and `ElasticNet`."""

from dataclasses import replace
from typing import override

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow._loss.losses import SQUARED_ERROR
from hedgerow._table.dataset import Dataset
from hedgerow.linear_model._fit_context import FitContext, LossTargets
from hedgerow.linear_model._learner import LinearLearner, MeanLossLearner
from hedgerow.linear_model._model import LinearDiagnostics
from hedgerow.linear_model._singular_values import LazySingularValues
from hedgerow.linear_model._solvers.dispatch import PenalizedSolver
from hedgerow.linear_model._solvers.least_squares import compute_wide_singular_values
from hedgerow.linear_model._solvers.newton import SolverResult


class SquaredErrorLearner(LinearLearner):
    """Minimizes the squared error, with one solve for each target."""

    @override
    def make_targets(self, dataset: Dataset) -> LossTargets:
        return LossTargets(SQUARED_ERROR, dataset.absorb_offsets().targets)


class LeastSquaresLearner(SquaredErrorLearner):
    """Fits with no penalty. After a direct solve on dense columns, it reports the rank and the singular values."""

    @override
    def _extend_diagnostics(
        self,
        diagnostics: LinearDiagnostics,
        context: FitContext,
        solvers: list[PenalizedSolver],
        results: list[SolverResult],
        strengths: Floats,
    ) -> LinearDiagnostics:
        matrix = context.matrix
        singular_values: Floats | LazySingularValues
        if matrix.is_wide_and_dense:
            singular_values = compute_wide_singular_values(matrix, context.dataset.weights)
            rank = int(np.count_nonzero(singular_values > 1e-13 * singular_values[0]))
        elif solvers[0].uses_normal_equations and matrix.n_dense_columns:
            equations = solvers[0].gram_cache.equations
            singular_values = LazySingularValues(equations.gram, matrix.communicator.sum(len(matrix)))
            rank = equations.unpenalized_factorization.rank - (1 if matrix.intercept_scaling else 0)
        else:
            return diagnostics
        return replace(diagnostics, rank=rank, singular_values=singular_values)


class RidgeLearner(SquaredErrorLearner):
    """Fits with an L2 penalty, and reports scikit-learn's name for the method that it used."""

    @override
    def _extend_diagnostics(
        self,
        diagnostics: LinearDiagnostics,
        context: FitContext,
        solvers: list[PenalizedSolver],
        results: list[SolverResult],
        strengths: Floats,
    ) -> LinearDiagnostics:
        if self.params.solver.uses_gradient_descent:
            return replace(diagnostics, solver_name="gd")
        is_iterative = bool(results[0].objective_history)
        return replace(diagnostics, solver_name="sparse_cg" if is_iterative else "cholesky")


class ElasticNetLearner(MeanLossLearner, SquaredErrorLearner):
    """Fits with a penalty whose alpha is relative to the mean loss, and reports the duality gaps."""

    @override
    def _extend_diagnostics(
        self,
        diagnostics: LinearDiagnostics,
        context: FitContext,
        solvers: list[PenalizedSolver],
        results: list[SolverResult],
        strengths: Floats,
    ) -> LinearDiagnostics:
        duality_gaps = []
        for solver, result, strength in zip(solvers, results, strengths, strict=True):
            duality_gap, _ = solver.compute_duality_gap(result.weights, solver.make_penalty(strength))
            duality_gaps.append(duality_gap)
        return replace(diagnostics, duality_gaps=np.array(duality_gaps) / context.total_weight)
