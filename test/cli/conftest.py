import shlex
from dataclasses import replace

import pytest
from input_scenes import render_room, save_dataset

from sem_nerf_ros.cli import main

FURNITURE_NAMES = ("chair", "table", "sofa")


@pytest.fixture
def run_command(capfd, monkeypatch, tmp_path):
    """Return a function that runs a command line in an empty directory and returns its output."""
    monkeypatch.chdir(tmp_path)

    def run_command(command_line, expected_status=0):
        status = main(shlex.split(command_line))
        stdout, stderr = capfd.readouterr()
        assert status == expected_status, stdout + stderr
        if status == 2:
            assert stderr.startswith("sem-nerf: ")
            assert stderr.count("\n") == 1
        return stdout + stderr

    return run_command


@pytest.fixture(scope="session")
def dataset_path(tmp_path_factory):
    """The synthetic room, with a two-level class tree."""
    room = render_room()
    nested_names = {
        class_id: f"furniture/{name}" if name in FURNITURE_NAMES else name
        for class_id, name in room.names.items()
    }
    return save_dataset(replace(room, names=nested_names), tmp_path_factory.mktemp("room"))


@pytest.fixture(scope="session")
def map_path(dataset_path, tmp_path_factory):
    path = tmp_path_factory.mktemp("map") / "room.map"
    assert main(["map", str(dataset_path), "-o", str(path), "--steps", "20"]) == 0
    return path
