"""Where each object stands in the synthetic room. Lengths are in metres."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sem_nerf_ros.datasets import furniture
from sem_nerf_ros.datasets.shapes import Patch, create_box
from sem_nerf_ros.datasets.textures import Texture, create_paint, create_planks

CLASS_NAMES = (
    "wall floor ceiling sofa cushion table chair shelf book plant picture switch mat lamp door bin"
).split()
ROOM_HEIGHT_M = 2.6
MIN_HALF_SIZE_M = np.array([2.8, 2.3])
OAK = (0.78, 0.6, 0.4)
ACCENT_COLORS = np.array(
    [
        (0.16, 0.42, 0.5),
        (0.88, 0.64, 0.2),
        (0.76, 0.33, 0.24),
        (0.42, 0.55, 0.38),
        (0.25, 0.31, 0.5),
    ]
)


@dataclass(frozen=True)
class RoomObject:
    """One object, in the room's frame."""

    class_name: str
    parts: list[tuple[Patch, Texture]]

    def compute_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the low and the high corner of the axis-aligned bounding box."""
        points = np.concatenate([patch.points.reshape(-1, 3) for patch, _ in self.parts])
        return points.min(axis=0), points.max(axis=0)


def place_object(
    class_name: str, model: furniture.Model, x: float = 0, y: float = 0, yaw_deg: float = 0
) -> RoomObject:
    pose = furniture.create_euler_pose((x, y, 0), "z", yaw_deg)
    parts = [(patch.apply_pose(pose), texture) for patches, texture in model for patch in patches]
    return RoomObject(class_name, parts)


def build_shell(max_x: float, max_y: float, accent_color: np.ndarray) -> list[RoomObject]:
    """Return the walls, the floor and the ceiling, with inward normals."""
    faces = create_box((-max_x, -max_y, 0), (max_x, max_y, ROOM_HEIGHT_M))
    *walls, floor, ceiling = (Patch(face.points, -face.normals) for face in faces)
    accent_paint = create_paint(0.68 * np.array(furniture.CREAM) + 0.32 * accent_color)
    wall_paints = [create_paint(furniture.CREAM)] * 3 + [accent_paint]
    return [
        RoomObject("wall", list(zip(walls, wall_paints, strict=True))),
        RoomObject("floor", [(floor, create_planks(OAK))]),
        RoomObject("ceiling", [(ceiling, create_paint((0.97, 0.96, 0.94)))]),
    ]


def furnish_room(seed: int) -> list[RoomObject]:
    """Return every object. `seed` varies the room's size, its colours and the positions."""
    rng = np.random.default_rng(seed)
    max_x, max_y = MIN_HALF_SIZE_M + (rng.uniform(0, 0.3, 2) if seed else 0)
    colors = np.roll(ACCENT_COLORS, seed, axis=0)
    sofa_x, table_y, shelf_x, mat_x = np.array([-0.7, -0.2, 0.2, -1.3]) + rng.uniform(-0.2, 0.2, 4)
    table_x = max_x - 0.95
    shelf_y = 0.17 - max_y
    chair_yaws_deg = np.array([-90, 180, 0]) + rng.uniform(-12, 12, 3)
    # Class name, model, x, y and yaw in degrees.
    placements = [
        ("sofa", furniture.build_sofa(colors[0]), sofa_x, max_y - 0.48, 180),
        ("cushion", furniture.build_cushion(colors[1]), sofa_x - 0.58, max_y - 0.44, 190),
        ("cushion", furniture.build_cushion(colors[2]), sofa_x + 0.58, max_y - 0.44, 172),
        ("table", furniture.build_table(1.3, 0.8, 0.74), table_x, table_y, 90),
        ("table", furniture.build_table(0.9, 0.5, 0.38), sofa_x, max_y - 1.5, 0),
        ("chair", furniture.build_chair(colors[1]), table_x - 0.62, table_y, chair_yaws_deg[0]),
        ("chair", furniture.build_chair(colors[1]), table_x, table_y + 0.92, chair_yaws_deg[1]),
        ("chair", furniture.build_chair(colors[1]), table_x, table_y - 0.92, chair_yaws_deg[2]),
        ("shelf", furniture.build_shelf(), shelf_x, shelf_y, 0),
        ("book", furniture.build_books(0.48, colors, rng), shelf_x, shelf_y, 0),
        ("book", furniture.build_books(0.88, colors, rng), shelf_x, shelf_y, 0),
        ("book", furniture.build_books(1.28, colors, rng), shelf_x, shelf_y, 0),
        ("plant", furniture.build_plant(rng), sofa_x + 1.6, max_y - 0.5, 0),
        ("picture", furniture.build_picture(1.1, 0.62, colors[[4, 0, 3, 1]]), sofa_x, max_y, 180),
        ("picture", furniture.build_picture(0.55, 0.7, colors[[4, 2, 1]]), max_x, table_y, 90),
        ("door", furniture.build_door(), -max_x, -0.9, -90),
        ("switch", furniture.build_switch(), -max_x, -0.2, -90),
        ("mat", furniture.build_mat(colors[2]), mat_x, -0.9, 0),
        ("lamp", furniture.build_lamp(), sofa_x - 1.45, max_y - 0.4, 0),
        ("bin", furniture.build_bin(), shelf_x + 0.95, 0.3 - max_y, 0),
    ]
    return build_shell(max_x, max_y, colors[3]) + [place_object(*row) for row in placements]
