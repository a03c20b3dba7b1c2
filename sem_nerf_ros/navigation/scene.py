"""One state of a map as plain values, from which any thread can compute a planner's inputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.validation import validate_number, validate_type
from sem_nerf_ros.navigation import zone_masks
from sem_nerf_ros.navigation.approach import (
    Reach,
    Stance,
    compute_reach,
    find_object_stance,
    find_room_stance,
)
from sem_nerf_ros.navigation.detection import Detection, InstanceDetector
from sem_nerf_ros.navigation.geometry import Geometry
from sem_nerf_ros.navigation.grid import OCCUPIED, Mask
from sem_nerf_ros.navigation.history import GeometrySource
from sem_nerf_ros.navigation.labelling import PointClasses, ZoneClasses
from sem_nerf_ros.navigation.memo import Memo
from sem_nerf_ros.navigation.occupancy import get_occupancy
from sem_nerf_ros.navigation.results import Goal, MapObject, Room, SceneGraph
from sem_nerf_ros.navigation.room_segmentation import NO_ROOM
from sem_nerf_ros.navigation.scene_graph import (
    RoomName,
    RoomShape,
    build_objects,
    build_scene_graph,
    find_room_index,
    trace_rooms,
)
from sem_nerf_ros.navigation.settings import (
    DEFAULT_ROBOT_RADIUS_M,
    KeepoutSettings,
    OccupancySettings,
)
from sem_nerf_ros.navigation.structure import find_structure_ids
from sem_nerf_ros.navigation.targets import find_targets

MAX_ROBOT_RADIUS_M = 5.0
DEFAULT_OCCUPANCY = OccupancySettings()


@dataclass(frozen=True, eq=False)
class Scene:
    """Points and poses are in the map frame. Results are computed once, on first use."""

    source: GeometrySource
    leaf_classes: PointClasses  # for zones
    object_classes: PointClasses  # at the requested level of the class tree
    class_names: Mapping[int, str]
    zones: ZoneClasses = ZoneClasses()
    room_names: tuple[RoomName, ...] = ()
    _memo: Memo = field(default_factory=Memo, init=False)

    @property
    def geometry(self) -> Geometry:
        return self.source.get_geometry()

    def compute_occupancy_grid(self, settings: OccupancySettings) -> Mask:
        occupancy = get_occupancy(self.geometry, settings)
        return self.geometry.create_mask(occupancy.layout, occupancy.cells.copy())

    def compute_keepout_mask(self, settings: KeepoutSettings) -> Mask:
        return zone_masks.compute_keepout_mask(
            self.geometry, self.leaf_classes, self.zones, settings
        )

    def compute_speed_mask(self, settings: KeepoutSettings) -> Mask:
        return zone_masks.compute_speed_mask(self.geometry, self.leaf_classes, self.zones, settings)

    def compute_scene_graph(self) -> SceneGraph:
        return self._memo.get_value("graph", self._build_scene_graph)

    def find_objects(
        self, class_name: str | None = None, near: ArrayLike | None = None
    ) -> list[MapObject]:
        """Return the objects of a class and those below it: oldest first, or nearest to `near`."""
        objects = list(self.compute_scene_graph().objects)
        if class_name is not None:
            segment = f"/{validate_type('class_name', class_name, str).strip().casefold()}/"
            objects = [item for item in objects if segment in f"/{item.class_name.casefold()}/"]
        if near is not None:
            point = _validate_point("near", near)
            objects.sort(key=lambda item: float(np.linalg.norm(item.center - point)))
        return objects

    def find_rooms(self) -> list[Room]:
        return list(self.compute_scene_graph().rooms)

    def find_room_at(self, point: ArrayLike) -> Room | None:
        index = find_room_index(self.geometry, _validate_point("point", point))
        return None if index == NO_ROOM else self.get_room(self._get_room_shapes()[index - 1].id)

    def get_room(self, room_id: str) -> Room:
        rooms = {room.id: room for room in self.find_rooms()}
        if str(room_id) not in rooms:
            raise InputError(f"there is no room {room_id!r}; the room ids are {list(rooms)}")
        return rooms[str(room_id)]

    def compute_approach_pose(
        self,
        object_id: str,
        robot_radius: float = DEFAULT_ROBOT_RADIUS_M,
        start: ArrayLike | None = None,
        occupancy: OccupancySettings = DEFAULT_OCCUPANCY,
    ) -> np.ndarray | None:
        """Return a pose that faces the object, or None if none can be reached from `start`."""
        detection = self.get_detections().get(str(object_id))
        if detection is None:
            raise InputError(f"there is no object {object_id!r}")
        reach = self._get_reach(robot_radius, start, occupancy)
        stance = find_object_stance(self.geometry, reach, detection)
        return None if stance is None else self._create_pose(stance)

    def find_goal(
        self,
        text: str,
        start: ArrayLike | None = None,
        robot_radius: float = DEFAULT_ROBOT_RADIUS_M,
        occupancy: OccupancySettings = DEFAULT_OCCUPANCY,
    ) -> Goal:
        """Return the goal with the shortest path among all that `text` may mean."""
        targets = find_targets(self.compute_scene_graph(), text)
        reach = self._get_reach(robot_radius, start, occupancy)
        stances = [(self._find_stance(reach, target), target) for target in targets]
        reachable = [(stance, target) for stance, target in stances if stance is not None]
        if not reachable:
            raise InputError(
                f"{text!r} has {len(targets)} match(es), but none can be reached through free "
                f"space with robot_radius {robot_radius} m"
            )
        stance, target = min(reachable, key=lambda pair: pair[0].path_length_m)
        pose = self._create_pose(stance)
        if isinstance(target, Room):
            return Goal(pose, None, target)
        return Goal(pose, target, self.get_room(target.room_id) if target.room_id else None)

    def get_detections(self) -> dict[str, Detection]:
        """Return each object's box and points in the level frame, by id, oldest first."""
        return self._memo.get_value("detections", self._detect_objects)

    def _detect_objects(self) -> dict[str, Detection]:
        geometry = self.geometry
        structure_ids = find_structure_ids(geometry, self.object_classes, self.class_names)
        detector = geometry.memo.get_value("detector", InstanceDetector)
        detections = detector.detect_instances(geometry, self.object_classes, structure_ids)
        observations = [detection.observation for detection in detections]
        object_ids = self.source.history.object_tracker.assign_ids(observations)
        return dict(sorted(zip(object_ids, detections), key=lambda pair: int(pair[0])))

    def _get_room_shapes(self) -> list[RoomShape]:
        geometry, tracker = self.geometry, self.source.history.room_tracker
        return geometry.memo.get_value("room shapes", lambda: trace_rooms(geometry, tracker))

    def _build_scene_graph(self) -> SceneGraph:
        shapes = self._get_room_shapes()
        objects = build_objects(self.geometry, self.get_detections(), self.class_names, shapes)
        return build_scene_graph(self.geometry, objects, shapes, self.room_names)

    def _get_reach(
        self, robot_radius: float, start: ArrayLike | None, settings: OccupancySettings
    ) -> Reach:
        """Without `start`, paths begin at the newest keyframe, or failing that at any other."""
        radius_m = validate_number("robot_radius", robot_radius, 0, MAX_ROBOT_RADIUS_M)
        geometry = self.geometry
        if start is None:
            starts = np.reshape([view.pose[:3, 3] for view in geometry.views[::-1]], (-1, 3))
        else:
            starts = geometry.to_level_frame(_validate_point("start", start))[None]
        occupancy = get_occupancy(geometry, settings)
        zone_settings = KeepoutSettings((), settings.occupancy_resolution, keepout_margin=0.0)
        is_keep_out = self._memo.get_value(
            zone_settings, lambda: self.compute_keepout_mask(zone_settings).cells == OCCUPIED
        )
        key = settings, radius_m, starts.tobytes(), np.packbits(is_keep_out).tobytes()
        return geometry.reach_memo.get_value(
            key, lambda: compute_reach(occupancy, is_keep_out, radius_m, starts)
        )

    def _find_stance(self, reach: Reach, target: MapObject | Room) -> Stance | None:
        geometry = self.geometry
        if isinstance(target, Room):
            return find_room_stance(geometry, reach, find_room_index(geometry, target.center))
        return find_object_stance(geometry, reach, self.get_detections()[target.id])

    def _create_pose(self, stance: Stance) -> np.ndarray:
        geometry = self.geometry
        return geometry.create_map_pose(geometry.lift_positions(stance.position), stance.yaw)


def _validate_point(name: str, value: ArrayLike) -> np.ndarray:
    try:
        point = np.array(value, float)
    except (TypeError, ValueError, OverflowError):
        point = np.empty(0)
    if point.shape != (3,) or not (np.abs(point) < 1e12).all():
        raise InputError(f"{name} must be three finite numbers: x, y and z in the map frame")
    return point
