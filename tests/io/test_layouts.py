"""Headers, titles, delimiters, quoting and encodings, with no options."""

import datetime as dt
import re
import struct
import warnings
import zipfile
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter
from openpyxl.chart import BarChart

import hedgerow
from tests.conftest import get_data_directory
from tests.io.test_formats import write_workbook

pytestmark = pytest.mark.usefixtures("run")  # for its temporary working directory

CLEAN = "size,kind,count\n1.5,oak,3\n10.25,red elm,4\n2.75,oak,9\n"
EXPECTED = {"size": [1.5, 10.25, 2.75], "kind": ["oak", "red elm", "oak"], "count": [3, 4, 9]}


def read_file(data, name="data.csv", **options):
    """Write `data`, if any, to the file `name`. Return its columns as lists, and the text of the reader's notes."""
    if data is not None:
        Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        return hedgerow.read_table(name, **options).to_pydict(), " ".join(str(note.message) for note in notes)


@pytest.mark.parametrize(
    "data",
    [
        "Trees\n" + CLEAN,
        "Trees, 2024\n\n" + CLEAN,
        "Trees,,\n,,\n" + CLEAN,
        "# Exported: 2024-01-31\n# Source: survey, north, west\n" + CLEAN,
        "Site,North\nDate,2024-01-31\n" + CLEAN,
        "Site,North,\nDate,2024-01-31,\n,,\n" + CLEAN,
        "Measured,,Counted\n" + CLEAN,
        CLEAN.replace("count\n", "count\ncm,,-\n"),
        CLEAN + "\x1a",
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace("2.75", "\ufeffsize,kind,count\n2.75"),
        CLEAN.replace("count\n", "count\n---,---,---\n").replace(",", " | "),
        "# size kind count\n1.5 oak 3\n10.25 'red elm' 4\n2.75 'oak' 9\n".replace(" ", "  ").replace("d  e", "d e"),
        "sep=:\n" + CLEAN.replace(",", ":"),
        "Trees, 2024\n" + CLEAN.replace(",", ";").replace(".", ","),
        "\ufeffsep=;\r\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("count", "count,"),
        re.sub(r"(\d)\n", r"\1,\n", CLEAN),
        '"size","kind","count"\n"7",1.5,"oak",3\n"3",10.25,"red elm",4\n"1",2.75,"oak",9\n',
        '"size" "kind" "count"\n"1" 1.5 "oak" 3\n"2" 10.25 "red elm" 4\n"3" 2.75 "oak" 9\n',
        "Trees\n,size,kind,count\n0,1.5,oak,3\n1,10.25,red elm,4\n2,2.75,oak,9\n",
        ' size  kind      count\n 1.50  oak           3 \n10.25  "red elm"     4\n 2.75  oak\t9\n',
        "size kind count\n1.5 oak 3\n10.25 'red elm' 4\n2.75 'oak' 9\n",
        "'size','kind','count'\n1.5,'oak','3'\n10.25, 'red elm',4\n2.75,oak,9\n",
        *(CLEAN.encode(encoding) for encoding in ("utf-16", "utf-32", "utf-8-sig")),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
    ],
)
def test_saved_variant_gives_clean_table(data):
    assert read_file(data)[0] == EXPECTED


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ('n, x\n1, "North, upper"\n2, "South"\n', ["North, upper", "South"]),
        ('n,x\n1,"pipe 5\\" long"\n2,"5\\""\n3,"a\\\\"\n', ['pipe 5" long', '5"', "a\\"]),
        ('n,x\n1,"C:\\dir\\"\n2,"b"\n', ["C:\\dir\\", "b"]),
        ("n,x\n1,North\\, upper\n2,South\n3,East\n", ["North, upper", "South", "East"]),
        ('n\tx\n1\t"Soon" was all\n2\t"quoted"\n', ['"Soon" was all', "quoted"]),
        ('n\tx\n1\t"opens\n2\tcloses"\n', ['"opens', 'closes"']),
        ('n\tx\n1\t"two\nlines"\n2\tb\n', ["two\nlines", "b"]),
        ('n\tx\n1\t"a\tb"\n2\t"c\td"\n', ["a\tb", "c\td"]),
        ("n,x\n1,'tis\n2,boys'\n", ["'tis", "boys'"]),
        ("n,x\n1,'a, b'\n2,'it\\'s'\n3,'O'Brien'\n", ["a, b", "it's", "O'Brien"]),
        ("x\nNew York\nSan Jose\n", ["New York", "San Jose"]),
        ("x\na;b\nc\nd;e\n", ["a;b", "c", "d;e"]),
        ("x\n612,4\n455\n", [612.4, 455]),
        ("x\n13 Jan 2024\n14 Jan 2024\n", [dt.datetime(2024, 1, 13), dt.datetime(2024, 1, 14)]),
        ("Title,Trees\nSource,Survey\nx,n\na,1\nb,2\nc,3\n", ["a", "b", "c"]),
        ("Site,North\nYear,2024\nx,n\na,1\nb,2\na,3\n", ["a", "b", "a"]),
        ("Site,North\nx,n\n1.5,1\n2.5,2\n3.5,4\n", [1.5, 2.5, 3.5]),
        ("x,n\n1,2\n\nx,n\n3,4\n5,6\n7,8\n9,1\n", [1, 3, 5, 7, 9]),
        ("x,y\na,b\nc,d\nx,y\ne,f\n", ["a", "c", "e"]),
        ("x,y\na,b\nx,y\nx,d\ne,f\ng,h\n", ["a", "x", "x", "e", "g"]),
        ('n m x\n1 2 "a\nb"\n3 4 c\n', ["a\nb", "c"]),
        ('"x"\t"n"\n"a\t\nb"\t1\n', ["a\t\nb"]),
        ("Site,North\nYear,2024\n\nx,n\na,1\nb,2\nc,3\n", ["a", "b", "c"]),
    ],
)
def test_quotes_and_single_columns(data, expected):
    assert read_file(data)[0]["x"] == expected


@pytest.mark.parametrize(
    "data",
    [
        "5.1,3.5,setosa\n4.9,3.0,setosa\n7.0,3.2,versicolor\n",
        "39, State-gov, 77516, <=50K\n50, Private, 83311, <=50K\n38, ?, 215646, >50K\n",
        "1,?,?,2\n5,3,8,1\n7,2,6,1\n",
        "p,x,s,n\ne,x,s,y\np,b,y,n\n",
        "1,5;2,5\n3,5;1\n7;4,25\n",
        "2024-01-31,$5\n2024-02-01,$7\n2024-02-02,$6\n",
        '18.0   8   307.0\t"chevrolet malibu"\n15.0   8   350.0\t"buick"\n18.0   6   318.0\t"ford torino"\n',
        "1.5\n2.5\n0.5\n",
    ],
)
def test_file_without_header_keeps_first_row(data):
    columns, notes = read_file(data)
    assert list(columns) == [f"column_{number}" for number in range(1, len(columns) + 1)]
    assert len(columns["column_1"]) == 3
    assert not isinstance(columns["column_1"][0], str) or columns["column_1"][0] == "p"
    assert "no header" in notes


@pytest.mark.parametrize(
    "header", ["0,1,2", "country,2019,2020", "country,2024,2020", "name,900.5,901.25", "name,2024-01-31,2024-02-29"]
)
def test_numeric_names_are_header(header):
    rows = [f"{index if header == '0,1,2' else f'c{index}x'},{index}.5,{7 - index}" for index in range(6)]
    columns, notes = read_file("\n".join([header, *rows]))
    assert (list(columns), notes) == (header.split(","), "")


def test_first_row_of_numbers_is_data_or_gets_note():
    assert read_file("10,20,30\n11,25,31\n12,22,38\n")[0]["column_1"] == [10, 11, 12]
    assert read_file("1,,,\n2,3,4,5\n6,7,8,9\n3,1,2,2\n")[0]["column_1"] == [1, 2, 6, 3]
    assert list(read_file("name,10,20,30\nA,1,2,3\nB,4,5,6\n")[0]) == ["name", "10", "20", "30"]
    assert "a header of numbers" in read_file("1,2,3\n4,9,6\n7,8,1\n")[1]


def test_only_number_of_first_row_may_be_outlier():
    rows = "".join(f"name{'abcdefgh'[index]},{index + 10}\n" for index in range(8))
    columns, notes = read_file("Ann,95000\n" + rows)
    assert (columns["column_2"][0], "no header" in notes) == (95000, True)
    columns, notes = read_file("country,2020\n" + rows)
    assert (list(columns), "a header of numbers" in notes) == (["country", "2020"], True)


def test_word_in_first_data_row_is_not_header():
    with pytest.raises(ValueError, match="data row 1 is 'unknown'"):
        read_file("name,size\nAnn,unknown\n" + "".join(f"name{index}x,{index}.5\n" for index in range(20)))


def test_repeated_header_gives_one_note():
    assert read_file("x,y\na,b\nx,y\nc,d\nx,y\ne,f\n", header=True)[1].count("repeats its header") == 1
    assert read_file(None, header=True, skip_rows=0) == ({"x": list("axcxe"), "y": list("bydyf")}, "")


def test_spaces_separate_date_time_and_number():
    columns, _ = read_file("day time x\n2024-01-13 10:00 1.5\n2024-01-14 11:00 2.5\n")
    assert (columns["time"], columns["x"]) == ([dt.time(10), dt.time(11)], [1.5, 2.5])


def test_options_overrule_layout(run):
    assert read_file("4,7\n5,9\n6,8\n", header=True) == ({"4": [5, 6], "7": [9, 8]}, "")
    assert read_file("a,b\nc,d\n", header=False) == ({"column_1": ["a", "c"], "column_2": ["b", "d"]}, "")
    assert "It has 'a', 'b'" in run("fit data.csv --target z --header")[2]
    assert "It has 'column_1'" in run("fit data.csv --target z --no-header")[2]
    with pytest.raises(ValueError, match="Line 2"):
        read_file("Trees\n" + CLEAN, skip_rows=0)


@pytest.mark.parametrize(
    "data", ["a,b,c\n1,2\n3,4\n", "a,b,c\nx,y\nz,w\n", "a,b\n612,4,55\n780,25,71\n455,5,38\n9,5,1\n", "a,b\n1,2\n3\n"]
)
def test_wrong_field_count_is_rejected(data):
    with pytest.raises(ValueError, match=r"field\(s\), but the header has"):
        read_file(data)


def test_model_of_headerless_file_matches_columns_by_position(run):
    Path("data.csv").write_text("a,1.5,7\nb,9.5,7\n" * 5)
    assert run("fit data.csv --target column_1 --model cart --output model")[0] == 0
    for text in ("b,9.5,7\n", "9.5,7\n", "column_3,column_2\n7,9.5\n"):
        Path("new.csv").write_text(text)
        assert run("predict model new.csv") == (0, "prediction\nb\n", "")
    Path("new.csv").write_text("1,2.5,9.5,7\n")
    assert "needs 2 or 3" in run("predict model new.csv")[2]


def test_format_is_recognized_without_extension():
    Path("heart_scale").write_text("# comment\n-1\n+1 1:0.5 3:-1\n-1 2:0.25\n")
    X, y = hedgerow.read_table("heart_scale", "target")
    assert (X.toarray().tolist(), y.to_pylist()) == ([[0, 0, 0], [0.5, 0, -1], [0, 0.25, 0]], [-1, 1, -1])
    arff = "% comment\n@relation r\n@attribute a numeric\n@attribute b {x y}\n@data\n1.5 x % note\n2,\ty,\n,y\n"
    assert read_file(arff, "data.txt")[0] == {"a": [1.5, 2, None], "b": ["x", "y", "y"]}


def test_workbook_times_durations_and_errors():
    rows = [[dt.timedelta(hours=30), dt.time(18), "#N/A"], [dt.timedelta(minutes=45), dt.time(6, 30), 2.5]]
    write_workbook({"data": [["took", "at", "size"], *rows]}, "source.xlsx")
    with zipfile.ZipFile("source.xlsx") as source, zipfile.ZipFile("data.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"#N/A", b"#SPILL!"))
    assert read_file(None, "data.xlsx")[0] == {
        "took": [dt.timedelta(hours=30), dt.timedelta(minutes=45)],
        "at": [dt.time(18), dt.time(6, 30)],
        "size": [None, 2.5],
    }


@pytest.mark.parametrize(
    ("number_format", "expected"),
    [
        ("General", 45322),
        *((name, dt.datetime(2024, 1, 31)) for name in (14, 31, 57, "mmm-yy", "[$-F800]dddd, mmmm dd")),
    ],
)
def test_serial_number_is_date_if_its_cell_format_is(number_format, expected):
    with xlsxwriter.Workbook("data.xlsx") as workbook:
        workbook.add_worksheet().write_column(0, 0, ["x", 45322], workbook.add_format({"num_format": number_format}))
    assert read_file(None, "data.xlsx")[0] == {"x": [expected]}


def test_workbook_skips_charts_notes_and_titles():
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    workbook.create_chartsheet("chart", 0).add_chart(BarChart())
    sheet = workbook.create_sheet("data")
    for row in [["Trees"], ["Year", 2024], [], list(EXPECTED), *zip(*EXPECTED.values(), strict=True)]:
        sheet.append(row)
    workbook.save("data.xlsx")
    columns, notes = read_file(None, "data.xlsx")
    assert columns == EXPECTED
    assert "Reading sheet 'data'" in notes


def test_xlsb_with_chart_sheet():
    def encode_text(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    payload = struct.pack("<II", 0, 2) + encode_text("rId9") + encode_text("chart")
    sheet_list_start = b"\x8f\x01\x00"
    relationship = (
        b'<Relationship Id="rId9" Target="chartsheets/sheet1.bin" '
        b'Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/chartsheet"/></Relationships>'
    )
    path = Path(__file__).parent / "workbooks" / "table.xlsb"
    with zipfile.ZipFile(path) as source, zipfile.ZipFile("data.xlsb", "w") as target:
        target.writestr("xl/chartsheets/sheet1.bin", b"\x81\x01\x00\x82\x01\x00")
        for name in source.namelist():
            data = source.read(name)
            if name == "xl/workbook.bin":
                data = data.replace(sheet_list_start, sheet_list_start + b"\x9c\x01" + bytes([len(payload)]) + payload)
            elif name == "xl/_rels/workbook.bin.rels":
                data = data.replace(b"</Relationships>", relationship)
            target.writestr(name, data)
    assert hedgerow.read_table("data.xlsb").equals(hedgerow.read_table(path))


@pytest.mark.parametrize(("reference", "is_rejected"), [("Z500", False), ("AV1000000", True), ("XFD3000", True)])
def test_stray_cell_is_skipped_or_rejected(reference, is_rejected):
    workbook = openpyxl.Workbook()
    for row in [list(EXPECTED), *zip(*EXPECTED.values(), strict=True)]:
        workbook.active.append(row)
    workbook.active[reference] = "stray"
    workbook.save("data.xlsx")
    if is_rejected:
        with pytest.raises(ValueError, match="stray cell"):
            hedgerow.read_table("data.xlsx")
    else:
        assert read_file(None, "data.xlsx")[0] == EXPECTED


def write_stray_cell(extension, row, column):
    """Write a copy of the reference workbook with a number at the indices `row` and `column`. Return its path."""
    source_path = Path(__file__).parent / "workbooks" / f"table.{extension}"
    path = Path(f"stray.{extension}")
    if extension == "xls":  # moves a cell, as the container has fixed offsets
        position = b"\x7e\x02\x0a\x00" + struct.pack("<HH", row, column)
        path.write_bytes(re.sub(rb"(?s)\x7e\x02\x0a\x00....", lambda _: position, source_path.read_bytes(), count=1))
        return path
    ods_rows = (
        f'<table:table-row table:number-rows-repeated="{row - 4}"><table:table-cell/></table:table-row>'
        f'<table:table-row><table:table-cell table:number-columns-repeated="{column}"/>'
        '<table:table-cell office:value-type="float" office:value="1"/></table:table-row></table:table>'
    )
    xlsb_rows = b"\x00\x19" + struct.pack("<I21x", row) + b"\x05\x10" + struct.pack("<IId", column, 0, 1)
    dimension = b"\x94\x01\x10" + struct.pack("<4I", 0, row, 0, column)
    with zipfile.ZipFile(source_path) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            data = source.read(name).replace(b"</table:table>", ods_rows.encode())
            if name.endswith("sheet1.bin"):
                data = re.sub(rb"(?s)\x94\x01\x10.{16}", lambda _: dimension, data)
                data = data.replace(b"\x92\x01\x00", xlsb_rows + b"\x92\x01\x00")
            target.writestr(name, data)
    return path


@pytest.mark.parametrize("extension", ["xls", "xlsb", "ods"])
def test_stray_cell_in_other_workbook_formats(extension):
    assert read_file(None, write_stray_cell(extension, 500, 25))[0]["town"] == ["北京", "Perú", "Rome"]
    with pytest.raises(ValueError, match="spans 65,001 rows by 251 columns"):
        hedgerow.read_table(write_stray_cell(extension, 65_000, 250))


def test_xls_with_code_page():
    path = get_data_directory("cases") / "files" / "codepage-1252.xls"
    assert hedgerow.read_table(path).to_pydict() == {"len": [1.5, 2.5], "kind": ["oak", "elm"]}
