"""`AdaBoostClassifier` and `AdaBoostRegressor`."""

import warnings
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state

from hedgerow._base.estimator import Estimator
from hedgerow._base.scoring import compute_accuracy, compute_r2
from hedgerow._jit.typing import Array, Floats
from hedgerow._parallel.thread_pool import ThreadPool, split_range
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.tables import Table, slice_rows
from hedgerow._utils.param_validation import require_integer, require_number, require_one_of
from hedgerow.ensemble._adaboost_training import AdaBoostTrainer
from hedgerow.ensemble._base import META_ENSEMBLE_CONSTRAINTS, BaseMetaEnsemble, MetaEnsembleClassifierMixin
from hedgerow.ensemble._medians import compute_staged_medians, compute_weighted_medians
from hedgerow.ensemble._member_fitter import MemberFitter
from hedgerow.ensemble._member_predictor import MemberPredictor
from hedgerow.ensemble._members import MemberInput
from hedgerow.ensemble._model import AdaBoostModel
from hedgerow.ensemble._row_blocks import RowBlocks
from hedgerow.ensemble._sampling import draw_seeds
from hedgerow.ensemble._weight_update import MAX_VOTE_WEIGHT, WeightUpdate
from hedgerow.tree._model import TreeModel

_ADABOOST_CONSTRAINTS = META_ENSEMBLE_CONSTRAINTS | {"learning_rate": require_number("(0, inf)")}
_MAX_EXPONENT = 700  # exp overflows float64 a little above it


class BaseAdaBoost(BaseMetaEnsemble[AdaBoostModel]):
    """What AdaBoost's classifier and regressor have in common."""

    learning_rate: float

    _model_class = AdaBoostModel

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the members in sequence. `sample_weight` gives the initial row weights."""
        self._check_parameters()
        base_estimator = self._make_base_estimator()
        dataset = self._read_dataset(X, y, sample_weight)
        self._check_output_count(dataset, y)
        inputs = MemberInput.from_input(X, dataset.table, dataset.schema, base_estimator)
        weights = dataset.weights / dataset.weights.sum()
        total_weight = _choose_total_weight(base_estimator, dataset.weights)
        if total_weight > 1:
            dataset = dataset.with_weights(weights * total_weight)
        fitter = MemberFitter(base_estimator, dataset, inputs, y, is_bagging=False)
        n_classes = len(dataset.classes[0]) if dataset.classes else 0
        weight_update = WeightUpdate(n_classes, float(self.learning_rate), getattr(self, "loss", "linear"))
        seeds = draw_seeds(check_random_state(self.random_state), self.n_estimators).tolist()
        model = AdaBoostTrainer(dataset, inputs, fitter, weight_update, total_weight, self.n_jobs).train(weights, seeds)
        if model.vote_weights[-1] > MAX_VOTE_WEIGHT and model.errors[-1] > 0 and len(model.members) < self.n_estimators:
            warnings.warn(f"{type(self).__name__} did not run all its rounds. {model.stop_reason}", stacklevel=2)
        self._fitted = model
        return self

    def row_weights(self, X: Any, y: Any, n_rounds: int, sample_weight: Any = None) -> Floats:
        """Return the row weights after `n_rounds`, which sum to 1. Pass the training `X`, `y` and `sample_weight`."""
        model = self._model
        update = model.weight_update
        require_integer(0, len(model.members)).check(n_rounds, "n_rounds", "row_weights")
        dataset = self._read_dataset(X, y, sample_weight, previous_model=model)
        self._check_output_count(dataset, y)
        weights = dataset.weights / dataset.weights.sum()
        blocks = RowBlocks(dataset.row_count, self.n_jobs)
        for index, predictions in enumerate(islice(self._predict_members(X, dataset.table), n_rounds)):
            losses, error = update.compute_losses(predictions, dataset.y, weights, blocks)
            if not np.isclose(error, model.errors[index], rtol=1e-6, atol=0):
                raise ValueError("X, y and sample_weight must be those that the model was fitted to.")
            weights = update.update_weights(weights, losses, min(model.vote_weights[index], MAX_VOTE_WEIGHT), blocks)
        return weights

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """Yield `score` after each round."""
        check_index_alignment(X, y=y, sample_weight=sample_weight)
        metric = compute_accuracy if self._model.classes else compute_r2
        return (metric(y, predictions, sample_weight=sample_weight) for predictions in self.staged_predict(X))

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Yield `predict` after each round."""
        raise NotImplementedError

    @property
    def estimator_errors_(self) -> Floats:
        """Each round's weighted error, and 1 for the rounds that were not run."""
        return self._pad_to_n_estimators(self._model.errors, 1.0)

    @property
    def estimator_weights_(self) -> Floats:
        """Each round's vote weight, and 0 for the rounds not run. For two classes it is twice the textbook alpha."""
        return self._pad_to_n_estimators(self._model.vote_weights, 0.0)

    @property
    def stop_reason_(self) -> str:
        """A sentence that says why no more rounds were run."""
        return self._model.stop_reason

    @property
    def feature_importances_(self) -> Floats:
        """The mean of the members' feature importances, weighted by their votes."""
        model = self._model
        importances = [
            member.compute_importances() if isinstance(member, TreeModel) else member.feature_importances_
            for member in model.members
        ]
        return np.average(importances, axis=0, weights=model.vote_weights)

    def _pad_to_n_estimators(self, values: Floats, fill_value: float) -> Floats:
        return np.append(values, np.full(max(0, self.n_estimators - len(values)), fill_value))

    def _predict_members(self, X: Any, table: Table | None = None) -> Iterator[Floats]:
        """Return an iterator over each member's values or class indices for `X`, which `table` may hold encoded."""
        model = self._model
        inputs = self._read_member_input(X, table)
        predictor = MemberPredictor(inputs, model.classes, RowBlocks(inputs.row_count, self.n_jobs))
        return map(predictor.predict, model.members)


def _choose_total_weight(base_estimator: BaseEstimator, weights: Floats) -> float:
    """Return the sum of the weights that each member receives, given the user's row `weights`.

    hedgerow's models interpret weights as row counts. Any other gets weights that sum to 1, as in scikit-learn.
    """
    if not isinstance(base_estimator, Estimator):
        return 1.0
    are_counts = (weights == np.floor(weights)).all()
    return float(weights.sum() if are_counts else np.count_nonzero(weights))


class AdaBoostClassifier(MetaEnsembleClassifierMixin, BaseAdaBoost):
    """AdaBoost: a weighted vote of members, each fitted with more weight on the previous members' errors.

    For more than two classes, the algorithm is SAMME.

    Parameters
    ----------
    estimator : classifier, optional
        By default, a CART stump. One that does not support sample weights is fitted to a weighted bootstrap sample.
    n_estimators : int
        The maximum number of rounds. ``stop_reason_`` says why there were fewer.
    learning_rate : float
        A factor for each member's vote weight, and so for its effect on the row weights.
    random_state, n_jobs, categorical_features
        As in `RandomForestClassifier`.
    derived_features : "auto", None or list of str
        As in `BaggingClassifier`.

    Attributes
    ----------
    estimators_, estimator_errors_, estimator_weights_, feature_importances_
        As in scikit-learn.
    exponential_loss_, error_bound_
        On the training set, after each round. See also `row_weights`.
    """

    _parameter_constraints = _ADABOOST_CONSTRAINTS
    _default_max_depth = 1

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
        categorical_features: Any = None,
        derived_features: Any = None,
    ) -> None:
        self._store_parameters(locals())

    def decision_function(self, X: Any) -> Floats:
        """Return each class's total vote or, for two classes, the sum of alpha h(x): half the second's log-odds."""
        return self._to_decision_values(self._sum_votes(X))

    def predict(self, X: Any) -> Array:
        """Return the class with the largest total vote for each row of `X`."""
        return self.classes_[self._sum_votes(X).argmax(axis=1)]

    def predict_proba(self, X: Any) -> Floats:
        """Return the softmax of the total votes."""
        return special.softmax(self._sum_votes(X), axis=1)

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of `predict_proba`."""
        return special.log_softmax(self._sum_votes(X), axis=1)

    def staged_decision_function(self, X: Any) -> Iterator[Floats]:
        """Yield `decision_function` after each round."""
        return map(self._to_decision_values, self._sum_staged_votes(X))

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Yield `predict` after each round."""
        return (self.classes_[votes.argmax(axis=1)] for votes in self._sum_staged_votes(X))

    def staged_predict_proba(self, X: Any) -> Iterator[Floats]:
        """Yield `predict_proba` after each round."""
        return (special.softmax(votes, axis=1) for votes in self._sum_staged_votes(X))

    @property
    def exponential_loss_(self) -> Floats:
        """The training loss after each round. For two classes, it is the mean of exp(-y F)."""
        return self._multiply_normalizers(1 - 1 / self.n_classes_)

    @property
    def error_bound_(self) -> Floats:
        """An upper bound on the training error, since at least half of the vote is against a misclassified row."""
        return np.minimum(self._multiply_normalizers(0.5), 1)

    def _sum_staged_votes(self, X: Any) -> Iterator[Floats]:
        """Yield each row's total vote for each class after each round, as a new array."""
        totals = None
        for predictions, vote_weight in zip(self._predict_members(X), self._model.vote_weights, strict=True):
            totals = np.zeros((len(predictions), self.n_classes_)) if totals is None else totals.copy()
            totals[np.arange(len(predictions)), predictions.astype(np.intp)] += vote_weight
            yield totals

    def _sum_votes(self, X: Any) -> Floats:
        model = self._model
        if model.forest is None:
            return deque(self._sum_staged_votes(X), maxlen=1)[0]
        table = self._encode_features(X)
        totals = np.zeros((table.shape[0], self.n_classes_))
        model.vote_predictor.add_values(table, totals, self.n_jobs)
        return totals

    def _to_decision_values(self, votes: Floats) -> Floats:
        return (votes[:, 1] - votes[:, 0]) / 2 if self.n_classes_ == 2 else votes

    def _multiply_normalizers(self, offset: float) -> Floats:
        """Return the cumulative product of each round's weighted mean of exp(vote weight * (0-1 loss - `offset`))."""
        errors = self._model.errors
        vote_weights = self._model.vote_weights
        with np.errstate(divide="ignore"):
            log_normalizers = np.logaddexp(np.log1p(-errors), np.log(errors) + vote_weights) - offset * vote_weights
        return np.exp(np.minimum(np.cumsum(log_normalizers), _MAX_EXPONENT))


class AdaBoostRegressor(RegressorMixin, BaseAdaBoost):
    """AdaBoost.R2: the weighted median of members, each fitted to a sample that favors the rows with large errors.

    Parameters
    ----------
    estimator : regressor, optional
        By default, a CART tree of depth 3.
    loss : {"linear", "square", "exponential"}
        The function of a row's absolute error, divided by the round's largest, that updates the row weights.

    The other parameters are those of `AdaBoostClassifier`.
    """

    _parameter_constraints = _ADABOOST_CONSTRAINTS | {"loss": require_one_of("linear", "square", "exponential")}
    _default_max_depth = 3

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        loss: str = "linear",
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
        categorical_features: Any = None,
        derived_features: Any = None,
    ) -> None:
        self._store_parameters(locals())

    def predict(self, X: Any) -> Floats:
        """Return the median of the members' predictions for each row of `X`, weighted by their votes."""
        model = self._model
        if model.forest is None:
            return compute_weighted_medians(np.column_stack(list(self._predict_members(X))), model.vote_weights)
        table = self._encode_features(X)
        sorted_values = model.sorted_leaf_values
        predictor = model.forest.predictor

        def predict_block(bounds: tuple[int, int]) -> Floats:
            return sorted_values.compute_medians(predictor.find_leaves(slice_rows(table, *bounds), 1))

        n_rows = table.shape[0]
        n_members = len(model.members)
        blocks = split_range(n_rows, 2**17 // n_members + 128)
        return np.concatenate(ThreadPool(self.n_jobs, 10 * n_rows * n_members).map(predict_block, blocks))

    def staged_predict(self, X: Any) -> Iterator[Floats]:
        """Yield `predict` after each round."""
        predictions = np.column_stack(list(self._predict_members(X)))
        medians = compute_staged_medians(predictions, self._model.vote_weights)
        return (stage.copy() for stage in medians.T)
