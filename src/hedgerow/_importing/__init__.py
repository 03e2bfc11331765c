"""Converts the tree models of LightGBM, XGBoost and scikit-learn to hedgerow's estimators."""
