"""Restarts of a node without map_path: what is resumed, and what is kept."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from nav_msgs.msg import OccupancyGrid
from node_harness import (
    get_string_list_parameter,
    publish_edit,
    publish_frames,
    wait_for_labels,
    wait_for_status,
)
from sensor_msgs.msg import CameraInfo

from sem_nerf_ros import Mapper
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.datasets.boxes import create_boxes_dataset
from sem_nerf_ros.navigation.grid import OCCUPIED
from sem_nerf_ros.ros.tools.client import get_frame_stamp
from sem_nerf_ros.sensors.messages import to_nanoseconds


def test_restarts_keep_labels_zones_and_surface(
    start_node, room_dataset, class_points, tmp_path, monkeypatch
):
    monkeypatch.setenv("ROS_HOME", str(tmp_path))
    dataset = room_dataset.select_frames(np.arange(0, 20, 2))

    # The first run labels a zone and renames its class.
    process, client = start_node()
    publish_frames(client, dataset)
    client.set_paused()
    client.set_parameters(keepout_classes=["mat"])
    wait_for_status(client, "map", DiagnosticStatus.ERROR, "'mat' has not been taught")
    with pytest.raises(InputError, match="keepout_classes is unchanged"):
        client.set_parameters(keepout_classes=["x" * 500])
    expected_labels = {
        client.add_label(class_points["floor"], "floor"): "floor",
        client.add_label(class_points["mat"], "mat"): "rug",
    }
    publish_edit(client, op="rename_class", name="mat", to="rug")
    wait_for_labels(client, lambda labels: labels == expected_labels)
    map_path = Path(client.receive_diagnostics()["path"])
    assert process.stop() == 0
    original_bytes = map_path.read_bytes()
    original = Mapper.load(map_path)

    # The second run resumes them despite a damaged journal.
    with open(f"{map_path}.journal", "ab") as journal:
        journal.write(b"damaged line\n" * 2)
    process, client = start_node()
    wait_for_status(client, "map", DiagnosticStatus.WARN, "journal")
    wait_for_status(client, "storage", DiagnosticStatus.WARN, "damaged journal is kept")
    process.wait_for_output(r"\[WARN\].*journal")
    assert wait_for_labels(client) == expected_labels
    assert get_string_list_parameter(client, "keepout_classes") == ["rug"]
    assert OCCUPIED in client.wait_for_message(OccupancyGrid, "~/keepout").data

    # It rejects frames of another place, whose poses lie inside the map.
    views = client.get_inbox(CameraInfo, "~/semantic/camera_info", keep=100)
    boxes = create_boxes_dataset(10, dataset.camera.width).select_streams("depth", "color")
    foreign = replace(boxes, stamps=boxes.stamps + 1000)
    client.publish_dataset(foreign, rate=10)
    status = wait_for_status(client, "map", DiagnosticStatus.ERROR, "new_map")
    report = client.wait_for_diagnostics(
        lambda report: report["queued"] == "0" and report["state"] != "rebuilding"
    )
    assert int(report["contradicting frames"]) > 0
    assert report["backup"] in status.message
    view_stamps = [to_nanoseconds(view.header.stamp) for view in views]
    assert get_frame_stamp(foreign, len(foreign) - 1) not in view_stamps
    process.wait_for_output(r"\[ERROR\].*new_map")
    assert process.stop() == 0
    resumed = Mapper.load(map_path)
    assert resumed.keyframes.keys() == original.keyframes.keys()
    assert resumed.labels.keys() == expected_labels.keys()
    assert len(resumed.cloud().points) == pytest.approx(len(original.cloud().points), rel=0.02)
    assert Path(report["backup"]).read_bytes() == original_bytes

    # new_map and ~/reset each start another map, and keep the previous one.
    process, client = start_node(new_map=True)
    assert not wait_for_labels(client)
    assert client.receive_diagnostics()["keyframes"] == "0"
    output = process.log + client.receive_diagnostics()["storage"]
    (first_archive_path,) = set(re.findall(r"/\S+\.map\b", output)) - {str(map_path)}
    assert Mapper.load(first_archive_path).labels.keys() == expected_labels.keys()
    publish_frames(client, dataset.select_frames(np.arange(2)))
    second_archive_path = client.call_trigger("reset").rpartition(" ")[2]
    assert second_archive_path != first_archive_path
    assert Mapper.load(second_archive_path).keyframes
    assert "Traceback" not in process.log
