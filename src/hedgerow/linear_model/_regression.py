"""The `LinearRegression`, `Ridge`, `Lasso` and `ElasticNet` estimators."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.metadata_routing import UNUSED

from hedgerow._jit.typing import Array, Floats
from hedgerow._utils.param_validation import (
    BOOLEAN,
    COLUMN,
    LIST,
    NONE,
    RANDOM_STATE,
    Constraint,
    require_integer,
    require_number,
    require_one_of,
)
from hedgerow.linear_model._model import LinearDiagnostics, LinearModel
from hedgerow.linear_model._penalized import (
    COMMON_CONSTRAINTS,
    CV_CONSTRAINTS,
    BasePenalizedModel,
    RegularizationPathMixin,
)
from hedgerow.linear_model._regression_learners import (
    ElasticNetLearner,
    LeastSquaresLearner,
    RidgeLearner,
    SquaredErrorLearner,
)

_ALPHA = require_number("[0, inf)") | require_one_of("cv")
_ALPHA_LIST = Constraint(
    lambda value: LIST.accepts(value) and all(np.asarray(value, float).ravel() >= 0), "a list of non-negative numbers"
)
_REGRESSION_CONSTRAINTS = COMMON_CONSTRAINTS | {
    "copy_X": BOOLEAN,
    "tol": require_number("[0, inf)"),
    "positive": BOOLEAN,
    "max_iter": require_integer(1) | NONE,
    "solver": require_one_of("auto", "gd"),
    "offset_column": COLUMN,
}


class BaseLinearRegressor(MultiOutputMixin, RegressorMixin, BasePenalizedModel):
    """A linear model that minimizes the squared error of one or more targets."""

    _learner_class: ClassVar[type[SquaredErrorLearner]]
    # Whether a y of shape (n_rows, 1) gives 2D results. scikit-learn's estimators differ in this.
    _keeps_column_vector_shape: ClassVar[bool] = False

    max_iter: int | None
    positive: bool

    def predict(self, X: Any) -> Floats:
        """Return the prediction for each row of `X`, or one for each row and target."""
        return self._squeeze_outputs(self._predict_raw(X).T).T

    def _get_l1_ratio(self) -> float:
        return 0.0

    def _make_learner(self) -> SquaredErrorLearner:
        default_max_steps = 100_000 if self.solver == "gd" else 1000
        params = self._make_learner_params(
            l1_ratio=self._get_l1_ratio(), max_steps=self.max_iter or default_max_steps, is_positive=bool(self.positive)
        )
        return self._learner_class(params)

    def _record_target_shape(self, model: LinearModel[LinearDiagnostics], y: Any) -> LinearModel[LinearDiagnostics]:
        shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
        return replace(model, has_1d_target=len(shape) == 1)

    def _make_model_from_coefficients(self, coefficients: Floats) -> LinearModel[LinearDiagnostics]:
        return replace(super()._make_model_from_coefficients(coefficients), has_1d_target=coefficients.ndim == 1)

    def _squeeze_outputs(self, per_output: Any) -> Any:
        drops_output_axis = self._model.has_1d_target or not self._keeps_column_vector_shape
        return per_output[0] if len(per_output) == 1 and drops_output_axis else per_output

    def _squeeze_intercepts(self, intercepts: Floats) -> Any:
        return intercepts[0] if self._model.has_1d_target else intercepts


class LinearRegression(BaseLinearRegressor):
    """Ordinary least squares. If columns are collinear, it returns the minimum-norm solution.

    Parameters
    ----------
    positive : bool
        Whether to constrain the coefficients to be non-negative.
    solver : {"auto", "gd"}
        "auto" solves directly, or by conjugate gradients if there are thousands of terms. "gd" is gradient descent.
    learning_rate : float or "auto"
        The step size of "gd", on half the mean squared error. "auto" is the largest that guarantees descent.
    tol, max_iter
        An iterative solver stops when the objective is within a relative ``tol / 100`` of its minimum, or after
        `max_iter` steps.
    copy_X : bool
        Accepted for compatibility. X is never modified.
    offset_column : str or int, optional
        A column of X that is added to the prediction, and has no coefficient. y must be a single target.
    derived_features : "auto" or list of str, optional
        As in `SVC`. By default there are none. See :doc:`/derived-features`.
    fit_intercept, standardize, categorical_features, n_jobs
        As in `LogisticRegression`.

    Attributes
    ----------
    coef_, intercept_, rank_, singular_
        As in scikit-learn.
    term_names_, loss_history_
        As in `LogisticRegression`.
    """

    _parameter_constraints = _REGRESSION_CONSTRAINTS
    _learner_class = LeastSquaresLearner
    _keeps_column_vector_shape = True

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
        solver: str = "auto",
        learning_rate: float | str = "auto",
        max_iter: int | None = None,
        offset_column: int | str | None = None,
        standardize: bool = False,
        categorical_features: Any = None,
        derived_features: Any = None,
    ) -> None:
        self._store_parameters(locals())

    @property
    def rank_(self) -> int:
        """The rank of the centered design matrix."""
        rank = self._model.get_diagnostics().rank
        if rank is None:
            raise AttributeError("rank_ is available only after a direct solve on dense columns.")
        return rank

    @property
    def singular_(self) -> Floats:
        """The singular values of the centered design matrix."""
        singular_values = self._model.get_diagnostics().singular_values
        if singular_values is None:
            raise AttributeError("singular_ is available only after a direct solve on dense columns.")
        return np.asarray(singular_values)

    @property
    def n_iter_(self) -> int:
        """The largest number of steps that a target needed."""
        return int(self._model.get_diagnostics().step_counts.max())

    def _get_requested_penalty(self) -> float:
        return 0.0


class BasePenalizedRegressor(BaseLinearRegressor, RegularizationPathMixin):
    """A least-squares regressor with a penalty of strength `alpha`."""

    alpha: Any

    def _get_requested_penalty(self) -> Any:
        return self.alpha


class Ridge(BasePenalizedRegressor):
    """Least squares with an L2 penalty. It minimizes the summed squared error plus ``alpha * |w|^2``.

    Parameters
    ----------
    alpha : float, list of floats or "cv"
        The strength of the penalty. A list has one for each target. "cv" chooses it by cross-validated squared error.
    solver : {"auto", "gd"}, or another of scikit-learn's
        The others are accepted for compatibility, and mean "auto".

    The other parameters are those of `LinearRegression`, and `cv` and `cv_rule` are those of `LogisticRegression`.
    """

    _parameter_constraints = _REGRESSION_CONSTRAINTS | CV_CONSTRAINTS
    _parameter_constraints |= {
        "alpha": _ALPHA | _ALPHA_LIST,
        "solver": require_one_of("auto", "gd", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"),
        "random_state": RANDOM_STATE,
    }
    _learner_class = RidgeLearner

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        learning_rate: float | str = "auto",
        offset_column: int | str | None = None,
        standardize: bool = False,
        cv: Any = 5,
        cv_rule: str = "min",
        categorical_features: Any = None,
        derived_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    @property
    def solver_(self) -> str | None:
        """scikit-learn's name for the method that was used: "cholesky" or "sparse_cg", or else "gd"."""
        return self._model.get_diagnostics().solver_name

    @property
    def n_iter_(self) -> Array:
        """The number of steps for each target."""
        return self._model.get_diagnostics().step_counts.copy()


class ElasticNet(BasePenalizedRegressor):
    """Least squares with a combination of L1 and L2 penalties.

    It minimizes half the mean squared error plus ``alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) * |w|^2 / 2)``.

    Parameters
    ----------
    alpha : float or "cv"
        The strength of the penalty. "cv" chooses it by cross-validated squared error.
    l1_ratio : float
        1 is the lasso, which sets some coefficients to exactly zero.
    warm_start : bool
        Whether to start from the coefficients of the previous fit.
    precompute, selection, random_state
        Accepted for compatibility. The optimum depends on none of them.

    The other parameters are those of `LinearRegression`, and `cv` and `cv_rule` are those of `LogisticRegression`.
    """

    l1_ratio: float

    _parameter_constraints = _REGRESSION_CONSTRAINTS | CV_CONSTRAINTS
    _parameter_constraints |= {
        "alpha": _ALPHA,
        "l1_ratio": require_number("[0, 1]"),
        "precompute": BOOLEAN | LIST,
        "warm_start": BOOLEAN,
        "random_state": RANDOM_STATE,
        "selection": require_one_of("cyclic", "random"),
    }
    _learner_class = ElasticNetLearner
    __metadata_request__fit = {"check_input": UNUSED}  # noqa: RUF012

    def __init__(
        self,
        alpha: float | str = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        solver: str = "auto",
        learning_rate: float | str = "auto",
        offset_column: int | str | None = None,
        standardize: bool = False,
        cv: Any = 5,
        cv_rule: str = "min",
        categorical_features: Any = None,
        derived_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        check_input: bool = True,
        *,
        groups: Any = None,
        time: Any = None,
    ) -> Self:
        """Fit the model, as `LinearRegression.fit` does. The input is validated whatever `check_input` is."""
        return super().fit(X, y, sample_weight, groups=groups, time=time)

    @staticmethod
    def path(
        X: Any,
        y: Any,
        *,
        l1_ratio: float = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        positive: bool = False,
        **params: Any,
    ) -> tuple[Floats, Floats, Floats]:
        """Return the alphas, coefficients and duality gaps of a path, as scikit-learn's `enet_path` does.

        `y` must be a single target, and there is no intercept. See also `regularization_path`.
        """
        model = ElasticNet(l1_ratio=l1_ratio, fit_intercept=False, positive=positive, warm_start=True, **params)
        if np.ndim(y) != 1:
            raise ValueError("path needs a 1d array for y. Use regularization_path for several targets.")
        if alphas is None or np.ndim(alphas) == 0:
            max_alpha = model.regularization_path(X, y, values=1).values[0]
            alphas = max_alpha * np.geomspace(1, eps, alphas or 100)
        alphas = -np.sort(-np.asarray(alphas, float))
        coefficients = []
        duality_gaps = []
        for alpha in alphas:
            model.set_params(alpha=alpha).fit(X, y)
            coefficients.append(model.coef_)
            duality_gaps.append(model.dual_gap_)
        return alphas, np.array(coefficients).T, np.array(duality_gaps)

    @property
    def dual_gap_(self) -> Any:
        """The duality gap of the objective, for each target."""
        return self._squeeze_outputs(self._model.get_diagnostics().duality_gaps)

    @property
    def n_iter_(self) -> Any:
        """The number of steps, for each target."""
        return self._squeeze_outputs(self._model.get_diagnostics().step_counts.tolist())

    @property
    def sparse_coef_(self) -> sparse.csr_matrix:
        """The coefficients as a sparse matrix, with a row for each target."""
        return sparse.csr_matrix(self._model.weights[:, :-1])

    def _get_l1_ratio(self) -> float:
        return float(self.l1_ratio)


class Lasso(ElasticNet):
    """`ElasticNet` with ``l1_ratio=1``. It minimizes half the mean squared error plus ``alpha * |w|_1``."""

    _parameter_constraints = ElasticNet._parameter_constraints.copy()
    del _parameter_constraints["l1_ratio"]
    l1_ratio = 1.0

    def __init__(
        self,
        alpha: float | str = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        solver: str = "auto",
        learning_rate: float | str = "auto",
        offset_column: int | str | None = None,
        standardize: bool = False,
        cv: Any = 5,
        cv_rule: str = "min",
        categorical_features: Any = None,
        derived_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())
