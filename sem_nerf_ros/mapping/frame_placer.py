"""Finds the pose of a new frame in the map's frame: from its given pose, or by tracking."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from sem_nerf_ros.backbones.backbone import Backbone
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.results import (
    Images,
)
from sem_nerf_ros.mapping.drift_removal import DriftRemover
from sem_nerf_ros.mapping.frame_backlog import FrameBacklog, PosedFrame
from sem_nerf_ros.mapping.integrator import FrameIntegrator
from sem_nerf_ros.mapping.localization import SourceLocalizer
from sem_nerf_ros.mapping.map_state import MapState
from sem_nerf_ros.mapping.origin_check import OriginCheck
from sem_nerf_ros.mapping.scheduler import MaintenanceScheduler
from sem_nerf_ros.mapping.sessions import SessionTable
from sem_nerf_ros.slam.drift_correction import Placement
from sem_nerf_ros.slam.registration import Frame
from sem_nerf_ros.slam.tracking import Tracker


class FramePlacer:
    def __init__(
        self,
        state: MapState,
        backbone: Backbone,
        sessions: SessionTable,
        localizer: SourceLocalizer,
        tracker: Tracker,
        drift_remover: DriftRemover,
        scheduler: MaintenanceScheduler,
        integrator: FrameIntegrator,
    ) -> None:
        self._state = state
        self._keyframe_store = state.keyframe_store
        self._backbone = backbone
        self._sessions = sessions
        self._localizer = localizer
        self._tracker = tracker
        self._drift_remover = drift_remover
        self._scheduler = scheduler
        self._integrator = integrator
        self._origin_check = OriginCheck(state)
        self._backlogs: dict[str, FrameBacklog] = defaultdict(FrameBacklog)

    def place_frame(
        self, camera: Camera, pose: np.ndarray, stamp: float, images: Images, source: str
    ) -> Placement:
        """Place a frame whose (4, 4) `pose` is in the world frame of `source`."""
        predicted_pose = self._sessions.predict_pose(source, pose)
        if not self._state.is_in_range(predicted_pose):
            if self._origin_check.record_distant_pose(predicted_pose):
                self._discard_all_frames()
            self._state.validate_pose(predicted_pose)
        frame = Frame(camera, images, self._keyframe_store)
        placement = self._localizer.place_frame(source, frame, pose, stamp)
        if placement.pose is None:
            self._tracker.reset_source(source)
            if not self._state.is_read_only:
                segment_stamp = self._get_segment_stamp(source)
                rejected = PosedFrame(camera, pose, stamp, images)
                self._backlogs[source].add_frame(rejected, segment_stamp)
        else:
            self._origin_check.record_frame()
        return placement

    def pop_backlog(self, source: str) -> Iterator[tuple[PosedFrame, bool]]:
        """Yield the rejected frames that now have a pose in the map, and whether each is a revisit.

        They come newest first. The caller integrates each before the next, since a frame from
        before a pose discontinuity has to agree with the frames after it.
        """
        if source not in self._backlogs or not self._sessions.states[source].is_placed:
            return
        placed_segment_stamp = self._get_segment_stamp(source)
        for stored, segment_stamp in reversed(self._backlogs.pop(source).entries):
            frame = Frame(stored.camera, stored.images, self._keyframe_store)
            is_continuous = segment_stamp == placed_segment_stamp
            placement = self._localizer.place_earlier_frame(
                source, frame, stored.pose, stored.stamp, is_continuous
            )
            if placement.pose is not None and self._state.is_in_range(placement.pose):
                placed_segment_stamp = segment_stamp
                yield stored._replace(pose=placement.pose), placement.is_revisit
        # Later drift corrections apply to the keyframes that follow these.
        self._sessions.states[source].unregistered_keyframe_id = self._keyframe_store.next_id

    def track_frame(self, camera: Camera, stamp: float, images: Images, source: str) -> Placement:
        """Place a frame that has no pose."""
        self._scheduler.finish_rebuild()  # a partly rebuilt field would mislead the tracker
        hint = self._sessions.hints.get(source)
        pose = self._tracker.track_frame(self._backbone.render, camera, stamp, images, source, hint)
        if pose is None:
            self._localizer.record_lost_frame(source)
            return Placement()
        if not self._keyframe_store.keyframes:
            pose = self._drift_remover.level_first_pose(camera, images, pose)
        pose = self._state.validate_pose(pose)
        self._localizer.record_tracked_frame(source, pose, stamp)
        self._origin_check.record_frame()
        return Placement(pose)

    def _get_segment_stamp(self, source: str) -> float:
        state = self._sessions.states[source]
        return max(state.first_stamp, state.segment_stamp)

    def _discard_all_frames(self) -> None:
        self._integrator.remove_keyframes(list(self._keyframe_store.keyframes))
        self._scheduler.finish_rebuild()
        self._sessions.states.clear()
        self._origin_check = OriginCheck(self._state)
