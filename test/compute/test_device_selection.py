"""`device=auto` on a machine that has a simulated NVIDIA device file."""

import fcntl

import pytest

from sem_nerf_ros.compute import device_selection, gpu_check
from sem_nerf_ros.compute.device import HOST, Device
from sem_nerf_ros.compute.device_selection import describe_auto_device, open_device
from sem_nerf_ros.compute.gpu_check import GpuCheck

GPU = Device()


@pytest.fixture(autouse=True)
def simulate_gpu(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # so the real check fails on any machine
    monkeypatch.setattr(device_selection, "NVIDIA_DEVICE_FILES", [__file__])
    monkeypatch.setattr(device_selection, "_validate_gpu_libraries", lambda name: None)
    monkeypatch.setattr(device_selection, "open_gpu", lambda name: GPU)
    monkeypatch.setattr(device_selection, "_auto_selection", device_selection._AutoSelection())
    monkeypatch.setattr(gpu_check, "describe_gpu", lambda name: "card A, numba 1")


def open_after_restart():
    device_selection._auto_selection = device_selection._AutoSelection()
    return open_device("auto")


def test_unchecked_gpu_is_checked_in_background_and_failure_is_cached(monkeypatch, caplog):
    assert open_device("auto") is HOST
    assert "being compared with the CPU" in caplog.text
    check = GpuCheck.for_device("cuda")
    with check.log_path.open() as log:
        fcntl.flock(log, fcntl.LOCK_EX)  # held until the check exits
    assert "status 2 (sem-nerf: torch" in describe_auto_device()
    monkeypatch.setattr(GpuCheck, "start", lambda self: pytest.fail("the check ran again"))
    assert open_after_restart() is HOST
    assert "the GPU check failed" in describe_auto_device()


def test_passed_check_applies_after_restart_and_to_same_versions_only(monkeypatch):
    started_checks = []
    monkeypatch.setattr(GpuCheck, "start", lambda self: started_checks.append(self))
    assert open_device("auto") is HOST
    started_checks[0].write_failure("")
    assert open_device("auto") is HOST
    assert "the next start uses it" in describe_auto_device()
    assert open_after_restart() is GPU
    assert describe_auto_device() == ""
    monkeypatch.setattr(gpu_check, "describe_gpu", lambda name: "card A, numba 2")
    assert open_after_restart() is HOST
    assert len(started_checks) == 2


def test_only_one_check_runs_at_a_time(monkeypatch):
    check = GpuCheck.for_device("cuda")
    check.log_path.parent.mkdir()
    monkeypatch.setattr(
        gpu_check.subprocess, "run", lambda *_, **__: pytest.fail("a second check started")
    )
    with check.log_path.open("w") as log:
        fcntl.flock(log, fcntl.LOCK_EX)
        assert open_device("auto") is HOST


def test_unwritable_cache_falls_back_to_cpu(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", __file__)
    assert open_device("auto") is HOST
    assert "XDG_CACHE_HOME" in describe_auto_device()
