import numpy as np
import pytest
from surface_clouds import create_cloud, create_patch, create_scene, get_cell

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import look_at
from sem_nerf_ros.navigation.geometry import DepthView
from sem_nerf_ros.navigation.grid import FREE, OCCUPIED, UNKNOWN
from sem_nerf_ros.navigation.history import SceneHistory
from sem_nerf_ros.navigation.settings import OccupancySettings

FLOOR = create_patch(1, (0, 0, 0), (4, 3))
TABLE = create_patch(2, (1, 0, 0.7), (0.6, 0.6))
CABLE_ID = 3


def compute_grid(*patches, history=None, views=(), **settings):
    scene = create_scene(create_cloud(*patches), history, views=views)
    return scene.compute_occupancy_grid(OccupancySettings(**settings))


def test_only_surface_in_the_band_is_an_obstacle():
    grid = compute_grid(FLOOR, TABLE)
    assert [get_cell(grid, x, 0) for x in (0, 1, 3)] == [FREE, OCCUPIED, UNKNOWN]
    assert get_cell(compute_grid(FLOOR, TABLE, occupancy_max_height=0.5), 1, 0) == FREE


@pytest.mark.parametrize(("floor_z", "expected"), [(-1.51, -1.5), (0.01, 0.0)])
def test_grid_lies_on_the_ground(floor_z, expected):
    grid = compute_grid(create_patch(1, (0, 0, floor_z), (4, 3)))
    assert grid.elevation == pytest.approx(expected)


def test_drop_is_an_obstacle():
    assert (
        get_cell(compute_grid(FLOOR, create_patch(1, (2.3, 0, -0.4), (0.4, 1))), 2.3, 0) == OCCUPIED
    )


def test_space_that_rays_crossed_is_free_without_measured_ground():
    camera = Camera(40, 30, 30.0, 30.0, 19.5, 14.5)
    view = DepthView(camera, look_at((1, 0, 0.4), (2, 0, 0.4)), np.full(camera.shape, 2.5))
    grid = compute_grid(FLOOR, views=(view,))
    assert [get_cell(grid, x, 0) for x in (2.5, 3.2, 3.6)] == [FREE, FREE, UNKNOWN]
    assert get_cell(grid, 2.5, 2) == UNKNOWN  # outside the view


def test_bounds_only_grow_and_do_so_in_steps():
    history = SceneHistory()
    first = compute_grid(FLOOR, history=history)
    slightly_larger = compute_grid(FLOOR, create_patch(1, (2, 0, 0), (1, 1)), history=history)
    larger = compute_grid(FLOOR, create_patch(1, (-5, 0, 0), (1, 1)), history=history)
    smaller = compute_grid(FLOOR, history=history)
    assert (slightly_larger.origin, slightly_larger.cells.shape) == (
        first.origin,
        first.cells.shape,
    )
    assert (smaller.origin, smaller.cells.shape) == (larger.origin, larger.cells.shape)
    assert larger.origin == pytest.approx((-8, -4))


def test_goal_is_not_behind_a_keepout_zone():
    cloud = create_cloud(FLOOR, TABLE, create_patch(CABLE_ID, (-0.6, 0, 0.01), (0.1, 3)))
    names = {1: "floor", 2: "table"}
    start = (-1.7, 0, 0)
    assert create_scene(cloud, names=names).find_goal("table", start).pose[0, 3] > -0.3
    scene = create_scene(cloud, names=names, keepout_ids=frozenset([CABLE_ID]))
    with pytest.raises(InputError, match="none can be reached"):
        scene.find_goal("table", start)


def test_empty_scene_has_no_results():
    scene = create_scene(create_cloud())
    assert scene.compute_occupancy_grid(OccupancySettings()).cells.tolist() == [[UNKNOWN]]
    assert scene.find_objects() == scene.find_rooms() == []
    assert scene.find_room_at((0, 0, 0)) is None
