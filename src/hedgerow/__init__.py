"""Fast, explainable supervised learning on tables, with scikit-learn's API."""

from typing import TYPE_CHECKING

from hedgerow._lazy_exports import make_lazy_exports

if TYPE_CHECKING:
    from hedgerow._io.tables import read_table
    from hedgerow._selection.comparison import compare
    from hedgerow._serialization.model_file import ModelFileError, load, save
    from hedgerow.ensemble import (
        AdaBoostClassifier,
        AdaBoostRegressor,
        BaggingClassifier,
        BaggingRegressor,
        BlendClassifier,
        BlendRegressor,
        ExtraTreesClassifier,
        ExtraTreesRegressor,
        GradientBoostingClassifier,
        GradientBoostingRanker,
        GradientBoostingRegressor,
        RandomForestClassifier,
        RandomForestRegressor,
    )
    from hedgerow.linear_model import ElasticNet, Lasso, LinearRegression, LogisticRegression, Ridge
    from hedgerow.svm import SVC, SVR, LinearSVC, LinearSVR
    from hedgerow.tree import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor, ID3Classifier

__version__ = "0.1.0"
__all__ = [
    "SVC",
    "SVR",
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "BlendClassifier",
    "BlendRegressor",
    "C45Classifier",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ElasticNet",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRanker",
    "GradientBoostingRegressor",
    "ID3Classifier",
    "Lasso",
    "LinearRegression",
    "LinearSVC",
    "LinearSVR",
    "LogisticRegression",
    "ModelFileError",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "Ridge",
    "compare",
    "load",
    "read_table",
    "save",
]

_MODULES = {
    "AdaBoostClassifier": "hedgerow.ensemble",
    "AdaBoostRegressor": "hedgerow.ensemble",
    "BaggingClassifier": "hedgerow.ensemble",
    "BaggingRegressor": "hedgerow.ensemble",
    "BlendClassifier": "hedgerow.ensemble",
    "BlendRegressor": "hedgerow.ensemble",
    "C45Classifier": "hedgerow.tree",
    "DecisionTreeClassifier": "hedgerow.tree",
    "DecisionTreeRegressor": "hedgerow.tree",
    "ElasticNet": "hedgerow.linear_model",
    "ExtraTreesClassifier": "hedgerow.ensemble",
    "ExtraTreesRegressor": "hedgerow.ensemble",
    "GradientBoostingClassifier": "hedgerow.ensemble",
    "GradientBoostingRanker": "hedgerow.ensemble",
    "GradientBoostingRegressor": "hedgerow.ensemble",
    "ID3Classifier": "hedgerow.tree",
    "Lasso": "hedgerow.linear_model",
    "LinearRegression": "hedgerow.linear_model",
    "LinearSVC": "hedgerow.svm",
    "LinearSVR": "hedgerow.svm",
    "LogisticRegression": "hedgerow.linear_model",
    "ModelFileError": "hedgerow._serialization.model_file",
    "RandomForestClassifier": "hedgerow.ensemble",
    "RandomForestRegressor": "hedgerow.ensemble",
    "Ridge": "hedgerow.linear_model",
    "SVC": "hedgerow.svm",
    "SVR": "hedgerow.svm",
    "compare": "hedgerow._selection.comparison",
    "load": "hedgerow._serialization.model_file",
    "read_table": "hedgerow._io.tables",
    "save": "hedgerow._serialization.model_file",
    "dask": "hedgerow.dask",
    "ensemble": "hedgerow.ensemble",
    "explain": "hedgerow.explain",
    "export": "hedgerow.export",
    "linear_model": "hedgerow.linear_model",
    "mlflow": "hedgerow.mlflow",
    "plot": "hedgerow.plot",
    "pruning": "hedgerow.pruning",
    "report": "hedgerow.report",
    "svm": "hedgerow.svm",
    "tree": "hedgerow.tree",
}
__getattr__, __dir__ = make_lazy_exports(__name__, _MODULES)
