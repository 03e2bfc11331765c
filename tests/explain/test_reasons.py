"""`explain.reasons` lists the contributions to one prediction, for a fixed class or for `class_label`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone

import hedgerow
from hedgerow.explain import reasons, shap_values

CLASSIFIERS = [
    hedgerow.DecisionTreeClassifier(min_samples_leaf=60),
    hedgerow.C45Classifier(min_samples_leaf=60, pruning=None, collapse=False),
    hedgerow.RandomForestClassifier(10, min_samples_leaf=60, random_state=0),
    hedgerow.BaggingClassifier(hedgerow.DecisionTreeClassifier(min_samples_leaf=60), random_state=0),
    hedgerow.AdaBoostClassifier(n_estimators=10),
    hedgerow.GradientBoostingClassifier(n_estimators=30, min_samples_leaf=60, random_state=0),
    hedgerow.LogisticRegression(),
    hedgerow.LinearSVC(),
    hedgerow.SVC(kernel="linear"),
]


def make_loans():
    """Return loans whose probability of the class "unpaid" rises with debt, and reaches 0.5 at a debt of 2."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"debt": rng.uniform(-3, 3, 1000)})
    return X, np.where(rng.logistic(size=1000) < 1.5 * (X["debt"] - 2), "unpaid", "paid")


def test_reasons_accept_every_row_format(penguins):
    X, y = penguins
    tree = hedgerow.DecisionTreeClassifier(max_depth=2).fit(X, y)
    for row in (X[200:201], X.iloc[200], X.iloc[200].to_dict(), pl.from_pandas(X)[200]):
        summary = reasons(tree, row)
        assert summary["column"][0] == "flipper_length_mm"
        assert summary["value"][0] == "213"
        assert summary["condition"][0] == "flipper_length_mm > 206.5"
        assert "probability of Gentoo from 0.3605 on average to 1." in repr(summary)
    with pytest.raises(ValueError, match="one row"):
        reasons(tree, X)


def test_condition_describes_a_divided_row(penguins):
    X, y = penguins
    assert "unknown: shared among the branches" in reasons(hedgerow.C45Classifier().fit(X, y), X[3:4])["condition"]


def test_linear_contribution_is_relative_to_the_training_mean():
    model = hedgerow.LinearRegression().fit(np.array([[0.0], [2.0]]), [0, 6])
    assert reasons(model, [2.0])["contribution"] == pytest.approx([3])


@pytest.mark.parametrize("model", CLASSIFIERS, ids=lambda model: type(model).__name__)
def test_sign_does_not_depend_on_the_predicted_class(model):
    model = clone(model).fit(*make_loans())
    for debt in (1.5, 2.9):
        [prediction] = model.predict(pd.DataFrame({"debt": [debt]}))
        summary = reasons(model, {"debt": debt})
        [contribution] = summary["contribution"]
        assert contribution > 0
        assert f"The prediction is {prediction}." in summary.notes[0]
        assert " unpaid from " in summary.notes[0]
        assert reasons(model, {"debt": debt}, class_label="unpaid")["contribution"] == [contribution]
        other_class_summary = reasons(model, {"debt": debt}, class_label="paid")
        assert other_class_summary["contribution"] == pytest.approx([-contribution])
        assert " paid from " in other_class_summary.notes[0]


@pytest.mark.parametrize("model", CLASSIFIERS[:-1], ids=lambda model: type(model).__name__)
def test_class_label_selects_any_of_three_classes(model, penguins):
    X, y = penguins
    model = clone(model).fit(X, y)
    row = X[200:201]
    values = pd.DataFrame(shap_values(model, row).values[0], X.columns, model.classes_)
    for class_label in [None, *model.classes_]:
        summary = reasons(model, row, class_label=class_label)
        expected = values[class_label or model.predict(row)[0]]
        np.testing.assert_array_equal(summary["contribution"], expected[summary["column"]])


def test_a_member_uses_the_labels_of_its_ensemble():
    member = clone(CLASSIFIERS[2]).fit(*make_loans()).estimators_[0]
    assert "probability of unpaid" in reasons(member, {"debt": -2}).notes[0]
    assert "probability of paid" in reasons(member, {"debt": -2}, class_label="paid").notes[0]


@pytest.mark.parametrize("labels", [[False, True], [0, 5], np.array(["2020-01-01", "2021-01-01"], "datetime64[ns]")])
def test_non_string_labels(labels):
    model = hedgerow.DecisionTreeClassifier().fit([[0], [1]], labels)
    assert reasons(model, [0])["contribution"] == [-0.5]
    assert reasons(model, [0], class_label=labels[0])["contribution"] == [0.5]


def test_a_model_with_one_class():
    assert "probability of a" in reasons(hedgerow.DecisionTreeClassifier().fit([[0], [1]], ["a", "a"]), [0]).notes[0]


@pytest.mark.parametrize("class_label", ["late", 1, ["paid", "unpaid"]])
def test_an_unknown_class_is_rejected(class_label):
    with pytest.raises(ValueError, match=r"class_label must be one of the model's classes, \['paid', 'unpaid'\]"):
        reasons(hedgerow.LogisticRegression().fit(*make_loans()), {"debt": 0}, class_label=class_label)


def test_a_regressor_rejects_class_label():
    with pytest.raises(ValueError, match="needs a classifier"):
        reasons(hedgerow.Ridge().fit([[0], [1]], [0, 1]), [0], class_label=1)
