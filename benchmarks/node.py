"""Time the mapping node through ROS, fed from another process.

    scripts/run python benchmarks/node.py [--data DATA] [CASE ...]

The camera plays DATA's kitchen_kinect, or else the synthetic room. The case `bag` needs DATA.
"""

import json
import shutil
import time
from contextlib import ExitStack, suppress
from functools import partial

import numpy as np
from common import add_dataset, create_parser, measure_ms, score_views, select_names
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import OccupancyGrid
from node_rig import CAMERA_RATE_HZ, RVIZ_TOPICS, CameraPublisher, NodeRig
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection3DArray

from sem_nerf_ros import Mapper
from sem_nerf_ros.core.classes import MAX_IMAGE_ID
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.datasets.recording import write_bag
from sem_nerf_ros.datasets.room import create_room_dataset
from sem_nerf_ros.evaluation.scene import SceneFrames
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.common.lifecycle import run_in_thread
from sem_nerf_ros.ros.tools.process import Process, enter_private_graph, find_executable, wait_until
from sem_nerf_ros.sensors.images import get_pixels
from sem_nerf_ros.sensors.messages import to_nanoseconds

PROBE_PERIOD_S = 0.2
DRAIN_TIME_S = 1.5
IDLE_TIME_S = 10
CLOCK_RATE_HZ = 1000
TF_RATE_HZ = 200
PLANNER_TOPICS = {"~/objects": Detection3DArray, "~/keepout": OccupancyGrid}
DROP_PREFIX = "dropped: "


def summarize_durations(durations_ms):
    percentiles = np.rint(np.percentile(durations_ms, (50, 95, 100))).astype(int).tolist()
    return dict(zip(("median", "p95", "max"), percentiles))


def open_camera_dataset(options):
    if options.data:
        return open_directory(options.data / "kitchen_kinect")
    return create_room_dataset(150, 640).select_streams("depth", "color")


class ClockPublisher:
    """Publishes /clock and /tf at the rates of a simulator."""

    def __init__(self, client):
        self._clock_publisher = client.get_connected_publisher(Clock, "/clock")
        self._tf_publisher = client.get_connected_publisher(TFMessage, "/tf")
        self._wheel = messages.create_transform(messages.create_header("base"), "wheel", np.eye(4))
        self._start_time = time.monotonic()
        self._tick_count = 0

    def publish_tick(self):
        self._tick_count += 1
        stamp = messages.create_header("", time.time_ns()).stamp
        self._clock_publisher.publish(Clock(clock=stamp))
        if self._tick_count % (CLOCK_RATE_HZ // TF_RATE_HZ) == 0:
            self._wheel.header.stamp = stamp
            self._tf_publisher.publish(TFMessage(transforms=[self._wheel]))
        due_time = self._start_time + self._tick_count / CLOCK_RATE_HZ
        time.sleep(max(0, due_time - time.monotonic()))


def measure_stream(options, size=(640, 480), topics=None, reliable=True, use_sim_time=False):
    """Stream frames while a viewer takes the label images and a client calls a service."""
    with NodeRig(use_sim_time=use_sim_time) as rig:
        client = rig.client
        camera = CameraPublisher(client, open_camera_dataset(options), size, reliable)
        arrival_times = {}  # of the first label image for each frame's stamp
        lags_ms = []  # from each frame's stamp until its pose in the map has come back

        def record_image(image):
            stamp = image.header.stamp
            arrival_times.setdefault((stamp.sec, stamp.nanosec), time.monotonic())

        def record_pose(pose):
            lags_ms.append((time.time_ns() - to_nanoseconds(pose.header.stamp)) / 1e6)

        client.subscribe(Image, "~/semantic/labels", record_image)
        client.subscribe(PoseStamped, "~/pose", record_pose)
        for topic, message_type in (topics or {}).items():
            client.get_inbox(message_type, topic)
        rig.call_probe_service()

        service_ms = []
        with ExitStack() as threads:
            threads.enter_context(run_in_thread(camera.publish_frame, "camera"))
            if use_sim_time:
                threads.enter_context(run_in_thread(ClockPublisher(client).publish_tick, "clock"))
            while camera.sent_count < CAMERA_RATE_HZ * options.seconds:
                service_ms.append(measure_ms(rig.call_probe_service))
                time.sleep(PROBE_PERIOD_S)
            step_count = int(rig.get_diagnostics()["steps"])
            image_count = len(arrival_times)
            duration_s = time.monotonic() - camera.start_time
        time.sleep(DRAIN_TIME_S)
        report = client.receive_diagnostics()
        drop_keys = [key for key in report if key.startswith(DROP_PREFIX)]
        return {
            "start s": rig.startup_s,
            "camera Hz": round(camera.sent_count / duration_s, 1),
            "accepted fraction": round(int(report["frames"]) / camera.sent_count, 4),
            "dropped": {key.removeprefix(DROP_PREFIX): int(report[key]) for key in drop_keys},
            "sent": camera.sent_count,
            "lag ms": summarize_durations(lags_ms),
            "first image s": round(min(arrival_times.values()) - camera.start_time, 2),
            "images Hz": round(image_count / duration_s, 1),
            "service ms": summarize_durations(service_ms),
            "steps": step_count,
            "keyframes": int(report["keyframes"]),
            "peak MB": rig.get_peak_memory_mb(),
            "shutdown ms": round(measure_ms(rig.process.stop)),
        }


def measure_labels(options):
    """Time a click until it is acknowledged, and until a published image shows it."""
    with NodeRig() as rig:
        camera = CameraPublisher(rig.client, open_camera_dataset(options))
        label_images = rig.client.get_inbox(Image, "~/semantic/labels")

        def wait_for_class(class_id):
            with suppress(TimeoutError):  # the time-out then counts as the latency
                wait_until(lambda: (get_pixels(label_images[-1]) == class_id).any(), "a label", 2)

        acknowledged_ms = []
        shown_ms = []
        with run_in_thread(camera.publish_frame, "camera"):
            time.sleep(3)
            for index in range(2 * options.seconds):
                point = camera.find_central_point()
                duration_ms = measure_ms(rig.client.add_label, point, f"class {index} by name")
                acknowledged_ms.append(duration_ms)
                shown_ms.append(duration_ms + measure_ms(wait_for_class, MAX_IMAGE_ID + 1 + index))
                time.sleep(0.3)
        return {
            "acknowledged ms": summarize_durations(acknowledged_ms),
            "shown ms": summarize_durations(shown_ms),
        }


def measure_requests(options):
    """Let a map converge, then measure the idle node, and each output and service in turn."""
    dataset = open_camera_dataset(options)
    with NodeRig(keepout_classes=["mat"]) as rig:
        client = rig.client
        camera = CameraPublisher(client, dataset)
        while camera.sent_count < len(dataset):
            camera.publish_frame()
        client.add_label(camera.find_central_point(), "mat")
        convergence_ms = measure_ms(
            wait_until,
            lambda: client.receive_diagnostics()["state"] == "converged",
            "convergence",
            600,
        )
        result = {"converged after s": round(convergence_ms / 1000)}
        client.call_trigger("save_map")
        result["idle % of a core"] = rig.measure_cpu_percent(IDLE_TIME_S)
        for topic, message_type in (RVIZ_TOPICS | PLANNER_TOPICS).items():
            result[f"late {topic} ms"] = round(
                measure_ms(client.wait_for_message, message_type, topic)
            )
        result["idle % of a core, with subscribers"] = rig.measure_cpu_percent(IDLE_TIME_S)

        # The first call of each kind waits for discovery, and is left out.
        for width in (320, 1280):
            client.set_parameters(view_width=width)
            durations_ms = [measure_ms(client.render_view, pose) for pose in dataset.poses[:11]]
            result[f"render {width} px ms"] = summarize_durations(durations_ms[1:])
        for point_count in (1000, 1_000_000):
            offsets = np.random.default_rng(0).normal(0, 0.05, (point_count, 3))
            points = camera.find_central_point() + offsets
            durations_ms = [measure_ms(client.query_points, points) for _ in range(6)]
            result[f"query {point_count} ms"] = summarize_durations(durations_ms[1:])

        client.set_parameters(load_path=str(shutil.copy(rig.map_path, rig.directory / "copy.map")))
        for service in ("undo_label", "export", "save_map", "reset", "load_map"):
            result[f"{service} ms"] = round(measure_ms(client.call_trigger, service))
        return result


def measure_bag(options):
    """Play office0's even frames at 10 Hz, train for 10 s more, and score the odd ones."""
    office = open_directory(options.data / "office0")
    train = office.subsample_frames(2)
    test = SceneFrames.from_dataset(office.select_frames(np.arange(1, len(office), 2)))
    with NodeRig() as rig:
        bag_path = rig.directory / "bag"
        write_bag(train, bag_path, rate=10)
        rig.client.get_inbox(Image, "~/semantic/overlay")
        with Process([find_executable("sem-nerf"), "play", bag_path]) as player:
            player.wait()
        time.sleep(10)
        rig.client.set_paused()
        rig.client.call_trigger("save_map")
        node_scores = score_views(Mapper.load(rig.map_path), test)
    mapper = Mapper()
    mapper.train(seconds=20 - measure_ms(add_dataset, mapper, train) / 1000)
    return {
        "node mIoU": round(node_scores["miou"], 4),
        "offline mIoU, 20 s": round(score_views(mapper, test)["miou"], 4),
    }


CASES = {
    "vga": measure_stream,
    "vga_rviz": partial(measure_stream, topics=RVIZ_TOPICS),
    "vga_best_effort": partial(measure_stream, reliable=False),
    "hd": partial(measure_stream, size=(1280, 720)),
    "busy_graph": partial(measure_stream, use_sim_time=True),
    "labels": measure_labels,
    "requests": measure_requests,
    "bag": measure_bag,
}


def main():
    parser = create_parser(__doc__, data="optional")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seconds", type=int, default=20, help="of each stream")
    options = parser.parse_args()
    available = [name for name in CASES if options.data or name != "bag"]
    names = select_names(parser, options.cases, available)
    enter_private_graph()
    for name in names:
        print(json.dumps({"case": name, **CASES[name](options)}), flush=True)


if __name__ == "__main__":
    main()
