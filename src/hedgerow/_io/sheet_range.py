"""Rejects a workbook that would take too much memory, before it is loaded.

calamine allocates the bounding range of a sheet's values before it reports a shape. A sheet's declared dimension is no
substitute for scanning the cells, because it also counts those that are only formatted.
"""

import io
import re
import struct
import zipfile
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
from xlsxwriter.utility import xl_cell_to_rowcol, xl_col_to_name

from hedgerow._io.errors import DataFileError
from hedgerow._io.options import MAX_SHEET_CELL_COUNT, MAX_WORKBOOK_BYTES

type Cells = Iterable[tuple[int, int]]  # the row index and the column index of each non-empty cell

_SMALL_CELL_COUNT = 2**19  # a range of this size is cheap to allocate, however few values it has
_MAX_RANGE_RATIO = 4  # of a large range to the grid of its non-empty rows and columns
_XLSX_CELL = r' r="((?:{})\d+)"(?:[^>]*[^/>])?>'  # in the start tag of a non-empty cell, such as <c r="B7">
_XLS_SHEET_START = b"\x09\x08\x10\x00\x00\x06"  # the BOF record of BIFF8
# The type and size of a NUMBER, RK, LABELSST or BOOLERR record, followed by its row and its column.
_XLS_CELL = re.compile(rb"(?s)(?:\x03\x02\x0e|\x7e\x02\x0a|\xfd\x00\x0a|\x05\x02\x08)\x00(...\x00)")
_XLSB_RECORD_HEADER = re.compile(rb"([\x80-\xff]?[\x00-\x7f])([\x80-\xff]{0,3}[\x00-\x7f])")  # its type and size
_ODS_TAG = re.compile(rb'<table:(?:covered-)?table-(row|cell)\b(?=(?:[^>]*-repeated="(\d{1,9}))?)([^>]*value-type)?')


def check_workbook_size(data: bytes, file_name: str) -> None:
    """Reject the workbook `data` if a sheet's range exceeds the limit, or is large and mostly empty rows or columns."""
    for cells in _scan_sheets(data, file_name):
        rows, columns = set(), set()
        for row, column in cells:
            rows.add(row)
            columns.add(column)
        row_count = max(rows, default=0) + 1
        column_count = max(columns, default=0) + 1
        limit = min(MAX_SHEET_CELL_COUNT, max(_SMALL_CELL_COUNT, _MAX_RANGE_RATIO * len(rows) * len(columns)))
        if row_count * column_count > limit:
            raise DataFileError(
                f"A sheet of {file_name} spans {row_count:,} rows by {column_count:,} columns, and the limit for its "
                f"values is {limit:,} cells. Delete any stray cell far from the table, or save it as CSV."
            )


def _scan_sheets(data: bytes, file_name: str) -> Iterator[Cells]:
    """Yield the cells of each sheet in the workbook `data`, unless a faster check shows that its range is small."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        for sheet in data.split(_XLS_SHEET_START)[1:]:
            yield struct.iter_unpack("<HH", b"".join(_XLS_CELL.findall(sheet)))
        return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > MAX_WORKBOOK_BYTES:
            raise DataFileError(
                f"{file_name} unpacks to {size:,} bytes, and the limit is {MAX_WORKBOOK_BYTES:,}. Save it as CSV."
            )
        for member in archive.infolist():
            with archive.open(member) as stream:  # reading fails if the member exceeds its declared size
                content = stream.read(member.file_size)
            if member.filename == "content.xml":
                yield from map(_scan_ods_cells, content.split(b"<table:table ")[1:])
            elif re.fullmatch(r"xl/worksheets/[^/]+\.bin", member.filename):
                yield _scan_xlsb_cells(content)
            elif b"sheetData" in content[: 2**20] and _may_have_large_range(content):
                matches = re.finditer(_XLSX_CELL.format("[A-Z]{1,3}").encode(), content)
                yield (xl_cell_to_rowcol(match[1].decode()) for match in matches)


def _may_have_large_range(xml: bytes) -> bool:
    """Return False if the range of the XLSX sheet `xml` is small, or proportional to its size."""
    last_cell_end = xml.rfind(b"</c>") if b"</c>" in xml else xml.rfind(b":c>")
    match = re.compile(rb' r="[A-Z]*(\d+)').match(xml, max(0, xml.rfind(b' r="', 0, last_cell_end)))
    row_count = int(match[1]) if match else 1  # rows are stored in order
    letters = xl_col_to_name(min(_SMALL_CELL_COUNT + len(xml) // 8, MAX_SHEET_CELL_COUNT) // max(1, row_count))
    distant_columns = rf"[A-Z]{{{len(letters) + 1},}}|[{letters[0]}-Z][A-Z]{{{len(letters) - 1}}}"
    return pc.match_substring_regex(pa.array([xml]), _XLSX_CELL.format(distant_columns))[0].as_py()


def _scan_xlsb_cells(records: bytes) -> Cells:
    row = offset = 0
    while header := _XLSB_RECORD_HEADER.match(records, offset):
        offset = header.end()
        index = int.from_bytes(records[offset : offset + 4], "little")
        if header[1] == b"\x00":  # BrtRowHdr
            row = index
        elif b"\x02" <= header[1] <= b"\x0b":  # a value or a formula
            yield row, index
        elif header[1] == b"\x94\x01" and len(dimension := records[offset : offset + 16]) == 16:  # BrtWsDim
            _, last_row, _, last_column = struct.unpack("<4I", dimension)
            if 0 < last_row * (last_column + 1) < min(_SMALL_CELL_COUNT + len(records) // 8, MAX_SHEET_CELL_COUNT):
                return
        offset += sum((byte & 0x7F) << 7 * position for position, byte in enumerate(header[2]))


def _scan_ods_cells(xml: bytes) -> Cells:
    """Yield the non-empty cells of the table `xml`. Of a repeated row or cell, only the last repetition is yielded."""
    row = column = -1
    for match in _ODS_TAG.finditer(xml):
        repetition_count = int(match[2] or 1)
        if match[1] == b"row":
            row += repetition_count
            column = -1
        else:
            column += repetition_count
        if match[3]:
            yield row, column
