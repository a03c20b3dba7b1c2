"""The floor plan, saving, and the transfer of files."""

import numpy as np
import pytest
from node_harness import publish_edit
from playwright.sync_api import expect
from storage_faults import limit_file_size

SPEED_LIMIT_RGBA = "176,128,48,255"


def download_file(operator, button_name):
    with operator.page.expect_download() as download:
        operator.get_button(button_name).click()
    return download.value.path().read_bytes()


def test_floor_plan_shows_zones_objects_and_the_robot_and_names_rooms(robot, open_console):
    for label_id in robot.get_labels():  # those of other tests could cover a part of the table
        publish_edit(robot.client, op="remove_label", label=label_id)
    for true_name, name in (("floor", "floor"), ("wall", "wall"), ("table", "slow down")):
        points = robot.sample_class_points(true_name, 60).tolist()
        publish_edit(robot.client, op="label", id=f"plan {name}", name=name, points=points)
    robot.wait_for_labels("slow down", 1)
    operator = open_console()
    operator.open_class_dialog("slow down").get_by_label("Speed limit").fill("0.2")
    operator.get_button("Apply").click()
    operator.expect_text("classes", "0.2 m/s")
    operator.open_view("Plan")
    classes = operator.read_store("mapState.classes")
    class_id = next(entry["id"] for entry in classes if entry["name"] == "slow down")
    # A cached plan is shown until the new one is computed.
    operator.wait_for_store(f"frame.objects.some(({{ classId }}) => classId === {class_id})")
    plan = operator.read_store("frame")
    outlines = [entry["outline"] for entry in plan["objects"] if entry["classId"] == class_id]
    outline = max(outlines, key=lambda corners: np.ptp(corners, axis=0).prod())
    center = np.mean(outline, axis=0)
    distance_m = np.linalg.norm(center - plan["robot"][0]) * plan["resolution"]
    offset = robot.locate_class("table")[1] - robot.frames.poses[-1][:3, 3]
    assert distance_m == pytest.approx(np.linalg.norm(offset[:2]), abs=0.4)
    column, row = center.round().astype(int)
    cell = operator.read_store(
        f"frame.photo.getContext('2d').getImageData({column}, {row}, 1, 1).data.join()"
    )
    assert cell == SPEED_LIMIT_RGBA

    size = np.array([plan["width"], plan["height"]])
    position = (np.array(plan["rooms"][0]["center"]) + 0.5) / size
    operator.page.mouse.click(*operator.to_window_point(position, size[0] / size[1]))
    operator.page.get_by_label("Room name").fill("lounge")
    operator.page.keyboard.press("Enter")
    operator.wait_for_store("frame.rooms[0].name === 'lounge'")


def test_full_disk_is_reported_and_files_can_be_transferred(robot, open_console):
    operator = open_console()
    page = operator.page
    operator.open_view("Live")
    operator.add_class("disk full")
    with limit_file_size(1, robot.mapper.child.pid):
        operator.click_image(robot.locate_class("table")[0])
        operator.expect_pending_edits("not stored")
        operator.get_button("Undo").click()
        operator.expect_all_stored()
        operator.get_button("Redo").click()
        operator.expect_pending_edits("not stored")
        operator.get_button("Save").click()
        expect(page.locator("#problems")).to_contain_text("Cannot save")
    operator.get_button("Try again").click()
    robot.wait_for_labels("disk full", 1)

    operator.get_button("Save").click()
    expect(page.locator("#toasts")).to_contain_text(f"Wrote {robot.map_path}")
    expect(page.locator("#saved")).to_contain_text("s ago")
    expect(page.locator("#problems")).not_to_contain_text("Cannot save")

    operator.get_button("Files").click()
    operator.get_button("Export").click()
    operator.expect_text("exports", ".classes.json")
    cloud_path = next(robot.map_path.parent.glob("*.ply"))
    assert download_file(operator, f"Download {cloud_path.name}") == cloud_path.read_bytes()

    classes_file = download_file(operator, "Save classes").replace(b"disk full", b"from a file")
    content = classes_file + b" " * 200_000  # several chunks
    file = {"name": "classes.json", "mimeType": "application/json", "buffer": content}
    page.locator("#classes-file").set_input_files(file)
    operator.expect_text("toasts", "classes from classes.json")
    operator.wait_for_store("mapState.classes.some(({ name }) => name === 'from a file')")
    page.get_by_text("What arrives").click()
    expect(page.locator("#diagnostics")).to_contain_text("depth/image")
