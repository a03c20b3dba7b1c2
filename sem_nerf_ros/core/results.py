"""What a `Mapper` returns. Positions are float64 in the world frame; class 0 means unlabelled."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sem_nerf_ros.core.geometry.camera import Camera


@dataclass(frozen=True)
class AddedFrame:
    pose: np.ndarray | None  # the pose used; None when tracking is lost
    is_keyframe: bool
    conflict: str = ""  # why the frame was not integrated, if its pose contradicts the map


@dataclass(frozen=True)
class View:
    labels: np.ndarray  # (h, w) uint16
    confidence: np.ndarray  # (h, w) float32, 0 to 1
    depth: np.ndarray  # (h, w) float32 metres along z, 0 where there is no surface
    color: np.ndarray  # (h, w, 3) uint8 RGB


@dataclass(frozen=True)
class QueryResult:
    labels: np.ndarray  # (n,) uint16
    confidence: np.ndarray  # (n,) float32


@dataclass(frozen=True)
class Cloud:
    points: np.ndarray  # (n, 3) float64
    normals: np.ndarray  # (n, 3) float32, towards free space
    color: np.ndarray  # (n, 3) uint8
    labels: np.ndarray  # (n,) uint16, 0 below `min_confidence`
    confidence: np.ndarray  # (n,) float32
    measured: np.ndarray  # (n,) bool: False where geometry was inferred without depth
    spacing: float  # metres between neighbouring points


@dataclass(frozen=True)
class Keyframe:
    id: int
    stamp: float
    source: str  # which camera or robot sent it
    camera: Camera
    pose: np.ndarray


@dataclass(frozen=True)
class Images:
    """The aligned images of one frame; None for those that it lacks."""

    depth: np.ndarray | None = None  # (h, w) float32 metres, 0 where invalid
    color: np.ndarray | None = None  # (h, w, 3) uint8 RGB; a fourth channel is 0 where invalid
    labels: np.ndarray | None = None  # (h, w) class ids, 0 where unlabelled


@dataclass(frozen=True)
class Label:
    id: str
    class_id: int
    points: np.ndarray  # (n, 3): one for a click, more for a stroke
    keyframe: int  # the keyframe that it moves with

    @property
    def point(self) -> np.ndarray:
        return self.points[0]


@dataclass(frozen=True)
class Request:
    id: str
    point: np.ndarray  # (3,)
    keyframe: int  # the keyframe that shows it best
    pixel: tuple[int, int]  # (u, v) in that keyframe
    candidates: tuple[str, ...]  # class names, most probable first
    probabilities: tuple[float, ...]  # one for each candidate
    score: float  # higher is more useful


@dataclass(frozen=True)
class Match:
    point: np.ndarray  # (3,)
    score: float  # in standard deviations over the map; higher fits the text better
    keyframe: int  # the keyframe that shows it best
    pixel: tuple[int, int]  # (u, v) in that keyframe


@dataclass(frozen=True)
class FeatureStatus:
    state: str  # off, loading, encoding, ready or unavailable
    model: str  # the value of feature_model
    encoded_keyframes: int
    waiting_keyframes: int
    message: str  # the cause and the remedy while the state is unavailable


@dataclass(frozen=True)
class Status:
    keyframes: int
    steps: int
    loss: float
    converged: bool  # `train` has no work until there is new input
    field_bytes: int
    keyframe_bytes: int
    labelled_share: float  # of the surface, at `min_confidence` or above
    warnings: tuple[str, ...]  # present problems, such as a full budget or a failed step


@dataclass(frozen=True)
class Snapshot:
    """The state of a map, unaffected by later changes, so that another thread can write it."""

    meta: dict[str, Any]  # serialisable as JSON
    arrays: dict[str, Any]  # values that `np.asarray` accepts
