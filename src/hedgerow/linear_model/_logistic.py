"""The `LogisticRegression` estimator."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.utils import Tags

from hedgerow._base.estimator import check_single_output
from hedgerow._base.fitted_model import FittedModel
from hedgerow._jit.typing import Array, Floats
from hedgerow._loss.losses import LOG_LOSS, SOFTMAX, apply_inverse_link
from hedgerow._table.dataset import Dataset
from hedgerow._utils.param_validation import (
    BOOLEAN,
    CLASS_WEIGHT,
    COLUMN,
    NONE,
    RANDOM_STATE,
    VERBOSE,
    require_integer,
    require_number,
    require_one_of,
)
from hedgerow.linear_model._base import BaseLinearClassifier
from hedgerow.linear_model._logistic_learner import LogisticLearner, choose_probability_form
from hedgerow.linear_model._model import LinearDiagnostics, LinearModel
from hedgerow.linear_model._penalized import COMMON_CONSTRAINTS, CV_CONSTRAINTS, RegularizationPathMixin

_DEPRECATED = require_one_of("deprecated")  # scikit-learn's default for a parameter that it is removing
_NEWTON_ALIASES = "lbfgs", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky", "sag", "saga"


class LogisticRegression(BaseLinearClassifier[LinearDiagnostics], RegularizationPathMixin):
    """Logistic regression. It minimizes the summed log loss, plus `alpha` times a penalty on the coefficients.

    If y is a multilabel indicator matrix of 0 and 1, it fits one model to each column.

    Parameters
    ----------
    penalty : {"l2", "l1", "elasticnet"} or None, optional
        An alternative way to set `l1_ratio` to 0 or 1, or `alpha` to 0.
    alpha : float or "cv"
        The strength of the penalty. 0 is maximum likelihood, and "cv" chooses it by cross-validated log loss.
    C : float or "cv", optional
        An alternative way to set `alpha`, to ``1 / C``. Paths and ``cv_results_`` are in terms of C.
    l1_ratio : float
        The penalty is ``l1_ratio * |w|_1 + (1 - l1_ratio) * |w|^2 / 2``.
    tol : float
        The solver stops when the objective is within a relative ``tol / 100`` of its minimum.
    solver : {"auto", "gd", "liblinear"}, or another of scikit-learn's
        "gd" is gradient descent. All the others are Newton's method, in the form that suits the shape of X.
        "liblinear" also penalizes the intercept, as the coefficient of a column equal to `intercept_scaling`.
    learning_rate : float or "auto"
        The step size of "gd", on the objective divided by the total weight. "auto" is the largest that guarantees
        descent.
    max_iter : int
        The maximum number of steps. Gradient descent needs thousands.
    warm_start : bool
        Whether to start from the coefficients of the previous fit.
    multi_class : {"auto", "multinomial", "ovr"}
        For more than two classes, one softmax model, or a one-vs-rest model for each class. "auto" is softmax, except
        with ``solver="liblinear"``.
    offset_column : str or int, optional
        A column of X that is added to the log odds, and has no coefficient. y must have two classes.
    standardize : bool
        Whether to scale numeric columns to variance 1 before the penalty applies. ``coef_`` stays in the units of X.
    cv : int, splitter or list
        The folds for ``alpha="cv"``: their number, one of scikit-learn's splitters, or each row's fold.
    cv_rule : {"min", "1se"}
        Choose the minimum validation loss, or the strongest penalty within one standard error of that minimum.
    verbose : int
        If nonzero, count the solver's steps on standard error.
    dual, random_state
        Accepted for compatibility. The optimum depends on neither.
    derived_features : "auto" or list of str, optional
        As in `SVC`. By default there are none. See :doc:`/derived-features`.
    fit_intercept, class_weight, categorical_features, n_jobs
        As in `LinearSVC`.

    Attributes
    ----------
    coef_, intercept_, classes_, n_iter_
        As in scikit-learn.
    solver_ : {"newton", "gd"}
    term_names_, loss_history_, alpha_, C_, cv_results_
        The names of the coefficients, the objective after each step, the penalty used, and its cross-validation.
    """

    penalty: str | None
    alpha: float | str
    C: float | str
    l1_ratio: float | None
    intercept_scaling: float | str
    class_weight: Any
    max_iter: int
    multi_class: str

    _parameter_constraints = COMMON_CONSTRAINTS | CV_CONSTRAINTS
    _parameter_constraints |= {
        "penalty": require_one_of("l1", "l2", "elasticnet") | NONE | _DEPRECATED,
        "alpha": require_number("[0, inf)") | require_one_of("cv"),
        "C": require_number("(0, inf]") | require_one_of("cv") | _DEPRECATED,
        "l1_ratio": require_number("[0, 1]") | NONE,
        "dual": BOOLEAN | _DEPRECATED,
        "tol": require_number("[0, inf)"),
        "intercept_scaling": require_number("(0, inf)") | _DEPRECATED,
        "class_weight": CLASS_WEIGHT,
        "random_state": RANDOM_STATE,
        "solver": require_one_of("auto", "newton", "gd", "liblinear", *_NEWTON_ALIASES),
        "max_iter": require_integer(0),
        "verbose": VERBOSE,
        "warm_start": BOOLEAN,
        "multi_class": require_one_of("auto", "multinomial", "ovr"),
        "offset_column": COLUMN,
    }

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        alpha: float | str = 1.0,
        C: float | str = "deprecated",
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        multi_class: str = "auto",
        learning_rate: float | str = "auto",
        offset_column: int | str | None = None,
        standardize: bool = False,
        cv: Any = 5,
        cv_rule: str = "min",
        categorical_features: Any = None,
        derived_features: Any = None,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def predict(self, X: Any) -> Array:
        """Return each row's most probable class or, after a multilabel fit, 0 or 1 for each label."""
        if self._model.probability_form == "labels":
            return (self._predict_raw(X) > 0).astype(np.int64)
        return super().predict(X)

    def predict_proba(self, X: Any) -> Floats:
        """Return each row's probability of each class. After a multilabel fit, they need not sum to 1."""
        raw_prediction = self._predict_raw(X)
        match self._model.probability_form:
            case "binary":
                return apply_inverse_link(LOG_LOSS, raw_prediction)
            case "labels":
                return special.expit(raw_prediction)
            case "ovr":
                return apply_inverse_link(SOFTMAX, special.log_expit(raw_prediction))
            case _:
                return apply_inverse_link(SOFTMAX, raw_prediction)

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of `predict_proba`."""
        raw_prediction = self._predict_raw(X)
        match self._model.probability_form:
            case "binary":
                return special.log_expit(raw_prediction * [-1, 1])
            case "labels":
                return special.log_expit(raw_prediction)
            case "ovr":
                return special.log_softmax(special.log_expit(raw_prediction), axis=1)
            case _:
                return special.log_softmax(raw_prediction, axis=1)

    @property
    def n_iter_(self) -> Array:
        """The number of steps of each solve."""
        return self._model.get_diagnostics().step_counts.copy()

    @property
    def solver_(self) -> str | None:
        """The method that was used."""
        return self._model.get_diagnostics().solver_name

    @property
    def alpha_(self) -> float:
        """The alpha that was used, whether it was given or chosen."""
        return 1 / self.C_

    @property
    def C_(self) -> float:
        """The C that was used, whether it was given or chosen."""
        return float(self._model.get_diagnostics().penalty_value)

    def _check_parameter_combination(self) -> None:
        if self.C != "deprecated" and self.alpha != 1:
            raise ValueError("You must set either 'alpha' or 'C', which is 1 / alpha, but not both.")
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("penalty='elasticnet' needs an l1_ratio from 0 to 1.")
        overrides_l1_ratio = self.l1_ratio not in (None, 0, self._resolve_l1_ratio())
        overrides_strength = self.penalty is None and self._resolve_C() not in (1, np.inf)
        if overrides_l1_ratio or overrides_strength:
            strength = f"alpha={self.alpha}" if self.C == "deprecated" else f"C={self.C}"
            message = f"penalty={self.penalty!r} overrides l1_ratio={self.l1_ratio} and {strength} where they conflict."
            warnings.warn(message, UserWarning, stacklevel=3)
        super()._check_parameter_combination()

    def _resolve_l1_ratio(self) -> float:
        """Return the L1 ratio that `penalty` and `l1_ratio` specify together."""
        if self.penalty == "l1":
            return 1.0
        if self.penalty in ("l2", None):
            return 0.0
        return float(self.l1_ratio or 0.0)

    def _resolve_C(self) -> float | str:
        """Return the C that `C` or `alpha` specifies, or "cv"."""
        if self.C != "deprecated":
            return self.C
        if self.alpha == "cv":
            return "cv"
        return 1 / float(self.alpha) if self.alpha else np.inf

    def _resolve_multi_class(self) -> str:
        """Return `multi_class`, except that "auto" means one-vs-rest with LIBLINEAR's objective."""
        return "ovr" if self.multi_class == "auto" and self.solver == "liblinear" else self.multi_class

    def _get_requested_penalty(self) -> float | str:
        return np.inf if self.penalty is None else self._resolve_C()

    def _make_learner(self) -> LogisticLearner:
        is_liblinear = self.solver == "liblinear"
        has_intercept_scaling = is_liblinear and self.intercept_scaling != "deprecated"
        params = self._make_learner_params(
            l1_ratio=self._resolve_l1_ratio(),
            max_steps=self.max_iter,
            has_free_intercept=not is_liblinear,
            intercept_scaling=float(self.intercept_scaling) if has_intercept_scaling else 1.0,
        )
        return LogisticLearner(params, self._resolve_multi_class())

    def _make_model_from_coefficients(self, coefficients: Floats) -> LinearModel[LinearDiagnostics]:
        model = super()._make_model_from_coefficients(coefficients)
        probability_form = choose_probability_form(len(model.classes[0]), self._resolve_multi_class())
        return replace(model, probability_form=probability_form)

    def _read_dataset(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        time: Any = None,
        previous_model: FittedModel | None = None,
    ) -> Dataset:
        """Validate the arguments of `fit`. `y` is one column of classes, or a multilabel indicator matrix."""
        shape = y.shape if hasattr(y, "shape") else np.asarray(y, object).shape
        is_multilabel = len(shape) == 2 and shape[1] > 1
        if is_multilabel and (self.class_weight is not None or self.multi_class == "multinomial"):
            raise ValueError(
                f"y should be a 1d array with class_weight or multi_class='multinomial', but its shape is {shape}."
            )
        if is_multilabel and sparse.issparse(y):
            y = y.toarray()
        dataset = super()._read_dataset(X, y, sample_weight, groups, time, previous_model)
        if is_multilabel:
            return _recode_multilabel_targets(dataset)
        check_single_output(self, y, dataset.output_count)
        # It is no error if only one class has weight, because a bagging member may draw the rows of only one.
        if len(dataset.classes[0]) < 2:
            label = dataset.classes[0].tolist()[0]
            raise ValueError(f"{type(self).__name__} needs at least 2 classes, but y has only one class: {label!r}.")
        return dataset


def _recode_multilabel_targets(dataset: Dataset) -> Dataset:
    """Return `dataset` with the classes 0 and 1 for each output, even for one in which only one of them occurs."""
    if not all(set(classes.tolist()) <= {0, 1} for classes in dataset.classes):
        raise ValueError("y should be a 1d array of classes, or a multilabel indicator matrix of only 0 and 1.")
    outputs = zip(dataset.classes, dataset.targets, strict=True)
    targets = np.array([classes.astype(np.int32)[class_indices] for classes, class_indices in outputs])
    return replace(dataset, classes=[np.arange(2)] * dataset.output_count, targets=targets)
