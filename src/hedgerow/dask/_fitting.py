"""Distributed `fit`: chooses data-parallel or task-parallel training, and restarts it if a worker is lost."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from distributed import Client, get_client
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from hedgerow._base.estimator import Estimator
from hedgerow._boosting.base import BaseGradientBoosting
from hedgerow._boosting.ranker import GradientBoostingRanker
from hedgerow._utils.param_validation import is_integer
from hedgerow.dask._communicator import WorkerLostError
from hedgerow.dask._data_parallel import fit_data_parallel
from hedgerow.dask._partitions import AlignedCollections, Partition
from hedgerow.dask._schema_inference import PartitionReadOptions, scan_partitions
from hedgerow.dask._task_parallel import fit_task_parallel
from hedgerow.dask._worker import WorkerFitResult
from hedgerow.ensemble._bagging import BaseBagging
from hedgerow.ensemble._forest import BaseForest
from hedgerow.linear_model._base import BaseLinearModel
from hedgerow.linear_model._cv_base import BaseLinearModelCV
from hedgerow.linear_model._penalized import BasePenalizedModel

# Starts computing a table's partitions on a client's cluster. It is called again for each attempt at a fit.
type PartitionLoader = Callable[[Client], list[Partition]]

_MAX_ATTEMPT_COUNT = 4


def fit[EstimatorType: Estimator](
    model: EstimatorType,
    X: Any,
    y: Any,
    client: Client | None = None,
    *,
    sample_weight: Any = None,
    X_val: Any = None,
    y_val: Any = None,
    sample_weight_val: Any = None,
    groups: Any = None,
    time: Any = None,
) -> EstimatorType:
    """Fit gradient boosting, a linear or logistic regression, a forest or a bagging ensemble on a Dask cluster.

    Parameters
    ----------
    model : estimator
        It is fitted in place and returned. The fitted estimator needs no cluster.
    X : Dask frame or array
    y, sample_weight : Dask series, frames or arrays
        They must have the same partitions as X.
    client : distributed.Client, optional
        By default, the current client.
    X_val, y_val, sample_weight_val : optional
        The validation set for gradient boosting, in the same forms.
    groups, time : Dask series or arrays, optional
        As in the estimator's own `fit`. They must have the same partitions as X.
    """
    check_distributable(model)
    name = type(model).__name__
    if (groups is not None or time is not None) and not isinstance(model, BaseGradientBoosting | BasePenalizedModel):
        raise TypeError(f"{name} takes no groups or time on a cluster.")
    training = AlignedCollections.from_arguments(X, y, sample_weight, groups=groups, time=time)
    load_validation = None
    if any(argument is not None for argument in (X_val, y_val, sample_weight_val)):
        if not isinstance(model, BaseGradientBoosting):
            raise TypeError(f"{name} takes no validation set: X_val, y_val and sample_weight_val must be None.")
        validation = AlignedCollections.from_arguments(X_val, y_val, sample_weight_val, suffix="_val")
        load_validation = validation.persist_partitions
    return fit_partitions(model, client or _get_current_client(), training.persist_partitions, load_validation)


def _get_current_client() -> Client:
    try:
        return get_client()
    except ValueError:
        raise ValueError("There is no Dask client. Create a distributed.Client first, or pass one as client.") from None


def check_distributable(estimator: object) -> None:
    """Raise an error if `estimator` has invalid parameters, or cannot be fitted on a cluster."""
    name = type(estimator).__name__
    if not isinstance(estimator, Estimator):
        raise TypeError(f"hedgerow.dask.fit takes one of hedgerow's models, not a {name}.")
    if not isinstance(estimator, BaseGradientBoosting | BasePenalizedModel | BaseForest | BaseBagging):
        raise TypeError(
            f"{name} cannot be fitted on a cluster, because it needs all the rows in one process. "
            f"Use {_suggest_alternative(estimator)}."
        )
    if isinstance(estimator, GradientBoostingRanker):
        raise TypeError(f"{name} cannot be fitted on a cluster, because a query's rows may be on several workers.")
    if isinstance(estimator, BaseLinearModelCV):
        raise TypeError(f"{name} cannot be fitted on a cluster. Use {name.removesuffix('CV')}(alpha='cv').")
    if hasattr(estimator, "_skl_callbacks"):
        raise ValueError("On a cluster, a model can have no callbacks, because each worker would call its own copy.")
    estimator._check_parameters()
    if isinstance(estimator, BaseGradientBoosting) and hasattr(estimator.init, "fit"):
        raise ValueError("On a cluster, init must be None or 'zero'.")
    if isinstance(estimator, BasePenalizedModel):
        is_cross_validated = isinstance(estimator._get_requested_penalty(), str)
        if is_cross_validated and not is_integer(estimator.cv):
            raise ValueError("On a cluster, cv must be a number of folds.")


def _suggest_alternative(estimator: Estimator) -> str:
    """Return the names of distributable estimators for the same task as `estimator`."""
    if isinstance(estimator, BaseLinearModel):
        return "LogisticRegression" if is_classifier(estimator) else "Ridge"
    suffix = "Classifier" if is_classifier(estimator) else "Regressor"
    return f"GradientBoosting{suffix} or RandomForest{suffix}"


def fit_partitions[EstimatorType: Estimator](
    estimator: EstimatorType,
    client: Client,
    load_training: PartitionLoader,
    load_validation: PartitionLoader | None = None,
) -> EstimatorType:
    """Fit `estimator` in place to the partitions of `load_training`, and return it. A lost worker restarts the fit."""
    template = copy.copy(estimator)
    if hasattr(estimator, "random_state"):  # every worker and every attempt must make the same draws
        random_state = check_random_state(estimator.random_state)
        template.random_state = copy.deepcopy(random_state)
        random_state.random()  # so that the next fit from a shared RandomState differs
    for attempt in range(1, _MAX_ATTEMPT_COUNT + 1):
        try:
            with client.as_current():
                result = _attempt_fit(template, client, load_training, load_validation)
            break
        except WorkerLostError as error:
            if attempt == _MAX_ATTEMPT_COUNT:
                raise ConnectionError(
                    f"The fit lost a worker {attempt} times. {error} If the workers run out of memory, add more."
                ) from error
    for warning in result.warnings:
        warnings.warn(warning, stacklevel=3)
    estimator._replace_model(result.model)
    return estimator


def _attempt_fit(
    estimator: Estimator, client: Client, load_training: PartitionLoader, load_validation: PartitionLoader | None
) -> WorkerFitResult:
    """Load the partitions, fit `estimator` to them once, and release them."""
    training_partitions: list[Partition] = []
    validation_partitions: list[Partition] = []
    try:
        training_partitions = load_training(client)
        if load_validation:
            validation_partitions = load_validation(client)
        options = PartitionReadOptions.from_estimator(estimator)
        training = scan_partitions(client, training_partitions, options)
        if isinstance(estimator, BaseForest | BaseBagging):
            return fit_task_parallel(client, estimator, training)
        validation = None
        if load_validation:
            validation = scan_partitions(
                client, validation_partitions, replace(options, schema=training.metadata.schema)
            )
        return fit_data_parallel(client, estimator, training, validation)
    finally:  # a traceback may keep the futures alive, and with them the workers' copies of the rows
        for partition in training_partitions + validation_partitions:
            partition.release_futures()
