"""Finds the patches that a query or a view can read. Lengths are in grid units."""

from __future__ import annotations

import numpy as np

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import HostFunction
from sem_nerf_ros.compute.projection import GridFrame
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.field.blocks import (
    CORNER_COUNT,
    GEOMETRY_LAYER,
    MAX_COORDINATE_UNITS,
    SURFACE,
    BlockTree,
)
from sem_nerf_ros.field.grid import compute_cell, find_nodes, get_corner
from sem_nerf_ros.segmentation.chunk_layout import CHUNK_UNITS
from sem_nerf_ros.segmentation.patch_layout import PATCH_SHIFT
from sem_nerf_ros.segmentation.voxel_patches import VoxelPatchTable, get_voxel_entry

CHUNK_RADIUS_UNITS = 2 * CHUNK_UNITS  # a patch also owns voxels in the adjacent chunks


@HostFunction
def find_corner_patches(tree: BlockTree, table: VoxelPatchTable, points: Array) -> Array:
    """Return the patches at the corners of the cells of (n, 3) `points`, with repetitions."""
    patches = [np.int32(0)]
    for index in range(len(points)):
        point = points[index, 0], points[index, 1], points[index, 2]
        if not abs(point[0]) + abs(point[1]) + abs(point[2]) < 3 * MAX_COORDINATE_UNITS:
            continue
        node = find_nodes(tree, point)[SURFACE]
        cell = compute_cell(SURFACE, point)
        for corner in range(CORNER_COUNT):
            voxel, _ = get_corner(tree, node, GEOMETRY_LAYER, cell, corner)
            patch = np.int32(get_voxel_entry(table, voxel) >> PATCH_SHIFT)
            if patch != patches[-1]:
                patches.append(patch)
    return np.array(patches)


@HostFunction
def _select_within_planes(centers: Array, starts: Array, patches: Array, planes: Array) -> Array:
    selected = [np.int32(0)]
    for chunk in range(len(centers)):
        for plane in range(len(planes)):
            distance = planes[plane, 3]
            for axis in range(3):
                distance += planes[plane, axis] * centers[chunk, axis]
            if distance < -CHUNK_RADIUS_UNITS:
                break
        else:
            for index in range(starts[chunk], starts[chunk + 1]):
                selected.append(patches[index])
    return np.array(selected)[1:]


class FrustumCuller:
    """The patches of one revision of the graph, grouped by chunk."""

    def __init__(self, tree: BlockTree, patch_chunks: np.ndarray) -> None:
        patches = np.flatnonzero(patch_chunks).astype(np.int32)
        self._patches = patches[np.argsort(patch_chunks[patches], kind="stable")]
        chunks = patch_chunks[self._patches]
        starts = np.flatnonzero(np.diff(chunks, prepend=0))
        self._centers = (tree.block_index[chunks[starts], :3] + 0.5) * CHUNK_UNITS
        self._starts = np.append(starts, len(chunks))

    def select_patches(
        self, grid_frame: GridFrame, camera: Camera, pose: np.ndarray, max_depth_m: float
    ) -> np.ndarray:
        """Return a superset of the patches in the frustum of a view with a world `pose`."""
        corners = camera.rays(np.array([(-1, -1), (camera.width, camera.height)]))
        (left, top), (right, bottom) = corners[:, :2]
        normals = np.array(
            [(1, 0, -left), (-1, 0, right), (0, 1, -top), (0, -1, bottom), (0, 0, 1), (0, 0, -1)]
        )
        normals = normals / np.linalg.norm(normals, axis=1, keepdims=True) @ pose[:3, :3].T
        offsets = -normals @ grid_frame.to_grid_units(pose[:3, 3])
        offsets[-1] += max_depth_m / grid_frame.unit_m
        planes = np.column_stack([normals, offsets])
        return _select_within_planes(self._centers, self._starts, self._patches, planes)
