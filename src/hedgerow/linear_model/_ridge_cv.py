"""The `RidgeCV` estimator."""

from dataclasses import replace
from typing import Any

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow._table.dataset import Dataset
from hedgerow._table.targets import check_magnitude
from hedgerow._utils.param_validation import BOOLEAN, NONE, require_number, require_one_of
from hedgerow.linear_model._cv_base import (
    SCORING,
    SKLEARN_FOLDS,
    BaseLinearModelCV,
    ValidationRows,
    find_best_index,
    require_numbers,
    select_constraints,
)
from hedgerow.linear_model._fold_paths import fit_fold_paths, make_sklearn_folds
from hedgerow.linear_model._grid_results import GridResults, attach_grid_results
from hedgerow.linear_model._leave_one_out import iterate_leave_one_out_residuals
from hedgerow.linear_model._model import LinearModel
from hedgerow.linear_model._regression import BaseLinearRegressor, Ridge


class RidgeCV(BaseLinearModelCV, BaseLinearRegressor):
    """`Ridge` with the best of `alphas`, by default in exact leave-one-out validation.

    Parameters
    ----------
    alphas : list of floats
        The strengths of the penalty to try. Leave-one-out validation needs them to be positive.
    scoring : str or callable, optional
        A scikit-learn scorer. The default is the negated mean squared error or, with `cv`, R2.
    cv : int, splitter or list, optional
        The folds, in place of leave-one-out validation. As in scikit-learn, a number gives consecutive blocks of rows.
    gcv_mode : {"auto", "svd", "eigen"}, optional
        Accepted for compatibility. The method depends only on the shape of X.
    store_cv_results : bool
        Whether to keep each row's leave-one-out squared error or, with `scoring`, prediction in ``cv_results_``.
    alpha_per_target : bool
        Whether leave-one-out validation chooses an alpha for each column of y.

    The other parameters are those of `Ridge`.

    Attributes
    ----------
    alpha_, best_score_, cv_results_, coef_, intercept_
        As in scikit-learn.
    """

    _base_class = Ridge
    _forwarded_parameters = select_constraints(Ridge)
    _parameter_constraints = _forwarded_parameters | {
        "alphas": require_numbers("[0, inf)") | require_number("(0, inf)"),
        "scoring": SCORING,
        "cv": SKLEARN_FOLDS,
        "gcv_mode": require_one_of("auto", "svd", "eigen") | NONE,
        "store_cv_results": BOOLEAN,
        "alpha_per_target": BOOLEAN,
    }

    alphas: Any
    scoring: Any
    store_cv_results: bool
    alpha_per_target: bool

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        standardize: bool = False,
        categorical_features: Any = None,
        derived_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _check_parameter_combination(self) -> None:
        if self.cv is None and not np.all(self.alphas):
            raise ValueError("Leave-one-out validation needs positive alphas. To try alpha=0, set cv.")
        for name in ("store_cv_results", "alpha_per_target"):
            if self.cv is not None and getattr(self, name):
                raise ValueError(f"cv!=None and {name}=True are incompatible: it needs leave-one-out validation.")

    def _search_grid(self, dataset: Dataset, X: Any, y: Any) -> LinearModel:
        check_magnitude(dataset.targets, "y")
        alphas = np.array(self.alphas, np.float64, ndmin=1)
        row_results = None
        if self.cv is None:
            scores, row_results = self._score_leave_one_out(dataset, X, alphas)
        else:
            scores = self._score_folds(dataset, X, alphas)[:, None]
        best_indices = [find_best_index(target_scores)[0] for target_scores in scores.T]
        model = self._make_learner(alpha=alphas[best_indices].squeeze()).fit(dataset)
        grid = GridResults(
            alphas=alphas[None],
            l1_ratios=np.zeros(1),
            l1_ratio=0.0,
            scores=np.nanmax(scores, axis=0),
            row_results=row_results,
        )
        return attach_grid_results(model, grid)

    def _score_folds(self, dataset: Dataset, X: Any, alphas: Floats) -> Floats:
        """Return the mean score of each of `alphas` over the folds of `dataset`, which is `X`."""
        from sklearn.metrics import get_scorer

        scorer = get_scorer("r2" if self.scoring is None else self.scoring)
        paths = fit_fold_paths(self._make_learner(), dataset, make_sklearn_folds(self.cv, dataset), alphas)
        return np.mean([self._score_path(scorer, path, dataset, X) for path in paths], axis=0)

    def _score_leave_one_out(self, dataset: Dataset, X: Any, alphas: Floats) -> tuple[Floats, Floats | None]:
        """Return the scores on `dataset`, which is `X`, and the rows' results if they are to be stored.

        The scores have a row for each of `alphas`. They have a column for each target if `alpha_per_target` is set.
        """
        if dataset.constraints.to_arguments():
            raise ValueError("Leave-one-out validation cannot follow groups or time. Set cv to a number of folds.")
        y = dataset.targets.T
        scores: list[Any] = []
        row_results = []
        with self._make_learner()._open_context(dataset, is_penalized=True) as context:
            encoder = context.preprocessor.encoder
            # No one model gives these predictions, so a scorer gets one whose coefficients are undefined.
            undefined_model = LinearModel(
                encoder=encoder, classes=[], weights=np.full((1, encoder.n_terms + 1), np.nan)
            )
            for residuals in iterate_leave_one_out_residuals(context.matrix, y, dataset.weights, alphas):
                if self.scoring is None:
                    results = residuals**2 * dataset.weights[:, None]
                    scores.append(-results.mean(axis=0) if self.alpha_per_target else [-results.mean()])
                else:
                    results = y - residuals
                    scores.append(self._score_predictions(results, dataset, X, undefined_model))
                if self.store_cv_results:
                    row_results.append(results)
        return np.array(scores), np.stack(row_results, axis=-1) if row_results else None

    def _score_predictions(self, predictions: Floats, dataset: Dataset, X: Any, model: LinearModel) -> list[float]:
        """Return the `scoring` of `predictions` for all rows: one score or, if `alpha_per_target`, one for each."""
        from sklearn.metrics import get_scorer

        scorer = get_scorer(self.scoring)
        target_indices = np.arange(dataset.output_count)
        scores = []
        for targets in target_indices[:, None] if self.alpha_per_target else [target_indices]:
            rows = ValidationRows(X, dataset.targets[targets], dataset.weights)
            scored_model = replace(model, has_1d_target=len(targets) == 1)
            scores.append(rows.compute_score(scorer, self, scored_model, predictions[:, targets]))
        return scores

    @property
    def alpha_(self) -> Any:
        """The alpha that was chosen or, with `alpha_per_target`, one for each target."""
        return self._model.get_diagnostics().penalty_value[()]

    @property
    def best_score_(self) -> Any:
        """The validation score of ``alpha_``."""
        return self._get_grid().scores.squeeze()[()]

    @property
    def cv_results_(self) -> Floats:
        """The leave-one-out squared error or prediction by row, target (unless y is 1D) and alpha."""
        row_results = self._get_grid().row_results
        if row_results is None:
            raise AttributeError("cv_results_ is available only after a fit with store_cv_results=True.")
        return (row_results[:, 0] if self._model.has_1d_target else row_results).copy()
