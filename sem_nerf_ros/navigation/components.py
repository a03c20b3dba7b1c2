"""Connected components of labelled points, on a sparse grid with one layer for each class."""

from __future__ import annotations

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from sem_nerf_ros.navigation.labelling import CLASS_ID_COUNT


class ComponentGrid:
    """Points of one class are connected if their cells touch, diagonally included.

    Each occupied cell has a key, which is its row-major index in (class, x, y, z).
    """

    def __init__(self, points: np.ndarray, labels: np.ndarray, cell_size_m: float) -> None:
        # The grid is fixed in the world, so that growth elsewhere cannot change connectivity.
        cells = np.floor(points.T / cell_size_m).astype(np.int64, order="C")  # (3, n)
        # An empty border keeps the keys of neighbours from wrapping around.
        origin = cells.min(axis=1) - 1
        self._shape = cells.max(axis=1) - origin + 2
        has_class = np.bincount(labels, minlength=CLASS_ID_COUNT) > 0
        self._class_layers = np.cumsum(has_class)
        point_keys = self._compute_keys(cells - origin[:, None], labels)
        self._keys, point_cells = np.unique(point_keys, return_inverse=True)
        _, cell_components = connected_components(self._build_adjacency(), directed=False)
        self.point_components = cell_components[point_cells]

    def _compute_keys(self, cells: np.ndarray, labels: np.ndarray) -> np.ndarray:
        keys = self._class_layers[labels]
        for axis in range(3):
            keys = keys * self._shape[axis] + cells[axis]
        return keys

    def _build_adjacency(self) -> coo_matrix:
        """Link each cell to the one above, and to its neighbours in 4 of the 8 adjacent columns."""
        keys = self._keys
        _, y_count, z_count = self._shape
        has_cell_above = np.flatnonzero(np.diff(keys) == 1)
        sources = [has_cell_above]
        targets = [has_cell_above + 1]
        padded_keys = np.append(keys, np.full(2, np.iinfo(np.int64).max))
        for column_offset in (1, y_count - 1, y_count, y_count + 1):
            level_keys = keys + column_offset * z_count  # at the same z in that column
            lowest = np.searchsorted(keys, level_keys - 1)
            for rank in (0, 1):  # a third neighbour would be connected through the second
                has_neighbor = np.flatnonzero(padded_keys[lowest + rank] <= level_keys + 1)
                sources.append(has_neighbor)
                targets.append(lowest[has_neighbor] + rank)
        edges = np.concatenate(sources), np.concatenate(targets)
        return coo_matrix((np.ones(len(edges[0]), bool), edges), shape=(len(keys), len(keys)))
