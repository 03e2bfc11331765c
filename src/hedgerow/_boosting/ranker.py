"""The estimator that learns to order the rows of each query."""

from collections.abc import Iterator
from typing import Any, Self

from sklearn.utils import Tags

from hedgerow._base.estimator import check_single_output
from hedgerow._base.foreign_parameters import explain_foreign_parameters
from hedgerow._boosting.base import BaseGradientBoosting
from hedgerow._boosting.callbacks import Monitor
from hedgerow._boosting.parameters import AUTO, BOOSTING_CONSTRAINTS
from hedgerow._boosting.scoring import NdcgScorer, Scorer
from hedgerow._jit.typing import Floats
from hedgerow._loss.losses import LAMBDARANK, LOSS_SPECS, LossSpec
from hedgerow._loss.objective import Objective
from hedgerow._loss.ranking import Queries, RankingObjective, check_relevance
from hedgerow._table.alignment import check_index_alignment
from hedgerow._table.dataset import Dataset
from hedgerow._table.split_constraints import SplitConstraints
from hedgerow._table.targets import read_numbers, read_weights
from hedgerow._utils.param_validation import require_integer

_GROUPS_ADVICE = "Pass the query of each row, such as groups=frame['query'], and not the sizes of the queries."


class GradientBoostingRanker(BaseGradientBoosting):
    """LambdaMART: gradient boosting whose scores order the rows of each query by their relevance.

    A score has a meaning only beside the others of its query. Validation sets consist of whole queries.

    Parameters
    ----------
    ndcg_at : int
        The number of top ranks that NDCG reads, in early stopping, in ``validation_score_`` and in `score`.

    The other parameters, and the attributes, are those of `GradientBoostingClassifier`.
    """

    _parameter_constraints = {  # noqa: RUF012
        **{name: constraint for name, constraint in BOOSTING_CONSTRAINTS.items() if name != "scoring"},
        "ndcg_at": require_integer(1),
    }
    __metadata_request__fit = {"groups": True, "groups_val": None}  # noqa: RUF012
    __metadata_request__score = {"groups": True}  # noqa: RUF012

    init = None
    ndcg_at: int

    def __init__(
        self,
        *,
        ndcg_at: int = 10,
        learning_rate: float | str = AUTO,
        n_estimators: int | str = AUTO,
        subsample: float | str = AUTO,
        min_samples_split: float = 2,
        min_samples_leaf: float | str = AUTO,
        min_weight_fraction_leaf: float = 0.0,
        max_depth: int | str | None = AUTO,
        min_impurity_decrease: float = 0.0,
        random_state: Any = None,
        max_features: float | str | None = AUTO,
        max_features_per_tree: float | str | None = None,
        verbose: int = 0,
        max_leaf_nodes: int | str | None = AUTO,
        warm_start: bool = False,
        validation_fraction: float | str = AUTO,
        n_iter_no_change: int | str | None = AUTO,
        tol: float | str = AUTO,
        ccp_alpha: float = 0.0,
        l1_regularization: float = 0.0,
        l2_regularization: float | str = AUTO,
        min_child_weight: float | str = AUTO,
        max_bins: int | str = AUTO,
        bootstrap: bool = False,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        categorical_features: Any = None,
        derived_features: Any = AUTO,
        offset_column: int | str | None = None,
        preset: str = "balanced",
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    @explain_foreign_parameters
    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        monitor: Monitor | None = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        groups_val: Any = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        y : array of shape (n_rows,)
            The relevance of each row, from 0 to 31. Its gain in NDCG is ``2 ** y - 1``.
        groups, groups_val : array of shape (n_rows,)
            The query of each row of X, and of X_val. The rows of a query need not be adjacent.

        The other parameters are those of `GradientBoostingClassifier.fit`.
        """
        if groups is None or (X_val is None) != (groups_val is None):
            raise ValueError(f"A ranker needs groups, and groups_val exactly if X_val is given. {_GROUPS_ADVICE}")
        validation = {"X_val": X_val, "y_val": y_val, "sample_weight_val": sample_weight_val, "groups_val": groups_val}
        return self._fit(X, y, monitor, sample_weight=sample_weight, groups=groups, **validation)

    def _select_loss(self, dataset: Dataset) -> LossSpec:
        _check_queries(dataset, "y")
        return LOSS_SPECS[LAMBDARANK]

    def _check_validation_targets(self, validation: Dataset, loss: LossSpec) -> None:
        _check_queries(validation, "y_val")

    def _make_objective(self) -> Objective:
        return RankingObjective(self.ndcg_at)

    def _make_scorer(self, loss: LossSpec, X: Any, X_val: Any) -> Scorer:
        return NdcgScorer(self.ndcg_at)

    def predict(self, X: Any) -> Floats:
        """Return the score of each row of `X`. Within a query, a higher score ranks first."""
        return self._predict_raw(X)[:, 0]

    def staged_predict(self, X: Any) -> Iterator[Floats]:
        """Yield the result of `predict` for `X` after each round."""
        for raw_prediction in self._staged_predict_raw(X):
            yield raw_prediction[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> float:
        """Return the mean NDCG in the top `ndcg_at` ranks, over the queries in `groups` that have a relevant row.

        Rows with equal scores share their mean gain. A query's weight is the mean `sample_weight` of its rows.
        """
        if groups is None:
            raise ValueError(
                f"NDCG needs groups. {_GROUPS_ADVICE} A search passes them after "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        check_index_alignment(X, y=y, sample_weight=sample_weight, groups=groups)
        scores = self.predict(X)
        targets = read_numbers(y, len(scores))
        check_single_output(self, y, len(targets))
        check_relevance(targets[0], "y")
        query_indices = SplitConstraints.from_arguments(groups, None, len(scores)).groups
        assert query_indices is not None
        if not targets.any():
            raise ValueError("NDCG is undefined, because y is 0 in every row.")
        queries = Queries(targets[0], query_indices, self.ndcg_at, self.n_jobs)
        return queries.compute_mean_ndcg(scores, read_weights(sample_weight, len(scores)))


def _check_queries(dataset: Dataset, name: str) -> None:
    """Raise a ValueError unless the targets of `dataset`, which it calls `name`, give some query's rows an order."""
    check_relevance(dataset.y, name)
    groups = dataset.constraints.groups
    assert groups is not None
    if not Queries(dataset.y, groups, 1, 1).has_ordered_pair():
        raise ValueError(f"No query has two rows whose {name} differs, so they have no order. {_GROUPS_ADVICE}")
