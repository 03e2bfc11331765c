"""A table of loan applications with every type of column, and models without interactions that are fitted on it."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import special

import hedgerow


@cache
def make_applications(row_count=1200, seed=0):
    """Return the applications, and each one's log odds of default."""
    rng = np.random.default_rng(seed)
    is_late = rng.random(row_count) < 0.3
    fillers = rng.choice(["car", "house", "holiday", "wedding", "boat", "study", "roof", "shop"], (row_count, 3))
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 80, row_count),
            "income": np.where(rng.random(row_count) < 0.15, np.nan, rng.lognormal(10, 0.5, row_count)),
            "job": rng.choice(np.array(["clerk", "farmer", "nurse", "pilot", None]), row_count),
            "grade": pd.Categorical(rng.choice(["C", "B", "A"], row_count), ["C", "B", "A"], ordered=True),
            "is_owner": rng.random(row_count) < 0.4,
            "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 700, row_count), "D"),
            "note": [
                " ".join(["late" if late else "paid", *words]) for late, words in zip(is_late, fillers, strict=True)
            ],
        }
    )
    log_odds = (
        -1.5
        + ((X["age"] - 55) / 22) ** 2
        - (np.log(X["income"]) - 10).fillna(-0.8)
        + (X["job"] == "farmer")
        - 0.5 * X["grade"].cat.codes
        - 0.6 * X["is_owner"]
        + (X["date"].dt.day_of_week >= 5)
        + 1.5 * is_late
    )
    return X, log_odds.to_numpy(float)


def make_defaults(row_count=1200, seed=0):
    """Return the applications, and whether each is "bad" or "good"."""
    X, log_odds = make_applications(row_count, seed)
    is_bad = np.random.default_rng(seed + 100).random(row_count) < special.expit(log_odds)
    return X, np.where(is_bad, "default", "current")


def make_additive_booster(estimator_class=hedgerow.GradientBoostingClassifier, **params):
    return estimator_class(n_estimators=80, interaction_cst="no_interactions", random_state=0, **params)


@cache
def fit_credit_model(kind):
    """Return the "booster" or the "logistic" regression of `make_defaults`."""
    if kind == "booster":
        return make_additive_booster().fit(*make_defaults())
    return hedgerow.LogisticRegression(derived_features="auto", standardize=True).fit(*make_defaults())
