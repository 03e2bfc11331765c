"""Plots of feature importances, pruning paths and regularization paths."""

from typing import Any

import numpy as np

from hedgerow import explain
from hedgerow._analysis.palette import MUTED, get_class_colors
from hedgerow._base.estimator import get_fitted_model
from hedgerow._table.summary import Summary
from hedgerow._utils.param_validation import require_integer
from hedgerow.linear_model._paths import Path
from hedgerow.plot._axes import add_legend, ensure_axes, escape_mathtext, finish_axes
from hedgerow.tree._base import get_single_tree_model

_BLUE, _ORANGE = get_class_colors(2)
_LIGHT_GRAY = "#c3c9d1"
_PRUNING_ERROR_COLORS = {"training_error": _BLUE, "held_out_error": _ORANGE, "validation_error": _ORANGE}
_MAX_LEAVES_ON_LINEAR_SCALE = 50
_MAX_COEFFICIENT_CURVES = 500


def importances(source: Any, X: Any = None, y: Any = None, *, top: int = 20, ax: Any = None) -> Any:
    """Plot the feature importances of the `top` columns as bars, with error bars of one standard error.

    `source` is a table from `explain.importances` or ``oob_importances``, or a model to pass to `explain.importances`
    with `X` and `y`. A tree model alone shows its ``feature_importances_``, which favor columns of many values.
    """
    require_integer(1).check(top, "top", "importances")
    x_label = "permutation importance"
    if X is not None:
        table = explain.importances(source, X, y)
    elif isinstance(source, Summary):
        table = source
    else:
        schema = get_fitted_model(source, "Without X and y, importances").schema.inputs
        if not hasattr(source, "feature_importances_"):
            raise ValueError(f"A {type(source).__name__} needs X and y to compute its feature importances on.")
        features = np.delete(np.arange(schema.n_columns), schema.offset_indices)
        table = Summary(column=schema.labels[features], importance=source.feature_importances_[features])
        x_label = "impurity-based importance"
    order = np.argsort(-table["importance"], kind="stable")[:top][::-1]
    bar_indices = range(len(order))
    standard_errors = table["standard_error"][order] if "standard_error" in table else None
    ax = ensure_axes(ax, (6, 1 + 0.26 * len(order)))
    ax.barh(bar_indices, table["importance"][order], 0.7, xerr=standard_errors, color=_BLUE, error_kw={"lw": 1})
    ax.set_yticks(bar_indices, [escape_mathtext(name) for name in table["column"][order]])
    ax.set(xlabel=x_label, ylim=(-0.6, len(order) - 0.4))
    ax.locator_params("x", nbins=5)
    return finish_axes(ax)


def pruning_path(model: Any, *, ax: Any = None) -> Any:
    """Plot the errors of the subtrees that the pruner of `model` chose among, against their numbers of leaves.

    Cost-complexity pruning has error bars.
    """
    record = get_single_tree_model(model, "pruning_path").pruning
    if record is None or not record.path:
        raise ValueError("This tree has no pruning path. Fit it with pruning='ccp', 'opp', 'mep' or 'cvp'.")
    order = np.argsort(record.path["n_leaves"], kind="stable")
    path = {name: values[order] for name, values in record.path.items()}
    leaf_counts = path["n_leaves"]
    standard_errors = path.get("standard_error")

    ax = ensure_axes(ax)
    handles = {}
    for name, color in _PRUNING_ERROR_COLORS.items():
        if name in path:
            error_bars = standard_errors if name == "held_out_error" else None
            label = name.removesuffix("_error").replace("_", "-")
            handles[label] = ax.errorbar(
                leaf_counts, path[name], error_bars, fmt="o-", markersize=3, color=color, elinewidth=0.8
            )
    if standard_errors is not None:
        best_index = path["held_out_error"].argmin()
        error_limit = path["held_out_error"][best_index] + standard_errors[best_index]
        handles["minimum + 1 standard error"] = ax.axhline(error_limit, color=_ORANGE, ls=":")
    handles[f"chosen: {record.n_leaves_after:,} leaves"] = ax.axvline(record.n_leaves_after, color=MUTED, ls="--", lw=1)
    ax.set(xlabel="leaves", ylabel="error, relative to the root" if "cp" in path else "error")
    if leaf_counts.max() > _MAX_LEAVES_ON_LINEAR_SCALE:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:,.0f}")
    else:
        ax.locator_params("x", integer=True)
    add_legend(ax, list(handles.values()), handles)
    return finish_axes(ax)


def coefficient_path(
    source: Any, X: Any = None, y: Any = None, *, output: int = 0, top: int = 8, ax: Any = None
) -> Any:
    """Plot each coefficient against the penalty, and name the `top` largest in the legend.

    `source` is the result of ``regularization_path``, or a linear model to call that on with `X` and `y`.
    `output` is the index of a class or target.
    """
    if isinstance(source, Path):
        path = source
    elif X is not None and hasattr(source, "regularization_path"):
        path = source.regularization_path(X, y)
    else:
        raise TypeError("coefficient_path takes a regularization_path, or a penalized linear model with X and y.")
    require_integer(0, path.coefs.shape[1] - 1).check(output, "output", "coefficient_path")
    coefficients = path.coefs[:, output]
    magnitudes = np.abs(coefficients).max(axis=0)
    curve_count = min(np.count_nonzero(magnitudes), _MAX_COEFFICIENT_CURVES)
    terms = np.argsort(-magnitudes, kind="stable")[:curve_count]

    ax = ensure_axes(ax, (7, 4.2))
    ax.plot(path.values, coefficients[:, terms[top:]], color=_LIGHT_GRAY, lw=0.7)
    handles = []
    for term, color in zip(terms, get_class_colors(top), strict=False):
        handles += ax.plot(path.values, coefficients[:, term], color=color)
    labels = path.names[terms[:top]].tolist()
    if path.held_out_loss is not None:
        handles.append(ax.axvline(path.values[path.held_out_loss.argmin()], color=MUTED, ls="--", lw=1))
        labels.append("minimum held-out loss")
    ax.set(xlabel=path.parameter, ylabel="coefficient", xscale="log")
    add_legend(ax, handles, labels, loc="upper left", bbox_to_anchor=(1, 1))
    return finish_axes(ax)
