"""`sem-nerf gpu`: compares a GPU with the CPU, and caches the result for `device=auto`."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

import numpy as np

from sem_nerf_ros.compute.device import HOST, THREAD_COUNT, Device
from sem_nerf_ros.compute.device_selection import open_device
from sem_nerf_ros.compute.gpu_check import GpuCheck, describe_gpu
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.datasets.boxes import create_boxes_dataset
from sem_nerf_ros.datasets.dataset import Dataset
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.sensors.settings import SensorSettings

SYNTHETIC_FRAME_COUNT = 24
SYNTHETIC_WIDTH_PX = 640
MIN_MIOU_RATIO = 0.95  # of the GPU's to the CPU's, after equal training time


def run(arguments: Namespace) -> int:
    if not arguments.device.startswith("cuda"):
        raise InputError(f"--device is {arguments.device!r} but must be cuda or cuda:N")
    gpu = open_device(arguments.device)
    train_set, test_set = _load_scene(arguments.directory)
    print(describe_gpu(gpu.name))
    print(
        "The first run compiles every kernel for both devices, which takes a few minutes.",
        flush=True,
    )
    mismatches = _report_kernel_comparison(gpu)
    if not _report_benchmark(gpu, train_set, test_set, arguments.seconds):
        mismatches.append("the trained map")

    if mismatches:
        difference = f"differs from the CPU in: {', '.join(mismatches)}"
        print(f"\nThe GPU {difference}.")
        _cache_result(gpu, f"it {difference}")
        return 1
    print("\nThe GPU agrees with the CPU.")
    _cache_result(gpu, "")
    return 0


def _load_scene(directory: Path | None) -> tuple[Dataset, Dataset]:
    """Return the even frames for training, and the odd ones for testing."""
    if directory:
        dataset = open_directory(directory, SensorSettings())
    else:
        dataset = create_boxes_dataset(SYNTHETIC_FRAME_COUNT, SYNTHETIC_WIDTH_PX)
    has_streams = {"depth", "labels"} <= set(dataset.streams)
    if not (has_streams and dataset.has_poses and len(dataset) > 1):
        raise InputError(f"{directory} needs two or more frames with poses, depth and true labels")
    return dataset.subsample_frames(2), dataset.select_frames(np.arange(1, len(dataset), 2))


def _report_kernel_comparison(gpu: Device) -> list[str]:
    """Print a table of all kernels, and return the names of those that disagree."""
    # These modules import numba-cuda, whose absence `open_device` must report first.
    from sem_nerf_ros.compute.device_comparison import ComparingDevice
    from sem_nerf_ros.evaluation.gpu import compare_kernels

    comparisons = compare_kernels(ComparingDevice(gpu.name))
    _print_header("Kernel", "Launches", "Values", "Difference", "Limit", "Agrees")
    for comparison in comparisons:
        _print_row(
            comparison.name,
            comparison.launch_count,
            comparison.changed_count,
            f"{comparison.difference:.4f}",
            comparison.limit,
            "yes" if comparison.agrees else "NO",
        )
    return [comparison.name for comparison in comparisons if not comparison.agrees]


def _report_benchmark(gpu: Device, train_set: Dataset, test_set: Dataset, seconds: float) -> bool:
    """Print both devices' figures, and return whether the GPU's map is accurate enough."""
    from sem_nerf_ros.evaluation.gpu import MIOU_METRIC, measure_device

    cpu_metrics = measure_device(HOST, train_set, test_set, seconds)
    gpu_metrics = measure_device(gpu, train_set, test_set, seconds)
    scene = f"{len(train_set)} frames of {train_set.camera.width}x{train_set.camera.height}"
    _print_header(scene, f"CPU, {THREAD_COUNT} threads", "GPU")
    for name, cpu_value in cpu_metrics.items():
        _print_row(name, f"{cpu_value:.3g}", f"{gpu_metrics[name]:.3g}")
    return gpu_metrics[MIOU_METRIC] >= MIN_MIOU_RATIO * cpu_metrics[MIOU_METRIC]


def _cache_result(gpu: Device, failure: str) -> None:
    try:
        GpuCheck.for_device(gpu.name).write_failure(failure)
    except OSError as error:
        print(f"The result cannot be cached, so device=auto ignores it: {error}")


def _print_header(*titles: str) -> None:
    print()
    _print_row(*titles)
    print("|---" * len(titles) + "|")


def _print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
