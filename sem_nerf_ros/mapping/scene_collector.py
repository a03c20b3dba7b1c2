"""Copies a map into a `Scene`, and keeps the rooms' names. `Mapper` documents the calls."""

from __future__ import annotations

import math
import secrets
from typing import Any
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from sem_nerf_ros.backbones.backbone import Backbone
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points
from sem_nerf_ros.core.results import Cloud, Keyframe
from sem_nerf_ros.core.slices import Slices, run_slices
from sem_nerf_ros.core.validation import validate_type
from sem_nerf_ros.mapping.classified_surface import ClassifiedSurface
from sem_nerf_ros.mapping.keepout_zones import KeepoutZones
from sem_nerf_ros.mapping.map_state import MapState
from sem_nerf_ros.mapping.reader import MapReader, validate_level
from sem_nerf_ros.navigation.geometry import DepthView, SurfaceSample
from sem_nerf_ros.navigation.history import GeometrySource, SceneHistory
from sem_nerf_ros.navigation.labelling import PointClasses
from sem_nerf_ros.navigation.scene import Scene
from sem_nerf_ros.navigation.scene_graph import RoomName

POINT_SPACING_M = 0.025
MAX_POINT_COUNT = 1_500_000
MAX_STEP_GROWTH = 1.25  # training that has lengthened by less leaves the geometry as it was
VIEW_WIDTH_PX = 80
ROOM_NAMES_KEY = "room_names"
MAX_ROOM_NAME_LENGTH = 128


class SceneCollector:
    def __init__(
        self, state: MapState, backbone: Backbone, reader: MapReader, zones: KeepoutZones
    ) -> None:
        self._state = state
        self._backbone = backbone
        self._reader = reader
        self._zones = zones
        self._history = SceneHistory()
        self._source: GeometrySource | None = None
        self._source_change_count = 0
        self._source_step_count = 0
        self._samples: WeakKeyDictionary[GeometrySource, ClassifiedSurface] = WeakKeyDictionary()
        self._scene_key: tuple[int, float] | None = None
        self._scenes_by_level: dict[int | None, Scene] = {}

    def collect_scene(self, level: int | None) -> Scene:
        editor = self._backbone.surface_editor
        if editor and editor.is_rebuilding:
            raise InputError("the map is being rebuilt; call train(seconds=0) to finish that first")
        if (sampler := self._backbone.surface_sampler) and not self._is_source_current():
            sampler.complete_regions()
        return run_slices(self.collect_scene_in_slices(level, None))

    def collect_scene_in_slices(self, level: int | None, previous: Scene | None) -> Slices[Scene]:
        level = validate_level(level)
        if previous is not None:
            return (yield from self._create_scene(previous.source, level, labels_only=True))
        key = self._state.revision, self._state.config.min_confidence
        if key != self._scene_key:
            self._scene_key, self._scenes_by_level = key, {}
        scenes_by_level = self._scenes_by_level  # another call may replace it between slices
        if level not in scenes_by_level:
            source = yield from self._update_source()
            scenes_by_level[level] = yield from self._create_scene(source, level, labels_only=False)
        return scenes_by_level[level]

    def rename_room(self, room_id: str, name: str) -> None:
        name = " ".join(validate_type("name", name, str).split())
        if len(name) > MAX_ROOM_NAME_LENGTH or not name.isprintable():
            raise InputError(
                f"a room's name must be at most {MAX_ROOM_NAME_LENGTH} printable characters"
            )
        scene = self.collect_scene(None)
        room = scene.get_room(room_id)
        replaced_keys = {
            entry.key for entry in scene.room_names if scene.find_room_at(entry.point) is room
        }
        store = self._state.label_store
        entries = store.annotations.get(ROOM_NAMES_KEY, [])
        entries = [entry for entry in entries if entry["id"] not in replaced_keys]
        if name:
            placement = store.encode_placement(room.center[None])
            entries.append({"id": secrets.token_hex(6), "name": name, **placement})
        store.commit({"kind": "annotation", "key": ROOM_NAMES_KEY, "value": entries})

    def to_json(self) -> dict[str, Any]:
        return {"navigation": self._history.to_json()}

    def restore(self, stored: dict[str, Any]) -> None:
        self._history.restore(stored.get("navigation", {}))

    def _create_scene(
        self, source: GeometrySource, level: int | None, labels_only: bool
    ) -> Slices[Scene]:
        store = self._state.label_store
        classes_by_level = {}
        for key in {None, level}:
            result = yield from self._samples[source].classify_in_slices(key, labels_only)
            classes_by_level[key] = PointClasses(
                result.labels.copy(), result.confidence.copy(), self._state.config.min_confidence
            )
        return Scene(
            source,
            leaf_classes=classes_by_level[None],
            object_classes=classes_by_level[level],
            class_names={class_id: entry.name for entry in store.classes for class_id in entry.ids},
            zones=self._zones.collect_zone_classes(),
            room_names=tuple(map(self._decode_name, store.annotations.get(ROOM_NAMES_KEY, ()))),
        )

    def _is_source_current(self) -> bool:
        """The geometry is reused unless keyframes have changed it or training has gone on long."""
        return (
            self._source is not None
            and self._source_change_count == self._state.change_count
            and self._backbone.step_count <= MAX_STEP_GROWTH * self._source_step_count
        )

    def _update_source(self) -> Slices[GeometrySource]:
        if self._source and self._is_source_current():
            return self._source
        state, backbone = self._state, self._backbone
        change_count, step_count = state.change_count, backbone.step_count
        # Views come first, so that none shows free space where the surface is not yet sampled.
        views = []
        for keyframe_id in list(state.keyframe_store.keyframes):
            yield
            if keyframe := state.keyframe_store.keyframes.get(keyframe_id):
                views.append(self._create_view(keyframe))
        sample = yield from self._reader.sample_surface_in_slices(POINT_SPACING_M, MAX_POINT_COUNT)
        surface = sample.surface
        point_count = len(surface.points)
        regions = np.zeros(point_count, np.int32)
        if sampler := backbone.surface_sampler:
            regions = yield from sampler.find_regions_in_slices(surface.points)
        cloud = Cloud(
            surface.points,
            surface.normals,
            surface.color,
            labels=np.zeros(point_count, np.uint16),
            confidence=np.zeros(point_count, np.float32),
            measured=np.full(point_count, surface.is_measured),
            spacing=surface.spacing_m,
        )
        self._source = GeometrySource(SurfaceSample(cloud, regions, tuple(views)), self._history)
        self._source_change_count, self._source_step_count = change_count, step_count
        self._samples[self._source] = sample
        return self._source

    def _create_view(self, keyframe: Keyframe) -> DepthView:
        step = math.ceil(keyframe.camera.width / VIEW_WIDTH_PX)
        depth = self._state.keyframe_store.get_images(keyframe.id, step).depth
        if depth is not None:
            depth = cv2.erode(depth, np.ones((3, 3), np.uint8))  # no ray passes an edge's pixel
        return DepthView(keyframe.camera.strided(step), keyframe.pose.copy(), depth)

    def _decode_name(self, entry: dict[str, Any]) -> RoomName:
        """The point follows any correction of its keyframe, as a label does."""
        point = np.array(entry["points"][0])
        anchor = entry["keyframe"]
        keyframe = self._state.keyframe_store.all_keyframes.get(anchor["id"]) if anchor else None
        if keyframe and keyframe.stamp == anchor["stamp"]:
            point = transform_points(keyframe.pose @ invert_pose(np.array(anchor["pose"])), point)
        return RoomName(entry["id"], entry["name"], point)
