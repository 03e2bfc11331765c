"""Figures of data and models. All but `tree` draw on matplotlib axes, which they return."""

from hedgerow.plot._curves import coefficient_path, importances, pruning_path
from hedgerow.plot._decision_boundary import decision_boundary
from hedgerow.plot._outcomes import actual_vs_expected, lift
from hedgerow.plot._partial_dependence import partial_dependence
from hedgerow.plot._scatter import scatter
from hedgerow.plot._shape_functions import shape_functions
from hedgerow.plot._training_curve import training_curve
from hedgerow.plot._tree_figure import TreePicture, tree

__all__ = [
    "TreePicture",
    "actual_vs_expected",
    "coefficient_path",
    "decision_boundary",
    "importances",
    "lift",
    "partial_dependence",
    "pruning_path",
    "scatter",
    "shape_functions",
    "training_curve",
    "tree",
]
