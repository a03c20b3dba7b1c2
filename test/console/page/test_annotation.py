"""Answers, taps and strokes in each view, and the list of labels."""

import numpy as np
import pytest
from console_robot import WAIT_TIMEOUT_S
from playwright.sync_api import expect

from sem_nerf_ros.ros.tools.process import wait_until

MARKER_RADIUS_PX = 17


def test_questions_are_answered_skipped_and_undone(robot, open_console):
    operator = open_console()
    keyboard = operator.page.keyboard
    name_box = operator.page.get_by_label("Another class")
    first = operator.wait_for_question()
    read_alpha = "canvas => canvas.getContext('2d').getImageData(9, 9, 1, 1).data[3]"
    assert operator.page.locator("#close-up").evaluate(read_alpha) == 255
    operator.page.mouse.move(*operator.to_window_point((0.02, 0.02)))
    operator.page.mouse.wheel(0, -2000)
    keyboard.press("n")
    keyboard.type("answered\npizza box")
    assert robot.wait_for_labels("answered", 1)[0] == pytest.approx(first["point"], abs=0.02)
    second = operator.wait_for_question()
    expect(name_box).to_have_value("pizza box")
    ring_x, ring_y = operator.to_window_point(second["place"])
    assert operator.read_color((ring_x + MARKER_RADIUS_PX, ring_y)).min() > 240

    keyboard.press("Escape")
    keyboard.type("00")  # the second comes before the next question can have been read
    assert operator.wait_for_question()["id"] != second["id"]
    expect(name_box).to_have_value("")
    keyboard.press("z")
    operator.expect_text("toasts", "Undid the answer “Can’t tell”")
    assert operator.wait_for_question()["id"] == second["id"]
    keyboard.press("1")
    robot.wait_for_labels("answered", 2)
    assert second["id"] in robot.get_labels()

    keyboard.press("z")
    robot.wait_for_labels("answered", 1)
    keyboard.press("y")
    assert robot.wait_for_labels("answered", 2)[1] == pytest.approx(second["point"], abs=0.02)
    keyboard.type("pizza")  # outside the text box
    expect(operator.get_button("Redo")).to_be_disabled()


def test_click_and_stroke_change_the_overlay_and_can_be_undone(robot, open_console):
    operator = open_console()
    page = operator.page
    image_position, point = robot.locate_class("floor")
    operator.open_view("Live")
    x, y = operator.to_window_point(image_position)
    probe = x - 25, y  # outside the label's marker

    def compute_color_change(reference_color):
        return np.abs(operator.read_color(probe) - reference_color).max()

    original_color = operator.read_color(probe)
    page.mouse.dblclick(x, y)
    page.locator("#name-dialog input").fill("  ")
    page.keyboard.press("Enter")
    page.locator("#name-dialog input").fill("parquet")
    page.keyboard.press("Enter")
    assert robot.wait_for_labels("parquet", 1)[0] == pytest.approx(point, abs=0.04)
    page.mouse.move(*probe)
    expect(page.locator("#hover-info")).to_contain_text("parquet")
    mode_colors = [operator.read_color(probe)]
    assert np.abs(mode_colors[0] - original_color).max() > 10

    for mode in ("Colour", "Uncertainty"):
        operator.get_button(mode).click()
        wait_until(lambda: min(map(compute_color_change, mode_colors)) > 10, mode, WAIT_TIMEOUT_S)
        mode_colors.append(operator.read_color(probe))

    operator.get_button("Shape").click()
    operator.wait_for_store("frame !== null")
    operator.get_button("Hold still").click()
    operator.get_button("Shape").click()
    operator.add_class("plaster")
    wall = operator.to_window_point(robot.locate_class("wall")[0])
    operator.drag_mouse(wall, (40, 0))
    expect(page.locator("#hover-info")).to_contain_text("plaster")
    assert operator.read_store("frame.marks.some((mark) => mark.pixels.length > 2)")

    operator.get_button("Undo").click()
    page.keyboard.press("Control+z")
    for name in ("parquet", "plaster"):
        robot.wait_for_labels(name, 0)
    operator.get_button("Hold still").click()
    operator.get_button("Overlay").click()
    wait_until(lambda: compute_color_change(original_color) < 4, "the old colour", WAIT_TIMEOUT_S)


def test_keyframe_view_and_3d_map_accept_labels(robot, open_console):
    operator = open_console()
    page = operator.page
    operator.open_view("Keyframes")
    page.locator("#thumbnails button").first.click()
    wait_until(
        lambda: operator.read_store("frame?.keyframe === store.mapState.keyframes[0]"),
        "the first keyframe",
        WAIT_TIMEOUT_S,
    )
    page.reload()
    operator.wait_for_store(
        "frame?.keyframe === store.mapState?.keyframes[0] && store.frame !== null"
    )
    operator.add_class("seen earlier")
    page.mouse.dblclick(*operator.to_window_point((0.5, 0.5)))
    operator.expect_all_stored()
    expected_point = robot.locate_image_center(0)
    assert robot.wait_for_labels("seen earlier", 1)[0] == pytest.approx(expected_point, abs=0.05)

    operator.open_view("3D map")
    operator.add_class("from above")
    _, point = robot.locate_class("floor")
    initial_position = operator.project_point(point)

    def has_orbited():
        has_moved = np.abs(operator.project_point(point) - initial_position).max() > 10
        is_full_resolution = operator.read_store("frame.width") > 900
        return has_moved and is_full_resolution

    operator.drag_mouse(operator.to_window_point((0.5, 0.5)), (60, 110))
    wait_until(has_orbited, "the orbit", WAIT_TIMEOUT_S)
    page.mouse.click(*operator.project_point(point))
    assert robot.wait_for_labels("from above", 1)[0] == pytest.approx(point, abs=0.06)
    expect(page.locator("#hover-info")).to_contain_text("from above")

    class_button = page.locator('#classes [value="from above"]')
    class_button.click()
    assert operator.read_store("activeClass") is None
    operator.wait_for_single_click()
    class_button.click()
    operator.expect_text("hint", "from above")
    page.keyboard.press("Escape")
    assert operator.read_store("activeClass") is None


def test_any_label_can_be_shown_changed_removed_and_restored(robot, open_console):
    label_ids = [
        robot.client.add_label(robot.locate_class(name)[1], "listed") for name in ("wall", "floor")
    ]
    operator = open_console()
    page = operator.page
    operator.get_button("Labels").click()
    page.get_by_label("Filter by class").fill("LIST")
    rows = page.locator("#label-list li")
    expect(rows).to_have_count(2)
    rows.first.locator(".select").click()
    operator.wait_for_store(f"frame?.marks.some(({{ id }}) => id === '{label_ids[1]}')")
    assert operator.read_store("marker.labelId") == label_ids[1]

    rows.first.get_by_label("Remove this label").dblclick()
    operator.expect_all_stored()
    robot.wait_for_labels("listed", 1)
    expect(rows).to_have_count(1)
    page.get_by_label("Which labels").select_option("removed")
    operator.wait_for_single_click()
    operator.get_button("Restore this label").click()
    robot.wait_for_labels("listed", 2)

    page.get_by_label("Which labels").select_option("stored")
    expect(rows).to_have_count(2)
    rows.last.get_by_label("Change this label's class").click()
    page.locator("#name-dialog input").fill("corrected")
    page.keyboard.press("Enter")
    robot.wait_for_labels("corrected", 1)
    assert robot.get_labels()[label_ids[0]][0] == "corrected"
    operator.get_button("Undo").click()
    robot.wait_for_labels("listed", 2)
