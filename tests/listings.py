"""A table whose target depends on a weekday, a word, a time of day and a ratio."""

import datetime as dt

import numpy as np
import pandas as pd

NEUTRAL_WORDS = ["the", "room", "staff", "food", "view", "was", "very", "quite", "and", "but", "hotel", "bed", "walk"]


def make_listings(row_count=400, seed=0):
    """Return the features as a data frame, and the numeric target."""
    rng = np.random.default_rng(seed)
    is_positive = rng.random(row_count) < 0.5
    reviews = [" ".join([*rng.choice(NEUTRAL_WORDS, 5), "superb" if value else "awful"]) for value in is_positive]
    hours = pd.to_timedelta(rng.integers(0, 60 * 24, row_count), "h")
    dates = pd.Timestamp("2024-03-01", tz="Asia/Tokyo") + hours
    minutes = rng.integers(0, 48, row_count) * 30
    X = pd.DataFrame(
        {
            "date": dates,
            "review": [None if row % 20 == 19 else review for row, review in enumerate(reviews)],
            "opens": [dt.time(*divmod(value, 60)) for value in minutes.tolist()],
            "price": rng.uniform(100, 900, row_count).round(),
            "area": rng.uniform(20, 90, row_count).round(),
            "city": rng.choice(["Kobe", "Nara", "Otsu"], row_count),
        }
    )
    signal = 3 * (dates.day_of_week >= 5) + 2 * is_positive + 2 * (X["price"] / X["area"] > 7) + 2 * (minutes >= 840)
    return X, (signal + 0.2 * rng.normal(size=row_count)).rename("y")
