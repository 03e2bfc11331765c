"""Decision trees: CART, ID3 and C4.5."""

from typing import TYPE_CHECKING

from hedgerow._lazy_exports import make_lazy_exports

if TYPE_CHECKING:
    from hedgerow.tree._cart import DecisionTreeClassifier, DecisionTreeRegressor
    from hedgerow.tree._extra_tree import ExtraTreeClassifier, ExtraTreeRegressor
    from hedgerow.tree._id3_c45 import C45Classifier, ID3Classifier

__all__ = [
    "C45Classifier",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreeClassifier",
    "ExtraTreeRegressor",
    "ID3Classifier",
]

_MODULES = {
    "C45Classifier": "hedgerow.tree._id3_c45",
    "DecisionTreeClassifier": "hedgerow.tree._cart",
    "DecisionTreeRegressor": "hedgerow.tree._cart",
    "ExtraTreeClassifier": "hedgerow.tree._extra_tree",
    "ExtraTreeRegressor": "hedgerow.tree._extra_tree",
    "ID3Classifier": "hedgerow.tree._id3_c45",
}
__getattr__, __dir__ = make_lazy_exports(__name__, _MODULES)
