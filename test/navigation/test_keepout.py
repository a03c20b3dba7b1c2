from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from surface_clouds import create_cloud, create_patch, create_scene, get_cell

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import look_at
from sem_nerf_ros.navigation.grid import FREE, OCCUPIED, UNKNOWN
from sem_nerf_ros.navigation.ground import find_ground
from sem_nerf_ros.navigation.settings import KeepoutSettings

FLOOR = 1
MAT = 32768
CEILING = 3
ROOM = [create_patch(FLOOR, (0, 0, 0), (4, 3)), create_patch(MAT, (1, -0.5, 0.01), (1.0, 0.6))]


def compute_cloud_mask(cloud, class_ids, settings):
    return create_scene(cloud, keepout_ids=frozenset(class_ids)).compute_keepout_mask(settings)


def compute_patch_mask(*patches, spacing=0.02, **settings):
    settings = {"keepout_margin": 0.0, **settings}
    return compute_cloud_mask(
        create_cloud(*patches, spacing=spacing), [MAT], KeepoutSettings(**settings)
    )


@pytest.mark.parametrize(("spacing", "resolution"), [(0.02, 0.05), (0.02, 0.01), (0.06, 0.05)])
def test_mask_covers_zone_without_holes(spacing, resolution):
    mask = compute_patch_mask(*ROOM, spacing=spacing, keepout_resolution=resolution)
    inside = [(x, y) for x in np.linspace(0.57, 1.43, 40) for y in np.linspace(-0.73, -0.27, 30)]
    assert {get_cell(mask, x, y) for x, y in inside} == {OCCUPIED}
    assert {get_cell(mask, x - 2, y) for x, y in inside} == {FREE}
    assert (mask.cells == OCCUPIED).sum() * resolution**2 == pytest.approx(0.6, rel=0.1)


def test_only_measured_ground_is_free():
    overhead = [
        create_patch(CEILING, (3, 0, 2.5), (8, 3), facing=-1),
        create_patch(0, (3, 0, 0.7), (1, 1)),
    ]
    unmeasured = [
        create_patch(FLOOR, (5, 0, 0), (1, 1), measured=False),
        create_patch(MAT, (-1, 0, 0), (0.5, 0.5), measured=False),
    ]
    mask = compute_patch_mask(*ROOM, *overhead, *unmeasured)
    assert get_cell(mask, 0, 0.01) == FREE
    assert {get_cell(mask, x, 0.01) for x in (3, 5, 6.5, -1)} == {UNKNOWN}


def test_margin_extends_beyond_mapped_area():
    mask = compute_patch_mask(*ROOM, keepout_margin=0.7)
    values = [get_cell(mask, x, -0.5) for x in (-0.23, -0.17, 2.17, 2.23)]
    assert values == [FREE, OCCUPIED, OCCUPIED, UNKNOWN]


def test_mask_is_unchanged_at_utm_coordinates():
    utm_offset = (500_000, 5_400_000, 90)
    mask = compute_patch_mask(*(patch._replace(center=patch.center + utm_offset) for patch in ROOM))
    assert np.array_equal(mask.cells, compute_patch_mask(*ROOM).cells)
    assert mask.origin == pytest.approx((499_996, 5_399_996), abs=1e-6)


def test_empty_map_is_unknown():
    assert compute_patch_mask().cells.tolist() == [[UNKNOWN]]


def test_oversized_mask_is_rejected():
    with pytest.raises(InputError, match="raise keepout_resolution"):
        compute_patch_mask(*ROOM, create_patch(FLOOR, (900, 900, 0), (1, 1)))


def test_default_margin_is_robot_radius():
    mask = compute_cloud_mask(create_cloud(*ROOM), [MAT], KeepoutSettings())
    assert [get_cell(mask, x, -0.5) for x in (0.17, 0.23)] == [FREE, OCCUPIED]


def test_ground_under_furniture_is_not_free_but_a_doorway_is():
    table = create_patch(0, (-1, 0.5, 0.7), (0.6, 0.6))
    plinth = create_patch(0, (-1, -1, 0.12), (0.4, 0.4))
    lintel = create_patch(0, (0, 1, 2.0), (0.9, 0.2), facing=-1)
    mask = compute_patch_mask(*ROOM, table, plinth, lintel)
    assert [get_cell(mask, *xy) for xy in ((-1, 0.5), (-1, -1), (0, 1))] == [UNKNOWN, UNKNOWN, FREE]


def test_a_table_top_is_not_ground_when_the_floor_is_unseen():
    table = create_patch(FLOOR, (0, 0, 0.7), (1, 1))
    lower_surface = create_patch(FLOOR, (2, 0, 0.3), (0.5, 0.5), facing=-1)
    assert FREE not in compute_patch_mask(table, lower_surface).cells


def test_uncertain_ground_is_free_only_without_zones():
    cloud = create_cloud(create_patch(0, (0, 0, 0), (1, 1)), create_patch(FLOOR, (2, 0, 0), (1, 1)))
    cloud = replace(cloud, confidence=np.full_like(cloud.confidence, 0.4))
    assert FREE not in compute_cloud_mask(cloud, [MAT], KeepoutSettings()).cells
    mask = compute_cloud_mask(cloud, [], KeepoutSettings())
    assert get_cell(mask, 0, 0) == get_cell(mask, 2, 0) == FREE


def test_zone_above_the_band_does_not_seal_a_doorway():
    lintel = create_patch(MAT, (0, 1, 2.0), (0.9, 0.2), facing=-1)
    assert get_cell(compute_patch_mask(*ROOM, lintel), 0, 1) == FREE
    assert get_cell(compute_patch_mask(*ROOM, lintel, zone_max_height=2.1), 0, 1) == OCCUPIED
    assert get_cell(compute_patch_mask(*ROOM, zone_min_height=0.1), 1, -0.5) != OCCUPIED


def test_stairs_that_lead_down_make_a_zone():
    stair = create_patch(MAT, (2.3, 0, -0.6), (0.3, 0.9))
    assert get_cell(compute_patch_mask(*ROOM, stair), 2.3, 0) == OCCUPIED


def test_empty_height_band_is_rejected():
    with pytest.raises(InputError, match="must be below zone_max_height"):
        KeepoutSettings(zone_min_height=2.0)


def test_speed_mask_rounds_down_and_keeps_the_lowest_limit():
    scene = create_scene(create_cloud(*ROOM), speed_limits={FLOOR: 0.58, MAT: 0.25})
    mask = scene.compute_speed_mask(KeepoutSettings())
    assert [get_cell(mask, x, -0.5) for x in (-3, -1, 0.3, 1)] == [0, 29, 12, 12]
    assert UNKNOWN not in mask.cells


def build_room_with_walls():
    """Return a floor with a larger wall at x = 2 and another at y = 2."""
    floor = create_cloud(*ROOM, spacing=0.05)
    wall = create_cloud(create_patch(0, (0, 0, 0), (4, 4)), spacing=0.05).points
    sides = np.full(len(wall), 2.0)
    walls = [np.c_[sides, wall[:, 0], wall[:, 1] + 2], np.c_[wall[:, 0], sides, wall[:, 1] + 2]]
    points = np.vstack([floor.points, *walls])
    normals = np.vstack([floor.normals, np.repeat([(-1, 0, 0), (0, -1, 0)], len(wall), axis=0)])
    return replace(floor, points=points, normals=normals, measured=np.ones(len(points), bool))


@pytest.mark.parametrize("angles", [(0, 0, 0), (0, -4, 0), (0, -50, 0), (90, 0, 0), (0, 90, 0)])
@pytest.mark.parametrize("headings", [(0,), (0, 1, 2)])
def test_ground_is_found_in_rotated_world_frame(angles, headings):
    rotation = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    room = build_room_with_walls()
    room = replace(room, points=room.points @ rotation.T, normals=room.normals @ rotation.T)
    targets = [(np.cos(heading + 0.3), np.sin(heading + 0.3), 0.2) for heading in headings]
    cameras = np.array([look_at((0, 0, 1), target)[:3, :3] for target in targets])
    if angles == (0, 90, 0) and len(headings) == 1:
        room = replace(room, measured=room.normals[:, 2] < 0.5)  # that wall would be a floor
    assert find_ground(room, rotation @ cameras).up @ rotation[:, 2] > 0.9999


@pytest.mark.parametrize("roll", [90, -90, 180])
def test_rolled_camera_does_not_tilt_level_map(roll):
    mounting = Rotation.from_euler("z", roll, degrees=True).as_matrix()
    cameras = np.array([look_at((0, 0, 1), (2, y, 0.5))[:3, :3] @ mounting for y in (0, 1)])
    assert find_ground(build_room_with_walls(), cameras).up[2] > 0.9999
