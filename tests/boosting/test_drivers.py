"""Rounds whose gradients come from a Python objective, against the fused loop."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest

from hedgerow._boosting import booster, training_loop
from hedgerow._boosting.booster import Booster
from hedgerow._boosting.scored_rows import evaluate_loss
from hedgerow._loss.objective import RowDerivatives
from tests import oracle
from tests.boosting.helpers import (
    LOSS_NAMES,
    force_thread_layout,
    make_engine_inputs,
    make_estimator,
    make_target,
    serialize_trees,
)
from tests.thread_communicator import run_on_workers


@dataclass
class FunctionObjective:
    """Evaluates ``function(y, raw_prediction)``, which returns `RowDerivatives`."""

    function: object
    y: object = None

    def bind_rows(self, y, groups, n_jobs):
        return replace(self, y=y)

    def compute_derivatives(self, raw_prediction):
        return self.function(self.y, raw_prediction)


def compute_built_in_derivatives(params, y, raw_prediction):
    """Evaluate a built-in loss from Python, with the same rounding as the fused loop."""
    return evaluate_loss(params.loss, y[None], raw_prediction, params.quantiles)


def compute_squared_error(y, raw_prediction):
    gradient = raw_prediction - y[:, None]
    return RowDerivatives(loss=gradient[:, 0] ** 2, gradient=gradient, hessian=np.ones_like(gradient))


def compute_query_centered_error(y, raw_prediction):
    """Return the squared error after each group's mean residual is removed, so a gradient depends on its group."""
    groups = np.arange(len(y)) % 7  # every group spans all the shards
    errors = raw_prediction[:, 0] - y
    errors -= (np.bincount(groups, errors) / np.bincount(groups))[groups]
    return RowDerivatives(gradient=errors[:, None], hessian=np.ones_like(raw_prediction))


def run_booster(data, params, function=None, n_rounds=13):
    """Return the bytes of the trees and losses of `n_rounds`, with `function` or else the built-in loss."""
    run = Booster(data, replace(params, objective=function and FunctionObjective(function)), None)
    run.run_until(n_rounds)
    return serialize_trees(run.trees) + run.round_losses.tobytes()


def make_regression_inputs(loss="squared_error"):
    X = np.random.default_rng(0).normal(size=(100, 3))
    return make_engine_inputs(make_estimator(loss), X, X[:, 0] * X[:, 1])


@pytest.mark.parametrize("loss", [name for name in LOSS_NAMES if name != "huber"])
@pytest.mark.parametrize(("sampling", "n_shards"), [({}, 1), ({"subsample": 0.6, "max_features": 0.5}, 3)], ids=str)
def test_python_objective_gives_the_fused_loops_trees(loss, sampling, n_shards, monkeypatch):
    rng = np.random.default_rng(0)
    X = oracle.make_mixed_frame(rng, 300)
    y = make_target(rng, loss, X["fine"].fillna(1).to_numpy())
    data, params = make_engine_inputs(make_estimator(loss, **sampling), X, y, rng.uniform(1, 2, 300))
    data = data.hold_out(np.arange(300) % 5 == 0)
    expected = run_booster(data, params)
    force_thread_layout(monkeypatch, n_shards, 1)
    assert run_booster(data, params, partial(compute_built_in_derivatives, params)) == expected


def test_numpy_objective_is_evaluated_on_the_validation_set_too(monkeypatch):
    data, params = make_regression_inputs()
    validation = data.training.take_rows(np.arange(0, 100, 3))
    data = replace(data, validation=validation, initial_raw_predictions=data.initial_raw_predictions * 2)
    expected = run_booster(data, params)
    force_thread_layout(monkeypatch, 1, 2)
    assert run_booster(data, params, compute_squared_error) == expected


def test_python_objective_gives_the_same_trees_on_several_processes():
    data, params = make_regression_inputs()

    def run_process(communicator, partitions):
        training = replace(data.training.take_rows(np.r_[*partitions]), communicator=communicator)
        return run_booster(replace(data, training=training), params, compute_squared_error, 3)

    assert set(run_on_workers(run_process, 100, np.random.default_rng(0))) == {run_booster(data, params, None, 3)}


def test_objective_over_query_groups_does_not_depend_on_the_shards(monkeypatch):
    data, params = make_regression_inputs()
    expected = run_booster(data, params, compute_query_centered_error)
    assert expected != run_booster(data, params)
    force_thread_layout(monkeypatch, 3, 1)
    assert run_booster(data, params, compute_query_centered_error) == expected


def test_integrated_loss_survives_a_change_of_shards(monkeypatch):
    data, params = make_regression_inputs()
    expected = run_booster(data, params, compute_query_centered_error)
    force_thread_layout(monkeypatch, 2, 2)
    monkeypatch.setattr(booster, "_MAX_IDLE_SECONDS", -np.inf)
    monkeypatch.setattr(booster, "_MAX_IDLE_FRACTION", -np.inf)
    assert run_booster(data, params, compute_query_centered_error) == expected


def test_built_in_loss_does_not_compile_the_external_kernel(monkeypatch):
    monkeypatch.setattr(training_loop.run_external_steps, "_entry_points", {})
    run_booster(*make_regression_inputs())
    assert not training_loop.run_external_steps._entry_points
