"""A running node and a simulated camera for it, for node.py and soak.py."""

import re
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import cv2
import numpy as np
import psutil
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import Image
from visualization_msgs.msg import MarkerArray

from sem_nerf_ros import InputError
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.core.results import Images
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.common.qos import create_profile
from sem_nerf_ros.ros.tools.client import Client, create_frame_messages
from sem_nerf_ros.ros.tools.process import Process, build_node_command

CAMERA_RATE_HZ = 30
RVIZ_TOPICS = {
    "~/semantic/overlay": Image,
    "~/semantic/uncertainty": Image,
    "~/cloud/markers": MarkerArray,
    "~/objects/markers": MarkerArray,
    "~/label_requests/markers": MarkerArray,
    "~/label_requests/image": Image,
}


class NodeRig(ExitStack):
    """A mapping node with its map in a temporary directory, and a client of it."""

    def __init__(self, **parameters):
        super().__init__()
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.map_path = self.directory / "node.map"
        start = time.monotonic()
        command = build_node_command("mapping_node", map_path=self.map_path, **parameters)
        self.process = self.enter_context(Process(command))
        self.process.wait_for_output("Ready")
        self.startup_s = round(time.monotonic() - start, 1)
        self._statistics = psutil.Process(self.process.child.pid)
        self.client = self.enter_context(Client())
        self.client.receive_diagnostics()

    def call_probe_service(self):
        """Call a service that needs the mapper's thread. With no label, it changes nothing."""
        with suppress(InputError):
            self.client.call_trigger("undo_label")

    def get_diagnostics(self):
        """Return the values of the last report, without waiting for the next."""
        report = self.client.wait_for_message(DiagnosticArray, "/diagnostics")
        return {pair.key: pair.value for status in report.status for pair in status.values}

    def get_memory_mb(self):
        return self._statistics.memory_info().rss >> 20

    def get_peak_memory_mb(self):
        status = Path(f"/proc/{self._statistics.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10

    def measure_cpu_percent(self, duration_s):
        return self._statistics.cpu_percent(duration_s)


class CameraPublisher:
    """Plays a data set forwards and backwards, from messages that are built beforehand."""

    def __init__(self, client, dataset, size=(640, 480), reliable=True):
        self.sent_count = 0
        self.start_time = None
        self._start_stamp_ns = 0
        self._dataset = dataset
        self._frame_index = 0
        self._frame_messages = []
        camera = dataset.camera.resized(*size)
        for pose, images in zip(dataset.poses, dataset.read_ahead()):
            depth_mm = np.rint(images.depth * 1000).astype(np.uint16)
            depth_mm = cv2.resize(depth_mm, size, interpolation=cv2.INTER_NEAREST_EXACT)
            resized = Images(depth_mm, cv2.resize(images.color, size))
            self._frame_messages.append(create_frame_messages(camera, pose, resized, 0))
        self._publishers = {}
        for topic, message in self._frame_messages[0].items():
            # The queue depths of real drivers.
            qos = create_profile(100) if topic == "/tf" else create_profile(10, reliable)
            self._publishers[topic] = client.get_connected_publisher(type(message), topic, qos)

    def publish_frame(self):
        """Publish the next frame, and sleep until the one after it is due."""
        if not self.sent_count:
            self.start_time = time.monotonic()
            self._start_stamp_ns = time.time_ns()
        last_index = len(self._frame_messages) - 1
        self._frame_index = last_index - abs(self.sent_count % (2 * last_index) - last_index)
        stamp_ns = self._start_stamp_ns + self.sent_count * 10**9 // CAMERA_RATE_HZ
        stamp = messages.create_header("", stamp_ns).stamp
        for topic, message in self._frame_messages[self._frame_index].items():
            stamped = message.transforms[0] if topic == "/tf" else message
            stamped.header.stamp = stamp
            self._publishers[topic].publish(message)
        self.sent_count += 1
        due_time = self.start_time + self.sent_count / CAMERA_RATE_HZ
        time.sleep(max(0.0, due_time - time.monotonic()))

    def find_central_point(self):
        """Return the measured point that is nearest to the centre of the newest frame."""
        frame_index = self._frame_index
        camera = self._dataset.camera
        depth = self._dataset.read_images(frame_index).depth
        pixels = np.argwhere(depth)[:, ::-1]
        u, v = pixels[np.linalg.norm(pixels - (camera.cx, camera.cy), axis=1).argmin()]
        point = camera.rays(np.array([u, v])) * depth[v, u]
        return transform_points(self._dataset.poses[frame_index], point)
