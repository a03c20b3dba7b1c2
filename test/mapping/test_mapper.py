"""Mapping, training and reading through `Mapper`."""

import gc
import subprocess
import sys
import weakref
from dataclasses import replace

import numpy as np
import pytest
from box_maps import (
    OBJECT_POINTS,
    SURFACE_CLASS_IDS,
    SURFACE_POINTS,
    TEST,
    TRAIN,
    add_frames,
    assert_same_view,
    build_map,
    create_x_translation,
    find_object_name,
    get_class_id,
    query_class_name,
    render_view,
    score_views,
)
from scipy.spatial import cKDTree

from sem_nerf_ros import Config, Mapper
from sem_nerf_ros.compute import device
from sem_nerf_ros.compute.device import Device
from sem_nerf_ros.core.geometry.poses import look_at, transform_points
from sem_nerf_ros.datasets.boxes import create_boxes_dataset, render_boxes


def get_arrays(snapshot):
    return {name: np.asarray(array) for name, array in snapshot.arrays.items()}


def test_map_is_usable_before_training_and_improves(taught):
    before = score_views(build_map(TRAIN, 0), TEST)
    after = score_views(taught, TEST)
    assert before["miou"] > 0.85
    assert before["depth"] < 0.01
    assert after["miou"] > max(before["miou"], 0.93)
    assert after["depth"] < 0.005
    assert after["color"] < 8


def test_geometry_inferred_from_labels_is_not_marked_as_measured():
    mapper = build_map(create_boxes_dataset(24, 80).select_streams("labels"), 150, max_depth=4.0)
    assert score_views(mapper, TEST)["miou"] > 0.75
    cloud = mapper.cloud(max_points=2000)
    assert 0 < len(cloud.points) <= 2000
    assert not cloud.measured.any()


def test_query_and_cloud_match_ground_truth(taught):
    assert np.mean(taught.query(SURFACE_POINTS).labels == SURFACE_CLASS_IDS) > 0.97
    off_surface = taught.query([(0.8, 0.8, 1.0), (1e9, 0, 0), (np.nan, 0, 0), (np.inf, 0, 0)])
    assert not off_surface.labels.any()
    assert not off_surface.confidence.any()
    cloud = taught.cloud(max_points=1500)
    assert 100 < len(cloud.points) <= 1500
    assert cloud.measured.all()
    expected = [get_class_id(find_object_name(point)) for point in cloud.points]
    assert np.mean(cloud.labels == expected) > 0.93


def test_empty_map_returns_empty_results():
    mapper = Mapper(device="cpu")
    assert mapper.train(seconds=5) == 0
    assert mapper.converged
    assert mapper.requests(3) == []
    assert not render_view(mapper).depth.any()
    assert not mapper.query(SURFACE_POINTS).labels.any()
    assert len(mapper.cloud().points) == len(mapper.query(SURFACE_POINTS[:0]).labels) == 0


def test_label_image_ids_are_preserved():
    class_ids = np.array([0, 32767, 256, 1, 1000, 255])
    relabelled = replace(
        TRAIN,
        readers={
            **TRAIN.readers,
            "labels": lambda frame: class_ids[TRAIN.read_images(frame).labels],
        },
    )
    mapper = build_map(relabelled.subsample_frames(2), 10)
    assert mapper.query(list(OBJECT_POINTS.values())).labels.tolist() == class_ids[1:].tolist()


def test_map_works_far_from_the_world_origin():
    shift = np.eye(4)
    shift[:3, 3] = 691_000, 5_334_000, 520
    mapper = build_map(replace(TRAIN, poses=shift @ TRAIN.poses), 10)
    scores = score_views(mapper, replace(TEST, poses=shift @ TEST.poses))
    assert scores["miou"] > 0.85
    assert scores["depth"] < 0.01
    point = transform_points(shift, np.array(OBJECT_POINTS["step"]))
    np.testing.assert_allclose(mapper.add_label(point, "stair").point, point, rtol=0, atol=1e-6)
    assert query_class_name(mapper, point) == "stair"


def test_training_is_deterministic_for_any_thread_count(monkeypatch):
    first, other = (build_map(TRAIN.subsample_frames(4), 12, seed) for seed in (7, 8))
    monkeypatch.setattr(device, "THREAD_COUNT", 1)
    second = build_map(TRAIN.subsample_frames(4), 12, seed=7)
    assert_same_view(render_view(first), render_view(second))
    np.testing.assert_equal(get_arrays(first.snapshot()), get_arrays(second.snapshot()))
    assert (render_view(first).depth != render_view(other).depth).any()


def test_map_keeps_no_reference_to_input_arrays():
    mapper = Mapper(device="cpu")
    pose = TRAIN.poses[0].copy()
    images = vars(render_boxes(TRAIN.camera, TRAIN.poses[0]))
    mapper.add_frame(TRAIN.camera, pose, **images)
    for array in (pose, *images.values()):
        array[...] = 0
    mapper.train(steps=3)
    reference = build_map(TRAIN.select_frames(np.array([0])), 3)
    assert_same_view(render_view(mapper), render_view(reference))


def test_invalid_depth_is_ignored():
    depth = TRAIN.read_images(0).depth.copy()
    depth[:30] = np.nan
    depth[30:50] = np.inf
    depth[50:60] = -1
    depth[60:70] = 0
    mapper = Mapper(device="cpu")
    mapper.add_frame(TRAIN.camera, TRAIN.poses[0], depth=depth)
    assert mapper.train(steps=5) == 5
    rendered_depth = mapper.render(TRAIN.camera, TRAIN.poses[0]).depth
    assert not rendered_depth[:60].any()
    assert np.median(np.abs(rendered_depth - depth)[75:]) < 0.005


def test_frame_is_kept_only_if_it_adds_information(blank):
    camera = TRAIN.camera
    pose = TRAIN.poses[0]
    images = TRAIN.read_images(0)
    assert not blank.add_frame(camera, pose, 10.0, images.depth, images.color).is_keyframe
    assert blank.add_frame(camera, pose, 11.0, **vars(images)).is_keyframe
    blank.train(steps=30)
    assert not blank.add_frame(camera, pose, 12.0, **vars(images)).is_keyframe
    occluded_depth = np.minimum(images.depth, 0.8)
    assert blank.add_frame(camera, pose, 13.0, occluded_depth, images.color).is_keyframe
    ceiling = look_at((0, 0, 1.5), (1, 0, 2.5))
    added = blank.add_frame(camera, ceiling, 14.0, render_boxes(camera, ceiling).depth)
    assert added.is_keyframe
    assert np.allclose(added.pose, ceiling)


def test_late_labels_join_their_keyframe(blank):
    count = len(blank.keyframes)
    add_frames(blank, TRAIN.select_streams("labels")).train(steps=20)
    assert len(blank.keyframes) == count
    assert score_views(blank, TEST)["miou"] > 0.85


def test_eviction_prefers_redundant_keyframes_and_keeps_labels():
    mapper = Mapper(Config(keyframe_memory=1), device="cpu")  # holds 6 keyframes
    camera = TRAIN.camera
    isolated_pose = look_at((0, 0, 1.5), (1, 0, 2.5))
    mapper.add_frame(camera, isolated_pose, -1.0, render_boxes(camera, isolated_pose).depth)
    add_frames(mapper, TRAIN.select_frames(np.array([0, 1])).select_streams("depth"))
    labels = [mapper.add_label(OBJECT_POINTS[name], name) for name in ("crate", "step")]
    requests = mapper.requests(3)
    add_frames(mapper, TRAIN.select_frames(np.arange(2, 12)).select_streams("depth"))
    status = mapper.status()
    assert status.keyframes == 6
    assert status.keyframe_bytes <= 1 << 20
    assert "keyframe_memory" in " ".join(status.warnings)
    assert 0 in mapper.keyframes
    assert any(label.keyframe not in mapper.keyframes for label in labels)
    assert mapper.train(steps=5) == 5
    for label, name in zip(labels, ("crate", "step")):
        assert mapper.labels[label.id].keyframe in mapper.keyframes
        assert query_class_name(mapper, OBJECT_POINTS[name]) == name
    assert all(request.keyframe in mapper.keyframes for request in mapper.requests(3))
    assert mapper.answer(requests[0].id, "late").keyframe in mapper.keyframes


def test_eviction_removes_only_one_of_two_similar_keyframes():
    mapper = Mapper(Config(keyframe_memory=1), device="cpu")  # holds 170 keyframes
    camera = TRAIN.camera.resized(32)
    for frame in range(200):
        position_index = frame // 2 if frame < 80 else frame  # the first 80 come in pairs
        pose = create_x_translation(3.0 * position_index)
        pose[1, 3] = 0.3 * (frame % 2)
        assert mapper.add_frame(camera, pose, frame, np.ones(camera.shape)).is_keyframe
    assert len(mapper.keyframes) == 170
    assert set(range(80, 200)) <= mapper.keyframes.keys()
    assert {key // 2 for key in mapper.keyframes if key < 80} == set(range(40))


@pytest.mark.parametrize("change", ["late labels", "eviction", "removed object"])
def test_snapshot_is_isolated_from_later_changes(change):
    mapper = Mapper(Config(keyframe_memory=1), device="cpu")
    camera = TRAIN.camera
    pose = TRAIN.poses[0]
    depth = TRAIN.read_images(0).depth.copy()
    depth[30:80, 50:100] = 0.6
    mapper.add_frame(camera, pose, TRAIN.stamps[0], depth)
    expected = get_arrays(mapper.snapshot())
    unread_snapshot = mapper.snapshot()
    if change == "late labels":
        mapper.add_frame(camera, pose, TRAIN.stamps[0], labels=TRAIN.read_images(0).labels)
    else:
        mapper.add_frame(camera, pose, 50.0, TRAIN.read_images(0).depth)
        if change == "eviction":
            add_frames(mapper, TRAIN.select_frames(np.arange(1, 12)).select_streams("depth"))
        else:
            mapper.train(steps=2)
    assert not np.array_equal(mapper.snapshot().arrays.get("pixels.0"), expected["pixels.0"])
    np.testing.assert_equal(get_arrays(unread_snapshot), expected)


def test_mapping_a_second_room_preserves_the_first(taught):
    taught.config = replace(taught.config, assume_same_frame=True)
    before = score_views(taught, TEST)["miou"]
    shift = create_x_translation(3.2)
    second_room = replace(TRAIN, poses=shift @ TRAIN.poses, stamps=TRAIN.stamps + 10)
    add_frames(taught, second_room).train(steps=80)
    assert score_views(taught, TEST)["miou"] > before - 0.01
    assert score_views(taught, replace(TEST, poses=shift @ TEST.poses))["miou"] > 0.9


def test_full_field_warns_and_keeps_working():
    mapper = build_map(TRAIN, 5, field_memory=16, voxel_size=0.006)
    assert "field_memory" in " ".join(mapper.status().warnings)
    assert mapper.status().field_bytes < 64 << 20
    assert mapper.render(TRAIN.camera, TRAIN.poses[0]).depth.any()


@pytest.mark.parametrize("array_name", ["geometry", "color", "features", "feature_weight"])
def test_training_recovers_from_nan_values(taught, array_name):
    device = Device()
    device.has_fixed_point_voxels = False  # only float32 voxels can hold NaN
    taught = Mapper.restore(taught.snapshot(), device)
    taught.add_label(OBJECT_POINTS["step"], "stair")
    taught._backbone.grid.get_block_view(array_name)[5::50] = np.nan
    assert taught.train(steps=8) < 8
    assert "not a number" in " ".join(taught.status().warnings)
    assert taught.train(steps=20) == 20
    assert not taught.status().warnings
    assert np.isfinite(taught.status().loss)
    view = render_view(taught)
    assert np.isfinite(view.depth).all()
    assert np.isfinite(view.confidence).all()
    assert query_class_name(taught, OBJECT_POINTS["step"]) == "stair"
    assert np.mean(taught.query(SURFACE_POINTS).labels == SURFACE_CLASS_IDS) > 0.8


def test_default_backbone_imports_few_packages_and_no_torch():
    code = """
import multiprocessing, sys
import numba, numpy, scipy.spatial, scipy.sparse.csgraph, scipy.ndimage, cv2
dependencies = {name.partition(".")[0] for name in sys.modules}
import sem_nerf_ros
sem_nerf_ros.Mapper(device="cpu")
print(*{name.partition(".")[0] for name in sys.modules} - dependencies - sys.stdlib_module_names)
"""
    imported = subprocess.run(
        [sys.executable, "-c", code], check=True, capture_output=True, text=True
    ).stdout.split()
    assert set(imported) <= {"sem_nerf_ros", "yaml", "safetensors"}


def test_mesh_is_manifold_on_the_surface_and_faces_free_space(taught):
    vertices, triangles, attributes = taught.mesh()
    cloud = taught.cloud()
    distances, nearest = cKDTree(cloud.points).query(vertices)
    assert np.percentile(distances, 95) < taught.config.voxel_size
    assert np.percentile((attributes.normals * cloud.normals[nearest]).sum(axis=1), 5) > 0.7
    edges = np.sort(triangles[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2), axis=1)
    assert np.mean(np.unique(edges, axis=0, return_counts=True)[1] == 2) > 0.9


def test_dropped_map_frees_its_grid_without_the_garbage_collector():
    mapper = build_map(TRAIN.subsample_frames(6), 1)
    mapper.add_label(OBJECT_POINTS["crate"], "crate")
    mapper.requests(1)
    grid = weakref.ref(mapper._backbone.grid)
    gc.disable()
    try:
        del mapper
        assert grid() is None
    finally:
        gc.enable()


def test_warm_up_uses_the_smallest_memory_budgets():
    budgets = set()

    class RecordingMapper(Mapper):
        def __init__(self, *arguments, **keywords):
            super().__init__(*arguments, **keywords)
            budgets.add((self.config.field_memory, self.config.keyframe_memory))

    RecordingMapper.warm_up(Mapper(device="cpu")._parts.device)  # a device name runs only once
    assert budgets == {(16, 1)}
