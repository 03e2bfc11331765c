"""Checks of the training set that all the SVM estimators make."""

from typing import Any

import numpy as np

from hedgerow._base.estimator import Estimator, check_single_output
from hedgerow._base.validation import check_two_weighted_classes
from hedgerow._table.dataset import Dataset
from hedgerow._table.targets import Labels, check_magnitude


def check_svm_dataset(estimator: Estimator, dataset: Dataset, y: Any, C: float) -> None:
    """Raise a ValueError if `estimator` cannot be fitted to `dataset`, whose targets were passed as `y`.

    An SVM needs one output, two classes of positive weight if it is a classifier, and weights that are large enough,
    times `C`, for the loss not to vanish beside the penalty.
    """
    check_single_output(estimator, y, dataset.output_count)
    if dataset.classes:
        check_two_weighted_classes(estimator, Labels(dataset.classes, dataset.targets), dataset.weights)
    check_magnitude(np.array([C * dataset.weights.max()]), "sample_weight times C")
