"""A keyframe's record in a stored map. The keys are part of the map format."""

from __future__ import annotations

from typing import Any

import numpy as np

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.results import Keyframe


def encode_keyframe(keyframe: Keyframe) -> dict[str, Any]:
    return {
        "id": keyframe.id,
        "stamp": keyframe.stamp,
        "source": keyframe.source,
        "camera": _encode_camera(keyframe.camera),
        "pose": keyframe.pose.tolist(),
    }


def decode_keyframe(entry: dict[str, Any]) -> Keyframe:
    camera = _decode_camera(entry["camera"])
    return Keyframe(entry["id"], entry["stamp"], entry["source"], camera, np.array(entry["pose"]))


def _encode_camera(camera: Camera) -> dict[str, Any]:
    return {
        "width": camera.width,
        "height": camera.height,
        "fx": camera.fx,
        "fy": camera.fy,
        "cx": camera.cx,
        "cy": camera.cy,
    }


def _decode_camera(entry: dict[str, Any]) -> Camera:
    return Camera(
        entry["width"], entry["height"], entry["fx"], entry["fy"], entry["cx"], entry["cy"]
    )
