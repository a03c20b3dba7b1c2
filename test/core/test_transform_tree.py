import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from simulated_robot import create_pose

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry import poses
from sem_nerf_ros.core.geometry.trajectory import (
    NANOSECONDS_PER_SECOND,
    Trajectory,
    TransformError,
    TransformSample,
)
from sem_nerf_ros.core.geometry.transform_tree import MAX_FRAMES, TransformTree

IDENTITY = TransformSample.from_matrix(np.eye(4))


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32))
def test_lookup_equals_relative_world_pose(seed):
    rng = np.random.default_rng(seed)
    tree = TransformTree()
    world_poses = [np.eye(4)]
    for child in range(1, 8):
        parent = rng.integers(child)
        rotation = Rotation.from_rotvec(rng.normal(size=3))
        pose = poses.from_quaternion(rng.normal(size=3), rotation.as_quat())
        stamp_ns = 5 if child % 2 else None
        tree.add_transform(f"/f{parent}", f"f{child}", stamp_ns, TransformSample.from_matrix(pose))
        world_poses.append(world_poses[parent] @ pose)
    target, source = rng.integers(8, size=2)
    np.testing.assert_allclose(
        tree.lookup(f"f{target}", f"/f{source}", 5),
        poses.invert_pose(world_poses[target]) @ world_poses[source],
        atol=1e-9,
    )


def test_out_of_order_samples_are_interpolated_and_not_extrapolated():
    tree = TransformTree()
    for index in (2, 0, 1):
        sample = TransformSample.from_matrix(create_pose(x=1 + index**2, yaw=index / 2))
        tree.add_transform("map", "base", index * NANOSECONDS_PER_SECOND // 10, sample)
    assert tree.lookup("map", "base", NANOSECONDS_PER_SECOND // 20) == pytest.approx(
        create_pose(x=1.5, yaw=0.25)
    )
    assert tree.lookup("map", "base") == pytest.approx(create_pose(x=5, yaw=1))
    for stamp, reason in ((-1, "pose_early"), (NANOSECONDS_PER_SECOND // 5 + 1, "pose_late")):
        with pytest.raises(TransformError) as error_info:
            tree.lookup("map", "base", stamp)
        assert error_info.value.reason == reason
        assert error_info.value.is_retryable


def test_lookup_ignores_links_above_common_ancestor():
    tree = TransformTree()
    tree.add_transform("map", "base", 0, IDENTITY)
    tree.add_transform("base", "left", None, TransformSample.from_matrix(create_pose(y=1)))
    tree.add_transform("base", "right", None, TransformSample.from_matrix(create_pose(y=-1)))
    assert tree.lookup("left", "right", 99 * NANOSECONDS_PER_SECOND) == pytest.approx(
        create_pose(y=-2)
    )


def test_stationary_link_is_interpolated_across_long_gap():
    tree = TransformTree()
    for stamp in (0, 5 * NANOSECONDS_PER_SECOND):
        tree.add_transform("map", "odom", stamp, TransformSample.from_matrix(create_pose(x=3)))
    assert tree.lookup("map", "odom", NANOSECONDS_PER_SECOND) == pytest.approx(create_pose(x=3))


def test_trajectory_retains_one_minute():
    trajectory = Trajectory("test", 0.5)
    for index in range(20000):
        trajectory.add_sample(index * NANOSECONDS_PER_SECOND // 100, IDENTITY)
    assert 6000 <= len(trajectory.stamps) <= 6200


def test_cycles_bad_names_and_excess_frames_are_rejected():
    tree = TransformTree()
    tree.add_transform("a", "b", None, IDENTITY)
    tree.add_transform("b", "a", None, IDENTITY)
    with pytest.raises(InputError, match="loop"):
        tree.lookup("a", "b")
    with pytest.raises(InputError, match="different"):
        tree.add_transform("a", "/a", None, IDENTITY)
    with pytest.raises(InputError, match="limit"):
        for frame in range(MAX_FRAMES):
            tree.add_transform("a", str(frame), 0, IDENTITY)
