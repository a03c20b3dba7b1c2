"""Settings from `--params FILE` and `--set NAME=VALUE`."""

from __future__ import annotations

import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sem_nerf_ros.cli.parameter_file import read_parameter_file
from sem_nerf_ros.core.config import Config, describe_unknown_setting
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.sensors.settings import SensorSettings

ASSIGNMENT_PATTERN = re.compile(r"\s*(?P<name>[^:=\s]+)\s*:?=(?P<value>.*)")


def read_settings(arguments: Namespace) -> tuple[Config, dict[str, Any]]:
    """Return the mapper's settings, and the sensor settings that the user specified."""
    raw_values = _read_parameter_file(arguments.params) if arguments.params else {}
    raw_values |= dict(map(_parse_assignment, arguments.set))
    config_values = _convert_values(raw_values, Config)
    sensor_overrides = _convert_values(raw_values, SensorSettings)

    valid_names = [*Config.get_specs(), *SensorSettings.get_specs()]
    unknown_names = [name for name in raw_values if name not in valid_names]
    errors = [describe_unknown_setting(name, valid_names) for name in unknown_names]
    errors += Config.find_errors(config_values)
    errors += SensorSettings.find_errors(sensor_overrides)
    if errors:
        raise InputError("; ".join(errors))

    if getattr(arguments, "track", False):
        sensor_overrides["pose_source"] = "track"
    if getattr(arguments, "labels_only", False):
        sensor_overrides |= {"use_depth": False, "use_color": False}
    return Config(**config_values), sensor_overrides


def _parse_assignment(assignment: str) -> tuple[str, str]:
    match = ASSIGNMENT_PATTERN.fullmatch(assignment)
    if not match:
        raise InputError(f"--set takes NAME=VALUE, not {assignment!r}")
    return match["name"], match["value"].strip()


def _read_parameter_file(path: Path) -> dict[str, Any]:
    return _remove_node_only_settings(read_parameter_file(path))


def _remove_node_only_settings(values: dict[str, Any]) -> dict[str, Any]:
    # Imported here, since it is slow to import and only `--params` needs it.
    from sem_nerf_ros.ros.runtime.settings import GROUPS

    node_only_names = {"use_sim_time"}
    for group in GROUPS:
        if group not in (Config, SensorSettings):
            node_only_names.update(group.get_specs())
    return {name: value for name, value in values.items() if name not in node_only_names}


def _convert_values(
    raw_values: dict[str, Any], group: type[Config | SensorSettings]
) -> dict[str, Any]:
    """Return the values that belong to `group`, converted to their settings' types."""
    specs = group.get_specs()
    return {
        name: _convert_value(raw_value, type(specs[name].default))
        for name, raw_value in raw_values.items()
        if name in specs
    }


def _convert_value(raw_value: Any, setting_type: type) -> Any:
    """Return an inconvertible value unchanged, so that the settings' validation reports it."""
    if not isinstance(raw_value, str):
        return raw_value
    if setting_type is tuple:
        items = raw_value.strip("[]").split(",")
        return [item.strip(" '\"") for item in items if item.strip()]
    try:
        return TypeAdapter(setting_type).validate_python(raw_value)
    except ValidationError:
        return raw_value
