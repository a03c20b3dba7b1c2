"""A very small scene that needs only numpy: three boxes on a floor between four walls. z is up."""

from __future__ import annotations

import numpy as np

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import look_at
from sem_nerf_ros.core.results import Images
from sem_nerf_ros.datasets.dataset import Dataset

CAMERA = Camera(640, 480, 460.0, 460.0, 319.5, 239.5)
FRAME_RATE_HZ = 10
ORBIT_RADIUS_M = 1.3
ORBIT_TARGET_M = (0, 0, 0.3)
# For each class: its low and high corner, and its colour. The walls are seen from inside.
BOXES = {
    "wall": ((-1.5, -1.5, -0.1), (1.5, 1.5, 2.5), (0.9, 0.88, 0.8)),
    "floor": ((-1.6, -1.6, -0.2), (1.6, 1.6, 0.0), (0.7, 0.5, 0.3)),
    "crate": ((-0.6, -0.5, 0.0), (-0.1, 0.0, 0.45), (0.8, 0.2, 0.2)),
    "pillar": ((0.2, -0.4, 0.0), (0.5, -0.1, 0.8), (0.2, 0.6, 0.3)),
    "step": ((-0.2, 0.25, 0.0), (0.5, 0.65, 0.2), (0.2, 0.3, 0.8)),
}


def render_boxes(camera: Camera, pose: np.ndarray) -> Images:
    """Ray cast `BOXES` by the slab method."""
    low_corners, high_corners, colors = map(np.array, zip(*BOXES.values()))
    directions = camera.unproject(np.ones(camera.shape)) @ pose[:3, :3].T + 1e-12
    face_offsets = np.stack([low_corners, high_corners]) - pose[:3, 3]
    face_depths = face_offsets / directions[:, :, None, None]  # (h, w, 2, boxes, 3)
    entry_depths = face_depths.min(axis=2).max(axis=-1)
    exit_depths = face_depths.max(axis=2).min(axis=-1)
    is_hit = (entry_depths <= exit_depths) & (exit_depths > 0)
    hit_depths = np.where(is_hit, np.where(entry_depths > 0, entry_depths, exit_depths), np.inf)
    box_indices = hit_depths.argmin(axis=-1)
    depth = hit_depths.min(axis=-1)

    points = pose[:3, 3] + directions * depth[..., None]
    brightness = 0.85 + 0.05 * np.sin(7 * points).sum(axis=-1, keepdims=True)
    color = (255 * colors[box_indices] * brightness).astype(np.uint8)
    return Images(depth.astype(np.float32), color, (box_indices + 1).astype(np.uint16))


def create_boxes_dataset(frame_count: int, width: int, start: float = 0.0) -> Dataset:
    """Return one orbit of the boxes. With `start` = 0.5, its views lie between the default's."""
    camera = CAMERA.resized(width)
    angles = 2 * np.pi * (np.arange(frame_count) + start) / frame_count
    heights = 1.2 + 0.2 * np.sin(2 * angles)
    positions = np.c_[ORBIT_RADIUS_M * np.cos(angles), ORBIT_RADIUS_M * np.sin(angles), heights]
    poses = np.stack([look_at(position, ORBIT_TARGET_M) for position in positions])
    rendered = [render_boxes(camera, pose) for pose in poses]
    readers = {
        stream: [getattr(images, stream) for images in rendered].__getitem__
        for stream in ("depth", "color", "labels")
    }
    stamps = np.arange(frame_count) / FRAME_RATE_HZ
    return Dataset(camera, poses, stamps, readers, dict(enumerate(BOXES, start=1)))
