from dataclasses import replace

import numpy as np
from simulated_robot import CAMERA, create_pose

from sem_nerf_ros.cli.trajectory import FrameTrajectory
from sem_nerf_ros.core.results import AddedFrame, Keyframe


def test_frames_of_evicted_keyframes_follow_neighbouring_keyframes():
    trajectory = FrameTrajectory()
    keyframes = {}
    poses = [create_pose(x=0.5 * index, yaw=0.2 * index) for index in range(6)]
    for index, pose in enumerate(poses):
        is_keyframe = index % 2 == 0
        if is_keyframe:
            keyframes[index] = Keyframe(index, float(index), "", CAMERA, pose)
        trajectory.record_frame(keyframes, float(index), "", AddedFrame(pose, is_keyframe))
    correction = create_pose(y=1, yaw=0.5)
    remaining_keyframes = {2: replace(keyframes[2], pose=correction @ poses[2])}
    corrected_poses = trajectory.compute_poses(remaining_keyframes)
    np.testing.assert_allclose(corrected_poses, correction @ poses, atol=1e-9)
