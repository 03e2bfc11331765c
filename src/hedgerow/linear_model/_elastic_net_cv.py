"""The `ElasticNetCV` and `LassoCV` estimators."""

from typing import Any

import numpy as np
from sklearn.utils import Tags

from hedgerow._base.estimator import check_single_output
from hedgerow._jit.typing import Floats
from hedgerow._table.dataset import Dataset
from hedgerow._table.targets import check_magnitude
from hedgerow._utils.param_validation import VERBOSE, is_integer, require_integer, require_number, require_one_of
from hedgerow._utils.progress import open_progress_bar
from hedgerow.linear_model._cv_base import (
    SKLEARN_FOLDS,
    BaseLinearModelCV,
    find_best_index,
    require_numbers,
    select_constraints,
)
from hedgerow.linear_model._fold_paths import FoldPath, fit_fold_paths, make_sklearn_folds
from hedgerow.linear_model._grid_results import GridResults, attach_grid_results
from hedgerow.linear_model._model import LinearModel
from hedgerow.linear_model._regression import BaseLinearRegressor, ElasticNet

_MIN_ALPHA = float(np.finfo(np.float64).resolution)  # the whole grid, if no column is correlated with y


class BaseElasticNetCV(BaseLinearModelCV, BaseLinearRegressor):
    """Chooses the penalty of an `ElasticNet` by the mean squared error over folds."""

    _base_class = ElasticNet
    _forwarded_parameters = select_constraints(
        ElasticNet, "max_iter", "tol", "copy_X", "positive", "random_state", "selection"
    )
    _parameter_constraints = _forwarded_parameters | {
        "eps": require_number("(0, inf)"),
        "alphas": require_integer(1) | require_numbers("[0, inf)"),
        "precompute": ElasticNet._parameter_constraints["precompute"] | require_one_of("auto"),
        "cv": SKLEARN_FOLDS,
        "verbose": VERBOSE,
    }

    l1_ratio: Any
    eps: float
    alphas: Any
    verbose: int

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags

    def _search_grid(self, dataset: Dataset, X: Any, y: Any) -> LinearModel:
        check_single_output(self, y, dataset.output_count)
        check_magnitude(dataset.targets, "y")
        l1_ratios = np.array(self.l1_ratio, np.float64, ndmin=1)
        alphas = self._make_alpha_grids(dataset, l1_ratios)
        folds = make_sklearn_folds(self.cv, dataset)
        errors = np.empty((len(folds), *alphas.shape))
        with open_progress_bar("paths" if self.verbose else None, len(l1_ratios)) as advance_progress:
            for index, l1_ratio in enumerate(l1_ratios):
                paths = fit_fold_paths(self._make_learner(l1_ratio=l1_ratio), dataset, folds, alphas[index])
                errors[:, index] = [_compute_mean_squared_errors(path, dataset) for path in paths]
                advance_progress()
        ratio_index, alpha_index = find_best_index(-errors.mean(axis=0))
        l1_ratio = float(l1_ratios[ratio_index])
        model = self._make_learner(alpha=alphas[ratio_index, alpha_index], l1_ratio=l1_ratio).fit(dataset)
        grid = GridResults(alphas=alphas, l1_ratios=l1_ratios, l1_ratio=l1_ratio, scores=-errors)
        return attach_grid_results(model, grid)

    def _make_alpha_grids(self, dataset: Dataset, l1_ratios: Floats) -> Floats:
        """Return the descending alphas to try on `dataset`, with a row for each of `l1_ratios`."""
        if not is_integer(self.alphas):
            return np.tile(-np.sort(-np.array(self.alphas, np.float64)), (len(l1_ratios), 1))
        if not l1_ratios.all():
            raise ValueError("With l1_ratio=0 no alpha makes every coefficient zero, so pass a list for alphas.")
        with self._make_learner(l1_ratio=1.0)._open_context(dataset, is_penalized=True) as context:
            [solver] = context.make_solvers()
            max_lasso_alpha = solver.compute_max_l1_strength() / context.total_weight
        if not max_lasso_alpha:
            return np.full((len(l1_ratios), self.alphas), _MIN_ALPHA)
        return np.outer(max_lasso_alpha / l1_ratios, np.geomspace(1, self.eps, self.alphas))

    def _record_target_shape(self, model: LinearModel, y: Any) -> LinearModel:
        return super()._record_target_shape(model, np.zeros(0))  # a column vector counts as 1D

    @property
    def alpha_(self) -> float:
        """The alpha that was chosen."""
        return float(self._model.get_diagnostics().penalty_value)

    @property
    def alphas_(self) -> Floats:
        """The alphas that were tried, in descending order, with a row for each L1 ratio if those have their own."""
        alphas = self._get_grid().alphas
        return (alphas[0] if (alphas == alphas[0]).all() else alphas).copy()

    @property
    def mse_path_(self) -> Floats:
        """The mean squared error by L1 ratio, alpha and fold, without the axes of length 1."""
        return -np.moveaxis(self._get_grid().scores, 0, -1).squeeze()

    dual_gap_ = ElasticNet.dual_gap_
    n_iter_ = ElasticNet.n_iter_


def _compute_mean_squared_errors(path: FoldPath, dataset: Dataset) -> list[float]:
    """Return the weighted mean squared error of each model on `path`, on its validation rows of `dataset`."""
    y = dataset.y[path.validation_rows]
    weights = dataset.weights[path.validation_rows]
    weight_fractions = weights / weights.sum()
    predictions = path.iterate_raw_predictions(dataset)
    return [float(weight_fractions @ (prediction[:, 0] - y) ** 2) for prediction in predictions]


class ElasticNetCV(BaseElasticNetCV):
    """`ElasticNet` with the `alpha` and the `l1_ratio` that give the lowest cross-validated mean squared error.

    Parameters
    ----------
    l1_ratio : float or list of floats
        The L1 ratios to try.
    alphas : int or list of floats
        The alphas to try, or their number. They then start where every coefficient is zero, and descend on a log scale.
    eps : float
        With a number of `alphas`, the last divided by the first.
    cv : int, splitter or list, optional
        The folds. As in scikit-learn, a number gives consecutive blocks of rows, and the default is 5.
    verbose : int
        If nonzero, count the L1 ratios on standard error.

    The other parameters are those of `ElasticNet`.

    Attributes
    ----------
    alpha_, l1_ratio_, alphas_, mse_path_, coef_, intercept_, dual_gap_, n_iter_
        As in scikit-learn.
    """

    _parameter_constraints = BaseElasticNetCV._parameter_constraints | {
        "l1_ratio": require_number("[0, 1]") | require_numbers("[0, 1]")
    }

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        copy_X: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        standardize: bool = False,
        categorical_features: Any = None,
        derived_features: Any = None,
    ) -> None:
        self._store_parameters(locals())

    path = staticmethod(ElasticNet.path)

    @property
    def l1_ratio_(self) -> float:
        """The L1 ratio that was chosen."""
        return self._get_grid().l1_ratio


class LassoCV(BaseElasticNetCV):
    """`Lasso` with the `alpha` that gives the lowest cross-validated mean squared error.

    The parameters and the attributes are those of `ElasticNetCV`, without the L1 ratio.
    """

    l1_ratio = 1.0

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        verbose: int = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        standardize: bool = False,
        categorical_features: Any = None,
        derived_features: Any = None,
    ) -> None:
        self._store_parameters(locals())

    @staticmethod
    def path(X: Any, y: Any, **params: Any) -> tuple[Floats, Floats, Floats]:
        """Return the result of `ElasticNet.path` with ``l1_ratio=1``."""
        return ElasticNet.path(X, y, l1_ratio=1.0, **params)
