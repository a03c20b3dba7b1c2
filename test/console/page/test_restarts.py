"""The page across restarts of the mapper. These tests run last, since they replace the map."""

import re
import signal
from dataclasses import replace

import cv2
import numpy as np
from console_robot import UNMAPPED_FRAME_INDEX
from node_harness import publish_frames
from playwright.sync_api import expect
from scipy.spatial.distance import cdist

from sem_nerf_ros import Mapper
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.datasets.boxes import create_boxes_dataset
from sem_nerf_ros.ros.tools.process import wait_until


def test_labels_on_surface_that_a_crash_lost_land_once_it_is_mapped_again(robot, open_console):
    operator = open_console()
    operator.open_view("Live")
    operator.expect_text("chips", "Localised")
    operator.add_class("after restart")
    robot.client.call_trigger("save_map")
    robot.publish_unmapped_view()
    pose = robot.room.poses[UNMAPPED_FRAME_INDEX]
    wait_until(lambda: np.allclose(operator.read_store("frame.pose"), pose), "the new view")
    robot.mapper.stop(signal.SIGKILL)
    operator.get_button("Save").click()
    operator.expect_text("toasts", "Save is not confirmed")
    pixels = [(50, 60), (110, 60)]
    camera = robot.room.camera
    for column, row in pixels:
        operator.click_image(((column + 0.5) / camera.width, (row + 0.5) / camera.height))
    operator.expect_pending_edits("sending", "sending")

    robot.start_mapper(assume_same_frame=True)  # the camera sees only unmapped surface
    operator.expect_pending_edits("waiting until", "waiting until")
    robot.publish_unmapped_view()
    operator.expect_all_stored()
    points = camera.unproject(robot.room.read_images(UNMAPPED_FRAME_INDEX).depth)
    expected = transform_points(pose, np.array([points[row, column] for column, row in pixels]))
    assert cdist(robot.wait_for_labels("after restart", 2), expected).min(axis=0).max() < 0.08

    robot.client.call_trigger("reset")
    operator.wait_for_store("activeClass === null")
    expect(operator.get_button("Undo")).to_be_disabled()
    operator.expect_text("placeholder", re.compile("No camera frames|Nothing is mapped"))


def test_read_only_map_reports_localization_and_unregistered_color(robot, open_console):
    room = robot.room.select_streams("depth", "color")
    mapper = Mapper()
    for pose, images in zip(room.poses[:12], room.read_ahead()):
        mapper.add_frame(room.camera, pose, depth=images.depth, color=images.color)
    mapper.add_pixel_label(room.camera, room.poses[0], (80, 60), "listed")
    robot.mapper.stop(signal.SIGKILL)
    robot.map_path = robot.map_path.with_stem("read_only")
    mapper.save(robot.map_path)
    robot.start_mapper(read_only=True)

    operator = open_console()
    page = operator.page
    operator.expect_text("delivery", "Read-only map")
    operator.expect_text("chips", "No camera")
    operator.wait_for_store("frame?.cloud !== undefined")
    operator.get_button("Labels").click()
    expect(page.locator("#label-list li")).to_have_count(1)
    for name in ("Answer", "Undo", "Save", "Draw", "Remove this label"):
        expect(operator.get_button(name)).to_have_count(0)
    operator.click_image((0.5, 0.5))
    assert operator.read_store("editEntries") == []

    foreign = create_boxes_dataset(2, room.camera.width).select_streams("depth", "color")
    robot.client.publish_dataset(replace(foreign, stamps=foreign.stamps + 1000))
    operator.expect_text("chips", "Not localised")
    expect(page.locator("#localization-warning")).to_be_visible()
    page.locator("#views").get_by_text("Live").click()
    operator.expect_text("placeholder", "The robot is not localised")
    operator.expect_text("problems", "Nothing on depth/image, color/image for")
    conflicts = page.locator("#problems li", has_text="show the camera a mapped area")
    expect(conflicts).to_have_text([re.compile("after unsetting read_only")])

    scaling = cv2.getRotationMatrix2D((room.camera.cx, room.camera.cy), 0, 0.88)

    def read_scaled_color(index):
        color = room.read_images(index).color
        return cv2.warpAffine(color, scaling, color.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)

    readers = {**room.readers, "color": read_scaled_color}
    unregistered = replace(room, readers=readers, stamps=room.stamps + 2000)
    publish_frames(robot.client, unregistered.select_frames(np.arange(16)))
    operator.expect_text("chips", "Localised")
    expect(page.locator("#localization-warning")).to_be_hidden()
    operator.get_button("Aim by shape").click()
    expect(page.locator("#map-color")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#color-warning")).to_be_hidden()
