"""Model files that a release saved must load with the same predictions, parameters and fitted attributes.

Never regenerate a file in `saved` to make a test pass: users have files like it. `freeze.py` adds new ones.
"""

import hashlib

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.datasets import dump_svmlight_file

import hedgerow
from hedgerow._loss.losses import LOSS_IDS
from hedgerow._serialization.archive import read_archive
from hedgerow._serialization.model_file import FORMAT_VERSION
from hedgerow._table.expressions import ALL_KINDS
from hedgerow.svm._kernel_functions import KERNEL_FUNCTIONS
from hedgerow.tree._pruning.registry import PRUNERS
from tests.store.frozen_inputs import make_dataset
from tests.store.snapshots import CHECKSUM_PATH, SAVED_DIRECTORY, compute_entry, find_differences, read_snapshot

MODEL_PATHS = sorted(SAVED_DIRECTORY.glob("version*/*.hedgerow"))


def format_test_id(model_path):
    return f"{model_path.parent.name}-{model_path.stem}"


def compare_with_snapshot(model, model_path):
    """Return the differences between `model` and the snapshot of the file at `model_path`."""
    expected = read_snapshot(model_path)
    dataset = make_dataset(**expected.pop("inputs"))
    assert {"estimator", "predict"} <= expected.keys()
    actual = {key: compute_entry(model, dataset, key) for key in expected}
    return list(find_differences(actual, expected))


@pytest.mark.parametrize("model_path", MODEL_PATHS, ids=format_test_id)
def test_a_frozen_file_matches_its_snapshot_also_after_saving_again(model_path, tmp_path):
    model = hedgerow.load(model_path)
    assert compare_with_snapshot(model, model_path) == []
    hedgerow.save(model, tmp_path / "copy.hedgerow")
    assert compare_with_snapshot(hedgerow.load(tmp_path / "copy.hedgerow"), model_path) == []


def test_the_snapshot_comparison_detects_a_changed_parameter_and_prediction():
    model_path = SAVED_DIRECTORY / "version1" / "linear-regression-assigned.hedgerow"
    model = hedgerow.load(model_path).set_params(positive=True)
    model.intercept_ += 1e-6
    changed_keys = {message.split(":")[0].split("/")[1] for message in compare_with_snapshot(model, model_path)}
    assert changed_keys == {"estimator", "predict", "intercept_"}


def test_no_frozen_file_is_changed_removed_or_unlisted():
    expected = [line.split("  ") for line in CHECKSUM_PATH.read_text().splitlines()]
    actual = [
        [hashlib.sha256(path.read_bytes()).hexdigest(), path.relative_to(SAVED_DIRECTORY).as_posix()]
        for path in SAVED_DIRECTORY.rglob("*")
        if path.suffix in (".hedgerow", ".json", ".csv")
    ]
    assert sorted(actual) == sorted(expected)


@pytest.fixture(scope="module")
def documents():
    """The decoded contents of each frozen file."""
    contents = []
    for model_path in MODEL_PATHS:
        with model_path.open("rb") as file:
            contents.append(read_archive(file))
    return contents


def test_every_format_version_and_kind_of_derived_feature_has_a_frozen_file(documents):
    assert {document["version"] for document in documents} == set(range(1, FORMAT_VERSION + 1))
    derived = [document["model"]["schema"].get("derived_features") for document in documents]
    assert {feature["kind"] for data in derived if data for feature in data["features"]} == ALL_KINDS


def test_every_public_estimator_has_a_frozen_file(documents):
    classes = [getattr(hedgerow, name) for name in hedgerow.__all__ if isinstance(getattr(hedgerow, name), type)]
    expected = {item.__name__ for item in classes if issubclass(item, BaseEstimator)}
    assert {document["estimator"] for document in documents} == expected


def test_every_built_in_loss_kernel_and_pruner_has_a_frozen_file(documents):
    models = [document["model"] for document in documents]
    assert {model["loss"] for model in models if "loss" in model} == set(LOSS_IDS)
    assert {model["formula"]["name"] for model in models if "formula" in model} == {*KERNEL_FUNCTIONS, "precomputed"}
    pruners = [document["parameters"].get("pruning") for document in documents]
    expected = {name for name, pruner in PRUNERS.items() if pruner.__module__.startswith("hedgerow.")}
    assert {pruner["name"] for pruner in pruners if isinstance(pruner, dict)} == expected


@pytest.mark.parametrize("family", ["forest", "bagging", "boosting"])
def test_a_warm_start_keeps_the_members_of_a_frozen_file(family):
    model_path = SAVED_DIRECTORY / "version1" / f"{family}-warm-start.hedgerow"
    dataset = make_dataset(**read_snapshot(model_path)["inputs"])
    model = hedgerow.load(model_path)

    def predict_by_member():
        members = model.estimators_[:, 0] if family == "boosting" else model.estimators_
        return [member.predict(dataset.X_test) for member in members]

    expected = predict_by_member()
    model.set_params(n_estimators=len(expected) + 1).fit(dataset.X_train, dataset.y_train)
    np.testing.assert_array_equal(predict_by_member()[:-1], expected)


def test_the_cli_reads_the_target_name_from_a_frozen_file(run):
    dataset = make_dataset("mixed", "object", is_weighted=False)
    dataset.X_train.assign(label=dataset.y_train).to_csv("table.csv", index=False)
    model_path = SAVED_DIRECTORY / "version1" / "cli-csv.hedgerow"
    exit_code, output, _ = run("evaluate", model_path, "table.csv")
    assert exit_code == 0
    assert output == run("evaluate", model_path, "table.csv", "--target", "label")[1]


def test_the_cli_reads_the_first_svmlight_index_from_a_frozen_file(run):
    dataset = make_dataset("sparse", "binary", is_weighted=False)
    dump_svmlight_file(dataset.X_train, dataset.y_train, "table.svm", zero_based=False)
    model_path = SAVED_DIRECTORY / "version1" / "cli-svmlight.hedgerow"
    exit_code, output, _ = run("predict", model_path, "table.svm")
    assert exit_code == 0
    assert output == run("predict", model_path, "table.svm", "--first-index", 1)[1]
