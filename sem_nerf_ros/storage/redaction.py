"""A copy of a map without the camera's colour images, for sharing."""

from __future__ import annotations

import re
import secrets

import numpy as np

from sem_nerf_ros.core.results import Snapshot
from sem_nerf_ros.keyframes.pixels import COLOR_BITS, HAS_COLOR
from sem_nerf_ros.keyframes.store import COLOR_STREAM

IMAGE_TOKEN_PREFIX = "features.tokens."  # a model could reconstruct an image from its tokens
# The camera's images could be rendered again from these arrays.
SURFACE_COLOR_ARRAYS = re.compile(r"grid\.color|retained\.colors|mlp\.networks\.\d+\.color\..*")


def remove_camera_images(snapshot: Snapshot) -> Snapshot:
    """Return `snapshot` without the colours of its keyframes and of its surface.

    The copy has its own `map_id`, so it never replaces the original without `overwrite`.
    """
    mask = np.int64(~(COLOR_BITS | HAS_COLOR))
    arrays = {
        name: np.asarray(array) & mask if name.startswith("pixels.") else array
        for name, array in snapshot.arrays.items()
        if not name.startswith(IMAGE_TOKEN_PREFIX)
    }
    for name in filter(SURFACE_COLOR_ARRAYS.fullmatch, snapshot.arrays):
        arrays[name] = np.zeros_like(arrays[name])
    keyframes = [
        {**keyframe, "streams": keyframe["streams"] & ~COLOR_STREAM}
        for keyframe in snapshot.meta["keyframes"]
    ]
    meta = {**snapshot.meta, "map_id": secrets.token_hex(8), "keyframes": keyframes}
    return Snapshot(meta, arrays)
