"""A measured plane is opaque at every offset from the blocks' faces."""

import numpy as np
import pytest

from sem_nerf_ros import Camera, Mapper
from sem_nerf_ros.core.geometry.poses import look_at

CAMERA = Camera(80, 60, 300.0, 300.0, 39.5, 29.5)
VIEW_CAMERA = Camera(30, 20, 300.0, 300.0, 14.5, 9.5)


@pytest.mark.parametrize("direction", [1, -1])
def test_plane_has_no_holes_at_any_block_offset(direction):
    for distance_m in 1.5 + np.arange(32) * 0.002:  # one block at the default voxel_size
        mapper = Mapper()
        depth = np.full(CAMERA.shape, distance_m, np.float32)
        mapper.add_frame(CAMERA, look_at((0, 0, 1), (0, direction, 1)), depth=depth)
        for x_m in (0.1, 0.5):
            pose = look_at((x_m, 0.2 * direction, 1.2), (0, direction * distance_m, 1))
            assert mapper.render(VIEW_CAMERA, pose).depth.all(), distance_m
