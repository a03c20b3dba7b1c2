"""Run the node on a looping bag, with clicks, viewers that come and go, and periodic resets.

    scripts/run python benchmarks/soak.py [--data DATA]

The bag is DATA's office0, or else the synthetic room. Exits 1 if a label is lost or the node logs a
traceback.
"""

import itertools
import json
import sys
import time
from contextlib import suppress

import numpy as np
from common import create_parser, sample_surface
from node_rig import RVIZ_TOPICS, NodeRig

from sem_nerf_ros import InputError, Mapper
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.datasets.recording import write_bag
from sem_nerf_ros.datasets.room import create_room_dataset
from sem_nerf_ros.ros.tools.client import Client
from sem_nerf_ros.ros.tools.process import Process, enter_private_graph, find_executable

CLICK_PERIOD_S = 2
CLICKS_PER_VIEWER = 5
CLASS_COUNT = 12


def label_for_one_period(rig, points, rng, period_s):
    """Return the acknowledged label ids, and the node's peak memory in MB for each minute."""
    start = time.monotonic()
    label_ids = set()
    peak_mb = {}
    for topics in itertools.cycle((RVIZ_TOPICS, {})):
        elapsed_s = time.monotonic() - start
        if elapsed_s >= period_s:
            return label_ids, list(peak_mb.values())
        minute = elapsed_s // 60
        with Client() as viewer:
            for topic, message_type in topics.items():
                viewer.get_inbox(message_type, topic)
            for _ in range(CLICKS_PER_VIEWER):
                time.sleep(CLICK_PERIOD_S)
                class_name = f"class {rng.integers(CLASS_COUNT)} by name"
                with suppress(InputError):  # after a reset, the surface may not be mapped yet
                    label_ids.add(rig.client.add_label(rng.choice(points), class_name))
                peak_mb[minute] = max(peak_mb.get(minute, 0), rig.get_memory_mb())


def main():
    parser = create_parser(__doc__, data="optional")
    parser.add_argument("--resets", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=240, help="between resets")
    parser.add_argument("--rate", type=float, default=10, help="frames a second")
    options = parser.parse_args()
    enter_private_graph()
    if options.data:
        dataset = open_directory(options.data / "office0")
    else:
        dataset = create_room_dataset(80, 400)
    points = sample_surface(dataset, 2000)
    rng = np.random.default_rng(0)
    lost_count = 0
    with NodeRig() as rig:
        bag_path = rig.directory / "bag"
        write_bag(dataset, bag_path, labels="none", rate=options.rate)
        rig.enter_context(Process([find_executable("sem-nerf"), "play", bag_path, "--loop"]))
        for _ in range(options.resets):
            label_ids, peak_mb = label_for_one_period(rig, points, rng, options.seconds)
            keyframe_count = int(rig.get_diagnostics()["keyframes"])
            previous_map_path = rig.client.call_trigger("reset").rpartition(" ")[2]
            lost_ids = label_ids - Mapper.load(previous_map_path).labels.keys()
            lost_count += len(lost_ids)
            row = {
                "peak MB in each minute": peak_mb,
                "keyframes": keyframe_count,
                "labels": len(label_ids),
                "lost": len(lost_ids),
            }
            print(json.dumps(row), flush=True)
    if lost_count or "Traceback" in rig.process.log:
        sys.exit(f"{lost_count} labels were lost. The node's log:\n{rig.process.log}")


if __name__ == "__main__":
    main()
