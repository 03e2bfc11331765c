"""The pruners by their short names. Importing this module registers the built-in ones."""

from hedgerow._utils.param_validation import Constraint, require_one_of
from hedgerow.tree._pruning import cost_complexity, error_based, one_pass, optimal  # noqa: F401
from hedgerow.tree._pruning.base import PRUNERS

__all__ = ["PRUNERS", "PRUNER_NAME"]

# The name is looked up at each check, so that a pruner that is defined later is accepted too.
PRUNER_NAME = Constraint(
    lambda value: isinstance(value, str) and value in PRUNERS, require_one_of(*PRUNERS).description
)
