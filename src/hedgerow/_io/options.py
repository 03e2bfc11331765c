"""The options for reading a file, and the limits on what is read."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from string.templatelib import Template

from hedgerow._io.errors import DataFileError, Message, Option

EXTENSIONS_BY_FORMAT = {
    "csv": (),  # the default, for any other extension
    "parquet": (".parquet", ".pq"),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "arff": (".arff",),
    "svmlight": (".svmlight", ".libsvm", ".svm"),
}

MAX_COLUMN_COUNT = 100_000
MAX_SPARSE_COLUMN_COUNT = 2**24
MAX_CLASS_COUNT = 5000
MAX_VALUE_LENGTH = 10**6
MAX_LINE_LENGTH = 2**25
MAX_WORKBOOK_BYTES = 2**30  # uncompressed
MAX_SHEET_CELL_COUNT = 50_000_000  # in the bounding rectangle of a sheet's values

_CHOICES_BY_OPTION: dict[str, list[object]] = {
    "format": [None, *EXTENSIONS_BY_FORMAT],
    "decimal": [None, ".", ","],
    "level_case": [None, "keep", "merge"],
    "first_index": [None, 0, 1],
}


def _emit_warning(note: Message) -> None:
    warnings.warn(str(note), stacklevel=3)  # the caller of `ReadOptions.emit_note`


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a file. The fields up to `first_index` are keywords of `read_table` and options of the CLI."""

    format: str | None = None
    encoding: str | None = None
    sep: str | None = None
    header: bool | None = None
    decimal: str | None = None
    thousands: str = ""
    date_format: Sequence[str] = ()
    na: Sequence[str] = ()
    skip_rows: int | None = None  # None skips any title, and 0 does not
    skip_footer: int | None = None  # None rejects a last row that looks like totals, and 0 keeps it
    sheet: str | None = None
    level_case: str | None = None
    first_index: int | None = None
    n_jobs: int | None = None
    on_note: Callable[[Message], None] = _emit_warning

    def __post_init__(self) -> None:
        try:
            "text".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise DataFileError(t"{Option('encoding', self.encoding)} is not a known encoding.") from error
        for name, choices in _CHOICES_BY_OPTION.items():
            if getattr(self, name) not in choices:
                listed_choices = ", ".join(repr(choice) for choice in choices if choice is not None)
                raise DataFileError(t"{Option(name)} must be one of: {listed_choices}.")
        if self.thousands == self.decimal:
            raise DataFileError(t"{Option('thousands')} and {Option('decimal')} must differ.")
        if (self.skip_rows or 0) < 0 or (self.skip_footer or 0) < 0:
            raise DataFileError(t"{Option('skip_rows')} and {Option('skip_footer')} must not be negative.")
        if self.delimiter is not None and (len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n'):
            raise DataFileError(
                t"{Option('sep')} must be one ASCII character other than a quote or a line break, or the word tab."
            )

    @property
    def delimiter(self) -> str | None:
        """The character that `sep` stands for, or None if it is to be inferred."""
        return "\t" if self.sep in ("\\t", "tab") else self.sep

    @property
    def decimal_mark(self) -> str:
        """The mark that `decimal` gives or `thousands` implies, or "" if it is to be inferred."""
        return self.decimal or {".": ",", ",": "."}.get(self.thousands, "")

    def emit_note(self, template: Template) -> None:
        """Pass the message in `template`, which reports a decision of the reader, to `on_note`."""
        self.on_note(Message.from_template(template))


def infer_format(path: Path) -> str:
    """Return the format that the extension of `path` indicates, ignoring a final ".gz"."""
    extension = Path(path.name.lower().removesuffix(".gz")).suffix
    return next((name for name, extensions in EXTENSIONS_BY_FORMAT.items() if extension in extensions), "csv")


def check_column_count(file_name: str, column_count: int, limit: int = MAX_COLUMN_COUNT) -> None:
    """Reject the file `file_name` if its `column_count` exceeds `limit`."""
    if column_count > limit:
        raise DataFileError(f"{file_name} has {column_count:,} columns, and the limit is {limit:,}.")
