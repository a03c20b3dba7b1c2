"""Selection of the interpreter and rebuilding of the environment, in a copy of the scripts."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
VERSION = "{}.{}".format(*sys.version_info)
INTERPRETER = os.path.realpath(sys._base_executable)
SYSTEM_TOOLS = "bash cat cksum dirname flock ln mkdir readlink sed tr".split()


class Checkout:
    """Its PATH has no Python and no installer, until a test adds one."""

    def __init__(self, directory):
        self.root = directory / "check out"
        self.bin = directory / "bin"
        self.venv = self.root / ".venv" / "standalone"
        self.environment = {"PATH": str(self.bin), "HOME": str(directory)}
        shutil.copytree(ROOT / "scripts", self.root / "scripts")
        (self.root / "setup.py").touch()
        (self.root / ".python-version").write_text(f"{VERSION}\n")
        self.bin.mkdir()
        for tool in SYSTEM_TOOLS:
            (self.bin / tool).symlink_to(shutil.which(tool))
        write_script(self.bin / "python3", "exit 127")  # as a shim of an inactive version does

    def run_script(self, name, *arguments):
        command = [self.root / "scripts" / name, *arguments]
        return subprocess.run(
            command, env=self.environment, cwd="/", capture_output=True, text=True
        )

    def select_interpreter(self):
        return self.run_script("setup/python").stdout.strip()


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def link_interpreter(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(INTERPRETER)


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


@pytest.mark.parametrize(
    "path", [f"bin/python{VERSION}", f".pyenv/versions/{VERSION}.1/bin/python3"]
)
def test_an_installed_interpreter_is_found_behind_a_failing_shim(checkout, tmp_path, path):
    write_script(tmp_path / "shims" / f"python{VERSION}", "echo not found >&2; exit 127")
    checkout.environment["PATH"] = f"{tmp_path / 'shims'}:{checkout.bin}"
    link_interpreter(tmp_path / path)
    assert checkout.select_interpreter() == INTERPRETER


def test_another_version_is_rejected_with_installation_commands(checkout):
    (checkout.root / ".python-version").write_text("3.99\n")
    link_interpreter(checkout.bin / "python3.99")
    write_script(checkout.bin / "uv", "exit 1")
    result = checkout.run_script("setup/python")
    assert result.returncode == 1 and not result.stdout
    assert "uv python install 3.99" in result.stderr and "pyenv install 3.99" in result.stderr


def test_uv_installs_a_missing_interpreter(checkout):
    body = f'case $2 in install) ln -s "{INTERPRETER}" "$HOME/$3";; find) echo "$HOME/$4";; esac'
    write_script(checkout.bin / "uv", body)
    assert checkout.select_interpreter() == INTERPRETER


def test_conda_is_tried_after_uv_fails(checkout):
    write_script(checkout.bin / "uv", "exit 1")
    write_script(
        checkout.bin / "conda", f'mkdir -p "$5/bin" && ln -s "{INTERPRETER}" "$5/bin/python3"'
    )
    assert checkout.select_interpreter() == INTERPRETER


def test_a_sourced_ros_overrides_the_version_file(checkout, tmp_path):
    (checkout.root / ".python-version").write_text("3.99\n")
    prefix = tmp_path / "ros"
    link_interpreter(prefix / "bin" / "python3")
    checkout.environment.update(ROS_DISTRO="lyrical", AMENT_PREFIX_PATH=f"/nonexistent:{prefix}")
    assert "no Python can import rclpy" in checkout.run_script("setup/python").stderr
    (prefix / "rclpy").mkdir()
    checkout.environment["PYTHONPATH"] = str(prefix)
    assert checkout.select_interpreter() == INTERPRETER


def test_only_an_environment_of_another_interpreter_is_rebuilt(checkout):
    link_interpreter(checkout.bin / f"python{VERSION}")
    setup = checkout.root / "scripts" / "setup"
    write_script(setup / "environment", f'echo updating; exec "{setup}/venv" "$1"')  # no libraries
    write_script(checkout.venv / "bin" / "python", "echo Python 3.9.0; exit 1")
    marker = checkout.venv / "marker"
    marker.touch()

    result = checkout.run_script("run", "python", "-c", "import sys; print(sys.prefix)")
    assert result.stdout.strip() == str(checkout.venv) and not marker.exists()
    assert checkout.run_script("run", "python", "-V").stderr == ""

    marker.touch()
    (checkout.root / "setup.py").write_text("# a new dependency\n")
    assert "updating" in checkout.run_script("run", "python", "-V").stderr and marker.exists()

    write_script(checkout.venv / "bin" / "python", "echo Python 3.9.0; exit 1")
    (checkout.bin / f"python{VERSION}").unlink()
    result = checkout.run_script("run", "python", "-V")
    assert result.returncode == 1 and "could not be installed" in result.stderr and marker.exists()
