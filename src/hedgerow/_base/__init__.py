"""What every estimator shares: parameter validation, input validation, scoring and the fitted model."""
