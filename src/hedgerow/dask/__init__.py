"""Distributed training and prediction on Dask frames and arrays, with the ordinary estimators."""

from hedgerow._utils.optional_imports import import_optional

import_optional("distributed", "dask")

from hedgerow.dask._fitting import fit  # noqa: E402
from hedgerow.dask._prediction import predict, predict_proba  # noqa: E402

__all__ = ["fit", "predict", "predict_proba"]
