"""No surface is lost to eviction, to a rebuild, or to a save during one."""

from dataclasses import replace

import numpy as np
import pytest
from room_trajectory import (
    CAMERA,
    add_drift,
    add_pose_noise,
    build_map,
    create_motion,
    get_keyframe_poses,
    reload_map,
    render_trajectory,
)
from scipy.spatial import cKDTree

from sem_nerf_ros import Config, Mapper
from sem_nerf_ros.backbones.grid import grid_backbone
from sem_nerf_ros.core.geometry.poses import transform_points

STAMPS = np.arange(24) / 10
ALL_STREAMS = ("depth", "color", "labels")
CORRECTION = create_motion((0.3, 0.2, 0.05), (0, 1, 4))


def create_mapper(**settings):
    """By default it holds 6 of the 24 keyframes."""
    return Mapper(Config(**{"keyframe_memory": 1, "voxel_size": 0.04} | settings), device="cpu")


def build_reference(poses, frames, streams=("depth",)):
    return build_map(poses, frames, streams, create_mapper(keyframe_memory=768))


def close_loop(mapper, poses):
    mapper.correct_poses(STAMPS, poses)
    mapper.train(seconds=0)


def compute_unmatched_fraction(points, reference_points, tolerance_m=0.06):
    return np.mean(cKDTree(reference_points).query(points)[0] > tolerance_m)


def assert_same_surface(points, expected_points, max_fraction=0.005):
    assert compute_unmatched_fraction(expected_points, points) < max_fraction
    assert compute_unmatched_fraction(points, expected_points) < max_fraction


def run_rebuild_slice(mapper):
    mapper.train(seconds=1e-9)


def convert_to_format_1(snapshot):
    """Remove the records that format 1 lacks."""
    del snapshot.meta["evicted_keyframes"], snapshot.meta["eviction_count"]
    del snapshot.meta["field"]["anchor_poses"], snapshot.meta["field"]["unmapped_keyframes"]
    del snapshot.arrays["blocks.anchor"]
    return snapshot


@pytest.mark.parametrize("keyframe_memory, frame_count, stride", [(768, 3, 1), (1, 8, 5)])
def test_map_saved_during_a_rebuild_finishes_like_the_live_one(
    keyframe_memory, frame_count, stride
):
    poses, frames = render_trajectory()
    mapper = create_mapper(keyframe_memory=keyframe_memory)
    build_map(poses[:frame_count], frames, ALL_STREAMS, mapper)
    mapper.correct_poses(STAMPS, CORRECTION @ poses)
    loaded_clouds = []
    while mapper.is_rebuilding:
        loaded = reload_map(mapper)
        loaded.train(seconds=0)
        loaded_clouds.append(loaded.cloud())
        for _ in range(stride):
            run_rebuild_slice(mapper)
    expected = mapper.cloud()
    assert len(loaded_clouds) >= 4
    for cloud in loaded_clouds:
        assert len(cloud.points) == pytest.approx(len(expected.points), rel=0.005)
        assert_same_surface(cloud.points, expected.points, max_fraction=0.001)
        assert np.mean(mapper.query(cloud.points).labels == cloud.labels) > 0.99


def test_map_saved_during_refinement_finishes_with_the_same_poses():
    poses, frames = render_trajectory()
    mapper = build_reference(add_pose_noise(poses[:6]), frames, ("depth", "color"))
    initial_poses = get_keyframe_poses(mapper)
    copies = []
    for _ in range(3):
        for _ in range(5):
            mapper._parts.scheduler.advance(0)
        copies.append(reload_map(mapper))
    for tested in (mapper, *copies):
        tested.train(steps=1)
    assert np.abs(get_keyframe_poses(mapper) - initial_poses).max() > 0.01
    for copy in copies:
        assert get_keyframe_poses(copy) == pytest.approx(get_keyframe_poses(mapper), abs=1e-6)


def test_evicted_surface_color_and_labels_follow_a_loop_closure():
    poses, frames = render_trajectory()
    mapper = build_map(add_drift(poses), frames, ALL_STREAMS, create_mapper())
    assert len(mapper.keyframes) == 6
    mapper = reload_map(mapper)
    close_loop(mapper, poses)
    reference = build_reference(poses, frames, ALL_STREAMS)
    cloud = mapper.cloud()
    expected = reference.cloud()
    assert_same_surface(cloud.points, expected.points, max_fraction=0.03)
    assert np.mean([mapper.render(CAMERA, pose).depth == 0 for pose in poses]) < 0.005
    nearest = cKDTree(cloud.points).query(expected.points)[1]
    assert np.mean(cloud.labels[nearest] == expected.labels) > 0.95
    assert np.abs(cloud.color[nearest].astype(int) - expected.color).mean() < 6
    assert mapper.status().keyframe_bytes <= 1 << 20


def test_clicks_follow_the_surface_of_an_evicted_keyframe():
    poses, frames = render_trajectory()
    offsets = np.stack([create_motion((20.0 * index, 0, 0)) for index in range(8)])
    poses = offsets @ poses[:8]  # no two views overlap
    mapper = build_map(poses[:6], frames, mapper=create_mapper())
    local_points = [CAMERA.unproject(images.depth)[60, 80] for images in frames[:8]]
    for index in range(6):
        mapper.add_label(
            transform_points(poses[index], local_points[index]), "early", f"early {index}"
        )
    build_map(poses[6:], frames[6:], mapper=mapper, start=0.6)
    evicted_ids = sorted(set(range(8)) - mapper.keyframes.keys())
    index = evicted_ids[0]
    late_point = CAMERA.unproject(frames[index].depth)[110, 20]
    mapper.add_label(transform_points(poses[index], late_point), "late", "late")
    poses[index] = create_motion((0, 1.0, 0.5)) @ poses[index]
    assert mapper.correct_poses(STAMPS[:8], poses) == 1
    mapper.train(seconds=0)
    for label_id, local_point in [(f"early {index}", local_points[index]), ("late", late_point)]:
        label = mapper.labels[label_id]
        assert label.point == pytest.approx(transform_points(poses[index], local_point))
        assert mapper.query(label.points).labels[0] == label.class_id
    assert np.median(np.abs(mapper.render(CAMERA, poses[index]).depth - frames[index].depth)) < 0.01


def test_repeated_corrections_neither_erode_nor_extend_the_surface():
    poses, frames = render_trajectory()
    mapper = build_map(poses[:12], frames, ("depth",), create_mapper())
    expected_points = mapper.cloud().points
    for fraction in (0.3, 1.0, -0.6, 0.45, 0.0):
        close_loop(
            mapper, create_motion(fraction * np.array([0.1, 0.07, 0.03]), (0, 0, fraction)) @ poses
        )
    assert_same_surface(mapper.cloud().points, expected_points, max_fraction=0.01)


@pytest.mark.parametrize("slice_count", [0, 3, 18])
def test_keyframes_evicted_during_a_rebuild_keep_their_surface(slice_count):
    poses, frames = render_trajectory()
    mapper = build_map(poses[:8], frames, ("depth",), create_mapper())
    mapper.correct_poses(STAMPS, CORRECTION @ poses)
    for _ in range(slice_count):
        run_rebuild_slice(mapper)
    assert mapper.is_rebuilding
    build_map(CORRECTION @ poses[8:14], frames[8:], ("depth",), mapper, start=0.8)
    close_loop(mapper, poses)
    expected_points = build_reference(poses[:14], frames).cloud().points
    assert_same_surface(mapper.cloud().points, expected_points, max_fraction=0.02)


def test_format_1_map_with_evicted_keyframes_keeps_its_surface():
    poses, frames = render_trajectory()
    snapshot = build_map(poses[:14], frames, ("depth",), create_mapper()).snapshot()
    mapper = Mapper.restore(convert_to_format_1(snapshot), "cpu")
    expected_points = transform_points(CORRECTION, mapper.cloud().points)
    close_loop(mapper, CORRECTION @ poses)
    assert_same_surface(mapper.cloud().points, expected_points, max_fraction=0.01)


def test_lowered_keyframe_budget_loses_no_keyframe_or_surface():
    poses, frames = render_trajectory()
    mapper = build_reference(poses[:10], frames)
    mapper.config = replace(mapper.config, keyframe_memory=1)
    mapper = build_map(poses[10:14], frames[10:], ("depth",), reload_map(mapper), start=1.0)
    assert len(mapper.keyframes) == 10
    expected_points = build_reference(CORRECTION @ poses[:14], frames).cloud().points
    close_loop(mapper, CORRECTION @ poses)
    assert_same_surface(mapper.cloud().points, expected_points)


@pytest.mark.parametrize("case", ["full", "full in format 1", "full with evictions", "lowered"])
def test_full_field_keeps_its_surface_through_rebuilds_and_stays_bounded(case, monkeypatch):
    monkeypatch.setattr(grid_backbone, "BYTES_PER_MB", 400_000)  # the room must exceed 16 MB
    poses, frames = render_trajectory()
    keyframe_memory = 1 if case == "full with evictions" else 768
    field_memory = 4096 if case == "lowered" else 16
    mapper = create_mapper(
        keyframe_memory=keyframe_memory, field_memory=field_memory, voxel_size=0.016
    )
    build_map(poses[:10], frames, ("depth",), mapper)
    mapper.config = replace(mapper.config, field_memory=16)
    if case == "full in format 1":
        mapper = Mapper.restore(convert_to_format_1(mapper.snapshot()), "cpu")
    initial_bytes = mapper.status().field_bytes
    initial_points = mapper.cloud().points
    assert initial_bytes >= 16 * grid_backbone.BYTES_PER_MB
    rotation = create_motion((0.03, 0.03, 0.03), (20, 20, 20))  # an oblique plane needs more blocks
    mapper.correct_poses(STAMPS, rotation @ poses)
    for _ in range(40):
        run_rebuild_slice(mapper)
    build_map(create_motion((30, 0, 0)) @ poses[:2], frames, ("depth",), mapper, source="rear")
    mapper.train(seconds=0)
    points = mapper.cloud().points
    assert (
        compute_unmatched_fraction(transform_points(rotation, initial_points), points, 0.03) < 0.01
    )
    assert points[:, 0].max() < 20
    if case == "full":
        close_loop(mapper, poses)
        assert mapper.status().field_bytes < 1.1 * initial_bytes


@pytest.mark.parametrize("kept_count", [0, 3])
def test_removing_keyframes_deletes_their_surface(kept_count):
    poses, frames = render_trajectory()
    mapper = build_map(poses[:kept_count], frames, ("depth",), create_mapper())
    build_map(create_motion((30, 0, 0)) @ poses[:8], frames, ("depth",), mapper, start=1.0)
    mapper._parts.scheduler.remove_keyframes(list(range(kept_count, kept_count + 8)))
    mapper.train(seconds=0)
    assert not mapper.render(CAMERA, create_motion((30, 0, 0)) @ poses[3]).depth.any()
    if kept_count:
        expected_points = build_reference(poses[:kept_count], frames).cloud().points
        assert_same_surface(mapper.cloud().points, expected_points, max_fraction=0.01)
