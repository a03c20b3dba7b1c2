"""A grid as the YAML file and the PGM image that Nav2's map_server loads."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import yaml

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.storage.exports import FilePath
from sem_nerf_ros.storage.files import check_outputs, resolve_path
from sem_nerf_ros.storage.small_files import write_small_file

YAML_SUFFIXES = (".yaml", ".yml")
GRAY_LEVELS = {100: 0, 0: 254, -1: 205}  # by cell value, in the mode "trinary"
OCCUPIED_THRESHOLD = 0.65
FREE_THRESHOLD = 0.196  # just below the darkness of an unknown cell, 50 / 255


def check_map_server_paths(path: FilePath, overwrite: bool, option: str) -> tuple[Path, Path]:
    """Return the paths of the YAML file and the image. An error names `option` as the remedy."""
    yaml_path = resolve_path(path)
    if yaml_path.suffix.lower() not in YAML_SUFFIXES:
        raise InputError(f"cannot export to {path}: a grid's name must end in .yaml or .yml")
    image_path = yaml_path.with_suffix(".pgm")
    check_outputs([yaml_path, image_path], overwrite, option)
    return yaml_path, image_path


def write_map_server_files(
    path: FilePath,
    cells: np.ndarray,
    origin: tuple[float, float],
    resolution_m: float,
    T_map_level: np.ndarray,
    overwrite: bool,
) -> None:
    """Write (h, w) int8 `cells`. If they hold speed limits, the mode "raw" keeps their values."""
    yaml_path, image_path = check_map_server_paths(path, overwrite, "overwrite=True")
    is_trinary = np.isin(cells, list(GRAY_LEVELS)).all()
    pixels = cells.view(np.uint8)
    if is_trinary:
        pixels = np.select([cells == value for value in GRAY_LEVELS], list(GRAY_LEVELS.values()))
    description = {
        "image": image_path.name,
        "mode": "trinary" if is_trinary else "raw",
        "resolution": resolution_m,
        "origin": [round(origin[0], 9), round(origin[1], 9), 0.0],
        "negate": 0,
        "occupied_thresh": OCCUPIED_THRESHOLD,
        "free_thresh": FREE_THRESHOLD,
    }
    if not np.array_equal(T_map_level, np.eye(4)):
        description["T_map_level"] = T_map_level.tolist()  # map_server ignores it
    height, width = cells.shape
    image = f"P5\n{width} {height}\n255\n".encode() + pixels[::-1].astype(np.uint8).tobytes()
    write_small_file(image_path, image, overwrite)
    text = yaml.safe_dump(description, sort_keys=False, default_flow_style=None, allow_unicode=True)
    write_small_file(yaml_path, text.encode(), overwrite)
