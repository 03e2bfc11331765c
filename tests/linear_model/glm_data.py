"""A small insurance table with a target for any Tweedie power, and its encoding for the reference libraries."""

import numpy as np
import pandas as pd

ROW_COUNT = 400
RNG = np.random.default_rng(0)
FEATURES = pd.DataFrame(
    {
        "age": RNG.uniform(18, 80, ROW_COUNT),
        "value": RNG.normal(size=ROW_COUNT),
        "area": RNG.choice([*"abc"], ROW_COUNT),
    }
)
EXPOSURE = RNG.uniform(0.5, 2, ROW_COUNT)
OFFSET = RNG.normal(scale=0.3, size=ROW_COUNT)
WEIGHTS = RNG.integers(4, size=ROW_COUNT)
CLUSTERS = RNG.integers(30, size=ROW_COUNT)
ONE_HOT = pd.get_dummies(FEATURES, dtype=float).to_numpy()
# The columns of a coefficient table: the intercept, and every term but the reference level.
DESIGN = np.column_stack([np.ones(ROW_COUNT), np.delete(ONE_HOT, 2, axis=1)])
MEANS = np.exp(DESIGN @ [1.0, 0.01, 0.15, 0.2, -0.2])


def draw_target(power, means=MEANS):
    """Return a target with `means` in the domain of `power`. It has zeros where that allows them."""
    rng = np.random.default_rng(1)
    if power <= 0:
        return means + rng.normal(scale=2, size=len(means))
    if power <= 1:
        return rng.poisson(means).astype(float)
    if power < 2:
        return rng.gamma(2 * rng.poisson(means / 2), 0.5) * 2
    return rng.gamma(4, means / 4)
