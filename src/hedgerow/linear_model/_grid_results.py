"""What the cross-validated linear estimators record about their search."""

from dataclasses import dataclass, fields, replace

from hedgerow._jit.typing import Array, Floats
from hedgerow.linear_model._model import LinearDiagnostics, LinearModel


@dataclass(frozen=True, eq=False, kw_only=True)
class GridResults:
    """The scores of a grid of penalties. Predictions depend on none of it."""

    alphas: Floats  # (n_l1_ratios, n_alphas)
    l1_ratios: Floats
    l1_ratio: float  # the one that was chosen
    scores: Floats  # (n_folds, n_l1_ratios, n_alphas), where higher is better; in RidgeCV, the best for each target
    fold_weights: Floats | None = None  # LogisticRegressionCV: the axes of `scores`, then those of a model's weights
    step_counts: Array | None = None  # LogisticRegressionCV: the shape of `scores`
    row_results: Floats | None = None  # RidgeCV: each row's leave-one-out squared error or prediction


@dataclass(frozen=True, eq=False, kw_only=True)
class GridDiagnostics(LinearDiagnostics):
    """The diagnostics of the final fit, and the `grid` that its penalty was chosen from."""

    grid: GridResults


def attach_grid_results(model: LinearModel, grid: GridResults) -> LinearModel:
    """Return `model` with `grid` in its diagnostics."""
    diagnostics = model.get_diagnostics()
    values = {field.name: getattr(diagnostics, field.name) for field in fields(LinearDiagnostics)}
    return replace(model, diagnostics=GridDiagnostics(**values, grid=grid))
