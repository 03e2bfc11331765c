"""The increase in each member's out-of-bag loss when one column at a time is permuted.

A member's permutations are rotations of one random order: with `offsets[j]`, row i takes its value in column j from row
``order[(i + offsets[j]) % n_rows]``.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgerow._base.out_of_fold import CROSS_FITTED_KINDS
from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.intrinsics import float_from_bits, float_to_bits, select
from hedgerow._jit.typing import Array, Floats, Int32s, Int64s, Record, Records
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.containers import permute_column
from hedgerow._table.dataset import Dataset
from hedgerow._table.derivation import FeatureProgram
from hedgerow._table.schema import Schema
from hedgerow._table.tables import DenseTable, SparseTable, Table, assign_columns
from hedgerow.ensemble._members import MemberInput, predict_member
from hedgerow.ensemble._resampled_model import ResampledModel
from hedgerow.ensemble._sampling import list_member_draws
from hedgerow.tree._model import TreeModel
from hedgerow.tree._predict.dense import compute_key, follow_node, follow_slow_split
from hedgerow.tree._predict.packing import PackedForest, get_leaf_value_index, pack_forest, to_sortable_key
from hedgerow.tree._predict.split_predicate import get_row_value, make_row_values

# A row on its way down a tree. A permuted row has `value` in place of its own in `column`.
_CURSOR = np.dtype([("value", "f8"), ("node", "i4"), ("row", "i4"), ("column", "i4")], align=True)
_MAX_BLOCK_SIZE = 512  # cursors that advance in turn, so that their cache misses overlap


def compute_row_losses(values: Floats, y_true: Array, is_classification: bool) -> Floats:
    """Return each row's 0-1 loss for the class scores `values` or, in regression, its squared error."""
    if is_classification:
        return (values.argmax(axis=1) != y_true).astype(np.float64)
    return (values[:, 0] - y_true) ** 2


def compute_loss_increases(model: ResampledModel, dataset: Dataset, inputs: MemberInput, n_jobs: int | None) -> Floats:
    """Return an array with a row for each member that has out-of-bag rows, and a column for each input column.

    `dataset` and `inputs` both hold the training rows of `model`.
    """
    schema = model.schema
    input_count = schema.inputs.n_columns
    source_columns = sorted({column for feature in schema.derived_features for column in feature.source_columns})
    members = model.list_members()
    draws = list_member_draws(model.samplings)
    y_true = dataset.y.astype(np.float64, copy=False)
    weights_by_sampling = {
        sampling: sampling.compute_out_of_bag_weights(dataset.weights) for sampling in model.samplings
    }

    def evaluate_member(index: int) -> Floats:
        member, columns = members[index]
        sampling, seed = draws[index]
        rows = np.flatnonzero((sampling.draw_counts(seed) == 0) & (dataset.weights > 0))
        if not len(rows):
            return np.full(input_count, np.nan)
        rng = np.random.default_rng([seed, 2])
        order = rng.permutation(len(rows))
        offsets = rng.integers(len(rows), size=schema.n_columns)
        weights = weights_by_sampling[sampling][rows]
        weights /= weights.sum()
        oob_inputs = inputs.take_rows(rows)
        increases = np.zeros(schema.n_columns)
        if isinstance(member, TreeModel) and member.trees[0].has_direct_routing:
            increases = _evaluate_tree(member, oob_inputs.table, y_true[rows], weights, order, offsets)
            remaining_columns = source_columns  # the kernel does not permute their derived features with them
        elif isinstance(member, TreeModel):
            used_columns = member.trees[0].used_columns
            remaining_columns = sorted({*used_columns[used_columns < input_count].tolist(), *source_columns})
        else:
            remaining_columns = np.unique(columns).tolist()

        def compute_loss(inputs: MemberInput) -> float:
            values = predict_member(member, columns, inputs, model.classes, is_hard_voting=True)
            return float(weights @ compute_row_losses(values, y_true[rows], bool(model.classes)))

        baseline_loss = compute_loss(oob_inputs) if remaining_columns else 0.0
        for column in remaining_columns:
            permuted_inputs = _permute_input(schema, oob_inputs, column, np.roll(order, -offsets[column]))
            increases[column] = compute_loss(permuted_inputs) - baseline_loss
        return increases[:input_count]

    # A member that is not one of hedgerow's trees may not be thread-safe, so it gets threads only on request.
    pool = ThreadPool(n_jobs if inputs.container is None else (n_jobs or 1), 200 * len(members) * dataset.row_count)
    increases = np.array(pool.map(evaluate_member, range(len(members))))
    return increases[~np.isnan(increases[:, 0])]


def _permute_input(schema: Schema, inputs: MemberInput, column: int, permutation: Array) -> MemberInput:
    """Return a copy of `inputs`, encoded by `schema`, in which row i has row ``permutation[i]``'s value in `column`."""
    table = inputs.table
    if inputs.container is not None:
        return MemberInput(table, permute_column(inputs.container, column, permutation))
    if isinstance(table, SparseTable):
        return MemberInput(SparseTable(permute_column(table.matrix, column, permutation)))
    return MemberInput(_permute_dense_column(schema, table, column, permutation))


def _permute_dense_column(schema: Schema, table: DenseTable, column: int, permutation: Array) -> DenseTable:
    """Return `table` with `permutation` applied to the input `column`, and with its derived features updated."""

    def read_column(index: int) -> Floats:
        return table.read_columns(index, index + 1)[0]

    new_values = {column: read_column(column)[permutation]}
    permuted_table = assign_columns(table, new_values)
    for index, feature in enumerate(schema.derived_features, schema.inputs.n_columns):
        if feature.source_columns == [column]:
            new_values[index] = read_column(index)[permutation]
        elif column in feature.source_columns:
            program = FeatureProgram([feature])
            [new_values[index]] = program.evaluate(permuted_table, {})
            if feature.kind in CROSS_FITTED_KINDS:  # only the change is applied, so that the score stays out-of-fold
                new_values[index] += read_column(index) - program.evaluate(table, {})[0]
    return assign_columns(table, new_values)


@dataclass(slots=True, kw_only=True)
class _PermutationState:
    """The inputs, scratch arrays and results of `_accumulate_loss_increases`."""

    packed: PackedForest  # of one tree
    row_values: Any  # dense or sparse, from `make_row_values`
    is_numeric: bool  # whether every split is a threshold
    leaf_predictions: Floats  # indexed by a leaf's `value` plus `n_classes`
    n_classes: int  # 0 in regression
    y_true: Floats
    weights: Floats  # they sum to 1
    order: Int32s  # stored twice, so that a rotation needs no modulo
    offsets: Int64s
    # For each row of a block and each column: 1 + the row, once its permuted copy has diverged from its path.
    diverged_rows: Int32s
    cursors: Records  # of the block's rows
    permuted_cursors: Records
    baseline_losses: Floats  # of each row
    loss_increases: Floats  # of each column


def _evaluate_tree(
    model: TreeModel, table: Table, y_true: Floats, weights: Floats, order: Array, offsets: Array
) -> Floats:
    """Return the increase in loss for each column. A permuted row is routed only from the node where it diverges."""
    tree = model.trees[0]
    n_columns = table.shape[1]
    n_classes = model.value_width if model.classes else 0
    block_size = int(np.clip(2**16 // n_columns, 4, _MAX_BLOCK_SIZE))
    pure_leaf_classes = np.arange(n_classes - 1.0, -1, -1)
    state = _PermutationState(
        packed=pack_forest([tree], model.schema.n_levels, 1),
        row_values=make_row_values(table, 0, len(y_true)),
        is_numeric=not tree.splits["kind"].any(),
        leaf_predictions=np.append(pure_leaf_classes, model.to_encoded_predictions(tree.values)),
        n_classes=n_classes,
        y_true=y_true,
        weights=weights,
        order=np.tile(order.astype(np.int32), 2),
        offsets=offsets,
        diverged_rows=np.zeros(block_size * n_columns, np.int32),
        cursors=np.empty(block_size, _CURSOR),
        permuted_cursors=np.empty(block_size * n_columns + 1, _CURSOR),
        baseline_losses=np.empty(len(y_true)),
        loss_increases=np.zeros(n_columns),
    )
    _accumulate_loss_increases(state)
    return state.loss_increases


@kernel
def _accumulate_loss_increases(state: _PermutationState) -> None:
    """Write ``state.baseline_losses``, and add to ``state.loss_increases``, one block of rows at a time.

    `is_numeric` is passed as a constant, so that each case is compiled into a loop of its own.
    """
    for first_row in range(0, len(state.y_true), len(state.cursors)):
        active_count = min(len(state.cursors), len(state.y_true) - first_row)
        permuted_count = 0
        for index in range(active_count):
            state.cursors[index].node = 0
            state.cursors[index].row = first_row + index
        while active_count:
            if state.is_numeric:
                active_count, permuted_count = _advance_rows(state, first_row, active_count, permuted_count, True)
            else:
                active_count, permuted_count = _advance_rows(state, first_row, active_count, permuted_count, False)
        for start in range(0, permuted_count, _MAX_BLOCK_SIZE):
            active_count = min(_MAX_BLOCK_SIZE, permuted_count - start)
            while active_count:
                cursors = state.permuted_cursors[start : start + active_count]
                if state.is_numeric:
                    active_count = _advance_permuted_rows(state, cursors, True)
                else:
                    active_count = _advance_permuted_rows(state, cursors, False)


@inline
def _is_leaf(node: Record, is_numeric: bool) -> bool:
    return node.key == 0 and (is_numeric or node.test >= 0)


@inline
def _get_column_view(packed: PackedForest, node: Record, is_numeric: bool) -> Record:
    """Return the record that says which column `node` tests, and how a value of it becomes a key."""
    return packed.key_specs[node.key if is_numeric or node.key else packed.slow_splits[~node.test].key]


@inline
def _find_child(packed: PackedForest, node: Record, view: Record, value: float, is_numeric: bool) -> int:
    """Return the index of the child of `node` that a row with `value` in its column goes to."""
    if is_numeric:
        return follow_node(node, to_sortable_key(value), False)
    key = compute_key(packed, view, value)
    return follow_node(node, key, True) if node.key else follow_slow_split(packed, packed.slow_splits[~node.test], key)


@inline
def _compute_weighted_loss(state: _PermutationState, leaf: Record, row: int) -> float:
    residual = state.leaf_predictions[get_leaf_value_index(leaf.test) + state.n_classes] - state.y_true[row]
    return state.weights[row] * (float(int(residual != 0)) if state.n_classes else residual * residual)


@inline
def _advance_rows(
    state: _PermutationState, first_row: int, active_count: int, permuted_count: int, is_numeric: bool
) -> tuple[int, int]:
    """Move each active cursor down one level, and append a permuted cursor where a permutation first diverts a row.

    Return the number of cursors that are still active, and the new `permuted_count`.
    """
    packed = state.packed
    nodes = packed.nodes
    cursors = state.cursors
    permuted_cursors = state.permuted_cursors
    order = state.order
    offsets = state.offsets
    row_values = state.row_values
    diverged_rows = state.diverged_rows
    remaining_count = 0
    for index in range(active_count):
        node = nodes[cursors[index].node]
        row = int(cursors[index].row)
        if _is_leaf(node, is_numeric):
            state.baseline_losses[row] = _compute_weighted_loss(state, node, row)
            continue
        view = _get_column_view(packed, node, is_numeric)
        column = int(view.column)
        permuted_value = get_row_value(row_values, order[row + offsets[column]], column)
        flag_index = (row - first_row) * len(offsets) + column
        child = _find_child(packed, node, view, get_row_value(row_values, row, column), is_numeric)
        permuted_child = _find_child(packed, node, view, permuted_value, is_numeric)
        diverges = (child != permuted_child) & (diverged_rows[flag_index] <= row)
        # The next permuted cursor is always written, and kept only if the row diverges, which avoids a branch.
        permuted = permuted_cursors[permuted_count]
        permuted.node = permuted_child
        permuted.row = row
        permuted.column = column
        permuted.value = permuted_value
        diverged_rows[flag_index] = select(diverges, row + 1, diverged_rows[flag_index])
        permuted_count += diverges
        cursors[remaining_count].node = child
        cursors[remaining_count].row = row
        remaining_count += 1
    return remaining_count, permuted_count


@inline
def _advance_permuted_rows(state: _PermutationState, cursors: Records, is_numeric: bool) -> int:
    """Move each of `cursors` down one level. Those still active are moved to the front, and their count is returned."""
    packed = state.packed
    nodes = packed.nodes
    row_values = state.row_values
    remaining_count = 0
    for index in range(len(cursors)):
        cursor = cursors[index]
        node = nodes[cursor.node]
        row = int(cursor.row)
        column = cursor.column
        permuted_value = cursor.value
        if _is_leaf(node, is_numeric):
            state.loss_increases[column] += _compute_weighted_loss(state, node, row) - state.baseline_losses[row]
            continue
        view = _get_column_view(packed, node, is_numeric)
        original_value = get_row_value(row_values, row, int(view.column))
        value_bits = select(view.column == column, float_to_bits(permuted_value), float_to_bits(original_value))
        remaining = cursors[remaining_count]
        remaining.node = _find_child(packed, node, view, float_from_bits(value_bits), is_numeric)
        remaining.row = row
        remaining.column = column
        remaining.value = permuted_value
        remaining_count += 1
    return remaining_count
