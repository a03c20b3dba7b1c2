"""What a planner reads, on latched topics: 2D grids, objects, rooms and the scene graph."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from concurrent.futures import Executor

from nav_msgs.msg import OccupancyGrid
from rclpy.node import Node
from std_msgs.msg import Header, String
from vision_msgs.msg import Detection3D, Detection3DArray
from visualization_msgs.msg import MarkerArray

from sem_nerf_ros.core.slices import Slices
from sem_nerf_ros.navigation.results import MapObject
from sem_nerf_ros.navigation.scene import Scene
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.outputs.filter_info import publish_filter_info
from sem_nerf_ros.ros.outputs.grid_encoder import GridEncoder
from sem_nerf_ros.ros.outputs.keepout_topic import KeepoutTopic
from sem_nerf_ros.ros.outputs.local_frame import LocalFrame
from sem_nerf_ros.ros.outputs.markers import MarkerBuilder
from sem_nerf_ros.ros.runtime.context import NodeContext
from sem_nerf_ros.ros.runtime.error_log import ErrorLog
from sem_nerf_ros.ros.runtime.lazy_publishing import (
    DEFAULT_PERIOD_S,
    MessageFactory,
    PublicationTask,
    Version,
    VersionedPublisher,
    create_latched_publishers,
)
from sem_nerf_ros.ros.runtime.sliced_jobs import SlicedJobRunner
from sem_nerf_ros.ros.runtime.surface_feed import SurfaceFeed

SCENE_GRAPH_TYPES = {
    "objects": Detection3DArray,
    "scene_graph": String,
    "objects/markers": MarkerArray,
    "rooms/markers": MarkerArray,
}


class PlanningTopics:
    """The mapper's thread only collects a `Scene`. The executor computes the messages from it.

    Attributes:
        tasks: by descending priority.
    """

    def __init__(
        self,
        node: Node,
        context: NodeContext,
        local_frame: LocalFrame,
        error_log: ErrorLog,
        executor: Executor,
        runner: SlicedJobRunner,
    ) -> None:
        self._context = context
        self._local_frame = local_frame
        self._grid_encoder = GridEncoder(node)
        self._subscribed_topics: set[str] = set()
        self._detections: dict[str, tuple[MapObject, Detection3D]] = {}  # published last, by id
        publish_filter_info(node)
        self.feed = feed = SurfaceFeed(context, runner, self._collect_scene, self._precompute)
        keepout_topic = KeepoutTopic(node, context, self._grid_encoder, error_log, executor, feed)
        self._publishers: dict[str, VersionedPublisher] = dict(keepout_topic.publishers)

        def create_task(
            message_types: Mapping[str, type],
            get_version: Callable[[], Version],
            prepare_messages: Callable[[Scene], Mapping[str, MessageFactory]],
            period_s: float = 0.0,  # the feed limits the rate
        ) -> PublicationTask:
            publishers = create_latched_publishers(node, message_types)
            self._publishers.update(publishers)
            return PublicationTask(
                f"~/{next(iter(message_types))}",
                publishers,
                get_version,
                lambda: prepare_messages(scene) if (scene := feed.get_value()) else {},
                error_log,
                get_period_s=lambda: period_s,
                executor=executor,
                # During a rebuild, a label that has moved may lie on a surface that has not.
                is_suspended=lambda: context.mapper.is_rebuilding or feed.is_outdated,
            )

        self.tasks = [
            keepout_topic.task,
            create_task(
                {"speed_mask": OccupancyGrid},
                lambda: feed.version.extend(context.keepout_settings),
                self._prepare_speed_mask,
            ),
            create_task(SCENE_GRAPH_TYPES, lambda: feed.version, self._prepare_scene_graph),
            create_task(
                {"occupancy": OccupancyGrid}, self._get_occupancy_version, self._prepare_occupancy
            ),
            create_task(
                {"current_room": String},
                self._get_room_version,
                self._prepare_room,
                DEFAULT_PERIOD_S,
            ),
        ]
        feed.publishers += self._publishers.values()

    def _get_occupancy_version(self) -> Version:
        """A label does not change the obstacles, so it is no reason for an update."""
        edit_state = self.feed.surface_key, self._context.occupancy_settings
        return Version(edit_state, self.feed.version.scene_state)

    def _get_room_version(self) -> Version:
        frame = self._context.live_frame
        version = self.feed.version.extend(frame is None)
        return Version(version.edit_state, (version.scene_state, frame and frame.stamp_ns))

    def _collect_scene(self, previous: Scene | None) -> Slices[Scene]:
        context = self._context
        if previous is None:  # `_precompute` runs on a thread that may not read the publishers
            self._subscribed_topics = {
                name for name, publisher in self._publishers.items() if publisher.subscriber_count
            }
        return context.mapper.collect_scene_in_slices(context.settings.level, previous)

    def _precompute(self, scene: Scene) -> None:
        topics = self._subscribed_topics
        if "keepout" in topics:
            scene.compute_keepout_mask(self._context.keepout_settings)
        if "speed_mask" in topics:
            scene.compute_speed_mask(self._context.keepout_settings)
        if "occupancy" in topics:
            scene.compute_occupancy_grid(self._context.occupancy_settings)
        if not topics.isdisjoint({*SCENE_GRAPH_TYPES, "current_room"}):
            scene.compute_scene_graph()

    def _prepare_speed_mask(self, scene: Scene) -> dict[str, MessageFactory]:
        header = self._context.create_header()
        settings = self._context.keepout_settings
        create_message = self._grid_encoder.create_message
        return {"speed_mask": lambda: create_message(header, scene.compute_speed_mask(settings))}

    def _prepare_occupancy(self, scene: Scene) -> dict[str, MessageFactory]:
        header = self._context.create_header()
        settings = self._context.occupancy_settings
        create_message = self._grid_encoder.create_message
        return {"occupancy": lambda: create_message(header, scene.compute_occupancy_grid(settings))}

    def _prepare_room(self, scene: Scene) -> dict[str, MessageFactory]:
        position = self._context.camera_position
        if position is None:
            return {"current_room": String}

        def create_message() -> String:
            room = scene.find_room_at(position)
            return String(data=room.name if room else "")

        return {"current_room": create_message}

    def _create_objects(self, header: Header, objects: list[MapObject]) -> Detection3DArray:
        """A message is slow to construct, so that of an unchanged object is reused."""
        previous, self._detections = self._detections, {}
        for item in objects:
            old_item, detection = previous.get(item.id, (None, None))
            if detection is None or old_item is not item:
                detection = create_box_detection(header, item)
            detection.header = header
            self._detections[item.id] = item, detection
        detections = [detection for _, detection in self._detections.values()]
        return Detection3DArray(header=header, detections=detections)

    def _prepare_scene_graph(self, scene: Scene) -> dict[str, MessageFactory]:
        header = self._context.create_header()
        palette = self._context.mapper.classes.build_palette().copy()
        object_markers = MarkerBuilder(self._local_frame)
        room_markers = MarkerBuilder(self._local_frame)

        def create_object_markers() -> MarkerArray:
            object_markers.add_objects(scene.find_objects(), palette)
            return object_markers.build_array()

        def create_room_markers() -> MarkerArray:
            room_markers.add_rooms(scene.compute_scene_graph())
            return room_markers.build_array()

        return {
            "objects": lambda: self._create_objects(header, scene.find_objects()),
            "scene_graph": lambda: String(data=json.dumps(scene.compute_scene_graph().to_json())),
            "objects/markers": create_object_markers,
            "rooms/markers": create_room_markers,
        }


def create_box_detection(header: Header, item: MapObject) -> Detection3D:
    scores = [(item.class_name, item.confidence)]
    detection = messages.create_detection(header, item.id, item.center, scores)
    detection.bbox.center = messages.create_pose(item.pose)
    detection.bbox.size = messages.create_vector(item.size)
    detection.results[0].pose.pose = detection.bbox.center
    return detection
