"""Outputs that are updated after an edit, or computed in slices, equal those from scratch."""

import copy
import os
from dataclasses import replace

import numpy as np
import pytest
from box_maps import OBJECT_POINTS, TEST, TRAIN, create_x_translation

from sem_nerf_ros.backbones.grid import measured_surface
from sem_nerf_ros.core import shared_arrays
from sem_nerf_ros.core.slices import SlicedJob, run_slices
from sem_nerf_ros.mapping.reader import MapReader
from sem_nerf_ros.mapping.scene_collector import SceneCollector

CLASS_NAMES = ("wall", "floor", "crate", "furniture/chair", "furniture/table", "mat")
EDIT_COUNT = 4


def assert_equal_clouds(actual, expected):
    for name, values in vars(expected).items():
        np.testing.assert_array_equal(getattr(actual, name), values, name)


def copy_without_caches(mapper):
    """Return a mapper that reads the same field and labels."""
    other = copy.copy(mapper)
    other._parts = parts = copy.copy(mapper._parts)
    parts.reader = MapReader(parts.state, parts.backbone)
    parts.scene_collector = SceneCollector(parts.state, parts.backbone, parts.reader, parts.zones)
    return other


def describe_objects(mapper):
    """Ids depend on the history, so they are left out."""
    return sorted(
        (item.class_name, *item.center, *item.size, item.yaw, item.confidence)
        for item in mapper.find_objects()
    )


def test_outputs_after_each_edit_equal_those_from_scratch(taught):
    rng = np.random.default_rng(0)
    taught.add_keepout_classes(["crate"])
    taught.set_speed_limits({"mat": 0.2, "furniture": 0.5})
    points = taught.cloud().points
    for index in range(EDIT_COUNT):
        if index % 4 == 3:
            taught.remove_label(rng.choice(list(taught.labels)))
        else:
            taught.add_label(rng.choice(points), rng.choice(CLASS_NAMES))
        expected = copy_without_caches(taught)
        level = (None, 1)[index % 2]
        assert_equal_clouds(taught.cloud(level=level), expected.cloud(level=level))
        assert describe_objects(taught) == describe_objects(expected)
        for name in ("compute_keepout_mask", "compute_speed_mask"):
            actual_mask, expected_mask = (getattr(item, name)() for item in (taught, expected))
            np.testing.assert_array_equal(actual_mask.cells, expected_mask.cells)


@pytest.mark.parametrize("operation", ["train", "snapshot"])
def test_change_of_the_field_discards_the_cached_cloud(taught, operation):
    taught.add_frame(TEST.camera, TEST.poses[0], 100.0, **vars(TEST.read_images(0)))
    taught.train(steps=8)
    taught.cloud()
    taught.train(steps=8) if operation == "train" else taught.snapshot()
    assert_equal_clouds(taught.cloud(), copy_without_caches(taught).cloud())


def test_click_classifies_only_the_chunks_that_it_changes(taught, monkeypatch):
    for name, point in OBJECT_POINTS.items():
        taught.add_label(point, name)
    point_count = len(taught.cloud().points)
    taught.add_label(np.add(OBJECT_POINTS["pillar"], (0.05, 0, 0)), "pillar")
    queried_counts = []
    query = taught._backbone.query

    def count_points(points, level):
        queried_counts.append(len(points))
        return query(points, level)

    monkeypatch.setattr(taught._backbone, "query", count_points)
    cloud = taught.cloud(min_confidence=0)
    assert 0 < sum(queried_counts) < point_count
    queried_counts.clear()
    taught.cloud()
    assert not queried_counts
    np.testing.assert_array_equal(cloud.confidence, taught.query(cloud.points).confidence)


@pytest.mark.parametrize("min_mapped_bytes", [1, 1 << 40])
def test_writing_to_a_cloud_changes_no_other(taught, monkeypatch, min_mapped_bytes):
    monkeypatch.setattr(shared_arrays, "MIN_MAPPED_BYTES", min_mapped_bytes)
    cloud = taught.cloud()
    arrays = {name: values for name, values in vars(cloud).items() if name != "spacing"}
    expected = replace(cloud, **{name: values.copy() for name, values in arrays.items()})
    descriptor_count = len(os.listdir("/proc/self/fd"))
    for values in arrays.values():
        values[:] = 0
    assert_equal_clouds(taught.cloud(), expected)
    assert len(os.listdir("/proc/self/fd")) <= descriptor_count


@pytest.mark.parametrize("spacing", [0.016, 0.128, 1.0])
def test_slice_size_does_not_change_the_cloud(taught, monkeypatch, spacing):
    expected = run_slices(taught.extract_cloud_in_slices(spacing))
    monkeypatch.setattr(measured_surface, "CHUNKS_PER_SLICE", 50)
    assert_equal_clouds(run_slices(taught.extract_cloud_in_slices(spacing)), expected)


def test_label_between_slices_shows_in_the_next_cloud(taught):
    job = SlicedJob(taught.extract_cloud_in_slices(max_points=10**6))
    while not job.advance(time_budget_s=0):
        label = taught.add_label(OBJECT_POINTS["pillar"], f"class {len(taught.labels)}")
    cloud = run_slices(taught.extract_cloud_in_slices(max_points=10**6, reuse_surface=True))
    assert cloud.points is job.result.points
    assert label.class_id in cloud.labels
    np.testing.assert_array_equal(cloud.confidence, taught.query(cloud.points).confidence)


def test_surface_is_reused_after_training_but_not_after_a_loop_closure(taught):
    def extract_points():
        slices = taught.extract_cloud_in_slices(max_points=10**4, reuse_surface=True)
        return run_slices(slices).points

    points = extract_points()
    taught.train(steps=1)
    assert extract_points() is points
    taught.correct_poses(TRAIN.stamps, create_x_translation(5) @ TRAIN.poses)
    taught.train(seconds=0)
    assert extract_points()[:, 0].mean() == pytest.approx(points[:, 0].mean() + 5, abs=0.1)
