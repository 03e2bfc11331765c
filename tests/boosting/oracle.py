"""A slow booster that follows the definitions, for tables with fewer distinct values than bins."""

from typing import NamedTuple

import numpy as np
from scipy import special

from tests.oracle import iterate_splits

POWER = 1.5  # the default of the Tweedie loss


class Leaf(NamedTuple):
    """A leaf, with the gain and the children's rows of its best split."""

    rows: np.ndarray
    depth: int
    gain: float = 0.0
    children: tuple = ()


def compute_quantile(values, weights, quantile):
    order = np.argsort(values)
    is_reached = np.cumsum(weights[order]) >= quantile * weights.sum() * (1 - 1e-12)
    return values[order][np.argmax(is_reached)]


def compute_row_losses(loss, y, raw_predictions, alpha=0.9, delta=1.0):
    """Return each row's `loss` at `raw_predictions`, of shape (n_rows, n_outputs). The squared error is halved."""
    if raw_predictions.shape[1] > 1:
        return special.logsumexp(raw_predictions, axis=1) - raw_predictions[np.arange(len(y)), y.astype(int)]
    raw_prediction = raw_predictions[:, 0]
    residual = y - raw_prediction
    match loss:
        case "squared_error":
            return residual**2 / 2
        case "absolute_error":
            return abs(residual)
        case "huber":
            return np.where(abs(residual) <= delta, residual**2 / 2, delta * (abs(residual) - delta / 2))
        case "quantile":
            return np.where(residual >= 0, alpha * residual, (alpha - 1) * residual)
        case "poisson":
            return np.exp(raw_prediction) - y * raw_prediction
        case "gamma":
            return y * np.exp(-raw_prediction) + raw_prediction
        case "tweedie":
            mean = np.exp(raw_prediction)
            return mean ** (2 - POWER) / (2 - POWER) - y * mean ** (1 - POWER) / (1 - POWER)
        case "log_loss":
            return np.logaddexp(0, raw_prediction) - y * raw_prediction
        case "exponential":
            return np.exp(-(2 * y - 1) * raw_prediction)
    raise KeyError(loss)


def compute_derivatives(loss, y, raw_predictions, output, alpha, delta):
    """Return each row's negative gradient and hessian of `loss` by the column `output` of `raw_predictions`."""
    if raw_predictions.shape[1] > 1:
        probability = special.softmax(raw_predictions, axis=1)[:, output]
        return (y == output) - probability, probability * (1 - probability)
    raw_prediction = raw_predictions[:, 0]
    residual = y - raw_prediction
    ones = np.ones(len(y))
    match loss:
        case "squared_error":
            return residual, ones
        case "absolute_error":
            return np.where(residual >= 0, 1, -1), ones
        case "huber":
            return np.clip(residual, -delta, delta), ones
        case "quantile":
            return np.where(residual >= 0, alpha, alpha - 1), ones
        case "poisson":
            return y - np.exp(raw_prediction), np.exp(raw_prediction)
        case "gamma" | "tweedie":
            mean = np.exp(raw_prediction)
            variance = mean ** (2 if loss == "gamma" else POWER)
            return (y - mean) * mean / variance, mean**2 / variance
        case "log_loss":
            probability = special.expit(raw_prediction)
            return y - probability, probability * (1 - probability)
        case "exponential":
            sign = 2 * y - 1
            return sign * np.exp(-sign * raw_prediction), np.exp(-sign * raw_prediction)
    raise KeyError(loss)


def compute_baseline(loss, y, weights, alpha):
    """Return the best constant raw prediction of each output."""
    mean = np.average(y, weights=weights)
    match loss:
        case "log_loss" if y.max() > 1:
            return np.log(np.bincount(y.astype(int), weights) / weights.sum())
        case "log_loss":
            return [special.logit(mean)]
        case "exponential":
            return [special.logit(mean) / 2]
        case "squared_error":
            return [mean]
        case "poisson" | "gamma" | "tweedie":
            return [np.log(mean)]
    return [compute_quantile(y, weights, alpha if loss == "quantile" else 0.5)]


def shrink_sum(gradient_sum, l1_regularization):
    return np.sign(gradient_sum) * max(abs(gradient_sum) - l1_regularization, 0)


def compute_gain(gradients, hessians, goes_left, l2_regularization, l1_regularization=0.0):
    """Return the gain of the split that sends the rows marked by `goes_left` to the left."""

    def compute_term(rows):
        return shrink_sum(gradients[rows].sum(), l1_regularization) ** 2 / (hessians[rows].sum() + l2_regularization)

    return compute_term(goes_left) + compute_term(~goes_left) - compute_term(slice(None))


def grow_leaves(X, categories, gradients, hessians, weights, estimator):
    """Split the leaf with the highest gain until a limit of `estimator` is met, and return each leaf's rows."""

    penalties = (estimator.l2_regularization, estimator.l1_regularization)

    def is_valid_child(rows):
        return (
            weights[rows].sum() >= estimator.min_weight_fraction_leaf * weights.sum()
            and len(rows) >= estimator.min_samples_leaf
            and hessians[rows].sum() >= estimator.min_child_weight
        )

    def make_leaf(rows, depth):
        if depth >= estimator.max_depth:
            return Leaf(rows, depth)
        candidates = []
        for column in range(X.shape[1]):
            for goes_left in iterate_splits(X[rows, column], column in categories):
                children = (rows[goes_left], rows[~goes_left])
                if all(map(is_valid_child, children)):
                    gain = compute_gain(gradients[rows], hessians[rows], goes_left, *penalties)
                    candidates.append(Leaf(rows, depth, gain, children))
        return max(candidates, key=lambda leaf: round(leaf.gain, 10), default=Leaf(rows, depth))

    leaves = [make_leaf(np.arange(len(X)), 0)]
    while len(leaves) < (estimator.max_leaf_nodes or np.inf) and max(leaf.gain for leaf in leaves) > 1e-9:
        parent = leaves.pop(np.argmax([leaf.gain for leaf in leaves]))
        leaves += [make_leaf(rows, parent.depth + 1) for rows in parent.children]
    return [leaf.rows for leaf in leaves]


def compute_leaf_value(estimator, gradient_sum, hessian_sum, residuals, weights, delta, n_outputs):
    """Return the value, before the learning rate, of a leaf whose rows have `residuals` and `weights`."""
    rate = estimator.learning_rate
    denominator = hessian_sum + estimator.l2_regularization
    step = shrink_sum(gradient_sum, estimator.l1_regularization) / denominator
    match estimator.loss:
        case "squared_error":
            return step
        case "absolute_error":
            return compute_quantile(residuals, weights, 0.5)
        case "quantile":
            return compute_quantile(residuals, weights, estimator.alpha)
        case "huber":
            median = compute_quantile(residuals, weights, 0.5)
            return (
                median
                + shrink_sum(weights @ np.clip(residuals - median, -delta, delta), estimator.l1_regularization)
                / denominator
            )
        case "poisson" | "gamma" | "tweedie":
            return np.clip(np.log(max(1 + rate * step, 1e-300)), -19, 19) / rate
    if n_outputs > 1:
        step *= 1 - 1 / n_outputs
    return np.clip(step, -5 / rate, 5 / rate)


def fit_raw_predictions(estimator, X, categories, y, weights):
    """Return the raw predictions of the training rows after a fit with the parameters of `estimator`."""
    loss = estimator.loss
    alpha = getattr(estimator, "alpha", 0.5)
    raw_predictions = np.tile(compute_baseline(loss, y, weights, alpha), (len(y), 1)).astype(float)
    n_outputs = raw_predictions.shape[1]
    for _ in range(estimator.n_estimators):
        previous = raw_predictions.copy()
        residuals = y - previous[:, 0]
        delta = compute_quantile(abs(residuals), weights, alpha)
        for output in range(n_outputs):
            gradients, hessians = weights * np.array(compute_derivatives(loss, y, previous, output, alpha, delta))
            for rows in grow_leaves(X, categories, gradients, hessians, weights, estimator):
                sums = (gradients[rows].sum(), hessians[rows].sum())
                value = compute_leaf_value(estimator, *sums, residuals[rows], weights[rows], delta, n_outputs)
                raw_predictions[rows, output] += estimator.learning_rate * value
    return raw_predictions
