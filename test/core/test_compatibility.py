"""The package rejects a numpy that corrupts arrays on the running Python."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("python_version", "numpy_version", "is_rejected"),
    [
        ((3, 14), "1.26.4", True),
        ((3, 14), "2.2.6", True),
        ((3, 14), "2.3.4", False),
        ((3, 12), "1.26.4", False),
    ],
)
def test_import_checks_the_numpy_version(python_version, numpy_version, is_rejected):
    code = (
        f"import sys, numpy; numpy.__version__ = {numpy_version!r}; "
        f"sys.version_info = {python_version}; import sem_nerf_ros"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode != 0) == is_rejected, result.stderr
    assert ('pip install "numpy>=2.3"' in result.stderr) == is_rejected
