"""Conversion of images to a matrix of samples by features."""
