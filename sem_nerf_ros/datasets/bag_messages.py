"""Creating messages as rosbags objects, which need no ROS installation."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.trajectory import NANOSECONDS_PER_SECOND, TransformSample
from sem_nerf_ros.sensors import messages
from sem_nerf_ros.sensors.messages import Message

EXTRA_DEFINITIONS = {
    "vision_msgs/msg/VisionClass": "uint16 class_id\nstring class_name",
    messages.LABEL_INFO: (
        "std_msgs/Header header\nvision_msgs/VisionClass[] class_map\nfloat32 threshold"
    ),
    "rtabmap_msgs/msg/Link": (
        "int32 from_id\nint32 to_id\nint32 type\ngeometry_msgs/Transform transform\n"
        "float64[36] information"
    ),
    "rtabmap_msgs/msg/MapGraph": (
        "std_msgs/Header header\ngeometry_msgs/Transform map_to_odom\nint32[] poses_id\n"
        "geometry_msgs/Pose[] poses\nrtabmap_msgs/Link[] links"
    ),
    "rtabmap_msgs/msg/Info": (
        "std_msgs/Header header\nint32 ref_id\nint32 loop_closure_id\n"
        "int32 proximity_detection_id\nint32 landmark_id\n"
        "geometry_msgs/Transform loop_closure_transform\nint32[] wm_state\n"
        "int32[] posterior_keys\nfloat32[] posterior_values\n"
        "int32[] likelihood_keys\nfloat32[] likelihood_values\n"
        "int32[] raw_likelihood_keys\nfloat32[] raw_likelihood_values\n"
        "int32[] weights_keys\nint32[] weights_values\n"
        "int32[] labels_keys\nstring[] labels_values\n"
        "string[] stats_keys\nfloat32[] stats_values\n"
        "int32[] local_path\nint32 current_goal_id\nrtabmap_msgs/MapGraph odom_cache"
    ),
}


@cache
def load_typestore() -> Typestore:
    """Return the types for writing, and for reading Humble's bags, which hold no definitions."""
    typestore = get_typestore(Stores.ROS2_HUMBLE)
    for message_type, definition in EXTRA_DEFINITIONS.items():
        typestore.register(get_types_from_msg(definition, message_type))
    return typestore


def create_message(message_type: str, *args: Any, **kwargs: Any) -> Message:
    """Create a message from its fields. `message_type` may omit the part `msg/`."""
    package, _, name = message_type.replace("/msg/", "/").partition("/")
    return load_typestore().types[f"{package}/msg/{name}"](*args, **kwargs)


def create_header(stamp_ns: int, frame_id: str) -> Message:
    stamp = create_message("builtin_interfaces/Time", *divmod(stamp_ns, NANOSECONDS_PER_SECOND))
    return create_message("std_msgs/Header", stamp, frame_id)


def create_transform_message(
    stamp_ns: int, parent: str, child: str, T_parent_child: np.ndarray
) -> Message:
    sample = TransformSample.from_matrix(T_parent_child)
    translation = create_message("geometry_msgs/Vector3", *sample.translation)
    rotation = create_message("geometry_msgs/Quaternion", *sample.xyzw)
    transform = create_message("geometry_msgs/Transform", translation, rotation)
    header = create_header(stamp_ns, parent)
    link = create_message("geometry_msgs/TransformStamped", header, child, transform)
    return create_message(messages.TF, [link])


def create_info_message(stamp_ns: int, frame_id: str, camera: Camera) -> Message:
    return create_message(
        messages.CAMERA_INFO,
        header=create_header(stamp_ns, frame_id),
        height=camera.height,
        width=camera.width,
        distortion_model="plumb_bob",
        d=np.zeros(5),
        k=camera.matrix.ravel(),
        r=np.eye(3).ravel(),
        p=np.c_[camera.matrix, np.zeros(3)].ravel(),
        binning_x=0,
        binning_y=0,
        roi=create_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False),
    )


def create_image_message(stamp_ns: int, frame_id: str, image: np.ndarray, encoding: str) -> Message:
    height, width = image.shape[:2]
    data = np.ascontiguousarray(image).reshape(-1).view(np.uint8)
    return create_message(
        messages.IMAGE,
        header=create_header(stamp_ns, frame_id),
        height=height,
        width=width,
        encoding=encoding,
        is_bigendian=0,
        step=len(data) // height,
        data=data,
    )


def create_names_message(stamp_ns: int, names: dict[int, str]) -> Message:
    classes = [create_message("vision_msgs/VisionClass", *entry) for entry in names.items()]
    header = create_header(stamp_ns, "")
    return create_message(messages.LABEL_INFO, header, class_map=classes, threshold=0.0)
