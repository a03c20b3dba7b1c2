"""The cached result of comparing a GPU with the CPU, which decides whether `device=auto` uses it.

A result holds for one card, driver, set of library versions and version of this package's source.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_LIBRARIES = ("torch", "numba", "numba-cuda", "numpy")
_NICE_INCREMENT = 10  # mapping on the CPU has priority over the check
_MAX_CAUSE_LENGTH = 400


def describe_gpu(device_name: str) -> str:
    """Return the card's model and the versions of the software that runs kernels on it."""
    import torch  # imported only for a GPU, since the import takes seconds
    from cuda.bindings import driver

    card = torch.cuda.get_device_name(device_name)
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    _, driver_version = driver.cuDriverGetVersion()  # 1000 * major + 10 * minor
    major, minor = divmod(driver_version // 10, 100)
    return f"{card}; driver for CUDA {major}.{minor}, CUDA {torch.version.cuda}, {libraries}"


@dataclass(frozen=True)
class GpuCheck:
    device_name: str
    result_path: Path

    @classmethod
    def for_device(cls, device_name: str) -> GpuCheck:
        digest = hashlib.sha256(describe_gpu(device_name).encode())
        for path in sorted(_PACKAGE_DIRECTORY.rglob("*.py")):
            digest.update(path.read_bytes())
        cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        file_name = f"gpu_check_{digest.hexdigest()[:16]}.json"
        return cls(device_name, cache_home / "sem_nerf_ros" / file_name)

    @property
    def log_path(self) -> Path:
        return self.result_path.with_suffix(".log")

    def read_failure(self) -> str | None:
        """Return the cause of a failure, "" for a pass, or None if there is no result."""
        try:
            return str(json.loads(self.result_path.read_bytes())["failure"])
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def write_failure(self, failure: str) -> None:
        """Cache a result. An empty `failure` means that the check passed."""
        self.result_path.parent.mkdir(parents=True, exist_ok=True)
        self.result_path.write_text(json.dumps({"failure": failure}))

    def start(self) -> None:
        """Run the check in a process that may outlive this one, unless one is running already."""
        self.result_path.parent.mkdir(parents=True, exist_ok=True)
        with self.log_path.open("ab") as log:
            try:
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)  # the child inherits the lock
            except BlockingIOError:
                return
            log.truncate(0)
            # The shell exits at once, so the check leaves no zombie process in a long-lived parent.
            command = [sys.executable, "-m", __name__, self.device_name, str(self.result_path)]
            subprocess.run(
                ["/bin/sh", "-c", '"$@" &', "sh", *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=_PACKAGE_DIRECTORY.parent,
                start_new_session=True,
                check=True,
            )

    def run_supervised(self) -> None:
        """Run `sem-nerf gpu`, which caches its own result, and cache a crash of it as a failure."""
        os.nice(_NICE_INCREMENT)
        command = [sys.executable, "-m", "sem_nerf_ros", "gpu", "--device", self.device_name]
        status = subprocess.run(command, check=False).returncode
        if self.read_failure() is None:
            last_line = self.log_path.read_text(errors="replace").strip().rpartition("\n")[2]
            self.write_failure(f"it exited with status {status} ({last_line[:_MAX_CAUSE_LENGTH]})")


if __name__ == "__main__":
    GpuCheck(sys.argv[1], Path(sys.argv[2])).run_supervised()
