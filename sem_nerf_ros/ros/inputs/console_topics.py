"""The console's request and reply topics. They expose keyframe photos: see `serve_console`."""

from __future__ import annotations

import threading

from rclpy.node import Node
from std_msgs.msg import String, UInt8MultiArray

from sem_nerf_ros.console.dispatcher import MAX_PENDING_REQUESTS, RequestDispatcher
from sem_nerf_ros.console.view_cache import LiveFrame
from sem_nerf_ros.mapping.persistence import MapStore
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.common.qos import create_profile
from sem_nerf_ros.ros.runtime.context import NodeContext
from sem_nerf_ros.sensors.frame_pipeline import FramePipeline

REQUEST_QOS = create_profile(depth=MAX_PENDING_REQUESTS)
REPLY_QOS = create_profile(depth=32)


class ConsoleTopics:
    def __init__(
        self,
        node: Node,
        context: NodeContext,
        pipeline: FramePipeline,
        map_store: MapStore,
        wake_event: threading.Event,
    ) -> None:
        self._context = context
        self._map_store = map_store
        self._wake_event = wake_event
        self._publisher = node.create_publisher(UInt8MultiArray, "~/console/reply", REPLY_QOS)
        self._dispatcher = RequestDispatcher(
            self._publish_reply, pipeline.get_corrected_pose, context.exported_paths
        )
        node.create_subscription(String, "~/console/request", self._on_request, REQUEST_QOS)

    @property
    def has_pending_requests(self) -> bool:
        return self._dispatcher.has_pending_requests

    @property
    def has_new_requests(self) -> bool:
        return self._dispatcher.has_new_requests

    def serve_requests(self, urgent_only: bool) -> None:
        """Serve the queued requests. Call it on the mapper's thread."""
        frame = self._context.live_frame
        pose = self._context.live_pose
        live_frame = LiveFrame(frame.camera, pose, frame.images.color) if frame and pose else None
        self._dispatcher.serve(self._map_store, live_frame, urgent_only)

    def _on_request(self, request: String) -> None:
        self._dispatcher.submit(request.data)
        self._wake_event.set()

    def _publish_reply(self, reply: bytes) -> None:
        self._publisher.publish(UInt8MultiArray(data=messages.pack_array(reply)))
