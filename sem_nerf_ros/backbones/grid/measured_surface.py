"""The surface that depth images put into the grid, as points or as a mesh in the world frame.

Points are sampled a few chunks at a time. Chunks are addressed by their coordinates, so the grid
may grow or be renumbered between slices.
"""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from sem_nerf_ros.backbones.backbone import Surface
from sem_nerf_ros.backbones.grid.point_queries import query_colors
from sem_nerf_ros.backbones.grid.predictor import ClassPredictor
from sem_nerf_ros.compute.projection import GridFrame
from sem_nerf_ros.core.geometry.cell_index import CellIndex, compute_cell_keys
from sem_nerf_ros.core.shared_arrays import ArrayBuilder
from sem_nerf_ros.core.slices import Slices, split_range
from sem_nerf_ros.field.blocks import BLOCK_SIDE, LEVEL_COLUMN, MIDDLE, SURFACE
from sem_nerf_ros.field.grid import SparseGrid
from sem_nerf_ros.field.mesh import extract_mesh
from sem_nerf_ros.field.surface import mark_surfels, write_surfels
from sem_nerf_ros.labels.class_changes import ClassChanges
from sem_nerf_ros.labels.propagation import LabelPropagator
from sem_nerf_ros.segmentation.chunk_layout import CHUNK_SIDE

TYPICAL_SURFELS_PER_BLOCK = 9
CHUNKS_PER_SLICE = 256
POINTS_PER_SLICE = 1 << 15
MAX_SLICED_PASS_COUNT = 2  # of `find_regions_in_slices`, before one without interruption


class MeasuredSurface:
    """The `SurfaceSampler` of a grid."""

    def __init__(
        self,
        grid: SparseGrid,
        grid_frame: GridFrame,
        voxel_size_m: float,
        propagator: LabelPropagator,
        predictor: ClassPredictor,
    ) -> None:
        self._grid = grid
        self._grid_frame = grid_frame
        self._voxel_size_m = voxel_size_m
        self._propagator = propagator
        self._predictor = predictor
        self.snapshot_count = 0

    def extract_surface_in_slices(self, spacing_m: float, max_points: int) -> Slices[Surface]:
        """Return at most `max_points` points, whose spacing is a power of two times a voxel's."""
        block_count = np.count_nonzero(self._grid.blocks.tree.measured)
        stride = 2 ** max(round(math.log2(spacing_m / self._voxel_size_m)), 0)
        while block_count * TYPICAL_SURFELS_PER_BLOCK > max_points * stride**2:
            stride *= 2
        while (surface := (yield from self._sample_chunks(stride, max_points))) is None:
            stride *= 2
        return surface

    def extract_mesh(self) -> tuple[Surface, np.ndarray]:
        """Return the vertices, and (m, 3) triangles that index them."""
        grid = self._grid
        nodes = grid.blocks.get_level_nodes(SURFACE)
        nodes = nodes[grid.blocks.tree.measured[nodes] > 0]
        vertices, normals, triangles = extract_mesh(grid, nodes)
        color = query_colors(grid.device, grid.arrays, vertices)
        points = self._grid_frame.to_world(vertices)
        return Surface(points, normals, color, True, self._voxel_size_m), triangles

    def find_class_changes(self, since_revision: int | None) -> ClassChanges:
        return self._predictor.find_class_changes(since_revision)

    def complete_regions(self) -> None:
        self._propagator.complete_graph()

    def find_regions_in_slices(self, points: np.ndarray) -> Slices[np.ndarray]:
        propagator = self._propagator
        yield from propagator.complete_graph_in_slices()
        patches = np.zeros(len(points), np.int32)
        for pass_index in range(MAX_SLICED_PASS_COUNT + 1):
            graph_revision = propagator.graph_revision
            for rows in split_range(len(points), POINTS_PER_SLICE):
                if pass_index < MAX_SLICED_PASS_COUNT:
                    yield
                units = self._grid_frame.to_grid_units(points[rows])
                patches[rows] = propagator.locator.find_surface_patches(units)
            if graph_revision == propagator.graph_revision:  # otherwise patches have other ids
                break
        return propagator.graph.parts.patch_regions[patches]

    def _sample_chunks(self, stride: int, max_points: int) -> Slices[Surface | None]:
        """Return surfels that are `stride` voxels apart, or None if they exceed `max_points`."""
        chunks, slice_starts = self._list_chunks(stride)
        points, normals = ArrayBuilder((3,), np.float64), ArrayBuilder((3,), np.float32)
        colors = ArrayBuilder((3,), np.uint8)
        point_counts = np.zeros(len(chunks), np.int64)
        for start, stop in pairwise([*slice_starts, len(chunks)]):
            yield
            nodes, chunk_rows = self._find_measured_nodes(chunks[start:stop])
            masks, counts = mark_surfels(self._grid, nodes, min(stride, BLOCK_SIDE))
            if stride > BLOCK_SIDE:
                rows = self._select_one_block_per_cell(nodes, counts, stride)
                nodes, chunk_rows = nodes[rows], chunk_rows[rows]
                masks, counts = masks[rows], counts[rows]
            if points.row_count + counts.sum() > max_points:
                return None
            point_counts[start:stop] = np.bincount(chunk_rows, counts, stop - start)
            surfels = write_surfels(self._grid, nodes, masks, counts)
            points.append_rows(self._grid_frame.to_world(surfels.points))
            normals.append_rows(surfels.normals)
            colors.append_rows(np.clip(surfels.colors, 0, 1) * 255 + 0.5)
        return Surface(
            points.build_array(),
            normals.build_array(),
            colors.build_array(),
            is_measured=True,
            spacing_m=stride * self._voxel_size_m,
            chunk_index=CellIndex(compute_cell_keys(chunks[:, :LEVEL_COLUMN]), point_counts),
        )

    def _list_chunks(self, stride: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the (m, 4) chunks, and the first row of each slice. No cell spans two slices."""
        blocks = self._grid.blocks
        chunks = blocks.tree.block_index[blocks.get_level_nodes(MIDDLE)]
        cell_keys = compute_cell_keys(chunks[:, :LEVEL_COLUMN] // max(stride // CHUNK_SIDE, 1))
        order = np.argsort(cell_keys, kind="stable")
        cell_keys = cell_keys[order]
        return chunks[order], np.unique(np.searchsorted(cell_keys, cell_keys[::CHUNKS_PER_SLICE]))

    def _find_measured_nodes(self, chunks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the measured surface blocks in the (m, 4) `chunks`, and each one's chunk row."""
        blocks = self._grid.blocks
        children = blocks.tree.children[blocks.tree.child_row[blocks.find_nodes(chunks)]]
        is_measured = blocks.tree.measured[children] > 0
        return children[is_measured], np.nonzero(is_measured)[0]

    def _select_one_block_per_cell(
        self, nodes: np.ndarray, counts: np.ndarray, stride: int
    ) -> np.ndarray:
        """Return the ascending rows of the first block with a surfel in each cube of `stride`."""
        rows = np.flatnonzero(counts)
        block_indices = self._grid.blocks.tree.block_index[nodes[rows], :LEVEL_COLUMN]
        cell_keys = compute_cell_keys(block_indices.astype(np.int64) // (stride // BLOCK_SIDE))
        return rows[np.sort(np.unique(cell_keys, return_index=True)[1])]
