"""Decides from a run's validation history when to stop, and which round was best."""

from dataclasses import dataclass, field

import numpy as np

from hedgerow._jit.typing import Floats


@dataclass
class ValidationHistory:
    """The criterion after each round of a run: the mean validation loss or, with `scoring`, the negated score.

    A score such as accuracy stays constant over many rounds that lower the loss, so the loss breaks its ties.
    """

    tol: float = 0.0
    keys: list[tuple[float, float]] = field(default_factory=list)  # the criterion and the loss
    last_improved_round: int = 0  # counted from 1; an improvement must exceed `tol`

    @property
    def losses(self) -> Floats:
        return np.array([criterion for criterion, _ in self.keys])

    @property
    def best_key(self) -> tuple[float, float]:
        return min(self.keys)

    @property
    def n_best_rounds(self) -> int:
        """The number of rounds that gave the lowest criterion."""
        return self.keys.index(self.best_key) + 1 if self.keys else 0

    def append(self, criterion: float, loss: float) -> None:
        """Record the `criterion` and the `loss` after one more round."""
        best_criterion, best_loss = self.keys[self.last_improved_round - 1] if self.keys else (np.inf, np.inf)
        self.keys.append((criterion, loss))
        is_tied = best_criterion - self.tol <= criterion <= best_criterion
        if criterion < best_criterion - self.tol or (is_tied and loss < best_loss - self.tol):
            self.last_improved_round = len(self.keys)
