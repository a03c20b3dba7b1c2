"""`sem-nerf map`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from input_scenes import render_room, save_dataset
from simulated_robot import create_path, create_pose, seconds_to_ns

from sem_nerf_ros import Mapper
from sem_nerf_ros.core.geometry.poses import compute_pose_distance, from_quaternion, invert_pose
from sem_nerf_ros.datasets.recording import generate_messages, write_messages

FAST_OPTIONS = "--seconds 0 --set voxel_size=0.04"


def read_tum_poses(path):
    return [from_quaternion(row[1:4], row[4:]) for row in np.loadtxt(path)]


def read_class_fractions(run_command, map_path):
    classes = json.loads(run_command(f"info {map_path} --json"))["classes"]
    return {entry["name"]: entry["share"] for entry in classes}


def test_bag_and_directory_give_the_same_map(run_command, dataset_path, map_path):
    run_command(f"bag {dataset_path} -o bag --rate 400")
    assert "24 frames" in run_command("map bag -o bag.map --steps 20 --trajectory poses.txt")
    positions = np.loadtxt("poses.txt")[:, 1:4]
    np.testing.assert_allclose(positions, render_room().poses[:, :3, 3], atol=1e-5)
    expected = read_class_fractions(run_command, map_path)
    assert read_class_fractions(run_command, "bag.map") == pytest.approx(expected, abs=0.005)


def test_labelled_map_is_replaced_only_with_overwrite(run_command, dataset_path, map_path):
    mapper = Mapper.load(map_path)
    mapper.add_pixel_label(render_room().camera, render_room().poses[0], (40, 30), "mine")
    mapper.save("mine.map")
    original_bytes = Path("mine.map").read_bytes()
    assert "--overwrite" in run_command(f"map {dataset_path} -o mine.map", expected_status=2)
    run_command(f"map {dataset_path} -o other.map --trajectory mine.map", expected_status=2)
    run_command("map nowhere -o mine.map --overwrite", expected_status=2)
    assert Path("mine.map").read_bytes() == original_bytes

    options = f"--overwrite {FAST_OPTIONS} --export top.pcd --level 1"
    run_command(f"map {dataset_path} -o mine.map {options}")
    assert not Mapper.load("mine.map").labels
    assert "voxel_size=0.04" in run_command("info mine.map")
    assert Path("top.pcd").exists()


def test_trajectory_follows_a_loop_closure(run_command):
    dataset = render_room(600, 80, first=30)
    records = list(generate_messages(dataset))
    stamps_ns = [stamp for topic, stamp, _ in records if topic == "/tf"]
    times_s = [(stamp - seconds_to_ns(0)) / 1e9 for stamp in stamps_ns]
    expected_poses = create_pose(x=0.3, y=0.2, yaw=0.1) @ dataset.poses
    corrected_path = create_path(list(zip(times_s, expected_poses)))
    records.append(("/corrected_path", stamps_ns[-1] + 10**8, corrected_path))
    write_messages(Path("bag"), iter(records))
    run_command(f"map bag -o a.map {FAST_OPTIONS} --trajectory poses.txt")
    assert len(Mapper.load("a.map").keyframes) < len(dataset)
    np.testing.assert_allclose(read_tum_poses("poses.txt"), expected_poses, atol=1e-4)


@pytest.mark.parametrize("is_bag", [False, True])
def test_frames_whose_poses_jump_are_relocalised(run_command, is_bag):
    dataset = render_room().select_frames(np.r_[0:24, 0:6])
    poses = dataset.poses.copy()
    poses[24:] = create_pose(yaw=np.radians(70)) @ poses[24:]
    input_path = save_dataset(replace(dataset, poses=poses), Path("rotated"))
    if is_bag:
        run_command(f"bag {input_path} -o bag")
        input_path = "bag"
    output = run_command(f"map {input_path} -o a.map {FAST_OPTIONS} --trajectory poses.txt")
    assert "tracking" not in output
    np.testing.assert_allclose(read_tum_poses("poses.txt"), dataset.poses, atol=0.02)


def test_labels_only_builds_a_map_without_depth_or_color(run_command, dataset_path):
    run_command(f"map {dataset_path} -o labels.map --labels-only --steps 40")
    mapper = Mapper.load("labels.map")
    assert mapper.keyframe_images(0).depth is None
    assert mapper.keyframe_images(0).color is None
    room = render_room()
    view = mapper.render(room.camera, room.poses[0])
    assert (view.labels == room.read_images(0).labels).mean() > 0.5


def test_bag_without_poses_requires_the_track_option(run_command):
    dataset = render_room(600, 160, first=12)
    dataset_path = save_dataset(dataset, Path("walk"))
    run_command(f"bag {dataset_path} -o bag --track")
    assert "--track" in run_command("map bag -o walk.map", expected_status=2)
    run_command("map bag -o walk.map --track --seconds 0 --trajectory poses.txt")
    poses = read_tum_poses("poses.txt")
    tracked_motion = invert_pose(poses[0]) @ poses[-1]
    true_motion = invert_pose(dataset.poses[0]) @ dataset.poses[-1]
    translation_error_m, _ = compute_pose_distance(tracked_motion, true_motion)
    assert len(poses) == 12
    assert np.linalg.norm(true_motion[:3, 3]) > 0.08
    assert translation_error_m < 0.02
