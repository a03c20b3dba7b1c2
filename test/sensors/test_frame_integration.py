"""The frame pipeline together with a real mapper."""

from dataclasses import replace

import numpy as np
import pytest
from input_scenes import render_room
from simulated_robot import (
    CAMERA,
    WALL,
    Robot,
    create_odometry,
    create_path,
    create_pose,
    seconds_to_ns,
)

from sem_nerf_ros import Mapper
from sem_nerf_ros.core.geometry import poses
from sem_nerf_ros.datasets.bag_messages import create_names_message
from sem_nerf_ros.datasets.recording import generate_messages
from sem_nerf_ros.sensors.messages import T_BODY_OPTICAL


def integrate_frames(robot, mapper):
    added = [
        robot.pipeline.integrate_frame(mapper, frame) for frame in robot.take_frames(delay_s=0.2)
    ]
    robot.pipeline.apply_updates(mapper)
    return added


def play_dataset(robot, mapper, dataset):
    for topic, _, message in generate_messages(dataset):
        robot.send_message(topic if topic.startswith("/tf") else topic[1:], message)
        if topic == "/color/image":
            integrate_frames(robot, mapper)


def integrate_view(robot, mapper, time_s, pose, **images):
    robot.send_transform(time_s, pose)
    robot.send_rgbd(time_s, **images)
    return integrate_frames(robot, mapper)


def test_looping_bag_adds_no_keyframes_and_keeps_edits():
    robot = Robot()
    mapper = Mapper()
    dataset = render_room().subsample_frames(3)
    play_dataset(robot, mapper, dataset)
    keyframes = list(mapper.keyframes)
    label = mapper.add_pixel_label(dataset.camera, dataset.poses[0], (40, 30), "mine")
    mapper.rename_class("wall", "partition")
    play_dataset(robot, mapper, dataset)
    assert list(mapper.keyframes) == keyframes
    assert list(mapper.labels) == [label.id]
    assert not robot.drops
    assert "partition" in mapper.classes
    assert "wall" not in mapper.classes


def test_invalid_depth_neither_adds_nor_carves_surface():
    robot = Robot()
    mapper = Mapper()
    integrate_view(robot, mapper, 0, create_pose(x=0.3))
    for index, value in enumerate([np.nan, np.inf, -np.inf, 0, -2, 65535], start=1):
        depth = np.full(CAMERA.shape, value, np.float32)
        depth[:, : 16 * (index % 2)] = 2
        assert integrate_view(robot, mapper, index, create_pose(x=0.3 + index / 50), depth=depth)
    mapper.train(steps=20)
    assert np.isfinite(mapper.status().loss)
    assert np.abs(mapper.cloud().points[:, 2] - 2).max() < 0.03
    assert (np.abs(mapper.render(CAMERA, create_pose(x=0.3)).depth - 2) < 0.01).mean() > 0.95


def test_map_in_utm_coordinates_equals_map_at_origin():
    views = []
    for T_map_origin in (create_pose(), create_pose(500_000, 5_400_000, 300)):
        robot = Robot()
        mapper = Mapper()
        dataset = render_room().subsample_frames(6)
        play_dataset(robot, mapper, replace(dataset, poses=T_map_origin @ dataset.poses))
        views.append(mapper.render(dataset.camera, T_map_origin @ dataset.poses[1]))
    assert (views[0].depth > 0).mean() > 0.9
    assert (views[0].labels == views[1].labels).mean() > 0.999
    assert np.quantile(np.abs(views[0].depth - views[1].depth), 0.999) < 1e-3


def test_late_labels_and_names_reach_map_without_extra_classes():
    robot = Robot(label_zero_as=1000)
    mapper = Mapper()
    for index in range(5):
        integrate_view(robot, mapper, index / 5, create_pose(x=0.3))
    class_ids = np.repeat(np.int16([0, 7, 300, -1]), 16) * np.ones((48, 1), np.int16)
    robot.send_image("labels", class_ids, "16SC1", 2 / 5, camera=None)
    robot.send_message("labels/info", create_names_message(0, {0: "road", 7: "", 300: "kerb"}))
    integrate_frames(robot, mapper)
    mapper.train(steps=10)
    names = {entry.id: entry.name for entry in mapper.classes}
    assert names == {1000: "road", 7: "class 7", 300: "kerb"}
    labels = mapper.render(CAMERA, create_pose(x=0.3)).labels
    assert labels[24, [8, 24, 40]].tolist() == [1000, 7, 300]


def test_moved_object_is_removed_and_not_restored_by_replay():
    robot = Robot()
    mapper = Mapper()
    depth_with_person = WALL.copy()
    depth_with_person[8:, 24:40] = 1000
    for index in range(30):
        integrate_view(
            robot,
            mapper,
            index / 5,
            create_pose(x=0.3 + index / 200),
            depth=depth_with_person if index < 10 else WALL,
        )
        mapper.train(steps=2)
        if index == 9:
            assert (mapper.cloud().points[:, 2] < 1.5).sum() > 100
    mapper.train(steps=60)
    assert not (mapper.cloud().points[:, 2] < 1.5).any()


def drive_along_wall(robot, mapper, true_poses, odometry_poses):
    """Integrate frames of a wall at x = 3 m, with odometry for base_link."""
    robot.send_static_transform("base_link", "camera", T_BODY_OPTICAL)
    for index, (true_pose, odometry_pose) in enumerate(zip(true_poses, odometry_poses)):
        robot.send_message("odom", create_odometry(index / 5, odometry_pose, frame="map"))
        robot.send_rgbd(index / 5, depth=np.full(CAMERA.shape, 3 - true_pose[0, 3], np.float32))
        integrate_frames(robot, mapper)


@pytest.mark.parametrize("path_step", [1, 5])
def test_loop_closure_corrects_surface_labels_and_later_clicks(path_step):
    robot = Robot(pose_source="odom")
    mapper = Mapper()
    true_poses = [create_pose(x=1 + 0.2 * np.sin(index), y=0.15 * index) for index in range(21)]
    drifts = [
        create_pose(x=0.3 * index / 20, yaw=np.radians(-5) * index / 20) for index in range(21)
    ]
    drive_along_wall(robot, mapper, true_poses, np.matmul(drifts, true_poses))
    click = robot.pipeline.locate_pixels(seconds_to_ns(4), "camera", np.array([[10.0, 24.0]]))
    label = mapper.add_pixel_label(*click, "poster")
    assert label.point[0] > 3.2
    robot.send_message(
        "corrected_path",
        create_path([(index / 5, true_poses[index]) for index in range(0, 21, path_step)]),
    )
    assert robot.pipeline.apply_updates(mapper) > 0
    for keyframe in mapper.keyframes.values():
        index = round((keyframe.stamp - seconds_to_ns(0) / 1e9) * 5)
        expected_pose = true_poses[index] @ T_BODY_OPTICAL
        distance_m, _ = poses.compute_pose_distance(keyframe.pose, expected_pose)
        assert distance_m < 0.01
    mapper.train(steps=40)
    assert np.abs(mapper.cloud().points[:, 0] - 3).max() < 0.05
    assert mapper.labels[label.id].point[0] == pytest.approx(3, abs=0.02)
    _, click_pose, _ = robot.pipeline.locate_pixels(seconds_to_ns(4), "camera", np.zeros((1, 2)))
    assert click_pose == pytest.approx(true_poses[20] @ T_BODY_OPTICAL)


def test_sparse_path_does_not_interpolate_across_pose_jump():
    robot = Robot(pose_source="odom")
    mapper = Mapper()
    true_poses = [create_pose(x=1, y=0.2 * index) for index in range(6)]
    offset_poses = [create_pose(x=0.5) @ pose for pose in true_poses[:3]]
    drive_along_wall(robot, mapper, true_poses, offset_poses + true_poses[3:])
    robot.send_message("corrected_path", create_path([(0, true_poses[0]), (1, true_poses[5])]))
    assert robot.pipeline.apply_updates(mapper) > 1
    assert [keyframe.pose[0, 3] for keyframe in mapper.keyframes.values()] == pytest.approx(
        [1] * len(mapper.keyframes)
    )


@pytest.mark.parametrize(
    ("path_poses", "expected_error"),
    [
        ([(0, create_pose(x=1) @ T_BODY_OPTICAL)], "pose_frame"),
        ([(0, create_pose(x=1)), (0, create_pose(x=2))], "same stamp"),
        ([(0, create_pose(x=2)), (1, None)], "not a valid pose"),
    ],
)
def test_invalid_path_moves_no_keyframes(path_poses, expected_error):
    robot = Robot(pose_source="odom")
    mapper = Mapper()
    drive_along_wall(robot, mapper, [create_pose(x=1)], [create_pose(x=1)])
    robot.send_message("corrected_path", create_path(path_poses))
    assert robot.pipeline.apply_updates(mapper) == 0
    assert robot.drops == {"bad_path": 1}
    assert expected_error in robot.problems
    assert mapper.keyframes[0].pose == pytest.approx(create_pose(x=1) @ T_BODY_OPTICAL)


@pytest.mark.parametrize("offset_s", [-1000, 1000])
def test_path_on_another_clock_is_counted_with_both_time_spans(offset_s):
    robot = Robot(pose_source="odom")
    mapper = Mapper()
    drive_along_wall(robot, mapper, [create_pose(x=1)] * 6, [create_pose(x=1)] * 6)
    # This path covers recent frames but no keyframe.
    path = create_path([(0.6, create_pose(x=1)), (1, create_pose(x=1))])
    robot.send_message("corrected_path", path)
    assert robot.pipeline.apply_updates(mapper) == 0
    assert not robot.drops
    robot.send_message(
        "corrected_path",
        create_path([(offset_s, create_pose(x=2)), (offset_s + 1, create_pose(x=2))]),
    )
    assert robot.pipeline.apply_updates(mapper) == 0
    assert robot.drops == {"bad_path": 1}
    for start_s in (0, offset_s):
        assert (
            f"{seconds_to_ns(start_s) / 1e9:.3f} to {seconds_to_ns(start_s + 1) / 1e9:.3f} s"
            in robot.problems
        )


def test_frames_that_contradict_resumed_map_are_counted():
    dataset = render_room()
    mapper = Mapper()
    play_dataset(Robot(), mapper, dataset)
    robot = Robot()
    resumed = Mapper.restore(mapper.snapshot(), "cpu")
    readers = dataset.readers | {"depth": lambda index: dataset.readers["depth"](index) / 2}
    play_dataset(robot, resumed, replace(dataset, readers=readers, stamps=dataset.stamps + 1000))
    assert robot.drops == {"pose_conflict": len(dataset)}
    assert "start a new map" in robot.problems
    assert list(resumed.keyframes) == list(mapper.keyframes)
