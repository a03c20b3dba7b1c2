"""Frame-to-model tracking: each frame is aligned with a rendering at its predicted pose."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import invert_pose, look_at
from sem_nerf_ros.core.results import Images, View
from sem_nerf_ros.keyframes.noise import estimate_depth_noise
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
from sem_nerf_ros.slam.relocalisation import MIN_DEPTH_FRACTION, Relocaliser

FIRST_POSE = look_at((0, 0, 0), (1, 0, 0))  # x forward and z up, if the camera starts level

# Prediction. Angles are view distances, as `compute_view_distance` gives them.
VELOCITY_DECAY = 0.7
MAX_PREDICTED_PERIODS = 3
MAX_FRAME_MOTION_RAD = 1.0  # more is a jump, which gives no velocity

# Alignment. The model is rendered again after a large correction that has enough inliers.
STAGES = (*COARSE_STAGES, Stage(0, 0.0, 4))
INLIER_TOLERANCE_M = 0.01
MAX_RENDER_COUNT = 3
RERENDER_DISTANCE_RAD = 0.1
RERENDER_MIN_INLIER_FRACTION = 0.3

# Accepting a pose near the prediction.
MAX_PREDICTION_ERROR_RAD = 0.25
TRACKED_MIN_MATCHED_FRACTION = 0.15  # of the whole frame
TRACKED_MIN_INLIER_FRACTION = 0.4
TRACKED_MIN_CORRELATION = 0.1
MAX_TWO_SIDED_OUTLIER_FRACTION = 0.05
CONCLUSIVE_CORRELATION = 0.55
CONCLUSIVE_PREDICTION_ERROR_RAD = 0.04

# Accepting any other pose.
RELOCALISED_MIN_OVERLAP = 0.4
RELOCALISED_MIN_INLIER_FRACTION = 0.88
RELOCALISED_MIN_CORRELATION = 0.45
MIN_EIGENVALUE_RATIO = 0.002

Renderer = Callable[[Camera, np.ndarray], View]


@dataclass
class TrackingState:
    """The last known motion of one source."""

    stamp: float
    pose: np.ndarray
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(6))  # a twist per second
    period_s: float = 0.0  # since the frame before; 0 if there is no velocity
    is_lost: bool = False


class Tracker:
    def __init__(self, keyframe_store: KeyframeStore, relocaliser: Relocaliser) -> None:
        self._keyframe_store = keyframe_store
        self._relocaliser = relocaliser
        self._states: dict[str, TrackingState] = {}

    def track_frame(
        self,
        render: Renderer,
        camera: Camera,
        stamp: float,
        images: Images,
        source: str,
        hint: np.ndarray | None,
    ) -> np.ndarray | None:
        """Return the frame's (4, 4) pose, or None if it fits the map nowhere.

        `hint` is an approximate pose, which is used if the frame has to be relocalised.
        """
        store = self._keyframe_store
        if images.depth is None:
            raise InputError("a frame without a pose needs depth to be tracked")
        if store.keyframes and not store.has_stream(DEPTH_STREAM):
            raise InputError(
                "a frame without a pose cannot be tracked in a map that was made without depth"
            )
        noise = estimate_depth_noise(images.depth, store.grid_frame.min_depth)
        frame = ImagePyramid.from_images(camera, images, store.grid_frame, noise)
        pose = None
        if np.mean(frame.depth > 0) >= MIN_DEPTH_FRACTION:
            if not store.keyframes:
                return FIRST_POSE.copy()
            pose = self._find_pose(render, frame, stamp, source)
            if pose is None:
                pose = self._relocalise(render, frame, camera, images, hint)
        if pose is None and source in self._states:
            self._states[source].is_lost = True
        return pose

    def record_pose(self, source: str, stamp: float, pose: np.ndarray) -> None:
        """Record a frame's pose, whether it was tracked or given."""
        state = TrackingState(stamp, pose.copy())
        previous = self._states.get(source)
        self._states[source] = state
        if previous is None or previous.is_lost or stamp <= previous.stamp:
            return
        if compute_view_distance(previous.pose, pose) < MAX_FRAME_MOTION_RAD:
            state.period_s = stamp - previous.stamp
            state.velocity = pose_to_twist(invert_pose(previous.pose) @ pose) / state.period_s

    def reset_source(self, source: str) -> None:
        """Discard a source's last pose, so that its next tracked frame is relocalised."""
        self._states.pop(source, None)

    def apply_corrections(self, corrections: dict[int, np.ndarray]) -> None:
        """Move each source by the correction of its newest keyframe."""
        keyframes = self._keyframe_store.keyframes.values()
        newest_ids = {keyframe.source: keyframe.id for keyframe in keyframes}
        for source, state in self._states.items():
            if newest_ids.get(source) in corrections:
                state.pose = corrections[newest_ids[source]] @ state.pose

    def _find_pose(
        self, render: Renderer, frame: ImagePyramid, stamp: float, source: str
    ) -> np.ndarray | None:
        for initial_pose, is_prediction in self._generate_initial_poses(stamp, source):
            pose, result = self._align_with_model(render, frame, initial_pose)
            prediction_error_rad = float(compute_view_distance(initial_pose, pose))
            if is_prediction and prediction_error_rad <= MAX_PREDICTION_ERROR_RAD:
                if _is_tracked(result, prediction_error_rad):
                    return pose
            elif _is_relocalised(result):
                return pose
        return None

    def _generate_initial_poses(
        self, stamp: float, source: str
    ) -> Iterator[tuple[np.ndarray, bool]]:
        """Yield poses to start from, and whether each is predicted from the previous frame."""
        if state := self._states.get(source):
            if not state.is_lost and state.period_s:
                elapsed_s = np.clip(stamp - state.stamp, 0, MAX_PREDICTED_PERIODS * state.period_s)
                yield state.pose @ twist_to_pose(VELOCITY_DECAY * elapsed_s * state.velocity), True
            yield state.pose, not state.is_lost

    def _relocalise(
        self,
        render: Renderer,
        frame: ImagePyramid,
        camera: Camera,
        images: Images,
        hint: np.ndarray | None,
    ) -> np.ndarray | None:
        """The field averages many keyframes, so it refines a pose that was found in one."""
        pose = self._relocaliser.localize(camera, images, hint=hint)
        if pose is None:
            return None
        refined_pose, _ = self._align_with_model(render, frame, pose)
        is_near = compute_view_distance(pose, refined_pose) < RERENDER_DISTANCE_RAD
        return refined_pose if is_near else pose

    def _align_with_model(
        self, render: Renderer, frame: ImagePyramid, pose: np.ndarray
    ) -> tuple[np.ndarray, AlignmentResult]:
        for _ in range(MAX_RENDER_COUNT):
            view = render(frame.camera, pose)
            model = ImagePyramid.from_images(
                frame.camera, Images(view.depth, view.color), self._keyframe_store.grid_frame
            )
            T_model_frame = align_pyramids(frame, model, np.eye(4), STAGES)
            pose = pose @ T_model_frame
            result = evaluate_alignment(
                frame.get_level(1), model.get_level(1), T_model_frame, INLIER_TOLERANCE_M
            )
            has_converged = compute_view_distance(T_model_frame, np.eye(4)) < RERENDER_DISTANCE_RAD
            if has_converged or result.inlier_fraction < RERENDER_MIN_INLIER_FRACTION:
                break
        return pose, result


def _is_tracked(result: AlignmentResult, prediction_error_rad: float) -> bool:
    """A wrong pose leaves outliers on both sides of the surface; a person, only in front."""
    if (
        result.inlier_fraction * result.overlap < TRACKED_MIN_MATCHED_FRACTION
        or result.inlier_fraction < TRACKED_MIN_INLIER_FRACTION
        or result.correlation < TRACKED_MIN_CORRELATION
    ):
        return False
    in_front_fraction = 1 - result.inlier_fraction - result.behind_fraction
    return (
        min(result.behind_fraction, in_front_fraction) < MAX_TWO_SIDED_OUTLIER_FRACTION
        or result.correlation > CONCLUSIVE_CORRELATION
        or prediction_error_rad < CONCLUSIVE_PREDICTION_ERROR_RAD
    )


def _is_relocalised(result: AlignmentResult) -> bool:
    """Any wall fits any other, so the view must also constrain all six degrees of freedom."""
    min_eigenvalue, *_, max_eigenvalue = np.linalg.eigvalsh(result.hessian)
    return (
        result.overlap > RELOCALISED_MIN_OVERLAP
        and result.inlier_fraction > RELOCALISED_MIN_INLIER_FRACTION
        and not result.correlation < RELOCALISED_MIN_CORRELATION  # NaN passes
        and min_eigenvalue > MIN_EIGENVALUE_RATIO * max_eigenvalue
    )
