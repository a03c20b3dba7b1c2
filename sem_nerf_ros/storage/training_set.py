"""Images with instance masks, as one directory that is both a COCO and a YOLO dataset."""

from __future__ import annotations

import json
import math
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml
from scipy.spatial import cKDTree

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.slices import Slices
from sem_nerf_ros.storage.exports import FilePath
from sem_nerf_ros.storage.files import resolve_path, translate_os_errors

JPEG_OPTIONS = (cv2.IMWRITE_JPEG_QUALITY, 95)
VALIDATION_FRACTION = 0.2  # the last images, since adjacent frames are nearly equal
MIN_CONTOUR_AREA_PX = 8
OUTLINE_TOLERANCE_PX = 0.5


@dataclass(frozen=True)
class InstanceMask:
    object_id: str
    class_id: int
    mask: np.ndarray  # (h, w) bool
    confidence: float


@dataclass(frozen=True)
class AnnotatedImage:
    color: np.ndarray  # (h, w, 3) uint8 RGB
    stamp: float
    instances: list[InstanceMask]


def check_empty_directory(path: FilePath) -> Path:
    """A training set is never written over another, whose other files would be mixed in."""
    directory = resolve_path(path)
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{path} already exists; choose a new or an empty directory")
    return directory


def write_training_set_in_slices(
    path: FilePath, images: Iterable[AnnotatedImage], class_names: Mapping[int, str]
) -> Slices[tuple[int, int]]:
    """Return the numbers of images and of instance masks. The directory appears once complete."""
    directory = check_empty_directory(path)
    with translate_os_errors(f"write to {path}"):
        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", ".", directory.parent) as parent:
            partial_directory = Path(parent) / "set"
            counts = yield from _write_files(partial_directory, images, class_names)
            partial_directory.rename(directory)
    return counts


def _write_files(
    directory: Path, images: Iterable[AnnotatedImage], class_names: Mapping[int, str]
) -> Slices[tuple[int, int]]:
    directory.mkdir(mode=0o700)  # it holds camera images
    for name in ("images", "labels"):
        (directory / name).mkdir()
    class_indices = {class_id: index for index, class_id in enumerate(class_names)}
    image_records: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, image in enumerate(images, start=1):
        stem = f"{image_id:06}"
        _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(image.color, cv2.COLOR_RGB2BGR), JPEG_OPTIONS)
        (directory / "images" / f"{stem}.jpg").write_bytes(jpeg.tobytes())
        height, width, _ = image.color.shape
        size = {"width": width, "height": height}
        image_records.append(
            {"id": image_id, "file_name": f"{stem}.jpg", **size, "stamp": image.stamp}
        )
        lines = []
        for instance in image.instances:
            class_index = class_indices[instance.class_id]
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": class_index + 1}
            annotations.append(ids | _encode_coco_mask(instance))
            coordinates = (_trace_outline(instance.mask) + 0.5) / (width, height)
            numbers = " ".join(f"{value:.5f}" for value in coordinates.ravel().tolist())
            lines.append(f"{class_index} {numbers}\n")
        (directory / "labels" / f"{stem}.txt").write_text("".join(lines))
        yield
    if not image_records:
        raise InputError("no frame has both a colour image and a pose that fits the map")

    categories = [
        {"id": index + 1, "name": name, "supercategory": name.rpartition("/")[0]}
        for index, name in enumerate(class_names.values())
    ]
    coco = {
        "info": {"description": "Model-labelled from a semantic map"},
        "images": image_records,
        "annotations": annotations,
        "categories": categories,
    }
    (directory / "annotations.json").write_text(json.dumps(coco))
    _write_yolo_index(directory, [record["file_name"] for record in image_records], class_names)
    return len(image_records), len(annotations)


def _write_yolo_index(directory: Path, file_names: list[str], names: Mapping[int, str]) -> None:
    lines = [f"./images/{name}\n" for name in file_names]
    split = len(lines) - math.ceil(VALIDATION_FRACTION * len(lines))
    (directory / "train.txt").write_text("".join(lines[:split] or lines))
    (directory / "val.txt").write_text("".join(lines[split:]))
    index = {"train": "train.txt", "val": "val.txt", "names": dict(enumerate(names.values()))}
    (directory / "data.yaml").write_text(yaml.safe_dump(index, sort_keys=False))


def _encode_coco_mask(instance: InstanceMask) -> dict[str, Any]:
    """The mask is run-length encoded by columns, starting with a run of zeros."""
    mask = instance.mask
    left, _, width, _ = box = cv2.boundingRect(mask.view(np.uint8))
    pixels = mask[:, left : left + width].ravel("F")
    changes = np.flatnonzero(np.diff(pixels, prepend=False, append=False)) + left * len(mask)
    counts = np.diff(changes[changes < mask.size], prepend=0, append=mask.size).tolist()
    return {
        "segmentation": {"size": list(mask.shape), "counts": counts},
        "bbox": list(box),
        "area": int(np.count_nonzero(pixels)),
        "iscrowd": 0,
        "object_id": instance.object_id,
        "confidence": round(instance.confidence, 4),
    }


def _trace_outline(mask: np.ndarray) -> np.ndarray:
    """Return one (n, 2) polygon. Further parts and holes are spliced in by bridges without area."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    crop = mask[top : top + height, left : left + width].astype(np.uint8)
    contours, _ = cv2.findContours(crop, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE, offset=(left, top))
    largest, *others = sorted(contours, key=cv2.contourArea, reverse=True)
    rings = [largest, *(ring for ring in others if cv2.contourArea(ring) >= MIN_CONTOUR_AREA_PX)]
    polygon, *parts = (cv2.approxPolyDP(ring, OUTLINE_TOLERANCE_PX, True)[:, 0] for ring in rings)
    for part in parts:
        distances, nearest = cKDTree(polygon).query(part)
        start = distances.argmin()
        joint = nearest[start]
        polygon = np.r_[polygon[: joint + 1], part[start:], part[: start + 1], polygon[joint:]]
    return np.resize(polygon, (max(len(polygon), 3), 2))  # YOLO reads 2 points as a box
