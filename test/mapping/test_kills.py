"""The node is killed at random moments, and restarted."""

import re
import subprocess
import sys

import pytest

pytest.importorskip("rclpy", reason="the node needs ROS 2")


def test_killed_node_restarts_with_every_acknowledged_label(pytestconfig):
    command = [sys.executable, pytestconfig.rootpath / "benchmarks/kills.py", "--kills", "2"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"kills: 2, missing: 0, .*acknowledged: [1-9]", result.stdout)
