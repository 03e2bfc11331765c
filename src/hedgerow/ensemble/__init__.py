"""Random forests, extra trees, bagging, AdaBoost, gradient boosting and blends."""

from typing import TYPE_CHECKING

from hedgerow._lazy_exports import make_lazy_exports

if TYPE_CHECKING:
    from hedgerow._boosting.estimators import GradientBoostingClassifier, GradientBoostingRegressor
    from hedgerow._boosting.hist_estimators import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from hedgerow._boosting.ranker import GradientBoostingRanker
    from hedgerow.ensemble._adaboost import AdaBoostClassifier, AdaBoostRegressor
    from hedgerow.ensemble._bagging import BaggingClassifier, BaggingRegressor
    from hedgerow.ensemble._blend import BlendClassifier, BlendRegressor
    from hedgerow.ensemble._forest import (
        ExtraTreesClassifier,
        ExtraTreesRegressor,
        RandomForestClassifier,
        RandomForestRegressor,
    )

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "BlendClassifier",
    "BlendRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRanker",
    "GradientBoostingRegressor",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
]

_MODULES = {
    "AdaBoostClassifier": "hedgerow.ensemble._adaboost",
    "AdaBoostRegressor": "hedgerow.ensemble._adaboost",
    "BaggingClassifier": "hedgerow.ensemble._bagging",
    "BaggingRegressor": "hedgerow.ensemble._bagging",
    "BlendClassifier": "hedgerow.ensemble._blend",
    "BlendRegressor": "hedgerow.ensemble._blend",
    "ExtraTreesClassifier": "hedgerow.ensemble._forest",
    "ExtraTreesRegressor": "hedgerow.ensemble._forest",
    "GradientBoostingClassifier": "hedgerow._boosting.estimators",
    "GradientBoostingRanker": "hedgerow._boosting.ranker",
    "GradientBoostingRegressor": "hedgerow._boosting.estimators",
    "HistGradientBoostingClassifier": "hedgerow._boosting.hist_estimators",
    "HistGradientBoostingRegressor": "hedgerow._boosting.hist_estimators",
    "RandomForestClassifier": "hedgerow.ensemble._forest",
    "RandomForestRegressor": "hedgerow.ensemble._forest",
}
__getattr__, __dir__ = make_lazy_exports(__name__, _MODULES)
