"""Corrections of map -> odom that come with no corrected path leave every wall single."""

import numpy as np
import pytest
from room_trajectory import CAMERA, add_drift, create_motion, render_trajectory
from simulated_robot import Robot

from sem_nerf_ros import Config, Mapper
from sem_nerf_ros.keyframes.store import TYPICAL_DEPTH_M, compute_view_distance

LAP_FRAME_COUNT = 48
FRAME_COUNT = 52
FRAME_RATE_HZ = 5


@pytest.mark.parametrize(
    "drift_m, correction_interval, false_jump_m",
    [(0, 24, 0.08), (0, 24, 0.3), (0.3, 10, 0), (0.3, 20, 0)],
)
def test_overlapping_keyframes_agree_after_a_lap(drift_m, correction_interval, false_jump_m):
    lap_poses, frames = render_trajectory(LAP_FRAME_COUNT)
    poses = lap_poses[np.arange(FRAME_COUNT) % LAP_FRAME_COUNT]
    odometry = add_drift(poses, drift_m, degrees=13 * drift_m)
    robot = Robot()
    mapper = Mapper(Config(voxel_size=0.08), device="cpu")
    T_map_odom = np.eye(4)
    for index, pose in enumerate(poses):
        if index and index % correction_interval == 0:
            T_map_odom = create_motion((false_jump_m, 0, 0)) @ pose @ np.linalg.inv(odometry[index])
        time_s = index / FRAME_RATE_HZ
        images = frames[index % LAP_FRAME_COUNT]
        robot.send_transform(time_s, T_map_odom, "map", "odom")
        robot.send_transform(time_s, odometry[index], "odom", "camera")
        robot.send_rgbd(time_s, images.depth, images.color, camera=CAMERA)
        for frame in robot.take_frames(delay_s=1 / FRAME_RATE_HZ):
            assert robot.pipeline.integrate_frame(mapper, frame).pose is not None

    stamps = np.array([keyframe.stamp for keyframe in mapper.keyframes.values()])
    expected = poses[np.rint((stamps - stamps[0]) * FRAME_RATE_HZ).astype(int)]
    actual = np.stack([keyframe.pose for keyframe in mapper.keyframes.values()])
    errors = actual @ np.linalg.inv(expected)
    offsets_m = TYPICAL_DEPTH_M * compute_view_distance(errors[:, None] @ expected, actual)
    is_overlapping = compute_view_distance(expected[:, None], expected) < 0.6
    assert len(stamps) > 35
    assert offsets_m[is_overlapping].max() < 0.04
