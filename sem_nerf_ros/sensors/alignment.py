"""Resampling a frame's images into one pinhole camera.

That camera is the depth's, so depth is never reprojected. Kernels are imported on first use,
because Numba is slow to import and most cameras need none.
"""

from __future__ import annotations

import cv2
import numpy as np

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.sensors.lens import Lens, PixelMap, compute_undistortion_map
from sem_nerf_ros.sensors.queued_frame import Viewpoint


def undistort_depth(depth: np.ndarray, lens: Lens) -> np.ndarray:
    if not lens.distortion:
        return depth
    from sem_nerf_ros.sensors.kernels import sample_depth

    return sample_depth(depth, compute_undistortion_map(lens, lens.camera).coordinates)


class Aligner:
    """Resamples images into `camera`. Those from another pose need its (h, w) `depth`."""

    def __init__(self, camera: Camera, depth: np.ndarray | None) -> None:
        self._camera = camera
        self._depth = depth
        self._reprojection_cache: dict[tuple[Lens, bytes], PixelMap] = {}

    def align_color(self, rgb: np.ndarray, view: Viewpoint) -> np.ndarray:
        """Return RGB if it is aligned already, else RGBA with alpha 0 for invisible pixels."""
        if self._is_aligned(view):
            return rgb
        pixel_map = self._compute_pixel_map(view)
        aligned_rgb = _remap_image(rgb, pixel_map.coordinates, cv2.INTER_LINEAR)
        rgba = cv2.cvtColor(aligned_rgb, cv2.COLOR_RGB2RGBA)
        rgba[..., 3] = pixel_map.visibility
        return rgba

    def align_labels(self, class_ids: np.ndarray, view: Viewpoint) -> np.ndarray:
        """Return (h, w) class ids, with 0 for invisible pixels."""
        if self._is_aligned(view):
            return class_ids
        pixel_map = self._compute_pixel_map(view)
        aligned_ids = _remap_image(class_ids, pixel_map.coordinates, cv2.INTER_NEAREST)
        return np.where(pixel_map.visibility > 0, aligned_ids, 0)

    def _is_aligned(self, view: Viewpoint) -> bool:
        return view.T_lens_primary is None and view.lens == Lens(self._camera)

    def _compute_pixel_map(self, view: Viewpoint) -> PixelMap:
        if view.T_lens_primary is None:
            return compute_undistortion_map(view.lens, self._camera)
        key = view.lens, view.T_lens_primary.tobytes()
        if key not in self._reprojection_cache:
            self._reprojection_cache[key] = self._reproject_pixels(view.lens, view.T_lens_primary)
        return self._reprojection_cache[key]

    def _reproject_pixels(self, lens: Lens, T_lens_camera: np.ndarray) -> PixelMap:
        from sem_nerf_ros.sensors.kernels import reproject_depth

        assert self._depth is not None
        pinhole = lens.camera
        rotation = T_lens_camera[:3, :3]
        translation = T_lens_camera[:3, 3]
        unprojection = np.c_[rotation @ np.linalg.inv(self._camera.matrix), translation]
        cell_size_px = max(1.0, pinhole.fx / self._camera.fx)
        coordinates, visibility = reproject_depth(
            self._depth, pinhole.matrix @ unprojection, pinhole.width, pinhole.height, cell_size_px
        )
        if lens.distortion:
            undistortion = compute_undistortion_map(lens, pinhole)
            visibility &= _remap_image(
                undistortion.visibility, coordinates, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT
            )
            coordinates = _remap_image(undistortion.coordinates, coordinates, cv2.INTER_LINEAR)
        return PixelMap(coordinates, visibility)


def _remap_image(
    image: np.ndarray,
    coordinates: np.ndarray,
    interpolation: int,
    border: int = cv2.BORDER_REPLICATE,
) -> np.ndarray:
    return cv2.remap(image, coordinates, None, interpolation, borderMode=border)  # type: ignore[call-overload]
