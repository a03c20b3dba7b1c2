"""A page object for the console, which acts as an operator would."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from sem_nerf_ros.ros.tools.process import wait_until

BROWSER_TIMEOUT_MS = 90_000
DOUBLE_CLICK_INTERVAL_MS = 500
IMAGE_ASPECT_RATIO = 4 / 3
READ_PIXEL_SCRIPT = """(canvas, [x, y]) => {
  const { left, top } = canvas.getBoundingClientRect();
  return [...canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data];
}"""

expect.set_options(timeout=BROWSER_TIMEOUT_MS)


class Operator:
    def __init__(self, page):
        self.page = page
        self.canvas = page.locator("#viewport-canvas")

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def open_view(self, view):
        self.page.locator("#views").get_by_text(view).click()
        self.wait_for_store("frame !== null")
        expect(self.page.locator("#placeholder")).to_be_hidden()

    def add_class(self, name):
        self.page.get_by_label("New class", exact=True).fill(name)
        self.page.keyboard.press("Enter")
        expect(self.get_button(f"Edit {name}")).to_be_visible()

    def open_class_dialog(self, name):
        self.get_button(f"Edit {name}").click()
        return self.page.locator("#class-dialog")

    def to_window_point(self, image_position, aspect_ratio=IMAGE_ASPECT_RATIO):
        """Convert fractions of an unzoomed image's width and height to window coordinates."""
        box = self.canvas.bounding_box()
        image_width = min(box["width"], box["height"] * aspect_ratio)
        image_height = image_width / aspect_ratio
        x = box["x"] + box["width"] / 2 + (image_position[0] - 0.5) * image_width
        y = box["y"] + box["height"] / 2 + (image_position[1] - 0.5) * image_height
        return x, y

    def click_image(self, image_position):
        self.page.mouse.click(*self.to_window_point(image_position))

    def project_point(self, point):
        """Return the window coordinates of a world point in the 3D map."""
        box = self.canvas.bounding_box()
        u, v, _ = self.read_store(f"frame.project({point.tolist()})")
        scale = box["width"] / self.read_store("frame.width")
        return np.array([box["x"] + scale * u, box["y"] + scale * v])

    def drag_mouse(self, start, offset):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(start[0] + offset[0], start[1] + offset[1], steps=4)
        self.page.mouse.up()

    def read_color(self, window_point):
        return np.array(self.canvas.evaluate(READ_PIXEL_SCRIPT, list(window_point))[:3])

    def wait_for_question(self):
        """Return the displayed question, once it can be answered."""
        expect(self.page.locator("#skip")).to_be_enabled()
        return self.read_store("question")

    def read_store(self, expression):
        """Evaluate the JavaScript `store.<expression>`."""
        return self.page.evaluate(f"import('./store.js').then(({{ store }}) => store.{expression})")

    def submit_answer(self, name):
        """Type an answer, and return the question that it went to."""
        question = self.wait_for_question()
        self.page.get_by_label("Another class").fill(name)
        self.page.keyboard.press("Enter")
        return question

    def block_requests(self, *kinds):
        """Cut the link for these kinds of request, until `page.unroute_all`."""

        def handle_route(route):
            if route.request.post_data_json["ask"] in kinds:
                route.abort()
            else:
                route.fallback()

        self.page.route("**/api/ask", handle_route)

    def wait_for_store(self, expression):
        wait_until(lambda: self.read_store(expression), expression, BROWSER_TIMEOUT_MS / 1000)

    def wait_for_single_click(self):
        """Wait until a click at the same position is no longer half of a double click."""
        self.page.wait_for_timeout(DOUBLE_CLICK_INTERVAL_MS)

    def expect_text(self, element_id, text):
        expect(self.page.locator(f"#{element_id}")).to_contain_text(text)

    def expect_pending_edits(self, *statuses):
        rows = self.page.locator("#pending-list li")
        expect(rows).to_contain_text(list(statuses))
        expect(rows).to_have_count(len(statuses))

    def expect_all_stored(self):
        expect(self.page.locator("#delivery")).to_have_text("All stored")


def launch_chromium(playwright, executable_path=None):
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on the PATH")
    executable_path = executable_path or shutil.which("chromium")
    return playwright.chromium.launch(executable_path=executable_path, args=["--disable-gpu"])
