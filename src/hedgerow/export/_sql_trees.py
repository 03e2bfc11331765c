"""Trees as SQL CASE expressions.

The most deeply nested child of a node continues the node's list of WHEN clauses, and only the other children nest. So
the nesting is the tree's Strahler number instead of its depth: each further level takes twice as many leaves. Beyond
_MAX_CASE_NESTING, a subtree's conditions are joined to its parent's by AND instead.
"""

from collections.abc import Iterator

import numpy as np

from hedgerow._analysis.additive_model import MergedTrees
from hedgerow._analysis.conditions import BranchConditions, Condition, SplitPredicate
from hedgerow._jit.decorators import kernel
from hedgerow._jit.typing import Array, Int32s
from hedgerow._table.schema import Schema
from hedgerow.export._sql_query import SqlFragment, SqlQueryBuilder
from hedgerow.tree._format import LEVEL_ORDER

_MAX_CASE_NESTING = 7
_MAX_GROUP_SIZE = 100  # the number of operands in one pair of parentheses


class SqlTreeWriter:
    """Writes the value `item` of `trees`, which split on the columns of `schema`, as expressions of `query`.

    In its methods, a negative node ~t stands for the rows that stop at the split node t.
    """

    def __init__(
        self, query: SqlQueryBuilder, schema: Schema, input_columns: Array, trees: MergedTrees, item: int
    ) -> None:
        nodes = trees.nodes
        self._query = query
        self._dialect = query.dialect
        self._schema = schema
        self._input_columns = input_columns
        self._trees = trees
        self._branch_conditions = BranchConditions(schema, nodes)
        self._values = trees.compute_end_values(item)
        self._is_nonzero = trees.find_nonzero_subtrees(self._values)
        self._nesting = np.zeros(len(nodes), np.int32)
        max_child_nesting = np.full(len(nodes), -1, np.int32)
        _compute_case_nesting(nodes.parent, self._is_nonzero.astype(np.int32), max_child_nesting, self._nesting)
        self._dependencies: set[str] = set()  # of the tree that is being written
        self._rank_references: dict[tuple[int, int], str] = {}

    def build_trees(self) -> Iterator[SqlFragment]:
        """Yield an expression for each tree that has a nonzero value."""
        trees = self._trees
        nodes = trees.nodes
        for root in trees.roots[self._is_nonzero[trees.roots]].tolist():
            self._dependencies = set()
            text = self._format_subtree(root)
            subtree = slice(root, root + nodes.size[root])
            dividing_splits = trees.routes.split_indices[subtree][trees.divides_rows[subtree]]
            if len(dividing_splits):
                columns = np.unique(nodes.tree.splits["column"][dividing_splits]).tolist()
                has_missing = _join_operands([f"{self._read_column(column)} IS NULL" for column in columns], " OR ")
                text = f"CASE WHEN {has_missing} THEN {self._format_fractional_sum(root)} ELSE {text} END"
            yield SqlFragment(text, frozenset(self._dependencies), _MAX_CASE_NESTING)

    def _is_constant(self, node: int) -> bool:
        return node < 0 or not (self._is_nonzero[node] and self._trees.nodes.tree.is_split[node])

    def _format_subtree(self, node: int) -> str:
        """Return the value of an undivided row that has reached `node`."""
        if self._is_constant(node):
            return self._dialect.format_float(self._values[node if node >= 0 else ~node])
        when_clauses, default = self._format_when_clauses(node, "")
        return f"CASE {' '.join(when_clauses)} ELSE {default} END"

    def _format_when_clauses(self, node: int, prefix: str) -> tuple[list[str], str]:
        """Return the WHEN clauses of the subtree at `node`, and the value of the rows that match none of them.

        Each condition starts with `prefix`, which is empty or ends with AND.
        """
        when_clauses = []
        while not self._is_constant(node):
            children = self._trees.nodes.list_children(node)
            deepest_child = max(reversed(children), key=self._nesting.__getitem__)
            for child, test in self._iterate_tests(node, children, deepest_child):
                if child < 0 or self._nesting[child] < _MAX_CASE_NESTING:
                    result = self._format_subtree(child)
                else:
                    child_clauses, result = self._format_when_clauses(child, f"{prefix}{test} AND ")
                    when_clauses += child_clauses
                when_clauses.append(f"WHEN {prefix}{test} THEN {result}")
            node = deepest_child
        return when_clauses, self._format_subtree(node)

    def _iterate_tests(self, node: int, children: list[int], skipped_child: int) -> Iterator[tuple[int, str]]:
        """Yield each of the `children` of `node` except `skipped_child`, with the SQL condition for reaching it."""
        split = self._branch_conditions.get_split(node)
        default_branch = self._branch_conditions.get_default_branch(node)
        tested_branch = 1 if children[0] == skipped_child else 0  # if the split is binary
        is_default = tested_branch == default_branch
        if split["kind"] == LEVEL_ORDER:  # compare the rank, since every split could list thousands of levels
            predicate = SplitPredicate(int(split["column"]), float(split["threshold"]), level_branches=None)
            rank = self._read_rank(predicate.column, int(split["operand"]))
            condition = predicate.make_condition(tested_branch, float(is_default))
            yield children[tested_branch], self._format_condition(condition, rank)
            return
        primary, *surrogates = self._branch_conditions.list_predicates(node)
        if surrogates:
            tests = [self._format_nullable_test(predicate, tested_branch) for predicate in (primary, *surrogates)]
            yield children[tested_branch], f"COALESCE({', '.join(tests)}, {self._dialect.format_literal(is_default)})"
            return
        if self._trees.stops_rows[node]:
            yield ~node, f"{self._read_column(primary.column)} IS NULL"
        for branch, child in enumerate(children):
            if child != skipped_child:
                yield child, self._format_condition(primary.make_condition(branch, float(branch == default_branch)))

    def _read_column(self, column: int) -> str:
        """Return the name of the computed column that holds the model's `column`, and record the dependency."""
        reference = self._query.read_input(int(self._input_columns[column]), self._schema.get_column(column))
        self._dependencies.add(reference.text)
        return reference.text

    def _read_rank(self, column: int, ordering: int) -> str:
        """Return the name of the computed column that holds the rank of `column` in `ordering`, as `_read_column`."""
        if (column, ordering) not in self._rank_references:
            ranks = self._trees.nodes.tree.orderings[ordering][1:].tolist()
            code = self._query.read_level_code(int(self._input_columns[column]), self._schema.get_column(column))
            rank = SqlFragment(self._dialect.look_up_integer(ranks, code.text), code.dependencies)
            self._rank_references[column, ordering] = self._query.materialize(rank).text
        name = self._rank_references[column, ordering]
        self._dependencies.add(name)
        return name

    def _format_condition(self, condition: Condition, value: str = "") -> str:
        """Return SQL that is TRUE if any fraction of a row passes `condition`, and otherwise FALSE or NULL.

        It tests the SQL expression `value`, which defaults to the condition's column.
        """
        value = value or self._read_column(condition.column)
        comparisons = []
        if condition.level_mask is not None:
            is_negated = condition.level_mask.mean() > 0.5
            input_index = int(self._input_columns[condition.column])
            levels = self._query.get_levels(input_index, self._schema.get_column(condition.column))
            codes = np.flatnonzero(condition.level_mask ^ is_negated)
            accepts_known_value = is_negated or len(codes) > 0
            if len(codes):
                level_list = ", ".join(self._dialect.format_level(levels[code]) for code in codes)
                comparisons.append(f"{value} {'NOT IN' if is_negated else 'IN'} ({level_list})")
        else:
            accepts_known_value = condition.lower_bound < condition.upper_bound
            for operator, bound in ((">", condition.lower_bound), ("<=", condition.upper_bound)):
                if abs(bound) < np.inf:
                    comparisons.append(f"{value} {operator} {self._dialect.format_float(bound)}")
        if not accepts_known_value:
            return f"{value} IS NULL" if condition.missing_fraction else "FALSE"
        test = " AND ".join(comparisons) or f"{value} IS NOT NULL"
        return f"({test} OR {value} IS NULL)" if condition.missing_fraction else test

    def _format_nullable_test(self, predicate: SplitPredicate, branch: int) -> str:
        """Return SQL for whether the binary `predicate` selects `branch`. It is NULL if a row is unrouted."""
        takes_branch = self._format_condition(predicate.make_condition(branch))
        takes_other_branch = self._format_condition(predicate.make_condition(1 - branch))
        return f"CASE WHEN {takes_branch} THEN TRUE WHEN {takes_other_branch} THEN FALSE END"

    def _format_fractional_sum(self, root: int) -> str:
        """Return the sum, over the leaves below `root`, of the leaf's value times the row's fraction at that leaf."""
        format_float = self._dialect.format_float
        terms = []
        for leaf, conditions in self._branch_conditions.iterate_leaves(root, self._is_nonzero):
            factors = [format_float(self._values[leaf])]
            for condition in conditions:
                if 0 < condition.missing_fraction < 1:
                    value = self._read_column(condition.column)
                    fraction = format_float(condition.missing_fraction)
                    factors.append(f"CASE WHEN {value} IS NULL THEN {fraction} ELSE {format_float(1)} END")
            reaches_leaf = _join_operands(list(map(self._format_condition, conditions)), " AND ")
            terms.append(f"CASE WHEN {reaches_leaf} THEN {_join_operands(factors, ' * ')} ELSE {format_float(0)} END")
        return _join_operands(terms, "\n    + ")


def _join_operands(operands: list[str], operator: str) -> str:
    """Join `operands` with `operator`, in parenthesized groups that keep the parse tree shallow."""
    while len(operands) > _MAX_GROUP_SIZE:
        starts = range(0, len(operands), _MAX_GROUP_SIZE)
        operands = [f"({operator.join(operands[start : start + _MAX_GROUP_SIZE])})" for start in starts]
    return operator.join(operands)


@kernel
def _compute_case_nesting(parents: Int32s, is_nonzero: Int32s, max_child_nesting: Int32s, nesting: Int32s) -> None:
    """Write to `nesting` how deep each node's CASE expressions would nest: 0 for a constant, else the Strahler number.

    `nesting` starts at 0. `max_child_nesting` is scratch space that starts at -1.
    """
    for node in range(len(parents) - 1, 0, -1):
        node_nesting = max(nesting[node], max_child_nesting[node]) if is_nonzero[node] else 0
        nesting[node] = node_nesting
        parent = parents[node]
        nesting[parent] = max(nesting[parent], min(node_nesting, max_child_nesting[parent]) + 1)
        max_child_nesting[parent] = max(max_child_nesting[parent], node_nesting)
