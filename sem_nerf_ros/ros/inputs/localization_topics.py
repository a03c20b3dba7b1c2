"""The robot's pose in the map: `initialpose` in, and poses and transforms out."""

from __future__ import annotations

import threading

import numpy as np
from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from rclpy.node import Node
from tf2_msgs.msg import TFMessage

from sem_nerf_ros.core.geometry.poses import invert_pose
from sem_nerf_ros.core.geometry.transform_tree import normalize_frame_name
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.common.polling import Poller
from sem_nerf_ros.ros.common.qos import LATCHED, create_profile
from sem_nerf_ros.ros.common.qos_matching import AdaptiveSubscription
from sem_nerf_ros.ros.runtime.context import NodeContext
from sem_nerf_ros.ros.runtime.error_log import ErrorLog
from sem_nerf_ros.sensors.frame_pipeline import Frame, FramePipeline
from sem_nerf_ros.sensors.messages import POSE_WITH_COVARIANCE, get_pose, to_pose_matrix

POSE_QOS = create_profile(depth=30)
TF_QOS = create_profile(depth=100)


class LocalizationTopics:
    def __init__(
        self,
        node: Node,
        context: NodeContext,
        pipeline: FramePipeline,
        poller: Poller,
        error_log: ErrorLog,
    ) -> None:
        self._context = context
        self._pipeline = pipeline
        self._error_log = error_log
        self._settings = settings = context.sensor_settings
        self._lock = threading.Lock()  # hints arrive on the receiving thread
        self._pending_hints: dict[str, PoseWithCovarianceStamped] = {}  # by camera
        self._published_transform: np.ndarray | None = None
        self._pose_publishers = {
            camera: node.create_publisher(PoseStamped, _get_pose_topic(camera), POSE_QOS)
            for camera in settings.cameras
        }
        tf_topic, static_topic = settings.tf_topics
        self._static_publisher = node.create_publisher(TFMessage, static_topic, LATCHED)
        if settings.pose_source == "track":
            self._tf_publisher = node.create_publisher(TFMessage, tf_topic, TF_QOS)
        self.hint_subscription = AdaptiveSubscription(
            node, poller, "initialpose", POSE_WITH_COVARIANCE, self._on_hint
        )

    def apply_hint(self, frame: Frame) -> None:
        """Give the mapper a pending hint for the camera of `frame`, which it receives next."""
        with self._lock:
            hint = self._pending_hints.pop(frame.source, None)
        if hint is None:
            return
        frames = self._context.frames
        with self._error_log.log_exceptions("applying initialpose"):
            frame_id = normalize_frame_name(hint.header.frame_id)
            # Tools name the world frame, even while it has no transform to the stored map.
            if frames.T_map_world is None and frame_id == frames.world_frame:
                frame_id = frames.stored_frame
            T_map_base = frames.lookup_transform(frame_id, None) @ to_pose_matrix(get_pose(hint))
            T_map_camera = T_map_base @ self._pipeline.compute_base_mount(frame)
            self._context.mapper.set_pose_hint(T_map_camera, frame.source)

    def update_transform(self) -> None:
        """Publish the stored map's frame below the world frame, if the transform has changed."""
        context = self._context
        transforms = [
            context.mapper.get_localization(camera).T_map_source
            for camera in self._settings.cameras
        ]
        T_map_world = next((matrix for matrix in transforms if matrix is not None), None)
        if self._settings.pose_source == "track":  # the node itself defines the world frame
            T_map_world = np.eye(4)
        context.set_world_transform(T_map_world)
        if T_map_world is None:
            return
        published = self._published_transform
        if published is not None and np.array_equal(T_map_world, published):
            return
        self._published_transform = T_map_world
        header = context.create_header(context.frames.world_frame)
        child_frame = context.frames.stored_frame
        transform = messages.create_transform(header, child_frame, invert_pose(T_map_world))
        self._static_publisher.publish(TFMessage(transforms=[transform]))

    def publish_pose(self, frame: Frame, T_map_camera: np.ndarray) -> None:
        header = messages.create_header(self._context.map_frame, frame.stamp_ns)
        message = PoseStamped(header=header, pose=messages.create_pose(T_map_camera))
        self._pose_publishers[frame.source].publish(message)
        if frame.pose is not None:
            return
        with self._error_log.log_exceptions("publishing the tracked transform"):
            header = messages.create_header(self._context.frames.world_frame, frame.stamp_ns)
            root_frame_id, T_map_root = self._pipeline.compute_root_pose(frame, T_map_camera)
            transform = messages.create_transform(header, root_frame_id, T_map_root)
            self._tf_publisher.publish(TFMessage(transforms=[transform]))

    def _on_hint(self, hint: PoseWithCovarianceStamped) -> None:
        with self._lock:
            self._pending_hints = dict.fromkeys(self._settings.cameras, hint)


def _get_pose_topic(camera: str) -> str:
    namespace = camera.strip("/")
    return f"~/{namespace}/pose" if namespace else "~/pose"
