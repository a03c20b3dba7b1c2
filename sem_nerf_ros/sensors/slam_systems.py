"""Adapters that turn the messages of a SLAM system into its optimised, stamped trajectory.

Messages are read by field name, so no system's package is imported.
"""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.trajectory import MAX_SAMPLES, NANOSECONDS_PER_SECOND
from sem_nerf_ros.sensors import messages
from sem_nerf_ros.sensors.corrected_path import StampedPath
from sem_nerf_ros.sensors.messages import Message, to_nanoseconds, to_transform_sample

MIN_POSE_INTERVAL_NS = NANOSECONDS_PER_SECOND // 10  # denser trajectories are subsampled


class SlamInput(NamedTuple):
    name: str  # of a topic or a service, relative to the system's namespace
    type_name: str
    handle_message: Callable[[Message], None]


class SlamAdapter:
    """Handlers only store messages. `create_path` converts them."""

    DEFAULT_NAMESPACE: ClassVar[str] = ""
    # The relative name and the type of a topic that identifies the system in a graph.
    SIGNATURE: ClassVar[tuple[str, str]]

    def get_inputs(self) -> list[SlamInput]:
        raise NotImplementedError

    def create_path(self) -> StampedPath:
        raise NotImplementedError


class RtabmapAdapter(SlamAdapter):
    """`mapGraph` has poses by node id, and `info` gives each id its stamp."""

    DEFAULT_NAMESPACE = "/rtabmap"
    SIGNATURE = ("mapGraph", "rtabmap_msgs/msg/MapGraph")

    def __init__(self) -> None:
        self._stamps: dict[int, int] = {}  # by node id
        self._last_id = 0
        self._graph: Message | None = None

    def get_inputs(self) -> list[SlamInput]:
        return [
            SlamInput(*self.SIGNATURE, self._set_graph),
            SlamInput("info", "rtabmap_msgs/msg/Info", self._add_info),
        ]

    def create_path(self) -> StampedPath:
        graph = self._graph
        if graph is None:
            return StampedPath("", {})
        samples = {
            self._stamps[node_id]: to_transform_sample(pose)
            for node_id, pose in zip(graph.poses_id, graph.poses)
            if node_id in self._stamps  # landmarks and earlier sessions have no stamp
        }
        return StampedPath(graph.header.frame_id, samples)

    def _set_graph(self, graph: Message) -> None:
        self._graph = graph

    def _add_info(self, info: Message) -> None:
        if info.ref_id <= 0:
            return
        if info.ref_id < self._last_id:  # RTAB-Map was reset, and reuses its ids
            self._stamps.clear()
            self._graph = None
        self._last_id = info.ref_id
        # An info that is published again has the current time as its stamp.
        self._stamps.setdefault(info.ref_id, to_nanoseconds(info.header.stamp))


class SlamToolboxAdapter(SlamAdapter):
    """`new_node_event` adds a node, and `pose_graph` moves the nodes after a loop closure.

    An event has the stamp of the newest scan. The `pose` at the same position has the node's own.
    """

    SIGNATURE = ("slam_toolbox/new_node_event", "slam_toolbox/msg/NewNodeEvent")

    def __init__(self) -> None:
        self._events: dict[int, Message] = {}  # by node id
        self._optimized_poses: dict[int, Message] = {}  # by node id
        self._scan_stamps: dict[tuple[float, ...], int] = {}  # by `_get_planar_key`
        self._frame_id = ""

    def get_inputs(self) -> list[SlamInput]:
        return [
            SlamInput(*self.SIGNATURE, self._add_event),
            SlamInput("slam_toolbox/pose_graph", "slam_toolbox/msg/PoseGraph", self._set_graph),
            SlamInput("pose", messages.POSE_WITH_COVARIANCE, self._add_scan_pose),
        ]

    def create_path(self) -> StampedPath:
        samples = {}
        for node_id, event in self._events.items():
            event_stamp_ns = to_nanoseconds(event.stamp)
            stamp_ns = self._scan_stamps.get(_get_planar_key(event.pose), event_stamp_ns)
            samples[stamp_ns] = to_transform_sample(self._optimized_poses.get(node_id, event.pose))
        return StampedPath(self._frame_id, samples)

    def _add_event(self, event: Message) -> None:
        if event.new_node_id in self._events:  # slam_toolbox was reset, and reuses its ids
            self._events.clear()
            self._optimized_poses.clear()
        self._events[event.new_node_id] = event
        self._optimized_poses.pop(event.new_node_id, None)

    def _set_graph(self, graph: Message) -> None:
        self._frame_id = graph.header.frame_id
        self._optimized_poses = {node.node_id: node.pose for node in graph.nodes}

    def _add_scan_pose(self, message: Message) -> None:
        self._frame_id = message.header.frame_id
        key = _get_planar_key(messages.get_pose(message))
        self._scan_stamps[key] = to_nanoseconds(message.header.stamp)


class PolledAdapter(SlamAdapter):
    """A system whose trajectory is the response of a service, which the node polls."""

    def __init__(self) -> None:
        self._poses: list[Message] = []  # PoseStamped

    def create_path(self) -> StampedPath:
        samples = {}
        last_interval = None
        for pose in self._poses[-MAX_SAMPLES:]:
            stamp_ns = to_nanoseconds(pose.header.stamp)
            if stamp_ns // MIN_POSE_INTERVAL_NS != last_interval:
                last_interval = stamp_ns // MIN_POSE_INTERVAL_NS
                samples[stamp_ns] = to_transform_sample(pose.pose)
        return StampedPath(self._poses[0].header.frame_id if self._poses else "", samples)


class CartographerAdapter(PolledAdapter):
    SIGNATURE = ("trajectory_node_list", "visualization_msgs/msg/MarkerArray")
    SERVICE_TYPE = "cartographer_ros_msgs/srv/TrajectoryQuery"

    def get_inputs(self) -> list[SlamInput]:
        return [SlamInput("trajectory_query", self.SERVICE_TYPE, self._set_response)]

    def _set_response(self, response: Message) -> None:
        if response.status.code:
            raise InputError(f"Cartographer refused the query: {response.status.message}")
        self._poses = response.trajectory


class IsaacAdapter(PolledAdapter):
    SIGNATURE = ("visual_slam/tracking/slam_path", messages.PATH)
    SERVICE_TYPE = "isaac_ros_visual_slam_interfaces/srv/GetAllPoses"

    def get_inputs(self) -> list[SlamInput]:
        return [SlamInput("visual_slam/get_all_poses", self.SERVICE_TYPE, self._set_response)]

    def _set_response(self, response: Message) -> None:
        if response.success:  # false until tracking has begun
            self._poses = response.poses


ADAPTER_TYPES: dict[str, type[SlamAdapter]] = {  # by the setting slam_system
    "rtabmap": RtabmapAdapter,
    "slam_toolbox": SlamToolboxAdapter,
    "cartographer": CartographerAdapter,
    "isaac": IsaacAdapter,
}


def discover_slam_settings(topics: Mapping[str, str]) -> dict[str, str]:
    """Return the settings for the first SLAM system among `topics`, their types by name."""
    for system, adapter_type in ADAPTER_TYPES.items():
        name, type_name = adapter_type.SIGNATURE
        for topic in sorted(topics):
            absolute_topic = messages.to_absolute_topic(topic)
            if topics[topic] == type_name and absolute_topic.endswith(f"/{name}"):
                namespace = posixpath.normpath(absolute_topic.removesuffix(name))
                is_default = namespace == (adapter_type.DEFAULT_NAMESPACE or "/")
                return {"slam_system": system, "slam_namespace": "" if is_default else namespace}
    return {}


def _get_planar_key(pose: Message) -> tuple[float, ...]:
    """Return x, y and a function of the yaw that is independent of the quaternion's sign."""
    rotation = pose.orientation
    return pose.position.x, pose.position.y, round(rotation.z * rotation.w, 6)
