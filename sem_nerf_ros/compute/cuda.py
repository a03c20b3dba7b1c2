"""Kernels on an NVIDIA GPU: torch owns the memory and the stream, and the driver launches."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from cuda.bindings import driver
from numpy.typing import DTypeLike

from sem_nerf_ros.compute.cuda_compiler import get_dispatcher
from sem_nerf_ros.compute.device import Array, Device
from sem_nerf_ros.compute.kernel import Kernel
from sem_nerf_ros.compute.parameters import ParameterFlattener

THREADS_PER_BLOCK = 64
_LaunchOptions = ctypes.c_size_t * 5
# By device name, kernel and argument signature.
_functions: dict[tuple[str, Kernel, Hashable], driver.CUfunction] = {}


@Kernel
def _write_indices(i: int, indices: Array) -> None:
    indices[i] = i


class CudaDevice(Device):
    rays_per_step = 32768
    steps_per_readback = 8
    preserves_item_order = False
    has_fixed_point_voxels = False
    can_reserve_memory = False
    recoverable_errors = (*Device.recoverable_errors, torch.cuda.OutOfMemoryError)

    def __init__(self, name: str) -> None:
        self.name = name
        self._device = torch.device("cuda:0" if name == "cuda" else name)
        self._flattener = ParameterFlattener()

    def run_test_kernel(self) -> CudaDevice:
        """Compile and run a trivial kernel, check its result, and return this device."""
        indices = self.zeros(3, np.int32)
        self.run(_write_indices, len(indices), indices)
        if self.get(indices).tolist() != [0, 1, 2]:
            raise RuntimeError("a test kernel gave a wrong result")
        return self

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        return torch.zeros(shape, dtype=_to_torch_dtype(np.dtype(dtype)), device=self._device)

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        return torch.empty(shape, dtype=_to_torch_dtype(np.dtype(dtype)), device=self._device)

    def prefault_pages(self, spare_rows: list[Array]) -> None:
        """Do nothing: GPU memory is committed when it is allocated."""

    def compute_cumulative_sum(self, array: Array) -> Array:
        return torch.cumsum(array, 0, dtype=torch.float64)

    def put(self, array: np.ndarray) -> Array:
        """The driver stages pageable memory before it returns, so the caller may reuse `array`."""
        source = torch.from_numpy(super().put(array))
        return source.to(self._device, non_blocking=True, copy=True)

    def get(self, array: Array) -> np.ndarray:
        return array.to("cpu", copy=True).numpy()

    def run(self, kernel: Kernel, item_count: int, *arguments: Any, chunk: int = 256) -> None:
        """Launch `kernel` asynchronously.

        It runs on torch's stream, so torch does not reuse freed memory until the kernel is done.
        """
        if item_count:
            self.launch(kernel, int(item_count), arguments)

    def launch(self, kernel: Kernel, item_count: int, arguments: tuple[Any, ...]) -> None:
        parameters = self._flattener.flatten((item_count, arguments))
        key = self.name, kernel, parameters.signature
        stream = torch.cuda.current_stream(self._device).cuda_stream
        # This thread may have no current context, or that of another card.
        _call_driver(driver.cuCtxPushCurrent, _get_context(self._device.index))
        try:
            if key not in _functions:
                _functions[key] = _load_function(kernel, arguments)
            _launch_function(_functions[key], item_count, parameters.pack(), stream)
        finally:
            driver.cuCtxPopCurrent()


def _load_function(kernel: Kernel, arguments: tuple[Any, ...]) -> driver.CUfunction:
    """Load `kernel`, compiled for the types of `arguments`, into the current context."""
    compiled = get_dispatcher(kernel).compile((numba.int64, infer_types(arguments)))
    return driver.CUfunction(int(compiled.library.get_cufunc().handle))


def _launch_function(
    function: driver.CUfunction, thread_count: int, parameters: bytes, stream: int
) -> None:
    buffer = ctypes.create_string_buffer(parameters)
    size = ctypes.c_size_t(len(parameters))
    extra = _LaunchOptions(
        driver.CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT,
        ctypes.addressof(buffer),
        driver.CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT,
        ctypes.addressof(size),
        driver.CU_LAUNCH_PARAM_END_AS_INT,
    )
    grid = -(-thread_count // THREADS_PER_BLOCK), 1, 1
    block = THREADS_PER_BLOCK, 1, 1
    _call_driver(
        driver.cuLaunchKernel, function, *grid, *block, 0, stream, 0, ctypes.addressof(extra)
    )


def infer_types(arguments: tuple[Any, ...]) -> numba.types.Type:
    """Return the Numba type of `arguments`, with each tensor as a contiguous array."""
    return numba.typeof(map_tensors(arguments, _create_placeholder_array))


def _create_placeholder_array(tensor: torch.Tensor) -> np.ndarray:
    return torch.empty((1,) * tensor.ndim, dtype=tensor.dtype).numpy()


def map_tensors(value: Any, convert: Callable[[torch.Tensor], Any]) -> Any:
    """Return `value` with `convert` applied to each tensor in it."""
    if isinstance(value, tuple):
        items = [map_tensors(item, convert) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, np.ndarray):
        raise TypeError("a kernel was given a host array; pass it through Device.put")
    return convert(value) if isinstance(value, torch.Tensor) else value


@cache
def _to_torch_dtype(dtype: np.dtype) -> torch.dtype:
    return getattr(torch, dtype.name)


@cache
def _get_context(device_index: int) -> driver.CUcontext:
    """Return the card's primary context, which torch and numba-cuda use too."""
    (device,) = _call_driver(driver.cuDeviceGet, device_index)
    return _call_driver(driver.cuDevicePrimaryCtxRetain, device)[0]


def _call_driver(function: Callable[..., Any], *arguments: Any) -> list[Any]:
    status, *results = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"{function.__name__} failed with {status.name}")
    return results
