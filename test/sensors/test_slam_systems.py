"""Loop closures from bags, and jumps of map -> odom, through the frame pipeline."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from rosbags.interfaces import Nodetype
from rosbags.typesys import get_types_from_msg
from simulated_robot import Robot, create_odometry, create_pose, get_trajectory_pose
from simulated_slam import (
    CAMERA,
    CLOSURE_INDEX,
    FRAME_COUNT,
    FRAME_PERIOD_S,
    DriftingRobot,
    SlamMessages,
)

from sem_nerf_ros import Mapper
from sem_nerf_ros.cli import main
from sem_nerf_ros.core.geometry import poses
from sem_nerf_ros.datasets import bag_messages
from sem_nerf_ros.datasets.recording import write_messages
from sem_nerf_ros.datasets.room import Room
from sem_nerf_ros.sensors.slam_systems import discover_slam_settings

FIELD_LIST_PATH = Path(__file__).parents[2] / "scripts/setup/messages.txt"


@pytest.fixture(scope="module")
def drifting_robot():
    for line in FIELD_LIST_PATH.read_text().splitlines():
        package, name, fields = line.split(" ", 2)
        if package in ("slam_toolbox", "rtabmap_msgs"):  # it raises if a known type differs
            types = get_types_from_msg(fields.replace(", ", "\n"), f"{package}/msg/{name}")
            bag_messages.load_typestore().register(types)
    return DriftingRobot(Room())


def create_bag_message(type_name, **values):
    """Like rclpy's constructors, fill the other fields with zeros."""
    _, fields = bag_messages.load_typestore().fielddefs[type_name]
    for name, (kind, details) in fields:
        if kind == Nodetype.BASE:
            values.setdefault(name, "" if details[0] == "string" else 0)
        elif kind == Nodetype.NAME:
            values.setdefault(name, create_bag_message(details))
        else:
            (element_kind, element), length = details
            values.setdefault(name, [0] * length)
            if element_kind == Nodetype.BASE and element[0] != "string":
                values[name] = np.array(values[name], element[0])
    return bag_messages.create_message(type_name, **values)


def generate_records(robot, system):
    create_transform = bag_messages.create_transform_message
    slam = SlamMessages(robot, create_bag_message)
    for parent, child, pose in (
        ("base_link", "camera", robot.T_base_camera),
        ("base_link", "laser", create_pose(x=0.15, z=0.2)),
    ):
        yield "/tf_static", robot.stamps_ns[0], create_transform(0, parent, child, pose)
    for index, stamp_ns in enumerate(robot.stamps_ns):
        update = [
            ("/tf", create_transform(stamp_ns, "map", "odom", robot.get_correction(index))),
            ("/tf", create_transform(stamp_ns, "odom", "base_link", robot.get_odometry(index))),
        ]
        for stream, encoding in (("depth", "32FC1"), ("color", "rgb8")):
            pixels = getattr(robot.images[index], stream)
            image = bag_messages.create_image_message(stamp_ns, "camera", pixels, encoding)
            info = bag_messages.create_info_message(stamp_ns, "camera", CAMERA)
            update += [(f"/{stream}/camera_info", info), (f"/{stream}/image", image)]
        if system:
            update += getattr(slam, f"create_{system}_update")(index)
        for topic, message in update:
            yield f"/{topic.lstrip('/')}", stamp_ns, message


def map_bag(robot, system, directory):
    write_messages(directory / "bag", generate_records(robot, system))
    options = ["--steps", "0"]
    assert main(["map", str(directory / "bag"), "-o", str(directory / "a.map"), *options]) == 0
    keyframes = Mapper.load(directory / "a.map").keyframes.values()
    return [(keyframe.stamp, keyframe.pose) for keyframe in keyframes]


@pytest.mark.parametrize("system", ["rtabmap", "slam_toolbox"])
def test_system_is_discovered_and_closes_loop_in_bag(drifting_robot, system, tmp_path, capsys):
    stamped_poses = map_bag(drifting_robot, system, tmp_path)
    output = capsys.readouterr().err
    assert f"slam_system:={system}" in output
    assert "bad_path" not in output
    assert len(stamped_poses) > FRAME_COUNT // 4
    assert drifting_robot.compute_max_error(stamped_poses) < 0.03


def test_jump_without_trajectory_keeps_keyframes_continuous(drifting_robot, tmp_path, capsys):
    stamped_poses = map_bag(drifting_robot, None, tmp_path)
    assert "map -> odom jumped" in capsys.readouterr().err
    stamps = [stamp_ns / 1e9 for stamp_ns in drifting_robot.stamps_ns]
    indices = [np.abs(np.subtract(stamps, stamp)).argmin() for stamp, _ in stamped_poses]
    assert indices[-1] > CLOSURE_INDEX
    errors = np.array([pose for _, pose in stamped_poses]) @ np.linalg.inv(
        drifting_robot.camera_poses[indices]
    )
    step_m, _ = poses.compute_pose_distance(errors[:-1], errors[1:])
    assert step_m.max() < 0.1


@pytest.mark.parametrize(
    ("topic", "type_name", "system", "namespace"),
    [
        ("/rtabmap/mapGraph", "rtabmap_msgs/msg/MapGraph", "rtabmap", ""),
        ("/mapGraph", "rtabmap_msgs/msg/MapGraph", "rtabmap", "/"),
        ("/a/trajectory_node_list", "visualization_msgs/msg/MarkerArray", "cartographer", "/a"),
        ("/visual_slam/tracking/slam_path", "nav_msgs/msg/Path", "isaac", ""),
    ],
)
def test_system_and_namespace_are_discovered(topic, type_name, system, namespace):
    expected = {"slam_system": system, "slam_namespace": namespace}
    assert discover_slam_settings({topic: type_name}) == expected


@pytest.mark.parametrize("compensation_delay", [-1, 0, 2])
def test_zed_odometry_reset_is_a_correction(compensation_delay):
    robot = Robot()
    reset_index = 40
    T_map_odom = create_pose(x=0.3 + 0.02 * reset_index)
    positions_m = {}
    for index in range(60):
        is_compensated = index >= reset_index + compensation_delay
        robot.send_transform(index / 15, T_map_odom if is_compensated else np.eye(4), "map", "odom")
        odometry = create_pose(x=0.02 * (index % reset_index))
        robot.send_transform(index / 15, odometry, "odom", "camera")
        robot.send_rgbd(index / 15)
        for frame in robot.take_frames(delay_s=0.1):
            positions_m[index] = frame.pose[0, 3]
    for index in range(reset_index + max(0, compensation_delay), 60):
        assert positions_m[index] == pytest.approx(0.3 + 0.02 * index)


def test_pose_is_not_interpolated_across_jump():
    robot = Robot()
    for time_s, offset_m in ((0, 0), (0.4, 0.3)):
        robot.send_transform(time_s, create_pose(y=offset_m), "map", "odom")
        robot.send_transform(time_s, create_pose(x=1), "odom", "camera")
    for time_s in (0, 0.2, 0.4):
        robot.send_rgbd(time_s)
    assert [frame.pose[1, 3] for frame in robot.take_frames()] == pytest.approx([0, 0, 0.3])


def test_pose_with_covariance_is_a_pose_source():
    robot = Robot(pose_source="pose")
    odometry = create_odometry(0, get_trajectory_pose(0), "map")
    type_name = "geometry_msgs/PoseWithCovarianceStamped"
    robot.send_message(
        "pose", bag_messages.create_message(type_name, odometry.header, odometry.pose)
    )
    robot.send_rgbd(0)
    np.testing.assert_allclose(robot.take_frames()[0].pose, get_trajectory_pose(0), atol=1e-9)


def test_closure_is_applied_if_two_responses_arrive_while_the_mapper_is_busy(drifting_robot):
    robot = Robot(slam_system="isaac")
    mapper = Mapper()
    slam = SlamMessages(drifting_robot, create_bag_message)
    robot.send_static_transform("base_link", "camera", drifting_robot.T_base_camera)
    for index, images in enumerate(drifting_robot.images):
        time_s = index * FRAME_PERIOD_S
        robot.send_transform(time_s, drifting_robot.get_correction(index), "map", "odom")
        robot.send_transform(time_s, drifting_robot.get_odometry(index), "odom", "base_link")
        robot.send_rgbd(time_s, images.depth, images.color, camera=CAMERA)
        for frame in robot.take_frames(delay_s=0.1):
            robot.pipeline.integrate_frame(mapper, frame)
    for index in (CLOSURE_INDEX - 1, FRAME_COUNT - 1):
        response = SimpleNamespace(poses=slam.create_trajectory(index, ""), success=True)
        robot.send_message("visual_slam/get_all_poses", response)
    assert robot.pipeline.apply_updates(mapper) > 0
    stamped_poses = [(keyframe.stamp, keyframe.pose) for keyframe in mapper.keyframes.values()]
    assert drifting_robot.compute_max_error(stamped_poses) < 0.03
