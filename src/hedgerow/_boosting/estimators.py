"""The public gradient boosting estimators."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from hedgerow._base.scoring import score_regressor
from hedgerow._base.validation import check_two_weighted_classes
from hedgerow._boosting.base import BaseGradientBoosting
from hedgerow._boosting.parameters import AUTO, BOOSTING_CONSTRAINTS, require_init_estimator
from hedgerow._jit.typing import Array, Floats
from hedgerow._loss.custom import LossFunction
from hedgerow._loss.domains import check_target_sign, check_tweedie_target
from hedgerow._loss.losses import (
    BINARY_LOSSES,
    CUSTOM_BINARY,
    CUSTOM_MULTICLASS,
    CUSTOM_REGRESSION,
    LOSS_SPECS,
    MULTICLASS_LOSSES,
    REGRESSION_LOSSES,
    LossSpec,
    apply_inverse_link,
    select_tweedie_loss,
)
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.dataset import Dataset
from hedgerow._table.targets import Labels
from hedgerow._utils.param_validation import (
    CALLABLE,
    CLASS_WEIGHT,
    COLUMN,
    LIST,
    Constraint,
    require_number,
    require_one_of,
)

_QUANTILE = require_number("(0, 1)")


def _is_quantile_list(value: Any) -> bool:
    if not LIST.accepts(value) or not len(value) or not all(map(_QUANTILE.accepts, value)):
        return False
    return bool((np.diff(value) > 0).all())


class GradientBoostingClassifier(ClassifierMixin, BaseGradientBoosting):
    """Histogram-based gradient boosting for classification.

    By default it chooses its parameters from the data and its number of rounds by early stopping, and averages a few
    boosters; ``settings_`` shows the result. Any parameter that you set is kept. With an integer
    `n_estimators` nothing is chosen: each "auto" then means scikit-learn's default, which is given in parentheses.

    Parameters
    ----------
    loss : {"log_loss", "exponential"} or callable
        The exponential loss is AdaBoost's, and needs two classes. A function is called as
        ``loss(y_true, raw_prediction)``, with indices into ``classes_`` and log odds, and returns the gradient and the
        hessian of each row, before its weight.
    scoring : str or callable, optional
        A scikit-learn scorer that replaces the loss on validation rows: for early stopping, for the automatic
        settings and in ``validation_score_``.
    offset_column : str or int, optional
        A column of X that is not a feature, and is added to the raw prediction. A classifier must have two classes.
    n_estimators : int or "auto"
        The number of boosting rounds. Each grows one tree or, with more than two classes, one for each class. With
        "auto" and five or more classes, the classes share one tree.
    preset : {"fast", "balanced", "best"}
        With ``n_estimators="auto"``, whether to average up to 1, 4 or 8 boosters that differ in features and shape.
    derived_features : "auto", None or list of {"calendar", "text", "arithmetic", "category_pairs", "linear"}
        The kinds of columns that the model computes from those of X. "auto" means all kinds if several boosters are
        averaged, and otherwise the first two.
    learning_rate : float
        The factor on each tree's values (0.1).
    max_depth, max_leaf_nodes : int or None
        The limits on a tree's size (3, None). If only `max_leaf_nodes` is set, the depth has no limit. The leaf with
        the highest gain is split first.
    min_samples_leaf : int or float
        The minimum number of rows in a leaf (1).
    min_child_weight : float
        The minimum sum of weighted hessians (second derivatives of the loss) in a leaf (0).
    l1_regularization : float
        The L1 penalty. Each leaf's sum of gradients is moved towards zero by this much.
    l2_regularization : float
        The L2 penalty. It is added to each leaf's sum of hessians, which shrinks the leaf's value (0).
    max_bins : int
        The maximum number of bins for a column, up to 255 (255).
    subsample : float
        The fraction of the rows that each round draws (1).
    bootstrap : bool
        Whether those rows are drawn with replacement.
    max_features_per_tree, max_features : int, float, {"sqrt", "log2"} or None
        The number of columns that each tree draws, and that each node draws from those (None).
    n_iter_no_change, tol : int or None, float
        Stop once the validation loss has not decreased by more than `tol` for this many rounds (None, 1e-4). The
        rounds up to the lowest loss are kept.
    validation_fraction : float
        The fraction of the rows that is held out as a validation set, unless `fit` is given ``X_val`` (0.1).
    interaction_cst : {"pairwise", "no_interactions"} or list of lists of columns, optional
        The columns on any path of a tree must all be in one list. The columns that are not listed form one more.
    init : estimator or "zero", optional
        It gives the predictions before the first round. The default is the best constant.
    warm_start : bool
        Whether to keep the rounds of the previous fit, and add more up to `n_estimators`.

    The other parameters are those of `DecisionTreeClassifier` and `RandomForestClassifier`.

    Attributes
    ----------
    settings_ : dict
        The number of rounds, and the value of each parameter that was left at "auto".
    train_score_, validation_score_, oob_scores_, oob_improvement_ : arrays
        The history of the loss.
    classes_, n_classes_, n_estimators_, n_trees_per_iteration_, estimators_, init_, feature_importances_
        As in scikit-learn.
    """

    _parameter_constraints = BOOSTING_CONSTRAINTS | {
        "loss": require_one_of(*BINARY_LOSSES) | CALLABLE,
        "class_weight": CLASS_WEIGHT,
        "init": require_init_estimator("predict_proba"),
    }

    def __init__(
        self,
        *,
        loss: str | LossFunction = "log_loss",
        learning_rate: float | str = AUTO,
        n_estimators: int | str = AUTO,
        subsample: float | str = AUTO,
        min_samples_split: float = 2,
        min_samples_leaf: float | str = AUTO,
        min_weight_fraction_leaf: float = 0.0,
        max_depth: int | str | None = AUTO,
        min_impurity_decrease: float = 0.0,
        init: Any = None,
        random_state: Any = None,
        max_features: float | str | None = AUTO,
        max_features_per_tree: float | str | None = None,
        verbose: int = 0,
        max_leaf_nodes: int | str | None = AUTO,
        warm_start: bool = False,
        validation_fraction: float | str = AUTO,
        n_iter_no_change: int | str | None = AUTO,
        tol: float | str = AUTO,
        ccp_alpha: float = 0.0,
        scoring: Any = None,
        l1_regularization: float = 0.0,
        l2_regularization: float | str = AUTO,
        min_child_weight: float | str = AUTO,
        max_bins: int | str = AUTO,
        bootstrap: bool = False,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        categorical_features: Any = None,
        derived_features: Any = AUTO,
        offset_column: int | str | None = None,
        preset: str = "balanced",
        class_weight: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _select_loss(self, dataset: Dataset) -> LossSpec:
        [classes] = dataset.classes
        if len(classes) < 2:
            raise ValueError(f"y has only 1 class, {classes[0]}, and boosting needs at least 2.")
        if self._communicator.any(dataset.weights == 0):
            check_two_weighted_classes(self, Labels(dataset.classes, dataset.targets), dataset.weights)
        if callable(self.loss):
            return LOSS_SPECS[CUSTOM_BINARY if len(classes) == 2 else CUSTOM_MULTICLASS]
        if len(classes) == 2:
            return BINARY_LOSSES[self.loss]
        if self.loss not in MULTICLASS_LOSSES:
            raise ValueError(f"loss={self.loss!r} needs two classes, and y has {len(classes)}. Use 'log_loss'.")
        return MULTICLASS_LOSSES[self.loss]

    @property
    def classes_(self) -> Array:
        return self._model.classes[0]

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def _to_labels(self, raw_prediction: Floats) -> Array:
        is_multiclass = raw_prediction.shape[1] > 1
        return self.classes_.take(raw_prediction.argmax(axis=1) if is_multiclass else raw_prediction[:, 0] > 0)

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each row of `X`."""
        return self._to_labels(self._predict_raw(X))

    def predict_proba(self, X: Any) -> Floats:
        """Return the probability of each class in ``classes_`` for each row of `X`."""
        return apply_inverse_link(self._model.loss, self._predict_raw(X))

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of `predict_proba` for `X`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def decision_function(self, X: Any) -> Floats:
        """Return the raw prediction of each class for each row of `X` or, with two classes, that of the second."""
        raw_prediction = self._predict_raw(X)
        return raw_prediction if raw_prediction.shape[1] > 1 else raw_prediction[:, 0]

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Yield the result of `predict` for `X` after each round."""
        yield from map(self._to_labels, self._staged_predict_raw(X))

    def staged_predict_proba(self, X: Any) -> Iterator[Floats]:
        """Yield the result of `predict_proba` for `X` after each round."""
        for raw_prediction in self._staged_predict_raw(X):
            yield apply_inverse_link(self._model.loss, raw_prediction)

    def staged_decision_function(self, X: Any) -> Iterator[Floats]:
        """Yield the raw predictions for `X` after each round. As in scikit-learn, they are 2D even for two classes."""
        yield from self._staged_predict_raw(X)


class GradientBoostingRegressor(RegressorMixin, BaseGradientBoosting):
    """Histogram-based gradient boosting for regression.

    Parameters
    ----------
    loss : {"squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"} or callable
        The first four predict the mean, the median, a mean that is robust to outliers, and the `alpha` quantile. The
        other three predict, through a log link, the mean of counts, of positive amounts, and of amounts with zeros.
        With "squared_error", y may have several columns. With a function, `predict` returns the raw prediction.
    alpha : float or list of floats
        The quantile to predict or, for "huber", the quantile of the absolute residuals beyond which they are outliers.
        With an increasing list of quantiles, `predict` returns a column for each, and they never cross.
    power : float
        For "tweedie", the power of the mean to which the variance is proportional: from 1 (Poisson) to 2 (gamma).
    exposure_column : str or int, optional
        A column of X that is not a feature, and multiplies the prediction. The loss must have a log link. y is each
        row's total, and not its rate.

    The other parameters, and the attributes, are those of `GradientBoostingClassifier`.
    """

    alpha: Any
    power: float
    _parameter_constraints = BOOSTING_CONSTRAINTS | {
        "loss": require_one_of(*REGRESSION_LOSSES) | CALLABLE,
        "alpha": _QUANTILE | Constraint(_is_quantile_list, "an increasing list of such numbers"),
        "power": require_number("[1, 2]"),
        "exposure_column": COLUMN,
        "init": require_init_estimator("predict"),
    }

    def __init__(
        self,
        *,
        loss: str | LossFunction = "squared_error",
        learning_rate: float | str = AUTO,
        n_estimators: int | str = AUTO,
        subsample: float | str = AUTO,
        min_samples_split: float = 2,
        min_samples_leaf: float | str = AUTO,
        min_weight_fraction_leaf: float = 0.0,
        max_depth: int | str | None = AUTO,
        min_impurity_decrease: float = 0.0,
        init: Any = None,
        random_state: Any = None,
        max_features: float | str | None = AUTO,
        alpha: float | Sequence[float] = 0.9,
        power: float = 1.5,
        max_features_per_tree: float | str | None = None,
        verbose: int = 0,
        max_leaf_nodes: int | str | None = AUTO,
        warm_start: bool = False,
        validation_fraction: float | str = AUTO,
        n_iter_no_change: int | str | None = AUTO,
        tol: float | str = AUTO,
        ccp_alpha: float = 0.0,
        scoring: Any = None,
        l1_regularization: float = 0.0,
        l2_regularization: float | str = AUTO,
        min_child_weight: float | str = AUTO,
        max_bins: int | str = AUTO,
        bootstrap: bool = False,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        categorical_features: Any = None,
        derived_features: Any = AUTO,
        offset_column: int | str | None = None,
        exposure_column: int | str | None = None,
        preset: str = "balanced",
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.loss == "squared_error"
        return tags

    def _to_values(self, raw_prediction: Floats) -> Floats:
        values = apply_inverse_link(self._model.loss, raw_prediction)
        return values if values.shape[1] > 1 else values[:, 0]

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if np.ndim(self.alpha) and self.loss != "quantile":
            raise ValueError(f"alpha can be a list only with loss='quantile', but loss={self.loss!r}.")

    def _get_loss_spec(self) -> LossSpec:
        if callable(self.loss):
            return LOSS_SPECS[CUSTOM_REGRESSION]
        return select_tweedie_loss(self.power) if self.loss == "tweedie" else REGRESSION_LOSSES[self.loss]

    def _get_log_link_power(self) -> float | None:
        loss = self._get_loss_spec()
        return loss.power if loss.link.is_logarithmic else None

    def _select_loss(self, dataset: Dataset) -> LossSpec:
        loss = self._get_loss_spec()
        if loss.link.is_logarithmic:
            check_tweedie_target(dataset.targets, dataset.weights, loss.power, loss.name, self._communicator)
        return loss

    def _check_validation_targets(self, validation: Dataset, loss: LossSpec) -> None:
        check_target_sign(validation.targets, loss.power, loss.name, name="y_val")

    def predict(self, X: Any) -> Floats:
        """Return the predicted value of each row of `X`."""
        return self._to_values(self._predict_raw(X))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Return a lower and an upper bound for each row of `X`, between which y lies with probability `coverage`.

        The bounds are conformal: they come from the errors on the rows that the fit held out. They are wider where
        those errors were larger. The probability is a mean over new rows that are like the training rows.
        """
        require_number("(0, 1)").check(coverage, "coverage", "predict_interval")
        model = self._model
        if model.intervals is None:
            raise ValueError(
                "This model has no intervals. They need a fit with n_estimators='auto', one output, a built-in loss "
                "other than 'quantile', no monitor, and at least 10 held-out rows. With any n_estimators, "
                "loss='quantile' and alpha=[0.05, 0.95] predict the bounds directly."
            )
        table = self._encode_features(X)
        raw_prediction = model.predict_raw(X, table, self.n_jobs)
        return model.intervals.compute_bounds(model.loss_spec, table, raw_prediction, coverage, self.n_jobs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R2 or, for several quantiles, the mean over them of the fraction of the pinball loss explained."""
        if self._model.n_outputs == self._model.n_targets:
            return score_regressor(self, X, y, sample_weight)
        from sklearn.metrics import d2_pinball_score

        check_index_alignment(X, y=y, sample_weight=sample_weight)
        scores = [
            d2_pinball_score(y, predictions, sample_weight=sample_weight, alpha=quantile)
            for predictions, quantile in zip(self.predict(X).T, np.ravel(self.alpha), strict=True)
        ]
        return float(np.mean(scores))

    def staged_predict(self, X: Any) -> Iterator[Floats]:
        """Yield the result of `predict` for `X` after each round."""
        yield from map(self._to_values, self._staged_predict_raw(X))
