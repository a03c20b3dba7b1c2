"""Finds the patch at or near a point. Points are in grid units."""

from __future__ import annotations

import numpy as np

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import Kernel
from sem_nerf_ros.field.blocks import GEOMETRY_LAYER, SURFACE, compute_block_indices
from sem_nerf_ros.field.grid import GridArrays, SparseGrid
from sem_nerf_ros.labels.classification import PropagationArrays, find_patch
from sem_nerf_ros.labels.path_search import create_unreached_paths
from sem_nerf_ros.segmentation.graph import SurfaceGraph
from sem_nerf_ros.segmentation.patch_layout import ANCHOR
from sem_nerf_ros.segmentation.voxel_patches import VoxelPatchTable


@Kernel
def _find_patches(
    i: int, grid: GridArrays, propagation: PropagationArrays, points: Array, patches: Array
) -> None:
    patches[i] = find_patch(grid, propagation, (points[i, 0], points[i, 1], points[i, 2]))


class PatchLocator:
    """`arrays` holds the graph on the device, with no labels.

    `max_distance_units` is how far from the surface a label's point may lie.
    """

    def __init__(self, grid: SparseGrid, graph: SurfaceGraph, max_distance_units: float) -> None:
        self._grid = grid
        self._graph = graph
        self._max_distance_units = max_distance_units
        self.upload_graph()

    def upload_graph(self) -> None:
        """It must be called when the graph has changed."""
        device = self._grid.device
        class_ids, costs = create_unreached_paths(1)
        self.arrays = PropagationArrays(
            voxel_patches=VoxelPatchTable(*map(device.put, self._graph.voxel_patches.table)),
            patches=device.put(self._graph.patches),
            class_ids=device.put(class_ids),
            costs=device.put(costs),
            first_points=device.zeros(len(self._graph.patches), np.int32),
            label_points=device.zeros((1, 3)),
            point_class_ids=device.zeros(1, np.int32),
            next_points=device.zeros(1, np.int32),
            has_classes=False,
        )

    def find_surface_patches(self, points: np.ndarray) -> np.ndarray:
        """Return the patch at each of the (n, 3) `points`, or 0."""
        device = self._grid.device
        output = device.empty(len(points), np.int32)
        device.run(
            _find_patches, len(points), self._grid.arrays, self.arrays, device.put(points), output
        )
        return device.get(output)

    def find_seed_patches(self, points: np.ndarray) -> np.ndarray:
        """Return the patch at or near each of the (n, 3) `points`, or 0."""
        patches = self.find_surface_patches(points)
        for index in np.flatnonzero(patches == 0):
            patches[index] = self._find_nearest_patch(points[index])
        return patches

    def _find_nearest_patch(self, point: np.ndarray) -> int:
        """Return the patch whose anchor is nearest, or 0 if none is within the maximum distance."""
        blocks = self._grid.blocks
        radius = self._max_distance_units
        lower, upper = compute_block_indices(np.array([point - radius, point + radius]), SURFACE)
        block_indices = np.mgrid[tuple(map(slice, lower, upper + 1))].reshape(4, -1).T
        slots = blocks.get_slots(blocks.find_nodes(block_indices), GEOMETRY_LAYER)
        candidates = np.setdiff1d(self._graph.voxel_patches.list_patches(slots)[1], 0)
        anchors = self._graph.patches[candidates, ANCHOR : ANCHOR + 3]
        distances = np.linalg.norm(anchors - point, axis=1)
        if not len(candidates) or float(distances.min()) > radius:
            return 0
        return int(candidates[distances.argmin()])
