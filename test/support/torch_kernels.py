"""A reference for the grid's interpolation in plain torch. Lengths are in grid units.

It uses only the stored values and the block indices, not the tree's links.
"""

from itertools import product

import numpy as np
import torch

from sem_nerf_ros.field.blocks import (
    BLOCK_SIDE,
    CORNER_COUNT,
    GEOMETRY_LAYER,
    LEVEL_COUNT,
    LEVEL_SHIFTS,
    SURFACE,
    VOXELS_PER_BLOCK,
)
from sem_nerf_ros.field.grid import EMPTY_LOGIT, FLOAT_LAYOUTS

CORNER_OFFSETS = torch.tensor(list(product((0, 1), repeat=3)))
VOXEL_STRIDES = torch.tensor([1, BLOCK_SIDE, BLOCK_SIDE**2])


class ReferenceField:
    """A differentiable float64 copy of a `SparseGrid`."""

    def __init__(self, grid):
        tree = grid.blocks.get_trimmed_tree()
        block_indices = map(tuple, tree.block_index[1:].tolist())
        self._nodes = {index: node for node, index in enumerate(block_indices, start=1)}
        self._slots = torch.tensor(tree.links[:, :, 0]).long()
        self._is_measured = torch.tensor(tree.measured > 0)
        self.values = {
            name: torch.tensor(grid.get_block_view(name)).double().flatten(0, 1).requires_grad_()
            for name in FLOAT_LAYOUTS
        }

    def is_measured(self, points):
        lattice_points = (points / 2 ** LEVEL_SHIFTS[SURFACE]).floor().long()
        return self._is_measured[self._find_nodes(lattice_points, SURFACE)]

    def compute_corners(self, layer, level, points):
        """Return (n, 8) voxels and their trilinear weights.

        A weight is 0 where the level does not contribute or the voxel is missing.
        """
        scaled_points = points.double() / 2 ** LEVEL_SHIFTS[level]
        corners = scaled_points.floor().long()[:, None] + CORNER_OFFSETS
        nodes = self._find_nodes(corners.flatten(0, 1), level)
        slots = self._slots[nodes, layer].reshape(-1, CORNER_COUNT)
        is_active = slots[:, 0] > 0
        if layer == GEOMETRY_LAYER and level < SURFACE:
            is_active &= ~self.is_measured(points)
        weights = (1 - (scaled_points[:, None] - corners).abs()).prod(2)
        voxels = slots * VOXELS_PER_BLOCK + (corners % BLOCK_SIDE * VOXEL_STRIDES).sum(2)
        return voxels, torch.where((slots > 0) & is_active[:, None], weights, 0)

    def sample_array(self, name, points):
        """Return the voxel array `name` at (n, 3) `points`, summed over the levels."""
        total = float(EMPTY_LOGIT) if name == "geometry" else 0
        for level in range(LEVEL_COUNT):
            voxels, weights = self.compute_corners(FLOAT_LAYOUTS[name].layer, level, points)
            total = total + torch.einsum("nc,nc...->n...", weights, self.values[name][voxels])
        return total

    def _find_nodes(self, lattice_points, level):
        blocks = (lattice_points // BLOCK_SIDE).numpy()
        keys = blocks @ (1, 1 << 20, 1 << 40)
        _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
        nodes = [self._nodes.get((*block, level), 0) for block in blocks[first_rows].tolist()]
        return torch.tensor(nodes)[inverse]
