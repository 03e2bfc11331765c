"""Tests the encoding of a table as a design matrix, and that matrix's products."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.schema import Schema
from hedgerow.linear_model._column_statistics import compute_moments
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._direct_prediction import predict_from_columns
from hedgerow.linear_model._encoder import DesignEncoder


def fit_encoder(X, row_weights):
    schema, table = Schema.infer(X)
    return DesignEncoder.fit(schema, table, np.asarray(row_weights, float), ThreadPool(1, 0))


def test_a_frame_is_one_hot_encoded_and_imputed():
    X = pd.DataFrame({"x": [1, None, 4, 9], "kind": ["b", "a", None, "a"], "flag": [True, False, True, True]})
    encoder, matrix = fit_encoder(X, [2, 1, 1, 0])
    assert encoder.term_names.tolist() == ["x", "kind=a", "kind=b", "flag", "x is missing", "kind is missing"]
    expected = [[1, 0, 1, 1, 0, 0], [2, 1, 0, 0, 1, 0], [4, 0, 0, 1, 0, 1], [9, 1, 0, 1, 0, 0]]
    np.testing.assert_allclose(matrix.to_array(as_sparse=False), expected)
    test_table, _ = encoder.schema.encode(pd.DataFrame({"x": [0.0], "kind": ["new"], "flag": [None]}))
    test_matrix = encoder.transform(test_table)
    np.testing.assert_allclose(test_matrix.to_array(as_sparse=True).toarray(), [[0, 0, 0, 0.75, 0, 1]])


def test_sparse_missing_values_are_imputed_like_dense_ones():
    X = np.array([[0, np.nan], [3, 2], [0, 0]])
    _, dense_matrix = fit_encoder(X, [1, 1, 1])
    _, sparse_matrix = fit_encoder(sparse.csr_array(X), [1, 1, 1])
    expected = dense_matrix.to_array(as_sparse=False)
    np.testing.assert_allclose(sparse_matrix.to_array(as_sparse=False), expected)
    np.testing.assert_allclose(compute_moments(sparse_matrix, np.ones(3)), [expected.mean(0), expected.var(0)])
    assert np.isnan(X[0, 1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("n_dense", "n_sparse", "n_rows"),
    [(0, 9, 50), (1, 0, 5), (3, 0, 600), (7, 0, 99), (8, 0, 99), (2, 3, 9), (7, 9, 1100), (19, 9, 30_000)],
)
def test_products_match_numpy(n_dense, n_sparse, n_rows, dtype):
    rng = np.random.default_rng(0)
    dense_block = rng.normal(size=(n_rows, n_dense)).astype(dtype)
    center = rng.normal(size=n_dense)
    sparse_block = sparse.random(n_rows, n_sparse, 0.3, "csr", random_state=0)
    matrix = DesignMatrix(
        dense=dense_block,
        sparse=sparse_block if n_sparse else None,
        terms=np.arange(n_dense + n_sparse),
        center=center,
        intercept_scaling=2,
        pool=ThreadPool(3, 1e9),
    )
    array = np.hstack([dense_block - center, sparse_block.toarray(), np.full((n_rows, 1), 2)])
    vector = rng.normal(size=array.shape[1])
    row_weights = rng.random(n_rows) * (rng.random(n_rows) < 0.7)
    expected_gram = (array.T * row_weights) @ array
    np.testing.assert_allclose(matrix.matvec(vector), array @ vector, atol=1e-12)
    np.testing.assert_allclose(matrix.rmatvec(row_weights), row_weights @ array)
    np.testing.assert_allclose(matrix.compute_gram(row_weights), expected_gram)
    np.testing.assert_allclose(matrix.gram_matvec(row_weights, vector), expected_gram @ vector)
    np.testing.assert_allclose(matrix.compute_gram_diagonal(row_weights), expected_gram.diagonal())
    assert matrix.compute_quadratic_form(row_weights, vector) == pytest.approx(vector @ expected_gram @ vector)
    y = rng.normal(size=n_rows)
    _, rhs, squares = matrix.compute_normal_equations(row_weights, y, 0.5)
    np.testing.assert_allclose(rhs, (row_weights * (y - 0.5)) @ array)
    assert squares == pytest.approx(row_weights @ (y - 0.5) ** 2)
    errors = array @ vector - (y - 0.5)
    products, squares = matrix.compute_error_products(row_weights, vector, y, 0.5)
    np.testing.assert_allclose(products, (row_weights * errors) @ array)
    assert squares == pytest.approx(row_weights @ errors**2)


@pytest.mark.parametrize("width", [1, 6, 8, 13, 70])
def test_sums_skip_missing_values_in_rows_of_weight_zero(width):
    rng = np.random.default_rng(width)
    values = rng.normal(size=(103, width))
    row_weights = rng.random(103) * (rng.random(103) < 0.4)
    matrix = DesignMatrix(dense=np.where(row_weights[:, None] > 0, values, np.nan), terms=np.arange(width))
    np.testing.assert_allclose(matrix.rmatvec(row_weights)[:-1], row_weights @ values)
    np.testing.assert_allclose(matrix.compute_gram(row_weights)[:-1, :-1], (values.T * row_weights) @ values)


@pytest.mark.parametrize("seed", range(5))
def test_prediction_from_columns_matches_the_design_matrix(seed):
    rng = np.random.default_rng(seed)

    def draw_frame(row_count, level_count, missing_fractions):
        X = pd.DataFrame({"x": rng.normal(size=row_count), "count": rng.integers(9, size=row_count)})
        X["kind"] = rng.integers(level_count, size=row_count).astype(str)
        X["empty"] = rng.normal(size=row_count)
        return X.mask(rng.random(X.shape) < missing_fractions)

    encoder, _ = fit_encoder(draw_frame(50, 4, [*rng.choice([0, 0.3], 3), 1]), np.ones(50))
    table, _ = encoder.schema.encode(draw_frame(40_000, 6, 0.2))
    weights = rng.normal(size=(1 + seed % 3, encoder.n_terms + 1))
    expected = encoder.transform(table).to_array(as_sparse=False) @ weights[:, :-1].T + weights[:, -1]
    np.testing.assert_allclose(predict_from_columns(encoder, table, weights, n_jobs=2), expected, atol=1e-12)
