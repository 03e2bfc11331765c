"""The linear SVM estimators, `LinearSVC` and `LinearSVR`."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from hedgerow._features.stage import DERIVED_FEATURES
from hedgerow._jit.typing import Array, Floats
from hedgerow._utils.param_validation import (
    BOOLEAN,
    CLASS_WEIGHT,
    COLUMNS,
    N_JOBS,
    RANDOM_STATE,
    VERBOSE,
    require_integer,
    require_number,
    require_one_of,
)
from hedgerow.linear_model._base import BaseLinearClassifier, BaseLinearModel
from hedgerow.linear_model._model import LinearModel
from hedgerow.svm._diagnostics import DiagnosticsMixin, SvmDiagnostics
from hedgerow.svm._linear_learner import LinearSvmParams, fit_linear_svm
from hedgerow.svm._solvers.primal import PrimalParams
from hedgerow.svm._validation import check_svm_dataset

_LINEAR_SVM_CONSTRAINTS = {
    "tol": require_number("(0, inf)"),
    "C": require_number("(0, inf)"),
    "fit_intercept": BOOLEAN,
    "intercept_scaling": require_number("(0, inf)"),
    "dual": BOOLEAN | require_one_of("auto"),
    "verbose": VERBOSE,
    "random_state": RANDOM_STATE,
    "max_iter": require_integer(0),
    "standardize": BOOLEAN,
    "categorical_features": COLUMNS,
    "derived_features": DERIVED_FEATURES,
    "n_jobs": N_JOBS,
}


class BaseLinearSvm(BaseLinearModel, DiagnosticsMixin[LinearModel]):
    """The base class of `LinearSVC` and `LinearSVR`."""

    loss: str
    tol: float
    C: float
    fit_intercept: bool
    intercept_scaling: float
    verbose: int
    max_iter: int
    standardize: bool
    n_jobs: int | None

    def _make_solver_params(self) -> PrimalParams:
        """Return the loss, the penalty and the stopping criteria, or raise a ValueError if they are not supported."""
        return PrimalParams(
            is_squared_loss=self.loss.startswith("squared"), tolerance=self.tol / 100, max_steps=max(1, self.max_iter)
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. The arguments are those of `DecisionTreeClassifier.fit`, and a row's weight multiplies C."""
        self._check_parameters()
        params = LinearSvmParams(
            solver_params=self._make_solver_params(),
            C=self.C,
            epsilon=getattr(self, "epsilon", 0.0),
            intercept_scaling=self.intercept_scaling if self.fit_intercept else 0.0,
            standardize=self.standardize,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )
        dataset = self._read_dataset(X, y, sample_weight)
        check_svm_dataset(self, dataset, y, self.C)
        self._fitted = fit_linear_svm(dataset, params, type(self).__name__)
        return self

    def _predict_decision_values(self, X: Any) -> Floats:
        return self._predict_raw(X)

    def _get_diagnostics(self) -> SvmDiagnostics:
        return self._model.get_diagnostics()

    @property
    def n_iter_(self) -> int:
        return int(self._get_diagnostics().n_steps.max())


class LinearSVC(BaseLinearClassifier, BaseLinearSvm):
    """Linear support vector classification for large or sparse tables. More than two classes are fitted one-vs-rest.

    Parameters
    ----------
    penalty : {"l2", "l1"}
        "l1" sets some coefficients to exactly zero. It requires the squared hinge loss.
    loss : {"squared_hinge", "hinge"}
    tol : float
        The solver stops when the relative error of the objective is at most ``tol / 100``.
    C : float
        The cost of each unit of loss.
    multi_class : {"ovr"}
    fit_intercept : bool
    intercept_scaling : float
        The intercept is the coefficient of a constant column of this value, so a larger value penalizes it less.
    max_iter : int
        The maximum number of Newton steps, or of outer iterations of coordinate descent.
    dual, random_state
        They are accepted and ignored. The shape of X determines the solver, and the optimum depends on neither.
    standardize : bool
        Whether to scale numeric columns to variance 1 before the penalty applies. ``coef_`` is in the original units.
    derived_features : "auto" or list of str, optional
        As in `SVC`. By default there are none. See :doc:`/derived-features`.
    class_weight, categorical_features, n_jobs, verbose
        As in `SVC`.

    Attributes
    ----------
    coef_, intercept_, classes_, n_iter_
        As in scikit-learn.
    term_names_, margin_width_, primal_objective_, dual_objective_, duality_gap_
        As in `SVC`.
    """

    _parameter_constraints = _LINEAR_SVM_CONSTRAINTS | {
        "penalty": require_one_of("l1", "l2"),
        "loss": require_one_of("hinge", "squared_hinge"),
        "multi_class": require_one_of("ovr", "crammer_singer"),
        "class_weight": CLASS_WEIGHT,
    }

    penalty: str
    multi_class: str

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: dict[Any, float] | str | None = None,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        max_iter: int = 1000,
        standardize: bool = False,
        categorical_features: Any = None,
        derived_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _make_solver_params(self) -> PrimalParams:
        if self.multi_class != "ovr":
            raise ValueError("multi_class='crammer_singer' is not supported. Use 'ovr', or SVC(kernel='linear').")
        if self.penalty == "l1" and self.loss == "hinge":
            raise ValueError("The combination of penalty='l1' and loss='hinge' is not supported. Use 'squared_hinge'.")
        return replace(super()._make_solver_params(), is_l1_penalty=self.penalty == "l1")

    def _encode_signs(self, class_indices: Array) -> Floats:
        n_classes = len(self.classes_)
        signs = np.where(class_indices[:, None] == np.arange(n_classes), 1.0, -1.0)
        return signs[:, 1:] if n_classes == 2 else signs


class LinearSVR(RegressorMixin, BaseLinearSvm):
    """Linear support vector regression for large or sparse tables.

    Parameters
    ----------
    epsilon : float
        Residuals up to this size have no loss.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}

    The other parameters, and the attributes, are those of `LinearSVC`.
    """

    _parameter_constraints = _LINEAR_SVM_CONSTRAINTS | {
        "epsilon": require_number("[0, inf)"),
        "loss": require_one_of("epsilon_insensitive", "squared_epsilon_insensitive"),
    }

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        max_iter: int = 1000,
        standardize: bool = False,
        categorical_features: Any = None,
        derived_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _squeeze_outputs(self, per_output: Floats) -> Floats:
        """Return the only row of `per_output`, since ``coef_`` is one-dimensional in scikit-learn."""
        return per_output[0]

    def predict(self, X: Any) -> Floats:
        """Return the predicted target of each row of `X`."""
        return self._predict_raw(X)[:, 0]
