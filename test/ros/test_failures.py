"""Failures in a running node are reported, and neither the node nor its map is lost."""

import signal
from pathlib import Path

import numpy as np
import pytest
from node_harness import publish_frames, query_class_name, start_patched_mapper
from storage_faults import limit_file_size

from sem_nerf_ros import Mapper
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.ros.tools.client import Client

SCRIPT_PATH = Path(__file__).with_name("failing_node.py")


def test_node_survives_nan_memory_error_and_full_disk(room_dataset, class_points, tmp_path):
    map_path = tmp_path / "room.map"

    def publish_every_fourth_frame(first_index):
        publish_frames(client, room_dataset.select_frames(np.arange(first_index, 20, 4)))

    def inject_training_fault(fault_signal, first_index):
        previous_count = client.receive_diagnostics().get("training failed")
        process.child.send_signal(fault_signal)
        publish_every_fourth_frame(first_index)
        client.wait_for_diagnostics(lambda report: report.get("training failed") != previous_count)

    with (
        start_patched_mapper(SCRIPT_PATH, "/failing", map_path=map_path) as process,
        Client("/failing") as client,
    ):
        process.wait_for_output("Ready")
        publish_every_fourth_frame(first_index=0)
        inject_training_fault(signal.SIGUSR1, first_index=1)
        inject_training_fault(signal.SIGUSR2, first_index=2)
        process.wait_for_output("not a number")
        step_count = int(client.receive_diagnostics()["steps"])
        publish_every_fourth_frame(first_index=3)
        report = client.wait_for_diagnostics(lambda report: int(report["steps"]) > step_count)
        assert np.isfinite(float(report["loss"]))
        sofa_label_id = client.add_label(class_points["sofa"], "sofa")

        with limit_file_size(64, process.child.pid):
            with pytest.raises(InputError, match="too large"):
                client.add_label(class_points["wall"], "wall")
            with pytest.raises(InputError, match="room.map"):
                client.call_trigger("save_map")
            client.wait_for_diagnostics(lambda report: "too large" in report["storage"])
            assert query_class_name(client, class_points["sofa"]) == "sofa"
        wall_label_id = client.add_label(class_points["wall"], "wall")
        client.call_trigger("save_map")
        client.wait_for_diagnostics(lambda report: report["storage"].startswith("Saved"))
    assert process.wait() == 0
    assert "Traceback" not in process.log
    assert list(Mapper.load(map_path).labels) == [sofa_label_id, wall_label_id]
