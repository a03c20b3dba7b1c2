"""A pinhole camera with lens distortion."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from sem_nerf_ros.core.geometry.camera import Camera

UNDISTORT_ITERATIONS = 100  # OpenCV's default of 5 leaves several pixels of error in the corners


class PixelMap(NamedTuple):
    """For each pixel of a target image, its location in a source image."""

    coordinates: np.ndarray  # (h, w, 2) float32, as (u, v)
    visibility: np.ndarray  # (h, w) uint8: 255 where the source shows the pixel, otherwise 0


@dataclass(frozen=True)
class Lens:
    """`camera` is the pinhole that the image is undistorted to, of equal size and matrix."""

    camera: Camera
    is_fisheye: bool = False
    distortion: tuple[float, ...] = ()

    def undistort_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Convert (n, 2) pixels of the distorted image to those of `camera`."""
        if not self.distortion:
            return pixels
        points = pixels.reshape(-1, 1, 2).astype(np.float64)
        K = self.camera.matrix
        D = np.array(self.distortion)
        if self.is_fisheye:
            return cv2.fisheye.undistortPoints(points, K, D, R=np.eye(3), P=K).reshape(-1, 2)
        # OpenCV 5 renamed undistortPointsIter to undistortPoints.
        undistort_points = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
        criteria = (cv2.TERM_CRITERIA_COUNT, UNDISTORT_ITERATIONS, 0)
        return undistort_points(points, K, D, R=np.eye(3), P=K, criteria=criteria).reshape(-1, 2)


@lru_cache(maxsize=16)
def compute_undistortion_map(lens: Lens, camera: Camera) -> PixelMap:
    """Return the map into the distorted image, for a pinhole `camera` with the lens's pose."""
    create_maps = (
        cv2.fisheye.initUndistortRectifyMap if lens.is_fisheye else cv2.initUndistortRectifyMap
    )
    D = np.array(lens.distortion) if lens.distortion else np.zeros(4)
    size = (camera.width, camera.height)
    maps = create_maps(lens.camera.matrix, D, np.eye(3), camera.matrix, size, cv2.CV_32FC1)
    coordinates = np.dstack(maps)
    is_inside = lens.camera.contains(coordinates)
    return PixelMap(coordinates, np.where(is_inside, np.uint8(255), np.uint8(0)))
