"""Partial dependence is the mean prediction with a column replaced, and its plot draws those numbers."""

import datetime as dt

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import inspection
from sklearn.calibration import CalibratedClassifierCV

import hedgerow
from hedgerow import explain, plot
from hedgerow.explain import _partial_dependence
from tests.export.model_fixtures import make_table

X, Y = make_table(0, 80)
X = X.assign(integer=np.arange(80) % 7, opens=[dt.time(row % 24, 30) for row in range(80)])
LABELS = np.array(["low", "mid", "high"])[np.digitize(Y, [-1, 2])]
NUMBERS = X[["plain", "integer", "count"]].to_numpy(float)


@pytest.fixture(scope="module")
def forest():
    return hedgerow.RandomForestClassifier(5, random_state=0).fit(X, LABELS)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("column", X.columns)
def test_curves_are_predictions_with_the_column_replaced(forest, column):
    weights = np.arange(len(X))
    result = explain.partial_dependence(forest, X, column, individual=True, grid_resolution=3, sample_weight=weights)
    [grid_values] = result.grid_values
    expected = np.stack([forest.predict_proba(X.assign(**{column: value})) for value in grid_values], axis=1)
    assert len(grid_values) > 1
    np.testing.assert_allclose(result.individual, expected)
    np.testing.assert_allclose(result.average, np.average(expected, axis=0, weights=weights))
    assert result.output_names == list(forest.classes_)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table], ids=["polars", "arrow"])
def test_containers_and_batches_give_the_same_result(convert, monkeypatch):
    frame = X[["plain", "many", "when"]]
    model = hedgerow.DecisionTreeRegressor().fit(frame, Y)
    expected = explain.partial_dependence(model, frame, ("when", 1), individual=5, grid_resolution=3)
    monkeypatch.setattr(_partial_dependence, "_MAX_BATCH_VALUE_COUNT", 700)
    actual = explain.partial_dependence(
        model, convert(frame.iloc[:, ::-1]), ("when", 1), individual=5, grid_resolution=3
    )
    assert actual.individual.shape == (5, 3, 3)
    np.testing.assert_allclose(actual.individual, expected.individual)
    np.testing.assert_allclose(actual.average, expected.average)
    np.testing.assert_array_equal(actual.grid_values[0], expected.grid_values[0])


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_two_columns_match_scikit_learn(convert):
    model = hedgerow.GradientBoostingRegressor(n_estimators=10).fit(NUMBERS, Y)
    actual = explain.partial_dependence(model, convert(NUMBERS), (1, 0), individual=True, grid_resolution=4)
    grid = dict(zip((1, 0), actual.grid_values, strict=True))
    expected = inspection.partial_dependence(model, NUMBERS, (1, 0), custom_values=grid, kind="both")
    np.testing.assert_allclose(actual.average, expected["average"][0])
    np.testing.assert_allclose(actual.individual, expected["individual"][0])


def test_outputs_are_named():
    labels = np.column_stack([Y > 0, Y > 2]).astype(int)
    classifier = explain.partial_dependence(hedgerow.DecisionTreeClassifier().fit(NUMBERS, labels), NUMBERS, 1)
    assert classifier.output_names == ["0: 0", "0: 1", "1: 0", "1: 1"]
    regressor = explain.partial_dependence(hedgerow.DecisionTreeRegressor().fit(NUMBERS, labels), NUMBERS, 1)
    assert (regressor.output_names, regressor.average.shape, regressor.individual) == (["0", "1"], (7, 2), None)
    votes = explain.partial_dependence(hedgerow.LinearSVC().fit(NUMBERS, LABELS), NUMBERS, 1)
    assert votes.method == "predict"
    np.testing.assert_allclose(votes.average.sum(axis=1), 1)


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("absent", {}, "column names 'absent'"),
        (["plain", 0], {}, "two different columns"),
        ([0, 1, 2], {}, "two different columns"),
        ("many", {}, "Column 'many' has only missing values and unseen levels"),
        (0, {"grid_resolution": 1}, "grid_resolution"),
        (0, {"individual": -1}, "individual"),
    ],
)
def test_invalid_arguments_are_rejected(forest, column, options, message):
    with pytest.raises(ValueError, match=message):
        explain.partial_dependence(forest, X.assign(many=None), column, **options)


def test_plot_draws_the_individual_curves_and_their_mean(forest):
    expected = explain.partial_dependence(forest, X, "integer", individual=6)
    ax = plot.partial_dependence(forest, X, "integer", individual=6, centered=True, output="low")
    curves = np.vstack([expected.individual[:, :, 1], expected.average[:, 1]])
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], curves - curves[:, :1])
    assert ax.get_ylabel() == "change in probability: low"


@pytest.mark.parametrize("column", ["when", "took", "opens", "flag", "色泽"])
def test_plot_draws_a_heat_map_for_any_column_type(forest, column):
    result = explain.partial_dependence(forest, X, (column, "order"), grid_resolution=4)
    ax = plot.partial_dependence(result, output="mid")
    actual = ax.collections[0].get_array()
    np.testing.assert_allclose(np.sort(actual, axis=1), np.sort(result.average[:, :, 2].T, axis=1))
    assert [label.get_text() for label in ax.get_yticklabels()] == ["low", "mid", "high"]


def test_plot_rejects_what_it_cannot_draw(forest):
    result = explain.partial_dependence(forest, X, (0, 1), grid_resolution=2)
    with pytest.raises(ValueError, match="Set output to one of 'high', 'low', 'mid'"):
        plot.partial_dependence(result)
    with pytest.raises(ValueError, match="output must be one of"):
        plot.partial_dependence(result, output="absent")
    with pytest.raises(ValueError, match="apply to one column"):
        plot.partial_dependence(result, centered=True)
    with pytest.raises(TypeError, match="a model, X and column"):
        plot.partial_dependence(forest)


def test_the_dependence_of_a_wrapper_is_that_of_its_own_predictions():
    model = CalibratedClassifierCV(hedgerow.DecisionTreeClassifier(max_depth=3), cv=2).fit(X, LABELS)
    result = explain.partial_dependence(model, X, "plain", grid_resolution=3)
    expected = [model.predict_proba(X.assign(plain=value)).mean(axis=0) for value in result.grid_values[0]]
    np.testing.assert_allclose(result.average, expected)
