"""Clicks, answers and class edits over topics, on a map of the synthetic room."""

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PointStamped
from node_harness import (
    create_path_message,
    get_position,
    publish_edit,
    query_class_name,
    translate_dataset,
    wait_for_labels,
    wait_for_questions,
)
from sensor_msgs.msg import Image
from std_msgs.msg import Header, String
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2D, Detection2DArray, Detection3DArray, LabelInfo
from visualization_msgs.msg import InteractiveMarkerFeedback, InteractiveMarkerUpdate, MarkerArray
from visualization_msgs.srv import GetInteractiveMarkers

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry import poses
from sem_nerf_ros.core.geometry.trajectory import NANOSECONDS_PER_SECOND
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.common.qos import LATCHED
from sem_nerf_ros.ros.tools.client import get_frame_stamp
from sem_nerf_ros.ros.tools.process import Process, build_node_command, wait_until
from sem_nerf_ros.sensors.images import get_pixels

MAP_HEADER = messages.create_header("map")
CLICK_FRAME_INDEX = 3
CLICK_COLUMN = 40
CLICK_ROW = 100


@pytest.fixture
def client(room_client):
    return room_client


def send_pixel_click(client, label_id, stamp_ns):
    click = Detection2D(id=label_id, results=messages.create_hypotheses([("thing", 1)]))
    click.bbox.center.position.x = float(CLICK_COLUMN)
    click.bbox.center.position.y = float(CLICK_ROW)
    header = messages.create_header("camera", stamp_ns)
    client.send_label("labels/pixels", Detection2DArray(header=header, detections=[click]))


def get_clicked_point(dataset):
    camera_points = dataset.camera.unproject(dataset.read_images(CLICK_FRAME_INDEX).depth)
    camera_point = camera_points[CLICK_ROW, CLICK_COLUMN]
    return poses.transform_points(dataset.poses[CLICK_FRAME_INDEX], camera_point)


def wait_for_rejection(client, predicate):
    client.wait_for_message(DiagnosticStatus, "~/labels/rejected", predicate)


def test_click_is_acknowledged_predicted_and_undone(client, class_points):
    point = class_points["sofa"]
    first_id = client.add_label(point, "sofa")
    second_id = client.add_label(point, "couch")
    assert wait_for_labels(client) == {first_id: "sofa", second_id: "couch"}
    assert query_class_name(client, point) == "couch"
    assert second_id in client.call_trigger("undo_label")
    assert query_class_name(client, point) == "sofa"
    client.call_trigger("undo_label")
    with pytest.raises(InputError, match="no label to undo"):
        client.call_trigger("undo_label")
    wait_for_labels(client, lambda labels: not labels)


def test_burst_of_clicks_stores_each_id_once(client, class_points):
    label_ids = [f"burst {number}" for number in range(30)]
    clicks = [
        messages.create_detection(MAP_HEADER, label_id, class_points["wall"], [("wall", 1)])
        for label_id in 2 * label_ids
    ]
    clicks.append(messages.create_detection(MAP_HEADER, "", class_points["floor"], [("floor", 1)]))
    client.publish("labels/points", Detection3DArray(detections=clicks))
    labels = wait_for_labels(client, lambda labels: "floor" in labels.values())
    assert list(labels)[:-1] == label_ids


def test_pixel_click_labels_the_surface_in_its_frame(client, room_dataset):
    send_pixel_click(client, "pixel", get_frame_stamp(room_dataset, CLICK_FRAME_INDEX))
    label = client.wait_for_message(Detection3DArray, "~/labels").detections[0]
    assert np.linalg.norm(get_position(label) - get_clicked_point(room_dataset)) < 0.04


def test_invalid_labels_are_rejected_with_a_reason(client, room_dataset, class_points):
    with pytest.raises(InputError, match="too old"):
        send_pixel_click(
            client, "old", get_frame_stamp(room_dataset, 0) - 100 * NANOSECONDS_PER_SECOND
        )
    with pytest.raises(InputError, match="surface"):
        client.add_label((40, 40, 40), "cloud")
    with pytest.raises(InputError, match="name"):
        client.add_label(class_points["sofa"], "")
    with pytest.raises(InputError, match="no such question"):
        client.answer_question("no such question", "sofa")
    classless_click = messages.create_detection(Header(), "classless", class_points["sofa"])
    with pytest.raises(InputError, match="names no class"):
        client.send_label("labels/points", Detection3DArray(detections=[classless_click]))
    client.publish("classes/edit", String(data="rename it"))
    wait_for_rejection(client, lambda rejection: "JSON" in rejection.message)
    assert not wait_for_labels(client)
    assert int(client.receive_diagnostics()["refused a label"]) >= 6


def test_edited_classes_are_reported_at_each_level(client, class_points):
    def has_new_color():
        return client.query_points([point])["rgb"].view("<u4")[0] == 0x010203

    def has_new_name(info):
        return any(entry.class_name == "furniture/desk" for entry in info.class_map)

    point = class_points["table"]
    client.add_label(point, "desk")
    publish_edit(client, op="rename_class", name="desk", to="furniture/desk")
    publish_edit(client, op="recolor_class", name="furniture/desk", color=[1, 2, 3])
    wait_until(has_new_color, "the new colour")
    client.wait_for_message(LabelInfo, "~/classes", has_new_name)
    assert query_class_name(client, point) == "furniture/desk"
    client.set_parameters(class_level=1)
    assert query_class_name(client, point) == "furniture"
    client.set_parameters(class_level=0)


def test_reused_label_id_and_rename_to_existing_name_are_rejected(client, class_points):
    label_id = client.add_label(class_points["table"], "bench")
    client.add_label(class_points["sofa"], "settee")
    points = [class_points["sofa"].tolist()]
    publish_edit(client, op="label", id=label_id, name="settee", points=points)
    wait_for_rejection(client, lambda rejection: rejection.name == label_id)
    publish_edit(client, op="rename_class", id="rename", name="bench", to="Settee")
    wait_for_rejection(client, lambda rejection: rejection.name == "rename")
    assert list(wait_for_labels(client).values()) == ["bench", "settee"]


def test_clicks_and_queries_accept_other_tf_frames(client, class_points):
    T_map_arm = poses.look_at((1, 2, 3), (0, 0, 0))
    transform = messages.create_transform(MAP_HEADER, "arm", T_map_arm)
    client.publish("/tf_static", TFMessage(transforms=[transform]), LATCHED)
    arm_point = poses.transform_points(poses.invert_pose(T_map_arm), class_points["door"])
    client.add_label(arm_point, "door", frame_id="arm")
    assert query_class_name(client, class_points["door"]) == "door"
    records = client.query_points([arm_point, (np.nan, 0, 0), (50, 0, 0)], frame_id="arm")
    assert records["label"][0] > 0
    assert records["label"][1:].tolist() == [0, 0]
    assert np.isclose(records["x"][0], arm_point[0])


def test_empty_answer_closes_question_without_a_label(client):
    question_id = next(iter(wait_for_questions(client)))
    answer = messages.create_detection(Header(), question_id, (0, 0, 0))
    client.publish("labels/answers", Detection3DArray(detections=[answer]))
    assert wait_for_questions(client, lambda questions: questions and question_id not in questions)
    assert not wait_for_labels(client)


def test_rviz_menu_creates_class_and_publish_point_uses_it(client, class_points):
    client.wait_for_message(InteractiveMarkerUpdate, "~/menu/update")
    response = client.send_request(
        GetInteractiveMarkers, "menu/get_interactive_markers", GetInteractiveMarkers.Request()
    )
    marker = response.markers[0]
    entry_id = next(entry.id for entry in marker.menu_entries if "new class" in entry.title)
    selection = InteractiveMarkerFeedback(
        marker_name=marker.name,
        menu_entry_id=entry_id,
        event_type=InteractiveMarkerFeedback.MENU_SELECT,
    )
    client.publish("~/menu/feedback", selection)
    assert wait_for_labels(client, bool) == {marker.name: "new 1"}
    client.wait_for_message(
        InteractiveMarkerUpdate, "~/menu/update", lambda update: marker.name in update.erases
    )

    point = messages.create_point(class_points["ceiling"])
    click = PointStamped(header=messages.create_header("map", stamp_ns=5), point=point)
    client.publish("~/clicked_point", click)
    labels = wait_for_labels(client, lambda labels: len(labels) == 2)
    assert list(labels.values()) == ["new 1", "new 1"]
    assert len(client.wait_for_message(MarkerArray, "~/label_requests/markers").markers) > 2


def test_rejected_rviz_click_is_captioned_with_its_reason(client):
    client.set_parameters(active_class="sofa")
    arrays = client.get_inbox(MarkerArray, "~/labels/rejected/markers")
    click = PointStamped(header=MAP_HEADER, point=messages.create_point((50, 0, 0)))

    def is_click_captioned():  # repeated, since the subscription may not be matched yet
        client.publish("~/clicked_point", click)
        return bool(arrays)

    wait_until(is_click_captioned, "the caption")
    (caption,) = arrays[-1].markers
    assert "no measured surface" in caption.text
    assert (caption.header.frame_id, caption.pose.position.x) == ("map", 50)
    assert caption.lifetime.sec > 0


def test_click_on_question_sphere_labels_the_question_point(client):
    client.set_parameters(active_class="R&D")
    client.wait_for_message(InteractiveMarkerUpdate, "~/menu/update")
    question_id, point = next(iter(wait_for_questions(client).items()))

    def find_menu(name):
        request = GetInteractiveMarkers.Request()
        response = client.send_request(
            GetInteractiveMarkers, "menu/get_interactive_markers", request
        )
        return next((menu for menu in response.markers if menu.name == name), None)

    menu = wait_until(lambda: find_menu(question_id), "the question's menu")
    center = messages.get_coordinates(menu.pose.position)
    radius_m = menu.controls[0].markers[0].scale.x / 2
    assert np.linalg.norm(center - point) > 2 * radius_m
    position = messages.create_point(center + (0, 0, radius_m))
    client.publish("~/clicked_point", PointStamped(header=MAP_HEADER, point=position))
    assert wait_for_labels(client, bool) == {question_id: "R&D"}
    wait_until(
        lambda: "R&&D" in [entry.title for entry in find_menu("active class").menu_entries],
        "the escaped menu entry",
    )


def test_example_node_answers_a_question(client):
    position = next(iter(wait_for_questions(client).values()))
    with Process(build_node_command("answering_node", floor_height=float(position[2]))) as process:
        wait_for_labels(client, lambda labels: "floor" in labels.values())
    assert process.child.returncode == 0


def test_clicks_and_live_view_follow_loop_closure(client, room_dataset, class_points):
    offset = np.array([0.4, 0.3, 0.0])
    floor_point = class_points["floor"]
    client.add_label(floor_point, "floor")
    client.set_parameters(active_class="floor")
    # Connect first, since RViz clicks are rejected only for a short time after the correction.
    client.get_connected_publisher(PointStamped, "~/clicked_point")
    client.get_connected_publisher(Detection2DArray, "labels/pixels")
    rejections = client.get_inbox(DiagnosticStatus, "~/labels/rejected", keep=256)

    def translate_map(translation):
        def has_moved(labels):
            return np.allclose(get_position(labels.detections[0]), floor_point + translation)

        path = create_path_message(translate_dataset(room_dataset, translation))
        client.publish("corrected_path", path)
        client.wait_for_message(Detection3DArray, "~/labels", has_moved)

    def is_click_rejected():
        return any("loop closure" in rejection.message for rejection in list(rejections))

    try:
        translate_map(offset)
        client.publish("~/clicked_point", PointStamped(point=messages.create_point(floor_point)))
        wait_until(is_click_rejected, "the rejection of the RViz click")

        send_pixel_click(client, "corrected", get_frame_stamp(room_dataset, CLICK_FRAME_INDEX))
        label = client.wait_for_message(Detection3DArray, "~/labels").detections[1]
        expected_position = get_clicked_point(room_dataset) + offset
        assert np.linalg.norm(get_position(label) - expected_position) < 0.04

        client.wait_for_diagnostics(lambda report: report["state"] == "paused")
        depth = get_pixels(client.wait_for_message(Image, "~/semantic/depth")).squeeze()[::2, ::2]
        expected_depth = room_dataset.read_images(len(room_dataset) - 1).depth
        assert np.nanmedian(np.abs(depth - expected_depth)) < 0.02
    finally:
        translate_map(np.zeros(3))
        client.wait_for_diagnostics(lambda report: report["state"] == "paused")
