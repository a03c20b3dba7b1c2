"""Finding the common mistake that explains why depth images disagree."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from sem_nerf_ros.core.geometry.poses import compute_pose_distance, from_quaternion
from sem_nerf_ros.sensors.depth_consistency import PairScores, ViewPairs
from sem_nerf_ros.sensors.messages import T_BODY_OPTICAL
from sem_nerf_ros.sensors.settings import SensorSettings

MIN_PAIRS = 2
MIN_OVERLAPPING_FRACTION = 0.8  # of the successive pairs, for their cost to be representative
MIN_MATCH_FRACTION = 0.6  # for views to agree
MIN_SUSPECT_COST = 0.15  # occlusion alone costs about 0.1
# A cause must reduce the cost to this ratio, and by this amount.
MAX_COST_RATIO = 0.7
MIN_COST_REDUCTION = 0.08
# A cause is certain if the views are this many, and no other reaches this ratio of its reduction.
MIN_CERTAIN_VIEWS = 4
MAX_RIVAL_REDUCTION_RATIO = 0.85
MAX_CERTAIN_OFFSET_S = 0.5
COMMON_DEPTH_SCALES = (100.0, 256.0, 512.0, 1000.0, 4000.0, 5000.0, 6553.5, 10000.0)  # per metre
DEPTH_SCALE_TOLERANCE = 0.08
# The initial candidates of each search.
LOG_DEPTH_FACTORS = np.linspace(-2.8, 2.8, 29)
LOG_FOCAL_FACTORS = np.linspace(-1.0, 1.0, 15)
TIME_OFFSETS_S = np.linspace(-1.0, 1.0, 33)
CLOCK_DRIFTS = np.linspace(-0.5, 0.5, 11)  # seconds per second
BISECTION_COUNT = 6
# Initial steps of a search: a rotation vector in radians, and a translation in metres.
MOUNTING_STEPS = np.array([0.14, 0.14, 0.14, 0.16, 0.16, 0.16])
DRIFT_STEPS = MOUNTING_STEPS / 4  # between two views
SEARCH_LEVELS = 4
MAX_STEPS_PER_LEVEL = 6
MIN_STEP_REDUCTION = 0.005  # so that unobservable parameters stay 0
T_OPENGL_OPTICAL = np.diag([1.0, -1, -1, 1])
MILLIMETRE_M = 1e-3
DEFAULT_REMEDY = (
    "check the camera's mounting in TF, its calibration, depth_scale, the stamps, "
    "and whether the poses jump or much of the view moves"
)


class Finding(NamedTuple):
    """A problem, with the settings that correct it, if any do."""

    reason: str
    message: str
    settings: Mapping[str, Any] = {}
    is_certain: bool = False  # enough so to apply `settings` unasked
    stream: str = "depth"  # whose topic it concerns


class _Hypothesis(NamedTuple):
    remedy: str
    scores: PairScores
    settings: Mapping[str, Any] = {}
    is_plausible: bool = True


class PoseLog:
    """The (n, 4, 4) poses of all frames, at (n,) increasing stamps."""

    def __init__(self, stamps_s: np.ndarray, poses: np.ndarray) -> None:
        self._stamps_s = stamps_s
        self._positions = poses[:, :3, 3]
        self._slerp = Slerp(stamps_s, Rotation.from_matrix(poses[:, :3, :3]))

    def interpolate_poses(self, stamps_s: np.ndarray) -> np.ndarray:
        """Return (m, 4, 4) poses, which are NaN outside the log."""
        clipped_s = stamps_s.clip(self._stamps_s[0], self._stamps_s[-1])
        poses = np.tile(np.eye(4), (len(stamps_s), 1, 1))
        poses[:, :3, :3] = self._slerp(clipped_s).as_matrix()
        for axis, positions in enumerate(self._positions.T):
            poses[:, axis, 3] = np.interp(clipped_s, self._stamps_s, positions)
        poses[clipped_s != stamps_s] = np.nan
        return poses


class PoseDiagnosis:
    """`depth_scale` is the number of values per metre with which the depth was decoded."""

    def __init__(
        self, pairs: ViewPairs, pose_log: PoseLog, settings: SensorSettings, depth_scale: float
    ) -> None:
        self._pairs = pairs
        self._pose_log = pose_log
        self._settings = settings
        self._depth_scale = depth_scale
        self._scores = pairs.compare_depths(pairs.poses)
        self.match_fraction = self._compute_match_fraction(self._scores)

    def find_cause(self) -> Finding | None:
        """Return None if the views agree, or have too little in common to tell."""
        costs = self._scores.costs
        has_overlap = (
            np.isfinite(costs[self._pairs.is_successive]).mean() >= MIN_OVERLAPPING_FRACTION
        )
        if has_overlap and np.nanmean(costs) < MIN_SUSPECT_COST:
            return None
        best, rival, *_ = sorted(
            self._generate_hypotheses(), key=lambda entry: -self._compute_reduction(entry.scores)
        )
        # With six parameters, a mounting can imitate other causes, so it must be clearly better.
        mounting = self._estimate_mounting()
        mounting_reduction = self._compute_reduction(mounting.scores)
        if MAX_RIVAL_REDUCTION_RATIO * mounting_reduction > self._compute_reduction(best.scores):
            best = mounting
        # Under steady motion, drifting odometry imitates a time offset or an unusual depth scale.
        is_suspect = self._compute_reduction(best.scores) >= MIN_COST_REDUCTION
        if is_suspect and (
            best is mounting or "time_offset" in best.settings or not best.is_plausible
        ):
            drift = self._estimate_pose_drift()
            min_reduction = MAX_RIVAL_REDUCTION_RATIO * self._compute_reduction(best.scores)
            if self._compute_reduction(drift.scores) > min_reduction:
                best = drift
        reduction = self._compute_reduction(best.scores)
        if "time_offset" in best.settings:  # at constant velocity, it equals a mounting
            rival = max(rival, mounting, key=lambda entry: self._compute_reduction(entry.scores))
        if reduction >= MIN_COST_REDUCTION and self._explains_disagreement(best.scores):
            is_certain = (
                best.is_plausible
                and len(self._pairs.poses) >= MIN_CERTAIN_VIEWS
                and self._compute_reduction(rival.scores) < MAX_RIVAL_REDUCTION_RATIO * reduction
            )
            message = f"the views disagree: {best.remedy}"
            return Finding("views_disagree", message, best.settings, is_certain)
        if self.match_fraction is not None and self.match_fraction < MIN_MATCH_FRACTION:
            return Finding("views_disagree", f"the views disagree: {DEFAULT_REMEDY}")
        return None

    def _compute_match_fraction(self, scores: PairScores) -> float | None:
        fractions = scores.match_fractions[self._pairs.is_successive]
        fractions = fractions[np.isfinite(fractions)]
        return float(np.median(fractions)) if len(fractions) >= MIN_PAIRS else None

    def _compute_reduction(self, scores: PairScores) -> float:
        """Return the mean reduction in cost. A pair that loses its overlap contributes none."""
        is_scored = np.isfinite(scores.costs) | np.isfinite(self._scores.costs)
        reductions = np.nan_to_num(self._scores.costs, nan=1) - scores.costs
        return float(np.nansum(reductions) / max(1, is_scored.sum()))

    def _explains_disagreement(self, scores: PairScores) -> bool:
        if (self._compute_match_fraction(scores) or 0) < MIN_MATCH_FRACTION:
            return False
        is_scored = np.isfinite(scores.costs)
        initial_costs = np.nan_to_num(self._scores.costs[is_scored], nan=1)
        return bool(scores.costs[is_scored].mean() <= MAX_COST_RATIO * initial_costs.mean())

    def _search_parameter(
        self, compute_scores: Callable[[float], PairScores], candidates: np.ndarray
    ) -> float:
        """Return the best value, refined from evenly spaced `candidates`."""

        def compute_reduction(value: float) -> float:
            return self._compute_reduction(compute_scores(value))

        best = max((compute_reduction(value), value) for value in candidates)
        step = candidates[1] - candidates[0]
        for _ in range(BISECTION_COUNT):
            step /= 2
            neighbours = (best[1] - step, best[1] + step)
            best = max(best, *((compute_reduction(value), value) for value in neighbours))
        return float(best[1])

    def _search_transform(
        self,
        compute_scores: Callable[[np.ndarray], PairScores],
        start: np.ndarray,
        initial_steps: np.ndarray,
    ) -> np.ndarray:
        """Return the best (4, 4) transform near `start`, by a pattern search."""

        def compute_reduction(transform: np.ndarray) -> float:
            return self._compute_reduction(compute_scores(transform))

        best = start
        for level in range(SEARCH_LEVELS):
            steps = np.diag(initial_steps) / 2**level
            moves = [
                from_quaternion(step[3:], Rotation.from_rotvec(step[:3]).as_quat())
                for step in (*steps, *-steps)
            ]
            for _ in range(MAX_STEPS_PER_LEVEL):
                candidate = max((best @ move for move in moves), key=compute_reduction)
                if compute_reduction(candidate) < compute_reduction(best) + MIN_STEP_REDUCTION:
                    break
                best = candidate
        return best

    def _generate_hypotheses(self) -> Iterator[_Hypothesis]:
        yield from self._generate_convention_hypotheses()
        yield self._estimate_depth_scale()
        yield self._estimate_focal_length()
        yield self._estimate_clock_error()

    def _generate_convention_hypotheses(self) -> Iterator[_Hypothesis]:
        compare_depths = self._pairs.compare_depths
        poses = self._pairs.poses
        is_body = self._settings.camera_axes == "body"
        axes = "optical" if is_body else "body"
        yield _Hypothesis(
            f"the poses have {'z' if is_body else 'x'} forward; set camera_axes:={axes}",
            compare_depths(poses @ (T_BODY_OPTICAL.T if is_body else T_BODY_OPTICAL)),
            {"camera_axes": axes},
        )
        reordered_poses = poses.copy()
        # q and -q are one rotation in either order, so the lost sign does not matter.
        xyzw = np.roll(Rotation.from_matrix(poses[:, :3, :3]).as_quat(), -1, axis=1)
        reordered_poses[:, :3, :3] = Rotation.from_quat(xyzw).as_matrix()
        rescaled_poses = poses.copy()
        rescaled_poses[:, :3, 3] *= MILLIMETRE_M
        poses_by_remedy = {
            "the poses have OpenGL's axes; negate their y and z columns": poses @ T_OPENGL_OPTICAL,
            "the poses go from the world to the camera; invert them": np.linalg.inv(poses),
            "the quaternions are w x y z; write them as x y z w": reordered_poses,
        }
        for remedy, modified_poses in poses_by_remedy.items():
            yield _Hypothesis(remedy, compare_depths(modified_poses))
        remedy = "the positions are in millimetres; write them in metres"
        yield _Hypothesis(remedy, compare_depths(rescaled_poses), is_plausible=False)

    def _estimate_mounting(self) -> _Hypothesis:
        """Search from the best of the 24 orientations of the axes."""

        def compute_scores(T_camera_true: np.ndarray) -> PairScores:
            return self._pairs.compare_depths(self._pairs.poses @ T_camera_true)

        orientations = [
            from_quaternion((0, 0, 0), xyzw) for xyzw in Rotation.create_group("O").as_quat()
        ]
        start = max(orientations, key=lambda pose: self._compute_reduction(compute_scores(pose)))
        best = self._search_transform(compute_scores, start, MOUNTING_STEPS)
        distance_m, angle_rad = compute_pose_distance(np.eye(4), best)
        remedy = (
            f"the camera is about {np.degrees(angle_rad):.0f} degrees and {distance_m:.2f} m from "
            "the frame of its poses; correct its mounting in TF, or set pose_frame"
        )
        return _Hypothesis(remedy, compute_scores(best))

    def _estimate_pose_drift(self) -> _Hypothesis:
        """Fit an error that grows linearly with time, along the axes of the world."""
        poses = self._pairs.poses
        elapsed_s = self._pairs.stamps_s - self._pairs.stamps_s[0]
        interval_s = elapsed_s[-1] / (len(poses) - 1)
        interval_counts = elapsed_s[:, None] / interval_s

        def compute_scores(drift: np.ndarray) -> PairScores:
            rotation_vector = Rotation.from_matrix(drift[:3, :3]).as_rotvec()
            rotations = Rotation.from_rotvec(interval_counts * rotation_vector).as_matrix()
            corrected = poses.copy()
            corrected[:, :3, :3] = rotations @ poses[:, :3, :3]
            corrected[:, :3, 3] += interval_counts * drift[:3, 3]
            return self._pairs.compare_depths(corrected)

        drift = self._search_transform(compute_scores, np.eye(4), DRIFT_STEPS)
        distance_m, angle_rad = compute_pose_distance(np.eye(4), drift)
        remedy = (
            f"the poses drift by about {distance_m / interval_s:.2f} m and "
            f"{np.degrees(angle_rad) / interval_s:.1f} degrees each second; improve the odometry"
        )
        return _Hypothesis(remedy, compute_scores(drift))

    def _estimate_depth_scale(self) -> _Hypothesis:
        def compute_scores(log_factor: float) -> PairScores:
            return self._pairs.compare_depths(self._pairs.poses, depth_factor=np.exp(log_factor))

        log_factor = self._search_parameter(compute_scores, LOG_DEPTH_FACTORS)
        scale = float(f"{self._depth_scale / np.exp(log_factor):.3g}")
        nearest = min(COMMON_DEPTH_SCALES, key=lambda common: abs(np.log(common / scale)))
        is_common = (
            nearest != self._depth_scale and abs(nearest / scale - 1) < DEPTH_SCALE_TOLERANCE
        )
        scale = nearest if is_common else scale
        remedy = f"the depth has {scale:g} values in a metre; set depth_scale:={scale}"
        if not is_common:
            remedy += ", unless it is the poses that are not in metres"
        return _Hypothesis(remedy, compute_scores(log_factor), {"depth_scale": scale}, is_common)

    def _estimate_focal_length(self) -> _Hypothesis:
        def compute_scores(log_factor: float) -> PairScores:
            return self._pairs.compare_depths(self._pairs.poses, focal_factor=np.exp(log_factor))

        log_factor = self._search_parameter(compute_scores, LOG_FOCAL_FACTORS)
        remedy = (
            f"the depth camera's focal length is about {np.exp(log_factor):.2f} times that of its "
            "calibration; correct the intrinsics in its CameraInfo or in intrinsics.txt"
        )
        return _Hypothesis(remedy, compute_scores(log_factor))

    def _estimate_clock_error(self) -> _Hypothesis:
        """Prefer a constant offset, which has a setting, to a drift."""
        stamps_s = self._pairs.stamps_s

        def compute_scores(offset_s: float | np.ndarray) -> PairScores:
            return self._pairs.compare_depths(self._pose_log.interpolate_poses(stamps_s + offset_s))

        def compute_drift_scores(drift: float) -> PairScores:
            return compute_scores(drift * (stamps_s - stamps_s[0]))

        offset_s = self._search_parameter(compute_scores, TIME_OFFSETS_S)
        drift = self._search_parameter(compute_drift_scores, CLOCK_DRIFTS)
        offset_scores = compute_scores(offset_s)
        drift_scores = compute_drift_scores(drift)
        drift_reduction = self._compute_reduction(drift_scores)
        if MAX_RIVAL_REDUCTION_RATIO * drift_reduction > self._compute_reduction(offset_scores):
            remedy = (
                f"the offset between the stamps of images and poses changes by {abs(drift):.3f} s "
                "each second; stamp both from one clock, at the time of measurement"
            )
            return _Hypothesis(remedy, drift_scores)
        time_offset = round(self._settings.time_offset + offset_s, 3)
        remedy = (
            f"the images are stamped {abs(offset_s):.3f} s {'early' if offset_s > 0 else 'late'} "
            f"on the clock of the poses; set time_offset:={time_offset}"
        )
        is_plausible = abs(offset_s) <= MAX_CERTAIN_OFFSET_S
        return _Hypothesis(remedy, offset_scores, {"time_offset": time_offset}, is_plausible)
