"""The files are read back by Open3D, which shares no code with the writer."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import open3d as o3d
import pytest

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.results import Cloud
from sem_nerf_ros.storage.exports import write_cloud, write_mesh

CLASSES = [
    SimpleNamespace(id=7, ids=(7, 300), name='möbel/"chair"\nend_header', color=(255, 128, 1)),
    SimpleNamespace(id=40000, ids=(40000,), name="mat", color=(1, 2, 3)),
]
CLOUD = Cloud(
    points=np.array([(0.001, 0, 0), (1, 0, 0), (0, 1, 0), (1, 1, 0.5)]),
    normals=np.tile(np.float32([0, 0, 1]), (4, 1)),
    color=np.full((4, 3), 90, np.uint8),
    labels=np.array([7, 300, 40000, 0], np.uint16),
    confidence=np.float32([1, 0.75, 0.5, 0]),
    measured=np.array([True, True, False, True]),
    spacing=1.0,
)


@pytest.mark.parametrize("offset", [0, 5_000_000])
@pytest.mark.parametrize("name", ["cloud.ply", "cloud.PCD"])
def test_cloud_round_trip_preserves_all_fields(tmp_path, name, offset):
    write_cloud(tmp_path / name, replace(CLOUD, points=CLOUD.points + offset), CLASSES)
    point_data = o3d.t.io.read_point_cloud(str(tmp_path / name)).point
    np.testing.assert_allclose(point_data.positions.numpy() - offset, CLOUD.points, atol=1e-6)
    expected_colors = [[255, 128, 1], [255, 128, 1], [1, 2, 3], [90, 90, 90]]
    assert point_data.colors.numpy().tolist() == expected_colors
    np.testing.assert_array_equal(point_data.label.numpy().squeeze(), CLOUD.labels)
    np.testing.assert_array_equal(point_data.confidence.numpy().squeeze(), CLOUD.confidence)
    np.testing.assert_array_equal(point_data.measured.numpy().squeeze(), CLOUD.measured)
    np.testing.assert_array_equal(point_data.normals.numpy(), CLOUD.normals)
    legend = json.loads((tmp_path / "cloud.classes.json").read_bytes())
    assert legend["classes"][0]["name"] == CLASSES[0].name


def test_mesh_round_trip_preserves_triangles(tmp_path):
    write_mesh(tmp_path / "mesh.ply", np.array([(0, 1, 2), (1, 3, 2)]), CLOUD, CLASSES, photo=True)
    mesh = o3d.io.read_triangle_mesh(str(tmp_path / "mesh.ply"))
    assert np.asarray(mesh.triangles).tolist() == [[0, 1, 2], [1, 3, 2]]
    assert np.asarray(mesh.vertices) == pytest.approx(CLOUD.points)
    assert np.asarray(mesh.vertex_colors) == pytest.approx(90 / 255)


def test_file_with_unsupported_suffix_is_not_overwritten(tmp_path):
    (tmp_path / "office.map").write_text("labels")
    with pytest.raises(InputError, match=".ply or .pcd"):
        write_cloud(tmp_path / "office.map", CLOUD, CLASSES)
    assert (tmp_path / "office.map").read_text() == "labels"


@pytest.mark.parametrize("existing_name", ["cloud.ply", "cloud.classes.json"])
def test_existing_export_or_sidecar_requires_overwrite(tmp_path, existing_name):
    (tmp_path / existing_name).write_text("original")
    with pytest.raises(InputError, match=f"{existing_name} already exists"):
        write_cloud(tmp_path / "cloud.ply", CLOUD, CLASSES)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["original"]
    write_cloud(tmp_path / "cloud.ply", CLOUD, CLASSES, overwrite=True)
    assert (tmp_path / existing_name).read_bytes() != b"original"
