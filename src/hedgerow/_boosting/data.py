"""The input of one boosting run: its datasets, and the raw predictions that it starts from."""

from dataclasses import dataclass, replace
from typing import Self

from hedgerow._jit.typing import Bools, Floats
from hedgerow._table.dataset import Dataset


@dataclass(frozen=True, kw_only=True)
class BoostingData:
    """The validation rows are a dataset of their own, or rows of the training table that are held out."""

    training: Dataset  # a held-out row has weight 0 here
    validation: Dataset | None = None
    holdout_weights: Floats | None = None  # the validation weight of each row of `training`, if any are held out
    # An array for each of `datasets`, of shape (n_rows, n_outputs), or (1, n_outputs) if all its rows are equal.
    initial_raw_predictions: list[Floats]

    @property
    def datasets(self) -> list[Dataset]:
        """The training set, and then the validation set if there is one."""
        return [self.training] if self.validation is None else [self.training, self.validation]

    def hold_out(self, mask: Bools) -> Self:
        """Return the same data with the training rows in `mask` used for validation. The table is not copied."""
        weights = self.training.weights
        return replace(self, training=self.training.with_weights(weights * ~mask), holdout_weights=weights * mask)
