"""Long reads of the map, which share the mapper's thread with all other work."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple, TypeVar

from sem_nerf_ros.core.slices import SlicedJob, Slices

T = TypeVar("T")
R = TypeVar("R")


class _Entry(NamedTuple):
    job: SlicedJob[Any]
    future: Future[Any]
    is_urgent: bool
    is_suspended: Callable[[], bool]


class SlicedJobRunner:
    """Runs one slice of each job in turn. While any job is urgent, the others wait."""

    def __init__(self) -> None:
        self._entries: deque[_Entry] = deque()

    @property
    def has_pending_work(self) -> bool:
        return self._select_entry() is not None

    def submit_job(
        self,
        slices: Slices[T],
        *,
        is_urgent: bool = False,
        is_suspended: Callable[[], bool] = lambda: False,
    ) -> Future[T]:
        """Cancelling the future stops the job."""
        future: Future[T] = Future()
        self._entries.append(_Entry(SlicedJob(slices), future, is_urgent, is_suspended))
        return future

    def run_jobs(self, time_budget_s: float) -> None:
        deadline = time.monotonic() + time_budget_s
        while time.monotonic() < deadline and (entry := self._select_entry()):
            self._entries.remove(entry)
            try:
                is_done = entry.job.advance(time_budget_s=0.0)
            except Exception as error:  # no job may crash the node
                entry.future.set_exception(error)
                continue
            if is_done:
                entry.future.set_result(entry.job.result)
            else:
                self._entries.append(entry)

    def _select_entry(self) -> _Entry | None:
        self._entries = deque(entry for entry in self._entries if not entry.future.cancelled())
        runnable = (entry for entry in self._entries if not entry.is_suspended())
        return max(runnable, key=lambda entry: entry.is_urgent, default=None)


def submit_after(first: Future[T], executor: Executor, function: Callable[[T], R]) -> Future[R]:
    """Run `function` on `executor` with the result of `first`, once there is one.

    Cancelling the returned future cancels `first`.
    """
    second: Future[R] = Future()

    def run_function() -> None:
        if second.set_running_or_notify_cancel():
            try:
                second.set_result(function(first.result()))
            except Exception as error:
                second.set_exception(error)

    first.add_done_callback(lambda _: executor.submit(run_function))
    second.add_done_callback(lambda _: first.cancel())
    return second
