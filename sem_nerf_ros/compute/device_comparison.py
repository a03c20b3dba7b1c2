"""A GPU that repeats each launch on the CPU, from the same input, and counts the mismatches."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from sem_nerf_ros.compute.cuda import CudaDevice, map_tensors
from sem_nerf_ros.compute.device import HOST
from sem_nerf_ros.compute.kernel import Kernel

FLOAT_TOLERANCE = 2e-3  # absolute and relative
MAX_MISMATCH_FRACTION = 0.02  # rounding moves a few rays across a threshold
# Adagrad's steps depend on the order of the samples, so only the update as a whole can agree.
ORDER_DEPENDENT_KERNELS = {"descent.descend"}
MAX_RELATIVE_ERROR = 0.5


@dataclass
class MismatchCount:
    """Statistics of the values in one kernel argument that either device changed."""

    changed_count: int = 0
    mismatch_count: int = 0
    squared_change: float = 0.0
    squared_error: float = 0.0

    def add_launch(self, initial: np.ndarray, expected: np.ndarray, actual: np.ndarray) -> None:
        is_changed = (expected != initial) | (actual != initial)
        initial = initial[is_changed]
        expected = expected[is_changed]
        actual = actual[is_changed]
        self.changed_count += len(initial)
        if initial.dtype.kind != "f":
            self.mismatch_count += int((actual != expected).sum())
            return
        is_close = np.isclose(actual, expected, FLOAT_TOLERANCE, FLOAT_TOLERANCE, equal_nan=True)
        self.mismatch_count += int((~is_close).sum())
        self.squared_change += float(np.square(expected - initial, dtype=float).sum())
        self.squared_error += float(np.square(actual - expected, dtype=float).sum())

    @property
    def mismatch_fraction(self) -> float:
        return self.mismatch_count / self.changed_count

    @property
    def relative_error(self) -> float:
        """|actual - expected| / |expected - initial|, in the Euclidean norm."""
        return (self.squared_error / (self.squared_change + 1e-30)) ** 0.5


@dataclass
class Comparison:
    """The result for one kernel. `mismatch_counts` has an entry for each array argument."""

    name: str
    launch_count: int = 0
    mismatch_counts: defaultdict[int, MismatchCount] = field(
        default_factory=lambda: defaultdict(MismatchCount)
    )

    @property
    def changed_count(self) -> int:
        return sum(count.changed_count for count in self.mismatch_counts.values())

    @property
    def difference(self) -> float:
        """The largest difference of any argument, on the scale of `limit`."""
        counts = [count for count in self.mismatch_counts.values() if count.mismatch_count]
        if self.name in ORDER_DEPENDENT_KERNELS:
            differences = [count.relative_error for count in counts]
        else:
            differences = [count.mismatch_fraction for count in counts]
        return float(np.max(differences, initial=0))  # unlike `max`, it propagates NaN

    @property
    def limit(self) -> float:
        return MAX_RELATIVE_ERROR if self.name in ORDER_DEPENDENT_KERNELS else MAX_MISMATCH_FRACTION

    @property
    def agrees(self) -> bool:
        return self.changed_count > 0 and self.difference <= self.limit


def get_kernel_name(kernel: Kernel) -> str:
    module_name = kernel.body.__module__.rpartition(".")[2]
    return f"{module_name}.{kernel.body.__name__.lstrip('_')}"


class ComparingDevice(CudaDevice):
    rays_per_step = HOST.rays_per_step  # each launch copies the whole batch twice
    empty = CudaDevice.zeros  # a NaN in uninitialised memory would count as a change

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.comparisons: dict[Kernel, Comparison] = {}

    def run(self, kernel: Kernel, item_count: int, *arguments: Any, chunk: int = 256) -> None:
        # Each tensor, its initial values, and the copy that the CPU writes to.
        copies: list[tuple[torch.Tensor, np.ndarray, np.ndarray]] = []

        def copy_to_host(tensor: torch.Tensor) -> np.ndarray:
            initial = self.get(tensor)
            expected = initial.copy()
            copies.append((tensor, initial, expected))
            return expected

        HOST.run(kernel, item_count, *map_tensors(arguments, copy_to_host), chunk=chunk)
        super().run(kernel, item_count, *arguments)
        comparison = self.comparisons.setdefault(kernel, Comparison(get_kernel_name(kernel)))
        comparison.launch_count += 1
        for index, (tensor, initial, expected) in enumerate(copies):
            comparison.mismatch_counts[index].add_launch(initial, expected, self.get(tensor))
