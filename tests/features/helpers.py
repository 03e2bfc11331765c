"""Reads the values of a fitted model's derived features."""

import pandas as pd

from hedgerow._table.tables import to_dense


def compute_features(model, X):
    """Return the encoded columns that `model` predicts from, as a frame with their names."""
    schema = model._model.schema
    return pd.DataFrame(to_dense(schema.encode(X)[0]), columns=schema.labels)


def list_feature_names(model):
    return model.derived_features_["name"].tolist()
