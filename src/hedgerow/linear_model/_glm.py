"""The `PoissonRegressor`, `GammaRegressor` and `TweedieRegressor` estimators."""

from dataclasses import replace
from typing import Any

from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from hedgerow._base.estimator import check_single_output
from hedgerow._base.fitted_model import FittedModel
from hedgerow._jit.typing import Floats
from hedgerow._loss.domains import check_target_sign
from hedgerow._loss.links import IDENTITY, LOG
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.dataset import Dataset
from hedgerow._table.targets import read_numbers, read_weights
from hedgerow._utils.param_validation import BOOLEAN, COLUMN, VERBOSE, require_integer, require_number, require_one_of
from hedgerow.linear_model._family import TweedieFamily
from hedgerow.linear_model._glm_learner import GlmLearner
from hedgerow.linear_model._model import LinearDiagnostics, LinearModel
from hedgerow.linear_model._penalized import COMMON_CONSTRAINTS, CV_CONSTRAINTS, RegularizationPathMixin

_POWER = require_number("(-inf, inf)")


class BaseGeneralizedLinearModel(RegressorMixin, RegularizationPathMixin):
    """A linear model that minimizes the deviance of one target under a Tweedie family."""

    alpha: float | str
    l1_ratio: float
    max_iter: int
    power: float
    link = "log"
    learning_rate = "auto"  # the deviance has no Lipschitz gradient, so there is no gradient descent

    _parameter_constraints = COMMON_CONSTRAINTS | CV_CONSTRAINTS
    _parameter_constraints |= {
        "alpha": require_number("[0, inf)") | require_one_of("cv"),
        "l1_ratio": require_number("[0, 1]"),
        "solver": require_one_of(
            "auto", "newton", "lbfgs", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky"
        ),
        "max_iter": require_integer(1),
        "tol": require_number("[0, inf)"),
        "warm_start": BOOLEAN,
        "verbose": VERBOSE,
        "exposure_column": COLUMN,
        "offset_column": COLUMN,
    }
    del _parameter_constraints["learning_rate"]

    def __init__(
        self,
        *,
        alpha: float | str = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        solver: str = "auto",
        max_iter: int = 100,
        tol: float = 1e-4,
        warm_start: bool = False,
        verbose: int = 0,
        exposure_column: int | str | None = None,
        offset_column: int | str | None = None,
        standardize: bool = False,
        cv: Any = 5,
        cv_rule: str = "min",
        categorical_features: Any = None,
        derived_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = bool(_POWER.accepts(self.power) and self.power > 0)
        return tags

    def predict(self, X: Any) -> Floats:
        """Return the expected value of the target for each row of `X`, with that row's exposure and offset."""
        return self._model.link.apply_inverse(self._predict_raw(X))[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return D2: one minus the ratio of the deviance of ``predict(X)`` to that of a constant and any offsets.

        If `y` is constant, it is 1 for perfect predictions and otherwise 0, as R2 is.
        """
        check_index_alignment(X, y=y, sample_weight=sample_weight)
        table = self._encode_features(X)
        raw_prediction = self._model.predict_raw(table, self.n_jobs)[:, 0]
        offsets = self._model.schema.compute_offsets(table)
        family = self._get_fitted_family()
        targets = read_numbers(y, len(raw_prediction))
        if len(targets) > 1:
            raise ValueError(f"y has {len(targets)} columns, but the model predicts 1 output.")
        check_target_sign(targets, family.domain_power, family.name)
        weights = read_weights(sample_weight, len(raw_prediction))
        deviance = family.compute_deviance(targets[0], weights, raw_prediction)
        scored_values = targets[0, weights > 0]
        if scored_values.min() == scored_values.max():
            return float(deviance == 0)
        null_deviance = family.compute_null_deviance(targets[0], weights, offsets)
        return 1 - deviance / null_deviance if null_deviance else float(deviance == 0)

    @property
    def n_iter_(self) -> int:
        """The number of steps."""
        return int(self._model.get_diagnostics().step_counts[0])

    @property
    def solver_(self) -> str | None:
        """The method that was used: "newton", or "cholesky" for a direct solve of least squares."""
        return self._model.get_diagnostics().solver_name

    def _resolve_family(self) -> TweedieFamily:
        """Return the family that `power` and `link` specify."""
        has_log_link = self.link == "log" or (self.link == "auto" and self.power > 0)
        return TweedieFamily(float(self.power), LOG if has_log_link else IDENTITY)

    def _get_fitted_family(self) -> TweedieFamily:
        return TweedieFamily(self._model.power, self._model.link)

    def _get_log_link_power(self) -> float | None:
        family = self._resolve_family()
        return family.power if family.link.is_logarithmic else None

    def _get_requested_penalty(self) -> float | str:
        return self.alpha

    def _make_learner(self) -> GlmLearner:
        params = self._make_learner_params(l1_ratio=float(self.l1_ratio), max_steps=self.max_iter)
        return GlmLearner(params, self._resolve_family())

    def _make_model_from_coefficients(self, coefficients: Floats) -> LinearModel[LinearDiagnostics]:
        model = super()._make_model_from_coefficients(coefficients)
        if len(model.weights) > 1:
            raise ValueError(f"coef_ must be a 1D array, but its shape is {coefficients.shape}.")
        family = self._resolve_family()
        return replace(model, link=family.link, power=family.power)

    def _squeeze_outputs(self, per_output: Any) -> Any:
        return per_output[0]

    def _squeeze_intercepts(self, intercepts: Floats) -> Any:
        return intercepts[0]

    def _read_dataset(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        time: Any = None,
        previous_model: FittedModel | None = None,
    ) -> Dataset:
        """Validate the arguments of `fit`. `y` is one column."""
        dataset = super()._read_dataset(X, y, sample_weight, groups, time, previous_model)
        check_single_output(self, y, dataset.output_count)
        return dataset


class PoissonRegressor(BaseGeneralizedLinearModel):
    """Poisson regression with a log link, for counts and other targets that are not negative.

    It minimizes half the mean deviance plus ``alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) * |w|^2 / 2)``.

    Parameters
    ----------
    alpha : float or "cv"
        The strength of the penalty. 0 is maximum likelihood, and "cv" chooses it by cross-validated deviance.
    l1_ratio : float
        1 is the lasso, which sets some coefficients to exactly zero.
    solver : "auto", or another of scikit-learn's
        All are Newton's method, in the form that suits the shape of X.
    exposure_column : str or int, optional
        A positive column of X, such as the years insured, to which the prediction is proportional.
    offset_column : str or int, optional
        A column of X that is added to the linear predictor. Like the exposure, it has no coefficient.
    tol, max_iter, warm_start, verbose, standardize, cv, cv_rule
        As in `LogisticRegression`.
    fit_intercept, categorical_features, derived_features, n_jobs
        As in `LogisticRegression`.

    Attributes
    ----------
    coef_, intercept_, n_iter_, solver_
        As in scikit-learn.
    term_names_, loss_history_, alpha_, cv_results_
        As in `LogisticRegression`.
    """

    power = 1.0


class GammaRegressor(BaseGeneralizedLinearModel):
    """Gamma regression with a log link, for positive amounts whose standard deviation is proportional to their mean.

    The objective, the parameters and the attributes are those of `PoissonRegressor`, with the gamma deviance.
    """

    power = 2.0


class TweedieRegressor(BaseGeneralizedLinearModel):
    """A generalized linear model in which the variance of the target is proportional to a power of its mean.

    Parameters
    ----------
    power : float
        0 is the normal distribution, 1 is Poisson, 2 is gamma and 3 is the inverse Gaussian. A power between 1 and 2
        suits amounts with exact zeros, such as claim costs. y must not be negative if `power` is positive, and must be
        positive if it is at least 2.
    link : {"auto", "identity", "log"}
        "auto" is the logarithm if `power` is positive, and otherwise the identity. An exposure needs the log link.

    The objective, the other parameters and the attributes are those of `PoissonRegressor`, with the Tweedie deviance.
    """

    _parameter_constraints = BaseGeneralizedLinearModel._parameter_constraints | {
        "power": _POWER,
        "link": require_one_of("auto", "identity", "log"),
    }

    def __init__(
        self,
        *,
        power: float = 0.0,
        alpha: float | str = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        link: str = "auto",
        solver: str = "auto",
        max_iter: int = 100,
        tol: float = 1e-4,
        warm_start: bool = False,
        verbose: int = 0,
        exposure_column: int | str | None = None,
        offset_column: int | str | None = None,
        standardize: bool = False,
        cv: Any = 5,
        cv_rule: str = "min",
        categorical_features: Any = None,
        derived_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())
