"""Keyframe selection: a frame is stored if its view, its depth or its labels are new to the map."""

from __future__ import annotations

from collections.abc import Callable

import cv2
import numpy as np

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.core.results import Images, View
from sem_nerf_ros.keyframes.store import KeyframeStore, get_stream_mask
from sem_nerf_ros.keyframes.visibility import compute_visibility_scores

PROBE_COLUMN_COUNT = 28  # a frame is compared with the map at about this many columns

NEW_VIEW_DISTANCE_RAD = 0.12  # beyond it, every frame is a keyframe
REVISIT_VIEW_DISTANCE_RAD = 0.6  # the same, for a frame of an area that an earlier visit mapped
SAME_VIEW_DISTANCE_RAD = 0.01  # within it, the camera counts as stationary
MIN_INTERVAL_S = 0.09  # between nearby keyframes without labels
RETRY_INTERVAL_S = 0.3  # between keyframes of one view that the map does not explain
MIN_SAME_VIEW_AGE_S = 10.0  # a younger keyframe of a view is from the same pass
MAX_COMPARED_COUNT = 64  # keyframes

# The tolerance at depth z is its constant + DEPTH_TOLERANCE_GROWTH_PER_M * z**2.
OUTLIER_TOLERANCE_M = 0.03
SCENE_CHANGE_TOLERANCE_M = 0.1
DEPTH_TOLERANCE_GROWTH_PER_M = 0.015

MAX_OUTLIER_FRACTION = 0.08  # of depths or labels; beyond it, even the same view is a keyframe
HALVING_DISAGREEMENT = 0.02  # this fraction of wrong labels halves NEW_VIEW_DISTANCE_RAD
MIN_DENSE_LABEL_FRACTION = 0.25


def should_add_keyframe(
    store: KeyframeStore,
    render: Callable[[Camera, np.ndarray], View],
    camera: Camera,
    pose: np.ndarray,
    stamp: float,
    images: Images,
    is_revisit: bool,
) -> bool:
    new_view_rad = REVISIT_VIEW_DISTANCE_RAD if is_revisit else NEW_VIEW_DISTANCE_RAD
    keyframe_ids, distances_rad = store.find_nearest(pose, get_stream_mask(images))
    if not len(keyframe_ids) or distances_rad[0] > new_view_rad:
        return True
    same_view_ids = keyframe_ids[distances_rad < SAME_VIEW_DISTANCE_RAD]
    if _has_recent_keyframe(store, same_view_ids, stamp):
        return False
    nearest_age_s = stamp - store.keyframes[keyframe_ids[0]].stamp
    if images.labels is None and 0 < nearest_age_s < MIN_INTERVAL_S:
        return False

    step = max(camera.width // PROBE_COLUMN_COUNT, 1)
    view = render(camera.strided(step), pose)

    if images.depth is not None:
        depth = images.depth[::step, ::step]
        is_valid = (depth >= store.grid_frame.min_depth) & (depth <= store.grid_frame.max_depth)
        is_outlier = is_valid & _exceeds_tolerance(depth, view.depth, OUTLIER_TOLERANCE_M)
        is_changed = is_valid & (view.depth > 0)
        is_changed &= _exceeds_tolerance(depth, view.depth, SCENE_CHANGE_TOLERANCE_M)
        nearby_ids = keyframe_ids[distances_rad < NEW_VIEW_DISTANCE_RAD]
        if _has_recent_keyframe(store, nearby_ids, stamp):
            is_changed[:] = False

        # Where the field cannot reproduce a stored view, another copy of that view is of no use.
        earlier_ids = nearby_ids if is_revisit else _select_old_keyframes(store, nearby_ids, stamp)
        if len(earlier_ids) and _is_unexplained(is_outlier, is_changed):
            measured_points, rendered_points = (
                transform_points(pose, camera.strided(step).unproject(image)[is_outlier])
                for image in (depth, view.depth)
            )
            is_stored, is_resolved = _compare_with_keyframes(
                store,
                measured_points,
                rendered_points,
                earlier_ids,
                keyframe_ids[:MAX_COMPARED_COUNT],
            )
            is_changed[is_outlier] &= ~is_resolved
            is_outlier[is_outlier] = ~is_stored
        if _is_unexplained(is_outlier, is_changed):
            return True

    disagreement = 0.0
    if images.labels is not None:
        disagreement = _compute_label_disagreement(images.labels, view.labels, step)
        if len(same_view_ids) and disagreement > MAX_OUTLIER_FRACTION:
            if _differs_from_keyframe(images.labels, store, int(same_view_ids.max())):
                return True

    required_distance_rad = new_view_rad / (1 + disagreement / HALVING_DISAGREEMENT)
    return bool(distances_rad[0] > max(required_distance_rad, SAME_VIEW_DISTANCE_RAD))


def _has_recent_keyframe(store: KeyframeStore, keyframe_ids: np.ndarray, stamp: float) -> bool:
    ages_s = (stamp - store.keyframes[keyframe_id].stamp for keyframe_id in keyframe_ids)
    return any(0 <= age_s < RETRY_INTERVAL_S for age_s in ages_s)


def _exceeds_tolerance(depth: np.ndarray, rendered: np.ndarray, tolerance_m: float) -> np.ndarray:
    """Return an (h, w) mask of where two depth images in metres differ."""
    return np.abs(rendered - depth) > tolerance_m + DEPTH_TOLERANCE_GROWTH_PER_M * depth**2


def _select_old_keyframes(
    store: KeyframeStore, keyframe_ids: np.ndarray, stamp: float
) -> np.ndarray:
    ages_s = np.array([stamp - store.keyframes[key].stamp for key in keyframe_ids])
    return keyframe_ids[np.abs(ages_s) > MIN_SAME_VIEW_AGE_S]


def _is_unexplained(is_outlier: np.ndarray, is_changed: np.ndarray) -> bool:
    """Return whether many of (h, w) probes are outliers, or any 2x2 contradict mapped surface."""
    eroded = cv2.erode(is_changed.view(np.uint8), np.ones((2, 2), np.uint8), borderValue=[0])
    return bool(is_outlier.mean() > MAX_OUTLIER_FRACTION or eroded.any())


def _compare_with_keyframes(
    store: KeyframeStore,
    measured_points: np.ndarray,
    rendered_points: np.ndarray,
    same_view_ids: np.ndarray,
    keyframe_ids: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return two (n,) masks for probes with (n, 3) world points that differ.

    In the first, one of `same_view_ids` shows the measured point. In the second, that keyframe also
    rules out a change: it shows the rendered point too, as at an outline, or is newer than all of
    `keyframe_ids` that do.
    """
    ids = np.union1d(keyframe_ids, same_view_ids)
    is_same_view = np.isin(ids, same_view_ids)
    shows_measured = compute_visibility_scores(store, measured_points, ids.tolist()) > 0
    shows_measured &= is_same_view
    shows_rendered = compute_visibility_scores(store, rendered_points, ids.tolist()) > 0
    is_newer = ids > np.where(shows_rendered, ids, -1).max(axis=1, keepdims=True)
    return shows_measured.any(axis=1), (shows_measured & (shows_rendered | is_newer)).any(axis=1)


def _compute_label_disagreement(labels: np.ndarray, rendered: np.ndarray, step: int) -> float:
    """Return the fraction of `labels` that differ from those `rendered` at every `step`th pixel.

    It is 1 for sparse labels, since each frame then labels different pixels.
    """
    probes = labels[::step, ::step]
    # Sparse labels on a regular grid could coincide with one set of probes.
    offset_probes = labels[step // 2 :: step, step // 2 + 1 :: step]
    if any(np.mean(samples > 0) < MIN_DENSE_LABEL_FRACTION for samples in (probes, offset_probes)):
        return 1.0
    is_labelled = probes > 0
    return float(np.mean(probes[is_labelled] != rendered[is_labelled]))


def _differs_from_keyframe(labels: np.ndarray, store: KeyframeStore, keyframe_id: int) -> bool:
    stored_labels = store.get_images(keyframe_id).labels
    if stored_labels is None or stored_labels.shape != labels.shape:
        return True
    return bool(np.mean((labels != stored_labels)[labels > 0]) > MAX_OUTLIER_FRACTION)
