"""Versioning of the views that pages request, and the cached data that they are created from."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sem_nerf_ros.console import anchors, map_status, search, views
from sem_nerf_ros.console.anchors import Anchor, AnchoredPose, PoseLookup
from sem_nerf_ros.console.edits import decode_view
from sem_nerf_ros.console.file_transfer import FileTransfer
from sem_nerf_ros.console.floor_plan import FloorPlanCache
from sem_nerf_ros.console.protocol import Reply, Request
from sem_nerf_ros.console.questions import QuestionAssigner
from sem_nerf_ros.console.surface_job import SurfaceJob
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.results import Cloud, Keyframe
from sem_nerf_ros.core.slices import Slices

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper
    from sem_nerf_ros.mapping.persistence import MapStore

MAX_CLOUD_POINTS = 150_000
GEOMETRY_REFRESH_INTERVAL_S = 10.0
LIVE_PIXEL_COUNT = 384 * 288
KEYFRAME_PIXEL_COUNT = 560 * 420


@dataclass(frozen=True)
class LiveFrame:
    """The newest posed frame."""

    camera: Camera
    view: AnchoredPose
    color: np.ndarray | None  # (h, w, 3) uint8 RGB


@dataclass(frozen=True)
class CachedGeometry:
    cloud: Cloud
    reply: Reply
    map_id: str
    revision: int
    creation_time: float  # time.monotonic(); also identifies this geometry to the page
    anchors: tuple[Anchor, ...]


class ViewCache:
    def __init__(self, pose_lookup: PoseLookup | None, exported_paths: Sequence[Path]) -> None:
        self._file_transfer = FileTransfer(exported_paths)
        self._pose_lookup = pose_lookup
        self._question_assigner = QuestionAssigner()
        self._floor_plan_cache = FloorPlanCache()
        self._geometry: CachedGeometry | None = None
        self._geometry_job = SurfaceJob(_create_geometry_in_slices)
        self._live_frame: LiveFrame | None = None
        self._live_source: str | None = None
        self._live_frame_time = 0.0  # identifies the live frame to the page

    def discard_abandoned_jobs(self) -> None:
        self._geometry_job.discard_if_abandoned()
        self._floor_plan_cache.discard_abandoned_job()

    def set_live_frame(self, frame: LiveFrame | None) -> None:
        if frame and self._live_frame and frame.view is self._live_frame.view:
            return
        self._live_frame = frame
        if frame and frame.view.capture:
            self._live_source = frame.view.capture[0]
        self._live_frame_time = time.monotonic() if frame else 0.0

    def is_urgent(self, mapper: Mapper, request: Request) -> bool:
        """Return whether the page has just opened this view, or lacks the latest edit."""
        if request.kind == "thumbnail":
            return False
        return request.client_version.get("labels") != _get_label_version(mapper)

    def get_version(self, mapper: Mapper, request: Request) -> dict[str, Any]:
        """Return a value that changes whenever the reply to `request` would change."""
        version: dict[str, Any] = {"labels": _get_label_version(mapper), "field": mapper.revision}
        if request.kind == "live" and "pose" not in request.body:
            version["scene"] = self._live_frame_time
        elif request.kind == "cloud" and self._geometry:
            is_stale = _is_geometry_stale(mapper, self._geometry)
            version["scene"] = None if is_stale else self._geometry.creation_time
        return version

    def prepare_reply(self, mapper: Mapper, request: Request) -> bool:
        """Start the reply's background work, if it has any. Return whether that is complete."""
        if request.kind == "plan":
            return self._floor_plan_cache.prepare_plan(mapper)
        if request.kind == "cloud":
            return self._prepare_geometry(mapper, request)
        return request.kind != "search" or search.is_text_encoded(mapper, request)

    def create_reply(self, map_store: MapStore, request: Request) -> Reply:
        mapper = map_store.mapper
        try:
            match request.kind:
                case "state":
                    with_labels = self.is_urgent(mapper, request)
                    reply = map_status.encode_state(map_store, with_labels, self._live_source)
                    reply = reply.extend_header({"exports": self._file_transfer.list_exports()})
                case "search":
                    reply = search.search_map(mapper, request)
                case "download":
                    reply = self._file_transfer.read_chunk(request)
                case "export_classes":
                    reply = Reply({}, {"data": mapper.export_classes()})
                case "import_classes":
                    reply = self._file_transfer.receive_classes_chunk(mapper, request)
                case "question":
                    reply = self._question_assigner.assign_question(mapper, request)
                case "live" if "pose" in request.body:
                    reply = self._create_frozen_reply(mapper, request)
                case "live":
                    reply = self._create_live_reply(mapper, request)
                case "cloud":
                    reply = self._create_cloud_reply(mapper, request)
                case "plan":
                    reply = self._floor_plan_cache.create_reply(request, self._get_live_pose())
                case "thumbnail":
                    reply = views.render_thumbnail(mapper, _get_keyframe(mapper, request))
                case _:
                    reply = _create_keyframe_reply(mapper, request)
        except InputError as error:
            reply = Reply({"error": str(error)})
        version = self.get_version(mapper, request)
        return reply.extend_header({"map": mapper.map_id, "version": version})

    def _get_live_pose(self) -> np.ndarray | None:
        return self._live_frame.view.pose if self._live_frame else None

    def _create_frozen_reply(self, mapper: Mapper, request: Request) -> Reply:
        """Render a live frame that the operator has frozen. The page already has its photo."""
        camera, view = decode_view(request.body)
        view = anchors.correct_view(mapper, view, self._pose_lookup)
        with_color = _requests_map_color(request)
        return views.render_image(mapper, camera, view, None, LIVE_PIXEL_COUNT, with_color)

    def _create_live_reply(self, mapper: Mapper, request: Request) -> Reply:
        frame = self._live_frame
        if not frame:
            raise InputError(mapper.pose_conflict or "no frame with a pose has arrived yet")
        is_new_frame = request.client_version.get("scene") != self._live_frame_time
        photo = None if _requests_map_color(request) else frame.color
        with_color = is_new_frame or photo is None
        return views.render_image(
            mapper, frame.camera, frame.view, photo, LIVE_PIXEL_COUNT, with_color
        )

    def _create_cloud_reply(self, mapper: Mapper, request: Request) -> Reply:
        geometry = self._geometry
        if geometry is None:  # the surface matches neither the old keyframe poses nor the new
            raise InputError("the map is being rebuilt after a pose correction")
        class_reply = views.encode_cloud_classes(mapper, geometry.cloud, self._get_live_pose())
        header = {**geometry.reply.header, **class_reply.header, "geometry": geometry.creation_time}
        parts = dict(class_reply.parts)
        if request.body.get("geometry") != geometry.creation_time:
            parts |= geometry.reply.parts
        return Reply(header, parts)

    def _prepare_geometry(self, mapper: Mapper, request: Request) -> bool:
        if self._geometry and self._geometry.map_id != mapper.map_id:
            self._geometry = None
        # After an edit, stale geometry is reused, so that the operator sees the result at once.
        follows_edit = bool(request.client_version) and self.is_urgent(mapper, request)
        if self._geometry and (follows_edit or not _is_geometry_stale(mapper, self._geometry)):
            return True
        if mapper.is_rebuilding:
            return True
        geometry = self._geometry_job.advance_job(mapper)
        self._geometry = geometry or self._geometry
        return geometry is not None


def _get_label_version(mapper: Mapper) -> str:
    # A reloaded mapper restarts its revision count, so the object's identity is included.
    return f"{mapper.map_id}:{id(mapper)}:{mapper.label_revision}"


def _requests_map_color(request: Request) -> bool:
    return request.body.get("map_color") is True


def _get_keyframe(mapper: Mapper, request: Request) -> Keyframe:
    keyframe_id = request.body.get("keyframe")
    if not isinstance(keyframe_id, int) or keyframe_id not in mapper.keyframes:
        raise InputError("that keyframe is not in the map")
    return mapper.keyframes[keyframe_id]


def _create_keyframe_reply(mapper: Mapper, request: Request) -> Reply:
    keyframe = _get_keyframe(mapper, request)
    photo = None if _requests_map_color(request) else mapper.keyframe_images(keyframe.id).color
    view = AnchoredPose(keyframe.pose, anchors.select_keyframe_anchors(mapper, keyframe))
    with_color = photo is None or not request.client_version
    reply = views.render_image(
        mapper, keyframe.camera, view, photo, KEYFRAME_PIXEL_COUNT, with_color
    )
    return reply.extend_header({"keyframe": keyframe.id, "stamp": keyframe.stamp})


def _is_geometry_stale(mapper: Mapper, geometry: CachedGeometry) -> bool:
    if geometry.map_id != mapper.map_id:
        return True
    if geometry.revision == mapper.revision or mapper.is_rebuilding:
        return False
    age_s = time.monotonic() - geometry.creation_time
    if age_s > GEOMETRY_REFRESH_INTERVAL_S or not len(geometry.cloud.points):
        return True
    return anchors.compute_max_pose_change(mapper, geometry.anchors) > anchors.POINT_TOLERANCE_M


def _create_geometry_in_slices(mapper: Mapper) -> Slices[CachedGeometry]:
    revision = mapper.revision
    cloud = yield from mapper.extract_cloud_in_slices(max_points=MAX_CLOUD_POINTS)
    yield
    cloud_anchors = anchors.create_anchors(mapper.keyframes.values())
    reply = views.encode_cloud_geometry(mapper, cloud, cloud_anchors)
    yield
    return CachedGeometry(cloud, reply, mapper.map_id, revision, time.monotonic(), cloud_anchors)
