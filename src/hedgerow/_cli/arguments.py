"""Defines the CLI's arguments. It imports nothing slow, so that `--help` is immediate."""

import argparse
import contextlib
import math
from argparse import ArgumentParser
from pathlib import Path
from typing import NoReturn

from hedgerow import __version__
from hedgerow._io.options import EXTENSIONS_BY_FORMAT
from hedgerow._registry import COMPARISON_METRICS, DEVIANCE_POWERS, FIT_MODELS, MODELS, TASKS
from hedgerow._utils.text import escape_unprintable

_MAX_SEED = 2**32 - 1


class _OneLineErrorParser(ArgumentParser):
    """A parser that reports an error without printing the usage."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"hedgerow: error: {escape_unprintable(message)}. See `{self.prog} --help`.\n")


def make_parser() -> ArgumentParser:
    """Return the parser of the `hedgerow` command and all its subcommands."""
    parser = _OneLineErrorParser("hedgerow", description="Select, fit, explain and apply a model of a table.")
    parser.add_argument("--version", action="version", version=f"hedgerow {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, (summary, add_arguments) in _COMMANDS.items():
        add_arguments(subparsers.add_parser(name, help=summary, description=summary))
    return parser


def _add_compare_arguments(parser: ArgumentParser) -> None:
    _add_training_arguments(parser, output_help="where to save the best model, fitted on all the rows")
    parser.add_argument(
        "--metric", choices=COMPARISON_METRICS, help="default: log-loss or rmse, or with --exposure a deviance"
    )
    parser.add_argument(
        "--models", nargs="+", action="extend", default=[], metavar="NAME", help=f"default: all of {', '.join(MODELS)}"
    )
    parser.add_argument(
        "--blend",
        action=argparse.BooleanOptionalAction,
        help="select the blend of the families whenever it ranks first, or do not rank it",
    )
    parser.add_argument("--folds", type=int, default=5, metavar="N", help="default: 5")
    parser.add_argument(
        "--time-budget", type=float, metavar="SECONDS", help="sample or skip slow models, to take about this long"
    )
    _add_json_option(parser)


def _add_fit_arguments(parser: ArgumentParser) -> None:
    _add_training_arguments(parser, output_help="where to save the model")
    parser.add_argument("--model", choices=FIT_MODELS, default="boosting", help="default: boosting")
    _add_repeatable_option(
        parser,
        "--set",
        "PARAM=VALUE",
        "a parameter of the model, such as max_depth=4, preset=fast or derived_features=calendar,text",
    )
    parser.add_argument(
        "--scorecard",
        type=_parse_file_path,
        metavar="FILE",
        help="where to write a points table: CSV, Parquet or .xlsx",
    )
    _add_repeatable_option(parser, "--scorecard-set", "PARAM=VALUE", "a parameter of the scorecard, such as max_bins=5")
    _add_scheduler_option(parser)


def _add_predict_arguments(parser: ArgumentParser) -> None:
    _add_prediction_arguments(parser)
    parser.add_argument("--probabilities", action="store_true", help="also write each class's probability")
    _add_interval_option(parser, "also write the `lower` and `upper` bounds of a prediction interval")
    _add_repeatable_option(parser, "--keep", "COLUMN", "a column to copy to the output, such as an ID")
    parser.add_argument(
        "--output",
        type=_parse_output_path,
        metavar="FILE",
        help="CSV, Parquet or .xlsx (default: CSV to standard output)",
    )
    _add_scheduler_option(parser)


def _add_evaluate_arguments(parser: ArgumentParser) -> None:
    _add_prediction_arguments(parser)
    parser.add_argument("--target", metavar="COLUMN", help="the true values (default: the column that `fit` was given)")
    parser.add_argument(
        "--groups", metavar="COLUMN", help="a ranker's queries (default: the column that `fit` was given)"
    )
    parser.add_argument("--metric", choices=DEVIANCE_POWERS, help="a deviance to compute (default: the model's loss)")
    parser.add_argument("--lift", action="store_true", help="print actual and expected outcomes by the prediction")
    _add_repeatable_option(parser, "--by", "COLUMN", "a column to print actual and expected outcomes by")
    _add_interval_option(parser, "measure the coverage of a prediction interval")
    _add_scoring_options(parser)
    _add_json_option(parser)


def _add_show_arguments(parser: ArgumentParser) -> None:
    _add_tree_arguments(parser)
    parser.add_argument("--rules", action="store_true", help="print a tree as if-then rules")


def _add_export_arguments(parser: ArgumentParser) -> None:
    _add_tree_arguments(parser)
    parser.add_argument("--as", dest="export_format", required=True, choices=["dot", "svg", "png", "sql", "onnx"])
    parser.add_argument("--table", help="the table that the SQL reads, as NAME or SCHEMA.NAME (default: data)")
    parser.add_argument("--dialect", choices=["sqlite", "duckdb", "postgresql", "spark"], help="default: sqlite")
    _add_repeatable_option(parser, "--keep", "COLUMN", "a column for the SQL to copy to its result")
    parser.add_argument("--output", type=_parse_output_path, metavar="FILE", help="default: standard output")


def _add_demo_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--output", type=Path, default=Path("hedgerow-demo.html"), metavar="HTML", help="default: %(default)s"
    )


def _add_training_arguments(parser: ArgumentParser, output_help: str) -> None:
    """Add the arguments that `fit` and `compare` share."""
    _add_data_arguments(parser)
    parser.add_argument("--target", metavar="COLUMN", help="the column to predict; required except for svmlight")
    parser.add_argument("--task", choices=TASKS, help="default: inferred from the target")
    _add_positive_option(parser)
    _add_repeatable_option(parser, "--drop", "COLUMN", "a column to exclude")
    _add_repeatable_option(parser, "--keep", "COLUMN", "a column to use as a feature although it looks like a row ID")
    _add_repeatable_option(parser, "--categorical", "COLUMN", "a categorical column, even if it looks numeric")
    parser.add_argument("--exposure", metavar="COLUMN", help="a factor of each prediction, such as the years insured")
    parser.add_argument("--offset", metavar="COLUMN", help="a known term of each raw prediction")
    _add_scoring_options(parser)
    parser.add_argument(
        "--groups", metavar="COLUMN", help="keep the rows that share a value in one fold; for a ranker, the query"
    )
    parser.add_argument("--time", metavar="COLUMN", help="predict only later rows from earlier ones")
    parser.add_argument("--seed", type=_parse_seed, default=0, metavar="N", help="the random seed (default: 0)")
    parser.add_argument("--output", type=_parse_file_path, metavar="MODEL", help=output_help)


def _add_prediction_arguments(parser: ArgumentParser) -> None:
    """Add the arguments that `predict` and `evaluate` share."""
    _add_model_argument(parser)
    _add_data_arguments(parser)
    parser.add_argument(
        "--threshold", type=float, metavar="P", help="of two classes, predict the positive one at probability P or more"
    )
    _add_positive_option(parser)


def _add_tree_arguments(parser: ArgumentParser) -> None:
    """Add the arguments that `show` and `export` share."""
    _add_model_argument(parser)
    parser.add_argument("--member", type=int, metavar="N", help="the index of a tree in an ensemble, from 0")
    parser.add_argument("--max-depth", type=int, metavar="N", help="the depth to which the tree is shown")


def _add_data_arguments(parser: ArgumentParser) -> None:
    """Add the data file, and an option for each field of `ReadOptions`."""
    parser.add_argument(
        "data", type=Path, metavar="DATA", help="a CSV, Parquet, Excel, ARFF or svmlight file, or - for standard input"
    )
    _add_jobs_option(parser)
    group = parser.add_argument_group("reading the file")
    group.add_argument(
        "--format", choices=EXTENSIONS_BY_FORMAT, help="default: inferred from the file's extension, or else csv"
    )
    group.add_argument("--encoding", help="such as cp1252 or gb18030 (default: the byte-order mark's, or UTF-8)")
    group.add_argument("--sep", help="the delimiter (default: a comma, semicolon, tab, pipe or run of spaces)")
    group.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether the first row has names (default: inferred)"
    )
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark (default: inferred)")
    group.add_argument("--thousands", default="", metavar="MARK", help="the thousands separator (default: inferred)")
    _add_repeatable_option(group, "--date-format", "FORMAT", "such as %%d/%%m/%%Y (default: inferred)")
    _add_repeatable_option(group, "--na", "TEXT", "more text to read as a missing value")
    group.add_argument("--skip-rows", type=int, metavar="N", help="lines above the header (default: inferred)")
    group.add_argument("--skip-footer", type=int, metavar="N", help="rows at the end that are not data, such as totals")
    group.add_argument("--sheet", metavar="NAME", help="a workbook's sheet (default: the first)")
    group.add_argument("--level-case", choices=["keep", "merge"], help="how to read levels that differ only in case")
    group.add_argument("--first-index", type=int, choices=[0, 1], help="the index of an svmlight file's first column")


def _add_model_argument(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model file of hedgerow, LightGBM or XGBoost")


def _add_positive_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--positive", metavar="LABEL", help="the positive one of two classes (default: the second in sorted order)"
    )


def _add_scoring_options(parser: ArgumentParser) -> None:
    parser.add_argument("--weight", metavar="COLUMN", help="the sample weights")
    parser.add_argument(
        "--power", type=_parse_power, metavar="P", help="the power of the Tweedie deviance, such as 1.5"
    )
    parser.add_argument("--report", type=_parse_file_path, metavar="HTML", help="where to write a report on the model")


def _add_interval_option(parser: ArgumentParser, description: str) -> None:
    parser.add_argument("--interval", type=_parse_coverage, metavar="COVERAGE", help=f"{description}, such as 0.9")


def _add_scheduler_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="a Dask scheduler; DATA may then be a directory that its workers can read",
    )


def _add_json_option(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON, and all else on standard error")


def _add_jobs_option(parser: ArgumentParser) -> None:
    parser.add_argument("--jobs", type=_parse_job_count, metavar="N", help="the number of cores to use (default: all)")


def _add_repeatable_option(container: argparse._ActionsContainer, flag: str, metavar: str, description: str) -> None:
    container.add_argument(flag, action="append", default=[], metavar=metavar, help=f"{description}; repeatable")


def _parse_output_path(text: str) -> Path | None:
    """Return the path `text`, or None for standard output."""
    return None if text == "-" else Path(text)


def _parse_file_path(text: str) -> Path:
    if text == "-":
        raise argparse.ArgumentTypeError("it must name a file")
    return Path(text)


def _parse_coverage(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise argparse.ArgumentTypeError("it must be a number between 0 and 1, such as 0.9")


def _parse_power(text: str) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(float(text)):
            return float(text)
    raise argparse.ArgumentTypeError("it must be a finite number, such as 1.5")


def _parse_seed(text: str) -> int:
    if not text.isdecimal() or int(text) > _MAX_SEED:
        raise argparse.ArgumentTypeError(f"it must be an integer from 0 to {_MAX_SEED}")
    return int(text)


def _parse_job_count(text: str) -> int:
    if not text.removeprefix("-").isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError("it must be a non-zero integer")
    return int(text)


_COMMANDS = {
    "compare": ("Cross-validate every model family, and rank them.", _add_compare_arguments),
    "fit": ("Fit a model on all the rows, and print its held-out score.", _add_fit_arguments),
    "predict": ("Write a `prediction` for each row.", _add_predict_arguments),
    "evaluate": ("Score a saved model on rows with known targets.", _add_evaluate_arguments),
    "show": ("Describe a model, with its tree, coefficients or feature importances.", _add_show_arguments),
    "export": ("Write a model as SQL or ONNX, or a tree as a figure.", _add_export_arguments),
    "demo": ("Write a page that fits every model family on the iris data.", _add_demo_arguments),
    "warm-up": ("Compile every kernel now, as when building a container image.", _add_jobs_option),
}
