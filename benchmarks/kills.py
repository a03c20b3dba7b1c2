"""Kill the mapping node at random moments while it maps, takes labels and saves.

    scripts/run python benchmarks/kills.py --kills 100

Exits 1 if a restart fails or an acknowledged label is lost.
"""

import itertools
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from common import create_parser
from vision_msgs.msg import Detection3DArray

from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.datasets.room import create_room_dataset
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.tools.client import Client
from sem_nerf_ros.ros.tools.process import (
    Process,
    build_node_command,
    enter_private_graph,
    wait_until,
)

KILL_PHASES = ("save", "any", "shutdown", "any")
FRAMES_PER_RUN = 2
MAX_KILL_DELAY_S = 1.0  # after a run's first acknowledgement
MAX_SHUTDOWN_DELAY_S = 0.5
CLICK_PERIOD_S = 0.05
CLICK_TIMEOUT_S = 120.0


class Clicker:
    """Sends true labels on random pixels of a data set's first frame."""

    def __init__(self, client, dataset, rng, id_prefix):
        self._client = client
        self._detections = self._generate_detections(dataset, rng, id_prefix)
        self._last_click_time = 0.0

    def click_until(self, is_done, timeout_s=CLICK_TIMEOUT_S):
        deadline = time.monotonic() + timeout_s
        while not is_done() and time.monotonic() < deadline:
            if time.monotonic() - self._last_click_time > CLICK_PERIOD_S:
                message = Detection3DArray(detections=[next(self._detections)])
                self._client.publish("labels/points", message)
                self._last_click_time = time.monotonic()
            time.sleep(0.0005)

    @staticmethod
    def _generate_detections(dataset, rng, id_prefix):
        images = dataset.read_images(0)
        points = transform_points(dataset.poses[0], dataset.camera.unproject(images.depth))
        points = points.reshape(-1, 3)
        header = messages.create_header("")
        for index, pixel in enumerate(rng.permutation(len(points))):
            classes = [(dataset.names[images.labels.flat[pixel]], 1.0)]
            yield messages.create_detection(header, f"{id_prefix}-{index}", points[pixel], classes)


def get_label_classes(message):
    return {label.id: label.results[0].hypothesis.class_id for label in message.detections}


def label_until_killed(node, clicker, label_messages, phase, partial_path, rng):
    label_count = len(label_messages[-1].detections)
    clicker.click_until(lambda: len(label_messages[-1].detections) > label_count)
    clicker.click_until(lambda: False, rng.uniform(0, MAX_KILL_DELAY_S))
    if phase == "shutdown":
        node.child.send_signal(signal.SIGINT)
        time.sleep(rng.uniform(0, MAX_SHUTDOWN_DELAY_S))
    elif phase == "save":
        clicker.click_until(partial_path.exists)
    node.stop(signal.SIGKILL)


def run_kills(kill_count, seed, directory):
    """Return the counts of kills, lost labels and acknowledged labels."""
    rng = np.random.default_rng(seed)
    room = create_room_dataset(40, 120)
    map_path = directory / "room.map"
    partial_path = directory / ".room.map.partial"
    acknowledged = {}
    counts = Counter(kills=0, missing=0)
    for run in itertools.count():
        namespace = f"/run_{seed}_{run}"  # a killed node stays in the graph for some seconds
        command = build_node_command(
            "mapping_node", namespace, map_path=map_path, autosave_interval=0.05
        )
        with Process(command) as node, Client(namespace) as client:
            node.wait_for_output("Resumed" if run else "New map")
            label_messages = client.get_inbox(Detection3DArray, "~/labels", latched=True)
            wait_until(label_messages.__len__, "the stored labels")
            restored = get_label_classes(label_messages[-1])
            counts["missing"] += len(acknowledged.items() - restored.items())
            if counts["kills"] == kill_count:
                return {**counts, "acknowledged": len(acknowledged)}

            partial_path.unlink(missing_ok=True)  # one that exists after the kill is this run's
            frame_indices = (FRAMES_PER_RUN * run + np.arange(FRAMES_PER_RUN)) % len(room)
            dataset = room.select_frames(frame_indices)
            client.publish_dataset(dataset.select_streams("depth", "color"))
            clicker = Clicker(client, dataset, rng, run)
            phase = KILL_PHASES[run % len(KILL_PHASES)]
            label_until_killed(node, clicker, label_messages, phase, partial_path, rng)
            acknowledged = get_label_classes(label_messages[-1])
            counts["kills"] += int(node.wait() == -signal.SIGKILL)
            counts["with a half-written save"] += int(partial_path.exists())
        progress = f"{len(acknowledged)} labels acknowledged, {counts['missing']} missing"
        print(f"run {run + 1}: {progress}", file=sys.stderr)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    enter_private_graph()
    with tempfile.TemporaryDirectory() as directory:
        counts = run_kills(options.kills, options.seed, Path(directory))
    print(", ".join(f"{name}: {count}" for name, count in counts.items()))
    sys.exit(bool(counts["missing"]))


if __name__ == "__main__":
    main()
