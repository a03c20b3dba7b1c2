"""Queries, map outputs, parameters and services, on a map of the synthetic room."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import OccupancyGrid, Path
from node_harness import get_class_names, query_class_name, wait_for_labels, wait_for_status
from sensor_msgs.msg import Image, PointCloud2
from vision_msgs.msg import Detection3DArray

from sem_nerf_ros.core import visualization
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.navigation.grid import OCCUPIED, UNKNOWN
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.common.clouds import create_cloud, read_fields
from sem_nerf_ros.ros.tools.client import Client, get_frame_stamp
from sem_nerf_ros.ros.tools.process import Process, build_node_command, wait_until
from sem_nerf_ros.sensors.images import get_pixels
from sem_nerf_ros.sensors.messages import to_nanoseconds


@pytest.fixture
def client(room_client):
    return room_client


def test_shared_channels_reply_with_the_request_header(client, room_dataset):
    header = messages.create_header("map", stamp_ns=12345)
    client.get_inbox(Image, "~/render/depth")
    client.get_inbox(PointCloud2, "~/query/cloud")
    pose = messages.create_pose(room_dataset.poses[5])
    client.publish("render/pose", PoseStamped(header=header, pose=pose))
    image = client.wait_for_message(Image, "~/render/depth")
    depth = get_pixels(image).squeeze()[::2, ::2]
    assert image.header == header
    assert np.nanmedian(np.abs(depth - room_dataset.read_images(5).depth)) < 0.02

    records = np.zeros((2, 3), [("i", "u2"), ("x", "f4"), ("y", "f4"), ("z", "f4")])
    valid_cloud = create_cloud(header, records)
    cloud_without_data = PointCloud2(
        header=messages.create_header("map", 1), width=9, height=1, fields=valid_cloud.fields
    )
    client.publish("query/cloud", cloud_without_data)
    client.publish("query/cloud", valid_cloud)
    reply = client.wait_for_message(PointCloud2, "~/query/cloud")
    assert reply.header == header
    assert read_fields(reply).shape == (2, 3)


def test_private_channels_separate_two_clients(client):
    def get_reply_sizes(query_client, point_count):
        points = np.zeros((point_count, 3))
        # With a frame id, all requests have the same stamp.
        return {len(query_client.query_points(points, frame_id="map")) for _ in range(5)}

    with Client() as other_client, ThreadPoolExecutor() as executor:
        assert list(executor.map(get_reply_sizes, (client, other_client), (3, 7))) == [{3}, {7}]


def test_objects_and_keyframes_match_ground_truth(client, class_points, room, room_dataset):
    for class_name, point in class_points.items():
        client.add_label(point, class_name)
    mat_min, mat_max = room.get_bounding_boxes("mat")[0]
    mat_size = mat_max - mat_min
    for fraction in (0.25, 0.75):
        client.add_label(mat_min + mat_size * (fraction, 0.5, 1), "mat")
    objects = client.wait_for_message(Detection3DArray, "~/objects")
    class_names = get_class_names(objects)
    boxes = [
        detection.bbox for detection in objects.detections if class_names[detection.id] == "mat"
    ]
    box = max(boxes, key=lambda box: box.size.x)
    center = messages.get_coordinates(box.center.position)
    assert np.linalg.norm(center - (mat_min + mat_max) / 2) < 0.15
    assert np.allclose((box.size.x, box.size.y), sorted(mat_size[:2], reverse=True), atol=0.2)

    path = client.wait_for_message(Path, "~/keyframes")
    positions = np.array([messages.get_coordinates(pose.pose.position) for pose in path.poses])
    distances = np.linalg.norm(positions[:, None] - room_dataset.poses[:, :3, 3], axis=-1)
    assert len(positions) > 5
    assert distances.min(axis=1).max() < 0.02


def test_keepout_class_matches_a_whole_part_of_a_nested_name(client, class_points):
    client.add_label(class_points["bin"], "hazards/Bin/open")
    client.set_parameters(keepout_classes=["bin"])
    client.wait_for_message(OccupancyGrid, "~/keepout", lambda mask: OCCUPIED in mask.data)
    client.set_parameters(keepout_classes=["bi"])
    client.wait_for_message(OccupancyGrid, "~/keepout", lambda mask: set(mask.data) == {UNKNOWN})
    wait_for_status(client, "map", DiagnosticStatus.ERROR, "'bi' has not been taught")
    client.set_parameters(keepout_classes=[""])


def test_keyframe_photos_are_not_published_by_default(client, room_dataset):
    client.receive_diagnostics()  # waits for discovery
    topics = [name for name, _ in client.node.get_topic_names_and_types()]
    assert not [topic for topic in topics if topic.startswith("/semantic_mapper/console/")]
    image = client.wait_for_message(Image, "~/label_requests/image")
    stamps = [get_frame_stamp(room_dataset, index) for index in range(len(room_dataset))]
    frame_index = np.argmin(np.abs(np.array(stamps) - to_nanoseconds(image.header.stamp)))
    photo = visualization.draw_question(room_dataset.read_images(frame_index).color, (0, 0), "")
    assert (get_pixels(image) == photo).all(axis=-1).mean() < 0.5


def test_console_error_names_serve_console(client):
    def reports_remedy():
        response = httpx.post(url, json={"ask": "state"}, trust_env=False)
        return "serve_console:=true" in response.text

    with Process(build_node_command("console_node", port=0)) as console:
        url = console.wait_for_output(r"http://\S+")[0] + "api/ask"
        wait_until(reports_remedy, "the error message")


def test_parameters_are_validated_when_set(client):
    with pytest.raises(InputError, match="view_rate"):
        client.set_parameters(view_rate=-1)
    with pytest.raises(InputError, match="read-only"):
        client.set_parameters(map_frame="odom")
    client.set_parameters(view_rate=20)


def test_save_export_reset_and_load(client, class_points, tmp_path):
    mat_point = class_points["mat"]
    label_id = client.add_label(mat_point, "mat")
    assert client.call_trigger("save_map").endswith(".map")

    client.set_parameters(export_path=str(tmp_path / "room.ply"))
    client.call_trigger("export")
    assert (tmp_path / "room.ply").read_bytes().startswith(b"ply")
    for export_name, existing_name in (("a.ply", "a.ply"), ("b.pcd", "b.classes.json")):
        (tmp_path / existing_name).write_text("unrelated")
        client.set_parameters(export_path=str(tmp_path / export_name))
        with pytest.raises(InputError, match=existing_name):
            client.call_trigger("export")
        assert (tmp_path / existing_name).read_text() == "unrelated"
    with pytest.raises(InputError, match="read-only"):
        client.set_parameters(export_overwrite=True)
    client.set_parameters(export_path="")
    assert client.call_trigger("export") != client.call_trigger("export")

    archive_path = client.call_trigger("reset").rpartition(" ")[2]
    wait_for_labels(client, lambda labels: not labels)
    assert query_class_name(client, mat_point) is None
    client.set_parameters(load_path=str(tmp_path / "room.ply"))
    with pytest.raises(InputError, match="room.ply"):
        client.call_trigger("load_map")
    client.set_parameters(load_path=archive_path)
    client.call_trigger("load_map")
    assert wait_for_labels(client, bool) == {label_id: "mat"}
    assert query_class_name(client, mat_point) == "mat"
