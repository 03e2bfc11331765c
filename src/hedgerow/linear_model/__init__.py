"""Logistic, linear, Poisson, gamma and Tweedie regression, with L1 and L2 penalties."""

from typing import TYPE_CHECKING

from hedgerow._lazy_exports import make_lazy_exports

if TYPE_CHECKING:
    from hedgerow.linear_model._elastic_net_cv import ElasticNetCV, LassoCV
    from hedgerow.linear_model._glm import GammaRegressor, PoissonRegressor, TweedieRegressor
    from hedgerow.linear_model._logistic import LogisticRegression
    from hedgerow.linear_model._logistic_cv import LogisticRegressionCV
    from hedgerow.linear_model._regression import ElasticNet, Lasso, LinearRegression, Ridge
    from hedgerow.linear_model._ridge_classifier import RidgeClassifier
    from hedgerow.linear_model._ridge_cv import RidgeCV

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "GammaRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "LogisticRegressionCV",
    "PoissonRegressor",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "TweedieRegressor",
]

_MODULES = {
    "ElasticNet": "hedgerow.linear_model._regression",
    "ElasticNetCV": "hedgerow.linear_model._elastic_net_cv",
    "GammaRegressor": "hedgerow.linear_model._glm",
    "Lasso": "hedgerow.linear_model._regression",
    "LassoCV": "hedgerow.linear_model._elastic_net_cv",
    "LinearRegression": "hedgerow.linear_model._regression",
    "LogisticRegression": "hedgerow.linear_model._logistic",
    "LogisticRegressionCV": "hedgerow.linear_model._logistic_cv",
    "PoissonRegressor": "hedgerow.linear_model._glm",
    "Ridge": "hedgerow.linear_model._regression",
    "RidgeCV": "hedgerow.linear_model._ridge_cv",
    "RidgeClassifier": "hedgerow.linear_model._ridge_classifier",
    "TweedieRegressor": "hedgerow.linear_model._glm",
}
__getattr__, __dir__ = make_lazy_exports(__name__, _MODULES)
