"""Simulated operators, which know the training frames' true labels, and the learners they train.

An operator is a generator that yields after each label, and ends when it has none left to give.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Protocol

import cv2
import numpy as np
from scipy.spatial import KDTree

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.evaluation.curves import OperatorKind
from sem_nerf_ros.evaluation.metrics import CLASS_ID_COUNT, ConfusionMatrix
from sem_nerf_ros.evaluation.scene import SceneFrames
from sem_nerf_ros.mapping.mapper import Mapper

MAX_FRAME_COUNT = 200
INSPECTED_PIXEL_COUNT = 200_000  # in which an operator looks for errors
SCORED_PIXEL_COUNT = 500_000
MIN_INTERIOR_FRACTION = 0.8  # of a region's largest distance from its outline, for a click
MIN_CLASS_JITTER = 0.5  # a random factor, so that an operator does not always pick the worst class


class Learner(Protocol):
    """Points are in metres in the world frame, and class ids are those of the data set."""

    def add_click(self, point: np.ndarray, class_id: int) -> None:
        """Label one (3,) `point`."""

    def predict_labels(self, points: np.ndarray) -> np.ndarray:
        """Return the (...) class ids of (..., 3) `points`, with 0 for no class."""


class MapLearner:
    """Adapts a mapper, which takes classes by name and assigns its own ids."""

    def __init__(self, mapper: Mapper) -> None:
        self.mapper = mapper
        self._true_ids = np.zeros(CLASS_ID_COUNT, np.uint16)  # by the mapper's class id
        image_ids = [entry.id for entry in mapper.classes]  # from a segmenter's label images
        mapper.name_classes({class_id: _format_class_name(class_id) for class_id in image_ids})
        self._true_ids[image_ids] = image_ids

    def add_click(self, point: np.ndarray, class_id: int) -> None:
        with suppress(InputError):  # a click where the map has no surface still counts
            label = self.mapper.add_label(point, _format_class_name(class_id))
            self._true_ids[label.class_id] = class_id

    def answer_request(self, request_id: str, class_id: int) -> None:
        """Answer a question, or skip it if `class_id` is 0."""
        name = _format_class_name(class_id) if class_id else None
        if label := self.mapper.answer(request_id, name):
            self._true_ids[label.class_id] = class_id

    def predict_labels(self, points: np.ndarray) -> np.ndarray:
        return self._true_ids[self.mapper.query(points).labels]


class NearestClickLearner:
    """The baseline: each point has the class of the click at the least Euclidean distance."""

    def __init__(self) -> None:
        self.points: list[np.ndarray] = []
        self.class_ids: list[int] = []

    def add_click(self, point: np.ndarray, class_id: int) -> None:
        self.points.append(point)
        self.class_ids.append(class_id)

    def predict_labels(self, points: np.ndarray) -> np.ndarray:
        _, nearest = KDTree(self.points).query(points)
        return np.array(self.class_ids, np.uint16)[nearest]


def compute_confusion(learner: Learner, frames: SceneFrames) -> ConfusionMatrix:
    """Score `learner` at the true surface points of `frames`."""
    is_scored = frames.surface_labels > 0
    predictions = learner.predict_labels(frames.points[is_scored])
    return ConfusionMatrix().add(frames.labels[is_scored], predictions)


def create_operator(
    kind: OperatorKind, learner: Learner, frames: SceneFrames, rng: np.random.Generator
) -> Iterator[None]:
    """Return an operator for a learner that has mapped `frames`."""
    if kind == "answer":
        assert isinstance(learner, MapLearner), "only a mapper asks questions"
        return answer_requests(learner, frames)
    inspected_frames = frames.subsample(INSPECTED_PIXEL_COUNT, MAX_FRAME_COUNT)
    if kind == "correct":
        return click_errors(learner, inspected_frames, rng)
    return click_random_pixels(learner, inspected_frames, rng)


def click_errors(learner: Learner, frames: SceneFrames, rng: np.random.Generator) -> Iterator[None]:
    """Click each class once, largest first, and then inside the errors of a poor class."""
    truth = frames.surface_labels
    is_scored = truth > 0
    is_clickable = is_scored.copy()

    def click_inside(region: np.ndarray) -> None:
        pixel = _choose_interior_pixel(region & is_clickable, rng)
        is_clickable[pixel] = False
        learner.add_click(frames.points[pixel], int(truth[pixel]))

    class_sizes = np.bincount(truth[is_scored])
    for class_id in np.argsort(-class_sizes)[: np.count_nonzero(class_sizes)]:
        click_inside(truth == class_id)
        yield
    while True:
        predictions = np.zeros_like(truth)
        predictions[is_scored] = learner.predict_labels(frames.points[is_scored])
        is_error = (predictions != truth) & is_clickable
        if not is_error.any():
            return
        # A wrong pixel lowers the IoU of both its true class and its predicted class.
        confusion = ConfusionMatrix().add(truth, predictions)
        inverse_unions = 1 / np.maximum(confusion.union_counts, 1)
        class_weights = np.where(confusion.true_counts > 0, inverse_unions, 0)
        pixel_losses = class_weights[truth[is_error]] + class_weights[predictions[is_error]]
        class_losses = np.bincount(truth[is_error], pixel_losses)
        jitter = rng.uniform(MIN_CLASS_JITTER, 1, len(class_losses))
        click_inside(is_error & (truth == np.argmax(class_losses * jitter)))
        yield


def click_random_pixels(
    learner: Learner, frames: SceneFrames, rng: np.random.Generator
) -> Iterator[None]:
    truth = frames.surface_labels.ravel()
    points = frames.points.reshape(-1, 3)
    for pixel in rng.permutation(np.flatnonzero(truth)):
        learner.add_click(points[pixel], int(truth[pixel]))
        yield


def answer_requests(learner: MapLearner, frames: SceneFrames) -> Iterator[None]:
    """Answer the mapper's best question with the true class at its pixel, or skip it on void."""
    camera = frames.camera
    while requests := learner.mapper.requests(1):
        request = requests[0]
        keyframe = learner.mapper.keyframes[request.keyframe]
        pixel = np.rint(camera.project(keyframe.camera.rays(np.array(request.pixel))))
        column, row = np.clip(pixel, 0, (camera.width - 1, camera.height - 1)).astype(int)
        frame_index = round(keyframe.stamp)
        learner.answer_request(request.id, int(frames.labels[frame_index, row, column]))
        yield


def _choose_interior_pixel(region: np.ndarray, rng: np.random.Generator) -> tuple[np.intp, ...]:
    """Return the index of a random pixel far from the outline of a (frames, h, w) mask."""
    # The frames are stacked into one image, with an empty border around each.
    padded = np.pad(region, ((0, 0), (1, 0), (1, 1))).view(np.uint8)
    stacked = np.pad(np.concatenate(padded), ((0, 1), (0, 0)))
    distances = cv2.distanceTransform(stacked, cv2.DIST_L2, cv2.DIST_MASK_3)
    distances = distances[:-1].reshape(padded.shape)[:, 1:, 1:-1]
    candidates = np.flatnonzero(distances >= MIN_INTERIOR_FRACTION * distances.max())
    return np.unravel_index(rng.choice(candidates), distances.shape)


def _format_class_name(class_id: int) -> str:
    return f"true {class_id}"
