"""The PyTorch backend for cell images. It is imported lazily."""
