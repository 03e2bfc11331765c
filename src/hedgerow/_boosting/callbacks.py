"""Reports the rounds of a fit to scikit-learn's `monitor` and to its callbacks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import process_routing

from hedgerow._boosting.model import BoostingModel

type Monitor = Callable[[int, Any, dict[str, Any]], object]


@dataclass(frozen=True)
class MonitorCallback:
    """Adapts scikit-learn's `monitor`, which expects `estimator` to hold the rounds so far, to a `RoundCallback`."""

    estimator: Any
    monitor: Monitor

    def __call__(self, model: BoostingModel) -> bool:
        previous_model = self.estimator._fitted
        self.estimator._fitted = model
        try:
            return bool(self.monitor(model.n_rounds - 1, self.estimator, {}))
        finally:
            self.estimator._fitted = previous_model


class CallbackReporter:
    """Calls the hooks of an estimator's callbacks for one fit. Each round is a subtask of the fit."""

    def __init__(self, estimator: Any, max_rounds: int | None, X: Any, y: Any, metadata: dict[str, Any]) -> None:
        """Begin the fit of `estimator` to `X` and `y`. `metadata` has its other arguments, or None for each."""
        self._estimator = estimator
        self._arguments = {"estimator": estimator, "X": X, "y": y}
        if get_config()["enable_metadata_routing"]:
            given_metadata = {name: value for name, value in metadata.items() if value is not None}
            self._metadata = process_routing(estimator, "fit", **given_metadata).callback
        else:
            self._metadata = estimator._get_manual_callback_params(metadata["sample_weight"])
        self._context = estimator._init_callback_context(max_subtasks=max_rounds)
        self._begin_task(self._context)

    def report_round(self, model: BoostingModel) -> bool:
        """Report the round that gave `model`, and return whether a callback stops the fit."""
        context = self._context.subcontext(task_name="round")
        self._begin_task(context)
        return self._end_task(context, model)

    def report_all_rounds(self, model: BoostingModel) -> BoostingModel:
        """Report each round of the finished `model`. Return it, or its first rounds if a callback stops there."""
        for n_rounds in range(1, model.n_rounds + 1):
            first_rounds = model.truncate(n_rounds)
            if self.report_round(first_rounds):
                return first_rounds
        return model

    def end_fit(self, model: BoostingModel) -> None:
        self._end_task(self._context, model)

    def _begin_task(self, context: Any) -> None:
        context.call_on_fit_task_begin(**self._arguments, metadata=self._metadata["on_fit_task_begin"])

    def _end_task(self, context: Any, model: BoostingModel) -> bool:
        metadata = self._metadata["on_fit_task_end"]
        attributes = {"_fitted": model}
        return context.call_on_fit_task_end(**self._arguments, metadata=metadata, reconstruction_attributes=attributes)
