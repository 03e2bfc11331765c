"""Converts the results of a fitted search to JSON-compatible data and back. The keys are part of the file format."""

from typing import Any, NoReturn

import numpy as np
from sklearn.metrics import check_scoring
from sklearn.model_selection._search import _yield_masked_array_for_each_param

from hedgerow._serialization.validation import JsonDict, require_known
from hedgerow._serialization.wrapper_parameters import ParameterReader, ParameterWriter, Placeholder

_RESULT_TABLES = ("cv_results_", "all_cv_results_")
_ATTRIBUTES = (
    *("best_index_", "best_score_", "multimetric_", "n_splits_", "refit_time_"),
    # Only a successive halving search has these.
    *("max_resources_", "min_resources_", "n_candidates_", "n_remaining_candidates_", "n_resources_"),
    *("n_iterations_", "n_possible_iterations_", "n_required_iterations_"),
)


def write_search_results(search: Any, writer: ParameterWriter) -> JsonDict:
    """Return the fitted attributes of `search`, other than its best estimator."""
    tables = {name: getattr(search, name) for name in _RESULT_TABLES if hasattr(search, name)}
    return {
        "attributes": {name: getattr(search, name) for name in _ATTRIBUTES if hasattr(search, name)},
        "best_params": _write_candidate(search.best_params_, writer),
        "tables": {name: _write_table(table, writer) for name, table in tables.items()},
    }


def _write_candidate(candidate: dict[str, Any], writer: ParameterWriter) -> JsonDict:
    return {name: writer.write_or_omit(value) for name, value in candidate.items()}


def _write_table(table: dict[str, Any], writer: ParameterWriter) -> JsonDict:
    """Return the candidates and the scores in `table`. Its masked ``param_…`` columns only repeat the candidates."""
    return {
        "candidates": [_write_candidate(candidate, writer) for candidate in table["params"]],
        "columns": {name: np.asarray(values) for name, values in table.items() if not name.startswith("param")},
    }


def read_search_results(search: Any, data: JsonDict, members: list[Any], reader: ParameterReader) -> None:
    """Give `search` the fitted attributes in `data`. Its best estimator is the only one of `members`."""
    [search.best_estimator_] = members
    for name, value in data["attributes"].items():
        require_known(name, _ATTRIBUTES, "attribute")
        setattr(search, name, value)
    search.best_params_ = _read_candidate(data["best_params"], reader)
    for name, table in data["tables"].items():
        require_known(name, _RESULT_TABLES, "attribute")
        setattr(search, name, _read_table(table, reader))
    search.scorer_ = _make_scorer(search)


def _read_candidate(data: JsonDict, reader: ParameterReader) -> dict[str, Any]:
    return {name: reader.read_value(value) for name, value in data.items()}


def _read_table(data: JsonDict, reader: ParameterReader) -> dict[str, Any]:
    candidates = [_read_candidate(candidate, reader) for candidate in data["candidates"]]
    return dict(_yield_masked_array_for_each_param(candidates)) | {"params": candidates} | data["columns"]


def _make_scorer(search: Any) -> Any:
    """Return the `scorer_` for the `scoring` of `search`: one scorer, or a dict of them by name."""
    scoring = search.scoring
    if scoring is Placeholder.NOT_SAVED:
        return _raise_omitted_scorer_error
    if scoring is None or isinstance(scoring, str):
        return check_scoring(search.best_estimator_, scoring)
    metrics = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
    return {name: check_scoring(search.best_estimator_, metric) for name, metric in metrics.items()}


def _raise_omitted_scorer_error(*arguments: Any, **keywords: Any) -> NoReturn:
    raise ValueError(
        "This search's scoring was a function, which a model file does not hold. Call that function on best_estimator_."
    )
