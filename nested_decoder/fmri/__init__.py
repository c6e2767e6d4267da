"""Input of fMRI volumes and surfaces."""
