"""The CPU device under memory limits."""

import resource
import subprocess
import sys

import pytest

from sem_nerf_ros.compute.device import HOST

MAPPING_PROGRAM = """
import numpy as np
from sem_nerf_ros import Camera, Mapper
mapper = Mapper(device="cpu")
camera = Camera(64, 48, 50, 50, 31.5, 23.5)
mapper.add_frame(camera, np.eye(4), depth=np.ones(camera.shape, np.float32))
assert abs(mapper.render(camera, np.eye(4)).depth[24, 32] - 1) < 0.01
"""


def test_mapper_works_under_address_space_limit():
    limit_bytes = 6 * 2**30  # less than the default budgets reserve
    subprocess.run(
        [sys.executable, "-c", MAPPING_PROGRAM],
        check=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit_bytes, limit_bytes)),
    )


def test_failed_allocation_names_the_settings():
    with pytest.raises(MemoryError, match="field_memory or keyframe_memory"):
        HOST.ensure_capacity(HOST.zeros(1), 2**50, 1)
