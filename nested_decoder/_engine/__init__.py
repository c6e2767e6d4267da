"""Nested cross-validation: splitting, job dispatch, selection, refit and scoring."""
