"""A thread-safe cache for values that several outputs derive from the same inputs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    """Keeps the most recently used entries. A second thread waits for a running computation."""

    def __init__(self, max_entry_count: int = 16) -> None:
        self._max_entry_count = max_entry_count
        self._lock = threading.RLock()
        self._entries: dict[Hashable, Any] = {}

    def get_value(self, key: Hashable, compute: Callable[[], T]) -> T:
        with self._lock:
            value = self._entries.pop(key) if key in self._entries else compute()
            self._entries[key] = value
            if len(self._entries) > self._max_entry_count:
                del self._entries[next(iter(self._entries))]
            return value
