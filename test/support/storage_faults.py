"""Real write failures, and a record of a directory's files."""

import resource
from contextlib import contextmanager


@contextmanager
def limit_file_size(max_bytes, pid=0):
    """Make writes of process `pid` beyond `max_bytes` of a file fail, as on a full disk."""
    soft_limit, hard_limit = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (max_bytes, hard_limit))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}
