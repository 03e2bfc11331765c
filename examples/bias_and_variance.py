"""Shows that bagging mainly reduces a model's variance, and boosting its bias.

Each model is fitted to many training sets of one problem. Its squared bias is the squared distance of its mean
prediction from the true function, and its variance is that of its predictions across the training sets.
"""

import numpy as np
from sklearn.datasets import make_friedman1

from hedgerow.ensemble import BaggingRegressor, GradientBoostingRegressor
from hedgerow.tree import DecisionTreeRegressor

MODELS = {
    "deep tree": DecisionTreeRegressor(),
    "bagged deep trees": BaggingRegressor(n_estimators=50, random_state=0),
    "stump": DecisionTreeRegressor(max_depth=1),
    "bagged stumps": BaggingRegressor(DecisionTreeRegressor(max_depth=1), 50, random_state=0),
    "boosted stumps": GradientBoostingRegressor(n_estimators=300, max_depth=1),
}


def estimate_bias_and_variance(model, training_set_count=20):
    """Return the squared bias and the variance of `model`, estimated from `training_set_count` fits."""
    X_test, y_true = make_friedman1(1000, noise=0, random_state=0)
    predictions = np.empty((training_set_count, len(y_true)))
    for index in range(training_set_count):
        X_train, y_train = make_friedman1(300, noise=1, random_state=index + 1)
        predictions[index] = model.fit(X_train, y_train).predict(X_test)
    variance = predictions.var(axis=0, ddof=1).mean()
    error_of_mean = np.mean((predictions.mean(axis=0) - y_true) ** 2)
    squared_bias = error_of_mean - variance / training_set_count  # The mean of a finite sample has variance too.
    return squared_bias, variance


if __name__ == "__main__":
    print(f"{'':20}{'squared bias':>14}{'variance':>10}")
    for name, model in MODELS.items():
        squared_bias, variance = estimate_bias_and_variance(model)
        print(f"{name:20}{squared_bias:14.2f}{variance:10.2f}")
