"""Runs the GPU check under Numba's CUDA simulator, and prints the comparisons as JSON.

The simulator must be enabled before Numba is imported, so test_cuda.py runs this as a process.
"""

import json
import math
import warnings
from collections import Counter

import torch
from tensor_device import TensorDevice, to_numpy

from sem_nerf_ros.compute.cuda import map_tensors
from sem_nerf_ros.compute.cuda_compiler import get_dispatcher
from sem_nerf_ros.compute.device_comparison import ComparingDevice
from sem_nerf_ros.evaluation.gpu import compare_kernels
from sem_nerf_ros.training.descent import PASS_COUNT

RAY_COUNT = 24
MAX_ITEM_COUNT = RAY_COUNT * PASS_COUNT
REPEAT_ITEM_FACTOR = 4
THREADS_PER_BLOCK = 5
SAMPLED_LAUNCHES = (2, 12, 30)


class SimulatedDevice(ComparingDevice):
    """Compares only the first items of a few launches, since a simulated thread is slow.

    The comparison runs on copies, and the CPU computes the results that the mapper uses.
    """

    rays_per_step = RAY_COUNT

    def __init__(self):
        super().__init__("cpu")
        self.launch_counts = Counter()

    def run(self, kernel, item_count, *arguments, chunk=256):
        self.launch_counts[kernel] += 1
        is_compared = kernel in self.comparisons and self.comparisons[kernel].changed_count > 0
        if not is_compared or self.launch_counts[kernel] in SAMPLED_LAUNCHES:
            copies = map_tensors(arguments, torch.clone)
            # A grid's first voxels are empty, so a kernel that has written nothing gets more items.
            is_repeat = kernel in self.comparisons and not is_compared
            max_item_count = MAX_ITEM_COUNT * (REPEAT_ITEM_FACTOR if is_repeat else 1)
            super().run(kernel, min(item_count, max_item_count), *copies, chunk=chunk)
        TensorDevice().run(kernel, item_count, *arguments, chunk=chunk)

    def launch(self, kernel, item_count, arguments):
        """The simulator has no driver, and takes host arrays."""
        block_count = math.ceil(item_count / THREADS_PER_BLOCK)
        configured_kernel = get_dispatcher(kernel)[block_count, THREADS_PER_BLOCK]
        configured_kernel(item_count, map_tensors(arguments, to_numpy))


if __name__ == "__main__":
    warnings.simplefilter("ignore", RuntimeWarning)  # hash functions overflow by design
    torch.set_num_threads(1)
    results = {
        comparison.name: [comparison.agrees, comparison.changed_count, comparison.difference]
        for comparison in compare_kernels(SimulatedDevice())
    }
    print(json.dumps(results))
