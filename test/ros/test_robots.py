"""Nodes that are each configured for one kind of robot."""

import signal
from dataclasses import replace

import numpy as np
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import OccupancyGrid, Path
from node_harness import (
    IMAGE_WIDTH_PX,
    create_path_message,
    get_class_names,
    publish_frames,
    query_class_name,
    start_mapper,
)
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection3DArray

from sem_nerf_ros.core.geometry import poses
from sem_nerf_ros.datasets.room import create_room_dataset
from sem_nerf_ros.navigation.grid import FREE, OCCUPIED, UNKNOWN
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.common.clouds import read_points
from sem_nerf_ros.ros.common.qos import LATCHED, create_profile
from sem_nerf_ros.ros.tools.client import create_frame_messages
from sem_nerf_ros.ros.tools.process import wait_until
from sem_nerf_ros.sensors.messages import to_pose_matrix


def add_drift(dataset, distance_m=0.3, angle_deg=5):
    """Return the dataset with a pose error that grows linearly to the given size."""
    quaternion = Rotation.from_euler("z", angle_deg, degrees=True).as_quat()
    final_error = poses.from_quaternion((distance_m, 0, 0), quaternion)
    fractions = np.linspace(0, 1, len(dataset))
    errors = [poses.interpolate_pose(np.eye(4), final_error, fraction) for fraction in fractions]
    return replace(dataset, poses=np.array(errors) @ dataset.poses)


def apply_drift(point, true_poses, drifted_poses):
    """Return a point's position in the drifted map, by the frame that faces it most directly."""
    camera_points = np.array(
        [poses.transform_points(poses.invert_pose(pose), point) for pose in true_poses]
    )
    index = np.argmax(camera_points[:, 2] / np.linalg.norm(camera_points, axis=1))
    return poses.transform_points(drifted_poses[index], camera_points[index])


def compute_mask_iou(grid, box_min, box_max):
    """Return the IoU of a mask's keep-out cells with a box's footprint."""
    origin = messages.get_coordinates(grid.info.origin.position)[:2]
    rows, columns = np.indices((grid.info.height, grid.info.width)).reshape(2, -1)
    centers = origin + grid.info.resolution * (np.column_stack([columns, rows]) + 0.5)
    is_in_box = ((centers >= box_min[:2]) & (centers <= box_max[:2])).all(axis=1)
    is_keepout = np.array(grid.data) == OCCUPIED
    box_cell_count = np.prod((box_max - box_min)[:2]) / grid.info.resolution**2
    return (is_in_box & is_keepout).sum() / max((is_in_box | is_keepout).sum(), box_cell_count)


def test_keepout_zone_survives_loop_closure_and_crash(
    start_node, room, room_dataset, class_points, tmp_path
):
    parameters = dict(map_path=tmp_path / "home.map", keepout_classes=["mat"], keepout_margin=0.0)
    mat_min, mat_max = room.get_bounding_boxes("mat")[0]
    drifted = add_drift(room_dataset)
    process, client = start_node(**parameters)
    publish_frames(client, drifted)

    clicks = [
        ("mat", mat_min + (mat_max - mat_min) * (0.25, 0.5, 1)),
        ("mat", mat_min + (mat_max - mat_min) * (0.75, 0.5, 1)),
        ("floor", class_points["floor"]),
    ]
    expected_labels = {}
    for class_name, point in clicks:
        label_id = client.add_label(
            apply_drift(point, room_dataset.poses, drifted.poses), class_name
        )
        expected_labels[label_id] = class_name
    client.set_paused()  # the map then stops changing after the rebuild, so `unsaved` stays false
    drifted_pose = client.wait_for_message(Path, "~/keyframes").poses[-1].pose
    client.publish("corrected_path", create_path_message(room_dataset))
    client.wait_for_message(Path, "~/keyframes", lambda path: path.poses[-1].pose != drifted_pose)
    client.wait_for_diagnostics(
        lambda report: report["state"] == "paused" and report["unsaved"] == "False"
    )
    process.stop(signal.SIGKILL)

    process, client = start_node(**parameters)
    mask = client.wait_for_message(OccupancyGrid, "~/keepout")
    assert compute_mask_iou(mask, mat_min, mat_max) >= 0.85
    assert set(mask.data) == {UNKNOWN, FREE, OCCUPIED} == {-1, 0, 100}
    assert get_class_names(client.wait_for_message(Detection3DArray, "~/labels")) == expected_labels

    with start_mapper("/second", **parameters) as second_process:
        assert second_process.wait(120) == 2
    assert "home.map" in second_process.log
    assert "Traceback" not in second_process.log

    # Under `ros2 launch`, the terminal and the launcher each send SIGINT.
    process.child.send_signal(signal.SIGINT)
    assert process.stop() == 0
    assert "Traceback" not in process.log
    assert "map is saved" in process.log


def test_two_cameras_far_from_origin_without_clock(start_node, room_dataset, class_points):
    process, client = start_node(cameras=["front", "rear"], use_sim_time=True)
    process.wait_for_output("nothing has come on front/depth/image")
    T_map_room = np.eye(4)
    T_map_room[:3, 3] = (500_000.25, 4_000_000.5, 30)
    dataset = replace(room_dataset, poses=T_map_room @ room_dataset.poses)
    publish_frames(client, dataset.select_frames(np.arange(0, 8, 2)), camera="front")

    # The rear camera has a lower resolution, is best-effort, and starts after the node.
    rear = dataset.select_frames(np.arange(10, 18, 2)).subsample_pixels(2)
    rear_messages = create_frame_messages(rear.camera, None, rear.read_images(0), 0, "rear")
    for topic, message in rear_messages.items():
        client.get_connected_publisher(type(message), topic, create_profile(5, reliable=False))
    front_keyframe_count = len(client.wait_for_message(Path, "~/keyframes").poses)

    def publish_rear_and_check():
        client.publish_dataset(rear, camera="rear")
        return len(client.wait_for_message(Path, "~/keyframes").poses) > front_keyframe_count + 2

    wait_until(publish_rear_and_check, "keyframes of the rear camera")

    cloud = client.wait_for_message(PointCloud2, "~/cloud")
    static_tf = client.get_inbox(TFMessage, "/tf_static", latched=True, keep=32)

    def find_local_frame():
        links = [message.transforms[0] for message in list(static_tf)]
        return next((link for link in links if link.child_frame_id.endswith("_local")), None)

    transform = wait_until(find_local_frame, "the local frame")
    assert (transform.header.frame_id, transform.child_frame_id) == ("map", cloud.header.frame_id)
    T_room_local = poses.invert_pose(T_map_room) @ to_pose_matrix(transform.transform)
    heights = poses.transform_points(T_room_local, read_points(cloud)[0])[:, 2]
    assert np.median(np.abs(heights[heights < 0.05])) < 0.01
    sofa_point = poses.transform_points(T_map_room, class_points["sofa"])
    client.add_label(sofa_point, "sofa")
    assert query_class_name(client, sofa_point) == "sofa"


def test_tracking_publishes_pose_and_root_transform(start_node):
    dense_dataset = create_room_dataset(360, IMAGE_WIDTH_PX).select_streams("depth", "color")
    dataset = dense_dataset.select_frames(np.arange(10))
    _, client = start_node(pose_source="track")
    T_base_camera = poses.look_at((0.2, 0, 1), (2, 0, 0.5))
    mount = messages.create_transform(messages.create_header("base"), "camera", T_base_camera)
    client.publish("/tf_static", TFMessage(transforms=[mount]), LATCHED)
    pose_messages = client.get_inbox(PoseStamped, "~/pose", keep=100)
    tf_messages = client.get_inbox(TFMessage, "/tf", keep=100)
    client.receive_diagnostics()  # waits for discovery
    publish_frames(client, dataset, with_poses=False)

    wait_until(lambda: len(pose_messages) == len(tf_messages) == len(dataset), "all poses")
    first_pose = to_pose_matrix(pose_messages[0].pose)
    last_pose = to_pose_matrix(pose_messages[-1].pose)
    tracked_motion = poses.invert_pose(first_pose) @ last_pose
    true_motion = poses.invert_pose(dataset.poses[0]) @ dataset.poses[-1]
    error_m, error_rad = poses.compute_pose_distance(tracked_motion, true_motion)
    assert error_m < 0.02
    assert error_rad < 0.01
    transform = tf_messages[-1].transforms[0]
    assert (transform.header.frame_id, transform.child_frame_id) == ("map", "base")
    assert np.allclose(to_pose_matrix(transform.transform) @ T_base_camera, last_pose, atol=1e-6)


def test_all_invalid_parameters_are_reported_on_one_line():
    with start_mapper("/bad", map_pth="a", view_rate=0, pose_source="gps") as process:
        assert process.wait(120) == 2
    assert len(process.log.splitlines()) == 1
    for expected_text in ("did you mean 'map_path'", "view_rate is 0", "one of tf"):
        assert expected_text in process.log
