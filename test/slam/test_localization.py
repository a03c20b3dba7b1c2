"""A source is placed in a stored map whatever its world frame, or else leaves the map intact."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from room_trajectory import (
    CAMERA,
    add_drift,
    build_map,
    compute_pose_errors,
    create_motion,
    get_keyframe_poses,
    get_room,
    reload_map,
    render_trajectory,
)
from scipy.spatial import cKDTree

from sem_nerf_ros import InputError, Mapper
from sem_nerf_ros.core.geometry.poses import compute_pose_distance, look_at
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.datasets.room import Room

NEXT_DAY_S = 86_400.0
WRONG_FRAMES = {
    "70 degrees": create_motion((0.9, -0.6, 0), (0, 0, 70)),
    "90 degrees": create_motion(degrees=(0, 0, 90)),
    "180 degrees": create_motion(degrees=(0, 0, 180)),
    "along x": create_motion((0.5, 0, 0)),
    "along y": create_motion((0, 0.5, 0)),
    "height": create_motion((0, 0, 0.5)),
}


@cache
def build_snapshot():
    return build_map(*render_trajectory(), streams=("depth", "color", "labels")).snapshot()


@pytest.fixture
def restored_mapper():
    return Mapper.restore(build_snapshot(), "cpu")


def add_frames(mapper, poses, frames, streams=("depth", "color"), start=NEXT_DAY_S, source=""):
    return [
        mapper.add_frame(
            CAMERA,
            pose,
            start + index / 10,
            source=source,
            **{name: getattr(images, name) for name in streams},
        )
        for index, (pose, images) in enumerate(zip(poses, frames))
    ]


def assert_same_surface(mapper, expected_points):
    mapper.train(seconds=0)
    points = mapper.cloud().points
    assert np.mean(cKDTree(expected_points).query(points)[0] < 0.05) > 0.998
    assert np.mean(cKDTree(points).query(expected_points)[0] < 0.05) > 0.998


def get_position_errors(results, poses):
    """Return the errors in metres of the frames that were placed."""
    pairs = [(added.pose, pose) for added, pose in zip(results, poses) if added.pose is not None]
    return np.array([compute_pose_distance(*pair)[0] for pair in pairs])


@cache
def render_other_room():
    """Return frames that match no place of the room: its mirror image, at another scale."""
    return [
        replace(images, depth=1.4 * images.depth[:, ::-1], color=images.color[:, ::-1].copy())
        for images in render_trajectory()[1][:6]
    ]


@cache
def render_sideways_path():
    poses = np.stack([look_at((-1.8, y, 1.2), (0.8, -0.9, 0.8)) for y in np.linspace(-1, 0, 12)])
    return poses, [get_room().render(CAMERA, pose) for pose in poses]


@pytest.mark.parametrize("wrong_frame", WRONG_FRAMES)
def test_poses_in_another_frame_are_placed(restored_mapper, wrong_frame):
    poses, frames = render_trajectory()
    results = add_frames(restored_mapper, WRONG_FRAMES[wrong_frame] @ poses[:12], frames)
    errors_m = get_position_errors(results, poses)
    assert len(errors_m) >= 10 and errors_m.max() < 0.02
    assert len(restored_mapper.keyframes) == 24
    localization = restored_mapper.get_localization()
    assert localization.state == "localized"
    assert localization.T_map_source @ WRONG_FRAMES[wrong_frame] == pytest.approx(
        np.eye(4), abs=0.02
    )


@pytest.mark.parametrize("wrong_frame", ["180 degrees", "along x"])
def test_depth_alone_gives_no_wrong_pose(restored_mapper, wrong_frame):
    poses, frames = render_trajectory()
    results = add_frames(restored_mapper, WRONG_FRAMES[wrong_frame] @ poses[:8], frames, ("depth",))
    assert (get_position_errors(results, poses) < 0.03).all()
    assert len(restored_mapper.keyframes) == 24


def test_exact_poses_are_kept_and_add_no_keyframe(restored_mapper):
    poses, frames = render_trajectory()
    results = add_frames(restored_mapper, poses, frames)
    assert np.array([added.pose for added in results]) == pytest.approx(poses, abs=1e-9)
    assert not any(added.is_keyframe for added in results)


@pytest.mark.parametrize("shift", [(0, 0, 0.5), (30, 0, 0)])
def test_unplaced_frames_change_nothing(restored_mapper, shift):
    poses = create_motion(shift) @ render_trajectory()[0][:6]
    revision = restored_mapper.revision
    results = add_frames(restored_mapper, poses, render_other_room())
    results += add_frames(restored_mapper, poses, render_other_room(), ("labels",))
    with pytest.raises(InputError, match="not applied"):
        restored_mapper.correct_poses(np.arange(6) / 10, poses)
    assert all(added.pose is None and "start a new map" in added.conflict for added in results)
    assert restored_mapper.revision == revision
    assert restored_mapper.get_localization().state == "searching"
    assert restored_mapper.pose_conflict in restored_mapper.status().warnings
    assert restored_mapper.transform_to_map(poses[0], NEXT_DAY_S) is None


def test_a_hint_maps_an_unseen_room(restored_mapper):
    poses = render_trajectory()[0][:4]
    offset = create_motion((30, 0, 0))
    restored_mapper.set_pose_hint(offset @ poses[0])
    results = add_frames(restored_mapper, poses, render_other_room())
    assert all(added.is_keyframe for added in results)
    assert results[-1].pose == pytest.approx(offset @ poses[-1])
    assert restored_mapper.get_localization().state == "unverified"


def test_provisional_keyframes_are_removed_when_a_contradiction_follows(restored_mapper):
    restored_mapper.config = replace(restored_mapper.config, assume_same_frame=True)
    poses = render_trajectory()[0]
    frames = render_other_room()
    expected_points = restored_mapper.cloud().points
    results = add_frames(restored_mapper, create_motion((30, 0, 0)) @ poses[:3], frames)
    assert all(added.is_keyframe for added in results)
    add_frames(restored_mapper, poses[3:4], frames[3:], start=NEXT_DAY_S + 10)
    assert len(restored_mapper.keyframes) == 24
    assert_same_surface(restored_mapper, expected_points)


def test_a_new_room_is_kept_once_the_source_is_verified(restored_mapper):
    restored_mapper.config = replace(restored_mapper.config, assume_same_frame=True)
    poses, frames = render_trajectory()
    add_frames(restored_mapper, create_motion((30, 0, 0)) @ poses[:4], render_other_room())
    add_frames(restored_mapper, poses[:6], frames, start=NEXT_DAY_S + 1)
    add_frames(restored_mapper, poses[:2], render_other_room(), start=NEXT_DAY_S + 10)
    assert restored_mapper.pose_conflict
    assert np.count_nonzero(get_keyframe_poses(restored_mapper)[:, 0, 3] > 20) == 4


def test_conflict_affects_only_its_source(restored_mapper):
    poses, frames = render_trajectory()
    add_frames(restored_mapper, poses[:3], render_other_room(), source="rear")
    assert not any(frame.conflict for frame in add_frames(restored_mapper, poses[:6], frames))
    assert "'rear'" in restored_mapper.pose_conflict
    assert all(keyframe.source == "" for keyframe in restored_mapper.keyframes.values())


def test_late_labels_and_paths_go_through_the_transform():
    poses, frames = render_trajectory()
    mapper = reload_map(build_map(poses[:8], frames))
    source_poses = WRONG_FRAMES["70 degrees"] @ poses[4:14]
    stamps = NEXT_DAY_S + np.arange(10) / 10
    results = add_frames(mapper, source_poses, frames[4:])
    keyframe = list(mapper.keyframes.values())[-1]
    assert keyframe.pose == pytest.approx(poses[13], abs=0.02)
    assert mapper.transform_to_map(source_poses[5], stamps[5]) == pytest.approx(results[5].pose)

    mapper.add_frame(CAMERA, source_poses[-1], stamps[-1], labels=frames[13].labels)
    assert mapper.keyframe_images(keyframe.id).labels is not None

    assert mapper.correct_poses(stamps, source_poses) == 0
    corrected_poses = source_poses.copy()
    corrected_poses[-1, 2, 3] += 0.1
    assert mapper.correct_poses(stamps, corrected_poses) == 1
    expected_pose = create_motion((0, 0, 0.1)) @ keyframe.pose
    assert mapper.keyframes[keyframe.id].pose == pytest.approx(expected_pose, abs=0.005)
    assert reload_map(mapper).correct_poses(stamps, source_poses) == 0


@pytest.mark.parametrize("jump_m", [0.1, 0.5])
def test_a_pose_jump_is_absorbed_until_a_path_explains_it(jump_m):
    poses, frames = render_sideways_path()
    jump = create_motion((jump_m, 0, 0))
    mapper = build_map(poses[:6], frames)
    if jump_m < 0.2:
        mapper.record_pose_jump()
    results = add_frames(mapper, jump @ poses[6:], frames[6:], start=0.6)
    errors_m = get_position_errors(results, poses[6:])
    assert len(errors_m) == 6 and errors_m.max() < 0.01

    mapper.correct_poses(np.arange(9) / 10, jump @ poses[:9])
    assert compute_pose_errors(mapper, jump @ poses)[0].max() < 0.01
    assert mapper.get_localization().T_map_source == pytest.approx(np.eye(4))


def test_a_pose_jump_that_ends_drift_closes_the_loop():
    poses, frames = render_trajectory()
    poses = np.concatenate([poses, poses[:4]])
    given_poses = np.concatenate([add_drift(poses[:26], 0.3, 3.0), poses[26:]])
    mapper = build_map(given_poses[:26], frames + frames)
    mapper.record_pose_jump()
    add_frames(mapper, given_poses[26:], frames[2:], start=2.6)
    assert compute_pose_errors(mapper, poses)[0].max() < 0.08
    assert mapper.get_localization().T_map_source == pytest.approx(np.eye(4))


def test_label_images_alone_are_checked_against_the_classes(restored_mapper):
    poses, frames = render_trajectory()
    add_frames(restored_mapper, WRONG_FRAMES["70 degrees"] @ poses, frames, ("labels",))
    assert restored_mapper.pose_conflict
    assert len(restored_mapper.keyframes) == 24
    results = add_frames(restored_mapper, poses, frames, ("labels",), start=2 * NEXT_DAY_S)
    assert not any(frame.conflict for frame in results)


def test_the_tracker_does_not_start_from_a_rejected_pose(restored_mapper):
    poses, frames = render_trajectory()
    assert add_frames(restored_mapper, poses[:1], render_other_room())[0].conflict
    results = add_frames(restored_mapper, [None], frames, start=NEXT_DAY_S + 0.1)[0]
    assert results.pose == pytest.approx(poses[0], abs=0.02)
    assert not restored_mapper.pose_conflict


def test_scene_changes_and_localisation_error_are_mapped(restored_mapper):
    poses, _ = render_trajectory()
    person = (0.7, -1.5, 0.0), (1.0, -1.0, 1.75)
    crate = (0.4, -0.4, 0.0), (0.9, 0.1, 0.5)
    changed_room = Room(extra=[("box", *person), ("box", *crate)])
    frames = [changed_room.render(CAMERA, pose) for pose in poses[::2]]
    error = create_motion((0.03, -0.03, 0), (0, 0, 1))
    for first_index in range(len(frames)):  # each view as the first of a source
        pose = error @ poses[2 * first_index]
        mapper = Mapper.restore(build_snapshot(), "cpu")
        assert not add_frames(mapper, [pose], frames[first_index:])[0].conflict
    assert not any(
        frame.conflict for frame in add_frames(restored_mapper, error @ poses[::2], frames)
    )
    points = restored_mapper.cloud().points
    assert np.count_nonzero(np.linalg.norm(points - (0.65, -0.15, 0.5), axis=1) < 0.1) > 20


def test_drift_is_mapped_until_the_loop_is_closed():
    poses, frames = render_trajectory()
    poses = np.concatenate([poses, poses[:6]])
    mapper = Mapper(device="cpu")
    results = add_frames(mapper, add_drift(poses, 0.8, 12.0), frames + frames[:6], start=0.0)
    assert mapper.correct_poses(np.arange(30) / 10, poses) == 29
    results += add_frames(mapper, poses[6:10], frames[6:], start=3.0)
    assert not any(frame.conflict for frame in results)


def test_a_real_kitchen_places_poses_turned_by_180_degrees(data):
    kitchen = open_directory(data / "kitchen_kinect").subsample_frames(10)
    frames = list(kitchen.read_ahead())
    up = -kitchen.poses[:, :3, 1].mean(axis=0)
    wrong_frame = create_motion((0.9, 0, 0.5), 180 * up / np.linalg.norm(up))
    mapper = Mapper(device="cpu")
    for index, images in enumerate(frames):
        results = mapper.add_frame(kitchen.camera, kitchen.poses[index], index, **vars(images))
        assert not results.conflict
    keyframe_count = len(mapper.keyframes)
    results = [
        mapper.add_frame(kitchen.camera, wrong_frame @ pose, NEXT_DAY_S + index, **vars(images))
        for index, (pose, images) in enumerate(zip(kitchen.poses, frames))
    ]
    errors_m = get_position_errors(results, kitchen.poses)
    assert len(errors_m) > 0.85 * len(frames) and errors_m.max() < 0.05
    assert len(mapper.keyframes) < 1.5 * keyframe_count
