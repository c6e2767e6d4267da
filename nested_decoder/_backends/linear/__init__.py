"""Regularization-path solvers for the named linear estimators."""
