"""Counter-based random numbers: equal arguments give equal results on any device and thread."""

from __future__ import annotations

import numpy as np
from numpy import float32 as f32

from sem_nerf_ros.compute.kernel import jitable

UNIFORM_BIT_COUNT = 15
UNIFORM_STEP_COUNT = 1 << UNIFORM_BIT_COUNT


@jitable
def generate_random_bits(seed: int, counter: int) -> int:
    """Return 63 random bits, by the mixer of SplitMix64 with constants that fit an int64."""
    state = np.uint64(seed) * np.uint64(0x2545F4914F6CDD1D)
    state += np.uint64(counter) * np.uint64(0x1E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0x3F58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x14D049BB133111EB)
    return np.int64((state ^ (state >> np.uint64(31))) >> np.uint64(1))


@jitable
def extract_uniform(random_bits: int, index: int) -> f32:
    """Return one of the four independent numbers in [0, 1) that `random_bits` holds."""
    steps = (random_bits >> (UNIFORM_BIT_COUNT * index)) & (UNIFORM_STEP_COUNT - 1)
    return f32(steps) * f32(1 / UNIFORM_STEP_COUNT)
