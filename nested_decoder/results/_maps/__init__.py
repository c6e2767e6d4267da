"""Maps of scores over spheres or regions: their tables, plots and report."""
