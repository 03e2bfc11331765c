"""Errors and notes name keyword arguments in Python, and flags in the CLI."""

import pickle
import re
from pathlib import Path

import pytest

import hedgerow
from hedgerow._io.errors import LevelCaseError, Option


@pytest.mark.parametrize(
    ("text", "python_message", "cli_message"),
    [
        ("x,y\na,1\nb,2\nTotal,3\n", "Use skip_footer=1 to skip it", "Use --skip-footer 1 to skip it"),
        ("x,y\n1,2\n3,4\n5\n", "use skip_rows for a title", "use --skip-rows for a title"),
        ("x,y\nRome,1\nROME,2\n", "Use level_case='merge' if", "Use --level-case merge if"),
        (
            "unit price,y\n1.5,1\n2.5,2\n3.5,2\nfree,1\n",
            "thousands or na. If its values are levels, use categorical='unit price'.",
            "--thousands or --na. If its values are levels, use --categorical 'unit price'.",
        ),
    ],
)
def test_error_names_option_in_syntax_of_caller(run, text, python_message, cli_message):
    Path("data.csv").write_text(text)
    with pytest.raises(ValueError, match=re.escape(python_message)):
        hedgerow.read_table("data.csv")
    assert cli_message in run("fit data.csv --target y")[2]


def test_note_names_option_in_syntax_of_caller(run):
    Path("data.csv").write_text("x,y\n" + "NA,a\nFrance,b\n" * 10)
    with pytest.warns(UserWarning, match="use na='NA'"):
        hedgerow.read_table("data.csv")
    assert "use --na NA." in run("fit data.csv --target y --model cart")[2]


def test_error_in_weight_column_names_flags(run):
    Path("data.csv").write_text("x,w,y\n1,heavy,a\n2,1,b\n")
    assert re.search(r"--weight w: .* with --decimal", run("fit data.csv --target y --weight w")[2])


def test_data_that_resembles_flag_is_quoted_unchanged(run):
    Path("data.csv").write_text("--skip-rows,{x}\n1,2\n")
    with pytest.raises(ValueError, match=re.escape("It has '--skip-rows', '{x}'.")):
        hedgerow.read_table("data.csv", "y")


def test_pickled_error_keeps_type_and_options():
    error = pickle.loads(pickle.dumps(LevelCaseError(t"Use {Option('level_case', 'keep')}.")))
    assert isinstance(error, LevelCaseError)
    assert Option("level_case", "keep") in error.message.parts
    assert str(error) == "Use level_case='keep'."
