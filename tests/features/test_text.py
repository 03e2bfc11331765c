"""Term matching against a plain substring test, and what the models learn from text."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import roc_auc_score

from hedgerow import GradientBoostingClassifier, LogisticRegression, RandomForestClassifier
from hedgerow._features.scores import _solve_merged_rows, _solve_ridge
from hedgerow._features.vocabulary import choose_terms
from hedgerow._table.tables import to_dense
from hedgerow._table.term_matching import SEPARATORS, TermMatcher, normalize_text
from tests.features.helpers import compute_features, list_feature_names

FILLER_WORDS = [f"{first}{second}ro" for first in "bcdfghjklm" for second in "aeiou"]
FILLER_CHARACTERS = list("的一是在有人这中大为上个国我以要他时来用们生到作地于出就分对成会可主发年动同工也能下过")


def make_reviews(keyword, row_count=900, separator=" ", words=FILLER_WORDS):
    """Return random texts, and a noisy label for whether each contains `keyword`."""
    rng = np.random.default_rng(0)
    tokens = rng.choice(np.array(words, object), (row_count, 10))
    has_keyword = rng.random(row_count) < 0.5
    tokens[has_keyword, rng.integers(10, size=has_keyword.sum())] = keyword
    X = pd.DataFrame({"review": list(map(separator.join, tokens)), "age": rng.normal(size=row_count)})
    return X, has_keyword ^ (rng.random(row_count) < 0.1)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.text("ab é好", min_size=1, max_size=4), min_size=1, max_size=8, unique=True),
    st.lists(st.text("abAB ,\néÉ好\0", max_size=12), min_size=1, max_size=5),
)
def test_the_trie_finds_exactly_the_substrings(terms, texts):
    def normalize(text):
        characters = [" " if item in SEPARATORS else item.lower() if item.isascii() else item for item in text]
        return f" {''.join(characters)} "

    [matches] = TermMatcher(terms).iterate_matches(texts)
    assert matches.toarray().tolist() == [[term in normalize(text) for term in terms] for text in texts]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from(["a", "Ab", "abcd", "abcde", "abcd1", "éèêëe", "", "a,a"])), min_size=1))
def test_chosen_terms_are_those_in_several_texts(word_lists):
    texts = list(map(" ".join, word_lists))
    counts = Counter()
    for text in texts:
        words = normalize_text(text).split(" ")
        terms = {f" {word} " for word in words if word}
        terms |= {f" {word[:4]}" for word in words if len(word) > 4 and word.isalpha()}
        terms |= {f" {first} {second} " for first, second in itertools.pairwise(words) if first and second}
        counts.update(terms)
    assert choose_terms(texts) == tuple(sorted(term for term, count in counts.items() if count > 1))


def test_merging_equal_rows_does_not_change_the_solution():
    rng = np.random.default_rng(0)
    matrix = sparse.csr_array(rng.random((40, 25)) < 0.2, dtype=float)
    matrix_rows = rng.integers(40, size=1000)
    targets = (matrix @ rng.normal(size=(25, 2)))[matrix_rows] + rng.normal(size=(1000, 2))
    column_means = matrix[matrix_rows].mean(axis=0)
    arguments = column_means, targets - targets.mean(axis=0), rng.random(1000), rng.integers(5, size=1000), 1.0
    actual = _solve_merged_rows(matrix, matrix_rows, *arguments)
    for actual_array, expected_array in zip(actual, _solve_ridge(matrix[matrix_rows], *arguments), strict=True):
        np.testing.assert_allclose(actual_array, expected_array, atol=1e-9)


def test_text_scores_do_not_depend_on_the_thread_count():
    X, y = make_reviews("broken", 5000)
    X["title"] = X["review"].str[:25]
    datasets = [LogisticRegression(derived_features="auto", n_jobs=n_jobs)._read_dataset(X, y) for n_jobs in (1, 2)]
    assert len(datasets[0].schema.derived_features) == 2
    np.testing.assert_array_equal(*(to_dense(dataset.table) for dataset in datasets))


def test_the_solver_converges_to_each_folds_ridge_solution():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(300, 3))
    targets = (matrix - matrix.mean(axis=0)) @ rng.normal(size=(3, 2))
    folds = rng.integers(5, size=300)
    weights = rng.uniform(0.5, 1.5, 300)
    coefficients, _ = _solve_ridge(sparse.csr_array(matrix), matrix.mean(axis=0), targets, weights, folds, 0.01)
    for fold in range(6):
        centered = (matrix - matrix.mean(axis=0))[folds != fold]
        weighted = centered.T * weights[folds != fold]
        expected = np.linalg.solve(weighted @ centered + 0.01 * np.eye(3), weighted @ targets[folds != fold])
        np.testing.assert_allclose(coefficients[:, fold], expected, atol=1e-8)


@pytest.mark.parametrize(
    "model",
    [
        GradientBoostingClassifier(preset="fast"),
        RandomForestClassifier(20),
        LogisticRegression(derived_features="auto"),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize(
    "options", [{"keyword": "Refund!"}, {"keyword": "退款", "separator": "", "words": FILLER_CHARACTERS}]
)
def test_a_keyword_is_learned_from_texts_that_never_repeat(model, options):
    X, y = make_reviews(**options)
    model.fit(X[:600], y[:600])
    assert list_feature_names(model) == ["text_score(review)"]
    assert roc_auc_score(y[600:], model.predict_proba(X[600:])[:, 1]) > 0.84
    assert model._model.schema.get_column(0).levels == ()  # so a model file holds no user's text


def test_out_of_bag_accuracy_is_not_flattered():
    X, y = make_reviews("refund", 1500)
    y = y ^ (np.random.default_rng(1).random(len(y)) < 0.25)
    forest = RandomForestClassifier(40, min_samples_leaf=5, oob_score=True, random_state=0).fit(X[:700], y[:700])
    assert forest.oob_score_ < forest.score(X[700:], y[700:]) + 0.05


@pytest.mark.parametrize("copy_count", [1, 4])
def test_noise_gets_no_score_even_if_rows_are_repeated(copy_count):
    X, _ = make_reviews("refund", 400)
    X = X.assign(identifier=[f"ID-{number}" for number in range(400)], score=np.random.default_rng(2).random(400))
    rows = np.repeat(np.arange(400), copy_count)
    y = np.random.default_rng(1).random(400) < 0.5
    assert list_feature_names(RandomForestClassifier(2).fit(X.iloc[rows], y[rows])) == []


def test_case_punctuation_and_missing_text():
    X, y = make_reviews("refund")
    model = RandomForestClassifier(2).fit(X, y)
    texts = ["baro refund", "BARO,Refund", None, "", "\ud800"]
    scores = compute_features(model, pd.DataFrame({"review": pd.Series(texts, dtype=object), "age": 0.0}))
    first, second, missing, empty, surrogate = scores["text_score(review)"]
    assert first == second > missing == empty == surrogate
    with pytest.raises(TypeError, match="'review' contains numbers"):
        model.predict(X.assign(review=1.5))


def test_a_declared_category_is_not_text():
    X, y = make_reviews("refund")
    assert list_feature_names(RandomForestClassifier(2, categorical_features=["review"]).fit(X, y)) == []


def test_a_warm_start_with_further_rows_does_not_see_the_earlier_rows_own_targets():
    X, y = make_reviews("refund")
    forest = RandomForestClassifier(1, warm_start=True).fit(X[:600], y[:600])
    trained_scores = to_dense(forest._read_dataset(X, y, previous_model=forest._model).table)[:, -1]
    expected = to_dense(RandomForestClassifier()._read_dataset(X, y).table)[:, -1]
    np.testing.assert_array_equal(trained_scores, expected)
