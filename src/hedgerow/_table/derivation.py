"""Computes derived features. Their expressions are compiled to instructions, which one kernel interprets."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from hedgerow._jit.decorators import inline, kernel
from hedgerow._jit.typing import Floats, Records
from hedgerow._parallel.thread_pool import ThreadPool, split_range
from hedgerow._table.column_reader import ColumnData
from hedgerow._table.expressions import (
    OPERAND_COUNTS,
    ColumnValue,
    Constant,
    DerivedFeature,
    FeatureExpression,
    LevelLookup,
    Operation,
    StepFunction,
    TermSum,
    group_term_sums,
    sort_topologically,
)
from hedgerow._table.tables import DenseTable
from hedgerow._table.term_matching import TermMatcher, get_term_matcher
from hedgerow._utils.sorting import search_sorted

_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _FLOOR, _AT_LEAST, _AT_MOST, _FILL = range(8)  # in the order of OPERAND_COUNTS
_LOAD_CONSTANT, _LOAD_COLUMN, _LOAD_TERM_SUM, _LOOK_UP_LEVEL, _LOOK_UP_STEP, _FIND_KEY = range(8, 14)
_OPCODES = {operator: opcode for opcode, operator in enumerate(OPERAND_COUNTS)}
# Instruction i writes register i. `first` and `second` are registers, except that a load's `first` is a column.
# `start` and `size` select the instruction's constants.
_INSTRUCTION = np.dtype([(name, "i4") for name in ("opcode", "first", "second", "start", "size")])
_BLOCK_VALUE_COUNT = 2**17  # so that the registers stay in the CPU cache
_MIN_BLOCK_ROW_COUNT = 64
_NO_TERM_SUMS = np.zeros(0)


class FeatureProgram:
    """The instructions that compute `features`."""

    def __init__(self, features: Sequence[DerivedFeature]) -> None:
        self._instruction_list: list[tuple[int, int, int, int, int]] = []
        self._constant_list: list[float] = []
        self._register_by_id: dict[int, int] = {}
        nodes = sort_topologically(features)

        sums_by_search = group_term_sums(nodes)
        self._searches = [
            (column, get_term_matcher(terms), np.array([node.points for node in sums], np.float64).T.copy())
            for (column, terms), sums in sums_by_search.items()
        ]
        term_sums = [node for sums in sums_by_search.values() for node in sums]
        for index, term_sum in enumerate(term_sums):
            self._register_by_id[id(term_sum)] = self._emit(_LOAD_TERM_SUM, index)

        for node in nodes:
            if not isinstance(node, TermSum):
                self._register_by_id[id(node)] = self._compile_node(node)
        self._output_registers = np.array([self._compile_output(feature) for feature in features], np.intp)
        self._instructions = np.array(self._instruction_list, _INSTRUCTION)
        self._constants = np.array(self._constant_list, np.float64)

    @property
    def text_columns(self) -> set[int]:
        """The input columns whose text `evaluate` needs."""
        return {column for column, _, _ in self._searches}

    def evaluate(self, table: DenseTable, texts: Mapping[int, ColumnData], n_jobs: int | None = 1) -> Floats:
        """Return the encoded features, of shape (n_features, n_rows), for `table` and the `texts` of its rows."""
        row_count, column_count = table.shape
        term_sums = np.zeros((row_count, 0))
        if self._searches:
            term_sums = np.hstack(
                [_sum_points(texts[column], matcher, points) for column, matcher, points in self._searches]
            )
        register_count = len(self._instructions)
        block_size = max(_MIN_BLOCK_ROW_COUNT, _BLOCK_VALUE_COUNT // (register_count + column_count))
        outputs = np.empty((len(self._output_registers), row_count))

        def evaluate_block(span: tuple[int, int]) -> None:
            start, stop = span
            registers = np.empty((register_count, stop - start))
            block = table.read_rows(start, stop).ravel()
            _run_instructions(
                self._instructions, self._constants, block, term_sums[start:stop].ravel(), registers.ravel()
            )
            outputs[:, start:stop] = registers[self._output_registers]

        if 0 < row_count <= block_size:  # a pool would cost more than a few rows do
            evaluate_block((0, row_count))
        else:
            pool = ThreadPool(n_jobs, row_count * (register_count + column_count))
            pool.map(evaluate_block, split_range(row_count, block_size))
        return outputs

    def evaluate_row(self, inputs: Floats, texts: Mapping[int, ColumnData]) -> Floats:
        """Return one row's encoded `inputs` followed by its features. It makes fewer NumPy calls than `evaluate`."""
        term_sums = _NO_TERM_SUMS
        if self._searches:
            term_sums = np.concatenate(
                [_sum_row_points(texts[column], matcher, points) for column, matcher, points in self._searches]
            )
        registers = np.empty(len(self._instructions))
        _run_instructions(self._instructions, self._constants, inputs, term_sums, registers)
        return np.concatenate((inputs, registers[self._output_registers]))

    def _emit(self, opcode: int, first: int = 0, second: int = 0, constants: Sequence[float] = ()) -> int:
        """Append an instruction, and return its register."""
        self._instruction_list.append((opcode, first, second, len(self._constant_list), len(constants)))
        self._constant_list += constants
        return len(self._instruction_list) - 1

    def _compile_node(self, node: FeatureExpression) -> int:
        """Return the register of `node`, whose operands have been compiled."""
        registers = [self._register_by_id[id(operand)] for operand in node.operands]
        match node:
            case Constant():
                return self._emit(_LOAD_CONSTANT, constants=[node.value])
            case ColumnValue():
                return self._emit(_LOAD_COLUMN, node.column)
            case LevelLookup():
                return self._emit(_LOOK_UP_LEVEL, self._emit(_LOAD_COLUMN, node.column), constants=node.values)
            case StepFunction():
                return self._emit(_LOOK_UP_STEP, registers[0], constants=node.bounds + node.values)
        assert isinstance(node, Operation)
        result = registers[0]
        for register in registers[1:] or registers:
            result = self._emit(_OPCODES[node.operator], result, register)
        return result

    def _compile_output(self, feature: DerivedFeature) -> int:
        """Return the register of the value of `feature` or, if it is categorical, of its level code."""
        register = self._register_by_id[id(feature.expression)]
        return self._emit(_FIND_KEY, register, constants=feature.keys) if feature.keys else register


def _sum_points(text: ColumnData, matcher: TermMatcher, points: Floats) -> Floats:
    """Return for each row of `text` the sums of the rows of `points` whose terms `matcher` finds."""
    levels = text.levels or ()
    is_used = np.zeros(len(levels) + 1, np.bool_)  # the last item is for missing values
    is_used[text.values] = True
    used_codes = np.flatnonzero(is_used[:-1])
    level_sums = np.zeros((len(is_used), points.shape[1]))
    if len(used_codes):
        batches = matcher.iterate_matches([levels[code] for code in used_codes.tolist()])
        level_sums[used_codes] = np.vstack([matches @ points for matches in batches])
    return level_sums[text.values]


def _sum_row_points(text: ColumnData, matcher: TermMatcher, points: Floats) -> Floats:
    """Return the result of `_sum_points` for a `text` of one row."""
    [code] = text.values
    if code < 0:
        return np.zeros(points.shape[1])
    assert text.levels is not None
    term_indices, _ = matcher.find_terms([text.levels[code]])
    return points[term_indices].sum(axis=0)


@kernel
def _run_instructions(
    instructions: Records, constants: Floats, block: Floats, term_sums: Floats, registers: Floats
) -> None:
    """Write a row of `registers` for each of `instructions`. `block` and `term_sums` are the row-major inputs."""
    row_count = len(registers) // len(instructions)
    for index in range(len(instructions)):
        instruction = instructions[index]
        opcode = instruction.opcode
        results = registers[index * row_count :]
        if opcode == _LOAD_COLUMN or opcode == _LOAD_TERM_SUM:  # noqa: SIM109
            matrix = block if opcode == _LOAD_COLUMN else term_sums
            width = len(matrix) // row_count
            for row in range(row_count):
                results[row] = matrix[row * width + instruction.first]
            continue
        first = registers[instruction.first * row_count :]
        second = registers[instruction.second * row_count :]
        table = constants[instruction.start : instruction.start + instruction.size]
        if opcode == _LOAD_CONSTANT:
            for row in range(row_count):
                results[row] = table[0]
        elif opcode < _LOAD_CONSTANT:
            for row in range(row_count):
                results[row] = _compute_operation(opcode, first[row], second[row])
        else:
            for row in range(row_count):
                results[row] = _look_up_value(opcode, first[row], table)


@inline
def _compute_operation(opcode: int, first: float, second: float) -> float:
    if opcode == _ADD:
        return first + second
    if opcode == _MULTIPLY:
        return first * second
    if opcode == _SUBTRACT:
        return first - second
    if opcode == _DIVIDE:
        return first / second if second != 0 else math.nan
    if opcode == _FLOOR:
        return np.floor(first)
    if opcode == _AT_LEAST:
        return second if first < second else first
    if opcode == _AT_MOST:
        return second if first > second else first
    return first if first == first else second


@inline
def _look_up_value(opcode: int, value: float, table: Floats) -> float:
    """Return the result of a lookup of `value` in `table`, which holds the instruction's constants."""
    if value != value:
        return value
    if opcode == _LOOK_UP_LEVEL:
        return table[int(value)] if 0 <= value < len(table) else math.nan  # a sparse Boolean column is not checked
    if opcode == _LOOK_UP_STEP:
        bound_count = len(table) // 2
        return table[bound_count + search_sorted(table, 0, bound_count, value, True)]
    code = search_sorted(table, 0, len(table), value, False)
    return float(code) if code < len(table) and table[code] == value else math.nan
