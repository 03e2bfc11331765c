"""The classic post-pruning methods. Each works on ID3, C4.5 and CART trees.

Pass a pruner to a tree as ``pruning=``, or call its ``prune`` method on a fitted tree.
"""

from hedgerow.tree._pruning.base import Pruner
from hedgerow.tree._pruning.cost_complexity import CostComplexity
from hedgerow.tree._pruning.error_based import ErrorBased
from hedgerow.tree._pruning.one_pass import CriticalValue, MinimumError, Pessimistic, ReducedError
from hedgerow.tree._pruning.optimal import Optimal
from hedgerow.tree._pruning.record import PruningRecord

__all__ = [
    "CostComplexity",
    "CriticalValue",
    "ErrorBased",
    "MinimumError",
    "Optimal",
    "Pessimistic",
    "Pruner",
    "PruningRecord",
    "ReducedError",
]
