"""Recounts the training rows in each leaf of trees that were grown on cross-fitted encodings.

A fitted split orders the levels by their encoding from all folds, so a row may reach another leaf than in training.
"""

import math
from dataclasses import replace

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Int32s, Int64s
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.dataset import Dataset
from hedgerow._table.tables import slice_rows
from hedgerow.tree._format import Tree
from hedgerow.tree._predict.predictor import Predictor

_BLOCK_LEAF_COUNT = 2**19  # leaf indices that a thread holds at once
_COST_PER_LEAF = 5  # nanoseconds to find and count one


def recount_leaves(trees: list[Tree], dataset: Dataset, n_jobs: int | None) -> list[Tree]:
    """Return `trees` with the weight and the number of the rows of `dataset` that prediction sends to each leaf."""
    communicator = dataset.communicator
    weights = dataset.weights
    predictor = Predictor(trees, dataset.schema)
    node_offsets = np.cumsum([0, *(len(tree.is_split) for tree in trees)], dtype=np.int64)
    row_count_bits = communicator.sum(len(weights)).bit_length()
    _, weight_exponent = math.frexp(communicator.max(weights.max()))
    weight_scale = 2.0 ** min(1000, 62 - row_count_bits - weight_exponent)

    def count_rows(span: tuple[int, int]) -> Int64s:
        sums = np.zeros((2, node_offsets[-1]), np.int64)
        for start in range(span[0], span[1], block_size):
            stop = min(start + block_size, span[1])
            leaf_nodes = predictor.find_leaves(slice_rows(dataset.table, start, stop), 1)
            scaled_weights = np.ceil(weights[start:stop] * weight_scale).astype(np.int64)
            _accumulate_leaf_counts(leaf_nodes.ravel(), scaled_weights, node_offsets, sums[0], sums[1])
        return sums

    block_size = max(1024, _BLOCK_LEAF_COUNT // len(trees))
    work = _COST_PER_LEAF * len(weights) * len(trees)
    local_sums = np.sum(ThreadPool(n_jobs, work).parallel_for(count_rows, len(weights), work), axis=0)
    node_weights, node_counts = communicator.sum(local_sums)

    recounted_trees = []
    for tree, node_offset in zip(trees, node_offsets[:-1], strict=True):
        node_indices = node_offset + np.flatnonzero(~tree.is_split)
        leaves = tree.leaves.copy()
        leaves["weight"] = node_weights[node_indices] / weight_scale
        leaves["n_rows"] = node_counts[node_indices]
        recounted_trees.append(replace(tree, leaves=leaves))
    return recounted_trees


@kernel
def _accumulate_leaf_counts(
    leaf_nodes: Int32s, weights: Int64s, node_offsets: Int64s, node_weights: Int64s, node_counts: Int64s
) -> None:
    """Add each row with positive `weights` to `node_weights` and `node_counts`. `leaf_nodes` is (n_rows, n_trees)."""
    n_trees = len(node_offsets) - 1
    for row in range(len(weights)):
        if weights[row] > 0:
            for tree_index in range(n_trees):
                node_index = node_offsets[tree_index] + leaf_nodes[row * n_trees + tree_index]
                node_weights[node_index] += weights[row]
                node_counts[node_index] += 1
