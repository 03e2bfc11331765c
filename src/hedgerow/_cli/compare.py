"""`hedgerow compare`: ranks the model families by cross-validation."""

import argparse
import contextlib
import json
import sys

from hedgerow._analysis.holdout import GROUPS_HELD_OUT_MESSAGE
from hedgerow._cli.parameters import list_family_names
from hedgerow._cli.training_data import TrainingData, save_model
from hedgerow._cli.validation_tables import print_table, serialize_table, tabulate_default_lift
from hedgerow._registry import GLM_POWERS, RANKER
from hedgerow._selection.candidates import fit_candidate
from hedgerow._selection.comparison import compare
from hedgerow._selection.results import Comparison


def run_command(options: argparse.Namespace) -> None:
    """Compare the families on the file that `options` name, and write any model and report."""
    families = list_family_names(options)
    _check_families(families)
    with contextlib.redirect_stdout(sys.stderr) if options.json else contextlib.nullcontext():
        data = TrainingData.from_options(options)
        data.print_summary(data.dataset.schema)
        columns = data.columns
        comparison = compare(
            columns.X,
            columns.y,
            columns.sample_weight,
            metric=options.metric,
            power=options.power,
            models=families or None,
            blend="auto" if options.blend is None else options.blend,
            folds=options.folds,
            time_budget=options.time_budget,
            task=data.task,
            refit=False,
            categorical_features=columns.categorical_features,
            random_state=options.seed,
            n_jobs=options.jobs,
            callback=_print_progress,
            **columns.offset_params,
            **columns.split_columns,
        )
        comparison.positive_class = data.positive_class
        print(f"\n{comparison}", flush=True)
        assert comparison.best_evaluation is not None
        lift = tabulate_default_lift(comparison.best_evaluation)
        print_table(f"Held-out lift of {comparison.best}", lift)
        if options.output or options.report:
            _refit_and_write(options, data, comparison)
    if options.json:
        result = comparison.to_dict() | {"excluded_columns": data.excluded_columns}
        result["lift"] = serialize_table(lift)
        result["intervals"] = serialize_table(comparison.intervals)
        print(json.dumps(result, indent=2, allow_nan=False))


def _check_families(families: list[str]) -> None:
    """Reject those `families` that only `fit` takes."""
    for family in families:
        if family in GLM_POWERS:
            raise ValueError(f"To compare the {family} model, use --models linear with --metric {family}-deviance.")
        if family == RANKER:
            raise ValueError("No other family ranks rows, so the ranker is not compared. Use `fit --model ranker`.")


def _print_progress(comparison: Comparison, family: str) -> None:
    """Print the score and current rank of `family`, unless it was skipped."""
    for rank, entry in enumerate(comparison.entries, 1):
        if entry.name == family:
            parts = [f"{comparison.metric} {entry.score:.5g} (standard error {entry.standard_error:.2g})"]
            parts += [
                f"{name} {entry.metrics[name]:.4g}" for name in comparison.secondary_metrics if name in entry.metrics
            ]
            print(f"{family:<12}{', '.join(parts)}, rank {rank} so far", flush=True)


def _refit_and_write(options: argparse.Namespace, data: TrainingData, comparison: Comparison) -> None:
    """Fit the selected model of `comparison` on all of `data`, and write the outputs that `options` name."""
    columns = data.columns
    print(f"Fitting {comparison.best} on all {data.dataset.row_count:,} rows.", flush=True)
    candidate = comparison.winner.estimator
    model = fit_candidate(candidate, columns.X, columns.y, columns.sample_weight, comparison.constraints)
    if options.output:
        save_model(model, data.origin, options.output)
    if options.report:
        from hedgerow.report._report import ComparisonSection  # slow to import

        assert comparison.best_evaluation is not None
        warnings = list(comparison.warnings)
        if comparison.groups_inferred:
            warnings.append(GROUPS_HELD_OUT_MESSAGE)
        section = ComparisonSection.from_summary(comparison.table, comparison.best)
        data.write_report(
            options.report, model, comparison.best_evaluation, comparison.best_fold_fit, warnings, section
        )
