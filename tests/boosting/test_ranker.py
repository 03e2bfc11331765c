"""LambdaMART and NDCG, against their definitions, scikit-learn and LightGBM."""

import itertools

import numpy as np
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GridSearchCV, GroupKFold

import hedgerow
from hedgerow import GradientBoostingRanker
from hedgerow._boosting.training import BoostingTrainer
from hedgerow._loss.ranking import Queries

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1200, 4))
GROUPS = np.arange(1200) // 12
GRADES = np.digitize(X[:, 0] + X[:, 1] ** 2 + RNG.normal(size=1200) / 2, [1, 2, 3])


def list_weighted_pairs(y, scores):
    """Return the better row, the worse row and the weight of each pair in one query."""
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    gains = 2.0**y - 1
    discounts = 1 / np.log2(ranks + 2)
    best_gains = np.sort(gains)[::-1][:30]
    best_sum = best_gains @ (1 / np.log2(np.arange(len(best_gains)) + 2))
    pairs = []
    for better, worse in itertools.permutations(range(len(y)), 2):
        if y[better] > y[worse] and min(ranks[better], ranks[worse]) < 30:
            change = (gains[better] - gains[worse]) * abs(discounts[better] - discounts[worse]) / best_sum
            pairs.append((better, worse, change / (0.01 + abs(scores[better] - scores[worse]))))
    return pairs


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6), row_count=st.integers(2, 90))
def test_derivatives_are_those_of_the_weighted_pairwise_loss(seed, row_count):
    rng = np.random.default_rng(seed)
    groups = rng.integers(2, size=row_count) * 5
    y = rng.integers(4, size=row_count).astype(float)
    scores = rng.normal(size=row_count)
    actual = Queries(y, groups, 10, 1).compute_derivatives(scores[:, None])
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        query_scores = scores[rows]
        pairs = list_weighted_pairs(y[rows], query_scores)
        total = sum(2 * weight * special.expit(query_scores[j] - query_scores[i]) for i, j, weight in pairs)
        factor = np.log2(1 + total) / total if total else 1

        for index, step in zip(rows[:6], 1e-4 * np.eye(len(rows)), strict=False):
            below, center, above = (
                factor * sum(weight * np.logaddexp(0, shifted[j] - shifted[i]) for i, j, weight in pairs)
                for shifted in (query_scores - step, query_scores, query_scores + step)
            )
            assert actual.gradient[index, 0] == pytest.approx((above - below) / 2e-4, abs=1e-7)
            assert actual.hessian[index, 0] == pytest.approx((above - 2 * center + below) / 1e-8, abs=1e-5)


@pytest.mark.parametrize("depth", [1, 5, 100])
def test_score_is_scikit_learns_ndcg_with_ties(depth):
    model = GradientBoostingRanker(n_estimators=1, max_depth=2, ndcg_at=depth).fit(X, GRADES, groups=GROUPS)
    gains = (2.0**GRADES - 1).reshape(-1, 12)
    is_relevant = gains.any(axis=1)
    expected = ndcg_score(gains[is_relevant], model.predict(X).reshape(-1, 12)[is_relevant], k=depth)
    assert model.score(X, GRADES, groups=GROUPS) == pytest.approx(expected)


def test_long_query_is_sorted():
    scores = RNG.normal(size=1200).round(2)
    actual = Queries(GRADES.astype(float), GROUPS * 0, 50, 1).compute_mean_ndcg(scores, np.ones(1200))
    assert actual == pytest.approx(ndcg_score([2.0**GRADES - 1], [scores], k=50))


def test_first_round_is_lightgbms():
    lightgbm = pytest.importorskip("lightgbm")
    integers = np.round(X * 2)
    params = {"n_estimators": 1, "max_depth": 3, "min_child_weight": 1.0}
    actual = GradientBoostingRanker(**params).fit(integers, GRADES, groups=GROUPS)
    expected = lightgbm.LGBMRanker(min_child_samples=1, min_data_in_bin=1, verbose=-1, **params)
    expected.fit(integers, GRADES, group=np.bincount(GROUPS))
    np.testing.assert_allclose(actual.predict(integers), expected.booster_.predict(integers), atol=1e-4)


def test_rows_of_a_query_need_not_be_adjacent():
    order = np.arange(1200).reshape(-1, 12).T.ravel()
    expected = GradientBoostingRanker(n_estimators=5).fit(X, GRADES, groups=GROUPS)
    actual = GradientBoostingRanker(n_estimators=5).fit(X[order], GRADES[order], groups=GROUPS[order].astype(str))
    np.testing.assert_array_equal(actual.predict(X), expected.predict(X))


def test_automatic_fit_holds_out_whole_queries_and_is_saved(monkeypatch, tmp_path):
    masks = []
    make_masks = BoostingTrainer.make_validation_masks

    def record_masks(trainer, run_count):
        masks.extend(make_masks(trainer, run_count))
        return masks

    monkeypatch.setattr(BoostingTrainer, "make_validation_masks", record_masks)
    model = GradientBoostingRanker(random_state=0).fit(X[:960], GRADES[:960], groups=GROUPS[:960])
    assert not np.diff(np.reshape(masks, (-1, 12))).any()
    hedgerow.save(model, tmp_path / "model.hedgerow")
    score = hedgerow.load(tmp_path / "model.hedgerow").score(X[960:], GRADES[960:], groups=GROUPS[960:])
    assert score > 0.9
    assert model.validation_score_.max() == pytest.approx(score, abs=0.05)


def test_validation_score_is_the_ndcg_of_the_given_queries():
    validation = {"X_val": X[960:], "y_val": GRADES[960:], "groups_val": GROUPS[960:]}
    model = GradientBoostingRanker(n_estimators=4).fit(X[:960], GRADES[:960], groups=GROUPS[:960], **validation)
    assert model.validation_score_[-1] == pytest.approx(model.score(X[960:], GRADES[960:], groups=GROUPS[960:]))


def test_search_routes_the_groups():
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(GradientBoostingRanker(), {"n_estimators": [1, 20]}, cv=GroupKFold(2))
        assert search.fit(X, GRADES, groups=GROUPS).best_params_ == {"n_estimators": 20}


@pytest.mark.parametrize(
    ("y", "arguments", "message"),
    [
        (GRADES, {}, "needs groups"),
        (GRADES, {"groups": np.bincount(GROUPS)}, "one value for each of the 1,200 rows"),
        (GRADES, {"groups": np.arange(1200)}, "No query has two rows"),
        (GRADES, {"groups": GROUPS, "X_val": X, "y_val": GRADES}, "groups_val"),
        (GRADES, {"groups": GROUPS, "X_val": X, "y_val": 0 * GRADES, "groups_val": GROUPS}, "whose y_val differs"),
        (GRADES - 1, {"groups": GROUPS}, "y is -1 in row"),
        (GRADES * 40, {"groups": GROUPS}, "from 0 to 31"),
    ],
)
def test_invalid_arguments_are_named(y, arguments, message):
    with pytest.raises(ValueError, match=message):
        GradientBoostingRanker().fit(X, y, **arguments)
