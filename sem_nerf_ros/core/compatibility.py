"""Rejects combinations of Python and library versions that compute wrong results."""

import sys

import numpy as np


def check_numpy_version() -> None:
    """Raise ImportError for numpy before 2.3 on Python 3.14 or later.

    Those releases reuse a large operand whose reference count is 1 as the output buffer. From
    Python 3.14 a local variable can have that count, so `b = a + 1` overwrites `a`.
    """
    if sys.version_info >= (3, 14) and np.lib.NumpyVersion(np.__version__) < "2.3.0":
        raise ImportError(
            f"numpy {np.__version__} corrupts arrays on Python 3.14 and later; "
            f'run: {sys.executable} -m pip install "numpy>=2.3"'
        )
