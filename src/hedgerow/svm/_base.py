"""The base class of `SVC` and `SVR`: input validation and the fitted attributes."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import Tags

from hedgerow._features.stage import DERIVED_FEATURES
from hedgerow._jit.typing import Array, Floats
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.containers import NotDenseError
from hedgerow._table.dataset import Dataset
from hedgerow._table.schema import Schema
from hedgerow._table.tables import SparseTable
from hedgerow._utils.param_validation import (
    BOOLEAN,
    CALLABLE,
    COLUMNS,
    N_JOBS,
    VERBOSE,
    require_integer,
    require_number,
    require_one_of,
)
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.svm._diagnostics import DiagnosticsMixin, SvmDiagnostics
from hedgerow.svm._kernel_functions import KERNEL_FUNCTIONS
from hedgerow.svm._kernel_learner import PRECOMPUTED_FORMAT_MESSAGE, fit_kernel_svm
from hedgerow.svm._kernels import KernelCallable
from hedgerow.svm._model import KernelModel
from hedgerow.svm._params import KernelSvmParams
from hedgerow.svm._validation import check_svm_dataset

KERNEL_SVM_CONSTRAINTS = {
    "C": require_number("(0, inf]"),
    "kernel": require_one_of(*KERNEL_FUNCTIONS, "precomputed") | CALLABLE,
    "degree": require_integer(0),
    "gamma": require_one_of("scale", "auto") | require_number("[0, inf)"),
    "coef0": require_number("(-inf, inf)"),
    "shrinking": BOOLEAN,
    "tol": require_number("(0, inf)"),
    "cache_size": require_number("(0, inf)"),
    "verbose": VERBOSE,
    "max_iter": require_integer(-1),
    "standardize": require_one_of("auto") | BOOLEAN,
    "categorical_features": COLUMNS,
    "derived_features": DERIVED_FEATURES,
    "n_jobs": N_JOBS,
}


class BaseKernelSvm(DiagnosticsMixin[KernelModel]):
    """An estimator whose fitted model is a `KernelModel`."""

    _model_class = KernelModel

    C: float
    kernel: str | KernelCallable
    degree: int
    gamma: float | str
    coef0: float
    shrinking: bool
    tol: float
    cache_size: float
    verbose: bool
    max_iter: int
    standardize: bool | str
    n_jobs: int | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        is_precomputed = isinstance(self.kernel, str) and self.kernel == "precomputed"
        tags.input_tags.pairwise = is_precomputed
        tags.input_tags.sparse = not is_precomputed
        tags.input_tags.allow_nan = not is_precomputed
        return tags

    def _check_targets(self, dataset: Dataset) -> None:
        """Raise a ValueError if this estimator cannot be fitted to the targets of `dataset`."""
        raise NotImplementedError

    def _draw_calibration_seed(self) -> int | None:
        """Return the seed of the folds for Platt scaling, or None if the model is not to be calibrated."""
        return None

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any = None, time: Any = None) -> Self:
        """Validate the arguments of `fit`, call the learner and store its model."""
        self._check_parameters()
        kernel = self.kernel
        object_kernel = None
        if callable(kernel) and _is_object_sequence(X):
            object_kernel = partial(_evaluate_object_kernel, kernel, training_objects=copy.copy(X))
            kernel = "precomputed"
        if isinstance(kernel, str) and kernel == "precomputed":
            check_index_alignment(X, y=y, sample_weight=sample_weight, groups=groups, time=time)  # X loses its index
            X = _drop_column_names(X if object_kernel is None else object_kernel(X))
        dataset = self._read_dataset(X, y, sample_weight, groups, time)
        check_svm_dataset(self, dataset, y, self.C)
        self._check_targets(dataset)

        model = fit_kernel_svm(dataset, self._make_learner_params(kernel), type(self).__name__)
        self._fitted = model if object_kernel is None else replace(model, kernel_callable=object_kernel)
        return self

    def _make_learner_params(self, kernel: str | KernelCallable) -> KernelSvmParams:
        """Return this estimator's parameters, with `kernel` in place of its own."""
        return KernelSvmParams(
            kernel_name=kernel if isinstance(kernel, str) else "callable",
            kernel_callable=None if isinstance(kernel, str) else kernel,
            C=self.C,
            degree=self.degree,
            gamma=self.gamma,
            coef0=self.coef0,
            shrinking=self.shrinking,
            tol=self.tol,
            cache_size=self.cache_size,
            max_iter=self.max_iter,
            standardize=self.standardize,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
            epsilon=getattr(self, "epsilon", 0.0),
            calibration_seed=self._draw_calibration_seed(),
        )

    def _make_design_matrix(self, X: Any) -> DesignMatrix:
        """Validate `X` for prediction, and encode it as the training set was."""
        model = self._model
        if model.vectors is not None:
            return model.encoder.transform(self._encode_features(X))
        if model.kernel_callable is not None:
            X = model.kernel_callable(X)
        schema, table = Schema.infer(_drop_column_names(X))
        if schema.column_specs or isinstance(table, SparseTable) or np.isnan(table.read_rows(0, table.shape[0])).any():
            raise NotDenseError(PRECOMPUTED_FORMAT_MESSAGE)
        if schema.n_columns != model.schema.n_columns:
            raise ValueError(
                f"X has {schema.n_columns} features, but {type(self).__name__} is expecting {model.schema.n_columns} "
                "features as input. A precomputed kernel needs a column for each training row."
            )
        return model.encoder.transform(table)

    def _predict_decision_values(self, X: Any) -> Floats:
        decision_values = self._model.predict_raw(self._make_design_matrix(X), self.n_jobs)
        is_finite = np.isfinite(decision_values)
        if not is_finite.all():
            raise ValueError(f"The kernel overflows on row {is_finite.all(axis=1).argmin()} of X.")
        return decision_values

    def _get_diagnostics(self) -> SvmDiagnostics:
        return self._model.diagnostics

    def _match_input_format(self, values: Floats) -> Floats | sparse.csr_matrix:
        """Return `values` as a sparse matrix if the training X was one, as scikit-learn does."""
        return sparse.csr_matrix(values) if self._model.is_input_sparse else values

    @property
    def term_names_(self) -> Array:
        """The name of each column of ``coef_`` and ``support_vectors_``, such as ``island=Dream``."""
        return self._model.encoder.term_names.copy()

    @property
    def support_(self) -> Array:
        return self._model.support.copy()

    @property
    def support_vectors_(self) -> Floats | sparse.csr_matrix:
        """The support vectors in the original units, with a column for each of ``term_names_``."""
        model = self._model
        return np.empty((0, 0)) if model.vectors is None else model.vectors.to_array(model.is_input_sparse)

    @property
    def n_support_(self) -> Array:
        return self._model.n_support.copy()

    @property
    def dual_coef_(self) -> Floats | sparse.csr_matrix:
        return self._match_input_format(self._model.coefficients.copy())

    @property
    def intercept_(self) -> Floats:
        return self._model.intercepts.copy()

    @property
    def coef_(self) -> Floats | sparse.csr_matrix:
        weights = self._model.weights
        if weights is None:
            raise AttributeError("coef_ is only available when using a linear kernel")
        coefficients = self._match_input_format(weights[:, :-1].copy())
        values = coefficients if isinstance(coefficients, np.ndarray) else coefficients.data
        values.flags.writeable = False  # a write to this copy would not change the model
        return coefficients

    @property
    def gamma_(self) -> float:
        """The numeric value of `gamma` that was used."""
        return self._model.kernel_params.gamma

    _gamma = gamma_  # scikit-learn's name, which third-party code reads

    @property
    def scale_(self) -> Floats | None:
        """The divisor of each term before the kernel is applied, or None if the terms were not standardized."""
        model = self._model
        return model.kernel_params.scale.copy() if model.is_standardized else None

    @property
    def fit_status_(self) -> int:
        return int(not self._model.diagnostics.is_converged.all())

    @property
    def shape_fit_(self) -> tuple[int, int]:
        return self._model.input_shape


def _is_object_sequence(X: Any) -> bool:
    """Return whether `X` is a flat sequence, for example of strings or graphs, that only a kernel callable can read."""
    if hasattr(X, "shape"):
        return len(X.shape) == 1
    return isinstance(X, list | tuple) and np.asarray(X, object).ndim == 1


def _evaluate_object_kernel(kernel_callable: KernelCallable, objects: Any, training_objects: Any) -> Any:
    """Return the dense kernel matrix between `objects` and `training_objects`."""
    block = kernel_callable(objects, training_objects)
    return block.toarray() if sparse.issparse(block) else block


def _drop_column_names(X: Any) -> Any:
    """Return a data frame `X` as an array. A precomputed kernel's columns match the training rows by position."""
    return X.to_numpy() if hasattr(X, "columns") and hasattr(X, "to_numpy") else X
