"""Growing the grid: coarse blocks for views without depth, and finer ones where rays fail."""

from __future__ import annotations

import math

import numpy as np

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import HostFunction
from sem_nerf_ros.compute.projection import GridFrame
from sem_nerf_ros.compute.scalar import floor
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.field.block_selection import find_corner_blocks
from sem_nerf_ros.field.blocks import (
    BLOCK_SHIFT,
    BLOCK_SIDE,
    COARSE,
    CORNER_COUNT,
    DETAIL,
    GEOMETRY_LAYER,
    LAYER_COUNT,
    LEVEL_SHIFTS,
    SEMANTIC_LAYER,
    SURFACE,
    VOXELS_PER_BLOCK,
    BlockTree,
    compute_block_indices,
    get_slot,
    hash_coordinates,
)
from sem_nerf_ros.field.grid import SparseGrid, find_nodes
from sem_nerf_ros.training.batch import (
    COLOR_ERROR,
    DEPTH_ERROR,
    FEATURE_GRADIENT_SQUARED,
    FOOTPRINT,
    SPREAD,
)

INITIAL_DENSITY = 0.5  # added to the logit of empty space; a ray crosses a few metres of it
# A ray fails above these.
MAX_FEATURE_GRADIENT_SQUARED = 0.1
MAX_DEPTH_ERROR = 0.5
MAX_COLOR_ERROR = 0.25
# The failures that create a block, by level: where geometry is inferred, and where it is measured.
REQUIRED_FAILURE_COUNTS = np.array([[0, 24, 6, 6], [0, 0, 3, 4]])
FAILURE_HALF_LIFE_BATCHES = 256
# The width of a pixel, in voxels of the new level. Inferred geometry below the minimum is directly
# in front of the camera.
MAX_FOOTPRINT_VOXELS = 4
MIN_INFERRED_FOOTPRINT_VOXELS = 0.15
# By level: inferred geometry is subdivided only as it concentrates into a surface.
MAX_SPREAD_UNITS = np.array([0, 80, 30, 12])
INFERRED_DELAY_BATCHES = 100
MAX_DISAGREEMENT_UNITS = 0.3  # beyond this, finer geometry would only fit the noise
MAX_BUDGET_FRACTION = 0.4  # the rest is reserved for new space

_COUNTER_COUNT = 1 << 20
_LEVEL_HASH_PRIME = 2654435761
_BOTH_LAYERS = 2
_LAYERS_COLUMN = 4
_REQUESTED_LAYERS = {
    GEOMETRY_LAYER: (GEOMETRY_LAYER,),
    SEMANTIC_LAYER: (SEMANTIC_LAYER,),
    _BOTH_LAYERS: (GEOMETRY_LAYER, SEMANTIC_LAYER),
}


def initialize_frustum_density(
    grid: SparseGrid, grid_frame: GridFrame, camera: Camera, pose: np.ndarray
) -> None:
    """Cover a view's frustum with coarse blocks. New ones get a low density, to have a gradient."""
    spacing_m = ((BLOCK_SIDE // 2) << LEVEL_SHIFTS[COARSE]) * grid_frame.unit_m
    far_m = grid_frame.max_depth
    far_side_m = far_m * max(camera.width / camera.fx, camera.height / camera.fy)
    side_count = math.ceil(far_side_m / spacing_m) + 1
    columns = np.linspace(0, camera.width, side_count)
    rows = np.linspace(0, camera.height, side_count)
    pixels = np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 1, 2)
    points = camera.rays(pixels) * np.arange(0, far_m, spacing_m)[:, None]
    points = points[np.linalg.norm(points, axis=-1) <= far_m]
    points = grid_frame.to_grid_units(transform_points(pose, points))
    block_indices = find_corner_blocks(compute_block_indices(points, COARSE), 0, COARSE)
    first_new_slot = grid.blocks.count_slots(GEOMETRY_LAYER)
    grid.allocate(block_indices, GEOMETRY_LAYER, SEMANTIC_LAYER)
    end_slot = grid.blocks.count_slots(GEOMETRY_LAYER)
    voxels = np.arange(first_new_slot * VOXELS_PER_BLOCK, end_slot * VOXELS_PER_BLOCK)
    grid.write_voxels("geometry", voxels, np.full(len(voxels), INITIAL_DENSITY))


class Subdivider:
    def __init__(self, grid: SparseGrid) -> None:
        self._grid = grid
        self._failure_counts = np.zeros(_COUNTER_COUNT, np.uint8)  # by hash of the missing block
        self._batch_count = 0

    def subdivide_failing_blocks(self, rays: np.ndarray, disagreement: float) -> None:
        """Count the failures in the `Batch.rays` of a step, and add blocks where they recur."""
        self._batch_count += 1
        if self._batch_count % FAILURE_HALF_LIFE_BATCHES == 0:
            self._failure_counts //= 2
        if self._grid.budget_fraction > MAX_BUDGET_FRACTION:
            return
        can_subdivide_inferred = self._batch_count > INFERRED_DELAY_BATCHES
        is_noisy = disagreement > MAX_DISAGREEMENT_UNITS
        requests = _request_blocks(
            self._grid.blocks.tree, rays, self._failure_counts, can_subdivide_inferred, is_noisy
        )
        for code, layers in _REQUESTED_LAYERS.items():
            block_indices = requests[requests[:, _LAYERS_COLUMN] == code, :_LAYERS_COLUMN]
            if len(block_indices):
                self._grid.allocate(block_indices, *layers)


@HostFunction
def _request_blocks(
    tree: BlockTree,
    rays: Array,
    failure_counts: Array,
    can_subdivide_inferred: bool,
    is_noisy: bool,
) -> Array:
    """Return rows of x, y, z, level and layers for the blocks that enough failing rays lack."""
    requests = np.empty((LAYER_COUNT * CORNER_COUNT * len(rays), 5), np.int32)
    count = 0
    for row in range(len(rays)):
        footprint = rays[row, FOOTPRINT]
        if footprint == 0:
            continue
        for layer in range(LAYER_COUNT):
            if layer == SEMANTIC_LAYER:
                has_failed = rays[row, FEATURE_GRADIENT_SQUARED] > MAX_FEATURE_GRADIENT_SQUARED
            else:
                has_depth_error = rays[row, DEPTH_ERROR] > MAX_DEPTH_ERROR
                has_color_error = rays[row, COLOR_ERROR] > MAX_COLOR_ERROR
                has_failed = (has_depth_error or has_color_error) and not is_noisy
            if not has_failed:
                continue

            # Find the coarsest level that is missing at the ray's point.
            point = rays[row, 0], rays[row, 1], rays[row, 2]
            nodes = find_nodes(tree, point)
            is_measured = tree.measured[nodes[SURFACE]]
            level = SURFACE if is_measured else COARSE
            while level <= DETAIL and get_slot(tree, nodes[level], layer):
                level += 1
            if level == COARSE or level > DETAIL:
                continue
            spacing = 1 << LEVEL_SHIFTS[level]
            if footprint > MAX_FOOTPRINT_VOXELS * spacing:
                continue
            is_at_camera = level >= SURFACE and footprint < MIN_INFERRED_FOOTPRINT_VOXELS * spacing
            is_diffuse = rays[row, SPREAD] > MAX_SPREAD_UNITS[level]
            if not is_measured and (is_at_camera or is_diffuse or not can_subdivide_inferred):
                continue

            shift = LEVEL_SHIFTS[level] + BLOCK_SHIFT
            x, y, z = floor(point[0]), floor(point[1]), floor(point[2])
            key = hash_coordinates(x >> shift, y >> shift, z >> shift)
            key ^= (LAYER_COUNT * level + layer) * _LEVEL_HASH_PRIME
            key &= len(failure_counts) - 1
            failure_counts[key] += 1
            if failure_counts[key] < REQUIRED_FAILURE_COUNTS[is_measured, level]:
                continue
            failure_counts[key] = 0
            layers = layer if is_measured else _BOTH_LAYERS
            for block_z in range(z >> shift, ((z + spacing) >> shift) + 1):
                for block_y in range(y >> shift, ((y + spacing) >> shift) + 1):
                    for block_x in range(x >> shift, ((x + spacing) >> shift) + 1):
                        requests[count] = block_x, block_y, block_z, level, layers
                        count += 1
    return requests[:count]
