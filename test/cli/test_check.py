"""`sem-nerf check` on directories and bags."""

import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
from input_scenes import render_room, save_dataset

from sem_nerf_ros.sensors.messages import T_BODY_OPTICAL


def save_room_with_poses(poses):
    return save_dataset(replace(render_room(), poses=poses), Path("room"))


def test_valid_directory_and_bag_pass(run_command, dataset_path):
    output = run_command(f"check {dataset_path}")
    assert "Frames: 24, 24 with colour, 24 with depth, 24 with labels" in output
    run_command(f"bag {dataset_path} -o 'my bag' --compressed")
    launch = shlex.split(run_command("check 'my bag'").splitlines()[-1])
    assert launch[:5] == ["ros2", "launch", "sem_nerf_ros", "mapping.launch.py", "bag:=my bag"]
    assert "depth_topic:=/depth/image/compressedDepth" in launch


def test_body_axes_are_diagnosed_and_the_suggested_setting_works(run_command):
    path = save_room_with_poses(render_room().poses @ T_BODY_OPTICAL.T)
    run_command(f"bag {path} -o bag")
    assert run_command("check bag", expected_status=1).endswith("bag:=bag camera_axes:=body\n")
    run_command("check bag --set camera_axes=body")


def test_inverted_poses_are_diagnosed(run_command):
    path = save_room_with_poses(np.linalg.inv(render_room().poses))
    assert "invert them" in run_command(f"check {path}", expected_status=1)


def test_wrong_depth_scale_is_diagnosed(run_command):
    path = save_dataset(render_room(), Path("tum"), "tum")
    run_command(f"bag {path} -o bag --set depth_scale=1000")
    assert "depth_scale:=5000.0" in run_command("check bag", expected_status=1).splitlines()[-1]


def test_missing_topic_in_a_real_bag_is_named(run_command, data):
    output = run_command(f"check {data}/bags/spot_images/raw.bag", expected_status=1)
    assert "nothing has come on /spot/depth/frontleft/camera_info" in output
