"""Text features: a score that adds up what the words of a column say about the target."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from hedgerow._features.sample import FeatureSample
from hedgerow._features.scores import CrossFittedFeature, fit_scores
from hedgerow._features.vocabulary import choose_terms
from hedgerow._jit.typing import Array, Floats
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.column_reader import compact_indices
from hedgerow._table.expressions import DerivedFeature, TermSum, share_equally
from hedgerow._table.term_matching import get_term_matcher

_MIN_LEVEL_COUNT = 30
# Words help only with a text that has too few rows to be learned as a level.
_MAX_RARE_LEVEL_SIZE = 10
_MIN_RARE_ROW_FRACTION = 0.02
_MAX_VOCABULARY_CHARACTER_COUNT = 1_500_000  # of the texts that the vocabulary is counted in
_MAX_FITTED_CHARACTER_COUNT = 20_000_000  # of the rows that the points are fitted to
_MAX_COUNTED_TEXT_LENGTH = 3000
_MIN_FITTED_ROW_COUNT = 1000
_PENALTY_PER_ROW = 0.01
_MAX_PENALTY = 30.0
_PRIOR_COUNT_FRACTION = 0.3
_MAX_POINTS = 1000
_WORK_PER_ROW = 100  # in nanoseconds, for each column


@dataclass(frozen=True)
class _TermMatrix:
    """The terms that occur in some `rows` of the sample of a text `column`."""

    column: int
    terms: tuple[str, ...]
    rows: Array
    matrix: sparse.csr_array  # (n_distinct_texts, n_terms), which is 1 where a text contains a term
    text_indices: Array  # the row of `matrix` for each of `rows`


def fit_text_features(sample: FeatureSample, excluded_columns: set[int]) -> list[CrossFittedFeature]:
    """Return the scores of each text column of `sample`, except `excluded_columns`, whose words predict the target."""
    columns = []
    for column in sample.columns:
        spec = sample.schema.get_column(column)
        is_text = spec.kind == "category" and spec.content_description == "text"
        if is_text and len(spec.levels) >= _MIN_LEVEL_COUNT and column not in excluded_columns:
            columns.append(column)
    if not columns:
        return []
    # The processes of a cluster must call their communicator in the same order.
    n_jobs = sample.dataset.n_jobs if sample.dataset.communicator.is_local else 1
    pool = ThreadPool(n_jobs, len(columns) * len(sample.rows) * _WORK_PER_ROW)
    term_matrices = list(filter(None, pool.map(partial(_find_terms, sample), columns)))
    if not term_matrices:
        return []
    _ = sample.row_folds  # computed once here, and not by each thread
    feature_lists = pool.map(partial(_fit_term_scores, sample), term_matrices)
    return [feature for features in feature_lists for feature in features]


def _find_terms(sample: FeatureSample, column: int) -> _TermMatrix | None:
    """Return the terms of the text `column`, or None if words would not help."""
    levels = (*sample.schema.get_column(column).levels, "")  # code -1, a missing value, is like the empty text
    codes = np.fmax(sample.read_column(column), -1).astype(np.intp)
    level_counts = np.bincount(codes + 1)[1:]
    if level_counts[level_counts <= _MAX_RARE_LEVEL_SIZE].sum() < _MIN_RARE_ROW_FRACTION * level_counts.sum():
        return None
    lengths = np.fromiter(map(len, levels), np.int64)
    character_count = max(1, int(lengths[codes].sum()))
    fitted_fraction = max(_MAX_FITTED_CHARACTER_COUNT / character_count, _MIN_FITTED_ROW_COUNT / len(codes))
    rows = _thin_out(np.arange(len(codes)), fitted_fraction)
    shifted_codes, text_indices = compact_indices(codes[rows] + 1)
    used_codes = shifted_codes - 1
    if len(used_codes) < _MIN_LEVEL_COUNT:
        return None
    counted_character_count = max(1, np.minimum(lengths[used_codes], _MAX_COUNTED_TEXT_LENGTH).sum())
    counted_codes = _thin_out(used_codes, _MAX_VOCABULARY_CHARACTER_COUNT / counted_character_count)
    terms = choose_terms([levels[code][:_MAX_COUNTED_TEXT_LENGTH] for code in counted_codes.tolist()])
    if not terms:
        return None
    texts = [levels[code] for code in used_codes.tolist()]
    matrix = sparse.vstack(list(get_term_matcher(terms).iterate_matches(texts)), "csr")
    return _TermMatrix(column, terms, rows, matrix, text_indices)


def _fit_term_scores(sample: FeatureSample, term_matrix: _TermMatrix) -> list[CrossFittedFeature]:
    """Return the scores of the column of `term_matrix`, whose values are overwritten."""
    column = term_matrix.column
    terms = term_matrix.terms
    rows = term_matrix.rows
    matrix = term_matrix.matrix
    text_indices = term_matrix.text_indices
    # Scaling a rare term up, by its inverse document frequency, lets the first iterations fit it too.
    term_row_counts = np.bincount(text_indices) @ matrix
    term_scales = np.sqrt(np.log((1 + len(rows)) / (1 + term_row_counts)) + 1)
    # A term says less in a long text than in a short one. So a score is a mean over the text's terms, shrunk towards 0.
    term_counts = np.diff(matrix.indptr)
    mean_term_count = term_counts[text_indices].mean()
    prior_count = math.ceil(_PRIOR_COUNT_FRACTION * mean_term_count)
    typical_divisor = mean_term_count + prior_count
    text_scales = typical_divisor / (term_counts + prior_count)
    matrix.data = term_scales[matrix.indices] * np.repeat(text_scales, term_counts)
    divisor = TermSum(column, terms, (1,) * len(terms)) + prior_count
    label = sample.schema.labels[column]

    def make_feature(suffix: str, coefficients: Floats, intercept: float) -> DerivedFeature:
        effects = coefficients * term_scales * typical_divisor
        point_value = float(np.abs(effects).max()) / _MAX_POINTS or 1.0
        points = tuple(np.rint(effects / point_value).astype(np.int64).tolist())
        score = TermSum(column, terms, points) / divisor * point_value + intercept
        return DerivedFeature(f"text_score({label}{suffix})", "text", score, share_equally(column))

    penalty = min(_PENALTY_PER_ROW * len(rows), _MAX_PENALTY)
    return fit_scores(sample, matrix, penalty, make_feature, rows, text_indices)


def _thin_out(items: Array, fraction: float) -> Array:
    """Return `fraction` of `items`, evenly spaced, or all of them if it is at least 1."""
    if fraction >= 1:
        return items
    return items[(np.arange(int(len(items) * fraction)) / fraction).astype(np.intp)]
