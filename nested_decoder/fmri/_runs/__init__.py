"""Conversion of runs and their events to labeled samples."""
