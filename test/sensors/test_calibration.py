"""Lenses, and images from several of them, through the frame pipeline."""

import numpy as np
import pytest
from simulated_robot import (
    CAMERA,
    WALL,
    Robot,
    create_camera_info,
    create_pose,
    create_raw_image,
    seconds_to_ns,
)

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.datasets.bag_messages import create_message


def render_board_scene(camera, x):
    """Return depth, colour and labels from a camera that is offset by `x` metres.

    A board (id 300) is 1 m away. Behind it, at 2 m, is a wall (id 7) whose red increases with x.
    """
    rays = camera.unproject(np.ones(camera.shape))
    is_board = np.abs(x + rays[..., 0]) < 0.2
    depth = np.where(is_board, 1.0, 2.0)
    red = 128 + 80 * (x + rays[..., 0] * depth)
    color = (
        np.dstack([red, np.where(is_board, 255, 0), np.zeros_like(red)]).round().astype(np.uint8)
    )
    return (depth * 1000).astype(np.uint16), color, np.where(is_board, 300, 7).astype(np.uint16)


def test_unaligned_streams_use_their_own_calibrations():
    robot = Robot()
    color_camera = Camera(200, 120, 150, 150, 103, 58)
    label_camera = Camera(90, 90, 70, 70, 44, 44)
    depth, color, labels = render_board_scene(CAMERA, 0)
    robot.send_static_transform("map", "camera", np.eye(4))
    robot.send_static_transform("camera", "rgb", create_pose(x=0.15))
    robot.send_image(
        "labels",
        render_board_scene(label_camera, 0.15)[2],
        "mono16",
        camera=label_camera,
        frame="rgb",
    )
    robot.send_image(
        "color", render_board_scene(color_camera, 0.15)[1], "rgb8", camera=color_camera, frame="rgb"
    )
    robot.send_image("depth", depth, "16UC1")
    (frame,) = robot.take_frames()
    images = frame.images
    is_visible = frame.images.color[..., 3] > 0
    np.testing.assert_allclose(images.depth, depth / 1000)
    assert set(np.unique(images.labels)) == {0, 7, 300}
    assert (images.labels == labels)[images.labels > 0].mean() > 0.98
    assert np.quantile(np.abs(images.color[..., :3].astype(int) - color)[is_visible], 0.98) <= 1
    occluded_columns = slice(16, 20)  # the board hides this wall from the colour camera
    assert not is_visible[:, occluded_columns].any()
    assert not images.labels[:, occluded_columns].any()
    assert is_visible[3:-3, 22:].all()
    camera, pose, _ = robot.pipeline.locate_pixels(
        seconds_to_ns(0), "rgb", np.array([[150.0, 20.0]])
    )
    assert camera == color_camera
    assert pose == pytest.approx(create_pose(x=0.15))


def test_scaled_labels_use_color_calibration_unless_aspect_ratio_differs():
    robot = Robot()
    small_labels = np.arange(1, 193, dtype=np.uint8).reshape(12, 16)
    robot.send_image("labels", small_labels, "mono8", camera=None)
    np.testing.assert_array_equal(
        robot.capture_frames(0)[0].images.labels, small_labels.repeat(4, axis=0).repeat(4, axis=1)
    )
    robot.send_image("labels", small_labels[:, :12], "mono8", 1, camera=None)
    robot.capture_frames(1)
    assert robot.drops == {"bad_calibration": 1}
    assert "12x12" in robot.problems


def test_binning_and_roi_are_applied_and_may_change():
    robot = Robot()
    sensor = Camera(640, 480, 500, 500, 319.5, 239.5)
    roi = create_message("sensor_msgs/RegionOfInterest", 100, 40, 96, 128, False)
    (before,) = robot.capture_frames(0)
    (binned,) = robot.capture_frames(1, camera=sensor, binning_x=2, binning_y=2, roi=roi)
    assert before.camera == CAMERA
    assert binned.camera == Camera(64, 48, 250, 250, 109.5, 99.5)


def test_late_calibration_applies_from_its_own_stamp():
    robot = Robot(use_color=False)
    zoomed = Camera(64, 48, 90, 90, 31.5, 23.5)
    robot.send_image("depth", WALL, "16UC1", 0)
    robot.send_image("depth", WALL, "16UC1", 0.1, camera=None)
    assert not robot.take_frames()
    robot.send_message("depth/camera_info", create_camera_info(zoomed, 0.1))
    robot.send_static_transform("map", "camera", np.eye(4))
    assert [frame.camera for frame in robot.take_frames()] == [CAMERA, zoomed]


def distort_points(model, d, xy):
    """The lens models, from their definitions."""
    x = xy[..., 0]
    y = xy[..., 1]
    r2 = x * x + y * y
    if model == "equidistant":
        angle = np.arctan(np.sqrt(r2))
        return xy * (angle * np.polyval([*d[::-1], 1], angle**2) / np.sqrt(r2))[..., None]
    k1, k2, p1, p2, k3, k4, k5, k6 = [*d, 0, 0, 0][:8]
    radial = np.polyval([k3, k2, k1, 1], r2) / np.polyval([k6, k5, k4, 1], r2)
    return np.stack(
        [
            x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x),
            y * radial + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y,
        ],
        -1,
    )


@pytest.mark.parametrize(
    ("model", "d"),
    [
        ("plumb_bob", [-0.28, 0.07, 0.002, -0.001, 0.01]),
        ("rational_polynomial", [0.5, -2.7, 0.001, -0.001, 1.6, 0.4, -2.5, 1.5]),
        ("equidistant", [-0.01, 0.04, -0.04, 0.007]),
        ("equidistant", [0.0, 0.0, 0.0, 0.0]),
    ],
)
def test_undistortion_matches_lens_model(model, d):
    robot = Robot()
    (v, u) = np.indices(CAMERA.shape)
    depth = (1 + u / 100).astype(np.float32)  # each image holds its own pixel coordinates
    (frame,) = robot.capture_frames(
        depth=depth,
        color=np.dstack([4 * u, 5 * v, u]).astype(np.uint8),
        distortion_model=model,
        d=np.array(d),
    )
    grid = np.dstack([u, v]).astype(float)
    distorted_pixels = distort_points(model, d, frame.camera.rays(grid)[..., :2]) * 60 + (
        31.5,
        23.5,
    )
    is_inside = ((distorted_pixels > 0) & (distorted_pixels < (63, 47))).all(axis=-1)
    assert is_inside.mean() > 0.8
    assert np.abs((frame.images.depth - 1) * 100 - distorted_pixels[..., 0])[is_inside].max() < 0.01
    color_errors = np.abs(frame.images.color[..., :2] - distorted_pixels * (4, 5))
    assert color_errors[is_inside].max() < 0.7  # rounding to 8 bits contributes 0.5
    _, _, pixels = robot.pipeline.locate_pixels(
        seconds_to_ns(0), "camera", distorted_pixels[is_inside]
    )
    assert np.abs(pixels - grid[is_inside]).max() < 0.01


def test_undistortion_preserves_depth_edges_ids_and_empty_border():
    robot = Robot()
    (depth, color, labels) = render_board_scene(CAMERA, 0)
    calibration = {"d": np.array([0.3, 0, 0, 0, 0])}
    robot.send_image("labels", labels, "mono16", **calibration)
    images = robot.capture_frames(depth=depth, color=color, **calibration)[0].images
    assert np.unique(images.depth).tolist() == [0, 1, 2]
    assert np.unique(images.labels).tolist() == [0, 7, 300]
    assert images.depth[0, 0] == images.color[0, 0, 3] == images.labels[0, 0] == 0


@pytest.mark.parametrize(
    "settings", [{"depth_topic": "depth/image_rect_raw"}, {"rectified": "always"}]
)
def test_rectified_images_use_projection_matrix_without_undistortion(settings):
    robot = Robot(use_color=False, **settings)
    rectified = Camera(64, 48, 52, 52, 30, 25)
    depth = render_board_scene(CAMERA, 0)[0]
    robot.send_transform(0, np.eye(4))
    robot.send_message(robot.pipeline.settings.depth_topic, create_raw_image(depth, "16UC1"))
    robot.send_message(
        "depth/camera_info",
        create_camera_info(d=np.array([-0.3, 0.1, 0, 0, 0]), p=create_camera_info(rectified).p),
    )
    (frame,) = robot.take_frames()
    assert frame.camera == rectified
    assert frame.images.depth == pytest.approx(depth / 1000)


@pytest.mark.parametrize(
    "bad_fields",
    [
        {"k": np.zeros(9)},
        {"k": np.full(9, np.nan)},
        {"distortion_model": "omni", "d": np.ones(5)},
        {"d": np.full(5, np.nan)},
    ],
)
def test_invalid_calibration_is_rejected_and_valid_one_recovers(bad_fields):
    robot = Robot()
    assert not robot.capture_frames(0, **bad_fields)
    assert robot.drops == {"bad_calibration": 1}
    assert "depth/camera_info" in robot.problems
    assert robot.capture_frames(0.1)[0].camera == CAMERA
