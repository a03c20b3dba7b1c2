"""Time the cloud, masks, objects, goals and exports on maps of one apartment and of ten.

    scripts/run python benchmarks/outputs.py --data DATA [--maps DIRECTORY] [api] [commands] [node]

Building the maps takes two minutes and 5 GB. With --maps, they are kept for the next run.
"""

import gc
import json
import shutil
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import numpy as np
from common import create_parser, measure_ms, print_table, select_names

from sem_nerf_ros import Config, InputError, Mapper
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.mapping import navigation_export
from sem_nerf_ros.mapping.export import export_map

COPY_COUNTS = (1, 10)
COPIES_PER_ROW = 5
COPY_SPACING_M = (12.0, 16.0)
FRAME_STEP = 4
PIXEL_STEP = 8
STEP_COUNT = 100
MIN_CLASS_POINT_COUNT = 30
STRUCTURE_NAMES = ("wall", "floor", "ceiling")
LABELS_PER_STRUCTURE_CLASS = 12
LABELS_PER_OBJECT_CLASS = 2
CLICK_CLASS_NAMES = ("chair", "crate", "mat", "wall", "rug", "table", "sofa")
MAX_CLOUD_POINTS = 300_000  # the node's default
COMMANDS = (
    "info MAP",
    "objects MAP",
    "rooms MAP",
    "goal MAP sofa",
    "grid MAP -o grid.yaml",
    "scene-graph MAP -o graph.json",
    "export MAP -o cloud.ply",
    "training-set MAP -o set",
)
SETTLING_TIME_S = 1.5
PROBE_DURATION_S = 12.0
PROBE_PERIOD_S = 0.05


def sample_true_surface(dataset):
    """Return (n, 3) measured points and their true class names."""
    points, names = [], []
    pixels = np.s_[::PIXEL_STEP, ::PIXEL_STEP]
    for pose, images in zip(dataset.poses, dataset.read_ahead()):
        is_valid = (images.depth[pixels] > 0) & (images.labels[pixels] > 0)
        camera_points = dataset.camera.unproject(images.depth)[pixels][is_valid]
        points.append(transform_points(pose, camera_points))
        names += [dataset.names[class_id] for class_id in images.labels[pixels][is_valid]]
    return np.vstack(points), np.array(names)


def build_map(dataset, copy_count, path):
    """Map copies of the apartment side by side, and label each with about 90 clicks."""
    frames = list(dataset.select_streams("depth", "color").read_ahead())
    mapper = Mapper(Config(feature_model="none"))
    offsets = np.zeros((copy_count, 3))
    for copy_index, offset in enumerate(offsets):
        offset[:2] = np.multiply(divmod(copy_index, COPIES_PER_ROW)[::-1], COPY_SPACING_M)
        if copy_index == 1:
            up = mapper.collect_scene().geometry.ground.up
        if copy_index:
            offset[2] = -offset @ up / up[2]  # the apartment's floor is not quite level
        for index, (pose, images) in enumerate(zip(dataset.poses.copy(), frames)):
            pose[:3, 3] += offset
            mapper.add_frame(dataset.camera, pose, copy_index * len(frames) + index, **vars(images))
    mapper.train(steps=STEP_COUNT)
    rng = np.random.default_rng(0)
    points, names = sample_true_surface(dataset)
    for name, point_count in zip(*np.unique(names, return_counts=True)):
        if point_count >= MIN_CLASS_POINT_COUNT:
            count = (
                LABELS_PER_STRUCTURE_CLASS if name in STRUCTURE_NAMES else LABELS_PER_OBJECT_CLASS
            )
            for offset in offsets:
                for point in rng.choice(points[names == name], count):
                    mapper.add_label(point + offset, str(name))
    mapper.add_keepout_classes(["mat"])
    mapper.set_speed_limit("rug", 0.2)
    mapper.save(path)


def choose_clicks(dataset):
    """Return points in the first copy, each with a class name."""
    points, _ = sample_true_surface(dataset)
    points = np.random.default_rng(1).choice(points, len(CLICK_CLASS_NAMES))
    return list(zip(points, CLICK_CLASS_NAMES))


def time_api(map_path, dataset):
    """Return milliseconds by row name. After each click, the calls run in the order of the rows."""
    mapper = Mapper.load(map_path)
    calls = {
        "Cloud of at most 300,000 points": partial(mapper.cloud, max_points=MAX_CLOUD_POINTS),
        "Scene, which the rows below share": mapper.collect_scene,
        "Keep-out mask": mapper.compute_keepout_mask,
        "Speed mask": mapper.compute_speed_mask,
        "Obstacle grid": mapper.compute_occupancy_grid,
        "Objects and rooms": mapper.compute_scene_graph,
        "Goal": partial(mapper.find_goal, "sofa"),
    }
    clicks = choose_clicks(dataset)
    mapper.query([clicks[0][0]])  # propagates the stored labels
    results = {}
    for group in (calls, {"Whole cloud": mapper.cloud}):
        results |= {f"First: {name}": measure_ms(call) for name, call in group.items()}
        durations_ms = defaultdict(list)
        labels = []
        for point, class_name in clicks:
            labels.append(mapper.add_label(point, class_name))
            mapper.query([point])
            for name, call in group.items():
                durations_ms[name].append(measure_ms(call))
        results |= {f"After a click: {name}": np.mean(ms) for name, ms in durations_ms.items()}
        for label in labels:
            mapper.remove_label(label.id)
    mapper.compute_scene_graph()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        exports = {
            "map_server": lambda: navigation_export.export_grid(
                mapper.compute_occupancy_grid(), directory / "grid.yaml"
            ),
            "scene graph": partial(navigation_export.export_scene_graph, mapper, directory / "a"),
            "PLY cloud": partial(export_map, mapper, directory / "cloud.ply"),
            "COCO and YOLO": partial(
                navigation_export.export_training_set, mapper, directory / "b"
            ),
        }
        return results | {f"Export: {name}": measure_ms(call) for name, call in exports.items()}


def time_commands(map_path, _):
    results = {}
    with tempfile.TemporaryDirectory() as directory:
        for command in COMMANDS:
            arguments = [map_path if word == "MAP" else word for word in command.split()]
            results[f"`sem-nerf {command}`"] = measure_ms(
                subprocess.run,
                ["sem-nerf", *arguments],
                cwd=directory,
                check=True,
                stdout=subprocess.DEVNULL,
            )
    return results


def time_node(map_path, dataset):
    """Time the topics after a label, and requests while the topics follow training."""
    from nav_msgs.msg import OccupancyGrid
    from sensor_msgs.msg import PointCloud2
    from std_msgs.msg import String, UInt8MultiArray
    from vision_msgs.msg import Detection3DArray

    from sem_nerf_ros.ros.tools.client import Client
    from sem_nerf_ros.ros.tools.process import Process, build_node_command, wait_until

    topics = {
        "~/keepout": OccupancyGrid,
        "~/speed_mask": OccupancyGrid,
        "~/objects": Detection3DArray,
        "~/scene_graph": String,
        "~/cloud": PointCloud2,
        "~/occupancy": OccupancyGrid,  # last, since no label changes it
    }
    arrival_times = defaultdict(list)
    durations_ms = defaultdict(list)

    def record_arrival(name, _):
        arrival_times[name].append(time.monotonic())

    def wait_for_arrival(name, start_time):
        """Return the milliseconds from `start_time` to the first message after it."""
        times = wait_until(lambda: [t for t in arrival_times[name] if t > start_time], name)
        return (times[0] - start_time) * 1000

    def request_console_state():
        request = {"ticket": "state", "client": "benchmark", "ask": "state"}
        start_time = time.monotonic()
        client.publish("~/console/request", String(data=json.dumps(request)))
        return wait_for_arrival("state", start_time)

    with ExitStack() as stack:
        node_map_path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "node.map"
        shutil.copy(map_path, node_map_path)
        command = build_node_command("mapping_node", map_path=node_map_path, serve_console=True)
        stack.enter_context(Process(command)).wait_for_output("Ready")
        client = stack.enter_context(Client())
        client.set_paused()
        clicks = choose_clicks(dataset)
        client.query_points([clicks[0][0]])  # propagates the stored labels
        client.subscribe(UInt8MultiArray, "~/console/reply", partial(record_arrival, "state"))

        start_time = time.monotonic()
        for name, message_type in topics.items():
            client.subscribe(message_type, name, partial(record_arrival, name), latched=True)
        results = {f"First: {name}": wait_for_arrival(name, start_time) for name in topics}
        results["First: goal"] = measure_ms(client.find_goal, "sofa")
        time.sleep(time.monotonic() - start_time)  # an output takes at most half of the time
        for point, class_name in clicks:
            start_time = time.monotonic()
            client.add_label(point, class_name)
            for name in list(topics)[:-1]:
                durations_ms[name].append(wait_for_arrival(name, start_time))
            durations_ms["goal"].append(measure_ms(client.find_goal, "sofa"))
            time.sleep(SETTLING_TIME_S)
        results |= {f"After a label, max: {name}": max(ms) for name, ms in durations_ms.items()}

        # Each new point limit makes the node sample the whole map again.
        client.set_paused(False)
        durations_ms.clear()
        cloud_count = len(arrival_times["~/cloud"])
        deadline = time.monotonic() + PROBE_DURATION_S
        while time.monotonic() < deadline:
            if len(arrival_times["~/cloud"]) >= cloud_count:
                cloud_count = len(arrival_times["~/cloud"]) + 1
                client.set_parameters(cloud_points=MAX_CLOUD_POINTS + cloud_count)
            durations_ms["service"].append(measure_ms(call_refused_service, client))
            time.sleep(PROBE_PERIOD_S)
            durations_ms["console"].append(request_console_state())
            time.sleep(PROBE_PERIOD_S)
        for name, values in durations_ms.items():
            results[f"While the cloud is sampled, p95: {name}"] = np.percentile(values, 95)
            results[f"While the cloud is sampled, max: {name}"] = max(values)
    return results


def call_refused_service(client):
    """Call a service that runs on the mapper's thread, and changes nothing."""
    with suppress(InputError):
        client.call_trigger("load_map")  # `load_path` is empty


def main():
    parts = {"api": time_api, "commands": time_commands, "node": time_node}
    parser = create_parser(__doc__, data="required")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(parts))
    parser.add_argument("--maps", type=Path, help="where the maps are, or will be saved")
    parser.add_argument("--copies", type=int, nargs="+", default=COPY_COUNTS, metavar="COUNT")
    options = parser.parse_args()
    names = select_names(parser, options.names, parts)
    Mapper.warm_up()
    dataset = open_directory(options.data / "apartment").subsample_frames(FRAME_STEP)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = (options.maps or Path(temporary_directory)).resolve()
        paths = {count: directory / f"apartments_{count}.map" for count in options.copies}
        for count, path in paths.items():
            if not path.exists():
                build_map(dataset, count, path)
        for name in names:
            rows = {}
            for count, path in paths.items():
                gc.collect()
                for row_name, duration_ms in parts[name](path, dataset).items():
                    row = rows.setdefault(row_name, {f"{name}, ms": row_name})
                    row[f"{count} apartments"] = f"{duration_ms:.0f}"
            print_table(rows.values())


if __name__ == "__main__":
    main()
