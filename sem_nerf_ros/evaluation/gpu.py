"""Compares every kernel on a GPU with the CPU, and times the same work on both.

It must work without ROS, Open3D and FastAPI.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.spatial.transform import Rotation

from sem_nerf_ros.compute.device import Device
from sem_nerf_ros.compute.device_comparison import ComparingDevice, Comparison, get_kernel_name
from sem_nerf_ros.compute.kernel import KERNELS
from sem_nerf_ros.core.config import Config
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import look_at, transform_points
from sem_nerf_ros.datasets.boxes import create_boxes_dataset
from sem_nerf_ros.datasets.dataset import Dataset
from sem_nerf_ros.evaluation.metrics import ConfusionMatrix
from sem_nerf_ros.mapping.mapper import Mapper

MIOU_METRIC = "mIoU of unseen views after that"
COMPARISON_FRAME_COUNT = 6
COMPARISON_WIDTH_PX = 160
STREAM_FRAME_COUNT = 90
STREAM_RATE_HZ = 30
STREAM_PAN_RAD_PER_S = 0.5
QUERY_REPEAT_COUNT = 5
CLICK_COUNT = 9


def compare_kernels(device: ComparingDevice) -> list[Comparison]:
    """Return a comparison for every kernel. One that was never launched does not agree."""
    device.run_test_kernel()
    Mapper.warm_up(device)
    scene = create_boxes_dataset(COMPARISON_FRAME_COUNT, COMPARISON_WIDTH_PX)
    # Axis-aligned faces would lie exactly on thresholds, where rounding decides the result.
    tilt = look_at((0, 0, 0), (1, 2, 3))
    scene = replace(scene, poses=tilt @ scene.poses)
    for dataset in (scene, scene.select_streams("color", "labels")):
        mapper = Mapper(Config(max_depth=4.0), device=device)
        _add_frames(mapper, dataset)
        mapper.train(steps=2 * device.steps_per_readback)
        for request in mapper.requests(2):
            mapper.answer(request.id, request.id)
        mapper.render(scene.camera, scene.poses[0])
        mapper.cloud()
    return [
        device.comparisons.get(kernel, Comparison(get_kernel_name(kernel))) for kernel in KERNELS
    ]


def measure_device(
    device: Device, train_set: Dataset, test_set: Dataset, seconds: float
) -> dict[str, float]:
    """Map `train_set` for `seconds`, and return speed and accuracy figures by description."""
    Mapper.warm_up(device)
    mapper = Mapper(device=device)
    adding_s = _add_frames(mapper, train_set)
    steps_per_s = _measure_training(mapper, max(seconds - adding_s, 0))
    rays_per_s = steps_per_s * device.rays_per_step
    miou = _compute_miou(mapper, test_set)

    camera = test_set.camera.resized(640, 480)
    depth = mapper.render(camera, test_set.poses[0]).depth
    points = transform_points(test_set.poses[0], camera.unproject(depth)[depth > 0])
    click_points = points[:: len(points) // CLICK_COUNT]
    stream_s = _measure_stream(mapper, device, camera, train_set.poses[0])
    view_s = _measure_median([partial(mapper.render, camera, pose) for pose in test_set.poses])
    query_s = _measure_median([partial(mapper.query, points)] * QUERY_REPEAT_COUNT)
    click_s = _measure_median([partial(_click_and_query, mapper, point) for point in click_points])
    return {
        "Adding a keyframe (ms)": 1e3 * adding_s / len(mapper.keyframes),
        "Adding a 640x480 frame of a 30 Hz stream, mean (ms)": 1e3 * stream_s,
        f"Training until {seconds:g} s have passed (million rays a second)": rays_per_s / 1e6,
        MIOU_METRIC: miou,
        "A 640x480 view (ms)": 1e3 * view_s,
        "Query (million points a second)": len(points) / query_s / 1e6,
        "A click and its result (ms)": 1e3 * click_s,
    }


def _synchronize(mapper: Mapper) -> None:
    """Wait for all launched kernels, by copying a result to the host."""
    mapper.query(np.zeros((1, 3)))


def _add_frames(mapper: Mapper, dataset: Dataset) -> float:
    """Add all frames, and return the duration in seconds, without that of reading them."""
    frames = [dataset.read_images(index) for index in range(len(dataset))]
    start = time.perf_counter()
    for pose, stamp, images in zip(dataset.poses, dataset.stamps, frames):
        mapper.add_frame(dataset.camera, pose, stamp, images.depth, images.color, images.labels)
    _synchronize(mapper)
    return time.perf_counter() - start


def _measure_training(mapper: Mapper, seconds: float) -> float:
    """Train for `seconds` or one step, and return the steps per second."""
    start = time.perf_counter()
    step_count = mapper.train(seconds=seconds) or mapper.train(steps=1)
    _synchronize(mapper)
    return step_count / (time.perf_counter() - start)


def _compute_miou(mapper: Mapper, dataset: Dataset) -> float:
    confusion = ConfusionMatrix()
    for index, pose in enumerate(dataset.poses):
        true_labels = dataset.read_images(index).labels
        assert true_labels is not None
        confusion.add(true_labels, mapper.render(dataset.camera, pose).labels)
    return confusion.compute_scores()["miou"]


def _measure_stream(scene: Mapper, device: Device, camera: Camera, first_pose: np.ndarray) -> float:
    """Return the mean seconds to add a frame to a new map, as `camera` pans across `scene`."""
    angles_rad = np.arange(STREAM_FRAME_COUNT) * STREAM_PAN_RAD_PER_S / STREAM_RATE_HZ
    pan_rotations = Rotation.from_rotvec(np.outer(angles_rad, (0, 1, 0))).as_matrix()
    poses = np.repeat(first_pose[None], STREAM_FRAME_COUNT, axis=0)
    poses[:, :3, :3] = first_pose[:3, :3] @ pan_rotations
    views = [scene.render(camera, pose) for pose in poses]
    mapper = Mapper(device=device)
    start = time.perf_counter()
    for index, (pose, view) in enumerate(zip(poses, views)):
        mapper.add_frame(camera, pose, index / STREAM_RATE_HZ, view.depth, view.color)
    _synchronize(mapper)
    return (time.perf_counter() - start) / STREAM_FRAME_COUNT


def _click_and_query(mapper: Mapper, point: np.ndarray) -> None:
    label = mapper.add_label(point, f"clicked {len(mapper.labels)}")
    mapper.query(label.points)


def _measure_median(calls: list[Callable[[], object]]) -> float:
    """Return the median duration in seconds. Each call must copy its result to the host."""
    timestamps = [time.perf_counter()]
    for call in calls:
        call()
        timestamps.append(time.perf_counter())
    return float(np.median(np.diff(timestamps)))
