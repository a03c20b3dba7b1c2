"""Dense comparison of a frame with several keyframes, by depth in both directions and by colour."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points
from sem_nerf_ros.slam.alignment import MIN_NOISE_PER_M
from sem_nerf_ros.slam.image_pyramid import ImagePyramid

COMPARED_LEVEL = 1
# Depths z agree within DEPTH_TOLERANCE_M + NOISE_SIGMAS noise z^2 of the range around a pixel.
DEPTH_TOLERANCE_M = 0.025
NOISE_SIGMAS = 4
COLOR_TOLERANCE = 0.14  # of log colour, beyond the range around a pixel
NEIGHBORHOOD = np.ones((3, 3), np.uint8)
COLOR_NEIGHBORHOOD = np.ones((5, 5), np.uint8)  # wider, since colour may be misregistered
RECOLORED_AREA = np.ones((3, 3), np.uint8)
FAR_M = 1e3


@dataclass(frozen=True)
class ComparedView:
    pyramid: ImagePyramid
    log_color: np.ndarray | None  # (h, w, 3), of any size

    @cached_property
    def level(self) -> ImagePyramid:
        return self.pyramid.get_level(COMPARED_LEVEL)

    @cached_property
    def points(self) -> np.ndarray:
        """(n, 3) in the camera frame, for the pixels with depth."""
        return self.level.camera.unproject(self.level.depth)[self.level.depth > 0]

    @cached_property
    def chroma(self) -> np.ndarray | None:
        """(h, w, 3): log colour minus its mean, which shading leaves unchanged."""
        if self.log_color is None:
            return None
        size = self.level.depth.shape[::-1]
        log_color = cv2.resize(self.log_color, size, interpolation=cv2.INTER_AREA)
        return log_color - log_color.mean(axis=-1, keepdims=True)

    @cached_property
    def depth_range(self) -> tuple[np.ndarray, np.ndarray]:
        """The (h, w) minimum and maximum of the valid depths around each pixel."""
        depth = self.level.depth
        minimum = cv2.erode(np.where(depth > 0, depth, np.float32(FAR_M)), NEIGHBORHOOD)
        return minimum, cv2.dilate(depth, NEIGHBORHOOD)


class Agreement(NamedTuple):
    matched_fraction: float  # of the frame's points: on the surface of a keyframe
    added_fraction: float  # of the observed points: unmatched, and in a keyframe's free space
    removed_fraction: float  # of the keyframes' observed points: in the frame's free space
    recolored_fraction: float  # of the matched points


class _Projection(NamedTuple):
    """One view's (n,) points in another view."""

    rows: np.ndarray
    columns: np.ndarray
    is_matched: np.ndarray
    is_in_free_space: np.ndarray


def compare_views(
    frame: ComparedView, references: list[tuple[ComparedView, np.ndarray]]
) -> Agreement:
    """`references` holds keyframes, each with its T_keyframe_frame."""
    is_matched, is_added, has_color, has_same_color = np.zeros((4, len(frame.points)), bool)
    removed_count = observed_count = 0
    for keyframe, T_keyframe_frame in references:
        forward = _project_points(frame, keyframe, T_keyframe_frame)
        is_matched |= forward.is_matched
        is_added |= forward.is_in_free_space
        if frame.chroma is not None and keyframe.chroma is not None and forward.is_matched.any():
            has_color |= forward.is_matched
            chroma = frame.chroma[frame.level.depth > 0]
            has_same_color |= _compare_chroma(chroma, keyframe.chroma, forward)
        backward = _project_points(keyframe, frame, invert_pose(T_keyframe_frame))
        removed_count += int(backward.is_in_free_space.sum())
        observed_count += int((backward.is_in_free_space | backward.is_matched).sum())
    # Misregistered colour and highlights give thin lines, but another material gives an area.
    is_different = np.zeros(frame.level.depth.shape, np.uint8)
    is_different[frame.level.depth > 0] = has_color & ~has_same_color
    is_recolored = cv2.morphologyEx(is_different, cv2.MORPH_OPEN, RECOLORED_AREA)
    return Agreement(
        is_matched.sum() / max(len(is_matched), 1),
        (is_added & ~is_matched).sum() / max(int((is_added | is_matched).sum()), 1),
        removed_count / max(observed_count, 1),
        int(is_recolored.sum()) / max(int(has_color.sum()), 1),
    )


def _project_points(
    source: ComparedView, target: ComparedView, T_target_source: np.ndarray
) -> _Projection:
    points = transform_points(T_target_source, source.points)
    pixels = target.level.camera.project(points)
    is_visible = target.level.camera.contains(pixels)
    columns, rows = np.where(is_visible[:, None], pixels + 0.5, 0).astype(int).T
    is_visible &= target.level.depth[rows, columns] > 0
    depth = points[:, 2]
    noise = max(source.pyramid.noise, target.pyramid.noise, MIN_NOISE_PER_M)
    max_depth = np.maximum(depth, source.points[:, 2])
    tolerance_m = DEPTH_TOLERANCE_M + NOISE_SIGMAS * noise * max_depth**2
    minimum, maximum = target.depth_range
    is_in_front = depth < minimum[rows, columns] - tolerance_m
    is_behind = depth > maximum[rows, columns] + tolerance_m
    is_matched = is_visible & ~is_in_front & ~is_behind
    return _Projection(rows, columns, is_matched, is_visible & is_in_front)


def _compare_chroma(source: np.ndarray, target: np.ndarray, projection: _Projection) -> np.ndarray:
    """Return which of the (n, 3) `source` match the (h, w, 3) `target`, up to white balance."""
    pixels = projection.rows, projection.columns
    balanced = source + np.median((target[pixels] - source)[projection.is_matched], axis=0)
    below = cv2.erode(target, COLOR_NEIGHBORHOOD)[pixels] - balanced
    above = balanced - cv2.dilate(target, COLOR_NEIGHBORHOOD)[pixels]
    return projection.is_matched & (np.maximum(below, above).max(axis=1) < COLOR_TOLERANCE)
