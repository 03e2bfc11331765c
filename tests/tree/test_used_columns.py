"""A tree that reads few of a matrix's categorical columns encodes only those, and still validates all of them."""

import numpy as np
import pytest

import hedgerow


@pytest.mark.parametrize("estimator_class", [hedgerow.ID3Classifier, hedgerow.DecisionTreeClassifier])
def test_unused_columns_are_validated_but_change_no_prediction(estimator_class):
    rng = np.random.default_rng(0)
    X = rng.choice([2.0, 3.0, 7.0], (200, 150))
    y = (X[:, 40] > 2) & (X[:, 120] < 7)
    model = estimator_class(categorical_features="all").fit(X, y)
    new_rows = rng.choice([2, 3, 5, 7, np.nan], (50, 150))

    np.testing.assert_array_equal(model.predict(X), y)
    np.testing.assert_array_equal(model.predict_proba(new_rows), model.predict_proba(new_rows.tolist()))
    with pytest.raises(ValueError, match="X has 149 features"):
        model.predict(new_rows[:, 1:])
    new_rows[3, 149] = np.inf
    with pytest.raises(ValueError, match="Column 149 contains infinity in row 3"):
        model.predict(new_rows)
