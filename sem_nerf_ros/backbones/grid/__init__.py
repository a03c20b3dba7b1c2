"""The default backbone: sparse voxel grids."""
