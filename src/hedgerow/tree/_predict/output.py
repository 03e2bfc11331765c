"""The output of a traversal kernel: either the sums of the leaf values or the indices of the leaves."""

from dataclasses import dataclass

from hedgerow._jit.decorators import inline
from hedgerow._jit.types import CachedType
from hedgerow._jit.typing import Array, Floats, Int32s, Int64s
from hedgerow.tree._predict.packing import PackedForest, get_leaf_value_index


@dataclass(slots=True)
class TraversalOutput(CachedType):
    """The output arrays for `n_rows` rows. Exactly one of `sums` and `leaves` is not empty."""

    n_rows: int
    skipped: Array  # (n_rows,) or empty; if bit t of a row's item is set, tree t is skipped for that row
    sums: Floats  # (n_rows * n_groups * value_width,), to which the leaf values are added
    leaves: Int32s  # (n_rows * n_trees,), which receives the node index of each leaf


@inline
def is_tree_used(skipped: Array, row: int, tree: int) -> bool:
    return len(skipped) == 0 or not ((skipped[row] >> tree) & 1)


@inline
def write_tree_output(
    output: TraversalOutput, packed: PackedForest, leaf_payloads: Int64s, tree: int, first_row: int, n_rows: int
) -> None:
    """Write the result of `tree` for `n_rows` rows from `first_row` to ``output.leaves`` or ``output.sums``.

    `leaf_payloads` holds the `test` field of each row's leaf. Callers write the trees in order, so that a row's sums do
    not depend on the other rows of its batch.
    """
    if len(output.leaves):
        for row in range(n_rows):
            output.leaves[(first_row + row) * len(packed.roots) + tree] = leaf_payloads[row] >> 32
        return
    width = packed.value_width
    values = packed.values
    skipped = output.skipped
    stride = width * packed.n_groups
    group_offset = (tree % packed.n_groups) * width if packed.n_groups > 1 else 0
    sums = output.sums[first_row * stride + group_offset :]
    for row in range(n_rows):
        if is_tree_used(skipped, first_row + row, tree):
            value_index = get_leaf_value_index(leaf_payloads[row])
            if value_index < 0:  # a pure leaf of class ~value_index
                sums[row * stride + ~value_index] += 1.0
            elif width == 1:
                sums[row * stride] += values[value_index]
            else:
                for item in range(width):
                    sums[row * stride + item] += values[value_index * width + item]
