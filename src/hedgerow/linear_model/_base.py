"""The base classes of the estimators whose fitted model is a `LinearModel`."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, is_classifier

from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Array, Floats
from hedgerow.linear_model._model import LinearModel


class BaseLinearModel[Diagnostics = Any](Estimator[LinearModel[Diagnostics]]):
    """As in scikit-learn, assigning to ``coef_`` or ``intercept_`` changes the predictions, even with no fit."""

    _model_class = LinearModel
    n_jobs: int | None

    @property
    def term_names_(self) -> Array:
        """The name of each column of ``coef_``, such as ``education=Masters``."""
        return self._model.encoder.term_names.copy()

    @property
    def coef_(self) -> Any:
        """The coefficient of each term, in the units of X."""
        coefficients = self._squeeze_outputs(self._model.weights[:, :-1])
        return sparse.csr_matrix(coefficients) if self._model.has_sparse_coef else coefficients

    @coef_.setter
    def coef_(self, coefficients: Any) -> None:
        values = np.asarray(coefficients.toarray() if sparse.issparse(coefficients) else coefficients, np.float64)
        if self._fitted is not None:
            self._assign_weights(slice(-1), values)
            return
        self._fitted = self._make_model_from_coefficients(values)
        for name, value in self.__dict__.pop("_deferred_assignments", {}).items():
            setattr(self, name, value)

    @property
    def intercept_(self) -> Any:
        """The intercept of each output."""
        return self._squeeze_intercepts(self._model.weights[:, -1])

    @intercept_.setter
    def intercept_(self, intercepts: Any) -> None:
        if self._fitted is None:
            self._defer_assignment("intercept_", intercepts)
        else:
            self._assign_weights(-1, intercepts)

    def _predict_raw(self, X: Any) -> Floats:
        """Return the raw predictions for `X`, as (n_rows, n_outputs)."""
        model = self._model
        raw_prediction = model.try_predict_csr(X, self.n_jobs)
        return model.predict_raw(self._encode_features(X), self.n_jobs) if raw_prediction is None else raw_prediction

    def _squeeze_outputs(self, per_output: Any) -> Any:
        """Return `per_output` without its first axis, which is over the outputs, wherever scikit-learn omits that."""
        return per_output

    def _squeeze_intercepts(self, intercepts: Floats) -> Any:
        """Return `intercepts` as a scalar wherever scikit-learn does."""
        return intercepts

    def _make_model_from_coefficients(self, coefficients: Floats) -> LinearModel[Diagnostics]:
        """Return the model that results from assigning `coefficients` to ``coef_`` before any fit."""
        return LinearModel.from_coefficients(coefficients, is_classifier(self))

    def _defer_assignment(self, name: str, value: Any) -> None:
        """Assign `value` to the attribute `name` once ``coef_`` is assigned, which determines the model's shape."""
        self.__dict__.setdefault("_deferred_assignments", {})[name] = value

    def _assign_weights(self, columns: int | slice, values: Any) -> None:
        """Replace the model with a copy that has `values` in `columns` of its weights."""
        weights = self._model.weights.copy()
        weights[:, columns] = values
        self._fitted = replace(self._model, weights=weights)


class BaseLinearClassifier[Diagnostics = Any](ClassifierMixin, BaseLinearModel[Diagnostics]):
    """A classifier with one raw prediction for each class, or a single one for two classes."""

    @property
    def classes_(self) -> Array:
        """The class labels."""
        return self._model.classes[0]

    @classes_.setter
    def classes_(self, labels: Any) -> None:
        if self._fitted is None:
            self._defer_assignment("classes_", labels)
        elif np.shape(labels) == self.classes_.shape:
            self._fitted = replace(self._model, classes=[np.array(labels)])
        else:
            raise ValueError(f"coef_ is for {len(self.classes_)} classes, but classes_ has shape {np.shape(labels)}.")

    def decision_function(self, X: Any) -> Floats:
        """Return each row's raw prediction for each class. For two classes there is one, positive for the second."""
        raw_prediction = self._predict_raw(X)
        return raw_prediction[:, 0] if raw_prediction.shape[1] == 1 else raw_prediction

    def predict(self, X: Any) -> Array:
        """Return the class with the highest raw prediction for each row of `X`."""
        raw_prediction = self.decision_function(X)
        if raw_prediction.ndim == 1:
            return self.classes_[(raw_prediction > 0).astype(np.intp)]
        return self.classes_[raw_prediction.argmax(axis=1)]

    def sparsify(self) -> Self:
        """Make ``coef_`` a sparse matrix."""
        self._fitted = replace(self._model, has_sparse_coef=True)
        return self

    def densify(self) -> Self:
        """Make ``coef_`` a dense array."""
        self._fitted = replace(self._model, has_sparse_coef=False)
        return self
