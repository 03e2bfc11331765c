"""Compares the model families on one table by cross-validation."""
