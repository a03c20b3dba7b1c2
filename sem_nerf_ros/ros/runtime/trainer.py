"""Training in the node's idle time."""

from __future__ import annotations

import math
import threading
import time

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.mapping.persistence import MapStore
from sem_nerf_ros.ros.runtime.context import NodeContext
from sem_nerf_ros.ros.runtime.error_log import ErrorLog

TIME_SLICE_S = 0.01  # the minimum per iteration, and the interval between checks for messages
RETRY_DELAY_S = 1.0  # after a failure


class Trainer:
    def __init__(
        self,
        context: NodeContext,
        map_store: MapStore,
        error_log: ErrorLog,
        wake_event: threading.Event,
    ) -> None:
        self._context = context
        self._map_store = map_store
        self._error_log = error_log
        self._wake_event = wake_event
        self._retry_time = -math.inf

    def train_map(self, time_budget_s: float) -> bool:
        """Train for one time slice, and then until the budget is spent or the wake event is set.

        Returns whether there was any work.
        """
        deadline = time.monotonic() + time_budget_s
        if not self._run_time_slice():
            return False
        while time.monotonic() < deadline and not self._wake_event.is_set():
            if not self._run_time_slice():
                break
        return True

    def _run_time_slice(self) -> bool:
        mapper = self._context.mapper
        self._context.record_rebuild_state()
        was_rebuilding = mapper.is_rebuilding
        # A paused node still rebuilds, since its outputs would otherwise be wrong.
        is_paused = self._context.is_paused and not was_rebuilding
        if mapper.converged or is_paused or time.monotonic() < self._retry_time:
            return False
        try:
            mapper.train(seconds=TIME_SLICE_S, steps=0 if was_rebuilding else None)
            if was_rebuilding and not mapper.is_rebuilding:
                self._map_store.request_autosave()
            if mapper.failure and not was_rebuilding:
                raise InputError(mapper.failure)
        except Exception as error:
            self._retry_time = time.monotonic() + RETRY_DELAY_S
            self._error_log.record_error("training failed", error)
        return True
