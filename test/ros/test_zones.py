"""Keep-out zones, the mask and reused label ids, through the mapping node."""

import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from nav_msgs.msg import OccupancyGrid
from node_harness import (
    create_path_message,
    get_cell,
    get_class_names,
    publish_edit,
    publish_frames,
    start_patched_mapper,
    translate_dataset,
    wait_for_status,
)
from scipy.spatial.transform import Rotation
from std_msgs.msg import Header, String
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection3DArray

from sem_nerf_ros.core.geometry import poses
from sem_nerf_ros.datasets.boxes import BOXES, create_boxes_dataset
from sem_nerf_ros.navigation.grid import FREE, OCCUPIED, UNKNOWN
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.tools.client import Client
from sem_nerf_ros.ros.tools.process import wait_until
from sem_nerf_ros.sensors.messages import to_pose_matrix

SCENE = create_boxes_dataset(8, 128).select_streams("depth", "color")
CRATE = np.array([-0.35, -0.25, 0.45])
FLOOR = np.array([0.8, 0.6, 0])
PILLAR = np.array([0.35, -0.25, 0.8])


def wait_for_mask(client, crate_cell, floor_cell):
    def has_cells(grid):
        return (get_cell(grid, CRATE), get_cell(grid, FLOOR)) == (crate_cell, floor_cell)

    return client.wait_for_message(OccupancyGrid, "~/keepout", has_cells)


def test_zone_survives_renames_and_restarts(start_node, tmp_path):
    map_path = tmp_path / "home.map"
    process, client = start_node(map_path=map_path, keepout_classes=["crate"])
    publish_frames(client, SCENE)
    client.set_paused()
    client.add_label(FLOOR, "floor")
    wait_for_status(client, "map", DiagnosticStatus.ERROR, "'crate' has not been taught")
    assert set(client.wait_for_message(OccupancyGrid, "~/keepout").data) == {UNKNOWN}
    client.add_label(CRATE, "crate")
    wait_for_mask(client, OCCUPIED, FREE)
    client.call_trigger("save_map")
    publish_edit(client, op="rename_class", name="crate", to="hazard/box")
    wait_until(lambda: "hazard/box" in client.get_class_names().values(), "the rename")
    process.stop(signal.SIGKILL)

    process, client = start_node(map_path=map_path, keepout_classes=["crate"])
    first_mask = client.wait_for_message(OccupancyGrid, "~/keepout")
    assert (get_cell(first_mask, CRATE), get_cell(first_mask, FLOOR)) == (OCCUPIED, FREE)
    assert "has not been taught" not in client.receive_diagnostics()["map"]
    client.add_label(PILLAR, "pillar")
    client.set_parameters(keepout_classes=["hazard/box", "pillar"])
    client.wait_for_message(
        OccupancyGrid, "~/keepout", lambda grid: get_cell(grid, PILLAR) == OCCUPIED
    )
    process.stop(signal.SIGKILL)

    process, client = start_node(map_path=map_path)
    first_mask = client.wait_for_message(OccupancyGrid, "~/keepout")
    assert get_cell(first_mask, CRATE) == get_cell(first_mask, PILLAR) == OCCUPIED
    client.set_parameters(keepout_classes=[""])
    assert OCCUPIED not in wait_for_mask(client, UNKNOWN, FREE).data


def test_long_rebuild_keeps_zones_and_clears_free_cells():
    script_path = Path(__file__).with_name("rebuilding_node.py")
    with (
        start_patched_mapper(script_path, "/rebuilding", keepout_classes=["crate"]) as process,
        Client("/rebuilding") as client,
    ):
        process.wait_for_output("Ready")
        publish_frames(client, SCENE)
        client.set_paused()
        client.add_label(FLOOR, "floor")
        client.add_label(CRATE, "crate")
        expected = np.array(wait_for_mask(client, OCCUPIED, FREE).data)
        expected[expected == FREE] = UNKNOWN
        process.child.send_signal(signal.SIGUSR1)
        client.publish("corrected_path", create_path_message(translate_dataset(SCENE, (0.7, 0, 0))))
        np.testing.assert_array_equal(wait_for_mask(client, OCCUPIED, UNKNOWN).data, expected)


def test_tilted_map_has_level_mask_and_upright_boxes(start_node):
    T_map_room = np.eye(4)
    T_map_room[:3, :3] = Rotation.from_euler("xy", (20, -35), degrees=True).as_matrix()
    _, client = start_node(keepout_classes=["crate"])
    publish_frames(client, replace(SCENE, poses=T_map_room @ SCENE.poses))
    client.set_paused()
    for point, name in ((FLOOR, "floor"), (PILLAR, "pillar"), (CRATE, "crate")):
        client.add_label(poses.transform_points(T_map_room, point), name)
    grid = client.wait_for_message(OccupancyGrid, "~/keepout", lambda grid: FREE in grid.data)
    static_tf = client.get_inbox(TFMessage, "/tf_static", latched=True, keep=8)

    def find_level_transform():
        transforms = [item for message in list(static_tf) for item in message.transforms]
        return next((item for item in transforms if item.child_frame_id.endswith("_level")), None)

    transform = wait_until(find_level_transform, "the level frame")
    assert (transform.header.frame_id, transform.child_frame_id) == ("map", grid.header.frame_id)
    T_level_room = poses.invert_pose(to_pose_matrix(transform.transform)) @ T_map_room
    points = poses.transform_points(T_level_room, np.array([CRATE, FLOOR, PILLAR]))
    assert [get_cell(grid, point) for point in points] == [OCCUPIED, FREE, UNKNOWN]
    assert points[:, 2] == pytest.approx([CRATE[2], 0, PILLAR[2]], abs=0.03)

    objects = client.wait_for_message(Detection3DArray, "~/objects")
    class_names = get_class_names(objects)
    boxes = [
        detection.bbox for detection in objects.detections if class_names[detection.id] == "pillar"
    ]
    box = max(boxes, key=lambda box: box.size.z)
    T_room_box = poses.invert_pose(T_map_room) @ to_pose_matrix(box.center)
    box_min, box_max = np.array(BOXES["pillar"][:2])
    assert T_room_box[2, 2] > 0.999
    assert T_room_box[:3, 3] == pytest.approx((box_min + box_max) / 2, abs=0.06)
    assert box.size.z == pytest.approx(box_max[2] - box_min[2], abs=0.08)


def test_reused_ids_and_merging_renames_are_rejected(client):
    def send_label(point, name):
        click = messages.create_detection(Header(), "tablet-1", point, [(name, 1.0)])
        client.publish("labels/points", Detection3DArray(detections=[click]))

    def get_name_set():
        return set(client.get_class_names().values())

    def take_rejection():
        rejection = wait_until(lambda: rejections, "a rejection").popleft()
        return f"{rejection.name}: {rejection.message}"

    rejections = client.get_inbox(DiagnosticStatus, "~/labels/rejected", keep=256)
    publish_frames(client, SCENE)
    client.set_paused()
    client.add_label(FLOOR, "floor")
    send_label(CRATE, "crate")
    labels = client.wait_for_message(
        Detection3DArray, "~/labels", lambda labels: len(labels.detections) == 2
    )
    client.publish("corrected_path", create_path_message(translate_dataset(SCENE, (0.4, 0, 0))))
    client.wait_for_message(
        Detection3DArray, "~/labels", lambda new: new.detections != labels.detections
    )

    publish_edit(client, op="rename_class", id="rename-1", name="crate", to="Floor")
    assert take_rejection().startswith("rename-1: the class 'floor' exists already")
    # The shared node may have other classes, since names from labels/info outlive a reset.
    wait_until(lambda: {"crate", "floor"} <= get_name_set(), "both classes")
    expected_names = get_name_set() - {"crate"}
    publish_edit(client, op="merge_classes", name="crate", into="floor")
    wait_until(lambda: get_name_set() == expected_names, "the merge")
    send_label(CRATE, "crate")  # a repeat, which is not rejected
    send_label(PILLAR, "crate")
    assert take_rejection().endswith("'tablet-1' belongs to a label at another position")
    client.publish("labels/remove", String(data="tablet-1"))
    client.wait_for_message(
        Detection3DArray, "~/labels", lambda labels: len(labels.detections) == 1
    )
    send_label(CRATE, "crate")
    assert take_rejection().startswith("tablet-1: the label 'tablet-1' was removed")


def test_mask_publication_error_is_reported_until_resolved(client):
    far_poses = SCENE.poses[:2].copy()
    far_poses[1, :2, 3] += 90
    publish_frames(client, replace(SCENE.select_frames(np.arange(2)), poses=far_poses))
    client.set_parameters(keepout_resolution=0.01)
    try:
        client.get_inbox(OccupancyGrid, "~/keepout")
        wait_for_status(client, "map", DiagnosticStatus.ERROR, "raise keepout_resolution")
    finally:
        client.set_parameters(keepout_resolution=0.5)
    client.wait_for_message(OccupancyGrid, "~/keepout", lambda grid: grid.info.resolution == 0.5)
    client.wait_for_diagnostics(lambda report: "out of date" not in report["map"])
    client.set_parameters(keepout_resolution=0.05)
