"""Assembles objects, rooms and doorways, with their ids and names, in the map frame."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import cv2
import numpy as np
from scipy import ndimage

from sem_nerf_ros.navigation.detection import Detection
from sem_nerf_ros.navigation.geometry import Geometry
from sem_nerf_ros.navigation.identities import IdentityTracker, Observation
from sem_nerf_ros.navigation.results import Doorway, MapObject, Room, SceneGraph
from sem_nerf_ros.navigation.room_names import suggest_room_name
from sem_nerf_ros.navigation.room_segmentation import NO_ROOM, FloorPlan, get_floor_plan

OUTLINE_TOLERANCE_CELLS = 2.0
ROOM_VOTE_OFFSET_M = 0.15  # along the normals, so that a picture is in the room that it faces
ROOM_SAMPLE_STRIDE = 2  # cells


@dataclass(frozen=True)
class RoomName:
    """An operator's name for the room that holds `point`."""

    key: str
    name: str
    point: np.ndarray  # (3,) in the map frame


@dataclass(frozen=True)
class RoomShape:
    id: str
    polygon: np.ndarray  # (n, 2)
    outline: np.ndarray  # (n, 3) in the map frame
    center: np.ndarray  # (3,) in the map frame
    area_m2: float
    width_m: float


def trace_rooms(geometry: Geometry, tracker: IdentityTracker) -> list[RoomShape]:
    """Return the shape of each room of the floor plan, in the order of their indices."""
    plan = get_floor_plan(geometry)
    resolution_m = plan.layout.resolution_m
    observations, shapes = [], []
    for index, window in enumerate(ndimage.find_objects(plan.room_indices), start=1):
        is_inside = plan.room_indices[window] == index
        corner = np.array([window[0].start, window[1].start])
        contours, _ = cv2.findContours(
            is_inside.view("u1"), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE
        )
        contour = max(contours, key=cv2.contourArea)
        vertices = cv2.approxPolyDP(contour, OUTLINE_TOLERANCE_CELLS, closed=True)[::-1, 0, ::-1]
        polygon = plan.layout.compute_centers(*(vertices + corner).T)
        width_m = 2 * plan.layout.compute_distances(~np.pad(is_inside, 1)).max()
        outline = geometry.to_map_frame(geometry.lift_positions(polygon))
        center = geometry.to_map_frame(geometry.lift_positions(plan.centers[index - 1]))
        area_m2 = float(is_inside.sum() * resolution_m**2)
        shapes.append((polygon, outline, center, area_m2, float(width_m)))

        cells = np.argwhere(is_inside[::ROOM_SAMPLE_STRIDE, ::ROOM_SAMPLE_STRIDE])
        positions = plan.layout.compute_centers(*(cells * ROOM_SAMPLE_STRIDE + corner).T)
        points = np.pad(positions, ((0, 0), (0, 1)))
        observations.append(Observation(0, points.mean(axis=0), np.ptp(points, axis=0), points))
    room_ids = tracker.assign_ids(observations)
    return [RoomShape(room_id, *shape) for room_id, shape in zip(room_ids, shapes)]


def build_objects(
    geometry: Geometry,
    detections: Mapping[str, Detection],
    class_names: Mapping[int, str],
    shapes: Sequence[RoomShape],
) -> list[MapObject]:
    """`detections` are by id. One that is unchanged gives the same object as the last time."""
    cache: WeakKeyDictionary[Detection, MapObject] = geometry.memo.get_value(
        "objects", WeakKeyDictionary
    )
    objects = []
    for object_id, detection in detections.items():
        item, class_name = cache.get(detection), class_names[detection.class_id]
        if item is None or (item.id, item.class_name) != (object_id, class_name):
            item = _build_object(geometry, detection, object_id, class_name, shapes)
            cache[detection] = item
        objects.append(item)
    return objects


def _build_object(
    geometry: Geometry,
    detection: Detection,
    object_id: str,
    class_name: str,
    shapes: Sequence[RoomShape],
) -> MapObject:
    point_rooms = geometry.memo.get_value("point rooms", lambda: _find_point_rooms(geometry))
    votes = np.bincount(point_rooms[detection.point_indices])
    votes[NO_ROOM] = 0
    room_index = int(votes.argmax())
    pose = geometry.create_map_pose(detection.box.center, detection.box.yaw)
    return MapObject(
        id=object_id,
        class_id=detection.class_id,
        class_name=class_name,
        center=pose[:3, 3],
        size=detection.box.size.copy(),
        yaw=detection.box.yaw,
        pose=pose,
        confidence=detection.confidence,
        room_id=None if room_index == NO_ROOM else shapes[room_index - 1].id,
    )


def build_scene_graph(
    geometry: Geometry,
    objects: list[MapObject],
    shapes: Sequence[RoomShape],
    room_names: Sequence[RoomName],
) -> SceneGraph:
    """Of several `room_names` in one room, the last holds."""
    plan = get_floor_plan(geometry)
    doorways = geometry.memo.get_value("doorways", lambda: _build_doorways(geometry, plan, shapes))
    neighbors_by_room = defaultdict(list)  # with an entry for each doorway
    for first, second in (doorway.room_ids for doorway in doorways):
        neighbors_by_room[first].append(second)
        neighbors_by_room[second].append(first)
    names = {find_room_index(geometry, entry.point): entry.name for entry in room_names}
    objects_by_room = defaultdict(list)
    for item in objects:
        objects_by_room[item.room_id].append(item)
    rooms = []
    for index, shape in enumerate(shapes, start=1):
        contents = objects_by_room[shape.id]
        neighbor_ids = neighbors_by_room[shape.id]
        class_names = tuple(item.class_name for item in contents)
        suggested_name = suggest_room_name(class_names, len(neighbor_ids), shape.width_m)
        rooms.append(
            Room(
                id=shape.id,
                name=names.get(index, suggested_name),
                suggested_name=suggested_name,
                polygon=shape.polygon,
                outline=shape.outline,
                center=shape.center,
                area=shape.area_m2,
                object_ids=tuple(item.id for item in contents),
                neighbor_ids=tuple(sorted(set(neighbor_ids), key=int)),
            )
        )
    rooms.sort(key=lambda room: int(room.id))
    return SceneGraph(objects, rooms, list(doorways), geometry.T_map_level)


def find_room_index(geometry: Geometry, point: np.ndarray) -> int:
    """Return the index of the room at the (3,) `point` in the map frame, or NO_ROOM."""
    return int(get_floor_plan(geometry).find_room_indices(geometry.to_level_frame(point)))


def _find_point_rooms(geometry: Geometry) -> np.ndarray:
    probes = geometry.points[:, :2] + ROOM_VOTE_OFFSET_M * geometry.normals[:, :2]
    return get_floor_plan(geometry).find_room_indices(probes)


def _build_doorways(
    geometry: Geometry, plan: FloorPlan, shapes: Sequence[RoomShape]
) -> list[Doorway]:
    """An id is made of the rooms' ids, and a number that tells their doorways apart."""
    counts: Counter[tuple[str, str]] = Counter()
    doorways = []
    for opening in plan.openings:
        first, second = sorted((shapes[index - 1].id for index in opening.room_indices), key=int)
        counts[first, second] += 1
        ends = geometry.to_map_frame(geometry.lift_positions(opening.ends))
        # The ends are the centres of the cells beside the wall's cells.
        width_m = float(np.linalg.norm(ends[1] - ends[0])) + 2 * plan.layout.resolution_m
        doorway_id = f"{first}-{second}-{counts[first, second]}"
        doorways.append(Doorway(doorway_id, (first, second), ends.mean(axis=0), ends, width_m))
    return doorways
