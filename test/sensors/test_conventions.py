"""Comparisons with ROS's own libraries, where those are installed."""

import array

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from simulated_robot import CAMERA, COLOR, WALL, Robot, encode_image, seconds_to_ns

from sem_nerf_ros.core.geometry import poses
from sem_nerf_ros.core.geometry.transform_tree import TransformTree
from sem_nerf_ros.sensors.images import decode_color, get_pixels
from sem_nerf_ros.sensors.messages import to_nanoseconds, to_pose_matrix, to_transform_sample

sensor_msgs = pytest.importorskip("sensor_msgs.msg")
geometry_msgs = pytest.importorskip("geometry_msgs.msg")


def set_header(message, frame, time_s=0.0):
    message.header.frame_id = frame
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(seconds_to_ns(time_s), 10**9)
    return message


def create_random_transform(rng, parent, child, time_s=0.0):
    message = set_header(geometry_msgs.TransformStamped(child_frame_id=child), parent, time_s)
    translation = message.transform.translation
    rotation = message.transform.rotation
    translation.x, translation.y, translation.z = rng.normal(size=3).tolist()
    rotation.x, rotation.y, rotation.z, rotation.w = (
        Rotation.from_rotvec(rng.normal(size=3)).as_quat().tolist()
    )
    return message


def test_rclpy_messages_are_read_like_bag_messages():
    robot = Robot()
    link = create_random_transform(np.random.default_rng(0), "map", "camera")
    depth = sensor_msgs.Image(
        height=48, width=64, encoding="16UC1", step=128, data=array.array("B", WALL.tobytes())
    )
    color = sensor_msgs.CompressedImage(
        format="png", data=array.array("B", encode_image(COLOR[..., ::-1]))
    )
    robot.send_message("/tf", pytest.importorskip("tf2_msgs.msg").TFMessage(transforms=[link]))
    for stream, image in (("depth", depth), ("color", color)):
        robot.send_message(f"{stream}/image", set_header(image, "camera"))
        robot.send_message(
            f"{stream}/camera_info",
            set_header(
                sensor_msgs.CameraInfo(height=48, width=64, k=CAMERA.matrix.ravel()), "camera"
            ),
        )
    (frame,) = robot.take_frames()
    assert frame.camera == CAMERA
    assert frame.images.depth == pytest.approx(2)
    assert (frame.images.color == COLOR).all()
    assert frame.pose == pytest.approx(to_pose_matrix(link.transform))


@pytest.mark.parametrize(
    ("encoding", "image"),
    [
        ("16UC1", WALL),
        ("32FC1", WALL / np.float32(7)),
        ("bgr8", COLOR),
        ("mono8", COLOR[..., 0]),
        ("bgra8", COLOR[..., [0, 1, 2, 0]]),
    ],
)
def test_images_match_cv_bridge(encoding, image):
    cv_bridge = pytest.importorskip("cv_bridge", exc_type=ImportError)
    try:
        bridge = cv_bridge.CvBridge()
        message = bridge.cv2_to_imgmsg(np.ascontiguousarray(image))
    except (ImportError, AttributeError, SystemError, KeyError) as error:
        pytest.skip(f"this cv_bridge does not work with this numpy or OpenCV: {error!r}")
    np.testing.assert_array_equal(get_pixels(message), bridge.imgmsg_to_cv2(message))
    if encoding == "bgr8":
        np.testing.assert_array_equal(
            decode_color(bridge.cv2_to_compressed_imgmsg(image, "png")), image[..., ::-1]
        )


def test_lookups_match_tf2():
    tf2 = pytest.importorskip("tf2_py")
    rclpy_time = pytest.importorskip("rclpy.time")
    rng = np.random.default_rng(1)
    tf2_buffer = tf2.BufferCore()
    tree = TransformTree()
    for time_s in (0.0, 0.1, 0.2):
        for parent, child in (("map", "odom"), ("odom", "base"), ("map", "other")):
            link = create_random_transform(rng, parent, child, time_s)
            tf2_buffer.set_transform(link, "test")
            tree.add_transform(
                parent,
                child,
                to_nanoseconds(link.header.stamp),
                to_transform_sample(link.transform),
            )
    link = create_random_transform(rng, "base", "camera")
    tf2_buffer.set_transform_static(link, "test")
    tree.add_transform("base", "camera", None, to_transform_sample(link.transform))
    for time_s in (0.0, 0.03, 0.17):
        expected = tf2_buffer.lookup_transform_core(
            "other", "camera", rclpy_time.Time(nanoseconds=seconds_to_ns(time_s))
        )
        np.testing.assert_allclose(
            tree.lookup("other", "camera", seconds_to_ns(time_s)),
            to_pose_matrix(expected.transform),
            atol=1e-6,
        )


def test_quaternions_match_tf_transformations():
    transformations = pytest.importorskip("tf_transformations")
    xyzw = transformations.quaternion_from_euler(0.3, -1.0, 2.0)
    np.testing.assert_allclose(
        poses.from_quaternion((0, 0, 0), xyzw), transformations.quaternion_matrix(xyzw), atol=1e-9
    )
