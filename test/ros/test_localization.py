"""A stored map under a node whose world frame is another: read-only, and as a lifecycle node."""

from dataclasses import replace

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import GetState
from nav_msgs.msg import OccupancyGrid
from node_harness import change_state, get_position, publish_frames, wait_for_status
from sensor_msgs.msg import Image, PointCloud2
from simulated_robot import T_BODY_OPTICAL, create_pose
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2D, Detection2DArray, Detection3DArray

from sem_nerf_ros import Mapper
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry import poses
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.tools.client import get_frame_stamp
from sem_nerf_ros.ros.tools.process import wait_until
from sem_nerf_ros.sensors.messages import to_pose_matrix

T_WORLD_MAP = create_pose(x=7, y=-3, yaw=1.2)


@pytest.fixture(scope="module")
def room_mapper(room_dataset, class_points):
    mapper = Mapper()
    for index, pose in enumerate(room_dataset.poses):
        images = room_dataset.read_images(index)
        mapper.add_frame(room_dataset.camera, pose, index, images.depth, images.color)
    mapper.train(steps=10)
    mapper.add_label(class_points["sofa"], "sofa")
    mapper.set_keepout_classes(["sofa"])
    return mapper


@pytest.fixture
def map_path(room_mapper, tmp_path):
    room_mapper.save(tmp_path / "room.map")
    return tmp_path / "room.map"


@pytest.fixture
def next_day(room_dataset):
    dataset = room_dataset.select_frames(np.arange(4, 9))
    return replace(dataset, poses=T_WORLD_MAP @ dataset.poses, stamps=dataset.stamps + 86400)


def assert_poses_close(actual, expected):
    distance_m, angle_rad = poses.compute_pose_distance(actual, expected)
    assert distance_m < 0.03
    assert angle_rad < 0.01


def test_resumed_map_is_placed_below_world_frame(start_node, map_path, next_day, class_points):
    process, client = start_node(map_path=map_path)
    client.get_inbox(PoseStamped, "~/pose")
    true_poses = poses.invert_pose(T_WORLD_MAP) @ next_day.poses

    # A blank wall matches no place.
    wall = {"depth": np.full(next_day.camera.shape, 0.8, np.float32)}
    wall["color"] = np.full((*next_day.camera.shape, 3), 128, np.uint8)
    readers = {stream: lambda _, image=image: image for stream, image in wall.items()}
    first_frame = next_day.select_frames(np.array([0]))
    client.publish_dataset(replace(first_frame, readers=readers, stamps=first_frame.stamps - 1))
    wait_for_status(client, "map", DiagnosticStatus.ERROR, "match no place")
    assert not client.get_inbox(PoseStamped, "~/pose")

    hint = PoseWithCovarianceStamped(header=messages.create_header("map"))
    T_map_base = true_poses[0] @ poses.invert_pose(T_BODY_OPTICAL) @ create_pose(0.1, yaw=0.05)
    hint.pose.pose = messages.create_pose(T_map_base)
    client.publish("initialpose", hint)
    client.receive_statuses()
    publish_frames(client, next_day)

    stamp = messages.create_stamp(get_frame_stamp(next_day, len(next_day) - 1))
    pose = client.wait_for_message(PoseStamped, "~/pose", lambda pose: pose.header.stamp == stamp)
    stored_frame = pose.header.frame_id
    assert stored_frame.endswith("/semantic_mapper_map")
    assert_poses_close(to_pose_matrix(pose.pose), true_poses[-1])
    static_tf = client.get_inbox(TFMessage, "/tf_static", latched=True)
    link = wait_until(lambda: static_tf, "the stored map's frame")[-1].transforms[0]
    assert (link.header.frame_id, link.child_frame_id) == ("map", stored_frame)
    assert_poses_close(
        poses.invert_pose(to_pose_matrix(link.transform)) @ next_day.poses[-1], true_poses[-1]
    )
    assert client.wait_for_message(PointCloud2, "~/cloud").header.frame_id == stored_frame

    camera = next_day.camera
    row, column = camera.height // 2, camera.width // 2
    depth_m = next_day.read_images(len(next_day) - 1).depth[row, column]
    camera_point = depth_m * np.linalg.solve(camera.matrix, (column, row, 1))
    click = Detection2D(id="pixel", results=messages.create_hypotheses([("thing", 1.0)]))
    click.header.stamp = stamp
    click.bbox.center.position.x = float(column)
    click.bbox.center.position.y = float(row)
    world_point = poses.transform_points(T_WORLD_MAP, class_points["mat"])
    expected_points = {
        client.add_label(world_point, "mat", "map"): class_points["mat"],
        client.add_label(class_points["floor"], "floor", stored_frame): class_points["floor"],
        client.send_label("labels/pixels", Detection2DArray(detections=[click])): (
            poses.transform_points(true_poses[-1], camera_point)
        ),
    }
    labels = client.wait_for_message(Detection3DArray, "~/labels")
    assert labels.header.frame_id == stored_frame
    points = {label.id: get_position(label) for label in labels.detections}
    for label_id, expected_point in expected_points.items():
        np.testing.assert_allclose(points[label_id], expected_point, atol=0.05)
    assert "Traceback" not in process.log


def test_managed_read_only_node_localizes_while_active(start_node, map_path, next_day):
    stored_files = {path: path.read_bytes() for path in map_path.parent.iterdir()}
    process, client = start_node(map_path=map_path, read_only=True, managed=True)
    label_images = client.get_inbox(Image, "~/semantic/labels")
    pose_messages = client.get_inbox(PoseStamped, "~/pose", keep=100)
    assert not change_state(client, Transition.TRANSITION_ACTIVATE)
    assert change_state(client, Transition.TRANSITION_CONFIGURE)
    client.publish_dataset(next_day.select_frames(np.array([0])))
    with pytest.raises(InputError, match="read_only"):
        client.call_trigger("save_map")
    assert not pose_messages

    for index in (1, 2):
        assert change_state(client, Transition.TRANSITION_ACTIVATE)
        state = client.send_request(GetState, "get_state", GetState.Request()).current_state
        assert state.label == "active"
        publish_frames(client, next_day.select_frames(np.array([index])))
        wait_until(lambda index=index: len(pose_messages) >= index, "a pose")
        T_world_camera = T_WORLD_MAP @ to_pose_matrix(pose_messages[-1].pose)
        assert_poses_close(T_world_camera, next_day.poses[index])
        wait_until(lambda: label_images, "a semantic image")
        client.wait_for_message(Detection3DArray, "~/objects", lambda objects: objects.detections)
        client.wait_for_message(OccupancyGrid, "~/keepout", lambda mask: 100 in mask.data)
        assert change_state(client, Transition.TRANSITION_DEACTIVATE)

    with pytest.raises(InputError, match="read_only"):
        client.add_label((0, 0, 0), "floor")
    assert change_state(client, Transition.TRANSITION_CLEANUP)
    assert change_state(client, Transition.TRANSITION_UNCONFIGURED_SHUTDOWN)
    assert process.stop() == 0
    assert "Traceback" not in process.log
    assert {path: path.read_bytes() for path in map_path.parent.iterdir()} == stored_files
