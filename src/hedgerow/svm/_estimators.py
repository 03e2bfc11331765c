"""The kernel SVM estimators, `SVC` and `SVR`."""

from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from hedgerow._jit.typing import Array, Floats
from hedgerow._table.dataset import Dataset
from hedgerow._table.split_constraints import SPLIT_METADATA_REQUESTS
from hedgerow._table.targets import check_magnitude
from hedgerow._utils.param_validation import BOOLEAN, CLASS_WEIGHT, RANDOM_STATE, require_number, require_one_of
from hedgerow.svm._base import KERNEL_SVM_CONSTRAINTS, BaseKernelSvm
from hedgerow.svm._calibration import couple_pairwise_probabilities
from hedgerow.svm._kernels import KernelCallable

_MAX_CLASS_COUNT = 1000


def _check_probability_enabled(estimator: SVC) -> bool:
    """Return True, or raise an AttributeError if `estimator` has `probability` off, as `available_if` expects."""
    if isinstance(estimator.probability, str) or not estimator.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class SVC(ClassifierMixin, BaseKernelSvm):
    """Support vector classification. With more than two classes, a binary SVM for each pair votes (one-vs-one).

    Parameters
    ----------
    C : float
        The cost of each unit of slack. A larger value gives a narrower margin, and ``math.inf`` gives a hard margin.
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"} or callable
        A callable takes two matrices and returns a value for each pair of their rows. If X is a flat list, for example
        of strings, it takes two such lists.
    degree, gamma, coef0
        The parameters of exp(-gamma |x - z|^2), (gamma x.z + coef0)^degree and tanh(gamma x.z + coef0).
        ``gamma="scale"`` is 1 / (n_terms * variance of all the terms' values), and ``gamma="auto"`` is 1 / n_terms.
    shrinking : bool
        Whether to use the shrinking heuristic. It affects only the training time.
    probability : bool
        Whether to calibrate probabilities by 5-fold cross-validation. `predict` and `decision_function` then agree with
        `predict_proba`, and `raw_decision_function` gives the uncalibrated decision values.
    tol : float
        The largest violation of the KKT conditions at convergence, in units of the margin.
    cache_size : float
        The size of the kernel cache in megabytes, in total over all the threads.
    class_weight : dict or "balanced", optional
        A factor on C for each class.
    max_iter : int
        The maximum number of SMO steps for each binary SVM, or -1.
    decision_function_shape : {"ovr", "ovo"}
        Whether `decision_function` has a column for each class, or for each pair of classes.
    break_ties : bool
        Whether a tied vote is decided by the decision values. Otherwise the first class wins.
    random_state : int or RandomState, optional
        It determines only the folds for `probability`.
    standardize : bool or "auto"
        Whether to scale dense numeric columns to variance 1. "auto" does so for the RBF, polynomial and sigmoid kernels
        with ``gamma="scale"``, if the columns' ranges differ more than tenfold, or their means differ by more than ten
        typical standard deviations.
    n_jobs : int, optional
        The number of threads for fit and predict. By default, every core that the process may use. The model's last
        digits depend on this number.
    derived_features : "auto" or list of str, optional
        The kinds of features to derive from the columns: any of "calendar", "text", "arithmetic", "category_pairs" and
        "linear". "auto" is the first two, and by default there are none. See :doc:`/derived-features`.
    categorical_features, verbose
        As in `RandomForestClassifier`.

    Attributes
    ----------
    support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_, n_iter_, probA_, probB_
        As in scikit-learn.
    margin_width_, primal_objective_, dual_objective_, duality_gap_
        One value for each binary SVM. See also `margins`.
    gamma_, scale_, term_names_
        The resolved `gamma`, and the scale and the name of each term that the kernel is applied to.
    """

    _parameter_constraints = KERNEL_SVM_CONSTRAINTS | {
        "probability": BOOLEAN | require_one_of("deprecated"),
        "class_weight": CLASS_WEIGHT,
        "decision_function_shape": require_one_of("ovr", "ovo"),
        "break_ties": BOOLEAN,
        "random_state": RANDOM_STATE,
    }

    probability: bool | str
    decision_function_shape: str
    break_ties: bool
    random_state: int | np.random.RandomState | None

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | KernelCallable = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: int | np.random.RandomState | None = None,
        standardize: bool | str = "auto",
        categorical_features: Any = None,
        derived_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    __metadata_request__fit = SPLIT_METADATA_REQUESTS

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None) -> Self:
        """Fit the model. The arguments are those of `DecisionTreeClassifier.fit`, and a row's weight multiplies C.

        `groups` and `time` constrain the folds on which the probabilities are calibrated.
        """
        return self._fit(X, y, sample_weight, groups, time)

    def _check_targets(self, dataset: Dataset) -> None:
        n_classes = len(dataset.classes[0])
        if n_classes > _MAX_CLASS_COUNT:
            raise ValueError(
                f"y has {n_classes:,} classes, but SVC supports at most {_MAX_CLASS_COUNT:,}. Use LinearSVC, or SVR."
            )

    def _draw_calibration_seed(self) -> int | None:
        if not hasattr(self, "predict_proba"):
            return None
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _encode_signs(self, class_indices: Array) -> Floats:
        first_classes, second_classes = np.triu_indices(len(self.classes_), 1)
        signs = np.full((len(class_indices), len(first_classes)), np.nan)
        signs[class_indices[:, None] == first_classes] = 1.0
        signs[class_indices[:, None] == second_classes] = -1.0
        return signs if len(first_classes) > 1 else -signs

    def _predict_log_odds(self, X: Any) -> Floats:
        """Return the calibrated log odds of each binary SVM's positive class for the rows of `X`."""
        sigmoids = self._model.sigmoids
        if not len(sigmoids):
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        return -(self._predict_decision_values(X) * sigmoids[:, 0] + sigmoids[:, 1])

    def _predict_probabilities(self, X: Any) -> Floats:
        """Return `predict_proba(X)`, even if `probability` has been turned off since the fit."""
        log_odds = self._predict_log_odds(X)
        if log_odds.shape[1] == 1:
            return special.expit(log_odds * [-1, 1])
        return couple_pairwise_probabilities(log_odds, len(self.classes_))

    def raw_decision_function(self, X: Any) -> Floats:
        """Return the uncalibrated decision values of `X` for each pair of classes. They are 1 or -1 on the margin."""
        decision_values = self._predict_decision_values(X)
        return decision_values[:, 0] if decision_values.shape[1] == 1 else decision_values

    def decision_function(self, X: Any) -> Floats:
        """Return the decision values of `X`.

        With two classes, each row has one value, which is positive for the second class. With more, the columns depend
        on `decision_function_shape`.
        """
        n_classes = len(self.classes_)
        is_calibrated = len(self._model.sigmoids) > 0
        if n_classes == 2 or self.decision_function_shape == "ovo":
            decision_values = self._predict_log_odds(X) if is_calibrated else self._predict_decision_values(X)
            return decision_values[:, 0] if n_classes == 2 else decision_values
        if is_calibrated:
            return np.log(self._predict_probabilities(X))
        return _convert_ovo_to_ovr(self._predict_decision_values(X), n_classes)

    def predict(self, X: Any) -> Array:
        """Return the class with the most votes for each row of `X` or, with `probability`, the most probable class."""
        model = self._model
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        if len(model.sigmoids):
            return self.classes_[self._predict_probabilities(X).argmax(axis=1)]
        if self.break_ties and len(self.classes_) > 2:
            return self.classes_[self.decision_function(X).argmax(axis=1)]
        return self.classes_[model.predict_class_indices(self._make_design_matrix(X), self.n_jobs)]

    @available_if(_check_probability_enabled)
    def predict_proba(self, X: Any) -> Floats:
        """Return the probability of each class in ``classes_`` for each row of `X`."""
        return self._predict_probabilities(X)

    @available_if(_check_probability_enabled)
    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self._predict_probabilities(X))

    @property
    def classes_(self) -> Array:
        return self._model.classes[0]

    @property
    def class_weight_(self) -> Floats:
        return self._model.class_weights.copy()

    @property
    def n_iter_(self) -> Array:
        return self._model.diagnostics.n_steps.copy()

    @property
    def probA_(self) -> Floats:
        return self._model.sigmoids[:, 0].copy()

    @property
    def probB_(self) -> Floats:
        """Platt's B for each pair. With two classes it has LIBSVM's sign, which refers to the first class."""
        return self._model.sigmoids[:, 1] * (-1 if len(self.classes_) == 2 else 1)


def _convert_ovo_to_ovr(decision_values: Floats, n_classes: int) -> Floats:
    """Return a score for each class from the one-vs-one `decision_values`, as scikit-learn defines it.

    The score is the class's number of votes plus the sum of its decision values, mapped into (-1/3, 1/3) so that it
    only breaks ties.
    """
    first_classes, second_classes = np.triu_indices(n_classes, 1)
    votes = np.zeros((n_classes, len(decision_values)))
    sums = np.zeros((n_classes, len(decision_values)))
    for pair_values, first_class, second_class in zip(decision_values.T, first_classes, second_classes, strict=True):
        votes[first_class] += pair_values > 0
        votes[second_class] += pair_values <= 0
        sums[first_class] += pair_values
        sums[second_class] -= pair_values
    return np.ascontiguousarray((votes + sums / (3 * (np.abs(sums) + 1))).T)


class SVR(RegressorMixin, BaseKernelSvm):
    """Epsilon-insensitive support vector regression.

    Parameters
    ----------
    epsilon : float
        Residuals up to this size have no loss. `epsilon`, `C` and `tol` are in the units of y, so scale them with y.

    The other parameters, and the attributes, are those of `SVC`.
    """

    _parameter_constraints = KERNEL_SVM_CONSTRAINTS | {"epsilon": require_number("[0, inf)")}

    def __init__(
        self,
        *,
        kernel: str | KernelCallable = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        standardize: bool | str = "auto",
        categorical_features: Any = None,
        derived_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. The arguments are those of `DecisionTreeRegressor.fit`, and a row's weight multiplies C."""
        return self._fit(X, y, sample_weight)

    def _check_targets(self, dataset: Dataset) -> None:
        check_magnitude(dataset.y, "y")  # `tol` is in the units of y

    def predict(self, X: Any) -> Floats:
        """Return the predicted target of each row of `X`."""
        return self._predict_decision_values(X)[:, 0]

    @property
    def n_iter_(self) -> int:
        return int(self._model.diagnostics.n_steps[0])
