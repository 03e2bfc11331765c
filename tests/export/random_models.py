"""Draws tables and estimators at random.

A parameter's candidate values come from its estimator's own constraint, so a new parameter or option is drawn without
an edit here. Only structured values, such as a list of columns, are listed by name.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

import hedgerow
from tests.derived_tables import ALL_KINDS, draw_reviews

ESTIMATOR_CLASSES = [getattr(hedgerow, name) for name in hedgerow.__all__ if hasattr(getattr(hedgerow, name), "fit")]
SCALARS = [None, False, True, -1, 0, 1, 2, 3, 5, 8, 0.0, 0.001, 0.02, 0.1, 0.3, 0.5, 0.8, 1.0, 2.5]
NUMERIC_COLUMNS = ["continuous", "rounded", "count", "constant", "exposure"]
MAX_ATTEMPTS = 1000
ATTEMPTS_PER_DATASET = 5
# Its only other option, "crammer_singer", is always rejected.
FIXED_PARAMETERS = {(hedgerow.LinearSVC, "multi_class"), (hedgerow.HistGradientBoostingClassifier, "loss")}


@dataclass(frozen=True)
class RandomDataset:
    X: Any
    y: np.ndarray
    sample_weight: np.ndarray | None
    X_test: Any  # has more missing values than X, and unseen levels


def choose_item(rng, items):
    return items[rng.integers(len(items))]


def draw_table(rng, row_count, missing_fraction, level_count):
    """Return a frame with every kind of column. All but three of them have many tied values."""
    reviews, sentiments = draw_reviews(rng, row_count)
    frame = pd.DataFrame(
        {
            "continuous": (rng.normal(size=row_count) + sentiments) / 2,
            "review": reviews,
            "rounded": rng.normal(size=row_count).round(1),
            "count": rng.integers(4, size=row_count).astype(float),
            "constant": np.ones(row_count),
            "text": np.char.add("level ", rng.integers(level_count, size=row_count).astype(str)),
            "identifier": np.char.add("id", rng.integers(10 * level_count, size=row_count).astype(str)),
            "ordered": pd.Categorical.from_codes(rng.integers(3, size=row_count), ["low", "mid", "high"], True),
            "code": pd.Categorical(rng.integers(level_count, size=row_count) * 10),
            "flag": pd.array(rng.random(row_count) < 0.5, "boolean"),
            # Near the epoch, as an unstandardized kernel of 1e9 seconds would be mostly rounding error.
            "date": pd.to_datetime(rng.integers(-3000, 3000, size=row_count), unit="ms"),
        }
    )
    frame = frame.mask(rng.random(frame.shape) < missing_fraction)
    return frame.assign(exposure=rng.integers(1, 5, size=row_count) / 2)  # an offset column has no missing values


def draw_target(rng, estimator_class, frame):
    """Return labels or numbers that depend on `frame`, sometimes with two outputs if `estimator_class` takes them."""
    signal = frame["continuous"].fillna(1) + frame["count"].fillna(0) % 2 + frame["code"].cat.codes % 2
    output_count = choose_item(rng, [1, 1, 1, 2]) if get_tags(estimator_class()).target_tags.multi_output else 1
    signal = signal.to_numpy()[:, None] + rng.normal(size=(len(frame), output_count))
    if not is_classifier(estimator_class()):
        return np.abs(signal).round(choose_item(rng, [0, 6])).squeeze() + choose_item(rng, [0, 1])  # gamma needs y > 0
    labels = np.array(choose_item(rng, [[False, True], [0, 1], ["yes", "no"], [7, -1, 3], ["d", "a", "c", "b"]]))
    quantiles = np.linspace(0, 1, len(labels) + 1)[1:-1] ** choose_item(rng, [1, 2])
    return labels[np.digitize(signal, np.quantile(signal, quantiles))].squeeze()


def draw_dataset(rng, estimator_class):
    row_count = choose_item(rng, [24, 60, 150])
    frame = draw_table(rng, row_count, choose_item(rng, [0, 0.15]), level_count=4)
    test_frame = pd.concat([frame[:30], draw_table(rng, 40, 0.2, level_count=5)], ignore_index=True)
    y = draw_target(rng, estimator_class, frame)
    sample_weight = choose_item(rng, [None, rng.integers(4, size=row_count), rng.lognormal(size=row_count)])
    if rng.random() < 0.2:
        return RandomDataset(
            frame[NUMERIC_COLUMNS].to_numpy(), y, sample_weight, test_frame[NUMERIC_COLUMNS].to_numpy()
        )
    columns = [name for name in frame if name in ("rounded", "count", "exposure") or rng.random() < 0.6]
    if estimator_class is hedgerow.ID3Classifier:
        columns = [name for name in columns if name not in ("continuous", "rounded", "date", "exposure")]
    return RandomDataset(frame[columns], y, sample_weight, test_frame[columns])


def compute_squared_error_derivatives(y_true, raw_prediction):
    """Return the gradient and hessian of a user's loss. With several classes, the targets are their indicators."""
    targets = y_true if raw_prediction.ndim == 1 else np.eye(raw_prediction.shape[1])[y_true.astype(int)]
    return raw_prediction - targets, np.ones_like(raw_prediction)


def draw_structured_values(rng, estimator_class, name, dataset, depth):
    """Return the candidates for the parameter `name` that are not scalars."""
    columns = list(getattr(dataset.X, "columns", NUMERIC_COLUMNS))
    match name:
        case "categorical_features":
            return [[columns.index("count")]]
        case "derived_features":
            return [ALL_KINDS, [kind for kind in ALL_KINDS if rng.random() < 0.5]]
        case "class_weight" if dataset.y.ndim == 1:
            return [{label: choose_item(rng, [0.5, 1, 4]) for label in np.unique(dataset.y).tolist()}]
        case "monotonic_cst":
            return [[sign * (column == "rounded") for column in columns] for sign in (-1, 1)]
        case "interaction_cst":
            return [[list(range(0, len(columns), 2))]]
        case "estimator" | "init" if depth < 2:
            is_classification = is_classifier(estimator_class())
            is_same_task = is_classifier if is_classification else is_regressor
            member_classes = [other for other in ESTIMATOR_CLASSES if is_same_task(other())]
            if depth:  # a blend always draws its members, so the recursion must end before it
                member_classes = [other for other in member_classes if not hasattr(other(), "estimators")]
            tree_classes = [other for other in member_classes if hasattr(other, "get_depth")]
            member_class = choose_item(rng, choose_item(rng, [member_classes, tree_classes]))
            return [member_class(**draw_parameters(rng, member_class, dataset, depth=depth + 1))]
        case "estimators":
            members = [draw_structured_values(rng, estimator_class, "estimator", dataset, min(depth, 1)) for _ in "ab"]
            return [[(f"member{index}", member) for index, [member] in enumerate(members)]]
        case "offset_column" | "exposure_column":
            return [columns.index("exposure")] if "exposure" in columns else []
        case "loss":
            return [compute_squared_error_derivatives]
        case "alpha" if estimator_class is hedgerow.GradientBoostingRegressor:
            return [[0.2, 0.8], [0.1, 0.45, 0.5, 0.9]]
        case "power":
            return [1.2, 1.8]
        case "scoring":
            return ["neg_log_loss" if is_classifier(estimator_class()) else "neg_mean_absolute_error"]
        case "l1_ratios":
            return [[0.5]]
        case "weights":
            return [[1, 3], [0.0, 0.5]]
    return []


def list_candidates(rng, estimator_class, name, dataset, depth=0):
    """Return values other than the default that the constraint on the parameter `name` accepts."""
    constraint = estimator_class._parameter_constraints[name]
    default = getattr(estimator_class(), name)
    options = re.findall(r"'([^']+)'", constraint.description)
    scalars = [value for value in SCALARS if depth == 0 or name != "n_estimators" or value in (1, 2, 3)]
    if name in ("offset_column", "exposure_column"):  # any other column may have missing values
        scalars = []
    values = [*options, *scalars, *draw_structured_values(rng, estimator_class, name, dataset, depth)]
    return [value for value in values if constraint.accepts(value) and repr(value) != repr(default)]


def list_parameter_names(estimator_class):
    return [name for name in estimator_class().get_params() if (estimator_class, name) not in FIXED_PARAMETERS]


def draw_parameters(rng, estimator_class, dataset, required_names=(), depth=0):
    """Return values for `required_names` and for a random subset of the other parameters of `estimator_class`."""
    required_names = {*required_names, "estimators"}  # the default members of a blend are large
    parameters = {}
    for name in list_parameter_names(estimator_class):
        probability = {"n_estimators": 1, "random_state": 1, "estimator": 0.7, "derived_features": 0.4}.get(name, 0.2)
        if name in required_names or rng.random() < probability:
            candidates = list_candidates(rng, estimator_class, name, dataset, depth)
            if candidates:
                parameters[name] = choose_item(rng, candidates)
    if isinstance(parameters.get("alpha"), list):
        parameters["loss"] = "quantile"
    if "exposure_column" in parameters and "loss" in list_parameter_names(estimator_class):
        parameters["loss"] = choose_item(rng, ["poisson", "gamma", "tweedie"])
    elif "exposure_column" in parameters and estimator_class is hedgerow.TweedieRegressor:
        parameters["link"] = "log"
    if "exposure_column" in parameters and "offset_column" in parameters:
        parameters["offset_column"] = list(getattr(dataset.X, "columns", NUMERIC_COLUMNS)).index("count")
        parameters["categorical_features"] = None
    return parameters


def fit_to_dataset(model, dataset):
    is_ranker = isinstance(model, hedgerow.GradientBoostingRanker)
    arguments = {"groups": np.arange(len(dataset.y)) // 4} if is_ranker else {}
    model.fit(dataset.X, dataset.y, sample_weight=dataset.sample_weight, **arguments)


def fit_random_model(rng, estimator_class, required_names):
    """Return a fitted `estimator_class` and its dataset. No parameter in `required_names` has its default in the fit.

    A combination of parameters and data that the estimator rejects is drawn again. Some models get new parameters after
    the fit, and a model with `warm_start` is then fitted a second time.
    """
    last_error = None
    for attempt in range(MAX_ATTEMPTS):
        if attempt % ATTEMPTS_PER_DATASET == 0:
            dataset = draw_dataset(rng, estimator_class)
        model = estimator_class(**draw_parameters(rng, estimator_class, dataset, required_names))
        try:
            fit_to_dataset(model, dataset)
            if rng.random() < 0.3:
                model.set_params(**draw_parameters(rng, estimator_class, dataset))
                if getattr(model, "warm_start", False):
                    fit_to_dataset(model, dataset)
            getattr(model, "predict_proba", model.predict)(dataset.X_test)
            predictions = model.predict(dataset.X_test)
        except ValueError as error:
            last_error = error
        else:
            # Many draws regularize a model down to a constant, so only a few of those are kept.
            if (predictions != predictions[0]).any() or rng.random() < 0.05:
                return model, dataset
    raise AssertionError(f"No draw of {required_names} for {estimator_class.__name__} was valid.") from last_error
