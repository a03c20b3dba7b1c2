"""Opens the stored map that `sem-nerf map --extend` adds a recording to."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import sem_nerf_ros
from sem_nerf_ros.core.config import Config

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper


def load_extended_map(path: Path, config: Config, device: str) -> Mapper:
    """The map keeps its settings, except those for which `config` differs from the default."""
    mapper = sem_nerf_ros.Mapper.load(path, device)
    defaults = asdict(Config())
    overrides = {name: value for name, value in asdict(config).items() if value != defaults[name]}
    mapper.config = replace(mapper.config, **overrides)
    return mapper
