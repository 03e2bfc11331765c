"""The base class of the boosting classifier and regressor."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.metadata_routing import UNUSED

from hedgerow._base.estimator import Estimator, check_single_output
from hedgerow._base.foreign_parameters import explain_foreign_parameters
from hedgerow._boosting.auto_training import train_with_auto_params
from hedgerow._boosting.baseline import fit_baseline
from hedgerow._boosting.bin_mapper import check_dense_feature_count
from hedgerow._boosting.callbacks import CallbackReporter, Monitor, MonitorCallback
from hedgerow._boosting.data import BoostingData
from hedgerow._boosting.model import BoostingModel
from hedgerow._boosting.parameters import OMITTED_FUNCTION, count_raw_outputs, get_quantiles, is_auto
from hedgerow._boosting.scoring import Scorer, make_scorer
from hedgerow._boosting.training import (
    BoostingTrainer,
    RoundCallback,
    make_initial_model,
    train_with_round_limit,
    uses_early_stopping,
)
from hedgerow._features.stage import FeatureOptions
from hedgerow._jit.typing import Array, Floats
from hedgerow._loss.custom import CustomObjective, LossFunction
from hedgerow._loss.losses import LossSpec
from hedgerow._loss.objective import Objective
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.dataset import Dataset
from hedgerow._table.expressions import SINGLE_COLUMN_KINDS
from hedgerow._table.schema import Schema
from hedgerow._table.split_constraints import SPLIT_METADATA_REQUESTS
from hedgerow._table.tables import SparseTable
from hedgerow._table.targets import check_magnitude
from hedgerow._utils.param_validation import is_integer
from hedgerow.tree._model import TreeModel
from hedgerow.tree._parameters import make_tree_feature_options

MAX_ROUND_COUNT = 1_000_000


class BaseGradientBoosting(CallbackSupportMixin, Estimator[BoostingModel]):
    """Validates the arguments of `fit`, calls the trainer, and exposes the fitted model's attributes."""

    _model_class = BoostingModel
    __metadata_request__fit = {"monitor": UNUSED, **SPLIT_METADATA_REQUESTS}  # noqa: RUF012

    loss: str | LossFunction
    scoring: Any
    n_estimators: int | str
    n_iter_no_change: int | str | None
    init: Any
    warm_start: bool
    random_state: Any
    n_jobs: int | None
    # For a scorer: an X and its raw predictions, which the fit has already.
    _known_raw_prediction: tuple[Any, Floats] | None = None

    def _select_loss(self, dataset: Dataset) -> LossSpec:
        """Return the loss to fit, after checking that the targets of `dataset` suit it."""
        raise NotImplementedError

    def _check_validation_targets(self, validation: Dataset, loss: LossSpec) -> None:
        """Raise a ValueError unless the targets of `validation` suit `loss`."""

    def _make_objective(self) -> Objective | None:
        """Return the objective that gives the derivatives, or None if the loss is built in."""
        return CustomObjective(self.loss) if callable(self.loss) else None

    def _make_scorer(self, loss: LossSpec, X: Any, X_val: Any) -> Scorer | None:
        """Return the scorer that replaces the validation `loss` in a fit to `X` and `X_val`, if there is one."""
        return make_scorer(self.scoring, loss, self, X, X_val)

    def _get_training_params(self) -> dict[str, Any]:
        """Return the parameters under the names that the trainer reads."""
        return self.get_params(deep=False)

    def _train_rounds(self, trainer: BoostingTrainer) -> BoostingModel:
        """Return the model that `trainer` fits, if `n_estimators` is an integer."""
        return train_with_round_limit(trainer)

    def _check_parameters(self) -> None:
        for name in ("loss", "scoring"):
            if isinstance(value := getattr(self, name, None), str) and value == OMITTED_FUNCTION:
                raise ValueError(f"{name} was a function, which a model file does not store. Set it again to refit.")
        super()._check_parameters()

    @explain_foreign_parameters
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        monitor: Monitor | None = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        groups: Any = None,
        time: Any = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X, y, sample_weight, groups, time
            As in `DecisionTreeClassifier.fit`. Only a regressor with the squared error takes several outputs.
        monitor : callable, optional
            Called as ``monitor(round, self, {})`` after each round of the final model. If it returns True, the fit
            stops.
        X_val, y_val, sample_weight_val : optional
            A validation set, which is used in place of rows held out from X and is never trained on. With an integer
            `n_estimators`, it stops the fit only if `n_iter_no_change` is set.
        """
        validation = {"X_val": X_val, "y_val": y_val, "sample_weight_val": sample_weight_val}
        return self._fit(X, y, monitor, sample_weight=sample_weight, groups=groups, time=time, **validation)

    @with_callbacks
    def _fit(self, X: Any, y: Any, monitor: Monitor | None, **metadata: Any) -> Self:
        """Implement `fit`, whose arguments other than `X`, `y` and `monitor` are `metadata`."""
        self._check_parameters()
        has_callbacks = hasattr(self, "_skl_callbacks")
        self._check_round_parameters(can_be_stopped=bool(monitor) or has_callbacks)
        trainer = self._make_trainer(X, y, **metadata)
        max_rounds = None if is_auto(self.n_estimators) else int(self.n_estimators) - trainer.initial_model.n_rounds
        reporter = CallbackReporter(self, max_rounds, X, y, metadata) if has_callbacks else None
        callbacks: list[RoundCallback] = [MonitorCallback(self, monitor)] if monitor else []
        if reporter and max_rounds is not None:
            callbacks.append(reporter.report_round)
        if callbacks:
            trainer = replace(trainer, callback=lambda model: sum(callback(model) for callback in callbacks) > 0)

        if max_rounds is None:
            model = train_with_auto_params(trainer)
            # The rounds of an average exist only once all its members are fitted.
            model = reporter.report_all_rounds(model) if reporter else model
        else:
            model = self._train_rounds(trainer)
        if reporter:
            reporter.end_fit(model)
        self._fitted = model
        return self

    def _make_trainer(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any,
        groups: Any,
        X_val: Any,
        y_val: Any,
        sample_weight_val: Any,
        time: Any = None,
        groups_val: Any = None,
    ) -> BoostingTrainer:
        """Validate the arguments of `fit`, and return a trainer for them."""
        check_index_alignment(X_val=X_val, y_val=y_val, sample_weight_val=sample_weight_val, groups_val=groups_val)
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("X_val and y_val must be given together.")
        if len(getattr(X, "shape", ())) == 2 and not sparse.issparse(X):  # before the slow reading of each column
            check_dense_feature_count(X.shape[1])
        params = self._get_training_params()
        model = self._fitted if self.warm_start else None
        training = self._read_dataset(X, y, sample_weight, groups, time, model)
        self._check_output_count(y, training, training.output_count if model is None else model.n_targets)
        if sample_weight is None:
            training = _broadcast_unit_weights(training)
        loss = self._select_loss(training)
        objective = self._make_objective()
        scorer = self._make_scorer(loss, X, X_val)
        if not training.classes and uses_early_stopping(params):
            check_magnitude(training.targets, "y", self._communicator)  # the validation losses would underflow

        quantiles = get_quantiles(params)
        n_outputs = count_raw_outputs(training, loss, quantiles)
        if model is None:
            seed = int(check_random_state(self.random_state).randint(2**31 - 1))
            init = self._fit_init(X, y, sample_weight)
            _check_init_offsets(init, training.schema)
            baseline = fit_baseline(training, loss, quantiles, objective) if self.init is None else np.zeros(n_outputs)
            model = make_initial_model(training, loss, baseline, seed, init)
        else:
            self._check_warm_start(model, loss, n_outputs)
        validation = None
        raw_predictions = [model.predict_start(X, training, self.n_jobs)]
        if X_val is not None:
            validation = self._read_validation_set(training, X_val, y_val, sample_weight_val, groups_val)
            self._check_validation_targets(validation, loss)
            raw_predictions.append(model.predict_start(X_val, validation, self.n_jobs))

        data = BoostingData(training=training, validation=validation, initial_raw_predictions=raw_predictions)
        return replace(BoostingTrainer.from_data(model, data, params), objective=objective, scorer=scorer)

    def _check_output_count(self, y: Any, dataset: Dataset, expected_count: int) -> None:
        """Reject `dataset`, whose targets are `y`, unless it has `expected_count` outputs that the loss can take."""
        if dataset.output_count == 1 or not get_tags(self).target_tags.multi_output:
            check_single_output(self, y, dataset.output_count)
        if dataset.output_count != expected_count:
            raise ValueError(f"The targets have {dataset.output_count} output(s), but the model has {expected_count}.")

    def _make_feature_options(self, dataset: Dataset, kinds: frozenset[str]) -> FeatureOptions:
        if is_auto(self.n_estimators):  # the trials choose the other kinds, for some of the members
            kinds &= SINGLE_COLUMN_KINDS
        return make_tree_feature_options(self.get_params(deep=False), dataset, kinds)

    def _check_round_parameters(self, can_be_stopped: bool) -> None:
        """Reject parameters under which the number of rounds is undefined, or too large if nothing can stop the fit."""
        if isinstance(self.n_estimators, str):
            if self.n_iter_no_change is None or self.warm_start:
                raise ValueError("n_iter_no_change=None and warm_start=True each need an integer n_estimators.")
        elif self.n_estimators > MAX_ROUND_COUNT and not (can_be_stopped or is_integer(self.n_iter_no_change)):
            raise ValueError(
                f"n_estimators={self.n_estimators:,} is above the limit of {MAX_ROUND_COUNT:,} rounds without early "
                "stopping. Lower it, or set n_iter_no_change."
            )

    def _check_warm_start(self, previous_model: BoostingModel, loss: LossSpec, n_outputs: int) -> None:
        """Reject parameters, `loss` and its `n_outputs` included, with which `previous_model` cannot be continued."""
        if int(self.n_estimators) < previous_model.n_rounds:
            raise ValueError(
                f"n_estimators={self.n_estimators} must be larger or equal to n_estimators_={previous_model.n_rounds} "
                "when warm_start==True"
            )
        previous_model.schema.check_categorical_features(self.categorical_features)
        if loss != previous_model.loss_spec or n_outputs != previous_model.n_outputs:
            raise ValueError("warm_start cannot change the loss.")

    def _fit_init(self, X: Any, y: Any, sample_weight: Any) -> Any:
        """Return a clone of the `init` estimator fitted to the arguments, or None if `init` is not an estimator."""
        if self.init is None or isinstance(self.init, str):
            return None
        init = clone(self.init, safe=False)
        fit_params = {} if sample_weight is None else {"sample_weight": sample_weight}
        try:
            init.fit(X, y, **fit_params)
        except TypeError as error:
            if sample_weight is None or "sample_weight" not in str(error):
                raise
            raise ValueError(f"The init estimator {type(init).__name__} does not support sample weights.") from error
        return init

    def _read_validation_set(self, training: Dataset, X: Any, y: Any, sample_weight: Any, groups: Any) -> Dataset:
        """Validate `X`, `y`, `sample_weight` and `groups` with the schema and the class weights of `training`."""
        table, _ = training.schema.encode(X, type(self).__name__)
        if isinstance(table, SparseTable) != isinstance(training.table, SparseTable):
            raise TypeError("X and X_val must both be sparse, or both dense.")
        try:
            validation = Dataset.from_table(
                training.schema,
                table,
                y,
                sample_weight,
                is_classification=bool(training.classes),
                classes=training.classes,
                class_weight=getattr(self, "class_weight", None),
                groups=groups,
                communicator=self._communicator,
            )
        except ValueError as error:
            names = "y_val or sample_weight_val" if groups is None else "y_val, sample_weight_val or groups_val"
            raise ValueError(f"In {names}: {error}") from error
        self._check_output_count(y, validation, training.output_count)
        try:
            validation = validation.extract_offsets(training.log_link_power)
        except ValueError as error:
            raise ValueError(f"In X_val: {error}") from error
        return validation.with_class_weights_of(training)

    def _predict_raw(self, X: Any) -> Floats:
        if self._known_raw_prediction and X is self._known_raw_prediction[0]:
            return self._known_raw_prediction[1].copy()
        return self._model.predict_raw(X, self._encode_features(X), self.n_jobs)

    def _staged_predict_raw(self, X: Any) -> Iterator[Floats]:
        return self._model.staged_predict_raw(X, self._encode_features(X), self.n_jobs)

    def apply(self, X: Any) -> Array:
        """Return the leaf that each row of `X` reaches, by row, round and (for classes or quantiles) output."""
        model = self._model
        leaves = model.predictor.find_leaves(self._encode_features(X), self.n_jobs).astype(np.intp)
        if not model.classes and model.trees_per_round == 1:
            return leaves
        return np.repeat(leaves, model.value_width, axis=1).reshape(len(leaves), model.n_rounds, -1)

    @property
    def settings_(self) -> dict[str, Any]:
        """The number of rounds, and the value taken by each parameter that was left at "auto"."""
        return {"n_estimators": self._model.n_rounds} | self._model.resolved_params

    @property
    def n_estimators_(self) -> int:
        return self._model.n_rounds

    @property
    def n_trees_per_iteration_(self) -> int:
        return self._model.n_outputs

    @property
    def max_features_(self) -> int:
        return self._model.max_features

    @property
    def feature_importances_(self) -> Floats:
        return self._model.compute_importances()

    @property
    def train_score_(self) -> Floats:
        """The mean loss after each round, on that round's in-bag rows."""
        return self._model.round_losses["training"].copy()

    @property
    def validation_score_(self) -> Floats:
        """The mean loss or the `scoring` on the validation set, if there was one, after each round that was run."""
        return self._model.validation_losses * (1 if self._model.scoring is None else -1)

    @property
    def oob_scores_(self) -> Floats:
        """The mean loss after each round, on that round's out-of-bag rows, or 0 if it had none."""
        out_of_bag_losses = self._model.round_losses["out_of_bag"]
        if np.isnan(out_of_bag_losses).all():
            raise AttributeError("Out-of-bag losses need subsample < 1 or bootstrap=True.")
        return np.nan_to_num(out_of_bag_losses)

    @property
    def oob_score_(self) -> float:
        return float(self.oob_scores_[-1])

    @property
    def oob_improvement_(self) -> Floats:
        """How much each round decreased the loss on its out-of-bag rows."""
        return np.nan_to_num(self._model.round_losses["out_of_bag_before"]) - self.oob_scores_

    @property
    def init_(self) -> Any:
        """The estimator that gives the predictions before the first round, or "zero"."""
        from sklearn.dummy import DummyClassifier, DummyRegressor  # slow to import

        model = self._model
        if self.init is not None:
            return "zero" if model.init is None else model.init
        [prediction] = model.loss_spec.link.apply_inverse(model.baseline_prediction[None])
        if model.classes:
            return DummyClassifier().fit(np.zeros((len(prediction), 1)), np.arange(len(prediction)), prediction)
        return DummyRegressor().fit([[0]], prediction[None] if len(prediction) > 1 else prediction)

    @property
    def estimators_(self) -> Array:
        """A copy of each tree as a `DecisionTreeRegressor`, by round and output, before the learning rate."""
        from hedgerow.tree._cart import DecisionTreeRegressor  # slow to import

        model = self._model
        schema = replace(model.schema, has_string_names=False)
        params_by_round = [params for params, n_rounds in model.tree_parameters for _ in range(n_rounds)]
        estimators = np.empty(model.n_rounds * model.n_outputs, object)
        for tree_index, (tree, item) in enumerate(itertools.product(model.trees, range(model.value_width))):
            round_index = tree_index // model.n_outputs
            learning_rate = model.round_losses["rate"][round_index]
            unscaled_tree = replace(
                tree, values=tree.values[:, [item]] / (learning_rate or 1.0), split_values=tree.split_values[:, :1]
            )
            estimator = DecisionTreeRegressor(**params_by_round[round_index])
            estimator._fitted = TreeModel(
                schema=schema, classes=[], trees=[unscaled_tree], max_features=model.max_features, has_costs=False
            )
            estimators[tree_index] = estimator
        estimators.flags.writeable = False
        return estimators.reshape(model.n_rounds, -1)


def _check_init_offsets(init: Any, schema: Schema) -> None:
    """Reject the fitted estimator `init`, if there is one, unless it applies any offset columns of `schema` itself."""
    if init is None or not schema.offset_columns:
        return
    if not isinstance(init, Estimator) or init._model.schema.offset_columns != schema.offset_columns:
        raise ValueError(
            f"init would use the {schema.offset_columns[0].parameter} as a feature. It must be a hedgerow estimator "
            "with the same exposure_column and offset_column."
        )


def _broadcast_unit_weights(dataset: Dataset) -> Dataset:
    """Return `dataset`, whose sample weights are all 1, with no memory for them. Each shard makes its own copy."""
    ones = np.broadcast_to(1.0, dataset.row_count)
    weights = ones if dataset.weights is dataset.sample_weight else dataset.weights
    return replace(dataset, sample_weight=ones, weights=weights)
