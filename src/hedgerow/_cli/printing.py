"""Prints the descriptions of columns and parameters that several subcommands share."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from hedgerow._analysis.derived_features import (
    list_free_text_columns,
    summarize_derived_features,
    summarize_text_scores,
)
from hedgerow._analysis.file_formats import describe_formats
from hedgerow._analysis.prediction_spec import PredictionSpec, get_prediction_spec
from hedgerow._base.estimator import Estimator
from hedgerow._registry import METRICS, get_deviance_name
from hedgerow._table.schema import Schema
from hedgerow._utils.text import escape_unprintable

MAX_PRINTED_NAMES = 30
MAX_PRINTED_TERMS = 58  # with the intercept, a `Summary` prints these without eliding any


def print_columns(schema: Schema, missing_counts: list[int] | None = None) -> None:
    """Print the input columns of `schema` by kind, with their numbers of levels and their `missing_counts`."""
    descriptions_by_kind = defaultdict(list)
    free_text_columns = list_free_text_columns(schema)
    role_by_index = {item.index: item.parameter.removesuffix("_column") for item in schema.offset_columns}
    for index, name in enumerate(schema.inputs.labels):
        column = schema.get_column(index)
        kind: str = "free text" if index in free_text_columns else column.kind
        if index in role_by_index:
            kind = f"{role_by_index[index]} (not a feature)"
        details = []
        if kind in ("category", "ordered"):
            details.append(f"{len(column.levels):,} levels")
        if missing_counts and missing_counts[index]:
            details.append(f"{missing_counts[index]:,} missing")
        description = escape_unprintable(name)
        if details:
            description += f" ({', '.join(details)})"
        descriptions_by_kind[kind].append(description)
    for kind, descriptions in descriptions_by_kind.items():
        print(f"  {kind}: {format_names(descriptions)}")


def print_formats(origin: Mapping[str, Any]) -> None:
    """Print one line for each decision about how the training file that `origin` describes was read."""
    for line in describe_formats(origin):
        print(escape_unprintable(line))


def print_objective(model: Estimator) -> None:
    """Print the deviance that the fitted `model` minimizes, or the quantiles or order that it predicts, if any."""
    spec = get_prediction_spec(model)
    if spec.power is not None:
        link = "a log" if spec.has_log_link else "the identity"
        print(f"It minimizes the {format_metric_name(get_deviance_name(spec.power), spec)}, with {link} link.")
    elif spec.quantiles:
        print(f"It predicts the quantile(s) {', '.join(map(str, spec.quantiles))}.")
    elif spec.ndcg_at:
        print("It orders the rows of each query: a higher prediction ranks first.")


def format_metric_name(name: str, spec: PredictionSpec) -> str:
    """Return the display name of the metric `name`, with any power or number of ranks that `spec` gives it."""
    suffix = {"tweedie-deviance": f" of power {spec.power or 0:g}", "ndcg": f"@{spec.ndcg_at}"}.get(name, "")
    return METRICS[name].display_name + suffix


def print_settings(model: Estimator) -> None:
    """Print the values that the automatic parameters of `model` took, if it has any."""
    if hasattr(model, "settings_"):
        print("Settings:", ", ".join(f"{name}={value}" for name, value in model.settings_.items()), flush=True)


def print_derived_features(model: Estimator) -> None:
    """Print the derived features of `model`, if it has any, and the strongest terms of its text scores."""
    if not model._model.schema.derived_features:
        return
    print("Derived features:")
    print(textwrap.indent(repr(summarize_derived_features(model._model.schema)), "  "), flush=True)
    if (text_scores := summarize_text_scores(model._model)) is not None:
        print("Terms of the text scores:")
        print(textwrap.indent(repr(text_scores), "  "), flush=True)


def format_names(names: list[str]) -> str:
    """Return the first few `names` separated by commas, and the number of the others."""
    text = ", ".join(names[:MAX_PRINTED_NAMES])
    if len(names) > MAX_PRINTED_NAMES:
        text += f", and {len(names) - MAX_PRINTED_NAMES:,} more"
    return text
