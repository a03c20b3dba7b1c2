"""Data sets with bad rows, reordered columns, several image sizes or indexed labels."""

import cv2
import numpy as np
import pytest
from input_scenes import render_room, save_dataset
from PIL import Image

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.sensors.codecs import to_millimetres, write_png
from sem_nerf_ros.sensors.settings import SensorSettings

FRAME_COUNT = 6


@pytest.fixture
def room():
    return render_room(first=FRAME_COUNT)


def replace_line(path, line_number, text):
    lines = path.read_text().splitlines()
    lines[line_number - 1] = text
    path.write_text("\n".join(lines))


def test_bad_rows_and_missing_files_skip_only_their_frames(room, tmp_path):
    save_dataset(room, tmp_path)
    replace_line(tmp_path / "traj_w_c.txt", 2, "nan " * 16)
    replace_line(tmp_path / "traj_w_c.txt", 6, "1 0 0")
    (tmp_path / "depth/depth_3.png").unlink()
    (tmp_path / "semantic_class/semantic_class_2.png").unlink()
    dataset = open_directory(tmp_path)
    np.testing.assert_allclose(dataset.poses, room.poses[[0, 2, 4]], atol=1e-9)
    np.testing.assert_array_equal(dataset.read_images(2).color, room.read_images(4).color)
    assert not dataset.read_images(1).labels.any()
    for error, cause in zip(dataset.frame_errors, ("frame 3", "line 2", "line 6"), strict=True):
        assert cause in error


def test_bad_tum_rows_are_named_including_the_first(room, tmp_path):
    save_dataset(room, tmp_path, "tum")
    replace_line(tmp_path / "depth.txt", 2, "none depth/0.png")
    replace_line(tmp_path / "groundtruth.txt", 7, "1305031100.5 0 0 0 0 0 0 0")
    dataset = open_directory(tmp_path)
    np.testing.assert_allclose(dataset.poses, room.poses[1:5], atol=1e-4)
    assert "depth.txt line 2: 'none' is not a number" in dataset.frame_errors[0]
    assert any("groundtruth.txt line 7" in warning for warning in dataset.warnings)


@pytest.mark.parametrize(
    "header",
    [
        "# qw qx qy qz time x y z",
        "q_w [],q_x [],q_y [],q_z [],timestamp [s],p_x [m],p_y [m],p_z [m]",
    ],
)
def test_header_decides_the_column_order(room, tmp_path, header):
    path = save_dataset(room, tmp_path, "tum") / "groundtruth.txt"
    table = np.loadtxt(path)[:, [7, 4, 5, 6, 0, 1, 2, 3]]
    np.savetxt(path, table, "%.6f", header=header, comments="")
    np.testing.assert_allclose(open_directory(tmp_path).poses, room.poses, atol=1e-4)


def test_reordered_header_with_an_unknown_name_is_refused(room, tmp_path):
    path = save_dataset(room, tmp_path, "tum") / "groundtruth.txt"
    replace_line(path, 1, "# clock x y z qw qx qy qz")
    with pytest.raises(InputError, match="column order"):
        open_directory(tmp_path)


def test_time_offset_shifts_the_poses(room, tmp_path):
    dataset = open_directory(save_dataset(room, tmp_path), SensorSettings(time_offset=-0.2))
    np.testing.assert_allclose(dataset.poses, room.poses[:4], atol=1e-9)
    np.testing.assert_array_equal(dataset.read_images(0).color, room.read_images(2).color)


def test_indexed_png_gives_its_indices_unless_there_is_a_palette(room, tmp_path):
    for path in (save_dataset(room, tmp_path) / "semantic_class").iterdir():
        image = Image.fromarray(np.asarray(Image.open(path)).astype(np.uint8))
        image.putpalette([channel for index in range(256) for channel in (255 - index, 0, 9)])
        image.save(path)
    expected = room.read_images(1).labels
    np.testing.assert_array_equal(open_directory(tmp_path).read_images(1).labels, expected)
    dataset = open_directory(tmp_path, SensorSettings(label_colors=["7=fe0009"]))
    np.testing.assert_array_equal(dataset.read_images(1).labels, 7 * (expected == 1))


@pytest.mark.parametrize("calibrated_width", [80, 240])
def test_colour_may_be_larger_than_depth(room, tmp_path, calibrated_width):
    for path in (save_dataset(room, tmp_path) / "rgb").iterdir():
        cv2.imwrite(str(path), cv2.imread(str(path)).repeat(3, axis=0).repeat(3, axis=1))
    np.savetxt(tmp_path / "intrinsics.txt", room.camera.resized(calibrated_width).matrix)
    dataset = open_directory(tmp_path)
    np.testing.assert_allclose(dataset.camera.matrix, room.camera.matrix)
    np.testing.assert_array_equal(dataset.read_images(1).color, room.read_images(1).color)


def test_scannet_export_uses_both_calibrations_and_skips_lost_frames(room, tmp_path):
    for name in ("color", "depth", "pose", "intrinsic"):
        (tmp_path / name).mkdir()
    for index, pose in enumerate(room.poses):
        images = room.read_images(index)
        # A border widens the colour camera's view, and moves its principal point.
        color = np.pad(images.color, ((0, 60), (80, 0), (0, 0)))
        write_png(tmp_path / f"color/{5 * index}.png", color.repeat(2, axis=0).repeat(2, axis=1))
        write_png(tmp_path / f"depth/{5 * index}.png", to_millimetres(images.depth))
        np.savetxt(tmp_path / f"pose/{5 * index}.txt", pose - np.inf if index == 1 else pose)
    camera = room.camera
    matrices = {"depth": np.eye(4), "color": np.eye(4)}
    matrices["depth"][:3, :3] = camera.matrix
    matrices["color"][:2, :3] = [
        [2 * camera.fx, 0, 2 * (camera.cx + 80) + 0.5],
        [0, 2 * camera.fy, 2 * camera.cy + 0.5],
    ]
    for stream, matrix in matrices.items():
        np.savetxt(tmp_path / f"intrinsic/intrinsic_{stream}.txt", matrix)
    dataset = open_directory(tmp_path)
    assert dataset.camera == camera
    np.testing.assert_allclose(dataset.poses, np.delete(room.poses, 1, axis=0), atol=1e-9)
    assert "pose/5.txt line 1" in dataset.frame_errors[0]
    color = dataset.read_images(1).color[..., :3].astype(int)
    assert np.abs(color - room.read_images(2).color)[1:-1, 1:-1].mean() < 1
