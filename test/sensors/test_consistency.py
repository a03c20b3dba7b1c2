"""The consistency test, on frames and inside the live frame pipeline."""

import re
import time
from dataclasses import replace

import cv2
import numpy as np
import pytest
from input_scenes import render_room
from scipy.spatial.transform import Rotation
from simulated_robot import Robot, create_camera_info, create_raw_image

from sem_nerf_ros.cli.corrections import estimate_dataset_corrections
from sem_nerf_ros.datasets.dataset_replay import DatasetReplay
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.sensors.color_registration import ColorRegistration
from sem_nerf_ros.sensors.frame_pipeline import FramePipeline
from sem_nerf_ros.sensors.messages import T_BODY_OPTICAL
from sem_nerf_ros.sensors.settings import SensorSettings

FRAME_COUNT = 9


def find_problems(dataset, view_count=FRAME_COUNT, **settings):
    replay = DatasetReplay(dataset, SensorSettings(**settings))
    replay.sample_views(view_count)
    return replay.consistency.update_findings()


def swap_quaternion_order(poses):
    swapped = poses.copy()
    wxyz = np.roll(Rotation.from_matrix(poses[:, :3, :3]).as_quat(), 1, axis=1)
    swapped[:, :3, :3] = Rotation.from_quat(wxyz).as_matrix()
    return swapped


def send_room(robot, poses, color_matrix=None, frame_count=FRAME_COUNT, width=80):
    """Send the room with other `poses`, and with its colour warped by a (2, 3) matrix."""
    room = render_room(width=width, first=frame_count)
    frames = []
    for index, time_s in enumerate(room.stamps):
        images = room.read_images(index)
        color = images.color
        if color_matrix is not None:
            size = room.camera.width, room.camera.height
            color = cv2.warpAffine(color, color_matrix, size, borderMode=cv2.BORDER_REPLICATE)
        options = {"depth": images.depth, "color": color, "camera": room.camera}
        frames += robot.capture_frames(time_s, poses[index], **options)
    return frames


@pytest.mark.parametrize(
    ("modify_poses", "expected_remedy"),
    [
        (lambda poses: poses @ np.diag([1.0, -1, -1, 1]), "OpenGL"),
        (swap_quaternion_order, "w x y z"),
        (lambda poses: poses @ np.diag([-1.0, -1, 1, 1]), "about 180 degrees and 0.00 m"),
    ],
)
def test_pose_convention_is_named(modify_poses, expected_remedy):
    room = render_room()
    [finding] = find_problems(replace(room, poses=modify_poses(room.poses)))
    assert expected_remedy in finding.message


def test_wrong_focal_length_is_estimated():
    room = render_room()
    camera = replace(room.camera, fx=room.camera.fx / 1.25, fy=room.camera.fy / 1.25)
    [finding] = find_problems(replace(room, camera=camera))
    assert "focal length is about 1.25 times" in finding.message


def test_unusual_depth_scale_is_estimated_but_not_certain():
    room = render_room()
    readers = {"depth": lambda index: 2 * room.readers["depth"](index)}
    [finding] = find_problems(replace(room, readers=readers))
    assert finding.settings == {"depth_scale": pytest.approx(2000, rel=0.01)}
    assert not finding.is_certain


def test_drift_during_a_steady_turn_is_no_time_offset():
    room = render_room()
    drifting_poses = room.poses.copy()
    drifting_poses[:, 0, 3] += 0.4 * room.stamps
    [finding] = find_problems(replace(room, poses=drifting_poses))
    assert "the poses drift by about 0.40 m" in finding.message
    assert not finding.settings


def test_live_pipeline_reports_body_axes_once_in_the_log():
    robot = Robot()
    send_room(robot, render_room().poses @ T_BODY_OPTICAL.T, frame_count=5)
    deadline = time.monotonic() + 60
    while not robot.problems and time.monotonic() < deadline:  # the test has its own thread
        time.sleep(0.05)
    assert robot.problems.endswith("set camera_axes:=body")
    assert robot.pipeline.pop_warnings() == [robot.problems]
    assert robot.pipeline.pop_warnings() == []


def test_time_offset_is_estimated_and_the_setting_restores_the_poses():
    room = render_room()
    late_poses = np.r_[room.poses[:1], room.poses[:-1]]
    robot = Robot()
    send_room(robot, late_poses)
    [finding] = robot.pipeline.consistency_tests[""].update_findings()
    assert finding.settings == {"time_offset": pytest.approx(0.1, abs=0.002)}
    frames = send_room(Robot(time_offset=0.1), late_poses)
    np.testing.assert_allclose([frame.pose for frame in frames], room.poses[:8], atol=1e-6)


def test_unregistered_colour_is_estimated_and_the_setting_restores_it():
    room = render_room(width=160, first=FRAME_COUNT)
    camera = room.camera
    matrix = cv2.getRotationMatrix2D((camera.cx, camera.cy), 0, 0.88) + [[0, 0, 4], [0, 0, 0]]
    robot = Robot()
    send_room(robot, room.poses, matrix, width=160)
    [finding] = robot.pipeline.consistency_tests[""].update_findings()
    assert re.match("color/image: the colour is not registered", robot.problems)
    estimate = ColorRegistration.parse_setting(finding.settings["color_registration"])
    assert estimate.focal_ratio == pytest.approx(0.88, abs=0.01)

    robot = Robot(**finding.settings)
    frames = send_room(robot, room.poses, matrix, width=160)
    assert robot.pipeline.consistency_tests[""].update_findings() == []
    errors = np.abs(frames[3].images.color[..., :3].astype(int) - room.read_images(3).color)
    assert errors.mean() < 4


def test_constant_stamp_is_named():
    robot = Robot(pose_source="track")
    for _ in range(4):
        robot.send_rgbd(time_s=0)
    assert "every image has the stamp 1700000000.000" in robot.problems


@pytest.mark.parametrize(("color", "is_reported"), [("1020f0", False), ("f02010", True)])
def test_palette_that_matches_no_pixel_is_reported(color, is_reported):
    robot = Robot(label_colors=[f"3={color}"])
    robot.send_image("labels", np.full((48, 64, 3), (0x10, 0x20, 0xF0), np.uint8), "rgb8")
    robot.capture_frames()
    assert ("labels/image: no pixel" in robot.problems) == is_reported


def test_topic_remapped_to_a_rectified_one_is_not_undistorted():
    settings = SensorSettings(use_depth=False, pose_source="tf", map_frame="camera")
    pipeline = FramePipeline(settings, resolve_topic=lambda topic: f"/{topic}_rect")
    image = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    pipeline.add_message("color/camera_info", create_camera_info(d=np.full(5, 0.1)))
    pipeline.add_message("color/image", create_raw_image(image, "rgb8"))
    np.testing.assert_array_equal(pipeline.take_frame().images.color, image)


def test_real_kinect_colour_is_registered(data):
    path = data / "kitchen_kinect"
    corrections = estimate_dataset_corrections(open_directory(path), {})
    assert corrections.keys() == {"color_registration"}
    registration = ColorRegistration.parse_setting(corrections["color_registration"])
    assert 585 * registration.focal_ratio == pytest.approx(525, abs=5)
    assert registration.position_x_m == pytest.approx(0.024, abs=0.008)
    assert find_problems(open_directory(path, SensorSettings(**corrections)), **corrections) == []


@pytest.mark.parametrize("name", ["office0", "apartment"])
def test_consistent_sequences_raise_no_alarm(data, name):
    assert find_problems(open_directory(data / name), view_count=16) == []
