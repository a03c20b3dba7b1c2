"""Tells which classes are walls, floors or ceilings, by their shape or else by their name."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from sem_nerf_ros.navigation.geometry import Geometry
from sem_nerf_ros.navigation.ground import MIN_UPWARD_COS
from sem_nerf_ros.navigation.labelling import CLASS_ID_COUNT, PointClasses
from sem_nerf_ros.navigation.phrases import split_words
from sem_nerf_ros.navigation.room_segmentation import get_floor_plan

STRUCTURE_WORDS = frozenset({"wall", "floor", "ground", "ceiling"})
# Such a thing can cover most of a small room's walls or floor.
OBJECT_WORDS = frozenset(
    "door window curtain blind cabinet cupboard wardrobe closet locker shelf bookshelf bookcase "
    "rack shower stall mat rug".split()
)
MIN_CEILING_HEIGHT_M = 1.9
MIN_STRUCTURE_AREA_M2 = 1.5
MIN_ROOM_FRACTION = 0.4  # of a room's wall, floor or ceiling, that its main class covers
MIN_CLASS_FRACTION = 0.5  # of a class's surface, that lies where it is the main class
MAX_SAMPLE_COUNT = 100_000
WALL, FLOOR, CEILING, KIND_COUNT = range(1, 5)  # kind 0 is any other surface


def find_structure_ids(
    geometry: Geometry, classes: PointClasses, class_names: Mapping[int, str]
) -> set[int]:
    """Return the classes that mostly form the main surface of walls, floors or ceilings.

    A door, a picture or a mat lies in such a surface too, but covers little of it in its room.
    """
    stride = len(geometry.points) // MAX_SAMPLE_COUNT + 1
    surfaces = geometry.memo.get_value("surfaces", lambda: _number_surfaces(geometry, stride))
    # While few classes are taught, the likeliest class of an untaught wall is some object's.
    is_confident = classes.confidence[::stride] >= classes.min_confidence
    labels = classes.labels[::stride].astype(np.int64) * is_confident
    keys, counts = np.unique(surfaces * CLASS_ID_COUNT + labels, return_counts=True)
    key_surfaces, key_labels = np.divmod(keys, CLASS_ID_COUNT)
    is_main = counts >= MIN_ROOM_FRACTION * np.bincount(surfaces)[key_surfaces]
    is_main &= counts * stride * geometry.spacing_m**2 >= MIN_STRUCTURE_AREA_M2
    is_main &= key_surfaces % KIND_COUNT > 0
    main_counts = np.bincount(key_labels, counts * is_main)
    is_structure = main_counts > MIN_CLASS_FRACTION * np.bincount(key_labels, counts)
    shaped_ids = set(np.flatnonzero(is_structure).tolist())
    object_ids = _find_named_ids(class_names, OBJECT_WORDS)
    return _find_named_ids(class_names, STRUCTURE_WORDS) | (shaped_ids - object_ids)


def _find_named_ids(class_names: Mapping[int, str], words: frozenset[str]) -> set[int]:
    """Only a name's last word counts: a "wall cabinet" is no wall."""
    return {key for key, name in class_names.items() if words.intersection(split_words(name)[-1:])}


def _number_surfaces(geometry: Geometry, stride: int) -> np.ndarray:
    """Return `room index * KIND_COUNT + kind` for every `stride`th point."""
    plan = get_floor_plan(geometry)
    points = geometry.points[::stride]
    is_wall = geometry.is_vertical[::stride] & plan.is_wall[plan.layout.find_cells(points)]
    is_ceiling = (geometry.normals[::stride, 2] <= -MIN_UPWARD_COS) & (
        geometry.heights[::stride] >= MIN_CEILING_HEIGHT_M
    )
    kinds = np.select([is_wall, geometry.is_ground[::stride], is_ceiling], [WALL, FLOOR, CEILING])
    return plan.find_room_indices(points).astype(np.int64) * KIND_COUNT + kinds
