"""The interface of a fitted model."""

from typing import Protocol

from hedgerow._jit.typing import Array
from hedgerow._table.schema import Schema


class FittedModel(Protocol):
    """An immutable model, which predictors, explainers, exporters and model files read."""

    @property
    def schema(self) -> Schema:
        """The columns that the model was fitted on."""

    @property
    def classes(self) -> list[Array]:
        """The sorted class labels of each output. The list is empty in regression."""
