"""Centers and scales a design matrix for a solver, and converts its weights back to the original units."""

from dataclasses import dataclass, replace

import numpy as np

from hedgerow._jit.typing import Floats
from hedgerow.linear_model._conditioning import condition_matrix
from hedgerow.linear_model._design_matrix import DesignMatrix, estimate_gram_row_work
from hedgerow.linear_model._encoder import DesignEncoder
from hedgerow.linear_model._sparse_blocks import split_dense_block

_MAX_SPARSE_DENSITY = 0.25  # a dense column with more nonzeros than this fraction is faster where it is
_MIN_SPARSIFIED_COLUMN_COUNT = 16
_MIN_SPARSIFIED_ROW_COUNT = 2000
_SAMPLE_ROW_COUNT = 200


@dataclass(frozen=True)
class Preprocessor:
    """The centered and scaled matrix that a solver works on, and the conversion of weights to and from its units."""

    encoder: DesignEncoder
    matrix: DesignMatrix
    center: Floats  # for each term
    scale: Floats  # for each term

    @classmethod
    def from_matrix(
        cls,
        encoder: DesignEncoder,
        matrix: DesignMatrix,
        row_weights: Floats,
        intercept_scaling: float,
        has_free_intercept: bool,
        standardize: bool,
        is_penalized: bool = False,
    ) -> Preprocessor:
        """Prepare `matrix` for a solver, with an intercept column of `intercept_scaling`, which is 0 for no intercept.

        A free intercept absorbs any shift of the columns, so they are then centered, which improves precision. Without
        a penalty the units do not matter either, so a column that is too small to square is then rescaled.
        """
        conditioned = condition_matrix(encoder, matrix, row_weights)
        matrix = conditioned.matrix
        is_shift_invariant = bool(intercept_scaling) and has_free_intercept
        if is_shift_invariant and encoder.n_terms and not (matrix.n_dense_columns or encoder.categorical_columns):
            matrix = _densify_offset_columns(matrix)
        dense_terms = matrix.terms[: matrix.n_dense_columns]
        if standardize:
            _, _, center, scale = replace(conditioned, matrix=matrix).compute_standardization(row_weights)
            is_centered = np.isin(np.arange(encoder.n_terms), dense_terms) & bool(intercept_scaling)
            center = center * is_centered
            matrix = matrix.standardize(center, scale)
        else:
            center = np.zeros(encoder.n_terms)
            scale = np.ones(encoder.n_terms)
            if is_penalized:
                conditioned.check_squares_are_representable()
            elif np.count_nonzero(conditioned.units != 1):
                scale = conditioned.units
                matrix = matrix.standardize(center, scale)
            if is_shift_invariant:
                center[dense_terms] = conditioned.means[dense_terms]
        # A standardized matrix is already centered.
        dense_center = np.zeros(0) if standardize else (center / scale)[dense_terms]
        return cls(encoder, replace(matrix, center=dense_center, intercept_scaling=intercept_scaling), center, scale)

    def sparsify_columns(self) -> Preprocessor:
        """Return the same problem with its dense columns of mostly zeros in a sparse block, if that saves time.

        One-hot encoded arrays have such columns. Moving them repays a pass only if a solver forms several Hessians.
        They are no longer centered, which costs little precision, as their means are below their standard deviations.
        """
        matrix = self.matrix
        is_eligible = matrix.sparse is None and matrix.communicator.is_local and isinstance(matrix.dense, np.ndarray)
        width = matrix.n_dense_columns
        if not is_eligible or len(matrix) < _MIN_SPARSIFIED_ROW_COUNT or width < _MIN_SPARSIFIED_COLUMN_COUNT:
            return self
        densities = (matrix.dense[:: len(matrix) // _SAMPLE_ROW_COUNT] != 0).mean(axis=0)
        is_moved = densities <= _MAX_SPARSE_DENSITY
        is_moved[densities.argmax()] = False  # the solvers are tuned differently for a matrix with no dense column
        moved_count = int(np.count_nonzero(is_moved))
        new_work = estimate_gram_row_work(width - moved_count, float(densities[is_moved].sum()))
        if moved_count < _MIN_SPARSIFIED_COLUMN_COUNT or new_work > estimate_gram_row_work(width, 0.0) / 2:
            return self
        dense_columns = np.flatnonzero(~is_moved)
        sparse_columns = np.flatnonzero(is_moved)
        dense, block = split_dense_block(matrix.dense, dense_columns, sparse_columns, matrix.pool)
        center = self.center.copy()
        center[matrix.terms[sparse_columns]] -= (matrix.dense_center * self.scale[matrix.terms])[sparse_columns]
        terms = matrix.terms[np.append(dense_columns, sparse_columns)]
        matrix = replace(matrix, dense=dense, sparse=block, terms=terms, center=matrix.dense_center[dense_columns])
        return replace(self, matrix=matrix, center=center)

    def to_original_units(self, solver_weights: Floats) -> Floats:
        """Convert `solver_weights`, which has a row for each output, to the layout and units of `LinearModel`."""
        weights = np.zeros((len(solver_weights), len(self.scale) + 1))
        coefficients = weights[:, :-1]
        coefficients[:, self.matrix.terms] = solver_weights[:, :-1]
        if np.count_nonzero(self.scale != 1):
            with np.errstate(over="ignore"):
                coefficients /= self.scale
        is_infinite = np.isinf(coefficients)
        if np.count_nonzero(is_infinite):
            title = self.encoder.describe_term(int(is_infinite.any(axis=0).argmax()))
            raise ValueError(f"{title} has values so small that its coefficient overflows. Rescale it.")
        weights[:, -1] = solver_weights[:, -1] * self.matrix.intercept_scaling - coefficients @ self.center
        return weights

    def to_solver_units(self, weights: Floats) -> Floats:
        """Convert the `weights` of a `LinearModel` to the solver's layout and units."""
        coefficients = weights[:, :-1]
        intercept_weights = (weights[:, -1] + coefficients @ self.center) / (self.matrix.intercept_scaling or np.inf)
        return np.column_stack([(coefficients * self.scale)[:, self.matrix.terms], intercept_weights])


def _densify_offset_columns(matrix: DesignMatrix) -> DesignMatrix:
    """Move the columns of the sparse `matrix` that have a large offset to the dense block, where they can be centered.

    Such a column, a timestamp for example, has almost no zeros.
    """
    block = matrix.sparse
    # Such a column is absent from at most 1% of the rows, so it is in half of any 2% of them.
    sample_row_count = len(matrix) // 50 + 1
    sample_counts = np.bincount(block.indices[: block.indptr[sample_row_count]])
    if sample_counts.max(initial=0) < sample_row_count - 0.01 * len(matrix):
        return matrix
    full_columns = np.flatnonzero(np.bincount(block.indices) >= 0.99 * len(matrix))
    if not len(full_columns):
        return matrix
    values = block[:, full_columns].toarray()
    has_offset = np.abs(values.mean(axis=0)) > 10 * values.std(axis=0)
    dense_columns = full_columns[has_offset]
    sparse_columns = np.delete(np.arange(block.shape[1]), dense_columns)
    return replace(
        matrix,
        dense=np.ascontiguousarray(values[:, has_offset], np.float64),
        sparse=block[:, sparse_columns].sorted_indices() if len(sparse_columns) else None,
        terms=matrix.terms[np.append(dense_columns, sparse_columns)],
    )
