"""Spheres and atlas regions, as subsets of the features of a mask."""
