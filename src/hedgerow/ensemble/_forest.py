"""Random forests and extremely randomized trees."""

import zlib
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from hedgerow._base.estimator import warn_if_column_vector
from hedgerow._features.stage import DERIVED_FEATURES
from hedgerow._jit.typing import Array, Floats
from hedgerow._utils.param_validation import BOOLEAN, CALLABLE, CLASS_WEIGHT, N_JOBS, require_number, require_one_of
from hedgerow.ensemble._forest_model import ForestModel
from hedgerow.ensemble._forest_plan import ForestFitPlan
from hedgerow.ensemble._members import N_ESTIMATORS_CONSTRAINT, MemberInput, bind_tree_model
from hedgerow.ensemble._orderings import make_orderings
from hedgerow.ensemble._quantiles import compute_forest_quantiles
from hedgerow.ensemble._resampling import RESAMPLING_CONSTRAINTS, BaseResampledEnsemble, OutOfBagScorer
from hedgerow.ensemble._sampling import Sampling, list_member_draws
from hedgerow.tree._base import BaseTreeClassifier, BaseTreeEstimator, BaseTreeRegressor
from hedgerow.tree._cart import BaseCart, DecisionTreeClassifier, DecisionTreeRegressor
from hedgerow.tree._format import RaggedArray
from hedgerow.tree._model import TreeModel
from hedgerow.tree._nodes import Nodes
from hedgerow.tree._parameters import CLASSIFIER_CRITERIA, GROWTH_CONSTRAINTS, REGRESSOR_CRITERIA, CartParamsMixin

_FOREST_CONSTRAINTS = {
    **GROWTH_CONSTRAINTS,
    **RESAMPLING_CONSTRAINTS,
    "n_estimators": N_ESTIMATORS_CONSTRAINT,
    "oob_score": BOOLEAN | CALLABLE,
    "n_jobs": N_JOBS,
    "derived_features": DERIVED_FEATURES,
}
_TREE_PARAMETERS = (*(name for name in GROWTH_CONSTRAINTS if name != "random_state"), "criterion")


class BaseForest(CartParamsMixin, BaseTreeEstimator, BaseResampledEnsemble):
    """A forest of CART trees. As in scikit-learn, editing ``estimators_`` changes what the forest predicts."""

    _model_class = ForestModel
    _member_class: ClassVar[type[BaseCart]]
    _splitter: ClassVar[str]
    _estimators: list[BaseCart] | None = None  # made when ``estimators_`` is first read

    def apply(self, X: Any) -> Array:
        """Return the index of the leaf that each row of `X` reaches in each tree."""
        return self._model.predictor.find_leaves(self._encode_features(X), self.n_jobs).astype(np.intp)

    def decision_path(self, X: Any) -> tuple[sparse.csr_matrix, Array]:
        """Return a sparse indicator matrix of the nodes on each row's paths, and the first column of each tree."""
        model = self._model
        leaves = model.predictor.find_leaves(self._encode_features(X), self.n_jobs)
        paths = [Nodes(tree).build_path_matrix(leaves[:, index]) for index, tree in enumerate(model.trees)]
        return sparse.hstack(paths, format="csr"), np.cumsum([0, *(path.shape[1] for path in paths)])

    @property
    def estimator_(self) -> BaseCart:
        """An unfitted tree with the forest's parameters."""
        check_is_fitted(self)
        return self._member_class(**_get_tree_parameters(self, self._splitter))

    @property
    def estimators_(self) -> list[BaseCart]:
        """The trees as estimators. Removing, adding or reordering them changes the forest."""
        if self._estimators is None:
            self._estimators = self._make_estimators()
        return self._estimators

    @estimators_.setter
    def estimators_(self, estimators: list[BaseCart]) -> None:
        self._estimators = list(estimators)

    def __len__(self) -> int:
        return len(self._model.trees if self._estimators is None else self._estimators)

    def __getitem__(self, index: int | slice) -> BaseCart | list[BaseCart]:
        return self.estimators_[index]

    def __bool__(self) -> bool:
        """Return True even before a fit, when `__len__` raises."""
        return True

    def _prepare_fit(
        self, X: Any, y: Any, sample_weight: Any, *, is_subsample: bool = False, orderings: RaggedArray | None = None
    ) -> ForestFitPlan:
        """Return the plan. The plans of one forest's different subsamples must be given the same `orderings`."""
        self._check_parameters()
        for name in ("oob_score", "max_samples"):
            if getattr(self, name) and not self.bootstrap:
                raise ValueError(f"{name} is only available if bootstrap=True: without it every tree uses every row.")
        previous_model: ForestModel | None = self._get_warm_start_model()
        balances_each_sample = getattr(self, "class_weight", None) == "balanced_subsample"
        dataset = self._read_training_set(X, y, sample_weight, previous_model, is_subsample)
        warn_if_column_vector(y)

        seeds = self._draw_member_seeds()
        if previous_model is not None:
            previous_model.schema.check_categorical_features(self.categorical_features)
            if dataset.output_count != self.n_outputs_:
                raise ValueError(f"warm_start needs y to have {self.n_outputs_} output(s), as in the previous fit.")
            if not previous_model.samplings:  # `estimators_` was edited, so the remaining trees may have any of `seeds`
                seeds ^= zlib.crc32(previous_model.trees[-1].leaves.tobytes()) >> 1
            seeds = seeds[previous_model.member_count :]
            orderings = previous_model.trees[0].orderings
        elif orderings is None:
            orderings = make_orderings(dataset.table, dataset.schema, dataset.weights, seeds[0], self.n_jobs)
        resamples = self._uses_bootstrap(dataset.weights, is_subsample)
        sampling = Sampling.from_dataset(
            dataset, dataset.weights, seeds, self.max_samples, resamples=resamples, with_replacement=True
        )
        # With "balanced_subsample" the classes are balanced after the draw, from the sample's own totals.
        weights = dataset.sample_weight if balances_each_sample else dataset.weights
        return ForestFitPlan(
            params=self._get_fit_params(),
            dataset=dataset,
            inputs=MemberInput(dataset.table),
            previous_model=previous_model,
            sampling=sampling,
            samplings=self._combine_samplings(previous_model, sampling),
            residual_weights=sampling.compute_residual_weights(weights),
            builder_params=self._resolve_builder_params(dataset, self._splitter, breaks_ties_randomly=True),
            tree_parameters=_get_tree_parameters(self, self._splitter),
            orderings=orderings,
            ccp_alpha=self.ccp_alpha,
            balances_each_sample=balances_each_sample,
        )

    def _get_class_weight(self) -> Any:
        class_weight = super()._get_class_weight()
        return "balanced" if class_weight == "balanced_subsample" else class_weight

    def _replace_model(self, model: TreeModel) -> None:
        self.__dict__.update(_fitted=model, _estimators=None)  # one step, so that Ctrl-C cannot separate the two

    @property
    def _model(self) -> ForestModel:
        """The fitted model or, if ``estimators_`` was edited, the forest of those trees."""
        model: Any = super()._model
        if self._estimators is None:
            return model
        if not self._estimators or not all(isinstance(tree, self._member_class) for tree in self._estimators):
            raise ValueError(f"estimators_ must hold one or more of hedgerow's {self._member_class.__name__}.")
        return _get_edited_model(model, self._estimators)

    def _make_estimators(self) -> list[BaseCart]:
        """Return the trees as estimators. As in scikit-learn, they predict class indices, as floats."""
        model = self._model
        seeds: list[int | None] = [seed for _, seed in list_member_draws(model.samplings)]
        if not seeds:
            seeds = [None] * len(model.trees)
        model = replace(model, schema=replace(model.schema, has_string_names=False))  # so arrays cause no warning
        classes = [np.arange(len(labels), dtype=np.float64) for labels in model.classes]
        parameters_by_tree = [parameters for parameters, count in model.tree_parameters for _ in range(count)]
        return [
            bind_tree_model(self._member_class(**parameters), model.make_member(tree), seed, classes)
            for tree, parameters, seed in zip(model.trees, parameters_by_tree, seeds, strict=True)
        ]


def _get_tree_parameters(estimator: CartParamsMixin, splitter: str) -> dict[str, Any]:
    """Return the parameters of a forest or tree `estimator` that apply to one tree, except for `random_state`."""
    return {name: getattr(estimator, name) for name in _TREE_PARAMETERS} | {"splitter": splitter}


def _get_edited_model(model: ForestModel, estimators: list[BaseCart]) -> ForestModel:
    """Return `model` with the trees of `estimators`. If those differ, it has no samplings or out-of-bag estimates."""
    trees = [estimator._model.trees[0] for estimator in estimators]
    if trees == model.trees:
        return model
    cache = model.edited_model_cache
    edited_model = cache.get(tuple(trees))
    if edited_model is None:
        for estimator in estimators:
            _check_compatible_tree(estimator._model, model)
        edited_model = replace(
            model,
            trees=trees,
            tree_parameters=[(_get_tree_parameters(estimator, estimator.splitter), 1) for estimator in estimators],
            samplings=[],
            oob_estimate=None,
            alternate_oob_estimate=None,
            oob_sums=None,
        )
        cache.clear()
        cache[tuple(trees)] = edited_model
    return edited_model


def _check_compatible_tree(member: TreeModel, forest: ForestModel) -> None:
    """Raise a ValueError unless `member` has the schema, class counts and level orderings of `forest`."""
    forest_orderings = forest.trees[0].orderings
    member_orderings = member.trees[0].orderings
    if (
        replace(member.schema, has_string_names=forest.schema.has_string_names) != forest.schema
        or list(map(len, member.classes)) != list(map(len, forest.classes))
        or member.value_width != forest.value_width
        or not (member_orderings is forest_orderings or np.array_equal(member_orderings.items, forest_orderings.items))
    ):
        raise ValueError(
            "A tree in estimators_ was fitted with other columns, derived features, levels, level orderings or classes "
            "than this forest. Use warm_start to add trees, or fit both forests with derived_features=None."
        )


class ForestClassifier(BaseTreeClassifier, BaseForest):
    """The base class of the classification forests."""

    _member_class = DecisionTreeClassifier
    _parameter_constraints = _FOREST_CONSTRAINTS | {
        "criterion": CLASSIFIER_CRITERIA,
        "class_weight": require_one_of("balanced_subsample") | CLASS_WEIGHT,
        "voting": require_one_of("soft", "hard"),
    }

    @property
    def oob_decision_function_(self) -> Floats:
        """The out-of-bag probabilities: (n_samples, n_classes), or (n_samples, max n_classes, n_outputs)."""
        outputs = self._model.split_outputs(self._get_oob_estimate().values)
        max_class_count = max(output.shape[1] for output in outputs)
        padded = [np.pad(output, ((0, 0), (0, max_class_count - output.shape[1]))) for output in outputs]
        return padded[0] if len(padded) == 1 else np.stack(padded, axis=2)


class ForestRegressor(BaseTreeRegressor, BaseForest):
    """The base class of the regression forests."""

    _member_class = DecisionTreeRegressor
    _parameter_constraints = _FOREST_CONSTRAINTS | {"criterion": REGRESSOR_CRITERIA}

    @property
    def oob_prediction_(self) -> Floats:
        """Each training row's mean prediction by the trees that never drew it."""
        return self._model.to_predictions(self._get_oob_estimate().values)

    def predict_quantiles(
        self, X: Any, quantiles: Any, *, X_train: Any = None, y_train: Any = None, sample_weight: Any = None
    ) -> Floats:
        """Return each row's `quantiles` of the training targets in the leaves that it reaches (Meinshausen, 2006).

        A fully grown tree's leaves hold the targets themselves. A forest with larger leaves needs its training set
        again, as `X_train`, `y_train` and their `sample_weight`. The result has a column for each quantile.
        """
        probabilities = np.atleast_1d(np.asarray(quantiles, np.float64))
        model = self._model
        is_valid = probabilities.ndim == 1 and ((probabilities >= 0) & (probabilities <= 1)).all()
        if not is_valid or model.value_width > 1:
            raise ValueError("predict_quantiles needs quantiles from 0 to 1, and a forest with one output.")
        if not self._has_random_trees and model.trees[0].leaves["n_rows"].mean() < 10:
            raise ValueError(
                "The trees are identical and their leaves are small, so they give no estimate of the spread. Use "
                "bootstrap=True, or min_samples_leaf=20."
            )
        training = None if X_train is None else self._read_sampled_rows(X_train, y_train, sample_weight)
        criteria = {parameters.get("criterion", self.criterion) for parameters, _ in model.tree_parameters}
        is_squared_error = criteria == {"squared_error"}
        table = self._encode_features(X)
        results = compute_forest_quantiles(model, table, probabilities, training, is_squared_error, self.n_jobs)
        return results if np.ndim(quantiles) else results[:, 0]

    def predict_interval(self, X: Any, coverage: float = 0.9, **training: Any) -> Floats:
        """Return each row's lower and upper quantile, with `coverage` between them. See `predict_quantiles`."""
        require_number("(0, 1)").check(coverage, "coverage", "predict_interval")
        return self.predict_quantiles(X, [(1 - coverage) / 2, (1 + coverage) / 2], **training)

    @property
    def _has_random_trees(self) -> bool:
        """Whether the fitted trees sampled rows, columns or thresholds."""
        model = self._model
        is_resampled = any(sampling.n_draws for sampling in model.samplings) if model.samplings else self.bootstrap
        return is_resampled or self._splitter == "random" or model.max_features < model.schema.n_columns


class RandomForestClassifier(ForestClassifier):
    """CART trees, each grown on a bootstrap sample, with a random subset of the columns at every node.

    Parameters
    ----------
    n_estimators : int
        The number of trees.
    bootstrap : bool
        Whether each tree draws its rows with replacement, or uses them all. With it, a row of larger weight is more
        likely to be drawn. Without it, the weights apply only to each tree's impurities and leaf values.
    max_samples : int or float, optional
        The number of draws for each tree; a float is a fraction of the rows. By default, the number of rows.
    oob_score : bool or callable
        Score each row's prediction by the trees that never drew it: by accuracy, or by ``oob_score(y_true, y_pred)``.
    voting : {"soft", "hard"}
        Average the trees' probabilities, or give each tree one vote. `predict_proba` then gives vote fractions.
    class_weight : dict, list of dicts, "balanced" or "balanced_subsample", optional
        A factor for each row's weight, by class. "balanced_subsample" is "balanced", with the classes then balanced
        exactly in each tree's sample.
    n_jobs : int, optional
        The number of threads for `fit` and `predict`; by default, every usable core. It does not affect the model.
    random_state : int or RandomState, optional
        The seed of every random draw.
    verbose : int
        If it is not 0, `fit` shows a progress bar.
    warm_start : bool
        Keep the trees of the previous fit, and add more up to `n_estimators`.

    The other parameters are those of `DecisionTreeClassifier`.

    Attributes
    ----------
    estimators_ : list of DecisionTreeClassifier
        They are created on first access. As in scikit-learn, they predict indices into ``classes_``.
    estimators_samples_ : list of arrays
        The rows that each tree drew.
    oob_score_, oob_decision_function_
        Available with `oob_score`. A row that every tree drew has NaN, and is excluded from the score.
    classes_, n_classes_, n_outputs_, n_features_in_, feature_names_in_, feature_importances_, estimator_
        As in scikit-learn.
    """

    _splitter = "best"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | OutOfBagScorer = False,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        derived_features: Any = "auto",
        voting: str = "soft",
    ) -> None:
        self._store_parameters(locals())


class RandomForestRegressor(ForestRegressor):
    """The mean of CART regression trees, each grown on a bootstrap sample.

    The parameters are those of `RandomForestClassifier` and `DecisionTreeRegressor`, but by default every node
    evaluates all the columns. With `oob_score`, ``oob_score_`` is R², and ``oob_prediction_`` holds the predictions.
    """

    _splitter = "best"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | OutOfBagScorer = False,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        derived_features: Any = "auto",
    ) -> None:
        self._store_parameters(locals())


class ExtraTreesClassifier(ForestClassifier):
    """Extremely randomized trees: each split is the best of one random threshold for each sampled column.

    The parameters and attributes are those of `RandomForestClassifier`, but `bootstrap` is off by default.
    """

    _splitter = "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: bool | OutOfBagScorer = False,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        derived_features: Any = "auto",
        voting: str = "soft",
    ) -> None:
        self._store_parameters(locals())


class ExtraTreesRegressor(ForestRegressor):
    """Extremely randomized regression trees.

    The parameters and attributes are those of `RandomForestRegressor`, but `bootstrap` is off by default.
    """

    _splitter = "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: bool | OutOfBagScorer = False,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        derived_features: Any = "auto",
    ) -> None:
        self._store_parameters(locals())
