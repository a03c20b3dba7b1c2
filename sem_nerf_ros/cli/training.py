"""The training that `sem-nerf map` runs after the last frame."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from sem_nerf_ros.cli.output import create_progress_bar

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper

# Progress and Ctrl-C are checked between slices.
SLICE_DURATION_S = 0.5
SLICE_STEP_COUNT = 10


class TimeLimit(NamedTuple):
    minimum_s: float
    per_keyframe_s: float


LIMIT_WITH_DEPTH = TimeLimit(minimum_s=20.0, per_keyframe_s=0.25)
LIMIT_WITHOUT_DEPTH = TimeLimit(minimum_s=180.0, per_keyframe_s=1.0)


def train_map(mapper: Mapper, duration_s: float | None, step_count: int | None) -> None:
    """Train for `step_count`, else for `duration_s`, else to convergence. Ctrl-C returns early."""
    with _catch_interrupt() as interrupted:
        mapper.train(seconds=0)
        if step_count is not None:
            _train_steps(mapper, step_count, interrupted)
        elif duration_s != 0:
            mapper.warm_up(mapper.device)  # so that compilation does not count as training time
            _train_timed(mapper, duration_s, interrupted)


def _train_steps(mapper: Mapper, step_count: int, interrupted: threading.Event) -> None:
    first_steps = range(0, step_count, SLICE_STEP_COUNT)
    for first_step in create_progress_bar(first_steps, "Training", unit="round"):
        if interrupted.is_set():
            break
        mapper.train(steps=min(SLICE_STEP_COUNT, step_count - first_step))


def _train_timed(mapper: Mapper, duration_s: float | None, interrupted: threading.Event) -> None:
    stops_at_convergence = duration_s is None
    limit_s = _compute_time_limit(mapper) if duration_s is None else duration_s
    start_time = time.monotonic()
    with create_progress_bar(None, "Training", round(limit_s), "s") as progress_bar:
        while not interrupted.is_set():
            elapsed_s = time.monotonic() - start_time
            if elapsed_s >= limit_s or (stops_at_convergence and mapper.converged):
                break
            progress_bar.update(int(elapsed_s) - progress_bar.n)
            mapper.train(seconds=min(SLICE_DURATION_S, limit_s - elapsed_s))


def _compute_time_limit(mapper: Mapper) -> float:
    first_keyframe_id = next(iter(mapper.keyframes))
    has_depth = mapper.keyframe_images(first_keyframe_id).depth is not None
    limit = LIMIT_WITH_DEPTH if has_depth else LIMIT_WITHOUT_DEPTH
    return max(limit.minimum_s, limit.per_keyframe_s * len(mapper.keyframes))


@contextmanager
def _catch_interrupt() -> Iterator[threading.Event]:
    """Yield an event that SIGINT sets, instead of raising KeyboardInterrupt."""
    interrupted = threading.Event()
    previous_handler = signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous_handler)
