"""Model explanation: SHAP values, feature importances, rules, coefficients, shape functions, scorecards and lift."""

import hedgerow.explain._blend_shapley  # noqa: F401 (it registers with `compute_shap_values`)
from hedgerow.explain._coefficients import coefficients
from hedgerow.explain._interactions import ShapInteractionValues, shap_interaction_values
from hedgerow.explain._partial_dependence import PartialDependence, partial_dependence
from hedgerow.explain._permutation import importances
from hedgerow.explain._reasons import reasons
from hedgerow.explain._rules import rules
from hedgerow.explain._scorecard import scorecard
from hedgerow.explain._shape_functions import shape_functions
from hedgerow.explain._shapley import ShapValues, shap_values
from hedgerow.explain._split_scores import split_scores
from hedgerow.explain._text_terms import text_terms
from hedgerow.explain._validation_tables import actual_vs_expected, interval_coverage, lift
from hedgerow.tree._impurity import entropy, gini

__all__ = [
    "PartialDependence",
    "ShapInteractionValues",
    "ShapValues",
    "actual_vs_expected",
    "coefficients",
    "entropy",
    "gini",
    "importances",
    "interval_coverage",
    "lift",
    "partial_dependence",
    "reasons",
    "rules",
    "scorecard",
    "shap_interaction_values",
    "shap_values",
    "shape_functions",
    "split_scores",
    "text_terms",
]
