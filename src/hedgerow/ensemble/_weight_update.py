"""AdaBoost's update: a member's weighted error sets the weight of its vote, and raises the weights of its errors.

Classification uses SAMME (Zhu et al., 2009), which for two classes is discrete AdaBoost. Regression uses AdaBoost.R2
(Drucker, 1997). Both multiply a row's weight by exp(vote weight * loss), up to normalization.
"""

import math
from dataclasses import dataclass

import numpy as np

from hedgerow._jit.decorators import inline
from hedgerow._jit.typing import Array, Floats
from hedgerow.ensemble._row_blocks import RowBlocks

MIN_ROW_WEIGHT = 1e-300  # as a fraction of the total
MAX_VOTE_WEIGHT = 600.0  # beyond it, the weights of the correctly predicted rows would underflow
_ZERO_ERROR_SUBSTITUTE = 1e-10


@dataclass(frozen=True)
class WeightUpdate:
    """The update rule of one fit. Row weights are normalized to a sum of 1."""

    n_classes: int  # 0 in regression
    learning_rate: float
    loss: str = "linear"  # of AdaBoost.R2: "linear", "square" or "exponential"

    @property
    def chance_error(self) -> float:
        """The error of random guessing, which a member must stay below."""
        return 1 - 1 / self.n_classes if self.n_classes else 0.5

    def compute_losses(
        self, predictions: Floats, y_true: Array, weights: Floats, blocks: RowBlocks
    ) -> tuple[Floats, float]:
        """Return each row's loss, from 0 to 1, and their mean by `weights`.

        In classification, `predictions` and `y_true` hold class indices.
        """
        losses = np.empty(len(weights))

        def write_residuals(rows: slice) -> float:
            residuals = np.abs(predictions[rows] - y_true[rows], out=losses[rows])
            residuals[weights[rows] == 0] = 0.0
            return residuals.max()

        def write_losses(rows: slice) -> float:
            if self.n_classes:
                losses[rows] = predictions[rows] != y_true[rows]
            else:
                losses[rows] = self._convert_residuals(losses[rows] / max_residual)
            return np.einsum("i,i", losses[rows], weights[rows])

        max_residual = 1.0 if self.n_classes else np.max(blocks.map(write_residuals)) or 1.0
        return losses, float(sum(blocks.map(write_losses)))

    def _convert_residuals(self, residuals: Floats) -> Floats:
        """Return the losses of absolute `residuals` from 0 to 1."""
        if self.loss == "square":
            return np.square(residuals)
        if self.loss == "exponential":
            return -np.expm1(-residuals)
        return residuals

    def compute_vote_weight(self, error: float) -> float:
        """Return the vote weight of a member whose weighted mean loss is `error`."""
        if not self.n_classes and not 0 < error < 0.5:
            return 1.0
        return compute_samme_vote_weight(float(error), self.learning_rate, self.n_classes)

    def update_weights(self, weights: Floats, losses: Floats, vote_weight: float, blocks: RowBlocks) -> Floats:
        """Return the next round's row weights. A positive item of `weights` stays positive."""
        updated = np.empty(len(weights))

        def multiply_weights(rows: slice) -> float:
            if self.n_classes:  # a loss is 0 or 1, so one exponential serves all the rows
                factors = losses[rows] + (1 - losses[rows]) * np.exp(-vote_weight)
            else:
                factors = np.exp(vote_weight * (losses[rows] - 1))
            return np.multiply(weights[rows], factors, out=updated[rows]).sum()

        def normalize_weights(rows: slice) -> None:
            np.maximum(updated[rows] / total_weight, MIN_ROW_WEIGHT * (weights[rows] > 0), out=updated[rows])

        total_weight = sum(blocks.map(multiply_weights))
        blocks.map(normalize_weights)
        return updated


@inline
def compute_samme_vote_weight(error: float, learning_rate: float, n_classes: int) -> float:
    """Return learning_rate * (log((1 - error) / error) + log(n_classes - 1)). Regression has no second term."""
    if not error > 0:
        error = _ZERO_ERROR_SUBSTITUTE
    return learning_rate * (math.log1p(-error) - math.log(error) + math.log(max(1, n_classes - 1)))


@inline
def compute_samme_factors(
    correct_weight: float, error_weight: float, vote_weight: float, total_weight: float
) -> tuple[float, float]:
    """Return the factors of `WeightUpdate.update_weights` for a correct and for a misclassified row, for a kernel.

    They follow from those rows' sums, `correct_weight` and `error_weight`, and normalize to `total_weight`.
    """
    error_factor = total_weight / (error_weight + correct_weight * np.exp(-vote_weight))
    return error_factor * np.exp(-vote_weight), error_factor
