"""The instances in one scene: nearby surface of one class is joined, then split into objects."""

from __future__ import annotations

import threading
from collections import defaultdict
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import cKDTree

from sem_nerf_ros.navigation.clusters import Cluster, ClusterSet
from sem_nerf_ros.navigation.geometry import Geometry
from sem_nerf_ros.navigation.identities import Observation
from sem_nerf_ros.navigation.labelling import PointClasses, select_classes
from sem_nerf_ros.navigation.splitting import split_cluster

JOIN_CELL_SIZE_M = 0.08  # points in touching cells form one cluster
MIN_CELL_SIZE_SPACINGS = 1.5
MIN_POINT_COUNT = 4
MIN_AREA_M2 = 0.003  # a light switch has about twice this area
MIN_PART_CONFIDENCE_FRACTION = 0.5  # of `min_confidence`, for surface that extends an object
MIN_CONFIDENT_FRACTION = 0.25  # of an object's points
# A fragment, such as a chair's leg, belongs to a much larger neighbour of its class.
MAX_FRAGMENT_FRACTION = 0.25  # of the neighbour's points
MAX_FRAGMENT_DISTANCE_M = 0.15  # from the neighbour's box to the fragment's centre
# An isolated instance below both limits is noise.
MAX_NOISE_FRACTION = 0.1  # of the points of its class's typical instance
MAX_NOISE_AREA_M2 = 0.1


@dataclass(frozen=True)
class Box:
    """An upright box in the level frame."""

    center: np.ndarray  # (3,) metres
    size: np.ndarray  # (3,) metres along the box's own axes: the long side, the short side, z
    yaw: float  # radians about z, from x to the long side, in [-pi / 2, pi / 2)

    def compute_gaps(self, points: np.ndarray) -> np.ndarray:
        """Return how far (..., 2 or 3) `points` lie outside the box, along each of its axes."""
        axis_count = points.shape[-1]
        cos, sin = np.cos(self.yaw), np.sin(self.yaw)
        rotation = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])[:axis_count, :axis_count]
        offsets = np.abs((points - self.center[:axis_count]) @ rotation)
        return np.maximum(offsets - self.size[:axis_count] / 2, 0)


@dataclass(frozen=True, eq=False)
class Detection:
    class_id: int
    box: Box
    point_indices: np.ndarray  # (m,) rows of the geometry
    confidence: float  # the mean over its points
    observation: Observation


@dataclass(frozen=True, eq=False)
class _Shape:
    """A part of one cluster, or several such parts joined."""

    box: Box
    point_indices: np.ndarray
    cluster_ids: tuple[int, ...]


class InstanceDetector:
    """Detects instances in one geometry. What new classes leave alone is not computed again.

    It does not refer to the geometry, whose memo holds it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._classes: PointClasses | None = None  # that the state below was computed from
        self._excluded_ids: set[int] = set()

    def detect_instances(
        self, geometry: Geometry, classes: PointClasses, excluded_ids: set[int]
    ) -> list[Detection]:
        """An instance whose points and confidence are unchanged is the same object as before."""
        with self._lock:
            previous, self._classes = self._classes, None  # an exception leaves no known state
            if previous is None:
                self._reset_state(geometry)
            indices = classes.find_changed_points(previous)
            if toggled_ids := excluded_ids ^ self._excluded_ids:
                is_pending = select_classes(classes.labels, toggled_ids)
                is_pending[indices] = True
                indices = np.flatnonzero(is_pending)
            labels = _select_candidate_labels(geometry, classes, excluded_ids, indices)
            self._update_shapes(geometry, *self._clusters.update_labels(indices, labels))
            self._update_detections(geometry, classes, self._clusters.find_cluster_ids(indices))
            self._classes, self._excluded_ids = classes, excluded_ids
            return [detection for detection in self._detections.values() if detection]

    def _reset_state(self, geometry: Geometry) -> None:
        cell_size_m = max(JOIN_CELL_SIZE_M, MIN_CELL_SIZE_SPACINGS * geometry.spacing_m)
        self._clusters = ClusterSet(geometry.points, cell_size_m)
        self._parts: dict[int, dict[int, list[_Shape]]] = defaultdict(dict)  # by class and cluster
        self._joined_shapes: dict[int, dict[tuple[_Shape, ...], _Shape]] = defaultdict(dict)
        self._shapes_by_class: dict[int, list[_Shape]] = {}
        self._detections: dict[_Shape, Detection | None] = {}  # None if it is not confident

    def _update_shapes(
        self, geometry: Geometry, removed: list[Cluster], added: list[Cluster]
    ) -> None:
        min_size = max(MIN_POINT_COUNT, MIN_AREA_M2 / geometry.spacing_m**2)
        removed = [cluster for cluster in removed if len(cluster.point_indices) >= min_size]
        added = [cluster for cluster in added if len(cluster.point_indices) >= min_size]
        old_parts = {
            cluster.point_indices.tobytes(): self._parts[cluster.class_id].pop(cluster.id)
            for cluster in removed
        }
        for cluster in added:
            parts = old_parts.get(cluster.point_indices.tobytes())
            self._parts[cluster.class_id][cluster.id] = parts or _split_and_fit(geometry, cluster)
        for class_id in {cluster.class_id for cluster in removed + added}:
            parts = [part for group in self._parts[class_id].values() for part in group]
            old_shapes = self._joined_shapes[class_id]
            self._joined_shapes[class_id] = shapes = {
                group: old_shapes.get(group) or _join_parts(geometry, group)
                for group in _group_fragments(parts)
            }
            self._shapes_by_class[class_id] = _drop_noise(geometry, list(shapes.values()))

    def _update_detections(
        self, geometry: Geometry, classes: PointClasses, changed_cluster_ids: set[int]
    ) -> None:
        previous = self._detections
        self._detections = {
            shape: previous[shape]
            if shape in previous and changed_cluster_ids.isdisjoint(shape.cluster_ids)
            else _create_detection(geometry, classes, class_id, shape)
            for class_id in sorted(self._shapes_by_class)
            for shape in self._shapes_by_class[class_id]
        }


def _select_candidate_labels(
    geometry: Geometry, classes: PointClasses, excluded_ids: set[int], indices: np.ndarray
) -> np.ndarray:
    """Return the classes of the points at `indices`, with 0 for those that no object may have."""
    labels = classes.labels[indices]
    min_confidence = MIN_PART_CONFIDENCE_FRACTION * classes.min_confidence
    is_candidate = geometry.is_measured[indices] & ~select_classes(labels, excluded_ids)
    return labels * (is_candidate & (classes.confidence[indices] >= min_confidence))


def _split_and_fit(geometry: Geometry, cluster: Cluster) -> list[_Shape]:
    indices = cluster.point_indices
    points = geometry.points.take(indices, axis=0)
    parts = split_cluster(
        points, geometry.normals[indices], geometry.regions[indices], geometry.spacing_m
    )
    return [
        _Shape(_fit_box(geometry, indices[part]), indices[part], (cluster.id,)) for part in parts
    ]


def _group_fragments(parts: list[_Shape]) -> list[tuple[_Shape, ...]]:
    """Group each fragment with the nearest instance. `parts` have one class."""
    if not parts:
        return []
    parts = sorted(parts, key=lambda part: (-len(part.point_indices), part.point_indices[0]))
    centers = np.array([part.box.center for part in parts])
    radii_m = np.linalg.norm([part.box.size for part in parts], axis=1) / 2
    neighbors = cKDTree(centers).query_ball_point(centers, radii_m + MAX_FRAGMENT_DISTANCE_M)
    point_counts = [len(part.point_indices) for part in parts]
    parents = np.arange(len(parts))
    parent_distances_m = np.full(len(parts), MAX_FRAGMENT_DISTANCE_M)
    for index, part in enumerate(parts):
        max_point_count = MAX_FRAGMENT_FRACTION * point_counts[index]
        candidates = [other for other in neighbors[index] if point_counts[other] < max_point_count]
        if not candidates or parents[index] != index:
            continue
        distances_m = np.linalg.norm(part.box.compute_gaps(centers[candidates]), axis=1)
        is_nearer = distances_m < parent_distances_m[candidates]
        fragments = np.compress(is_nearer, candidates)
        parents[fragments] = index
        parent_distances_m[fragments] = distances_m[is_nearer]

    parts_by_parent = defaultdict(list)
    for parent, part in zip(parents.tolist(), parts):
        parts_by_parent[parent].append(part)
    return list(map(tuple, parts_by_parent.values()))


def _join_parts(geometry: Geometry, parts: tuple[_Shape, ...]) -> _Shape:
    if len(parts) == 1:
        return parts[0]
    indices = np.concatenate([part.point_indices for part in parts])
    cluster_ids = tuple(cluster_id for part in parts for cluster_id in part.cluster_ids)
    return _Shape(_fit_box(geometry, indices), indices, cluster_ids)


def _drop_noise(geometry: Geometry, shapes: list[_Shape]) -> list[_Shape]:
    """`shapes` have one class. The typical instance holds the class's median point."""
    if not shapes:
        return []
    point_counts = np.sort([len(shape.point_indices) for shape in shapes])
    typical_count = point_counts[np.searchsorted(point_counts.cumsum(), point_counts.sum() / 2)]
    min_count = min(MAX_NOISE_FRACTION * typical_count, MAX_NOISE_AREA_M2 / geometry.spacing_m**2)
    return [shape for shape in shapes if len(shape.point_indices) >= min_count]


def _create_detection(
    geometry: Geometry, classes: PointClasses, class_id: int, shape: _Shape
) -> Detection | None:
    confidence = classes.confidence[shape.point_indices]
    if (confidence >= classes.min_confidence).mean() < MIN_CONFIDENT_FRACTION:
        return None
    box, indices = shape.box, shape.point_indices
    observation = Observation(class_id, box.center, box.size, geometry.points.take(indices, axis=0))
    return Detection(class_id, box, indices, float(confidence.mean()), observation)


def _fit_box(geometry: Geometry, indices: np.ndarray) -> Box:
    """Return the smallest upright box around the points at `indices`."""
    points = geometry.points.take(indices, axis=0)
    origin = points[0, :2]  # OpenCV takes float32, which is too coarse for UTM coordinates
    footprint = (points[:, :2] - origin).astype(np.float32)
    center_offset, (length, width), yaw_deg = cv2.minAreaRect(footprint)
    if width > length:
        length, width = width, length
        yaw_deg += 90
    bottom = points[:, 2].min()
    top = points[:, 2].max()
    return Box(
        center=np.array([*(origin + center_offset), (bottom + top) / 2]),
        size=np.maximum([length, width, top - bottom], geometry.spacing_m),
        yaw=float(np.radians((yaw_deg + 90) % 180 - 90)),
    )
