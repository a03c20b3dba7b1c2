"""All operator input: labels, skipped questions, class edits and keep-out zones.

Each edit is a JSON record. It is validated on a copy of the classes, passed to `on_edit` to be
journalled, and only then applied. The keys of records are part of the map format.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from sem_nerf_ros.core.classes import MAX_IMAGE_ID, Classes
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.poses import invert_pose, transform_points
from sem_nerf_ros.core.results import Label
from sem_nerf_ros.keyframes.store import KeyframeStore
from sem_nerf_ros.keyframes.visibility import find_best_keyframes
from sem_nerf_ros.labels.class_priors import ClassPrior, ClassPriors
from sem_nerf_ros.labels.submissions import Submission
from sem_nerf_ros.labels.zones import Zone, bind_zone

Edit = dict[str, Any]
MAX_ID_LENGTH = 256
MAX_STROKE_POINTS = 4096
TOKEN_BYTES = 6
NO_KEYFRAME = -1


def validate_points(points: Any, column_count: int, noun: str) -> np.ndarray:
    """Return `points` as (n, column_count) float64. Error messages call them `noun`."""
    try:
        array = np.atleast_2d(np.array(points, np.float64))
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"a label's {noun} must be numbers") from None
    if array.ndim != 2 or array.shape[1] != column_count or not 0 < len(array) <= MAX_STROKE_POINTS:
        raise InputError(
            f"a label needs 1 to {MAX_STROKE_POINTS} {noun} of {column_count} numbers, "
            f"not the shape {np.shape(points)}"
        )
    if not np.isfinite(array).all():
        raise InputError(f"the label's {noun} hold NaN or infinity")
    return array


def validate_label_id(label_id: Any) -> str:
    """Return `label_id`, or a new id if it is None or empty."""
    if label_id is not None and validate_id(label_id):
        return label_id
    return secrets.token_hex(TOKEN_BYTES)


def validate_id(label_id: Any) -> str:
    if not isinstance(label_id, str) or len(label_id) > MAX_ID_LENGTH:
        raise InputError(f"a label's id must be text of at most {MAX_ID_LENGTH} characters")
    return label_id


class LabelStore:
    """The dictionaries are keyed by label id. Points are in metres, in the map frame."""

    def __init__(self, keyframe_store: KeyframeStore) -> None:
        self._keyframe_store = keyframe_store
        self.classes = Classes()
        self.priors = ClassPriors()
        self.labels: dict[str, Label] = {}
        self.removed: dict[str, Label] = {}  # so that a resent label is not added again
        self.skipped: dict[str, Label] = {}  # questions without an answer, with class 0
        self.orphaned: set[str] = set()  # labels whose surface is gone; they do not propagate
        self.submissions: dict[str, Submission] = {}  # absent for labels from format 1
        self.zones: tuple[Zone, ...] = ()
        self.annotations: dict[str, Any] = {}  # JSON values by key, such as the rooms' names
        self.edit_tokens: list[str] = []  # one random token for each applied edit
        self.revision = 0
        self.on_edit: Callable[[Edit], None] | None = None

    @property
    def is_taught(self) -> bool:
        """Whether there is a label, a description or an example that may classify surface."""
        return bool(self.labels or self.priors.by_class_id)

    def find_label(self, label_id: str) -> Label | None:
        """Return the label with `label_id`, even if it has been removed."""
        return self.labels.get(label_id) or self.removed.get(label_id)

    def encode_placement(self, points: np.ndarray) -> Edit:
        """Return a record's position, in a form that survives later pose corrections."""
        keyframe = self._keyframe_store.all_keyframes.get(self._find_anchor(points))
        anchor = None
        if keyframe:
            anchor = {"id": keyframe.id, "stamp": keyframe.stamp, "pose": keyframe.pose.tolist()}
        return {"points": points.tolist(), "keyframe": anchor}

    def commit(self, edit: Edit) -> None:
        """Validate, journal and apply a new edit."""
        edit = {
            **edit,
            "image_ids": self._collect_image_ids(edit),
            "serial": len(self.edit_tokens) + 1,
            "token": secrets.token_hex(TOKEN_BYTES),
        }
        classes = self._compute_edited_classes(edit)
        if self.on_edit:
            self.on_edit(edit)
        self._apply_edit(edit, classes)

    def replay(self, edit: Edit) -> None:
        """Apply an edit from the journal."""
        classes = self.classes
        # A class edit may refer to a class that only unsaved keyframes had registered.
        with suppress(InputError):
            classes = self._compute_edited_classes(edit)
        self._apply_edit(edit, classes)

    def register_class_ids(self, class_ids: list[int]) -> None:
        if not all(class_id in self.classes for class_id in class_ids):
            classes = self.classes.copy()
            classes.register_class_ids(class_ids)
            self._set_classes(classes)

    def apply_corrections(self, corrections: dict[int, np.ndarray]) -> None:
        """Move labels with their keyframes. `corrections` maps keyframe ids to T_new_old."""
        for labels in (self.labels, self.removed, self.skipped):
            for label_id, label in labels.items():
                if label.keyframe in corrections:
                    points = transform_points(corrections[label.keyframe], label.points)
                    labels[label_id] = replace(label, points=points)
                    self.revision += 1

    def set_orphaned(self, label_ids: set[str]) -> None:
        if label_ids != self.orphaned:
            self.revision += 1
        self.orphaned = label_ids

    def reassign_keyframe(self, keyframe_id: int) -> None:
        """Anchor a keyframe's labels to other keyframes. NO_KEYFRAME selects unanchored labels."""
        for labels in (self.labels, self.removed, self.skipped):
            for label_id, label in labels.items():
                if label.keyframe == keyframe_id:
                    anchor_id = self._find_anchor(label.points, excluded_id=keyframe_id)
                    labels[label_id] = replace(label, keyframe=anchor_id)

    def to_json(self) -> dict[str, Any]:
        return {
            "labels": _encode_labels(self.labels),
            "removed_labels": _encode_labels(self.removed),
            "skipped": _encode_labels(self.skipped),
            **self.classes.to_json(),
            "class_priors": self.priors.to_json(),
            "label_submissions": dict(self.submissions),
            "keepout_zones": [zone.to_json() for zone in self.zones],
            "annotations": dict(self.annotations),
            "edit_serial": len(self.edit_tokens),
            "edit_tokens": list(self.edit_tokens),
        }

    def restore(self, stored: dict[str, Any]) -> None:
        self.labels.update(_decode_labels(stored["labels"]))
        self.removed.update(_decode_labels(stored["removed_labels"]))
        self.skipped.update(_decode_labels(stored["skipped"]))
        self.classes = Classes.from_json(stored)
        self.priors.restore(stored.get("class_priors", []))
        self.submissions = dict(stored.get("label_submissions", {}))
        self.zones = tuple(map(Zone.from_json, stored.get("keepout_zones", ())))
        self.annotations = dict(stored.get("annotations", {}))
        self.edit_tokens = list(stored["edit_tokens"])
        self.revision += 1

    def _find_anchor(self, points: np.ndarray, excluded_id: int = NO_KEYFRAME) -> int:
        """Return the keyframe that sees `points` best, or else their surface's, or the nearest."""
        store = self._keyframe_store
        midpoint = points[len(points) // 2]
        keyframe_id = int(find_best_keyframes(store, midpoint[None], excluded_id)[0])
        if keyframe_id == NO_KEYFRAME:
            keyframe_id = store.find_surface_anchor(midpoint)
        if keyframe_id != NO_KEYFRAME:
            return keyframe_id
        distances = {
            keyframe.id: float(np.linalg.norm(keyframe.pose[:3, 3] - points[0]))
            for keyframe in store.keyframes.values()
            if keyframe.id != excluded_id
        }
        return min(distances, key=distances.__getitem__, default=NO_KEYFRAME)

    def _collect_image_ids(self, edit: Edit) -> list[int]:
        """Return the label image ids that `edit` refers to, which a replay must register first."""
        class_ids: list[int] = []
        names = [edit.get("name"), edit.get("to")]
        names += [entry["name"] for entry in edit.get("classes", ())]
        for name in names:
            if name in self.classes:
                class_ids += self.classes[str(name)].ids
        for zone in edit.get("zones", ()):
            class_ids += zone["class_ids"]
        return [class_id for class_id in class_ids if class_id <= MAX_IMAGE_ID]

    def _compute_edited_classes(self, edit: Edit) -> Classes:
        """Return an edited copy of the classes, or `self.classes` if `edit` cannot change them."""
        kind = edit["kind"]
        if kind in ("remove", "skip", "unskip"):
            return self.classes
        if kind == "label" and edit["name"] in self.classes:
            return self.classes
        classes = self.classes.copy()
        classes.register_class_ids(edit["image_ids"])
        if kind in ("label", "class"):
            classes.add(edit["name"])
        if edit.get("color") is not None:
            classes.set_color(edit["name"], edit["color"])
        for entry in edit.get("classes", ()):  # parents come first
            if entry["name"] not in classes:
                classes.add(entry["name"])
                classes.set_color(entry["name"], entry["color"])
        if kind == "rename":
            classes.rename(edit["name"], edit["to"])
            classes.protect_names(edit["to"])
        for class_id, name in edit.get("names", ()):
            # Records of format 1 lack the flag, and later records rely on the names that they set.
            if edit.get("keep_operator_names"):
                classes.suggest_name(class_id, name)
            else:
                classes.set_source_name(class_id, name)
        return classes

    def _set_classes(self, classes: Classes) -> None:
        if classes is not self.classes:
            self.zones = tuple(bind_zone(zone, classes) for zone in self.zones)
        self.classes = classes
        self.revision += 1

    def _apply_edit(self, edit: Edit, classes: Classes) -> None:
        kind = edit["kind"]
        if kind in ("zones", "classes"):
            self.zones = tuple(map(Zone.from_json, edit["zones"]))
        if kind == "annotation":
            self.annotations[edit["key"]] = edit["value"]
        if "submission" in edit:
            self.submissions[edit["id"]] = edit["submission"]
        self._set_classes(classes)
        self.edit_tokens.append(edit["token"])
        self._apply_priors(edit)
        if kind == "label":
            self.removed.pop(edit["id"], None)
            self.labels[edit["id"]] = self._create_label(edit, classes[edit["name"]].id)
        elif kind == "skip":
            self.skipped[edit["id"]] = self._create_label(edit, 0)
        elif kind == "unskip":
            self.skipped.pop(edit["id"], None)
        elif kind == "remove" and edit["id"] in self.labels:
            self.removed[edit["id"]] = self.labels.pop(edit["id"])

    def _apply_priors(self, edit: Edit) -> None:
        if "description" in edit and edit["name"] in self.classes:
            self.priors.set_description(self.classes[edit["name"]], edit["description"])
        for entry in edit.get("classes", ()):
            if entry["name"] in self.classes:
                self.priors.set_prior(self.classes[entry["name"]], ClassPrior.from_json(entry))
        if edit["kind"] == "classes":
            self.zones = tuple(bind_zone(zone, self.classes) for zone in self.zones)

    def _create_label(self, edit: Edit, class_id: int) -> Label:
        """Decode a placement, and apply any correction of its keyframe since it was encoded."""
        points = np.array(edit["points"])
        anchor = edit["keyframe"]
        keyframe = self._keyframe_store.all_keyframes.get(anchor["id"]) if anchor else None
        if not keyframe or keyframe.stamp != anchor["stamp"]:
            return Label(edit["id"], class_id, points, self._find_anchor(points))
        if not np.array_equal(keyframe.pose, anchor["pose"]):
            T_new_old = keyframe.pose @ invert_pose(np.array(anchor["pose"]))
            points = transform_points(T_new_old, points)
        return Label(edit["id"], class_id, points, keyframe.id)


def _encode_labels(labels: dict[str, Label]) -> list[dict[str, Any]]:
    return [
        {
            "id": label.id,
            "class_id": label.class_id,
            "points": label.points.tolist(),
            "keyframe": label.keyframe,
        }
        for label in labels.values()
    ]


def _decode_labels(entries: list[dict[str, Any]]) -> dict[str, Label]:
    labels = [
        Label(entry["id"], entry["class_id"], np.array(entry["points"]), entry["keyframe"])
        for entry in entries
    ]
    return {label.id: label for label in labels}
