"""The parameters that edit the map: `keepout_classes`, `speed_limits` and `classes_file`."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.parameter import Parameter

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.ros.common.parameters import Parameters, to_parameter_value
from sem_nerf_ros.ros.runtime.context import NodeContext
from sem_nerf_ros.ros.runtime.error_log import ErrorLog, describe_error
from sem_nerf_ros.ros.runtime.jobs import JobQueue
from sem_nerf_ros.ros.runtime.settings import (
    MapContentSettings,
    format_speed_limits,
    parse_speed_limits,
)

TIMEOUT_S = 10.0  # for the mapper's thread to start applying a change


class MapParameters:
    """Construct it on the mapper's thread. A value that the first map rejects raises InputError."""

    def __init__(
        self,
        node: Node,
        context: NodeContext,
        parameters: Parameters,
        edit_queue: JobQueue,
        error_log: ErrorLog,
    ) -> None:
        self._node = node
        self._context = context
        self._parameters = parameters
        self._edit_queue = edit_queue
        self._error_log = error_log
        self._mapper_thread = threading.current_thread()
        self._initialized_mapper = context.mapper
        # The last explicit value, which every new map gets.
        self._requested_limits = parse_speed_limits(parameters[MapContentSettings].speed_limits)
        self._add_speed_limits()
        self._add_classes_file()
        for name, apply_value in (
            ("keepout_classes", self._set_keepout_classes),
            ("speed_limits", self._set_speed_limits),
            ("classes_file", self._load_classes),
        ):
            parameters.add_handler(name, partial(self._apply_on_mapper_thread, name, apply_value))
        self.sync_with_map()

    def sync_with_map(self) -> None:
        """Initialise a new map, and mirror its zones, so that get, append and set removes none."""
        if self._initialized_mapper is not self._context.mapper:
            self._initialized_mapper = self._context.mapper
            with self._error_log.log_exceptions("adding speed_limits"):
                self._add_speed_limits()
            with self._error_log.log_exceptions("loading classes_file"):
                self._add_classes_file()
        mapper = self._context.mapper
        for name, settings, stored_value in (
            ("keepout_classes", self._context.keepout_settings, mapper.keepout_classes),
            (
                "speed_limits",
                self._parameters[MapContentSettings],
                format_speed_limits(mapper.speed_limits),
            ),
        ):
            if stored_value != getattr(settings, name):
                self._node.set_parameters([Parameter(name, value=to_parameter_value(stored_value))])

    def _add_speed_limits(self) -> None:
        mapper = self._context.mapper
        for class_name, limit_m_s in self._requested_limits.items():
            if mapper.speed_limits.get(class_name) != limit_m_s:  # a read-only map may have it
                mapper.set_speed_limit(class_name, limit_m_s)

    def _add_classes_file(self) -> None:
        path = self._parameters[MapContentSettings].classes_file
        if path and self._context.mapper.read_only:
            self._node.get_logger().warning("classes_file is not loaded into a read-only map.")
        else:
            self._load_classes(path)

    def _load_classes(self, path: str) -> None:
        if path:
            class_names = self._context.mapper.load_classes(path)
            self._node.get_logger().info(f"Loaded {len(class_names)} classes from {path}")

    def _set_keepout_classes(self, names: tuple[str, ...]) -> None:
        self._context.mapper.set_keepout_classes(names)
        self._context.requested_keepout_classes = names

    def _set_speed_limits(self, entries: tuple[str, ...]) -> None:
        limits = parse_speed_limits(entries)
        self._context.mapper.set_speed_limits(limits)
        self._requested_limits = limits

    def _apply_on_mapper_thread(
        self, name: str, apply_value: Callable[[Any], None], value: Any
    ) -> None:
        """Return once the journal has the change; an InputError rejects the parameter's value."""
        if threading.current_thread() is self._mapper_thread:  # called by `sync_with_map`
            return
        result: Future[None] = Future()

        def run_job() -> None:
            if result.set_running_or_notify_cancel():
                apply_value(value)
                result.set_result(None)

        self._edit_queue.submit_job(run_job, result.set_exception)
        wait([result], TIMEOUT_S)
        if result.cancel():
            raise InputError(f"{name} is unchanged: the mapper was busy for {TIMEOUT_S:g} s")
        if error := result.exception():
            raise InputError(f"{name} is unchanged: {describe_error(error)}")
