"""Skew heaps for kernels, on arrays that the caller owns."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgerow._jit.decorators import inline, subroutine
from hedgerow._jit.typing import Floats, Int32s

EMPTY_HEAP = -1


@dataclass(slots=True)
class SkewHeaps:
    """Disjoint skew heaps, whose items are indices into these arrays.

    A heap is identified by its root: the item with the highest priority and, among those, the lowest index.
    """

    priority: Floats
    left: Int32s
    right: Int32s

    @classmethod
    def allocate(cls, item_count: int) -> Self:
        """Return uninitialized storage for `item_count` items."""
        return cls(np.empty(item_count), np.empty(item_count, np.int32), np.empty(item_count, np.int32))


@subroutine
def merge_heaps(heaps: SkewHeaps, first: int, second: int) -> int:
    """Merge the heaps whose roots are `first` and `second`, and return the new root. Writes the links in `heaps`."""
    root = tail = EMPTY_HEAP
    while first != EMPTY_HEAP or second != EMPTY_HEAP:
        if first == EMPTY_HEAP or (second != EMPTY_HEAP and _has_precedence(heaps, second, first)):
            first, second = second, first
        if tail == EMPTY_HEAP:
            root = first
        else:
            heaps.left[tail] = first
        if second == EMPTY_HEAP:
            break
        tail = first
        first = heaps.right[first]
        heaps.right[tail] = heaps.left[tail]
    return root


@inline
def _has_precedence(heaps: SkewHeaps, item: int, other: int) -> bool:
    priority = heaps.priority
    return priority[item] > priority[other] or (priority[item] == priority[other] and item < other)


@inline
def push_heap(heaps: SkewHeaps, root: int, item: int, priority: float) -> int:
    """Add `item` with `priority` to the heap at `root`, and return the new root."""
    heaps.priority[item] = priority
    heaps.left[item] = EMPTY_HEAP
    heaps.right[item] = EMPTY_HEAP
    return merge_heaps(heaps, root, item)


@inline
def pop_heap(heaps: SkewHeaps, root: int) -> int:
    """Remove `root` from its heap, and return the new root."""
    return merge_heaps(heaps, heaps.left[root], heaps.right[root])
