from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from room_trajectory import (
    CAMERA,
    add_kinect_noise,
    build_map,
    create_motion,
    get_room,
    reload_map,
    render_trajectory,
)
from scipy.spatial.transform import Rotation

from sem_nerf_ros import Mapper
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import compute_pose_distance, invert_pose, look_at
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.datasets.room import Room


@cache
def render_dense_trajectory():
    poses = get_room().create_trajectory(160)[:24]
    return poses, [get_room().render(CAMERA, pose) for pose in poses]


def track_frame(mapper, images, stamp, source=""):
    return mapper.add_frame(CAMERA, None, stamp, images.depth, images.color, source=source)


def is_near(pose, expected, metres=0.01):
    distance, angle = compute_pose_distance(pose, expected)
    return distance < metres and angle < metres / 2


@pytest.mark.parametrize(
    "degrade_frames, metres",
    [
        (list, 0.005),
        (add_kinect_noise, 0.025),
        (lambda frames: [replace(images, color=None) for images in frames], 0.01),
    ],
    ids=["exact", "noisy", "no colour"],
)
def test_trajectory_is_tracked_from_levelled_first_pose(degrade_frames, metres):
    poses, frames = render_dense_trajectory()
    mapper = Mapper(device="cpu")
    tracked_poses = [
        track_frame(mapper, images, index / 10).pose
        for index, images in enumerate(degrade_frames(frames))
    ]
    pitch_sine = poses[0][2, 2]
    level_pose = look_at((0, 0, 0), (np.sqrt(1 - pitch_sine**2), 0, pitch_sine))
    assert tracked_poses[0] == pytest.approx(level_pose, abs=0.01)
    assert all(
        is_near(poses[0] @ invert_pose(tracked_poses[0]) @ pose, expected, metres)
        for pose, expected in zip(tracked_poses, poses)
    )


def test_lost_camera_adds_nothing_and_is_relocalised():
    poses, frames = render_dense_trajectory()
    mapper = build_map(poses[:16], frames)
    revision = mapper.revision
    keyframe_count = len(mapper.keyframes)
    _, loop_frames = render_trajectory()
    empty_frame = replace(frames[0], depth=np.zeros_like(frames[0].depth))
    for index, images in enumerate([*loop_frames[10:19:4], empty_frame]):
        added = track_frame(mapper, images, 2 + index / 10)
        assert added.pose is None and not added.is_keyframe
    assert (mapper.revision, len(mapper.keyframes)) == (revision, keyframe_count)
    assert is_near(track_frame(mapper, frames[1], 3.0).pose, poses[1])


def test_two_cameras_are_relocalised_in_loaded_map():
    poses, frames = render_dense_trajectory()
    mapper = reload_map(build_map(*render_trajectory()))
    assert is_near(track_frame(mapper, frames[8], 5.0).pose, poses[8])
    assert is_near(track_frame(mapper, frames[21], 5.0, "rear").pose, poses[21])


def test_moving_person_does_not_bias_pose():
    poses, frames = render_dense_trajectory()
    mapper = build_map(poses[:4], frames)
    for index in range(4, 9):
        x = -0.9 + 0.15 * (index - 4)
        images = Room(extra=[("person", (x, 0.5, 0), (x + 0.5, 0.8, 1.75))]).render(
            CAMERA, poses[index]
        )
        assert np.mean(images.depth != frames[index].depth) > 0.15
        assert is_near(track_frame(mapper, images, index / 10).pose, poses[index])
    assert is_near(track_frame(mapper, frames[9], 0.9).pose, poses[9])


def test_tracking_continues_in_corrected_map():
    poses, frames = render_dense_trajectory()
    mapper = build_map(poses[:8], frames)
    moved = create_motion((0.5, 0, 0), (0, 0, 20)) @ poses
    mapper.correct_poses(np.arange(8) / 10, moved[:8])
    assert is_near(track_frame(mapper, frames[8], 0.8).pose, moved[8])


def test_late_labels_join_their_keyframe_and_other_frames_need_depth():
    _, frames = render_dense_trajectory()
    mapper = Mapper(device="cpu")
    track_frame(mapper, frames[0], 0.0)
    assert mapper.add_frame(CAMERA, None, 0.0, labels=frames[0].labels).is_keyframe
    assert len(mapper.keyframes) == 1
    with pytest.raises(InputError, match="needs depth"):
        mapper.add_frame(CAMERA, None, 0.1, color=frames[1].color)


def test_real_kinect_is_tracked_within_3_cm(data):
    kitchen = open_directory(data / "kitchen_kinect").subsample_frames(2)
    mapper = Mapper(device="cpu")
    poses = [
        mapper.add_frame(kitchen.camera, None, index / 5, images.depth, images.color).pose
        for index, images in enumerate(kitchen.read_ahead())
    ]
    positions = np.stack(poses)[:, :3, 3]
    expected = kitchen.poses[:, :3, 3]
    _, error = Rotation.align_vectors(expected - expected.mean(0), positions - positions.mean(0))
    assert error / np.sqrt(len(poses)) < 0.03
