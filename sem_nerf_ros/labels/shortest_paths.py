"""For each patch, the classes whose labels reach it at the lowest cost over the surface graph.

The result depends only on the graph and the list of labels, so removing a label restores exactly
the previous state. Points are in grid units.
"""

from __future__ import annotations

import numpy as np

from sem_nerf_ros.compute.device import Array, Device
from sem_nerf_ros.compute.kernel import HostFunction
from sem_nerf_ros.compute.projection import GridFrame
from sem_nerf_ros.core.classes import ID_COUNT
from sem_nerf_ros.labels.classification import TOP_CLASS_COUNT, PropagationArrays
from sem_nerf_ros.labels.label_points import NO_ROWS, LabelPoints, Seeds
from sem_nerf_ros.labels.label_store import LabelStore
from sem_nerf_ros.labels.patch_locator import PatchLocator
from sem_nerf_ros.labels.path_search import create_unreached_paths, relax_from_seeds, remove_paths
from sem_nerf_ros.segmentation.edge_costs import WeightedAdjacency, mask_changed_patches
from sem_nerf_ros.segmentation.graph import SurfaceGraph
from sem_nerf_ros.segmentation.patch_layout import AREA


@HostFunction
def _move_areas(
    patches: Array, class_ids: Array, changed: Array, counted_ids: Array, class_areas: Array
) -> None:
    """Move the area of each `changed` patch from its class in `counted_ids` to its best one."""
    for patch in changed:
        class_areas[counted_ids[patch]] -= patches[patch, AREA]
        counted_ids[patch] = class_ids[patch, 0]
        class_areas[counted_ids[patch]] += patches[patch, AREA]


class ShortestPathForest:
    """`class_ids` and `costs` have a row for each patch, cheapest first.

    `arrays` is their copy on the device, and is replaced whenever they change.
    """

    def __init__(
        self, device: Device, grid_frame: GridFrame, graph: SurfaceGraph, locator: PatchLocator
    ) -> None:
        self._device = device
        self._grid_frame = grid_frame
        self._graph = graph
        self._locator = locator
        self.layout_revision = 0  # rises when the graph or the hierarchy of classes changes
        self._hierarchy_token: object = None
        self._adjacency: WeightedAdjacency | None = None  # of the paths, if there are any
        self._clear_labels()

    def mark_graph_changed(self) -> None:
        """It must be called when the graph, or the grid that locates points in it, has changed."""
        self._is_graph_changed = True
        self.arrays = self._locator.arrays

    def sync_labels(self, store: LabelStore) -> None:
        """Propagate the labels of `store`. Only the patches that a change affects are visited."""
        if self._hierarchy_token is not store.classes.hierarchy_token:
            self._hierarchy_token = store.classes.hierarchy_token
            self._clear_labels()
        if self._is_graph_changed:
            self._apply_graph_change()
        removed, added = self.points.sync_labels(store)
        if len(removed.patches) + len(added.patches):
            self._adjacency = self._graph.adjacency
            incomplete = remove_paths(self._adjacency, self.class_ids, self.costs, *removed)
            changed = np.concatenate([removed.patches, self._relax_paths(added, incomplete)])
            self.is_changed[changed] = True
            patches = self._graph.patches
            _move_areas(patches, self.class_ids, changed, self._counted_ids, self.class_areas)
            self._upload_arrays()

    def _clear_labels(self) -> None:
        self.points = LabelPoints(self._grid_frame, self._locator.find_seed_patches)
        self.class_ids, self.costs = create_unreached_paths(1)
        self._adjacency = None
        self.mark_graph_changed()

    def _apply_graph_change(self) -> None:
        """Repair the paths through the patches whose edges or label points have changed."""
        patches = self._graph.patches
        moved_patches = self.points.relocate_points(len(patches))
        added_rows = create_unreached_paths(len(patches) - len(self.costs))
        paths = self.class_ids, self.costs
        self.class_ids, self.costs = map(np.concatenate, zip(paths, added_rows))
        if not self.points.is_empty:
            self._repair_paths(moved_patches, len(paths[0]))
        else:
            self._adjacency = None
        self._counted_ids = self.class_ids[:, 0].copy()
        # In surfels, by best class.
        self.class_areas = np.bincount(self._counted_ids, patches[:, AREA], ID_COUNT)
        self.is_changed = np.zeros(len(patches), bool)  # set by edits, and cleared by its reader
        self.layout_revision += 1
        self._is_graph_changed = False
        self._upload_arrays()

    def _repair_paths(self, moved_patches: np.ndarray, old_patch_count: int) -> None:
        adjacency = self._graph.adjacency
        old_adjacency = self._adjacency or adjacency
        self._adjacency = adjacency
        is_changed = mask_changed_patches(old_adjacency, adjacency)
        is_changed[moved_patches] = True
        changed = np.flatnonzero(is_changed).astype(np.int32)
        old_patches = changed[changed < old_patch_count]
        sources = np.repeat(old_patches, TOP_CLASS_COUNT), self.class_ids[old_patches].ravel()
        is_changed[remove_paths(old_adjacency, self.class_ids, self.costs, *sources)] = True
        self._relax_paths(Seeds(NO_ROWS, NO_ROWS), np.flatnonzero(is_changed).astype(np.int32))

    def _relax_paths(self, added: Seeds, incomplete: np.ndarray) -> np.ndarray:
        """Return the patches that may have changed."""
        seeds = map(np.concatenate, zip(added, self.points.list_seeds(incomplete)))
        relaxed = relax_from_seeds(self._adjacency, self.class_ids, self.costs, *seeds, incomplete)
        return np.concatenate([added.patches, incomplete, relaxed])

    def _upload_arrays(self) -> None:
        put = self._device.put
        points = self.points
        self.arrays = PropagationArrays(
            voxel_patches=self._locator.arrays.voxel_patches,
            patches=self._locator.arrays.patches,
            class_ids=put(self.class_ids),
            costs=put(self.costs),
            first_points=put(points.lists.first_rows),
            label_points=put(points.table.positions[: points.row_count]),
            point_class_ids=put(points.table.class_ids[: points.row_count]),
            next_points=put(points.lists.next_rows[: points.row_count]),
            has_classes=not points.is_empty,
        )
