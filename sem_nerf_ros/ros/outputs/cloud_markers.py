"""The cloud as markers, for viewing and clicking in RViz.

RViz draws a PointCloud2 with a fixed point size, although the spacing grows with the map, and a
click passes through the gaps to the surface behind. A marker has its own point size. RViz culls no
back faces either, so downward-facing points, which hide a room from above, have their own topic.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import partial

import numpy as np
from rclpy.serialization import serialize_message
from visualization_msgs.msg import Marker, MarkerArray

from sem_nerf_ros.core import visualization
from sem_nerf_ros.core.results import Cloud
from sem_nerf_ros.navigation.ground import Z_AXIS, find_ground
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.outputs.markers import WHITE, create_color
from sem_nerf_ros.ros.runtime.lazy_publishing import MessageFactory

SURFACE_TOPIC = "cloud/markers"
CEILING_TOPIC = "cloud/ceiling_markers"
CLOUD_MARKER_TYPES = {SURFACE_TOPIC: MarkerArray, CEILING_TOPIC: MarkerArray}
MAX_CEILING_COS = -0.5  # between up and the normal of a ceiling point
POINT_SIZE_FACTOR = 1.5  # times the spacing; over √2, so that squares of any rotation overlap
# Shading shows the shape of a surface of one class, and keeps white captions legible.
AMBIENT_BRIGHTNESS = 0.55
DIFFUSE_BRIGHTNESS = 0.35
LIGHT_DIRECTION = np.array([0.25, 0.5, 0.83], np.float32)
PLACEHOLDER_POINTS = np.zeros((1, 3))
PLACEHOLDER_COLORS = np.ones((1, 4), np.float32)
SEQUENCE_LENGTH = struct.Struct("=I")


def compute_point_colors(cloud: Cloud, palette: np.ndarray) -> np.ndarray:
    """Return (n, 3) uint8: the class's colour for a labelled point, otherwise the surface's."""
    class_colors = visualization.colorize_labels(cloud.labels, palette)
    return np.where(cloud.labels[:, None] > 0, class_colors, cloud.color)


def create_marker_factories(
    frame_id: str,
    cloud: Cloud,
    offset: np.ndarray,
    palette: np.ndarray,
    camera_rotations: np.ndarray,
) -> dict[str, MessageFactory]:
    """Return a factory for each of `CLOUD_MARKER_TYPES`.

    `offset` is the (3,) origin of `frame_id` in the map. `camera_rotations` (k, 3, 3) are those of
    the keyframes, from which the up direction of a tilted map is estimated.
    """

    def create_array(is_ceiling: bool) -> bytes:
        ground = find_ground(cloud, camera_rotations)
        up = Z_AXIS if ground is None else ground.up
        is_selected = (cloud.normals @ up.astype(np.float32) < MAX_CEILING_COS) == is_ceiling
        indices = np.flatnonzero(is_selected)
        illumination = np.abs(cloud.normals @ LIGHT_DIRECTION)[indices]
        brightness = AMBIENT_BRIGHTNESS + DIFFUSE_BRIGHTNESS * illumination
        rgb = compute_point_colors(cloud, palette).take(indices, axis=0)
        colors = np.ones((len(indices), 4), np.float32)
        colors[:, :3] = rgb * (brightness / 255)[:, None]
        points = cloud.points.take(indices, axis=0) - offset
        return serialize_point_marker(frame_id, points, colors, POINT_SIZE_FACTOR * cloud.spacing)

    return {
        SURFACE_TOPIC: partial(create_array, is_ceiling=False),
        CEILING_TOPIC: partial(create_array, is_ceiling=True),
    }


def serialize_point_marker(
    frame_id: str, points: np.ndarray, colors: np.ndarray, size_m: float
) -> bytes:
    """Return a MarkerArray in CDR, for (n, 3) float64 `points` and (n, 4) float32 `colors`.

    rclpy needs seconds to build an object for each point, so the arrays replace a placeholder in a
    serialized marker. Both element sizes are multiples of 8 bytes, which preserves the alignment.
    """
    marker = Marker(
        header=messages.create_header(frame_id),
        ns="cloud",
        type=Marker.POINTS,
        scale=messages.create_vector([size_m] * 3),
        color=create_color(WHITE),
        points=[messages.create_point(PLACEHOLDER_POINTS[0])],
        colors=[create_color(WHITE)],
    )
    template = serialize_message(MarkerArray(markers=[marker]))
    head, tail = template.split(b"".join(_pack_sequences(PLACEHOLDER_POINTS, PLACEHOLDER_COLORS)))
    return b"".join([head, *_pack_sequences(points, colors), tail])


def _pack_sequences(*arrays: np.ndarray) -> Iterator[bytes | memoryview]:
    for array in arrays:
        yield SEQUENCE_LENGTH.pack(len(array))
        yield np.ascontiguousarray(array).data
