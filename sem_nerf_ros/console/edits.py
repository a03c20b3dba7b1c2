"""Validation and application of an operator's JSON edits. `docs/console.md` lists them."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from sem_nerf_ros.console import anchors, class_edits
from sem_nerf_ros.console.anchors import AnchoredPose, PoseLookup
from sem_nerf_ros.console.edit_model import ClassReferenceEdit, Edit
from sem_nerf_ros.core.errors import InputError, NoSurfaceError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.core.validation import validate_number
from sem_nerf_ros.labels.label_store import validate_points

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper

FINGERPRINT_KEYS = ("points", "camera", "pose", "pixels")
# An image's depth is quantised, and training moves the surface a little.
DEPTH_TOLERANCE_M = 0.1
RELATIVE_DEPTH_TOLERANCE = 0.05
SEARCH_RADIUS_PX = 4


class AnswerConflictError(InputError):
    """The question has a stored answer with another class."""


class AddLabel(ClassReferenceEdit):
    id: str

    def apply(self, mapper: Mapper, lookup: PoseLookup | None) -> str:
        name = self.get_class_name(mapper)
        geometry = self.model_extra or {}
        # A repeat is recognised by its geometry as sent, which a loop closure does not change.
        fingerprint = json.dumps([geometry.get(key) for key in FINGERPRINT_KEYS], sort_keys=True)
        if self.id and mapper.is_repeated_label(self.id, name, fingerprint):
            return self.id
        finish_rebuild(mapper)
        if "points" in geometry:
            points = _decode_corrected_points(mapper, geometry)
            return mapper.add_label(points, name, self.id, fingerprint=fingerprint).id
        camera, pose = _decode_corrected_view(mapper, geometry, lookup)
        pixels = validate_points(geometry["pixels"], 2, "pixels")
        if "depth" in geometry:
            middle_pixel = pixels[len(pixels) // 2]
            point = _find_seen_surface(mapper, camera, pose, middle_pixel, geometry["depth"])
            if len(pixels) == 1:  # its own ray may pass through a hole too small for images to show
                return mapper.add_label(point, name, self.id, fingerprint=fingerprint).id
        label = mapper.add_pixel_label(camera, pose, pixels, name, self.id, fingerprint=fingerprint)
        return label.id


class AnswerQuestion(ClassReferenceEdit):
    """Without a class, the answer is "can't tell"."""

    request: str

    def apply(self, mapper: Mapper, lookup: PoseLookup | None) -> str | None:
        if not self.has_class:
            mapper.answer(self.request, None)
            return None
        name = self.get_class_name(mapper)
        if stored_answer := mapper.labels.get(self.request):
            stored_class = mapper.classes[stored_answer.class_id]
            if name in mapper.classes and mapper.classes[name] == stored_class:
                return None  # no id, so that this sender cannot undo another operator's answer
            raise AnswerConflictError(f"another operator has answered {stored_class.name!r}")
        with suppress(InputError):
            if label := mapper.answer(self.request, name):
                return label.id
        # A crash lost the question, or its first answer was removed, so store a plain label.
        return AddLabel.model_validate(self.model_dump(exclude_unset=True)).apply(mapper, None)


class UnskipQuestion(Edit):
    request: str

    def apply(self, mapper: Mapper, lookup: PoseLookup | None) -> None:
        mapper.unskip_request(self.request)


class RemoveLabel(Edit):
    label: str

    def apply(self, mapper: Mapper, lookup: PoseLookup | None) -> None:
        if self.label in mapper.labels:  # removal is idempotent
            mapper.remove_label(self.label)


class ReviseLabel(ClassReferenceEdit):
    label: str

    def apply(self, mapper: Mapper, lookup: PoseLookup | None) -> None:
        mapper.revise_label(self.label, self.get_class_name(mapper) if self.has_class else None)


class RenameRoom(Edit):
    room: str
    name: str

    def apply(self, mapper: Mapper, lookup: PoseLookup | None) -> None:
        finish_rebuild(mapper)
        mapper.rename_room(self.room, self.name)


EDIT_TYPES: dict[str, type[Edit]] = {
    "label": AddLabel,
    "answer": AnswerQuestion,
    "unskip": UnskipQuestion,
    "remove_label": RemoveLabel,
    "revise_label": ReviseLabel,
    "add_class": class_edits.AddClass,
    "update_class": class_edits.UpdateClass,
    "rename_class": class_edits.RenameClass,
    "recolor_class": class_edits.RecolorClass,
    "merge_classes": class_edits.MergeClasses,
    "rename_room": RenameRoom,
}


def apply_edit(mapper: Mapper, edit: Any, lookup: PoseLookup | None = None) -> str | None:
    """Apply a decoded JSON edit or raise InputError. Return the new label's id, if any."""
    operation = edit.get("op") if isinstance(edit, dict) else None
    if not isinstance(operation, str) or operation not in EDIT_TYPES:
        operations = ", ".join(EDIT_TYPES)
        raise InputError(f'an edit must be a JSON object whose "op" is one of {operations}')
    if edit.get("map", mapper.map_id) != mapper.map_id:
        raise InputError("the edit was made on another map than the one that is open now")
    try:
        return EDIT_TYPES[operation].model_validate(edit).apply(mapper, lookup)
    except InputError:
        raise
    except ValidationError as error:
        raise InputError(_describe_validation_error(operation, error)) from error
    except KeyError as error:
        raise InputError(f"{operation} needs {error}") from error
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{operation} is malformed: {error}") from error


def finish_rebuild(mapper: Mapper) -> None:
    """Complete a pending rebuild, so that rays from corrected poses hit the corrected surface."""
    if mapper.is_rebuilding:
        mapper.train(seconds=0)


def decode_view(body: dict[str, Any]) -> tuple[Camera, AnchoredPose]:
    """Return the camera and pose of an image as the operator saw it."""
    try:
        return Camera(**body["camera"]), AnchoredPose.from_json(body)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f'a view needs a valid "camera" and "pose": {error}') from error


def _describe_validation_error(operation: str, error: ValidationError) -> str:
    details = error.errors()[0]
    field_name = ".".join(map(str, details["loc"]))
    if details["type"] == "missing":
        return f"{operation} needs {field_name!r}"
    return f'{operation} has an invalid "{field_name}": {details["msg"]}'


def _find_seen_surface(
    mapper: Mapper, camera: Camera, pose: np.ndarray, pixel: np.ndarray, seen_depth_m: Any
) -> np.ndarray:
    """Return the (3,) world point nearest to `pixel` that is not behind `seen_depth_m`."""
    seen_depth_m = validate_number("depth", seen_depth_m)
    size = 2 * SEARCH_RADIUS_PX + 1
    cx, cy = (camera.cx, camera.cy) - (pixel - SEARCH_RADIUS_PX)
    patch_camera = Camera(size, size, camera.fx, camera.fy, cx, cy)
    depths_m = mapper.render(patch_camera, pose).depth
    max_depth_m = seen_depth_m * (1 + RELATIVE_DEPTH_TOLERANCE) + DEPTH_TOLERANCE_M
    candidates = np.argwhere((depths_m > 0) & (depths_m <= max_depth_m))
    if not len(candidates):
        raise NoSurfaceError(
            f"the map has no surface at the pixel {pixel.tolist()} within {max_depth_m:.2f} m"
        )
    row, column = candidates[np.linalg.norm(candidates - SEARCH_RADIUS_PX, axis=1).argmin()]
    return transform_points(pose, patch_camera.unproject(depths_m)[row, column])


def _decode_corrected_points(mapper: Mapper, geometry: dict[str, Any]) -> np.ndarray:
    """Return the edit's (n, 3) points in the present map, which a loop closure may have moved."""
    points = validate_points(geometry["points"], 3, "points")
    point_anchors = anchors.decode_anchors(geometry.get("anchors", []))
    return anchors.correct_points(mapper, points, point_anchors)


def _decode_corrected_view(
    mapper: Mapper, geometry: dict[str, Any], lookup: PoseLookup | None
) -> tuple[Camera, np.ndarray]:
    """Return the edit's camera and its (4, 4) pose in the present map."""
    camera, view = decode_view(geometry)
    if view.capture and mapper.pose_conflict:
        raise NoSurfaceError(mapper.pose_conflict)  # it may succeed once the robot is localised
    keyframe = mapper.keyframes.get(geometry.get("keyframe", -1))
    if keyframe and keyframe.stamp == geometry.get("stamp"):
        return camera, keyframe.pose
    return camera, anchors.correct_view(mapper, view, lookup).pose
