"""Worked examples, and brute force over every pruning of small trees."""

import itertools
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_classification, make_friedman1
from sklearn.model_selection import GridSearchCV, KFold

import hedgerow as h
from hedgerow import pruning
from tests.tree import oracle

PRUNER_NAMES = ["rep", "pep", "ccp", "mep", "cvp", "opp", "ebp"]
# R splits into A and B, and B into B1 and C. Each leaf has its path, then its training and validation class counts.
TRAINING_COUNTS = 4
VALIDATION_COUNTS = 5
EXAMPLE = {
    "A1": ("A", "1", "-", "-", (9, 1), (4, 1)),
    "A2": ("A", "2", "-", "-", (1, 2), (2, 0)),
    "B1": ("B", "-", "1", "-", (0, 8), (0, 4)),
    "C1": ("B", "-", "C", "1", (3, 0), (2, 0)),
    "C2": ("B", "-", "C", "2", (0, 3), (1, 1)),
}


def make_example_rows(counts_index):
    rows = [
        (*leaf[:4], label) for leaf in EXAMPLE.values() for label in (0, 1) for _ in range(leaf[counts_index][label])
    ]
    frame = pd.DataFrame(rows, columns=[*"rabc", "y"])
    return frame[[*"rabc"]].replace("-", "1"), frame["y"]


@pytest.fixture(scope="module")
def example():
    """Return the example tree. It is built directly, as no learner would choose these splits."""
    X, y = make_example_rows(TRAINING_COUNTS)
    return oracle.make_tree_from_structure(X, y, ("r", ("a", None, None), ("b", None, ("c", None, None))))


def format_leaf_names(model):
    names = np.array(["R", "A", "A1", "A2", "B", "B1", "C", "C1", "C2"])
    kept = {0}
    decisions = model.pruning_.decisions
    children = {0: (1, 4), 1: (2, 3), 4: (5, 6), 6: (7, 8)}
    for node, action in zip(decisions["node"], decisions["action"], strict=True):
        if node in kept and action == "keep":
            kept = kept - {node} | set(children[node])
    assert len(kept) == model.get_n_leaves()
    return " ".join(names[sorted(kept)])


def prune_on_validation_set(pruner, model):
    X_val, y_val = make_example_rows(VALIDATION_COUNTS)
    return pruner.prune(model, X_val=X_val, y_val=y_val)


def assert_statistics(model, **columns):
    for name, expected in columns.items():
        np.testing.assert_allclose(model.pruning_.decisions[name], expected, atol=6e-4)


def test_worked_example(example):
    pruned = prune_on_validation_set(pruning.ReducedError(), example)
    assert format_leaf_names(pruned) == "A B1 C"
    assert_statistics(pruned, as_leaf=[9, 1, 3, 1], as_subtree=[2, 3, 1, 1])

    pruned = pruning.Pessimistic().prune(example)
    assert format_leaf_names(pruned) == "A B1 C1 C2"
    assert_statistics(pruned, as_leaf=[13.5, 3.5, 3.5, 3.5], as_subtree=[4.5, 3, 1.5, 1])
    assert_statistics(pruned, standard_error=[1.936, 1.519, 1.157, 0.913])

    path = pruning.CostComplexity(0).prune(example).pruning_.path
    assert (path["alpha"].tolist(), path["n_leaves"].tolist()) == ([0, 1, 1.5, 7], [5, 4, 2, 1])
    np.testing.assert_allclose(path["cp"], [0, 0.0769, 0.1154, 0.5385], atol=1e-4)
    path = pruning.CostComplexity(0, risk="impurity").prune(example).pruning_.path
    np.testing.assert_allclose(path["alpha"], [0, 0.0549, 0.0873, 0.1538], atol=1e-4)
    assert format_leaf_names(pruning.CostComplexity(1.5).prune(example)) == "A B"

    pruned = pruning.MinimumError("classes", "equal").prune(example)
    assert_statistics(pruned, as_leaf=[0.4828, 0.2667, 0.25, 0.5], as_subtree=[0.1802, 0.2205, 0.1429, 0.2])
    assert (pruned.get_n_leaves(), format_leaf_names(pruning.MinimumError(16).prune(example))) == (5, "A1 A2 B")

    pruned = pruning.CriticalValue(0.5).prune(example)
    assert format_leaf_names(pruned) == "A B1 C1 C2"
    assert_statistics(pruned, score=[0.235, 0.207, 0.321, 1])

    pruned = pruning.Optimal(min_score=0.8).prune(example)
    assert (format_leaf_names(pruned), pruned.pruning_.path["training_error"].tolist()) == ("A1 A2 B", [13, 6, 5, 3, 2])

    pruned = pruning.ErrorBased().prune(example, *make_example_rows(TRAINING_COUNTS))
    assert pruned.pruning_.decisions["action"][1] == "keep"
    statistics = [pruned.pruning_.decisions[name][1] for name in ("as_leaf", "as_raised", "as_subtree")]
    np.testing.assert_allclose(statistics, [4.667, 4.667, 4.457], atol=1e-3)
    assert example.get_n_leaves() == 5


def test_quinlans_example_of_error_based_pruning():
    X = pd.DataFrame({"x": [*"a" * 6, *"b" * 9, "c"]})
    y = [0] * 15 + [1]
    model = h.ID3Classifier(pruning="ebp").fit(X, y)
    assert model.get_n_leaves() == 1
    assert_statistics(model, as_leaf=[2.476], as_subtree=[3.273])


def make_random_case(seed, kind, n_rows=24):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(3, size=(2 * n_rows, 3)).astype(str), columns=[*"abc"])
    y = rng.normal(size=len(X)) if kind == "regression" else rng.integers(3, size=len(X))
    model = {
        "id3": h.ID3Classifier(max_depth=2),
        "c45": h.C45Classifier(pruning=None, collapse=False, min_branch_weight=1),
        "cart": h.DecisionTreeClassifier(max_leaf_nodes=10),
        "regression": h.DecisionTreeRegressor(max_leaf_nodes=10),
    }[kind]
    model.fit(X[:n_rows], y[:n_rows], rng.integers(1, 4, n_rows))
    return model, X[n_rows:], y[n_rows:]


given_random_case = given(st.integers(0, 10**6), st.sampled_from(["id3", "c45", "cart", "regression"]))


@given_random_case
def test_reduced_error_pruning_matches_exhaustive_search(seed, kind):
    model, X, y = make_random_case(seed, kind)
    best = min(
        (round(oracle.compute_validation_error(model, leaves, X, y), 9), len(leaves))
        for leaves in oracle.list_prunings(model.tree_)
    )
    pruned = pruning.ReducedError().prune(model, X_val=X, y_val=y)
    loss = np.sum((pruned.predict(X) - y) ** 2 if kind == "regression" else pruned.predict(X) != y)
    assert (loss, pruned.get_n_leaves()) == pytest.approx(best)


@given_random_case
def test_optimal_and_cost_complexity_pruning_match_exhaustive_search(seed, kind):
    model = make_random_case(seed, kind)[0]
    candidates = [
        (oracle.compute_training_error(model, leaves), len(leaves)) for leaves in oracle.list_prunings(model.tree_)
    ]

    def compute_error_and_size(pruner):
        pruned = pruner.prune(model)
        return oracle.compute_training_error(pruned, np.flatnonzero(pruned.tree_.feature < 0)), pruned.get_n_leaves()

    for max_leaves in range(1, model.get_n_leaves() + 2):
        best = min((round(error, 9), size) for error, size in candidates if size <= max_leaves)
        assert compute_error_and_size(pruning.Optimal(max_leaves)) == pytest.approx(best, abs=1e-8)
    steps = pruning.CostComplexity(0).prune(model).pruning_.path
    assert (np.diff(steps["alpha"]) > 0).all()
    for alpha in [*steps["alpha"], *(steps["alpha"] + 0.05)]:
        _, size, error = min((round(error + alpha * size, 8), size, error) for error, size in candidates)
        assert compute_error_and_size(pruning.CostComplexity(alpha)) == pytest.approx((error, size), abs=1e-8)


@pytest.mark.parametrize(
    "pruner",
    [pruning.Optimal(), pruning.CriticalValue(), pruning.CostComplexity(rule="min"), pruning.MinimumError(None)],
)
@settings(max_examples=25)
@given(seed=st.integers(0, 10**6), kind=st.sampled_from(["id3", "c45", "cart"]))
def test_selection_on_a_validation_set_minimizes_the_path_error(pruner, seed, kind):
    model, X, y = make_random_case(seed, kind)
    pruned = pruner.prune(model, X_val=X, y_val=y)
    path = pruned.pruning_.path
    errors = path["validation_error"] if "validation_error" in path else path["held_out_error"]
    if "held_out_error" in path:
        errors = (
            errors * (oracle.compute_training_error(model, [0]) or 1) / model.tree_.weighted_n_node_samples[0] * len(y)
        )
    best = min(zip(errors.round(9), path["n_leaves"], strict=True))
    assert (np.sum(pruned.predict(X) != y), pruned.get_n_leaves()) == pytest.approx(best)


@given(st.integers(0, 10**6), st.sampled_from([0, 0.15]), st.sampled_from(["c45", "binary", "best", "surrogate"]))
def test_subtree_raising_matches_the_recursive_implementation(seed, missing_fraction, kind):
    X, y = oracle.make_mixed_table(seed, 80, missing_fraction)
    model = h.DecisionTreeClassifier(missing=kind)
    if kind in ("c45", "binary"):
        model = h.C45Classifier(pruning=None, binary_splits=kind == "binary", min_branch_weight=1)
    pruned = pruning.ErrorBased().prune(model.fit(X, y), X, y)
    expected = oracle.prune_error_based(model, X, y)
    assert pruned.tree_.feature.tolist() == [column for column, _ in expected]
    counts = pruned.tree_.value[:, 0] * pruned.tree_.weighted_n_node_samples[:, None]
    np.testing.assert_allclose(counts, [class_counts for _, class_counts in expected], atol=1e-9)
    np.testing.assert_array_equal(pruned.tree_.n_node_samples, np.ravel(pruned.decision_path(X).sum(axis=0)))


def test_cross_validation_matches_separate_fits_of_each_fold():
    X, y = make_friedman1(120, noise=2, random_state=0)
    tree = h.DecisionTreeRegressor(min_samples_leaf=8)
    splitter = KFold(4)
    model = clone(tree).set_params(pruning=pruning.CostComplexity(cv=splitter)).fit(X, y)
    path = model.pruning_.path
    losses = []
    for alpha in np.append(np.sqrt(path["alpha"][1:] * path["alpha"][:-1]), 1e99):
        fold_tree = clone(tree).set_params(pruning=pruning.CostComplexity(alpha * 0.75))
        residuals = [fold_tree.fit(X[train], y[train]).predict(X[test]) - y[test] for train, test in splitter.split(X)]
        losses.append(np.concatenate(residuals) ** 2)
    errors = np.sum(losses, axis=1)
    standard_errors = np.std(losses, axis=1) * len(y) ** 0.5
    np.testing.assert_allclose(
        [path["held_out_error"], path["standard_error"]], np.array([errors, standard_errors]) / y.var() / 120
    )
    assert model.get_n_leaves() == path["n_leaves"][errors <= errors.min() + standard_errors[errors.argmin()]].min()
    min_rule_tree = pruning.CostComplexity(cv=splitter, rule="min").prune(tree.fit(X, y), X, y)
    assert model.get_n_leaves() <= min_rule_tree.get_n_leaves() == path["n_leaves"][errors.argmin()]


@pytest.mark.parametrize(
    "pruner",
    [
        pruning.CostComplexity(cp=0.02),
        pruning.CostComplexity(min_cp=0.01),
        pruning.CostComplexity(0.01, risk="impurity"),
    ],
)
@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_min_split_cost_does_not_change_the_pruned_tree(pruner, criterion):
    X, y = make_classification(600, flip_y=0.2, n_classes=3, n_informative=4, random_state=0)
    tree = h.DecisionTreeClassifier(criterion=criterion, random_state=0)
    pruned_in_fit = clone(tree).set_params(pruning=pruner).fit(X, y)
    pruned_after_fit = pruner.prune(tree.fit(X, y), X, y)
    assert h.export.to_text(pruned_in_fit) == h.export.to_text(pruned_after_fit)
    assert pruned_in_fit.pruning_.n_leaves_before < pruned_after_fit.pruning_.n_leaves_before


def test_impurity_risk_is_ccp_alpha():
    X, y = make_classification(300, flip_y=0.2, random_state=0)
    actual = h.DecisionTreeClassifier(pruning=pruning.CostComplexity(0.006, risk="impurity")).fit(X, y)
    assert h.export.to_text(actual) == h.export.to_text(h.DecisionTreeClassifier(ccp_alpha=0.006).fit(X, y))


@pytest.mark.parametrize("name", PRUNER_NAMES)
@pytest.mark.parametrize("estimator_class", [h.ID3Classifier, h.C45Classifier, h.DecisionTreeClassifier])
def test_every_pruner_shrinks_every_tree_on_noisy_labels_and_is_saved(estimator_class, name, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(3, size=(4000, 7)).astype(str)).add_prefix("x")
    y = ((X["x0"] == "1") | (X["x1"] == "2")) ^ (rng.random(4000) < 0.15)
    full, pruned = (estimator_class(pruning=method, random_state=0).fit(X[:1000], y[:1000]) for method in (None, name))
    assert pruned.get_n_leaves() < full.get_n_leaves()
    assert pruned.score(X[1000:], y[1000:]) >= full.score(X[1000:], y[1000:])
    h.save(pruned, tmp_path / "tree")
    for copy in (h.load(tmp_path / "tree"), pickle.loads(pickle.dumps(pruned))):
        assert repr(copy.pruning_) == repr(pruned.pruning_)
        np.testing.assert_array_equal(copy.predict_proba(X), pruned.predict_proba(X))


def test_pruner_parameters_survive_grid_search_and_saving(tmp_path):
    X, y = make_classification(300, flip_y=0.2, random_state=0)
    tree = h.DecisionTreeClassifier(missing="surrogate", pruning=pruning.CostComplexity())
    best = GridSearchCV(tree, {"pruning__cp": [0, 0.05]}).fit(X, y).best_estimator_
    h.save(best, tmp_path / "tree")
    assert h.load(tmp_path / "tree").pruning.cp == best.pruning.cp == 0.05


def test_early_stopping_misses_xor_but_reduced_error_pruning_does_not():
    X = pd.DataFrame(list(itertools.product("ab", "ab")) * 5, columns=["p", "q"])
    y = X["p"] != X["q"]
    for estimator_class in (h.ID3Classifier, h.DecisionTreeClassifier):
        assert estimator_class(min_validation_gain=0).fit(X, y, X_val=X, y_val=y).get_n_leaves() == 1
        assert estimator_class(pruning="rep").fit(X, y, X_val=X, y_val=y).score(X, y) == 1
    assert h.ID3Classifier(min_gain=1e-6).fit(X, y).get_n_leaves() == 1
    assert h.DecisionTreeClassifier(missing="surrogate").fit(X, y).get_n_leaves() == 1


@pytest.mark.parametrize("name", PRUNER_NAMES)
def test_a_tree_5000_levels_deep_grows_prunes_prints_and_saves(name, tmp_path):
    X = np.arange(5001.0)[:, None]
    y = np.arange(5001) % 2
    weights = np.full(5001, 30)
    full = h.DecisionTreeClassifier().fit(X, y, weights)
    pruner = h.DecisionTreeClassifier(pruning=name)._resolve_pruner()
    pruned = pruner.prune(full, X, y, weights, **({"X_val": X, "y_val": y} if pruner._accepts_validation_set else {}))
    h.save(pruned, tmp_path / "tree")
    assert h.load(tmp_path / "tree").get_depth() == 5000
    assert len(h.export.to_text(pruned)) < 2_000_000


@pytest.mark.parametrize("name", PRUNER_NAMES)
def test_sparse_and_dense_input_give_the_same_pruning(name):
    X, y = make_classification(300, 6, flip_y=0.2, random_state=0)
    X[X < 0.2] = 0
    X[::7, 1] = np.nan
    for model in (h.C45Classifier(), h.DecisionTreeClassifier(missing="surrogate")):
        dense_model, sparse_model = (
            clone(model).set_params(pruning=name, random_state=0).fit(table, y) for table in (X, sparse.csr_array(X))
        )
        assert h.export.to_text(dense_model) == h.export.to_text(sparse_model)
        np.testing.assert_allclose(dense_model.predict_proba(X), sparse_model.predict_proba(sparse.csr_array(X)))


def test_validation_set_has_class_weights_and_counts_an_unseen_class_as_misclassified():
    X = np.array([[0], [0], [1], [1]])
    y = ["a", "a", "b", "b"]
    weights = {"b": 5}
    validation = {"X_val": [[0], [1], [1]], "y_val": ["a", "b", "c"]}
    model = h.DecisionTreeClassifier(pruning="rep", class_weight=weights).fit(X, y, **validation)
    assert_statistics(model, as_leaf=[2], as_subtree=[1])


X_SMALL = np.arange(8.0)[:, None]
Y_SMALL = np.arange(8) % 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        *[
            (lambda name=name: h.DecisionTreeRegressor(pruning=name).fit(X_SMALL, Y_SMALL), "Use CostComplexity")
            for name in ("pep", "mep", "ebp")
        ],
        (lambda: h.C45Classifier(pruning="rep").fit([[0], [1]], [0, 1]), "too few rows.*X_val"),
        (lambda: h.C45Classifier(pruning="ccp").fit(X_SMALL, Y_SMALL), "smaller cv"),
        (lambda: h.C45Classifier().fit(X_SMALL, Y_SMALL, X_val=X_SMALL, y_val=Y_SMALL), "X_val would be unused"),
        (lambda: h.C45Classifier(pruning="rep").fit(X_SMALL, Y_SMALL, X_val=X_SMALL), "together"),
        (lambda: h.C45Classifier(pruning=pruning.CostComplexity(1, cp=1)).fit(X_SMALL, Y_SMALL), "only one"),
        (lambda: h.C45Classifier(pruning=pruning.Optimal(0)).fit(X_SMALL, Y_SMALL), "max_leaves"),
        (lambda: h.C45Classifier(pruning=pruning.Optimal(min_score=1)).fit(X_SMALL, Y_SMALL), "No pruning reaches"),
        (lambda: h.C45Classifier(pruning=pruning.MinimumError(priors=[1])).fit(X_SMALL, Y_SMALL), "2 probabilities"),
        (lambda: h.DecisionTreeClassifier(pruning="pep").fit(X_SMALL, np.c_[Y_SMALL, Y_SMALL]), "one output"),
        (lambda: pruning.ErrorBased().prune(h.C45Classifier().fit(X_SMALL, Y_SMALL)), "needs the training rows"),
        (
            lambda: pruning.ErrorBased().prune(h.C45Classifier().fit(X_SMALL, Y_SMALL), X_SMALL[1:], Y_SMALL[1:]),
            "grown on",
        ),
        (lambda: pruning.ReducedError().prune(h.C45Classifier().fit(X_SMALL, Y_SMALL), X_SMALL, Y_SMALL), "X_val="),
        (lambda: pruning.Pessimistic().prune(h.RandomForestClassifier()), "single trees"),
    ],
)
def test_error_messages_name_the_fix(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error", "poisson"])
def test_cross_validation_uses_the_criterion_at_any_weight_scale(criterion):
    X, y = make_friedman1(200, noise=1, random_state=0)
    tree = h.DecisionTreeRegressor(criterion=criterion, pruning="ccp", min_samples_leaf=5, random_state=0)
    paths = [tree.fit(X, np.abs(y), np.full(200, weight)).pruning_.path for weight in (1, 1 / 256)]
    assert paths[0]["held_out_error"][-1] == pytest.approx(1, abs=0.05)
    np.testing.assert_allclose(*(path["standard_error"] for path in paths))


def test_rows_other_than_the_training_set_are_rejected():
    X, y = make_friedman1(200, random_state=0)
    regressor = h.DecisionTreeRegressor().fit(X, y)
    classifier = h.C45Classifier(confidence=0.1).fit(X, y > 14)
    for pruner, model, *rows in [
        (pruning.CostComplexity(), regressor, X, 2 * y),
        (pruning.ErrorBased(), classifier, X[::-1], y > 14),
    ]:
        with pytest.raises(ValueError, match="grown on"):
            pruner.prune(model, *rows)
    with pytest.raises(ValueError, match="already pruned"):
        pruning.CostComplexity().prune(classifier, X, y > 14)
    with pytest.raises(ValueError, match="counts of rows"):
        h.DecisionTreeClassifier(pruning="pep").fit(X, y > 14, np.full(200, 1 / 200))
    assert clone(pruning.Pessimistic().prune(classifier)).fit(X, y > 14).get_n_leaves() > 1


def test_pruner_name_accepts_parameters_and_cv_accepts_a_list_of_splits():
    X, y = make_friedman1(100, random_state=0)
    trees = [
        h.DecisionTreeRegressor(pruning="ccp").set_params(pruning__cv=cv) for cv in (KFold(3), [*KFold(3).split(X)])
    ]
    assert len({repr(tree.fit(X, y).pruning_) for tree in trees}) == 1


def test_pruner_names_are_registered_without_importing_hedgerow_pruning():
    script = "from hedgerow.tree._base import PRUNERS; print(*sorted(PRUNERS))"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == sorted(PRUNER_NAMES)
