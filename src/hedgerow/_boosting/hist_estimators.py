"""The boosters under the names, parameters and attributes of scikit-learn's histogram-based ones."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import Tags

from hedgerow._boosting.auto_params import FIXED_ROUND_DEFAULTS
from hedgerow._boosting.base import MAX_ROUND_COUNT, BaseGradientBoosting
from hedgerow._boosting.estimators import GradientBoostingClassifier, GradientBoostingRegressor
from hedgerow._boosting.model import BoostingModel
from hedgerow._boosting.parameters import AUTO, EXPLICIT_VALUE_CONSTRAINTS, is_auto
from hedgerow._boosting.score_history import train_with_score_history
from hedgerow._boosting.scoring import Scorer, make_scorer
from hedgerow._boosting.training import BoostingTrainer, train_with_round_limit
from hedgerow._jit.typing import Bools, Floats
from hedgerow._loss.losses import LossSpec
from hedgerow._utils.param_validation import (
    BOOLEAN,
    CLASS_WEIGHT,
    NONE,
    is_integer,
    require_fraction,
    require_integer,
    require_number,
    require_one_of,
)

_MAX_ROW_COUNT_WITHOUT_EARLY_STOPPING = 10_000
_MIN_CHILD_WEIGHT = 1e-3  # scikit-learn's fixed lower bound on a leaf's sum of hessians
# These parameters have the same names and meanings in `GradientBoostingClassifier`.
_SHARED_PARAMETERS = (
    "max_leaf_nodes",
    "max_depth",
    "l2_regularization",
    "max_bins",
    "categorical_features",
    "monotonic_cst",
    "interaction_cst",
    "warm_start",
    "scoring",
    "tol",
    "verbose",
    "random_state",
    "derived_features",
    "n_jobs",
)
_HIST_CONSTRAINTS = {name: EXPLICIT_VALUE_CONSTRAINTS[name] for name in _SHARED_PARAMETERS} | {
    "learning_rate": require_number("(0, inf)"),
    "max_iter": require_integer(1, MAX_ROUND_COUNT),
    "min_samples_leaf": require_integer(1),
    "max_features": require_fraction("(0, 1]"),
    "early_stopping": require_one_of(AUTO) | BOOLEAN,
    "validation_fraction": require_fraction("(0, 1)") | require_integer(1) | NONE,
    "n_iter_no_change": require_integer(1),
}


class BaseHistGradientBoosting(BaseGradientBoosting):
    """Translates scikit-learn's parameters for the trainer, and reports the scores in scikit-learn's form."""

    _general_class: ClassVar[type[BaseGradientBoosting]]  # its defaults fill in the parameters that this class lacks

    max_iter: int
    max_features: float
    early_stopping: bool | str
    validation_fraction: float | None
    init = None

    @property
    def n_estimators(self) -> int:  # type: ignore[override]
        return self.max_iter

    def _get_metadata_request(self) -> Any:
        """Request the validation set from a pipeline or a search, if scikit-learn's auto-requests are enabled."""
        requests = super()._get_metadata_request()
        requests.fit.add_auto_request("X_val", "y_val", "sample_weight_val")
        return requests

    def _get_training_params(self) -> dict[str, Any]:
        """Return the trainer's parameters, except those that `_make_trainer` resolves from the data."""
        defaults = self._general_class().get_params(deep=False) | FIXED_ROUND_DEFAULTS
        params = {name: value for name, value in self.get_params(deep=False).items() if name in defaults}
        translated = {"n_estimators": self.max_iter, "min_child_weight": _MIN_CHILD_WEIGHT, "n_iter_no_change": None}
        return defaults | params | translated

    def _make_trainer(self, X: Any, y: Any, **metadata: Any) -> BoostingTrainer:
        has_validation_set = metadata["X_val"] is not None
        if has_validation_set and not self.early_stopping:
            raise ValueError("X_val would be unused, because early_stopping=False. Set it to 'auto' or True.")
        trainer = super()._make_trainer(X, y, **metadata)
        stops_early = self.early_stopping
        if is_auto(stops_early):
            stops_early = has_validation_set or trainer.n_rows > _MAX_ROW_COUNT_WITHOUT_EARLY_STOPPING
        params = dict(trainer.estimator_params)
        params["max_features"] = math.ceil(self.max_features * trainer.initial_model.schema.n_columns)
        params["n_iter_no_change"] = self.n_iter_no_change if stops_early else None
        if is_integer(self.validation_fraction):
            params["validation_fraction"] /= trainer.n_rows
        # Early stopping decides whether the rows' groups are needed, so the trainer is made again.
        return replace(BoostingTrainer.from_data(trainer.initial_model, trainer.data, params), scorer=trainer.scorer)

    def _make_scorer(self, loss: LossSpec, X: Any, X_val: Any) -> Scorer | None:
        default_scoring = "accuracy" if is_classifier(self) else "r2"
        return make_scorer(default_scoring if self.scoring is None else self.scoring, loss, self, X, X_val)

    def _train_rounds(self, trainer: BoostingTrainer) -> BoostingModel:
        if trainer.params["n_iter_no_change"] is not None:
            return train_with_score_history(trainer)
        return replace(train_with_round_limit(replace(trainer, scorer=None)), score_history=None)

    def _check_warm_start(self, previous_model: BoostingModel, loss: LossSpec, n_outputs: int) -> None:
        if self.max_iter < previous_model.n_rounds:
            raise ValueError(
                f"max_iter={self.max_iter} must be larger than or equal to n_iter_={previous_model.n_rounds} when "
                "warm_start==True"
            )
        super()._check_warm_start(previous_model, loss, n_outputs)

    @property
    def settings_(self) -> dict[str, Any]:
        """The value that `early_stopping` took."""
        return {"early_stopping": self.do_early_stopping_}

    @property
    def n_iter_(self) -> int:
        """The number of rounds."""
        return self._model.n_rounds

    @property
    def do_early_stopping_(self) -> bool:
        """Whether the fit used early stopping."""
        return self._model.score_history is not None

    @property
    def is_categorical_(self) -> Bools | None:
        """A mask of the unordered categorical columns, or None if there are none."""
        return self._model.schema.inputs.categorical_mask

    @property
    def train_score_(self) -> Floats:
        """The score on the training rows before the first round and after each. Without early stopping it is empty."""
        history = self._model.score_history
        return np.zeros(0) if history is None else history.training.copy()

    @property
    def validation_score_(self) -> Floats:
        """Like `train_score_`, on the validation rows. It is empty if there were none."""
        history = self._model.score_history
        return np.zeros(0) if history is None else history.validation.copy()


class HistGradientBoostingClassifier(BaseHistGradientBoosting, GradientBoostingClassifier):
    """`GradientBoostingClassifier` with the parameters, defaults and attributes of scikit-learn's class of this name.

    Parameters
    ----------
    loss : {"log_loss"}
    max_iter : int
        The maximum number of boosting rounds.
    max_features : float
        The fraction of the columns that each node draws, rounded up.
    early_stopping : bool or "auto"
        "auto" stops early if there are more than 10,000 rows, or if `fit` is given ``X_val``.
    scoring : str, callable or None
        The score for early stopping: "loss", a scikit-learn scorer, or None for that of `score`.
    validation_fraction : float, int or None
        The fraction or the number of rows that early stopping holds out. With None, it scores the training rows.
    n_iter_no_change, tol : int, float
        Stop once none of this many rounds has exceeded the score before them by more than `tol`. All are kept.

    The other parameters are those of `GradientBoostingClassifier`.

    Attributes
    ----------
    train_score_, validation_score_ : arrays
        With early stopping, the score before the first round and after each. A loss is negated.
    classes_, do_early_stopping_, n_iter_, n_trees_per_iteration_, is_categorical_
        As in scikit-learn.
    """

    _general_class = GradientBoostingClassifier
    _parameter_constraints = _HIST_CONSTRAINTS | {"loss": require_one_of("log_loss"), "class_weight": CLASS_WEIGHT}

    def __init__(
        self,
        loss: str = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = AUTO,
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        class_weight: Any = None,
        derived_features: Any = AUTO,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _make_trainer(self, X: Any, y: Any, **metadata: Any) -> BoostingTrainer:
        trainer = super()._make_trainer(X, y, **metadata)
        model = trainer.initial_model
        if model.n_outputs == 1:
            return trainer
        # The trainer multiplies a softmax step by Friedman's (K - 1) / K, and scikit-learn's class does not.
        params = dict(trainer.estimator_params)
        params["learning_rate"] *= model.n_outputs / (model.n_outputs - 1)
        # scikit-learn centers the baseline, which changes no probability.
        shift = 0.0 if model.trees else model.baseline_prediction.mean()
        raw_predictions = [raw_prediction - shift for raw_prediction in trainer.data.initial_raw_predictions]
        return replace(
            trainer,
            estimator_params=params,
            initial_model=replace(model, baseline_prediction=model.baseline_prediction - shift),
            data=replace(trainer.data, initial_raw_predictions=raw_predictions),
        )

    def staged_decision_function(self, X: Any) -> Iterator[Floats]:
        """Yield the result of `decision_function` for `X` after each round."""
        for raw_prediction in self._staged_predict_raw(X):
            yield raw_prediction if raw_prediction.shape[1] > 1 else raw_prediction[:, 0]


class HistGradientBoostingRegressor(BaseHistGradientBoosting, GradientBoostingRegressor):
    """`GradientBoostingRegressor` with the parameters, defaults and attributes of scikit-learn's class of this name.

    Parameters
    ----------
    loss : {"squared_error", "absolute_error", "gamma", "poisson", "quantile"}
    quantile : float, optional
        The quantile to predict, with ``loss="quantile"``.

    The other parameters, and the attributes, are those of `HistGradientBoostingClassifier`.
    """

    quantile: float | None
    alpha = None  # `quantile` replaces it

    _general_class = GradientBoostingRegressor
    _parameter_constraints = _HIST_CONSTRAINTS | {
        "loss": require_one_of("squared_error", "absolute_error", "gamma", "poisson", "quantile"),
        "quantile": require_number("(0, 1)") | NONE,
    }

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        quantile: float | None = None,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = AUTO,
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        derived_features: Any = AUTO,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.loss == "quantile" and self.quantile is None:
            raise ValueError("loss='quantile' needs a quantile between 0 and 1.")

    def _get_training_params(self) -> dict[str, Any]:
        return super()._get_training_params() | {"alpha": self.quantile or 0.5}
