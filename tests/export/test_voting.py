"""Exports and Shapley values follow an ensemble's `voting`, also when it changes after the fit."""

import numpy as np
import pytest
from sklearn.base import clone

import hedgerow
from hedgerow.explain import shap_values
from tests.export.engines import ENGINES, check_export

# An even number of shallow trees gives impure leaves and tied votes.
ENSEMBLES = {
    "forest": hedgerow.RandomForestClassifier(4, max_depth=2, random_state=0),
    "extra_trees": hedgerow.ExtraTreesClassifier(4, max_depth=2, random_state=0),
    "bagging": hedgerow.BaggingClassifier(
        hedgerow.DecisionTreeClassifier(max_depth=2), 4, max_features=2, random_state=0
    ),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ENSEMBLES)
def test_exports_follow_voting(penguins, engine, name):
    X, y = penguins
    model = clone(ENSEMBLES[name]).set_params(voting="hard").fit(X, y)
    hard_labels = model.predict(X)
    assert (model.set_params(voting="soft").predict(X) != hard_labels).any()
    for voting in ("hard", "soft"):
        check_export(engine, model.set_params(voting=voting), X)


@pytest.mark.parametrize("engine", ENGINES)
def test_hard_voting_with_several_outputs(penguins, engine):
    X, y = penguins
    model = clone(ENSEMBLES["forest"]).set_params(voting="hard")
    check_export(engine, model.fit(X, np.column_stack([y.factorize()[0], X["body_mass_g"] > 4000])), X)


@pytest.mark.parametrize("engine", ENGINES)
def test_hard_voting_inside_another_ensemble(penguins, engine):
    X, y = penguins
    forest = clone(ENSEMBLES["forest"]).set_params(voting="hard")
    check_export(engine, hedgerow.BaggingClassifier(forest, 2, random_state=0).fit(X, y), X)


@pytest.mark.parametrize("name", ENSEMBLES)
def test_shap_values_follow_voting(penguins, name):
    X, y = penguins
    model = clone(ENSEMBLES[name]).fit(X, y)
    for voting in ("soft", "hard", "soft"):
        explanation = shap_values(model.set_params(voting=voting), X)
        actual = explanation.base_values + explanation.values.sum(axis=1)
        np.testing.assert_allclose(actual, model.predict_proba(X), atol=1e-12)
