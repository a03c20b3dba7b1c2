"""The page in Chromium, as a robot serves it: to another host, and from the launch file."""

import re
import shutil

import pytest

pytest.importorskip("rclpy", reason="the console needs ROS 2")

from console_operator import BROWSER_TIMEOUT_MS, Operator, launch_chromium
from network_hosts import open_network
from playwright.sync_api import expect, sync_playwright

from sem_nerf_ros.ros.tools.process import Process, build_node_command


def open_page(browser, address):
    page = browser.new_page()
    page.set_default_timeout(BROWSER_TIMEOUT_MS)
    page.goto(address)
    return Operator(page)


def test_another_host_needs_the_generated_token(tmp_path):
    with open_network("robot", "tablet") as network, sync_playwright() as playwright:
        command = build_node_command("console_node", host="0.0.0.0", port=0)
        console = network.start_process("robot", command)
        address = console.wait_for_output(r"http://10\.\S+#token=\S+")[0]
        script_path = tmp_path / "chromium"
        script_path.write_text(
            f'#!/bin/sh\nexec ip netns exec {network.get_namespace("tablet")} chromium "$@"\n'
        )
        script_path.chmod(0o700)
        operator = open_page(launch_chromium(playwright, script_path), address.split("#")[0])
        expect(operator.page.get_by_label("Token")).to_be_visible()

        operator.page.goto(address)
        operator.expect_text("placeholder", re.compile("Waiting for /semantic_mapper.*ros2 launch"))
        assert "token" not in operator.page.url
        operator.page.reload()
        operator.expect_text("delivery", "Waiting for /semantic_mapper")
        expect(operator.page.get_by_label("Token")).to_be_hidden()


@pytest.mark.skipif(not shutil.which("ros2"), reason="there is no ros2 command")
def test_console_of_the_launch_file_reaches_its_mapper():
    command = ["ros2", "launch", "sem_nerf_ros", "mapping.launch.py"]
    arguments = ["namespace:=launched_console", "console_port:=0"]
    with Process([*command, *arguments]) as launch, sync_playwright() as playwright:
        address = launch.wait_for_output(r"Console at (http://\S+)")[1]
        launch.wait_for_output("Ready")
        operator = open_page(launch_chromium(playwright), address)
        operator.expect_text("placeholder", re.compile("No camera frames.*sem-nerf check"))
        operator.add_class("launched")
        operator.expect_all_stored()
