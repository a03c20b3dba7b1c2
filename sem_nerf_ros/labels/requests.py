"""Questions for the operator.

A request keeps its id until it is answered, made redundant by other labels, or outranked.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, Protocol

import numpy as np

from sem_nerf_ros.core.config import Config
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.core.results import Request, View
from sem_nerf_ros.keyframes.store import KeyframeStore
from sem_nerf_ros.keyframes.visibility import find_best_pixel
from sem_nerf_ros.labels.label_store import LabelStore
from sem_nerf_ros.labels.recognizer import ClassRecognizer
from sem_nerf_ros.labels.uncertainty import (
    compute_uncertainty,
    rank_uncertain_points,
    sample_visible_points,
)
from sem_nerf_ros.recognition.search import suggest_names

MIN_SCORE_FRACTION = 0.5  # of its initial score; at or below it, a request is withdrawn
REPLACEMENT_SCORE_RATIO = 2.0  # a new request must exceed it to replace one in a full queue
EXTRA_RANKED_POINT_COUNT = 48  # tried beyond twice the requested count, since some are rejected
MAX_ISSUED_REQUEST_COUNT = 4096  # withdrawn requests can still be answered, up to this many
MIN_ANSWER_DISTANCE_M = 0.03  # between a new request and any label or skipped request
MAX_CANDIDATE_COUNT = 5

RankedPoints = Iterator[tuple[np.ndarray, float]]  # (3,) world points with scores, best first


class QuestionSource(Protocol):
    def render(self, camera: Camera, pose: np.ndarray) -> View: ...

    def query_candidates(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (n, k) class ids, which may repeat or be 0, and their (n, k) probabilities."""


class GainSource(Protocol):
    """Estimates how much an answer would teach. Points are (n, 3) in the world frame."""

    @property
    def is_available(self) -> bool: ...

    def update_state(self) -> None:
        """Read the map and its labels, for the calls that follow."""

    def rank_points(self, pending_points: np.ndarray) -> RankedPoints:
        """Yield points on different objects, as if `pending_points` had been answered."""

    def compute_gains(self, points: np.ndarray) -> np.ndarray: ...


class RequestQueue:
    def __init__(
        self,
        keyframe_store: KeyframeStore,
        label_store: LabelStore,
        source: QuestionSource,
        gain_source: GainSource | None,
        recognizer: ClassRecognizer | None,
    ) -> None:
        self._keyframe_store = keyframe_store
        self._label_store = label_store
        self._source = source
        self._gain_source = gain_source
        self._recognizer = recognizer
        self._issued: dict[str, Request] = {}  # by id, each with its initial score
        self._open_ids: list[str] = []

    def find_request(self, request_id: str) -> Request | None:
        return self._issued.get(request_id)

    def select_requests(self, count: int, config: Config) -> list[Request]:
        """Update the open requests, and return the best `count` of them."""
        count = min(count, config.max_requests)
        self._open_ids = [key for key in self._open_ids if not self._is_answered(key)]
        gain_source = self._gain_source
        if config.request_strategy == "gain" and gain_source and gain_source.is_available:
            scores, ranked_points = self._score_by_gain(gain_source)
        else:
            scores, ranked_points = self._score_by_uncertainty(config.request_strategy)
        self._add_requests(scores, ranked_points, count)

        # An initial score assumed that the better requests were answered. Using it as a limit
        # keeps the first few requests on different objects.
        scores = {key: min(score, self._issued[key].score) for key, score in scores.items()}
        self._open_ids = sorted(scores, key=scores.__getitem__, reverse=True)[: config.max_requests]
        requests = [replace(self._issued[key], score=scores[key]) for key in self._open_ids[:count]]
        return self._add_candidates(requests)

    def apply_corrections(self, corrections: dict[int, np.ndarray]) -> None:
        """Move requests with their keyframes, by the (4, 4) transform for each keyframe id."""
        for request in self._issued.values():
            if request.keyframe in corrections:
                point = transform_points(corrections[request.keyframe], request.point)
                self._issued[request.id] = replace(request, point=point)

    def reassign_keyframe(self, keyframe_id: int) -> None:
        """Show a keyframe's open requests in other keyframes, or withdraw them."""
        for request in [self._issued[key] for key in self._open_ids]:
            if request.keyframe != keyframe_id:
                continue
            if reassigned := self._assign_keyframe(request, excluded_id=keyframe_id):
                self._issued[request.id] = reassigned
            else:
                self._open_ids.remove(request.id)

    def to_json(self) -> dict[str, Any]:
        requests = list(map(_encode_request, self._issued.values()))
        return {"requests": requests, "open_requests": list(self._open_ids)}

    def restore(self, stored: dict[str, Any]) -> None:
        self._issued = {entry["id"]: _decode_request(entry) for entry in stored["requests"]}
        self._open_ids = list(stored["open_requests"])

    def _is_answered(self, request_id: str) -> bool:
        label_store = self._label_store
        return label_store.find_label(request_id) is not None or request_id in label_store.skipped

    def _get_points(self, request_ids: list[str]) -> np.ndarray:
        return np.reshape([self._issued[key].point for key in request_ids], (-1, 3))

    def _score_by_gain(self, gain_source: GainSource) -> tuple[dict[str, float], RankedPoints]:
        """Return the scores of the requests that stay open, and points for new ones."""
        gain_source.update_state()
        scores = {}
        if self._open_ids:
            gains = gain_source.compute_gains(self._get_points(self._open_ids))
            scores = self._drop_redundant_requests(gains)
        return scores, gain_source.rank_points(self._get_points(list(scores)))

    def _score_by_uncertainty(self, strategy: str) -> tuple[dict[str, float], RankedPoints]:
        """Return the scores of the requests that stay open, and points for new ones."""
        open_points = self._get_points(self._open_ids)
        scores = self._drop_redundant_requests(self._compute_uncertainty(strategy, open_points))
        rng = np.random.default_rng(self._label_store.revision)
        keyframes = list(self._keyframe_store.keyframes.values())
        points, view_indices = sample_visible_points(self._source.render, keyframes, rng)
        uncertainties = self._compute_uncertainty(strategy, points)
        asked_points = np.vstack([open_points, get_answered_points(self._label_store)])
        return scores, rank_uncertain_points(points, view_indices, uncertainties, asked_points, rng)

    def _drop_redundant_requests(self, open_scores: np.ndarray) -> dict[str, float]:
        return {
            request_id: score
            for request_id, score in zip(self._open_ids, open_scores.tolist())
            if score > MIN_SCORE_FRACTION * self._issued[request_id].score
        }

    def _add_requests(self, scores: dict[str, float], points: RankedPoints, count: int) -> None:
        """Fill `scores` up to `count` requests, and replace those that are far outranked."""
        for point, score in islice(points, 2 * count + EXTRA_RANKED_POINT_COUNT):
            is_full = len(scores) >= count
            if is_full and score <= REPLACEMENT_SCORE_RATIO * min(scores.values(), default=np.inf):
                break
            if request := self._issue_request(point, score):
                if is_full:
                    del scores[min(scores, key=scores.__getitem__)]
                scores[request.id] = score

    def _issue_request(self, point: np.ndarray, score: float) -> Request | None:
        """Return None if `point` was answered already, or if no keyframe shows it."""
        distances = np.linalg.norm(get_answered_points(self._label_store) - point, axis=1)
        if (distances < MIN_ANSWER_DISTANCE_M).any():
            return None
        request_id = f"q{secrets.token_hex(5)}"
        request = self._assign_keyframe(Request(request_id, point, -1, (0, 0), (), (), score))
        if request is None:
            return None
        self._issued[request_id] = request
        if len(self._issued) > MAX_ISSUED_REQUEST_COUNT:
            oldest_id = next(key for key in self._issued if key not in self._open_ids)
            del self._issued[oldest_id]
        return request

    def _assign_keyframe(self, request: Request, excluded_id: int = -1) -> Request | None:
        """Return `request` with the keyframe and pixel that show it best, or None if none does."""
        view = find_best_pixel(self._keyframe_store, request.point, excluded_id)
        return view and replace(request, keyframe=view[0], pixel=view[1])

    def _add_candidates(self, requests: list[Request]) -> list[Request]:
        classes = self._label_store.classes
        class_names = [entry.name for entry in classes]
        points = np.reshape([request.point for request in requests], (-1, 3))
        results = []
        for request, class_ids, probabilities in zip(requests, *self._query_classes(points)):
            by_name = {
                classes[class_id].name: probability
                for class_id, probability in zip(class_ids.tolist(), probabilities.tolist())
                if class_id and probability > 0
            }
            scores = self._recognizer.score_names(request.point) if self._recognizer else ({}, {})
            by_name = suggest_names(by_name, *scores, class_names)
            names = tuple(by_name)[:MAX_CANDIDATE_COUNT]
            values = tuple(by_name[name] for name in names)
            results.append(replace(request, candidates=names, probabilities=values))
        return results

    def _compute_uncertainty(self, strategy: str, points: np.ndarray) -> np.ndarray:
        _, probabilities = self._query_classes(points)
        return compute_uncertainty(strategy, probabilities)

    def _query_classes(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (n, k) class ids and probabilities, with merged classes counted as one."""
        classes = self._label_store.classes
        class_ids, probabilities = self._source.query_candidates(points)
        unique_ids, inverse = np.unique(class_ids, return_inverse=True)
        merged_ids = [classes[class_id].id if class_id else 0 for class_id in unique_ids.tolist()]
        class_ids = np.array(merged_ids, int)[inverse.reshape(class_ids.shape)]
        return class_ids, _sum_repeated_ids(class_ids, probabilities)


def get_answered_points(label_store: LabelStore) -> np.ndarray:
    """Return the (n, 3) positions of all labels and skipped requests."""
    labels = (*label_store.labels.values(), *label_store.skipped.values())
    return np.reshape([label.point for label in labels], (-1, 3))


def _sum_repeated_ids(class_ids: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return (n, k) `probabilities` with those of a repeated id summed in its first column."""
    first_columns = (class_ids[:, :, None] == class_ids[:, None]).argmax(axis=2)
    is_target = first_columns[:, :, None] == np.arange(class_ids.shape[1])
    return np.where(is_target, probabilities[:, :, None], 0).sum(axis=1)


def _encode_request(request: Request) -> dict[str, Any]:
    return {
        "id": request.id,
        "point": request.point.tolist(),
        "keyframe": request.keyframe,
        "pixel": request.pixel,
        "candidates": request.candidates,
        "probabilities": request.probabilities,
        "score": request.score,
    }


def _decode_request(entry: dict[str, Any]) -> Request:
    return Request(
        id=entry["id"],
        point=np.array(entry["point"]),
        keyframe=entry["keyframe"],
        pixel=tuple(entry["pixel"]),
        candidates=(),
        probabilities=(),
        score=entry["score"],
    )
