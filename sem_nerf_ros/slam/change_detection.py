"""A changing world: of two keyframes that contradict each other, the newer is right.

The older keyframe's pixels are flagged, never overwritten, so a decision can be reverted.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import cv2
import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points
from sem_nerf_ros.core.results import Label, View
from sem_nerf_ros.keyframes.free_space import CellRegion, FreeSpaceRegion
from sem_nerf_ros.keyframes.store import DEPTH_STREAM, KeyframeStore
from sem_nerf_ros.labels.label_store import LabelStore
from sem_nerf_ros.slam.change_evidence import FIELD_ID, MIN_CELL_SIZE_M, ChangeEvidence, Conflicts
from sem_nerf_ros.slam.change_flags import clear_flags, flag_occluded_rays, flag_removed_surface
from sem_nerf_ros.slam.depth_conflicts import CELL_COLUMNS, CELL_ROWS, MIN_DEPTH
from sem_nerf_ros.slam.unconfirmed_surface import OUTLINE_NOISE_RAD, UnconfirmedSurface

FRAGMENT_CELL_UNITS = 1.6
MAX_CLEAN_DEPTH_NOISE = 2e-4  # of inverse depth, in 1/m; with more, outlines are noisy too
OCCLUSION_MARGIN_CELLS = 4
REMOVAL_MARGIN_CELLS = 1
NO_VIEWER = -1  # as `FreeSpaceRegion.viewer`: the whole region is free


class EditableSurface(Protocol):
    @property
    def is_rebuilding(self) -> bool: ...

    def carve_free_space(
        self, region: CellRegion, free_space: FreeSpaceRegion, viewer_id: int
    ) -> list[np.ndarray]:
        """Remove what a keyframe sees through. Return the floating fragments, in grid units."""

    def sample_surface(self, region: CellRegion) -> np.ndarray:
        """Return (n, 3) points of the surface in `region`, in grid units."""


class ChangeDetector:
    """Without a `surface` to carve, it only flags pixels, and training updates the field."""

    def __init__(
        self,
        keyframe_store: KeyframeStore,
        label_store: LabelStore,
        render: Callable[[Camera, np.ndarray], View],
        surface: EditableSurface | None,
    ) -> None:
        self._keyframe_store = keyframe_store
        self._grid_frame = keyframe_store.grid_frame
        self._label_store = label_store
        self._surface = surface
        self._evidence = ChangeEvidence(keyframe_store, render)
        self._unconfirmed = UnconfirmedSurface(self._grid_frame)
        self._pending_ids: list[int] = []  # keyframes to compare with the older ones
        self._deferred_ids: list[int] = []  # keyframes to compare with the field after its rebuild
        self._flagged_ids: set[int] = set()

    @property
    def has_pending_work(self) -> bool:
        return bool(self._pending_ids)

    @property
    def flagged_ids(self) -> set[int]:
        """The keyframes that show something that has changed since."""
        return self._flagged_ids

    def record_keyframe(self, keyframe_id: int) -> None:
        """Queue a keyframe that has gained depth."""
        self._pending_ids.append(keyframe_id)

    def detect_ghost(
        self, camera: Camera, pose: np.ndarray, depth: np.ndarray | None, stamp: float
    ) -> bool:
        """Return whether a frame sees through the remainder of a removed object."""
        return depth is not None and self._unconfirmed.report_ghost(camera, pose, depth, stamp)

    def invalidate_keyframes(self, keyframe_ids: list[int]) -> None:
        """Call when keyframes have moved or were removed."""
        self._evidence.invalidate_keyframes(keyframe_ids)

    def forget_keyframe(self, keyframe_id: int) -> None:
        """Call when a keyframe was replaced."""
        self._flagged_ids.discard(keyframe_id)
        self.invalidate_keyframes([keyframe_id])

    def clear_change_flags(self) -> list[int]:
        """Revert all decisions and queue every keyframe. Return the ids of those that had flags."""
        store = self._keyframe_store
        flagged_ids = sorted(self._flagged_ids & store.allocations.keys())
        for keyframe_id in flagged_ids:
            clear_flags(store, keyframe_id)
        self._flagged_ids = set()
        self._unconfirmed.clear()
        self._evidence.invalidate_keyframes(flagged_ids)
        self._label_store.set_orphaned(set())
        self._pending_ids = [
            keyframe_id
            for keyframe_id, allocation in store.allocations.items()
            if allocation.stream_mask & DEPTH_STREAM
        ]
        return flagged_ids

    def resume_deferred(self) -> None:
        """Call when a rebuild has ended."""
        self._pending_ids = sorted({*self._pending_ids, *self._deferred_ids})
        self._deferred_ids = []

    def advance(self) -> None:
        """Compare the next queued keyframe with those before it."""
        new_id = self._pending_ids.pop(0)
        if new_id not in self._keyframe_store.keyframes:
            return
        evidence = self._evidence
        older_ids = evidence.find_older_overlaps(new_id)
        removals = evidence.find_conflicts([(old_id, new_id) for old_id in older_ids])
        additions = evidence.find_conflicts([(new_id, old_id) for old_id in older_ids])
        if self._keyframe_store.evicted_count:
            removals |= self._compare_with_field(new_id)
        if region := evidence.find_changed_region(additions):
            self._apply_addition(region, additions)
        ghost_points = self._pop_ghost_points(new_id)
        if region := evidence.find_changed_region(removals):
            self._apply_removal(region, older_ids, new_id)
            ghost_points = ghost_points[~region.contains_with_margin(ghost_points)]
        if len(ghost_points):
            region = CellRegion(ghost_points, MIN_CELL_SIZE_M / self._grid_frame.unit_m)
            region.include_components(ghost_points)
            self._apply_removal(region, older_ids, new_id)
        evidence.clear_pyramids()

    def to_json(self) -> dict[str, Any]:
        changes = {
            "waiting": list(self._pending_ids),
            "deferred": list(self._deferred_ids),
            "marked": sorted(self._flagged_ids),
            "stranded": sorted(self._label_store.orphaned),
            "unconfirmed": self._unconfirmed.to_json(),
        }
        return {"changes": changes}

    def restore(self, stored: dict[str, Any]) -> None:
        changes = stored["changes"]
        self._pending_ids = list(changes["waiting"])
        self._deferred_ids = list(changes.get("deferred", ()))
        self._flagged_ids = set(changes["marked"])
        self._label_store.set_orphaned(set(changes["stranded"]))
        self._unconfirmed.restore(changes.get("unconfirmed", []))

    def _get_depth_view(self, keyframe_id: int) -> tuple[Camera, np.ndarray, np.ndarray]:
        keyframe = self._keyframe_store.keyframes[keyframe_id]
        depth = self._keyframe_store.get_images(keyframe_id).depth
        assert depth is not None
        return keyframe.camera, keyframe.pose, depth

    def _pop_ghost_points(self, viewer_id: int) -> np.ndarray:
        """Return the (n, 3) unconfirmed points that the viewer sees through, in grid units."""
        if not self._unconfirmed:
            return np.zeros((0, 3))
        points = self._unconfirmed.pop_ghost_points(*self._get_depth_view(viewer_id))
        return self._grid_frame.to_grid_units(points)

    def _compare_with_field(self, viewer_id: int) -> Conflicts:
        if self._surface and self._surface.is_rebuilding:  # the field does not match the poses yet
            self._deferred_ids = sorted({*self._deferred_ids, viewer_id})
            return {}
        self._evidence.render_field(viewer_id)
        return self._evidence.find_conflicts([(FIELD_ID, viewer_id)])

    def _apply_addition(self, region: CellRegion, conflicts: Conflicts) -> None:
        """Restore the labels in `region`, and flag the older rays that pass through it."""
        label_store = self._label_store
        restored_ids = set()
        for label_id in label_store.orphaned & label_store.labels.keys():
            points = self._grid_frame.to_grid_units(label_store.labels[label_id].points)
            if region.contains(points).any():
                restored_ids.add(label_id)
        label_store.set_orphaned(label_store.orphaned - restored_ids)

        for (_, keyframe_id), conflict in conflicts.items():
            is_occluded = np.zeros(CELL_ROWS * CELL_COLUMNS, bool)
            is_occluded[conflict.cells[region.contains(conflict.points)]] = True
            if len(cells := _dilate_cells(is_occluded, OCCLUSION_MARGIN_CELLS)):
                flag_occluded_rays(self._keyframe_store, keyframe_id, cells)
                self._record_flags(keyframe_id)

    def _apply_removal(self, region: CellRegion, older_ids: list[int], viewer_id: int) -> None:
        """Remove what the viewer sees through, the fragments that this leaves, and their labels."""
        store = self._keyframe_store
        allocation = store.allocations[viewer_id]
        blur_px = 1
        if allocation.depth_noise > MAX_CLEAN_DEPTH_NOISE:
            blur_px = max(round(OUTLINE_NOISE_RAD * store.keyframes[viewer_id].camera.fx), 1)
        free_space = self._create_free_space(region, allocation.row, blur_px)
        self._flag_removed_pixels(older_ids, region, free_space)

        if self._surface:
            fragments = self._surface.carve_free_space(region, free_space, viewer_id)
            # They lie in the holes of the viewer's depth, or just outside its view.
            unseen = [part for part in fragments if not self._evidence.is_observed(viewer_id, part)]
            if unseen:
                points = np.vstack(unseen)
                fragment_region = CellRegion(points, FRAGMENT_CELL_UNITS)
                fragment_region.include_components(points)
                free_space = self._create_free_space(fragment_region, NO_VIEWER, blur_px=0)
                self._flag_removed_pixels(older_ids, region, free_space)
                self._surface.carve_free_space(fragment_region, free_space, viewer_id)
            remainder = self._grid_frame.to_world(self._surface.sample_surface(region))
            self._unconfirmed.add_points(remainder, *self._get_depth_view(viewer_id))

        labels = self._label_store.labels.values()
        orphaned_ids = {label.id for label in labels if self._is_orphaned(label, region)}
        self._label_store.set_orphaned(self._label_store.orphaned | orphaned_ids)

    def _create_free_space(self, region: CellRegion, row: int, blur_px: int) -> FreeSpaceRegion:
        x, y, z = region.corner.astype(np.float32)
        cells = self._keyframe_store.device.put(region.cells)
        return FreeSpaceRegion(cells, (x, y, z), f32(region.cell_size), row, blur_px)

    def _flag_removed_pixels(
        self, keyframe_ids: list[int], search_region: CellRegion, free_space: FreeSpaceRegion
    ) -> None:
        for keyframe_id in keyframe_ids:
            depth_grid = self._evidence.get_depth_grid(keyframe_id)
            is_inside = search_region.contains(depth_grid.compute_points(MIN_DEPTH))
            has_depth = depth_grid.cells[MIN_DEPTH].ravel() > 0
            if len(cells := _dilate_cells(is_inside & has_depth, REMOVAL_MARGIN_CELLS)):
                flag_removed_surface(self._keyframe_store, keyframe_id, cells, free_space)
                self._record_flags(keyframe_id)

    def _record_flags(self, keyframe_id: int) -> None:
        self._flagged_ids.add(keyframe_id)
        self._evidence.invalidate_depth_grid(keyframe_id)

    def _is_orphaned(self, label: Label, region: CellRegion) -> bool:
        """Return whether `label` lies in `region`, on a pixel of its keyframe that has no depth."""
        keyframe = self._keyframe_store.keyframes.get(label.keyframe)
        midpoint = label.points[len(label.points) // 2][None]
        if keyframe is None or not region.contains(self._grid_frame.to_grid_units(midpoint))[0]:
            return False
        pixel = keyframe.camera.project(transform_points(invert_pose(keyframe.pose), midpoint))[0]
        if not keyframe.camera.contains(pixel):
            return False
        u, v = (pixel + 0.5).astype(int)
        depth = self._keyframe_store.get_images(keyframe.id).depth
        return depth is not None and not depth[v, u]


def _dilate_cells(is_selected: np.ndarray, margin_cells: int) -> np.ndarray:
    """Return the indices of the depth grid cells within `margin_cells` of a selected one."""
    mask = is_selected.astype(np.uint8).reshape(CELL_ROWS, CELL_COLUMNS)
    side = 2 * margin_cells + 1
    return np.flatnonzero(cv2.dilate(mask, np.ones((side, side), np.uint8)))
