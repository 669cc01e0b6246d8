"""The numerical methods behind the estimators of ids, features and moments, on NumPy alone."""
