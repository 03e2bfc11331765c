"""Binary search, copying and sorting for kernels, on arrays that the caller owns."""

from hedgerow._jit.decorators import inline, subroutine
from hedgerow._jit.intrinsics import select
from hedgerow._jit.typing import Array, Floats, Int32s


@inline
def search_sorted(sorted_values: Array, start: int, stop: int, value: float, is_inclusive: bool) -> int:
    """Return how many of ``sorted_values[start:stop]`` are below `value` or, if `is_inclusive`, at most `value`.

    The binary search takes the same number of steps for every `value`, so there is no branch to mispredict. Pass a
    constant for `is_inclusive`, so that inlining removes the test.
    """
    first = start
    length = stop - start
    while length > 0:
        half = length >> 1
        pivot = sorted_values[first + half]
        is_counted = pivot <= value if is_inclusive else pivot < value
        first = select(is_counted, first + length - half, first)
        length = half
    return first - start


@inline
def find_upper_bound(sorted_values: Array, start: int, stop: int, value: float) -> int:
    """Return how many of ``sorted_values[start:stop]`` are at most `value`."""
    return search_sorted(sorted_values, start, stop, value, True)


@inline
def copy_items(source: Array, destination: Array) -> None:
    """Copy `source` to the start of `destination`."""
    for index in range(len(source)):
        destination[index] = source[index]


@subroutine
def sort_by_key(items: Int32s, size: int, keys: Floats) -> None:
    """Shell sort ``items[:size]`` in place by ``keys[item]``, breaking ties by the item itself."""
    stride = size
    while stride > 1:
        stride = stride * 5 // 11 if stride > 12 else 1
        for start in range(stride, size):
            item = items[start]
            index = start
            while index >= stride:
                other = items[index - stride]
                if keys[other] < keys[item] or (keys[other] == keys[item] and other < item):
                    break
                items[index] = other
                index -= stride
            items[index] = item
