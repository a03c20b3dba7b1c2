"""A Python client of the mapping node that uses only its public topics and services."""

from __future__ import annotations

import math
import posixpath
import secrets
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import PoseStamped
from numpy.lib.recfunctions import unstructured_to_structured
from numpy.typing import ArrayLike
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.publisher import Publisher
from rclpy.qos import QoSProfile
from rclpy.subscription import Subscription
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from std_msgs.msg import Header, String
from std_srvs.srv import SetBool, Trigger
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection3D, Detection3DArray, LabelInfo, VisionClass

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.trajectory import NANOSECONDS_PER_SECOND
from sem_nerf_ros.core.results import Images
from sem_nerf_ros.datasets.dataset import Dataset
from sem_nerf_ros.datasets.recording import START_TIME_S
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.common.clouds import create_cloud, read_fields
from sem_nerf_ros.ros.common.lifecycle import open_temporary_node, run_in_thread, spin_in_thread
from sem_nerf_ros.ros.common.polling import MessageCallback, Poller, ServiceExecutor
from sem_nerf_ros.ros.common.qos import create_profile
from sem_nerf_ros.ros.tools.process import build_tf_remapping, wait_until

PUBLISHER_QOS = create_profile(depth=100)
SUBSCRIPTION_DEPTH = 32
DIAGNOSTICS_INBOX_SIZE = 16
REJECTION_INBOX_SIZE = 256
FIRST_RESEND_DELAY_S = 2.0


class Client:
    """A context manager with its own node and threads. `~` in a name stands for the mapper."""

    def __init__(self, namespace: str = "/", mapper_name: str = "semantic_mapper") -> None:
        node_name = f"client_{secrets.token_hex(4)}"
        with ExitStack() as stack:
            self.node = stack.enter_context(
                open_temporary_node(node_name, namespace, build_tf_remapping(namespace))
            )
            self._poller = Poller(self.node)
            executor = ServiceExecutor(context=self.node.context)
            stack.enter_context(spin_in_thread(self.node, executor))
            stack.enter_context(run_in_thread(self._poller.poll_and_sleep, "receive"))
            self._resources = stack.pop_all()
        self._mapper_name = mapper_name
        self._publishers: dict[str, Publisher] = {}
        self._inboxes: dict[str, deque[Any]] = {}
        self._service_clients: dict[str, Any] = {}

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    # Topics

    def get_connected_publisher(
        self, message_type: type, topic: str, qos: QoSProfile = PUBLISHER_QOS
    ) -> Publisher:
        """Return the topic's publisher, once it has a subscriber."""
        if topic not in self._publishers:
            name = self._expand_name(topic)
            self._publishers[topic] = self.node.create_publisher(message_type, name, qos)
        publisher = self._publishers[topic]
        wait_until(publisher.get_subscription_count, f"a subscriber to {topic}")
        return publisher

    def publish(self, topic: str, message: Any, qos: QoSProfile = PUBLISHER_QOS) -> None:
        self.get_connected_publisher(type(message), topic, qos).publish(message)

    def subscribe(
        self, message_type: type, topic: str, callback: MessageCallback, latched: bool = False
    ) -> Subscription:
        def on_message(message: Any) -> None:  # rclpy rejects built-ins such as `list.append`
            callback(message)

        qos = create_profile(SUBSCRIPTION_DEPTH, latched=latched)
        return self._poller.subscribe(message_type, self._expand_name(topic), on_message, qos)

    def get_inbox(
        self, message_type: type, topic: str, latched: bool = False, keep: int = 1
    ) -> deque[Any]:
        """Return a queue of the topic's newest `keep` messages. The first call subscribes."""
        if topic not in self._inboxes:
            self._inboxes[topic] = deque(maxlen=keep)
            self.subscribe(message_type, topic, self._inboxes[topic].append, latched)
        return self._inboxes[topic]

    def wait_for_message(
        self, message_type: type, topic: str, predicate: Callable[[Any], object] = lambda _: True
    ) -> Any:
        """Wait until the topic's newest message satisfies `predicate`, and return it."""
        inbox = self.get_inbox(message_type, topic)

        def find_message() -> Any:
            message = inbox[-1] if inbox else None
            return message if message is not None and predicate(message) else None

        return wait_until(find_message, f"a matching message on {topic}")

    # Services and parameters

    def send_request(self, service_type: Any, service: str, request: Any) -> Any:
        """Call the mapper's service `~/<service>`, and return the response."""
        if service not in self._service_clients:
            name = self._expand_name(f"~/{service}")
            self._service_clients[service] = self.node.create_client(service_type, name)
        client = self._service_clients[service]
        wait_until(client.service_is_ready, f"the service {service}")
        future = client.call_async(request)
        wait_until(future.done, f"the response of {service}")
        return future.result()

    def call_trigger(self, service: str) -> str:
        """Call a Trigger service. Return its message, or raise it as an InputError on failure."""
        response = self.send_request(Trigger, service, Trigger.Request())
        if not response.success:
            raise InputError(response.message)
        return response.message

    def set_paused(self, is_paused: bool = True) -> None:
        self.send_request(SetBool, "pause", SetBool.Request(data=is_paused))

    def set_parameters(self, **values: Any) -> None:
        """Set the mapper's parameters. A rejected value raises an InputError."""
        parameters = [
            Parameter(name, value=value).to_parameter_msg() for name, value in values.items()
        ]
        request = SetParameters.Request(parameters=parameters)
        for result in self.send_request(SetParameters, "set_parameters", request).results:
            if not result.successful:
                raise InputError(result.reason)

    # Diagnostics

    def receive_statuses(self) -> list[DiagnosticStatus]:
        """Wait for the mapper's next report on /diagnostics, and return its statuses."""
        inbox = self.get_inbox(DiagnosticArray, "/diagnostics", keep=DIAGNOSTICS_INBOX_SIZE)
        hardware_id = self.node.resolve_topic_name(self._mapper_name)
        self._poller.poll()  # a report that has already arrived is not the next one
        inbox.clear()

        def find_statuses() -> list[DiagnosticStatus]:
            statuses = [status for array in list(inbox) for status in array.status]
            return [status for status in statuses if status.hardware_id == hardware_id]

        return wait_until(find_statuses, "diagnostics")

    def receive_diagnostics(self) -> dict[str, str]:
        """Return the next report's values, and its messages by component, such as `map`."""
        statuses = self.receive_statuses()
        summaries = {status.name.rpartition(": ")[2]: status.message for status in statuses}
        return summaries | {pair.key: pair.value for status in statuses for pair in status.values}

    def wait_for_diagnostics(self, predicate: Callable[[dict[str, str]], object]) -> dict[str, str]:
        """Wait for diagnostics that satisfy `predicate`, and return them."""

        def find_report() -> dict[str, str] | None:
            report = self.receive_diagnostics()
            return report if predicate(report) else None

        try:
            return wait_until(find_report, "matching diagnostics")
        except TimeoutError as error:
            raise TimeoutError(f"{error}; they are {self.receive_diagnostics()}") from None

    # Labels

    def add_label(self, point: ArrayLike, class_name: str, frame_id: str = "") -> str:
        """Label a (3,) point, and return the label's id once it is stored."""
        header = messages.create_header(frame_id)
        click = messages.create_detection(header, secrets.token_hex(8), point, [(class_name, 1.0)])
        return self.send_label("labels/points", Detection3DArray(detections=[click]))

    def answer_question(self, question_id: str, class_name: str) -> str:
        answer = messages.create_detection(Header(), question_id, (0, 0, 0), [(class_name, 1.0)])
        return self.send_label("labels/answers", Detection3DArray(detections=[answer]))

    def send_label(self, topic: str, array: Any) -> str:
        """Send an array of one detection. Return its id once stored, or raise its rejection."""
        label_id = array.detections[0].id
        label_lists = self.get_inbox(Detection3DArray, "~/labels", latched=True)
        rejections = self.get_inbox(
            DiagnosticStatus, "~/labels/rejected", keep=REJECTION_INBOX_SIZE
        )
        rejections.clear()

        def is_stored() -> bool:
            for rejection in list(rejections):
                if rejection.name == label_id:
                    raise InputError(rejection.message)
            labels = label_lists[-1].detections if label_lists else []
            return any(label.id == label_id for label in labels)

        self._publish_until(topic, array, is_stored, f"the label {label_id} to be stored")
        return label_id

    def get_class_names(self) -> dict[int, str]:
        inbox = self.get_inbox(LabelInfo, "~/classes", latched=True)
        wait_until(lambda: inbox, "the classes")
        return {entry.class_id: entry.class_name for entry in inbox[-1].class_map}

    # Requests in words

    def search_text(self, text: str) -> list[Detection3D]:
        """Return the matches, best first. A refusal raises an InputError."""
        return self._request_detections("search", text)

    def find_goal(self, text: str) -> Detection3D:
        """Return the target, with the goal in `results[0].pose`. A refusal raises an InputError."""
        return self._request_detections("goal", text)[0]

    def _request_detections(self, channel: str, text: str) -> list[Detection3D]:
        results = self.get_inbox(Detection3DArray, f"~/{channel}/results")
        statuses = self.get_inbox(DiagnosticStatus, f"~/{channel}/status")
        results.clear()
        statuses.clear()

        def has_reply() -> bool:
            if not (results and statuses and statuses[-1].name == text):
                return False
            if statuses[-1].level == DiagnosticStatus.ERROR:
                raise InputError(statuses[-1].message)
            return all(
                text in (item.id, item.results[0].hypothesis.class_id)
                for item in results[-1].detections
            )

        self._publish_until(f"{channel}/text", String(data=text), has_reply, f"a reply to {text!r}")
        return list(results[-1].detections)

    # Renders and queries, over this client's private channels

    def render_view(
        self, pose: np.ndarray, image_names: Sequence[str] = ("labels",), frame_id: str = ""
    ) -> dict[str, Image]:
        """Return the images of the view from a (4, 4) pose in optical axes, by name."""
        channel = self.node.get_name()
        header = _create_request_header(frame_id)
        request = PoseStamped(header=header, pose=messages.create_pose(pose))
        reply_topics = [f"~/render/{channel}/{name}" for name in image_names]
        replies = self._request_replies(f"render/pose/{channel}", request, Image, reply_topics)
        return dict(zip(image_names, replies))

    def query_points(self, points: np.ndarray, frame_id: str = "") -> np.ndarray:
        """Return the (n,) records of the labelled cloud for (n, 3) points."""
        topic = f"query/cloud/{self.node.get_name()}"
        records = unstructured_to_structured(np.asarray(points, float), names=list("xyz"))
        request = create_cloud(_create_request_header(frame_id), records[None])
        (reply,) = self._request_replies(topic, request, PointCloud2, [f"~/{topic}"])
        return read_fields(reply)[0]

    # Sensor input

    def publish_dataset(
        self, dataset: Dataset, rate: float = 20.0, camera: str = "", with_poses: bool = True
    ) -> None:
        """Publish a dataset as a robot would, at `rate` Hz, with its poses on /tf."""
        if "labels" in dataset.streams:
            class_map = [
                VisionClass(class_id=int(class_id), class_name=class_name)
                for class_id, class_name in dataset.names.items()
            ]
            self.publish(posixpath.join(camera, "labels/info"), LabelInfo(class_map=class_map))
        for index in range(len(dataset)):
            next_frame_time = time.monotonic() + 1 / rate
            pose = dataset.poses[index] if with_poses else None
            images = dataset.read_images(index)
            stamp_ns = get_frame_stamp(dataset, index)
            frame_messages = create_frame_messages(dataset.camera, pose, images, stamp_ns, camera)
            # Wait for all subscribers first, so that a frame's messages arrive together.
            for topic, message in frame_messages.items():
                self.get_connected_publisher(type(message), topic)
            for topic, message in frame_messages.items():
                self.publish(topic, message)
            time.sleep(max(0.0, next_frame_time - time.monotonic()))

    def publish_dataset_losslessly(
        self, dataset: Dataset, camera: str = "", with_poses: bool = True
    ) -> None:
        """Publish each frame once the previous one is mapped, so that a slow machine drops none."""
        views: deque[CameraInfo] = deque(maxlen=1)
        subscription = self.subscribe(CameraInfo, "~/semantic/camera_info", views.append)
        for index in range(len(dataset)):
            frame = dataset.select_frames(np.array([index]))
            self.publish_dataset(frame, math.inf, camera, with_poses)
            stamp = messages.create_stamp(get_frame_stamp(dataset, index))

            def has_view(stamp: object = stamp) -> bool:
                return bool(views) and views[-1].header.stamp == stamp

            wait_until(has_view, f"the view of frame {index}")
        self.node.destroy_subscription(subscription)

    def _expand_name(self, name: str) -> str:
        return name.replace("~", self._mapper_name, 1)

    def _request_replies(
        self, topic: str, request: Any, reply_type: type, reply_topics: list[str]
    ) -> list[Any]:
        inboxes = [self.get_inbox(reply_type, reply_topic) for reply_topic in reply_topics]
        for inbox in inboxes:
            inbox.clear()

        def has_replies() -> bool:
            return all(inbox and inbox[-1].header == request.header for inbox in inboxes)

        self._publish_until(topic, request, has_replies, f"a reply to {topic}")
        return [inbox[-1] for inbox in inboxes]

    def _publish_until(
        self, topic: str, message: Any, is_done: Callable[[], bool], description: str
    ) -> None:
        """Publish an idempotent message until `is_done()`, with exponential back-off."""
        resend_time = -math.inf
        delay_s = FIRST_RESEND_DELAY_S

        def publish_and_check() -> bool:
            nonlocal resend_time, delay_s
            if time.monotonic() > resend_time:
                self.publish(topic, message)
                resend_time = time.monotonic() + delay_s
                delay_s *= 2
            return is_done()

        wait_until(publish_and_check, description)


def get_frame_stamp(dataset: Dataset, index: int) -> int:
    """Return the stamp in nanoseconds with which `Client` publishes a dataset's frame."""
    return START_TIME_S * NANOSECONDS_PER_SECOND + round(
        dataset.stamps[index] * NANOSECONDS_PER_SECOND
    )


def create_frame_messages(
    camera: Camera, pose: np.ndarray | None, images: Images, stamp_ns: int, namespace: str = ""
) -> dict[str, Any]:
    """Return the messages that a robot's camera and localisation send for one frame, by topic."""
    header = messages.create_header(posixpath.join(namespace, "camera"), stamp_ns)
    frame_messages = {}
    if pose is not None:
        map_header = messages.create_header("map", stamp_ns)
        transform = messages.create_transform(map_header, header.frame_id, pose)
        frame_messages["/tf"] = TFMessage(transforms=[transform])
    for stream in ("labels", "color", "depth"):
        pixels = getattr(images, stream)
        if pixels is None:
            continue
        prefix = posixpath.join(namespace, stream)
        encoding = "16UC1" if stream == "depth" and pixels.dtype == np.uint16 else ""
        frame_messages[f"{prefix}/camera_info"] = messages.create_camera_info(header, camera)
        frame_messages[f"{prefix}/image"] = messages.create_image(header, pixels, encoding)
    return frame_messages


def _create_request_header(frame_id: str) -> Header:
    """Return a header that identifies a request's reply.

    In the map frame the stamp has no effect, so it is made unique. In another frame it is 0,
    which selects the newest transform.
    """
    return messages.create_header(frame_id, 0 if frame_id else time.time_ns())
