"""Estimators, targets and engine inputs that the boosting tests share."""

import numpy as np

import hedgerow
from hedgerow._boosting import booster
from hedgerow._boosting.auto_params import FIXED_ROUND_DEFAULTS
from hedgerow._boosting.baseline import fit_baseline
from hedgerow._boosting.bin_mapper import fit_bin_mapper
from hedgerow._boosting.data import BoostingData
from hedgerow._boosting.parameters import get_quantiles, is_auto, resolve_booster_params
from hedgerow._boosting.thread_layout import ThreadLayout
from hedgerow._jit.decorators import kernel
from hedgerow._loss.losses import BINARY_LOSSES, REGRESSION_LOSSES, update_derivatives
from hedgerow.tree._format import RaggedArray

LOSS_NAMES = [*REGRESSION_LOSSES, *BINARY_LOSSES, "softmax"]


def make_estimator(loss, **params):
    """Return the regressor or the classifier that fits `loss`, one of LOSS_NAMES."""
    if loss in REGRESSION_LOSSES:
        return hedgerow.GradientBoostingRegressor(loss=loss, **params)
    return hedgerow.GradientBoostingClassifier(loss=loss.replace("softmax", "log_loss"), **params)


def make_target(rng, loss, signal):
    """Return a noisy function of `signal` that is a valid target for `loss`."""
    noisy_signal = signal + rng.normal(size=len(signal))
    if loss == "gamma":
        return rng.gamma(2, np.exp(signal / 2))
    if loss in ("poisson", "tweedie"):
        return rng.poisson(np.exp(signal / 2)) + np.eye(len(signal), 1)[:, 0]  # the total must be positive
    if loss in REGRESSION_LOSSES:
        return noisy_signal
    class_bounds = np.quantile(noisy_signal, [0.3, 0.7] if loss == "softmax" else [0.6])
    return np.digitize(noisy_signal, class_bounds).astype(float)


def force_thread_layout(monkeypatch, row_group_count, feature_group_count):
    """Make every booster use a grid of that shape, and halve it on request, whatever the cores and the work."""

    def choose_thread_layout(cost, max_thread_count):
        group_count = min(feature_group_count, max_thread_count)
        return ThreadLayout.from_shape(cost, max_thread_count // group_count, group_count)

    monkeypatch.setattr(booster, "choose_thread_group_size", lambda *_: row_group_count * feature_group_count)
    monkeypatch.setattr(booster, "choose_thread_layout", choose_thread_layout)


def serialize_model(estimator):
    """Return the bytes of the trees and the loss history of the fitted `estimator`."""
    model = estimator._model
    return serialize_trees(model.trees) + model.round_losses.tobytes() + estimator.validation_score_.tobytes()


def serialize_trees(trees):
    return b"".join(array.tobytes() for tree in trees for array in (tree.splits, tree.leaves, tree.values))


def make_engine_inputs(estimator, X, y, sample_weight=None):
    """Return the `BoostingData` and `BoosterParams` of a fit of `estimator` with a fixed number of rounds."""
    dataset = estimator._read_dataset(X, y, sample_weight)
    loss = estimator._select_loss(dataset)
    params = FIXED_ROUND_DEFAULTS | {
        name: value for name, value in estimator.get_params().items() if not is_auto(value)
    }
    baseline_prediction = fit_baseline(dataset, loss, get_quantiles(params))
    data = BoostingData(training=dataset, initial_raw_predictions=[baseline_prediction[None]])
    return data, resolve_booster_params(params, dataset, dataset.row_count, loss, 0)


def fit_bins(X, sample_weight=None, **params):
    """Return the engine's data for `X`, and its bin mapper."""
    y = np.arange(X.shape[0])
    data, booster_params = make_engine_inputs(make_estimator("squared_error", **params), X, y, sample_weight)
    return data, fit_bin_mapper(data.training, booster_params, 1, RaggedArray())


def get_bin_edges(bin_mapper, feature_index):
    feature = bin_mapper.features[feature_index]
    return bin_mapper.edges[feature["start"] + 1 : feature["start"] + feature["n_bins"] - 1]


def compute_expected_bins(X, bin_mapper):
    """Return the bin of each feature (first axis) for each row of the array `X`."""
    bins = []
    for feature_index, column in enumerate(bin_mapper.features["column"]):
        values = X[:, column]
        bins.append(
            np.where(np.isnan(values), 0, 1 + np.searchsorted(get_bin_edges(bin_mapper, feature_index), values))
        )
    return np.array(bins)


@kernel
def run_update_derivatives(loss_state):
    update_derivatives(loss_state)
