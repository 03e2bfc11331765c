"""`show` and `export`."""

import sqlite3
from contextlib import closing
from pathlib import Path

import onnx
import pytest

import hedgerow


@pytest.fixture(autouse=True)
def _save_models(run, penguins):
    models = {
        "tree": hedgerow.DecisionTreeClassifier(max_depth=2),
        "forest": hedgerow.RandomForestClassifier(3),
        "linear": hedgerow.LinearSVC(),
    }
    for name, model in models.items():
        hedgerow.save(model.fit(*penguins), name)


@pytest.mark.parametrize(
    ("command_line", "expected_text"),
    [
        ("show tree", "flipper_length_mm > 206.5\n"),
        ("show tree --rules", "flipper_length_mm > 206.5 and island in {Dream, Torgersen}"),
        ("show forest", "3 trees with"),
        ("show forest --member 2 --max-depth 1", "down to depth 1"),
        ("show linear", "island=Dream"),
        ("export tree --as dot", "digraph"),
        ("export forest --as svg --member 0", "Gentoo"),
    ],
)
def test_stdout_contains_expected_text(run, command_line, expected_text):
    exit_code, stdout, _ = run(command_line)
    assert exit_code == 0
    assert expected_text in stdout


def test_exported_sql_onnx_and_png_are_valid(run, penguins):
    X, _ = penguins
    with closing(sqlite3.connect(":memory:")) as database:
        X.to_sql("birds", database)
        rows = database.execute(run("export forest --as sql --table main.birds --keep index")[1]).fetchall()
    assert [row[1] for row in sorted(rows)] == hedgerow.load("forest").predict(X).tolist()
    assert run("export linear --as onnx --output out.onnx")[0] == run("export tree --as png --output out.png")[0] == 0
    assert [graph_input.name for graph_input in onnx.load("out.onnx").graph.input] == list(X)
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("export forest --as svg", "--member, from 0 to 2"),
        ("export linear --as dot", "has no tree"),
        ("export forest --as sql --member 1", "cannot be used with"),
        ("export tree --as sql --output tree", "also an input"),
        ("fit data.csv --target y --output same --report same", "another output"),
    ],
)
def test_invalid_options_are_rejected(run, command_line, message):
    exit_code, _, stderr = run(command_line)
    assert exit_code == 1
    assert message in stderr
