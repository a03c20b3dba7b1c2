"""Retrieves the keyframes that resemble a frame, by global descriptors.

A descriptor takes a fraction of a millisecond to compute, so maps do not store it.
"""

from __future__ import annotations

import math
import time
from collections.abc import Collection
from typing import NamedTuple

import cv2
import numpy as np

from sem_nerf_ros.core.results import Images
from sem_nerf_ros.keyframes.store import DEPTH_STREAM, KeyframeStore, compute_view_distance
from sem_nerf_ros.slam.image_pyramid import compute_stride

SAMPLE_PIXEL_COUNT = 64 * 48
LAYOUT_SIZE = 12, 9  # columns and rows
LAYOUT_DEPTH_OFFSET_M = 0.3
LAYOUT_GRAY_NOISE = 0.05  # of log intensity
COLOR_OFFSET = 16  # keeps the logarithm from amplifying noise in dark pixels
# The histogram's axes are log(red / green), log(blue / green) and log intensity about its median.
HISTOGRAM_BIN_COUNTS = [12, 12, 5]
HISTOGRAM_LIMITS = np.array([0.7, 0.7, 1.25], np.float32)
# Of the squared distances between descriptors, in the order of their fields.
DISTANCE_WEIGHTS = 2.0, 0.15, 2.0
MIN_CANDIDATE_SPACING_RAD = 0.25  # a view distance
MAX_RANKED_COUNT = 128


class Descriptor(NamedTuple):
    """The last two fields are NaN without colour."""

    depth_layout: np.ndarray  # log depth in each cell
    gray_layout: np.ndarray  # standardised log intensity in each cell
    color_histogram: np.ndarray  # its square root, which gives the Hellinger distance


class KeyframeIndex:
    def __init__(self, keyframe_store: KeyframeStore) -> None:
        self._keyframe_store = keyframe_store
        self._descriptors: dict[int, Descriptor] = {}
        self._stream_masks: dict[int, int] = {}  # when each descriptor was computed
        self._stacked_fields: list[np.ndarray] = []  # empty when out of date

    def update(self, deadline: float = math.inf) -> None:
        """Follow the store's changes, until `time.perf_counter` reaches `deadline`."""
        store = self._keyframe_store
        for keyframe_id in self._descriptors.keys() - store.keyframes.keys():
            del self._descriptors[keyframe_id], self._stream_masks[keyframe_id]
            self._stacked_fields = []
        for keyframe_id, allocation in store.allocations.items():
            stream_mask = allocation.stream_mask
            if self._stream_masks.get(keyframe_id) == stream_mask or not stream_mask & DEPTH_STREAM:
                continue
            if time.perf_counter() >= deadline:
                return
            stride = compute_stride(store.keyframes[keyframe_id].camera, SAMPLE_PIXEL_COUNT)
            images = store.get_images(keyframe_id, stride)
            self._descriptors[keyframe_id] = compute_descriptor(images)
            self._stream_masks[keyframe_id] = stream_mask
            self._stacked_fields = []

    def find_similar(self, images: Images, count: int, excluded_ids: Collection[int]) -> list[int]:
        """Return up to `count` ids of keyframes with distinct views, most similar first."""
        self.update()
        if not self._descriptors:
            return []
        ids = np.array(list(self._descriptors))
        ranked_ids = ids[np.argsort(self._compute_distances(compute_descriptor(images)))]
        ranked_ids = ranked_ids[~np.isin(ranked_ids, list(excluded_ids))][:MAX_RANKED_COUNT]
        return select_distinct_views(self._keyframe_store, ranked_ids.tolist(), count)

    def _compute_distances(self, query: Descriptor) -> np.ndarray:
        if not self._stacked_fields:
            self._stacked_fields = list(map(np.stack, zip(*self._descriptors.values())))
        distances = np.zeros(len(self._descriptors))
        for rows, vector, weight in zip(self._stacked_fields, query, DISTANCE_WEIGHTS):
            squared = np.einsum("ij,ij->i", rows, rows) - 2 * rows @ vector + vector @ vector
            if not np.isnan(squared).all():
                distances += weight * np.nan_to_num(squared, nan=np.nanmean(squared))
        return distances


def select_distinct_views(store: KeyframeStore, keyframe_ids: list[int], count: int) -> list[int]:
    """Return the first `count` of `keyframe_ids` whose views differ from the earlier ones."""
    poses = np.reshape([store.keyframes[key].pose for key in keyframe_ids], (-1, 4, 4))
    is_available = np.ones(len(poses), bool)
    selected_ids: list[int] = []
    while is_available.any() and len(selected_ids) < count:
        index = int(np.argmax(is_available))
        selected_ids.append(keyframe_ids[index])
        is_available &= compute_view_distance(poses, poses[index]) > MIN_CANDIDATE_SPACING_RAD
    return selected_ids


def compute_descriptor(images: Images) -> Descriptor:
    assert images.depth is not None
    is_valid = images.depth > 0
    depth_layout = _compute_layout(np.log(images.depth + LAYOUT_DEPTH_OFFSET_M), is_valid)
    scale = depth_layout.size**-0.5
    if images.color is None or not is_valid.any():
        histogram = np.full(math.prod(HISTOGRAM_BIN_COUNTS), np.nan, np.float32)
        return Descriptor(scale * depth_layout, depth_layout * np.nan, histogram)

    red, green, blue = cv2.split(compute_log_color(images.color))
    gray = (red + green + blue) / 3
    gray_layout = _compute_layout(gray, is_valid)
    gray_layout = (gray_layout - gray_layout.mean()) / (gray_layout.std() + LAYOUT_GRAY_NOISE)
    samples = cv2.merge([red - green, blue - green, gray - np.median(gray[is_valid])])
    normalized = np.clip(samples / HISTOGRAM_LIMITS, -1, 0.999)
    mask = is_valid.view(np.uint8)
    counts = cv2.calcHist([normalized], [0, 1, 2], mask, HISTOGRAM_BIN_COUNTS, [-1, 1] * 3)
    counts = cv2.GaussianBlur(np.array(counts), (3, 3), 0.6)  # tolerates a shift of white balance
    histogram = np.sqrt(counts.ravel() / counts.sum())
    return Descriptor(scale * depth_layout, scale * gray_layout, histogram)


def compute_log_color(color: np.ndarray) -> np.ndarray:
    """Return (h, w, 3) logarithms of RGB or RGBA `color`, in which exposure is an offset."""
    return np.log(color[..., :3] + np.float32(COLOR_OFFSET))


def _compute_layout(image: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return each cell's mean valid pixel, flattened. An empty cell takes the image's mean."""
    weights = is_valid.astype(np.float32)
    mean = np.float32((image * weights).sum() / max(weights.sum(), 1))
    totals = cv2.resize((image - mean) * weights, LAYOUT_SIZE, interpolation=cv2.INTER_AREA)
    cell_weights = cv2.resize(weights, LAYOUT_SIZE, interpolation=cv2.INTER_AREA)
    return (mean + totals / np.maximum(cell_weights, 1e-3)).ravel()
