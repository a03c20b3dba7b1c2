"""Clicks, answers and class edits from topics. Each is stored, or is on `~/labels/rejected`."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node
from std_msgs.msg import Header, String
from vision_msgs.msg import Detection2D, Detection2DArray, Detection3D, Detection3DArray

from sem_nerf_ros.console import edits
from sem_nerf_ros.console.protocol import MAX_REQUEST_BYTES
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.common.polling import MessageCallback, Poller
from sem_nerf_ros.ros.common.qos import LOSSLESS, create_profile
from sem_nerf_ros.ros.runtime.context import NodeContext
from sem_nerf_ros.ros.runtime.error_log import ErrorLog, describe_error
from sem_nerf_ros.ros.runtime.jobs import JobQueue, RetryableInputError
from sem_nerf_ros.sensors.frame_pipeline import FramePipeline
from sem_nerf_ros.sensors.messages import to_nanoseconds

REJECTION_QOS = create_profile(depth=256)


class LabelInputs:
    """The `_on_*` callbacks run on the receiving thread, and queue jobs for the mapper's thread."""

    def __init__(
        self,
        node: Node,
        context: NodeContext,
        pipeline: FramePipeline,
        poller: Poller,
        edit_queue: JobQueue,
        error_log: ErrorLog,
    ) -> None:
        self._node_name = node.get_fully_qualified_name()
        self._context = context
        self._pipeline = pipeline
        self._poller = poller
        self._edit_queue = edit_queue
        self._error_log = error_log
        self._rejection_publisher = node.create_publisher(
            DiagnosticStatus, "~/labels/rejected", REJECTION_QOS
        )
        self.subscribe_to_edits(String, "classes/edit", self._on_json_edit)
        for message_type, topic, apply_detection in (
            (Detection2DArray, "labels/pixels", self._add_pixel_label),
            (Detection3DArray, "labels/points", self._add_point_label),
            (Detection3DArray, "labels/answers", self._answer_question),
        ):
            callback = partial(self._on_detections, apply_detection)
            self.subscribe_to_edits(message_type, topic, callback)
        self.subscribe_to_edits(String, "labels/remove", self._on_remove)

    def subscribe_to_edits(self, message_type: type, topic: str, callback: MessageCallback) -> None:
        """Subscribe without message loss: a full edit queue blocks the publisher."""
        has_capacity = self._edit_queue.has_capacity
        self._poller.subscribe_gated(message_type, topic, callback, LOSSLESS, has_capacity)

    def submit_edit(self, edit_id: str, apply_edit: Callable[[], object]) -> None:
        """Queue `apply_edit`. If it raises, publish a rejection with `edit_id`."""
        self._edit_queue.submit_job(apply_edit, partial(self._publish_rejection, edit_id))

    def get_active_class(self) -> str:
        if not self._context.settings.active_class:
            raise InputError(
                "no class is active: choose one in a marker's menu, "
                "or set the parameter active_class"
            )
        return self._context.settings.active_class

    def undo_label(self) -> str:
        """Remove the newest label, and return a message for the user."""
        mapper = self._context.mapper
        if not mapper.labels:
            raise InputError("there is no label to undo")
        label = next(reversed(mapper.labels.values()))
        class_name = mapper.classes[label.class_id].name
        mapper.remove_label(label.id)
        return f"Removed the label {label.id} ({class_name})."

    def _publish_rejection(self, edit_id: str, error: Exception) -> None:
        self._error_log.record_error("refused a label", error)
        rejection = DiagnosticStatus(
            level=DiagnosticStatus.ERROR,
            name=edit_id,
            message=describe_error(error),
            hardware_id=self._node_name,
        )
        self._rejection_publisher.publish(rejection)

    def _on_detections(
        self,
        apply_detection: Callable[[Header, Any], None],
        array: Detection2DArray | Detection3DArray,
    ) -> None:
        for detection in array.detections:
            header = _merge_headers(detection.header, array.header)
            self.submit_edit(detection.id, partial(apply_detection, header, detection))

    def _on_remove(self, message: String) -> None:
        label_id = message.data
        self.submit_edit(label_id, lambda: self._context.mapper.remove_label(label_id))

    def _on_json_edit(self, message: String) -> None:
        try:
            edit = json.loads(message.data[:MAX_REQUEST_BYTES])
        except (ValueError, RecursionError):
            edit = None  # `apply_edit` rejects it, in queue order
        edit_id = str(edit.get("id", "")) if isinstance(edit, dict) else ""
        edit_id = edit_id.encode(errors="replace").decode()  # JSON allows lone surrogates
        self.submit_edit(edit_id, lambda: edits.apply_edit(self._context.mapper, edit))

    def _add_pixel_label(self, header: Header, click: Detection2D) -> None:
        mapper = self._context.mapper
        class_name = _get_class_name(click)
        position = click.bbox.center.position
        fingerprint = _create_fingerprint(header, position.x, position.y)
        if mapper.is_repeated_label(click.id, class_name, fingerprint):
            return  # its frame may no longer be buffered
        if mapper.pose_conflict:
            raise InputError(mapper.pose_conflict)
        try:
            camera, pose, pixels = self._pipeline.locate_pixels(
                to_nanoseconds(header.stamp), header.frame_id, np.array([[position.x, position.y]])
            )
        except InputError as error:
            raise RetryableInputError(str(error)) from error
        edits.finish_rebuild(mapper)
        mapper.add_pixel_label(camera, pose, pixels, class_name, click.id, fingerprint=fingerprint)

    def _add_point_label(self, header: Header, click: Detection3D) -> None:
        mapper = self._context.mapper
        class_name = _get_class_name(click)
        position = messages.get_coordinates(click.bbox.center.position)
        # In the map frame the stamp has no effect, so a repeat may have a different one.
        fingerprint_header = Header() if self._context.is_map_frame(header.frame_id) else header
        fingerprint = _create_fingerprint(fingerprint_header, *position.tolist())
        if not mapper.is_repeated_label(click.id, class_name, fingerprint):
            point = transform_points(self._context.lookup_transform_to_map(header), position)
            mapper.add_label(point, class_name, click.id, fingerprint=fingerprint)

    def _answer_question(self, _: Header, answer: Detection3D) -> None:
        class_name = _get_class_name(answer) if answer.results else None
        self._context.mapper.answer(answer.id, class_name)


def _merge_headers(detection_header: Header, array_header: Header) -> Header:
    """Return the detection's header, with its empty fields taken from the array's."""
    has_stamp = to_nanoseconds(detection_header.stamp) != 0
    return Header(
        frame_id=detection_header.frame_id or array_header.frame_id,
        stamp=detection_header.stamp if has_stamp else array_header.stamp,
    )


def _create_fingerprint(header: Header, *coordinates: float) -> str:
    """Identify a click as it was sent, since its transform to the map changes with time."""
    return json.dumps([header.frame_id, to_nanoseconds(header.stamp), *coordinates])


def _get_class_name(detection: Detection2D | Detection3D) -> str:
    if not detection.results:
        raise InputError("it names no class in results[0].hypothesis.class_id")
    return detection.results[0].hypothesis.class_id
