"""Generates a table whose target depends on free text, a weekday and a number."""

import numpy as np
import pandas as pd

FILLER_WORDS = [f"{first}{second}" for first in ("ka", "lo", "mi", "nu", "re") for second in ("b", "d", "f", "g", "s")]


def make_reviews(row_count, seed, word_count=9):
    """Return the features and a numeric target. Each review has `word_count` random words and one informative word."""
    rng = np.random.default_rng(seed)
    is_positive = rng.random(row_count) < 0.5
    reviews = [
        " ".join(["excellent" if flag else "terrible", *rng.choice(FILLER_WORDS, word_count)]) for flag in is_positive
    ]
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(700, size=row_count), "D")
    prices = rng.normal(size=row_count)
    X = pd.DataFrame(
        {"review": reviews, "date": dates, "price": prices, "stars": 1.0 * rng.integers(5, size=row_count)}
    )
    return X, 3 * is_positive + 3 * (dates.day_of_week >= 5) + prices + 0.5 * rng.normal(size=row_count)
