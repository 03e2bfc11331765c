"""SHAP values of a blend. They are linear in the score, so they are the weighted mean of the members' values."""

from dataclasses import replace
from typing import Any

from hedgerow.ensemble._blend import BaseBlend
from hedgerow.ensemble._blend_model import compute_weighted_sum
from hedgerow.explain._shapley import ShapValues, compute_shap_values


@compute_shap_values.register
def _compute_blend_shap_values(model: BaseBlend, X: Any) -> ShapValues:
    """Return the SHAP values of `model` for `X`. Raise a TypeError unless every member's are for the blended score."""
    blend = model._model
    model._encode_features(X)  # raises any TypeError about X, so that those below are about a member
    method = "predict_proba" if blend.classes else "predict"
    explanations = []
    for name, member in zip(blend.names, blend.list_members(model.n_jobs), strict=True):
        try:
            explanation = compute_shap_values(member, X)
        except TypeError as error:
            raise _make_unsupported_error(name, method) from error
        if explanation.method != method:
            raise _make_unsupported_error(name, method)
        explanations.append(explanation)
    return replace(
        explanations[0],
        values=compute_weighted_sum([explanation.values for explanation in explanations], blend.weights),
        base_values=compute_weighted_sum([explanation.base_values for explanation in explanations], blend.weights),
    )


def _make_unsupported_error(member_name: str, method: str) -> TypeError:
    return TypeError(
        f"shap_values needs a score that is linear, or a sum or mean of trees, and the {method} of this blend's member "
        f"{member_name!r} is neither. explain.importances supports any model."
    )
