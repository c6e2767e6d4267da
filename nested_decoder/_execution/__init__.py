"""Threads, processes, Dask and checkpoints, independent of decoding."""
