"""ROS parameters declared from groups of settings, with descriptions, ranges and validation."""

from __future__ import annotations

import difflib
import threading
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

from rcl_interfaces.msg import (
    FloatingPointRange,
    IntegerRange,
    ParameterDescriptor,
    SetParametersResult,
)
from rclpy.node import Node
from rclpy.parameter import Parameter

from sem_nerf_ros.core.config import Settings, SettingSpec, describe_unknown_setting
from sem_nerf_ros.core.errors import InputError

SettingsT = TypeVar("SettingsT", bound=Settings)
MIN_MISSPELLING_SIMILARITY = 0.75  # an unknown name this similar to a parameter's is an error


class Parameters:
    """Declares the groups' settings on a node. `parameters[Group]` is safe on any thread.

    Attributes:
        overrides: the values given at start-up, by name.
    """

    def __init__(
        self, node: Node, *groups: type[Settings], dynamic_names: Collection[str] = ()
    ) -> None:
        self._specs = {name: spec for group in groups for name, spec in group.get_specs().items()}
        self._settings: dict[type[Settings], Any] = {}
        self._handlers: dict[str, Callable[[Any], None]] = {}
        self._lock = threading.Lock()  # the executor and the mapper's thread both set parameters

        # rclpy ignores undeclared overrides, and has no public list of them.
        raw_overrides = {
            name: parameter.value
            for name, parameter in node._parameter_overrides.items()
            if not node.has_parameter(name)
        }
        self.overrides = self._parse_values(raw_overrides)
        errors = self._check_unknown_names(node, raw_overrides.keys() - self._specs.keys())
        for group in groups:
            names = [name for name in group.get_specs() if name in self.overrides]
            values = {name: self.overrides[name] for name in names}
            try:
                self._settings[group] = group.from_dict(values)
            except InputError as error:
                errors.append(str(error))
        if errors:
            raise InputError("; ".join(errors))

        for group, settings in self._settings.items():
            for name, spec in group.get_specs().items():
                value = to_parameter_value(getattr(settings, name))
                descriptor = _create_descriptor(spec, is_dynamic=name in dynamic_names)
                node.declare_parameter(name, value, descriptor, ignore_override=True)
        node.add_on_set_parameters_callback(self._on_set_parameters)

    def __getitem__(self, group: type[SettingsT]) -> SettingsT:
        return self._settings[group]

    def add_handler(self, name: str, handler: Callable[[Any], None]) -> None:
        """Call `handler` with each valid new value. An InputError from it rejects the change."""
        self._handlers[name] = handler

    def _parse_values(self, raw_values: dict[str, Any]) -> dict[str, Any]:
        return {
            name: _parse_value(self._specs[name], value)
            for name, value in raw_values.items()
            if name in self._specs
        }

    def _check_unknown_names(self, node: Node, names: Iterable[str]) -> list[str]:
        """Return an error message for each probable misspelling, and log the other names."""
        errors = []
        for name in sorted(names):
            if difflib.get_close_matches(name, self._specs, cutoff=MIN_MISSPELLING_SIMILARITY):
                errors.append(describe_unknown_setting(name, list(self._specs)))
            else:  # it may come from a file that all of a robot's nodes share
                message = f"Ignoring {name!r}, which is not a parameter of this node."
                node.get_logger().warning(message)
        return errors

    def _on_set_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        changes = self._parse_values({parameter.name: parameter.value for parameter in parameters})
        try:
            self._merge_changes(changes)  # validation precedes the handlers' side effects
            for name in changes.keys() & self._handlers.keys():
                self._handlers[name](changes[name])
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        with self._lock:
            self._settings = self._merge_changes(changes)
        return SetParametersResult(successful=True)

    def _merge_changes(self, changes: dict[str, Any]) -> dict[type[Settings], Any]:
        merged = dict(self._settings)
        for group, settings in self._settings.items():
            names = group.get_specs().keys()
            if changes.keys() & names:
                values = {name: changes.get(name, getattr(settings, name)) for name in names}
                merged[group] = group.from_dict(values)
        return merged


def to_parameter_value(value: Any) -> Any:
    """Return a setting's value as ROS holds it. An empty list has no ROS type, and is `[""]`."""
    if isinstance(value, tuple):
        return list(value) or [""]
    return value


def _parse_value(spec: SettingSpec, value: Any) -> Any:
    """Accept a list written as `a, b`, and a string that YAML has parsed as an integer."""
    if isinstance(spec.default, tuple):
        if value is None:
            return ()
        if isinstance(value, str):
            value = [item.strip() for item in value.split(",")]
        if isinstance(value, Collection):
            return () if list(value) == [""] else tuple(value)
    if isinstance(spec.default, str) and type(value) is int:
        return str(value)
    return value


def _create_descriptor(spec: SettingSpec, is_dynamic: bool) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(
        description=spec.description,
        read_only=not is_dynamic,
        dynamic_typing=is_dynamic,  # so that the integer 5 can set a float
    )
    if spec.unit:
        descriptor.description += f" ({spec.unit})"
    if spec.choices:
        descriptor.additional_constraints = f"One of {', '.join(spec.choices)}"
    if spec.limits:
        minimum, maximum = spec.limits
        if isinstance(spec.default, float):
            float_range = FloatingPointRange(from_value=float(minimum), to_value=float(maximum))
            descriptor.floating_point_range = [float_range]
        else:
            integer_range = IntegerRange(from_value=int(minimum), to_value=int(maximum), step=1)
            descriptor.integer_range = [integer_range]
    return descriptor
