"""Resolves a goal's text to the objects or rooms of a scene graph that it may mean."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.navigation.phrases import Words, matches_name, parse_goal
from sem_nerf_ros.navigation.results import MapObject, Room, SceneGraph

MAX_LISTED_NAME_COUNT = 50
LANDMARK_TOLERANCE_M = 0.3  # beyond the nearest candidate's distance to the landmark
MAX_LANDMARK_DISTANCE_M = 2.0  # between the boxes


def find_targets(graph: SceneGraph, text: str) -> list[MapObject] | list[Room]:
    """Return at least one candidate, or raise InputError. No unknown word is ignored."""
    phrase = parse_goal(
        text, lambda words: bool(_match_objects(graph, words) or _match_rooms(graph, words))
    )
    objects = _match_objects(graph, phrase.target)
    if not (objects or phrase.room or phrase.landmark):
        if rooms := _match_rooms(graph, phrase.target):
            return rooms
    objects = _require_objects(graph, phrase.target)
    if phrase.room:
        room_ids = {room.id for room in _match_rooms(graph, phrase.room)}
        if not room_ids:
            raise InputError(
                f"no room is named {' '.join(phrase.room)!r}; the rooms are "
                f"{_format_names(room.name for room in graph.rooms)}"
            )
        objects = [item for item in objects if item.room_id in room_ids]
    if phrase.landmark and objects:
        objects = _select_near(objects, _require_objects(graph, phrase.landmark))
    if not objects:
        raise InputError(f"no object fits all of {text!r}")
    return objects


def _match_objects(graph: SceneGraph, words: Words) -> list[MapObject]:
    """Match "17", "object 17", "chair 17", or a class at any depth."""
    class_names = {item.class_name for item in graph.objects}
    if names := {name for name in class_names if matches_name(words, name)}:
        return [item for item in graph.objects if item.class_name in names]
    return [
        item
        for item in graph.objects
        if words[-1] == item.id
        and (words[:-1] in ((), ("object",)) or matches_name(words[:-1], item.class_name))
    ]


def _match_rooms(graph: SceneGraph, words: Words) -> list[Room]:
    named_rooms = [room for room in graph.rooms if matches_name(words, room.name)]
    return named_rooms or [room for room in graph.rooms if words == ("room", room.id)]


def _require_objects(graph: SceneGraph, words: Words) -> list[MapObject]:
    if objects := _match_objects(graph, words):
        return objects
    raise InputError(
        f"no object is named {' '.join(words)!r}; the objects' classes are "
        f"{_format_names(item.class_name for item in graph.objects)}, and the rooms are "
        f"{_format_names(room.name for room in graph.rooms)}"
    )


def _select_near(objects: list[MapObject], landmarks: list[MapObject]) -> list[MapObject]:
    centers = np.array([item.center for item in objects])
    distances_m = np.full(len(objects), np.inf)
    for landmark in landmarks:
        offsets = np.abs((centers - landmark.center) @ landmark.pose[:3, :3])
        gaps_m = np.linalg.norm(np.maximum(offsets - landmark.size / 2, 0), axis=1)
        gaps_m[[item is landmark for item in objects]] = np.inf
        distances_m = np.minimum(distances_m, gaps_m)
    max_distance_m = min(distances_m.min() + LANDMARK_TOLERANCE_M, MAX_LANDMARK_DISTANCE_M)
    return [item for item, distance_m in zip(objects, distances_m) if distance_m <= max_distance_m]


def _format_names(names: Iterable[str]) -> str:
    unique_names = sorted(set(names))
    suffix = " and more" if len(unique_names) > MAX_LISTED_NAME_COUNT else ""
    return f"{unique_names[:MAX_LISTED_NAME_COUNT]}{suffix}"
