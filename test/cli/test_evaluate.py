"""`sem-nerf evaluate`."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
from input_scenes import render_room

from sem_nerf_ros.evaluation.runs import ExperimentRunner
from sem_nerf_ros.sensors.codecs import write_png


def read_json(path):
    return json.loads(Path(path).read_text())


def test_paper_reports_every_column_and_resumes(run_command, dataset_path):
    options = "--steps 10 --experiments none dense8 --set voxel_size=0.04 --race 0"
    command_line = f"evaluate paper {dataset_path} -o out {options}"
    output = run_command(command_line)
    report = read_json("out/paper.json")
    cells = {(cell["experiment"], cell["column"]): cell for cell in report["cells"]}
    assert len(cells) == 6
    assert cells["dense8", "labels"]["paper"]["miou"] == 0.603
    assert cv2.imread("out/sheet.png") is not None
    clean_scores = cells["none", "rgbd"]["test"]
    coarse_scores = cells["dense8", "rgbd"]["test"]
    assert clean_scores["total_accuracy"] > 0.85
    assert clean_scores["miou"] > coarse_scores["miou"] + 0.1
    assert f"| {clean_scores['miou']:.3f} |" in output

    next(Path("out/runs").glob("dense8_rgbd_*.json")).unlink()
    with mock.patch.object(
        ExperimentRunner, "build_map", autospec=True, side_effect=ExperimentRunner.build_map
    ) as spy:
        assert "--overwrite" in run_command(command_line, expected_status=2)
        assert spy.call_count == 0
        # An interrupted run has no reports.
        Path("out/paper.json").unlink()
        Path("out/paper.md").unlink()
        assert run_command(command_line) == output
        assert spy.call_count == 1
        assert run_command(f"{command_line} --overwrite") == output
        assert spy.call_count == 1


def test_clicks_reports_each_curve(run_command, dataset_path):
    curves = "correct no_features nearest entropy random"
    options = f"--steps 5 --pause 0 --at 3 20 --seeds 1 --set voxel_size=0.04 --curves {curves}"
    output = run_command(f"evaluate clicks {dataset_path} -o out {options}")
    runs = read_json("out/clicks.json")["runs"]
    mious = {run["curve"]: [stop["miou"] for stop in run["stops"]] for run in runs}
    assert list(mious) == curves.split()
    for first_miou, last_miou in mious.values():
        assert last_miou > first_miou > 0
    assert mious["correct"][1] > mious["nearest"][1]
    assert "What learned features add" in output
    assert cv2.imread("out/clicks.png") is not None


def test_clicks_correct_a_teacher(run_command, dataset_path):
    room = render_room()
    class_ids = {name: class_id for class_id, name in room.names.items()}
    shutil.copytree(dataset_path, "room")
    Path("room/predicted").mkdir()
    for index in range(len(room)):
        true_labels = room.read_images(index).labels
        predicted = np.where(true_labels == class_ids["floor"], class_ids["wall"], true_labels)
        write_png(Path(f"room/predicted/{index}.png"), predicted.astype(np.uint16))
    options = "--steps 5 --pause 0 --at 1 6 --seeds 1 --curves correct --teacher predicted"
    run_command(f"evaluate clicks room -o out {options}")
    first_stop, last_stop = read_json("out/clicks.json")["runs"][0]["stops"]
    assert first_stop["ious"][str(class_ids["sofa"])] > 0.5
    assert last_stop["ious"][str(class_ids["floor"])] > 0.5


def test_mlp_backbones_run_in_both_evaluations(run_command, dataset_path, monkeypatch):
    from sem_nerf_ros.backbones.mlp import ilabel, nerf

    # One step of a full-size network takes seconds.
    for backbone in (ilabel.ILabelBackbone, nerf.NerfBackbone):
        small_recipe = replace(
            backbone.recipe,
            width=16,
            rays_per_keyframe=16,
            coarse_sample_count=8,
            fine_sample_count=4,
        )
        monkeypatch.setattr(backbone, "recipe", small_recipe)

    output = run_command(f"evaluate paper {dataset_path} -o out --experiments --race 0.5")
    assert "| The paper's MLP |" in output
    timed_runs = read_json("out/paper.json")["race"]
    assert [run["backbone"] for run in timed_runs] == ["grid", "nerf"]
    for run in timed_runs:
        assert run["stops"][-1]["steps"] > 0
        assert run["stops"][-1]["seconds"] >= 0.5
    assert cv2.imread("out/time.png") is not None

    options = "--steps 2 --pause 0.01 --at 3 --seeds 1 --curves ilabel"
    output = run_command(f"evaluate clicks {dataset_path} -o out {options}")
    assert "| Correcting, iLabel's MLP |" in output
