"""A generated storey with true rooms, doorways and instances, some of which touch.

Rooms stand in a row along x, on the +y side of a hallway. z is up, and the floor is at 0.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import invert_pose, look_at, transform_points
from sem_nerf_ros.core.results import Images
from sem_nerf_ros.datasets import furniture
from sem_nerf_ros.datasets.floor_plan import (
    ACCENT_COLORS,
    OAK,
    ROOM_HEIGHT_M,
    RoomObject,
    place_object,
)
from sem_nerf_ros.datasets.shapes import create_box
from sem_nerf_ros.datasets.textured_mesh import TexturedMesh
from sem_nerf_ros.datasets.textures import create_paint, create_planks

WALL_THICKNESS_M = 0.14
DOOR_HEIGHT_M = 2.05
CHAIR_WIDTH_M = 0.44
CAMERA_HEIGHT_M = 1.4
HEADING_COUNT = 5  # of the views from one position
# Class name, model, x and y from the middle of the room's far wall, and yaw in degrees.
Placement = tuple[str, furniture.Model, float, float, float]


@dataclass(frozen=True)
class TrueRoom:
    name: str
    low: np.ndarray  # (2,) corner in the building's frame
    high: np.ndarray


class Building:
    """Its frame is rotated about z by an angle that depends on `seed`; see `T_world_building`."""

    def __init__(self, seed: int, room_count: int = 3) -> None:
        rng = np.random.default_rng(seed)
        self.T_world_building = furniture.create_euler_pose((0, 0, 0), "z", rng.uniform(0, 90))
        edges = np.cumsum(np.r_[0, rng.uniform(3.9, 4.8, room_count)])
        depth, hallway_width = rng.uniform(3.8, 4.4), rng.uniform(1.3, 1.7)
        self.rooms = [TrueRoom("hallway", np.array([0, -hallway_width]), np.array([edges[-1], 0]))]
        self.doorway_centers: list[np.ndarray] = []  # (2,) each
        self.objects: list[RoomObject] = []
        shell = _build_shell(edges[-1], -hallway_width, depth)
        for index, (left, right) in enumerate(pairwise(edges)):
            name, furnish = FURNISHERS[(seed + index) % len(FURNISHERS)]
            self.rooms.append(TrueRoom(name, np.array([left, 0]), np.array([right, depth])))
            door_x, half_width = rng.uniform(left + 1, right - 1), rng.uniform(0.42, 0.55)
            self.doorway_centers.append(np.array([door_x, 0]))
            shell += [
                _build_wall((left, 0), (door_x - half_width, 0)),
                _build_wall((door_x - half_width, 0), (door_x + half_width, 0), DOOR_HEIGHT_M),
                _build_wall((door_x + half_width, 0), (right, 0)),
                *([_build_wall((left, 0), (left, depth))] if index else []),
            ]
            far_x, far_y = (left + right) / 2, depth - WALL_THICKNESS_M / 2
            self.objects += [
                place_object(class_name, model, far_x + x, far_y + y, yaw_deg)
                for class_name, model, x, y, yaw_deg in furnish(rng)
            ]
        items = self.objects + shell
        self.names = dict(enumerate(dict.fromkeys(item.class_name for item in items), start=1))
        class_ids = {name: class_id for class_id, name in self.names.items()}
        # The mesh's ids are those of instances, from 1.
        self._class_ids = np.array([0, *(class_ids[item.class_name] for item in items)], np.uint16)
        self._mesh = TexturedMesh(
            [(number, *part) for number, item in enumerate(items, start=1) for part in item.parts]
        )

    def render(self, camera: Camera, pose: np.ndarray) -> Images:
        images = self._mesh.render(camera, invert_pose(self.T_world_building) @ pose)
        return replace(images, labels=self._class_ids[images.labels])

    def find_object_indices(self, points: np.ndarray) -> np.ndarray:
        """Return the object nearest to each (n, 3) world point; `len(objects)` for the shell."""
        local_points = transform_points(invert_pose(self.T_world_building), points)
        return np.minimum(self._mesh.find_class_ids(local_points) - 1, len(self.objects))

    def create_trajectory(self) -> np.ndarray:
        """Return (n, 4, 4) world poses that look around from two positions in each room."""
        positions = [(x, self.rooms[0].low[1] / 2) for x, _ in self.doorway_centers]
        for room in self.rooms[1:]:
            positions += [(room.low[0] + 0.7, 0.8), (room.high[0] - 0.6, room.high[1] - 1.7)]
        poses = []
        for index, position in enumerate(
            np.c_[positions, np.full(len(positions), CAMERA_HEIGHT_M)]
        ):
            for heading in index + np.linspace(0, 2 * np.pi, HEADING_COUNT, endpoint=False):
                poses.append(
                    look_at(position, position + (np.cos(heading), np.sin(heading), -0.35))
                )
        return self.T_world_building @ np.array(poses)


def _build_wall(
    start: tuple[float, float], end: tuple[float, float], bottom: float = 0.0
) -> RoomObject:
    """The wall lies along x or along y, and its thickness is centred on that line."""
    half_size = WALL_THICKNESS_M / 2 * np.equal(start, end)
    low, high = (*(start - half_size), bottom), (*(end + half_size), ROOM_HEIGHT_M)
    return place_object("wall", _build_painted_box(low, high, furniture.CREAM))


def _build_shell(max_x: float, min_y: float, max_y: float) -> list[RoomObject]:
    *_, floor = create_box((0, min_y, -0.1), (max_x, max_y, 0))
    *_, ceiling, _ = create_box((0, min_y, ROOM_HEIGHT_M), (max_x, max_y, ROOM_HEIGHT_M + 0.1))
    return [
        *(_build_wall((0, y), (max_x, y)) for y in (min_y, max_y)),
        *(_build_wall((x, min_y), (x, max_y)) for x in (0, max_x)),
        RoomObject("floor", [(floor, create_planks(OAK))]),
        RoomObject("ceiling", [(ceiling, create_paint(furniture.CREAM))]),
    ]


def _build_painted_box(
    low: tuple, high: tuple, color: tuple, radius: float = 0.0
) -> furniture.Model:
    yield create_box(low, high, radius), create_paint(color)


def _furnish_living_room(rng: np.random.Generator) -> Iterator[Placement]:
    colors = rng.permutation(ACCENT_COLORS)
    yield "sofa", furniture.build_sofa(colors[0]), 0, -0.48, 180
    for x in (-0.58, 0.58):
        yield "cushion", furniture.build_cushion(colors[1]), x, -0.44, 180 + rng.uniform(-10, 10)
    yield "table", furniture.build_table(0.9, 0.5, 0.38), 0, -1.6, rng.uniform(-15, 15)
    yield "plant", furniture.build_plant(rng), 1.45, -0.5, 0
    yield "lamp", furniture.build_lamp(), -1.45, -0.4, 0
    for x in (-0.36, 0.36):
        yield "picture", furniture.build_picture(0.6, 0.7, rng.permutation(colors)[:3]), x, 0, 180
    yield "mat", furniture.build_mat(colors[2]), 0, -2.7, rng.uniform(-20, 20)


def _furnish_dining_room(rng: np.random.Generator) -> Iterator[Placement]:
    """The chairs along each long side touch, and are pushed under the table."""
    color = rng.choice(ACCENT_COLORS)
    yield "table", furniture.build_table(1.5, 0.85, 0.74), -0.2, -1.5, 0
    for y, yaw_deg in ((-1.0, 180), (-2.0, 0)):
        for x in -0.2 + CHAIR_WIDTH_M * np.array([-0.5, 0.5]):
            yield "chair", furniture.build_chair(color), x, y + rng.uniform(-0.04, 0.04), yaw_deg
    yield "chair", furniture.build_chair(color), -1.2, -1.5, -90 + rng.uniform(-15, 15)
    yield "door", furniture.build_door(), 1.1, 0, 180
    yield "switch", furniture.build_switch(), 0.4, 0, 180


def _furnish_storage_room(rng: np.random.Generator) -> Iterator[Placement]:
    """It has a row of touching chairs, two touching crates and two touching bins."""
    color = rng.choice(ACCENT_COLORS)
    yield "shelf", furniture.build_shelf(), 1.1, -0.18, 180
    for index in range(rng.integers(3, 5)):
        yield "chair", furniture.build_chair(color), -1.5 + CHAIR_WIDTH_M * index, -0.3, 180
    for sign in (-1, 1):
        width, depth, height = rng.uniform(0.4, 0.6, 3)
        low, high = (-width / 2, -depth / 2, 0), (width / 2, depth / 2, height)
        crate = _build_painted_box(low, high, (0.7, 0.55, 0.35), radius=0.02)
        yield "crate", crate, -0.5 + sign * width / 2, -1.9, 0
    for x in (0.55, 0.85):
        yield "bin", furniture.build_bin(), x, -2.6, 0


FURNISHERS = (
    ("living room", _furnish_living_room),
    ("dining room", _furnish_dining_room),
    ("storage room", _furnish_storage_room),
)
