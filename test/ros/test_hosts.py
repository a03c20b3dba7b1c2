"""The camera, the mapper and the console on three hosts, with a network outage.

SEM_NERF_OUTAGE sets the outage's duration in seconds. After 20 s, Fast DDS drops a host and has
to discover it again.
"""

import os
import time

import httpx
import pytest
from network_hosts import open_network
from node_harness import build_mapper_command

from sem_nerf_ros.console.protocol import parse_header
from sem_nerf_ros.datasets.recording import write_bag
from sem_nerf_ros.ros.tools.process import build_node_command, find_executable, wait_until

OUTAGE_S = float(os.environ.get("SEM_NERF_OUTAGE", 0))
HTTP_TIMEOUT_S = 60
REQUEST_INTERVAL_S = 0.1


@pytest.fixture
def network():
    with open_network("camera", "mapper", "console") as network:
        yield network


def test_frames_and_labels_resume_after_outage(network, room_dataset, class_points, tmp_path):
    map_path = tmp_path / "room.map"
    mapper_command = build_mapper_command(map_path=map_path, serve_console=True)
    mapper = network.start_process("mapper", mapper_command)
    console = network.start_process("console", build_node_command("console_node", port=0))
    write_bag(room_dataset, tmp_path / "bag", rate=20)
    player_command = [find_executable("sem-nerf"), "play", tmp_path / "bag", "--loop"]
    network.start_process("camera", player_command)
    console_host = network.create_executor("console")
    console_url = console.wait_for_output(r"http://\S+")[0]
    http = network.enter_context(httpx.Client(base_url=console_url, trust_env=False))

    def post_json(path, body=None, timeout_s=HTTP_TIMEOUT_S):
        time.sleep(REQUEST_INTERVAL_S)
        return console_host.submit(http.post, path, json=body, timeout=timeout_s).result()

    def send_request(body, timeout_s=HTTP_TIMEOUT_S):
        response = post_json("api/ask", body, timeout_s)
        return parse_header(response.content) if response.is_success else {}

    def send_label(name, timeout_s=HTTP_TIMEOUT_S):
        edit = {"op": "label", "id": name, "name": name, "points": [class_points[name].tolist()]}
        return send_request({"ask": "edit", "edit": edit}, timeout_s).get("label")

    def get_frame_count():
        statuses = post_json("api/diagnostics").json()
        values = dict(pair for status in statuses for pair in status["values"])
        return int(values.get("frames", 0))

    mapper.wait_for_output("Ready")
    wait_until(lambda: get_frame_count() >= len(room_dataset), "all frames")
    wait_until(lambda: send_label("sofa"), "the first label")

    network.set_link_state("mapper", "down")
    with pytest.raises(httpx.TimeoutException):
        send_label("wall", timeout_s=1)
    mapper.wait_for_output("nothing on depth/image for")
    outage_frame_count = get_frame_count()
    time.sleep(OUTAGE_S)
    network.set_link_state("mapper", "up")

    wait_until(lambda: send_label("wall"), "the label that was sent during the outage")
    wait_until(lambda: get_frame_count() > outage_frame_count + len(room_dataset), "new frames")
    state = wait_until(lambda: send_request({"ask": "state"}), "the state")
    assert list(state["labels"]) == ["sofa", "wall"]
    assert mapper.stop() == 0
    assert "Traceback" not in mapper.log + console.log
