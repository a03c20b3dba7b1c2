"""`sem-nerf map --extend`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from input_scenes import save_dataset
from room_trajectory import create_motion

from sem_nerf_ros import Mapper
from sem_nerf_ros.datasets.room import create_room_dataset


def test_a_recording_in_another_frame_extends_a_map(run_command):
    dataset = create_room_dataset(24)
    offset = create_motion((2, 1, 0), (0, 0, 120))
    for name, indices, transform in (
        ("first", range(8), np.eye(4)),
        ("later", range(5, 14), offset),
    ):
        part = dataset.select_frames(np.array(indices))
        save_dataset(replace(part, poses=transform @ part.poses), Path(name))
    run_command("map first -o first.map --seconds 0 --set voxel_size=0.04")
    original_bytes = Path("first.map").read_bytes()

    run_command("map later --extend first.map -o both.map --seconds 0")
    keyframes = list(Mapper.load("both.map").keyframes.values())
    assert len(keyframes) >= 12
    np.testing.assert_allclose(keyframes[-1].pose, dataset.poses[13], atol=0.05)
    assert Path("first.map").read_bytes() == original_bytes

    output = run_command("map later --extend first.map -o first.map", expected_status=2)
    assert "--overwrite" in output
