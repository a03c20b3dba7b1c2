"""One optimisation step of the voxel field."""
