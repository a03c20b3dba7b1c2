"""Work that ROS callbacks pass to the mapper's thread."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from sem_nerf_ros.core.errors import InputError

RETRY_TIMEOUT_S = 1.0  # how long a job waits for the frame or transform that it refers to


class RetryableInputError(InputError):
    """The job needs a message that may not have arrived yet."""


@dataclass(frozen=True)
class Job:
    action: Callable[[], object]
    on_error: Callable[[Exception], None]
    submit_time: float = field(default_factory=time.monotonic)


class JobQueue:
    """A FIFO queue that drops no job. Producers stop taking messages unless `has_capacity()`."""

    def __init__(self, capacity: int, on_submit: Callable[[], None]) -> None:
        self._jobs: deque[Job] = deque()
        self._capacity = capacity
        self._on_submit = on_submit

    def __len__(self) -> int:
        return len(self._jobs)

    def has_capacity(self) -> bool:
        return len(self._jobs) < self._capacity

    def submit_job(
        self, action: Callable[[], object], on_error: Callable[[Exception], None]
    ) -> None:
        self._jobs.append(Job(action, on_error))
        self._on_submit()

    def run_jobs(self, time_budget_s: float) -> None:
        """Run jobs until the budget is spent, or until one has to be retried later."""
        deadline = time.monotonic() + time_budget_s
        while self._jobs and time.monotonic() < deadline:
            job = self._jobs[0]
            try:
                job.action()
            except Exception as error:  # no message may crash the node
                age_s = time.monotonic() - job.submit_time
                if isinstance(error, RetryableInputError) and age_s < RETRY_TIMEOUT_S:
                    return
                job.on_error(error)
            self._jobs.popleft()
