"""Clouds of labelled, horizontal rectangles, and scenes of clouds."""

from typing import NamedTuple

import numpy as np

from sem_nerf_ros.core.results import Cloud
from sem_nerf_ros.navigation.geometry import SurfaceSample
from sem_nerf_ros.navigation.history import GeometrySource, SceneHistory
from sem_nerf_ros.navigation.labelling import PointClasses, ZoneClasses
from sem_nerf_ros.navigation.scene import Scene

CONFIDENCE = 0.75


class Patch(NamedTuple):
    label: int
    center: np.ndarray
    size: tuple[float, float]
    yaw: float
    facing: float
    measured: bool


def create_patch(label, center, size, yaw=0.0, facing=1.0, measured=True):
    """Return a rectangle whose normal's z component is `facing`."""
    return Patch(label, np.array(center, float), size, yaw, facing, measured)


def sample_points(patch, spacing):
    axes = [np.arange((spacing - side) / 2, side / 2, spacing) for side in patch.size]
    x, y = (grid.ravel() for grid in np.meshgrid(*axes))
    cos, sin = np.cos(patch.yaw), np.sin(patch.yaw)
    return patch.center + np.c_[x * cos - y * sin, x * sin + y * cos, np.zeros_like(x)]


def create_cloud(*patches, spacing=0.02):
    patch_points = [sample_points(patch, spacing) for patch in patches]
    points = np.vstack([np.empty((0, 3)), *patch_points])
    counts = list(map(len, patch_points))
    normals = np.zeros((len(points), 3), np.float32)
    normals[:, 2] = np.repeat([patch.facing for patch in patches], counts)
    labels = np.repeat([patch.label for patch in patches], counts).astype(np.uint16)
    measured = np.repeat([patch.measured for patch in patches], counts).astype(bool)
    colors = np.zeros((len(points), 3), np.uint8)
    confidence = np.full(len(points), CONFIDENCE, np.float32)
    return Cloud(points, normals, colors, labels, confidence, measured, spacing)


def create_scene(cloud, history=None, names=None, views=(), regions=None, **zones):
    """`zones` are the fields of `ZoneClasses`. By default, the cloud is a single region."""
    regions = np.zeros(len(cloud.points), int) if regions is None else regions
    source = GeometrySource(SurfaceSample(cloud, regions, views), history or SceneHistory())
    classes = PointClasses(cloud.labels, cloud.confidence, min_confidence=0.3)
    class_names = {int(class_id): f"class {class_id}" for class_id in np.unique(cloud.labels)}
    return Scene(source, classes, classes, class_names | (names or {}), ZoneClasses(**zones))


def get_cell(mask, x, y):
    """Return the value at (x, y) in metres, indexed as Nav2 indexes an OccupancyGrid."""
    column = int((x - mask.origin[0]) // mask.resolution)
    row = int((y - mask.origin[1]) // mask.resolution)
    return mask.cells.ravel()[row * mask.cells.shape[1] + column]
