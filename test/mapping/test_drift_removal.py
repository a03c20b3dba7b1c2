from dataclasses import replace

import numpy as np
import pytest
from room_trajectory import CAMERA, create_motion, get_room

from sem_nerf_ros import Mapper
from sem_nerf_ros.core.geometry.poses import compute_pose_distance, invert_pose, look_at
from sem_nerf_ros.slam.pose_graph import Edge, optimize_poses


def test_pose_graph_recovers_poses_and_keeps_fixed_node():
    expected = get_room().create_trajectory(12)
    pairs = [(index, (index + 1) % 12) for index in range(12)]
    edges = [Edge(a, b, invert_pose(expected[b]) @ expected[a], np.eye(6)) for a, b in pairs]
    drifted = {
        index: create_motion((0.05 * index, 0, 0), (0, index, 2 * index)) @ pose
        for index, pose in enumerate(expected)
    }
    poses = optimize_poses(drifted, edges, range(1, 12))
    assert np.stack(list(poses.values())) == pytest.approx(expected[1:], abs=1e-4)


def test_tracker_closes_loop():
    poses = get_room().create_trajectory(90)
    distortion = 1 + 0.03 * np.linspace(-1, 1, CAMERA.width, dtype=np.float32)
    mapper = Mapper(device="cpu")
    for index, pose in enumerate(poses[:86]):
        images = get_room().render(CAMERA, pose)
        given_pose = None if index else pose
        mapper.add_frame(CAMERA, given_pose, index, images.depth * distortion, images.color)

    def compute_final_error():
        last = mapper.keyframes[max(mapper.keyframes)]
        return compute_pose_distance(last.pose, poses[round(last.stamp)])[0]

    open_error_m = compute_final_error()
    mapper.train(steps=1)
    assert open_error_m > 0.1
    assert compute_final_error() < 0.6 * open_error_m
    assert mapper.keyframes[0].pose == pytest.approx(poses[0])


def test_map_is_levelled_once_floor_is_seen():
    mapper = Mapper(device="cpu")
    pitches = np.linspace(0.1, -0.7, 20)
    poses = [look_at((0, 0, 1.4), (0.3, 1, 1.4 + pitch)) for pitch in pitches]
    for index, pose in enumerate(poses):
        images = get_room().render(CAMERA, pose)
        if index == 0:
            heights = (CAMERA.unproject(images.depth) @ pose[:3, :3].T)[..., 2] + pose[2, 3]
            images = replace(images, depth=np.where(heights > 0.95, images.depth, 0))
        mapper.add_frame(CAMERA, None, index / 10, images.depth, images.color)
    assert mapper.keyframes[0].pose == pytest.approx(look_at((0, 0, 0), (1, 0, 0)))
    mapper.train(steps=1)
    first_pose = mapper.keyframes[0].pose
    assert first_pose[2, :3] == pytest.approx(poses[0][2, :3], abs=0.01)
    assert first_pose[:3, 3] == pytest.approx(0)
