"""Pose sources: mounting, loss of tracking and resets, through the frame pipeline."""

import numpy as np
import pytest
from simulated_robot import (
    T_BODY_OPTICAL,
    Robot,
    create_odometry,
    create_pose,
    create_pose_stamped,
    get_trajectory_pose,
)


@pytest.mark.parametrize("axes", ["optical", "body"])
def test_odometry_is_composed_with_mount_and_map_transform(axes):
    robot = Robot(pose_source="odom", camera_axes=axes)
    mount = create_pose(0.2, 0, 0.9, yaw=0.3)
    T_map_odom = create_pose(5, 1, yaw=1)
    robot.send_static_transform(
        "base_link", "camera", mount if axes == "body" else mount @ T_BODY_OPTICAL
    )
    robot.send_static_transform("map", "odom", T_map_odom)
    # TF must not be a fallback for the selected source.
    robot.send_transform(0.05, create_pose(x=99), "odom", "base_link")
    robot.send_rgbd(0.05)
    assert not robot.take_frames(delay_s=0.1)
    for time_s in (0, 0.1):
        robot.send_message("odom", create_odometry(time_s, get_trajectory_pose(time_s)))
    np.testing.assert_allclose(
        robot.take_frames()[0].pose,
        T_map_odom @ get_trajectory_pose(0.05) @ mount @ T_BODY_OPTICAL,
        atol=1e-9,
    )


def test_lost_and_reset_poses_are_dropped_until_relocalisation():
    robot = Robot(pose_source="pose")
    accepted_indices = []
    trajectory = [
        get_trajectory_pose(0),
        get_trajectory_pose(0.1),
        None,
        None,
        create_pose(),
        create_pose(0.05),
        create_pose(0.1),
        get_trajectory_pose(0.7),
        get_trajectory_pose(0.8),
        get_trajectory_pose(0.9),
    ]
    for index, pose in enumerate(trajectory):
        robot.send_message("pose", create_pose_stamped(index / 10, pose))
        robot.send_rgbd(index / 10)
        accepted_indices += [index for _ in robot.take_frames(delay_s=0.1)]
    assert accepted_indices == [0, 1, 7, 8, 9]
    assert robot.drops == {"pose_lost": 2, "pose_reset": 3}
    assert "~/reset" in robot.problems


def test_pose_is_not_interpolated_across_loss_reset_or_gap():
    for later_poses, drop_reason in (
        ([(0.1, None), (0.2, get_trajectory_pose(0.2))], "pose_lost"),
        ([(0.2, create_pose())], "pose_reset"),
        ([(2, get_trajectory_pose(2))], "pose_gap"),
    ):
        robot = Robot(pose_source="pose")
        for time_s, pose in [(0, get_trajectory_pose(0)), *later_poses]:
            robot.send_message("pose", create_pose_stamped(time_s, pose))
        robot.send_rgbd(0.15)
        assert not robot.take_frames()
        assert robot.drops == {drop_reason: 1}


def test_pipeline_reset_accepts_restarted_odometry():
    robot = Robot()
    assert robot.capture_frames(0, get_trajectory_pose(0))
    assert not robot.capture_frames(0.1, create_pose())
    assert not robot.capture_frames(0.2, create_pose(0.05))
    robot.pipeline.reset()
    assert robot.capture_frames(0.3, create_pose(0.1))


def test_passing_through_origin_is_not_a_reset():
    robot = Robot()
    assert all(
        robot.capture_frames(index / 10, create_pose(x=index / 20)) for index in range(-4, 5)
    )
