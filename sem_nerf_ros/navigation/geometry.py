"""The part of a scene that no label changes: the measured surface, levelled on its ground."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points
from sem_nerf_ros.core.results import Cloud
from sem_nerf_ros.navigation.grid import BOUNDS_PADDING_M, GridLayout, Mask, extend_bounds
from sem_nerf_ros.navigation.ground import (
    GROUND_BAND_M,
    MIN_UPWARD_COS,
    Ground,
    compute_level_pose,
    find_ground,
    level_cloud,
)
from sem_nerf_ros.navigation.memo import Memo

MAX_GROUND_HEIGHT_M = 0.08
ELEVATION_STEP_M = 0.05  # so that noise in the ground's estimate does not move a grid's origin
MAX_VERTICAL_COS = 0.4  # between up and the normal of a vertical surface


@dataclass(frozen=True)
class DepthView:
    """A keyframe at low resolution."""

    camera: Camera
    pose: np.ndarray  # (4, 4) camera to map
    depth: np.ndarray | None  # (h, w) metres: a lower bound around each pixel, 0 where invalid


@dataclass(frozen=True)
class SurfaceSample:
    """A copy of a map's geometry, in the map frame."""

    cloud: Cloud  # its labels are not read
    regions: np.ndarray  # (n,) the surface graph's region of each point
    views: tuple[DepthView, ...] = ()  # oldest first


@dataclass(frozen=True)
class LevelFrame:
    """The frame and the bounds of all grids. Each follows from its predecessor."""

    T_map_level: np.ndarray | None = None
    bounds: np.ndarray | None = None  # (2, 2) the low and the high xy corner


@dataclass(frozen=True)
class Geometry:
    """Positions are in the level frame, and each (n, ...) array has a row for each point."""

    points: np.ndarray  # (n, 3)
    normals: np.ndarray  # (n, 3)
    heights: np.ndarray  # (n,) metres above the ground, or above the lowest point without one
    regions: np.ndarray  # (n,)
    is_measured: np.ndarray  # (n,)
    is_ground: np.ndarray  # (n,) measured, and facing up at the height of the ground
    is_vertical: np.ndarray  # (n,) measured, and facing sideways
    spacing_m: float
    ground: Ground | None  # in the level frame
    views: tuple[DepthView, ...]  # with camera-to-level poses
    T_map_level: np.ndarray
    bounds: np.ndarray | None
    memo: Memo = field(default_factory=Memo)  # of all that is derived from these alone
    reach_memo: Memo = field(default_factory=lambda: Memo(max_entry_count=2))  # one for each start

    def create_layout(
        self, resolution_m: float, setting_name: str, margin_m: float = 0.0
    ) -> GridLayout:
        """Return a grid that reaches at least `margin_m` beyond the surface."""
        bounds = self.bounds
        if bounds is not None and margin_m > BOUNDS_PADDING_M:
            bounds = bounds + np.array([[-margin_m], [margin_m]])
        return GridLayout.from_bounds(bounds, resolution_m, setting_name)

    def create_mask(self, layout: GridLayout, cells: np.ndarray, height_m: float = 0.0) -> Mask:
        """Return a mask at `height_m` above the ground. In RViz it intercepts clicks below it."""
        ground_z = 0.0 if self.ground is None else float(self.ground.point[2])
        elevation_m = round(ground_z / ELEVATION_STEP_M) * ELEVATION_STEP_M + height_m
        return layout.create_mask(cells, self.T_map_level, elevation_m)

    def rasterize_points(
        self, layout: GridLayout, is_selected: np.ndarray, radius_m: float = 0.0
    ) -> np.ndarray:
        """Return the (h, w) cells within `radius_m` of the points in the (n,) mask."""
        points = self.points.compress(is_selected, axis=0)
        return layout.rasterize_points(points, self.spacing_m, radius_m)

    def lift_positions(self, positions: np.ndarray, height_m: float = 0.0) -> np.ndarray:
        """Return the (..., 3) level points at `height_m` above the ground at (..., 2) positions."""
        z = np.full(positions.shape[:-1], height_m)
        if self.ground is not None:
            up, point = self.ground.up, self.ground.point
            z += point[2] - (positions - point[:2]) @ up[:2] / up[2]
        return np.concatenate([positions, z[..., None]], axis=-1)

    def to_map_frame(self, points: np.ndarray) -> np.ndarray:
        return transform_points(self.T_map_level, points)

    def to_level_frame(self, points: np.ndarray) -> np.ndarray:
        return transform_points(invert_pose(self.T_map_level), points)

    def create_map_pose(self, point: np.ndarray, yaw: float) -> np.ndarray:
        """Return the upright (4, 4) pose in the map frame at the level `point`."""
        pose = np.eye(4)
        pose[:2, :2] = [[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]]
        pose[:3, 3] = point
        return self.T_map_level @ pose


def build_geometry(sample: SurfaceSample, previous: LevelFrame) -> Geometry:
    rotations = np.reshape([view.pose[:3, :3] for view in sample.views], (-1, 3, 3))
    ground = find_ground(sample.cloud, rotations)
    T_map_level = compute_level_pose(ground, previous.T_map_level)
    T_level_map = invert_pose(T_map_level)
    cloud = level_cloud(sample.cloud, T_map_level)
    if ground is None:
        heights = cloud.points[:, 2] - cloud.points[:, 2].min(initial=np.inf)
        is_ground = np.zeros(len(heights), bool)
    else:
        ground = Ground(
            T_level_map[:3, :3] @ ground.up, transform_points(T_level_map, ground.point)
        )
        heights = ground.compute_heights(cloud.points)
        is_low = (heights >= -GROUND_BAND_M) & (heights <= MAX_GROUND_HEIGHT_M)
        is_ground = cloud.measured & is_low & (cloud.normals[:, 2] >= MIN_UPWARD_COS)
    is_same_frame = previous.T_map_level is not None and np.array_equal(
        T_map_level, previous.T_map_level
    )
    return Geometry(
        points=cloud.points,
        normals=cloud.normals,
        heights=heights.astype(np.float32),
        regions=sample.regions,
        is_measured=cloud.measured,
        is_ground=is_ground,
        is_vertical=cloud.measured & (np.abs(cloud.normals[:, 2]) <= MAX_VERTICAL_COS),
        spacing_m=cloud.spacing,
        ground=ground,
        views=tuple(
            DepthView(view.camera, T_level_map @ view.pose, view.depth) for view in sample.views
        ),
        T_map_level=T_map_level,
        bounds=extend_bounds(previous.bounds if is_same_frame else None, cloud.points),
    )
