"""A sample of the surface whose classes follow the labels, at the cost of what they change."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sem_nerf_ros.backbones.backbone import Backbone, Surface
from sem_nerf_ros.core.geometry.cell_index import compute_cell_keys
from sem_nerf_ros.core.results import QueryResult
from sem_nerf_ros.core.slices import Slices, split_range
from sem_nerf_ros.mapping.map_state import MapState

POINTS_PER_SLICE = 1 << 15

FieldVersion = tuple[int, int, int]


def get_field_version(state: MapState, backbone: Backbone) -> FieldVersion:
    """Return a value that changes whenever the field may have. Labels are not part of it."""
    sampler = backbone.surface_sampler
    return state.change_count, backbone.step_count, sampler.snapshot_count if sampler else 0


@dataclass
class _LevelClasses:
    result: QueryResult  # updated in place
    field_version: FieldVersion | None = None
    class_revision: int | None = None


class ClassifiedSurface:
    def __init__(self, state: MapState, backbone: Backbone, surface: Surface) -> None:
        self._state = state
        self._backbone = backbone
        self.surface = surface
        self._classes_by_level: dict[int | None, _LevelClasses] = {}

    def classify_in_slices(self, level: int | None, labels_only: bool) -> Slices[QueryResult]:
        """Return each point's class. The next call overwrites the arrays.

        With `labels_only`, what training has changed since the last call may be left out.
        """
        points = self.surface.points
        if level not in self._classes_by_level:
            empty = QueryResult(np.zeros(len(points), np.uint16), np.zeros(len(points), np.float32))
            self._classes_by_level[level] = _LevelClasses(empty)
        classes = self._classes_by_level[level]
        field_version = get_field_version(self._state, self._backbone)
        class_revision, rows = self._find_changed_rows(classes.class_revision)
        if not labels_only and field_version != classes.field_version:
            rows = None
        for window in split_range(len(points if rows is None else rows), POINTS_PER_SLICE):
            yield
            selection = window if rows is None else rows[window]
            batch = points[window] if rows is None else points.take(rows[window], axis=0)
            result = self._backbone.query(batch, level)
            classes.result.labels[selection] = result.labels
            classes.result.confidence[selection] = result.confidence
        classes.class_revision = class_revision
        if rows is None:
            classes.field_version = field_version
        return classes.result

    def _find_changed_rows(self, since_revision: int | None) -> tuple[int, np.ndarray | None]:
        """Return the current revision, and the rows whose class may differ, or None for all."""
        sampler, chunk_index = self._backbone.surface_sampler, self.surface.chunk_index
        if sampler is None or chunk_index is None:
            revision = self._state.revision
            return revision, np.zeros(0, np.int64) if revision == since_revision else None
        revision, chunks = sampler.find_class_changes(since_revision)
        if chunks is None:
            return revision, None
        return revision, chunk_index.find_rows(compute_cell_keys(chunks))
