"""A table of insurance policies, with an exposure."""

import numpy as np
import pandas as pd


def make_policies(row_count=600, seed=0):
    """Return the policies, each one's number of claims, and their total cost."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 80, row_count),
            "years": rng.uniform(0.1, 3, row_count),
            "region": rng.choice(["north", "south", "$east$"], row_count),
            "power": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(size=row_count)),
        }
    )
    rates = np.exp(-0.5 + (X["age"] < 30) + 0.5 * (X["region"] == "south") + 0.4 * X["power"].fillna(0))
    counts = rng.poisson(X["years"] * rates)
    return X, counts, rng.gamma(2 * counts, 50)
