"""Saving and loading model files, including truncated and corrupt ones."""

import contextlib
import datetime as dt
import os
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError

import hedgerow
from hedgerow._serialization import archive
from hedgerow._serialization.model_file import FORMAT_VERSION
from tests import oracle
from tests.store.snapshots import SAVED_DIRECTORY


def make_table(n_rows=120):
    """Return features of every column type and a target. Never change them: the saved predictions depend on them."""
    row_indices = np.arange(n_rows)
    columns = {
        "number": np.where(row_indices % 11, np.sin(row_indices).round(3), np.nan),
        "flag": row_indices % 3 == 0,
        "grade": pd.Categorical.from_codes(row_indices * 7 % 4 - 1, ["low", "mid", "high"], ordered=True),
        "城市": [f"city {index**2 % 7}" for index in row_indices],
        "code": (row_indices * 13 % 70).astype(str),
        "day": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(row_indices * 17 % 50, "D"),
    }
    return pd.DataFrame(columns), row_indices * row_indices // 7 % 3


def predict_outputs(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)[:, None]


def save_and_load(model, directory):
    hedgerow.save(model, directory / "model")
    return hedgerow.load(directory / "model")


@pytest.mark.parametrize("path", sorted(SAVED_DIRECTORY.glob("*.hedgerow")), ids=lambda path: path.name)
def test_files_of_every_format_version_load(path):
    expected = np.loadtxt(path.with_suffix(".csv"), delimiter=",", ndmin=2)
    np.testing.assert_allclose(predict_outputs(hedgerow.load(path), make_table(130)[0][100:]), expected, rtol=1e-12)


@pytest.mark.parametrize(
    "model",
    [
        hedgerow.DecisionTreeClassifier(class_weight={0: 2.0}, ccp_alpha=np.float64(0.01)),
        hedgerow.DecisionTreeRegressor(criterion="absolute_error", monotonic_cst={"number": 1}),
        hedgerow.DecisionTreeRegressor(min_samples_split=1000),
        hedgerow.RandomForestClassifier(
            30, oob_score=True, voting="hard", categorical_features=("flag",), random_state=0
        ),
        hedgerow.ExtraTreesRegressor(3),
        hedgerow.GradientBoostingClassifier(random_state=0, interaction_cst=[["number", "code"]]),
        hedgerow.GradientBoostingRegressor(loss="poisson", n_estimators=5, init="zero"),
    ],
    ids=repr,
)
def test_a_loaded_model_equals_the_saved_one(model, tmp_path):
    X, y = make_table()
    loaded = save_and_load(model.fit(X, y, np.arange(120) % 5), tmp_path)
    assert type(loaded) is type(model)
    assert loaded.get_params() == model.get_params()
    assert loaded._model.schema == model._model.schema
    assert oracle.have_same_trees(loaded, model)
    np.testing.assert_array_equal(predict_outputs(loaded, X), predict_outputs(model, X))
    for name in (
        "feature_importances_",
        "feature_names_in_",
        "oob_score_",
        "train_score_",
        "validation_score_",
        "settings_",
        "oob_decision_function_",
        "estimators_samples_",
    ):
        np.testing.assert_array_equal(getattr(loaded, name, None), getattr(model, name, None))


def test_a_loaded_forest_supports_a_warm_start(tmp_path):
    X, y = make_table()
    forest = hedgerow.RandomForestRegressor(3, warm_start=True, random_state=np.random.RandomState(0)).fit(
        X, np.c_[y, -y]
    )
    loaded = save_and_load(forest, tmp_path)
    for model in (forest, loaded):
        model.set_params(n_estimators=6).fit(X, np.c_[y, -y])
    assert oracle.have_same_trees(forest, loaded)


@pytest.mark.parametrize(
    "labels",
    [
        ["$a", "é\0b"],
        np.array(["a", "b"], object),
        [False, True],
        [dt.date.min, dt.date.max],
        np.array([1, 2], "M8[ns]"),
    ],
)
def test_labels_keep_their_type(labels, tmp_path):
    model = hedgerow.DecisionTreeClassifier().fit([[0], [1]], labels)
    classes = save_and_load(model, tmp_path).classes_
    assert (classes.dtype, classes.tolist()) == (model.classes_.dtype, model.classes_.tolist())


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    path = tmp_path / "model"
    path.write_text("previous contents")
    with pytest.raises(NotFittedError):
        hedgerow.save(hedgerow.DecisionTreeClassifier(), path)
    with pytest.raises(TypeError, match="pickle"):
        hedgerow.save("a string", path)
    with pytest.raises(TypeError, match="pickle"):
        hedgerow.save(
            hedgerow.RandomForestClassifier(40, oob_score=lambda *_: 0, random_state=0).fit(*make_table()), path
        )

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"No space.*model"):
        hedgerow.save(hedgerow.DecisionTreeClassifier().fit(*make_table()), path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("model", "previous contents")]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions and links")
def test_saving_over_a_file_keeps_its_permissions_and_links(tmp_path):
    (tmp_path / "private").touch(0o600)
    (tmp_path / "model").symlink_to("private")
    save_and_load(hedgerow.DecisionTreeClassifier().fit(*make_table()), tmp_path)
    assert (tmp_path / "model").is_symlink()
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return tmp_path_factory.mktemp("corruption") / "model"


def read_contents(path):
    with path.open("rb") as file:
        return archive.read_archive(file)


def write_contents(contents, path):
    with path.open("wb") as file:
        archive.write_archive(file, contents)
    return path


def test_a_later_format_version_raises_an_upgrade_error(model_path):
    contents = read_contents(SAVED_DIRECTORY / "version1-forest.hedgerow") | {"version": FORMAT_VERSION + 1}
    with pytest.raises(hedgerow.ModelFileError, match="Upgrade hedgerow"):
        hedgerow.load(write_contents(contents, model_path))


@pytest.mark.parametrize("label", [-1, 3])
def test_a_member_label_that_is_no_class_index_is_rejected(label, model_path):
    contents = read_contents(SAVED_DIRECTORY / "version1" / "bagging-logistic.hedgerow")
    contents["model"]["members"][0]["model"]["classes"][0][-1] = label
    with pytest.raises(hedgerow.ModelFileError, match="a member's class"):
        hedgerow.load(write_contents(contents, model_path))


def test_loading_executes_no_pickle(model_path):
    class FileCreatingPickle:
        def __reduce__(self):
            return Path.touch, (model_path.with_name("executed"),)

    for write in (
        lambda file: pickle.dump(FileCreatingPickle(), file),
        lambda file: np.savez(file, document=np.array([FileCreatingPickle()])),
    ):
        with model_path.open("wb") as file:
            write(file)
        with pytest.raises(hedgerow.ModelFileError, match="not a hedgerow model"):
            hedgerow.load(model_path)
    assert not model_path.with_name("executed").exists()


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 8))
@settings(max_examples=300)
def test_a_truncated_or_bit_flipped_file_is_rejected_or_loads_unchanged(model_path, fraction, bit):
    original_path = SAVED_DIRECTORY / "version1-forest.hedgerow"
    data = bytearray(original_path.read_bytes())
    offset = int((fraction * 7919 % 1) * len(data))  # The factor spreads Hypothesis's round numbers over the file.
    is_truncated = bit == 8
    if is_truncated:
        del data[offset:]
    else:
        data[offset] ^= 1 << bit
    model_path.write_bytes(data)
    try:
        model = hedgerow.load(model_path)
    except hedgerow.ModelFileError:
        return
    assert not is_truncated
    assert oracle.have_same_trees(model, hedgerow.load(original_path))


def iterate_entries(container):
    """Yield the (container, key) of each value in the nested `container`, without descending into long lists."""
    entries = container.items() if isinstance(container, dict) else enumerate(container)
    for key, value in entries:
        yield container, key
        if isinstance(value, dict) or (isinstance(value, list) and len(value) < 6):
            yield from iterate_entries(value)


def replace_random_value(model_contents, rng):
    """Replace one value in `model_contents` by one that probably has the wrong type or shape."""
    entries = list(iterate_entries(model_contents))
    container, key = entries[rng.integers(len(entries))]
    replacements = [None, -1, 0, 3, "x", [], np.zeros(2), np.zeros((0, 2))]
    container[key] = replacements[rng.integers(len(replacements))]


def replace_random_array_item(model_contents, rng):
    """Overwrite one item of one array in `model_contents` with an integer that may be out of range."""
    values = [container[key] for container, key in iterate_entries(model_contents)]
    arrays = [value for value in values if isinstance(value, np.ndarray) and value.size]
    array = arrays[rng.integers(len(arrays))]
    if array.dtype.names:
        array = array[rng.choice(array.dtype.names)]
    replacement = np.array(rng.choice([-(2**31), -4, -1, 0, 1, 2, 3, 70, 2**31 - 1]))
    array.flat[rng.integers(array.size)] = replacement.astype(array.dtype)


@pytest.mark.parametrize(
    "name", ["forest", "tree", "booster", "c45", "surrogates", "svc", "linear-svr", "logistic", "bagging", "adaboost"]
)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_a_valid_archive_with_corrupt_contents_is_rejected_or_safe_to_use(name, model_path):
    """With NUMBA_BOUNDSCHECK=1, as in CI, an out-of-bounds access in a kernel raises IndexError."""
    X = make_table()[0]
    rejection_count = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        contents = read_contents(SAVED_DIRECTORY / f"version1-{name}.hedgerow")
        if seed % 3 == 0:
            replace_random_value(contents["model"], rng)
        else:
            replace_random_array_item(contents["model"], rng)
        try:
            model = hedgerow.load(write_contents(contents, model_path))
        except hedgerow.ModelFileError:
            rejection_count += 1
            continue
        with contextlib.suppress(ValueError, TypeError):  # These errors are acceptable for a corrupt model.
            if seed % 4 == 0:
                hedgerow.explain.shap_values(model, X[:9])
        try:
            assert len(model.predict(X)) == getattr(model, "apply", model.predict)(X).shape[0] == len(X)
        except TypeError as error:
            assert "but it contained" in str(error)  # noqa: PT017 - The corruption changed a column's type.
    assert rejection_count > 50
