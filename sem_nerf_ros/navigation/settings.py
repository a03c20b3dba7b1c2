"""The settings of the obstacle grid and of the zone masks. Heights are above the ground."""

from __future__ import annotations

from dataclasses import dataclass

from sem_nerf_ros.core.config import Settings, define_setting
from sem_nerf_ros.core.errors import InputError

DEFAULT_RESOLUTION_M = 0.05
DEFAULT_ROBOT_RADIUS_M = 0.3
DEFAULT_MIN_OBSTACLE_HEIGHT_M = 0.1
DEFAULT_MAX_OBSTACLE_HEIGHT_M = 1.2
DEFAULT_MIN_ZONE_HEIGHT_M = -10.0  # includes stairs that lead down
DEFAULT_MAX_ZONE_HEIGHT_M = 1.8  # below a door's lintel
RESOLUTION_LIMITS_M = (0.01, 1.0)


@dataclass(frozen=True)
class KeepoutSettings(Settings):
    """All but `keepout_classes` apply to the speed mask too."""

    keepout_classes: tuple[str, ...] = define_setting(
        (), "Classes that the robot must keep out of, with all classes below them"
    )
    keepout_resolution: float = define_setting(
        DEFAULT_RESOLUTION_M,
        "The side of a cell of the keep-out and speed masks",
        "m",
        RESOLUTION_LIMITS_M,
    )
    keepout_margin: float = define_setting(
        DEFAULT_ROBOT_RADIUS_M, "How far a zone reaches beyond its classes", "m", (0.0, 5.0)
    )
    zone_min_height: float = define_setting(
        DEFAULT_MIN_ZONE_HEIGHT_M,
        "Surface below this height above the ground makes no zone",
        "m",
        (-100.0, 100.0),
    )
    zone_max_height: float = define_setting(
        DEFAULT_MAX_ZONE_HEIGHT_M,
        "Surface beyond this height above the ground makes no zone",
        "m",
        (-100.0, 100.0),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _validate_band("zone", self.zone_min_height, self.zone_max_height)


@dataclass(frozen=True)
class OccupancySettings(Settings):
    occupancy_resolution: float = define_setting(
        DEFAULT_RESOLUTION_M, "The side of a cell of the obstacle grid", "m", RESOLUTION_LIMITS_M
    )
    occupancy_min_height: float = define_setting(
        DEFAULT_MIN_OBSTACLE_HEIGHT_M,
        "Surface below this height above the ground is no obstacle",
        "m",
        (0.0, 100.0),
    )
    occupancy_max_height: float = define_setting(
        DEFAULT_MAX_OBSTACLE_HEIGHT_M,
        "Surface beyond this height above the ground is no obstacle: the robot's height",
        "m",
        (0.0, 100.0),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _validate_band("occupancy", self.occupancy_min_height, self.occupancy_max_height)


def _validate_band(prefix: str, min_height_m: float, max_height_m: float) -> None:
    if min_height_m >= max_height_m:
        raise InputError(
            f"{prefix}_min_height is {min_height_m} but must be below {prefix}_max_height, "
            f"which is {max_height_m}"
        )
