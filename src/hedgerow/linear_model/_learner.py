"""The training procedure that the linear models share: encode, choose the penalty, solve and diagnose."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, override

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from hedgerow._jit.typing import Floats
from hedgerow._loss.losses import SQUARED_ERROR
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.dataset import Dataset
from hedgerow._table.targets import MIN_MAGNITUDE, check_magnitude
from hedgerow._utils.blas import limit_blas_threads
from hedgerow._utils.progress import open_progress_bar
from hedgerow.linear_model._encoder import DesignEncoder
from hedgerow.linear_model._fit_context import FitContext, LossTargets
from hedgerow.linear_model._model import LinearDiagnostics, LinearModel, PenaltySearchResults
from hedgerow.linear_model._paths import Path, cross_validate_path, make_strength_grid
from hedgerow.linear_model._preprocessor import Preprocessor
from hedgerow.linear_model._separation import format_separation_warning
from hedgerow.linear_model._solvers.dispatch import PenalizedSolver, SolverParams
from hedgerow.linear_model._solvers.newton import SolverResult

_MIN_MAGNITUDE_ROOT = MIN_MAGNITUDE**0.5


@dataclass(frozen=True, kw_only=True)
class LinearLearnerParams:
    """The validated parameters of a logistic, linear or generalized linear regression."""

    estimator_name: str  # for warnings
    solver: SolverParams
    penalty_value: float | Floats | str  # alpha or C, one for each target, or "cv"
    intercept_scaling: float  # 0 for no intercept
    standardize: bool
    cv: Any  # a number of folds, a splitter or a list; it is read only if `penalty_value` is "cv"
    cv_rule: str
    n_jobs: int | None
    verbose: bool


class LinearLearner:
    """Fits a `LinearModel` to a `Dataset`. A subclass defines the loss, the penalty's scale and extra diagnostics."""

    parameter_name: ClassVar[str] = "alpha"  # of the parameter that sets the penalty's strength
    default_path_length: ClassVar[int] = 100

    def __init__(self, params: LinearLearnerParams) -> None:
        self.params = params

    def make_targets(self, dataset: Dataset) -> LossTargets:
        """Return the loss to minimize on `dataset`, and its targets."""
        raise NotImplementedError

    def fit(
        self, dataset: Dataset, previous_model: LinearModel[LinearDiagnostics] | None = None
    ) -> LinearModel[LinearDiagnostics]:
        """Return the model fitted to `dataset`. The solvers start from `previous_model` if it has the same shape."""
        with self._open_context(dataset, self._has_penalty()) as context:
            penalty_value, search_results = self._resolve_penalty(context)
            strengths = np.zeros(len(context.targets.values)) + self._to_strength(penalty_value, context.total_weight)
            if self.params.solver.uses_gradient_descent or strengths.max() * _MIN_MAGNITUDE_ROOT > context.total_weight:
                check_magnitude(dataset.weights, "sample_weight", dataset.communicator)
            is_penalized = bool(np.count_nonzero(strengths))
            initial_weights = _make_initial_weights(context, previous_model)

            def solve_target(index: int, solver: PenalizedSolver) -> SolverResult:
                if not (index or solver.is_linear_in_y):
                    _check_target_magnitude(context)
                return solver.solve(float(strengths[index]), initial_weights[index])

            solvers, results = context.map_solvers(solve_target)
            diagnostics = LinearDiagnostics(
                penalty_value=penalty_value,
                is_unpenalized=not (is_penalized or self.params.solver.is_positive),
                step_counts=np.array([result.n_steps for result in results]),
                loss_histories=[np.array(result.objective_history) / context.total_weight for result in results],
                search_results=search_results,
            )
            diagnostics = self._extend_diagnostics(diagnostics, context, solvers, results, strengths)
        if diagnostics.separating_terms:
            message = format_separation_warning(diagnostics.separating_terms, bool(dataset.classes))
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        else:
            self._warn_unless_converged(results)
        weights = self._postprocess_weights(context.to_model_weights(results), context, is_penalized)
        return self._make_model(context, weights, diagnostics)

    def fit_path(self, dataset: Dataset, values: int | Floats, cv: Any) -> Path:
        """Return the regularization path on `dataset`, cross-validated on the folds of `cv` unless that is None.

        `values` are the values of the penalty's parameter, or the number of values to choose.
        """
        with self._open_context(dataset, is_penalized=True) as context:
            _check_target_magnitude(context)
            if isinstance(values, int):
                values = self._make_value_grid(context, values)
            with np.errstate(divide="ignore"):
                strengths = self._to_strength(values, context.total_weight)
            if not (len(values) and np.isfinite(strengths).all() and (strengths >= 0).all()):
                raise ValueError(f"values must each be a valid {self.parameter_name}, but they are {values}.")
            order = np.argsort(-strengths)
            values = values[order]
            strengths = strengths[order]
            _, results_by_solver = context.map_solvers(lambda _, solver: solver.solve_path(strengths))
            search_results = None if cv is None else self._cross_validate(context, values, cv)
        results = [result for strength_results in zip(*results_by_solver, strict=True) for result in strength_results]
        self._warn_unless_converged(results)
        weights = context.to_model_weights(results)
        models = zip(weights.reshape(len(values), -1, weights.shape[1]), strengths.tolist(), strict=True)
        weights = np.array([self._postprocess_weights(model, context, strength > 0) for model, strength in models])
        return Path(
            parameter=self.parameter_name,
            values=values,
            names=context.preprocessor.encoder.term_names,
            coefs=weights[:, :, :-1],
            intercepts=weights[:, :, -1],
            held_out_loss=None if search_results is None else search_results.validation_loss,
            standard_error=None if search_results is None else search_results.standard_error,
        )

    def _to_strength(self, values: Floats, total_weight: float) -> Floats:
        """Convert `values` of the penalty's parameter to strengths, on rows whose weights sum to `total_weight`."""
        return values

    def _from_strength(self, strengths: Floats, total_weight: float) -> Floats:
        """Convert `strengths` to values of the penalty's parameter. This is the inverse of `_to_strength`."""
        return strengths

    def _extend_diagnostics(
        self,
        diagnostics: LinearDiagnostics,
        context: FitContext,
        solvers: list[PenalizedSolver],
        results: list[SolverResult],
        strengths: Floats,
    ) -> LinearDiagnostics:
        """Return `diagnostics` with this learner's own fields, given the `results` of `solvers` at `strengths`."""
        return diagnostics

    def _postprocess_weights(self, weights: Floats, context: FitContext, is_penalized: bool) -> Floats:
        """Return the final form of one model's `weights`, which it may modify in place."""
        return weights

    def _make_model(
        self, context: FitContext, weights: Floats, diagnostics: LinearDiagnostics
    ) -> LinearModel[LinearDiagnostics]:
        """Return the fitted model that has `weights` and `diagnostics`."""
        encoder = context.preprocessor.encoder
        return LinearModel(encoder=encoder, classes=context.dataset.classes, weights=weights, diagnostics=diagnostics)

    @contextlib.contextmanager
    def _open_context(self, dataset: Dataset, is_penalized: bool) -> Iterator[FitContext]:
        """Yield the problem for `dataset`. Its thread pool and its progress bar stay open inside the context."""
        params = self.params
        targets = self.make_targets(dataset)
        pool = ThreadPool(params.n_jobs, 20 * targets.values.size * targets.n_outputs * dataset.table.shape[1])
        progress_bar = open_progress_bar("steps" if params.verbose else None, None)
        with limit_blas_threads(), pool.keep_alive(), progress_bar as advance_progress:
            row_weights = dataset.sample_weight
            encoder, matrix = DesignEncoder.fit(dataset.schema, dataset.table, row_weights, pool, dataset.communicator)
            # Centering would change the iterates of gradient descent, which are meant to be the textbook's.
            may_center = params.solver.has_free_intercept and not params.solver.uses_gradient_descent
            preprocessor = Preprocessor.from_matrix(
                encoder, matrix, row_weights, params.intercept_scaling, may_center, params.standardize, is_penalized
            )
            # Without a penalty, the diagnostics of collinearity and separation depend on which columns are dense.
            if is_penalized and targets.loss_id != SQUARED_ERROR and targets.n_outputs == 1:
                preprocessor = preprocessor.sparsify_columns()
            yield FitContext(dataset, targets, preprocessor, replace(params.solver, step_callback=advance_progress))

    def _has_penalty(self) -> bool:
        value = self.params.penalty_value
        return isinstance(value, str) or bool(np.count_nonzero(self._to_strength(np.asarray(value, float), 1.0)))

    def _resolve_penalty(self, context: FitContext) -> tuple[Floats, PenaltySearchResults | None]:
        """Return the value of the penalty's parameter, and the cross-validation results if those chose it."""
        if not isinstance(self.params.penalty_value, str):
            value = np.asarray(self.params.penalty_value, float)
            target_count = len(context.targets.values)
            if value.shape not in ((), (1,), (target_count,)):
                raise ValueError(f"{self.parameter_name} has {value.size} values for {target_count} target(s).")
            return value, None
        _check_target_magnitude(context)
        values = self._make_value_grid(context, self.default_path_length)
        search_results = self._cross_validate(context, values, self.params.cv)
        losses = search_results.validation_loss
        max_loss = losses.min()
        if self.params.cv_rule == "1se":
            max_loss += search_results.standard_error[losses.argmin()]
        strongest_index = np.argmax(losses <= max_loss)
        return np.asarray(values[strongest_index], float), search_results

    def _make_value_grid(self, context: FitContext, count: int) -> Floats:
        """Return `count` values of the penalty's parameter, from the strongest penalty to the weakest."""
        return self._from_strength(make_strength_grid(context, count), context.total_weight)

    def _cross_validate(self, context: FitContext, values: Floats, cv: Any) -> PenaltySearchResults:
        """Score each of the `values` of the penalty's parameter on the folds of `cv`."""
        losses, errors = cross_validate_path(context, cv, lambda total_weight: self._to_strength(values, total_weight))
        return PenaltySearchResults(
            parameter_name=self.parameter_name, values=values, validation_loss=losses, standard_error=errors
        )

    def _warn_unless_converged(self, results: list[SolverResult]) -> None:
        """Issue a ConvergenceWarning if one of `results` did not converge."""
        suboptimalities = [
            result.suboptimality / (result.objective or 1) for result in results if not result.is_converged
        ]
        if not suboptimalities:
            return
        advice = "Increase max_iter."
        if self.params.solver.uses_gradient_descent:
            advice = "Increase max_iter, set standardize=True, or use another solver."
        message = (
            f"{self.params.estimator_name} did not converge: the estimated relative suboptimality of its objective is "
            f"{max(suboptimalities):.3g}. {advice}"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=4)


class MeanLossLearner(LinearLearner):
    """A learner whose alpha is relative to the mean loss, so that repeating every row does not change the fit."""

    @override
    def _to_strength(self, values: Floats, total_weight: float) -> Floats:
        return values * total_weight

    @override
    def _from_strength(self, strengths: Floats, total_weight: float) -> Floats:
        return strengths / total_weight


def _make_initial_weights(
    context: FitContext, previous_model: LinearModel[LinearDiagnostics] | None
) -> list[Floats | None]:
    """Return the weights of `previous_model` for each solve, or None for each if there is no model of the right shape.

    The optimum does not depend on the starting point, so a model of another shape is no error.
    """
    solve_count = len(context.targets.values)
    expected_shape = solve_count * context.targets.n_outputs, context.preprocessor.encoder.n_terms + 1
    if previous_model is None or previous_model.weights.shape != expected_shape:
        return [None] * solve_count
    weights = context.preprocessor.to_solver_units(previous_model.weights)
    return list(np.ascontiguousarray(weights.reshape(solve_count, -1)))


def _check_target_magnitude(context: FitContext) -> None:
    """Raise a ValueError if a regression target of `context` is too small to square."""
    if context.targets.loss_id == SQUARED_ERROR:
        check_magnitude(context.targets.values, "y", context.matrix.communicator)
