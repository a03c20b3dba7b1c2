"""`sem-nerf check`: run an input through the mapper's frame pipeline and report the result."""

from __future__ import annotations

import math
import re
import shlex
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sem_nerf_ros.cli.check_report import CheckReport
from sem_nerf_ros.cli.inputs import (
    discover_bag_settings,
    discover_input,
    is_bag,
    open_dataset,
    require_ros,
)
from sem_nerf_ros.cli.options import read_settings
from sem_nerf_ros.cli.output import (
    create_progress_bar,
    format_assignments,
    format_drop_counts,
    format_frame_errors,
    format_set_options,
)
from sem_nerf_ros.datasets.dataset import Dataset
from sem_nerf_ros.datasets.dataset_replay import DatasetReplay
from sem_nerf_ros.datasets.layouts import DEFAULT_LABEL_DIRECTORY
from sem_nerf_ros.sensors.discovery import select_encoding_topics, select_probe_topics
from sem_nerf_ros.sensors.settings import SensorSettings

if TYPE_CHECKING:
    from sem_nerf_ros.sensors.frame_pipeline import Frame, FramePipeline

LAUNCH_COMMAND = "ros2 launch sem_nerf_ros mapping.launch.py"

# Frames at the start or end of a recording are often dropped for these reasons, which is normal.
BOUNDARY_DURATION_S = 1.0
MIN_BOUNDARY_FRAME_COUNT = 2
BOUNDARY_DROP_REASONS = (
    "pose_early",
    "pose_late",
    "unpaired",
    "unmatched_labels",
    "no_transform",
    "no_pose",
    "no_calibration",
)


def run_check(arguments: Namespace) -> int:
    config, sensor_overrides = read_settings(arguments)
    report = CheckReport(config)
    if arguments.input is None:
        _check_live_graph(report, arguments.seconds, sensor_overrides)
    elif is_bag(arguments.input):
        _check_bag(report, arguments.input, sensor_overrides)
    else:
        _check_directory(report, arguments.input, sensor_overrides, arguments.label_folder)
    return 1 if report.problems else 0


def _check_directory(
    report: CheckReport, path: Path, sensor_overrides: dict[str, Any], label_directory: str
) -> None:
    dataset = open_dataset(path, sensor_overrides, label_directory)
    for warning in dataset.warnings:
        print(re.sub("^the", "The", warning))
    _inspect_dataset(report, dataset, SensorSettings.from_dict(sensor_overrides))

    options = format_set_options(sensor_overrides | report.suggested_settings)
    if label_directory != DEFAULT_LABEL_DIRECTORY:
        options += ["--label-folder", shlex.quote(label_directory)]
    launch_settings: dict[str, Any] = {
        f"use_{stream}": False for stream in ("depth", "color") if stream not in dataset.streams
    }
    if not dataset.has_poses:
        launch_settings["pose_source"] = "track"
    quoted_path = shlex.quote(str(path))
    print("\nMap it:\n  sem-nerf map", quoted_path, "-o scene.map", *options)
    print("Or play it into the node:\n  sem-nerf bag", quoted_path, "-o scene_bag", *options)
    print(f"  {LAUNCH_COMMAND} bag:=scene_bag", *format_assignments(launch_settings))


def _check_bag(report: CheckReport, path: Path, sensor_overrides: dict[str, Any]) -> None:
    from sem_nerf_ros.datasets.bags import Bag
    from sem_nerf_ros.datasets.replay import BagReplay

    with Bag(path) as bag:
        print(f"{bag.path}: {bag.duration_s:.1f} s")
        _print_topics(bag.topics, bag.message_counts, bag.duration_s)
        settings, pose_problem = discover_bag_settings(bag, sensor_overrides)
        settings |= sensor_overrides
        report.problems += bag.warnings
        if pose_problem:
            report.problems.append(f"the bag has {pose_problem}")
        replay = BagReplay(SensorSettings.from_dict(settings), bag.topics)
        frame_count = sum(bag.message_counts[topic] for topic in replay.primary_topics)
        frames = create_progress_bar(replay.read_frames(bag), "Checking", frame_count)
        _inspect_frames(report, replay.pipeline, frames, bag.topics, bag.duration_s)
    settings |= report.suggested_settings
    quoted_path = shlex.quote(str(path))
    print("\nMap it:\n  sem-nerf map", quoted_path, "-o scene.map", *format_set_options(settings))
    print("Or play it into the node:")
    print(f"  {LAUNCH_COMMAND} bag:={quoted_path}", *format_assignments(settings))


def _check_live_graph(
    report: CheckReport, duration_s: float, sensor_overrides: dict[str, Any]
) -> None:
    from sem_nerf_ros.datasets.replay import BagReplay

    with require_ros():
        from sem_nerf_ros.ros.tools import graph_probe

    with graph_probe.open_probe() as probe:
        topic_types = probe.discover_topics()
        first_images = probe.record_first_messages(select_encoding_topics(topic_types))
        probe_topics = select_probe_topics(topic_types, first_images, sensor_overrides)
        records = probe.record_messages(probe_topics, duration_s)
    message_counts = Counter(topic for topic, _, _ in records)
    print(f"The live graph, heard for {duration_s:g} s")
    _print_topics({topic: topic_types[topic] for topic in probe_topics}, message_counts, duration_s)
    settings, pose_problem = discover_input(topic_types, first_images + records, sensor_overrides)
    settings |= sensor_overrides
    if pose_problem:
        report.problems.append(f"the graph has {pose_problem}")
    replay = BagReplay(SensorSettings.from_dict(settings), topic_types)
    frames = replay.assemble_frames(records)
    _inspect_frames(report, replay.pipeline, frames, topic_types, duration_s)
    settings |= report.suggested_settings
    if "/clock" in topic_types:
        settings["use_sim_time"] = True
    print(f"\nLaunch:\n  {LAUNCH_COMMAND}", *format_assignments(settings))


def _inspect_dataset(report: CheckReport, dataset: Dataset, settings: SensorSettings) -> None:
    replay = DatasetReplay(dataset, settings)
    for frame in create_progress_bar(replay.read_frames(), "Checking", len(dataset)):
        report.record_frame(dataset.camera, frame.images)
    report.problems += format_frame_errors(replay.frame_errors) + replay.list_problems()
    report.print_summary({"": replay.consistency})


def _inspect_frames(
    report: CheckReport,
    pipeline: FramePipeline,
    frames: Iterable[Frame],
    topic_types: Mapping[str, str],
    duration_s: float,
) -> None:
    for frame in frames:
        report.record_frame(frame.camera, frame.images, frame.is_late)
    input_report = pipeline.create_report(topic_types)
    report.problems += input_report.missing_topics
    tolerated_drop_count = _estimate_boundary_frame_count(report.frame_count, duration_s)
    for reason, message in pipeline.statistics.get_problems(math.inf):
        drop_count = input_report.drop_counts.get(reason, 0)
        if reason in BOUNDARY_DROP_REASONS and drop_count <= tolerated_drop_count:
            continue
        if drop_count:
            message += f" ({drop_count} refused as {reason})"
        report.problems.append(message)
    if input_report.drop_counts:
        print(format_drop_counts(input_report.drop_counts))
    if pipeline.settings.pose_source == "track":
        print("Poses: none are used, so the mapper will track the camera")
    report.print_summary(pipeline.consistency_tests)


def _estimate_boundary_frame_count(frame_count: int, duration_s: float) -> float:
    frame_rate_hz = frame_count / max(duration_s, BOUNDARY_DURATION_S)
    return min(frame_count / 2, MIN_BOUNDARY_FRAME_COUNT + BOUNDARY_DURATION_S * frame_rate_hz)


def _print_topics(
    topic_types: Mapping[str, str], message_counts: Mapping[str, int], duration_s: float
) -> None:
    name_width = max(map(len, topic_types), default=0)
    for topic, type_name in sorted(topic_types.items()):
        count = message_counts[topic]
        row = f"  {topic:{name_width}}  {type_name.rpartition('/')[2]:16} {count:7}"
        if count > 1 and duration_s:
            row += f" {count / duration_s:7.1f} Hz"
        print(row)
    print()
