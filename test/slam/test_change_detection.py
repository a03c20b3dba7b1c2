"""Objects that arrive, leave or move, and errors that must not be mistaken for that."""

from functools import cache

import numpy as np
import pytest
from room_trajectory import (
    CAMERA,
    add_drift,
    add_kinect_noise,
    build_map,
    compute_depth_outlier_fraction,
    create_motion,
    get_room,
    reload_map,
    render_trajectory,
)

from sem_nerf_ros import Mapper
from sem_nerf_ros.core.config import Config
from sem_nerf_ros.core.geometry.poses import look_at
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.datasets.room import Room

PERSON = (0.7, -1.5, 0.0), (1.0, -1.0, 1.75)
CRATE = ((0.2, -1.4, 0.0), (0.7, -0.9, 0.5))
MOVED_CRATE = ((0.4, -0.4, 0.0), (0.9, 0.1, 0.5))
POSES = np.stack([look_at((-1.8, y, 1.2), (0.8, -0.9, 0.8)) for y in np.linspace(-1.2, 0.3, 10)])


@cache
def render_frames(*boxes):
    scene = Room(extra=[("box", *box) for box in boxes]) if boxes else get_room()
    return [scene.render(CAMERA, pose) for pose in POSES]


def count_points_in(mapper, box, min_height_m=0.06):
    points = mapper.cloud().points
    (low, high) = np.array(box)
    is_inside = ((points > low - 0.05) & (points < high + 0.05)).all(axis=1)
    return np.count_nonzero(is_inside & (points[:, 2] > min_height_m))


def count_invalid_pixels(mapper):
    depths = (mapper.keyframe_images(keyframe_id).depth for keyframe_id in mapper.keyframes)
    return sum(np.count_nonzero(depth == 0) for depth in depths)


@pytest.mark.parametrize("add_noise, min_height_m", [(list, 0.06), (add_kinect_noise, 0.12)])
def test_departed_person_is_removed_immediately_and_permanently(add_noise, min_height_m):
    mapper = build_map(POSES, add_noise(render_frames(PERSON)))
    mapper.train(steps=20)
    assert count_points_in(mapper, PERSON) > 3000
    build_map(POSES[::-1], add_noise(render_frames()[::-1]), mapper=mapper, start=2.0).train(
        steps=1
    )
    assert count_points_in(mapper, PERSON, min_height_m) == 0
    mapper = reload_map(mapper)
    mapper.train(steps=60)
    assert count_points_in(mapper, PERSON, min_height_m) == 0
    shift = create_motion((0, 0, -0.05))
    stamps = [keyframe.stamp for keyframe in mapper.keyframes.values()]
    poses = [shift @ keyframe.pose for keyframe in mapper.keyframes.values()]
    assert mapper.correct_poses(stamps, poses)
    mapper.train(seconds=0)
    assert count_points_in(mapper, PERSON, min_height_m - 0.05) == 0


def test_static_camera_detects_a_small_object_arriving_and_leaving():
    mapper = Mapper(device="cpu")
    empty = render_frames()[5]
    full = render_frames(CRATE)[5]
    assert np.mean(empty.depth != full.depth) < 0.05
    counts = []
    for second, images in enumerate([empty, full, empty]):
        build_map(POSES[[5] * 10], [images] * 10, mapper=mapper, start=second).train(steps=1)
        counts.append(count_points_in(mapper, CRATE))
    assert counts[0] == counts[2] == 0
    assert counts[1] > 500
    assert len(mapper.keyframes) <= 7


def test_moved_object_is_removed_and_replay_does_not_carve_its_new_position():
    mapper = build_map(POSES, render_frames(CRATE))
    mapper.train(steps=20)
    build_map(POSES[[5]], render_frames(MOVED_CRATE)[5:], mapper=mapper, start=2.0).train(steps=100)
    assert count_points_in(mapper, CRATE) == 0
    view = mapper.render(CAMERA, POSES[5])
    truth = render_frames(MOVED_CRATE)[5]
    assert (
        np.mean(np.abs(view.depth - truth.depth)[truth.depth != render_frames()[5].depth] < 0.02)
        > 0.9
    )


def test_object_that_returns_before_training_stays():
    mapper = Mapper(device="cpu")
    for index, frames in [
        (2, render_frames(PERSON)),
        (8, render_frames()),
        (5, render_frames(PERSON)),
    ]:
        build_map(POSES[[index]], frames[index:], mapper=mapper, start=len(mapper.keyframes))
    mapper.train(steps=1)
    assert compute_depth_outlier_fraction(mapper, POSES[[5]], render_frames(PERSON)[5:]) < 0.05


def test_departed_object_is_removed_after_its_keyframes_were_evicted():
    mapper = build_map(
        POSES[[5]],
        render_frames(PERSON)[5:],
        mapper=Mapper(Config(keyframe_memory=1), device="cpu"),
    )
    build_map(POSES, render_frames(), mapper=mapper, start=1.0)
    assert 0 not in mapper.keyframes
    assert count_points_in(mapper, PERSON) > 1000
    mapper.train(steps=1)
    assert count_points_in(mapper, PERSON) == 0


def test_label_of_departed_object_is_inactive_until_it_returns():
    mapper = build_map(POSES, render_frames(CRATE))
    floor = np.array([[0.1, -1.15, 0.0]])
    mapper.add_label((-0.2, 0.0, 0.0), "floor")
    label = mapper.add_label((0.2, -1.15, 0.2), "crate")
    build_map(POSES, render_frames(), mapper=mapper, start=2.0).train(steps=1)
    mapper = reload_map(mapper)
    assert label.id in mapper.labels
    assert mapper.query(floor).labels[0] == mapper.classes["floor"].id
    assert label.class_id not in mapper.cloud().labels
    build_map(POSES, render_frames(CRATE), mapper=mapper, start=4.0).train(steps=1)
    assert mapper.query(label.points).labels[0] == label.class_id


def test_noise_and_outlines_remove_nothing():
    poses, frames = render_trajectory()
    mapper = build_map(poses, add_kinect_noise(frames))
    initial_count = count_invalid_pixels(mapper)
    mapper.train(steps=1)
    assert count_invalid_pixels(mapper) == initial_count


def test_real_kinect_noise_removes_nothing(data):
    kitchen = open_directory(data / "kitchen_kinect").subsample_frames(3)
    mapper = Mapper(device="cpu")
    for index, images in enumerate(kitchen.read_ahead()):
        mapper.add_frame(
            kitchen.camera, kitchen.poses[index], index / 3, images.depth, images.color
        )
    initial_count = count_invalid_pixels(mapper)
    mapper.train(steps=1)
    assert count_invalid_pixels(mapper) == initial_count


def test_outlier_pose_removes_nothing():
    poses, frames = render_trajectory()
    mapper = build_map(poses, frames)
    outlier_poses = create_motion((0.6, -0.5, 0.3), (0, 10, 40)) @ poses[3:6]
    build_map(outlier_poses, frames[3:], mapper=mapper, start=5.0).train(steps=1)
    assert all(mapper.keyframe_images(index).depth.all() for index in range(24))


def test_drift_is_not_detected_as_change():
    poses, frames = render_trajectory()
    mapper = build_map(add_drift(np.concatenate([poses, poses[:6]])), frames + frames[:6])
    mapper.train(steps=1)
    assert count_invalid_pixels(mapper) == 0


def test_removal_is_reverted_when_a_correction_moves_the_viewer_away():
    poses = POSES[[2, 5, 5]]
    mapper = build_map(poses, [render_frames(PERSON)[2], render_frames(PERSON)[5]])
    build_map(poses[2:], render_frames()[5:], mapper=mapper, start=1.0).train(steps=1)
    assert count_points_in(mapper, PERSON) < 100
    mapper.correct_poses([1.0], [create_motion((8, 0, 0)) @ poses[2]])
    mapper.train(seconds=0)
    assert count_invalid_pixels(mapper) == 0
    assert compute_depth_outlier_fraction(mapper, poses[1:2], render_frames(PERSON)[5:]) < 0.05
