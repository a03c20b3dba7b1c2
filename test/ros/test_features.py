"""Names, search, suggestions and classes files, by topic and in the console, with real models."""

import re
from pathlib import Path

import numpy as np
import pytest
from console_operator import BROWSER_TIMEOUT_MS, Operator, launch_chromium
from node_harness import (
    get_position,
    publish_edit,
    publish_frames,
    query_class_name,
    start_mapper,
    wait_for_labels,
)
from playwright.sync_api import sync_playwright
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import InteractiveMarkerFeedback, InteractiveMarkerUpdate
from visualization_msgs.srv import GetInteractiveMarkers

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.datasets.room import create_room_dataset
from sem_nerf_ros.ros.tools.client import Client
from sem_nerf_ros.ros.tools.process import Process, build_node_command, wait_until

NAMESPACE = "/features"
FRAMES = (
    create_room_dataset(16, 224)
    .select_streams("depth", "color")
    .select_frames(np.array([0, 1, 15]))
)


def is_ready(report):
    return report["feature state"] == "ready" and report["encoded keyframes"] != "0"


@pytest.fixture(scope="module")
def client(real_features, tmp_path_factory):
    map_path = tmp_path_factory.mktemp("features") / "room.map"
    with (
        start_mapper(NAMESPACE, map_path=map_path, serve_console=True) as process,
        Client(NAMESPACE) as client,
    ):
        process.wait_for_output("Ready")
        yield client


def test_class_from_description_is_shown_found_suggested_and_saved(client, room, class_points):
    publish_frames(client, FRAMES)
    assert client.wait_for_diagnostics(is_ready)["waiting keyframes"] == "0"

    matches = client.search_text("a potted plant")
    assert room.find_class_name(get_position(matches[0])) == "plant"
    with pytest.raises(InputError, match="the search text is empty"):
        client.search_text(" ")

    client.wait_for_message(InteractiveMarkerUpdate, "~/menu/update")
    request = GetInteractiveMarkers.Request()
    response = client.send_request(GetInteractiveMarkers, "menu/get_interactive_markers", request)
    menu = response.markers[0]
    suggestion = menu.menu_entries[0]
    assert not suggestion.title.startswith("(") and not client.get_class_names()
    selection = InteractiveMarkerFeedback(
        marker_name=menu.name,
        menu_entry_id=suggestion.id,
        event_type=InteractiveMarkerFeedback.MENU_SELECT,
    )
    client.publish("~/menu/feedback", selection)
    assert wait_for_labels(client, bool) == {menu.name: suggestion.title}
    client.call_trigger("undo_label")

    publish_edit(client, op="add_class", name="K-4", description="a sofa")
    wait_until(lambda: query_class_name(client, class_points["sofa"]) == "K-4", "the class")

    path = Path(client.call_trigger("save_classes").removeprefix("Wrote "))
    with pytest.raises(InputError, match="classes_file is unchanged.*missing"):
        client.set_parameters(classes_file=str(path.with_stem("missing")))
    client.set_parameters(classes_file=str(path))
    client.call_trigger("reset")
    report = client.wait_for_diagnostics(lambda report: report["keyframes"] == "0")
    assert report["classes"] == "2"
    assert "K-4" in client.get_class_names().values()


def test_console_counts_keyframes_and_offers_search_suggestions_and_names(
    client, room, class_points
):
    client.set_parameters(classes_file="")
    client.call_trigger("reset")
    with (
        Process(build_node_command("console_node", NAMESPACE, port=0)) as console,
        sync_playwright() as playwright,
    ):
        page = launch_chromium(playwright).new_page()
        page.set_default_timeout(BROWSER_TIMEOUT_MS)
        page.goto(console.wait_for_output(r"http://\S+")[0])
        operator = Operator(page)
        page.locator("#views").get_by_text("Live").click()  # no question precedes the features
        operator.wait_for_store("mapState !== null")
        publish_frames(client, FRAMES)
        operator.expect_text("chips", re.compile("[1-3] keyframes? waiting for features"))
        client.wait_for_diagnostics(is_ready)
        operator.expect_text("chips", "Features ready")

        operator.get_button("Search").click()
        page.get_by_label("What to look for").fill("a potted plant")
        page.keyboard.press("Enter")
        page.locator("#matches").get_by_role("button", name="Label").first.click()
        assert list(wait_for_labels(client, bool).values()) == ["a potted plant"]
        (label,) = client.wait_for_message(Detection3DArray, "~/labels").detections
        assert room.find_class_name(get_position(label)) == "plant"

        operator.open_view("Answer")
        suggestion = page.locator("#candidates .suggested").first
        suggested_name = suggestion.get_attribute("value")
        suggestion.click()
        wait_for_labels(client, lambda labels: suggested_name in labels.values())
        for label_count in (1, 0):
            page.keyboard.press("Control+z")
            wait_for_labels(client, lambda labels, count=label_count: len(labels) == count)

        operator.get_button("Classes").click()
        operator.add_class("a sofa")
        wait_until(lambda: query_class_name(client, class_points["sofa"]) == "a sofa", "the class")
