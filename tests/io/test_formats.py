"""Reading each file format, through `read_table` and the CLI."""

import csv
import datetime as dt
import gzip
import io
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import hedgerow
from tests.tree.test_references import read_reference_case

ROWS = [
    ["code", "size", "day", "paid", 2024, "label"],
    ["01000", 1.23456789012e-12, dt.date(2024, 1, 31), True, 1, 1],
    [20000, "?", dt.datetime(2024, 2, 1, 6, 30), False, "2", 0],
    ["31000", "#DIV/0!", None, None, 3, 1],
]


def write_workbook(sheets, path="workbook.xlsx"):
    """Write `sheets`, the rows of each sheet by its name, to `path`. Return `path`."""
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize(
    ("sheets", "options"),
    [
        ({"data": ROWS}, {}),
        ({"blank": [], "data": [[], [], *([None, *row] for row in ROWS), [], [None, " "]]}, {}),
        ({"data": [["Title"], [], *ROWS[:2], [], *ROWS[2:], ["Total", 1]]}, {"skip_rows": 1, "skip_footer": 1}),
        ({"notes": [["Read me"]], "data": ROWS}, {"sheet": "Data"}),
        ({"data": ROWS}, {"decimal": ",", "thousands": "."}),
    ],
)
def test_workbook_layout_variant_gives_same_table(run, sheets, options):
    X, y = hedgerow.read_table(write_workbook(sheets), "LABEL", **options)
    assert X.to_pydict() == {
        "code": ["01000", "20000", "31000"],
        "size": [1.23456789012e-12, None, None],
        "day": [dt.datetime(2024, 1, 31), dt.datetime(2024, 2, 1, 6, 30), None],
        "paid": [True, False, None],
        "2024": [1, 2, 3],
    }
    assert (y.type, y.to_pylist()) == (pa.int64(), [1, 0, 1])


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"other": [["a", "b"], [1, 2]], "data": ROWS}, "--sheet"),
        ({"data": [["a", "a", "label"], [1, 2, 3]]}, "2 columns named 'a'"),
        ({"data": [["a", "label"], *([n, n % 2] for n in range(1200)), ["soon", 1]]}, "data row 1201 is 'soon'"),
        ({"data": []}, "is empty"),
    ],
)
def test_invalid_workbook_is_numeric_with_cause(run, sheets, message):
    exit_code, _, stderr = run(f"fit {write_workbook(sheets)} --target label")
    assert exit_code == 1
    assert message in stderr


def test_number_format_options_apply_only_to_text_cells(run):
    path = write_workbook({"data": [["x"], ["1.234"], [1.234], ["2,5"], [0]]})
    assert hedgerow.read_table(path, decimal=",", thousands=".")["x"].to_pylist() == [1234, 1.234, 2.5, 0]


@pytest.mark.parametrize("name", ["credit-g", "horse-colic", "labor", "soybean", "weather-numeric"])
def test_c45_on_arff_matches_j48(run, reference, name):
    path = reference / "tables" / f"{name}.arff"
    _, y, expected = read_reference_case(reference, name, "j48_arff")
    assert run("fit --model c45 --output model --target", hedgerow.read_table(path).column_names[-1], path)[0] == 0
    assert hedgerow.load("model").get_n_leaves() == expected["leaves"]
    predicted = [row["prediction"] for row in csv.DictReader(io.StringIO(run("predict model", path)[1]))]
    assert predicted == y.cat.categories[expected["predicted"]].tolist()


ARFF = """% a comment
@RELATION\t'a b'
@attribute\t'the day'\tdate "yyyy-MM-dd HH:mm"
@attribute count integer [0,10]
@attribute "色 泽" {乌黑, 'b, c', unseen}
@attribute note string
@data
'2024-01-31 06:30',1.7,'b, c',x
% another
?,?,?,?
{0 '2024-02-01 00:00', 3 y}
"""


def test_arff_edge_cases(run):
    Path("data.arff").write_bytes(ARFF.replace("\n", "\r\n").encode())
    table = hedgerow.read_table("data.arff")
    assert table.to_pydict() == {
        "the day": [dt.datetime(2024, 1, 31, 6, 30), None, dt.datetime(2024, 2, 1)],
        "count": [1.7, None, 0],
        "色 泽": ["b, c", None, "乌黑"],
        "note": ["x", None, "y"],
    }
    assert table[2].chunk(0).dictionary.to_pylist() == ["乌黑", "b, c", "unseen"]
    Path("data.arff").write_text(ARFF + "?,1,100%,x\n", "utf-8")
    with pytest.raises(ValueError, match="line 12"):
        hedgerow.read_table("data.arff")


@pytest.mark.parametrize("zero_based", [True, False])
def test_svmlight_columns_stay_aligned_without_first_or_last_feature(run, zero_based):
    X = sparse.random_array((80, 6), density=0.5, rng=0).toarray().round(3)
    y = (X[:, 1] + X[:, 2] > X[:, 3]) * 2 - 1
    X_inner = X * [0, 1, 1, 1, 1, 0]
    for name, rows in {"all.svm": X, "fewer.svm": X_inner, "more.svm": np.column_stack([X, y])}.items():
        dump_svmlight_file(rows, y, name, zero_based=zero_based)
    Path("all.svm.gz").write_bytes(gzip.compress(Path("all.svm").read_bytes()))
    run("fit all.svm.gz --model logistic --output model")
    expected = hedgerow.LogisticRegression().fit(X, y)
    np.testing.assert_allclose(hedgerow.load("model").coef_, expected.coef_, atol=1e-4)
    assert run("predict model fewer.svm")[1].split()[1:] == expected.predict(X_inner).astype(str).tolist()
    assert "80 row(s) have a feature that the model has not seen" in run("predict model more.svm")[2]
    metrics = json.loads(run("evaluate model all.svm --json")[1])["metrics"]
    assert metrics["accuracy"] == pytest.approx(expected.score(X, y))
    hedgerow.save(expected, "python_model")
    assert "--first-index" in run("predict python_model all.svm")[2]


FIELDS = st.text(" ab,;\"'\n\r\té", max_size=6).map(lambda text: f"<{text}>")


@given(
    st.lists(st.tuples(FIELDS, FIELDS), min_size=1, max_size=20),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 40),
)
def test_quoted_fields_round_trip_at_any_block_size(tmp_path_factory, rows, delimiter, line_ending, block_size):
    path = tmp_path_factory.getbasetemp() / "blocks.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator=line_ending, quoting=csv.QUOTE_ALL)
        writer.writerows([("x", "y"), *rows])
    with pytest.MonkeyPatch.context() as patch:
        for name in ("delimited._MIN_BLOCK_SIZE", "delimited._BLOCK_SIZE_PER_COLUMN", "block_reader._CHUNK_SIZE"):
            patch.setattr(f"hedgerow._io.{name}", block_size)
        assert list(zip(*hedgerow.read_table(path).to_pydict().values(), strict=True)) == rows


def test_levels_that_differ_in_case_require_level_case(run):
    Path("data.csv").write_text("town,y\nparis,1\nParis,1\nParis,1\nRome,0\n")
    with pytest.raises(ValueError, match=r"'Paris' and 'paris'.*Use level_case='merge'"):
        hedgerow.read_table("data.csv")
    X, y = hedgerow.read_table("data.csv", "y", level_case="merge")
    assert X["town"].to_pylist() == ["Paris", "Paris", "Paris", "Rome"]
    assert len(set(hedgerow.read_table("data.csv", level_case="keep")["town"].to_pylist())) == 3
    Path("new.csv").write_text("other,TOWN\n1, ROME\n")
    assert hedgerow.read_table("new.csv", like=hedgerow.ID3Classifier().fit(X, y)).to_pydict() == {"town": ["Rome"]}


@pytest.mark.parametrize("extension", ["xls", "xlsb", "ods"])
def test_other_workbook_formats(extension):
    """The files were written by xlwt, pyxlsbwriter and odfpy."""
    assert hedgerow.read_table(Path(__file__).parent / "workbooks" / f"table.{extension}").to_pydict() == {
        "code": ["01000", "20000", "31000"],
        "size": [1.23456789012e-12, None, 7],
        "day": [dt.datetime(2024, 1, 31), dt.datetime(2024, 2, 1, 6, 30), None],
        "paid": [True, False, None],
        "town": ["北京", "Perú", "Rome"],
    }


@pytest.mark.parametrize(
    ("text", "date_format", "expected"),
    [
        ("31/01/2024 10:00:01.25", "%d/%m/%Y %H:%M:%S.%f", "2024-01-31T10:00:01.25"),
        ("31.01.2024 10:00:01.123456789", "%d.%m.%Y %H:%M:%S.%f", "2024-01-31T10:00:01.123456"),
        ("10:00:01:005 31.01.1960", "%H:%M:%S:%f %d.%m.%Y", "1960-01-31T10:00:01.005"),
        ("31/01/2024 10:00:01,5+02:00", "%d/%m/%Y %H:%M:%S,%f%z", "2024-01-31T08:00:01.5Z"),
        ("31/01/2024 10:00 -0100", "%d/%m/%Y %H:%M %z", "2024-01-31T11:00Z"),
    ],
)
def test_date_format_with_fractional_seconds_or_time_zone(run, text, date_format, expected):
    Path("data.csv").write_text(f"when;day\n{text};2024/1/2\n;2024/1/3\n")
    table = hedgerow.read_table("data.csv", date_format=[date_format, "%Y/%m/%d"])
    assert table["when"].to_pylist() == [dt.datetime.fromisoformat(expected), None]
    assert table["day"].to_pylist() == [dt.datetime(2024, 1, 2), dt.datetime(2024, 1, 3)]


@pytest.mark.parametrize(
    ("date_format", "message"),
    [("%d/%m/%Y", "row 2 is '31/02/2024'"), ("%Q", "unknown or repeated code"), ("%d %d", "unknown or repeated code")],
)
def test_invalid_date_or_date_format_is_numeric(run, date_format, message):
    Path("data.csv").write_text("day\n31/01/2024\n31/02/2024\n")
    with pytest.raises(ValueError, match=message):
        hedgerow.read_table("data.csv", date_format=date_format)


def test_typed_values_match_text_levels_by_value(run):
    levels = {"size": ["1.0", "2.50", "3.1", "3.10"], "day": [f"2024-01-0{n}" for n in range(1, 5)]}
    model = hedgerow.ID3Classifier().fit(pa.table(levels), range(4))
    typed = {"size": [1.0, 2.5, 3.1, 4.0], "day": [dt.datetime(2024, 1, n) for n in range(1, 5)]}
    pq.write_table(pa.table(typed), "data.parquet")
    for path in ("data.parquet", write_workbook({"data": [list(typed), *zip(*typed.values(), strict=True)]})):
        assert hedgerow.read_table(path, like=model).to_pydict() == levels | {"size": ["1.0", "2.50", "3.1", "4"]}
    Path("data.csv").write_text("size,day\n2.5,2024-01-01 00:00:00\n")
    assert hedgerow.read_table("data.csv", like=model).to_pydict() == {"size": ["2.5"], "day": ["2024-01-01"]}
    pq.write_table(pa.table({"size": [[1]], "day": [None]}), "data.parquet")
    with pytest.raises(ValueError, match="'size' holds list"):
        hedgerow.read_table("data.parquet", like=model)


def test_parquet_with_decimals_and_string_views(run):
    views = pa.array(["a", "b"] * 10, pa.string_view())
    pq.write_table(pa.table({"rate": [Decimal("0.35"), Decimal("0.57")] * 10, "x": views, "y": views}), "data.parquet")
    assert run("fit data.parquet --target y --model cart --categorical rate --output model")[0] == 0
    Path("data.csv").write_text("rate,x\n" + "0.35,a\n0.57,b\n" * 10)
    for path in ("data.parquet", "data.csv"):
        assert run("predict model", path) == (0, "prediction\n" + "a\nb\n" * 10, "")


def test_fractions_outside_inference_sample_are_kept(tmp_path):
    values = [*range(1500), 0.25, 1e-3, *range(1500)]
    path = tmp_path / "long.csv"
    path.write_text("size,other\n" + "".join(f"{value},a\n" for value in values))
    assert hedgerow.read_table(path)["size"].to_pylist() == values


@pytest.mark.parametrize(
    ("template", "row_count", "is_numeric"),
    [("{}.5 mm", 11, True), ("{}.5kg", 11, True), ("{} °C", 11, True), ("{} months", 3, False), ("{}A", 30, False)],
)
def test_quantities_with_unit_are_numbers(tmp_path, template, row_count, is_numeric):
    values = [template.format(number) for number in range(row_count)]
    path = tmp_path / "units.csv"
    path.write_text("\n".join(["size", *values]), "utf-8")
    if is_numeric:
        fraction = 0.5 if ".5" in template else 0
        assert hedgerow.read_table(path)["size"].to_pylist() == [number + fraction for number in range(row_count)]
    categorical = ["size"] if is_numeric else []
    assert hedgerow.read_table(path, categorical=categorical)["size"].to_pylist() == values
