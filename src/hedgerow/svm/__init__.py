"""Support vector machines, with and without kernels."""

from typing import TYPE_CHECKING

from hedgerow._lazy_exports import make_lazy_exports

if TYPE_CHECKING:
    from hedgerow.svm._estimators import SVC, SVR
    from hedgerow.svm._linear import LinearSVC, LinearSVR

__all__ = ["SVC", "SVR", "LinearSVC", "LinearSVR"]

_MODULES = {
    "LinearSVC": "hedgerow.svm._linear",
    "LinearSVR": "hedgerow.svm._linear",
    "SVC": "hedgerow.svm._estimators",
    "SVR": "hedgerow.svm._estimators",
}
__getattr__, __dir__ = make_lazy_exports(__name__, _MODULES)
