"""Combines features that have few bins, so that one addition to a histogram serves them all.

A bundle is a column that numbers the combinations of its features' bins which occur in the rows. Its histogram is
their joint one, and each feature's own is a marginal of that. Sums are exact, so bundling does not change the model.
"""

from dataclasses import dataclass

import numpy as np

from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Array, Int32s

_MAX_CODE_COUNT = 256
_MAX_BUNDLED_BIN_COUNT = 128  # a feature with more could share a column only with one that it nearly determines
_MAX_ATTEMPT_COUNT = 6  # a feature tries to join this many of the latest bundles
_MIN_ROWS_PER_CODE = 16  # with fewer, even the root would gain little


@dataclass
class Bundle:
    """Features that share a column of codes. For a single feature, that is its own column."""

    column: int
    features: list[int]
    bins_by_code: Array  # of shape (n_codes, n_features)


def bundle_features(columns: Array, bin_counts: dict[int, int], first_free_column: int) -> list[Bundle]:
    """Return bundles of the features that are the keys of `bin_counts`, and write their codes to `columns`.

    `columns` has a row of bins for each feature. From `first_free_column` on, it has room for half as many bundles as
    there are keys. The features are placed first-fit, from the most bins to the fewest.
    """
    max_code_count = min(_MAX_CODE_COUNT, columns.shape[1] // _MIN_ROWS_PER_CODE)
    pairs = np.empty(max_code_count, np.int32)
    bundles: list[Bundle] = []
    first_open_bundle = 0
    free_column = first_free_column
    for feature, bin_count in sorted(bin_counts.items(), key=lambda item: -item[1]):
        if bin_count > min(_MAX_BUNDLED_BIN_COUNT, max_code_count // 2):
            first_open_bundle = len(bundles) + 1
        for bundle in bundles[first_open_bundle:][-_MAX_ATTEMPT_COUNT:]:
            column = bundle.column if len(bundle.features) > 1 else free_column
            code_by_pair = np.full(len(bundle.bins_by_code) * bin_count, -1, np.int32)
            codes = columns[bundle.column]
            code_count = _number_pairs(codes, columns[feature], bin_count, code_by_pair, pairs, columns[column])
            if code_count:
                previous_codes, bins = np.divmod(pairs[:code_count], bin_count)
                free_column += column == free_column
                bundle.column = column
                bundle.features.append(feature)
                bundle.bins_by_code = np.column_stack([bundle.bins_by_code[previous_codes], bins])
                break
        else:
            bundles.append(Bundle(feature, [feature], np.arange(bin_count)[:, None]))
    return bundles


@kernel
def _number_pairs(codes: Array, bins: Array, bin_count: int, code_by_pair: Int32s, pairs: Int32s, result: Array) -> int:
    """Number the distinct values of `codes` * `bin_count` + `bins`, list them in `pairs`, and return their count.

    Each row's number goes to `result`, which may be `codes`. If `pairs` is too short, return 0 and do not write
    `result`. `code_by_pair` must be -1 throughout.
    """
    code_count = 0
    for row in range(len(codes)):
        pair = codes[row] * bin_count + bins[row]
        if code_by_pair[pair] < 0:
            if code_count == len(pairs):
                return 0
            code_by_pair[pair] = code_count
            pairs[code_count] = pair
            code_count += 1
    for row in range(len(codes)):
        result[row] = code_by_pair[codes[row] * bin_count + bins[row]]
    return code_count
