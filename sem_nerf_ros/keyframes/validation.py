"""Validation of a frame's images, and operations on its label image."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from sem_nerf_ros.compute.kernel import HostFunction
from sem_nerf_ros.core.classes import MAX_IMAGE_ID
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.results import Images


def validate_images(
    camera: Camera, depth: ArrayLike | None, color: ArrayLike | None, labels: ArrayLike | None
) -> Images:
    """Return the images in the types that kernels take. All-zero `labels` count as absent."""
    if depth is None and color is None and labels is None:
        raise InputError("a frame needs at least one of depth, color and labels")
    return Images(
        depth=None if depth is None else _validate_depth(depth, camera),
        color=None if color is None else _validate_color(color, camera),
        labels=None if labels is None else _validate_labels(labels, camera),
    )


def _validate_depth(image: ArrayLike, camera: Camera) -> np.ndarray:
    depth = _validate_shape("depth", image, [camera.shape])
    if depth.dtype.kind != "f":
        raise InputError(
            f"depth must be in metres, as floats, not {depth.dtype}; divide millimetres by 1000"
        )
    return np.ascontiguousarray(depth, np.float32)


def _validate_color(image: ArrayLike, camera: Camera) -> np.ndarray:
    color = _validate_shape("color", image, [(*camera.shape, 3), (*camera.shape, 4)])
    if color.dtype != np.uint8:
        raise InputError(f"color must be uint8 RGB, not {color.dtype}")
    return color


def _validate_labels(image: ArrayLike, camera: Camera) -> np.ndarray | None:
    labels = _validate_shape("labels", image, [camera.shape])
    if labels.dtype.kind not in "iu":
        raise InputError(f"labels must be whole class ids, not {labels.dtype}")
    max_id = labels.max()
    for class_id in (labels.min(), max_id):
        if not 0 <= class_id <= MAX_IMAGE_ID:
            raise InputError(
                f"the label image holds the id {class_id}; ids run from 0 to {MAX_IMAGE_ID}"
            )
    return np.ascontiguousarray(labels, np.int32) if max_id else None


def _validate_shape(name: str, image: ArrayLike, shapes: list[tuple[int, ...]]) -> np.ndarray:
    try:
        array = np.asarray(image)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths") from None
    if array.shape not in shapes:
        raise InputError(f"{name} has the shape {array.shape}, but the camera needs {shapes[0]}")
    return array


def merge_labels(stored: np.ndarray, newer: np.ndarray) -> np.ndarray:
    """Return (h, w) class ids in which the labelled pixels of `newer` replace those of `stored`."""
    return np.where(newer > 0, newer, stored)


def count_labels(labels: np.ndarray | None) -> dict[int, int]:
    """Return the pixel count of each class id other than 0."""
    if labels is None:
        return {}
    counts = _compute_histogram(labels, int(labels.max()) + 1)
    return {int(class_id): int(counts[class_id]) for class_id in np.flatnonzero(counts) if class_id}


@HostFunction
def _compute_histogram(labels: np.ndarray, bin_count: int) -> np.ndarray:
    """Counts runs of equal values, which is faster than `np.bincount` for large regions."""
    counts = np.zeros(bin_count, np.int32)
    values = labels.ravel()
    run_start = 0
    for i in range(1, len(values) + 1):
        if i == len(values) or values[i] != values[run_start]:
            counts[values[run_start]] += i - run_start
            run_start = i
    return counts
