"""The active map and the state that belongs to it."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from rclpy.impl.rcutils_logger import RcutilsLogger
from std_msgs.msg import Header

from sem_nerf_ros.console.anchors import AnchoredPose
from sem_nerf_ros.core.config import Config
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.mapping.persistence import MapStore
from sem_nerf_ros.navigation.settings import KeepoutSettings, OccupancySettings
from sem_nerf_ros.ros.common import messages
from sem_nerf_ros.ros.common.parameters import Parameters
from sem_nerf_ros.ros.runtime.error_log import ErrorLog
from sem_nerf_ros.ros.runtime.jobs import RetryableInputError
from sem_nerf_ros.ros.runtime.lazy_publishing import Version
from sem_nerf_ros.ros.runtime.map_frames import MapFrames
from sem_nerf_ros.ros.runtime.settings import DynamicSettings, StartupSettings
from sem_nerf_ros.sensors.frame_pipeline import Frame, FramePipeline
from sem_nerf_ros.sensors.messages import to_nanoseconds
from sem_nerf_ros.sensors.settings import SensorSettings
from sem_nerf_ros.storage import archive
from sem_nerf_ros.storage.files import resolve_path

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper


class NodeContext:
    """The state that changes while the node runs: the active map, live frame and settings.

    It belongs to the mapper's thread. ROS callbacks reach the map through a `JobQueue`.

    Attributes:
        live_frame: the newest frame that has a pose.
        live_pose: that frame's pose, anchored to keyframes so that it follows loop closures.
        requested_keepout_classes: the parameter's last explicit value, added to every new map.
        map_generation: incremented when another map becomes active, or `map_frame` changes.
        exported_paths: the files that `~/export` has written, which a console may download.
        correction_count: incremented when a loop closure moves keyframes and their labels.
    """

    def __init__(
        self,
        parameters: Parameters,
        map_store: MapStore,
        pipeline: FramePipeline,
        error_log: ErrorLog,
        logger: RcutilsLogger,
        node_name: str,
    ) -> None:
        self._parameters = parameters
        self._map_store = map_store
        self._pipeline = pipeline
        self._error_log = error_log
        self._logger = logger
        self._last_consistent_time = time.monotonic()  # when no rebuild was last in progress
        self.sensor_settings = parameters[SensorSettings]
        self.startup_settings = parameters[StartupSettings]
        stored_frame = f"{node_name.strip('/')}_map"
        self.frames = MapFrames(self.sensor_settings.map_frame, stored_frame, pipeline.tree)
        self.live_frame: Frame | None = None
        self.live_pose: AnchoredPose | None = None
        self.requested_keepout_classes = parameters[KeepoutSettings].keepout_classes
        self.is_paused = False
        self.map_generation = 0
        self.correction_count = 0
        self.exported_paths: list[Path] = []

    @property
    def mapper(self) -> Mapper:
        return self._map_store.mapper

    @property
    def map_frame(self) -> str:
        """The frame id of the map's coordinates. It can change, so do not store it."""
        return self.frames.output_frame

    @property
    def settings(self) -> DynamicSettings:
        return self._parameters[DynamicSettings]

    @property
    def keepout_settings(self) -> KeepoutSettings:
        return self._parameters[KeepoutSettings]

    @property
    def occupancy_settings(self) -> OccupancySettings:
        return self._parameters[OccupancySettings]

    @property
    def camera_position(self) -> np.ndarray | None:
        """The (3,) position of the live frame's camera in the map frame."""
        return None if self.live_pose is None else self.live_pose.pose[:3, 3]

    @property
    def rebuild_duration_s(self) -> float:
        """The time since `record_rebuild_state` last found no rebuild in progress."""
        return time.monotonic() - self._last_consistent_time

    def record_rebuild_state(self) -> None:
        if not self.mapper.is_rebuilding:
            self._last_consistent_time = time.monotonic()

    def check_map_frame(self, map_path: str | Path, remedy: str) -> None:
        """Raise an InputError if the stored map has another frame, and no depth can align it."""
        settings = self.sensor_settings
        if settings.use_depth:
            return
        stored_frame = archive.read_meta(resolve_path(map_path))["frame_id"]
        if stored_frame and stored_frame != settings.map_frame:
            raise InputError(
                f"{map_path} was mapped in the frame {stored_frame!r}, "
                f"but map_frame is {settings.map_frame!r} and use_depth is false; {remedy}"
            )

    def activate_map(self) -> None:
        """Start working on the store's map, which is new, resumed or loaded."""
        mapper = self.mapper
        world_frame = self.frames.world_frame
        is_tracked = self.sensor_settings.pose_source == "track"
        if is_tracked or not mapper.keyframes or not mapper.frame_id:
            mapper.frame_id = world_frame
        self.frames.reset(is_separate=mapper.frame_id != world_frame)
        self.clear_live_frame()
        self.map_generation += 1
        self._pipeline.reset()
        self._apply_config_overrides()
        if len(mapper.classes) == 0 and not mapper.read_only:
            with self._error_log.log_exceptions("adding the parameter's classes"):
                for class_name in self.startup_settings.classes:
                    mapper.add_class(class_name)
        # A read-only map refuses the call, which is right only if it lacks a requested zone.
        lacks_zone = not set(self.requested_keepout_classes) <= set(mapper.keepout_classes)
        if lacks_zone or not mapper.read_only:
            mapper.add_keepout_classes(self.requested_keepout_classes)

    def set_world_transform(self, T_map_world: np.ndarray | None) -> None:
        old_frame = self.map_frame
        self.frames.set_transform(T_map_world)
        if self.map_frame != old_frame:
            self.map_generation += 1
            self._logger.info(
                f"The stored map is displaced from the frame {old_frame}, "
                f"so outputs are in its child {self.map_frame}."
            )

    def clear_live_frame(self) -> None:
        self.live_frame = None
        self.live_pose = None

    def create_header(self, frame_id: str = "") -> Header:
        """Return a header with the live frame's stamp, which is valid with any clock or none."""
        stamp_ns = self.live_frame.stamp_ns if self.live_frame else 0
        return messages.create_header(frame_id or self.map_frame, stamp_ns)

    def get_version(self, *extra_state: Any) -> Version:
        """Return the version of an output that depends on the map, labels and settings."""
        edit_state = (self.map_generation, self.mapper.label_revision, self.settings, *extra_state)
        return Version(edit_state, self.mapper.revision)

    def is_map_frame(self, frame_id: str) -> bool:
        return self.frames.is_map_frame(frame_id)

    def lookup_transform_to_map(self, header: Header) -> np.ndarray:
        """Return the (4, 4) transform from `header.frame_id` to the map frame.

        An empty frame id means the map frame, and a zero stamp the newest transform.
        """
        try:
            return self.frames.lookup_transform(
                header.frame_id, to_nanoseconds(header.stamp) or None
            )
        except InputError as error:
            raise RetryableInputError(str(error)) from error

    def _apply_config_overrides(self) -> None:
        """Replace those of the map's stored settings that were given at start-up."""
        stored_config = self.mapper.config
        changes = {}
        for name in Config.get_specs():
            if name not in self._parameters.overrides:
                continue
            value = getattr(self._parameters[Config], name)
            stored_value = getattr(stored_config, name)
            if name not in Config.IMMUTABLE_SETTINGS:
                changes[name] = value
            elif value != stored_value:
                self._logger.warning(f"This map was made with {name} {stored_value}, and keeps it.")
        if changes:
            self.mapper.config = replace(stored_config, **changes)
