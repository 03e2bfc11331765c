"""The error for a valid model that cannot be imported."""


class ModelImportError(ValueError):
    """hedgerow cannot represent the source model, or needs more information about its columns."""

    def __str__(self) -> str:
        return f"The model cannot be imported: {self.args[0]}"
