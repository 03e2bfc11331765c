"""Describes the derived features of a fitted model."""

import numpy as np

from hedgerow._analysis.formatting import format_level
from hedgerow._base.fitted_model import FittedModel
from hedgerow._table.expressions import DerivedFeature, TermSum, sort_topologically
from hedgerow._table.schema import Schema
from hedgerow._table.summary import Summary

_MAX_LISTED_FEATURE_COUNT = 20
_MAX_LISTED_COLUMN_COUNT = 4
_MAX_LISTED_TERM_COUNT = 6


def list_scored_text_columns(schema: Schema) -> list[int]:
    """Return the indices of the input columns of `schema` that have a text score."""
    features = [feature for feature in schema.derived_features if feature.kind == "text"]
    return sorted({column for feature in features for column in feature.source_columns})


def list_free_text_columns(schema: Schema) -> list[int]:
    """Return the indices of the input columns that have no levels in `schema`, and are used only by text scores."""
    return [column for column in list_scored_text_columns(schema) if not schema.get_column(column).levels]


def summarize_derived_features(schema: Schema) -> Summary:
    """Return a short table of the derived features of `schema`, with their kinds and their main input columns."""
    features = schema.derived_features[:_MAX_LISTED_FEATURE_COUNT]
    table = Summary(
        feature=np.array([feature.name for feature in features], object),
        kind=np.array([feature.kind for feature in features], object),
        columns=np.array([_format_source_columns(schema, feature) for feature in features], object),
    )
    if omitted_count := len(schema.derived_features) - len(features):
        table.notes = [f"And {omitted_count:,} more, which the model's derived_features_ lists."]
    return table


def _format_source_columns(schema: Schema, feature: DerivedFeature) -> str:
    """Return the names of the input columns that have the largest shares of `feature`."""
    ranked_shares = sorted(feature.shares, key=lambda column_share: -column_share[1])
    names = [schema.labels[column] for column, _ in ranked_shares[:_MAX_LISTED_COLUMN_COUNT]]
    if omitted_count := len(ranked_shares) - len(names):
        names.append(f"and {omitted_count:,} more")
    return ", ".join(names)


def rank_text_terms(schema: Schema, max_count: int) -> dict[str, list[tuple[str, int]]]:
    """Return, by the name of each text score in `schema`, its strongest terms with their points, in descending order.

    Up to `max_count` of a score's terms have positive points, and as many have negative ones.
    """
    terms_by_feature = {}
    for feature in schema.derived_features:
        # A score's first sum is of its points. Its second counts the terms.
        node = next((node for node in sort_topologically([feature]) if isinstance(node, TermSum)), None)
        if node is not None:
            ranked = sorted(zip(map(_format_term, node.terms), node.points, strict=True), key=lambda item: -item[1])
            positive_terms = [(term, points) for term, points in ranked[:max_count] if points > 0]
            negative_terms = [(term, points) for term, points in ranked[-max_count:] if points < 0]
            terms_by_feature[feature.name] = positive_terms + negative_terms
    return terms_by_feature


def _format_term(term: str) -> str:
    """Return `term` without the spaces that mark its word boundaries. The prefix of a word ends in an asterisk."""
    is_prefix = term.startswith(" ") and not term.endswith(" ")
    return term.strip(" ") + ("*" if is_prefix else "")


def describe_text_points(model: FittedModel) -> str:
    """Return a note on how to read the terms of the text scores of `model`."""
    if not model.classes:
        outcome = "a larger target"
    elif len(model.classes[0]) == 2:
        outcome = format_level(model.classes[0][1])
    else:
        outcome = "the class in the score's name"
    return f"A text's score averages the points of its terms, and positive points predict {outcome}. * ends a prefix."


def summarize_text_scores(model: FittedModel) -> Summary | None:
    """Return a row for each text score of `model` that lists its strongest terms, or None if it has no text score."""
    terms_by_feature = rank_text_terms(model.schema, _MAX_LISTED_TERM_COUNT)
    if not terms_by_feature:
        return None
    positive_lists = []
    negative_lists = []
    for terms in terms_by_feature.values():
        positive_lists.append(", ".join(term for term, points in terms if points > 0))
        negative_lists.append(", ".join(term for term, points in reversed(terms) if points < 0))
    table = Summary(
        {
            "text score": np.array(list(terms_by_feature), object),
            "most positive terms": np.array(positive_lists, object),
            "most negative terms": np.array(negative_lists, object),
        }
    )
    table.notes = [describe_text_points(model)]
    return table
