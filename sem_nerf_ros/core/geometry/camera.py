"""The pinhole camera. Pixel (0, 0) is the centre of the top left pixel."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.validation import validate_number

MAX_IMAGE_SIDE = 8192
MAX_IMAGE_PIXELS = 4096 * 4096
MAX_RAY_ANGLE_DEG = 80.0  # from the optical axis, along each image axis
MAX_FOCAL_LENGTH_PX = 1e6


@dataclass(frozen=True)
class Camera:
    """Image size and intrinsics, in pixels: u = fx x / z + cx, v = fy y / z + cy."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            validate_number(f"the camera's {name}", value)
        check_image_size(self.width, self.height)
        if min(self.fx, self.fy) <= 0:
            raise InputError(
                f"the camera's fx, fy, cx, cy are {(self.fx, self.fy, self.cx, self.cy)}; "
                "they must be finite, with fx and fy above 0"
            )
        # Built-in numbers, so that NumPy scalars do not affect hashing and serialisation.
        for name in ("width", "height"):
            object.__setattr__(self, name, int(getattr(self, name)))
        for name in ("fx", "fy", "cx", "cy"):
            object.__setattr__(self, name, float(getattr(self, name)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def matrix(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    def check_field_of_view(self) -> None:
        """Reject intrinsics that no pinhole sensor has, such as focal lengths in metres."""
        for axis, size in (("x", self.width), ("y", self.height)):
            focal_length = getattr(self, f"f{axis}")
            centre = getattr(self, f"c{axis}")
            offset = max(abs(centre + 0.5), abs(size - 0.5 - centre))
            angle_deg = math.degrees(math.atan2(offset, focal_length))
            if angle_deg > MAX_RAY_ANGLE_DEG or focal_length > MAX_FOCAL_LENGTH_PX:
                raise InputError(
                    f"the camera's f{axis}={focal_length:g} and c{axis}={centre:g} give an "
                    f"impossible field of view, up to {angle_deg:.3g} degrees off the optical "
                    "axis; both must be in pixels"
                )

    def resized(self, width: int, height: int | None = None) -> Camera:
        """Return the same field of view at another size, by default of equal aspect ratio."""
        height = height or max(1, round(self.height * width / self.width))
        scale_x = width / self.width
        scale_y = height / self.height
        cx = scale_x * (self.cx + 0.5) - 0.5
        cy = scale_y * (self.cy + 0.5) - 0.5
        return Camera(width, height, self.fx * scale_x, self.fy * scale_y, cx, cy)

    def strided(self, step: int) -> Camera:
        """Return the camera of `image[::step, ::step]`."""
        width = math.ceil(self.width / step)
        height = math.ceil(self.height / step)
        return Camera(width, height, self.fx / step, self.fy / step, self.cx / step, self.cy / step)

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """Return (..., 3) directions with z = 1 for (..., 2) pixels given as (u, v)."""
        x = (pixels[..., 0] - self.cx) / self.fx
        y = (pixels[..., 1] - self.cy) / self.fy
        return np.stack([x, y, np.ones_like(x)], axis=-1)

    def unproject(self, depth: np.ndarray) -> np.ndarray:
        """Return (h, w, 3) points in the camera frame for (h, w) depths along z."""
        rows, columns = np.indices(self.shape)
        return self.rays(np.stack([columns, rows], axis=-1)) * depth[..., None]

    def project(self, points: np.ndarray) -> np.ndarray:
        """Return (..., 2) pixels for (..., 3) points in the camera frame; NaN where z <= 0."""
        z = np.where(points[..., 2:] > 0, points[..., 2:], np.nan)
        return points[..., :2] / z * (self.fx, self.fy) + (self.cx, self.cy)

    def contains(self, pixels: np.ndarray) -> np.ndarray:
        """Return the (...) mask of the (..., 2) pixels that are inside the image."""
        is_in_range = (pixels >= -0.5) & (pixels < (self.width - 0.5, self.height - 0.5))
        return np.asarray(is_in_range.all(axis=-1))


def check_image_size(width: int, height: int) -> None:
    has_valid_sides = 0 < width <= MAX_IMAGE_SIDE and 0 < height <= MAX_IMAGE_SIDE
    if not has_valid_sides or width * height > MAX_IMAGE_PIXELS:
        raise InputError(
            f"an image of {width}x{height} is outside the limits: "
            f"1 to {MAX_IMAGE_SIDE} a side, 16 megapixels"
        )
    if width != int(width) or height != int(height):
        raise InputError(f"an image's size must be whole pixels, not {width}x{height}")
