"""The `RidgeClassifier` estimator."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import Tags

from hedgerow._base.estimator import warn_if_column_vector
from hedgerow._jit.typing import Array
from hedgerow._utils.param_validation import CLASS_WEIGHT, require_number
from hedgerow.linear_model._base import BaseLinearClassifier
from hedgerow.linear_model._cv_base import require_numbers, select_constraints
from hedgerow.linear_model._logistic import _recode_multilabel_targets
from hedgerow.linear_model._model import LinearDiagnostics
from hedgerow.linear_model._regression import Ridge

_RIDGE_CONSTRAINTS = select_constraints(Ridge, "copy_X", "max_iter", "tol", "solver", "positive", "random_state") | {
    "alpha": require_number("[0, inf)") | require_numbers("[0, inf)")
}


class RidgeClassifier(BaseLinearClassifier[LinearDiagnostics]):
    """`Ridge` fitted to +1 for the rows of a class and -1 for the others. It gives no probabilities.

    Two classes have one output, and more have one each. If y is a multilabel indicator matrix, each label has one.

    Parameters
    ----------
    alpha : float or list of floats
        The strength of the penalty. A list has one for each output.
    class_weight : dict or "balanced", optional
        As in `DecisionTreeClassifier`.

    The other parameters are those of `Ridge`.

    Attributes
    ----------
    coef_, intercept_, classes_, n_iter_, solver_
        As in scikit-learn.
    """

    _parameter_constraints = _RIDGE_CONSTRAINTS | {"class_weight": CLASS_WEIGHT}

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        class_weight: Any = None,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        standardize: bool = False,
        categorical_features: Any = None,
        derived_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. The arguments are those of `DecisionTreeClassifier.fit`. Weights count as repeated rows."""
        self._check_parameters()
        dataset = self._read_dataset(X, y.toarray() if sparse.issparse(y) else y, sample_weight)
        is_multilabel = dataset.output_count > 1
        if is_multilabel:
            classes = np.arange(dataset.output_count)
            indicators = _recode_multilabel_targets(dataset).targets
        else:
            warn_if_column_vector(y)
            [classes] = dataset.classes
            output_classes = np.array([1]) if len(classes) == 2 else np.arange(len(classes))
            indicators = dataset.y == output_classes[:, None]
        if len(classes) < 2:
            raise ValueError(f"RidgeClassifier needs at least 2 classes, but y has only one class: {classes[0]}.")
        ridge = Ridge(**{name: getattr(self, name) for name in _RIDGE_CONSTRAINTS})
        model = ridge._make_learner().fit(replace(dataset, classes=[], targets=2.0 * indicators - 1))
        self._fitted = replace(model, classes=[classes], probability_form="indicators" if is_multilabel else None)
        return self

    def predict(self, X: Any) -> Array:
        """Return each row's class of the highest raw prediction or, after a multilabel fit, 0 or 1 for each label."""
        if self._model.probability_form == "indicators":
            return (self._predict_raw(X) > 0).astype(np.int64)
        return super().predict(X)

    def _squeeze_outputs(self, per_output: Any) -> Any:
        return per_output[0] if len(per_output) == 1 else per_output

    solver_ = Ridge.solver_
    n_iter_ = Ridge.n_iter_
