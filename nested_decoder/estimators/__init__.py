"""The public estimators, their parameter validation and their persistence."""
