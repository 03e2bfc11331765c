"""The histogram boosters and the cross-validated linear models on a cluster."""

import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone

import hedgerow

X = np.random.default_rng(0).normal(size=(400, 3))
Y = X[:, 0] > X[:, 1]
COLLECTIONS = da.from_array(X, (100, 3)), da.from_array(Y, 100)


@pytest.mark.parametrize("scoring", ["loss", "accuracy"])
def test_a_hist_booster_stops_early_as_in_one_process(client, scoring):
    model = hedgerow.HistGradientBoostingClassifier(max_iter=4, early_stopping=True, scoring=scoring, random_state=0)
    expected = clone(model).fit(X, Y)
    actual = hedgerow.dask.fit(model, *COLLECTIONS, client=client)
    np.testing.assert_array_equal(actual.predict_proba(X), expected.predict_proba(X))
    np.testing.assert_allclose(actual.train_score_, expected.train_score_)
    np.testing.assert_allclose(actual.validation_score_, expected.validation_score_)


def test_a_cross_validated_linear_model_names_its_alternative():
    with pytest.raises(TypeError, match=r"Use Ridge\(alpha='cv'\)"):
        hedgerow.dask.fit(hedgerow.RidgeCV(), *COLLECTIONS)
