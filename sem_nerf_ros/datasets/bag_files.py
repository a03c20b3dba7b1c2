"""The readable files of a recording that was split, or not closed by its recorder."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from rosbags.highlevel import AnyReader

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.datasets.bag_messages import load_typestore
from sem_nerf_ros.datasets.listing import list_entries

STORAGE_FILE_PATTERN = re.compile(
    r"(?P<name>.+?)(_(?P<index>\d+))?\.(db3|mcap|bag)(\.active)?(\.zstd)?"
)
REPAIR_COMMANDS = {  # by suffix
    ".mcap": "mcap recover {path} -o recovered.mcap",
    ".db3": "sqlite3 {path} .recover | sqlite3 recovered.db3",
    ".bag": "rosbag reindex {path}",
    ".active": "rosbag reindex {path}`, and remove the suffix `.active",
}


def list_storage_files(directory: Path) -> list[Path]:
    return [
        path
        for path in list_entries(directory).values()
        if STORAGE_FILE_PATTERN.fullmatch(path.name) and path.is_file()
    ]


def find_readable_files(path: Path, error: Exception) -> tuple[list[Path], list[str]]:
    """Return the files of a bag that failed to open with `error`, and warnings for the others."""
    files = list_storage_files(path)
    if not files:
        raise InputError(describe_error(path, error))
    matches = filter(None, (STORAGE_FILE_PATTERN.fullmatch(file.name) for file in files))
    if len({match["name"] for match in matches}) > 1:
        raise InputError(f"{path} holds several recordings; name one file, such as {min(files)}")
    readable_files = []
    warnings = []
    for file in files:
        try:
            with AnyReader([file], default_typestore=load_typestore()):
                readable_files.append(file)
        except Exception as file_error:  # damage also surfaces in SQLite, a decompressor or struct
            if file.with_suffix("") not in files:  # or else it has been decompressed already
                warnings.append(describe_error(file, file_error))
    if not readable_files:
        raise InputError(warnings[0])
    return readable_files, [f"{warning}. The other files are read" for warning in warnings]


def _describe_repair(path: Path) -> str:
    quoted_path = shlex.quote(str(path))
    if path.is_dir():
        return "name one of its files, to find which is damaged and how to repair it"
    if path.suffix == ".zstd":
        return f"it is compressed, so run `zstd -d {quoted_path}`"
    if path.suffix not in REPAIR_COMMANDS:
        return "a bag is a rosbag2 directory, or a .db3, .mcap or .bag file"
    command = REPAIR_COMMANDS[path.suffix].format(path=quoted_path)
    return f"if it is truncated or damaged, as after a crash, run `{command}`"


def describe_error(path: Path, error: Exception) -> str:
    cause = " ".join(str(error).split()).rstrip(".") or repr(error)
    return f"cannot read the bag {path}: {cause}; {_describe_repair(path)}"
