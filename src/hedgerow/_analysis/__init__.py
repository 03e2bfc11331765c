"""Analyses of fitted models that the explainers, exporters, reports and model selection share."""
