"""Prediction with fitted trees. `predictor` traverses packed forests, and `fractional` any single tree."""
