"""An example node that answers the mapper's questions. Put your model in `classify_question`."""

from __future__ import annotations

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from vision_msgs.msg import (
    Detection3D,
    Detection3DArray,
    ObjectHypothesis,
    ObjectHypothesisWithPose,
)

from sem_nerf_ros.ros.common.lifecycle import run_node

ANSWER_PERIOD_S = 1.0
FLOOR_TOLERANCE_M = 0.01


class AnsweringNode(Node):
    def __init__(self) -> None:
        super().__init__("answering_node")
        self.floor_height = self.declare_parameter("floor_height", 0.0).value
        self.ceiling_height = self.declare_parameter("ceiling_height", 2.3).value
        self.questions: list[Detection3D] = []
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.create_subscription(
            Detection3DArray, "semantic_mapper/label_requests", self.on_questions, latched
        )
        self.answer_publisher = self.create_publisher(Detection3DArray, "labels/answers", 10)
        self.create_timer(ANSWER_PERIOD_S, self.publish_answer)

    def classify_question(self, question: Detection3D) -> str | None:
        """Return the class at the question's point, or None if it is unknown.

        The point is in the map frame. `question.results` has the mapper's candidate classes.
        """
        height = question.bbox.center.position.z
        if abs(height - self.floor_height) < FLOOR_TOLERANCE_M:
            return "floor"
        return "ceiling" if height > self.ceiling_height else None

    def on_questions(self, message: Detection3DArray) -> None:
        self.questions = list(message.detections)

    def publish_answer(self) -> None:
        """Answer one question. It stays listed until its answer is stored, which gives retries."""
        for question in self.questions:
            class_name = self.classify_question(question)
            if not class_name:
                continue  # an empty answer means "can't tell", and closes the question for everyone
            hypothesis = ObjectHypothesis(class_id=class_name, score=1.0)
            result = ObjectHypothesisWithPose(hypothesis=hypothesis)
            answer = Detection3D(id=question.id, results=[result])
            self.answer_publisher.publish(Detection3DArray(detections=[answer]))
            self.get_logger().info(f"{question.id} is {class_name}")
            return


def main() -> None:
    run_node(AnsweringNode)
