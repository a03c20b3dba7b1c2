"""The surface graph: patches, the links between adjacent ones, and the links' merge heights."""

from __future__ import annotations

import math

import numpy as np
from scipy.spatial import cKDTree

from sem_nerf_ros.compute.device import Array
from sem_nerf_ros.compute.kernel import HostFunction
from sem_nerf_ros.field.blocks import GEOMETRY_LAYER, MIDDLE
from sem_nerf_ros.field.compaction import Renumbering
from sem_nerf_ros.field.grid import SparseGrid
from sem_nerf_ros.field.surface import Surfels, extract_surfels, query_features
from sem_nerf_ros.segmentation.boundaries import compute_boundaries
from sem_nerf_ros.segmentation.chunk_layout import CHUNK_SIDE, dilate_chunks
from sem_nerf_ros.segmentation.edge_costs import WeightedAdjacency, build_adjacency
from sem_nerf_ros.segmentation.links import link_patches
from sem_nerf_ros.segmentation.merging import merge_regions
from sem_nerf_ros.segmentation.parameters import SegmentationParameters
from sem_nerf_ros.segmentation.patch_layout import (
    ANCHOR,
    MERGE_HEIGHT,
    ON_SURFACE,
    PATCH_COLUMN_COUNT,
    PATCH_SHIFT,
)
from sem_nerf_ros.segmentation.patch_lookup import FrustumCuller
from sem_nerf_ros.segmentation.patches import group_surfels
from sem_nerf_ros.segmentation.regions import Regions
from sem_nerf_ros.segmentation.voxel_patches import VoxelPatches

CONTEXT_RADIUS_CHUNKS = 6  # around a change, regions are merged again over this radius
UPDATE_RADIUS_CHUNKS = 2  # and the links within this radius take the result
# A new up direction changes every similarity link, so a change under half a degree is ignored.
MIN_UP_COSINE = math.cos(math.radians(0.5))
FEATURE_NORM_OFFSET = 10  # short, barely trained feature vectors are weak evidence


@HostFunction
def _drop_links(links: Array, merges: Array, is_removed: Array) -> int:
    """Move the rows of the links between retained patches to the front, and return their count."""
    count = 0
    for link in range(len(links)):
        if not (is_removed[links[link, 0]] or is_removed[links[link, 1]]):
            for column in range(3):
                links[count, column] = links[link, column]
                merges[count, column] = merges[link, column]
            count += 1
    return count


class SurfaceGraph:
    """The arrays have the layouts in `patch_layout`.

    Patch 0 means "no patch". Any other patch whose chunk is 0 is free for reuse.
    """

    def __init__(self, grid: SparseGrid) -> None:
        self._grid = grid
        self.parameters = SegmentationParameters()
        self.voxel_patches = VoxelPatches()
        self.patches = np.zeros((1, PATCH_COLUMN_COUNT), np.float32)
        self.patch_chunks = np.zeros(1, np.int32)  # the node of each patch's middle block
        self.links = np.zeros((0, 3), np.int32)
        self.merges = np.zeros((0, 3), np.float32)
        self.up = np.array([0.0, 0.0, 1.0])
        self._adjacency: WeightedAdjacency | None = None
        self._regions_by_height: dict[float, Regions] = {}
        self._culler: FrustumCuller | None = None

    @property
    def adjacency(self) -> WeightedAdjacency:
        if self._adjacency is None:
            pairs, costs = self.parts.find_similar_pairs(self.up, self.parameters.similarity)
            self._adjacency = build_adjacency(
                self.patches, self.links, self.merges, pairs, costs, self.parameters.edge_cost
            )
        return self._adjacency

    @property
    def culler(self) -> FrustumCuller:
        if self._culler is None:
            self._culler = FrustumCuller(self._grid.blocks.tree, self.patch_chunks)
        return self._culler

    @property
    def parts(self) -> Regions:
        return self.get_regions(self.parameters.region.part_height)

    @property
    def objects(self) -> Regions:
        return self.get_regions(self.parameters.region.object_height)

    def get_regions(self, height: float) -> Regions:
        """Return the regions that the merges below `height` form."""
        if height not in self._regions_by_height:
            is_inner = self.merges[:, MERGE_HEIGHT] < height
            self._regions_by_height[height] = Regions(self.patches, self.links, is_inner)
        return self._regions_by_height[height]

    def rebuild(self, chunks: np.ndarray, up: np.ndarray, feature_weight: float) -> np.ndarray:
        """Segment the nodes `chunks` again. Returns a mask of the patches that were removed."""
        tree = self._grid.blocks.tree
        children = tree.children[tree.child_row[chunks]].ravel()
        surface_nodes = children[tree.measured[children] > 0]
        is_removed = self._remove_patches(chunks)
        linked_chunks = np.concatenate([chunks, self._find_referring_chunks(chunks, is_removed)])
        surfels = extract_surfels(self._grid, surface_nodes)
        new_patch_ids = self._add_patches(surfels) if len(surfels.voxels) else chunks[:0]
        self._add_links(linked_chunks, new_patch_ids)
        self._update_merges(chunks, feature_weight)
        if up @ self.up < MIN_UP_COSINE:
            self.up = up
        self._clear_caches()
        return is_removed

    def set_parameters(self, parameters: SegmentationParameters, feature_weight: float) -> None:
        """Compute all merge heights again with `parameters`. The patches do not change."""
        self.parameters = parameters
        self._update_merges(self._find_occupied_chunks(), feature_weight)
        self._clear_caches()

    def renumber(self, renumbering: Renumbering) -> None:
        """Apply a compaction of the grid. The released blocks must have no patches."""
        self.voxel_patches.renumber(renumbering)
        self.patch_chunks = renumbering.nodes[self.patch_chunks]

    def create_snapshot(self) -> dict[str, np.ndarray]:
        return {
            **self.voxel_patches.create_snapshot(),
            "graph.patches": self.patches.copy(),
            "graph.chunk_of": self.patch_chunks.copy(),
            "graph.links": self.links.copy(),
            "graph.merges": self.merges.copy(),
            "graph.up": self.up.copy(),
        }

    def restore_snapshot(self, arrays: dict[str, np.ndarray]) -> None:
        self.voxel_patches.restore_snapshot(arrays)
        self.patches = np.array(arrays["graph.patches"])
        self.patch_chunks = np.array(arrays["graph.chunk_of"])
        self.links = np.array(arrays["graph.links"])
        self.merges = np.array(arrays["graph.merges"])
        self.up = np.array(arrays["graph.up"])
        self._clear_caches()

    def _clear_caches(self) -> None:
        self._adjacency = None
        self._culler = None
        self._regions_by_height = {}

    def _find_occupied_chunks(self) -> np.ndarray:
        return np.flatnonzero(np.bincount(self.patch_chunks)[1:]) + 1

    def _get_block_slots(self, chunks: np.ndarray) -> np.ndarray:
        """Return the (n, 64) geometry slots of the blocks in `chunks`, or 0."""
        blocks = self._grid.blocks
        return blocks.get_slots(blocks.tree.children[blocks.tree.child_row[chunks]], GEOMETRY_LAYER)

    def _find_referring_chunks(self, chunks: np.ndarray, is_removed: np.ndarray) -> np.ndarray:
        """Return the chunks around `chunks` whose off-surface voxels have a removed patch."""
        blocks = self._grid.blocks
        neighbors = blocks.find_nodes(dilate_chunks(blocks.tree.block_index[chunks]))
        slots = self._get_block_slots(neighbors)
        indices, patches = self.voxel_patches.list_patches(slots.ravel())
        return neighbors[np.unique(indices[is_removed[patches]] // slots.shape[1])]

    def _remove_patches(self, chunks: np.ndarray) -> np.ndarray:
        self.voxel_patches.reserve_slots(self._grid.blocks.count_slots(GEOMETRY_LAYER))
        self.voxel_patches.clear_blocks(self._get_block_slots(chunks))
        is_removed = np.isin(self.patch_chunks, chunks, kind="table")
        self.patches[is_removed] = 0
        self.patch_chunks[is_removed] = 0
        link_count = _drop_links(self.links, self.merges, is_removed)
        self.links = self.links[:link_count]
        self.merges = self.merges[:link_count]
        return is_removed

    def _add_patches(self, surfels: Surfels) -> np.ndarray:
        """Group `surfels`, which are ordered by chunk, and return the new patches' ids."""
        chunk_indices = surfels.voxels[:, :3] // CHUNK_SIDE
        is_chunk_start = np.r_[True, np.diff(chunk_indices, axis=0).any(axis=1), True]
        chunk_starts = np.flatnonzero(is_chunk_start)
        levels = np.full(len(chunk_starts) - 1, MIDDLE)
        chunk_nodes = self._grid.blocks.find_nodes(np.c_[chunk_indices[chunk_starts[:-1]], levels])

        surfel_patches, patches, patch_chunks = group_surfels(surfels, chunk_starts)
        patch_ids = self._allocate_patch_ids(len(patches))
        self.patches[patch_ids] = patches
        self.patch_chunks[patch_ids] = chunk_nodes[patch_chunks]
        entries = (patch_ids[surfel_patches] << PATCH_SHIFT) | ON_SURFACE
        self.voxel_patches.write_blocks(surfels.voxels[:, 3], entries)
        return patch_ids

    def _allocate_patch_ids(self, count: int) -> np.ndarray:
        free_count = int(np.count_nonzero(self.patch_chunks[1:] == 0))
        missing_count = max(count - free_count, 0)
        self.patches = np.pad(self.patches, ((0, missing_count), (0, 0)))
        self.patch_chunks = np.pad(self.patch_chunks, (0, missing_count))
        return np.flatnonzero(self.patch_chunks == 0)[1 : count + 1].astype(np.int32)

    def _add_links(self, chunks: np.ndarray, new_patch_ids: np.ndarray) -> None:
        is_new = np.zeros(len(self.patches), bool)
        is_new[new_patch_ids] = True
        voxel_patches = self.voxel_patches
        table = voxel_patches.reserve_records(int(np.count_nonzero(self._get_block_slots(chunks))))
        links, voxel_patches.word_count = link_patches(
            self._grid.blocks.tree, chunks.astype(np.int32), table, voxel_patches.word_count, is_new
        )
        self.links = np.vstack([self.links, links.astype(np.int32)])
        self.merges = np.vstack([self.merges, np.zeros((len(links), 3), np.float32)])

    def _update_merges(self, chunks: np.ndarray, feature_weight: float) -> None:
        distances = self._compute_patch_distances(chunks)
        is_context = distances <= CONTEXT_RADIUS_CHUNKS
        link_ids = np.flatnonzero(is_context[self.links[:, 0]] & is_context[self.links[:, 1]])
        if not len(link_ids):
            return
        links = self.links[link_ids].astype(np.int64)
        link_distances = np.minimum(distances[links[:, 0]], distances[links[:, 1]])
        is_updated = link_distances <= UPDATE_RADIUS_CHUNKS

        patches = self.patches[is_context]
        context_indices = np.cumsum(is_context) - 1
        links[:, :2] = context_indices[links[:, :2]]
        boundaries = compute_boundaries(patches, links, self.parameters.boundary)
        if feature_weight:
            # A factor creates no boundary on a uniform surface, so that a click can override a
            # wrong split in the label images.
            feature_contrast = self._compute_feature_contrast(patches, links)
            boundaries.strength[:] *= 1 + feature_weight * feature_contrast
        heights, first_areas, second_areas = merge_regions(
            patches, links, boundaries, self.parameters.merge
        ).T
        merges = np.c_[heights, np.log(second_areas / first_areas), boundaries.contrast]
        self.merges[link_ids[is_updated]] = merges[is_updated]

    def _compute_patch_distances(self, chunks: np.ndarray) -> np.ndarray:
        """Return each patch's Chebyshev distance to `chunks`, in chunks; infinity if it is far."""
        coordinates = self._grid.blocks.tree.block_index[:, :3]
        occupied_chunks = self._find_occupied_chunks()
        node_distances = np.full(len(coordinates), np.inf, np.float32)
        node_distances[occupied_chunks], _ = cKDTree(coordinates[chunks]).query(
            coordinates[occupied_chunks], p=np.inf, distance_upper_bound=CONTEXT_RADIUS_CHUNKS + 1
        )
        return node_distances[self.patch_chunks]

    def _compute_feature_contrast(self, patches: np.ndarray, links: np.ndarray) -> np.ndarray:
        """Return, for each link, from 0 where class features agree or are untrained, to 1."""
        features = query_features(self._grid, patches[:, ANCHOR : ANCHOR + 3])
        norms = np.linalg.norm(features, axis=1)
        norm_products = norms[links[:, 0]] * norms[links[:, 1]]
        dot_products = np.einsum(
            "ij,ij->i", features.take(links[:, 0], axis=0), features.take(links[:, 1], axis=0)
        )
        contrast = (norm_products - dot_products) / (norm_products + FEATURE_NORM_OFFSET)
        # NaN from a failed training step would remain in the graph after the field is repaired.
        return np.nan_to_num(np.minimum(contrast, 1))
