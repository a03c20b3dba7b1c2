"""A generated, furnished room with exact depth and labels. z is up, and the floor is at 0."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import distance_transform_edt

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import look_at, transform_points
from sem_nerf_ros.core.results import Images
from sem_nerf_ros.datasets.boxes import CAMERA, FRAME_RATE_HZ
from sem_nerf_ros.datasets.dataset import Dataset
from sem_nerf_ros.datasets.floor_plan import CLASS_NAMES, furnish_room, place_object
from sem_nerf_ros.datasets.furniture import build_block
from sem_nerf_ros.datasets.textured_mesh import TexturedMesh

START_HEADING_RAD = 1.75
CLICK_VIEW_COUNT = 12
CLICK_VIEW_WIDTH_PX = 120


class Room:
    def __init__(
        self,
        seed: int = 0,
        extra: Iterable[tuple[str, ArrayLike, ArrayLike]] = (),
        without: Iterable[str] = (),
    ) -> None:
        """`extra` adds boxes as (class name, low corner, high corner); `without` omits classes.

        Neither changes the ids of the other classes.
        """
        omitted_names = set(without)
        self._objects = [
            item for item in furnish_room(seed) if item.class_name not in omitted_names
        ]
        self._objects += [place_object(name, build_block(low, high)) for name, low, high in extra]
        class_names = dict.fromkeys(CLASS_NAMES + [item.class_name for item in self._objects])
        self.names = dict(enumerate(class_names, start=1))
        class_ids = {name: class_id for class_id, name in self.names.items()}
        self._mesh = TexturedMesh(
            [(class_ids[item.class_name], *part) for item in self._objects for part in item.parts]
        )

    def render(self, camera: Camera, pose: np.ndarray) -> Images:
        return self._mesh.render(camera, pose)

    def create_trajectory(self, pose_count: int) -> np.ndarray:
        """Return (n, 4, 4) poses on a closed loop. They face across the room and vary in pitch."""
        headings = np.linspace(0, 2 * np.pi, pose_count, endpoint=False) + START_HEADING_RAD
        forward = np.c_[np.cos(headings), np.sin(headings)]
        positions = np.c_[(-0.15, 0) - forward * (0.9, 0.8), 1.45 + 0.1 * np.sin(2 * headings)]
        directions = np.c_[forward, -0.27 + 0.17 * np.sin(5 * (headings - START_HEADING_RAD))]
        return np.stack([look_at(*pair) for pair in zip(positions, positions + directions)])

    def get_bounding_boxes(self, class_name: str) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the low and the high corner of each object of a class."""
        return [item.compute_bounds() for item in self._objects if item.class_name == class_name]

    def find_class_name(self, point: ArrayLike) -> str:
        """Return the class of the surface that is nearest to `point`."""
        return self.names[int(self._mesh.find_class_ids(np.reshape(point, (1, 3)))[0])]

    def choose_clicks(self) -> list[tuple[str, np.ndarray]]:
        """Return, for each class in view, its name and the point farthest inside its outline."""
        camera = create_room_camera(CLICK_VIEW_WIDTH_PX)
        best_margins_px = dict.fromkeys(self.names, 0.0)
        best_points = {}
        for pose in self.create_trajectory(CLICK_VIEW_COUNT):
            images = self.render(camera, pose)
            assert images.depth is not None and images.labels is not None
            points = transform_points(pose, camera.unproject(images.depth)).reshape(-1, 3)
            for class_id in np.unique(images.labels[images.labels > 0]):
                mask = np.pad(images.labels == class_id, 1)
                margins_px = distance_transform_edt(mask)[1:-1, 1:-1]
                if margins_px.max() > best_margins_px[class_id]:
                    best_margins_px[class_id] = margins_px.max()
                    best_points[class_id] = points[margins_px.argmax()]
        return [(self.names[class_id], best_points[class_id]) for class_id in sorted(best_points)]


def create_room_camera(width: int) -> Camera:
    return CAMERA.resized(width)


def create_room_dataset(frame_count: int = 60, width: int = 160, seed: int = 0) -> Dataset:
    """Return one loop of the room. Each frame is rendered when it is read."""
    room = Room(seed)
    camera = create_room_camera(width)
    poses = room.create_trajectory(frame_count)

    @lru_cache(maxsize=1)
    def render_frame(index: int) -> Images:
        return room.render(camera, poses[index])

    def read_image(stream: str, index: int) -> np.ndarray:
        return getattr(render_frame(index), stream)

    readers = {stream: partial(read_image, stream) for stream in ("depth", "color", "labels")}
    return Dataset(camera, poses, np.arange(frame_count) / FRAME_RATE_HZ, readers, room.names)
