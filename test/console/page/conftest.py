"""The nodes and the browser that the page's tests share."""

import pytest

pytest.importorskip("rclpy", reason="the console needs ROS 2")

from console_operator import BROWSER_TIMEOUT_MS, Operator, launch_chromium
from console_robot import Robot
from playwright.sync_api import sync_playwright

DESKTOP = {"width": 1280, "height": 800}


@pytest.fixture(scope="package")
def robot(tmp_path_factory):
    with Robot() as robot:
        robot.start_nodes(tmp_path_factory.mktemp("console"))
        yield robot
        assert "Traceback" not in robot.mapper.log


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def open_console(browser, robot, tmp_path):
    """Return a function that opens the console in a new browser context.

    A screenshot of each page is saved in `tmp_path`. A script error or a request to another
    server fails the test.
    """
    pages = []
    errors = []
    base_url = robot.address.split("#")[0]

    def record_external_request(request):
        if not request.url.startswith(base_url):
            errors.append(request.url)

    def open_page(viewport=DESKTOP, address=robot.address, **options):
        page = browser.new_context(viewport=viewport, **options).new_page()
        page.set_default_timeout(BROWSER_TIMEOUT_MS)
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("request", record_external_request)
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(address)
        pages.append(page)
        return Operator(page)

    yield open_page
    for index, page in enumerate(pages):
        page.screenshot(path=tmp_path / f"{index}.png")
        page.context.close()
    assert not errors
