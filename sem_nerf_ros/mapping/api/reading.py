"""`Mapper`'s methods that read views, points, surfaces and keyframes."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.results import (
    Cloud,
    Images,
    QueryResult,
    View,
)
from sem_nerf_ros.core.slices import Slices
from sem_nerf_ros.core.validation import validate_integer
from sem_nerf_ros.mapping.parts import MapParts


class ReadingApi:
    _parts: MapParts

    def render(self, camera: Camera, pose: ArrayLike, level: int | None = None) -> View:
        """`level` 1 shows the top of the class tree, and None its leaves."""
        return self._parts.reader.render_view(camera, pose, level)

    def query(self, points: ArrayLike, level: int | None = None) -> QueryResult:
        """Return the class and confidence at (n, 3) world `points`."""
        return self._parts.reader.query_points(points, level)

    def cloud(
        self,
        spacing: float | None = None,
        max_points: int | None = None,
        level: int | None = None,
        min_confidence: float | None = None,
    ) -> Cloud:
        """Return surface points about `spacing` metres apart, or farther to fit `max_points`.

        The points are cached until the field changes, so after a label only the surface whose
        class may have changed is classified again.
        """
        return self._parts.reader.extract_cloud(spacing, max_points, level, min_confidence)

    def extract_cloud_in_slices(
        self,
        spacing: float | None = None,
        max_points: int | None = None,
        level: int | None = None,
        min_confidence: float | None = None,
        *,
        reuse_surface: bool = False,
    ) -> Slices[Cloud]:
        """Return `cloud()` from a generator. The map may be changed wherever it yields.

        The points, normals and colours are read-only, and are cached only with `max_points`.
        With `reuse_surface`, the cached points stay even if frames or training have changed the
        field, unless `displacement_count` has risen.
        """
        return self._parts.reader.extract_cloud_in_slices(
            spacing, max_points, level, min_confidence, reuse_surface, max_points is not None
        )

    @property
    def displacement_count(self) -> int:
        """Rises when a pose correction has moved surface away from the points of earlier clouds."""
        return self._parts.reader.count_displacements()

    def mesh(
        self, level: int | None = None, min_confidence: float | None = None
    ) -> tuple[np.ndarray, np.ndarray, Cloud]:
        """Return (n, 3) vertices, (m, 3) triangles, and the attributes of the vertices."""
        return self._parts.reader.extract_mesh(level, min_confidence)

    def keyframe_images(self, id: int) -> Images:
        keyframe_id = validate_integer("the keyframe id", id, -1)
        if keyframe_id not in self._parts.keyframe_store.keyframes:
            raise InputError(f"there is no keyframe {keyframe_id}")
        return self._parts.keyframe_store.get_images(keyframe_id)

    def get_camera_rotations(self) -> np.ndarray:
        """Return the keyframes' (k, 3, 3) camera-to-map rotations."""
        rotations = [
            keyframe.pose[:3, :3] for keyframe in self._parts.keyframe_store.keyframes.values()
        ]
        return np.reshape(rotations, (-1, 3, 3))
