"""Finds the older keyframe that a new one replaces, so that revisits do not grow the map.

Angles are view distances, as `compute_view_distance` gives them.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

import cv2
import numpy as np

from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.core.results import Keyframe
from sem_nerf_ros.keyframes.selection import (
    MIN_DENSE_LABEL_FRACTION,
    MIN_SAME_VIEW_AGE_S,
    PROBE_COLUMN_COUNT,
)
from sem_nerf_ros.keyframes.store import DEPTH_STREAM, KeyframeStore
from sem_nerf_ros.keyframes.visibility import find_best_keyframes

REVISIT_AGE_S = 600.0  # an older keyframe is from an earlier visit
# Within one visit, a keyframe is replaced only by the same view, and if it is outdated or old.
SAME_VIEW_RAD = 0.03
MAX_CANDIDATE_COUNT = 8
# No two passes have the same poses, so most views add a strip to the edge of the mapped area.
BORDER_FRACTION = 0.05  # of an image's height and width, which other keyframes need not cover
MAX_COVERING_DISTANCE_RAD = 1.0
MAX_COVERING_COUNT = 64


def find_replaced_keyframe(
    store: KeyframeStore,
    keyframe_id: int,
    first_session_id: int,
    outdated_ids: Collection[int],
    protected_ids: Collection[int],
    label_points: Mapping[int, list[np.ndarray]],
    max_distance_rad: float,
) -> int | None:
    """Return a keyframe within `max_distance_rad` of `keyframe_id` that others make redundant.

    Ids below `first_session_id` are from earlier visits, whatever their stamps.
    `outdated_ids` show something that has changed since, and are preferred. `label_points` holds
    the (n, 3) points of the labels that each keyframe anchors.
    """
    new = store.keyframes[keyframe_id]
    streams = store.allocations[keyframe_id].stream_mask
    ids, distances_rad = store.find_nearest(new.pose, DEPTH_STREAM)
    is_near = distances_rad < max_distance_rad
    candidate_ids = []
    for old_id, distance_rad in zip(ids[is_near].tolist(), distances_rad[is_near]):
        old = store.keyframes[old_id]
        if old_id >= keyframe_id or old_id in protected_ids or old.camera.fx > new.camera.fx:
            continue
        if store.allocations[old_id].stream_mask & ~streams:
            continue
        age_s = abs(new.stamp - old.stamp)
        is_stale = old_id in outdated_ids or age_s > MIN_SAME_VIEW_AGE_S
        is_earlier_visit = old_id < first_session_id or age_s > REVISIT_AGE_S
        if is_earlier_visit or (is_stale and distance_rad < SAME_VIEW_RAD):
            candidate_ids.append(old_id)
    candidate_ids.sort(key=lambda old_id: old_id not in outdated_ids)
    for old_id in candidate_ids[:MAX_CANDIDATE_COUNT]:
        # An uncovered border would take the surface of a label that only this keyframe shows.
        has_exclusive_label = any(
            (find_best_keyframes(store, points, old_id) < 0).any()
            for points in label_points.get(old_id, ())
        )
        border_fraction = 0.0 if has_exclusive_label else BORDER_FRACTION
        if _is_redundant(store, store.keyframes[old_id], border_fraction):
            return old_id
    return None


def _is_redundant(store: KeyframeStore, keyframe: Keyframe, border_fraction: float) -> bool:
    """Isolated probes may stay uncovered: they are noise, or lie on an outline."""
    step = max(keyframe.camera.width // (2 * PROBE_COLUMN_COUNT), 1)
    images = store.get_images(keyframe.id, step)
    assert images.depth is not None
    if images.labels is not None and np.mean(images.labels > 0) < MIN_DENSE_LABEL_FRACTION:
        return False  # no other image has these labels
    ids, distances_rad = store.find_nearest(
        keyframe.pose, store.allocations[keyframe.id].stream_mask
    )
    covering_ids = ids[distances_rad < MAX_COVERING_DISTANCE_RAD][:MAX_COVERING_COUNT].tolist()

    has_depth = images.depth > 0
    points = keyframe.camera.strided(step).unproject(images.depth)[has_depth]
    viewer_ids = find_best_keyframes(
        store, transform_points(keyframe.pose, points), keyframe.id, covering_ids
    )
    is_uncovered = np.zeros(has_depth.shape, np.uint8)
    is_uncovered[has_depth] = viewer_ids < 0
    top, left = np.rint(border_fraction * np.array(has_depth.shape)).astype(int)
    is_uncovered = is_uncovered[top : -top or None, left : -left or None]
    return not cv2.erode(is_uncovered, np.ones((2, 2), np.uint8), borderValue=[0]).any()
