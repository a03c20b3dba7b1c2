"""Limits a question to the most salient candidates, so that its cost does not grow with the map."""

from __future__ import annotations

MIN_POOL_SIZE = 512
POOL_SIZE_STEP = 256
# An answer uses up its candidate and those like it, so the pool grows with the answers.
CANDIDATES_PER_ANSWER = 2


def compute_pool_size(answer_count: int) -> int:
    step_count = CANDIDATES_PER_ANSWER * answer_count // POOL_SIZE_STEP
    return MIN_POOL_SIZE + step_count * POOL_SIZE_STEP
