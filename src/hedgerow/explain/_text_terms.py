"""The words that contribute most to a model's text scores."""

import numpy as np

from hedgerow._analysis.derived_features import describe_text_points, rank_text_terms
from hedgerow._base.estimator import Estimator, get_fitted_model
from hedgerow._table.summary import Summary
from hedgerow._utils.param_validation import require_integer


def text_terms(model: Estimator, *, top: int = 10) -> Summary:
    """Return the terms with the most positive and the most negative points in each text score of `model`.

    A text score averages the points of the terms that occur in a text. Positive points predict a larger target,
    ``classes_[1]`` or, with more classes, the class in the score's name.

    Parameters
    ----------
    model : estimator
    top : int
        The number of terms of each sign, for each score.

    Returns
    -------
    Summary
        For each text score, which is named in ``feature``, a row for each ``term`` in descending order of its
        ``points``. The points are relative to the other terms of that score. A term that ends in ``*`` is the prefix of
        a word. The table is empty if `model` has no text score.
    """
    fitted_model = get_fitted_model(model, "text_terms")
    require_integer(1).check(top, "top", "text_terms")
    terms_by_feature = rank_text_terms(fitted_model.schema, top)
    rows = [(name, term, points) for name, terms in terms_by_feature.items() for term, points in terms]
    table = Summary(
        feature=np.array([name for name, _, _ in rows], object),
        term=np.array([term for _, term, _ in rows], object),
        points=np.array([points for _, _, points in rows], np.int64),
    )
    table.notes = [describe_text_points(fitted_model) if rows else "This model has no text score."]
    return table
