"""The array operations of the L2 solvers, on NumPy or PyTorch."""
