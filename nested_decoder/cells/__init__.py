"""Input and preprocessing of cell images. PyTorch is not required."""
