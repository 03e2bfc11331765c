"""The record that a pruned tree keeps of its pruner's decisions."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hedgerow._jit.typing import Array
from hedgerow._table.summary import Summary

KEEP, PRUNE, RAISE = range(3)
ACTION_NAMES = np.array(["keep", "prune", "raise"], object)
REMOVED_NODE = -1


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PruningRecord:
    """Each decision of a pruner, and the statistics that it was based on.

    Attributes
    ----------
    rule : str
        The pruning method, and the quantities that it compares.
    chosen : dict
        The parameter values that the pruner used, whether they were given or selected.
    decisions : Summary
        One row for each split that the pruner evaluated: its ``node`` index and ``depth`` before pruning, its
        ``column`` and training ``weight``, the method's statistics, the ``action``, and its index after pruning
        (``now``), which is -1 if the node was removed.
    path : Summary
        One row for each candidate tree, if the method selected among several.
    """

    rule: str
    chosen: dict[str, float]
    n_leaves_before: int
    n_leaves_after: int
    path: Summary = field(default_factory=Summary)
    column_labels: Array  # the label of each feature column
    encoded_decisions: dict[str, Array]  # `decisions`, with "column" and "action" as integer codes

    @cached_property
    def decisions(self) -> Summary:
        decoded = {
            "column": self.column_labels[self.encoded_decisions["column"]],
            "action": ACTION_NAMES[self.encoded_decisions["action"]],
        }
        return Summary(self.encoded_decisions | decoded)

    def __repr__(self) -> str:
        params = "".join(f", {name} = {value:.6g}" for name, value in self.chosen.items())
        size_line = f"Leaves: {self.n_leaves_before:,} before, {self.n_leaves_after:,} after{params}."
        tables = [repr(table) for table in (self.path, self.decisions) if table]
        return "\n\n".join([self.rule, size_line, *tables])
