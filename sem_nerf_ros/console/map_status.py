"""The reply to a `state` request: classes, labels, and the status of the map and of its file."""

from __future__ import annotations

import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from sem_nerf_ros.console.protocol import Reply
from sem_nerf_ros.core.results import Label
from sem_nerf_ros.storage.exports import encode_class

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper
    from sem_nerf_ros.mapping.persistence import MapStore

MAX_REMOVED_LABEL_COUNT = 200  # the most recently removed ones are listed


def encode_state(map_store: MapStore, with_labels: bool, live_source: str | None) -> Reply:
    """`live_source` is the camera of the newest placed frame, if there is one."""
    mapper = map_store.mapper
    status = mapper.status()
    header: dict[str, Any] = {
        "classes": _encode_classes(mapper),
        "keyframes": list(mapper.keyframes),
        "labelledShare": float(status.labelled_share),
        "minConfidence": mapper.config.min_confidence,
        "features": asdict(mapper.get_feature_status()),
        "isReadOnly": mapper.read_only,
        "localization": _get_localization_state(mapper, live_source),
        "warnings": status.warnings,
        "store": asdict(map_store.get_status()),
        "time": time.time(),
    }
    if with_labels:
        orphaned_ids = set(mapper.orphaned_labels)
        removed_labels = list(mapper.removed_labels.values())[-MAX_REMOVED_LABEL_COUNT:]
        header["labels"] = {label.id: label.class_id for label in mapper.labels.values()}
        header["labelDetails"] = [
            {**_encode_label(label), "isOrphaned": label.id in orphaned_ids}
            for label in mapper.labels.values()
        ]
        header["removedLabels"] = list(map(_encode_label, removed_labels))
    return Reply(header)


def _get_localization_state(mapper: Mapper, source: str | None) -> str | None:
    if mapper.pose_conflict:
        return "searching"
    return None if source is None else mapper.get_localization(source).state


def _encode_classes(mapper: Mapper) -> list[dict[str, Any]]:
    keepout_names = set(mapper.keepout_classes)
    speed_limits = mapper.speed_limits
    return [
        {
            **encode_class(semantic_class),
            "description": mapper.get_class_description(semantic_class.name),
            "keepout": semantic_class.name in keepout_names,
            "speedLimit": speed_limits.get(semantic_class.name),
        }
        for semantic_class in mapper.classes
    ]


def _encode_label(label: Label) -> dict[str, Any]:
    return {
        "id": label.id,
        "classId": label.class_id,
        "keyframe": label.keyframe,
        "isStroke": len(label.points) > 1,
    }
