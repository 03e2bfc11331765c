"""The names of the model families, metrics and tasks. The CLI's parser imports this, so it imports nothing slow."""

from typing import NamedTuple


class ModelFamily(NamedTuple):
    """The class names of a family's estimators. None means that the family does not support that task."""

    classifier: str | None
    regressor: str | None


class MetricSpec(NamedTuple):
    """How a metric is displayed and ranked, and the task that it applies to."""

    display_name: str
    greater_is_better: bool
    task: str


TASKS = ("classification", "regression")

# A comparison evaluates the families in this order.
MODELS = {
    "logistic": ModelFamily("LogisticRegression", None),
    "linear": ModelFamily(None, "LinearRegression"),
    "boosting": ModelFamily("GradientBoostingClassifier", "GradientBoostingRegressor"),
    "forest": ModelFamily("RandomForestClassifier", "RandomForestRegressor"),
    "cart": ModelFamily("DecisionTreeClassifier", "DecisionTreeRegressor"),
    "c45": ModelFamily("C45Classifier", None),
    "id3": ModelFamily("ID3Classifier", None),
    "extra-trees": ModelFamily("ExtraTreesClassifier", "ExtraTreesRegressor"),
    "adaboost": ModelFamily("AdaBoostClassifier", "AdaBoostRegressor"),
    "bagging": ModelFamily("BaggingClassifier", "BaggingRegressor"),
    "linear-svm": ModelFamily("LinearSVC", "LinearSVR"),
    "svm": ModelFamily("SVC", "SVR"),
}

# Only `hedgerow fit` takes these names. A comparison chooses its generalized linear model by the metric.
GLM_POWERS = {"poisson": 1.0, "gamma": 2.0, "tweedie": 1.5}  # the Tweedie power of each; the last is only a default
RANKER = "ranker"
FIT_MODELS = MODELS | {
    "poisson": ModelFamily(None, "PoissonRegressor"),
    "gamma": ModelFamily(None, "GammaRegressor"),
    "tweedie": ModelFamily(None, "TweedieRegressor"),
    RANKER: ModelFamily(None, "GradientBoostingRanker"),
}

# The commands give these derived_features="auto". In Python they default to None, to match other libraries.
FAMILIES_WITH_AUTO_FEATURES = ("logistic", "linear", "linear-svm", "svm", *GLM_POWERS)

# Of `MODELS`, only these take an exposure or an offset, and only the last two can minimize a deviance.
FAMILIES_WITH_OFFSETS = ("logistic", "linear", "boosting")

METRICS = {
    "accuracy": MetricSpec("accuracy", greater_is_better=True, task="classification"),
    "balanced-accuracy": MetricSpec("balanced accuracy", greater_is_better=True, task="classification"),
    "auc": MetricSpec("ROC AUC", greater_is_better=True, task="classification"),
    "log-loss": MetricSpec("log loss", greater_is_better=False, task="classification"),
    "r2": MetricSpec("R2", greater_is_better=True, task="regression"),
    "rmse": MetricSpec("root mean squared error", greater_is_better=False, task="regression"),
    "mae": MetricSpec("mean absolute error", greater_is_better=False, task="regression"),
    "poisson-deviance": MetricSpec("Poisson deviance", greater_is_better=False, task="regression"),
    "gamma-deviance": MetricSpec("gamma deviance", greater_is_better=False, task="regression"),
    "tweedie-deviance": MetricSpec("Tweedie deviance", greater_is_better=False, task="regression"),
    "pinball": MetricSpec("pinball loss", greater_is_better=False, task="quantile regression"),
    "ndcg": MetricSpec("NDCG", greater_is_better=True, task="ranking"),
}
# The others evaluate a fitted model of their own task.
COMPARISON_METRICS = tuple(name for name, metric in METRICS.items() if metric.task in TASKS)

# The Tweedie power of each deviance. That of "tweedie-deviance" is only the default.
DEVIANCE_POWERS = {f"{name}-deviance": power for name, power in GLM_POWERS.items()}


def get_deviance_name(power: float) -> str:
    """Return the name of the metric that is the Tweedie deviance of `power`."""
    return next((name for name, value in DEVIANCE_POWERS.items() if value == power), "tweedie-deviance")
