"""Matching images that arrive late, such as a segmenter's labels, to their keyframe."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.results import Images, Keyframe
from sem_nerf_ros.keyframes.store import (
    DEPTH_STREAM,
    LABEL_STREAM,
    KeyframeStore,
    compute_view_distance,
    get_stream_mask,
)
from sem_nerf_ros.keyframes.validation import merge_labels
from sem_nerf_ros.mapping.sessions import SessionTable
from sem_nerf_ros.slam.loop_closure import PoseHistory
from sem_nerf_ros.slam.refinement import PoseRefiner

DEFAULT_STAMP_STEP_S = 1.0
SAME_POSE_RAD = 1e-3


class FrameMatcher:
    def __init__(
        self,
        keyframe_store: KeyframeStore,
        pose_history: PoseHistory,
        refiner: PoseRefiner,
        sessions: SessionTable,
    ) -> None:
        self._keyframe_store = keyframe_store
        self._pose_history = pose_history
        self._refiner = refiner
        self._sessions = sessions

    def get_default_stamp(
        self, camera: Camera, pose: np.ndarray | None, images: Images, source: str
    ) -> float:
        """Late images take the stamp of the keyframe at their pose; other frames count upwards."""
        last_stamp = self._pose_history.get_last_stamp(source)
        if last_stamp is None:
            return 0.0
        next_stamp = last_stamp + DEFAULT_STAMP_STEP_S
        if pose is not None:
            pose = self._sessions.transform_to_map(source, pose, last_stamp)
        if pose is None:
            return last_stamp if images.depth is None else next_stamp

        store = self._keyframe_store
        nearest_ids, _ = store.find_nearest(pose)
        if not len(nearest_ids):
            return next_stamp
        nearest = store.keyframes[nearest_ids[0]]
        if images.depth is not None and store.allocations[nearest.id].stream_mask & DEPTH_STREAM:
            return next_stamp
        if self.find_keyframe(camera, pose, nearest.stamp, source):
            return nearest.stamp
        return next_stamp

    def find_late_keyframe(
        self, camera: Camera, pose: np.ndarray | None, stamp: float, images: Images, source: str
    ) -> Keyframe | None:
        """Return the keyframe that `images` without depth complete. `pose` is as given."""
        keyframe = self._keyframe_store.find_by_stamp(source, stamp)
        if keyframe is None or keyframe.camera != camera or images.depth is not None:
            return None
        if pose is None or self._sessions.is_transformed(keyframe):
            return keyframe
        map_pose = self._sessions.transform_to_map(source, pose, stamp)
        return None if map_pose is None else self.find_keyframe(camera, map_pose, stamp, source)

    def find_keyframe(
        self, camera: Camera, pose: np.ndarray, stamp: float, source: str
    ) -> Keyframe | None:
        """Return the keyframe that was added with these arguments. `pose` is in the map's frame."""
        keyframe = self._keyframe_store.find_by_stamp(source, stamp)
        if keyframe is None or keyframe.camera != camera:
            return None
        if self._sessions.is_transformed(keyframe):
            return keyframe
        refined_pose = self._refiner.get_refined_pose(keyframe.id, pose)
        if compute_view_distance(keyframe.pose, refined_pose) > SAME_POSE_RAD:
            return None
        return keyframe

    def select_new_images(self, keyframe: Keyframe, images: Images) -> Images | None:
        """Return `images`, with labels merged into the keyframe's, or None if they add nothing."""
        streams = self._keyframe_store.allocations[keyframe.id].stream_mask
        if images.labels is not None and streams & LABEL_STREAM:
            stored_labels = self._keyframe_store.get_images(keyframe.id).labels
            assert stored_labels is not None
            merged_labels = merge_labels(stored_labels, images.labels)
            if not np.array_equal(merged_labels, stored_labels):
                return replace(images, labels=merged_labels)
        return images if get_stream_mask(images) & ~streams else None
