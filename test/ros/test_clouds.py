"""PointCloud2 conversions, compared with sensor_msgs_py where it is installed."""

import struct

import numpy as np
import pytest

from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.common.clouds import create_labelled_cloud, read_points

POINTS = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
LABELS = np.arange(32768, 32773)
HEADER = messages.create_header("map")


@pytest.fixture
def point_cloud2():
    return pytest.importorskip("sensor_msgs_py.point_cloud2")


@pytest.fixture
def labelled_cloud():
    colors = np.full((5, 3), (1, 2, 3), np.uint8)
    return create_labelled_cloud(HEADER, POINTS[None], colors, LABELS, np.full(5, 0.5))


def test_labelled_cloud_has_the_documented_byte_layout(labelled_cloud):
    field_names = [field.name for field in labelled_cloud.fields]
    assert field_names == ["x", "y", "z", "rgb", "label", "confidence"]
    records = list(struct.iter_unpack("<fffIIf", labelled_cloud.data))
    assert records == [(*point, 0x010203, label, 0.5) for point, label in zip(POINTS, LABELS)]


def test_sensor_msgs_py_reads_labelled_cloud(point_cloud2, labelled_cloud):
    records = point_cloud2.read_points(labelled_cloud)
    assert np.array_equal(np.column_stack([records[axis] for axis in "xyz"]), POINTS)
    assert np.array_equal(records["label"], LABELS)
    assert set(records["rgb"].view("<u4")) == {0x010203}
    assert set(records["confidence"]) == {0.5}


def test_read_points_reads_sensor_msgs_py_cloud(point_cloud2):
    cloud = point_cloud2.create_cloud_xyz32(HEADER, POINTS)
    assert np.array_equal(read_points(cloud)[0], POINTS)
