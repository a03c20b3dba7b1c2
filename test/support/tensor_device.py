"""A device that tests the host code of the CUDA path without a GPU."""

import torch

from sem_nerf_ros.compute.cuda import CudaDevice, map_tensors
from sem_nerf_ros.compute.device import HOST


class TensorDevice(CudaDevice):
    """Holds arrays in torch's tensors as a GPU does, and runs the CPU's kernels over them."""

    def __init__(self):
        super().__init__("cpu")

    def run(self, kernel, item_count, *arguments, chunk=256):
        HOST.run(kernel, item_count, *map_tensors(arguments, to_numpy), chunk=chunk)


def to_numpy(tensor):
    assert tensor.is_contiguous()
    with torch._C.DisableTorchFunction():
        return tensor.numpy()
