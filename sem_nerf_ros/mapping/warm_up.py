"""A tiny scene that takes a mapper through every kernel."""

from __future__ import annotations

from typing import Any

import numpy as np

from sem_nerf_ros.compute.device import Device
from sem_nerf_ros.core.config import Config
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.keyframes.noise import mask_label_outliers
from sem_nerf_ros.recognition.blending import compile_blending

FIELD_MEMORY_MB = 16
KEYFRAME_MEMORY_MB = 1
CAMERA = Camera(64, 48, 100, 100, 31.5, 23.5)
WALL_DEPTH_M = 1.003

_warm_device_names: set[str] = set()


def run_all_kernels(mapper_type: Any, device: str | Device) -> None:
    """Map the scene with the class `mapper_type`. A `device` name is run once in a process."""
    if isinstance(device, str):
        if device in _warm_device_names:
            return
        _warm_device_names.add(device)  # first, since `train` calls this function
    config = Config(field_memory=FIELD_MEMORY_MB, keyframe_memory=KEYFRAME_MEMORY_MB)
    mapper = mapper_type(config, device=device)
    pose = np.eye(4)
    depth = np.full(CAMERA.shape, WALL_DEPTH_M, np.float32)
    color = np.full((*CAMERA.shape, 3), 99, np.uint8)
    labels = np.ones(CAMERA.shape, np.int32)
    labels[:, CAMERA.width // 2 :] = 2

    # Fusion, tracking and pose verification.
    mapper.add_frame(CAMERA, pose, depth=depth, color=color, labels=labels)
    mapper.add_frame(CAMERA, None, 0.1, depth=depth)
    mapper.add_frame(CAMERA, pose, 0.1, depth=depth, source="unverified")
    mask_label_outliers(labels, 0.5)

    # Change detection: a box appears, and then leaves.
    for stamp, box_depth_m in ((1, 0.5), (2, 1.0)):
        depth[8:40, 32:] = box_depth_m
        mapper.add_frame(CAMERA, pose, stamp, depth=depth)
    mapper.train(steps=8)

    # Labels and questions.
    mapper.add_pixel_label(CAMERA, pose, (8, 8), "wall")
    mapper.requests(2)
    compile_blending()
    mapper.train(steps=8)

    # Loop closure, outputs and storage.
    corrected_pose = pose.copy()
    corrected_pose[0, 3] = 0.01
    mapper.correct_poses([0.0], [corrected_pose])
    mapper.train(seconds=0)
    mapper.cloud()
    mapper.mesh()
    mapper_type.restore(mapper.snapshot(), device)
