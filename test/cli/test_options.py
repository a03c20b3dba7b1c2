from argparse import Namespace
from pathlib import Path

import pytest

from sem_nerf_ros.cli.options import read_settings
from sem_nerf_ros.core.errors import InputError

FLAT_YAML = "voxel_size: 2e-2\nuse_color: off\ncameras: [front, '2']"
WINDOWS_YAML = "\ufeff# mine\r\nvoxel_size: 0.02\r\nuse_color: False\r\ncameras: front, 2\r\n"
ROS_YAML = """
other: {ros__parameters: {voxel_size: 1, x: 1}}
/**: {ros__parameters: {voxel_size: 0.02, use_sim_time: true}}
robot: {semantic_mapper: {ros__parameters: {use_color: false, view_rate: 5.0, cameras: [front, 2]}}}
"""


@pytest.mark.parametrize("text", [FLAT_YAML, WINDOWS_YAML, ROS_YAML], ids=["flat", "crlf", "ros"])
def test_flat_and_ros_parameter_files_are_read(tmp_path, text):
    path = tmp_path / "settings.yaml"
    path.write_bytes(text.encode())
    config, sensor_overrides = read_settings(Namespace(params=path, set=["max_depth:=4"]))
    assert config.voxel_size == 0.02
    assert config.max_depth == 4
    assert sensor_overrides == {"use_color": False, "cameras": ["front", "2"]}


def test_every_preset_is_a_valid_parameter_file():
    overrides_by_preset = {}
    for path in Path(__file__).parents[2].glob("config/*.yaml"):
        _, overrides_by_preset[path.stem] = read_settings(Namespace(params=path, set=[]))
    assert overrides_by_preset["labels_only"]["use_depth"] is False
    assert "color_topic" in overrides_by_preset["realsense"]


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("/**:\n  ros__parameters:\n  min_depth: 1", "line 3: min_depth is outside"),
        ("/**: {ros__parameters: {}}\nmin_depth: 1", "line 2: min_depth is outside"),
        ("/**:\n  ros_params:\n    min_depth: 1", "line 2: ros_params must be ros__parameters"),
        ("min_depth: 1\nmin_depth: 2", "line 2: min_depth is given a second"),
        ("/**: {ros__parameters: {min_depth: {a: 1}}}", "line 1: min_depth must have one value"),
    ],
)
def test_misplaced_key_is_refused_with_its_line(tmp_path, text, expected_error):
    path = tmp_path / "settings.yaml"
    path.write_text(text)
    with pytest.raises(InputError, match=expected_error):
        read_settings(Namespace(params=path, set=[]))


def test_repeated_sections_are_merged(tmp_path):
    path = tmp_path / "settings.yaml"
    section = "/**:\n  ros__parameters:\n    {}\n"
    path.write_text(section.format("min_depth: 0.5") + section.format("max_depth: 3.0"))
    config, _ = read_settings(Namespace(params=path, set=[]))
    assert (config.min_depth, config.max_depth) == (0.5, 3)
