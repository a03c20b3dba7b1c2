"""From clicks, strokes and answers to edits of the `LabelStore`. `Mapper` documents the calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from sem_nerf_ros.backbones.backbone import Renderer
from sem_nerf_ros.core.classes import validate_class_name
from sem_nerf_ros.core.errors import InputError, NoSurfaceError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.core.results import Label
from sem_nerf_ros.core.validation import validate_type
from sem_nerf_ros.field.blocks import MAX_COORDINATE_UNITS
from sem_nerf_ros.labels.label_store import validate_id, validate_label_id, validate_points
from sem_nerf_ros.labels.propagation import MAX_CLICK_DISTANCE_M
from sem_nerf_ros.labels.requests import RequestQueue
from sem_nerf_ros.labels.submissions import (
    Submission,
    compute_digest,
    matches_pixels,
    matches_points,
)
from sem_nerf_ros.mapping.map_state import MapState

# The grid interpolates a view within tiles of this size, from the rays of the adjacent tiles.
VIEW_TILE_PX = 8
MAX_SUBPIXEL_DEPTH_CHANGE = 0.03  # as a fraction; a greater one means another surface


class LabelEditor:
    def __init__(self, state: MapState, renderer: Renderer, request_queue: RequestQueue) -> None:
        self._state = state
        self._grid_frame = state.grid_frame
        self._label_store = state.label_store
        self._renderer = renderer
        self._request_queue = request_queue

    def add_point_label(
        self, points: ArrayLike, name: str, label_id: str | None, fingerprint: str | None
    ) -> Label:
        points = validate_points(points, 3, "points")
        name = validate_class_name(name)
        label_id = validate_label_id(label_id)
        digest = compute_digest(fingerprint, points)
        submission = Submission(name=name, digest=digest, point_count=len(points))
        if self._label_store.find_label(label_id):
            return self._validate_repeat(
                label_id, submission, lambda stored_points: matches_points(stored_points, points)
            )
        return self._commit_label(self._select_surface_points(points), name, label_id, submission)

    def add_pixel_label(
        self,
        camera: Camera,
        pose: ArrayLike,
        pixels: ArrayLike,
        name: str,
        label_id: str | None,
        fingerprint: str | None,
    ) -> Label:
        validate_type("camera", camera, Camera)
        pixels = validate_points(pixels, 2, "pixels")
        pose = self._state.validate_pose(pose)
        name = validate_class_name(name)
        label_id = validate_label_id(label_id)
        digest = compute_digest(fingerprint, camera.matrix, pose, pixels)
        submission = Submission(name=name, digest=digest, point_count=len(pixels))
        if self._label_store.find_label(label_id):
            matches_geometry = partial(matches_pixels, camera=camera, pose=pose, pixels=pixels)
            return self._validate_repeat(label_id, submission, matches_geometry)
        points = self._cast_rays(camera, pose, pixels)
        return self._commit_label(self._select_surface_points(points), name, label_id, submission)

    def is_repeated_label(self, label_id: str, name: str, fingerprint: str) -> bool:
        digest = compute_digest(fingerprint)
        submission = self._label_store.submissions.get(validate_id(label_id))
        if label_id not in self._label_store.labels or submission is None:
            return False
        if submission["digest"] != digest:
            return False
        return self._has_class_name(label_id, validate_class_name(name))

    def remove_label(self, label_id: str) -> None:
        if not self._label_store.find_label(validate_id(label_id)):
            raise InputError(f"there is no label {label_id!r}")
        if label_id in self._label_store.labels:
            self._label_store.commit({"kind": "remove", "id": label_id})

    def revise_label(self, label_id: str, name: str | None) -> Label:
        store = self._label_store
        label = store.find_label(validate_id(label_id))
        if label is None:
            raise InputError(f"there is no label {label_id!r}")
        current_name = store.classes[label.class_id].name
        name = current_name if name is None else validate_class_name(name)
        if label_id in store.labels and name == current_name:
            return label
        return self._commit_label(label.points, name, label_id)

    def unskip_request(self, request_id: str) -> None:
        if validate_id(request_id) in self._label_store.skipped:
            self._label_store.commit({"kind": "unskip", "id": request_id})

    def answer_request(self, request_id: str, name: str | None) -> Label | None:
        store = self._label_store
        if label := store.labels.get(validate_id(request_id)):
            return label
        if request_id in store.removed:
            if name is None:
                return None
            raise InputError(
                f"the answer to the request {request_id!r} was removed; add a label instead"
            )
        request = self._request_queue.find_request(request_id) or store.skipped.get(request_id)
        if request is None:
            raise InputError(f"there is no request {request_id!r}")
        points = request.point[None]
        if name is not None:
            return self._commit_label(points, validate_class_name(name), request_id)
        if request_id not in store.skipped:
            store.commit({"kind": "skip", "id": request_id, **store.encode_placement(points)})
        return None

    def _cast_rays(self, camera: Camera, pose: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """Return the (m, 3) world points where the rays of (n, 2) `pixels` hit the surface."""
        is_inside = camera.contains(pixels)
        if not is_inside.any():
            image_size = f"{camera.width}x{camera.height}"
            raise InputError(f"the pixel {pixels[0].tolist()} is outside the {image_size} image")
        pixels = pixels[is_inside]
        depths = self._render_view_depths(camera, pose, pixels)
        for index in np.flatnonzero((depths == 0) | (pixels % 1).any(axis=1)):
            depth = self._render_depth(camera, pose, pixels[index], (1, 1)).item()
            is_consistent = abs(depth - depths[index]) < MAX_SUBPIXEL_DEPTH_CHANGE * depths[index]
            if is_consistent or not depths[index]:
                depths[index] = depth
        if not depths.any():
            raise NoSurfaceError(f"the map has no surface at the pixel {pixels[0].tolist()}")
        return transform_points(pose, camera.rays(pixels) * depths[:, None])[depths > 0]

    def _render_view_depths(
        self, camera: Camera, pose: np.ndarray, pixels: np.ndarray
    ) -> np.ndarray:
        """Return the depths that the whole view shows, or 0 if it is traced pixel by pixel.

        A single ray can pass through a hole that the view's interpolation closes.
        """
        depths = np.zeros(len(pixels))
        if self._state.config.backbone != "grid":
            return depths
        image_size = np.array([camera.width, camera.height])
        nearest_pixels = np.clip(np.rint(pixels).astype(int), 0, image_size - 1)
        tiles = nearest_pixels // VIEW_TILE_PX
        for tile in np.unique(tiles, axis=0):
            start = np.maximum(tile - 1, 0) * VIEW_TILE_PX
            end = np.minimum((tile + 2) * VIEW_TILE_PX + 1, image_size)
            is_in_tile = (tiles == tile).all(axis=1)
            columns, rows = (nearest_pixels[is_in_tile] - start).T
            depths[is_in_tile] = self._render_depth(camera, pose, start, end - start)[rows, columns]
        return depths

    def _render_depth(
        self, camera: Camera, pose: np.ndarray, start: np.ndarray, size: Iterable[int]
    ) -> np.ndarray:
        """Render the window of `size` (width, height) whose first pixel is `start` (u, v)."""
        width, height = map(int, size)
        center = camera.cx - start[0], camera.cy - start[1]
        window = Camera(width, height, camera.fx, camera.fy, *center)
        return self._renderer.render(window, pose).depth

    def _select_surface_points(self, points: np.ndarray) -> np.ndarray:
        distances = np.abs(self._grid_frame.to_grid_units(points)).max(axis=1)
        is_valid = distances < MAX_COORDINATE_UNITS
        is_valid[is_valid] = self._renderer.is_near_surface(points[is_valid])
        if not is_valid.any():
            position = ", ".join(f"{value:.2f}" for value in points[0])
            raise NoSurfaceError(
                f"there is no measured surface within {MAX_CLICK_DISTANCE_M} m "
                f"of the click at ({position})"
            )
        return points[is_valid]

    def _get_class_name(self, label_id: str) -> str:
        store = self._label_store
        return store.classes[store.labels[label_id].class_id].name

    def _has_class_name(self, label_id: str, name: str) -> bool:
        """Return whether `name` is the label's class name, now or as it was sent."""
        submission = self._label_store.submissions.get(label_id)
        if submission and submission["name"].casefold() == name.casefold():
            return True
        return name.casefold() == self._get_class_name(label_id).casefold()

    def _validate_repeat(
        self, label_id: str, submission: Submission, matches_geometry: Callable[[np.ndarray], bool]
    ) -> Label:
        """Return the stored label if `submission` repeats it, as first sent or as moved since."""
        label = self._label_store.labels.get(label_id)
        if label is None:
            raise InputError(f"the label {label_id!r} was removed, and its id cannot be used again")
        if not self._has_class_name(label_id, submission["name"]):
            raise InputError(
                f"the id {label_id!r} belongs to a label of the class "
                f"{self._get_class_name(label_id)!r}, not {submission['name']!r}"
            )
        original = self._label_store.submissions.get(label_id)
        if original and original["digest"] == submission["digest"]:
            return label
        has_same_count = not original or original["point_count"] == submission["point_count"]
        if not (has_same_count and matches_geometry(label.points)):
            raise InputError(f"the id {label_id!r} belongs to a label at another position")
        return label

    def _commit_label(
        self, points: np.ndarray, name: str, label_id: str, submission: Submission | None = None
    ) -> Label:
        store = self._label_store
        edit = {"kind": "label", "id": label_id, "name": name, **store.encode_placement(points)}
        if submission:
            edit["submission"] = submission
        store.commit(edit)
        return store.labels[label_id]
