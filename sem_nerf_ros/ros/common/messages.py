"""Constructors of ROS messages.

Numbers are converted to Python floats, since rclpy corrupts any other type in a float field.
"""

from __future__ import annotations

import array
from collections.abc import Iterable

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, Pose, Quaternion, Transform, TransformStamped, Vector3
from numpy.typing import ArrayLike
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header
from vision_msgs.msg import Detection3D, ObjectHypothesis, ObjectHypothesisWithPose

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import to_quaternion
from sem_nerf_ros.core.geometry.trajectory import NANOSECONDS_PER_SECOND

ENCODING_BY_DTYPE = {"uint8": "rgb8", "uint16": "mono16", "float32": "32FC1"}
PLUMB_BOB_COEFFICIENT_COUNT = 5


def create_stamp(stamp_ns: int) -> Time:
    seconds, nanoseconds = divmod(int(stamp_ns), NANOSECONDS_PER_SECOND)
    return Time(sec=seconds, nanosec=nanoseconds)


def create_header(frame_id: str, stamp_ns: int = 0) -> Header:
    return Header(frame_id=frame_id, stamp=create_stamp(stamp_ns))


def pack_array(values: np.ndarray | bytes, type_code: str = "B") -> array.array[int]:
    """Copy `values` into the one sequence type that rclpy accepts without a per-element check."""
    packed = array.array(type_code)
    if isinstance(values, bytes):
        packed.frombytes(values)
    else:
        packed.frombytes(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    return packed


def create_point(xyz: ArrayLike) -> Point:
    return Point(**_to_float_fields("xyz", xyz))


def create_vector(xyz: ArrayLike) -> Vector3:
    return Vector3(**_to_float_fields("xyz", xyz))


def create_quaternion(xyzw: ArrayLike) -> Quaternion:
    return Quaternion(**_to_float_fields("xyzw", xyzw))


def get_coordinates(point: Point) -> np.ndarray:
    return np.array([point.x, point.y, point.z])


def create_pose(matrix: np.ndarray) -> Pose:
    translation, rotation = to_quaternion(matrix)
    return Pose(position=create_point(translation), orientation=create_quaternion(rotation))


def create_transform(
    parent_header: Header, child_frame_id: str, T_parent_child: np.ndarray
) -> TransformStamped:
    translation, rotation = to_quaternion(T_parent_child)
    transform = Transform(
        translation=create_vector(translation), rotation=create_quaternion(rotation)
    )
    return TransformStamped(
        header=parent_header, child_frame_id=child_frame_id, transform=transform
    )


def create_image(header: Header, pixels: np.ndarray, encoding: str = "") -> Image:
    """`pixels` is (h, w) or (h, w, channels). The default `encoding` follows from its dtype."""
    height, width = pixels.shape[:2]
    return Image(
        header=header,
        height=height,
        width=width,
        encoding=encoding or ENCODING_BY_DTYPE[pixels.dtype.name],
        step=pixels[0].nbytes,
        data=pack_array(pixels),
    )


def create_camera_info(header: Header, camera: Camera) -> CameraInfo:
    info = CameraInfo(header=header, width=camera.width, height=camera.height)
    info.distortion_model = "plumb_bob"
    info.d = [0.0] * PLUMB_BOB_COEFFICIENT_COUNT
    info.k = camera.matrix.ravel()
    info.r = np.eye(3).ravel()
    info.p = np.column_stack([camera.matrix, np.zeros(3)]).ravel()
    return info


def create_hypotheses(class_scores: Iterable[tuple[str, float]]) -> list[ObjectHypothesisWithPose]:
    return [
        ObjectHypothesisWithPose(hypothesis=ObjectHypothesis(class_id=name, score=float(score)))
        for name, score in class_scores
    ]


def create_detection(
    header: Header,
    detection_id: str,
    position: ArrayLike,
    class_scores: Iterable[tuple[str, float]] = (),
) -> Detection3D:
    detection = Detection3D(header=header, id=detection_id, results=create_hypotheses(class_scores))
    detection.bbox.center.position = create_point(position)
    return detection


def _to_float_fields(names: str, values: ArrayLike) -> dict[str, float]:
    return dict(zip(names, np.asarray(values, float).tolist(), strict=True))
