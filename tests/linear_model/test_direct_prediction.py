"""Predictions that bypass the design matrix, and the lazily computed singular values."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import hedgerow
from hedgerow import Lasso, LinearRegression, Ridge


def make_sparse_problem(seed=0, row_count=60):
    rng = np.random.default_rng(seed)
    X = sparse.random_array((row_count, 12), density=0.3, format="csr", rng=rng)
    return X, X @ rng.normal(size=12) + 3


@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
@pytest.mark.parametrize("seed", range(5))
def test_csr_with_unsorted_and_duplicate_indices_matches_dense_product(seed, index_dtype):
    model = Ridge().fit(*make_sparse_problem(seed))
    rng = np.random.default_rng(seed)
    indptr = np.append(0, rng.integers(8, size=30).cumsum()).astype(index_dtype)
    indices = rng.integers(12, size=indptr[-1]).astype(index_dtype)
    X = sparse.csr_array((rng.normal(size=len(indices)), indices, indptr), (30, 12))
    np.testing.assert_allclose(model.predict(X), X.toarray() @ model.coef_ + model.intercept_, rtol=1e-12)


def test_csr_prediction_has_same_bits_for_any_format_batch_and_thread_count():
    model = Ridge(n_jobs=1).fit(*make_sparse_problem())
    X, _ = make_sparse_problem(1, 200_000)
    expected = model.predict(X)
    np.testing.assert_allclose(expected, X @ model.coef_ + model.intercept_, rtol=1e-12)
    np.testing.assert_array_equal(model.set_params(n_jobs=2).predict(X), expected)
    np.testing.assert_array_equal(model.predict(X[:50].tocsc()), expected[:50])
    np.testing.assert_array_equal(model.predict(X[7:8]), expected[7:8])


def test_csr_nan_is_imputed():
    X, y = make_sparse_problem()
    model = Ridge().fit(X, y)
    X.data[::7] = np.nan
    np.testing.assert_allclose(model.predict(X), model.predict(X.toarray()), rtol=1e-12, equal_nan=False)


def test_csr_infinity_is_rejected_under_zero_coefficient():
    X, y = make_sparse_problem()
    model = Lasso(alpha=100).fit(X, y)
    assert not model.coef_.any()
    X.data[5] = np.inf
    with pytest.raises(ValueError, match="contains infinity"):
        model.predict(X)


@pytest.mark.parametrize(
    ("array_name", "value"), [("indices", 12), ("indices", -1), ("indices", 2**32), ("indptr", 10**6), ("indptr", -5)]
)
def test_malformed_csr_is_rejected(array_name, value):
    X, y = make_sparse_problem()
    model = Ridge().fit(X, y)
    X.indices = X.indices.astype(np.int64)
    X.indptr = X.indptr.astype(np.int64)
    getattr(X, array_name)[3] = value
    with pytest.raises(ValueError, match=r"ind(ices|ptr|ex)"):
        model.predict(X)


def test_csr_shape_and_names_are_checked():
    X, y = make_sparse_problem()
    model = Ridge().fit(X, y)
    with pytest.raises(ValueError, match="has 11 features"):
        model.predict(X[:, :11])
    model.fit(pd.DataFrame(X.toarray()).add_prefix("x"), y)
    with pytest.warns(UserWarning, match="valid feature names"):
        model.predict(X)


def test_long_frame_prediction_equals_that_of_short_slices():
    rng = np.random.default_rng(0)
    row_count = 40_000
    X = pd.DataFrame(
        {
            "number": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(size=row_count)),
            "level": pd.Categorical(rng.choice(["a", "b", None], row_count)),
            "count": rng.integers(5, size=row_count),
        }
    )
    model = Ridge().fit(X[:200], rng.normal(size=(200, 2)))
    expected = np.vstack([model.predict(X[start : start + 2000]) for start in range(0, row_count, 2000)])
    np.testing.assert_array_equal(model.predict(X), expected)


def test_unread_singular_values_survive_copy_pickle_and_save(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 100)) + 5
    y = rng.normal(size=300)
    expected = np.linalg.svdvals(X - X.mean(axis=0))
    payload = pickle.dumps(LinearRegression().fit(X, y))
    assert len(payload) < 100 * 100 * 8 / 4  # it excludes the Gram matrix
    hedgerow.save(LinearRegression().fit(X, y), tmp_path / "model")
    model = LinearRegression().fit(X, y)
    for restored in (copy.deepcopy(model), model, pickle.loads(payload), hedgerow.load(tmp_path / "model")):
        assert type(restored.singular_) is np.ndarray
        np.testing.assert_allclose(restored.singular_, expected, rtol=1e-10)
