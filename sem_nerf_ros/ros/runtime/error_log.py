"""The node's errors: counted, logged at a limited rate, and kept for the diagnostics."""

from __future__ import annotations

import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rclpy.impl.rcutils_logger import RcutilsLogger

from sem_nerf_ros.core.errors import InputError

MIN_LOG_INTERVAL_S = 5.0  # between two log messages of one category
MAX_RECENT_AGE_S = 10.0


def describe_error(error: BaseException) -> str:
    return str(error) if isinstance(error, InputError) else repr(error)


class _LogEntry(NamedTuple):
    time: float
    message: str


class ErrorLog:
    """Errors by category, such as `training failed`. Categories are keys of the diagnostics.

    Attributes:
        counts: the number of errors in each category.
        publication_errors: for each topic whose last publication failed, the message to report.
    """

    def __init__(self, logger: RcutilsLogger) -> None:
        self.counts: Counter[str] = Counter()
        self.publication_errors: dict[str, str] = {}
        self._logger = logger
        self._last_entries: dict[str, _LogEntry] = {}

    def record_error(self, category: str, error: BaseException) -> None:
        self.counts[category] += 1
        now = time.monotonic()
        last_entry = self._last_entries.get(category)
        if last_entry and now - last_entry.time < MIN_LOG_INTERVAL_S:
            return
        message = f"{category.capitalize()}: {describe_error(error)}"
        self._last_entries[category] = _LogEntry(now, message)
        if isinstance(error, InputError | MemoryError):
            self._logger.warning(message)
        else:
            self._logger.error(f"{message}\n{''.join(traceback.format_exception(error))}")

    @contextmanager
    def log_exceptions(self, activity: str) -> Iterator[None]:
        """Suppress an exception in the block, and record it as `<activity> failed`."""
        try:
            yield
        except Exception as error:
            self.record_error(f"{activity} failed", error)

    def get_recent_messages(self) -> list[str]:
        now = time.monotonic()
        entries = list(self._last_entries.values())  # other threads add entries
        return [entry.message for entry in entries if now - entry.time < MAX_RECENT_AGE_S]
