"""Lazy copies of pixels for snapshots, so that the mapper's thread need not copy every keyframe."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from sem_nerf_ros.compute.device import Array, Device


class CopyOnWriteArray:
    """A view that the first reader copies. Its owner calls `materialize` before any write."""

    def __init__(self, device: Device, source: Array) -> None:
        self._device = device
        self._source = source
        self._copy: np.ndarray | None = None
        self._lock = threading.Lock()

    def materialize(self) -> np.ndarray:
        with self._lock:
            if self._copy is None:
                self._copy = np.array(self._device.get(self._source))
                self._source = None
            return self._copy

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return self.materialize()
