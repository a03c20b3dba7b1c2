"""The clusters of each class among fixed points, updated around the points that change."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from sem_nerf_ros.core.geometry.cell_index import CellIndex, compute_cell_keys
from sem_nerf_ros.navigation.components import ComponentGrid
from sem_nerf_ros.navigation.labelling import select_classes

NO_CLUSTER = -1
NEIGHBOR_KEY_OFFSETS = compute_cell_keys(np.array(list(itertools.product((-1, 0, 1), repeat=3))))


@dataclass(frozen=True)
class Cluster:
    class_id: int
    point_indices: np.ndarray  # (m,) ascending

    @property
    def id(self) -> int:
        return int(self.point_indices[0])


class ClusterSet:
    """Points of one class are connected if their cells touch. Class 0 forms no cluster."""

    def __init__(self, points: np.ndarray, cell_size_m: float) -> None:
        self._points = points
        self._cell_size_m = cell_size_m
        self._labels = np.zeros(len(points), np.uint16)
        self._point_clusters = np.full(len(points), NO_CLUSTER, np.int32)
        self._clusters: dict[int, Cluster] = {}
        keys = self._compute_keys(points)
        self._points_by_cell = np.argsort(keys).astype(np.int32)
        self._cell_index = CellIndex(*np.unique(keys[self._points_by_cell], return_counts=True))

    def find_cluster_ids(self, indices: np.ndarray) -> set[int]:
        """Return the clusters that hold any of the points at `indices`."""
        return set(np.unique(self._point_clusters[indices]).tolist()) - {NO_CLUSTER}

    def update_labels(
        self, indices: np.ndarray, labels: np.ndarray
    ) -> tuple[list[Cluster], list[Cluster]]:
        """Relabel the points at the distinct `indices`. Return the removed and added clusters."""
        has_changed = self._labels[indices] != labels
        indices, labels = indices[has_changed], labels[has_changed]
        affected_ids = self.find_cluster_ids(indices)
        if self._clusters:
            neighbors = self._find_neighbors(indices[labels > 0])
            is_joinable = select_classes(self._labels[neighbors], np.unique(labels))
            affected_ids |= self.find_cluster_ids(neighbors[is_joinable])
        removed = [self._clusters.pop(cluster_id) for cluster_id in affected_ids]

        is_new = self._labels[indices] == 0  # the others are in a removed cluster
        self._labels[indices] = labels
        pending = np.concatenate([indices[is_new], *(item.point_indices for item in removed)])
        self._point_clusters[pending] = NO_CLUSTER
        added = self._find_clusters(np.sort(pending[self._labels[pending] > 0]))
        for cluster in added:
            self._clusters[cluster.id] = cluster
            self._point_clusters[cluster.point_indices] = cluster.id
        return removed, added

    def _compute_keys(self, points: np.ndarray) -> np.ndarray:
        """Keys count from the first point's cell, since UTM coordinates would overflow them."""
        first_cell = np.floor(self._points[:1] / self._cell_size_m)
        return compute_cell_keys(np.floor(points / self._cell_size_m) - first_cell)

    def _find_neighbors(self, indices: np.ndarray) -> np.ndarray:
        """Return all points in the cells that touch those of the points at `indices`."""
        keys = np.unique(self._compute_keys(self._points.take(indices, axis=0)))
        keys = np.unique(keys[:, None] + NEIGHBOR_KEY_OFFSETS)
        return self._points_by_cell[self._cell_index.find_rows(keys)]

    def _find_clusters(self, indices: np.ndarray) -> list[Cluster]:
        if not len(indices):
            return []
        points = self._points.take(indices, axis=0)
        grid = ComponentGrid(points, self._labels[indices], self._cell_size_m)
        sorted_indices = indices[np.argsort(grid.point_components, kind="stable")].astype(np.int32)
        groups = np.split(sorted_indices, np.cumsum(np.bincount(grid.point_components))[:-1])
        # Copies, since a view would keep the points of removed clusters in memory.
        return [Cluster(int(self._labels[group[0]]), group.copy()) for group in groups]
