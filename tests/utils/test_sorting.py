"""The kernels' sort, heap and binary search, against NumPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hedgerow._jit.decorators import kernel
from hedgerow._utils.heap import EMPTY_HEAP, SkewHeaps, pop_heap, push_heap
from hedgerow._utils.sorting import find_upper_bound, sort_by_key


@kernel
def sort_and_search(keys, sort_order, heap_order, heaps, limit, sorted_keys):
    sort_by_key(sort_order, len(keys), keys)
    heap = EMPTY_HEAP
    for item in range(len(keys)):
        heap = push_heap(heaps, heap, item, -keys[item])
    for index in range(len(keys)):
        heap_order[index] = heap
        heap = pop_heap(heaps, heap)
    return find_upper_bound(sorted_keys, 0, len(keys), limit)


@given(st.lists(st.integers(0, 20), max_size=200), st.integers(-1, 21))
def test_sort_heap_and_search_agree_with_numpy(keys, limit):
    keys = np.array(keys, float)
    sort_order, heap_order = np.tile(np.arange(len(keys), dtype=np.int32)[::-1], (2, 1))
    count = sort_and_search(keys, sort_order, heap_order, SkewHeaps.allocate(len(keys)), float(limit), np.sort(keys))
    assert sort_order.tolist() == heap_order.tolist() == np.argsort(keys, kind="stable").tolist()
    assert count == (keys <= limit).sum()
