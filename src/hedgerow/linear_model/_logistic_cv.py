"""The `LogisticRegressionCV` estimator."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import Tags

from hedgerow._base.estimator import check_single_output
from hedgerow._base.scoring import convert_labels, score_classifier
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.dataset import Dataset
from hedgerow._utils.param_validation import BOOLEAN, is_integer, require_integer, require_one_of
from hedgerow.linear_model._cv_base import (
    SCORING,
    SKLEARN_FOLDS,
    BaseLinearModelCV,
    find_best_index,
    require_numbers,
    select_constraints,
)
from hedgerow.linear_model._fold_paths import FoldPath, fit_fold_paths, make_sklearn_folds
from hedgerow.linear_model._grid_results import GridResults, attach_grid_results
from hedgerow.linear_model._logistic import LogisticRegression
from hedgerow.linear_model._logistic_learner import choose_probability_form
from hedgerow.linear_model._model import LinearModel

_DEFAULT_ALPHA_COUNT = 10
_UNSET = "deprecated"  # scikit-learn's default for a parameter that it is removing
_DEFAULT_SCORINGS = (None, "warn")


class LogisticRegressionCV(BaseLinearModelCV, LogisticRegression):
    """`LogisticRegression` with the `alpha` and the `l1_ratio` that give the best cross-validated score.

    Parameters
    ----------
    alphas : int or list of floats
        The alphas to try, or their number. They then descend from 1e4 to 1e-4 on a log scale.
    Cs : int or list of floats, optional
        An alternative way to set `alphas`, to ``1 / Cs``.
    l1_ratios : list of floats
        The L1 ratios to try. `regularization_path` uses the first.
    cv : int, splitter or list, optional
        The folds. As in scikit-learn, a number gives stratified folds without shuffling, and the default is 5.
    scoring : str or callable, optional
        A scikit-learn scorer, for the search and for `score`. The default is accuracy. In the search, it is given
        indices into ``classes_``.
    refit : bool
        Whether to fit the best penalty to all rows. Otherwise the model is the mean of each fold's best one.
    use_legacy_attributes : bool, optional
        Whether the attributes have the shapes of scikit-learn before 1.10, with an entry for each class.

    The other parameters are those of `LogisticRegression`.

    Attributes
    ----------
    alpha_, C_, l1_ratio_, alphas_, Cs_, l1_ratios_, scores_, coefs_paths_, n_iter_, coef_, intercept_, classes_
        As in scikit-learn.
    """

    _base_class = LogisticRegression
    _forwarded_parameters = select_constraints(
        LogisticRegression,
        *("dual", "solver", "tol", "max_iter", "class_weight", "verbose", "intercept_scaling", "random_state"),
    )
    _parameter_constraints = _forwarded_parameters | {
        "alphas": require_integer(1) | require_numbers("[0, inf)"),
        "Cs": require_integer(1) | require_numbers("(0, inf]") | require_one_of(_UNSET),
        "l1_ratios": require_numbers("[0, 1]"),
        "cv": SKLEARN_FOLDS,
        "scoring": SCORING | require_one_of("warn"),
        "refit": BOOLEAN,
        "use_legacy_attributes": BOOLEAN | require_one_of(_UNSET),
    }

    alphas: Any
    Cs: Any
    l1_ratios: Any
    scoring: Any
    refit: bool
    use_legacy_attributes: bool | str
    multi_class = "auto"

    def __init__(
        self,
        *,
        alphas: Any = _DEFAULT_ALPHA_COUNT,
        Cs: Any = _UNSET,
        l1_ratios: Any = (0.0,),
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool | str = _UNSET,
        scoring: Any = "warn",
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float | str = _UNSET,
        random_state: Any = None,
        use_legacy_attributes: bool | str = _UNSET,
        standardize: bool = False,
        categorical_features: Any = None,
        derived_features: Any = None,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = False
        return tags

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the `scoring` of the predictions for `X`."""
        if self.scoring in _DEFAULT_SCORINGS:
            return score_classifier(self, X, y, sample_weight)
        from sklearn.metrics import get_scorer

        SCORING.check(self.scoring, "scoring", type(self).__name__)
        check_index_alignment(X, y=y, sample_weight=sample_weight)
        arguments = {} if sample_weight is None else {"sample_weight": sample_weight}
        return get_scorer(self.scoring)(self, X, convert_labels(y, len(y)), **arguments)

    def _check_parameter_combination(self) -> None:
        has_default_alphas = is_integer(self.alphas) and self.alphas == _DEFAULT_ALPHA_COUNT
        if not (isinstance(self.Cs, str) or has_default_alphas):
            raise ValueError("You must set either 'alphas' or 'Cs', which is 1 / alphas, but not both.")

    def _make_learner(self, **penalty_params: Any) -> Any:
        return super()._make_learner(**{"l1_ratio": next(iter(self.l1_ratios))} | penalty_params)

    def _resolve_alphas(self) -> Floats:
        """Return the alphas that `alphas` or `Cs` specifies."""
        has_Cs = not isinstance(self.Cs, str)
        values = self.Cs if has_Cs else self.alphas
        if is_integer(values):
            return np.logspace(4, -4, values)
        return _invert(values) if has_Cs else np.array(values, np.float64)

    def _search_grid(self, dataset: Dataset, X: Any, y: Any) -> LinearModel:
        if dataset.output_count > 1:
            check_single_output(self, y, dataset.output_count)
        alphas = self._resolve_alphas()
        l1_ratios = np.array(self.l1_ratios, np.float64)
        folds = make_sklearn_folds(self.cv, dataset)
        paths_by_ratio = [
            fit_fold_paths(self._make_learner(l1_ratio=l1_ratio), dataset, folds, _invert(alphas))
            for l1_ratio in l1_ratios
        ]
        paths_by_fold = list(zip(*paths_by_ratio, strict=True))
        scorer = self._make_fold_scorer(len(dataset.classes[0]))
        scores = np.array([[self._score_path(scorer, path, dataset, X) for path in paths] for paths in paths_by_fold])
        fold_weights = np.array([[path.weights for path in paths] for paths in paths_by_fold])

        # The transposes break ties as scikit-learn does: first by the order of the alphas.
        score_grids = [scores.sum(axis=0)] if self.refit else scores
        alpha_indices, ratio_indices = np.transpose([find_best_index(grid.T) for grid in score_grids])
        alpha = alphas[alpha_indices].mean()
        if not (self.refit or isinstance(self.Cs, str)):
            alpha = 1 / _invert(alphas[alpha_indices]).mean()
        l1_ratio = float(l1_ratios[ratio_indices].mean())
        model = self._make_learner(alpha=alpha, l1_ratio=l1_ratio).fit(dataset)
        if not self.refit:
            mean_weights = fold_weights[np.arange(len(folds)), ratio_indices, alpha_indices].mean(axis=0)
            diagnostics = replace(model.get_diagnostics(), is_unpenalized=False, loss_histories=[np.zeros(0)])
            model = replace(model, weights=mean_weights, diagnostics=diagnostics)
        grid = GridResults(
            alphas=np.tile(alphas, (len(l1_ratios), 1)),
            l1_ratios=l1_ratios,
            l1_ratio=l1_ratio,
            scores=scores,
            fold_weights=fold_weights,
            step_counts=np.array([[path.step_counts for path in paths] for paths in paths_by_fold]),
        )
        return attach_grid_results(model, grid)

    def _make_fold_scorer(self, class_count: int) -> Any:
        """Return the scorer for class indices. Scores of probabilities get all classes, as a fold may lack one."""
        from sklearn.metrics import brier_score_loss, get_scorer, log_loss, make_scorer

        if self.scoring in ("neg_log_loss", "neg_brier_score"):
            metric = log_loss if self.scoring == "neg_log_loss" else brier_score_loss
            labels = np.arange(class_count)
            return make_scorer(metric, response_method="predict_proba", greater_is_better=False, labels=labels)
        return get_scorer("accuracy" if self.scoring in _DEFAULT_SCORINGS else self.scoring)

    def _make_scored_model(self, dataset: Dataset, path: FoldPath, weights: Floats) -> LinearModel:
        class_count = len(dataset.classes[0])
        form = choose_probability_form(class_count, self._resolve_multi_class())
        return LinearModel(
            encoder=path.encoder, classes=[np.arange(class_count)], weights=weights, probability_form=form
        )

    @property
    def _has_legacy_attributes(self) -> bool:
        return not isinstance(self.use_legacy_attributes, str) and bool(self.use_legacy_attributes)

    def _format_chosen_value(self, value: float) -> Any:
        """Return `value` or, as a legacy attribute, a copy of it for each output."""
        return np.full(len(self._model.weights), value) if self._has_legacy_attributes else value

    def _index_by_class(self, arrays: Any) -> dict[Any, Floats]:
        """Return a legacy attribute: each output's item of `arrays` by its class, with the alphas before the ratios."""
        labels = self.classes_[-len(arrays) :]
        return {label: array.swapaxes(1, 2).copy() for label, array in zip(labels, arrays, strict=True)}

    @property
    def C_(self) -> Any:
        """The C that was chosen."""
        return self._format_chosen_value(super().C_)

    @property
    def alpha_(self) -> Any:
        """The alpha that was chosen."""
        alphas = self._get_grid().alphas[0]
        alpha = 1 / super().C_
        nearest_alpha = float(alphas[np.abs(alphas - alpha).argmin()])
        is_on_grid = abs(nearest_alpha - alpha) <= 1e-15 * alpha  # inverting twice can change the last bit
        return self._format_chosen_value(nearest_alpha if is_on_grid else alpha)

    @property
    def l1_ratio_(self) -> Any:
        """The L1 ratio that was chosen."""
        return self._format_chosen_value(self._get_grid().l1_ratio)

    @property
    def alphas_(self) -> Floats:
        """The alphas that were tried."""
        return self._get_grid().alphas[0].copy()

    @property
    def Cs_(self) -> Floats:
        """The inverses of ``alphas_``."""
        return _invert(self.alphas_)

    @property
    def l1_ratios_(self) -> Floats:
        """The L1 ratios that were tried."""
        return self._get_grid().l1_ratios.copy()

    @property
    def scores_(self) -> Any:
        """The validation score by fold, L1 ratio and alpha."""
        scores = self._get_grid().scores
        return (
            self._index_by_class([scores] * len(self._model.weights)) if self._has_legacy_attributes else scores.copy()
        )

    @property
    def coefs_paths_(self) -> Any:
        """The coefficients, followed by any intercept, by fold, L1 ratio, alpha and output."""
        weights = self._get_grid().fold_weights
        assert weights is not None
        weights = weights if self.fit_intercept else weights[..., :-1]
        return self._index_by_class(np.moveaxis(weights, 3, 0)) if self._has_legacy_attributes else weights.copy()

    @property
    def n_iter_(self) -> Array:
        """The number of steps by fold, L1 ratio and alpha."""
        step_counts = self._get_grid().step_counts
        assert step_counts is not None
        return (step_counts.swapaxes(1, 2)[None] if self._has_legacy_attributes else step_counts).copy()


def _invert(values: Any) -> Floats:
    """Return the reciprocals of `values`, with infinity for zero."""
    with np.errstate(divide="ignore"):
        return 1 / np.array(values, np.float64)
