"""Live semantic mapping that learns your own classes from a few clicks."""

from typing import TYPE_CHECKING, Any

from sem_nerf_ros.core.compatibility import check_numpy_version
from sem_nerf_ros.core.config import Config
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper

__all__ = ["Camera", "Config", "InputError", "Mapper"]

check_numpy_version()


def __getattr__(name: str) -> Any:
    # `Mapper` imports Numba, which is slow to import and which several commands do not need.
    if name != "Mapper":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from sem_nerf_ros.mapping.mapper import Mapper

    return Mapper
