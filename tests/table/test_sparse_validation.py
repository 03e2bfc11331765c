"""Sparse input is converted to canonical CSR, or rejected."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from hedgerow._table.schema import Schema
from hedgerow._table.tables import SparseTable


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sparse_input_is_canonicalized_without_being_modified_or_densified(dtype):
    non_canonical = sparse.csr_matrix((np.array([1, 2, 3, 0], dtype), [2, 0, 2, 1], [0, 3, 4]), (2, 10**6))
    table = Schema.infer(non_canonical)[1]
    assert table.matrix[:, :3].toarray().tolist() == [[2, 0, 4], [0, 0, 0]]
    assert non_canonical.indices.tolist() == [2, 0, 2, 1]
    frame = pd.DataFrame(np.eye(3), columns=list("abc")).astype(pd.SparseDtype(float, 0))
    reordered = Schema.infer(frame)[0].encode(frame[list("cab")])[0]
    assert isinstance(reordered, SparseTable)
    assert (reordered.matrix.toarray() == np.eye(3)).all()


def test_a_sparse_matrix_with_out_of_range_indices_is_rejected():
    matrix = sparse.csr_matrix(np.eye(2))
    matrix.indices[0] = 99
    with pytest.raises(ValueError, match="indices"):
        Schema.infer(matrix)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.integers(-1, 4), max_size=3), min_size=1, max_size=4), st.booleans())
def test_any_csr_indices_are_rejected_or_canonicalized(rows, has_invalid_indptr):
    columns = np.array([column for row in rows for column in row], np.int32)
    indptr = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    X = sparse.csr_array((len(rows), 4))
    X.data = np.arange(1.0, len(columns) + 1)
    X.indices = columns
    X.indptr = indptr
    if has_invalid_indptr and len(rows) > 1 and len(columns):
        indptr[1] = len(columns) + 1
    if (np.diff(indptr) < 0).any() or not np.isin(columns, range(4)).all():
        with pytest.raises(ValueError, match=r"ind(ices|ptr|ex)"):
            Schema.infer(X)
        return
    canonical = Schema.infer(X)[1].matrix
    np.testing.assert_array_equal(canonical.toarray(), X.toarray())
    assert all((np.diff(row_indices) > 0).all() for row_indices in np.split(canonical.indices, canonical.indptr[1:-1]))
