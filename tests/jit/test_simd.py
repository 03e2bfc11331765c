"""Vector operations, against NumPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hedgerow._jit import simd, simd_math
from hedgerow._jit.decorators import kernel


@kernel
def compute_logarithms(values, out):
    for start in range(0, len(values), simd.VECTOR_WIDTH):
        simd.store(out, start, simd_math.log(simd.load(values, start)))


@kernel
def compute_exponentials(values, out):
    for start in range(0, len(values), simd.VECTOR_WIDTH):
        simd.store(out, start, simd_math.exp(simd.load(values, start)))


@kernel
def compute_prefix_sums(integers, out):
    simd.store(out, 0, simd.to_float(simd.prefix_sum(simd.load(integers, 0))))


def test_the_vector_logarithm_is_within_a_few_ulps():
    rng = np.random.default_rng(0)
    values = np.concatenate([10 ** rng.uniform(-300, 300, 8000), 1 + rng.normal(size=8000) * 1e-9, np.ones(8)])
    actual = np.empty_like(values)
    compute_logarithms(values, actual)
    np.testing.assert_allclose(actual, np.log(values), rtol=1e-15)


def test_the_vector_exponential_is_within_a_few_ulps():
    values = np.linspace(-700, 700, 16000)
    actual = np.empty_like(values)
    compute_exponentials(values, actual)
    np.testing.assert_allclose(actual, np.exp(values), rtol=1e-15)


@given(st.lists(st.integers(-(2**48) + 1, 2**48 - 1), min_size=8, max_size=8))
def test_prefix_sums_are_exact(integers):
    actual = np.empty(8)
    compute_prefix_sums(np.array(integers), actual)
    assert actual.tolist() == np.cumsum(integers).tolist()
