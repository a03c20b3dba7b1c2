"""The classes, the stored labels and the open questions, on latched topics."""

from __future__ import annotations

from functools import lru_cache

from rclpy.node import Node
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from vision_msgs.msg import Detection3D, Detection3DArray, LabelInfo, VisionClass
from visualization_msgs.msg import InteractiveMarkerUpdate, MarkerArray

from sem_nerf_ros.core import visualization
from sem_nerf_ros.core.geometry.trajectory import NANOSECONDS_PER_SECOND
from sem_nerf_ros.core.results import Request
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.outputs.rviz import RvizControls
from sem_nerf_ros.ros.runtime.context import NodeContext
from sem_nerf_ros.ros.runtime.error_log import ErrorLog
from sem_nerf_ros.ros.runtime.lazy_publishing import (
    MessageFactory,
    PublicationTask,
    Version,
    create_latched_publishers,
)

CAPTION_CANDIDATE_COUNT = 3
QUESTION_TIME_FRACTION = 0.15
DETECTION_CACHE_SIZE = 1 << 14
ACKNOWLEDGEMENT_TYPES = {"labels": Detection3DArray, "classes": LabelInfo}
QUESTION_TYPES = {
    "label_requests": Detection3DArray,
    "label_requests/image": Image,
    "label_requests/markers": MarkerArray,
    "menu/update": InteractiveMarkerUpdate,
}


class LabelTopics:
    """`~/labels` acknowledges labels: one is in `mapper.labels` only once the journal has it."""

    def __init__(
        self, node: Node, context: NodeContext, rviz: RvizControls, error_log: ErrorLog
    ) -> None:
        self._context = context
        self._rviz = rviz
        self.acknowledgement_task = PublicationTask(
            "~/labels",
            create_latched_publishers(node, ACKNOWLEDGEMENT_TYPES),
            self._get_label_version,
            lambda: {"labels": self._create_label_list, "classes": self._create_class_list},
            error_log,
        )
        self.question_task = PublicationTask(
            "~/label_requests",
            create_latched_publishers(node, QUESTION_TYPES),
            context.get_version,
            self._prepare_questions,
            error_log,
            time_fraction=QUESTION_TIME_FRACTION,
        )

    def _get_label_version(self) -> Version:
        context = self._context
        label_state = (context.mapper.label_revision, len(context.mapper.classes))
        return Version((context.map_generation, context.correction_count, label_state))

    def _create_class_list(self) -> LabelInfo:
        mapper = self._context.mapper
        class_map = [
            VisionClass(class_id=int(class_id), class_name=semantic_class.name)
            for semantic_class in mapper.classes
            for class_id in semantic_class.ids
        ]
        threshold = float(mapper.config.min_confidence)
        header = self._context.create_header()
        return LabelInfo(header=header, class_map=class_map, threshold=threshold)

    def _create_label_list(self) -> Detection3DArray:
        mapper = self._context.mapper
        header = self._context.create_header()
        detections = []
        for label in mapper.labels.values():
            point = tuple(label.point.tolist())
            class_name = mapper.classes[label.class_id].name
            detections.append(_create_label_detection(header.frame_id, label.id, point, class_name))
        return Detection3DArray(header=header, detections=detections)

    def _prepare_questions(self) -> dict[str, MessageFactory]:
        mapper = self._context.mapper
        header = self._context.create_header()
        questions = mapper.requests(mapper.config.max_requests)
        factories: dict[str, MessageFactory] = {
            "label_requests": lambda: _create_question_list(header, questions),
            "label_requests/markers": lambda: self._rviz.create_markers(questions),
            "menu/update": lambda: self._rviz.create_menu_update(questions),
        }
        if questions:
            factories["label_requests/image"] = lambda: self._create_question_image(questions[0])
        return factories

    def _create_question_image(self, question: Request) -> Image:
        mapper = self._context.mapper
        keyframe = mapper.keyframes[question.keyframe]
        background = mapper.keyframe_images(question.keyframe).color
        if background is None:
            labels = mapper.render(keyframe.camera, keyframe.pose).labels
            background = visualization.colorize_labels(labels, mapper.classes.build_palette())
        elif not self._context.startup_settings.serve_console:  # photos are published only with it
            background = mapper.render(keyframe.camera, keyframe.pose).color
        candidates = ", ".join(question.candidates[:CAPTION_CANDIDATE_COUNT])
        suggestion = f"{candidates}?" if candidates else ""
        caption = f"What is this? {suggestion} ({question.id})"
        pixels = visualization.draw_question(background, question.pixel, caption)
        stamp_ns = round(keyframe.stamp * NANOSECONDS_PER_SECOND)
        header = messages.create_header(self._context.map_frame, stamp_ns)
        return messages.create_image(header, pixels)


def _create_question_list(header: Header, questions: list[Request]) -> Detection3DArray:
    detections = []
    for question in questions:
        scores = zip(question.candidates, question.probabilities)
        detections.append(messages.create_detection(header, question.id, question.point, scores))
    return Detection3DArray(header=header, detections=detections)


# The whole list is published after every click, and rclpy constructs messages slowly.
@lru_cache(maxsize=DETECTION_CACHE_SIZE)
def _create_label_detection(
    frame_id: str, label_id: str, point: tuple[float, ...], class_name: str
) -> Detection3D:
    header = messages.create_header(frame_id)
    return messages.create_detection(header, label_id, point, [(class_name, 1.0)])
