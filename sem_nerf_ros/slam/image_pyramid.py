"""Small copies of an RGB-D view, with the normals and intensities that alignment needs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.kernel import HostFunction
from sem_nerf_ros.compute.projection import GridFrame
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.results import Images
from sem_nerf_ros.keyframes.store import KeyframeStore

BASE_PIXEL_COUNT = 160 * 120
# The channels of `ImagePyramid.pixels`. An unknown intensity is NaN, and an unknown normal is 0.
DEPTH_CHANNEL = 0
NORMAL = 1
INTENSITY = 4
INTENSITY_GRADIENT_U = 5
INTENSITY_GRADIENT_V = 6
CHANNEL_COUNT = 8  # padded to a power of two

GRAY_OFFSET = f32(16)  # keeps the logarithm from amplifying noise in dark pixels
SMOOTHING_WINDOW_PX = 3
BACKGROUND_WINDOW_PX = 11
WINDOW_SIGMAS = 3.5
# A pixel is on a depth edge if the second difference of inverse depth exceeds
# max(MIN_EDGE_CURVATURE_PER_M, EDGE_NOISE_SIGMAS noise) + EDGE_SLOPE / (depth fx).
MIN_EDGE_CURVATURE_PER_M = 0.01
EDGE_NOISE_SIGMAS = 6
EDGE_SLOPE = 1.5


@dataclass(frozen=True)
class ImagePyramid:
    """One level of a pyramid. The coarser ones are computed on demand."""

    camera: Camera
    depth: np.ndarray  # (h, w) metres, 0 where invalid
    gray: np.ndarray | None  # (h, w) from 0 to 255, NaN where invalid
    noise: float  # the standard deviation of inverse depth, in 1/m

    @classmethod
    def from_images(
        cls, camera: Camera, images: Images, grid_frame: GridFrame, noise: float = 0.0
    ) -> ImagePyramid:
        assert images.depth is not None
        stride = compute_stride(camera)
        depth = images.depth[::stride, ::stride]
        is_valid = (depth >= grid_frame.min_depth) & (depth <= grid_frame.max_depth)
        gray = None if images.color is None else _convert_to_gray(images.color, stride)
        return cls(camera.strided(stride), np.where(is_valid, depth, f32(0)), gray, noise)

    @classmethod
    def from_keyframe(cls, keyframe_store: KeyframeStore, keyframe_id: int) -> ImagePyramid:
        camera = keyframe_store.keyframes[keyframe_id].camera
        stride = max(compute_stride(camera) // 2, 1)
        images = keyframe_store.get_images(keyframe_id, stride)
        noise = keyframe_store.allocations[keyframe_id].depth_noise
        return cls.from_images(camera.strided(stride), images, keyframe_store.grid_frame, noise)

    def get_level(self, level: int) -> ImagePyramid:
        """Return the view halved `level` times."""
        return self._next_level.get_level(level - 1) if level else self

    @cached_property
    def _next_level(self) -> ImagePyramid:
        gray = None
        if self.gray is not None:
            gray = np.ascontiguousarray(_blur_valid(self.gray, SMOOTHING_WINDOW_PX)[::2, ::2])
        depth = np.ascontiguousarray(self.depth[::2, ::2])
        return ImagePyramid(self.camera.strided(2), depth, gray, self.noise)

    @cached_property
    def intrinsics(self) -> np.ndarray:
        """fx, fy, cx and cy."""
        camera = self.camera
        return np.array([camera.fx, camera.fy, camera.cx, camera.cy], np.float32)

    @cached_property
    def pixels(self) -> np.ndarray:
        """(h, w, CHANNEL_COUNT). Intensity is band-passed log gray, so exposure cancels."""
        intensity = np.full(self.depth.shape, np.nan, np.float32)
        if self.gray is not None:
            log_gray = np.where(self.depth > 0, np.log(self.gray + GRAY_OFFSET), f32(np.nan))
            background = _blur_valid(log_gray, BACKGROUND_WINDOW_PX)
            intensity = _blur_valid(log_gray, SMOOTHING_WINDOW_PX) - background
        return _compute_channels(self.depth, intensity, self.intrinsics, f32(self.noise))


class PyramidCache(dict[int, ImagePyramid]):
    """Keyframes' pyramids by id, each built at its first use."""

    def __init__(self, keyframe_store: KeyframeStore) -> None:
        self._keyframe_store = keyframe_store

    def __missing__(self, keyframe_id: int) -> ImagePyramid:
        self[keyframe_id] = ImagePyramid.from_keyframe(self._keyframe_store, keyframe_id)
        return self[keyframe_id]

    def keep_newest(self, count: int) -> None:
        for keyframe_id in sorted(self, reverse=True)[count:]:
            del self[keyframe_id]


def compute_stride(camera: Camera, pixel_count: int = BASE_PIXEL_COUNT) -> int:
    """Return the stride that leaves about `pixel_count` pixels."""
    return max(round(math.sqrt(camera.width * camera.height / pixel_count)), 1)


def _convert_to_gray(color: np.ndarray, stride: int) -> np.ndarray:
    """Return every `stride`th pixel of the box-filtered gray image; NaN near an alpha of 0."""
    color = np.ascontiguousarray(color)
    has_alpha = color.shape[2] == 4
    window = (stride | 1,) * 2  # odd, so that it is centred
    gray = cv2.cvtColor(color, cv2.COLOR_RGBA2GRAY if has_alpha else cv2.COLOR_RGB2GRAY)
    gray = cv2.blur(gray, window)[::stride, ::stride].astype(np.float32)
    if has_alpha:
        alpha = cv2.erode(color[..., 3].copy(), np.ones(window, np.uint8))
        gray[alpha[::stride, ::stride] == 0] = np.nan
    return gray


def _blur_valid(image: np.ndarray, window_px: int) -> np.ndarray:
    """Return a Gaussian blur that ignores NaN, and keeps it where it was."""
    is_valid = ~np.isnan(image)
    window = window_px, window_px
    sigma_px = window_px / WINDOW_SIGMAS
    totals = cv2.GaussianBlur(np.where(is_valid, image, 0), window, sigma_px)
    weights = cv2.GaussianBlur(is_valid.astype(np.float32), window, sigma_px)
    return np.where(is_valid, totals / np.maximum(weights, f32(1e-6)), f32(np.nan))


@HostFunction
def _compute_channels(
    depth: np.ndarray, intensity: np.ndarray, intrinsics: np.ndarray, noise: f32
) -> np.ndarray:
    """Return `ImagePyramid.pixels`. Pixels on a depth edge get no normal and no intensity.

    On a plane, inverse depth is linear in the pixel coordinates, so its gradient gives the normal.
    """
    height, width = depth.shape
    fx, fy, cx, cy = intrinsics
    pixels = np.zeros((height, width, CHANNEL_COUNT), np.float32)
    inverse_depth = f32(1) / depth
    noise_curvature = max(MIN_EDGE_CURVATURE_PER_M, EDGE_NOISE_SIGMAS * noise)
    for v in range(height):
        for u in range(width):
            pixels[v, u, DEPTH_CHANNEL] = depth[v, u]
            pixels[v, u, INTENSITY] = np.nan
            if not (0 < u < width - 1 and 0 < v < height - 1 and depth[v, u] > 0):
                continue
            center = inverse_depth[v, u]
            left = inverse_depth[v, u - 1]
            right = inverse_depth[v, u + 1]
            above = inverse_depth[v - 1, u]
            below = inverse_depth[v + 1, u]
            curvature = max(abs(left + right - 2 * center), abs(above + below - 2 * center))
            if not curvature < noise_curvature + EDGE_SLOPE * center / fx:
                continue

            gradient_u = f32(0.5) * (right - left)
            gradient_v = f32(0.5) * (below - above)
            x = gradient_u * fx
            y = gradient_v * fy
            z = center - gradient_u * (f32(u) - cx) - gradient_v * (f32(v) - cy)
            scale = f32(-1) / math.sqrt(x * x + y * y + z * z)  # towards the camera
            pixels[v, u, NORMAL] = x * scale
            pixels[v, u, NORMAL + 1] = y * scale
            pixels[v, u, NORMAL + 2] = z * scale

            difference_u = intensity[v, u + 1] - intensity[v, u - 1]
            difference_v = intensity[v + 1, u] - intensity[v - 1, u]
            pixels[v, u, INTENSITY] = intensity[v, u]
            pixels[v, u, INTENSITY_GRADIENT_U] = f32(0.5) * difference_u
            pixels[v, u, INTENSITY_GRADIENT_V] = f32(0.5) * difference_v
    return pixels
