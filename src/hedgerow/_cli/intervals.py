"""Checks the ``--interval`` option of `predict` and `evaluate`."""

from hedgerow._base.estimator import Estimator


def check_has_intervals(model: Estimator) -> None:
    """Reject ``--interval`` unless `model` has `predict_interval`, with the data that it needs."""
    if not hasattr(model, "predict_interval"):
        raise ValueError(
            f"--interval needs a boosting or forest regressor, but the model is a {type(model).__name__}. "
            "Fit one with --model boosting."
        )
    if hasattr(model._model, "intervals") and model._model.intervals is None:
        raise ValueError(
            "--interval needs a booster that was fitted with n_estimators=auto, at least 10 held-out rows and a "
            "built-in loss other than quantile. A model of several quantiles gives its bounds without --interval."
        )
