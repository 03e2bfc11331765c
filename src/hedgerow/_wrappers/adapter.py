"""Presents a fitted wrapper as an `Estimator`, so that the exports, the report and the CLI can read it."""

import functools
from typing import Any, NoReturn

from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from hedgerow._base.estimator import Estimator
from hedgerow._jit.typing import Array, Floats
from hedgerow._wrappers.model import WrapperModel


class WrapperAdapter(Estimator[WrapperModel]):
    """Delegates each prediction to the wrapper of its model. It cannot be fitted."""

    _parameter_constraints = {}  # noqa: RUF012

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return repr(self._model.wrapper)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return self._model.wrapper.get_params(deep)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> NoReturn:
        """Raise a TypeError. scikit-learn's scorers accept only an object that has this method."""
        raise TypeError(f"This operation refits the model, which hedgerow cannot do for a {type(self).__name__}.")

    @property
    def classes_(self) -> Array:
        return self._model.wrapper.classes_

    def predict(self, X: Any) -> Array:
        return self._model.wrapper.predict(X)

    @available_if(lambda self: hasattr(self._model.wrapper, "predict_proba"))
    def predict_proba(self, X: Any) -> Floats:
        return self._model.wrapper.predict_proba(X)

    @available_if(lambda self: hasattr(self._model.wrapper, "decision_function"))
    def decision_function(self, X: Any) -> Floats:
        return self._model.wrapper.decision_function(X)


def to_estimator(model: Any, caller: str) -> Estimator:
    """Return an `Estimator` that predicts as `model` does. If there is none, raise a TypeError that names `caller`.

    That of a search is its best estimator.
    """
    if isinstance(model, Estimator):
        return model
    from hedgerow._wrappers.structure import remove_transparent_wrappers

    model = remove_transparent_wrappers(model)
    if isinstance(model, Estimator):
        return model
    wrapper_model = WrapperModel.from_wrapper(model, caller)
    adapter = _make_adapter_class(type(model).__name__, bool(wrapper_model.classes))()
    adapter._fitted = wrapper_model
    return adapter


@functools.cache
def _make_adapter_class(name: str, is_classification: bool) -> type[WrapperAdapter]:
    """Return a subclass of `WrapperAdapter` called `name`, because reports and errors show an estimator's class."""
    mixin = ClassifierMixin if is_classification else RegressorMixin
    return type(name, (mixin, WrapperAdapter), {})
