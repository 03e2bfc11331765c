"""Edge cases on which widely used libraries give wrong results."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.inspection import permutation_importance
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_validate

import hedgerow
from hedgerow._parallel.thread_pool import resolve_thread_count
from tests import oracle

CLASSIFIERS = [
    hedgerow.DecisionTreeClassifier(),
    hedgerow.RandomForestClassifier(10),
    hedgerow.ExtraTreesClassifier(10),
]
CLASSIC_TREES = [
    hedgerow.DecisionTreeClassifier(missing="surrogate"),
    hedgerow.C45Classifier(min_branch_weight=1, pruning=None),
]
REGRESSORS = [hedgerow.DecisionTreeRegressor(), hedgerow.RandomForestRegressor(10), hedgerow.ExtraTreesRegressor(10)]
BOOSTER = hedgerow.GradientBoostingClassifier(n_estimators=20, learning_rate=0.5)


def parametrize_seeded_models(models):
    """Return a mark that parametrizes `model` over clones of `models` with ``random_state=0``."""
    return pytest.mark.parametrize("model", [clone(model).set_params(random_state=0) for model in models], ids=repr)


@parametrize_seeded_models([*CLASSIC_TREES, *CLASSIFIERS, *REGRESSORS, BOOSTER])
@pytest.mark.parametrize(
    "pair",
    [
        np.array([20180131, 20180132]),
        np.array([0, 5e-8]),
        np.array([1.0, np.nextafter(1.0, 2)]),
        np.array([5e-324, 1e-323]),
        np.array([-1.7e308, 1.7e308]),
        np.array(["2024-01-01T00:00:00", "2024-01-01T00:00:01"], "M8[ns]"),
    ],
    ids=str,
)
def test_close_values_are_never_merged(model, pair):
    X = np.repeat(pair, 20)[:, None]
    y = np.repeat([0, 1], 20)
    model = clone(model).fit(X, y)
    assert (model.predict(X) == y).all()
    assert {len(tree.splits) for tree in model._model.trees} == {1}


def test_a_row_at_the_threshold_goes_left_and_one_ulp_above_goes_right():
    model = hedgerow.DecisionTreeClassifier().fit([[0.1], [0.7]], [0, 1])
    threshold = model.tree_.threshold[0]
    rows = [[np.nextafter(threshold, 0)], [threshold], [np.nextafter(threshold, 1)]]
    assert model.predict(rows).tolist() == [0, 0, 1]
    assert hedgerow.DecisionTreeClassifier().fit([[-1], [1]], [0, 1]).predict([[-0.0], [0.0], [5e-324]]).tolist() == [
        0,
        0,
        1,
    ]


@parametrize_seeded_models(
    [
        *REGRESSORS,
        hedgerow.DecisionTreeRegressor(criterion="absolute_error"),
        hedgerow.GradientBoostingRegressor(n_estimators=5),
    ]
)
@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1, 1e9), (1e-200, 0), (1e90, 0)])
def test_the_scale_and_offset_of_the_target_do_not_change_the_splits(model, scale, offset):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    y = rng.integers(4, size=200)
    original = clone(model).fit(X, y)
    transformed = clone(model).fit(X, y * scale + offset)
    np.testing.assert_array_equal(transformed.apply(X), original.apply(X))
    np.testing.assert_allclose(transformed.predict(X), original.predict(X) * scale + offset, rtol=1e-12)


@parametrize_seeded_models([*CLASSIC_TREES, *CLASSIFIERS, BOOSTER])
def test_columns_are_matched_by_name(model, penguins):
    X, y = penguins
    model = clone(model).fit(X, y)
    reordered = X[X.columns[::-1]].assign(note=[{}] * len(X))
    np.testing.assert_array_equal(model.predict_proba(reordered), model.predict_proba(X))
    with pytest.raises(ValueError, match="'island'"):
        model.predict(X.drop(columns="island"))


@parametrize_seeded_models([*CLASSIFIERS, BOOSTER])
def test_a_level_is_encoded_the_same_in_any_batch(model):
    X = pd.DataFrame({"城市": ["北京", "上海", "广州", None] * 10})
    model = clone(model).fit(X, [0, 1, 2, 3] * 10)
    batch = pd.DataFrame({"城市": pd.Categorical(["上海", "丈", "深圳"], ["深圳", "丈", "上海", "成都"])})
    assert model.predict(batch).tolist() == [1, 3, 3]  # An unseen level is a missing value.
    np.testing.assert_array_equal(model.predict_proba(batch)[:1], model.predict_proba(X[1:2]))


def test_a_rare_balanced_class_has_unbiased_out_of_bag_probabilities():
    rng = np.random.default_rng(0)
    y = np.arange(5000) % 1000 < 36
    X = rng.normal(size=(5000, 4)) + y[:, None]
    model = hedgerow.RandomForestClassifier(200, class_weight="balanced", oob_score=True, random_state=0)
    oob_probabilities = model.fit(X[:1000], y[:1000]).oob_decision_function_
    assert np.isfinite(oob_probabilities).all()
    test_auc = roc_auc_score(y[1000:], model.predict_proba(X[1000:])[:, 1])
    assert roc_auc_score(y[:1000], oob_probabilities[:, 1]) == pytest.approx(test_auc, abs=0.06)


@parametrize_seeded_models(
    [
        hedgerow.DecisionTreeClassifier(),
        hedgerow.DecisionTreeClassifier(criterion="entropy", class_weight="balanced", min_weight_fraction_leaf=0.05),
        hedgerow.DecisionTreeClassifier(max_leaf_nodes=9, ccp_alpha=0.01),
        *(hedgerow.DecisionTreeRegressor(criterion=name) for name in ("squared_error", "absolute_error", "poisson")),
        hedgerow.RandomForestClassifier(5, bootstrap=False),
        hedgerow.ExtraTreesRegressor(5),
    ]
)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("seed", range(5))
def test_weights_equal_repeated_rows(model, n_classes, seed):
    rng = np.random.default_rng(seed)
    X = oracle.make_mixed_frame(rng, 120)
    y = rng.integers(n_classes, size=120)
    weights = rng.integers(4, size=120)
    weighted = clone(model).fit(X, y, weights)
    repeated_rows = np.repeat(np.arange(120), weights)
    assert oracle.have_same_trees(weighted, clone(model).fit(X.iloc[repeated_rows], y[repeated_rows]))
    assert oracle.have_same_trees(weighted, clone(model).fit(X, y, weights / weights.sum()))


@parametrize_seeded_models(CLASSIFIERS + REGRESSORS)
@pytest.mark.parametrize("scale", [1e-250, 1 / 3, 1e40])
def test_rescaling_the_weights_changes_nothing(model, scale):
    rng = np.random.default_rng(0)
    X = oracle.make_mixed_frame(rng, 150)
    y = rng.integers(2, size=150)
    weights = rng.integers(4, size=150)
    assert oracle.have_same_trees(clone(model).fit(X, y, weights), clone(model).fit(X, y, weights * scale))


def test_rows_of_vastly_different_weight_are_all_fitted():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    y = rng.integers(3, size=300)
    weights = 10.0 ** rng.integers(-60, 60, 300)
    for model in (hedgerow.DecisionTreeClassifier(), hedgerow.DecisionTreeRegressor()):
        assert (model.fit(X, y, weights).predict(X) == y).all()


def test_permutation_importance_puts_noise_near_zero():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(2, size=2000), rng.normal(size=2000)])
    y = X[:, 0] != (rng.random(2000) < 0.1)
    model = hedgerow.RandomForestClassifier(30, random_state=0).fit(X[:1000], y[:1000])
    signal, noise = permutation_importance(model, X[1000:], y[1000:], random_state=0).importances_mean
    assert signal > 0.2
    assert abs(noise) < 0.03


def test_a_tie_selects_the_first_column_and_lowest_threshold_for_any_seed():
    X, y = load_iris(return_X_y=True)
    trees = [hedgerow.DecisionTreeClassifier(random_state=seed).fit(X, y) for seed in range(5)]
    assert trees[0].tree_.feature[0] == 2
    assert all(oracle.have_same_trees(trees[0], tree) for tree in trees)
    assert hedgerow.DecisionTreeClassifier().fit([[0], [1], [2], [3]], [0, 1, 1, 0]).tree_.threshold[0] == 0.5
    # The splitter skips constant columns once it finds them, which must not change the tie-breaking.
    duplicated_columns_tree = hedgerow.DecisionTreeClassifier().fit(np.column_stack([np.zeros(150), X, X]), y)
    assert duplicated_columns_tree.tree_.feature.max() <= 4


@parametrize_seeded_models(CLASSIFIERS[1:] + REGRESSORS[1:])
def test_the_model_is_bit_identical_for_any_thread_count(model, tmp_path):
    rng = np.random.default_rng(0)
    X = oracle.make_mixed_frame(rng, 6000, n_levels=100)
    y = rng.integers(3, size=6000)
    results = set()
    for n_jobs in (1, 2, 7):
        fitted = clone(model).set_params(n_jobs=n_jobs).fit(X, y)
        trees = b"".join(tree.splits.tobytes() + tree.values.tobytes() for tree in fitted._model.trees)
        results.add(trees + fitted._predict_values(X).tobytes())
    assert len(results) == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
def test_a_forked_child_fits_and_predicts():
    X = np.random.default_rng(0).normal(size=(5000, 4))
    model = hedgerow.RandomForestClassifier(20, n_jobs=2, random_state=0).fit(X, X[:, 0] > X[:, 1])
    expected = model.predict(X)

    def compare_with_refit():
        refitted = clone(model).fit(X, X[:, 0] > X[:, 1])
        predictions_differ = (model.predict(X) != refitted.predict(X)).any()
        raise SystemExit(int(predictions_differ))

    child = multiprocessing.get_context("fork").Process(target=compare_with_refit, daemon=True)
    child.start()
    child.join(timeout=60)
    assert child.exitcode == 0
    assert (model.predict(X) == expected).all()


def test_eight_threads_predict_with_one_model():
    X = np.random.default_rng(0).normal(size=(5000, 4))
    model = hedgerow.RandomForestRegressor(20, random_state=0).fit(X, X.sum(axis=1))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(model.predict, [X] * 16))
    assert all((result == model.predict(X)).all() for result in results)


def test_a_small_fit_starts_no_threads(monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("a thread was started"))
    X = np.random.default_rng(0).normal(size=(100, 4))
    assert hedgerow.RandomForestClassifier(10, n_jobs=64).fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) > 0.9


def test_a_joblib_worker_uses_only_its_allotment_of_cores():
    X = np.random.default_rng(0).normal(size=(100, 4))
    scores = cross_validate(
        hedgerow.DecisionTreeClassifier(), X, X[:, 0] > 0, n_jobs=-1, scoring=lambda *_: resolve_thread_count(None)
    )
    assert set(scores["test_score"]) == {1}


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error"])
@pytest.mark.parametrize("seed", range(20))
def test_node_statistics_with_missing_values_match_a_recomputation(criterion, seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.integers(5, 9)
    X = np.where(rng.random((n_rows, 2)) < 0.3, np.nan, rng.integers(4, size=(n_rows, 2)))
    y = rng.normal(size=n_rows)
    model = hedgerow.DecisionTreeRegressor(criterion=criterion).fit(X, y)
    compute_center = np.mean if criterion == "squared_error" else np.median
    for node, is_in_node in enumerate(model.decision_path(X).toarray().T.astype(bool)):
        assert model.tree_.n_node_samples[node] == is_in_node.sum()
        assert model.tree_.value[node, 0, 0] == pytest.approx(compute_center(y[is_in_node]))


@parametrize_seeded_models(
    [
        *CLASSIFIERS,
        *REGRESSORS,
        *(hedgerow.DecisionTreeRegressor(criterion=criterion) for criterion in ("absolute_error", "poisson")),
    ]
)
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("max_leaves", [None, 30])
def test_a_monotonic_constraint_holds_with_missing_values_and_categories(model, direction, max_leaves):
    rng = np.random.default_rng(1)
    X = oracle.make_mixed_frame(rng, 400)
    y = (direction * X["fine"].fillna(0) + X["coarse"].fillna(3) + rng.normal(size=400) > 1.5).astype(int)
    model = clone(model).set_params(monotonic_cst={"fine": direction, "grade": 1}, max_leaf_nodes=max_leaves).fit(X, y)
    predictions = np.array([model._predict_values(X.assign(fine=value))[:, -1] for value in np.linspace(-3, 3, 25)])
    assert (direction * np.diff(predictions, axis=0)).min() >= -1e-12
    assert (direction * (predictions[-1] - predictions[0])).mean() > 0.1
    grade_predictions = np.array(
        [model._predict_values(X.assign(grade=level))[:, -1] for level in ("low", "mid", "high")]
    )
    assert np.diff(grade_predictions, axis=0).min() >= -1e-12


@parametrize_seeded_models([*CLASSIC_TREES, *CLASSIFIERS, BOOSTER])
@pytest.mark.parametrize(
    "labels",
    [
        np.array(["no", "yes"]),
        np.array(["no", "yes"], object),
        np.array([False, True]),
        np.array([-7, 2**60 + 1]),
        np.array([1.0, 2.0], np.float32),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
    ],
    ids=repr,
)
def test_predictions_have_the_dtype_of_the_labels(model, labels):
    y = np.repeat(labels[::-1], 10)
    predicted = clone(model).fit(np.repeat([[0], [1]], 10, axis=0), y).predict([[0], [1]])
    assert predicted.dtype == labels.dtype
    assert predicted.tolist() == labels[::-1].tolist()


@parametrize_seeded_models([*CLASSIFIERS, BOOSTER])
@pytest.mark.parametrize(
    "column",
    [
        pl.Series(["a", "b", None], dtype=pl.Categorical),
        pl.Series(["a", "b", None], dtype=pl.Enum(["b", "unused", "a"])),
        pl.Series([True, False, None]),
        pl.Series([1, 2, None], dtype=pl.Decimal(10, 2)),
        *(pd.Series([1, 0, None], dtype=dtype) for dtype in ["Int64", "Float32", "boolean", "int8[pyarrow]"]),
        *(pd.Series(["a", "b", None], dtype=dtype) for dtype in ["string", "category", pd.ArrowDtype(pa.string())]),
        pd.Series([1, 0, None], dtype=pd.SparseDtype(float)),
        pd.Series(pd.cut([1, 5, np.nan], [0, 2, 6])),
        pd.Series(pd.to_datetime(["2020-01-01", "2021-01-01", None])).astype("date32[pyarrow]"),
        pa.chunked_array([["a"], ["b", None]]).dictionary_encode(),
        pa.chunked_array([pa.DictionaryArray.from_arrays([1, 0, None], ["b", "a"], ordered=True)]),
        pa.chunked_array([["a", "b", None]], pa.large_string()),
        pa.chunked_array([[True, False, None]]),
    ],
    ids=lambda column: str(getattr(column, "dtype", None) or column.type),
)
def test_any_dtype_and_any_column_name_fits(model, column):
    constructors = {"polars": pl.DataFrame, "pandas": pd.DataFrame, "pyarrow": pa.table}
    make_table = constructors[type(column).__module__.split(".")[0]]
    name = '^a "b" [c]: {d}$'
    X = make_table({name: column})
    X_with_extra_column = make_table({"extra": [0, 0, 0], name: column})
    model = clone(model)
    if hasattr(model, "bootstrap"):
        model.set_params(bootstrap=False)
    assert model.fit(X, [0, 1, 2]).predict(X_with_extra_column).tolist() == [0, 1, 2]
