"""Lowers a whole model: one of hedgerow's estimators, or the adapter of a wrapper."""

import numpy as np

from hedgerow._base.estimator import Estimator
from hedgerow._wrappers.model import WrapperModel
from hedgerow.export._ir import Backend
from hedgerow.export._lowering import LoweredModel, lower_estimator


def lower_whole_model(estimator: Estimator, backend: Backend) -> LoweredModel:
    """Emit the fitted `estimator` to `backend`. A row's results are missing if any estimator in it lacks an offset."""
    model = estimator._model
    input_columns = np.arange(model.schema.inputs.n_columns)
    if isinstance(model, WrapperModel):
        from hedgerow.export._wrappers import lower_wrapped_model

        lowered = lower_wrapped_model(model.wrapper, backend, input_columns)
    else:
        lowered = lower_estimator(estimator, backend, input_columns)
    if not backend.offsets:
        return lowered
    # `predict` rejects such a row. Comparisons, votes and SQL's maximum would turn its missing score into a number.
    zero_or_missing = backend.materialize(backend.build_sum([offset * 0.0 for offset in backend.offsets]))
    return LoweredModel(
        [prediction + zero_or_missing for prediction in lowered.predictions],
        [probability + zero_or_missing for probability in lowered.probabilities],
    )
