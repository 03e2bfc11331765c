"""A tree that adds the same value for every row has an ONNX form that older runtimes read correctly."""

import numpy as np
from onnx.helper import get_attribute_value

import hedgerow
from hedgerow.export import to_onnx
from tests.export.engines import check_export


def test_onnx_branches_never_share_a_leaf(penguins):
    X, y = penguins
    model = hedgerow.AdaBoostClassifier(random_state=0).fit(X, y)  # A stump never votes for one of the three classes.
    [node] = [node for node in to_onnx(model).graph.node if node.op_type == "TreeEnsemble"]
    attributes = {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}
    leaf_indices = [
        np.compress(attributes[f"nodes_{side}leafs"], attributes[f"nodes_{side}nodeids"]) for side in ("true", "false")
    ]
    assert sorted(np.concatenate(leaf_indices)) == list(range(len(attributes["leaf_targetids"])))
    check_export("onnx", model, X)


def test_onnx_keeps_the_values_of_one_leaf_trees(penguins):
    X, y = penguins
    model = hedgerow.RandomForestRegressor(20, max_samples=3, random_state=0).fit(X, y.factorize()[0])
    assert {1, 2} <= {tree.get_n_leaves() for tree in model.estimators_}
    check_export("onnx", model, X)
