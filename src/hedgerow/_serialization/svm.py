"""Converts kernel SVMs to JSON-compatible data and back. The keys are part of the file format."""

import numpy as np
from scipy import sparse

from hedgerow._jit.typing import Array
from hedgerow._serialization.linear_models import (
    read_encoder,
    read_svm_diagnostics,
    write_encoder,
    write_svm_diagnostics,
)
from hedgerow._serialization.validation import (
    JsonDict,
    check_array,
    check_finite_array,
    check_int,
    check_ragged_array,
    require,
    require_known,
)
from hedgerow._table.schema import Schema
from hedgerow.linear_model._design_matrix import DesignMatrix
from hedgerow.svm._kernel_functions import KERNEL_FUNCTIONS
from hedgerow.svm._kernels import KernelParams
from hedgerow.svm._model import KernelModel


def write_kernel_model(model: KernelModel) -> JsonDict:
    """Return the fields of `model`, except its schema and classes."""
    return {
        "support": model.support,
        "n_support": model.n_support,
        "coefficients": model.coefficients,
        "intercepts": model.intercepts,
        "weights": model.weights,
        "sigmoids": model.sigmoids,
        "facts": {
            **write_svm_diagnostics(model.diagnostics),
            "was_sparse": model.is_input_sparse,
            "is_standardized": model.is_standardized,
            "shape": model.input_shape,
            "class_weights": model.class_weights,
        },
        "function": model.kernel_callable,  # the archive writer rejects anything but None
        "design": write_encoder(model.encoder),
        "formula": _write_kernel_params(model.kernel_params),
        "vectors": None if model.vectors is None else _write_vectors(model.vectors),
    }


def read_kernel_model(data: JsonDict, schema: Schema, classes: list[Array]) -> KernelModel:
    """Validate `data`, which `write_kernel_model` returned, and return the model with this `schema` and `classes`."""
    encoder = read_encoder(data["design"], schema)
    kernel_params = _read_kernel_params(data["formula"], encoder.n_terms)
    n_classes = len(classes[0]) if classes else 1
    require(n_classes > 1 or not classes, "the number of classes")
    n_svms = max(1, n_classes * (n_classes - 1) // 2)

    support = check_array(data["support"], np.int32, "a support vector's index")
    require(support >= 0, "a support vector's index")
    n_support = check_array(data["n_support"], np.int32, "the number of support vectors")
    require(len(n_support) == n_classes, "the number of support vectors")
    require((n_support >= 0).all() and n_support.sum() == len(support), "the number of support vectors")
    vectors = None
    if kernel_params.name == "precomputed":
        require(support < schema.n_columns, "a support vector's index")
    else:
        vectors = _read_vectors(data["vectors"], len(support), encoder.n_terms)

    weights = None
    if kernel_params.name == "linear":
        weights = check_finite_array(data["weights"], (n_svms, encoder.n_terms + 1), "a coefficient")
    coefficient_shape = (max(1, n_classes - 1), len(support))
    n_sigmoids = n_svms if len(data["sigmoids"]) else 0
    metadata = data["facts"]
    return KernelModel(
        encoder=encoder,
        classes=classes,
        kernel_params=kernel_params,
        support=support,
        n_support=n_support,
        vectors=vectors,
        coefficients=check_finite_array(data["coefficients"], coefficient_shape, "a dual coefficient"),
        intercepts=check_finite_array(data["intercepts"], (n_svms,), "an intercept"),
        weights=weights,
        sigmoids=check_finite_array(data["sigmoids"], (n_sigmoids, 2), "a calibration sigmoid"),
        diagnostics=read_svm_diagnostics(metadata),
        is_input_sparse=metadata["was_sparse"],
        is_standardized=metadata["is_standardized"],
        input_shape=metadata["shape"],
        class_weights=metadata["class_weights"],
    )


def _write_kernel_params(params: KernelParams) -> JsonDict:
    return {
        "name": params.name,
        "gamma": params.gamma,
        "degree": params.degree,
        "coef0": params.coef0,
        "centre": params.center,
        "scale": params.scale,
    }


def _read_kernel_params(data: JsonDict, n_terms: int) -> KernelParams:
    """Validate `data` as the parameters of a kernel on `n_terms` terms, and return them."""
    require_known(data["name"], [*KERNEL_FUNCTIONS, "precomputed"], "kernel")
    require(type(data["gamma"]) is float and data["gamma"] >= 0, "the kernel's gamma")
    require(type(data["coef0"]) is float, "the kernel's coef0")
    scale = check_finite_array(data["scale"], (n_terms,), "a column's scale")
    require(scale > 0, "a column's scale")
    return KernelParams(
        name=data["name"],
        gamma=data["gamma"],
        degree=check_int(data["degree"], 0, 2**31, "the kernel's degree"),
        coef0=data["coef0"],
        center=check_finite_array(data["centre"], (n_terms,), "a column's center"),
        scale=scale,
    )


def _write_vectors(vectors: DesignMatrix) -> JsonDict:
    view = vectors.view
    return {
        "dense": vectors.dense,
        "terms": vectors.terms.astype(np.int64),
        "starts": view.indptr,
        "columns": view.indices,
        "values": view.data,
    }


def _read_vectors(data: JsonDict, n_vectors: int, n_terms: int) -> DesignMatrix:
    """Validate `data` as a matrix of `n_vectors` support vectors with `n_terms` terms, and return it."""
    subject = "a support vector"
    dtype = np.float32 if data["dense"].dtype == np.float32 else np.float64
    dense = check_array(data["dense"], dtype, subject, 2)
    require(len(dense) == n_vectors and np.isfinite(dense).all(), subject)
    terms = check_array(data["terms"], np.int64, subject)
    require(np.array_equal(np.sort(terms), np.arange(n_terms)), subject)
    sparse_block = None
    n_sparse_columns = n_terms - dense.shape[1]
    if n_sparse_columns:
        starts, columns = check_ragged_array(data["starts"], data["columns"], subject)
        require(len(starts) == n_vectors + 1, subject)
        require((columns >= 0) & (columns < n_sparse_columns), subject)
        values = check_finite_array(data["values"], columns.shape, subject)
        sparse_block = sparse.csr_array((values, columns, starts), (n_vectors, n_sparse_columns))
    return DesignMatrix(dense=dense, sparse=sparse_block, terms=terms)
