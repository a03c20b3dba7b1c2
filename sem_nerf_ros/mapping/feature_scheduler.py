"""Decides when training yields to the encoders, and when features are pooled again."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from sem_nerf_ros.backbones.backbone import Trainable
from sem_nerf_ros.features.model_files import ModelUnavailableError
from sem_nerf_ros.keyframes.store import LABEL_STREAM, KeyframeStore
from sem_nerf_ros.labels.recognizer import ClassRecognizer

USABLE_GEOMETRY_STEP_COUNT = 300  # nothing is encoded before
PRELOAD_STEP_COUNT = 150
# With a time limit, training waits for each job, and then runs for this fraction of that time.
TRAINING_TIME_RATIO = 0.5
MAX_JOB_WAIT_S = 2.0  # then training goes on beside the job
STEPS_PER_KEYFRAME = 25  # without a time limit
# A pass of pooling is due after these steps, or when the encoded keyframes have grown by a factor.
POOLING_GROWTH_FACTOR = 1.25
MIN_POOLING_INTERVAL_STEPS = 50
POOLING_INTERVAL_STEPS_PER_KEYFRAME = 3


class FeatureScheduler:
    """Without a time limit it waits for every job, so the result depends on the steps alone."""

    def __init__(
        self,
        recognizer: ClassRecognizer,
        trainable: Trainable,
        keyframe_store: KeyframeStore,
    ) -> None:
        self._recognizer = recognizer
        self._encoder = recognizer.encoder
        self._pooler = recognizer.pooler
        self._trainable = trainable
        self._keyframe_store = keyframe_store
        self._waited_s = 0.0  # for the pending job
        self._next_keyframe_time_s = 0.0
        self._next_pooling_step = 0

    @property
    def has_pending_work(self) -> bool:
        encoder = self._encoder
        encoder.queue.sync_keyframes()
        if self._pooler.is_stale:
            return True
        if not encoder.is_available:
            return False
        lacks_vocabulary = bool(encoder.queue.tokens) and encoder.vocabulary is None
        has_jobs = self._has_waiting_keyframes or bool(self._find_missing_prompts())
        return has_jobs or lacks_vocabulary or encoder.is_model_changed

    def prepare_training(self, is_rebuilding: bool) -> None:
        """Call this whenever keyframes may have been added, removed or moved."""
        self._encoder.queue.sync_keyframes()
        if is_rebuilding:
            self._pooler.cancel_pass()
            self._next_pooling_step = 0

    def advance(self, deadline_s: float) -> None:
        """Run the work that is due after a training step. `deadline_s` may be infinite."""
        if not self._encoder.is_enabled:
            return
        if self._trainable.step_count < USABLE_GEOMETRY_STEP_COUNT:
            self._preload_models(deadline_s)
            return
        if math.isinf(deadline_s):
            self._run_jobs(self._trainable.step_count % STEPS_PER_KEYFRAME == 0)
        else:
            self._poll_jobs(deadline_s)
        if self._pooler.is_running or self._is_pooling_due():
            self._advance_pooling()
        self._recognizer.precompute_arrays()

    def finish_encoding(self, report_progress: Callable[[int, int], None] | None) -> None:
        """Encode and pool everything. Raises ModelUnavailableError."""
        encoder = self._encoder
        if not encoder.matches_model_files():  # a job loads the image encoder if it needs it
            encoder.verify_identity()
        encoder.queue.sync_keyframes()
        while encoder.is_available and self._has_waiting_keyframes:
            self._run_jobs(include_keyframe=True)
            if report_progress:
                encoded_count = len(encoder.queue.tokens)
                report_progress(encoded_count, encoded_count + encoder.queue.waiting_count)
        self._run_jobs(include_keyframe=False)
        if not encoder.is_available:
            raise ModelUnavailableError(encoder.get_status().message)
        self._pooler.restart_on_complete_graph()
        while self._pooler.is_stale:
            self._advance_pooling()

    @property
    def _has_waiting_keyframes(self) -> bool:
        return self._encoder.queue.waiting_count > 0 and not self._recognizer.is_memory_full

    def _may_encode_keyframe(self) -> bool:
        """A map that label images classify trains first, until an operator teaches it a class."""
        if not self._has_waiting_keyframes:
            return False
        has_label_images = self._keyframe_store.has_stream(LABEL_STREAM)
        is_taught = self._recognizer.is_taught
        return not has_label_images or is_taught or self._trainable.converged

    def _find_missing_prompts(self) -> list[str]:
        if not self._encoder.queue.tokens:
            return []
        prompts = self._recognizer.get_prompts().values()
        return [prompt for prompt in prompts if prompt not in self._encoder.text_embeddings]

    def _submit_urgent_job(self) -> bool:
        """Submit a job that takes precedence over keyframes, and return whether there was one."""
        if self._encoder.is_model_changed:
            self._encoder.submit_loading()
        elif prompts := self._find_missing_prompts():
            self._encoder.submit_texts(prompts)
        return self._encoder.job is not None

    def _run_jobs(self, include_keyframe: bool) -> None:
        encoder = self._encoder
        encoder.collect_result(None)
        encoded_count = len(encoder.queue.tokens)
        while encoder.is_available:
            if not self._submit_urgent_job():
                has_encoded = len(encoder.queue.tokens) > encoded_count
                if has_encoded or not (include_keyframe and self._may_encode_keyframe()):
                    break
                encoder.submit_keyframe()
            encoder.collect_result(None)
        if encoder.queue.tokens:
            encoder.collect_vocabulary(None)

    def _poll_jobs(self, deadline_s: float) -> None:
        """Wait for texts, and for at most one keyframe, but never beyond `deadline_s`."""
        encoder = self._encoder
        if encoder.queue.tokens:
            encoder.collect_vocabulary(0)
        while encoder.is_available and (encoder.job or self._submit_job()):
            assert encoder.job is not None
            start_s = time.perf_counter()
            wait_limit_s = 0 if encoder.job.is_loading else MAX_JOB_WAIT_S - self._waited_s
            is_done = encoder.collect_result(max(min(wait_limit_s, deadline_s - start_s), 0))
            now_s = time.perf_counter()
            self._waited_s += now_s - start_s
            if not is_done:
                return
            self._next_keyframe_time_s = now_s
            if not self._trainable.converged or self._pooler.is_running:
                self._next_keyframe_time_s += TRAINING_TIME_RATIO * self._waited_s
            self._waited_s = 0.0
            if now_s > deadline_s or not self._find_missing_prompts():
                return

    def _submit_job(self) -> bool:
        is_keyframe_due = time.perf_counter() >= self._next_keyframe_time_s
        if not self._submit_urgent_job() and is_keyframe_due and self._may_encode_keyframe():
            self._encoder.submit_keyframe()
        return self._encoder.job is not None

    def _preload_models(self, deadline_s: float) -> None:
        """Start the worker early, since that takes seconds and only one core."""
        encoder = self._encoder
        is_due = self._trainable.step_count == PRELOAD_STEP_COUNT and math.isfinite(deadline_s)
        if is_due and encoder.is_available and not encoder.job and self._may_encode_keyframe():
            encoder.submit_loading()

    def _is_pooling_due(self) -> bool:
        queue = self._encoder.queue
        is_interval_over = self._trainable.step_count >= self._next_pooling_step
        if not queue.tokens:  # segment the surface while the models load
            return is_interval_over and self._encoder.job is not None
        pooled_count = self._pooler.keyframe_count
        has_grown = len(queue.tokens) >= POOLING_GROWTH_FACTOR * pooled_count + 1
        return (is_interval_over or has_grown) and self._pooler.is_stale

    def _advance_pooling(self) -> None:
        if self._pooler.advance():
            interval = POOLING_INTERVAL_STEPS_PER_KEYFRAME * len(self._encoder.queue.tokens)
            interval = max(interval, MIN_POOLING_INTERVAL_STEPS)
            self._next_pooling_step = self._trainable.step_count + interval
