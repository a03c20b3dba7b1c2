"""What all subcommands share: error reporting, overwrite protection and startup cost."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("template", "existing_name"),
    [
        ("map {dataset} -o a.map --export a.ply", "a.ply"),
        ("map {dataset} -o a.map --export a.ply", "a.classes.json"),
        ("export {map} -o a.ply", "a.ply"),
        ("export {map} -o a.ply --mesh", "a.classes.json"),
        ("render {map} -o . --keyframes 0 1", "overlay_000001.png"),
        ("render {map} -o . --keyframes 0", "classes.json"),
        ("copy {map} -o a.map", "a.map"),
    ],
)
def test_existing_output_requires_overwrite(
    run_command, dataset_path, map_path, template, existing_name
):
    command_line = template.format(dataset=dataset_path, map=map_path)
    Path(existing_name).write_text("original")
    message = run_command(command_line, expected_status=2)
    assert existing_name in message
    assert "--overwrite" in message
    assert {path.name: path.read_text() for path in Path().iterdir()} == {existing_name: "original"}

    if command_line.startswith("map"):
        command_line += " --seconds 0 --set voxel_size=0.08"
    run_command(f"{command_line} --overwrite")
    assert Path(existing_name).read_bytes() != b"original"


@pytest.mark.parametrize(
    ("template", "expected_cause"),
    [
        ("", "COMMAND"),
        ("map nowhere -o a.map", "nowhere does not exist"),
        ("map . -o a.map", "not a data set"),
        ("map {dataset} -o {dataset}/rgb", "is a directory"),
        ("map {dataset} -o a.map --seconds nan", "--seconds"),
        ("map {dataset} -o a.map --set voxel_sise=0.02", "did you mean 'voxel_size'"),
        ("map {dataset} -o a.map --set voxel_size=2 --set use_depth=maybe", "0.2 m; use_depth"),
        ("map {dataset} -o a.map --set depth_scale=1", "median depth"),
        ("map {dataset} -o a.map --params {dataset}/traj_w_c.txt", "traj_w_c.txt"),
        ("map {dataset} -o a.map --set map_frame=", "must not be empty"),
        ("map {dataset} -o a.map --export a.obj", ".ply or .pcd"),
        ("map {dataset} -o a.map --track --labels-only", "needs depth"),
        ("map {dataset} -o a.map --label-folder predicted", "no label images"),
        ("map {dataset} -o a.map --device abacus", "abacus"),
        ("map {map} -o a.map", "cannot read the bag"),
        ("bag {dataset} -o {map}", "already exists"),
        ("info {dataset}/traj_w_c.txt", "traj_w_c.txt"),
        ("info nowhere.map", "nowhere.map"),
        ("export {map} -o a.pcd --mesh", ".ply"),
        ("render {map} -o views --keyframes 999", "no keyframe 999"),
        ("evaluate clicks {dataset} --set use_depth=false", "no depth"),
        ("evaluate paper {dataset} --set use_color=false --columns rgbd", "needs color and depth"),
    ],
)
def test_bad_input_prints_one_line_and_writes_no_file(
    run_command, dataset_path, map_path, template, expected_cause
):
    command_line = template.format(dataset=dataset_path, map=map_path)
    assert expected_cause in run_command(command_line, expected_status=2)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("statement", "slow_modules"),
    [
        ("from sem_nerf_ros.cli import main; main([])", {"numba", "scipy", "cv2", "rosbags"}),
        ("from sem_nerf_ros.cli import check, info, mapping, maps, recordings", {"numba", "torch"}),
    ],
)
def test_startup_imports_no_slow_module(statement, slow_modules):
    code = f"import sys; {statement}; print({slow_modules} & set(sys.modules))"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "set()\n", result.stderr
