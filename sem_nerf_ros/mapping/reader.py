"""Reading a map: views, point queries, clouds and meshes. `Mapper` documents the arguments."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sem_nerf_ros.backbones.backbone import Backbone, Surface
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.results import Cloud, QueryResult, View
from sem_nerf_ros.core.shared_arrays import copy_array
from sem_nerf_ros.core.slices import Slices, run_slices
from sem_nerf_ros.core.validation import validate_number, validate_type
from sem_nerf_ros.mapping.classified_surface import (
    ClassifiedSurface,
    FieldVersion,
    get_field_version,
)
from sem_nerf_ros.mapping.displacement import DisplacementCounter
from sem_nerf_ros.mapping.map_state import MapState

MIN_CLOUD_SPACING_M = 1e-6
MAX_CLOUD_SPACING_M = 1000.0
UNLIMITED_POINT_COUNT = 1 << 40
MAX_CACHED_CLOUD_COUNT = 4
MAX_CACHED_POINT_COUNT = 4_000_000  # in all, unless the newest cloud alone has more


class _CachedCloud(NamedTuple):
    sample: ClassifiedSurface
    field_version: FieldVersion
    displacement_count: int


class MapReader:
    def __init__(self, state: MapState, backbone: Backbone) -> None:
        self._state = state
        self._backbone = backbone
        self._displacement_counter = DisplacementCounter(state)
        self._clouds: dict[tuple[float, int], _CachedCloud] = {}  # least recently used first

    def count_displacements(self) -> int:
        return self._displacement_counter.count_displacements()

    def render_view(self, camera: Camera, pose: ArrayLike, level: int | None) -> View:
        validate_type("camera", camera, Camera)
        pose = self._state.validate_pose(pose)
        return self._backbone.render(camera, pose, validate_level(level))

    def query_points(self, points: ArrayLike, level: int | None) -> QueryResult:
        return self._backbone.query(_validate_points(points), validate_level(level))

    def extract_cloud(
        self,
        spacing_m: float | None,
        max_points: int | None,
        level: int | None,
        min_confidence: float | None,
    ) -> Cloud:
        cloud = run_slices(
            self.extract_cloud_in_slices(spacing_m, max_points, level, min_confidence)
        )
        points, normals, color = map(copy_array, (cloud.points, cloud.normals, cloud.color))
        return replace(cloud, points=points, normals=normals, color=color)

    def extract_cloud_in_slices(
        self,
        spacing_m: float | None,
        max_points: int | None,
        level: int | None,
        min_confidence: float | None,
        reuse_surface: bool = False,
        should_cache: bool = True,
    ) -> Slices[Cloud]:
        if spacing_m is None:
            spacing_m = self._state.config.voxel_size
        spacing_m = validate_number("spacing", spacing_m, MIN_CLOUD_SPACING_M, MAX_CLOUD_SPACING_M)
        if max_points is None:
            max_points = UNLIMITED_POINT_COUNT
        key = spacing_m, int(validate_number("max_points", max_points, 1))
        level = validate_level(level)
        min_confidence = self._validate_min_confidence(min_confidence)

        field_version = get_field_version(self._state, self._backbone)
        displacement_count = self.count_displacements()
        entry = self._clouds.get(key)
        reuse_surface &= entry is not None and entry.displacement_count == displacement_count
        if entry is None or not (reuse_surface or entry.field_version == field_version):
            sample = yield from self.sample_surface_in_slices(*key)
            entry = _CachedCloud(sample, field_version, displacement_count)
        classes = yield from entry.sample.classify_in_slices(level, labels_only=reuse_surface)
        if should_cache and not reuse_surface:
            self._cache_cloud(key, entry)
        return _create_cloud(entry.sample.surface, classes, min_confidence)

    def sample_surface_in_slices(
        self, spacing_m: float, max_points: int
    ) -> Slices[ClassifiedSurface]:
        if sampler := self._backbone.surface_sampler:
            surface = yield from sampler.extract_surface_in_slices(spacing_m, max_points)
        else:
            surface = self._backbone.extract_surface(spacing_m, max_points)
        return ClassifiedSurface(self._state, self._backbone, surface)

    def extract_mesh(
        self, level: int | None, min_confidence: float | None
    ) -> tuple[np.ndarray, np.ndarray, Cloud]:
        sampler = self._backbone.surface_sampler
        if sampler is None:
            raise InputError(
                "a mesh needs geometry that was measured by a depth camera, and the grid backbone"
            )
        min_confidence = self._validate_min_confidence(min_confidence)
        vertices, triangles = sampler.extract_mesh()
        sample = ClassifiedSurface(self._state, self._backbone, vertices)
        classes = run_slices(sample.classify_in_slices(validate_level(level), labels_only=False))
        return vertices.points, triangles, _create_cloud(vertices, classes, min_confidence)

    def _validate_min_confidence(self, min_confidence: float | None) -> float:
        if min_confidence is None:
            return self._state.config.min_confidence
        return validate_number("min_confidence", min_confidence, 0, 1)

    def _cache_cloud(self, key: tuple[float, int], entry: _CachedCloud) -> None:
        clouds = self._clouds
        clouds.pop(key, None)
        clouds[key] = entry
        for old_key in list(clouds)[:-1]:
            point_count = sum(len(cloud.sample.surface.points) for cloud in clouds.values())
            if len(clouds) > MAX_CACHED_CLOUD_COUNT or point_count > MAX_CACHED_POINT_COUNT:
                del clouds[old_key]


def _create_cloud(surface: Surface, classes: QueryResult, min_confidence: float) -> Cloud:
    return Cloud(
        surface.points,
        surface.normals,
        surface.color,
        classes.labels * (classes.confidence >= min_confidence),
        classes.confidence.copy(),
        np.full(len(surface.points), surface.is_measured),
        surface.spacing_m,
    )


def _validate_points(points: ArrayLike) -> np.ndarray:
    requirement = "points must be numbers of shape (n, 3)"
    try:
        array = np.asarray(points)
    except ValueError:
        raise InputError(f"{requirement}, not rows of different lengths") from None
    if array.ndim != 2 or array.shape[1] != 3 or array.dtype.kind not in "fiu":
        raise InputError(f"{requirement}, not {array.dtype} of shape {array.shape}")
    return array


def validate_level(level: int | None) -> int | None:
    if level is None:
        return None
    if not (isinstance(level, int | np.integer) and level >= 1):
        raise InputError(
            f"level is {level!r}; it is 1 for the top of the class tree, 2 below that, "
            "or None for the leaves"
        )
    return int(level)
