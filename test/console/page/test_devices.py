"""Tablets, small windows and Firefox."""

import shutil

import numpy as np
import pytest
from console_robot import TOKEN
from firefox import Firefox
from playwright.sync_api import expect

PORTRAIT_TABLET = {"width": 820, "height": 1180}
LANDSCAPE_TABLET = {"width": 1180, "height": 820}
SMALL_WINDOW_SIZES = [(900, 600), (800, 540), (844, 390), (390, 844), (320, 640)]


def test_tablet_supports_token_entry_taps_and_pinch_zoom(robot, open_console):
    operator = open_console(
        PORTRAIT_TABLET, robot.address.split("#")[0], has_touch=True, is_mobile=True
    )
    page = operator.page
    expect(page.locator("#token-error")).to_be_hidden()
    page.get_by_label("Token").fill("wrong")
    operator.get_button("Connect").tap()
    expect(page.locator("#token-error")).to_be_visible()
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    operator.add_class("touched")
    question = operator.wait_for_question()
    for viewport in (LANDSCAPE_TABLET, PORTRAIT_TABLET):
        page.set_viewport_size(viewport)
        for element_id in ("viewport-canvas", "skip", "undo", "save"):
            expect(page.locator(f"#{element_id}")).to_be_in_viewport(ratio=0.99)
            assert page.locator(f"#{element_id}").bounding_box()["height"] >= 44
    page.locator('#classes [value="touched"]').tap()
    assert robot.wait_for_labels("touched", 1)[0] == pytest.approx(question["point"], abs=0.02)

    operator.open_view("Live")
    operator.add_class("pinched")
    image_position, point = robot.locate_class("sofa")
    x, y = operator.to_window_point(image_position)
    devtools = page.context.new_cdp_session(page)
    for event_type, radius in (("touchStart", 40), ("touchMove", 60), ("touchMove", 90)):
        fingers = [{"x": x - radius, "y": y, "id": 0}, {"x": x + radius, "y": y, "id": 2}]
        devtools.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": fingers})
    devtools.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    tap_offset_px = 30
    page.touchscreen.tap(x + tap_offset_px, y)
    offset_m = np.linalg.norm(robot.wait_for_labels("pinched", 1)[0] - point)
    camera = robot.frames.camera
    unzoomed_focal_length_px = operator.canvas.bounding_box()["width"] * camera.fx / camera.width
    distance_m = np.linalg.norm(point - robot.frames.poses[-1][:3, 3])
    unzoomed_offset_m = tap_offset_px * distance_m / unzoomed_focal_length_px
    assert offset_m < 0.7 * unzoomed_offset_m


def test_small_windows_show_the_picture_and_every_control(open_console):
    operator = open_console()
    page = operator.page
    long_name = "a very long name " * 7 + "end"
    operator.add_class(long_name)
    operator.wait_for_question()
    for view in ("Answer", "3D map"):
        operator.open_view(view)
        operator.add_class(long_name)
        page.keyboard.press("Tab")
        for width, height in SMALL_WINDOW_SIZES:
            page.set_viewport_size({"width": width, "height": height})
            assert operator.canvas.bounding_box()["height"] >= 200
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            for element_id in ("skip" if view == "Answer" else "deselect", "fit", "save"):
                page.locator(f"#{element_id}").click(trial=True)  # it fails if covered


def test_firefox_answers_labels_and_undoes(robot, tmp_path):
    executable_path = shutil.which("firefox-esr")
    if not executable_path:
        pytest.skip("firefox-esr is not on the PATH")
    with Firefox() as firefox:
        firefox.start_session(executable_path, tmp_path)
        firefox.open_page(robot.address)
        question = firefox.wait_for_value("store.frame && !skip.disabled && store.question")
        firefox.type_text("nfirefox answer\n")
        assert robot.wait_for_labels("firefox answer", 1)[0] == pytest.approx(question["point"])

        firefox.click_element('#views [value="live"]')
        firefox.wait_for_value("store.frame?.capture")
        firefox.type_text("nfirefox tap\n")
        firefox.click_element("#viewport-canvas")
        assert robot.wait_for_labels("firefox tap", 1)[0] == pytest.approx(
            robot.locate_image_center(-1), abs=0.05
        )
        for key, expression in (("m", "cloud.count"), ("p", "rooms?.length")):
            firefox.type_text(key)
            firefox.wait_for_value(f"store.frame?.{expression}")
        firefox.type_text("z")
        robot.wait_for_labels("firefox tap", 0)
        assert not firefox.script_errors
