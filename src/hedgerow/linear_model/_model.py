"""The fitted linear model, whose raw predictions are linear in the terms of its encoder."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from hedgerow._jit.typing import Array, Floats
from hedgerow._loss.links import IDENTITY, LinkFunction
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.schema import Schema
from hedgerow._table.tables import MatrixTable, SparseTable, Table
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.linear_model._direct_prediction import predict_from_columns, predict_from_csr
from hedgerow.linear_model._encoder import DesignEncoder
from hedgerow.linear_model._singular_values import LazySingularValues

_MAX_COLUMNWISE_OUTPUT_COUNT = 8  # with more outputs, a matrix product repays building the design matrix
_MIN_KERNEL_VALUE_COUNT = 2**19  # from this size on, threads and faster short rows repay a design matrix's overhead
_CSR_CLASSES = (sparse.csr_array, sparse.csr_matrix)


@dataclass(frozen=True, eq=False, kw_only=True)
class PenaltySearchResults:
    """The cross-validation loss at each of the `values` of the parameter `parameter_name`."""

    parameter_name: str  # "alpha" or "C"
    values: Floats
    validation_loss: Floats
    standard_error: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearDiagnostics:
    """What the fit of a logistic, linear or generalized linear regression reports. Predictions depend on none of it.

    There is one solve for each target, label or one-vs-rest class, but only one for a multinomial model.
    """

    penalty_value: Floats  # the alpha or C that was used: a 0-d array, or an entry for each target
    is_unpenalized: bool  # whether the fit had neither a penalty nor a constraint
    step_counts: Array  # for each solve
    loss_histories: list[Floats]  # for each solve, the objective divided by the total weight after each step
    search_results: PenaltySearchResults | None = None  # if cross-validation chose the penalty
    solver_name: str | None = None  # LogisticRegression, Ridge and the generalized linear models
    separating_terms: list[str] | None = None  # LogisticRegression and the generalized linear models
    rank: int | None = None  # LinearRegression, after a direct solve on dense columns
    singular_values: Floats | LazySingularValues | None = None  # likewise; read them with `np.asarray`
    duality_gaps: Floats | None = None  # Lasso and ElasticNet, for each solve


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearModel[Diagnostics = Any]:
    """The model of a logistic, linear or generalized linear regression, or of a linear SVM."""

    encoder: DesignEncoder
    classes: list[Array]  # one array, or none in regression
    weights: Floats  # (n_outputs, n_terms + 1): the coefficients in the original units, then the intercept
    # How logistic regression turns raw predictions into probabilities: "binary", "multinomial", "ovr" or "labels".
    probability_form: str | None = None
    link: LinkFunction = IDENTITY  # in regression, from the prediction to the raw prediction; otherwise unused
    power: float = 0.0  # in regression, the variance of y is proportional to this power of its mean
    has_1d_target: bool | None = None  # in linear regression, whether y was one-dimensional
    has_sparse_coef: bool = False  # whether `sparsify` was called
    diagnostics: Diagnostics | None = None  # None if the coefficients were assigned

    @classmethod
    def from_coefficients(cls, coefficients: Floats, is_classifier: bool) -> LinearModel[Diagnostics]:
        """Return a model of numeric columns with `coefficients` and a zero intercept. Classes are numbered from 0."""
        if coefficients.ndim not in (1, 2) or not coefficients.size:
            raise ValueError(f"coef_ must be a non-empty 1D or 2D array, but its shape is {coefficients.shape}.")
        coefficients = np.atleast_2d(coefficients)
        n_outputs, n_columns = coefficients.shape
        return cls(
            encoder=DesignEncoder(Schema(n_columns), np.zeros(n_columns), np.zeros(0, np.int64), np.zeros(n_columns)),
            classes=[np.arange(max(2, n_outputs))] if is_classifier else [],
            weights=np.column_stack([coefficients, np.zeros(n_outputs)]),
        )

    @property
    def schema(self) -> Schema:
        return self.encoder.schema

    def get_diagnostics(self) -> Diagnostics:
        """Return the diagnostics of the fit. Raise AttributeError if there was no fit, so that `hasattr` is False."""
        if self.diagnostics is None:
            raise AttributeError("This attribute is available only after fit, but this model's coef_ was assigned.")
        return self.diagnostics

    def try_predict_csr(self, X: Any, n_jobs: int | None) -> Floats | None:
        """Return the raw predictions for the user's `X` if it is a CSR matrix that needs no encoding, or else None.

        Validating such a matrix in separate passes takes longer than its product with one output's weights.
        """
        if type(X) not in _CSR_CLASSES or len(self.weights) != 1:
            return None
        if X.shape[1:] != self.encoder.identity_row_shape or X.data.dtype != np.float64:
            return None
        return predict_from_csr(X, self.weights, n_jobs)

    def predict_raw(self, table: Table, n_jobs: int | None) -> Floats:
        """Return the raw predictions for `table`, as (n_rows, n_outputs). They include its offsets."""
        offsets = self.schema.compute_offsets(table)
        if offsets is not None:
            return self._predict_encoded(table, n_jobs) + offsets[:, None]
        if not (isinstance(table, MatrixTable | SparseTable) and table.is_complete):
            return self._predict_encoded(table, n_jobs)
        # The table's columns are the terms, apart from missing indicators, which are all zero.
        matrix = table.matrix
        is_single_output = len(self.weights) == 1
        if is_single_output and isinstance(table, SparseTable):
            product = predict_from_csr(matrix, self.weights, n_jobs)
            if product is not None:
                return product
        elif is_single_output and matrix.flags.c_contiguous and _prefers_kernel(matrix):
            return compute_raw_predictions(self.encoder.transform(table), self.weights, n_jobs)
        if matrix.dtype != np.float64:
            return self._predict_encoded(table, n_jobs)
        raw_prediction = matrix @ self.weights[:, : matrix.shape[1]].T  # BLAS reads C or F order in place
        raw_prediction += self.weights[:, -1]
        return raw_prediction

    def _predict_encoded(self, table: Table, n_jobs: int | None) -> Floats:
        """Return the raw predictions for `table`, which may have levels and missing values, without its offsets."""
        if isinstance(table, SparseTable) or len(self.weights) > _MAX_COLUMNWISE_OUTPUT_COUNT:
            return compute_raw_predictions(self.encoder.transform(table), self.weights, n_jobs)
        return predict_from_columns(self.encoder, table, self.weights, n_jobs)


def _prefers_kernel(matrix: Array) -> bool:
    """Return whether a design matrix's kernel multiplies the dense `matrix` by a vector faster than NumPy does."""
    return matrix.dtype == np.float32 or matrix.size >= _MIN_KERNEL_VALUE_COUNT


def compute_raw_predictions(matrix: DesignMatrix, weights: Floats, n_jobs: int | None) -> Floats:
    """Return the raw predictions for the uncentered `matrix`. `weights` has the layout of `LinearModel.weights`."""
    coefficients = weights.take(matrix.terms, axis=1)
    intercepts = weights[:, -1]
    if len(weights) == 1:
        matrix = replace(matrix, intercept_scaling=1.0, pool=ThreadPool(n_jobs, matrix.matvec_work))
        return matrix.matvec(np.concatenate([coefficients[0], intercepts]))[:, None]
    raw_prediction = matrix.dense @ coefficients[:, : matrix.n_dense_columns].T + intercepts
    if matrix.sparse is None:
        return raw_prediction
    return raw_prediction + matrix.sparse @ coefficients[:, matrix.n_dense_columns :].T
