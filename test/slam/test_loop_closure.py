from dataclasses import replace

import numpy as np
import pytest
from room_trajectory import (
    CAMERA,
    add_drift,
    build_map,
    compute_depth_outlier_fraction,
    create_motion,
    get_keyframe_poses,
    get_room,
    reload_map,
    render_trajectory,
)

from sem_nerf_ros import Mapper
from sem_nerf_ros.backbones.grid import grid_backbone
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points

STAMPS = np.arange(24) / 10


def assert_depth_matches_reference(mapper, reference, poses, frames):
    reference_fraction = compute_depth_outlier_fraction(reference, poses, frames)
    assert compute_depth_outlier_fraction(mapper, poses, frames) < reference_fraction + 0.005


def compute_label_accuracy(mapper, poses, expected_labels):
    rendered_labels = np.array([mapper.render(CAMERA, pose).labels for pose in poses])
    return np.mean(rendered_labels == np.array(expected_labels))


def test_loop_closure_rebuilds_surface_and_moves_labels():
    poses, frames = render_trajectory()
    drifted_poses = add_drift(poses)
    mapper = build_map(drifted_poses, frames)
    reference = build_map(poses, frames)
    mapper.train(steps=10)
    point = transform_points(drifted_poses[12], CAMERA.unproject(frames[12].depth)[60, 80])
    label = mapper.add_label(point, "thing")
    request = mapper.requests(1)[0]
    assert compute_depth_outlier_fraction(mapper, poses, frames) > 0.4
    assert mapper.correct_poses(STAMPS, poses) == 23
    assert mapper.is_rebuilding
    assert not mapper.converged
    mapper.train(seconds=0)
    assert_depth_matches_reference(mapper, reference, poses, frames)
    assert len(mapper.cloud().points) == pytest.approx(len(reference.cloud().points), rel=0.02)
    corrections = poses @ np.array([invert_pose(pose) for pose in drifted_poses])
    label_point = mapper.labels[label.id].point
    assert label_point == pytest.approx(transform_points(corrections[label.keyframe], point))
    assert mapper.query(label_point[None]).labels[0] == label.class_id
    expected_point = transform_points(corrections[request.keyframe], request.point)
    assert mapper.answer(request.id, "other").point == pytest.approx(expected_point)


def test_label_propagation_after_correction_matches_reference_map():
    poses, frames = render_trajectory()
    mapper = build_map(poses, frames)
    reference = build_map(poses, frames)
    for name, point in get_room().choose_clicks():
        mapper.add_label(point, name)
        reference.add_label(point, name)
    for path in (add_drift(poses), poses):
        mapper.correct_poses(STAMPS, path)
        mapper.train(seconds=0)
    classes = reference.classes
    named_ids = [classes[name].id if name in classes else -1 for name in get_room().names.values()]
    class_ids = np.array([0, *named_ids])
    expected_labels = [class_ids[images.labels] for images in frames]
    reference_accuracy = compute_label_accuracy(reference, poses, expected_labels)
    accuracy = compute_label_accuracy(mapper, poses, expected_labels)
    assert accuracy > max(reference_accuracy - 0.05, 0.6)


def test_sparse_path_preserves_trajectory_shape_and_is_idempotent():
    poses, frames = render_trajectory()
    mapper = build_map(add_drift(poses), frames)
    indices = [20, 0, 10]
    assert mapper.correct_poses(STAMPS[indices], poses[indices]) == 20
    assert get_keyframe_poses(mapper)[:21] == pytest.approx(poses[:21], abs=0.003)
    assert get_keyframe_poses(mapper)[21:] == pytest.approx(add_drift(poses)[21:])
    assert mapper.correct_poses(STAMPS[indices], poses[indices]) == 0


def test_correction_affects_only_named_source():
    poses, frames = render_trajectory()
    distant_poses = create_motion((30, 0, 0)) @ poses
    mapper = build_map(
        distant_poses[:6], frames, mapper=build_map(poses[:6], frames), source="rear"
    )
    mapper.train(steps=20)
    before = mapper.render(CAMERA, poses[3])
    assert (
        mapper.correct_poses(STAMPS, create_motion((0, 0.2, 0)) @ distant_poses, source="rear") == 6
    )
    mapper.train(seconds=0)
    after = mapper.render(CAMERA, poses[3])
    assert np.array_equal(before.depth, after.depth)
    assert np.array_equal(before.color, after.color)
    assert (
        compute_depth_outlier_fraction(
            mapper, create_motion((0, 0.2, 0)) @ distant_poses[:6], frames
        )
        < 0.05
    )


def test_map_renders_during_rebuild_and_snapshot_resumes_it():
    poses, frames = render_trajectory()
    mapper = build_map(add_drift(poses), frames, ("depth", "labels"))
    mapper.correct_poses(STAMPS, add_drift(poses, 0.1))
    for _ in range(8):
        mapper.train(seconds=1e-9)
        assert np.mean(mapper.render(CAMERA, poses[12]).depth > 0) > 0.9
    mapper.correct_poses(STAMPS, poses)
    loaded = reload_map(mapper)
    assert loaded.is_rebuilding
    loaded.train(seconds=0)
    reference = build_map(poses, frames, ("depth", "labels"))
    assert_depth_matches_reference(loaded, reference, poses, frames)
    assert np.mean(loaded.render(CAMERA, poses[20]).labels == frames[20].labels) > 0.95
    restored = Mapper.restore(loaded.snapshot(), "cpu")
    assert np.array_equal(
        restored.render(CAMERA, poses[20]).depth, loaded.render(CAMERA, poses[20]).depth
    )


@pytest.mark.parametrize("is_budget_tight", [False, True])
def test_repeated_corrections_release_stale_blocks(is_budget_tight, monkeypatch):
    poses, frames = render_trajectory()
    mapper = build_map(poses[:8], frames, ("depth", "labels"))
    initial_bytes = mapper.status().field_bytes
    if is_budget_tight:
        monkeypatch.setattr(grid_backbone, "BYTES_PER_MB", int(1.2 * initial_bytes) // 100)
        mapper.config = replace(mapper.config, field_memory=100)
    for offset_m in (0.2, 0.5, -3.0, 0.0):
        mapper.train(steps=5)
        mapper.correct_poses(STAMPS, create_motion((offset_m, offset_m, offset_m)) @ poses)
        mapper.train(seconds=0)
    assert mapper.status().field_bytes < 1.02 * initial_bytes
    assert compute_depth_outlier_fraction(mapper, poses[:8], frames) < 0.05


def test_map_without_depth_retrains_on_corrected_poses():
    poses, frames = render_trajectory()
    mapper = build_map(add_drift(poses), frames, ("labels",))
    mapper.train(steps=20)
    assert mapper.correct_poses(STAMPS, poses) == 23
    reference = build_map(poses, frames, ("labels",))
    mapper.train(steps=40)
    reference.train(steps=40)
    indices = [4, 12, 20]
    expected_labels = [frames[index].labels for index in indices]
    reference_accuracy = compute_label_accuracy(reference, poses[indices], expected_labels)
    accuracy = compute_label_accuracy(mapper, poses[indices], expected_labels)
    assert accuracy > max(reference_accuracy - 0.03, 0.5)


@pytest.mark.parametrize(
    "stamps, corrupt_poses, source, expected_error",
    [
        ([0, 0.1], lambda poses: poses[:1], "", "n stamps and n 4x4"),
        ([0, np.nan], lambda poses: poses, "", "NaN"),
        ([0, 0], lambda poses: poses, "", "same stamp"),
        (["a", "b"], lambda poses: poses, "", "numbers"),
        ([0, 0.1], lambda poses: [poses[0], poses[1] * np.c_[2, 2, 2, 1]], "", "not a rotation"),
        ([0, 0.1], lambda poses: create_motion((1e6, 0, 0)) @ poses, "", "where the map began"),
        ([0, 0.1], lambda poses: poses, "rear", "source 'rear'"),
    ],
)
def test_invalid_path_is_rejected_without_side_effects(
    stamps, corrupt_poses, source, expected_error
):
    poses, frames = render_trajectory()
    mapper = build_map(poses[:2], frames)
    with pytest.raises(InputError, match=expected_error):
        mapper.correct_poses(stamps, corrupt_poses(create_motion((0.3, 0, 0)) @ poses[:2]), source)
    assert get_keyframe_poses(mapper) == pytest.approx(poses[:2])
    assert not mapper.is_rebuilding
    assert mapper.correct_poses([], []) == 0
    assert Mapper(device="cpu").correct_poses(STAMPS, poses) == 0
