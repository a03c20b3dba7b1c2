"""Where a node keeps its map when `map_path` is empty."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path

from sem_nerf_ros.storage.files import resolve_path

DEFAULT_NODE_NAME = "/semantic_mapper"
MAX_STEM_LENGTH = 128  # leaves room for every suffix within a file name's 255 bytes
TIMESTAMPED_MAP_PATTERN = "????-??-??_??????_????.map"


def get_default_directory() -> Path:
    return resolve_path(os.environ.get("ROS_HOME") or "~/.ros") / "sem_nerf_ros"


def get_default_map_path(node_name: str) -> Path:
    """Return a distinct path for each fully qualified `node_name`: `/a/b` gives `a-b.map`."""
    name = node_name.removeprefix("/")
    stem = name.replace("/", "-")  # no ROS name contains a hyphen
    if not re.fullmatch(r"\w[\w/]*", name, re.ASCII) or len(stem) > MAX_STEM_LENGTH:
        prefix = re.sub(r"[^\w-]", "_", stem, flags=re.ASCII)[:MAX_STEM_LENGTH]
        stem = f"{prefix}+{hashlib.sha256(name.encode()).hexdigest()[:12]}"
    return get_default_directory() / f"{stem}.map"


def find_timestamped_map() -> Path | None:
    """Return the newest default map of a release that named each run's map by its start time."""
    paths = [
        path for path in get_default_directory().glob(TIMESTAMPED_MAP_PATTERN) if path.exists()
    ]
    return max(paths, key=os.path.getmtime, default=None)
