"""Pandas arguments with the same index labels in different orders are rejected, at every entry point."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import hedgerow
from hedgerow._table.alignment import check_index_alignment

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.integers(4, size=(200, 3)), columns=list("abc")).astype(str)
Y = pd.Series(RNG.integers(2, size=200))
X_NUMERIC = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
Y_NUMERIC = (X_NUMERIC["a"] > 0).astype(int)
ESTIMATORS = [getattr(hedgerow, name)() for name in hedgerow.__all__ if hasattr(getattr(hedgerow, name), "fit")]
MESSAGE = "same index labels in different orders"
INDEXES = {
    "integers": pd.RangeIndex(4),
    "text": pd.Index(list("abcd")),
    "duplicates": pd.Index([7, 7, 8, 9]),
    "missing": pd.Index([1.0, np.nan, 2.0, 3.0]),
    "mixed": pd.Index([1, "a", None, 2.5]),
    "dates": pd.date_range("2020-01-01", periods=4, tz="UTC"),
    "categories": pd.CategoricalIndex(list("abcd")),
    "levels": pd.MultiIndex.from_product([["p", "q"], [1, 2]]),
    "levels with duplicates": pd.MultiIndex.from_arrays([list("ppqq"), [1, 1, np.nan, 2]]),
}


@pytest.mark.parametrize("kind", INDEXES)
def test_only_a_permuted_index_is_rejected(kind):
    frame = pd.DataFrame({"a": range(4)}, INDEXES[kind])
    with pytest.raises(ValueError, match=r"X and y have the same index labels.*by label.*y\.to_numpy\(\)"):
        check_index_alignment(frame, y=frame["a"].iloc[::-1])
    check_index_alignment(frame, y=frame["a"].copy(), sample_weight=None, groups=[3, 2, 1, 0])
    for other in INDEXES.keys() - {kind, "text", "categories"}:
        check_index_alignment(frame, y=pd.Series(range(4), INDEXES[other]))


def test_labels_with_other_counts_or_only_another_dtype_are_accepted():
    frame = pd.DataFrame({"a": range(3)}, [1, 1, 2])
    assert check_index_alignment(frame, y=pd.Series(range(3), [2, 2, 1])) is None
    assert check_index_alignment(frame, y=pd.Series(range(3), pd.Index([1, 1, 2], dtype="Int64"))) is None


def test_the_message_names_any_two_arguments():
    with pytest.raises(ValueError, match=r"y_val\.loc\[X_val\.index\]"):
        check_index_alignment(X_val=X_NUMERIC, y_val=Y_NUMERIC[::-1])
    with pytest.raises(ValueError, match="y and sample_weight"):
        check_index_alignment(X_NUMERIC.to_numpy(), y=Y_NUMERIC, sample_weight=Y_NUMERIC[::-1])


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_fit_and_score_reject_a_reordered_index(estimator):
    y = Y + 1  # a gamma model needs positive targets
    arguments = {"groups": np.zeros(len(y))} if isinstance(estimator, hedgerow.GradientBoostingRanker) else {}
    with pytest.raises(ValueError, match=MESSAGE):
        clone(estimator).fit(X, y[::-1], **arguments)
    with pytest.raises(ValueError, match=MESSAGE):
        clone(estimator).fit(X, y, y[::-1], **arguments)
    with pytest.raises(ValueError, match=MESSAGE):
        clone(estimator).fit(X, y, **arguments).score(X, y[::-1], **arguments)


@pytest.mark.parametrize(
    "model",
    [hedgerow.LogisticRegression(), hedgerow.Lasso(0.01), hedgerow.LinearSVC(), hedgerow.SVC(), hedgerow.SVR()],
    ids=repr,
)
def test_fit_and_score_reject_a_sorted_frame_and_accept_both_fixes(model):
    X_sorted = X_NUMERIC.sort_values("b")
    fitted = clone(model).fit(X_sorted, Y_NUMERIC.loc[X_sorted.index])
    for method in (clone(model).fit, fitted.score):
        with pytest.raises(ValueError, match="X and y"):
            method(X_sorted, Y_NUMERIC)
        with pytest.raises(ValueError, match="X and sample_weight"):
            method(X_sorted, Y_NUMERIC.loc[X_sorted.index].to_numpy(), Y_NUMERIC + 1)
    assert fitted.score(X_sorted, Y_NUMERIC.loc[X_sorted.index].to_numpy()) == pytest.approx(
        fitted.score(X_NUMERIC, Y_NUMERIC)
    )


def test_folds_paths_and_margins_are_checked():
    folds = pd.Series(np.arange(40) % 4)[::-1]
    with pytest.raises(ValueError, match="X and cv"):
        hedgerow.Ridge("cv", cv=folds).fit(X_NUMERIC, Y_NUMERIC)
    with pytest.raises(ValueError, match="X and y"):
        hedgerow.Ridge().regularization_path(X_NUMERIC, Y_NUMERIC[::-1])
    with pytest.raises(ValueError, match="X and y"):
        hedgerow.SVC().fit(X_NUMERIC, Y_NUMERIC).margins(X_NUMERIC, Y_NUMERIC[::-1])


ENTRY_POINTS = {
    "boosting validation": lambda y: hedgerow.GradientBoostingClassifier().fit(X, Y, X_val=X, y_val=y),
    "tree validation": lambda y: hedgerow.C45Classifier(pruning="rep").fit(X, Y, X_val=X, y_val=y),
    "groups": lambda y: hedgerow.GradientBoostingClassifier().fit(X, Y, groups=y),
    "time": lambda y: hedgerow.Ridge("cv").fit(X, Y, time=y),
    "prune": lambda y: hedgerow.pruning.CostComplexity().prune(hedgerow.DecisionTreeClassifier().fit(X, Y), X, y),
    "oob_importances": lambda y: hedgerow.RandomForestClassifier(5).fit(X, Y).oob_importances(X, y),
    "staged_score": lambda y: hedgerow.AdaBoostClassifier().fit(X, Y).staged_score(X, y),
    "compare": lambda y: hedgerow.compare(X, y),
    "importances": lambda y: hedgerow.explain.importances(hedgerow.Ridge().fit(X, Y), X, y),
    "coefficients": lambda y: hedgerow.explain.coefficients(hedgerow.LinearRegression().fit(X, Y), X, y),
    "rules": lambda y: hedgerow.explain.rules(hedgerow.C45Classifier().fit(X, Y), X, y),
    "split_scores": lambda y: hedgerow.explain.split_scores(hedgerow.C45Classifier().fit(X, Y), X, y),
    "scatter": lambda y: hedgerow.plot.scatter(X, y),
    "report": lambda y: hedgerow.report.write(hedgerow.Ridge().fit(X, Y), X, y, "unwritten.html"),
}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_other_entry_points_reject_a_reordered_index(name):
    with pytest.raises(ValueError, match=MESSAGE):
        ENTRY_POINTS[name](Y[::-1])


@pytest.mark.parametrize("scoring", [None, "roc_auc"])
def test_importances_take_object_labels(scoring):
    model = hedgerow.DecisionTreeClassifier().fit(X, Y.astype(object))
    expected = hedgerow.explain.importances(model, X, Y, scoring=scoring)["importance"]
    actual = hedgerow.explain.importances(model, X, Y.astype(object), scoring=scoring)["importance"]
    np.testing.assert_array_equal(actual, expected)
