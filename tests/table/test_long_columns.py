"""Columns that are long enough for kernels, blocks and threads give the same results as plain Python."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from hedgerow._table.schema import Schema
from hedgerow._table.string_codes import factorize_strings
from hedgerow._table.tables import to_dense
from hedgerow._table.targets import read_labels, read_numbers, read_weights

ROW_COUNT = 300_000  # more than one block, and enough work for several threads


def check_string_codes(strings, offset=0):
    codes, first_rows = factorize_strings(pa.array(strings, pa.large_string()).slice(offset))
    code_by_string = {string: code for code, string in enumerate(dict.fromkeys(strings[offset:]))}
    assert codes.tolist() == [code_by_string[string] for string in strings[offset:]]
    assert [strings[offset + row] for row in first_rows] == list(code_by_string)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(st.text("a\0é", max_size=20), min_size=2, max_size=30), st.sampled_from(["", "12345678"]), st.booleans()
)
def test_string_codes_match_a_dict(middles, padding, is_sliced):
    check_string_codes([padding + middle + padding for middle in middles * 2], offset=int(is_sliced))


def test_string_codes_survive_the_growth_of_the_hash_table():
    numbers = np.random.default_rng(0).integers(6000, size=20_000).tolist()
    check_string_codes([f"same prefix {number} same suffix" if number % 2 else str(number) for number in numbers])


def make_chunked_table(frame):
    table = pa.Table.from_pandas(frame)
    return pa.concat_tables([table[:777], table[777:]])


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        lambda frame: frame.astype({"text": object}),
        lambda frame: frame.assign(text=pd.Categorical(frame["text"], ["unused", *frame["text"].dropna().unique()])),
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).cast({"text": pl.Categorical}),
        make_chunked_table,
    ],
    ids=["str", "object", "category", "polars", "polars categorical", "arrow"],
)
@pytest.mark.parametrize("level_count", [5, 1500])
def test_long_text_columns_are_encoded_like_a_dict_lookup(convert, level_count):
    rng = np.random.default_rng(0)
    texts = [None if code == 0 else f"level {code}" for code in rng.integers(level_count, size=80_000).tolist()]
    frame = pd.DataFrame({"text": texts, "number": rng.normal(size=len(texts))})
    code_by_level = {level: code for code, level in enumerate(sorted(set(texts) - {None}))}
    expected = np.column_stack([[code_by_level.get(text, np.nan) for text in texts], frame["number"]])
    X = convert(frame)

    schema, table = Schema.infer(X, n_jobs=2)

    assert schema.get_column(0).levels == tuple(code_by_level)
    np.testing.assert_array_equal(to_dense(table), expected)
    np.testing.assert_array_equal(to_dense(schema.encode(X, n_jobs=2)[0]), expected)


@pytest.mark.parametrize("dtype", [np.int64, np.float32, "U2"])
def test_classes_that_the_sample_misses_are_found(dtype):
    y = np.random.default_rng(0).integers(3, 5, ROW_COUNT)
    y[[1, 200_002, -2]] = 9, 0, 7
    expected_classes, expected_codes = np.unique(y.astype(dtype), return_inverse=True)
    labels = read_labels(y.astype(dtype), ROW_COUNT, n_jobs=2)
    np.testing.assert_array_equal(labels.classes[0], expected_classes, strict=True)
    np.testing.assert_array_equal(labels.codes[0], expected_codes)


def test_an_invalid_target_in_the_last_block_is_rejected():
    y = np.ones(ROW_COUNT)
    np.testing.assert_array_equal(read_weights(None, ROW_COUNT, n_jobs=2), y)
    y[-2] = np.nan
    for read_target in (read_labels, read_numbers):
        with pytest.raises(ValueError, match=f"missing .* in row {ROW_COUNT - 2}"):
            read_target(y, ROW_COUNT, n_jobs=2)
    y[-2] = -np.inf
    with pytest.raises(ValueError, match=f"-inf in row {ROW_COUNT - 2}"):
        read_numbers(y, ROW_COUNT, n_jobs=2)


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, sparse.csr_matrix])
def test_every_block_of_a_matrix_is_scanned(convert):
    X = np.ones((ROW_COUNT, 3))
    assert Schema.infer(convert(X), n_jobs=2)[1].is_complete
    X[-1, 2] = np.nan
    assert not Schema.infer(convert(X), n_jobs=2)[1].is_complete
    X[-2, 2] = np.inf
    with pytest.raises(ValueError, match=f"Column 2 contains infinity in row {ROW_COUNT - 2}"):
        Schema.infer(convert(X), n_jobs=2)


def test_every_block_of_sparse_indices_is_checked():
    X = sparse.csr_matrix(np.tile([1.0, 2.0], (ROW_COUNT, 1)))
    X.indices[-2:] = 1, 0
    assert Schema.infer(X, n_jobs=2)[1].matrix.data[-2:].tolist() == [2, 1]
    X.indices[-1] = 2
    with pytest.raises(ValueError, match="indices"):
        Schema.infer(X, n_jobs=2)


def test_one_row_of_numbers_is_still_checked():
    schema, _ = Schema.infer(np.eye(2))
    assert not schema.encode(np.array([[1, np.nan]]))[0].is_complete
    with pytest.raises(ValueError, match="Column 1 contains infinity"):
        schema.encode(np.array([[1, np.inf]]))
