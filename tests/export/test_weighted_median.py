"""AdaBoostRegressor's exports equal `predict`, and grow linearly with its members."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import hedgerow
from hedgerow.export import to_onnx, to_sql
from tests.export.engines import ENGINES, SQL_ENGINES, check_export

RNG = np.random.default_rng(0)
# The names are also those that the median's subquery uses.
X = pd.DataFrame(RNG.normal(size=(60, 3)), columns=["cumulative_weight", "weight", "members"])
X = X.mask(RNG.random(X.shape) < 0.1)
Y = RNG.integers(5, size=60)


def fit_regressor(member_count, weights=None, max_depth=2):
    """Return a model with exactly `member_count` members. Bagging fits them, as boosting may stop early."""
    tree = hedgerow.DecisionTreeRegressor(max_depth=max_depth, criterion="absolute_error")  # Its medians often tie.
    bagging = hedgerow.BaggingRegressor(tree, member_count, random_state=0).fit(X, Y)._model
    model = hedgerow.AdaBoostRegressor(tree, n_estimators=1, random_state=0).fit(X, Y)
    weights = np.random.default_rng(1).lognormal(size=member_count) if weights is None else weights
    model._fitted = replace(model._model, members=bagging.members, columns=bagging.columns, vote_weights=weights)
    return model


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("member_count", [1, 2, 3, 8, 9, 30])
def test_median_with_tied_predictions_and_exactly_half_the_weight(engine, member_count):
    check_export(engine, fit_regressor(member_count, np.full(member_count, 0.1)), X)
    check_export(engine, fit_regressor(member_count), X)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dominant_index", [0, 4])
def test_median_is_a_member_with_most_of_the_weight(engine, dominant_index):
    check_export(engine, fit_regressor(5, 1.0 + 9 * (np.arange(5) == dominant_index)), X)


@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_more_members_than_a_select_has_columns(engine):
    check_export(engine, fit_regressor(1700, max_depth=1), X[:10])


@pytest.mark.parametrize("engine", ENGINES)
def test_median_of_medians(engine):
    member = hedgerow.AdaBoostRegressor(n_estimators=3)
    model = hedgerow.AdaBoostRegressor(member, n_estimators=3, random_state=0)
    check_export(engine, model.fit(X, X["weight"].fillna(0)), X)


@pytest.mark.parametrize("engine", ENGINES)
def test_size_is_linear_in_members(engine):
    models = [fit_regressor(member_count) for member_count in (25, 100)]
    sizes = [to_onnx(model).ByteSize() if engine == "onnx" else len(to_sql(model, "t", engine)) for model in models]
    assert sizes[1] < 4.5 * sizes[0]
