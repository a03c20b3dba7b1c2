"""The mapping node's parameters: its own groups, and those of the other packages."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sem_nerf_ros.core.config import Config, Settings, define_setting
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.mapping.persistence import StoreSettings
from sem_nerf_ros.navigation.settings import (
    DEFAULT_ROBOT_RADIUS_M,
    KeepoutSettings,
    OccupancySettings,
)
from sem_nerf_ros.ros.common.managed_node import LifecycleSettings
from sem_nerf_ros.sensors.settings import SensorSettings


@dataclass(frozen=True)
class StartupSettings(Settings):
    """Node parameters that are read-only after start-up."""

    device: str = define_setting(
        "auto", "Where the field is trained: cpu, cuda, cuda:N, or auto for the GPU if there is one"
    )
    classes: tuple[str, ...] = define_setting(
        (), "Classes that every new map starts with; they show from their names"
    )
    serve_console: bool = define_setting(
        False, "Answer a console_node, which exposes keyframe photos to the ROS graph"
    )
    export_overwrite: bool = define_setting(
        False, "Let the export service replace the files at the export_path given at start-up"
    )


@dataclass(frozen=True)
class DynamicSettings(Settings):
    """Node parameters that can be changed at run time."""

    active_class: str = define_setting("", "The class for clicks in RViz and Foxglove")
    class_level: int = define_setting(
        0,
        "The depth in the class tree at which topics report: 1 is the top, 0 the leaves",
        limits=(0, 16),
    )
    view_width: int = define_setting(
        320, "The width of rendered images; the height follows the camera's", "px", (16, 4096)
    )
    view_rate: float = define_setting(
        20.0, "The maximum rate of the semantic images", "Hz", (0.1, 120.0)
    )
    view_camera: str = define_setting(
        "",
        "Which of several cameras the semantic images follow; empty takes the newest frame of any",
    )
    cloud_points: int = define_setting(
        300_000, "The maximum number of points in the published cloud", limits=(1000, 20_000_000)
    )
    search_count: int = define_setting(
        5, "The maximum number of matches of a search", limits=(1, 100)
    )
    robot_radius: float = define_setting(
        DEFAULT_ROBOT_RADIUS_M, "The clearance of a goal, and of the path to it", "m", (0.0, 5.0)
    )
    diagnostics_period: float = define_setting(
        1.0, "The interval between reports on /diagnostics", "s", (0.05, 2.0)
    )
    load_path: str = define_setting("", "The map that the load_map service opens")
    export_path: str = define_setting(
        "",
        "The new .ply or .pcd file that the export service writes; "
        "empty makes a new name beside the map",
    )

    @property
    def level(self) -> int | None:
        """`class_level` as the mapper takes it, where None means the leaves."""
        return self.class_level or None


@dataclass(frozen=True)
class MapContentSettings(Settings):
    """Node parameters whose values are stored in the map."""

    classes_file: str = define_setting("", "A classes file that is loaded into every map")
    speed_limits: tuple[str, ...] = define_setting(
        (), "Limits in m/s on classes and all below them, as entries such as 'carpet=0.3'"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_speed_limits(self.speed_limits)


def parse_speed_limits(entries: Iterable[str]) -> dict[str, float]:
    """Return the limits in m/s by class name. Of several for one name, the lowest holds."""
    limits: dict[str, float] = {}
    for entry in filter(None, entries):  # ROS holds an empty list as [""]
        class_name, _, number = (part.strip() for part in entry.rpartition("="))
        try:
            limit_m_s = float(number if class_name else "")
        except ValueError:
            raise InputError(
                f"speed_limits has {entry!r}; an entry must be a class and m/s, as in 'carpet=0.3'"
            ) from None
        limits[class_name] = min(limit_m_s, limits.get(class_name, limit_m_s))
    return limits


def format_speed_limits(limits: Mapping[str, float]) -> tuple[str, ...]:
    return tuple(f"{class_name}={limit_m_s}" for class_name, limit_m_s in limits.items())


DYNAMIC_GROUPS = (DynamicSettings, MapContentSettings, KeepoutSettings, OccupancySettings)
GROUPS = (
    SensorSettings,
    Config,
    StoreSettings,
    StartupSettings,
    LifecycleSettings,
    *DYNAMIC_GROUPS,
)
DYNAMIC_PARAMETER_NAMES = tuple(name for group in DYNAMIC_GROUPS for name in group.get_specs())
