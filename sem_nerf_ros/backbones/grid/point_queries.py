"""Classes and colours of the field at points."""

from __future__ import annotations

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.backbones.grid.view_pixels import quantize_channel
from sem_nerf_ros.compute.device import Array, Device
from sem_nerf_ros.compute.kernel import Kernel
from sem_nerf_ros.compute.primitives import ZERO
from sem_nerf_ros.core.results import QueryResult
from sem_nerf_ros.field.blocks import (
    COARSE,
    GEOMETRY_LAYER,
    MAX_COORDINATE_UNITS,
    get_slot,
)
from sem_nerf_ros.field.grid import (
    GridArrays,
    find_nodes,
    sample_color,
    sample_features,
    sample_geometry,
)
from sem_nerf_ros.field.ray_marching import is_measured
from sem_nerf_ros.labels.classification import (
    ClassifierArrays,
    classify_point,
    compute_class_masses,
)

MIN_OCCUPIED_LOGIT = f32(-4)  # where geometry is inferred, a lower logit is free space
CANDIDATE_COUNT = 7  # the classes that `compute_class_masses` returns


def query_classes(
    device: Device, grid: GridArrays, classifier: ClassifierArrays, points: np.ndarray
) -> QueryResult:
    """Return the class and confidence at (n, 3) `points` in units: 0 in free or unknown space."""
    count = len(points)
    labels = device.empty(count, np.int32)
    confidence = device.empty(count)
    points = device.put(points)
    device.run(_write_class, count, grid, classifier, points, labels, confidence, chunk=2048)
    return QueryResult(device.get(labels).astype(np.uint16), device.get(confidence))


@Kernel
def _write_class(
    item: int,
    grid: GridArrays,
    classifier: ClassifierArrays,
    points: Array,
    labels: Array,
    confidence: Array,
) -> None:
    point = points[item, 0], points[item, 1], points[item, 2]
    labels[item] = 0
    confidence[item] = ZERO
    limit = MAX_COORDINATE_UNITS
    if not (abs(point[0]) < limit and abs(point[1]) < limit and abs(point[2]) < limit):
        return
    nodes = find_nodes(grid.tree, point)
    if is_measured(grid, nodes) or (
        get_slot(grid.tree, nodes[COARSE], GEOMETRY_LAYER)
        and sample_geometry(grid, nodes, point) > MIN_OCCUPIED_LOGIT
    ):
        features = sample_features(grid, nodes, point)
        labels[item], confidence[item] = classify_point(grid, classifier, features, point)


def query_candidates(
    device: Device, grid: GridArrays, classifier: ClassifierArrays, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return (n, 7) class ids, which may repeat, and their probabilities at (n, 3) `points`.

    The remainder of the probability belongs to other classes and to no class.
    """
    count = len(points)
    class_ids = device.empty((count, CANDIDATE_COUNT), np.int32)
    probabilities = device.empty((count, CANDIDATE_COUNT))
    arguments = grid, classifier, device.put(points), class_ids, probabilities
    device.run(_write_candidates, count, *arguments, chunk=1024)
    return device.get(class_ids), device.get(probabilities)


@Kernel
def _write_candidates(
    item: int,
    grid: GridArrays,
    classifier: ClassifierArrays,
    points: Array,
    class_ids: Array,
    probabilities: Array,
) -> None:
    point = points[item, 0], points[item, 1], points[item, 2]
    features = sample_features(grid, find_nodes(grid.tree, point), point)
    candidate_ids, masses, total_mass = compute_class_masses(grid, classifier, features, point)
    for column in range(CANDIDATE_COUNT):
        class_ids[item, column] = candidate_ids[column]
        probabilities[item, column] = masses[column] / total_mass


def query_colors(device: Device, grid: GridArrays, points: np.ndarray) -> np.ndarray:
    """Return the (n, 3) uint8 colours at (n, 3) `points` in units."""
    colors = device.empty((len(points), 3), np.uint8)
    device.run(_write_point_color, len(points), grid, device.put(points), colors, chunk=2048)
    return device.get(colors)


@Kernel
def _write_point_color(item: int, grid: GridArrays, points: Array, colors: Array) -> None:
    point = points[item, 0], points[item, 1], points[item, 2]
    color = sample_color(grid, find_nodes(grid.tree, point), point)
    for channel in range(3):
        colors[item, channel] = quantize_channel(color[channel])
