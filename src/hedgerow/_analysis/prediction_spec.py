"""What a fitted model's predictions estimate, which decides the metrics and the charts that apply to it."""

from dataclasses import dataclass
from functools import singledispatch

from hedgerow._base.estimator import Estimator
from hedgerow._boosting.base import BaseGradientBoosting
from hedgerow._boosting.parameters import get_quantiles
from hedgerow._boosting.ranker import GradientBoostingRanker
from hedgerow._loss.links import IDENTITY, LOGIT, LinkFunction
from hedgerow.ensemble._blend import BaseBlend
from hedgerow.linear_model._penalized import BasePenalizedModel


@dataclass(frozen=True, kw_only=True)
class PredictionSpec:
    """The default describes a regressor that predicts a mean."""

    link: LinkFunction = IDENTITY  # offsets are added before its inverse is applied
    power: float | None = None  # of the Tweedie deviance, if that is the loss
    quantiles: tuple[float, ...] = ()  # one for each column of the predictions, if they are quantiles
    ndcg_at: int | None = None  # set if the predictions only rank the rows of a query

    @property
    def has_log_link(self) -> bool:
        """Whether this is a regression whose prediction is proportional to the exponential of the offset."""
        return self.link.is_logarithmic and not self.link.is_for_classes


@singledispatch
def get_prediction_spec(model: Estimator) -> PredictionSpec:
    """Return what the fitted `model` predicts."""
    return PredictionSpec(link=LOGIT if model._model.classes else IDENTITY)


@get_prediction_spec.register
def _get_linear_model_spec(model: BasePenalizedModel) -> PredictionSpec:
    fitted_model = model._model
    if fitted_model.classes:
        return PredictionSpec(link=LOGIT)
    return PredictionSpec(link=fitted_model.link, power=fitted_model.power or None)


@get_prediction_spec.register
def _get_booster_spec(model: BaseGradientBoosting) -> PredictionSpec:
    loss = model._model.loss_spec
    return PredictionSpec(
        link=loss.link,
        power=loss.power if loss.preserves_total else None,
        quantiles=get_quantiles(model.get_params(deep=False)) if loss.predicts_quantile else (),
    )


@get_prediction_spec.register
def _get_ranker_spec(model: GradientBoostingRanker) -> PredictionSpec:
    return PredictionSpec(ndcg_at=model.ndcg_at)


@get_prediction_spec.register
def _get_blend_spec(model: BaseBlend) -> PredictionSpec:
    """Return the spec that all the members have or, if they differ, that of any other classifier or regressor."""
    specs = set(map(get_prediction_spec, model._model.members))
    return specs.pop() if len(specs) == 1 else get_prediction_spec.dispatch(Estimator)(model)
