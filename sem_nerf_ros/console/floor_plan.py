"""The floor plan: obstacles, zones, rooms and objects, computed on a thread of its own."""

from __future__ import annotations

import time
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import numpy as np

from sem_nerf_ros.console.protocol import Reply, Request
from sem_nerf_ros.console.surface_job import SurfaceJob
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points
from sem_nerf_ros.core.slices import Slices
from sem_nerf_ros.navigation.grid import FREE, OCCUPIED, Mask
from sem_nerf_ros.navigation.results import MapObject
from sem_nerf_ros.navigation.scene import Scene
from sem_nerf_ros.navigation.settings import KeepoutSettings, OccupancySettings

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper

# The least age at which a plan is replaced. Collecting a scene takes the mapper's thread.
MIN_AGE_AFTER_EDIT_S = 2.0
MIN_AGE_AFTER_MAPPING_S = 10.0
MAX_GOAL_COUNT = 16  # texts whose goals one plan keeps
PADDING_CELL_COUNT = 6
BOX_CORNERS = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) / 2


class CellKind(IntEnum):
    UNKNOWN = 0
    FREE = 1
    OBSTACLE = 2
    SPEED_LIMIT = 3
    KEEP_OUT = 4


@dataclass(frozen=True)
class PlanProjection:
    T_level_map: np.ndarray  # (4, 4)
    top_left: np.ndarray  # (2,) the image's outer corner in the level frame, in metres
    resolution_m: float

    def project_points(self, points: np.ndarray) -> list[Any]:
        """Return the (n, 2) pixels of (n, 3) map points. Pixel centres are integers; y is up."""
        offsets_m = transform_points(self.T_level_map, points)[:, :2] - self.top_left
        return (offsets_m * (1, -1) / self.resolution_m - 0.5).round(2).tolist()


@dataclass(frozen=True)
class FloorPlan:
    reply: Reply
    projection: PlanProjection
    creation_time: float  # time.monotonic(); also identifies this plan to the page
    scene: Scene
    goals_by_text: dict[str, Future[dict[str, Any]]] = field(default_factory=dict)  # oldest first


class FloorPlanCache:
    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "floor_plan")
        self._scene_job = SurfaceJob(self._collect_scene)
        self._completed: Future[FloorPlan] | None = None
        self._pending: Future[FloorPlan] | None = None
        self._mapper_key: tuple[str, int] | None = None
        self._revisions = (0, 0)  # of the labels and of the map, when the last scene was collected
        self._collection_time = 0.0

    def discard_abandoned_job(self) -> None:
        self._scene_job.discard_if_abandoned()

    def prepare_plan(self, mapper: Mapper) -> bool:
        """Start computing a new plan if one is due. Return whether there is any to reply with."""
        if self._mapper_key != (mapper_key := (mapper.map_id, id(mapper))):
            self._mapper_key = mapper_key
            self._completed = self._pending = None
        if self._pending and self._pending.done():
            self._completed, self._pending = self._pending, None
        if not self._pending and not mapper.is_rebuilding and self._is_stale(mapper):
            scene = self._scene_job.advance_job(mapper)
            if scene is None:
                return False  # so that the dispatcher calls again at once
            self._pending = self._executor.submit(compute_floor_plan, scene)
        return self._completed is not None

    def create_reply(self, request: Request, camera_pose: np.ndarray | None) -> Reply:
        """Call it only after `prepare_plan` has returned True."""
        assert self._completed
        plan = self._completed.result()
        goal = self._request_goal(plan, request.body.get("goal"), camera_pose)
        header: dict[str, Any] = {"plan": plan.creation_time, "robot": None, "goal": goal}
        if camera_pose is not None:
            axis_points = transform_points(camera_pose, np.array([[0.0, 0, 0], [0, 0, 1]]))
            header["robot"] = plan.projection.project_points(axis_points)
        is_known = request.body.get("plan") == plan.creation_time
        return Reply(header) if is_known else plan.reply.extend_header(header)

    def _request_goal(
        self, plan: FloorPlan, text: object, camera_pose: np.ndarray | None
    ) -> dict[str, Any] | None:
        """Return the encoded goal of `text` if it is known. Otherwise start computing it."""
        if not (text and isinstance(text, str)):
            return None
        goals = plan.goals_by_text
        if text not in goals:
            if len(goals) >= MAX_GOAL_COUNT:
                goals.pop(next(iter(goals))).cancel()
            start = None if camera_pose is None else camera_pose[:3, 3]
            goals[text] = self._executor.submit(_encode_goal, plan, text, start)
        return goals[text].result() if goals[text].done() else None

    def _collect_scene(self, mapper: Mapper) -> Slices[Scene]:
        revisions = mapper.label_revision, mapper.revision
        scene = yield from mapper.collect_scene_in_slices()
        self._revisions, self._collection_time = revisions, time.monotonic()
        return scene

    def _is_stale(self, mapper: Mapper) -> bool:
        if self._completed is None:
            return True
        age_s = time.monotonic() - self._collection_time
        label_revision, revision = self._revisions
        if mapper.label_revision != label_revision:
            return age_s > MIN_AGE_AFTER_EDIT_S
        return mapper.revision != revision and age_s > MIN_AGE_AFTER_MAPPING_S


def compute_floor_plan(scene: Scene) -> FloorPlan:
    occupancy = scene.compute_occupancy_grid(OccupancySettings())
    camera_positions = np.array([view.pose[:2, 3] for view in scene.geometry.views])
    image, projection = _crop_cells(_classify_cells(scene, occupancy), occupancy, camera_positions)
    graph = scene.compute_scene_graph()
    rooms = [
        {
            "id": room.id,
            "name": room.name,
            "suggestedName": room.suggested_name,
            "area": room.area,
            "outline": projection.project_points(room.outline),
            "center": projection.project_points(room.center[None])[0],
        }
        for room in graph.rooms
    ]
    header = {
        "width": image.shape[1],
        "height": image.shape[0],
        "resolution": occupancy.resolution,
        "rooms": rooms,
        "doorways": [projection.project_points(doorway.ends) for doorway in graph.doorways],
        "objects": [_encode_object(map_object, projection) for map_object in graph.objects],
    }
    reply = Reply(header, {"cells": zlib.compress(image.tobytes())})
    return FloorPlan(reply, projection, time.monotonic(), scene)


def _encode_goal(plan: FloorPlan, text: str, start: np.ndarray | None) -> dict[str, Any]:
    try:
        goal = plan.scene.find_goal(text, start)
    except InputError as error:
        return {"text": text, "error": str(error)}
    axis_points = transform_points(goal.pose, np.array([[0.0, 0, 0], [1, 0, 0]]))
    return {"text": text, "name": goal.name, "pose": plan.projection.project_points(axis_points)}


def _classify_cells(scene: Scene, occupancy: Mask) -> np.ndarray:
    """Return the (h, w) uint8 CellKind of each cell of `occupancy`. Zones have no margin."""
    settings = KeepoutSettings(keepout_resolution=occupancy.resolution, keepout_margin=0.0)
    kinds = np.full(occupancy.cells.shape, CellKind.UNKNOWN, np.uint8)
    kinds[occupancy.cells == FREE] = CellKind.FREE
    kinds[occupancy.cells == OCCUPIED] = CellKind.OBSTACLE
    kinds[scene.compute_speed_mask(settings).cells > 0] = CellKind.SPEED_LIMIT
    kinds[scene.compute_keepout_mask(settings).cells == OCCUPIED] = CellKind.KEEP_OUT
    return kinds


def _crop_cells(
    kinds: np.ndarray, occupancy: Mask, camera_positions: np.ndarray
) -> tuple[np.ndarray, PlanProjection]:
    """Return an image that covers the known cells and the (k, 2) cameras, with y up."""
    known_cells = np.argwhere(kinds.T)  # (n, 2) columns and rows
    if not len(known_cells):
        raise InputError("the floor plan needs measured floor, and none is mapped yet")
    camera_cells = (camera_positions.reshape(-1, 2) - occupancy.origin) // occupancy.resolution
    cells = np.vstack([known_cells, camera_cells.astype(int)])
    low = cells.min(axis=0) - PADDING_CELL_COUNT
    high = cells.max(axis=0) + 1 + PADDING_CELL_COUNT
    image = np.zeros((high - low)[::-1], np.uint8)
    columns, rows = known_cells.T
    image[high[1] - 1 - rows, columns - low[0]] = kinds[rows, columns]
    top_left = occupancy.origin + np.array([low[0], high[1]]) * occupancy.resolution
    return image, PlanProjection(invert_pose(occupancy.T_map_level), top_left, occupancy.resolution)


def _encode_object(map_object: MapObject, projection: PlanProjection) -> dict[str, Any]:
    corners = transform_points(map_object.pose, BOX_CORNERS * map_object.size)
    return {"classId": map_object.class_id, "outline": projection.project_points(corners)}
