"""The base classes of the logistic, linear and generalized linear estimators, which validate and call a learner."""

from typing import Any, Self

import numpy as np

from hedgerow._features.stage import DERIVED_FEATURES
from hedgerow._jit.typing import Floats
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.split_constraints import SPLIT_METADATA_REQUESTS
from hedgerow._table.summary import Summary
from hedgerow._utils.param_validation import (
    BOOLEAN,
    COLUMNS,
    FOLDS,
    LIST,
    N_JOBS,
    is_integer,
    require_integer,
    require_number,
    require_one_of,
)
from hedgerow.linear_model._base import BaseLinearModel
from hedgerow.linear_model._learner import LinearLearner, LinearLearnerParams
from hedgerow.linear_model._model import LinearDiagnostics, LinearModel
from hedgerow.linear_model._paths import Path
from hedgerow.linear_model._solvers.dispatch import SolverParams

COMMON_CONSTRAINTS = {
    "fit_intercept": BOOLEAN,
    "learning_rate": require_number("(0, inf)") | require_one_of("auto"),
    "standardize": BOOLEAN,
    "categorical_features": COLUMNS,
    "derived_features": DERIVED_FEATURES,
    "n_jobs": N_JOBS,
}
CV_CONSTRAINTS = {"cv": FOLDS, "cv_rule": require_one_of("min", "1se")}


class BasePenalizedModel(BaseLinearModel[LinearDiagnostics]):
    """An estimator that minimizes a loss of linear raw predictions, plus an optional L1 and L2 penalty."""

    __metadata_request__fit = SPLIT_METADATA_REQUESTS

    fit_intercept: bool
    learning_rate: float | str
    solver: str
    standardize: bool
    tol: float

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None) -> Self:
        """Fit the model. The arguments are those of `DecisionTreeClassifier.fit`. Weights count as repeated rows."""
        self._check_parameters()
        self._check_parameter_combination()
        learner = self._make_learner()
        if isinstance(learner.params.penalty_value, str):
            check_index_alignment(X, cv=learner.params.cv)
        dataset = self._read_dataset(X, y, sample_weight, groups, time)
        previous_model = self._fitted if getattr(self, "warm_start", False) else None
        self._fitted = self._record_target_shape(learner.fit(dataset, previous_model), y)
        return self

    @property
    def loss_history_(self) -> Any:
        """The objective divided by the total weight after each step, or a list of such arrays for several targets.

        It is empty after a direct solve.
        """
        histories = self._model.get_diagnostics().loss_histories
        return histories[0] if len(histories) == 1 else histories

    def _make_learner(self) -> LinearLearner:
        """Return the learner that this estimator's parameters describe."""
        raise NotImplementedError

    def _get_requested_penalty(self) -> Any:
        """Return the value of the learner's penalty parameter: a number, one for each target, or "cv"."""
        raise NotImplementedError

    def _record_target_shape(self, model: LinearModel[LinearDiagnostics], y: Any) -> LinearModel[LinearDiagnostics]:
        """Return `model`, with whatever the shapes of its attributes and predictions need to know about `y`."""
        return model

    def _make_model_from_coefficients(self, coefficients: Floats) -> LinearModel[LinearDiagnostics]:
        for name in ("exposure_column", "offset_column"):
            if getattr(self, name, None) is not None:
                raise ValueError(f"{name} is located by fit, so coef_ can be assigned only after a fit.")
        return super()._make_model_from_coefficients(coefficients)

    def _check_parameter_combination(self) -> None:
        """Reject, or warn about, parameters that are valid individually but conflict with each other."""
        if self.learning_rate != "auto" and self.solver != "gd":
            raise ValueError("learning_rate applies only to solver='gd'.")

    def _make_learner_params(
        self,
        *,
        l1_ratio: float,
        max_steps: int,
        is_positive: bool = False,
        has_free_intercept: bool = True,
        intercept_scaling: float = 1.0,
    ) -> LinearLearnerParams:
        """Return the learner's parameters. The arguments are those that each subclass derives in its own way."""
        solver_params = SolverParams(
            l1_ratio=l1_ratio,
            is_positive=is_positive,
            has_free_intercept=has_free_intercept,
            uses_gradient_descent=self.solver == "gd",
            learning_rate=None if self.learning_rate == "auto" else float(self.learning_rate),
            tolerance=self.tol / 100,
            max_steps=max_steps,
        )
        return LinearLearnerParams(
            estimator_name=type(self).__name__,
            solver=solver_params,
            penalty_value=self._get_requested_penalty(),
            intercept_scaling=float(intercept_scaling) if self.fit_intercept else 0.0,
            standardize=self.standardize,
            n_jobs=self.n_jobs,
            # Only some of the estimators have these parameters.
            cv=getattr(self, "cv", None),
            cv_rule=getattr(self, "cv_rule", "min"),
            verbose=bool(getattr(self, "verbose", False)),
        )


class RegularizationPathMixin(BasePenalizedModel):
    """The methods and attributes of an estimator whose penalty has an adjustable strength."""

    def regularization_path(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        values: Any = None,
        cv: Any = None,
        groups: Any = None,
        time: Any = None,
    ) -> Path:
        """Fit at a sequence of penalty strengths, with warm starts. The estimator itself is not changed.

        Parameters
        ----------
        X, y, sample_weight, groups, time
            As in `fit`.
        values : int or list, optional
            The values of `alpha` or `C`, or the number of values to space evenly on a log scale.
        cv : int, splitter or list, optional
            The folds on which to cross-validate each value.
        """
        if cv is not None:
            FOLDS.check(cv, "cv", "regularization_path")
        if values is not None:
            (require_integer(1) | LIST).check(values, "values", "regularization_path")
        check_index_alignment(X, cv=cv)
        self._check_parameters()
        self._check_parameter_combination()
        learner = self._make_learner()
        dataset = self._read_dataset(X, y, sample_weight, groups, time)
        if values is None:
            values = learner.default_path_length
        values = int(values) if is_integer(values) else np.array(values, float).ravel()
        return learner.fit_path(dataset, values, cv)

    @property
    def alpha_(self) -> Any:
        """The alpha that was used, whether it was given or chosen."""
        return self._model.get_diagnostics().penalty_value[()]

    @property
    def cv_results_(self) -> Summary:
        """The validation loss at each value that was tried, if cross-validation chose the penalty."""
        results = self._model.get_diagnostics().search_results
        if results is None:
            raise AttributeError("cv_results_ is available only after a fit with alpha='cv'.")
        return Summary(
            {
                results.parameter_name: results.values,
                "held_out_loss": results.validation_loss,
                "standard_error": results.standard_error,
            }
        )
