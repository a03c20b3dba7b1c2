"""The CUDA path, as far as it can be tested without a GPU."""

import json
import os
import re
import struct
import subprocess
import sys
from collections import namedtuple
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import torch
from box_maps import (
    OBJECT_POINTS,
    TEST,
    TRAIN,
    build_map,
    compute_class_fraction,
    copy_map,
    score_views,
)
from numba import cuda
from tensor_device import TensorDevice
from torch.overrides import TorchFunctionMode

from sem_nerf_ros import InputError, Mapper
from sem_nerf_ros.cli import main
from sem_nerf_ros.compute import device_selection
from sem_nerf_ros.compute.cuda import CudaDevice, infer_types
from sem_nerf_ros.compute.cuda_compiler import get_dispatcher
from sem_nerf_ros.compute.device import HOST
from sem_nerf_ros.compute.device_comparison import Comparison, get_kernel_name
from sem_nerf_ros.compute.kernel import KERNELS
from sem_nerf_ros.compute.parameters import ParameterFlattener
from sem_nerf_ros.evaluation.gpu import MIOU_METRIC, measure_device

pytestmark = pytest.mark.usefixtures("one_torch_thread")

MAX_PARAMETER_BYTES = 4096
COMPUTE_CAPABILITY = (9, 0)
TRANSFER_FUNCTIONS = re.compile(
    r"to|cpu|numpy|item|tolist|tensor|as_tensor|nonzero|__(bool|int|float|index)__"
)


class RecordingDevice(TensorDevice):
    """Records the parameter format of each pair of kernel and argument types."""

    def __init__(self):
        super().__init__()
        self.parameter_formats = {}

    def run(self, kernel, item_count, *arguments, chunk=256):
        parameters = ParameterFlattener().flatten((1, arguments))
        self.parameter_formats[kernel, infer_types(arguments)] = parameters.format
        super().run(kernel, item_count, *arguments, chunk=chunk)


@pytest.fixture(scope="module", autouse=True)
def simulation():
    """Starts first, so that it runs in parallel with the other tests."""
    variables = {"NUMBA_ENABLE_CUDASIM": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", "cuda_simulation"]
    with subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE) as process:
        yield process
        process.kill()


@pytest.fixture(autouse=True)
def forbid_implicit_conversion(monkeypatch):
    """numpy converts a CPU tensor implicitly, but would raise an error for a GPU tensor."""

    def fail_conversion(*_, **__):
        pytest.fail("numpy was given a tensor; use Device.get")

    monkeypatch.setattr(torch.Tensor, "__array__", fail_conversion)


def parse_parameter_bits(ptx):
    entry_signature = ptx[ptx.index(".entry") :].partition(")")[0]
    return list(map(int, re.findall(r"\.param \.[a-z](\d+)", entry_signature)))


def test_every_kernel_compiles_to_ptx(monkeypatch):
    device = RecordingDevice()
    Mapper.warm_up(device.run_test_kernel())
    launched_names = sorted(get_kernel_name(kernel) for kernel, _ in device.parameter_formats)
    assert launched_names == sorted(map(get_kernel_name, KERNELS)), "warm_up must launch each"
    monkeypatch.setattr(
        "numba.cuda.dispatcher.get_current_device",
        lambda: SimpleNamespace(compute_capability=COMPUTE_CAPABILITY),
    )
    for (kernel, types), parameter_format in device.parameter_formats.items():
        name = get_kernel_name(kernel)
        launcher = get_dispatcher(kernel).py_func
        ptx, _ = cuda.compile_ptx(launcher, (numba.int64, types), cc=COMPUTE_CAPABILITY)
        assert ".extern .func" not in ptx, f"{name} allocates, or calls an external function"
        assert parse_parameter_bits(ptx) == [8 * struct.calcsize(code) for code in parameter_format]
        assert struct.calcsize(parameter_format) <= MAX_PARAMETER_BYTES
        if name == "descent.descend":
            assert re.search(r"(atom|red)\S*\.add\.f32", ptx)


def test_parameters_are_aligned_and_follow_replaced_tensor():
    Arrays = namedtuple("Arrays", "values")
    flattener = ParameterFlattener()
    for tensor in (torch.zeros(2, 3), torch.zeros(5, 3)):
        packed = flattener.flatten((True, np.float32(0.5), 7, Arrays(tensor))).pack()
        expected = (True, 0.5, 7, 0, 0, tensor.numel(), 4, tensor.data_ptr(), len(tensor), 3, 12, 4)
        assert struct.unpack("<?3xf10q", packed) == expected
    for invalid in (np.zeros(3), torch.zeros(2, 3).T):
        with pytest.raises(TypeError):
            flattener.flatten((invalid,))


def test_mapping_and_labelling_work_on_tensors():
    mapper = build_map(TRAIN.subsample_frames(2), 16, device=TensorDevice())
    assert score_views(mapper, TEST)["miou"] > 0.9
    mapper.add_label(OBJECT_POINTS["crate"], "basket")
    assert compute_class_fraction(mapper, "crate", "basket") > 0.85
    assert compute_class_fraction(copy_map(mapper), "crate", "basket") > 0.85


def test_mapping_without_depth_works_on_tensors():
    dataset = TRAIN.subsample_frames(4).select_streams("labels")
    mapper = build_map(dataset, 1, device=TensorDevice(), max_depth=4.0)
    assert len(mapper.requests(1)) == 1


def test_training_transfers_data_only_at_readback_steps():
    device = TensorDevice()
    device.rays_per_step = 512
    interval = device.steps_per_readback
    mapper = build_map(TRAIN.subsample_frames(4), 1, device=device)
    transfer_steps = set()

    class TransferRecorder(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            if TRANSFER_FUNCTIONS.fullmatch(function.__name__):
                transfer_steps.add(mapper._backbone.step_count)
            return function(*arguments, **keywords or {})

    with TransferRecorder():
        mapper.train(steps=3 * interval)
    assert transfer_steps == {interval, 2 * interval, 3 * interval}
    assert interval >= 8


def test_benchmark_measures_an_accurate_map(monkeypatch):
    monkeypatch.setattr("sem_nerf_ros.evaluation.gpu.STREAM_FRAME_COUNT", 3)
    metrics = measure_device(HOST, TRAIN.subsample_frames(2), TEST.subsample_frames(2), seconds=0.1)
    assert metrics[MIOU_METRIC] > 0.8
    assert all(0 < value < np.inf for value in metrics.values())


@pytest.mark.parametrize("kernel_name", ["views.draw", "descent.descend"])
def test_comparison_accepts_rounding_and_rejects_errors(kernel_name):
    initial = np.zeros(1000, np.float32)
    expected = np.linspace(1, 2, 1000, dtype=np.float32)

    def is_accepted(actual):
        comparison = Comparison(kernel_name)
        comparison.mismatch_counts[0].add_launch(initial, expected, actual)
        return comparison.agrees

    assert is_accepted(expected * 1.0001)
    assert not Comparison(kernel_name).agrees
    assert not any(map(is_accepted, (initial, -expected, 2 * expected, expected * np.nan)))


@pytest.mark.parametrize(
    ("cuda_version", "gpu_count", "device_name", "remedy"),
    [
        (None, 0, "cuda", "install a CUDA build of torch"),
        ("13.0", 0, "cuda", "nvidia-smi shows CUDA 13"),
        ("13.0", 1, "cuda:1", "torch finds 1"),
        ("12.8", 1, "cuda", r"no kernel image.*numba-cuda\[cu12\]"),
    ],
)
def test_unusable_gpu_is_reported_with_remedy(
    cuda_version, gpu_count, device_name, remedy, monkeypatch, caplog, capsys
):
    def raise_cuda_error(*_):
        raise RuntimeError("CUDA error: no kernel image is available\nfor execution on the device")

    monkeypatch.setattr(torch.version, "cuda", cuda_version)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu_count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    monkeypatch.setattr(CudaDevice, "zeros", raise_cuda_error)
    monkeypatch.setattr(torch.cuda, "get_device_name", raise_cuda_error)
    monkeypatch.setattr(device_selection, "_auto_selection", device_selection._AutoSelection())
    monkeypatch.setattr(device_selection, "NVIDIA_DEVICE_FILES", [__file__])
    with pytest.raises(InputError, match=remedy):
        Mapper(device=device_name)
    assert main(["gpu", "--device", device_name]) == 2
    assert re.fullmatch(f"sem-nerf: .*{remedy}.*\n", capsys.readouterr().err)
    if device_name == "cuda":
        assert Mapper(device="auto").device == "cpu"
        assert re.search(f"Running on the CPU.*{remedy}", caplog.text)


def test_every_kernel_agrees_with_cpu_under_simulator(simulation):
    results = json.loads(simulation.communicate(timeout=500)[0])
    assert sorted(results) == sorted(map(get_kernel_name, KERNELS))
    assert {name: figures for name, (agrees, *figures) in results.items() if not agrees} == {}
