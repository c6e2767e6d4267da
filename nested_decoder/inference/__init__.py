"""Analyses that fit several estimators: comparisons, permutations and cohorts."""
