"""Cost-complexity pruning, with alpha given, selected on a validation set, or selected by cross-validation."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hedgerow._jit.typing import Array, Floats
from hedgerow._parallel.thread_pool import ThreadPool
from hedgerow._table.folds import make_folds
from hedgerow._table.summary import Summary
from hedgerow._utils.param_validation import FOLDS, N_JOBS, NONE, require_number, require_one_of
from hedgerow.tree._pruning.base import Pruner, select_best_candidate
from hedgerow.tree._pruning.context import NO_MIN_SPLIT_COST, PruningContext, PruningResult
from hedgerow.tree._pruning.weakest_link import ALPHA_TOLERANCE, compute_effective_alphas


class _PathErrors(NamedTuple):
    """The weighted sums over validation rows for each tree of a pruning path."""

    errors: Floats
    squared_errors: Floats
    total_weight: float


class CostComplexity(Pruner, name="ccp"):
    """Cost-complexity pruning (Breiman et al., 1984): the smallest tree that minimizes risk + alpha * leaves.

    With neither `alpha` nor `cp`, alpha is selected on X_val if that is given, and otherwise by cross-validation.

    Parameters
    ----------
    alpha : float, optional
        The penalty for each leaf, in units of risk.
    cp : float, optional
        The same penalty as a fraction of the root's risk, as in rpart.
    risk : {"error", "impurity"}
        "error" is rpart's risk: the misclassified weight, or a regression tree's total loss. "impurity" is that of
        scikit-learn's ``ccp_alpha``: each leaf's impurity times its fraction of the total weight.
    cv : int, splitter or list
        A number of stratified folds, a scikit-learn splitter or a list of its splits, or each row's fold index.
    rule : {"1se", "min"}
        Select the smallest tree within one standard error of the minimum validation error, or the tree with that
        minimum.
    min_cp : float
        Consider only the trees whose `cp` is at least this, which avoids growing the others. rpart uses 0.01.
    n_jobs : int, optional
        The number of threads for the folds. By default, every usable core.
    """

    _parameter_constraints = {  # noqa: RUF012
        "alpha": require_number("[0, inf)") | NONE,
        "cp": require_number("[0, inf)") | NONE,
        "risk": require_one_of("error", "impurity"),
        "cv": FOLDS,
        "rule": require_one_of("1se", "min"),
        "min_cp": require_number("[0, inf)"),
        "n_jobs": N_JOBS,
    }

    def __init__(
        self,
        alpha: float | None = None,
        *,
        cp: float | None = None,
        risk: str = "error",
        cv: Any = 10,
        rule: str = "1se",
        min_cp: float = 0.0,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.cp = cp
        self.risk = risk
        self.cv = cv
        self.rule = rule
        self.min_cp = min_cp
        self.n_jobs = n_jobs

    def _check_parameters(self, is_classification: bool) -> None:
        super()._check_parameters(is_classification)
        if [self.alpha is not None, self.cp is not None, self.min_cp > 0].count(True) > 1:
            raise ValueError("CostComplexity accepts only one of alpha, cp and min_cp.")

    @property
    def _accepts_validation_set(self) -> bool:
        return self.alpha is None and self.cp is None

    def _get_risks(self, context: PruningContext) -> Floats:
        """Return each node's risk as a sum over its rows."""
        return context.training_errors if self.risk == "error" else context.nodes.cost

    def _get_risk_scale(self, context: PruningContext) -> float:
        """Return the divisor that converts a sum over rows to the units of the parameter `alpha`."""
        return 1.0 if self.risk == "error" else context.nodes.weight[0]

    def _compute_min_alpha(self, context: PruningContext) -> float:
        """Return the first alpha of the path, in the units of `_get_risks`."""
        if self.alpha is not None:
            return self.alpha * self._get_risk_scale(context)
        cp = self.min_cp if self.cp is None else self.cp
        return cp * self._get_risks(context)[0]

    def _compute_min_split_cost(self, root_context: PruningContext) -> float:
        """Return the first alpha: no subtree removes more than its root's risk, which is at most that node's cost."""
        return self._compute_min_alpha(root_context) or NO_MIN_SPLIT_COST

    def _compute_node_alphas(self, context: PruningContext) -> Floats:
        """Return the effective alpha of each node."""
        nodes = context.nodes
        risks = self._get_risks(context)
        if risks is nodes.cost:
            risk_decreases = nodes.interleave_items(context.tree.splits["gain"], 0.0)
        else:
            risk_decreases = np.maximum(risks - nodes.sum_children(risks), 0)
        return compute_effective_alphas(nodes, risk_decreases)

    def _compute_pruning(self, context: PruningContext) -> PruningResult:
        node_alphas = self._compute_node_alphas(context)
        risks = self._get_risks(context)
        risk_scale = self._get_risk_scale(context)
        root_risk = risks[0] or 1.0
        root_error = context.training_errors[0] or 1.0

        # Nearly equal alphas form one step. A step reports its first alpha, and prunes up to its last.
        tolerance = ALPHA_TOLERANCE * risks[0]
        min_alpha = self._compute_min_alpha(context)
        sorted_alphas = np.append(min_alpha, np.sort(node_alphas[node_alphas > min_alpha + tolerance]))
        is_step_end = np.append(np.diff(sorted_alphas) > tolerance, True)
        thresholds = sorted_alphas[is_step_end] + tolerance
        path_alphas = sorted_alphas[np.roll(is_step_end, 1)]

        leaf_counts = context.count_path_leaves(node_alphas, thresholds)
        path = Summary(alpha=path_alphas / risk_scale, cp=path_alphas / root_risk, n_leaves=leaf_counts)
        path["training_error"] = context.compute_path_errors(node_alphas, thresholds) / root_error
        best_step = 0
        if self._accepts_validation_set:
            _check_error_magnitude(context)
            if context.validation is None:
                path_errors = self._cross_validate(context, path_alphas)
            else:
                path_errors = _evaluate_path(context, node_alphas, thresholds)
            errors = path_errors.errors
            standard_errors = _compute_standard_errors(context, path_errors)
            best_step = select_best_candidate(errors, leaf_counts)
            if self.rule == "1se":
                best_step = select_best_candidate(errors, leaf_counts, standard_errors[best_step])
            scale = context.nodes.weight[0] / path_errors.total_weight / root_error
            path |= {"held_out_error": errors * scale, "standard_error": standard_errors * scale}
        return PruningResult(
            rule="Cost-complexity pruning, weakest link first: prune where the split's own alpha <= alpha. "
            "Errors on the path are shares of the root's.",
            actions=node_alphas <= thresholds[best_step],
            statistics={"risk": risks / risk_scale, "alpha": node_alphas / risk_scale},
            resolved_params={"alpha": path_alphas[best_step] / risk_scale, "cp": path_alphas[best_step] / root_risk},
            path=path,
        )

    def _cross_validate(self, context: PruningContext, path_alphas: Floats) -> _PathErrors:
        """Return the sums over all folds. Each tree of the path is represented by the geometric mean of its alphas."""
        training = context.training
        regrow = context.regrow
        if training is None or regrow is None:
            raise ValueError(
                "To select alpha, pass the training set as X and y, or a validation set as X_val and y_val. "
                "Otherwise set alpha or cp."
            )
        if context.model.pruning is not None:
            raise ValueError(
                "Cross-validation cannot reproduce a tree that is already pruned. Fit it with pruning=None, or pass "
                "X_val and y_val."
            )
        mean_alphas = np.append(np.sqrt(path_alphas[:-1]) * np.sqrt(path_alphas[1:]), np.inf)
        total_weight = training.weights.sum()
        pool = ThreadPool(self.n_jobs, 2000 * training.row_count * training.table.shape[1])

        def evaluate_fold(fold: tuple[Array, Array]) -> _PathErrors:
            training_rows, validation_rows = fold
            training_weights = training.weights * np.bincount(training_rows, minlength=training.row_count)
            validation_weights = training.weights * np.bincount(validation_rows, minlength=training.row_count)
            thresholds = mean_alphas * (training_weights.sum() / total_weight)
            tree = regrow(training_weights, pool.cancel_flag, thresholds[0] or NO_MIN_SPLIT_COST)
            fold_context = replace(context.with_tree(tree), validation=training.with_weights(validation_weights))
            tolerance = ALPHA_TOLERANCE * self._get_risks(fold_context)[0]
            return _evaluate_path(fold_context, self._compute_node_alphas(fold_context), thresholds + tolerance)

        constraints = training.resolve_constraints().constraints
        folds = make_folds(self.cv, training.y, training.weights, context.seed, constraints=constraints)
        errors, squared_errors, weights = zip(*pool.map(evaluate_fold, folds), strict=True)
        return _PathErrors(np.sum(errors, axis=0), np.sum(squared_errors, axis=0), sum(weights))


def _check_error_magnitude(context: PruningContext) -> None:
    """Raise a ValueError if the squared losses, which are fourth powers of a regression target, exceed float64."""
    mean_error = context.training_errors[0] / context.nodes.weight[0]
    if mean_error and not context.model.classes and not 1e-140 < mean_error < 1e140:
        raise ValueError(f"y has a mean loss of {mean_error:.1e}, whose square float64 cannot hold. Rescale y.")


def _evaluate_path(context: PruningContext, node_alphas: Floats, thresholds: Floats) -> _PathErrors:
    """Return the sums over the validation set of `context`, for the tree that is pruned at each of `thresholds`."""
    assert context.validation is not None
    return _PathErrors(
        context.validation_errors.compute_path(context.nodes, node_alphas, thresholds),
        context.validation_squared_errors.compute_path(context.nodes, node_alphas, thresholds),
        float(context.validation.weights.sum()),
    )


def _compute_standard_errors(context: PruningContext, path_errors: _PathErrors) -> Floats:
    """Return the standard error of each sum of errors. It counts rows, so rescaling the weights changes no choice."""
    dataset = context.validation or context.training
    assert dataset is not None
    errors, squared_errors, total_weight = path_errors
    squared_deviations = np.maximum(squared_errors - errors * (errors / total_weight), 0)
    mean_weight = dataset.weights[dataset.weights > 0].mean()
    return np.sqrt(squared_deviations) * np.sqrt(mean_weight)
