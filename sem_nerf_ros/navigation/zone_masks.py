"""Projects the classes of zones onto the ground, for Nav2's keep-out and speed filters.

A geometry keeps the state of its last masks, so the next costs only the points that have changed.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping

import numpy as np

from sem_nerf_ros.navigation.geometry import MAX_GROUND_HEIGHT_M, Geometry
from sem_nerf_ros.navigation.grid import FREE, OCCUPIED, UNKNOWN, GridLayout, Mask
from sem_nerf_ros.navigation.labelling import PointClasses, ZoneClasses, select_classes
from sem_nerf_ros.navigation.settings import KeepoutSettings
from sem_nerf_ros.navigation.zone_raster import ROUNDING_TOLERANCE, ZoneRaster

MAX_OBSTACLE_HEIGHT_M = 1.8  # below a door's lintel
MIN_FREE_CONFIDENCE = 0.5  # above it, no keep-out class can be as likely as the class shown
# A cell of the speed mask is a limit in these steps: filter type 2 with base 0.
SPEED_STEP_M_S = 0.02
NO_SPEED_LIMIT = 0
MASK_HEIGHT_M = 0.1  # above the ground, so that the floor does not occlude a mask in a viewer
MAX_SPEED_LIMIT_M_S = 100 * SPEED_STEP_M_S


def compute_keepout_mask(
    geometry: Geometry, classes: PointClasses, zones: ZoneClasses, settings: KeepoutSettings
) -> Mask:
    """Nav2 lets a FREE cell overwrite an unknown one in its costmap.

    So a cell is FREE only if it holds ground, no obstacle, and nothing that may be in a zone.
    """
    layout = _create_layout(geometry, settings)
    cells = geometry.memo.get_value(
        ("open ground", layout), lambda: _mark_open_ground(geometry, layout)
    ).copy()
    if zones.keepout_ids:
        painter = geometry.memo.get_value(
            ("keep-out", settings), lambda: _ZonePainter(geometry, settings, UNKNOWN)
        )
        painter.paint_zones(geometry, classes, {OCCUPIED: zones.keepout_ids}, cells)
    mask = geometry.create_mask(layout, cells, MASK_HEIGHT_M)
    return mask.clear_free_cells() if zones.has_unresolved_keepout else mask


def compute_speed_mask(
    geometry: Geometry, classes: PointClasses, zones: ZoneClasses, settings: KeepoutSettings
) -> Mask:
    """The lowest limit holds where zones overlap. No cell is UNKNOWN: Nav2 logs an error there."""
    layout = _create_layout(geometry, settings)
    cells = np.full(layout.shape, NO_SPEED_LIMIT, np.int8)
    class_ids_by_value: dict[int, frozenset[int]] = {}
    for class_id, limit_m_s in zones.speed_limits.items():
        value = math.floor(limit_m_s / SPEED_STEP_M_S + ROUNDING_TOLERANCE)
        class_ids_by_value[value] = class_ids_by_value.get(value, frozenset()) | {class_id}
    if class_ids_by_value:
        painter = geometry.memo.get_value(
            ("speed", settings), lambda: _ZonePainter(geometry, settings, None)
        )
        painter.paint_zones(geometry, classes, class_ids_by_value, cells)
    return geometry.create_mask(layout, cells, MASK_HEIGHT_M)


class _ZonePainter:
    """Writes each zone's value within the margin of its measured, confident points.

    `uncertain_value`, unless None, marks less confident points of a zone and unclassified ground.
    It does not refer to the geometry, whose memo holds it.
    """

    def __init__(
        self, geometry: Geometry, settings: KeepoutSettings, uncertain_value: int | None
    ) -> None:
        self._layout = _create_layout(geometry, settings)
        self._margin_m = settings.keepout_margin
        self._is_in_band = _select_band(geometry, settings)
        self._uncertain_value = uncertain_value
        self._uncertain_raster: ZoneRaster
        self._rasters_by_value: dict[int, ZoneRaster] = {}
        self._class_ids_by_value: Mapping[int, frozenset[int]] = {}
        self._classes: PointClasses | None = None  # that the rasters show
        self._lock = threading.Lock()

    def paint_zones(
        self,
        geometry: Geometry,
        classes: PointClasses,
        class_ids_by_value: Mapping[int, frozenset[int]],
        cells: np.ndarray,
    ) -> None:
        """Write into the (h, w) `cells`. The lowest value holds where zones overlap."""
        with self._lock:
            # After an exception, the rasters are in no known state.
            previous, self._classes = self._classes, None
            if previous is None or class_ids_by_value != self._class_ids_by_value:
                previous = None
                self._class_ids_by_value = class_ids_by_value
                self._uncertain_raster = ZoneRaster(geometry, self._layout, margin_m=0.0)
                self._rasters_by_value = {
                    value: ZoneRaster(geometry, self._layout, self._margin_m)
                    for value in sorted(class_ids_by_value, reverse=True)
                }
            self._update_rasters(geometry, classes, classes.find_changed_points(previous))
            self._classes = classes
            if self._uncertain_value is not None:
                np.copyto(cells, self._uncertain_value, where=self._uncertain_raster.cells)
            for value, raster in self._rasters_by_value.items():
                np.copyto(cells, value, where=raster.cells)

    def _update_rasters(
        self, geometry: Geometry, classes: PointClasses, indices: np.ndarray
    ) -> None:
        labels, confidence = classes.labels[indices], classes.confidence[indices]
        is_in_band = self._is_in_band[indices]
        is_confident = geometry.is_measured[indices] & (confidence >= classes.min_confidence)
        is_unclassified = (labels == 0) | (confidence < MIN_FREE_CONFIDENCE)
        is_uncertain = geometry.is_ground[indices] & is_unclassified
        for value, raster in self._rasters_by_value.items():
            is_in_zone = select_classes(labels, self._class_ids_by_value[value]) & is_in_band
            raster.update_points(indices, is_in_zone & is_confident)
            is_uncertain |= is_in_zone
        if self._uncertain_value is not None:
            self._uncertain_raster.update_points(indices, is_uncertain)


def _create_layout(geometry: Geometry, settings: KeepoutSettings) -> GridLayout:
    return geometry.create_layout(
        settings.keepout_resolution, "keepout_resolution", settings.keepout_margin
    )


def _select_band(geometry: Geometry, settings: KeepoutSettings) -> np.ndarray:
    """Return the (n,) points in the zones' band of heights. Without a ground, all may be."""
    if geometry.ground is None:
        return np.ones(len(geometry.heights), bool)
    # A mat lies at height 0 only up to noise.
    heights = np.where(geometry.is_ground, 0, geometry.heights)
    return (heights >= settings.zone_min_height) & (heights <= settings.zone_max_height)


def _mark_open_ground(geometry: Geometry, layout: GridLayout) -> np.ndarray:
    """Return (h, w) cells that are FREE on ground without an obstacle, and otherwise UNKNOWN."""
    heights = geometry.heights
    is_obstacle = (heights > MAX_GROUND_HEIGHT_M) & (heights <= MAX_OBSTACLE_HEIGHT_M)
    # A point stands for the surface around it, which may reach into the next cell.
    is_blocked = geometry.rasterize_points(layout, is_obstacle, geometry.spacing_m)
    is_free = geometry.rasterize_points(layout, geometry.is_ground) & ~is_blocked
    return np.where(is_free, np.int8(FREE), np.int8(UNKNOWN))
