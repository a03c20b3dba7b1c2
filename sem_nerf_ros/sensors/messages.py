"""Message types and fields. rclpy's classes and those of rosbags are read by field name alone."""

from __future__ import annotations

from typing import Any

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.trajectory import NANOSECONDS_PER_SECOND, TransformSample
from sem_nerf_ros.core.geometry.transform_tree import TransformTree

Message = Any
Record = tuple[str, int, Message]  # topic, arrival time in nanoseconds, message

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
IMAGE_TYPES = {IMAGE, COMPRESSED_IMAGE}
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
TF = "tf2_msgs/msg/TFMessage"
POSE = "geometry_msgs/msg/PoseStamped"
POSE_WITH_COVARIANCE = "geometry_msgs/msg/PoseWithCovarianceStamped"
STAMPED_POSE_TYPES = {POSE, POSE_WITH_COVARIANCE}
ODOMETRY = "nav_msgs/msg/Odometry"
PATH = "nav_msgs/msg/Path"
LABEL_INFO = "vision_msgs/msg/LabelInfo"
POSE_TYPES = {"odom": ODOMETRY, "pose": POSE}  # by pose_source, in order of preference

TF_TOPIC = "/tf"
STATIC_TF_TOPIC = "/tf_static"

# REP 103: a body has x forward and z up, and an optical frame has z forward and y down.
T_BODY_OPTICAL = TransformSample((0.0, 0.0, 0.0), (-0.5, 0.5, -0.5, 0.5)).to_matrix()


def to_absolute_topic(topic: str) -> str:
    return f"/{topic.lstrip('/')}"


def is_static_topic(tf_topic: str) -> bool:
    return "static" in tf_topic.rpartition("/")[2]


def get_compatible_types(message_type: str) -> set[str]:
    """Return the types that an input of `message_type` accepts."""
    groups = (IMAGE_TYPES, STAMPED_POSE_TYPES)
    return next((group for group in groups if message_type in group), {message_type})


def is_service_type(type_name: str) -> bool:
    return "/srv/" in type_name


def get_pose(message: Message) -> Message:
    """Return the Pose of a PoseStamped, a PoseWithCovarianceStamped or an Odometry."""
    return getattr(message.pose, "pose", message.pose)


def to_nanoseconds(stamp: Message) -> int:
    return stamp.sec * NANOSECONDS_PER_SECOND + stamp.nanosec


def to_transform_sample(pose: Message) -> TransformSample:
    """Convert a geometry_msgs Pose or Transform."""
    is_pose = hasattr(pose, "position")
    position = pose.position if is_pose else pose.translation
    rotation = pose.orientation if is_pose else pose.rotation
    xyzw = (rotation.x, rotation.y, rotation.z, rotation.w)
    return TransformSample((position.x, position.y, position.z), xyzw)


def to_pose_matrix(pose: Message) -> np.ndarray:
    return to_transform_sample(pose).to_matrix()


def add_transforms(tree: TransformTree, message: Message, is_static: bool) -> list[str]:
    """Add the valid transforms of a TFMessage to `tree`, and return the errors of the others."""
    errors = []
    for link in message.transforms:
        stamp_ns = None if is_static else to_nanoseconds(link.header.stamp)
        sample = to_transform_sample(link.transform)
        try:
            tree.add_transform(link.header.frame_id, link.child_frame_id, stamp_ns, sample)
        except InputError as error:
            errors.append(f"{link.child_frame_id}: {error}")
    return errors
