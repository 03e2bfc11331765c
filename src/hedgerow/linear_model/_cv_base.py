"""The base class of the estimators that choose a penalty from a grid, as scikit-learn's ...CV classes do."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.metadata_routing import get_routing_for_object

from hedgerow._jit.typing import Array, Floats
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.containers import take_container_rows
from hedgerow._table.dataset import Dataset
from hedgerow._utils.param_validation import CALLABLE, FOLDS, LIST, NONE, Constraint, require_instance, require_number
from hedgerow.linear_model._fold_paths import FoldPath
from hedgerow.linear_model._grid_results import GridResults
from hedgerow.linear_model._model import LinearModel
from hedgerow.linear_model._penalized import BasePenalizedModel


def _is_scorer_name(value: object) -> bool:
    from sklearn.metrics import get_scorer_names

    return isinstance(value, str) and value in get_scorer_names()


SCORING = Constraint(_is_scorer_name, "the name of a scikit-learn scorer") | CALLABLE | NONE
SKLEARN_FOLDS = FOLDS | require_instance(Iterator, "an iterator of splits") | NONE


def require_numbers(interval: str) -> Constraint:
    """Accept a non-empty list of numbers in `interval`."""
    number = require_number(interval)
    return Constraint(
        lambda value: LIST.accepts(value) and len(value) > 0 and all(map(number.accepts, value)),
        f"a non-empty list of numbers in {interval}",
    )


def select_constraints(estimator_class: type[BasePenalizedModel], *names: str) -> dict[str, Constraint]:
    """Return the constraints of `estimator_class` on `names`, and on the parameters that hedgerow adds to all."""
    all_names = *names, "fit_intercept", "standardize", "categorical_features", "derived_features", "n_jobs"
    return {name: estimator_class._parameter_constraints[name] for name in all_names}


class BaseLinearModelCV(BasePenalizedModel):
    """Searches a grid of penalties with the learner of a `_base_class`, and then fits that to all the rows."""

    _base_class: ClassVar[type[BasePenalizedModel]]
    _forwarded_parameters: ClassVar[dict[str, Constraint]]  # those that `_base_class` has too
    # For a scorer: an X and its raw predictions, which the search has already.
    _known_raw_prediction: tuple[Any, Floats] | None = None

    cv: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None) -> Self:
        """Choose the penalty, and fit the model. The arguments are those of `DecisionTreeClassifier.fit`.

        A splitter is passed the `groups`. A number of folds keeps each of the `groups` together, or follows `time`.
        """
        self._check_parameters()
        self._check_parameter_combination()
        check_index_alignment(X, cv=self.cv)
        dataset = self._read_dataset(X, y, sample_weight, groups, time)
        self._fitted = self._record_target_shape(self._search_grid(dataset, X, y), y)
        return self

    def _search_grid(self, dataset: Dataset, X: Any, y: Any) -> LinearModel:
        """Return the final model of `dataset`, which is `X` and `y`, with the `GridResults` that chose its penalty."""
        raise NotImplementedError

    def _check_parameter_combination(self) -> None:
        pass

    def _make_learner(self, **penalty_params: Any) -> Any:
        """Return the learner of the `_base_class` that has this estimator's parameters, and `penalty_params`."""
        params = {name: getattr(self, name) for name in self._forwarded_parameters}
        learner = self._base_class(**params, **penalty_params)._make_learner()
        learner.params = replace(learner.params, estimator_name=type(self).__name__)
        return learner

    def _get_grid(self) -> GridResults:
        return self._model.get_diagnostics().grid  # type: ignore[attr-defined]

    def _predict_raw(self, X: Any) -> Floats:
        if self._known_raw_prediction and X is self._known_raw_prediction[0]:
            return self._known_raw_prediction[1].copy()
        return super()._predict_raw(X)

    def _make_scored_model(self, dataset: Dataset, path: FoldPath, weights: Floats) -> LinearModel:
        """Return the model that a scorer sees for the `weights` on a `path` of `dataset`."""
        return LinearModel(encoder=path.encoder, classes=[], weights=weights, has_1d_target=dataset.output_count == 1)

    def _score_path(self, scorer: Any, path: FoldPath, dataset: Dataset, X: Any) -> list[float]:
        """Return the result of `scorer` for each model on `path`, on its validation rows of `dataset`, which is `X`."""
        rows = path.validation_rows
        scored_rows = ValidationRows(take_container_rows(X, rows), dataset.targets[:, rows], dataset.weights[rows])
        models = (self._make_scored_model(dataset, path, weights) for weights in path.weights)
        return [
            scored_rows.compute_score(scorer, self, model, raw_prediction)
            for model, raw_prediction in zip(models, path.iterate_raw_predictions(dataset), strict=True)
        ]


@dataclass(frozen=True, eq=False)
class ValidationRows:
    """The arguments of a scikit-learn scorer."""

    X: Any
    targets: Array  # (n_outputs, n_rows)
    weights: Floats

    def compute_score(
        self, scorer: Any, estimator: BaseLinearModelCV, model: LinearModel, raw_prediction: Floats
    ) -> float:
        """Call `scorer` on a copy of `estimator` that has `model`, and that predicts `raw_prediction` for these rows.

        Encoding the rows again would be slower, and would give them text scores that were fitted to their own targets.
        """
        estimator = copy.copy(estimator)
        estimator._fitted = model
        estimator._known_raw_prediction = self.X, raw_prediction
        y = self.targets[0] if len(self.targets) == 1 else self.targets.T
        arguments = {"sample_weight": self.weights} if (self.weights != 1).any() and _takes_weights(scorer) else {}
        return float(scorer(estimator, self.X, y, **arguments))


def _takes_weights(scorer: Any) -> bool:
    """Return whether to pass weights to `scorer`, which can decline them with ``set_score_request``."""
    requests = getattr(getattr(get_routing_for_object(scorer), "score", None), "requests", {})
    return requests.get("sample_weight") is not False


def find_best_index(scores: Floats) -> tuple[int, ...]:
    """Return the index of the first maximum of `scores`. NaN is never the maximum."""
    if np.isnan(scores).all():
        raise ValueError("The validation score is NaN for every alpha. Use larger folds, or another scoring.")
    return tuple(map(int, np.unravel_index(np.nanargmax(scores), scores.shape)))
