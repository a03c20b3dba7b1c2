"""What the navigation calls return. Positions and poses are in the map frame, in metres."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

SCENE_GRAPH_VERSION = 1
JSON_DECIMAL_COUNT = 6


@dataclass(frozen=True)
class MapObject:
    id: str
    class_id: int
    class_name: str
    center: np.ndarray  # (3,)
    size: np.ndarray  # (3,) along the box's own axes: the long side, the short side, up
    yaw: float  # radians about up, from the level frame's x to the long side, in [-pi/2, pi/2)
    pose: np.ndarray  # (4, 4) T_map_box
    confidence: float  # the mean over its surface
    room_id: str | None


@dataclass(frozen=True)
class Room:
    id: str
    name: str  # the operator's, or else `suggested_name`
    suggested_name: str
    polygon: np.ndarray  # (n, 2) counter-clockwise, in the level frame
    outline: np.ndarray  # (n, 3) the same vertices on the ground, in the map frame
    center: np.ndarray  # (3,) on the ground, where the room is widest
    area: float  # square metres
    object_ids: tuple[str, ...]
    neighbor_ids: tuple[str, ...]  # the rooms behind its doorways


@dataclass(frozen=True)
class Doorway:
    id: str
    room_ids: tuple[str, str]
    center: np.ndarray  # (3,) on the ground
    ends: np.ndarray  # (2, 3) on the ground
    width: float


@dataclass(frozen=True)
class SceneGraph:
    objects: list[MapObject]
    rooms: list[Room]
    doorways: list[Doorway]
    T_map_level: np.ndarray  # (4, 4); the identity unless the map is tilted

    def to_json(self) -> dict[str, Any]:
        return {"version": SCENE_GRAPH_VERSION, **encode_result(self)}


@dataclass(frozen=True)
class Goal:
    pose: np.ndarray  # (4, 4) on the ground, with x forward and z up
    object: MapObject | None  # None if the goal is a room
    room: Room | None

    @property
    def name(self) -> str:
        """The object's class and id, or the room's name."""
        if self.object:
            return f"{self.object.class_name} {self.object.id}"
        return self.room.name if self.room else ""


def encode_result(result: MapObject | Room | Doorway | SceneGraph | Goal) -> dict[str, Any]:
    """Return the fields of `result` as values that `json.dumps` accepts."""
    return {name: _encode_value(value) for name, value in vars(result).items()}


def _encode_value(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.round(JSON_DECIMAL_COUNT).tolist()
    if isinstance(value, float):
        return round(value, JSON_DECIMAL_COUNT)
    if isinstance(value, tuple | list):
        return list(map(_encode_value, value))
    return encode_result(value) if isinstance(value, MapObject | Room | Doorway) else value
