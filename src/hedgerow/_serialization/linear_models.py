"""Converts linear models to JSON-compatible data and back. The keys are part of the file format."""

from dataclasses import replace

import numpy as np

from hedgerow._jit.typing import Array
from hedgerow._loss.links import IDENTITY, LOG
from hedgerow._serialization.grid_results import read_grid_results, write_grid_results
from hedgerow._serialization.validation import JsonDict, check_array, check_finite_array, require
from hedgerow._table.schema import Schema
from hedgerow.linear_model._encoder import DesignEncoder
from hedgerow.linear_model._grid_results import GridDiagnostics, attach_grid_results
from hedgerow.linear_model._model import LinearDiagnostics, LinearModel, PenaltySearchResults
from hedgerow.svm._diagnostics import SvmDiagnostics


def write_encoder(encoder: DesignEncoder) -> JsonDict:
    """Return the data of `encoder`, without its schema."""
    return {"means": encoder.means, "gappy": encoder.missing_indicator_columns, "frequencies": encoder.frequencies}


def read_encoder(data: JsonDict, schema: Schema) -> DesignEncoder:
    """Return the validated encoder in `data`, for the columns of `schema`."""
    indicator_columns = check_array(data["gappy"], np.int64, "a column with missing values")
    require(np.diff([-1, *indicator_columns.tolist(), schema.n_columns]) > 0, "a column with missing values")
    means = check_finite_array(data["means"], (schema.n_columns,), "a column's mean")
    encoder = DesignEncoder(schema, means, indicator_columns, np.zeros(0))
    frequencies = check_finite_array(data["frequencies"], (encoder.n_terms,), "a level's frequency")
    return replace(encoder, frequencies=frequencies)


def write_linear_model(model: LinearModel) -> JsonDict:
    """Return the data of `model`, without its schema and classes."""
    facts = _drop_none_values({"form": model.probability_form, "is_flat": model.has_1d_target})
    if isinstance(model.diagnostics, LinearDiagnostics):
        facts |= _write_diagnostics(model.diagnostics)
    elif isinstance(model.diagnostics, SvmDiagnostics):
        facts |= write_svm_diagnostics(model.diagnostics)
    if isinstance(model.diagnostics, GridDiagnostics):
        facts["grid"] = write_grid_results(model.diagnostics.grid)
    if model.has_sparse_coef:
        facts["shows_sparse"] = True
    if model.link.is_logarithmic:
        facts["link"] = "log"
    if model.power:
        facts["power"] = model.power
    return {"design": write_encoder(model.encoder), "weights": model.weights, "facts": facts}


def read_linear_model(data: JsonDict, schema: Schema, classes: list[Array]) -> LinearModel:
    """Return the validated model in `data`, which has the given `schema` and `classes`."""
    encoder = read_encoder(data["design"], schema)
    n_outputs = len(data["weights"])
    valid_class_counts = n_outputs, max(2, n_outputs)
    require(n_outputs > 0 and all(len(labels) in valid_class_counts for labels in classes), "the number of classes")
    facts = data["facts"]
    require(isinstance(facts.get("form", ""), str), "the form of its probabilities")
    has_log_link = "link" in facts
    require(not has_log_link or (facts["link"] == "log" and n_outputs == 1 and not classes), "the link function")
    power = float(facts.get("power", 0))
    require(np.isfinite(power), "the Tweedie power")
    for column in schema.offset_columns:
        require(n_outputs == 1 and (has_log_link or not column.is_exposure), "an offset column")
    model: LinearModel = LinearModel(
        encoder=encoder,
        classes=classes,
        weights=check_finite_array(data["weights"], (n_outputs, encoder.n_terms + 1), "a coefficient"),
        probability_form=facts.get("form"),
        link=LOG if has_log_link else IDENTITY,
        power=power,
        has_1d_target=bool(facts["is_flat"]) if "is_flat" in facts else None,
        has_sparse_coef=bool(facts.get("shows_sparse")),
    )
    if "is_plain" in facts:  # a logistic, linear or generalized linear regression
        model = replace(model, diagnostics=_read_diagnostics(facts))
        return attach_grid_results(model, read_grid_results(facts["grid"])) if "grid" in facts else model
    if "primal" in facts:  # a linear SVM
        return replace(model, diagnostics=read_svm_diagnostics(facts))
    return model  # its coefficients were assigned


def _write_diagnostics(diagnostics: LinearDiagnostics) -> JsonDict:
    """Return the entries of "facts" for `diagnostics`. A field that does not apply has no entry."""
    search_results = diagnostics.search_results
    facts = {
        "cv": None if search_results is None else _write_search_results(search_results),
        "separating": diagnostics.separating_terms,
        "solver": diagnostics.solver_name,
        "singular": None if diagnostics.singular_values is None else np.asarray(diagnostics.singular_values),
        "rank": diagnostics.rank,
        "gaps": diagnostics.duality_gaps,
        "value": diagnostics.penalty_value,
        "n_steps": diagnostics.step_counts,
        "is_plain": diagnostics.is_unpenalized,
        "history": diagnostics.loss_histories,
    }
    return _drop_none_values(facts)


def _read_diagnostics(facts: JsonDict) -> LinearDiagnostics:
    """Return the diagnostics in `facts`. No kernel reads them, so their values are not validated."""
    return LinearDiagnostics(
        search_results=_read_search_results(facts["cv"]) if "cv" in facts else None,
        separating_terms=facts.get("separating"),
        solver_name=facts.get("solver"),
        singular_values=facts.get("singular"),
        rank=facts.get("rank"),
        duality_gaps=facts.get("gaps"),
        penalty_value=facts["value"],
        step_counts=facts["n_steps"],
        is_unpenalized=facts["is_plain"],
        loss_histories=facts["history"],
    )


def write_svm_diagnostics(diagnostics: SvmDiagnostics) -> JsonDict:
    """Return the entries of "facts" for the `diagnostics` of a linear or kernel SVM."""
    return {
        "squared_norm": diagnostics.squared_norm,
        "primal": diagnostics.primal_objective,
        "dual": diagnostics.dual_objective,
        "n_steps": diagnostics.n_steps,
        "is_converged": diagnostics.is_converged,
    }


def read_svm_diagnostics(data: JsonDict) -> SvmDiagnostics:
    """Return the diagnostics of a linear or kernel SVM from the entries of "facts" in `data`."""
    return SvmDiagnostics(
        squared_norm=data["squared_norm"],
        primal_objective=data["primal"],
        dual_objective=data["dual"],
        n_steps=data["n_steps"],
        is_converged=data["is_converged"],
    )


def _write_search_results(results: PenaltySearchResults) -> JsonDict:
    return {
        results.parameter_name: results.values,
        "held_out_loss": results.validation_loss,
        "standard_error": results.standard_error,
    }


def _read_search_results(data: JsonDict) -> PenaltySearchResults:
    parameter_name = "C" if "C" in data else "alpha"
    return PenaltySearchResults(
        parameter_name=parameter_name,
        values=data[parameter_name],
        validation_loss=data["held_out_loss"],
        standard_error=data["standard_error"],
    )


def _drop_none_values(data: JsonDict) -> JsonDict:
    return {key: value for key, value in data.items() if value is not None}
