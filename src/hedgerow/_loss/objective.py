"""The interface of a loss whose derivatives are computed outside the boosting kernel, once for each round."""

from dataclasses import dataclass
from typing import Protocol

from hedgerow._jit.typing import Array, Floats, Int64s


@dataclass(frozen=True, kw_only=True)
class RowDerivatives:
    """Each row's derivatives by each raw prediction, before the row's weight. They are finite."""

    gradient: Floats  # (n_rows, n_outputs)
    hessian: Floats  # (n_rows, n_outputs): the diagonal, of which the magnitudes are used
    loss: Floats | None = None  # (n_rows,); if it is None, only changes in the loss are known, from the gradient


class RowObjective(Protocol):
    """An objective on one set of rows. It sees them all at once, so a row's gradient may depend on its query."""

    def compute_derivatives(self, raw_prediction: Floats) -> RowDerivatives:
        """Return the derivatives at `raw_prediction`, of shape (n_rows, n_outputs), which it must not modify."""
        ...


class Objective(Protocol):
    """A loss that replaces `update_derivatives`. A `LossSpec` still gives the link and the leaf rule."""

    def bind_rows(self, y: Array, groups: Int64s | None, n_jobs: int | None) -> RowObjective:
        """Return the objective of the rows whose values or class indices are `y`, using up to `n_jobs` threads."""
        ...
