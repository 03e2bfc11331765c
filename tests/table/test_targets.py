"""Validation of targets, sample weights and class weights."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from hedgerow._table.targets import apply_class_weights, read_labels, read_numbers, read_weights

LABELS = ["b", "a", "b"]


@pytest.mark.parametrize(
    "y",
    [
        LABELS,
        pd.Series(LABELS),
        pd.Series(pd.Categorical(LABELS, ["c", "b", "a"], ordered=True)),
        pd.Categorical(LABELS),
        pl.Series(LABELS, dtype=pl.Categorical),
        pa.array(LABELS),
        pa.chunked_array([LABELS]).dictionary_encode(),
        pl.DataFrame({"y": LABELS}),
    ],
)
def test_classes_are_sorted_in_any_container(y):
    labels = read_labels(y, 3)
    assert labels.classes[0].tolist() == ["a", "b"]
    assert labels.codes.tolist() == [[1, 0, 1]]


@pytest.mark.parametrize("dtype", ["Int64", "category", object, "int64[pyarrow]"])
def test_integer_labels_keep_an_integer_dtype(dtype):
    assert read_labels(pd.Series([10, 9], dtype=dtype), 2).classes[0].dtype == np.int64


@pytest.mark.parametrize(
    ("read_argument", "values", "message"),
    [
        (read_labels, pd.Series(["a", None], name="kind"), "'kind'.*missing.*row 1"),
        (read_labels, ["a", np.nan], "missing.*row 1"),
        (read_labels, pl.Series([1.0, np.nan]), "missing.*row 1"),
        (read_labels, [1, 2.5], "2.5 in row 1.*regressor"),
        (read_labels, [1, "a"], "mixes types"),
        (read_labels, [1, 2, 3], "X has 2 rows and y has 3"),
        (read_numbers, pa.chunked_array([[1, None]]), "missing.*row 1"),
        (read_numbers, [1, np.inf], "inf in row 1"),
        (read_numbers, [1, 1e200], "row 1.*rescale"),
        (read_numbers, ["low", "high"], "'low'.*classifier"),
        (read_weights, [1, -1], "-1.0 in row 1"),
        (read_weights, [1, np.nan], "sample_weight is missing"),
        (read_weights, [0, 0], "zero"),
        (read_weights, np.ones((2, 2)), "1D"),
    ],
)
def test_an_invalid_target_or_weight_is_rejected_with_its_row(read_argument, values, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read_argument(values, 2)


def test_class_weights_multiply_sample_weights():
    labels = read_labels(LABELS, 3)
    weights = np.array([1.0, 2.0, 5.0])
    assert apply_class_weights("balanced", labels, weights) == pytest.approx([4 / 6, 4, 20 / 6])
    assert apply_class_weights({"a": 3}, labels, weights).tolist() == [1, 6, 5]
    assert apply_class_weights({"a": 3, "b": 1, "absent from this fold": 2}, labels, weights).tolist() == [1, 6, 5]
    for class_weight, message in [
        ({"A": 3}, "'A'"),
        ({"a": -1}, "0 or more"),
        ({"a": 0, "b": 0}, "zero"),
        ([{}, {}], "one dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            apply_class_weights(class_weight, labels, weights)
    assert weights.tolist() == [1, 2, 5]


@pytest.mark.parametrize(
    "y",
    [
        pd.Series(pd.to_datetime(["2020-01-01", "2021-01-01"]).tz_localize("Europe/Paris")),
        pd.Series([-1, 2**63 + 1], dtype=object),
    ],
)
def test_labels_that_numpy_would_alter_are_preserved(y):
    assert read_labels(y, 2).classes[0].tolist() == y.tolist()
