"""A formatting variant of a file gives the same model as the clean file, or an error that names the cause."""

import gzip
from pathlib import Path

import pytest

import hedgerow
from tests import oracle

CLEAN = """country,zip,price,paid,day,label
NA,01000,1200.5,true,2024-01-31,a
France,20000,,false,2024-02-01,b
Perú,01000,3.25,true,2023-12-25,a
,31000,7,,,b
France,20000,8.5,false,2024-03-01,a
NA,31000,9,true,2024-03-02,b
Perú,20000,2,false,2024-03-03,b
"""
DECIMAL_COMMAS = CLEAN.replace(",", ";").replace(".", ",")
THOUSANDS = CLEAN.replace("1200.5", '"1,200.5"')
SLASHED_DATES = CLEAN.replace("-", "/")


def fit_file(run, data, options="", name="data.csv"):
    """Write `data` to the file `name` and fit a tree on it. Return the tree, or the error message."""
    Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())
    exit_code, _, stderr = run(f"fit {name} --target label --model cart --output model {options}")
    return stderr if exit_code else hedgerow.load("model")


def test_column_types_are_inferred(run):
    schema = fit_file(run, CLEAN)._model.schema
    assert [schema.get_column(index).kind for index in range(5)] == [
        "category",
        "category",
        "number",
        "boolean",
        "date",
    ]
    assert schema.get_column(0).levels == ("France", "NA", "Perú")
    assert schema.get_column(1).levels == ("01000", "20000", "31000")


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ("\ufeff" + CLEAN, ""),
        (CLEAN.replace("\n", "\r\n"), ""),
        (CLEAN.replace("\n", "\r"), ""),
        (CLEAN.replace(",", ";"), ""),
        (CLEAN.replace(",", "\t"), ""),
        (CLEAN.replace(",", " , "), ""),
        (CLEAN.replace("\n", ",\n"), ""),
        ("\n" + CLEAN.replace("a\n", "a\n\n,,,,,\n"), ""),
        ("".join(f"{index or ''},{line}\n" for index, line in enumerate(CLEAN.split())), ""),
        (CLEAN.replace("20000,,", "20000,NA,").replace("\n,", "\n?,").replace("true", "TRUE"), ""),
        (CLEAN.replace("20000,,", "20000,-999,"), "--na -999"),
        ("Sales in 2024\n" + CLEAN, "--skip-rows 1"),
        (CLEAN.replace("20000,,", "20000,-999.0,"), "--na -999"),
        (
            CLEAN.replace("2024-01-31", "31/01/24").replace("2024-02-01", "01/02/2024"),
            "--date-format %d/%m/%Y --date-format %d/%m/%y",
        ),
        ("Sales in 2024\n" + CLEAN, ""),
        ("Sales in 2024,,,,,\n" + CLEAN, ""),
        (DECIMAL_COMMAS, ""),
        (THOUSANDS, ""),
        (SLASHED_DATES, ""),
        (CLEAN.encode("utf-16"), ""),
        (DECIMAL_COMMAS, "--decimal ,"),
        (THOUSANDS, "--thousands ,"),
        (SLASHED_DATES, "--date-format %Y/%m/%d"),
        (CLEAN.replace("-", ""), "--date-format %Y%m%d"),
        (CLEAN.replace("a\n", "a\n  \n"), ""),
        (CLEAN.replace("ú", "u\u0301", 1), ""),
        (CLEAN.encode("cp1252"), "--encoding cp1252"),
        (CLEAN.encode("utf-16"), "--encoding utf-16"),
        (CLEAN.encode("gb18030"), "--encoding gb18030"),
        (CLEAN.replace(",true", ', "true"').replace("NA,", '"NA" ,'), ""),
        (CLEAN + "Total,,1230.25,,,\nSource: made up\n\n", "--skip-footer 2"),
    ],
)
def test_formatting_variant_gives_same_model(run, data, options):
    expected = fit_file(run, CLEAN)
    actual = fit_file(run, data, options)
    assert actual._model.schema == expected._model.schema
    assert oracle.have_same_trees(actual, expected)


def test_gzip_file_gives_same_model(run):
    assert oracle.have_same_trees(
        fit_file(run, gzip.compress(CLEAN.encode()), name="data.csv.gz"), fit_file(run, CLEAN)
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN.replace("2024-01-31", "2024-02-31"), "2024-02-31"),
        (CLEAN.replace("8.5", "unknown"), "data row 5 is 'unknown'"),
        (CLEAN.encode("cp1252"), "--encoding"),
        (CLEAN + "France,1\n", "Line 9 of data.csv has 2 field(s)"),
        (CLEAN + "Total,,1230.25,,,b\n", "totals"),
        (CLEAN.replace("25,a", '25,"a'), "never closed"),
        (CLEAN.replace(",a\n", ',"a\n', 2), "never closed, or closed too soon, on line 2"),
        (CLEAN.replace("France", "FRANCE", 1), "--level-case"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        ("g,label\n" + "".join(f"a,{n}\n" for n in range(30)) + ",435\n", "--skip-footer"),
        ("x,label\n" + "1.5,a\n2.5,b\n3.1,a\nunknown,b\n" * 9, "'unknown'"),
        ("a,b,label\n1,2,x\n3,5,y\n4,4,x\n8,11,y\n", "--skip-footer"),
        (CLEAN.replace("paid", "zip"), "2 columns named 'zip'"),
        (CLEAN.split()[0] + "\n", "no rows"),
        ("", "empty"),
    ],
)
def test_ambiguous_file_is_rejected_with_cause(run, data, message):
    assert message in fit_file(run, data)


def test_prediction_uses_column_types_of_model(run):
    fit_file(run, CLEAN)
    Path("new.csv").write_text("DAY,paid,price,zip,country\n,,7,31000,\n,,,,\n2024-01-31,1,1200.5,01000,NA\n,,,,\n")
    exit_code, stdout, stderr = run("predict model new.csv")
    assert (exit_code, stdout.split()[1::2], len(stdout.split()), stderr) == (0, ["b", "a"], 4, "")
    Path("new.csv").write_text("day,paid,price,zip,country\n,,cheap,,\n")
    assert "data row 1 is 'cheap'" in run("predict model new.csv")[2]


def test_quoted_field_may_contain_delimiters_and_line_breaks(run):
    assert fit_file(run, 'x,label\n1,a\n2,"b,\nc,d"\n').classes_.tolist() == ["a", "b,\nc,d"]


def test_numerically_equal_codes_stay_distinct(run):
    model = fit_file(run, "x,label\n250.10,1.10\n250.1,1.1\n", "--categorical x --task classification")
    assert model._model.schema.get_column(0).levels == ("250.1", "250.10")
    assert model.classes_.tolist() == ["1.1", "1.10"]


def test_empty_line_of_one_column_file_is_row(run):
    fit_file(run, "x,label\n1,a\n9,b\n,c\n")
    Path("new.csv").write_text("x\n1\n\n9\n\n")
    assert run("predict model new.csv")[1].split() == ["prediction", "a", "c", "b"]
