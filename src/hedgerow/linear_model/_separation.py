"""Detects separation, under which an unpenalized fit has no finite optimum, and finds its terms.

In logistic regression the classes are separated. Under a log link, some rows whose target is zero are separated from
all those whose target is positive, as by a level with no claims.
"""

import numpy as np

from hedgerow._jit.typing import Array, Bools, Floats
from hedgerow._loss.empirical_risk import PointwiseRisk
from hedgerow._loss.losses import SQUARED_ERROR
from hedgerow._loss.tweedie_risk import TweedieRisk
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._fit_context import FitContext
from hedgerow.linear_model._solvers.dispatch import PenalizedSolver
from hedgerow.linear_model._solvers.newton import SolverResult

_MAX_LISTED_TERM_COUNT = 5
_MIN_MARGIN = 0.1  # a separating direction moves some row by more than this


def find_separating_columns(solver: PenalizedSolver, matrix: DesignMatrix, result: SolverResult) -> Array:
    """Return the columns of `matrix` that separate the rows, given the unpenalized `result` of `solver`.

    The rows are separated if some direction decreases a row's loss indefinitely, and increases no row's loss. Under
    complete separation, the weights are such a direction. Under quasi-complete separation the next Newton step is one,
    because its other components have converged.
    """
    risk = solver.risk
    if not _may_be_separated(risk, result):
        return np.zeros(0, np.intp)
    operator = solver.operator
    gradient = operator.rmatvec(result.evaluation.gradient)
    step = solver.step_solver.compute_step(
        solver.make_penalty(0), result.weights, gradient, result.evaluation.hessian, tolerance=np.inf
    )
    outputs = _find_weighted_outputs(risk)
    for direction, is_quasi_complete in ((result.weights, False), (step, True)):
        raw_prediction = operator.matvec(direction).reshape(risk.n_outputs, -1)
        margins = _compute_margins(raw_prediction, risk)[outputs][:, risk.row_weights > 0]
        min_margin = matrix.communicator.min(margins.min(initial=np.inf))
        max_margin = matrix.communicator.max(margins.max(initial=0))
        tolerance = 1e-3 if is_quasi_complete else 0.0
        if max_margin > _MIN_MARGIN and min_margin >= -tolerance * max_margin:
            output_directions = direction.reshape(risk.n_outputs, -1)[outputs]
            return _find_dominant_columns(matrix, output_directions, risk.row_weights, is_quasi_complete)
    return np.zeros(0, np.intp)


def name_columns(context: FitContext, columns: list[int]) -> list[str]:
    """Return the term name of each distinct one of `columns` of the matrix of `context`."""
    if not columns:
        return []
    return context.preprocessor.encoder.term_names[context.matrix.terms[list(dict.fromkeys(columns))]].tolist()


def _may_be_separated(risk: PointwiseRisk, result: SolverResult) -> bool:
    """Return whether the loss of some row of `risk` may still be decreasing indefinitely at `result`.

    A Newton step that moves a row by d predicts a decrease of at least its hessian times d^2. So under a log link, only
    a row whose hessian is small relative to the suboptimality can move by `_MIN_MARGIN`.
    """
    if not isinstance(risk, TweedieRisk):
        return risk.loss_id != SQUARED_ERROR
    if not risk.link.is_logarithmic:
        return False
    max_hessian = (result.suboptimality + result.evaluation.rounding_error) / _MIN_MARGIN**2
    return risk.communicator.any((result.evaluation.hessian <= max_hessian) & (risk.y <= 0) & (risk.row_weights > 0))


def _find_weighted_outputs(risk: PointwiseRisk) -> Bools | slice:
    """Return an index of the outputs of `risk` whose class has weight. Any direction separates a class with none."""
    if risk.n_outputs == 1:
        return slice(None)
    return risk.communicator.sum(np.bincount(risk.y.astype(np.intp), risk.row_weights, risk.n_outputs)) > 0


def _compute_margins(raw_prediction: Floats, risk: PointwiseRisk) -> Floats:
    """Return, as (n_outputs, n_rows), margins that are negative where a loss of `risk` grows along `raw_prediction`.

    For classes, that is by how much the raw prediction of each row's class exceeds each class's.
    """
    y = risk.y
    if isinstance(risk, TweedieRisk):
        return -np.where(y > 0, np.abs(raw_prediction), raw_prediction)
    if len(raw_prediction) == 1:
        return raw_prediction * (2 * y - 1)
    return raw_prediction[y.astype(np.intp), np.arange(len(y))] - raw_prediction


def _find_dominant_columns(
    matrix: DesignMatrix, direction: Floats, row_weights: Floats, is_quasi_complete: bool
) -> Array:
    """Return the columns of `matrix` that contribute most to `direction`, in decreasing order of their effects."""
    magnitudes = np.ptp(direction, axis=0) if len(direction) > 1 else np.abs(direction[0])
    scales = np.sqrt(matrix.compute_gram_diagonal(row_weights) / matrix.communicator.sum(row_weights.sum()))
    if is_quasi_complete:  # it involves few rows, so a rare indicator counts as much as a frequent one
        scales[matrix.n_dense_columns :] = scales[matrix.n_dense_columns :] > 0
    effects = (magnitudes * scales)[:-1]
    order = np.argsort(-effects, kind="stable")
    return order[effects[order] > 0.1 * effects.max(initial=0)]


def format_separation_warning(term_names: list[str], has_classes: bool) -> str:
    """Return the warning that the terms called `term_names` separate the classes or, without any, the zeros of y."""
    listed_terms = ", ".join(map(repr, term_names[:_MAX_LISTED_TERM_COUNT]))
    if len(term_names) > _MAX_LISTED_TERM_COUNT:
        listed_terms += f" and {len(term_names) - _MAX_LISTED_TERM_COUNT:,} more"
    if not has_classes:
        return (
            f"No finite estimate exists: y is never positive in the rows that are separated by {listed_terms}, so "
            "their predictions tend to zero. Use a penalty (a positive alpha), or drop or merge those terms."
        )
    return (
        f"No finite estimate exists: the classes are perfectly separated by {listed_terms}, so the likelihood keeps "
        "increasing as those coefficients grow. Use a penalty (a finite C), or drop or merge those terms."
    )
