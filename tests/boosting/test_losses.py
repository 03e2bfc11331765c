"""The built-in losses and links, against their definitions."""

import numpy as np
import pytest

from hedgerow._loss.losses import LOSS_IDS, LOSS_SPECS, LossState
from tests.boosting.helpers import LOSS_NAMES, make_estimator, make_target, run_update_derivatives
from tests.boosting.oracle import compute_row_losses


@pytest.mark.parametrize("loss", LOSS_NAMES)
def test_derivatives_match_finite_differences(loss):
    rng = np.random.default_rng(0)
    spec = LOSS_SPECS[LOSS_IDS[loss]]
    n_outputs = spec.count_outputs(3)
    y = make_target(rng, loss, np.zeros(64))
    raw_predictions = rng.normal(size=(n_outputs, 64)) * 3

    def evaluate(shift):
        """Return the losses, negative gradients and hessians after `shift` is added to the first output."""
        shifted = raw_predictions + shift * np.eye(n_outputs, 1)
        state = LossState.allocate(spec, 0.8, y, shifted.ravel(), np.empty(64))
        state.delta = 2.0
        run_update_derivatives(state)
        return state.loss / (2 if loss == "squared_error" else 1), state.negative_gradient[:64], state.hessian[:64]

    losses_below, gradients_below, _ = evaluate(-1e-5)
    losses, negative_gradients, hessians = evaluate(0)
    losses_above, gradients_above, _ = evaluate(1e-5)

    expected_losses = compute_row_losses(make_estimator(loss).loss, y, raw_predictions.T, 0.8, 2.0)
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(negative_gradients, (losses_below - losses_above) / 2e-5, rtol=1e-6, atol=1e-8)
    if spec.power > 1:  # the hessian is the expected one, from which the second derivative follows
        hessians = hessians + (spec.power - 1) * negative_gradients
    if spec.power or not spec.constant_hessian:
        np.testing.assert_allclose(hessians, (gradients_below - gradients_above) / 2e-5, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("spec", LOSS_SPECS, ids=lambda spec: spec.name)
def test_link_inverts_its_inverse(spec):
    raw_predictions = np.random.default_rng(0).normal(size=(20, spec.count_outputs(3)))
    predictions = spec.link.apply_inverse(raw_predictions)
    np.testing.assert_allclose(spec.link.apply_inverse(spec.link.apply(predictions)), predictions, rtol=1e-12)
    if spec.link.is_for_classes:
        np.testing.assert_allclose(predictions.sum(axis=1), 1)
