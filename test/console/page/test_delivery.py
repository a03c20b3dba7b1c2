"""Edits that meet another operator's, a lost connection or a loop closure."""

import json
import re

import numpy as np
import pytest
from console_operator import Operator
from console_robot import WAIT_TIMEOUT_S
from node_harness import create_path_message, publish_edit, translate_dataset
from playwright.sync_api import expect

from sem_nerf_ros.ros.tools.process import wait_until


def is_edit_request(route):
    return route.request.post_data_json["ask"] == "edit"


def test_two_operators_get_different_questions_and_undo_only_their_own(robot, open_console):
    operators = {"by one": open_console(), "by the other": open_console()}
    assert len({operator.wait_for_question()["id"] for operator in operators.values()}) == 2
    for name, operator in operators.items():
        operator.submit_answer(name)
        robot.wait_for_labels(name, 1)
    expect(operators["by one"].get_button("Edit by the other")).to_be_visible()
    operators["by one"].get_button("Undo").click()
    robot.wait_for_labels("by one", 0)
    robot.wait_for_labels("by the other", 1)
    expect(operators["by one"].get_button("Undo")).to_be_disabled()

    operator = operators["by the other"]
    question = operator.wait_for_question()
    name_box = operator.page.get_by_label("Another class")
    name_box.fill("second op")
    robot.client.answer_question(question["id"], "first opinion")
    operator.expect_text("prompt", "Answered meanwhile: “first opinion”")
    name_box.press_sequentially("inion\n")
    operator.expect_pending_edits("another operator has answered 'first opinion'")
    operator.get_button("Use mine").click()
    assert robot.wait_for_labels("second opinion", 1)[0] == pytest.approx(question["point"])
    robot.wait_for_labels("first opinion", 0)


def test_labels_survive_disconnection_and_reload_without_duplicates(robot, open_console):
    operator = open_console()
    page = operator.page
    operator.open_view("Live")
    operator.add_class("offline")

    def drop_reply(route):
        if is_edit_request(route):
            route.fetch()
        route.abort()

    page.route("**/api/ask", drop_reply)
    for name in ("floor", "wall"):
        operator.click_image(robot.locate_class(name)[0])

    def has_label_arrived():
        page.wait_for_timeout(20)  # Playwright runs route handlers only during its own calls
        return bool(robot.get_label_points("offline"))

    wait_until(has_label_arrived, "the first label", WAIT_TIMEOUT_S)
    operator.click_image(robot.locate_class("sofa")[0])
    page.reload()
    operator.expect_pending_edits("sending", "sending", "sending")
    expect(page.locator("#delivery")).to_have_text("No connection · 3 edits waiting")
    second_tab = Operator(page.context.new_page())
    second_tab.page.route("**/api/ask", lambda route: route.abort())
    second_tab.page.goto(robot.address)
    second_tab.expect_pending_edits("sending", "sending", "sending")
    operator.get_button("Undo").click()
    second_tab.expect_pending_edits("undoing", "sending", "sending")
    publish_edit(robot.client, op="rename_class", name="offline", to="renamed offline")
    robot.wait_for_labels("renamed offline", 1)

    page.unroute_all(behavior="wait")
    operator.expect_all_stored()
    second_tab.expect_text("delivery", re.compile("^No connection$"))
    second_tab.page.close()
    robot.wait_for_labels("renamed offline", 2)
    expect(operator.get_button("Edit offline")).to_have_count(0)


def test_labels_from_before_a_loop_closure_follow_the_surface(robot, open_console):
    operator = open_console()
    offset = np.array([0.4, 0.3, 0.0])
    page = operator.page
    position, point = robot.locate_class("floor")
    operator.open_view("Live")
    operator.add_class("before closure")
    marker_id = robot.client.add_label(point, "closure marker")

    def correct_map(translation):
        path = create_path_message(translate_dataset(robot.frames, translation))
        robot.client.publish("corrected_path", path)
        wait_until(
            lambda: np.allclose(robot.get_labels()[marker_id][1], point + translation),
            "the loop closure",
        )

    operator.block_requests("edit")
    operator.open_view("3D map")
    page.mouse.click(*operator.project_point(point))
    operator.open_view("Live")
    operator.click_image(position)
    operator.get_button("Hold still").click()
    operator.wait_for_store("editEntries.length === 2")
    try:
        correct_map(offset)
        page.unroute_all(behavior="wait")
        expect(page.locator("#placeholder")).to_be_hidden()
        operator.click_image(position)
        operator.expect_all_stored()
        assert np.abs(robot.wait_for_labels("before closure", 3) - (point + offset)).max() < 0.06
        expected_x = robot.frames.poses[-1][0, 3] + offset[0]
        wait_until(
            lambda: operator.read_store("frame?.pose[0][3]") == pytest.approx(expected_x),
            "the frozen view's pose",
            WAIT_TIMEOUT_S,
        )
    finally:
        correct_map(np.zeros(3))
        robot.client.wait_for_diagnostics(lambda report: report["state"] == "paused")


def test_unsent_labels_without_anchors_are_delivered(robot, open_console):
    """An earlier version of the page may have left such entries in the browser's storage."""
    operator = open_console()
    position, point = robot.locate_class("floor")
    operator.open_view("Live")
    camera = operator.read_store("frame.camera")
    pixel = (np.array(position) * (camera["width"], camera["height"]) - 0.5).tolist()
    geometries = {
        "old-3d": {"points": [point.tolist()]},
        "old-live": {"camera": camera, "pose": robot.frames.poses[-1].tolist(), "pixels": [pixel]},
    }
    for index, (edit_id, geometry) in enumerate(geometries.items()):
        edit = {
            "map": operator.read_store("mapState.map"),
            "op": "label",
            "name": "old tab",
            "id": edit_id,
            **geometry,
        }
        entry = json.dumps({"edit": edit, "made": index, "status": "unsent"})
        operator.page.evaluate(
            "([key, entry]) => localStorage.setItem(key, entry)", [f"edit:{edit_id}", entry]
        )
    operator.page.reload()
    operator.expect_all_stored()
    assert np.abs(robot.wait_for_labels("old tab", 2) - point).max() < 0.04
