"""Finding depth conflicts between keyframes, and ruling out a pose error as their cause."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points
from sem_nerf_ros.core.results import Images, View
from sem_nerf_ros.keyframes.free_space import CellRegion
from sem_nerf_ros.keyframes.store import DEPTH_STREAM, KeyframeStore, compute_view_distance
from sem_nerf_ros.slam.alignment import COARSE_STAGES, align_pyramids, evaluate_alignment
from sem_nerf_ros.slam.depth_conflicts import (
    CELL_COLUMNS,
    CELL_ROWS,
    MARGIN_M,
    MIN_DEPTH,
    Conflict,
    DepthGrid,
    find_conflict,
    pack_keyframe_camera,
    sample_depth_grid,
)
from sem_nerf_ros.slam.image_pyramid import ImagePyramid, PyramidCache

# In place of a keyframe id: the field, as the viewer sees it. It shows what evicted keyframes saw.
FIELD_ID = -1

MIN_AREA_M2 = 0.02  # sensors miss smaller objects from afar
MIN_CELL_SIZE_M = 0.1
MAX_MISALIGNED_PAIR_COUNT = 3  # then a keyframe's other conflicts are blamed on its pose too
INLIER_DISTANCE_M = 0.02
MIN_INLIER_FRACTION = 0.4  # of two different views, for their conflict to count
MAX_POSE_ERROR_RAD = 0.05  # the view distance by which alignment may move a pose to reach that
MAX_SAME_VIEW_RAD = 0.2  # within this view distance, one view may hide all of the other
MIN_OBSERVED_FRACTION = 0.2  # of a fragment's points, for a keyframe to observe it
BOUNDS_STRIDE = 5  # cells between the points that give a keyframe's bounding box

# By (surface id, viewer id): where the viewer sees through that keyframe's surface.
Conflicts = dict[tuple[int, int], Conflict]


class ChangeEvidence:
    """Points and regions are in grid units."""

    def __init__(
        self, keyframe_store: KeyframeStore, render: Callable[[Camera, np.ndarray], View]
    ) -> None:
        self._keyframe_store = keyframe_store
        self._grid_frame = keyframe_store.grid_frame
        self._render = render
        self._depth_grids: dict[int, DepthGrid] = {}
        self._bounds: dict[int, list[float]] = {}  # the low and the high corner of what each sees
        self._pyramids = PyramidCache(keyframe_store)

    def invalidate_keyframes(self, keyframe_ids: list[int]) -> None:
        for keyframe_id in keyframe_ids:
            self._depth_grids.pop(keyframe_id, None)
            self._bounds.pop(keyframe_id, None)

    def invalidate_depth_grid(self, keyframe_id: int) -> None:
        del self._depth_grids[keyframe_id]

    def clear_pyramids(self) -> None:
        self._pyramids.clear()

    def get_depth_grid(self, keyframe_id: int) -> DepthGrid:
        if keyframe_id not in self._depth_grids:
            self._depth_grids[keyframe_id] = sample_depth_grid(self._keyframe_store, keyframe_id)
        return self._depth_grids[keyframe_id]

    def render_field(self, viewer_id: int) -> None:
        """Make `FIELD_ID` stand for the field as the keyframe `viewer_id` sees it."""
        viewer = self._keyframe_store.keyframes[viewer_id]
        depth_m = self._render(viewer.camera.resized(CELL_COLUMNS, CELL_ROWS), viewer.pose).depth
        cells = np.stack([depth_m / f32(self._grid_frame.unit_m)] * 3)
        self._depth_grids[FIELD_ID] = self.get_depth_grid(viewer_id)._replace(cells=cells)

    def find_older_overlaps(self, keyframe_id: int) -> list[int]:
        """Return the older keyframes with depth whose bounding boxes overlap this one's."""
        store = self._keyframe_store
        self.invalidate_keyframes(list(self._bounds.keys() - store.keyframes.keys()))
        keyframe_ids = [
            other_id
            for other_id, allocation in store.allocations.items()
            if other_id <= keyframe_id and allocation.stream_mask & DEPTH_STREAM
        ]
        lows, highs = np.hsplit(np.array(list(map(self._get_bounds, keyframe_ids))), 2)
        is_overlapping = ((lows[:-1] < highs[-1]) & (highs[:-1] > lows[-1])).all(axis=1)
        return [keyframe_ids[index] for index in np.flatnonzero(is_overlapping)]

    def find_conflicts(self, pairs: list[tuple[int, int]]) -> Conflicts:
        conflicts = {}
        for surface_id, viewer_id in pairs:
            surface = self.get_depth_grid(surface_id)
            viewer = self.get_depth_grid(viewer_id)
            if conflict := find_conflict(surface, viewer, self._grid_frame.unit_m):
                conflicts[surface_id, viewer_id] = conflict
        return conflicts

    def find_changed_region(self, conflicts: Conflicts) -> CellRegion | None:
        """Return the space around conflicts that no pose error explains, and adjacent ones."""
        region = None
        misaligned_count = 0
        for pair in sorted(conflicts, key=lambda pair: -self._compute_area_m2(conflicts[pair])):
            conflict = conflicts[pair]
            if self._compute_area_m2(conflict) < MIN_AREA_M2:
                break
            if region and region.contains(conflict.points).all():
                continue
            points = self._confirm_conflict(*pair, conflict)
            if len(points):
                region = region or self._create_region(conflicts, conflict.spacings)
                region.include_components(points)
                continue
            misaligned_count += 1
            if misaligned_count == MAX_MISALIGNED_PAIR_COUNT:
                break
        return region

    def is_observed(self, keyframe_id: int, points: np.ndarray) -> bool:
        """Return whether a keyframe measures a surface at enough of (n, 3) `points`."""
        T_camera_world = invert_pose(self._keyframe_store.keyframes[keyframe_id].pose)
        camera_points = transform_points(T_camera_world, self._grid_frame.to_world(points))
        pyramid = self._pyramids[keyframe_id]
        pixels = pyramid.camera.project(camera_points)
        is_inside = pyramid.camera.contains(pixels)
        u, v = (pixels[is_inside] + 0.5).astype(int).T
        errors_m = np.abs(pyramid.depth[v, u] - camera_points[is_inside, 2])
        return bool(np.count_nonzero(errors_m < MARGIN_M) > MIN_OBSERVED_FRACTION * len(points))

    def _get_bounds(self, keyframe_id: int) -> list[float]:
        if keyframe_id not in self._bounds:
            depth_grid = self.get_depth_grid(keyframe_id)
            camera_position = depth_grid.packed_camera[:12].reshape(3, 4)[:, 3]
            surface_points = depth_grid.compute_points(MIN_DEPTH)[::BOUNDS_STRIDE]
            points = np.vstack([surface_points, camera_position])
            self._bounds[keyframe_id] = [*points.min(axis=0), *points.max(axis=0)]
        return self._bounds[keyframe_id]

    def _compute_area_m2(self, conflict: Conflict) -> float:
        return float(conflict.spacings @ conflict.spacings) * self._grid_frame.unit_m**2

    def _create_region(self, conflicts: Conflicts, spacings: np.ndarray) -> CellRegion:
        cell_size = max(MIN_CELL_SIZE_M / self._grid_frame.unit_m, float(np.median(spacings)))
        points = np.vstack([conflict.points for conflict in conflicts.values()])
        return CellRegion(points, cell_size)

    def _confirm_conflict(self, surface_id: int, viewer_id: int, conflict: Conflict) -> np.ndarray:
        """Return the points of `conflict` that remain after aligning the viewer to the surface."""
        store = self._keyframe_store
        viewer_pose = store.keyframes[viewer_id].pose
        source = self._pyramids[viewer_id]
        if surface_id == FIELD_ID:
            surface_pose = viewer_pose
            images = Images(self._render(source.camera, viewer_pose).depth)
            target = ImagePyramid.from_images(source.camera, images, self._grid_frame)
        else:
            surface_pose = store.keyframes[surface_id].pose
            target = self._pyramids[surface_id]

        initial_pose = invert_pose(surface_pose) @ viewer_pose
        aligned_pose = align_pyramids(source, target, initial_pose, COARSE_STAGES)
        levels = source.get_level(1), target.get_level(1)
        initial = evaluate_alignment(*levels, initial_pose, INLIER_DISTANCE_M)
        aligned = evaluate_alignment(*levels, aligned_pose, INLIER_DISTANCE_M)
        inlier_fraction = initial.inlier_fraction
        if compute_view_distance(initial_pose, aligned_pose) < MAX_POSE_ERROR_RAD:
            inlier_fraction = max(inlier_fraction, aligned.inlier_fraction)

        is_other_view = compute_view_distance(surface_pose, viewer_pose) > MAX_SAME_VIEW_RAD
        if inlier_fraction < MIN_INLIER_FRACTION and (surface_id == FIELD_ID or is_other_view):
            return conflict.points[:0]
        if not aligned.cost < initial.cost:
            return conflict.points

        packed_camera = pack_keyframe_camera(store, viewer_id, surface_pose @ aligned_pose)
        viewer = self.get_depth_grid(viewer_id)._replace(packed_camera=packed_camera)
        remaining = find_conflict(self.get_depth_grid(surface_id), viewer, self._grid_frame.unit_m)
        min_area_m2 = max(MIN_AREA_M2, self._compute_area_m2(conflict) / 2)
        if not remaining or self._compute_area_m2(remaining) < min_area_m2:
            return conflict.points[:0]
        # Both are subsets of the same points, so one coordinate identifies a point.
        return conflict.points[np.isin(conflict.points[:, 0], remaining.points[:, 0])]
