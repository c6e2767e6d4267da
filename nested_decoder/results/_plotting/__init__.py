"""Plots of result tables. Each function takes ``ax`` and returns it."""
