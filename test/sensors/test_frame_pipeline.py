"""From messages to frames. The cases that need a running node are in test/ros."""

import re
import subprocess
import sys

import numpy as np
import pytest
from simulated_robot import (
    CAMERA,
    COLOR,
    T_BODY_OPTICAL,
    WALL,
    Robot,
    create_camera_info,
    create_compressed_image,
    create_odometry,
    create_pose,
    create_pose_stamped,
    create_raw_image,
    encode_image,
    get_trajectory_pose,
    seconds_to_ns,
)

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.sensors import frame_pipeline, messages, synchronizer
from sem_nerf_ros.sensors.settings import SensorSettings

LABELS = np.full(CAMERA.shape, 7, np.uint8)


def test_complete_frame_is_output_immediately_and_unchanged():
    robot = Robot()
    robot.send_transform(0, get_trajectory_pose(0))
    robot.send_rgbd(0)
    (frame,) = robot.take_frames()
    assert frame.camera == CAMERA
    assert frame.stamp_ns == seconds_to_ns(0)
    assert frame.frame_id == "camera"
    assert not frame.is_late
    np.testing.assert_array_equal(frame.images.color, COLOR)
    np.testing.assert_allclose(frame.images.depth, 2)
    np.testing.assert_allclose(frame.pose, get_trajectory_pose(0), atol=1e-12)


@pytest.mark.parametrize("rate_hz", [30, 90])
def test_delayed_depth_is_paired_and_pose_is_interpolated(rate_hz):
    robot = Robot(pose_source="pose")
    frames = []
    events = [(index / 13 - 0.031, "pose", index) for index in range(16)]
    events += [(index / rate_hz, "color", index) for index in range(rate_hz)]
    events += [((index + 0.21) / rate_hz, "depth", index) for index in range(rate_hz)]
    for time_s, stream, index in sorted(events):
        robot.now_s = time_s
        if stream == "pose":
            robot.send_message("pose", create_pose_stamped(time_s, get_trajectory_pose(time_s)))
        elif stream == "depth":
            robot.send_image("depth", WALL, "16UC1", time_s)
        else:
            robot.send_image("color", np.full_like(COLOR, index), "rgb8", time_s)
        frames += robot.take_frames()
    assert [frame.images.color[0, 0, 0] for frame in frames] == list(range(rate_hz))
    assert not robot.drops
    for frame in frames:
        np.testing.assert_allclose(
            frame.pose, get_trajectory_pose((frame.stamp_ns - seconds_to_ns(0)) / 1e9), atol=1e-6
        )


def test_depth_waits_for_closer_color_image():
    robot = Robot()
    robot.send_static_transform("map", "camera", np.eye(4))
    robot.send_image("color", np.zeros_like(COLOR), "rgb8", 0)
    robot.send_image("depth", WALL, "16UC1", 1 / 60)
    robot.send_message("color/camera_info", create_camera_info(time_s=1 / 60))
    assert not robot.take_frames()
    robot.send_image("color", COLOR, "rgb8", 1 / 60)
    np.testing.assert_array_equal(robot.take_frames()[0].images.color, COLOR)


def test_missing_topic_is_reported_with_suggestions():
    robot = Robot()
    robot.send_transform(0, np.eye(4))
    robot.send_image("depth", WALL, "16UC1")
    assert not robot.take_frames(delay_s=4)
    assert robot.drops == {"unpaired": 1}
    assert "color_topic" in robot.problems
    graph = {
        "/depth/image": messages.IMAGE,
        "/cam/color/image_raw": messages.IMAGE,
        "/scan": "sensor_msgs/msg/LaserScan",
    }
    assert (
        "nothing has come on color/image; color_topic could be /cam/color/image_raw"
        in robot.pipeline.create_report(graph).missing_topics
    )
    assert "nothing on depth/image for 4 s" in robot.pipeline.create_report().missing_topics
    missing_topics = robot.pipeline.create_report(
        {"/robot/color/image": messages.IMAGE}, lambda topic: f"/robot/{topic}"
    ).missing_topics
    assert "nothing has come on color/image, though it has a publisher" in missing_topics


def test_missing_link_is_reported_with_existing_frames():
    robot = Robot()
    robot.send_static_transform("base_link", "camera", np.eye(4))
    robot.send_transform(0, np.eye(4), "odom", "base_link")
    robot.send_rgbd(0)
    assert not robot.take_frames(delay_s=4)
    assert robot.drops == {"no_transform": 1}
    assert "base_link, camera, odom" in robot.problems
    assert "map_frame:=odom" in robot.problems


@pytest.mark.parametrize("delay_s", [0.04, 0.5])
def test_frames_wait_for_late_transforms(delay_s):
    robot = Robot()
    frames = []
    robot.send_static_transform("base_link", "camera", T_BODY_OPTICAL)
    for tick in range(100):
        time_s = tick / 50
        robot.now_s = time_s
        robot.send_transform(
            time_s - delay_s, get_trajectory_pose(time_s - delay_s), child="base_link"
        )
        if tick % 2 and time_s < 1:
            robot.send_rgbd(time_s + 0.003)
        frames += robot.take_frames()
    assert len(frames) == 25
    assert not robot.drops
    assert robot.pipeline.create_report().lag_s == pytest.approx(delay_s + 0.02, abs=0.021)
    np.testing.assert_allclose(
        frames[0].pose, get_trajectory_pose(0.023) @ T_BODY_OPTICAL, atol=1e-6
    )


def test_queue_is_bounded_in_images_and_bytes(monkeypatch):
    for max_bytes, expected_count in (
        (1 << 30, synchronizer.MAX_QUEUED_IMAGES),
        (10 * WALL.nbytes, 10),
    ):
        monkeypatch.setattr(frame_pipeline, "LIVE_QUEUE_BYTES", max_bytes)
        robot = Robot()
        for index in range(600):
            robot.now_s = index / 250
            robot.send_image("depth", WALL, "16UC1", robot.now_s)
        assert robot.pipeline.create_report().queued_count == expected_count
        assert robot.drops == {"queue_full": 600 - expected_count}


def test_images_above_rate_limit_are_dropped():
    robot = Robot()
    for index in range(400):
        robot.now_s = index / 2000
        robot.send_image("depth", WALL, "16UC1", robot.now_s)
    assert robot.drops["too_fast"] > 100
    assert "500 Hz" in robot.problems


def test_backlog_is_skipped_and_counted():
    robot = Robot()
    for index in range(25):
        robot.now_s = index / 8
        robot.send_transform(robot.now_s, get_trajectory_pose(robot.now_s))
        robot.send_rgbd(robot.now_s)
    stamps_ns = [frame.stamp_ns for frame in robot.take_frames()]
    assert stamps_ns == [seconds_to_ns(index / 8) for index in range(16, 25)]
    assert robot.drops == {"behind": 16}
    _, skipped_pose, _ = robot.pipeline.locate_pixels(
        seconds_to_ns(0), "camera", np.array([[3, 3]])
    )
    assert skipped_pose == pytest.approx(get_trajectory_pose(0))


def test_transforms_on_another_clock_are_reported_with_offset():
    robot = Robot()
    for time_s in (100, 101):
        robot.send_transform(time_s - seconds_to_ns(0) / 1e9, get_trajectory_pose(time_s))
    robot.send_rgbd(1)
    assert not robot.take_frames(delay_s=4)
    assert robot.drops == {"clock_offset": 1}
    assert "1699999900.000 s ahead" in robot.problems
    assert "use_sim_time" in robot.problems


def test_looping_bag_keeps_static_transforms_and_uses_new_poses():
    robot = Robot()
    robot.send_static_transform("base_link", "camera", T_BODY_OPTICAL)
    for loop_index in range(3):
        for time_s in np.arange(0, 3, 0.25):
            robot.send_transform(
                time_s, create_pose(x=time_s * (1 + loop_index)), child="base_link"
            )
            robot.send_rgbd(time_s)
            (frame,) = robot.take_frames(delay_s=0.25)
            np.testing.assert_allclose(
                frame.pose, create_pose(x=time_s * (1 + loop_index)) @ T_BODY_OPTICAL, atol=1e-9
            )
    assert not robot.drops


def test_implausible_depth_scale_is_reported():
    robot = Robot()
    assert not robot.capture_frames(0, depth=WALL.astype(np.float32))
    assert "median depth is 2000 m" in robot.problems
    assert robot.capture_frames(1, depth=WALL * 5)
    assert re.search("median depth is 10 m.*depth_scale", robot.problems)
    robot = Robot(depth_scale=5000.0)
    assert robot.capture_frames(0, depth=WALL * 5)[0].images.depth == pytest.approx(2)
    assert not robot.problems


def test_drops_are_counted_with_one_warning_and_pipeline_recovers():
    robot = Robot()
    for index in range(5):
        robot.send_transform(index, np.eye(4))
        robot.send_image("color", COLOR, "rgb8", index)
        robot.send_message("depth/camera_info", create_camera_info(time_s=index))
        bad_fields = {"width": 0} if index % 2 else {"data": np.zeros(9, np.uint8)}
        robot.send_message("depth/image", create_raw_image(WALL, "16UC1", index, **bad_fields))
        assert not robot.take_frames(delay_s=0.1)
    assert robot.drops == {"bad_image": 5}
    (warning,) = robot.pipeline.pop_warnings()
    assert warning.startswith("depth/image: 9 bytes")
    assert not robot.pipeline.pop_warnings()
    assert len(robot.capture_frames(5)) == 1


def test_compressed_topics_have_compressed_image_type():
    robot = Robot(
        color_topic="/cam/rgb/image/compressed", depth_topic="/cam/depth/image/compressedDepth"
    )
    assert robot.pipeline.topics["/cam/depth/image/compressedDepth"] == messages.COMPRESSED_IMAGE
    robot.send_transform(0, np.eye(4))
    robot.send_message(
        "/cam/rgb/image/compressed", create_compressed_image(encode_image(COLOR), "png")
    )
    robot.send_message(
        "/cam/depth/image/compressedDepth",
        create_compressed_image(bytes(12) + encode_image(WALL), "16UC1; compressedDepth png"),
    )
    for stream in ("rgb", "depth"):
        robot.send_message(f"/cam/{stream}/camera_info", create_camera_info())
    assert robot.take_frames()[0].images.depth == pytest.approx(2)


def test_late_labels_output_their_frame_again():
    robot = Robot()
    frames = []
    for index in range(45):
        robot.send_transform(index / 30, get_trajectory_pose(index / 30))
        robot.send_rgbd(index / 30, color=np.full_like(COLOR, index))
        if index == 35:
            robot.send_image("labels", LABELS, "mono8", 5 / 30, camera=None)
        frames += robot.take_frames(delay_s=1 / 30)
    (late_frame,) = [frame for frame in frames if frame.images.labels is not None]
    assert late_frame.is_late
    assert late_frame.stamp_ns == seconds_to_ns(5 / 30)
    assert late_frame.images.color[0, 0, 0] == 5
    assert late_frame.pose == pytest.approx(get_trajectory_pose(5 / 30))
    assert robot.pipeline.create_report().frame_count == 45
    assert not robot.drops


def test_frames_wait_for_prompt_labels():
    robot = Robot()
    frames = []
    for index in range(5):
        robot.send_transform(index, np.eye(4))
        robot.send_rgbd(index)
        frames += robot.take_frames() + robot.take_frames(delay_s=0.06)
        robot.send_image("labels", LABELS, "mono8", index)
        frames += robot.take_frames()
    assert [frame.is_late for frame in frames[2:]] == [False] * 4
    assert all(frame.images.labels is not None for frame in frames[2:])
    # When the labels stop, a frame is output after the timeout.
    assert robot.capture_frames(5) + robot.take_frames(delay_s=0.1)


def test_frame_is_used_without_invalid_or_unmatched_labels():
    robot = Robot()
    robot.send_image("labels", np.full(CAMERA.shape, 40000, np.uint16), "16UC1", 0)
    robot.send_image("labels", LABELS, "mono8", 0.5)
    (frame,) = robot.capture_frames(0) + robot.take_frames(delay_s=4)
    assert frame.images.labels is None
    assert robot.drops == {"bad_labels": 1, "unmatched_labels": 1}


def test_labels_alone_form_frames():
    robot = Robot(use_depth=False, use_color=False)
    assert "depth/image" not in robot.pipeline.topics
    robot.send_transform(0, get_trajectory_pose(0))
    robot.send_message("color/camera_info", create_camera_info(CAMERA.resized(128)))
    robot.send_image("labels", LABELS, "mono8", camera=None)
    (frame,) = robot.take_frames(delay_s=0.1)
    assert frame.camera == CAMERA
    assert frame.images.depth is None
    assert (frame.images.labels == 7).all()


def test_cameras_have_separate_calibrations_and_share_odometry():
    robot = Robot(
        cameras=("front", "rear"), pose_source="odom", odom_topic="/odom", map_frame="odom"
    )
    wide_camera = Camera(64, 48, 30, 30, 31, 23)
    mounts = {"front": T_BODY_OPTICAL, "rear": create_pose(yaw=np.pi) @ T_BODY_OPTICAL}
    robot.send_message("/odom", create_odometry(0, get_trajectory_pose(0)))
    for name, camera in (("front", CAMERA), ("rear", wide_camera)):
        robot.send_static_transform("base_link", name, mounts[name])
        robot.send_rgbd(camera=camera, frame=name, namespace=f"{name}/")
    frames = robot.take_frames()
    assert [(frame.source, frame.camera) for frame in frames] == [
        ("front", CAMERA),
        ("rear", wide_camera),
    ]
    assert all(
        frame.pose == pytest.approx(get_trajectory_pose(0) @ mounts[frame.source])
        for frame in frames
    )
    assert (
        robot.pipeline.locate_pixels(seconds_to_ns(0), "rear", np.zeros((1, 2)))[0] == wide_camera
    )
    with pytest.raises(InputError, match="several cameras"):
        robot.pipeline.locate_pixels(seconds_to_ns(0), "", np.zeros((1, 2)))
    with pytest.raises(InputError, match="share one topic"):
        SensorSettings(cameras=("front", "rear"), depth_topic="/depth")


def test_click_needs_recent_stamp_and_pixel_inside_image():
    robot = Robot()
    pixel = np.array([[3.0, 4.0]])
    for time_s in (0, 10, 65):
        robot.capture_frames(time_s, get_trajectory_pose(time_s))
    assert robot.pipeline.locate_pixels(seconds_to_ns(10), "", pixel)[1] == pytest.approx(
        get_trajectory_pose(10)
    )
    for time_s, pixels, expected_error in (
        (0, pixel, "too old"),
        (30, pixel, "unknown"),
        (10, pixel + 64, "outside"),
        (10, pixel * np.nan, "outside"),
    ):
        with pytest.raises(InputError, match=expected_error):
            robot.pipeline.locate_pixels(seconds_to_ns(time_s), "", pixels)


def test_tracking_needs_no_pose_and_gives_root_transform():
    robot = Robot(pose_source="track")
    robot.send_static_transform("base_link", "camera", create_pose(z=1) @ T_BODY_OPTICAL)
    robot.send_transform(-1, create_pose(x=7), child="base_link")  # published by the node
    robot.send_rgbd(0)
    (frame,) = robot.take_frames()
    root, T_map_root = robot.pipeline.compute_root_pose(
        frame, create_pose(x=2, z=1) @ T_BODY_OPTICAL
    )
    assert frame.pose is None
    assert root == "base_link"
    assert T_map_root == pytest.approx(create_pose(x=2))


def test_input_modules_do_not_import_ros_torch_or_numba():
    code = (
        "import sys, sem_nerf_ros.cli.check, sem_nerf_ros.datasets.replay; "
        "print({'rclpy', 'torch', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("published_topics", "is_retained"), [(["labels/image"], True), ([], False)]
)
def test_mapped_frames_are_retained_only_for_a_label_publisher(
    monkeypatch, published_topics, is_retained
):
    monkeypatch.setattr(synchronizer, "UNLABELLED_RETENTION_BYTES", 0)
    robot = Robot()
    robot.pipeline.set_published_topics(published_topics)
    for index in range(3):
        robot.send_image("color", COLOR, "rgb8", time_s=index)
    for index in range(3):  # each depth image comes late, and still finds its colour
        robot.send_transform(index, np.eye(4))
        robot.send_image("depth", WALL, "16UC1", time_s=index)
        assert len(robot.take_frames(delay_s=0.1)) == 1
    robot.take_frames()
    robot.send_image("labels", np.ones(CAMERA.shape, np.uint8), "mono8", time_s=0)
    assert bool(robot.take_frames(delay_s=0.1)) == is_retained
