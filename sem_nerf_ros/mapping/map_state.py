"""The primary data of a map, from which its field is derived."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sem_nerf_ros.compute.projection import GridFrame
from sem_nerf_ros.core.config import Config
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import validate_pose
from sem_nerf_ros.field.blocks import MAX_COORDINATE_UNITS
from sem_nerf_ros.keyframes.store import KeyframeStore
from sem_nerf_ros.labels.label_store import LabelStore


@dataclass
class MapState:
    config: Config
    grid_frame: GridFrame
    keyframe_store: KeyframeStore
    label_store: LabelStore
    change_count: int = 0  # of keyframes and the field, since this object was created
    training_count: int = 0  # of the calls that only refined the field
    is_read_only: bool = False

    @property
    def revision(self) -> int:
        return self.change_count + self.training_count + self.label_store.revision

    @property
    def origin(self) -> np.ndarray | None:
        """The (3,) world position of the grid's origin, which the first keyframe sets."""
        return self.grid_frame.origin if self.keyframe_store.all_keyframes else None

    @property
    def range_m(self) -> float:
        """How far from `origin` a camera may be along each axis."""
        return MAX_COORDINATE_UNITS * self.grid_frame.unit_m - 2 * self.config.max_depth

    def record_change(self) -> None:
        self.change_count += 1

    def check_writable(self, operation: str) -> None:
        if self.is_read_only:
            raise InputError(f"{operation} is refused, since the map was loaded with read_only")

    def record_training(self) -> None:
        self.training_count += 1

    def is_in_range(self, pose: np.ndarray) -> bool:
        return self.origin is None or np.abs(pose[:3, 3] - self.origin).max() <= self.range_m

    def validate_pose(self, pose: ArrayLike) -> np.ndarray:
        """Return `pose` as a (4, 4) rigid transform within the map's range."""
        matrix = validate_pose(pose)
        if not self.is_in_range(matrix):
            raise InputError(f"the pose is more than {self.range_m:.0f} m from where the map began")
        return matrix
