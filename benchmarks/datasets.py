"""Loads or generates the benchmark datasets, and encodes them for each kind of model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.metrics import accuracy_score, r2_score

TRAIN_FRACTION = 0.8
MAX_ONE_HOT_LEVELS = 50


@dataclass
class BenchmarkDataset:
    """Features and a target as they were loaded. The encodings are computed on first use."""

    name: str
    X_raw: pd.DataFrame | sparse.csr_matrix
    y_raw: np.ndarray

    @property
    def row_count(self):
        return len(self.y_raw)

    @property
    def is_sparse(self):
        return sparse.issparse(self.X_raw)

    @cached_property
    def is_regression(self):
        return self.y_raw.dtype.kind in "if" and len(np.unique(self.y_raw)) > 100

    @property
    def is_binary(self):
        return not self.is_regression and self.y.max() == 1

    @property
    def estimator_suffix(self):
        return "Regressor" if self.is_regression else "Classifier"

    @cached_property
    def text_columns(self):
        return [] if self.is_sparse else list(self.X_raw.select_dtypes(exclude="number"))

    @cached_property
    def y(self):
        """The target as float64 values or as class indices."""
        return self.y_raw.astype(float) if self.is_regression else np.unique(self.y_raw, return_inverse=True)[1]

    @cached_property
    def y_standardized(self):
        return (self.y - self.y.mean()) / self.y.std() if self.is_regression else self.y

    @cached_property
    def X_ordinal(self):
        """The features as float32, with text as integer codes. Missing numeric values remain NaN."""
        if self.is_sparse:
            return self.X_raw.astype(np.float32)
        codes = {name: self.X_raw[name].astype("category").cat.codes for name in self.text_columns}
        return np.ascontiguousarray(self.X_raw.assign(**codes).to_numpy(np.float32))

    @cached_property
    def X_categorical(self):
        """The frame with its text as pandas categories, in the training rows and the test rows alike."""
        return self.X_raw.astype(dict.fromkeys(self.text_columns, "category"))

    @cached_property
    def X_imputed(self):
        """`X_ordinal` with missing values replaced by the column's median, which every peer accepts."""
        if self.is_sparse:
            return self.X_ordinal
        return np.where(np.isnan(self.X_ordinal), np.nanmedian(self.X_ordinal, axis=0), self.X_ordinal)

    @cached_property
    def X_standardized(self):
        """`X_imputed` as float64 with unit variance, and text of up to `MAX_ONE_HOT_LEVELS` levels one-hot encoded.

        Pixels are scaled to [0, 1] instead, and sparse values are not scaled.
        """
        X = self.X_raw
        if self.is_sparse:
            return sparse.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)
        if (X.dtypes == np.uint8).all():
            return self.X_imputed.astype(float) / 255
        one_hot_columns = [name for name in self.text_columns if X[name].nunique() <= MAX_ONE_HOT_LEVELS]
        indicators = [pd.get_dummies(X[name], dtype=float) for name in one_hot_columns]
        numeric = self.X_imputed[:, ~X.columns.isin(one_hot_columns)].astype(float)
        deviations = numeric.std(axis=0)
        numeric = (numeric - numeric.mean(axis=0)) / np.where(deviations > 0, deviations, 1)
        return np.ascontiguousarray(np.hstack([numeric, *indicators]))

    @property
    def y_train(self):
        return self.split_rows(self.y)[0]

    @property
    def y_test(self):
        return self.split_rows(self.y)[1]

    def split_rows(self, rows):
        """Return the training rows and the test rows of `rows`, which is an encoding of X or y."""
        train_count = int(TRAIN_FRACTION * self.row_count)
        return rows[:train_count], rows[train_count:]

    def truncate(self, row_count):
        """Return a dataset of the first `row_count` rows, or of all rows if it is None. The task does not change."""
        truncated = replace(self, X_raw=self.X_raw[:row_count], y_raw=self.y_raw[:row_count])
        truncated.is_regression = self.is_regression
        return truncated

    def compute_test_score(self, predictions):
        """Return the R² or the accuracy of `predictions` for the test rows."""
        metric = r2_score if self.is_regression else accuracy_score
        return metric(self.y_test, predictions)


def select_dense(datasets):
    return [dataset for dataset in datasets if not dataset.is_sparse]


def select_classification(datasets):
    return [dataset for dataset in datasets if not dataset.is_regression]


def find_longest(datasets):
    return max(datasets, key=lambda dataset: dataset.row_count)


def group_by_layout(datasets):
    """Return the datasets under the keys "dense" and "sparse". A layout without datasets is omitted."""
    groups = {"dense": select_dense(datasets), "sparse": [dataset for dataset in datasets if dataset.is_sparse]}
    return {layout: group for layout, group in groups.items() if group}


def slice_single_rows(X, max_count):
    """Return up to `max_count` rows of `X`, each as a matrix of one row."""
    return [X[index : index + 1] for index in range(min(max_count, X.shape[0]))]


def convert_to_ydf_columns(X):
    """Return the array `X` as a dict of contiguous columns, which is YDF's input format."""
    return {f"x{index}": column for index, column in enumerate(X.T.copy())}


def discretize_target(y, n_classes):
    """Return class indices that divide the continuous `y` into `n_classes` classes of equal size."""
    return np.digitize(y, np.quantile(y, np.linspace(0, 1, n_classes + 1)[1:-1]))


def generate_dataset(n_rows, n_columns=28, n_classes=2, name=None, seed=0):
    """Generate continuous features and a noisy target with interactions. `n_classes=0` means regression."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns), np.float32)
    signal = X[:, 0] + X[:, 1] * X[:, 2] + np.sin(2 * X[:, 3]) + 0.5 * X[:, 4:8].sum(axis=1)
    y = signal + 0.5 * rng.standard_normal(n_rows)
    if n_classes:
        y = discretize_target(y, n_classes)
    frame = pd.DataFrame(X, copy=False).add_prefix("x")
    return BenchmarkDataset(name or f"generated {n_rows:,} x {n_columns}", frame, y)


def _generate_text_dataset(n_rows):
    numeric = generate_dataset(n_rows, n_columns=8, n_classes=0)
    rng = np.random.default_rng(1)
    X = numeric.X_raw
    y = numeric.y_raw
    for n_levels in (6, 30, 2000):
        codes = rng.zipf(1.3, n_rows) % n_levels
        X[f"text{n_levels}"] = rng.permutation(n_levels)[codes].astype(str)
        y = y + rng.standard_normal(n_levels)[codes]
    return BenchmarkDataset("generated text", X, y > np.median(y))


def _generate_sparse_dataset(n_rows):
    rng = np.random.default_rng(2)
    row_indices = np.repeat(np.arange(n_rows), 30)
    column_indices = rng.zipf(1.2, 30 * n_rows) % 10_000
    X = sparse.csr_matrix((rng.random(30 * n_rows), (row_indices, column_indices)), (n_rows, 10_000))
    return BenchmarkDataset("generated sparse", X, X @ rng.standard_normal(10_000) > 0)


def load_datasets(directory, name_filters=()):
    """Load the datasets in `directory`, or generate some if it is None.

    The files are svmlight files, and Parquet files with a column named `target`. Their rows must be shuffled. If there
    are `name_filters`, a dataset's name must contain one of them.
    """

    def is_selected(name):
        return not name_filters or any(substring in name for substring in name_filters)

    if directory is None:
        datasets = [
            generate_dataset(30_000),
            generate_dataset(20_000, n_columns=100, n_classes=10),
            generate_dataset(20_000, n_columns=10, n_classes=0, name="generated regression"),
            _generate_text_dataset(30_000),
            _generate_sparse_dataset(10_000),
        ]
        return [dataset for dataset in datasets if is_selected(dataset.name)]
    datasets = []
    for path in sorted([*directory.glob("*.parquet"), *directory.glob("*.svmlight*")]):
        name = path.name.split(".")[0]
        if not is_selected(name):
            continue
        if path.suffix == ".parquet":
            frame = pd.read_parquet(path)
            datasets.append(BenchmarkDataset(name, frame.drop(columns="target"), frame["target"].to_numpy()))
        else:
            datasets.append(BenchmarkDataset(name, *load_svmlight_file(path)))
    return datasets
