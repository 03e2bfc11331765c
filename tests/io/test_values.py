"""Numbers, dates and times in the forms that people save, and a model's memory of those forms."""

import datetime as dt
import re
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hedgerow
from hedgerow._io.date_parser import parse_dates
from hedgerow._io.formats import ColumnFormat
from hedgerow._io.number_parser import NumberParser
from hedgerow._io.options import ReadOptions
from hedgerow._io.type_inference import ColumnParser
from hedgerow._serialization.origin import check_origin
from hedgerow._table.column_spec import ColumnSpec
from tests.io.test_formats import write_workbook

pytestmark = pytest.mark.usefixtures("run")  # for its temporary working directory


def write_column(cells, delimiter=",", path="data.csv"):
    """Write `cells` as the column x, beside an integer column y. Return `path`."""
    rows = [f'"{cell}"{delimiter}{index % 2}' for index, cell in enumerate(cells)]
    Path(path).write_text("\n".join([f"x{delimiter}y", *rows]), "utf-8")
    return path


def read_column(cells, delimiter=",", **options):
    return hedgerow.read_table(write_column(cells, delimiter), **options)["x"].to_pylist()


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["$4.50", "-$12.00", "$-0.25", "($3.00)", "$ -", "7", ""], ",", [4.5, -12, -0.25, -3, 0, 7, None]),
        (["$37,483.00", "$1,000,000.50"], ",", [37483, 1000000.5]),
        (["(1,200.50)", "300.25", "12.50-"], ",", [-1200.5, 300.25, -12.5]),
        (["20.92%", "-5 %", "0", "n/a"], ",", [0.2092, -0.05, 0, None]),
        (["1,708,917", "12", "12,34,567"], "\t", [1708917, 12, 1234567]),
        (["822", "1,096"], ",", [822, 1096]),
        (["822", "1.096"], ",", [822, 1.096]),
        (["822", "1.096"], "\t", [822, 1.096]),
        (["0.125", "1.096"], ";", [0.125, 1.096]),
        (["1 098,48", "1\N{NARROW NO-BREAK SPACE}000", "7,5"], ";", [1098.48, 1000, 7.5]),
        (["1.234,5 €", "1.096 €"], ";", [1234.5, 1096]),
        (["612,4", "455", "1,5e3", ",5"], ",", [612.4, 455, 1500, 0.5]),
        (["1'234.50", "12"], ";", [1234.5, 12]),
        (["USD 823.86", "USD 5"], ",", [823.86, 5]),
        (["R$ 823.86", "R$ 1"], ",", [823.86, 1]),
        (["Rs.12", "Rs. 1,500"], ",", [12, 1500]),
        (["13,- €", "1.200,-- €", "2,50 €", "\N{EM DASH}", "#WERT!"], ";", [13, 1200, 2.5, None, None]),
        (["\N{EN DASH}1.5", "2.5", "-nan"], ",", [-1.5, 2.5, None]),
        (["82.5 m²", "90 m²"], ",", [82.5, 90]),
        (["820 sq ft", "900 sq ft"], ",", [820, 900]),
        ([f"{count} l/100km" for count in range(12)], ",", list(range(12))),
        (["824元", "90元"], ",", [824, 90]),
        (["824kg", "90 kg", "7 kg"], ",", [824, 90, 7]),
        ([f"{count} year{'s' * (count != 1)}" for count in range(12)], ",", list(range(12))),
        (["\N{MINUS SIGN}1.5", "\N{FULLWIDTH DIGIT TWO}", " -inf"], ",", [-1.5, 2, -np.inf]),
    ],
)
def test_formatted_numbers_are_read(cells, delimiter, expected):
    assert read_column(cells, delimiter) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["0"] * 20 + ["1", "2", "3+"],
        ["<1", "1", "2", "3", "4", "5", "6 or more"] * 2,
        ["36 months", "60 months"] * 5,
        [f"{number}A" for number in range(30)],
        [f"{number}th" for number in range(4, 20)],
        [f"{number}-Jan" for number in range(1, 30)],
        [f"{number}-door" for number in range(1, 30)],
        [f"SKU {number}" for number in range(30)],
        [f"{number} {street}" for number, street in enumerate(["Oak", "Elm", "Main", "High"] * 5)],
        [f"10.0.0.{number}" for number in range(30)],
        [f"{month}-{day:02}" for month in ("Jan", "Feb", "Mar") for day in range(1, 29)],
        [f"Set-{number}" for number in range(20, 50)],
        ["2009-10", "2010-11", "2011-12"],
        [str(10**18 + number) for number in range(30)],
        [str(10**17 + number) for number in range(30)],
        [str(-(7**number) % 10**19 + 10**19) for number in range(30)],
    ],
)
def test_codes_and_short_scales_stay_levels(cells):
    assert read_column(cells) == cells


def test_other_column_decides_the_decimal_mark():
    Path("data.csv").write_text("x;y\n822;1,5\n1.096;2\n")
    assert hedgerow.read_table("data.csv")["x"].to_pylist() == [822, 1096]
    Path("data.csv").write_text("x;y\n822;1.5\n1.096;2\n")
    assert hedgerow.read_table("data.csv")["x"].to_pylist() == [822, 1.096]


@pytest.mark.parametrize(
    ("cells", "delimiter", "message"),
    [
        (["822", "959", "1.096"], ";", "row 3 is '1.096'.* decimal='.' or decimal=','"),
        (["822", "1,096"], "\t", "row 2 is '1,096'.* decimal="),
        (["1,5", "2,5", "3.5"], ";", "row 3 is '3.5'"),
        (["$5", "€6"], ",", "the unit '€', but another row has the unit '\\$'"),
        (["5%", "0.06"], ",", "no unit, but another row has the unit '%'"),
        (["500", *(f"{number}.5K" for number in range(12))], ",", "no unit, but another row has the unit 'K'"),
        ([*(f"{number} bhp" for number in range(20)), "bhp"], ",", "row 21 is 'bhp'"),
        (["01/01/2024", "01/02/2024"], ",", "row 2 is '01/02/2024'.* day first and the month first. Give date_format"),
        (["24/01/13", "24/01/20"], ",", "day first and a two-digit year first"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], ",", "row 3 is '01/15/2024'"),
        (["28 Feb 2023", "29 Feb 2023"], ",", "row 2 is '29 Feb 2023'"),
        (["2024-01-13 09:05 CST"], ",", "date_format"),
        (["2024-01-13 09:05Z", "2024-01-13 09:05"], ",", "row 2"),
    ],
)
def test_ambiguous_or_inconsistent_column_is_rejected(cells, delimiter, message):
    with pytest.raises(ValueError, match=message):
        read_column(cells, delimiter)


def test_options_overrule_inference():
    assert read_column(["822", "1.096"], ";", decimal=".") == [822, 1.096]
    assert read_column(["822", "1.096"], thousands=".") == [822, 1096]
    assert read_column(["822", "1,096"], decimal=",") == [822, 1.096]
    assert read_column(["$5", "$6"], categorical="x") == ["$5", "$6"]
    assert read_column(["01/02/2024"], date_format="%m/%d/%Y") == [dt.datetime(2024, 1, 2)]
    assert read_column(["2024 045"], date_format="%Y %j") == [dt.datetime(2024, 2, 14)]
    assert read_column(["1700000000"], date_format="%s") == [dt.datetime(2023, 11, 14, 22, 13, 20)]
    with pytest.raises(ValueError, match="the day first are expected"):
        read_column(["12/31/2024"], date_format="%d/%m/%Y")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *((cell, "2024-01-13") for cell in ["13.01.2024", "1/13/2024", "13-01-24", "2024/1/13", "2024年01月13日"]),
        *((cell, "2024-01-13") for cell in ["Saturday, January 13, 2024", "13Jan2024", "13-Jan-24", "Jan 13th, 2024"]),
        *((cell, "2024-01-13") for cell in ["13. Januar 2024", "13 de enero de 2024", "2024-Jan-13", "2024. 1. 13."]),
        *((cell, "2024-03-01") for cell in ["2024-03", "03/2024", "Mar 2024", "2024年3月", "2024M03"]),
        *((cell, "2024-04-01") for cell in ["2024-Q2", "2024Q2", "Q2 2024"]),
        ("2024/1/13 下午 03:05:00", "2024-01-13T15:05"),
        ("2024年1月13日 星期六 上午12:05", "2024-01-13T00:05"),
        ("20240113T101500", "2024-01-13T10:15"),
        ("2024-01-13 10:00:00 +0100 CET", "2024-01-13T10:00+01:00"),
        ("Sat Jan 13 2024 10:00:00 GMT+0100 (Central European Standard Time)", "2024-01-13T10:00+01:00"),
        ("1/13/2024 12:05 AM", "2024-01-13T00:05"),
        ("13/01/2024 9:05:07.25\N{NARROW NO-BREAK SPACE}pm", "2024-01-13T21:05:07.25"),
        ("2024-01-13 09:05:00 UTC", "2024-01-13T09:05Z"),
        ("2024-01-13 09:05:00 EST", "2024-01-13T09:05-05:00"),
        ("2024-07-13 09:05:00 Europe/Paris", "2024-07-13T09:05+02:00"),
        ("Sat, 13 Jan 2024 09:05:00 -0330", "2024-01-13T09:05-03:30"),
        ("Sat Jan 13 09:05:00 +0000 2024", "2024-01-13T09:05Z"),
    ],
)
def test_date_layouts_are_read(cell, expected):
    assert read_column([cell, ""]) == [dt.datetime.fromisoformat(expected), None]


@pytest.mark.parametrize("years", [[2024], range(2005, 2025), [1999, 2024]])
def test_month_names_with_two_digit_years_are_read(years):
    dates = [dt.datetime(year, month, 1) for year in years for month in range(1, 13)]
    assert read_column([f"{date:%b-%y}" for date in dates]) == dates


@pytest.mark.parametrize("cells", [["2024-Q1", "2024-Q2"], ["Jan 2024", "Feb 2024"], ["09:00", "18:00"]])
def test_target_keeps_its_labels(cells):
    assert hedgerow.read_table(write_column(cells), "x")[1].to_pylist() == cells


def test_times_and_durations_are_read():
    assert read_column(["18.00.00", "09.05.30"]) == [dt.time(18), dt.time(9, 5, 30)]
    assert read_column(["12:30 AM", "6:00 PM"]) == [dt.time(0, 30), dt.time(18)]
    assert read_column(["30:00:00", "0:45:00"]) == [dt.timedelta(hours=30), dt.timedelta(minutes=45)]
    assert read_column(["1 days 06:00:00", "-1 days +23:00:00"]) == [dt.timedelta(hours=30), dt.timedelta(hours=-1)]


@settings(max_examples=30)
@given(
    st.lists(st.datetimes(dt.datetime(1969, 1, 1), dt.datetime(2068, 1, 1)), min_size=1, max_size=5),
    st.integers(-720, 840),
    st.sampled_from(["%d/%m/%y %H:%M:%S.%f%z", "%A %B %d %Y %I:%M %p %z", "%Y%m%d%H%M%S", "%j of %Y", "%b-%y"]),
)
def test_date_formats_match_python_strptime(dates, offset_minutes, date_format):
    zone = dt.timezone(dt.timedelta(minutes=offset_minutes))
    texts = [date.replace(tzinfo=zone).strftime(date_format) for date in dates]
    actual, _ = parse_dates(pa.array(texts), [date_format], ColumnFormat())
    assert actual.to_pylist() == [dt.datetime.strptime(text, date_format) for text in texts]


@settings(max_examples=30)
@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from(["{}", "${}", "{} €", "CHF {}"]),
)
def test_formatted_amounts_round_trip(tmp_path_factory, cents, marks, template):
    cells = [template.format(f"{value / 100:,.2f}".translate(str.maketrans(",.", marks))) for value in cents]
    path = write_column(cells, ";", tmp_path_factory.getbasetemp() / "amounts.csv")
    assert hedgerow.read_table(path)["x"].to_pylist() == [value / 100 for value in cents]


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("cell", ["", "NA", "0.25", "1e3", "007", "+5", "5.", " 3", "inf", "9" * 17, "0x1F", "true"])
def test_fast_paths_match_general_path(monkeypatch, cell, is_wide):
    """A numeric `na` marker disables the fast paths. The irregular `cell` is after the rows that they sample."""
    monkeypatch.setattr("hedgerow._io.delimited._MIN_WIDE_COLUMN_COUNT", 1 if is_wide else 1000)
    for name in ("delimited._MIN_BLOCK_SIZE", "delimited._BLOCK_SIZE_PER_COLUMN", "block_reader._CHUNK_SIZE"):
        monkeypatch.setattr(f"hedgerow._io.{name}", 15)

    def read_or_reject(**options):
        try:
            table = hedgerow.read_table("data.csv", **options)
        except ValueError as error:
            return str(error)
        return table.schema.types, table.to_pydict()

    for column in (0, 1):
        rows = [[str(row), f"{row}.5", "ab"[row % 2], ""] for row in range(40)]
        rows[30][column] = cell
        Path("data.csv").write_text("\n".join(map(",".join, [list("wxyz"), *rows])))
        assert read_or_reject() == read_or_reject(na="-999")


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("row", ["1.50,7,a", "NA,NA,", ",,", "", '"$2.50",007,b', "1e0,0.5,c"])
def test_numbers_parsed_by_block_give_same_predictions(run, monkeypatch, row, is_wide):
    """A numeric `na` marker makes `predict` convert column by column. The irregular `row` is in a later block."""
    monkeypatch.setattr("hedgerow._io.delimited._MIN_WIDE_COLUMN_COUNT", 1 if is_wide else 1000)
    for name in ("delimited._MIN_BLOCK_SIZE", "delimited._BLOCK_SIZE_PER_COLUMN", "block_reader._CHUNK_SIZE"):
        monkeypatch.setattr(f"hedgerow._io.{name}", 15)
    rows = [f"{index}.50,{index % 7},{'abc'[index % 3]}" for index in range(30)]
    Path("data.csv").write_text("\n".join(["x,n,k", *rows]))
    hedgerow.save(hedgerow.DecisionTreeRegressor().fit(hedgerow.read_table("data.csv"), range(30)), "model")
    Path("data.csv").write_text("\n".join(["x,n,k", *rows, row, *rows]))
    for options in ("", "--keep x"):
        result = run(f"predict model data.csv --jobs 1 {options}")
        assert result == run(f"predict model data.csv --jobs 1 {options} --na -999")
        assert result[0] == 0
    assert result[1].split()[1].startswith("0.50,")


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_row_after_sample_decides_decimal_mark(delimiter):
    Path("data.csv").write_text(("x|y\n" + "1.096|2\n" * 3000 + '822|"2,5"\n').replace("|", delimiter))
    assert hedgerow.read_table("data.csv")["x"][-2:].to_pylist() == [1096, 822]


@pytest.mark.parametrize("row_count", [1, 3000])
def test_text_column_does_not_decide_decimal_mark(row_count):
    Path("data.csv").write_text("x,tags\n" + "1.096,a\n" * row_count + '2.125,"1,2"\n')
    assert hedgerow.read_table("data.csv")["x"][-2:].to_pylist() == [1.096, 2.125]


def test_data_rows_of_wide_file_decide_decimal_mark():
    header = ";".join(f"x{index}" for index in range(2500))
    Path("data.csv").write_text("\n".join([header, *["1.096;2,5" + ";1" * 2498] * 2]))
    table = hedgerow.read_table("data.csv")
    assert (table["x0"].to_pylist(), table["x1"].to_pylist()) == ([1096, 1096], [2.5, 2.5])


def test_text_cell_after_sample_does_not_rescale_numeric_cells():
    path = write_workbook({"data": [["x"], *[[1.234]] * 300, ["1,5"]]})
    assert hedgerow.read_table(path)["x"][-2:].to_pylist() == [1.234, 1.5]


@pytest.mark.filterwarnings("ignore:.*level")
def test_pooled_columns_match_separate_columns(monkeypatch):
    pairs = [("a", "b"), ("a", ""), ("?", "?"), ("c1", "c_2"), ("true", "false"), ("inf", "inf"), ("NA", "x")]
    pairs += [("d", "D"), (" e", "e"), ("USD5", "USD6"), ("-", "1"), ("None", "None"), ("nan", "inf"), ("é", "f")]
    pairs += [("1", "2.5")] * 7  # so one group has no column of words
    rows = [[f"x{index}" for index in range(len(pairs))], *zip(*pairs, strict=True)]
    Path("data.csv").write_text("\n".join(map(",".join, rows)), "utf-8")
    options = {"header": True, "level_case": "merge", "na": "-999"}  # `na` leaves the numbers to `infer_table`
    expected = hedgerow.read_table("data.csv", **options)
    monkeypatch.setattr("hedgerow._io.type_inference._POOLED_COLUMN_COUNT", 4)
    assert hedgerow.read_table("data.csv", **options).equals(expected)


def test_row_of_missing_markers_is_not_blank():
    Path("data.csv").write_text("x,y\n1,2.5\nNA,NA\n,\n3,4.5\n")
    assert hedgerow.read_table("data.csv")["x"].to_pylist() == [1, None, 3]


TRAINING_CELLS = {
    "day first": (["25/01/2024", "03/02/2024"], ","),
    "month first": (["01/25/2024", "02/03/2024"], ","),
    "decimal comma": (["612,4", "1.096"], ";"),
    "decimal point": (["612.4", "1.096"], ";"),
    "percent": (["20%", "30%"], ","),
    "kilograms": (["20 kg", "30 kg"], ","),
    "millions": ([f"${count}.5M" for count in range(12)], ","),
    "megabits": ([f"{count} Mbps" for count in range(12)], ","),
    "plain": (["20", "30"], ","),
}


@pytest.fixture(params=["cli", "python"])
def fit_model(request, run):
    """A function that fits a model on one of `TRAINING_CELLS`, and returns it after saving and loading."""

    def fit_and_load(name):
        path = write_column(*TRAINING_CELLS[name], "training.csv")
        if request.param == "cli":
            assert run(f"fit {path} --target y --model cart --output model")[0] == 0
        else:
            hedgerow.save(hedgerow.DecisionTreeClassifier().fit(*hedgerow.read_table(path, "y")), "model")
        return hedgerow.load("model")

    return fit_and_load


@pytest.mark.parametrize(
    ("training", "cell", "delimiter", "expected"),
    [
        ("day first", "01/02/2024", ",", dt.datetime(2024, 2, 1)),
        ("month first", "01/02/2024", ",", dt.datetime(2024, 1, 2)),
        ("day first", "2024-01-02", ",", dt.datetime(2024, 1, 2)),
        ("decimal comma", "1.200", ";", 1200),
        ("decimal comma", "1,200", ";", 1.2),
        ("decimal comma", "1.5", ",", 1.5),
        ("decimal point", "1.200", ";", 1.2),
        ("percent", "5%", ",", 0.05),
        ("kilograms", "5", ",", 5),
        ("plain", "1,5", ";", 1.5),
    ],
)
def test_later_file_is_read_as_training_file(fit_model, training, cell, delimiter, expected):
    assert read_column([cell], delimiter, like=fit_model(training)) == [expected]


@pytest.mark.parametrize(
    ("training", "cell", "delimiter"),
    [
        ("day first", "12/31/2024", ","),
        ("decimal comma", "1.5", ";"),
        ("decimal comma", "1.200", ","),
        ("decimal point", "1,5", ";"),
        ("percent", "5", ","),
        ("kilograms", "5 lb", ","),
        ("plain", "5%", ","),
        ("millions", "2500000", ","),
        ("megabits", "5 MBps", ","),
    ],
)
def test_later_file_that_contradicts_training_file_is_rejected(fit_model, training, cell, delimiter):
    model = fit_model(training)
    with pytest.raises(ValueError, match=re.escape(f"data row 1 is '{cell}'")):
        read_column([cell], delimiter, like=model)


def test_date_format_option_is_remembered_and_overruled(run):
    write_column(["01/02/2024", "03/04/2024"])
    assert run("fit data.csv --target y --model cart --date-format %m/%d/%Y --output model")[0] == 0
    model = hedgerow.load("model")
    assert read_column(["05/06/2024"], like=model) == [dt.datetime(2024, 5, 6)]
    assert read_column(["05/06/2024"], like=model, date_format="%d/%m/%Y") == [dt.datetime(2024, 6, 5)]


def test_numeric_cells_are_not_rescaled_by_training_format(fit_model):
    model = fit_model("decimal comma")
    for cells, expected in [([1.096, 2], [1.096, 2]), ([1.096, "1.096", "NA"], [1.096, 1096, None])]:
        workbook = openpyxl.Workbook()
        for cell in ["x", *cells]:
            workbook.active.append([cell])
        workbook.save("new.xlsx")
        assert hedgerow.read_table("new.xlsx", like=model)["x"].to_pylist() == expected


def test_batch_may_not_contradict_earlier_batch(run, fit_model, monkeypatch):
    fit_model("plain")
    monkeypatch.setattr("hedgerow._io.delimited._MIN_BLOCK_SIZE", 1)
    write_column(["$5"] * 60_000 + ["€5"] * 60_000)
    assert "data row 60001 is '€5'" in run("predict model data.csv --jobs 1 --output out.csv")[2]


def test_decisions_are_printed_and_reported(run):
    rows = [f"{day}/01/2024;{day},5 €;{day},5 %;{day % 2}" for day in range(1, 29)]
    Path("data.csv").write_text("\n".join(["Sales", "day;<i>price;rate;y", *rows]), "utf-8")
    _, stdout, stderr = run("fit data.csv --target y --model cart --report report.html")
    assert "1 row(s) of titles, metadata or units skipped. To overrule that, use --skip-rows." in stderr
    assert "Column 'day' is read as dates with the day first.\n" in stdout
    assert "Column '<i>price' is read as numbers with a decimal comma, the unit '€'.\n" in stdout
    page = Path("report.html").read_text("utf-8")
    assert "percent signs, divided by 100" in page
    assert "<i>price" not in page


@pytest.mark.parametrize(
    "origin",
    [
        {"formats": []},
        {"formats": {"x": {"decimal": ","}}},
        {"formats": {"x": vars(ColumnFormat(decimal="]"))}},
        {"formats": {"x": vars(ColumnFormat(date_formats=(1,)))}},
        {"generated_names": "x"},
    ],
)
def test_invalid_origin_is_rejected(origin):
    with pytest.raises(ValueError, match="is not valid"):
        check_origin(origin)


def test_batch_is_checked_against_a_format_that_another_thread_records_meanwhile(monkeypatch):
    options = ReadOptions()
    numbers = NumberParser(options, ",", [])
    parser = ColumnParser(options, numbers, {})
    parse = numbers.parse

    def read_amount(text):
        return parser.parse_as(pa.chunked_array([[text]]), "price", ColumnSpec("number"), 0, False)

    def parse_after_another_batch(strings, known):
        monkeypatch.setattr(numbers, "parse", parse)
        read_amount("$4.50")
        return parse(strings, known)

    monkeypatch.setattr(numbers, "parse", parse_after_another_batch)
    with pytest.raises(ValueError, match="€4"):
        read_amount("€4.50")
