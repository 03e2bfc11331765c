"""Losses and penalties, which boosting, the linear models and the linear SVMs share."""
