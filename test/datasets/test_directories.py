import shutil

import numpy as np
import pytest
from input_scenes import render_room, save_dataset

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.datasets.text_files import read_camera, read_poses
from sem_nerf_ros.sensors.codecs import write_png
from sem_nerf_ros.sensors.settings import SensorSettings

POSE = "0 -1 0 1.5 1 0 0 -2.25 0 0 1 3 0 0 0 1"


@pytest.fixture
def replica_directory(tmp_path):
    return save_dataset(render_room().subsample_frames(2), tmp_path / "room")


@pytest.mark.parametrize("layout", ["semantic_nerf", "nice_slam", "seven_scenes", "tum"])
def test_each_layout_round_trips_with_its_depth_scale(tmp_path, layout):
    # More than ten frames, so that file names must be sorted numerically.
    expected = render_room().subsample_frames(2)
    dataset = open_directory(save_dataset(expected, tmp_path, layout))
    assert dataset.camera == expected.camera
    assert (np.diff(dataset.stamps) > 0).all()
    np.testing.assert_allclose(dataset.poses, expected.poses, atol=1e-5)
    for index, images in enumerate(dataset.read_ahead()):
        np.testing.assert_allclose(images.depth, expected.read_images(index).depth, atol=6e-4)
        assert np.abs(images.color.astype(int) - expected.read_images(index).color).mean() < (
            5 if layout == "nice_slam" else 1e-9
        )
    if layout == "semantic_nerf":
        assert dataset.names == expected.names
        assert (dataset.read_images(11).labels == expected.read_images(11).labels).all()


def test_semantic_nerf_download_opens_unmodified(tmp_path):
    sequence = save_dataset(render_room().subsample_frames(8), tmp_path / "room_0/Sequence_1")
    (sequence / "intrinsics.txt").unlink()
    write_png(sequence / "semantic_class/vis_sem_class_0.png", render_room().read_images(0).color)
    (tmp_path / "semantic_info/room_0").mkdir(parents=True)
    shutil.move(sequence / "info_semantic.json", tmp_path / "semantic_info/room_0")
    for path in (sequence, sequence.parent):
        dataset = open_directory(path)
        assert len(dataset) == 3
        assert dataset.names == render_room().names
        assert dataset.camera == Camera(80, 60, 40, 40, 39.5, 29.5)


def test_tum_poses_are_interpolated_and_unposed_frames_are_reported(tmp_path):
    directory = save_dataset(
        render_room().subsample_frames(6), tmp_path / "rgbd_dataset_freiburg1_desk", "tum"
    )
    (directory / "intrinsics.txt").unlink()
    (directory / "groundtruth.txt").write_text(
        "1305031100.5 0 0 0 0 0 0 1\n1305031100.9 4 0 0 0 0 0 1\n"
    )
    dataset = open_directory(directory)
    assert dataset.poses[:, 0, 3] == pytest.approx([1], abs=1e-4)
    assert "3 depth images fall in gaps" in dataset.warnings[-1]
    assert dataset.camera.fx == pytest.approx(517.3 / 8)


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{POSE}\r\n\r\n{POSE}\r\n",
        "\n".join(
            [
                "My poses",
                ",".join(f"m{i}" for i in range(16)),
                *[POSE.replace(" ", ", ") + ","] * 2,
                ",,,",
            ]
        ),
        "\n".join([POSE.replace(" ", ";"), "# halfway", POSE.replace(" ", "\t") + "  # last"]),
        "\n".join([POSE[:-8]] * 2),
        "\n".join([POSE.replace(".", ",").replace(" ", ";"), POSE.replace(".", ",")]),
        f"frame pose\n0 {POSE}\n1 {POSE}\n",
        "[[0 -1 0 1.5]\n [1 0 0 -2.25]\n [0 0 1 3]\n [0 0 0 1]]\n\n" * 2,
    ],
)
def test_pose_file_variants_give_same_poses(tmp_path, text):
    (tmp_path / "poses.txt").write_bytes(text.encode())
    np.testing.assert_allclose(
        read_poses(tmp_path / "poses.txt").reshape(2, 16),
        [list(map(float, POSE.split()))] * 2,
        atol=1e-12,
    )


@pytest.mark.parametrize(
    ("line", "expected_error"),
    [
        (POSE.replace("1.5", "nan"), "line 2: the pose holds NaN"),
        (POSE.replace("1.5", "1.5m"), "line 2: '1.5m' is not a number"),
        (POSE.replace("-2.25", "(2.25)"), r"line 2: '\(2.25\)' is not a number"),
        (f"#DIV/0!{POSE[1:]}", "line 2: '#DIV/0!' is not a number"),
        (f"{POSE} 7", "line 2 has 17 values, not 16"),
        (POSE.replace("-1", "-2"), "line 2: .* not a rotation"),
    ],
)
def test_invalid_pose_error_names_line(tmp_path, line, expected_error):
    (tmp_path / "poses.txt").write_text(f"{POSE}\n{line}\n")
    with pytest.raises(InputError, match=expected_error):
        read_poses(tmp_path / "poses.txt")


def test_invalid_first_row_is_not_skipped_as_header(tmp_path):
    (tmp_path / "poses.txt").write_text(f"n/a{POSE[1:]}\n{POSE}\n")
    with pytest.raises(InputError, match="line 1: 'n/a' is not a number"):
        read_poses(tmp_path / "poses.txt")


def test_intrinsics_are_parsed_and_checked_against_image_size(tmp_path):
    path = tmp_path / "intrinsics.txt"
    for text in (
        "50 0 40\n0 51 30\n0 0 1",
        "fx,fy,cx,cy\n50,51,40,30",
        "# fx cx fy cy\n50 40 51 30",
        "width,height,cx,cy,fx,fy\n80,60,40,30,50,51",
        "cx: 40\ncy: 30\nFx = 50\nFy = 51,0",
        "50 0 40 0\n0 51 30 0\n0 0 1 0\n0 0 0 1",
    ):
        path.write_text(text)
        assert read_camera(path, (80, 60)) == Camera(80, 60, 50, 51, 40, 30)
    for text in ("50 0 0\n0 51 0\n40 30 1", "525 525 319.5 239.5", "0 0 40 30", ""):
        path.write_text(text)
        with pytest.raises(InputError, match="intrinsics.txt"):
            read_camera(path, (80, 60))


@pytest.mark.parametrize(
    ("corrupt_directory", "expected_error"),
    [
        (lambda root: (root / "traj_w_c.txt").write_text(POSE), "1 poses for 12 frames"),
        (lambda root: (root / "traj_w_c.txt").unlink(), "traj_w_c.txt does not exist"),
        (lambda root: (root / "rgb/rgb_5.png").write_bytes(b""), "rgb_5.png: the image is neither"),
        (
            lambda root: write_png(root / "depth/depth_5.png", np.ones((9, 9), np.uint16)),
            "depth_5.png: the image is 9x9",
        ),
        (
            lambda root: write_png(root / "depth/depth_5.png", np.ones((60, 80), np.uint8)),
            "depth_5.png: .* not depth",
        ),
        (
            lambda root: (root / "info_semantic.json").write_text("[1]"),
            "info_semantic.json: it must be",
        ),
        (
            lambda root: (root / "info_semantic.json").write_text(
                '{"classes": [{"id": 1, "name": " "}]}'
            ),
            "json: the class name is empty",
        ),
        (
            lambda root: (root / "info_semantic.json").write_text(
                '{"classes": [{"id": 4, "name": "rug"}, {"id": 4, "name": "mat"}]}'
            ),
            "json: the id 4 is given to both 'rug' and 'mat'",
        ),
        (
            lambda root: (root / "traj_w_c.txt").write_text(f"{POSE} 1 2\n" * 12),
            "line 1 has 18 values, not 16; most frames",
        ),
        (lambda root: shutil.copy(root / "rgb/rgb_1.png", root / "rgb/rgb_01.png"), "both frame 1"),
    ],
)
def test_corrupt_directory_error_names_file(replica_directory, corrupt_directory, expected_error):
    corrupt_directory(replica_directory)
    with pytest.raises(InputError, match=expected_error):
        list(open_directory(replica_directory).read_ahead())


def test_tracking_needs_no_pose_file_and_names_ignore_case(replica_directory):
    (replica_directory / "traj_w_c.txt").unlink()
    (replica_directory / "rgb/rgb_2.png").rename(replica_directory / "rgb/RGB_2.PNG")
    dataset = open_directory(replica_directory, SensorSettings(pose_source="track"))
    assert len(dataset) == 12
    assert not dataset.has_poses


def test_real_sequences_open(data):
    datasets = {
        name: open_directory(data / name)
        for name in ("office0", "office0_labels_only", "apartment", "kitchen_kinect")
    }
    assert [
        (len(dataset), dataset.camera.fx, len(dataset.streams)) for dataset in datasets.values()
    ] == [
        (81, 200, 3),
        (900, 200, 1),
        (275, 128, 3),
        (150, 585, 2),
    ]
    predicted = open_directory(data / "apartment", labels="predicted_class")
    is_correct = predicted.read_images(9).labels == datasets["apartment"].read_images(9).labels
    assert 0.3 < is_correct.mean() < 1
