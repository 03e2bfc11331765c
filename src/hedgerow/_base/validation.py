"""Checks on the target and the weights that several families of classifiers share."""

import numpy as np

from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Floats
from hedgerow._table.targets import Labels


def check_two_weighted_classes(estimator: Estimator, labels: Labels, weights: Floats) -> None:
    """Raise a ValueError unless at least two classes of `labels` have positive `weights`, as `estimator` requires."""
    name = type(estimator).__name__
    totals = estimator._communicator.sum(np.bincount(labels.codes[0], weights, len(labels.classes[0])))
    weighted_classes = labels.classes[0][totals > 0].tolist()
    if len(weighted_classes) < 2:
        raise ValueError(
            f"{name} needs at least 2 classes, but the rows with positive weight have only one class: "
            f"{weighted_classes[0]!r}."
        )
