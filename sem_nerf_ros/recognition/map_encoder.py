"""Has a map's keyframes and texts encoded by the worker process, and keeps the results."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sem_nerf_ros.core.config import NO_FEATURE_MODEL
from sem_nerf_ros.core.results import FeatureStatus, Snapshot
from sem_nerf_ros.features.model_files import (
    ModelUnavailableError,
    find_model_files,
    resolve_feature_model,
)
from sem_nerf_ros.features.service import EncoderService, get_encoder_service
from sem_nerf_ros.features.tokens import LANGUAGE_WIDTH
from sem_nerf_ros.features.vocabulary import COMMON_NAMES
from sem_nerf_ros.keyframes.store import KeyframeStore
from sem_nerf_ros.recognition.classes_file import EncoderIdentity
from sem_nerf_ros.recognition.encoding_queue import EncodingQueue

RETRY_INTERVAL_S = 60.0
MAX_QUEUED_TEXT_COUNT = 16  # a search waits behind them


class PendingJob(NamedTuple):
    future: Future[Any]
    store_result: Callable[[Any], None]
    is_loading: bool = False  # a download or a start-up, which may take any time


class MapEncoder:
    """One job is pending at a time, and its result takes effect only in `collect_result`.

    So the state depends on the order of the calls, and not on the worker's timing.
    """

    def __init__(self, keyframe_store: KeyframeStore, feature_model: str) -> None:
        self._keyframe_store = keyframe_store
        self._feature_model = resolve_feature_model(feature_model)
        self.identity: EncoderIdentity | None = None  # of the encoder that made the results
        self.queue = EncodingQueue(keyframe_store)
        self.text_embeddings: dict[str, np.ndarray] = {}  # by prompt
        self.vocabulary: np.ndarray | None = None  # the embeddings of COMMON_NAMES
        self.job: PendingJob | None = None
        self._vocabulary_future: Future[np.ndarray] | None = None
        self._is_identity_verified = False
        self._failure = ""
        self._retry_time_s = 0.0

    @property
    def is_enabled(self) -> bool:
        return self._feature_model != NO_FEATURE_MODEL

    @property
    def is_available(self) -> bool:
        return self.is_enabled and time.monotonic() >= self._retry_time_s

    @property
    def is_loaded(self) -> bool:
        return self._is_identity_verified and self.get_service().is_worker_running

    @property
    def is_model_changed(self) -> bool:
        """Whether the results are from another `feature_model`, whose weights may be the same."""
        return self.identity is not None and self.identity.name != self._feature_model

    def set_feature_model(self, feature_model: str) -> None:
        feature_model = resolve_feature_model(feature_model)
        if feature_model != self._feature_model:
            self._feature_model = feature_model
            self._reset_jobs()
            self._failure = ""
            self._retry_time_s = 0.0

    def get_status(self) -> FeatureStatus:
        self.queue.sync_keyframes()
        waiting_count = self.queue.waiting_count if self.is_enabled else 0
        if not self.is_enabled:
            state = "off"
        elif self._failure:
            state = "unavailable"
        elif self.job and self.job.is_loading:
            state = "loading"
        else:
            state = "encoding" if waiting_count else "ready"
        encoded_count = len(self.queue.tokens)
        return FeatureStatus(
            state, self._feature_model, encoded_count, waiting_count, self._failure
        )

    def get_service(self) -> EncoderService:
        """Raises ModelUnavailableError if features are off."""
        if not self.is_enabled:
            raise ModelUnavailableError(
                f"this needs image features, but feature_model is {NO_FEATURE_MODEL!r}"
            )
        return get_encoder_service(self._feature_model, self._keyframe_store.device.name)

    def verify_identity(self) -> EncoderIdentity:
        """Return the identity of `feature_model`, waiting for the worker if necessary."""
        service = self.get_service()
        if not self._is_identity_verified:
            self._store_fingerprint(service.load_models().result())
        assert self.identity is not None
        return self.identity

    def matches_model_files(self) -> bool:
        """Return whether the results are from the local files of `feature_model`."""
        return not self._failure and self.identity == self._read_identity()

    def resolve_identity(self) -> EncoderIdentity:
        """Return the identity without the worker. Its fingerprint is "" if the files are absent."""
        if self.identity and not self.is_model_changed:
            return self.identity
        return self._read_identity()

    def _read_identity(self) -> EncoderIdentity:
        fingerprint = ""
        if self.is_enabled:
            with suppress(ModelUnavailableError, OSError):
                fingerprint = find_model_files(self._feature_model).compute_fingerprint()
        return EncoderIdentity(self._feature_model, fingerprint)

    def add_text_embeddings(self, embeddings: dict[str, np.ndarray], fingerprint: str) -> None:
        """Add embeddings by prompt, unless the other results are from different weights."""
        self.identity = self.identity or EncoderIdentity(self._feature_model, fingerprint)
        if self.identity.fingerprint == fingerprint:
            self.text_embeddings = embeddings | self.text_embeddings

    def submit_loading(self) -> None:
        future = self.get_service().load_models()
        self.job = PendingJob(future, self._store_fingerprint, is_loading=True)

    def submit_texts(self, prompts: list[str]) -> None:
        """Make the first prompt the pending job. The worker goes on to the others by itself."""
        if service := self._get_loaded_service():
            prompt = prompts[0]
            futures = [service.encode_text(other) for other in prompts[:MAX_QUEUED_TEXT_COUNT]]

            def store_result(embedding: np.ndarray) -> None:
                self.text_embeddings[prompt] = embedding

            self.job = PendingJob(futures[0], store_result)

    def submit_keyframe(self) -> None:
        if service := self._get_loaded_service():
            keyframe_id = self.queue.select_keyframe()
            color = self._keyframe_store.get_images(keyframe_id).color
            assert color is not None
            store_result = partial(self.queue.add_tokens, keyframe_id)
            self.job = PendingJob(service.encode_image(color), store_result)

    def collect_result(self, timeout_s: float | None) -> bool:
        """Return whether the pending job ended within `timeout_s`. A failure is recorded."""
        job = self.job
        if job is None or not wait([job.future], timeout_s).done:
            return False
        self.job = None
        if error := job.future.exception():
            self._record_failure(error)
        else:
            job.store_result(job.future.result())
        return True

    def collect_vocabulary(self, timeout_s: float | None) -> None:
        """Request the embeddings of the common names, and take them if they are ready in time."""
        if self.vocabulary is not None or not self.is_available:
            return
        future = self._vocabulary_future or self.get_service().encode_vocabulary()
        self._vocabulary_future = future
        if not wait([future], timeout_s).done:
            return
        if error := future.exception():
            self._record_failure(error)
        else:
            self.vocabulary = future.result()

    def create_snapshot(self, prompts: Iterable[str]) -> Snapshot:
        """Of the text embeddings, only those of `prompts` are stored."""
        if self.identity is None:
            return Snapshot({}, {})
        self.queue.sync_keyframes()
        prompts = sorted(self.text_embeddings.keys() & prompts)
        embeddings = np.array([self.text_embeddings[prompt] for prompt in prompts], np.float32)
        meta = {"encoder": list(self.identity), "prompts": prompts}
        arrays = self.queue.to_arrays()
        arrays["features.text_embeddings"] = embeddings.reshape(-1, LANGUAGE_WIDTH)
        if self.vocabulary is not None:
            meta["common_names"] = list(COMMON_NAMES)
            arrays["features.vocabulary"] = self.vocabulary
        return Snapshot(meta, arrays)

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        meta = snapshot.meta
        if "encoder" not in meta:
            return
        self.identity = EncoderIdentity(*meta["encoder"])
        self.queue.restore_arrays(snapshot.arrays)
        embeddings = snapshot.arrays["features.text_embeddings"]
        self.text_embeddings = dict(zip(meta["prompts"], embeddings))
        if meta.get("common_names") == list(COMMON_NAMES):
            self.vocabulary = snapshot.arrays["features.vocabulary"]

    def _get_loaded_service(self) -> EncoderService | None:
        """Return None, and make loading the pending job, if the worker is not ready."""
        if self.is_loaded:
            return self.get_service()
        self.submit_loading()
        return None

    def _store_fingerprint(self, fingerprint: str) -> None:
        if self.identity and self.identity.fingerprint != fingerprint:
            self.queue = EncodingQueue(self._keyframe_store)
            self.queue.sync_keyframes()
            self.text_embeddings = {}
            self.vocabulary = None
        self.identity = EncoderIdentity(self._feature_model, fingerprint)
        self._is_identity_verified = True
        self._failure = ""

    def _record_failure(self, error: BaseException) -> None:
        self._reset_jobs()
        self._failure = f"image features are off: {error}"
        self._retry_time_s = time.monotonic() + RETRY_INTERVAL_S

    def _reset_jobs(self) -> None:
        self.job = None
        self._vocabulary_future = None
        self._is_identity_verified = False
