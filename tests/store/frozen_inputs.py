"""The inputs of the frozen model files. Add new ones, but never change one: the snapshots depend on every value."""

import datetime as dt
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

TEST_ROW_COUNT = 8


@dataclass(frozen=True)
class Dataset:
    X_train: Any
    y_train: Any
    sample_weight: Any
    X_test: Any


def make_dataset(features, target, is_weighted):
    """Return the training and test rows. `features` and `target` are keys of `make_features` and `make_target`."""
    train_row_count = {"high_cardinality": 280, "rich": 240, "tall": 41_000}.get(features, 48)
    index = np.arange(train_row_count + TEST_ROW_COUNT)
    X = make_features(features, index)
    return Dataset(
        X_train=X[:train_row_count],
        y_train=make_target(target, index, features)[:train_row_count],
        sample_weight=index[:train_row_count] % 5 / 2 if is_weighted else None,
        X_test=X[train_row_count:],
    )


def make_numbers(index):
    """Return three columns in [-2, 2]. They are multiples of 1/16, so they are the same on every platform."""
    return (np.outer(index + 3, [17, 29, 43]) % [61, 59, 53] - 28) / 16


def make_features(name, index):
    """Return the feature table `name`, with one row for each item of `index`."""
    numbers = make_numbers(index)
    cities = [f"city {value**2 % 7}" for value in index]
    grades = np.digitize(numbers[:, 1], [-0.5, 0.5])
    match name:
        case "numeric" | "tall":
            return numbers
        case "float32":
            return numbers.astype(np.float32)
        case "sparse":
            return sparse.csr_array(np.where(np.abs(numbers) > 0.75, numbers, 0))
        case "gram":
            return numbers @ numbers[:-TEST_ROW_COUNT].T
        case "categorical":
            return pd.DataFrame({"city": cities, "grade": grades.astype(str), "flag": numbers[:, 0] > 0})
        case "high_cardinality":
            return pd.DataFrame({"number": numbers[:, 0], "code": (index % 70).astype(str)})
        case "mixed":
            return pd.DataFrame(
                {
                    "number": np.where(index % 7, numbers[:, 0], np.nan),
                    "grade": pd.Categorical.from_codes(np.where(index % 10, grades, -1), ["low", "mid", "high"], True),
                    "城市": [*cities[:-1], "unseen city"],
                    "flag": numbers[:, 2] > 0,
                }
            )
        case "temporal":
            durations = pd.to_timedelta(numbers * 16 @ [1, 1, 0], "D")
            return pd.DataFrame(
                {
                    "aware": pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + durations,
                    "naive": pd.Timestamp("2024-01-01") + pd.to_timedelta(index % 9, "D"),
                    "duration": pd.to_timedelta(numbers[:, 2], "h"),
                }
            )
        case "rich":
            moods = np.array(["Bad, 很差", "fine", "good 很好"])[np.digitize(numbers[:, 0], [-0.5, 0.5])]
            return pd.DataFrame(
                {
                    "number": numbers[:, 0],
                    "other": numbers[:, 1],
                    "review": [f"{mood} order {row}" for row, mood in zip(index, moods, strict=True)],
                    "city": cities,
                    "code": (index * 5 % 11).astype(str),
                    "date": pd.Timestamp("2024-03-01", tz="Europe/Paris") + pd.to_timedelta(index * 37 % 101 * 19, "h"),
                    "time": [dt.time(row % 24, row % 60) for row in index],
                }
            )
        case "typed_levels":
            levels = [
                [-1, 7, 2**60 + 1],
                [0.5, 1.5, 2.5],
                [Decimal("0.10"), Decimal("0.25"), Decimal("3")],
                [dt.date(2024, 1, day) for day in (1, 2, 3)],
                [dt.datetime(2024, 1, 1, hour) for hour in (1, 2, 3)],
                [dt.timedelta(days) for days in (1, 2, 3)],
            ]
            columns = [pd.Categorical.from_codes(index // step % 3, items) for step, items in enumerate(levels, 1)]
            return pd.DataFrame(dict(enumerate(columns)))
    raise KeyError(name)


def make_target(name, index, features):
    """Return the target `name` for the rows `index` of the feature table `features`."""
    numbers = make_numbers(index)
    signal = numbers[:, 0] + numbers[:, 1] / 2 + (index**2 % 7 - 2) / 4 + (index * 5 % 11 - 5) / 8
    if features == "high_cardinality":
        signal += index % 70 * 3 % 7 - 3
    binary = (signal > 0).astype(np.int64)
    multiclass = np.digitize(signal, [-0.5, 0.75]).astype(np.int64)
    return {
        "continuous": signal,
        "count": np.floor(np.abs(signal) * 2),
        "positive": np.abs(signal) + 0.5,
        "column_vector": signal[:, None],
        "two_continuous": np.c_[signal, numbers[:, 2]],
        "binary": binary,
        "multiclass": multiclass,
        "two_multiclass": np.c_[multiclass, binary],
        "multilabel": np.c_[binary, numbers[:, 2] > 0],
        "constant": np.zeros_like(binary),
        "separable": (numbers[:, 0] > 0).astype(np.int64),
        "unicode": np.array(["$low", "mid é", "高"])[multiclass],
        "object": np.array(["low", "mid", "high"], object)[multiclass],
        "string_dtype": np.array(["low", "mid", "high"], np.dtypes.StringDType())[multiclass],
        "ordered": pd.Series(pd.Categorical.from_codes(multiclass, ["low", "mid", "high"], ordered=True)),
        "bool": signal > 0,
        "uint8": (multiclass * 100).astype(np.uint8),
        "float": multiclass - 1.0,
        "date": np.array([dt.date(2024, 1, 1), dt.date(2025, 1, 1)])[binary],
        "datetime": np.array([dt.datetime(2024, 1, 1, hour, tzinfo=dt.UTC) for hour in (1, 2)])[binary],
        "timedelta": np.array([dt.timedelta(1), dt.timedelta(2, 3, 4)])[binary],
        "decimal": np.array([Decimal(1), Decimal(20)])[binary],
        "datetime64": np.array(["2024-01-01", "2025-01-01"], "M8[ns]")[binary],
    }[name]
