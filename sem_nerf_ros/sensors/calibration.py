"""From CameraInfo messages to the lens of an image."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.transform_tree import normalize_frame_name
from sem_nerf_ros.sensors.lens import Lens
from sem_nerf_ros.sensors.messages import Message, to_nanoseconds

COEFFICIENT_COUNTS = {
    "plumb_bob": (4, 5, 8),
    "rational_polynomial": (8, 12, 14),
    "equidistant": (4,),
}
MAX_COEFFICIENT_COUNT = 14
ASPECT_RATIO_TOLERANCE = 0.02
MAX_CALIBRATION_CHANGES = 16
# The indices of fx, fy, cx and cy in the row-major matrices.
K_INTRINSIC_INDICES = (0, 4, 2, 5)
P_INTRINSIC_INDICES = (0, 5, 2, 6)


@dataclass(frozen=True)
class Calibration:
    """The unvalidated fields of a CameraInfo, without its stamp."""

    frame_id: str
    size: tuple[int, int]
    k: tuple[float, ...]  # 3x3 intrinsic matrix of the raw image
    p: tuple[float, ...]  # 3x4 projection matrix of the rectified image
    distortion_model: str
    distortion: tuple[float, ...]
    binning: tuple[int, int]
    roi: tuple[int, int, int, int]  # left, top, width, height

    @classmethod
    def from_message(cls, info: Message) -> Calibration:
        is_ros2 = hasattr(info, "k")  # ROS 1 has upper-case field names
        roi = info.roi
        return cls(
            frame_id=normalize_frame_name(info.header.frame_id),
            size=(info.width, info.height),
            k=tuple((info.k if is_ros2 else info.K).tolist()),
            p=tuple((info.p if is_ros2 else info.P).tolist()),
            distortion_model=info.distortion_model,
            distortion=tuple((info.d if is_ros2 else info.D).tolist()),
            binning=(info.binning_x or 1, info.binning_y or 1),
            roi=(roi.x_offset, roi.y_offset, roi.width or info.width, roi.height or info.height),
        )

    def create_lens(self, width: int, height: int, is_rectified: bool) -> Lens:
        """Return the lens of an image, which may have been scaled after its calibration."""
        camera = self._create_camera(width, height, is_rectified)
        if camera.shape != (height, width):
            aspect_ratio_change = width * camera.height / (height * camera.width)
            if abs(aspect_ratio_change - 1) > ASPECT_RATIO_TOLERANCE:
                raise InputError(
                    f"the image is {width}x{height} but its calibration is for "
                    f"{camera.width}x{camera.height}, which is another shape; "
                    "publish a CameraInfo for this image"
                )
            camera = camera.resized(width, height)
        return Lens(camera) if is_rectified else self._create_distorted_lens(camera)

    def _create_camera(self, width: int, height: int, is_rectified: bool) -> Camera:
        """Apply the region of interest and the binning. The size is for a CameraInfo with none."""
        if is_rectified and any(self.p):
            fx, fy, cx, cy = (self.p[index] for index in P_INTRINSIC_INDICES)
        else:
            fx, fy, cx, cy = (self.k[index] for index in K_INTRINSIC_INDICES)
        if not (math.isfinite(fx + fy + cx + cy) and fx > 0 and fy > 0):
            raise InputError(
                f"the calibration's fx, fy, cx, cy are {fx}, {fy}, {cx}, {cy}; calibrate the camera"
            )
        binning_x, binning_y = self.binning
        left, top, roi_width, roi_height = self.roi
        if roi_width and roi_height:
            width = roi_width // binning_x
            height = roi_height // binning_y
        cx = (cx - left + 0.5) / binning_x - 0.5
        cy = (cy - top + 0.5) / binning_y - 0.5
        return Camera(width, height, fx / binning_x, fy / binning_y, cx, cy)

    def _create_distorted_lens(self, camera: Camera) -> Lens:
        model = self.distortion_model
        coefficients = self.distortion
        is_fisheye = model in ("equidistant", "fisheye")
        if is_fisheye:  # even with zero coefficients, this is not a pinhole
            model = "equidistant"
            if not any(coefficients[4:]):  # some drivers pad them with zeros
                coefficients = coefficients[:4]
        elif not any(coefficients):
            return Lens(camera)
        has_valid_count = len(coefficients) in COEFFICIENT_COUNTS.get(model, ())
        if not has_valid_count or not math.isfinite(sum(coefficients)):
            raise InputError(
                f"the distortion {self.distortion_model!r} with "
                f"D = {list(self.distortion[:MAX_COEFFICIENT_COUNT])} cannot be used; "
                f"calibrate with {', '.join(COEFFICIENT_COUNTS)}, "
                "or send rectified images and set rectified:=always"
            )
        return Lens(camera, is_fisheye, coefficients)


class CalibrationHistory:
    """One stream's recent calibrations, each with the stamp from which it applies."""

    def __init__(self) -> None:
        self.last_stamp_ns = -1
        self._changes: deque[tuple[int, Calibration]] = deque(maxlen=MAX_CALIBRATION_CHANGES)

    @property
    def newest(self) -> Calibration | None:
        return self._changes[-1][1] if self._changes else None

    def add_message(self, info: Message) -> None:
        calibration = Calibration.from_message(info)
        self.last_stamp_ns = to_nanoseconds(info.header.stamp)
        if calibration != self.newest:
            self._changes.append((self.last_stamp_ns, calibration))

    def find_calibration(self, stamp_ns: int) -> Calibration:
        """Return the calibration that applied at `stamp_ns`, or else the oldest."""
        for start_ns, calibration in reversed(self._changes):
            if start_ns <= stamp_ns:
                return calibration
        return self._changes[0][1]
