"""The margins, objective values and convergence status that every fitted SVM reports."""

import os
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from hedgerow._base.estimator import Estimator
from hedgerow._base.fitted_model import FittedModel
from hedgerow._jit.typing import Array, Bools, Floats, Int64s
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.summary import Summary
from hedgerow._table.targets import read_labels, read_numbers
from hedgerow.svm._problem import SvmSolution


@dataclass(frozen=True, eq=False, kw_only=True)
class SvmDiagnostics:
    """What a fitted model keeps of its `SvmSolution`s. Each array has an entry for each binary SVM."""

    squared_norm: Floats
    primal_objective: Floats
    dual_objective: Floats
    n_steps: Int64s
    is_converged: Bools

    @classmethod
    def from_solutions(cls, solutions: list[SvmSolution]) -> Self:
        return cls(
            squared_norm=np.array([solution.squared_norm for solution in solutions]),
            primal_objective=np.array([solution.primal_objective for solution in solutions]),
            dual_objective=np.array([solution.dual_objective for solution in solutions]),
            n_steps=np.array([solution.n_steps for solution in solutions]),
            is_converged=np.array([solution.is_converged for solution in solutions]),
        )


def warn_if_not_converged(solutions: list[SvmSolution], estimator_name: str, advice: str) -> None:
    """Issue a `ConvergenceWarning` that ends with `advice`, unless all of `solutions` have converged."""
    unconverged = [solution for solution in solutions if not solution.is_converged]
    if not unconverged:
        return
    relative_gap = max(
        abs(solution.primal_objective - solution.dual_objective) / (abs(solution.primal_objective) or 1)
        for solution in unconverged
    )
    message = f"{estimator_name} did not converge: the duality gap is {relative_gap:.3g} times the objective"
    violation = max(solution.violation for solution in unconverged)
    if violation:
        message += f", and the KKT conditions are violated by {violation:.3g}"
    warnings.warn(f"{message}. {advice}", ConvergenceWarning, skip_file_prefixes=(os.path.dirname(__file__),))


class DiagnosticsMixin[Model: FittedModel = Any](Estimator[Model]):
    """The public diagnostics of an SVM. Like ``intercept_``, each attribute has an entry for each binary SVM."""

    epsilon: float  # a parameter of the regressors only

    def _get_diagnostics(self) -> SvmDiagnostics:
        raise NotImplementedError

    def _predict_decision_values(self, X: Any) -> Floats:
        """Return the uncalibrated decision values of `X`, with shape (n_rows, n_svms)."""
        raise NotImplementedError

    def _encode_signs(self, class_indices: Array) -> Floats:
        """Return the target, 1 or -1, that each binary SVM has for each of `class_indices`, or NaN if it has none."""
        raise NotImplementedError

    @property
    def margin_width_(self) -> Floats:
        """2 / norm(w), in the feature space that the SVM was fitted in."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return 2 / np.sqrt(self._get_diagnostics().squared_norm)

    @property
    def primal_objective_(self) -> Floats:
        """The penalty plus the weighted loss on the training set."""
        return self._get_diagnostics().primal_objective.copy()

    @property
    def dual_objective_(self) -> Floats:
        """The objective of the dual maximization problem. It equals the primal objective at the optimum."""
        return self._get_diagnostics().dual_objective.copy()

    @property
    def duality_gap_(self) -> Floats:
        """The primal objective minus the dual objective, which bounds the error of both."""
        return self.primal_objective_ - self.dual_objective_

    def margins(self, X: Any, y: Any, machine: int | None = None) -> Summary:
        """Return each row's raw ``score`` f(x), ``functional`` margin y f(x), ``geometric`` margin and ``slack``.

        If the model has several binary SVMs, `machine` is the index of one in ``intercept_``. Rows of a class that it
        was not trained on get NaN. In regression, the columns are ``score``, ``residual`` and ``slack``, which is the
        distance of the residual from the epsilon tube.
        """
        check_index_alignment(X, y=y)
        raw_prediction = self._predict_decision_values(X)
        n_rows, n_svms = raw_prediction.shape
        if machine not in (range(n_svms) if n_svms > 1 else (None, 0)):
            raise ValueError(
                f"This model has {n_svms} binary SVM(s), so machine must be an index from 0 to {n_svms - 1}, "
                f"but it is {machine!r}."
            )
        svm_index = machine or 0
        score = raw_prediction[:, svm_index]
        classes = self._model.classes
        if not classes:
            residual = read_numbers(y, n_rows)[0] - score
            return Summary(score=score, residual=residual, slack=np.maximum(np.abs(residual) - self.epsilon, 0))
        class_indices = read_labels(y, n_rows).recode(classes).codes[0]
        functional = score * self._encode_signs(class_indices)[:, svm_index]
        with np.errstate(invalid="ignore"):
            geometric = functional * self.margin_width_[svm_index] / 2
        return Summary(score=score, functional=functional, geometric=geometric, slack=np.maximum(1 - functional, 0))
