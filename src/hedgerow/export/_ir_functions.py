"""Link functions, argmax and pairwise coupling, composed from the operations of the IR."""

from itertools import combinations

from hedgerow.export._ir import Expression, Operand
from hedgerow.svm._calibration import MIN_PAIRWISE_PROBABILITY
from hedgerow.tree._model import TIE_TOLERANCE

_MIN_EXPONENT = -300.0  # PostgreSQL raises an error on underflow


def build_argmax(scores: list[Expression], class_order: tuple[int, ...] = ()) -> Expression:
    """Return the index of the first maximum of `scores`. A `class_order` breaks ties as in `TreeModel`."""
    backend = scores[0].backend
    lower_bound = backend.materialize(backend.build_maximum(scores))
    candidates = list(range(len(scores)))
    if class_order:
        candidates = [index for index in class_order if index >= 0]
        lower_bound -= TIE_TOLERANCE
    return backend.build_case([(scores[index] >= lower_bound, float(index)) for index in candidates], 0.0)


def build_class_index(scores: list[Expression]) -> Expression:
    """Return the index of the predicted class. A single item of `scores` is that of the second of two classes."""
    if len(scores) > 1:
        return build_argmax(scores)
    return scores[0].backend.build_case([(scores[0] > 0.0, 1.0)], 0.0)


def build_probabilities(scores: list[Expression]) -> list[Expression]:
    """Return the class probabilities. A single item of `scores` is the log-odds of the second of two classes."""
    if len(scores) > 1:
        return build_softmax(scores)
    return [build_sigmoid(0.0 - scores[0]), build_sigmoid(scores[0])]


def build_sorted(values: list[Expression]) -> list[Expression]:
    """Return `values` in ascending order, by an odd-even transposition sort. Its depth is their number."""
    backend = values[0].backend
    values = list(values)
    for step in range(len(values) if len(values) > 2 else 1):
        pairs = range(step % 2, len(values) - 1, 2)
        exchanged = []
        for index in pairs:
            first, second = values[index : index + 2]
            exchanged.append(backend.build_case([(first > second, second)], first))
            exchanged.append(backend.build_case([(first > second, first)], second))
        values[step % 2 : step % 2 + len(exchanged)] = backend.materialize_all(exchanged)
    return values


def build_exp(exponent: Expression) -> Expression:
    backend = exponent.backend
    return backend.apply_operator("exp", backend.build_maximum([exponent, _MIN_EXPONENT]))


def build_log(value: Expression) -> Expression:
    return value.backend.apply_operator("ln", value)


def build_sigmoid(score: Expression) -> Expression:
    clipped_score = score.backend.build_maximum([score, _MIN_EXPONENT])
    return 1.0 / (build_exp(0.0 - clipped_score) + 1.0)


def build_softmax(scores: list[Expression]) -> list[Expression]:
    backend = scores[0].backend
    maximum = backend.materialize(backend.build_maximum(scores))
    return _normalize_terms(backend.materialize_all([build_exp(score - maximum) for score in scores]))


def build_one_vs_rest_probabilities(scores: list[Expression]) -> list[Expression]:
    """Return the normalized sigmoids of `scores`, as the softmax of their logarithms so that none underflows."""
    backend = scores[0].backend
    # log(sigmoid(s)) = -max(-s, 0) - log(1 + exp(-|s|))
    denominators = [build_exp(0.0 - abs(score)) + 1.0 for score in scores]
    log_sigmoids = [
        0.0 - backend.build_maximum([0.0 - score, 0.0]) - build_log(denominator)
        for score, denominator in zip(scores, denominators, strict=True)
    ]
    return build_softmax(backend.materialize_all(log_sigmoids))


def build_coupled_probabilities(log_odds: list[Expression], n_classes: int) -> list[Expression]:
    """Return probabilities from the `log_odds` of each pair of `n_classes` classes, as `svm._calibration` does."""
    backend = log_odds[0].backend
    classes = range(n_classes)
    pairwise = {}  # item (i, j) is the probability of class i, given that the class is i or j
    for (first, second), score in zip(combinations(classes, 2), log_odds, strict=True):
        # min(p, 1 - epsilon) = -max(-p, epsilon - 1)
        probability = 0.0 - backend.build_maximum([0.0 - build_sigmoid(score), MIN_PAIRWISE_PROBABILITY - 1])
        pairwise[first, second] = backend.materialize(backend.build_maximum([probability, MIN_PAIRWISE_PROBABILITY]))
        pairwise[second, first] = 1.0 - pairwise[first, second]
    matrix = []
    for i in classes:
        diagonal = backend.build_sum([pairwise[j, i] * pairwise[j, i] for j in classes if j != i]) + 1.0
        row = [diagonal if j == i else 1.0 - pairwise[i, j] * pairwise[j, i] for j in classes]
        matrix.append(backend.materialize_all(row))
    solution = _solve_for_ones(matrix)
    return _normalize_terms(backend.materialize_all([backend.build_maximum([item, 1e-100]) for item in solution]))


def _solve_for_ones(matrix: list[list[Expression]]) -> list[Operand]:
    """Solve ``matrix @ x = 1`` by Gauss-Jordan elimination. `matrix` is positive definite, so it needs no pivoting."""
    backend = matrix[0][0].backend
    # Each step drops the column that it eliminates, until only the right-hand side remains.
    rows: list[list[Operand]] = [[*row, 1.0] for row in matrix]
    for pivot_index in range(len(rows)):
        pivot, *pivot_items = rows[pivot_index]
        pivot_row = backend.materialize_all([backend.apply_operator("/", item, pivot) for item in pivot_items])
        for row_index, (factor, *items) in enumerate(rows):
            reduced_row = pivot_row
            if row_index != pivot_index:
                reduced_row = backend.materialize_all(
                    [
                        item - backend.apply_operator("*", factor, pivot_item)
                        for item, pivot_item in zip(items, pivot_row, strict=True)
                    ]
                )
            rows[row_index] = list(reduced_row)
    return [row[0] for row in rows]


def _normalize_terms(terms: list[Expression]) -> list[Expression]:
    """Divide each of `terms` by their sum."""
    backend = terms[0].backend
    total = backend.materialize(backend.build_sum(terms))
    return [term / total for term in terms]
