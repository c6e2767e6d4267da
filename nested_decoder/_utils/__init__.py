"""Validation, table parsing and file output, independent of decoding."""
