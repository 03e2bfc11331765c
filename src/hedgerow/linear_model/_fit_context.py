"""The optimization problem of a linear model, ready for its solvers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow._loss.empirical_risk import PointwiseRisk
from hedgerow._loss.links import LinkFunction
from hedgerow._loss.tweedie_risk import TweedieRisk
from hedgerow._parallel.communicator import Communicator
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.dataset import Dataset
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._preprocessor import Preprocessor
from hedgerow.linear_model._solvers.dispatch import GramCache, PenalizedSolver, SolverParams
from hedgerow.linear_model._solvers.newton import SolverResult


@dataclass(frozen=True)
class LossTargets:
    """A loss, and the targets of a `Dataset` in the form in which that loss reads them."""

    loss_id: int
    values: Floats  # (n_solves, n_rows): numbers, 0 or 1 for the log loss, or class indices for softmax
    n_outputs: int = 1  # of each solve
    offsets: Floats | None = None  # as in `PointwiseRisk`
    power: float = 0.0  # of a Tweedie deviance
    link: LinkFunction | None = None  # of a Tweedie deviance; None for the other losses

    def make_risk(self, y: Floats, row_weights: Floats, pool: ThreadPool, communicator: Communicator) -> PointwiseRisk:
        """Return the empirical risk of `y`, which is a row of `values`, under `row_weights`."""
        make_risk = PointwiseRisk if self.link is None else partial(TweedieRisk, power=self.power, link=self.link)
        return make_risk(
            loss_id=self.loss_id,
            y=y,
            row_weights=row_weights,
            n_outputs=self.n_outputs,
            pool=pool,
            communicator=communicator,
            offsets=self.offsets,
        )


@dataclass(frozen=True)
class FitContext:
    """The fixed inputs of a fit: the rows of `dataset`, as the matrix of `preprocessor` and as `targets`."""

    dataset: Dataset
    targets: LossTargets
    preprocessor: Preprocessor
    solver_params: SolverParams

    @property
    def matrix(self) -> DesignMatrix:
        return self.preprocessor.matrix

    @cached_property
    def total_weight(self) -> float:
        """The sum of the row weights over all processes."""
        return float(self.matrix.communicator.sum(self.dataset.weights.sum()))

    def make_solvers(self) -> list[PenalizedSolver]:
        """Return a solver for each row of `targets.values`."""
        return self.make_fold_solvers(self.dataset.weights, self.matrix.pool)

    def make_fold_solvers(self, row_weights: Floats, pool: ThreadPool) -> list[PenalizedSolver]:
        """Return solvers that run on `pool`, and weight the rows by `row_weights` in place of the dataset's weights."""
        gram_cache = GramCache(self.matrix.with_pool(pool), row_weights)
        risks = [self.targets.make_risk(y, row_weights, pool, self.matrix.communicator) for y in self.targets.values]
        return [PenalizedSolver(gram_cache, risk, self.solver_params) for risk in risks]

    def map_solvers[Result](
        self, task: Callable[[int, PenalizedSolver], Result]
    ) -> tuple[list[PenalizedSolver], list[Result]]:
        """Return a solver for each row of `targets.values`, and the result of ``task(index, solver)`` for each.

        The tasks run concurrently, unless they share normal equations.
        """
        solvers = self.make_solvers()
        if len(solvers) == 1 or solvers[0].uses_normal_equations:
            return solvers, [task(index, solver) for index, solver in enumerate(solvers)]

        def run_task(index: int, pool: ThreadPool) -> Result:
            gram_cache = GramCache(self.matrix.with_pool(pool), self.dataset.weights)
            solvers[index] = PenalizedSolver(gram_cache, replace(solvers[index].risk, pool=pool), self.solver_params)
            return task(index, solvers[index])

        return solvers, self.matrix.map_collective_tasks(run_task, range(len(solvers)))

    def to_model_weights(self, results: list[SolverResult]) -> Floats:
        """Return the weights of `results` in the original units, with a row for each output of each result."""
        solver_weights = np.array([result.weights for result in results]).reshape(-1, self.matrix.n_columns)
        return self.preprocessor.to_original_units(solver_weights)
