"""The real mapping and console nodes, with the synthetic room mapped."""

from contextlib import ExitStack

import numpy as np
from node_harness import publish_frames, start_mapper
from scipy.ndimage import binary_erosion, distance_transform_edt
from vision_msgs.msg import Detection3DArray

from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.datasets.room import create_room_dataset
from sem_nerf_ros.ros.tools.client import Client
from sem_nerf_ros.ros.tools.process import Process, build_node_command, wait_until

NAMESPACE = "/console_test"
TOKEN = "a-token-for-the-tests"
WAIT_TIMEOUT_S = 60
FRAME_INDICES = np.array([21, 22, 23, 2, 1, 0])
UNMAPPED_FRAME_INDEX = 11


class Robot(ExitStack):
    def start_nodes(self, map_directory):
        self.map_path = map_directory / "room.map"
        self.start_mapper()
        command = build_node_command("console_node", NAMESPACE, port=0, token=TOKEN)
        console = self.enter_context(Process(command))
        self.client = self.enter_context(Client(NAMESPACE))
        self.room = create_room_dataset(frame_count=24, width=160)
        self.frames = self.room.select_frames(FRAME_INDICES)
        self.address = console.wait_for_output(r"http://\S+")[0]
        self.mapper.wait_for_output("Ready")
        publish_frames(self.client, self.frames.select_streams("depth", "color"))
        self.client.set_paused()  # training would compete with the browser for the CPU

    def publish_unmapped_view(self):
        frame = self.room.select_frames(np.array([UNMAPPED_FRAME_INDEX]))
        self.client.set_paused(False)
        publish_frames(self.client, frame.select_streams("depth", "color"))
        self.client.set_paused()

    def start_mapper(self, **parameters):
        process = start_mapper(
            NAMESPACE,
            map_path=self.map_path,
            serve_console=True,
            autosave_interval=0.0,
            **parameters,
        )
        self.mapper = self.enter_context(process)

    def get_labels(self):
        """Return (class name, position) by label id, as published to other nodes."""
        inbox = self.client.get_inbox(Detection3DArray, "~/labels", latched=True)
        message = wait_until(lambda: inbox and inbox[-1], "the labels")
        labels = {}
        for detection in message.detections:
            class_name = detection.results[0].hypothesis.class_id
            position = detection.bbox.center.position
            labels[detection.id] = class_name, np.array([position.x, position.y, position.z])
        return labels

    def get_label_points(self, class_name):
        return [point for name, point in self.get_labels().values() if name == class_name]

    def wait_for_labels(self, class_name, count):
        """Return the positions of a class's labels, once there are exactly `count`."""
        wait_until(
            lambda: len(self.get_label_points(class_name)) == count,
            f"{count} labels of {class_name}",
            WAIT_TIMEOUT_S,
        )
        return self.get_label_points(class_name)

    def locate_image_center(self, frame_index):
        """Return the (3,) world point on the optical axis of a frame."""
        pose = self.frames.poses[frame_index]
        depth = self.frames.read_images(frame_index % len(self.frames)).depth
        return pose[:3, 3] + depth[59:61, 79:81].mean() * pose[:3, 2]

    def sample_class_points(self, class_name, count):
        """Return (count, 3) world points that cover a class in the last frame."""
        images = self.frames.read_images(len(self.frames) - 1)
        interior = binary_erosion(self._get_class_mask(class_name))
        points = self.frames.camera.unproject(images.depth)[interior]
        indices = np.linspace(0, len(points) - 1, count).astype(int)
        return transform_points(self.frames.poses[-1], points[indices])

    def locate_class(self, class_name):
        """Find the pixel of a class that is furthest from its boundary in the last frame.

        Return it as fractions of the image's width and height, and as a (3,) world point.
        """
        images = self.frames.read_images(len(self.frames) - 1)
        camera = self.frames.camera
        mask = self._get_class_mask(class_name)
        boundary_distances = distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
        row, column = np.unravel_index(boundary_distances.argmax(), camera.shape)
        point = transform_points(self.frames.poses[-1], camera.unproject(images.depth)[row, column])
        return ((column + 0.5) / camera.width, (row + 0.5) / camera.height), point

    def _get_class_mask(self, class_name):
        class_ids = [key for key, name in self.frames.names.items() if name == class_name]
        mask = np.isin(self.frames.read_images(len(self.frames) - 1).labels, class_ids)
        assert mask.any()
        return mask
