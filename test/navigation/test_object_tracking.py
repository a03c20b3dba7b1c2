import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from surface_clouds import CONFIDENCE, create_cloud, create_patch, create_scene

from sem_nerf_ros.navigation.components import ComponentGrid
from sem_nerf_ros.navigation.history import SceneHistory

CHAIR = 32768
TABLE = 7
FIRST_CHAIR = create_patch(CHAIR, (0, 0, 0.5), (0.4, 0.4))
SECOND_CHAIR = create_patch(CHAIR, (2, 0, 0.5), (0.4, 0.4))


def detect_objects(*patches):
    return create_scene(create_cloud(*patches)).find_objects()


def track_ids(history, *patches):
    """Update `history`, and return the instances' ids in the order of their x coordinates."""
    objects = create_scene(create_cloud(*patches), history).find_objects()
    objects.sort(key=lambda instance: instance.center[0])
    return [instance.id for instance in objects]


@pytest.mark.parametrize("origin", [(0, 0), (-3, -2), (500_000, 5_400_000)])
@pytest.mark.parametrize("yaw", [0.0, 0.5, -1.2])
def test_box_fits_object_at_any_position_and_yaw(origin, yaw):
    (table,) = detect_objects(create_patch(TABLE, (*origin, 0.7), (1.6, 0.8), yaw))
    assert table.class_id == TABLE
    assert table.confidence == CONFIDENCE
    assert table.center == pytest.approx((*origin, 0.7), abs=0.005)
    assert table.size == pytest.approx((1.6, 0.8, 0.02), abs=0.025)
    assert table.yaw == pytest.approx(yaw, abs=0.01)


def test_adjacent_classes_are_separate_instances():
    table = create_patch(TABLE, (1, 0, 0.5), (1.6, 0.4))
    objects = detect_objects(FIRST_CHAIR, SECOND_CHAIR, table)
    assert sorted(instance.class_id for instance in objects) == [TABLE, CHAIR, CHAIR]


def test_tiny_unlabelled_and_unmeasured_surfaces_are_ignored():
    tiny = create_patch(CHAIR, (0, 0, 0), (0.04, 0.04))
    unlabelled = create_patch(0, (1, 0, 0), (1, 1))
    unmeasured = create_patch(TABLE, (3, 0, 0), (1, 1), measured=False)
    assert detect_objects(tiny, unlabelled, unmeasured) == []
    assert detect_objects() == []


def test_fragment_is_merged_and_isolated_noise_is_dropped():
    table = create_patch(TABLE, (0, 0, 0.7), (2.0, 0.6), yaw=0.8)
    fragment = create_patch(TABLE, (0.72, 0.72, 0.6), (0.1, 0.1))
    noise = create_patch(TABLE, (2, 2, 0.6), (0.1, 0.1))
    stool = create_patch(TABLE, (3, 3, 0.6), (0.4, 0.4))
    detections = create_scene(create_cloud(table, fragment, noise, stool)).get_detections()
    point_counts = sorted(len(detection.point_indices) for detection in detections.values())
    assert point_counts == [20 * 20, 100 * 30 + 5 * 5]


@pytest.mark.parametrize("seed", range(5))
def test_component_grid_matches_connected_components(seed):
    rng = np.random.default_rng(seed)
    grid = rng.choice(3, (14, 15, 16), p=(0.84, 0.08, 0.08)).astype(np.uint16)
    expected = []
    for class_id in (1, 2):
        components, _ = ndimage.label(grid == class_id, np.ones((3, 3, 3)))
        expected += np.bincount(components.ravel())[1:].tolist()
    actual = ComponentGrid(np.argwhere(grid) - 6.5, grid[grid > 0], 1.0).point_components
    assert sorted(np.bincount(actual)) == sorted(expected)


def test_less_confident_surface_extends_an_object_but_makes_none():
    cloud = create_cloud(FIRST_CHAIR, SECOND_CHAIR)
    cloud = replace(cloud, confidence=np.where(cloud.points[:, 0] < 0, CONFIDENCE, 0.2))
    (chair,) = create_scene(cloud).find_objects()
    assert chair.size[:2] == pytest.approx((0.38, 0.38), abs=0.01)


def test_stripe_does_not_split_a_flat_object_but_a_gap_does():
    cloud = create_cloud(create_patch(TABLE, (0, 0, 0), (1.2, 0.6)))
    assert len(create_scene(cloud, regions=cloud.points[:, 0] > 0).find_objects()) == 1
    assert len(detect_objects(FIRST_CHAIR, create_patch(CHAIR, (0.48, 0, 0.5), (0.4, 0.4)))) == 2


def test_ids_are_restored_from_json():
    history = SceneHistory()
    track_ids(history, SECOND_CHAIR)
    assert track_ids(history, FIRST_CHAIR, SECOND_CHAIR) == ["2", "1"]
    restored = SceneHistory()
    restored.restore(json.loads(json.dumps(history.to_json())))
    third_chair = create_patch(CHAIR, (-2, 0, 0.5), (0.4, 0.4))
    assert track_ids(restored, third_chair, FIRST_CHAIR, SECOND_CHAIR) == ["3", "2", "1"]


def test_ids_persist_through_growth_shift_absence_and_class_change():
    grown = create_patch(CHAIR, (0, 0.3, 0.5), (0.4, 1.0))
    shifted = create_patch(CHAIR, (2.5, 0, 0.5), (0.4, 0.4))
    history = SceneHistory()
    expected_ids = track_ids(history, FIRST_CHAIR, SECOND_CHAIR)
    assert track_ids(history, SECOND_CHAIR, grown) == expected_ids
    assert track_ids(history, FIRST_CHAIR, shifted) == expected_ids
    assert track_ids(history) == []
    assert track_ids(history, FIRST_CHAIR, shifted._replace(label=TABLE)) == expected_ids


def test_id_is_not_reused():
    history = SceneHistory()
    assert track_ids(history, FIRST_CHAIR) != track_ids(history, SECOND_CHAIR)


def test_larger_instance_keeps_id_through_merge_and_split():
    large = create_patch(CHAIR, (2, 0, 0.5), (1, 1))
    bridge = create_patch(CHAIR, (1, 0, 0.5), (2, 0.1))
    history = SceneHistory()
    small_id, large_id = track_ids(history, FIRST_CHAIR, large)
    assert track_ids(history, FIRST_CHAIR, large, bridge) == [large_id]
    assert track_ids(history, FIRST_CHAIR, large) == [small_id, large_id]
