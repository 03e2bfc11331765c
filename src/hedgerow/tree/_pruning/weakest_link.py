"""Minimal cost-complexity pruning (Breiman, Friedman, Olshen and Stone, 1984).

T(alpha) is the smallest pruned tree that minimizes risk + alpha * leaves. For `ccp_alpha`, a node's risk is its
cost divided by the root's weight, as in scikit-learn.
"""

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Floats, Int32s
from hedgerow._utils.heap import EMPTY_HEAP, SkewHeaps, merge_heaps, pop_heap, push_heap
from hedgerow.tree._format import Tree
from hedgerow.tree._nodes import Nodes

ALPHA_TOLERANCE = 1e-10  # alphas whose relative difference is smaller form one step of the path


def prune_by_ccp_alpha(tree: Tree, ccp_alpha: float) -> Tree:
    """Return T(ccp_alpha) of `tree`, or `tree` itself if `ccp_alpha` is 0."""
    if ccp_alpha == 0:
        return tree
    nodes = Nodes(tree)
    return nodes.collapse(_compute_impurity_alphas(nodes) <= ccp_alpha * (1 + ALPHA_TOLERANCE))


def compute_pruning_path(tree: Tree) -> tuple[Floats, Floats]:
    """Return the ascending alphas at which T(alpha) changes, starting with 0, and the risk of each of those trees."""
    nodes = Nodes(tree)
    alphas = _compute_impurity_alphas(nodes)[tree.is_split]
    order = np.argsort(alphas)
    alphas = np.append(0.0, alphas[order])
    risks = np.cumsum(np.append(tree.leaves["cost"].sum(), tree.splits["gain"][order])) / nodes.weight[0]
    is_step_end = np.append(alphas[1:] > alphas[:-1] * (1 + ALPHA_TOLERANCE), True)
    return alphas[is_step_end], risks[is_step_end]


def _compute_impurity_alphas(nodes: Nodes) -> Floats:
    return compute_effective_alphas(nodes, nodes.interleave_items(nodes.tree.splits["gain"] / nodes.weight[0], 0.0))


def compute_effective_alphas(nodes: Nodes, risk_decreases: Floats) -> Floats:
    """Return, for each node, the smallest alpha at which T(alpha) lacks its split.

    `risk_decreases` holds the risk that each split removes, without the splits below it.
    """
    heaps = SkewHeaps.allocate(len(nodes))
    heap_roots = np.full(len(nodes), EMPTY_HEAP, np.int32)
    _compute_effective_alphas(nodes.parent, risk_decreases.copy(), nodes.n_children - 1, heaps, heap_roots)
    return heaps.priority


@kernel
def _compute_effective_alphas(
    parent: Int32s, risk_decreases: Floats, extra_leaves: Int32s, heaps: SkewHeaps, heap_roots: Int32s
) -> None:
    """Write the alphas to ``heaps.priority``, bottom-up in O(n log n). The other arrays but `parent` are overwritten.

    A node's heap holds groups of the splits below it that are pruned together, at alpha = risk decrease / extra
    leaves. A group whose alpha is at least the node's joins the node's group, as it is removed with the node.
    """
    alphas = heaps.priority
    for node in range(len(parent) - 1, -1, -1):
        if extra_leaves[node] < 0:
            alphas[node] = 0.0
            continue
        heap = heap_roots[node]
        while heap != EMPTY_HEAP and alphas[heap] * extra_leaves[node] >= risk_decreases[node]:
            risk_decreases[node] += risk_decreases[heap]
            extra_leaves[node] += extra_leaves[heap]
            heap = pop_heap(heaps, heap)
        heap = push_heap(heaps, heap, node, risk_decreases[node] / extra_leaves[node])
        if node > 0:
            heap_roots[parent[node]] = merge_heaps(heaps, heap_roots[parent[node]], heap)
    for node in range(1, len(parent)):
        alphas[node] = min(alphas[node], alphas[parent[node]])
