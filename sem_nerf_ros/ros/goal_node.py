"""Sends Nav2 to what a text on `go_to` names, such as "the chair in the kitchen"."""

from __future__ import annotations

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseStamped
from rclpy.node import Node
from std_msgs.msg import Header, String
from vision_msgs.msg import Detection3DArray

from sem_nerf_ros.ros.common.lifecycle import run_node

QUEUE_DEPTH = 10
RESEND_PERIOD_S = 2.0  # a request or its reply is lost while the nodes discover each other
MAX_REQUEST_COUNT = 10  # for one command, so that a late reply does not move the robot


class GoalNode(Node):
    """It forwards only the reply to its own newest request, so no other query moves the robot."""

    def __init__(self) -> None:
        super().__init__("goal_node")
        self.pending_text: str | None = None
        self.request_count = 0
        self.resend_timer = self.create_timer(RESEND_PERIOD_S, self.publish_request)
        self.request_publisher = self.create_publisher(String, "goal/text", QUEUE_DEPTH)
        self.goal_publisher = self.create_publisher(PoseStamped, "goal_pose", QUEUE_DEPTH)
        self.create_subscription(
            Detection3DArray, "semantic_mapper/goal/results", self.on_results, QUEUE_DEPTH
        )
        self.create_subscription(
            DiagnosticStatus, "semantic_mapper/goal/status", self.on_status, QUEUE_DEPTH
        )
        self.create_subscription(String, "go_to", self.on_command, QUEUE_DEPTH)

    def on_command(self, command: String) -> None:
        self.pending_text = command.data
        self.request_count = 0
        self.resend_timer.reset()
        self.publish_request()

    def publish_request(self) -> None:
        if self.pending_text is None:
            return
        if self.request_count == MAX_REQUEST_COUNT:
            self.discard_command("goal/text was not answered")
            return
        self.request_count += 1
        self.request_publisher.publish(String(data=self.pending_text))

    def discard_command(self, reason: str) -> None:
        self.get_logger().warning(f"No goal for {self.pending_text!r}: {reason}")
        self.pending_text = None

    def on_results(self, results: Detection3DArray) -> None:
        for goal in results.detections:
            if goal.id == self.pending_text:
                self.pending_text = None
                header = Header(frame_id=goal.header.frame_id)  # stamp 0: the newest transform
                pose = goal.results[0].pose.pose
                self.goal_publisher.publish(PoseStamped(header=header, pose=pose))
                self.get_logger().info(f"Sent the goal for {goal.id!r}.")

    def on_status(self, status: DiagnosticStatus) -> None:
        if status.level == DiagnosticStatus.ERROR and status.name == self.pending_text:
            self.discard_command(status.message)


def main() -> None:
    run_node(GoalNode)


if __name__ == "__main__":
    main()
