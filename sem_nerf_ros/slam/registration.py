"""Registers a frame with one stored keyframe, starting from an approximate pose.

Keyframes are the reference, not the field, which also holds the source's own recent frames.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import invert_pose
from sem_nerf_ros.core.results import Images, Keyframe
from sem_nerf_ros.keyframes.store import DEPTH_STREAM, KeyframeStore, compute_view_distance
from sem_nerf_ros.slam.alignment import (
    COARSE_STAGES,
    AlignmentResult,
    Stage,
    align_pyramids,
    evaluate_alignment,
    pose_to_twist,
    twist_to_pose,
)
from sem_nerf_ros.slam.image_pyramid import ImagePyramid

STAGES = (*COARSE_STAGES, Stage(1, 0.0, 4))
INLIER_DISTANCE_M = 0.02
MAX_CACHED_PYRAMID_COUNT = 32

# Choosing the keyframe.
MAX_REFERENCE_DISTANCE_RAD = 1.2
CANDIDATE_COUNT = 4
SUFFICIENT_OVERLAP = 0.6

# Eigenvalues of the Hessian, as fractions of the greatest.
OBSERVABLE_EIGENVALUE_RATIO = 2e-4  # along weaker directions, the initial pose is kept
CONSTRAINED_EIGENVALUE_RATIO = 0.002

MIN_OVERLAP = 0.25
MIN_INLIER_FRACTION = 0.6
MIN_CORRELATION = 0.15
CONCLUSIVE_INLIER_FRACTION = 0.85
CONCLUSIVE_CORRELATION = 0.45


@dataclass
class Frame:
    camera: Camera
    images: Images
    keyframe_store: KeyframeStore

    @cached_property
    def pyramid(self) -> ImagePyramid:
        return ImagePyramid.from_images(self.camera, self.images, self.keyframe_store.grid_frame)


@dataclass(frozen=True)
class Registration:
    pose: np.ndarray  # (4, 4) in the map's frame
    keyframe_id: int
    correction_rad: float  # the view distance from the initial pose
    cost_reduction: float
    result: AlignmentResult

    @property
    def is_valid(self) -> bool:
        """Whether the frame fits, allowing for objects that have moved."""
        return (
            self.result.overlap > MIN_OVERLAP
            and self.result.inlier_fraction > MIN_INLIER_FRACTION
            and not self.result.correlation < MIN_CORRELATION  # NaN passes
        )

    @property
    def is_conclusive(self) -> bool:
        return (
            self.is_valid
            and self.result.inlier_fraction > CONCLUSIVE_INLIER_FRACTION
            and not self.result.correlation < CONCLUSIVE_CORRELATION
        )

    @property
    def has_matching_texture(self) -> bool:
        return self.result.correlation > CONCLUSIVE_CORRELATION

    @property
    def is_constrained(self) -> bool:
        """Whether the view determines all six degrees of freedom."""
        min_eigenvalue, *_, max_eigenvalue = np.linalg.eigvalsh(self.result.hessian)
        return bool(min_eigenvalue > CONSTRAINED_EIGENVALUE_RATIO * max_eigenvalue)


class FrameRegistrar:
    def __init__(self, keyframe_store: KeyframeStore) -> None:
        self._keyframe_store = keyframe_store
        self._pyramids: dict[int, ImagePyramid] = {}  # by keyframe id, least recently used first

    def find_reference(
        self, frame: Frame, pose: np.ndarray, is_reference: Callable[[Keyframe], bool]
    ) -> int | None:
        """Return the id of a nearby keyframe that overlaps the frame at `pose`, if there is one."""
        store = self._keyframe_store
        ids, distances_rad = store.find_nearest(pose, DEPTH_STREAM)
        overlaps: dict[int, float] = {}
        for keyframe_id in ids[distances_rad < MAX_REFERENCE_DISTANCE_RAD].tolist():
            if not is_reference(store.keyframes[keyframe_id]):
                continue
            overlaps[keyframe_id] = self.evaluate_pose(frame, pose, keyframe_id).overlap
            if overlaps[keyframe_id] > SUFFICIENT_OVERLAP or len(overlaps) == CANDIDATE_COUNT:
                break
        best_id = max(overlaps, key=overlaps.__getitem__, default=None)
        return best_id if best_id is not None and overlaps[best_id] > MIN_OVERLAP else None

    def register_frame(self, frame: Frame, pose: np.ndarray, keyframe_id: int) -> Registration:
        keyframe_pose = self._keyframe_store.keyframes[keyframe_id].pose
        initial = invert_pose(keyframe_pose) @ pose
        aligned = align_pyramids(frame.pyramid, self._get_pyramid(keyframe_id), initial, STAGES)
        result = self.evaluate_pose(frame, keyframe_pose @ aligned, keyframe_id)

        hessian = result.hessian
        prior = (OBSERVABLE_EIGENVALUE_RATIO * np.linalg.eigvalsh(hessian)[-1] + 1) * np.eye(6)
        twist = pose_to_twist(aligned @ invert_pose(initial))
        twist = np.linalg.solve(hessian + prior, hessian @ twist)
        new_pose = keyframe_pose @ twist_to_pose(twist) @ initial
        cost_reduction = self.evaluate_pose(frame, pose, keyframe_id).cost - result.cost
        correction_rad = float(compute_view_distance(pose, new_pose))
        return Registration(new_pose, keyframe_id, correction_rad, cost_reduction, result)

    def evaluate_pose(self, frame: Frame, pose: np.ndarray, keyframe_id: int) -> AlignmentResult:
        T_keyframe_frame = invert_pose(self._keyframe_store.keyframes[keyframe_id].pose) @ pose
        levels = frame.pyramid.get_level(1), self._get_pyramid(keyframe_id).get_level(1)
        return evaluate_alignment(*levels, T_keyframe_frame, INLIER_DISTANCE_M)

    def _get_pyramid(self, keyframe_id: int) -> ImagePyramid:
        pyramid = self._pyramids.pop(keyframe_id, None)
        if pyramid is None:
            pyramid = ImagePyramid.from_keyframe(self._keyframe_store, keyframe_id)
        self._pyramids[keyframe_id] = pyramid
        if len(self._pyramids) > MAX_CACHED_PYRAMID_COUNT:
            del self._pyramids[next(iter(self._pyramids))]
        return pyramid
