"""Correction of views and points that an operator saw before a loop closure moved the map.

An anchor records a keyframe's pose at the time of a view. The page returns the anchors with each
edit, so the correction needs no state in the mapper and survives a restart.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points, validate_pose
from sem_nerf_ros.core.geometry.trajectory import NANOSECONDS_PER_SECOND
from sem_nerf_ros.core.results import Keyframe
from sem_nerf_ros.keyframes.store import compute_view_distance

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper

VIEW_ANCHOR_COUNT = 4  # the later ones replace anchors that are evicted, or lost in a crash
MAX_ANCHOR_COUNT = 32  # in one request, and in one search for the keyframe that measured a point
RECENT_KEYFRAME_AGE_S = 5.0  # a keyframe this close in time shares a frame's drift
POINT_TOLERANCE_M = 0.03
DEPTH_TOLERANCE_M = 0.05
RELATIVE_DEPTH_TOLERANCE = 0.01
POSE_TOLERANCE = 1e-6  # covers the re-orthonormalisation of a decoded pose

# (source, stamp_ns) -> T_source_camera from a corrected path, or None if none covers that frame.
PoseLookup = Callable[[str, int], "np.ndarray | None"]


@dataclass(frozen=True)
class Anchor:
    id: int
    stamp: float
    pose: np.ndarray  # (4, 4) T_map_keyframe at the time of the view


@dataclass(frozen=True)
class AnchoredPose:
    """A (4, 4) T_map_camera with its anchors, best first, and its (source, stamp_ns) if known."""

    pose: np.ndarray
    anchors: tuple[Anchor, ...] = ()
    capture: tuple[str, int] | None = None

    def to_json(self) -> dict[str, Any]:
        encoded = {"pose": self.pose.tolist(), "anchors": encode_anchors(self.anchors)}
        if self.capture is None:
            return encoded
        source, stamp_ns = self.capture
        return {**encoded, "capture": [source, str(stamp_ns)]}  # JavaScript has 53-bit integers

    @classmethod
    def from_json(cls, body: dict[str, Any]) -> AnchoredPose:
        capture = None
        if "capture" in body:
            source, stamp_ns = body["capture"]
            capture = str(source), int(stamp_ns)
        return cls(validate_pose(body["pose"]), decode_anchors(body.get("anchors", [])), capture)


def create_anchors(keyframes: Iterable[Keyframe]) -> tuple[Anchor, ...]:
    return tuple(Anchor(keyframe.id, keyframe.stamp, keyframe.pose) for keyframe in keyframes)


def encode_anchors(anchors: Iterable[Anchor]) -> list[list[float]]:
    """One row for each anchor: id, stamp, and the upper 3x4 of the pose in row-major order."""
    return [[anchor.id, anchor.stamp, *anchor.pose[:3].ravel().tolist()] for anchor in anchors]


def decode_anchors(rows: Any) -> tuple[Anchor, ...]:
    if not isinstance(rows, list) or len(rows) > MAX_ANCHOR_COUNT:
        raise InputError(f'"anchors" must be a list of at most {MAX_ANCHOR_COUNT} rows')
    anchors = []
    for keyframe_id, stamp, *values in rows:
        pose = validate_pose(np.reshape([*values, 0, 0, 0, 1], (4, 4)))
        anchors.append(Anchor(int(keyframe_id), float(stamp), pose))
    return tuple(anchors)


def select_view_anchors(
    mapper: Mapper,
    pose: np.ndarray,
    source: str,
    stamp: float,
) -> tuple[Anchor, ...]:
    """The keyframe of `source` nearest to `stamp` if it is recent, then those nearest to `pose`."""
    keyframes = list(mapper.keyframes.values())
    if not keyframes:
        return ()
    distances = compute_view_distance(np.array([keyframe.pose for keyframe in keyframes]), pose)
    ages = [
        abs(keyframe.stamp - stamp) if keyframe.source == source else np.inf
        for keyframe in keyframes
    ]
    if min(ages) <= RECENT_KEYFRAME_AGE_S:
        distances[np.argmin(ages)] = -np.inf
    return create_anchors(keyframes[index] for index in np.argsort(distances)[:VIEW_ANCHOR_COUNT])


def select_keyframe_anchors(mapper: Mapper, keyframe: Keyframe) -> tuple[Anchor, ...]:
    return select_view_anchors(mapper, keyframe.pose, keyframe.source, keyframe.stamp)


def correct_view(mapper: Mapper, view: AnchoredPose, lookup: PoseLookup | None) -> AnchoredPose:
    """The view in the present map, with its anchors at their present poses."""
    pairs = _match_keyframes(mapper, view.anchors)
    pose = view.pose
    if pairs:
        anchor, keyframe = pairs[0]
        pose = _compute_correction(anchor, keyframe) @ pose
    if view.capture and lookup:
        source, stamp_ns = view.capture
        # A keyframe's own pose also includes refinement, which a corrected path does not.
        stamp = stamp_ns / NANOSECONDS_PER_SECOND
        is_keyframe = bool(pairs) and pairs[0][0].stamp == stamp
        if not is_keyframe and (path_pose := lookup(source, stamp_ns)) is not None:
            map_pose = mapper.transform_to_map(path_pose, stamp, source)
            pose = pose if map_pose is None else map_pose
    return AnchoredPose(pose, create_anchors(keyframe for _, keyframe in pairs), view.capture)


def correct_points(mapper: Mapper, points: np.ndarray, anchors: Sequence[Anchor]) -> np.ndarray:
    """Move (n, 3) points with the anchor that measured the middle one, as a stored label moves."""
    pairs = _match_keyframes(mapper, anchors)
    if not any(_has_moved(anchor, keyframe) for anchor, keyframe in pairs):
        return points
    point = points[len(points) // 2]
    pairs.sort(key=lambda pair: _compute_view_cost(pair[0], pair[1], point))
    pairs = pairs[:MAX_ANCHOR_COUNT]
    corrections = [_compute_correction(anchor, keyframe) for anchor, keyframe in pairs]
    positions = np.array([transform_points(correction, point) for correction in corrections])
    if np.linalg.norm(positions - positions[0], axis=1).max() <= POINT_TOLERANCE_M:
        return transform_points(corrections[0], points)
    for (anchor, keyframe), correction in zip(pairs, corrections):
        if _has_measured(mapper, keyframe, transform_points(invert_pose(anchor.pose), point)):
            return transform_points(correction, points)
    raise InputError("a loop closure moved the map and no anchor measured the point; tap again")


def compute_max_pose_change(mapper: Mapper, anchors: Iterable[Anchor]) -> float:
    """The largest change of an element of an anchor's pose: metres, or about radians."""
    pairs = ((anchor, mapper.keyframes.get(anchor.id)) for anchor in anchors)
    changes = (
        float(np.abs(anchor.pose - keyframe.pose).max())
        for anchor, keyframe in pairs
        if keyframe and keyframe.pose is not anchor.pose
    )
    return max(changes, default=0.0)


def _has_moved(anchor: Anchor, keyframe: Keyframe) -> bool:
    if anchor.pose is keyframe.pose:
        return False
    return bool(np.abs(anchor.pose - keyframe.pose).max() > POSE_TOLERANCE)


def _match_keyframes(mapper: Mapper, anchors: Sequence[Anchor]) -> list[tuple[Anchor, Keyframe]]:
    """Ids are reused after a crash, so the stamp must match too."""
    pairs = [
        (anchor, keyframe)
        for anchor in anchors
        if (keyframe := mapper.keyframes.get(anchor.id)) and keyframe.stamp == anchor.stamp
    ]
    # A crash loses the newest keyframes, whose ids are then unused or have another stamp. Their
    # surface is mapped again at the same coordinates.
    newest_id = max(mapper.keyframes, default=-1)
    if not pairs and any(
        anchor.id < newest_id and anchor.id not in mapper.keyframes for anchor in anchors
    ):
        raise InputError("the keyframes that anchor this view are no longer in the map")
    return pairs


def _compute_correction(anchor: Anchor, keyframe: Keyframe) -> np.ndarray:
    return keyframe.pose @ invert_pose(anchor.pose) if _has_moved(anchor, keyframe) else np.eye(4)


def _compute_view_cost(anchor: Anchor, keyframe: Keyframe, point: np.ndarray) -> tuple[bool, float]:
    """Sort key: anchors with the point in their frustum come first, nearest first."""
    camera = keyframe.camera
    local_point = transform_points(invert_pose(anchor.pose), point)
    return not camera.contains(camera.project(local_point)), float(np.linalg.norm(local_point))


def _has_measured(mapper: Mapper, keyframe: Keyframe, local_point: np.ndarray) -> bool:
    """Whether the keyframe's depth image holds a (3,) point given in the camera's frame."""
    pixel = keyframe.camera.project(local_point)
    if not keyframe.camera.contains(pixel):
        return False
    depth = mapper.keyframe_images(keyframe.id).depth
    if depth is None:
        return False
    column, row = np.floor(pixel + 0.5).astype(int)
    tolerance = DEPTH_TOLERANCE_M + RELATIVE_DEPTH_TOLERANCE * local_point[2]
    return bool(abs(depth[row, column] - local_point[2]) <= tolerance)
