"""`hedgerow fit`: fits one model on all the rows, and prints its held-out score."""

import argparse
import time
from dataclasses import replace
from functools import singledispatch

import numpy as np

from hedgerow._analysis.evaluation import Evaluation
from hedgerow._analysis.holdout import (
    GROUPS_HELD_OUT_MESSAGE,
    FoldFit,
    cross_validate,
    evaluate_out_of_bag,
    select_fit_arguments,
)
from hedgerow._analysis.screening import screen_columns
from hedgerow._base.estimator import Estimator
from hedgerow._cli.assignments import move_assignments_to_options
from hedgerow._cli.columns import TrainingColumns
from hedgerow._cli.messages import print_message
from hedgerow._cli.parameters import configure_estimator, derives_text_features
from hedgerow._cli.printing import (
    MAX_PRINTED_TERMS,
    format_metric_name,
    print_derived_features,
    print_objective,
    print_settings,
)
from hedgerow._cli.training_data import TrainingData, save_model
from hedgerow._cli.validation_tables import print_table, tabulate_default_lift
from hedgerow._registry import METRICS, RANKER
from hedgerow._selection.splits import check_distinct_count
from hedgerow._table.dataset import Dataset
from hedgerow._table.split_constraints import SplitConstraints
from hedgerow.linear_model._penalized import BasePenalizedModel
from hedgerow.tree._base import BaseDecisionTree

_MAX_PRINTED_LEAVES = 40


def run_command(options: argparse.Namespace) -> None:
    """Fit the model that `options` describe, score it, and write it and any report."""
    move_assignments_to_options(options)
    _check_options(options)
    if options.scheduler:
        from hedgerow._cli.cluster_fit import fit_on_cluster  # needs Dask

        fit_on_cluster(options)
        return
    data = TrainingData.from_options(options)
    columns = data.columns
    model = configure_estimator(options, data.task, columns)
    if options.scorecard:
        from hedgerow._cli.scorecard import build_scorecard, check_scorecard_options, write_scorecard

        check_scorecard_options(options, model, data)
    features = data.encode_for_fit(model)
    data = _apply_split_constraints(data)
    dataset = columns.extract_offsets(data.dataset)
    data.print_summary(features.schema)
    warnings = screen_columns(dataset, derives_text_features(options, data.task, columns))
    for message in warnings:
        print_message(message, "warning")
    if dataset.constraints.groups is not None and "groups" not in columns.split_columns:
        print(GROUPS_HELD_OUT_MESSAGE, flush=True)
        warnings.append(GROUPS_HELD_OUT_MESSAGE)

    start_time = time.perf_counter()
    model.fit(features, columns.y, columns.sample_weight, **select_fit_arguments(model, dataset.constraints))
    fit_seconds = time.perf_counter() - start_time
    print(f"Fitted a {type(model).__name__} on all {dataset.row_count:,} rows in {fit_seconds:.2f} s.")
    print_objective(model)
    print_settings(model)
    _print_validation_score(model)
    print_derived_features(model)
    _print_structure(model, columns)
    card = build_scorecard(options, model, data) if options.scorecard else None

    try:
        evaluation, fold_fit = _evaluate_held_out(model, columns, dataset, options.seed)
    except ValueError as error:
        print(f"No score, as the model cannot be fitted on a subset of the rows: {error}")
        evaluation = Evaluation.from_model(model, columns.X, dataset)
        fold_fit = None
    else:
        _print_scores(evaluation)
        print_table("Held-out lift", tabulate_default_lift(evaluation))
    save_model(model, data.origin, options.output)
    if card is not None:
        write_scorecard(card, options.scorecard)
    if options.report:
        data.write_report(options.report, model, evaluation, fold_fit, warnings, scorecard=card)


def _check_options(options: argparse.Namespace) -> None:
    if options.model == RANKER and options.scheduler:
        raise ValueError("--model ranker is not supported with --scheduler, as a query's rows may be in several files.")
    if options.model == RANKER and not options.groups:
        raise ValueError("--model ranker needs --groups, the column that holds each row's query.")
    if options.scorecard_set and options.scorecard is None:
        raise ValueError("--scorecard-set requires --scorecard.")


def _apply_split_constraints(data: TrainingData) -> TrainingData:
    """Return `data` with the groups or times that the options name, or else any inferred groups."""
    dataset = data.columns.extract_offsets(data.dataset)
    split_columns = data.columns.split_columns
    constraints = SplitConstraints.from_arguments(
        split_columns.get("groups"), split_columns.get("time"), dataset.row_count
    )
    for name, values in constraints.to_arguments().items():
        check_distinct_count(values[dataset.weights > 0], 2, name)
    constraints = replace(dataset, constraints=constraints).resolve_constraints().constraints
    return replace(data, dataset=replace(data.dataset, constraints=constraints))


def _print_validation_score(model: Estimator) -> None:
    """Print the best score of a booster's `scoring` on the rows that its fit held out, if it has one."""
    if getattr(model, "scoring", None) and len(getattr(model, "validation_score_", ())):
        print(f"Best {model.scoring} on the validation rows of the fit: {np.nanmax(model.validation_score_):.6g}")


@singledispatch
def _print_structure(model: Estimator, columns: TrainingColumns) -> None:
    """Print the tree or the coefficients of `model`, which was fitted on `columns`, if it has few enough."""


@_print_structure.register
def _print_tree(model: BaseDecisionTree, columns: TrainingColumns) -> None:
    pruning_note = f" (of {model.pruning_.n_leaves_before:,} before pruning)" if model.pruning_ else ""
    print(f"Leaves: {model.get_n_leaves():,}{pruning_note}. Depth: {model.get_depth():,}.", flush=True)
    if model.get_n_leaves() <= _MAX_PRINTED_LEAVES:
        from hedgerow.export import to_text

        print(to_text(model), end="", flush=True)


@_print_structure.register
def _print_coefficients(model: BasePenalizedModel, columns: TrainingColumns) -> None:
    if len(model.term_names_) <= min(MAX_PRINTED_TERMS, len(columns.y) - 2):
        from hedgerow.explain import coefficients

        print(coefficients(model, columns.X, columns.y, columns.sample_weight), flush=True)


def _evaluate_held_out(
    model: Estimator, columns: TrainingColumns, dataset: Dataset, seed: int
) -> tuple[Evaluation, FoldFit | None]:
    """Evaluate the fitted `model` out of bag if possible, and otherwise by cross-validation with `seed`."""
    # A bootstrap draws single rows, so an out-of-bag score respects neither groups nor time.
    if getattr(model, "oob_score", False) and not dataset.constraints.to_arguments():
        evaluation = evaluate_out_of_bag(model, columns.X, columns.y, dataset)
        if evaluation is not None:
            return evaluation, None
    return cross_validate(model, columns.X, columns.y, dataset, seed)


def _print_scores(evaluation: Evaluation) -> None:
    metrics = evaluation.compute_metrics()
    basis = evaluation.basis.capitalize()
    baseline = evaluation.compute_baseline_metrics()
    if evaluation.classes is None:
        baseline_name = "a random order" if evaluation.spec.ndcg_at else "a constant"
        for name, value in metrics.items():
            if name not in ("r2", "rmse", "mae"):
                label = format_metric_name(name, evaluation.spec)
                print(f"{basis} {label}: {value:.6g} ({baseline_name}: {baseline.get(name, np.nan):.6g})")
        if "rmse" in metrics:
            print(f"{basis} R2: {metrics.get('r2', np.nan):.4f} (root mean squared error: {metrics['rmse']:.6g})")
        return
    print(f"{basis} accuracy: {metrics['accuracy']:.4f} (the majority class: {baseline['accuracy']:.4f})")
    for name in ("auc", "log-loss"):
        if name in metrics:
            print(f"{basis} {METRICS[name].display_name}: {metrics[name]:.4f} (a constant: {baseline[name]:.4f})")
