"""Detects loop closures in a SLAM system's trajectory, and the TF frame that it follows."""

from __future__ import annotations

import math
import posixpath
from contextlib import suppress
from functools import partial

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import PoseThreshold, compute_pose_distance
from sem_nerf_ros.core.geometry.trajectory import (
    NANOSECONDS_PER_SECOND,
    TransformError,
    TransformSample,
)
from sem_nerf_ros.core.geometry.transform_tree import TransformTree
from sem_nerf_ros.sensors.corrected_path import StampedPath
from sem_nerf_ros.sensors.messages import Message, is_service_type
from sem_nerf_ros.sensors.pose_source import JUMP_THRESHOLD, PoseSource
from sem_nerf_ros.sensors.settings import SensorSettings
from sem_nerf_ros.sensors.slam_systems import ADAPTER_TYPES, SlamInput
from sem_nerf_ros.sensors.topic_router import Route, TopicRouter

# A smaller move of a node is optimiser noise, and not worth a rebuild.
CLOSURE_THRESHOLD = PoseThreshold(0.02, math.radians(0.5))
MAX_TF_LATENCY_NS = NANOSECONDS_PER_SECOND  # from a corrected graph to the corrected map -> odom
BODY_SAMPLE_COUNT = 8  # the newest nodes, which are compared with each TF frame
MAX_BODY_ERROR_M = 0.1  # their mean error, where a radian counts as a metre


class SlamMonitor:
    """One camera's SLAM input. Not thread-safe."""

    def __init__(
        self, settings: SensorSettings, camera: str, tree: TransformTree, pose_source: PoseSource
    ) -> None:
        self._settings = settings
        self._tree = tree
        self._pose_source = pose_source
        self._adapter = ADAPTER_TYPES[settings.slam_system]()
        namespace = self._adapter.DEFAULT_NAMESPACE
        if settings.slam_namespace:
            namespace = posixpath.join(camera, settings.slam_namespace)
        self._inputs = {
            posixpath.join(namespace, entry.name): entry for entry in self._adapter.get_inputs()
        }
        self.topic = next(iter(self._inputs))
        self._has_update = False
        self._superseded_path: StampedPath | None = None  # the oldest response that was not taken
        self._applied_samples: dict[int, TransformSample] = {}  # or as first received
        self._stale_until_ns: int | None = None  # frames up to it may have uncorrected poses

    def add_routes(self, router: TopicRouter) -> None:
        for name, entry in self._inputs.items():
            route = Route(partial(self._add_message, entry), "bad_path")
            router.add_route(name, entry.type_name, route)
        router.require_topic(self.topic, "slam_namespace", is_periodic=False)

    def take_path(self, default_body: str, newest_stamp_ns: int) -> StampedPath | None:
        """Return the trajectory if it corrects frames, of which the newest has that stamp."""
        if not self._has_update:
            return None
        self._has_update = False
        superseded_path, self._superseded_path = self._superseded_path, None
        if superseded_path is not None and superseded_path.samples:
            self._record_path(superseded_path, default_body, newest_stamp_ns)
        path = self._adapter.create_path()
        if not path.samples:
            return None
        self._record_path(path, default_body, newest_stamp_ns)
        if self._stale_until_ns is None:
            return None
        if not self._pose_source.body_frame:
            raise InputError(
                f"the poses of {self._settings.slam_system} match no TF frame, so its loop closure "
                "is not applied; set pose_frame to the frame that it tracks"
            )
        if max(path.samples) >= self._stale_until_ns:
            self._stale_until_ns = None
        return path

    def _add_message(self, entry: SlamInput, message: Message) -> None:
        # Responses are seconds apart, so one may hold the only poses from before a closure.
        if is_service_type(entry.type_name) and self._has_update and self._superseded_path is None:
            with suppress(InputError):
                self._superseded_path = self._adapter.create_path()
        entry.handle_message(message)
        self._has_update = True

    def _record_path(self, path: StampedPath, default_body: str, newest_stamp_ns: int) -> None:
        if not self._pose_source.body_frame:
            self._pose_source.body_frame = self._find_body_frame(path, default_body)
        if self._has_moved(path):
            self._stale_until_ns = newest_stamp_ns + MAX_TF_LATENCY_NS
            self._applied_samples = dict(path.samples)
        else:
            self._applied_samples = path.samples | self._applied_samples

    def _has_moved(self, path: StampedPath) -> bool:
        pairs = [
            (self._applied_samples[stamp_ns], sample)
            for stamp_ns, sample in path.samples.items()
            if self._applied_samples.get(stamp_ns, sample) != sample and sample.is_valid
        ]
        if not pairs:
            return False
        translations = np.array([(old.translation, new.translation) for old, new in pairs])
        rotations = np.array([(old.xyzw, new.xyzw) for old, new in pairs])
        rotations /= np.linalg.norm(rotations, axis=2, keepdims=True)
        distances_m = np.linalg.norm(translations[:, 0] - translations[:, 1], axis=1)
        half_angle_cosines = np.abs((rotations[:, 0] * rotations[:, 1]).sum(axis=1))
        return bool(
            distances_m.max() > CLOSURE_THRESHOLD.distance_m
            or half_angle_cosines.min() < math.cos(CLOSURE_THRESHOLD.angle_rad / 2)
        )

    def _find_body_frame(self, path: StampedPath, default_body: str) -> str:
        """Return the TF frame whose poses match the newest nodes, or "".

        No message names that frame. Until the robot has moved, a fixed frame matches as well.
        """
        map_frame = self._settings.map_frame
        T_map_path = self._tree.lookup(map_frame, path.frame_id or map_frame)
        stamps = sorted(stamp for stamp, sample in path.samples.items() if sample.is_valid)
        path_poses = {
            stamp: T_map_path @ path.samples[stamp].to_matrix()
            for stamp in stamps[-BODY_SAMPLE_COUNT:]
        }
        errors_m = {
            frame: self._compute_frame_error(frame, default_body, path_poses)
            for frame in (default_body, *self._tree.get_frames())
        }
        frame = min(errors_m, key=errors_m.__getitem__)
        return frame if errors_m[frame] < MAX_BODY_ERROR_M else ""

    def _compute_frame_error(
        self, frame: str, default_body: str, path_poses: dict[int, np.ndarray]
    ) -> float:
        """Return the mean error in metres, or infinity unless `frame` moves between the stamps."""
        frame_poses = []
        errors_m = []
        for stamp_ns, path_pose in path_poses.items():
            with suppress(TransformError):
                frame_poses.append(self._pose_source.lookup_pose(frame, default_body, stamp_ns))
                errors_m.append(sum(compute_pose_distance(frame_poses[-1], path_pose)))
            if sum(errors_m) > MAX_BODY_ERROR_M * len(path_poses):
                return math.inf
        if not errors_m or not JUMP_THRESHOLD.is_exceeded(frame_poses[0], frame_poses[-1]):
            return math.inf
        return float(np.asarray(errors_m).mean())
