"""`hedgerow predict`: writes a prediction for each row, a batch at a time."""

import argparse
import contextlib
import copy
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from hedgerow._base.estimator import Estimator
from hedgerow._cli.inputs import load_model, note_formats, open_data_file
from hedgerow._cli.intervals import check_has_intervals
from hedgerow._cli.labels import convert_to_arrow, format_labels
from hedgerow._cli.messages import print_message
from hedgerow._cli.offsets import check_has_offset_columns, check_offset_values, get_offset_names
from hedgerow._cli.threshold import ThresholdRule, check_has_probabilities
from hedgerow._io.data_file import RowBatch
from hedgerow._io.feature_reader import FeatureReader, UnknownCategories, UnknownCategoryCounter
from hedgerow._io.formats import TrainingFormat
from hedgerow._io.prediction_writer import PredictionWriter, SerializedBatch
from hedgerow._jit.typing import Floats
from hedgerow._parallel.thread_pool import map_in_order, resolve_thread_count

# A batch of predictions, and the batch's levels that the model has not seen.
type _PredictedBatch = tuple[SerializedBatch, UnknownCategories]


def run_command(options: argparse.Namespace) -> None:
    """Predict the rows of the file or directory that `options` name, and write them to the output."""
    if options.positive is not None and options.threshold is None:
        raise ValueError("--positive requires --threshold.")
    model = load_model(options)
    writer = PredictionWriter(options.output)
    if options.probabilities:
        check_has_probabilities(model)
    if options.interval is not None:
        check_has_intervals(model)
    predictor = _FilePredictor(options, model, ThresholdRule.from_options(model, options), writer)
    if options.scheduler:
        from hedgerow._cli.cluster import map_files  # needs Dask

        batches = map_files(options, predictor.predict_file)
    else:
        batches = predictor.predict_file(options.data)
    unknown_counter = UnknownCategoryCounter()

    def count_and_yield_batches() -> Iterator[SerializedBatch]:
        for serialized_batch, unknown_categories in batches:
            unknown_counter.add(unknown_categories)
            yield serialized_batch

    with contextlib.closing(batches):
        writer.write_batches(count_and_yield_batches())
    for message in unknown_counter.format_messages():
        print_message(message)


@dataclass(frozen=True)
class _FilePredictor:
    """All that is needed to predict a file. With ``--scheduler``, it is sent to the workers."""

    options: argparse.Namespace
    model: Estimator
    threshold_rule: ThresholdRule | None
    writer: PredictionWriter

    def predict_file(self, path: Path) -> Generator[_PredictedBatch]:
        """Yield the predictions for each batch of the file at `path`, in order."""
        serial_model = copy.copy(self.model)
        serial_model.n_jobs = 1
        training = TrainingFormat.from_model(self.model)
        with open_data_file(path, self.options, keeps_blank_rows=True, training=training) as file:
            check_has_offset_columns(file, self.model)
            offset_names = get_offset_names(self.model)
            kept_names = list(dict.fromkeys(map(file.find_column, self.options.keep)))
            has_extra_columns = len(file.column_names) > self.model.n_features_in_
            reader = FeatureReader(file, self.model, set(kept_names) if has_extra_columns else set())

            def predict_batch(model: Estimator, batch: RowBatch) -> _PredictedBatch:
                X, unknown_categories = reader.read_features(batch)
                check_offset_values(X, offset_names, batch.row_offset)
                output_columns = self._predict_columns(model, X)
                if conflicts := set(kept_names) & set(output_columns):
                    raise ValueError(f"--keep {min(conflicts)} would repeat a name in the output. Rename that column.")
                kept_columns = {name: file.read_verbatim(batch, name) for name in kept_names}
                return self.writer.serialize_batch(pa.table(kept_columns | output_columns)), unknown_categories

            # The first batch is often the only one, so it uses every thread. Each later batch gets one thread.
            batches = file.read_batches([*reader.list_text_names(), *kept_names])
            yield predict_batch(self.model, next(batches))
            thread_count = resolve_thread_count(self.options.jobs)
            yield from map_in_order(partial(predict_batch, serial_model), batches, thread_count)
            note_formats(file.list_new_formats())

    def _predict_columns(self, model: Estimator, X: Any) -> dict[str, pa.Array]:
        """Return the output columns of `model` for `X`, by name."""
        probabilities: Floats | None
        if self.threshold_rule is not None:
            predictions, probabilities = self.threshold_rule.predict(model, X)
        else:
            predictions = model.predict(X)
            probabilities = model.predict_proba(X) if self.options.probabilities else None
        outputs = predictions.reshape(len(predictions), -1).T
        names = _list_output_names(model, len(outputs))
        columns = dict(zip(names, map(convert_to_arrow, outputs), strict=True))
        if self.options.interval is not None:
            lower_bounds, upper_bounds = model.predict_interval(X, self.options.interval).T
            columns["lower"] = pa.array(lower_bounds)
            columns["upper"] = pa.array(upper_bounds)
        if self.options.probabilities and probabilities is not None:
            for label, values in zip(format_labels(model._model.classes), probabilities.T, strict=True):
                columns[f"probability_{label}"] = pa.array(values)
        return columns


def _list_output_names(model: Estimator, output_count: int) -> list[str]:
    """Return the name of each of the `output_count` columns that `model` predicts."""
    if output_count == 1:
        return ["prediction"]
    from hedgerow._analysis.prediction_spec import get_prediction_spec  # slow to import

    quantiles = get_prediction_spec(model).quantiles
    if len(quantiles) == output_count:
        return [f"quantile_{quantile}" for quantile in quantiles]
    return [f"prediction_{index}" for index in range(output_count)]
