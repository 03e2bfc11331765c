"""Chooses which of a source model's parameters an imported estimator shows."""

from collections.abc import Mapping
from typing import Any

from hedgerow._base.estimator import Estimator

# These control the source's own process, or state that an imported model lacks.
_EXCLUDED_PARAMETERS = frozenset({"n_jobs", "verbose", "warm_start", "oob_score", "categorical_features"})


def select_parameters(estimator_class: type[Estimator], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return those `parameters` that `estimator_class` accepts, and that are data which a model file can store."""
    constraints = estimator_class._parameter_constraints
    return {
        name: value
        for name, value in parameters.items()
        if name in constraints.keys() - _EXCLUDED_PARAMETERS
        and isinstance(value, int | float | str | list | dict | None)
        and constraints[name].accepts(value)
    }
