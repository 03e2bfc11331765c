"""Converts a linear model's `GridResults` to JSON-compatible data and back. The keys are part of the file format."""

from hedgerow._serialization.validation import JsonDict
from hedgerow.linear_model._grid_results import GridResults


def write_grid_results(grid: GridResults) -> JsonDict:
    """Return the data of `grid`."""
    return {
        "alphas": grid.alphas,
        "l1_ratios": grid.l1_ratios,
        "l1_ratio": grid.l1_ratio,
        "scores": grid.scores,
        "fold_weights": grid.fold_weights,
        "step_counts": grid.step_counts,
        "row_results": grid.row_results,
    }


def read_grid_results(data: JsonDict) -> GridResults:
    """Return the results in `data`. No kernel reads them, so their values are not validated."""
    return GridResults(
        alphas=data["alphas"],
        l1_ratios=data["l1_ratios"],
        l1_ratio=float(data["l1_ratio"]),
        scores=data["scores"],
        fold_weights=data["fold_weights"],
        step_counts=data["step_counts"],
        row_results=data["row_results"],
    )
