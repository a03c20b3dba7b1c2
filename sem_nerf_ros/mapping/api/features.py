"""`Mapper`'s methods that need pretrained features."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.results import (
    FeatureStatus,
    Match,
)
from sem_nerf_ros.mapping.parts import MapParts
from sem_nerf_ros.mapping.text_search import TextSearch

NO_FEATURES_MESSAGE = "this needs image features, which only backbone 'grid' has"


class FeaturesApi:
    _parts: MapParts

    def search_text(self, text: str, count: int = 5) -> list[Match]:
        """Return the objects that fit `text` best, best first. It waits for the text encoder."""
        return self._create_text_search().find_matches(text, count)

    def prepare_text(self, text: str) -> Future[np.ndarray]:
        """Start encoding `text`. Once the future is done, `search_text` does not wait."""
        return self._create_text_search().prepare_text(text)

    def finish_encoding(self, progress: Callable[[int, int], None] | None = None) -> None:
        """Encode all waiting keyframes and texts. `progress` gets (done, total) keyframes."""
        if self._parts.feature_scheduler is None:
            raise InputError(NO_FEATURES_MESSAGE)
        self._parts.scheduler.finish_rebuild()
        self._parts.feature_scheduler.finish_encoding(progress)
        self._parts.state.record_change()

    def get_feature_status(self) -> FeatureStatus:
        if self._parts.recognizer is None:
            return FeatureStatus("off", self._parts.state.config.feature_model, 0, 0, "")
        return self._parts.recognizer.encoder.get_status()

    @property
    def has_pending_features(self) -> bool:
        """Whether `train` has keyframes or texts to encode, or features to pool."""
        scheduler = self._parts.feature_scheduler
        return scheduler is not None and scheduler.has_pending_work

    def _create_text_search(self) -> TextSearch:
        if self._parts.recognizer is None:
            raise InputError(NO_FEATURES_MESSAGE)
        return TextSearch(self._parts.recognizer, self._parts.keyframe_store)
