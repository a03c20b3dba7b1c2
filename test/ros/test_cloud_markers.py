"""The cloud's markers, which are serialized without rclpy's message classes."""

import numpy as np
import pytest
from rclpy.serialization import deserialize_message
from visualization_msgs.msg import Marker, MarkerArray

from sem_nerf_ros.core.results import Cloud
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.outputs import cloud_markers


def deserialize_marker(data):
    (marker,) = deserialize_message(data, MarkerArray).markers
    points = [messages.get_coordinates(point).tolist() for point in marker.points]
    colors = [[color.r, color.g, color.b, color.a] for color in marker.colors]
    return marker, points, colors


@pytest.mark.parametrize("frame_id", ["map", "odom", "robot_1/map"])
@pytest.mark.parametrize("point_count", [0, 1, 5])
def test_serialized_marker_deserializes_to_its_arrays(frame_id, point_count):
    generator = np.random.default_rng(0)
    points = generator.normal(size=(point_count, 3))
    colors = generator.random((point_count, 4), np.float32)
    data = cloud_markers.serialize_point_marker(frame_id, points, colors, 0.25)
    marker, decoded_points, decoded_colors = deserialize_marker(data)
    assert (decoded_points, decoded_colors) == (points.tolist(), colors.tolist())
    assert (marker.header.frame_id, marker.type, marker.scale.x) == (frame_id, Marker.POINTS, 0.25)
    assert (marker.text, marker.mesh_use_embedded_materials) == ("", False)


def test_markers_separate_ceiling_and_cover_point_spacing():
    offset = np.array([5e5, 4e6, 0.0])
    floor_point, wall_point, ceiling_point = [0, 0, 0], [1, 0, 1], [0, 0, 2]
    cloud = Cloud(
        points=np.array([floor_point, wall_point, ceiling_point]) + offset,
        normals=np.array([[0, 0, 1], [-1, 0, 0], [0, 0, -1]], np.float32),
        color=np.array([[0, 255, 0]] * 3, np.uint8),
        labels=np.array([1, 0, 0], np.uint16),
        confidence=np.ones(3, np.float32),
        measured=np.ones(3, bool),
        spacing=0.12,
    )
    palette = np.array([[0, 0, 0], [255, 0, 0]], np.uint8)
    factories = cloud_markers.create_marker_factories(
        "local", cloud, offset, palette, np.zeros((0, 3, 3))
    )

    marker, points, colors = deserialize_marker(factories["cloud/markers"]())
    assert points == [floor_point, wall_point]
    assert np.array_equal(np.array(colors) > 0.5, [[1, 0, 0, 1], [0, 1, 0, 1]])
    assert min(marker.scale.x, marker.scale.y) > np.sqrt(2) * cloud.spacing
    assert deserialize_marker(factories["cloud/ceiling_markers"]())[1] == [ceiling_point]


def test_wall_that_faces_down_the_z_axis_of_a_tilted_map_is_no_ceiling():
    """The map is in the optical axes of its camera: y is down, and z is forward."""
    u, v = np.mgrid[-1:1:0.1, -1:1:0.1].reshape(2, -1)
    ones = np.ones_like(u)
    floor, wall, ceiling = (u, ones, v), (u, v, ones), (u, -ones, v)
    points = np.hstack([floor, wall, ceiling]).T
    normals = np.repeat([[0, -1, 0], [0, 0, -1], [0, 1, 0]], len(u), axis=0)
    cloud = Cloud(
        points=points,
        normals=normals.astype(np.float32),
        color=np.zeros(points.shape, np.uint8),
        labels=np.zeros(len(points), np.uint16),
        confidence=np.ones(len(points), np.float32),
        measured=np.ones(len(points), bool),
        spacing=0.1,
    )
    factories = cloud_markers.create_marker_factories(
        "map", cloud, np.zeros(3), np.zeros((1, 3), np.uint8), np.eye(3)[None]
    )
    ceiling_points = deserialize_marker(factories["cloud/ceiling_markers"]())[1]
    assert ceiling_points == np.transpose(ceiling).tolist()
