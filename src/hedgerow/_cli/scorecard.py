"""Builds and writes the points table of `hedgerow fit --scorecard`."""

import argparse
import inspect
from pathlib import Path
from typing import Any

import pyarrow as pa

from hedgerow._base.estimator import Estimator
from hedgerow._cli.assignments import parse_assignments
from hedgerow._cli.training_data import TrainingData
from hedgerow._io.prediction_writer import PredictionWriter
from hedgerow._table.summary import Summary
from hedgerow.explain._scorecard import scorecard
from hedgerow.explain._scorecard_table import Scorecard

_PARAMETER_NAMES = [
    name
    for name, parameter in inspect.signature(scorecard).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY and name != "bad_class"  # that is --positive
]
_EXTENSIONS = (".csv", ".tsv", ".parquet", ".xlsx")
_PRINTED_COLUMNS = ("bin", "points", "support", "bad_rate")


def check_scorecard_options(options: argparse.Namespace, model: Estimator, data: TrainingData) -> None:
    """Reject the ``--scorecard`` of `options` before the fit, if `model` cannot have one for `data`."""
    is_additive = options.model == "logistic" or getattr(model, "interaction_cst", None) == "no_interactions"
    if data.positive_index is None or not is_additive or options.offset:
        raise ValueError(
            "--scorecard needs a target of two classes, no --offset, and either --model logistic or boosting with "
            "--set interaction_cst=no_interactions."
        )
    _parse_parameters(options)
    if not options.scorecard.name.lower().endswith(_EXTENSIONS):
        raise ValueError(f"--scorecard {options.scorecard} must end in one of: {', '.join(_EXTENSIONS)}.")


def build_scorecard(options: argparse.Namespace, model: Estimator, data: TrainingData) -> Scorecard:
    """Return and print the scorecard of the fitted `model` on `data`. The positive class is the bad one."""
    columns = data.columns
    bad_class = model.classes_.tolist()[data.positive_index]
    params = _parse_parameters(options)
    card = scorecard(model, columns.X, columns.y, columns.sample_weight, bad_class=bad_class, **params)
    table = Summary({name: card[name] for name in _PRINTED_COLUMNS})
    table.notes = card.notes
    print(f"Scorecard:\n{table}", flush=True)
    return card


def write_scorecard(card: Scorecard, path: Path) -> None:
    """Write every line of `card` to `path`, in the format of its extension."""
    writer = PredictionWriter(path)
    table = pa.table({name: pa.array(values.tolist(), from_pandas=True) for name, values in card.items()})
    writer.write_batches(iter([writer.serialize_batch(table)]))
    print(f"Wrote {path}")


def _parse_parameters(options: argparse.Namespace) -> dict[str, Any]:
    return parse_assignments(options.scorecard_set, _PARAMETER_NAMES, "--scorecard-set")
