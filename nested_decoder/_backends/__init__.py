"""Backends fit the candidates of a job and predict. They do not implement nesting."""
