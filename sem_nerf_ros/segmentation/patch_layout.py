"""The array layouts of the surface graph, and the distance from a point to a patch."""

from __future__ import annotations

import math

from numpy import float32 as f32

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import jitable
from sem_nerf_ros.compute.primitives import ZERO, Point

# The first column of each field in a row of `patches`. All fields but AREA have three columns.
CENTER = 0  # grid units
NORMAL = 3
OPPONENT_COLOR = 6
AREA = 9  # the number of surfels
ANCHOR = 10  # the position of the most central surfel, in grid units
PATCH_COLUMN_COUNT = 13

# The columns of `links` that follow the two patch ids.
CONTACT_COUNT = 2  # the number of adjacent surfel pairs

# The columns of `merges`, which has one row for each link.
MERGE_HEIGHT = 0  # the boundary strength at which the link's two sides merged
LOG_AREA_RATIO = 1  # log(second side's area / first side's area) at that merge
COLOR_CONTRAST = 2

# A voxel's entry in `VoxelPatches` is (nearest patch << PATCH_SHIFT) | (ON_SURFACE or 0).
PATCH_SHIFT = 1
ON_SURFACE = 1

BLACK_LEVEL = f32(0.06)  # bounds the logarithm of a dark channel
CHROMA_WEIGHT = 4  # relative to lightness, on squared differences
PLANE_DISTANCE_WEIGHT_PER_UNIT = f32(0.25)
MIN_PATCH_DISTANCE = f32(0.02)


@jitable
def compute_opponent_color(color: Point) -> Point:
    """Convert RGB in [0, 1] to logarithmic (lightness, red - green, yellow - blue).

    Shading scales all channels equally, so it changes mostly the lightness.
    """
    red = f32(math.log(max(color[0], ZERO) + BLACK_LEVEL))
    green = f32(math.log(max(color[1], ZERO) + BLACK_LEVEL))
    blue = f32(math.log(max(color[2], ZERO) + BLACK_LEVEL))
    return (red + green + blue) * f32(1 / 3), red - green, f32(0.5) * (red + green) - blue


@jitable
def compute_patch_distance(patches: Array, patch: int, point: Point, color: Point) -> f32:
    """Return log(plane distance + colour distance) from a point, with opponent `color`."""
    height = ZERO
    for axis in range(3):
        height += (point[axis] - patches[patch, CENTER + axis]) * patches[patch, NORMAL + axis]
    lightness = color[0] - patches[patch, OPPONENT_COLOR]
    red_green = color[1] - patches[patch, OPPONENT_COLOR + 1]
    yellow_blue = color[2] - patches[patch, OPPONENT_COLOR + 2]
    squared_chroma = red_green * red_green + yellow_blue * yellow_blue
    color_distance = f32(math.sqrt(lightness * lightness + f32(CHROMA_WEIGHT) * squared_chroma))
    plane_distance = PLANE_DISTANCE_WEIGHT_PER_UNIT * abs(height)
    return f32(math.log(MIN_PATCH_DISTANCE + plane_distance + color_distance))
