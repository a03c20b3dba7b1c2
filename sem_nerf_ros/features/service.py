"""Runs the encoders in a worker process, and returns futures.

Importing torch holds the interpreter lock for seconds, and its memory is never returned. In a
process of its own it cannot stall the mapper's thread, and an idle worker exits.
"""

from __future__ import annotations

import itertools
import os
import queue
import subprocess
import sys
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache, lru_cache
from multiprocessing import Pipe
from typing import Any

import numpy as np

from sem_nerf_ros.features.model_files import ModelUnavailableError
from sem_nerf_ros.features.tokens import ImageTokens

# The working directory is removed from the path, so that the worker imports what its parent does.
# A separate process group keeps Ctrl+C for the parent, whose exit ends the worker. In a separate
# session, Linux's autogroup scheduling would ignore the worker's nice value.
WORKER_SCRIPT = (
    "import os, sys; os.setpgrp(); del sys.path[0]; "
    f"import {__package__}.worker as w; w.run_worker()"
)
WORKER_IDLE_TIMEOUT_S = 120.0
CACHED_TEXT_COUNT = 1024


class Priority(IntEnum):
    """Lower values run first."""

    TEXT = 0
    IMAGE = 1
    VOCABULARY = 2


@dataclass(order=True)
class Job:
    priority: Priority
    sequence_number: int
    method_name: str = field(compare=False)
    arguments: tuple[Any, ...] = field(compare=False)
    future: Future[Any] = field(compare=False, default_factory=Future)


class WorkerProcess:
    def __init__(self, feature_model: str, device: str) -> None:
        self._connection, child_connection = Pipe()
        # Spinning OpenMP threads would take a core from the mapper.
        environment = {"OMP_WAIT_POLICY": "PASSIVE", **os.environ}
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        with child_connection:
            self._process = subprocess.Popen(
                [sys.executable, "-c", WORKER_SCRIPT, feature_model, device],
                stdin=child_connection.fileno(),
                stdout=subprocess.DEVNULL,
                env=environment,
            )

    def call_method(self, method_name: str, arguments: tuple[Any, ...]) -> Any:
        """Run a method of the worker's `EncoderHost`. Raises ModelUnavailableError."""
        try:
            self._connection.send((method_name, arguments))
            result, error_message = self._connection.recv()
        except (EOFError, OSError):
            error_message = f"the encoder process exited with status {self._process.wait()}"
        if error_message:
            raise ModelUnavailableError(error_message)
        return result

    def stop_process(self) -> None:
        self._connection.close()
        self._process.kill()
        self._process.wait()


class EncoderService:
    """Thread-safe. A future that fails raises ModelUnavailableError, and the next job retries.

    The first job downloads the models if they are missing.
    """

    def __init__(
        self, feature_model: str, device: str, idle_timeout_s: float = WORKER_IDLE_TIMEOUT_S
    ) -> None:
        self._worker_arguments = feature_model, device
        self._idle_timeout_s = idle_timeout_s
        self._worker: WorkerProcess | None = None
        self._jobs: queue.PriorityQueue[Job] = queue.PriorityQueue()
        self._sequence_numbers = itertools.count()
        self._submit_text = lru_cache(CACHED_TEXT_COUNT)(
            lambda text: self._submit_job(Priority.TEXT, "encode_text", text)
        )
        threading.Thread(target=self._run_jobs, name="encoder-service", daemon=True).start()

    @property
    def is_worker_running(self) -> bool:
        return self._worker is not None

    def load_models(self) -> Future[str]:
        """Prepare for `encode_image`. The result is the models' fingerprint."""
        return self._submit_job(Priority.IMAGE, "load_image_encoder")

    def encode_image(self, color: np.ndarray) -> Future[ImageTokens]:
        """`color` is (h, w, 3) uint8 RGB, and must not change until the future is done."""
        return self._submit_job(Priority.IMAGE, "encode_image", color)

    def encode_text(self, text: str) -> Future[np.ndarray]:
        """The result is a (LANGUAGE_WIDTH,) unit vector. Callers share the future of a text."""
        return self._submit_text(text)

    def encode_vocabulary(self) -> Future[np.ndarray]:
        """The result is (len(COMMON_NAMES), LANGUAGE_WIDTH). Every other job takes precedence."""
        return self._submit_job(Priority.VOCABULARY, "advance_vocabulary")

    def _submit_job(self, priority: Priority, method_name: str, *arguments: Any) -> Future[Any]:
        job = Job(priority, next(self._sequence_numbers), method_name, arguments)
        job.future.set_running_or_notify_cancel()  # a shared future must not be cancelled
        self._jobs.put(job)
        return job.future

    def _run_jobs(self) -> None:
        while True:
            try:
                self._run_job(self._jobs.get(timeout=self._idle_timeout_s))
            except queue.Empty:
                self._stop_worker()

    def _run_job(self, job: Job) -> None:
        try:
            self._worker = self._worker or WorkerProcess(*self._worker_arguments)
            result = self._worker.call_method(job.method_name, job.arguments)
        except (ModelUnavailableError, OSError, ValueError) as error:
            self._stop_worker()
            self._submit_text.cache_clear()
            job.future.set_exception(ModelUnavailableError(str(error)))
            return
        if result is None:  # one slice of a long job
            self._jobs.put(job)
        else:
            job.future.set_result(result)

    def _stop_worker(self) -> None:
        if self._worker:
            self._worker.stop_process()
            self._worker = None


@cache
def get_encoder_service(feature_model: str, device: str) -> EncoderService:
    """Return the service that all mappers of this process share."""
    return EncoderService(feature_model, device)
