"""The kernel cache key covers what a kernel uses from other modules, and nothing else."""

import importlib
import sys

import pytest

from sem_nerf_ros.compute.kernel import _call_body, bind_launcher

SOURCES = {
    "__init__": "",
    "constants": """
import numpy as np
LIMIT = 0.1
TABLE = np.array([1, 2])
OFFSET = 3
UNUSED = 4
""",
    "inner": """
from typing import NamedTuple
class Inner(NamedTuple):
    left: int
    right: int
""",
    "helpers": """
from typing import NamedTuple
from sample.constants import TABLE
from sample.inner import Inner
class Outer(NamedTuple):
    inner: Inner
def scale(x, factor=5):
    return factor * TABLE[x]
def report():
    return 'host code'
""",
    "kernels": """
from sample import constants
from sample.constants import LIMIT
from sample.helpers import Outer, scale
def body(outer: Outer):
    return scale(outer.inner.left) + constants.OFFSET > LIMIT
""",
}


def compute_key(directory, old_text="", new_text=""):
    (directory / "sample").mkdir(parents=True)
    for name, source in SOURCES.items():
        (directory / "sample" / f"{name}.py").write_text(source.replace(old_text, new_text))
    sys.path.insert(0, str(directory))
    try:
        body = importlib.import_module("sample.kernels").body
        return bind_launcher(_call_body, body).__qualname__
    finally:
        sys.path.pop(0)
        for name in [name for name in sys.modules if name.partition(".")[0] == "sample"]:
            del sys.modules[name]


@pytest.mark.parametrize(
    ("old_text", "new_text", "is_relevant"),
    [
        ("LIMIT = 0.1", "LIMIT = 0.2", True),
        ("[1, 2]", "[1, 3]", True),
        ("OFFSET = 3", "OFFSET = 4", True),
        ("factor=5", "factor=6", True),
        ("factor * TABLE", "factor + TABLE", True),
        ("left: int\n    right: int", "right: int\n    left: int", True),
        ("UNUSED = 4", "UNUSED = 5", False),
        ("host code", "other host code", False),
    ],
)
def test_key_changes_only_with_kernel_dependencies(old_text, new_text, is_relevant, tmp_path):
    original_key = compute_key(tmp_path / "original")
    edited_key = compute_key(tmp_path / "edited", old_text, new_text)
    assert (original_key != edited_key) == is_relevant
