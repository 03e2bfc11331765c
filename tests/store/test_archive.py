"""The container of format 2: its layout, its checks, and how it is read into memory."""

import io
import json
import os
import struct

import numpy as np
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import hedgerow
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._serialization import archive
from hedgerow.tree._format import SPLIT
from tests.store.snapshots import SAVED_DIRECTORY
from tests.store.test_files import make_table, predict_outputs, read_contents, write_contents

HEADER_SIZE = 40
X = make_table()[0]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("archive") / "model"


def save_frozen_model(name, path):
    """Save the format 1 model `name` to `path`, in format 2, and return the model."""
    model = hedgerow.load(SAVED_DIRECTORY / f"version1-{name}.hedgerow")
    hedgerow.save(model, path)
    return model


def update_checksum(contents):
    return bytes(contents[:16]) + struct.pack("<Q", xxhash.xxh3_64_intdigest(contents[24:])) + bytes(contents[24:])


def build_file(document, array_bytes):
    """Return a file that follows docs/model-files.md, without using the writer."""
    text = json.dumps(document).encode()
    body = text + bytes(-(HEADER_SIZE + len(text)) % 64) + array_bytes
    header = b"\x89hedgerow\r\n\x1a\n\0\0\0" + struct.pack("<3Q", 0, HEADER_SIZE + len(body), len(text))
    return update_checksum(header + body)


@given(
    st.lists(hnp.arrays(hnp.scalar_dtypes() | hnp.unicode_string_dtypes(), hnp.array_shapes(min_dims=0, min_side=0))),
    st.booleans(),
)
@settings(max_examples=60)
def test_arrays_keep_their_dtype_shape_and_bytes(path, arrays, memory_map):
    arrays = [*arrays, np.ones(3, SPLIT)[::2], np.arange(6).reshape(2, 3).T]
    with write_contents(arrays, path).open("rb") as file:
        loaded_arrays = archive.read_archive(file, memory_map)
    for actual, expected in zip(loaded_arrays, arrays, strict=True):
        assert (actual.dtype, actual.shape, actual.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
        assert actual.flags.writeable
        assert actual.ctypes.data % 64 == 0 or not actual.size


def test_a_file_with_the_documented_layout_is_read(path):
    document = [{"$array": ["<i2", 0, 2, 1]}, {"$array": ["a:|u1,b:<i2", 64, 1]}]
    path.write_bytes(build_file(document, b"\1\0\0\1".ljust(64, b"\0") + b"\7\2\0"))
    assert [array.tolist() for array in read_contents(path)] == [[[1], [256]], [(7, 2)]]


@pytest.mark.parametrize(
    "references",
    [
        [["<f8", 0, 17]],
        [["<f8", 0, 2**62, 2**62]],
        [["<f8", 0, 10**15, 0]],
        [["<f8", 0, -1]],
        [["<f8", -64, 1]],
        [["<f8", 4, 1]],
        [["<f8", 192, 1]],
        [["<f8", 0, 9], ["<f8", 64, 1]],
        [["|O", 0, 1]],
        [["a:<f8,b:|O", 0, 1]],
        [["T", 0, 1]],
        [["<U0", 0, 10**15]],
        [["(2,)f8", 0, 1]],
    ],
    ids=str,
)
def test_an_invalid_array_reference_is_rejected(references, path):
    path.write_bytes(build_file([{"$array": reference} for reference in references], bytes(128)))
    with pytest.raises((ValueError, TypeError)):
        read_contents(path)


def test_an_unsupported_dtype_is_rejected_on_writing():
    with pytest.raises(TypeError, match="Use pickle"):
        archive.write_archive(io.BytesIO(), np.zeros(1, [("a", object)]))


@pytest.mark.parametrize(("offset", "message"), [(24, "its header declares"), (32, "its header is not valid")])
def test_a_declared_size_beyond_the_file_is_rejected(offset, message, path):
    save_frozen_model("tree", path)
    contents = bytearray(path.read_bytes())
    struct.pack_into("<Q", contents, offset, 2**50)
    path.write_bytes(update_checksum(contents))
    with pytest.raises(hedgerow.ModelFileError, match=message):
        hedgerow.load(path)


@pytest.mark.parametrize("memory_map", [False, True])
def test_every_truncation_and_bit_flip_is_rejected(memory_map, path):
    save_frozen_model("tree", path)
    contents = path.read_bytes()
    for offset in [*range(HEADER_SIZE), *range(len(contents) - 1, HEADER_SIZE, -17)]:
        flipped = bytearray(contents)
        flipped[offset] ^= 1 << offset % 8
        for damaged_contents in (contents[:offset], flipped):
            path.write_bytes(damaged_contents)
            with pytest.raises(hedgerow.ModelFileError, match="is damaged"):
                hedgerow.load(path, memory_map=memory_map)


@pytest.mark.parametrize("name", ["forest", "booster", "c45", "surrogates", "svc", "logistic", "bagging", "adaboost"])
@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_a_changed_byte_under_a_valid_checksum_is_rejected_or_safe_to_use(name, path):
    """With NUMBA_BOUNDSCHECK=1, as in CI, an out-of-bounds access in a kernel raises IndexError."""
    save_frozen_model(name, path)
    contents = path.read_bytes()
    rng = np.random.default_rng(0)
    rejection_count = 0
    for _ in range(300):
        changed = bytearray(contents)
        changed[rng.integers(24, len(contents))] ^= rng.integers(1, 256)
        path.write_bytes(update_checksum(changed))
        try:
            prediction_count = len(hedgerow.load(path).predict(X))
        except ValueError, TypeError:  # from `predict`, if a parameter or a column's name has changed
            rejection_count += 1
        else:
            assert prediction_count == len(X)
    assert 0 < rejection_count < 300


@pytest.mark.parametrize("name", ["forest", "svc", "logistic"])
def test_a_loaded_model_does_not_depend_on_its_file(name, path):
    expected = predict_outputs(save_frozen_model(name, path), X)
    model = hedgerow.load(path)
    with path.open("r+b") as file:
        file.write(b"\xff" * path.stat().st_size)
        file.truncate(0)
    np.testing.assert_array_equal(predict_outputs(model, X), expected)


@pytest.mark.skipif(os.name == "nt", reason="Windows does not replace a mapped file")
def test_a_mapped_model_never_writes_to_its_file_and_survives_a_save(path):
    expected = predict_outputs(save_frozen_model("forest", path), X)
    contents = path.read_bytes()
    hedgerow.load(path, memory_map=True)._model.trees[0].splits["threshold"] = 0
    assert path.read_bytes() == contents
    model = hedgerow.load(path, memory_map=True)
    save_frozen_model("tree", path)
    np.testing.assert_array_equal(predict_outputs(model, X), expected)


@pytest.mark.skipif(os.name == "nt", reason="Windows does not replace an open file")
@pytest.mark.parametrize("is_replaced", [False, True])
def test_threads_read_the_file_that_was_opened(is_replaced, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "ThreadPool", lambda _, work: ThreadPool(3, work))
    monkeypatch.setattr(archive, "_READ_NANOSECONDS_PER_BYTE", 100)
    expected = np.random.default_rng(0).random(10_000)
    with write_contents(expected, tmp_path / "model").open("rb") as file:
        if is_replaced:
            write_contents(-expected, tmp_path / "other").replace(tmp_path / "model")
        np.testing.assert_array_equal(archive.read_archive(file), expected)


def test_a_reader_of_format_1_finds_the_later_version(path):
    save_frozen_model("tree", path)
    with path.open("rb") as file:
        assert archive.read_npz_archive(file) == {"format": "hedgerow", "version": 2}
