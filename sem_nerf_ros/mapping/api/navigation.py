"""`Mapper`'s methods for zones, grids, objects, rooms and goals."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from sem_nerf_ros.core.classes import validate_class_name
from sem_nerf_ros.core.slices import Slices
from sem_nerf_ros.mapping.parts import MapParts
from sem_nerf_ros.navigation.grid import Mask
from sem_nerf_ros.navigation.results import Goal, MapObject, Room, SceneGraph
from sem_nerf_ros.navigation.scene import Scene
from sem_nerf_ros.navigation.settings import (
    DEFAULT_MAX_OBSTACLE_HEIGHT_M,
    DEFAULT_MAX_ZONE_HEIGHT_M,
    DEFAULT_MIN_OBSTACLE_HEIGHT_M,
    DEFAULT_MIN_ZONE_HEIGHT_M,
    DEFAULT_RESOLUTION_M,
    DEFAULT_ROBOT_RADIUS_M,
    KeepoutSettings,
    OccupancySettings,
)


class NavigationApi:
    _parts: MapParts

    # Keep-out zones

    def add_keepout_classes(self, names: Iterable[str]) -> None:
        """Add a zone for each class name. A name with no class is bound once it has one."""
        self._parts.state.check_writable("add_keepout_classes")
        self._parts.zones.add_classes(names)

    def set_keepout_classes(self, names: Iterable[str]) -> None:
        """Replace all keep-out zones by those of `names`."""
        self._parts.state.check_writable("set_keepout_classes")
        self._parts.zones.set_classes(names)

    def remove_keepout_class(self, name: str) -> None:
        """Remove the zone that `keepout_classes` lists as `name`, or that was added as `name`."""
        self._parts.state.check_writable("remove_keepout_class")
        self._parts.zones.remove_class(name)

    @property
    def keepout_classes(self) -> tuple[str, ...]:
        """The current names of the keep-out classes, and the names that have no class yet."""
        return self._parts.zones.class_names

    @property
    def unresolved_keepout_classes(self) -> tuple[str, ...]:
        """The keep-out names that have no class yet. While there is one, no cell is FREE."""
        return self._parts.zones.unresolved_names

    # Speed zones

    def set_speed_limit(self, name: str, limit: float | None) -> None:
        """Limit the speed on a class and all below it to `limit` m/s. None lifts the limit."""
        self._parts.state.check_writable("set_speed_limit")
        self._parts.zones.update_speed_limits({validate_class_name(name): limit})

    def set_speed_limits(self, limits: Mapping[str, float]) -> None:
        """Replace all speed limits."""
        self._parts.state.check_writable("set_speed_limits")
        self._parts.zones.replace_speed_limits(limits)

    @property
    def speed_limits(self) -> dict[str, float]:
        """The limits in m/s, by current class name or by a name that has no class yet."""
        return self._parts.zones.speed_limits

    @property
    def unresolved_speed_classes(self) -> tuple[str, ...]:
        return self._parts.zones.unresolved_speed_names

    # Navigation. Lengths are in metres, heights are above the ground, and points are in the map
    # frame. A call that reads the surface raises `InputError` during a rebuild.

    def collect_scene(self, level: int | None = None) -> Scene:
        """Copy what the calls below depend on, so that another thread can compute them."""
        return self._parts.scene_collector.collect_scene(level)

    def collect_scene_in_slices(
        self, level: int | None = None, previous: Scene | None = None
    ) -> Slices[Scene]:
        """Return `collect_scene()` from a generator. The map may be changed wherever it yields.

        Do not advance it during a rebuild, and discard it if `displacement_count` rises. With
        `previous`, that scene's geometry is kept, and only its classes follow the labels.
        """
        return self._parts.scene_collector.collect_scene_in_slices(level, previous)

    def compute_occupancy_grid(
        self,
        resolution: float = DEFAULT_RESOLUTION_M,
        min_height: float = DEFAULT_MIN_OBSTACLE_HEIGHT_M,
        max_height: float = DEFAULT_MAX_OBSTACLE_HEIGHT_M,
    ) -> Mask:
        """Return the obstacles between two heights, for Nav2's static layer."""
        settings = OccupancySettings(resolution, min_height, max_height)
        return self.collect_scene().compute_occupancy_grid(settings)

    def compute_keepout_mask(
        self,
        resolution: float = DEFAULT_RESOLUTION_M,
        margin: float = DEFAULT_ROBOT_RADIUS_M,
        min_height: float = DEFAULT_MIN_ZONE_HEIGHT_M,
        max_height: float = DEFAULT_MAX_ZONE_HEIGHT_M,
    ) -> Mask:
        """Return the mask for Nav2's keep-out filter."""
        settings = KeepoutSettings((), resolution, margin, min_height, max_height)
        return self.collect_scene().compute_keepout_mask(settings)

    def compute_speed_mask(
        self,
        resolution: float = DEFAULT_RESOLUTION_M,
        margin: float = DEFAULT_ROBOT_RADIUS_M,
        min_height: float = DEFAULT_MIN_ZONE_HEIGHT_M,
        max_height: float = DEFAULT_MAX_ZONE_HEIGHT_M,
    ) -> Mask:
        """Return the mask for Nav2's speed filter: limits in steps of 0.02 m/s, and 0 for none."""
        settings = KeepoutSettings((), resolution, margin, min_height, max_height)
        return self.collect_scene().compute_speed_mask(settings)

    # Objects, rooms and goals

    def find_objects(
        self, class_name: str | None = None, near: ArrayLike | None = None
    ) -> list[MapObject]:
        """Return the objects of a class and those below it: oldest first, or nearest to `near`."""
        return self.collect_scene().find_objects(class_name, near)

    def find_rooms(self) -> list[Room]:
        return self.collect_scene().find_rooms()

    def find_room_at(self, point: ArrayLike) -> Room | None:
        return self.collect_scene().find_room_at(point)

    def rename_room(self, room_id: str, name: str) -> None:
        """Name a room. An empty `name` restores the suggested one."""
        self._parts.state.check_writable("rename_room")
        self._parts.scene_collector.rename_room(room_id, name)

    def compute_scene_graph(self) -> SceneGraph:
        return self.collect_scene().compute_scene_graph()

    def compute_approach_pose(
        self,
        object_id: str,
        robot_radius: float = DEFAULT_ROBOT_RADIUS_M,
        start: ArrayLike | None = None,
    ) -> np.ndarray | None:
        """Return a (4, 4) pose on the ground that faces the object, with x forward and z up.

        It can be reached from `start`, or else from some keyframe. Return None if there is none.
        """
        return self.collect_scene().compute_approach_pose(object_id, robot_radius, start)

    def find_goal(
        self,
        text: str,
        start: ArrayLike | None = None,
        robot_radius: float = DEFAULT_ROBOT_RADIUS_M,
    ) -> Goal:
        """Return the nearest reachable goal for a text such as "the chair in the kitchen"."""
        return self.collect_scene().find_goal(text, start, robot_radius)
