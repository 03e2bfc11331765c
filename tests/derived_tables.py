"""A table in which every kind of derived feature predicts the target."""

import datetime as dt
from functools import cache

import numpy as np
import pandas as pd

ALL_KINDS = ["calendar", "text", "arithmetic", "category_pairs", "linear"]
POSITIVE_WORDS = ["Great", "LOVELY", "it's", "很好吃", "a\\b", "100%", "Été", "[x]*"]
NEGATIVE_WORDS = ["awful", "Broken", "'quoted'", "太差了", "back\\", "{0}", "ÉTÉ", "🙁"]
SEPARATORS = [" ", " ", " ", ", ", "\n", "-", '" ', "_", "\t"]


def draw_reviews(rng, row_count):
    """Return texts that hardly ever repeat, and each one's number of positive words minus its negative ones."""
    words = np.array([*POSITIVE_WORDS, *NEGATIVE_WORDS, "the", "and"])
    signs = np.array([1] * len(POSITIVE_WORDS) + [-1] * len(NEGATIVE_WORDS) + [0, 0])
    indices = rng.integers(len(words), size=(row_count, 4))
    texts = [str(rng.choice(SEPARATORS)).join(row) for row in words[indices]]
    return texts, signs[indices].sum(axis=1)


@cache
def make_derived_table(seed=0, row_count=400):
    """Return a frame with some missing values, and a continuous target. Callers must not modify them."""
    rng = np.random.default_rng(seed)
    reviews, sentiments = draw_reviews(rng, row_count)
    microseconds = rng.integers(-3 * 10**14, 2 * 10**15, size=row_count)
    sold = pd.to_datetime(microseconds, unit="us", utc=True).tz_convert("America/New_York")
    X = pd.DataFrame(
        {
            "price": rng.lognormal(size=row_count).round(2),
            "review": reviews,
            "area": rng.integers(12, size=row_count).astype(float),
            "sold": sold,
            "shop": rng.choice(["north", "it's", "南", "a\\b"], row_count),
            "item": rng.choice(["x", "y", "z"], row_count),
            "opens": [dt.time(*parts) for parts in rng.integers([24, 60, 60, 10**6], size=(row_count, 4)).tolist()],
        }
    )
    is_matching_pair = (X["shop"] < "j") == (X["item"] == "x")
    y = sentiments + 2.0 * (sold.day_of_week >= 5) + (sold.hour >= 12) + np.tanh(X["price"] / (X["area"] + 0.1))
    y += is_matching_pair + (X["opens"] > dt.time(12)) + 0.4 * X["area"] + 0.3 * rng.normal(size=row_count)
    return X.mask(rng.random(X.shape) < 0.04), y.to_numpy()


def make_labels(y, class_count):
    """Return the quantile bin of each of `y`, or `y` itself if `class_count` is 0."""
    return np.digitize(y, np.quantile(y, np.arange(1, class_count) / class_count)) if class_count else y


def get_derived_kinds(model):
    return set(model.derived_features_["kind"])
