"""The report's section on the features that a model derives from the input columns."""

from dataclasses import dataclass
from typing import Self

from hedgerow._analysis.derived_features import summarize_derived_features, summarize_text_scores
from hedgerow._base.fitted_model import FittedModel
from hedgerow.report._rendering import HtmlTable

_MAX_ROW_COUNT = 40


@dataclass(frozen=True)
class DerivedFeatureSection:
    """The derived features, and the strongest terms of any text scores among them."""

    features: HtmlTable
    text_scores: HtmlTable | None

    @classmethod
    def from_model(cls, model: FittedModel) -> Self | None:
        """Return the section for `model`, or None if it has no derived features."""
        if not model.schema.derived_features:
            return None
        features = HtmlTable.from_summary(summarize_derived_features(model.schema), _MAX_ROW_COUNT)
        text_scores = summarize_text_scores(model)
        return cls(features, None if text_scores is None else HtmlTable.from_summary(text_scores, _MAX_ROW_COUNT))
