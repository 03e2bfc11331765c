"""scikit-learn's meta-estimators around hedgerow's estimators: their structure, and an adapter to `Estimator`."""
