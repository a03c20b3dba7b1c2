"""A scene that follows another on the same geometry equals one that is computed from scratch."""

from dataclasses import replace

import numpy as np
import pytest
from surface_clouds import create_cloud, create_patch, create_scene

from sem_nerf_ros.navigation.labelling import PointClasses, ZoneClasses
from sem_nerf_ros.navigation.settings import KeepoutSettings

FLOOR, MAT, RUG, CHAIR = 1, 2, 3, 4
NAMES = {FLOOR: "floor", MAT: "mat", RUG: "rug", CHAIR: "chair"}
EDIT_COUNT = 16


def create_floor_cloud(spacing):
    return create_cloud(create_patch(FLOOR, (1, -1, 0), (7, 4)), spacing=spacing)


def describe_objects(scene):
    return sorted(
        (item.class_name, *item.center, *item.size, item.yaw, item.confidence)
        for item in scene.find_objects()
    )


def replace_classes(scene, labels, confidence, **fields):
    classes = PointClasses(labels, confidence, scene.leaf_classes.min_confidence)
    return replace(scene, leaf_classes=classes, object_classes=classes, **fields)


@pytest.mark.parametrize(("seed", "spacing", "margin"), [(0, 0.064, 0.3), (1, 0.08, 0.0)])
def test_random_edits_give_the_results_from_scratch(seed, spacing, margin):
    rng = np.random.default_rng(seed)
    settings = KeepoutSettings(keepout_margin=margin)
    cloud = create_floor_cloud(spacing)
    scene = create_scene(cloud, names=NAMES)
    for index in range(EDIT_COUNT):
        labels, confidence = cloud.labels.copy(), cloud.confidence.copy()
        for center in rng.choice(cloud.points, 2):
            is_edited = (np.abs(cloud.points - center) < rng.uniform(0.05, 0.9, 3)).all(axis=1)
            is_edited &= rng.random(len(labels)) < rng.choice([0.3, 1, 1])
            if rng.random() < 0.8:
                labels[is_edited] = rng.choice([0, *NAMES])
            confidence[is_edited] = rng.choice([0.1, 0.2, 0.4, 0.9])
        cloud = replace(cloud, labels=labels, confidence=confidence)
        # A renamed class stops being an object, and zones change while classes do.
        names = NAMES | ({CHAIR: "wall"} if index % 5 == 4 else {})
        zones = {
            "keepout_ids": frozenset({MAT} if index < EDIT_COUNT // 2 else {MAT, CHAIR}),
            "speed_limits": {RUG: 0.2, CHAIR: 0.4},
        }
        scene = replace_classes(
            scene, labels, confidence, class_names=names, zones=ZoneClasses(**zones)
        )
        expected = create_scene(cloud, names=names, **zones)
        assert describe_objects(scene) == describe_objects(expected)
        for name in ("compute_keepout_mask", "compute_speed_mask"):
            actual_mask, expected_mask = (
                getattr(item, name)(settings) for item in (scene, expected)
            )
            np.testing.assert_array_equal(actual_mask.cells, expected_mask.cells)


def test_object_that_an_edit_leaves_alone_is_not_computed_again():
    chairs = [create_patch(CHAIR, (x, 0, 0.5), (0.4, 0.4)) for x in (0, 2)]
    cloud = create_cloud(*chairs)
    scene = create_scene(cloud, names=NAMES)
    first, second = sorted(scene.find_objects(), key=lambda item: item.center[0])
    labels = np.where(cloud.points[:, 0] > 1, np.uint16(MAT), cloud.labels)
    objects = replace_classes(scene, labels, cloud.confidence).find_objects()
    objects.sort(key=lambda item: item.center[0])
    assert objects[0] is first
    assert (objects[1].id, objects[1].class_name) == (second.id, "mat")
