"""`BaggingClassifier` and `BaggingRegressor`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Array, Floats, Int64s
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.containers import MAX_COLUMNS
from hedgerow._table.dataset import Dataset
from hedgerow._table.targets import Labels, apply_class_weights
from hedgerow._utils.param_validation import BOOLEAN, is_integer, require_fraction, require_integer, require_one_of
from hedgerow.ensemble._base import META_ENSEMBLE_CONSTRAINTS, BaseMetaEnsemble, MetaEnsembleClassifierMixin
from hedgerow.ensemble._column_subsets import append_derived_columns
from hedgerow.ensemble._member_fitter import MemberFitter
from hedgerow.ensemble._members import Member, MemberInput, is_builtin_tree
from hedgerow.ensemble._model import BaggingModel
from hedgerow.ensemble._resampling import RESAMPLING_CONSTRAINTS, BaseResampledEnsemble, FitPlan
from hedgerow.ensemble._sampling import Sampling
from hedgerow.tree._base import BaseTreeEstimator

_BAGGING_CONSTRAINTS = {
    **META_ENSEMBLE_CONSTRAINTS,
    **RESAMPLING_CONSTRAINTS,
    "max_features": require_integer(1, MAX_COLUMNS) | require_fraction("(0, 1]"),
    "bootstrap_features": BOOLEAN,
    "oob_score": BOOLEAN,
}


@dataclass(frozen=True, eq=False, kw_only=True)
class BaggingFitPlan(FitPlan[BaggingModel]):
    """Fits copies of `base_estimator`, each to its own rows and columns."""

    base_estimator: BaseEstimator
    y: Any  # in the user's container, whose dtype may declare an order of the classes
    columns: list[Int64s]  # the input columns of each new member

    def fit_members(self, indices: Sequence[int], raise_if_cancelled: Callable[[], None]) -> list[Member]:
        dataset = self.dataset
        sampling = self.sampling
        fitter = MemberFitter(self.base_estimator, dataset, self.inputs, self.y, is_bagging=True)
        n_jobs = self.params.n_jobs
        if n_jobs is None and not is_builtin_tree(self.base_estimator):
            n_jobs = (
                1  # hedgerow's other models use every core themselves, and a third-party one may not be thread-safe
            )
        pool = ThreadPool(n_jobs, 100 * len(indices) * dataset.row_count * dataset.schema.n_columns)

        def fit_member(index: int) -> Member:
            raise_if_cancelled()
            seed = int(sampling.seeds[index])
            weights = sampling.draw_counts(seed)
            if fitter.supports_sample_weight:
                weights *= self.residual_weights
            elif sampling.expected_counts is None:
                weights = _redistribute_counts(weights, dataset.weights, seed)
            columns = append_derived_columns(dataset.schema, self.columns[index])
            return fitter.fit(weights, columns, seed, pool.cancel_flag)

        return pool.map(fit_member, indices, progress="members" if self.params.verbose else None)

    def _build_model(self, members: list[Member]) -> BaggingModel:
        previous = self.previous_model
        return BaggingModel(
            schema=self.dataset.schema,
            classes=self.dataset.classes,
            base_estimator=self.base_estimator,
            previous_base_estimators=previous.list_base_estimators() if previous else [],
            members=previous.members + members if previous else members,
            columns=previous.columns + self.columns if previous else self.columns,
            samplings=self.samplings,
            is_hard_voting=self.params.is_hard_voting,
        )


class BaseBagging(BaseMetaEnsemble[BaggingModel], BaseResampledEnsemble):
    """What the bagging classifier and regressor have in common."""

    max_features: float
    bootstrap_features: bool

    _model_class = BaggingModel

    def predict(self, X: Any) -> Array:
        """Return the members' mean prediction, or most probable class. A tie goes to the first in ``classes_``."""
        return self._model.to_predictions(self._predict_values(X))

    @property
    def estimators_features_(self) -> list[Array]:
        """The column indices of each member."""
        return list(self._model.column_copies)

    @property
    def _fitted(self) -> BaggingModel | None:
        return self.__dict__.get("_fitted")

    @_fitted.setter
    def _fitted(self, model: BaggingModel | None) -> None:
        """Store `model`. One that was just read from a file takes its voting method from `voting`."""
        if model is not None and not model.is_voting_known:
            model = replace(model, is_hard_voting=self._is_hard_voting, is_voting_known=True)
        self.__dict__["_fitted"] = model

    def _predict_values(self, X: Any) -> Floats:
        return self._model.predict_values(self._read_member_input(X), self.n_jobs)

    def _prepare_fit(self, X: Any, y: Any, sample_weight: Any, *, is_subsample: bool = False) -> BaggingFitPlan:
        self._check_parameters()
        base_estimator = self._make_base_estimator()
        previous_model: BaggingModel | None = self._get_warm_start_model()
        if previous_model is not None and type(base_estimator) is not type(previous_model.base_estimator):
            raise ValueError(
                f"With warm_start, estimator must be a {type(previous_model.base_estimator).__name__}, as in the "
                f"previous fit, but it is a {type(base_estimator).__name__}."
            )
        dataset = self._read_training_set(X, y, sample_weight, previous_model, is_subsample)
        self._check_output_count(dataset, y)
        inputs = MemberInput.from_input(X, dataset.table, dataset.schema, base_estimator)
        seeds = self._draw_member_seeds()
        if previous_model is not None:
            seeds = seeds[previous_model.member_count :]
        draw_weights = _compute_draw_weights(base_estimator, dataset)
        with_replacement = self._uses_bootstrap(draw_weights, is_subsample)
        sampling = Sampling.from_dataset(
            dataset, draw_weights, seeds, self.max_samples, resamples=True, with_replacement=with_replacement
        )
        return BaggingFitPlan(
            params=self._get_fit_params(),
            dataset=dataset,
            inputs=inputs,
            previous_model=previous_model,
            sampling=sampling,
            samplings=self._combine_samplings(previous_model, sampling),
            residual_weights=_compute_residual_weights(sampling, dataset.weights, draw_weights),
            base_estimator=base_estimator,
            y=y,
            columns=[self._draw_columns(inputs, dataset.schema.inputs.n_columns, seed) for seed in seeds.tolist()],
        )

    def _draw_columns(self, inputs: MemberInput, n_columns: int, seed: int) -> Int64s:
        """Return the sorted columns, of the `n_columns` input columns of `inputs`, for the member with `seed`."""
        size = int(self.max_features) if is_integer(self.max_features) else max(1, int(self.max_features * n_columns))
        if size > n_columns and not self.bootstrap_features:
            raise ValueError(f"max_features={size} exceeds the {n_columns} columns of X.")
        columns = np.random.default_rng([seed, 1]).choice(n_columns, size, bool(self.bootstrap_features))
        has_offsets = any(
            getattr(self.estimator, name, None) is not None for name in ("exposure_column", "offset_column")
        )
        if has_offsets and (size < n_columns or self.bootstrap_features):
            raise ValueError(
                "An estimator with exposure_column or offset_column needs every column of X. Set max_features=1.0 and "
                "bootstrap_features=False."
            )
        is_frame = hasattr(inputs.container, "columns")
        return np.unique(columns) if is_frame else np.sort(columns)  # a frame cannot repeat a column name


def _compute_draw_weights(base_estimator: BaseEstimator, dataset: Dataset) -> Floats:
    """Return the weights by which the rows of `dataset` are drawn for copies of `base_estimator`.

    hedgerow's linear models, SVMs and boosters minimize a weighted loss, so they get a uniform sample with the
    dataset's weights, which has more distinct rows. The class_weight of one of hedgerow's trees is part of the draw.
    """
    if isinstance(base_estimator, Estimator) and not isinstance(base_estimator, BaseTreeEstimator | BaseMetaEnsemble):
        return (dataset.weights > 0).astype(np.float64)
    target = dataset.target
    if is_builtin_tree(base_estimator) and isinstance(target, Labels):
        base_estimator._check_parameters()
        return apply_class_weights(base_estimator.class_weight, target, dataset.weights)
    return dataset.weights


def _compute_residual_weights(sampling: Sampling, weights: Floats, draw_weights: Floats) -> Floats:
    """Return the factor for each row's count in a `sampling` by `draw_weights`, given the user's `weights`.

    The sample keeps the total of `weights`, which a member may interpret as a row count. A tree multiplies its rows by
    its class_weight, which the draw has applied already, so that factor is divided out.
    """
    if sampling.expected_counts is None:
        return weights
    is_eligible = draw_weights > 0
    residual_weights = sampling.compute_residual_weights(draw_weights) * draw_weights[is_eligible].mean()
    residual_weights[is_eligible] *= weights[is_eligible] / draw_weights[is_eligible]
    return residual_weights


def _redistribute_counts(counts: Floats, weights: Floats, seed: int) -> Floats:
    """Return integers with the total of `counts` that are proportional to `counts * weights`, by systematic sampling.

    Equal `weights` leave `counts` unchanged.
    """
    cumulative_weights = np.cumsum(counts * weights)
    offset = np.random.default_rng([seed, 3]).uniform(0.01, 0.99)
    return np.diff(np.floor(cumulative_weights / cumulative_weights[-1] * counts.sum() + offset), prepend=0)


class BaggingClassifier(MetaEnsembleClassifierMixin, BaseBagging):
    """Copies of one classifier, each fitted to its own random sample of the rows and columns.

    Parameters
    ----------
    estimator : classifier, optional
        One of hedgerow's, or any other. By default, a fully grown CART tree.
    n_estimators : int
        The number of members.
    max_samples, max_features : int or float
        The number of rows and of columns that each member draws. A float is a fraction. By default, as many as X has.
    bootstrap, bootstrap_features : bool
        Whether the rows, and the columns, are drawn with replacement.
    oob_score : bool
        Score each row's prediction by the members that never drew it.
    voting : {"soft", "hard"}
        Average the members' probabilities, or give each member one vote. One without `predict_proba` always votes.
    n_jobs : int, optional
        The number of threads. By default hedgerow's trees use every core, and other members are fitted one at a time.
    warm_start, random_state, verbose, categorical_features
        As in `RandomForestClassifier`.
    derived_features : "auto", None or list of str
        As in `RandomForestClassifier`, for hedgerow's trees. None keeps the setting of `estimator`. A member has the
        features whose input columns it drew.

    Attributes
    ----------
    estimators_, estimators_samples_, estimators_features_, oob_score_, oob_decision_function_
        As in scikit-learn. The members predict indices into ``classes_``.
    """

    _parameter_constraints = _BAGGING_CONSTRAINTS | {"voting": require_one_of("soft", "hard")}

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        n_estimators: int = 10,
        *,
        max_samples: float | None = None,
        max_features: float = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        oob_score: bool = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        voting: str = "soft",
        categorical_features: Any = None,
        derived_features: Any = None,
    ) -> None:
        self._store_parameters(locals())

    def predict_proba(self, X: Any) -> Floats:
        """Return the members' mean probabilities or, with hard voting, each class's fraction of the votes."""
        return self._predict_values(X)

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self._predict_values(X))

    def _has_decision_function(self) -> bool:
        return hasattr(self.estimator if self._fitted is None else self._fitted.base_estimator, "decision_function")

    @available_if(_has_decision_function)
    def decision_function(self, X: Any) -> Floats:
        """Return the mean of the members' decision functions."""
        model = self._model
        inputs = self._read_member_input(X)
        estimators = model.estimators
        if any(len(estimator.classes_) != self.n_classes_ for estimator in estimators):
            raise ValueError(
                "A member's sample lacked a class, so the members' decision functions cannot be averaged. Use "
                "predict_proba."
            )
        decision_values = [
            estimator.decision_function(inputs.select_columns(columns))
            for estimator, columns in zip(estimators, model.columns, strict=True)
        ]
        return np.mean(decision_values, axis=0)

    @property
    def oob_decision_function_(self) -> Floats:
        """Each training row's mean probabilities, or vote fractions, among the members that never drew it."""
        return self._get_oob_estimate().values


class BaggingRegressor(MultiOutputMixin, RegressorMixin, BaseBagging):
    """The mean of copies of one regressor, each fitted to its own random sample of the rows and columns.

    The parameters are those of `BaggingClassifier`. With `oob_score`, ``oob_prediction_`` holds the estimates.
    """

    _parameter_constraints = _BAGGING_CONSTRAINTS

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        n_estimators: int = 10,
        *,
        max_samples: float | None = None,
        max_features: float = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        oob_score: bool = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        categorical_features: Any = None,
        derived_features: Any = None,
    ) -> None:
        self._store_parameters(locals())

    @property
    def oob_prediction_(self) -> Floats:
        """Each training row's mean prediction by the members that never drew it."""
        return self._model.to_predictions(self._get_oob_estimate().values)
