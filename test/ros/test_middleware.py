"""The private graph and the Fast DDS profiles, with the installed middleware."""

import json
import os
import re
import subprocess
import sys

import pytest

from sem_nerf_ros.ros.common import transport

PUBLISHER_CODE = """
import rclpy
from rcl_interfaces.msg import Log
rclpy.init()
rclpy.create_node("probe").create_publisher(Log, "probe", 1)
"""
USER_VARIABLES = (
    "ROS_DISCOVERY_SERVER",
    "ROS_SUPER_CLIENT",
    "ROS2_EASY_MODE",
    "ROS_STATIC_PEERS",
    "FASTDDS_ENVIRONMENT_FILE",
    "FASTRTPS_DEFAULT_PROFILES_FILE",
    "FASTDDS_DEFAULT_PROFILES_FILE",
    "FASTDDS_BUILTIN_TRANSPORTS",
    "RMW_IMPLEMENTATION",
    "ROS_HOME",
)


def run_python(code, **variables):
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in transport.PROFILE_VARIABLES.values()
    }
    result = subprocess.run(
        [sys.executable, "-c", code], env=environment | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def test_private_graph_clears_discovery_variables():
    code = """
import json, os
from sem_nerf_ros.ros.tools.process import enter_private_graph
enter_private_graph()
print(json.dumps(dict(os.environ)))
"""
    environment = json.loads(
        run_python(code, ROS_DOMAIN_ID="7", **dict.fromkeys(USER_VARIABLES, "robot"))
    )
    assert [name for name in USER_VARIABLES if environment.get(name) == "robot"] == []
    assert environment["RMW_IMPLEMENTATION"] == "rmw_fastrtps_cpp"
    assert environment["ROS_DOMAIN_ID"] not in ("0", "7")
    assert not os.path.exists(environment["ROS_HOME"])  # removed at exit


def test_private_graph_ignores_profile_in_working_directory(tmp_path, monkeypatch):
    pytest.importorskip("rclpy")
    for name in ("DEFAULT_FASTRTPS_PROFILES.xml", "DEFAULT_FASTDDS_PROFILES.xml"):
        (tmp_path / name).write_text(
            "<profiles><participant profile_name='a'><unknown/></participant></profiles>"
        )
    monkeypatch.chdir(tmp_path)
    assert "XMLPARSER" in run_python(PUBLISHER_CODE, SKIP_DEFAULT_XML_FILE="0")
    assert "XMLPARSER" not in run_python(PUBLISHER_CODE)


@pytest.mark.parametrize(
    ("major_version", "variable", "tag"),
    [
        (2, "FASTRTPS_DEFAULT_PROFILES_FILE", "heartbeatPeriod"),
        (3, "FASTDDS_DEFAULT_PROFILES_FILE", "heartbeat_period"),
    ],
)
def test_major_version_selects_variable_and_heartbeat_tag(
    monkeypatch, major_version, variable, tag
):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(transport, "detect_fast_dds_version", lambda: major_version)
    transport.tune_fast_dds()
    assert list(os.environ) == [variable]
    with open(os.environ[variable]) as profile:
        assert re.findall(r"<(heartbeat\w+)>", profile.read()) == [tag]


@pytest.mark.parametrize("use_udp", [False, True])
def test_both_versions_have_the_same_settings(use_udp):
    def read_settings(major_version):
        text = transport.get_profile_path(major_version, use_udp).read_text()
        return re.sub(r'<!--.*?-->|xmlns="[^"]*"', "", text, flags=re.DOTALL)

    assert read_settings(2).replace("heartbeatPeriod", "heartbeat_period") == read_settings(3)


@pytest.mark.parametrize("use_udp", [False, True])
def test_installed_fast_dds_accepts_only_its_own_profile(use_udp):
    pytest.importorskip("rclpy")
    installed_version = transport.detect_fast_dds_version()
    variable = transport.PROFILE_VARIABLES[installed_version]
    for major_version in (2, 3):
        profile_path = transport.get_profile_path(major_version, use_udp)
        log = run_python(PUBLISHER_CODE, **{variable: str(profile_path)})
        assert ("XMLPARSER" in log) == (major_version != installed_version), log
