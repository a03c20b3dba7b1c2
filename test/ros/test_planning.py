"""Grids, objects, rooms, goals and image clicks, through the shared mapping node."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PointStamped, PoseStamped
from nav_msgs.msg import OccupancyGrid
from node_harness import (
    get_cell,
    get_class_names,
    get_position,
    get_string_list_parameter,
    wait_for_labels,
    wait_for_status,
)
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import String
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import MarkerArray

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry import poses
from sem_nerf_ros.navigation.grid import FREE, OCCUPIED, UNKNOWN
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.outputs.image_clicks import find_clicked_view
from sem_nerf_ros.ros.outputs.view_topics import PublishedView
from sem_nerf_ros.ros.tools.process import Process, build_node_command, wait_until
from sem_nerf_ros.sensors.messages import to_pose_matrix

OPEN_FLOOR = np.array([0.3, 0.0, 0.0])


@pytest.fixture(scope="module")
def client(module_room_client, class_points):
    for class_name, point in class_points.items():
        module_room_client.add_label(point, class_name)
    return module_room_client


def get_texts(array):
    return [marker.text for marker in array.markers if marker.text]


def test_occupancy_grid_follows_height_band(client, room):
    table_center = np.mean(room.get_bounding_boxes("table")[0], axis=0)
    grid = client.wait_for_message(OccupancyGrid, "~/occupancy")
    points = (table_center, OPEN_FLOOR, np.array([3.5, 0, 0]))
    assert [get_cell(grid, point) for point in points] == [OCCUPIED, FREE, UNKNOWN]
    client.set_parameters(occupancy_max_height=0.3)
    try:
        low_grid = client.wait_for_message(
            OccupancyGrid, "~/occupancy", lambda grid: get_cell(grid, table_center) != OCCUPIED
        )
    finally:
        client.set_parameters(occupancy_max_height=1.2)
    assert (low_grid.info.origin, low_grid.info.width) == (grid.info.origin, grid.info.width)


def test_speed_limit_parameter_reaches_mask(client, class_points):
    mat_point = class_points["mat"]
    for entries, reason in ((["mat"], "carpet=0.3"), (["mat=9"], "speed_limits is unchanged")):
        with pytest.raises(InputError, match=reason):
            client.set_parameters(speed_limits=entries)
    client.set_parameters(speed_limits=["Mat = 0.30", "ramp=0.1"])
    try:
        mask = client.wait_for_message(
            OccupancyGrid, "~/speed_mask", lambda mask: get_cell(mask, mat_point) > 0
        )
        expected = {"mat=0.3", "ramp=0.1"}
        wait_until(
            lambda: set(get_string_list_parameter(client, "speed_limits")) == expected, "the names"
        )
        wait_for_status(client, "map", DiagnosticStatus.ERROR, "'ramp' has not been taught")
    finally:
        client.set_parameters(speed_limits=[""])
    assert set(mask.data) == {0, 15}
    client.wait_for_message(OccupancyGrid, "~/speed_mask", lambda mask: not any(mask.data))


def test_filter_info_describes_masks(client):
    info_type = pytest.importorskip("nav2_msgs.msg").CostmapFilterInfo
    for name, expected in (("keepout", (0, 0, 1)), ("speed_mask", (2, 0, 0.02))):
        client.get_inbox(info_type, f"~/{name}/filter_info", latched=True)
        info = client.wait_for_message(info_type, f"~/{name}/filter_info")
        assert info.filter_mask_topic == f"/semantic_mapper/{name}"
        assert (info.type, info.base, info.multiplier) == pytest.approx(expected)


def test_objects_scene_graph_and_markers_agree(client):
    class_names = get_class_names(client.wait_for_message(Detection3DArray, "~/objects"))
    assert "sofa" in class_names.values() and "floor" not in class_names.values()
    graph = json.loads(client.wait_for_message(String, "~/scene_graph").data)
    assert {item["id"]: item["class_name"] for item in graph["objects"]} == class_names
    object_markers = client.wait_for_message(MarkerArray, "~/objects/markers")
    assert get_texts(object_markers) == [f"{name} {key}" for key, name in class_names.items()]
    (room,) = graph["rooms"]
    assert get_texts(client.wait_for_message(MarkerArray, "~/rooms/markers")) == [room["name"]]
    assert client.wait_for_message(String, "~/current_room").data == room["name"]


def test_goal_node_forwards_only_its_own_goal(client):
    with pytest.raises(InputError, match="no object is named 'piano'"):
        client.find_goal("the piano")
    goal_poses = client.get_inbox(PoseStamped, "goal_pose", keep=4)
    with Process(build_node_command("goal_node")) as process:
        client.get_connected_publisher(String, "go_to")
        client.find_goal("shelf")
        target = client.find_goal("the sofa")
        client.publish("go_to", String(data="piano"))
        process.wait_for_output("No goal for 'piano': no object", seconds=30)
        client.publish("go_to", String(data="go to the sofa"))
        (goal,) = wait_until(lambda: goal_poses, "the goal", seconds=30)
    assert (goal.header.frame_id, goal.pose) == ("map", target.results[0].pose.pose)
    pose = to_pose_matrix(goal.pose)
    direction = (get_position(target) - pose[:3, 3])[:2]
    assert pose[:2, 0] @ direction > 0.5 * np.linalg.norm(direction)
    assert get_cell(client.wait_for_message(OccupancyGrid, "~/occupancy"), pose[:3, 3]) == FREE


def test_training_set_service_writes_the_published_objects(client):
    directory = Path(client.call_trigger("export_training_set").removeprefix("Wrote "))
    coco = json.loads((directory / "annotations.json").read_text())
    assert len(list((directory / "images").iterdir())) == len(coco["images"]) > 1
    class_names = get_class_names(client.wait_for_message(Detection3DArray, "~/objects"))
    categories = {category["id"]: category["name"] for category in coco["categories"]}
    exported = {item["object_id"]: categories[item["category_id"]] for item in coco["annotations"]}
    assert "table" in exported.values()
    assert exported.items() <= class_names.items()


def test_search_without_features_names_the_setting(client):
    with pytest.raises(InputError, match="feature_model is 'none'"):
        client.search_text("a sofa")
    assert "feature_model:=" in client.receive_diagnostics()["features"]


def test_image_click_labels_the_surface_under_the_pixel(client, room_dataset):
    info = client.wait_for_message(CameraInfo, "~/semantic/camera_info")
    scale = info.width / room_dataset.camera.width
    column, row = 40, 100
    depth = room_dataset.read_images(len(room_dataset) - 1).depth
    camera_point = room_dataset.camera.unproject(depth)[row, column]
    point = messages.create_point(((column + 0.5) * scale, (row + 0.5) * scale, 0))
    client.set_parameters(active_class="clicked")
    client.publish("~/clicked_pixel", PointStamped(point=point))
    wait_for_labels(client, lambda labels: "clicked" in labels.values())
    client.set_parameters(active_class="")
    label = client.wait_for_message(Detection3DArray, "~/labels").detections[-1]
    expected = poses.transform_points(room_dataset.poses[-1], camera_point)
    assert get_position(label) == pytest.approx(expected, abs=0.02)


def test_click_with_unknown_stamp_needs_stationary_camera():
    def create_view(time_s, x_m):
        pose = SimpleNamespace(pose=poses.from_quaternion((x_m, 0, 0), (0, 0, 0, 1)))
        return PublishedView(time_s, 1, round(time_s * 1000), None, pose)

    views = [create_view(1.0, 0.0), create_view(1.1, 0.1), create_view(1.2, 0.2)]
    assert find_clicked_view(views, 1100, arrival_time=1.3) is views[1]
    with pytest.raises(InputError, match="the camera is moving"):
        find_clicked_view(views, 0, arrival_time=1.3)
    assert find_clicked_view(views, 0, arrival_time=2.0) is views[2]
