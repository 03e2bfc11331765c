"""The statistics by which a scorecard is validated. Each takes weights, which may be counts of rows."""

import numpy as np

from hedgerow._jit.typing import Bools, Floats


def compute_log_ratios(first: Floats, second: Floats, row_weight: float) -> tuple[Floats, float]:
    """Return the logarithm of the ratio of each bin's fractions of `first` and `second`, and their divergence.

    For good and bad rows, these are the weights of evidence and the information value. For new and development rows,
    the divergence is the population stability index. A bin that is empty on one side gets half of `row_weight` more on
    both sides, and a bin that is empty on both has a ratio of NaN.
    """
    corrections = np.where((first > 0) != (second > 0), row_weight / 2, 0.0)
    with np.errstate(invalid="ignore", divide="ignore"):
        first_fractions = (first + corrections) / first.sum()
        second_fractions = (second + corrections) / second.sum()
        log_ratios = np.log(first_fractions / second_fractions)
    return log_ratios, float(np.nansum((first_fractions - second_fractions) * log_ratios))


def compute_discrimination(is_bad: Bools, bad_log_odds: Floats, weights: Floats) -> dict[str, float]:
    """Return the AUC, Gini coefficient, Kolmogorov-Smirnov statistic and log loss of `bad_log_odds`."""
    from sklearn.metrics import auc, roc_curve  # slow to import

    good_fractions, bad_fractions, _ = roc_curve(is_bad, bad_log_odds, sample_weight=weights)
    area = float(auc(good_fractions, bad_fractions))
    losses = np.logaddexp(0, np.where(is_bad, -bad_log_odds, bad_log_odds))
    return {
        "auc": area,
        "gini": 2 * area - 1,
        "ks": float(np.abs(bad_fractions - good_fractions).max()),
        "log_loss": float(np.average(losses, weights=weights)),
    }


def divide_or_nan(numerators: Floats, denominators: Floats) -> Floats:
    """Return the ratios of `numerators` to `denominators`, with NaN where a denominator is 0."""
    return numerators / np.where(denominators != 0, denominators, np.nan)
