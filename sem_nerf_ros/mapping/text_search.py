"""Search of the map by text. `Mapper` documents the calls."""

from __future__ import annotations

from concurrent.futures import Future
from itertools import islice

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.results import Match
from sem_nerf_ros.core.validation import validate_integer
from sem_nerf_ros.features.vocabulary import build_prompt
from sem_nerf_ros.keyframes.store import KeyframeStore
from sem_nerf_ros.keyframes.visibility import find_best_pixel
from sem_nerf_ros.labels.recognizer import ClassRecognizer
from sem_nerf_ros.recognition.classes_file import validate_text
from sem_nerf_ros.recognition.search import rank_parts

MAX_MATCH_COUNT = 100


class TextSearch:
    def __init__(self, recognizer: ClassRecognizer, keyframe_store: KeyframeStore) -> None:
        self._encoder = recognizer.encoder
        self._pooler = recognizer.pooler
        self._keyframe_store = keyframe_store

    def prepare_text(self, text: str) -> Future[np.ndarray]:
        text = validate_text(text, "the search text")
        if not text:
            raise InputError("the search text is empty")
        return self._encoder.get_service().encode_text(build_prompt(text))

    def find_matches(self, text: str, count: int) -> list[Match]:
        count = validate_integer("count", count, 1, MAX_MATCH_COUNT)
        embedding = self.prepare_text(text).result()
        features = self._pooler.features
        if features is None or self._encoder.is_model_changed:
            return []
        ranking = rank_parts(features.parts, features.object_of_part, embedding)
        matches = (self._create_match(part, score) for part, score in ranking)
        return list(islice(filter(None, matches), count))

    def _create_match(self, part: int, score: float) -> Match | None:
        """Return None if the part's surface has left, or if no keyframe shows it."""
        point = self._pooler.find_central_point(part)
        view = None if point is None else find_best_pixel(self._keyframe_store, point)
        return None if point is None or view is None else Match(point, score, *view)
