"""Message rates, drop counters and rate-limited warnings."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sem_nerf_ros.core.errors import InputError

WARNING_INTERVAL_S = 10.0  # between two warnings with one reason and topic
PROBLEM_LIFETIME_S = 5.0  # for how long a problem counts as current
RATE_WINDOW_S = 2.0
MAX_ARRIVAL_TIMES = 256
MAX_PENDING_WARNINGS = 64


@dataclass(frozen=True)
class InputReport:
    frame_count: int
    message_counts: dict[str, int]  # message counts by topic
    rates_hz: dict[str, float]  # by topic, in Hz
    drop_counts: dict[str, int]  # by reason
    lag_s: float  # seconds from the last frame's arrival to its use
    queued_count: int
    problems: tuple[str, ...]  # the messages of the current problems
    missing_topics: tuple[
        str, ...
    ]  # a message for each required topic that is missing or has stopped


class TopicStatistics:
    """The count and the recent arrival times, in seconds, of one topic's messages."""

    def __init__(self) -> None:
        self.message_count = 0
        self._arrival_times: deque[float] = deque(maxlen=MAX_ARRIVAL_TIMES)

    def record_arrival(self, now_s: float) -> None:
        self.message_count += 1
        self._arrival_times.append(now_s)

    def compute_idle_time(self, now_s: float) -> float:
        return now_s - self._arrival_times[-1]

    def exceeds_rate(self, rate_hz: float) -> bool:
        if len(self._arrival_times) < MAX_ARRIVAL_TIMES:
            return False
        return self._arrival_times[-1] - self._arrival_times[0] < MAX_ARRIVAL_TIMES / rate_hz

    def compute_rate(self, now_s: float) -> float:
        times = [time for time in self._arrival_times if now_s - time <= RATE_WINDOW_S]
        if times and times[-1] > times[0]:
            return (len(times) - 1) / (times[-1] - times[0])
        return len(times) / RATE_WINDOW_S


class InputStatistics:
    """Thread-safe drop counters, and the last message for each reason and topic."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._drop_counts: Counter[str] = Counter()
        self._last_problems: dict[tuple[str, str], tuple[float, str]] = {}
        self._last_warning_times: dict[tuple[str, str], float] = {}
        self._pending_warnings: deque[str] = deque(maxlen=MAX_PENDING_WARNINGS)

    def record_drop(self, reason: str, topic: str, cause: object) -> None:
        with self._lock:
            self._drop_counts[reason] += 1
        self.record_warning(reason, topic, cause)

    @contextmanager
    def record_errors(self, reason: str, topic: str) -> Iterator[None]:
        """Suppress an `InputError`, and record it as a drop."""
        try:
            yield
        except InputError as error:
            self.record_drop(reason, topic, error)

    def record_warning(self, reason: str, topic: str, cause: object) -> None:
        now_s = self._clock()
        message = f"{topic}: {cause}"
        with self._lock:
            self._last_problems[reason, topic] = now_s, message
            last_time_s = self._last_warning_times.get((reason, topic))
            if last_time_s is None or now_s - last_time_s >= WARNING_INTERVAL_S:
                self._last_warning_times[reason, topic] = now_s
                self._pending_warnings.append(message)

    def pop_warnings(self) -> list[str]:
        with self._lock:
            warnings = list(self._pending_warnings)
            self._pending_warnings.clear()
        return warnings

    def get_drop_counts(self) -> dict[str, int]:
        with self._lock:
            return dict(self._drop_counts)

    def get_problems(self, within: float = PROBLEM_LIFETIME_S) -> list[tuple[str, str]]:
        """Return the reason and the last message of each problem of the last `within` seconds."""
        now_s = self._clock()
        with self._lock:
            return [
                (reason, message)
                for (reason, _), (time_s, message) in self._last_problems.items()
                if now_s - time_s <= within
            ]
