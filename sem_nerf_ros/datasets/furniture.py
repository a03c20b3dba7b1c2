"""Models of the synthetic room's objects, in metres. Each stands at the origin and faces +y."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import pairwise, product

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from sem_nerf_ros.core.geometry.poses import from_quaternion
from sem_nerf_ros.datasets.shapes import Patch, create_box, create_cone, create_ellipsoid
from sem_nerf_ros.datasets.textures import (
    Texture,
    create_fabric,
    create_landscape,
    create_paint,
    create_stripes,
    create_wood,
)

WALNUT = (0.45, 0.29, 0.18)
CREAM = (0.93, 0.9, 0.83)
CHARCOAL = (0.17, 0.18, 0.2)
LEAF_GREEN = np.array([0.2, 0.47, 0.2])
GOLDEN_ANGLE_DEG = 137.5

Model = Iterator[tuple[Iterable[Patch], Texture]]


def create_euler_pose(position: ArrayLike, axes: str, angles_deg: ArrayLike) -> np.ndarray:
    return from_quaternion(position, Rotation.from_euler(axes, angles_deg, degrees=True).as_quat())


def build_legs(width: float, depth: float, height: float, radius: float) -> Model:
    for x, y in product((-width / 2, width / 2), (-depth / 2, depth / 2)):
        leg = create_cone((x, y, 0), height, 0.7 * radius, radius, side_count=8)
        yield leg, create_wood(WALNUT)


def build_sofa(color: np.ndarray) -> Model:
    fabric = create_fabric(color)
    yield from build_legs(1.8, 0.7, 0.13, 0.03)
    yield create_box((-0.95, -0.42, 0.12), (0.95, 0.4, 0.31), 0.03), fabric  # base
    yield create_box((-0.95, -0.44, 0.2), (0.95, -0.2, 0.86), 0.08), fabric  # back
    for left in (-1.04, 0.84):  # arms
        yield create_box((left, -0.44, 0.12), (left + 0.2, 0.43, 0.63), 0.07), fabric
    for left in (-0.84, 0.0):  # seats
        yield create_box((left, -0.22, 0.3), (left + 0.84, 0.44, 0.46), 0.06), fabric


def build_cushion(color: np.ndarray) -> Model:
    pose = create_euler_pose((0, 0, 0.45), "x", 20)
    patches = create_box((-0.19, -0.07, 0), (0.19, 0.07, 0.37), 0.065)
    yield [patch.apply_pose(pose) for patch in patches], create_fabric(color)


def build_table(width: float, depth: float, height: float) -> Model:
    yield from build_legs(width - 0.16, depth - 0.16, height - 0.04, 0.035)
    top = create_box((-width / 2, -depth / 2, height - 0.05), (width / 2, depth / 2, height), 0.012)
    yield top, create_wood(WALNUT)


def build_chair(color: np.ndarray) -> Model:
    yield from build_legs(0.36, 0.36, 0.42, 0.025)
    yield create_box((-0.22, -0.22, 0.41), (0.22, 0.22, 0.48), 0.03), create_fabric(color)  # seat
    yield create_box((-0.22, -0.24, 0.45), (0.22, -0.18, 0.9), 0.025), create_fabric(color)  # back


def build_shelf() -> Model:
    wood = create_wood(WALNUT)
    yield create_box((-0.6, -0.17, 0), (0.6, -0.14, 1.7)), wood  # back
    for left in (-0.63, 0.59):  # sides
        yield create_box((left, -0.17, 0), (left + 0.04, 0.17, 1.7)), wood
    for top in (0.08, 0.48, 0.88, 1.28, 1.7):  # boards
        yield create_box((-0.59, -0.14, top - 0.04), (0.59, 0.17, top)), wood


def build_books(bottom: float, colors: np.ndarray, rng: np.random.Generator) -> Model:
    edges = rng.uniform(-0.55, -0.15) + np.cumsum(np.r_[0, rng.uniform(0.035, 0.065, 11)])
    for left, right in pairwise(edges):
        color = rng.choice(np.vstack([colors, CREAM]))
        front = rng.uniform(0.1, 0.14)
        top = bottom + rng.uniform(0.2, 0.3)
        yield create_box((left, -0.1, bottom), (right, front, top)), create_paint(color)


def build_plant(rng: np.random.Generator) -> Model:
    yield create_cone((0, 0, 0), 0.38, 0.14, 0.19), create_paint((0.75, 0.42, 0.28), 0.06)  # pot
    yield create_cone((0, 0, 0.38), 0.75, 0.022, 0.014, side_count=8), create_paint(WALNUT)  # stem
    leaf = create_ellipsoid((0.2, 0, 0), (0.2, 0.075, 0.016))
    for index, height in enumerate(np.linspace(0.5, 1.15, 26)):
        pitch_deg = -15 - 1.9 * index - rng.uniform(0, 14)
        pose = create_euler_pose((0, 0, height), "yz", (pitch_deg, GOLDEN_ANGLE_DEG * index))
        yield [leaf.apply_pose(pose)], create_paint(LEAF_GREEN * rng.uniform(0.8, 1.25), 0.12, 25)


def build_picture(width: float, height: float, colors: np.ndarray) -> Model:
    frame = create_box((-width / 2, 0, 1.2), (width / 2, 0.03, 1.2 + height))
    canvas = create_box((0.03 - width / 2, 0.01, 1.23), (width / 2 - 0.03, 0.033, 1.17 + height))
    yield frame, create_paint(CHARCOAL)
    yield canvas, create_landscape([*colors, CREAM], 1.2, height)


def build_door() -> Model:
    yield create_box((-0.48, 0, 0), (0.48, 0.03, 2.08)), create_paint((0.98, 0.98, 0.97))  # frame
    yield create_box((-0.41, 0.01, 0), (0.41, 0.045, 2.01)), create_paint((0.4, 0.47, 0.53))
    handle = create_box((-0.36, 0.04, 1.0), (-0.22, 0.09, 1.03), 0.012)
    yield handle, create_paint((0.85, 0.72, 0.4))


def build_switch() -> Model:
    yield create_box((-0.06, 0, 1.09), (0.06, 0.016, 1.21), 0.004), create_paint((0.55, 0.56, 0.58))
    yield create_box((-0.03, 0.01, 1.115), (0.03, 0.022, 1.185)), create_paint((1, 1, 1))


def build_mat(color: np.ndarray) -> Model:
    stripes = create_stripes([color, color, color, 0.7 * color + 0.25], 0.05, (1, 0, 0))
    yield create_box((-0.65, -0.45, 0), (0.65, 0.45, 0.015)), stripes


def build_lamp() -> Model:
    yield create_cone((0, 0, 0), 0.03, 0.16, 0.16), create_paint(CHARCOAL)  # foot
    yield create_cone((0, 0, 0.03), 1.3, 0.02, 0.02, side_count=8), create_paint(CHARCOAL)  # pole
    yield create_cone((0, 0, 1.3), 0.3, 0.22, 0.15), create_paint((1.25, 1.12, 0.8))  # shade


def build_bin() -> Model:
    yield create_cone((0, 0, 0), 0.36, 0.12, 0.15), create_paint(CHARCOAL)


def build_block(low: ArrayLike, high: ArrayLike) -> Model:
    """Yield a plain box between two corners, which stands in for any other object."""
    yield create_box(low, high), create_fabric((0.5, 0.2, 0.45))
