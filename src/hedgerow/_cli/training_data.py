"""What `fit` and `compare` share: reading the training file, and writing the model and its report."""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from hedgerow._analysis.evaluation import Evaluation
from hedgerow._analysis.holdout import FoldFit
from hedgerow._analysis.inputs import encode_for_model, infer_encoding, make_dataset
from hedgerow._analysis.screening import find_identifiers
from hedgerow._base.estimator import Estimator
from hedgerow._cli.columns import TrainingColumns, format_exclusion
from hedgerow._cli.inputs import open_data_file
from hedgerow._cli.labels import cast_to_labels, format_labels, parse_positive_index
from hedgerow._cli.messages import print_message
from hedgerow._cli.parameters import derives_text_features
from hedgerow._cli.printing import print_columns, print_formats
from hedgerow._cli.task import infer_command_task
from hedgerow._io.formats import make_origin
from hedgerow._io.tables import infer_first_index
from hedgerow._registry import RANKER
from hedgerow._serialization.model_file import save
from hedgerow._table.dataset import Dataset
from hedgerow._table.schema import EncodedTable, Schema
from hedgerow._utils.text import escape_unprintable

if TYPE_CHECKING:
    from hedgerow.explain._scorecard_table import Scorecard
    from hedgerow.report._report import ComparisonSection


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """A training file, with its task inferred and its row identifiers excluded."""

    columns: TrainingColumns
    dataset: Dataset  # `columns`, encoded
    file_name: str
    task: str
    task_reason: str
    origin: dict[str, Any]  # what a saved model records of the file
    positive_index: int | None
    excluded_columns: list[str]

    @classmethod
    def from_options(cls, options: argparse.Namespace) -> Self:
        """Read the file that `options` name."""
        with open_data_file(options.data, options, keeps_blank_rows=False) as file:
            batch = file.read_all([options.target, options.groups, *options.categorical])
            columns = TrainingColumns.from_batch(file, batch, options, {})
        task, task_reason = infer_command_task(columns, options)
        is_classification = task == "classification"
        if is_classification:
            columns = replace(columns, y=cast_to_labels(columns.y))
        origin = make_origin(file.get_formats(), file.generated_names, columns.target_name)
        if file.is_sparse:
            origin["first_index"] = infer_first_index(file, batch)
        if getattr(options, "model", None) == RANKER:
            origin["groups"] = file.find_column(options.groups)

        features = infer_encoding(columns.X, columns.categorical_features)
        dataset = make_dataset(features, columns.y, columns.sample_weight, is_classification=is_classification)
        identifiers = find_identifiers(columns.extract_offsets(dataset), derives_text_features(options, task, columns))
        excluded_columns = columns.select_excluded(identifiers, options)
        if excluded_columns:
            columns = replace(columns, X=columns.X.drop_columns(excluded_columns))
            schema, table = Schema.infer(columns.X, columns.categorical_features)
            dataset = replace(dataset, schema=schema, table=table)
        return cls(
            columns=columns,
            dataset=dataset,
            file_name=file.name,
            task=task,
            task_reason=task_reason,
            origin=origin,
            positive_index=parse_positive_index(dataset.classes, options.positive),
            excluded_columns=excluded_columns,
        )

    @property
    def positive_class(self) -> str | None:
        """The text of the positive class, or None unless there are two classes."""
        return None if self.positive_index is None else format_labels(self.dataset.classes)[self.positive_index]

    def encode_for_fit(self, model: Estimator) -> EncodedTable:
        """Return the features as the `fit` of `model` would encode them, reusing the dataset's encoding if possible."""
        X = self.columns.X
        categorical_features, keeps_declared_levels = model._get_schema_options()
        if categorical_features is self.columns.categorical_features and not keeps_declared_levels:
            return EncodedTable(self.dataset.schema, self.dataset.table, X)
        schema, table = Schema.infer(X, categorical_features, keeps_declared_levels)
        return EncodedTable(schema, table, X)

    def print_summary(self, schema: Schema) -> None:
        """Print the size of the file, its columns as `schema` types them, and the task."""
        X = self.columns.X
        row_count, column_count = X.shape
        column_count -= len(self.columns.offset_names)
        heading = f"Read {row_count:,} rows from {self.file_name}, with {column_count:,} columns as features"
        if isinstance(X, pa.Table):
            print(f"{heading}:")
            print_columns(
                schema.with_offset_columns(**self.columns.offset_params), [values.null_count for values in X.columns]
            )
        else:
            print(f"{heading}.")
        print_formats(self.origin)
        for name in self.excluded_columns:
            print(escape_unprintable(format_exclusion(name)))
        task = "ranking" if "groups" in self.origin else self.task
        print(f"Task: {task}, {self.task_reason}", flush=True)
        if self.positive_class is not None:
            print(f"The positive class is {self.positive_class!r}.", flush=True)

    def write_report(
        self,
        path: Path,
        model: Estimator,
        evaluation: Evaluation,
        fold_fit: FoldFit | None,
        warnings: list[str],
        comparison: ComparisonSection | None = None,
        scorecard: Scorecard | None = None,
    ) -> None:
        """Write the report on `model` and its `evaluation` to `path`, with `warnings` and any `comparison` first."""
        from hedgerow.report._report import ModelReport  # slow to import

        model._origin = self.origin
        features = encode_for_model(model, self.columns.X)
        report = ModelReport(
            model=model,
            X=features.source,
            y=self.columns.y,
            dataset=replace(self.dataset, schema=features.schema, table=features.table),
            target_name=self.columns.target_name,
            positive_index=self.positive_index,
            evaluation=evaluation,
            fold_fit=fold_fit,
            warnings=[*warnings, *map(format_exclusion, self.excluded_columns)],
            comparison=comparison,
            scorecard=scorecard,
        )
        report.write(path)
        print(f"Wrote {path}")


def save_model(model: Estimator, origin: dict[str, Any], path: Path | None) -> None:
    """Save `model` to `path`, with the `origin` that describes its training file. Without a `path`, print a note."""
    if path is None:
        print_message("the model was not saved. Name a file with --output to keep it.")
        return
    model._origin = origin
    save(model, path)
    print(f"Saved {path}")
