"""Fits an `IntervalModel` to the predictions that a fit's trials made for their held-out rows."""

from dataclasses import replace

import numpy as np

from hedgerow._boosting.auto_params import FIXED_ROUND_DEFAULTS
from hedgerow._boosting.averaging import average_models
from hedgerow._boosting.data import BoostingData
from hedgerow._boosting.interval_model import IntervalModel, compute_variance_term
from hedgerow._boosting.model import BoostingModel
from hedgerow._boosting.training import BoostingTrainer, make_initial_model
from hedgerow._jit.typing import Array, Floats
from hedgerow._loss.losses import GAMMA, LOSS_SPECS
from hedgerow._parallel.communicator import LOCAL
from hedgerow._table.dataset import Dataset
from hedgerow._table.folds import assign_folds, sample_rows
from hedgerow._table.split_constraints import SplitConstraints
from hedgerow._table.tables import ColumnTable, SparseTable

_MAX_ROW_COUNT = 10_000
_MAX_STORED_ERROR_COUNT = 1999
_MIN_ROW_COUNT = 10
_MAX_KNOT_COUNT = 10
_MIN_ROWS_PER_KNOT = 100
_MAX_ROUND_COUNT = 100
_MAGNITUDE_FLOOR = 0.05  # times the mean magnitude, it is added to each so that an exact fit has a positive scale
_MAX_MAGNITUDE_QUANTILE = 0.995  # beyond it, one outlier would set the scale of its neighbors
_SCALE_PARAMS = FIXED_ROUND_DEFAULTS | {
    "n_estimators": _MAX_ROUND_COUNT,
    "n_iter_no_change": 3,
    "tol": 0.0,
    "learning_rate": 0.15,
    "max_depth": 4,
    "min_samples_leaf": 30,
    "l2_regularization": 30.0,
    "max_bins": 32,
    "max_features": 0.5,
    # These replace the user's values, which describe the prediction and not its error.
    "min_samples_split": 2,
    "min_weight_fraction_leaf": 0.0,
    "min_impurity_decrease": 0.0,
    "ccp_alpha": 0.0,
    "l1_regularization": 0.0,
    "max_features_per_tree": None,
    "bootstrap": False,
    "monotonic_cst": None,
    "interaction_cst": None,
    "verbose": 0,
    "n_jobs": 1,
}


def add_intervals(
    model: BoostingModel, dataset: Dataset, rows: Array, raw_prediction: Floats, is_chronological: bool
) -> BoostingModel:
    """Return `model` with intervals, unless there are too few `rows`.

    `rows` are this process's held-out rows of `dataset`. `raw_prediction` has an item for those of all processes.
    """
    if len(raw_prediction) < _MIN_ROW_COUNT:
        return model
    held_out = _gather_rows(dataset, rows)
    sampled_rows = sample_rows(held_out.weights, LOCAL, _MAX_ROW_COUNT)
    held_out = held_out.take_rows(sampled_rows)
    raw_prediction = raw_prediction[sampled_rows]
    weights = held_out.weights / held_out.weights.mean()
    loss = model.loss_spec
    errors = held_out.y - loss.link.apply_inverse(raw_prediction[:, None])[:, 0]

    errors /= np.exp(compute_variance_term(loss, raw_prediction))
    magnitudes = np.minimum(np.abs(errors), np.quantile(np.abs(errors), _MAX_MAGNITUDE_QUANTILE))
    magnitudes += _MAGNITUDE_FLOOR * magnitudes.mean() or np.abs(errors).max() or 1.0
    knots, log_scales = _fit_scale_curve(raw_prediction, magnitudes, weights)
    curve_scales = np.exp(np.interp(raw_prediction, knots, log_scales))

    scale_rows = replace(held_out, targets=(magnitudes / curve_scales)[None], weights=weights)
    scale_model, held_out_log_factors = _fit_scale_trees(scale_rows, model.seed)
    scaled_errors = errors / (curve_scales * np.exp(held_out_log_factors))
    error_count = min(len(errors), _MAX_STORED_ERROR_COUNT)
    if is_chronological:  # the errors include a drift, whose direction the refit learns from these same rows
        scaled_errors = np.append(scaled_errors, -scaled_errors)
        weights = np.tile(weights, 2)
    probabilities = (np.arange(error_count) + 0.5) / error_count
    intervals = IntervalModel(
        schema=model.schema,
        classes=[],
        trees=scale_model.trees,
        max_features=1,
        knots=knots,
        log_scales=log_scales,
        scaled_errors=np.quantile(scaled_errors, probabilities, weights=weights, method="inverted_cdf"),
    )
    return dataset.communicator.broadcast(replace(model, intervals=intervals))


def _gather_rows(dataset: Dataset, rows: Array) -> Dataset:
    """Return the `rows` of `dataset` in every process as one local dataset, with their groups and no offsets."""
    communicator = dataset.communicator
    local = dataset.take_rows(rows)
    table = local.table
    if not (communicator.is_local or isinstance(table, SparseTable)):
        table = ColumnTable(list(communicator.gather(table.read_columns(0, table.shape[1]), rows)))
    groups = local.constraints.groups
    weights = communicator.gather(local.weights, rows)
    return Dataset(
        schema=replace(dataset.schema, offset_columns=()),
        table=table,
        classes=[],
        targets=communicator.gather(local.targets, rows),
        sample_weight=weights,
        weights=weights,
        constraints=SplitConstraints(None if groups is None else communicator.gather(groups, rows), is_resolved=True),
    )


def _fit_scale_curve(raw_prediction: Floats, magnitudes: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the mean `raw_prediction` in each of its quantile bins, and the logarithm of the mean of `magnitudes`."""
    bin_count = int(np.clip(len(magnitudes) // _MIN_ROWS_PER_KNOT, 1, _MAX_KNOT_COUNT))
    edges = np.quantile(raw_prediction, np.arange(1, bin_count) / bin_count)
    _, bins = np.unique(np.searchsorted(edges, raw_prediction), return_inverse=True)
    bin_weights = np.bincount(bins, weights)
    knots = np.bincount(bins, weights * raw_prediction) / bin_weights
    return knots, np.log(np.bincount(bins, weights * magnitudes) / bin_weights)


def _fit_scale_trees(dataset: Dataset, seed: int) -> tuple[BoostingModel, Floats]:
    """Fit a gamma booster to each half of `dataset`. Return their average, and each row's value from the other half."""
    initial_model = make_initial_model(dataset, LOSS_SPECS[GAMMA], np.zeros(1), seed)
    data = BoostingData(training=dataset, initial_raw_predictions=[np.zeros((1, 1))])
    trainer = BoostingTrainer.from_data(initial_model, data, _SCALE_PARAMS)
    is_first_half = assign_folds(dataset.y, dataset.weights, 0.5, seed, LOCAL, dataset.constraints) == 0
    boosters = [trainer.make_booster(is_first_half), trainer.make_booster(~is_first_half)]
    history = trainer.run_boosters(boosters, _MAX_ROUND_COUNT, stops_early=True, is_final=False)
    models = [trainer.build_final_model(booster, booster.n_rounds, history.losses) for booster in boosters]
    first_values, second_values = (booster.gather_raw_predictions()[0][:, 0] for booster in boosters)
    return average_models(models, np.full(2, 0.5)), np.where(is_first_half, first_values, second_values)
