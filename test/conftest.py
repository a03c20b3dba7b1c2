"""Fixtures for all tests, and a ROS graph that is private to this run and this machine."""

import os
from pathlib import Path

import pytest

from sem_nerf_ros.ros.tools.process import enter_private_graph

enter_private_graph()
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"
os.environ["SEM_NERF_FEATURE_MODEL"] = "none"  # see the fixture `real_features`

pytest_plugins = ["map_fixtures"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep each file in one worker, or each directory that has an `__init__.py`."""
    for item in items:
        group = item.getparent(pytest.Package) or item.getparent(pytest.Module)
        item.add_marker(pytest.mark.xdist_group(group.nodeid))


@pytest.fixture(autouse=True)
def isolate_ros_home(tmp_path_factory, monkeypatch):
    """A node without map_path must not resume the map of another test."""
    monkeypatch.setenv("ROS_HOME", str(tmp_path_factory.mktemp("ros_home")))


@pytest.fixture(scope="module")
def real_features():
    """Mappers, nodes and commands that start within the module use the default feature_model."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("SEM_NERF_FEATURE_MODEL")
        yield


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("SEM_NERF_DATA"):
        pytest.skip("SEM_NERF_DATA does not name the directory of real sequences")
    return Path(os.environ["SEM_NERF_DATA"])
