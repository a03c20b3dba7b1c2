"""The chunks in which an edit may have changed classes."""

import numpy as np
from box_maps import OBJECT_POINTS, SURFACE_POINTS

from sem_nerf_ros.segmentation.chunk_layout import CHUNK_UNITS


def mask_reported_points(mapper, changes):
    chunk_indices = mapper._parts.state.grid_frame.to_grid_units(SURFACE_POINTS) // CHUNK_UNITS
    reported = set(map(tuple, changes.chunk_indices.tolist()))
    return np.array([tuple(index) in reported for index in chunk_indices.astype(int).tolist()])


def test_reported_chunks_contain_every_changed_point(blank):
    predictor = blank._backbone.predictor
    for name in ("wall", "floor", "pillar"):
        blank.add_label(OBJECT_POINTS[name], name)
    changes = predictor.find_class_changes(None)
    assert changes.chunk_indices is None
    edits = (
        lambda: blank.add_label(OBJECT_POINTS["step"], "step", "click"),
        lambda: blank.remove_label("click"),
    )
    for edit in edits:
        before = blank.query(SURFACE_POINTS)
        edit()
        after = blank.query(SURFACE_POINTS)
        changes = predictor.find_class_changes(changes.revision)
        is_changed = (before.labels != after.labels) | (before.confidence != after.confidence)
        is_reported = mask_reported_points(blank, changes)
        assert is_changed.any() and is_reported[is_changed].all() and not is_reported.all()
    assert not len(predictor.find_class_changes(changes.revision).chunk_indices)
    blank.merge_classes("pillar", "wall")
    assert predictor.find_class_changes(changes.revision).chunk_indices is None
