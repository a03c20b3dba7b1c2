"""The node's status: on /diagnostics once a second, and in the log when there is a problem."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace

import psutil
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node
from std_msgs.msg import Header

from sem_nerf_ros.compute.device_selection import describe_auto_device
from sem_nerf_ros.features.model_files import DEFAULT_FEATURE_MODEL
from sem_nerf_ros.mapping.persistence import MapStore
from sem_nerf_ros.ros.common.qos import create_profile
from sem_nerf_ros.ros.common.qos_matching import get_published_topics
from sem_nerf_ros.ros.outputs.filter_info import HAS_NAV2_MESSAGES
from sem_nerf_ros.ros.runtime.context import NodeContext
from sem_nerf_ros.ros.runtime.error_log import ErrorLog
from sem_nerf_ros.ros.runtime.jobs import JobQueue
from sem_nerf_ros.ros.runtime.settings import format_speed_limits
from sem_nerf_ros.sensors.frame_pipeline import FramePipeline
from sem_nerf_ros.sensors.statistics import InputReport

DISCOVERY_TIME_S = 2.5  # after start-up, before a missing input is logged
LOG_REPEAT_PERIOD_S = 30.0
PROCESS_SCAN_PERIOD_S = 5.0  # finding the children reads every process of the machine
LONG_REBUILD_S = 15.0
BYTES_PER_MB = 1 << 20
FEATURE_SUMMARIES = {
    "off": (
        "Off: no search, no classes from names, and clicks spread by shape and colour alone. "
        f"They need backbone:=grid and feature_model:={DEFAULT_FEATURE_MODEL}."
    ),
    "loading": "Loading the models. The first start on a machine downloads them.",
    "encoding": "Encoding: {waiting_keyframes} keyframes wait.",
    "ready": "Ready, with {encoded_keyframes} keyframes encoded.",
}
DIAGNOSTICS_QOS = create_profile(depth=10)


class Diagnostics:
    def __init__(
        self,
        node: Node,
        context: NodeContext,
        pipeline: FramePipeline,
        map_store: MapStore,
        edit_queue: JobQueue,
        error_log: ErrorLog,
    ) -> None:
        self._node = node
        self._context = context
        self._pipeline = pipeline
        self._map_store = map_store
        self._edit_queue = edit_queue
        self._error_log = error_log
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", DIAGNOSTICS_QOS)
        self._start_time = time.monotonic()
        self._last_publish_time = self._start_time
        self._next_process_scan_time = 0.0
        self._encoder_bytes = 0
        self._log_times: dict[str, float] = {}  # by message without its digits

    def publish_if_due(self) -> None:
        for message in self._pipeline.pop_warnings():
            self._node.get_logger().warning(message)
        now = time.monotonic()
        if now - self._last_publish_time < self._context.settings.diagnostics_period:
            return
        self._last_publish_time = now
        statuses = [
            self._report_input(),
            self._report_map(),
            self._report_storage(),
            self._report_features(),
        ]
        header = Header(stamp=self._node.get_clock().now().to_msg())
        self._publisher.publish(DiagnosticArray(header=header, status=statuses))

    def _report_input(self) -> DiagnosticStatus:
        is_paused = self._context.is_paused
        report = self._pipeline.create_report()
        if not report.frame_count:  # add suggestions from the ROS graph
            topics = get_published_topics(self._node)
            report = self._pipeline.create_report(topics, self._node.resolve_topic_name)
        missing_inputs = []
        if report.missing_topics and not is_paused:
            missing_inputs.append(f"Waiting: {'; '.join(report.missing_topics)}.")
        if time.monotonic() - self._start_time > DISCOVERY_TIME_S:
            self._log_warnings(missing_inputs, repeat=not report.frame_count)
        summary = "Paused." if is_paused else f"{report.frame_count} frames have been taken in."
        warnings = [*report.problems, *missing_inputs]
        return self._create_status("input", summary, _get_input_values(report), warnings)

    def _report_map(self) -> DiagnosticStatus:
        mapper = self._context.mapper
        startup_settings = self._context.startup_settings
        status = mapper.status()
        state = self._get_state(status.converged)
        errors = self._get_map_errors()
        reported_elsewhere = (mapper.pose_conflict, mapper.get_feature_status().message)
        warnings = [warning for warning in status.warnings if warning not in reported_elsewhere]
        warnings += self._get_node_warnings()
        self._log_warnings(warnings)
        self._log_errors(errors)
        values = {
            "state": state,
            "device": mapper.device,
            "keyframes": status.keyframes,
            "steps": status.steps,
            "loss": f"{status.loss:.4g}",
            "classes": len(mapper.classes),
            "keep-out classes": ", ".join(mapper.keepout_classes),
            "speed limits": ", ".join(format_speed_limits(mapper.speed_limits)),
            "Nav2 filter info": "on" if HAS_NAV2_MESSAGES else "off; install nav2_msgs",
            "labels": len(mapper.labels),
            "orphaned labels": len(mapper.orphaned_labels),
            "labelled share": f"{status.labelled_share:.3f}",
            "serve_console": startup_settings.serve_console,
            "waiting edits": len(self._edit_queue),
            "field MB": status.field_bytes // BYTES_PER_MB,
            "keyframes MB": status.keyframe_bytes // BYTES_PER_MB,
            "process MB": psutil.Process().memory_info().rss // BYTES_PER_MB,
            **self._error_log.counts,
        }
        if startup_settings.device == "auto" and (gpu_check := describe_auto_device()):
            values["GPU check"] = gpu_check
        contents = f"{status.keyframes} keyframes and {len(mapper.labels)} labels"
        summary = f"{state.capitalize()}, with {contents}."
        warnings += self._error_log.get_recent_messages()  # these are logged already
        return self._create_status("map", summary, values, warnings, errors)

    def _report_features(self) -> DiagnosticStatus:
        mapper = self._context.mapper
        status = mapper.get_feature_status()
        if status.state == "ready" and mapper.keyframes and mapper.has_pending_features:
            status = replace(status, state="encoding")  # a class's text, or the pooling
        warnings = [status.message] if status.message else []
        self._log_warnings(warnings)
        if status.state != "off" and time.monotonic() > self._next_process_scan_time:
            self._next_process_scan_time = time.monotonic() + PROCESS_SCAN_PERIOD_S
            self._encoder_bytes = _measure_child_bytes()
        values = {
            "feature state": status.state,
            "feature model": status.model,
            "encoded keyframes": status.encoded_keyframes,
            "waiting keyframes": status.waiting_keyframes,
            "encoder MB": self._encoder_bytes // BYTES_PER_MB,
        }
        summary = FEATURE_SUMMARIES.get(status.state, "").format(**asdict(status))
        return self._create_status("features", summary, values, warnings)

    def _get_state(self, is_converged: bool) -> str:
        if self._context.mapper.is_rebuilding:
            return "rebuilding"
        if self._context.is_paused:
            return "paused"
        return "converged" if is_converged else "training"

    def _get_map_errors(self) -> list[str]:
        mapper = self._context.mapper
        errors = list(self._error_log.publication_errors.values())
        errors += [
            f"The keep-out class {name!r} has not been taught yet, so no cell of ~/keepout is free."
            for name in mapper.unresolved_keepout_classes
        ]
        errors += [
            f"The class {name!r} has not been taught yet, so its speed limit is not applied."
            for name in mapper.unresolved_speed_classes
        ]
        if conflict := mapper.pose_conflict:
            remedy = (
                "after unsetting read_only" if mapper.read_only else "with ~/reset or new_map:=true"
            )
            message = f"Incoming {conflict} {remedy}."
            if backup_path := self._map_store.backup_path:
                message += f" The map as at start-up is kept as {backup_path}"
            errors.append(message)
        return errors

    def _get_node_warnings(self) -> list[str]:
        context = self._context
        warnings = []
        if context.mapper.keepout_classes and not context.keepout_settings.keepout_margin:
            warnings.append(
                "keepout_margin is 0, so the robot's footprint can overlap a keep-out zone."
            )
        if context.mapper.is_rebuilding and context.rebuild_duration_s > LONG_REBUILD_S:
            warnings.append(
                f"The map has been rebuilding for {context.rebuild_duration_s:.0f} s; "
                "the grids, objects and rooms are out of date."
            )
        view_camera = context.settings.view_camera
        if view_camera and view_camera not in context.sensor_settings.cameras:
            warnings.append(f"view_camera is {view_camera!r}, which is none of the cameras.")
        return warnings

    def _report_storage(self) -> DiagnosticStatus:
        status = self._map_store.get_status()
        errors = [status.error] if status.error else []
        warnings = list(self._map_store.warnings)
        self._log_errors(errors)
        self._log_warnings(warnings)
        age_s = "" if status.saved_at is None else str(round(time.time() - status.saved_at))
        values = {
            "path": status.path,
            "seconds since save": age_s,
            "unsaved": status.unsaved,
            "backup": self._map_store.backup_path or "",
        }
        summary = f"Saved {age_s} s ago." if age_s else "Not saved yet."
        return self._create_status("storage", summary, values, warnings, errors)

    def _create_status(
        self,
        component: str,
        summary: str,
        values: Mapping[str, object],
        warnings: Sequence[str],
        errors: Sequence[str] = (),
    ) -> DiagnosticStatus:
        """Return a status whose message is the errors and warnings, or else `summary`."""
        if errors:
            level = DiagnosticStatus.ERROR
        elif warnings:
            level = DiagnosticStatus.WARN
        else:
            level = DiagnosticStatus.OK
        return DiagnosticStatus(
            level=level,
            name=f"{self._node.get_name()}: {component}",
            hardware_id=self._node.get_fully_qualified_name(),
            message=" | ".join([*errors, *warnings]) or summary,
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )

    # rclpy fixes the severity of each call site, so warnings and errors need one each.
    def _log_warnings(self, messages: Iterable[str], repeat: bool = False) -> None:
        for message in self._select_unlogged(messages, repeat):
            self._node.get_logger().warning(message)

    def _log_errors(self, messages: Iterable[str]) -> None:
        for message in self._select_unlogged(messages, repeat=False):
            self._node.get_logger().error(message)

    def _select_unlogged(self, messages: Iterable[str], repeat: bool) -> list[str]:
        """Return the new messages, where those that differ only in digits count as one.

        With `repeat`, a message that persists is returned again every LOG_REPEAT_PERIOD_S.
        """
        now = time.monotonic()
        self._log_times = {
            key: log_time
            for key, log_time in self._log_times.items()
            if now - log_time < LOG_REPEAT_PERIOD_S
        }
        unlogged = []
        for message in messages:
            key = re.sub(r"\d+", "", message)
            is_new = key not in self._log_times
            if is_new:
                unlogged.append(message)
            if is_new or not repeat:
                self._log_times[key] = now
        return unlogged


def _measure_child_bytes() -> int:
    """Return the resident memory of the child processes, in which the encoders run."""
    byte_count = 0
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            byte_count += child.memory_info().rss
    return byte_count


def _get_input_values(report: InputReport) -> dict[str, object]:
    values: dict[str, object] = {
        "frames": report.frame_count,
        "lag s": f"{report.lag_s:.3f}",
        "queued": report.queued_count,
    }
    for topic, rate_hz in report.rates_hz.items():
        if report.message_counts[topic]:
            values[f"Hz: {topic}"] = f"{rate_hz:.1f}"
    for reason, count in report.drop_counts.items():
        values[f"dropped: {reason}"] = count
    return values
