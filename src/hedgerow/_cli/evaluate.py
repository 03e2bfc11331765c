"""`hedgerow evaluate`: scores a saved model on rows with known targets."""

import argparse
import datetime as dt
import json

import numpy as np

from hedgerow._analysis.evaluation import Evaluation
from hedgerow._analysis.holdout import GROUP_LEAKAGE_MESSAGE, evaluate_given_rows
from hedgerow._analysis.inputs import encode_for_model, make_evaluation_dataset
from hedgerow._analysis.prediction_spec import get_prediction_spec
from hedgerow._analysis.screening import screen_evaluation_columns
from hedgerow._base.estimator import Estimator
from hedgerow._cli.deviance import apply_power, choose_power, describe_undefined_deviance
from hedgerow._cli.inputs import load_model, note_formats, open_data_file, read_weight_column
from hedgerow._cli.intervals import check_has_intervals
from hedgerow._cli.labels import format_labels, parse_positive_index
from hedgerow._cli.messages import print_message
from hedgerow._cli.offsets import check_has_offset_columns, check_offset_values, get_offset_names
from hedgerow._cli.printing import format_metric_name
from hedgerow._cli.threshold import ThresholdRule
from hedgerow._cli.validation_tables import (
    ValidationTables,
    print_table,
    read_grouping_column,
    serialize_table,
    tabulate_validation,
)
from hedgerow._io.data_file import DataFile
from hedgerow._io.feature_reader import FeatureReader, UnknownCategoryCounter
from hedgerow._io.formats import TrainingFormat
from hedgerow._io.tables import check_no_totals_row
from hedgerow._jit.typing import Array
from hedgerow._selection.task import infer_task
from hedgerow._table.dataset import Dataset
from hedgerow._table.groups import infer_groups
from hedgerow._table.schema import ColumnSpec
from hedgerow._table.summary import Summary

_MAX_PRINTED_CLASSES = 12


def run_command(options: argparse.Namespace) -> None:
    """Print the scores of the model on the file that `options` name, and write any report."""
    model = load_model(options)
    classes = model._model.classes
    threshold_rule = ThresholdRule.from_options(model, options)
    positive_index = parse_positive_index(classes, options.positive)
    power = choose_power(model, options)
    if options.interval is not None:
        check_has_intervals(model)
    with open_data_file(
        options.data, options, keeps_blank_rows=False, training=TrainingFormat.from_model(model)
    ) as file:
        check_has_offset_columns(file, model)
        weight_name = options.weight and file.find_column(options.weight)
        query_name = _find_query_column(file, model, options.groups)
        target_name = _find_target_column(file, model, options.target, {weight_name, query_name})
        reader = FeatureReader(file, model, {target_name, weight_name, query_name})
        batch = file.read_all()
    X, unknown_categories = reader.read_features(batch)
    y = file.read_column_as(batch, target_name, _make_target_spec(classes))
    check_no_totals_row(file, X, y)
    check_offset_values(X, get_offset_names(model))
    note_formats(file.list_new_formats())
    infer_task(y, target_name, "classification" if classes else "regression")  # validates y for that task
    features = encode_for_model(model, X)
    X = features.source
    queries = None if query_name is None else file.read_column(batch, query_name, is_categorical=True)
    dataset = make_evaluation_dataset(model, features, y, read_weight_column(file, batch, weight_name), queries)
    if threshold_rule is None:
        evaluation = apply_power(Evaluation.from_model(model, X, dataset), power)
    else:
        labels, probabilities = threshold_rule.predict(model, X)
        evaluation = Evaluation.from_labels(model, labels, probabilities, dataset)
    grouping_columns = {name: read_grouping_column(file, batch, features, name) for name in options.by}
    tables = tabulate_validation(model, X, evaluation, positive_index, grouping_columns, options)

    unknown_counter = UnknownCategoryCounter()
    unknown_counter.add(unknown_categories)
    has_groups = infer_groups(dataset.table, dataset.y, dataset.weights) is not None
    group_warnings = [GROUP_LEAKAGE_MESSAGE] if has_groups else []
    messages = [*unknown_counter.format_messages(), *_describe_unknown_classes(model, dataset), *group_warnings]
    for message in [*messages, *describe_undefined_deviance(evaluation)]:
        print_message(message)
    positive_class = None if positive_index is None else format_labels(classes)[positive_index]
    print_scores = _print_json if options.json else _print_tables
    print_scores(evaluation, positive_class, tables)

    if options.report:
        from hedgerow.report._report import ModelReport  # slow to import

        fold_fit = None
        if threshold_rule is None:
            evaluation, fold_fit, group_warnings = evaluate_given_rows(model, X, y, dataset)
            evaluation = apply_power(evaluation, power)
        report = ModelReport(
            model=model,
            X=X,
            y=y,
            dataset=dataset,
            target_name=target_name,
            positive_index=positive_index,
            evaluation=evaluation,
            fold_fit=fold_fit,
            warnings=[*screen_evaluation_columns(dataset, X, model._model.schema), *group_warnings],
            threshold=options.threshold,
        )
        report.write(options.report)
        print_message(f"wrote {options.report}")


def _find_query_column(file: DataFile, model: Estimator, requested_name: str | None) -> str | None:
    """Return `requested_name`, or else the groups that `fit` was given. It is None unless `model` is a ranker."""
    if not get_prediction_spec(model).ndcg_at:
        if requested_name:
            raise ValueError(f"--groups names the queries of a ranker, but the model is a {type(model).__name__}.")
        return None
    name = requested_name or model._origin.get("groups")
    if not name:
        raise ValueError("A ranker is scored within each query. Name the column of queries, with --groups.")
    return file.find_column(name)


def _find_target_column(
    file: DataFile, model: Estimator, requested_name: str | None, used_names: set[str | None]
) -> str:
    """Return `requested_name`; or else the target that `fit` was given; or else the only unused column of `file`."""
    if requested_name:
        return file.find_column(requested_name)
    if training_name := model._origin.get("target"):
        return file.find_column(file.column_names[0] if file.is_sparse else training_name)
    feature_names = set() if file.is_sparse else set(map(file.find_column, model._model.schema.names or ()))
    unused_names = [name for name in file.column_names if name not in feature_names and name not in used_names]
    if len(unused_names) != 1:
        raise ValueError("Name the column that holds the true values, with --target.")
    return unused_names[0]


def _make_target_spec(classes: list[Array]) -> ColumnSpec:
    """Return the type to read the target as, given the `classes` of each output of the model."""
    if not classes:
        return ColumnSpec("number")
    if isinstance(classes[0][0], dt.date | np.datetime64):
        return ColumnSpec("date")
    return ColumnSpec("category", tuple(classes[0].tolist()))


def _describe_unknown_classes(model: Estimator, dataset: Dataset) -> list[str]:
    """Return a message if `dataset` has classes that `model` lacks."""
    if not dataset.classes or len(dataset.classes[0]) == len(model.classes_):
        return []
    row_count = np.count_nonzero(dataset.y >= len(model.classes_))
    return [f"{row_count:,} row(s) have a class that the model has not seen, such as {dataset.classes[0][-1]!r}."]


def _print_json(evaluation: Evaluation, positive_class: str | None, tables: ValidationTables) -> None:
    result = {
        "basis": evaluation.basis,
        "n_rows": evaluation.row_count,
        "metrics": evaluation.compute_metrics(),
        "constant": evaluation.compute_baseline_metrics(),
        "positive_class": positive_class,
        "power": evaluation.spec.power,
        "lift": serialize_table(tables.lift),
        "actual_vs_expected": {name: serialize_table(table) for name, table in tables.outcomes_by_column.items()},
        "intervals": serialize_table(tables.intervals),
    }
    print(json.dumps(result, indent=2))


def _print_tables(evaluation: Evaluation, positive_class: str | None, tables: ValidationTables) -> None:
    print(f"Scores {evaluation.basis} ({evaluation.row_count:,}). They are optimistic if the model was fitted on them.")
    if positive_class is not None:
        print(f"The positive class is {positive_class!r}.")
    metrics = evaluation.compute_metrics()
    baseline_metrics = evaluation.compute_baseline_metrics()
    table = Summary(
        metric=np.array([format_metric_name(name, evaluation.spec) for name in metrics], object),
        model=np.array(list(metrics.values())),
        constant=np.array([baseline_metrics.get(name, np.nan) for name in metrics]),
    )
    print(table)
    if evaluation.classes is not None and len(evaluation.classes) <= _MAX_PRINTED_CLASSES:
        print()
        print(_tabulate_confusion_matrix(evaluation, evaluation.classes))
    print_table("Lift", tables.lift)
    for name, outcome_table in tables.outcomes_by_column.items():
        print_table(f"Actual and expected by {name}", outcome_table)
    print_table("Prediction intervals", tables.intervals)


def _tabulate_confusion_matrix(evaluation: Evaluation, classes: Array) -> Summary:
    matrix: Array = evaluation.compute_confusion_matrix(np.arange(len(classes)), len(classes))
    if not (matrix % 1).any():
        matrix = matrix.astype(np.int64)
    table = Summary({"actual \\ predicted": classes.astype(object)})
    table.update(zip(map(str, classes), matrix.T, strict=True))
    return table
