"""Opens a device by name. torch is imported only for a GPU, since the import takes seconds."""

from __future__ import annotations

import importlib.util
import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sem_nerf_ros.compute.device import HOST, Device
from sem_nerf_ros.compute.gpu_check import GpuCheck
from sem_nerf_ros.core.errors import InputError

NVIDIA_DEVICE_FILES = ("/dev/nvidiactl", "/dev/nvmap", "/dev/dxg")  # desktop, Jetson, WSL
_MAX_CAUSE_LENGTH = 300


def open_device(name: str | Device) -> Device:
    """Open `cpu`, `cuda`, `cuda:N` or `auto`, which is the GPU if it has passed `sem-nerf gpu`."""
    if isinstance(name, Device):
        return name
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise InputError(f"the device {name!r} is not auto, cpu, cuda or cuda:N")
    if name == "auto":
        name = _auto_selection.select_device()
    return HOST if name == "cpu" else open_gpu(name)


def open_gpu(name: str) -> Device:
    """Return a GPU that has run a test kernel, or raise an InputError that names the remedy."""
    _validate_gpu_libraries(name)
    with _translate_gpu_errors(name):
        from sem_nerf_ros.compute.cuda import CudaDevice

        return CudaDevice(name).run_test_kernel()


def describe_auto_device() -> str:
    """Return why `device=auto` uses the CPU on a machine with a GPU, or "" if it does not."""
    return _auto_selection.describe_fallback()


class _AutoSelection:
    """Selects once in a process, so that its maps and its compiled kernels share one device."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._device_name = ""
        self._error = ""
        self._unpassed_check: GpuCheck | None = None

    def select_device(self) -> str:
        with self._lock:
            if not self._device_name:
                has_gpu = any(Path(path).exists() for path in NVIDIA_DEVICE_FILES)
                self._device_name = "cuda" if has_gpu and self._try_gpu() else "cpu"
                if reason := self.describe_fallback():
                    logging.getLogger(__name__).warning("Running on the CPU, since %s", reason)
            return self._device_name

    def describe_fallback(self) -> str:
        check = self._unpassed_check
        if check is None:
            return self._error
        failure = check.read_failure()
        if failure is None:
            return (
                f"the GPU is being compared with the CPU (see {check.log_path}); "
                "if it passes, the next start uses it"
            )
        if failure:
            return f"the GPU check failed: {failure}; run `sem-nerf gpu` to repeat it"
        return "the GPU passed its check after this process started; the next start uses it"

    def _try_gpu(self) -> bool:
        """Return whether the GPU is usable now. Start its check if there is no cached result."""
        try:
            _validate_gpu_libraries("cuda")
            with _translate_gpu_errors("cuda"):
                check = GpuCheck.for_device("cuda")
            failure = check.read_failure()
            if failure == "":
                open_gpu("cuda")
                return True
            if failure is None:
                check.start()
            self._unpassed_check = check
        except InputError as error:
            self._error = str(error)
        except OSError as error:
            self._error = (
                f"the GPU check cannot start ({error}); "
                "set XDG_CACHE_HOME to a writable directory, or use device=cuda"
            )
        return False


_auto_selection = _AutoSelection()


def _validate_gpu_libraries(name: str) -> None:
    import torch

    if torch.version.cuda is None:
        raise InputError(
            f"torch {torch.__version__} cannot use a GPU; install a CUDA build of torch"
        )
    if not torch.cuda.is_available():
        raise InputError(
            "torch finds no GPU; check CUDA_VISIBLE_DEVICES, and that nvidia-smi shows "
            f"CUDA {_get_cuda_major_version()} or newer: if not, update the driver or install "
            "a build of torch for its CUDA"
        )
    device_index = int(name.partition(":")[2] or 0)
    device_count = torch.cuda.device_count()
    if device_index >= device_count:
        raise InputError(
            f"there is no device {name}; torch finds {device_count}, counted from cuda:0"
        )
    if importlib.util.find_spec("numba_cuda") is None:
        raise InputError(f"numba-cuda is not installed; {_format_install_command()}")


@contextmanager
def _translate_gpu_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # torch, Numba, NVVM and the driver share no exception type
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:_MAX_CAUSE_LENGTH]
        raise InputError(
            f"{name} cannot run a kernel ({cause}); check that nvidia-smi shows free memory and "
            f"that this build of torch supports the card, and {_format_install_command()} --upgrade"
        ) from error


def _format_install_command() -> str:
    return f"pip install 'numba-cuda[cu{_get_cuda_major_version()}]'"


def _get_cuda_major_version() -> str:
    import torch

    return str(torch.version.cuda).partition(".")[0]
