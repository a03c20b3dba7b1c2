"""Nodes as child processes on a private ROS graph, for the demo, benchmarks and tests."""

from __future__ import annotations

import atexit
import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from sem_nerf_ros.ros.common.transport import TRANSPORT_VARIABLES

T = TypeVar("T")

CONDITION_POLL_PERIOD_S = 0.005
STOP_TIMEOUT_S = 30.0  # after which a child is killed
MAX_DOMAIN_ID = 101  # higher ids use ephemeral ports
# Each can connect a node to another graph, whatever its domain id and discovery range.
DISCOVERY_VARIABLES = (
    "ROS_DISCOVERY_SERVER",
    "ROS_SUPER_CLIENT",
    "ROS2_EASY_MODE",
    "ROS_STATIC_PEERS",
    "FASTDDS_ENVIRONMENT_FILE",
    *TRANSPORT_VARIABLES,
)


def enter_private_graph() -> None:
    """Isolate this process and its children from the user's ROS graph and stored maps.

    It edits `os.environ`, so call it before the first node is created.
    """
    for name in (*DISCOVERY_VARIABLES, "RMW_FASTRTPS_USE_QOS_FROM_XML"):
        os.environ.pop(name, None)
    user_domain_id = os.environ.get("ROS_DOMAIN_ID", "").strip().lstrip("0")
    domain_ids = {str(number) for number in range(1, MAX_DOMAIN_ID + 1)} - {user_domain_id}
    ros_home = tempfile.mkdtemp(prefix="sem_nerf_ros_home_")
    atexit.register(shutil.rmtree, ros_home, ignore_errors=True)
    os.environ.update(
        RMW_IMPLEMENTATION="rmw_fastrtps_cpp",  # Zenoh would connect to the robot's router
        ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST",
        ROS_DOMAIN_ID=secrets.choice(list(domain_ids)),
        ROS_HOME=ros_home,  # a node without map_path resumes a map in this directory
        SKIP_DEFAULT_XML_FILE="1",  # Fast DDS would load a profile from the working directory
    )
    if os.environ.get("ROS_DISTRO") == "humble":  # it has no discovery range
        os.environ["ROS_LOCALHOST_ONLY"] = "1"


def wait_until(condition: Callable[[], T | None], description: str, seconds: float = 120.0) -> T:
    """Return the first true value of `condition`, or raise a TimeoutError after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:g} s for {description}")
        time.sleep(CONDITION_POLL_PERIOD_S)
    return value


class Process:
    """A child process whose output is collected in `log`. Leaving `with` sends it SIGINT."""

    def __init__(
        self, command: Sequence[Any], echo: bool = False, env: Mapping[str, str] | None = None
    ) -> None:
        self.log = ""
        self.child = subprocess.Popen(
            [str(argument) for argument in command],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={**os.environ, **(env or {})},
        )
        self._reader_thread = threading.Thread(target=self._read_output, args=(echo,), daemon=True)
        self._reader_thread.start()

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def wait_for_output(self, pattern: str, seconds: float = 300.0) -> re.Match[str]:
        """Wait until the output matches the regular expression `pattern`."""

        def find_match() -> re.Match[str] | None:
            has_exited = not self._reader_thread.is_alive()  # read first: the log is then complete
            match = re.search(pattern, self.log)
            if has_exited and not match:
                raise ChildProcessError(
                    f"the process exited without printing {pattern!r}:\n{self.log}"
                )
            return match

        return wait_until(find_match, repr(pattern), seconds)

    def wait(self, seconds: float | None = None) -> int:
        """Wait for the process to exit, and return its exit code."""
        exit_code = self.child.wait(seconds)
        self._reader_thread.join()
        return exit_code

    def stop(self, stop_signal: signal.Signals = signal.SIGINT) -> int:
        """Send `stop_signal`, and return the exit code."""
        self.child.send_signal(stop_signal)
        try:
            return self.wait(STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            return self.stop(signal.SIGKILL)

    def _read_output(self, echo: bool) -> None:
        assert self.child.stdout
        with self.child.stdout as lines:
            for line in lines:
                self.log += line
                if echo:
                    print(line, end="", file=sys.stderr)


def find_executable(name: str) -> Path:
    """Return the path of one of this package's programs in the current Python environment."""
    return Path(sys.executable).with_name(name)


def build_node_command(name: str, namespace: str = "/", **parameters: Any) -> list[str]:
    """Return the command line of one of this package's nodes."""
    command = [str(find_executable(name)), *build_tf_remapping(namespace)]
    command += ["-r", f"__ns:={namespace}"]
    for parameter_name, value in parameters.items():
        command += ["-p", f"{parameter_name}:={json.dumps(value, default=str)}"]
    return command


def build_tf_remapping(namespace: str) -> list[str]:
    """Return ROS arguments that move /tf and /tf_static into `namespace`."""
    arguments = ["--ros-args"]
    for topic in ("/tf", "/tf_static"):
        arguments += ["-r", f"{topic}:={namespace.rstrip('/')}{topic}"]
    return arguments
