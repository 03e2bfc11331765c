"""The text of each rule selects exactly the rows of its leaf."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import hedgerow
from hedgerow.explain import rules
from tests.export.model_fixtures import make_threshold_rows
from tests.tree.oracle import make_mixed_table

COLUMN_PATTERN = re.compile(r"\b[abcd]\b")
CATEGORICAL_COLUMNS = ("c", "d")
TREES = [
    hedgerow.DecisionTreeClassifier(),
    hedgerow.DecisionTreeRegressor(min_samples_leaf=3),
    hedgerow.C45Classifier(),
]


def evaluate_clause(clause, X):
    """Parse the text `clause`, and return a mask of the rows of `X` that satisfy it."""
    clause = clause.strip("()")
    if clause.endswith(" or missing"):
        column = COLUMN_PATTERN.search(clause)[0]
        return evaluate_clause(clause.removesuffix(" or missing"), X) | X[column].isna()
    left, operator, right = clause.replace("not in", "!=").split(" ", 2)
    if operator == "is":
        return X[left].isna() == (right == "missing")
    if left in CATEGORICAL_COLUMNS:
        is_listed = X[left].isin(right.strip("{}").split(", "))
        return X[left].notna() & (is_listed != (operator == "!="))
    if operator == "<":  # an interval, such as "1 < a <= 2"
        return (X[right[0]] > float(left)) & evaluate_clause(right, X)
    return X[left] > float(right) if operator == ">" else X[left] <= float(right)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("model", TREES)
def test_each_rule_selects_the_rows_of_its_leaf(model, seed):
    X, y = make_mixed_table(seed, 300, 0 if isinstance(model, hedgerow.C45Classifier) else 0.15)
    model = clone(model).fit(X, y)
    summary = rules(model)
    rows = pd.concat([X, make_threshold_rows(model, X)], ignore_index=True)
    for node, antecedent, prediction in zip(summary["node"], summary["if"], summary["then"], strict=True):
        is_selected = np.all([evaluate_clause(clause, rows) for clause in antecedent.split(" and ")], axis=0)
        np.testing.assert_array_equal(is_selected, model.apply(rows) == node)
        assert (model.predict(rows)[is_selected] == prediction).all()
        columns = COLUMN_PATTERN.findall(antecedent)
        assert len(columns) == len(set(columns))
    pd.testing.assert_frame_equal(pd.DataFrame(rules(model, X, y)), pd.DataFrame(summary), atol=1e-7)
    assert summary["support"].sum() == 300


def test_rules_of_a_member_use_the_labels_of_its_ensemble(penguins):
    X, y = penguins
    for ensemble in (hedgerow.RandomForestClassifier(2), hedgerow.BaggingClassifier(n_estimators=2)):
        member = ensemble.fit(X, y).estimators_[0]
        assert set(rules(member)["then"]) == set(y)
        assert rules(member, X, y)["support"].sum() == len(y)


def test_rules_of_a_gradient_boosting_tree_have_no_training_rmse(penguins):
    model = hedgerow.GradientBoostingClassifier(n_estimators=1).fit(*penguins)
    assert "rmse" not in rules(model.estimators_[0, 0])
