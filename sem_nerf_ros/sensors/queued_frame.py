"""Undecoded images and frames, as the synchroniser holds them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import invert_pose
from sem_nerf_ros.sensors.color_registration import ColorRegistration
from sem_nerf_ros.sensors.lens import Lens
from sem_nerf_ros.sensors.messages import Message

STAMP_TOLERANCE_NS = 1_000_000  # stamps this close count as equal


@dataclass(frozen=True)
class Viewpoint:
    """The stamp and the geometry of one image."""

    stamp_ns: int
    frame_id: str
    lens: Lens
    T_lens_primary: np.ndarray | None  # from the frame's primary camera; None for the identity

    def apply_registration(self, registration: ColorRegistration) -> Viewpoint:
        lens = replace(self.lens, camera=registration.correct_camera(self.lens.camera))
        T_lens_primary = registration.correct_extrinsics(self.T_lens_primary)
        return replace(self, lens=lens, T_lens_primary=T_lens_primary)

    def locate_pixels(
        self, T_map_primary: np.ndarray, pixels: np.ndarray
    ) -> tuple[Camera, np.ndarray, np.ndarray]:
        """Return this image's pinhole camera, its T_map_camera, and (n, 2) `pixels` undistorted."""
        camera = self.lens.camera
        pixels = np.asarray(pixels, np.float64)
        if not camera.contains(pixels).all():
            raise InputError(f"the pixel is outside the image of {camera.width}x{camera.height}")
        T_map_lens = T_map_primary
        if self.T_lens_primary is not None:
            T_map_lens = T_map_primary @ invert_pose(self.T_lens_primary)
        return camera, T_map_lens, self.lens.undistort_pixels(pixels)


@dataclass(eq=False)
class QueuedImage:
    message: Message
    stamp_ns: int
    arrival_time_s: float
    size: tuple[int, int]  # width, height
    is_pending: bool = True  # neither used nor dropped


@dataclass(eq=False)
class QueuedFrame(QueuedImage):
    """An image of the primary stream, with the images and the pose that were matched to it."""

    messages: dict[str, Message] = field(default_factory=dict)  # by stream
    views: dict[str, Viewpoint] = field(default_factory=dict)  # by stream, the primary one first
    pose: np.ndarray | None = None  # T_map_primary
    is_complete: bool = False  # it has its pose and all required streams
    was_delivered: bool = False  # late labels make a delivered frame pending again

    @property
    def primary_view(self) -> Viewpoint:
        return next(iter(self.views.values()))

    @property
    def display_view(self) -> Viewpoint:
        """The view of the image that users see and click on."""
        return self.views.get("color") or self.primary_view

    def compute_stamp_distance(self, stamp_ns: int) -> int:
        """Return the nanoseconds from `stamp_ns` to the nearest of this frame's images."""
        stamps = [self.stamp_ns, *(view.stamp_ns for view in self.views.values())]
        return min(abs(stamp_ns - stamp) for stamp in stamps)
