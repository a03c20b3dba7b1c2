"""`Mapper`'s methods that localise frames and sources."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import validate_pose
from sem_nerf_ros.core.validation import validate_number, validate_type
from sem_nerf_ros.keyframes.validation import validate_images
from sem_nerf_ros.mapping.localization import Localization
from sem_nerf_ros.mapping.parts import MapParts


class LocalizationApi:
    _parts: MapParts

    def get_localization(self, source: str = "") -> Localization:
        """Return whether the frames of `source` are placed, and with which transform."""
        return self._parts.localizer.get_localization(validate_type("source", source, str))

    def localize_frame(
        self,
        camera: Camera,
        depth: ArrayLike,
        color: ArrayLike | None = None,
        hint: ArrayLike | None = None,
    ) -> np.ndarray | None:
        """Return one frame's verified pose in the map's frame, or None. It changes nothing.

        With the approximate pose `hint`, only poses near it are accepted.
        """
        validate_type("camera", camera, Camera).check_field_of_view()
        images = validate_images(camera, depth, color, None)
        if images.depth is None:
            raise InputError("localize_frame needs depth")
        hint = None if hint is None else validate_pose(hint)
        return self._parts.relocaliser.localize(
            camera, images, self._parts.sessions.provisional_ids, hint
        )

    def set_pose_hint(self, pose: ArrayLike, source: str = "") -> None:
        """Give the approximate pose of the latest frame of `source`, in the map's frame."""
        validate_type("source", source, str)
        self._parts.sessions.set_hint(source, self._parts.state.validate_pose(pose))

    def record_pose_jump(self, source: str = "") -> None:
        """Announce that the next pose of `source` jumps, even if too little to be detected."""
        self._parts.sessions.record_jump(validate_type("source", source, str))

    def transform_to_map(
        self, pose: ArrayLike, stamp: float, source: str = ""
    ) -> np.ndarray | None:
        """Return a pose that `source` had at `stamp` in the map's frame, or None if unplaced."""
        validate_type("source", source, str)
        stamp = validate_number("stamp", stamp)
        return self._parts.sessions.transform_to_map(source, validate_pose(pose), stamp)

    @property
    def pose_conflict(self) -> str:
        """Why frames are not being integrated, with the remedy; "" while they fit the map."""
        return self._parts.localizer.describe_conflicts()
