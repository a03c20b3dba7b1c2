"""`sem-nerf map`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sem_nerf_ros
from sem_nerf_ros.cli.corrections import estimate_bag_corrections, open_corrected_dataset
from sem_nerf_ros.cli.extension import load_extended_map
from sem_nerf_ros.cli.features import encode_keyframes
from sem_nerf_ros.cli.inputs import discover_bag_settings, is_bag
from sem_nerf_ros.cli.options import read_settings
from sem_nerf_ros.cli.output import (
    create_progress_bar,
    format_assignments,
    format_drop_counts,
    format_frame_errors,
    print_warning,
)
from sem_nerf_ros.cli.training import train_map
from sem_nerf_ros.cli.trajectory import FrameTrajectory
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.datasets.dataset import Dataset
from sem_nerf_ros.datasets.dataset_replay import DatasetReplay
from sem_nerf_ros.mapping.export import export_map
from sem_nerf_ros.sensors.settings import SensorSettings
from sem_nerf_ros.storage import exports
from sem_nerf_ros.storage.files import check_outputs, resolve_path
from sem_nerf_ros.storage.map_file import check_writable

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper


def run_map(arguments: Namespace) -> None:
    config, sensor_overrides = read_settings(arguments)
    _validate_paths(arguments)

    def create_mapper() -> Mapper:
        # Mapper is slow to import, so this is called only once the input is known to be usable.
        if arguments.extend:
            mapper = load_extended_map(arguments.extend, config, arguments.device)
        else:
            mapper = sem_nerf_ros.Mapper(config, seed=arguments.seed, device=arguments.device)
        if arguments.classes:
            mapper.load_classes(arguments.classes)
        return mapper

    if is_bag(arguments.input):
        mapper, trajectory = _map_bag(arguments.input, sensor_overrides, create_mapper)
    else:
        dataset, settings = open_corrected_dataset(
            arguments.input, sensor_overrides, arguments.label_folder
        )
        mapper = create_mapper()
        trajectory = _map_dataset(dataset, settings, mapper)
    if arguments.extend and not trajectory:
        raise InputError(
            f"no frame of {arguments.input} matches a place in {arguments.extend}; if both have "
            "one world frame, add --set assume_same_frame=true"
        )
    if not mapper.keyframes:
        raise InputError(
            f"no frame of {arguments.input} holds anything to map between min_depth and max_depth"
        )
    train_map(mapper, arguments.seconds, arguments.steps)
    if arguments.classes and mapper.get_feature_status().state != "off":
        try:
            encode_keyframes(mapper)
        except InputError as error:  # the map is still worth writing
            print_warning(str(error))
    _write_outputs(arguments, mapper, trajectory)


def _validate_paths(arguments: Namespace) -> None:
    """Raise InputError before any mapping if the input or an output cannot be used."""
    if not arguments.input.exists():
        raise InputError(f"{arguments.input} does not exist")
    output_paths = [arguments.output]
    if arguments.trajectory:
        output_paths.append(arguments.trajectory)
    if arguments.export:
        output_paths += [arguments.export, exports.get_sidecar_path(arguments.export)]
    resolved_paths = [resolve_path(path) for path in (arguments.input, *output_paths)]
    if len(set(resolved_paths)) < len(resolved_paths):
        raise InputError("the input and each output need paths of their own")
    if arguments.export:
        exports.check_suffix(arguments.export)
    elif arguments.level:
        raise InputError(
            "a map holds every level of the class tree; "
            "--level chooses the one that --export writes"
        )
    check_writable(arguments.output, overwrite=True)  # rejects a directory, or a map in use
    check_outputs(output_paths, arguments.overwrite)


def _map_dataset(dataset: Dataset, settings: SensorSettings, mapper: Mapper) -> FrameTrajectory:
    if not mapper.keyframes:
        mapper.frame_id = settings.map_frame
    trajectory = FrameTrajectory()
    class_names: dict[int, str] = {}
    replay = DatasetReplay(dataset, settings)
    for stamp, pose, images in create_progress_bar(replay.read_frames(), "Mapping", len(dataset)):
        try:
            added_frame = mapper.add_frame(
                dataset.camera, pose, stamp, images.depth, images.color, images.labels
            )
        except InputError as error:
            replay.frame_errors.append(f"the frame at {stamp:.3f} s: {error}")
            continue
        trajectory.record_frame(mapper.keyframes, stamp, "", added_frame)
        if images.labels is not None:
            class_names |= dataset.get_present_names(images.labels)
    replay.check_error_count()
    mapper.name_classes(class_names)
    warnings = [
        *dataset.warnings[1:],  # the first entry describes the layout
        *replay.list_problems(),
        *format_frame_errors(replay.frame_errors),
        *(finding.message for finding in replay.consistency.update_findings()),
    ]
    for warning in warnings:
        print_warning(warning)
    if trajectory.lost_count:
        print_warning(
            f"tracking was lost in {trajectory.lost_count} of {len(dataset)} frames, "
            "which were left out"
        )
    return trajectory


def _map_bag(
    path: Path, sensor_overrides: Mapping[str, Any], create_mapper: Callable[[], Mapper]
) -> tuple[Mapper, FrameTrajectory]:
    from sem_nerf_ros.datasets.bags import Bag
    from sem_nerf_ros.datasets.replay import BagReplay

    mapper = None
    trajectory = FrameTrajectory()
    with Bag(path) as bag:
        for warning in bag.warnings:
            print_warning(warning)
        discovered_settings, pose_problem = discover_bag_settings(bag, sensor_overrides)
        if pose_problem:
            raise InputError(f"{path} has {pose_problem}")
        values = {**discovered_settings, **sensor_overrides}
        settings = SensorSettings.from_dict(values | estimate_bag_corrections(bag, values))
        replay = BagReplay(settings, bag.topics)
        pipeline = replay.pipeline
        frame_count = sum(bag.message_counts[topic] for topic in replay.primary_topics)
        with create_progress_bar(None, "Mapping", frame_count) as progress_bar:
            for frame in replay.read_frames(bag):
                if mapper is None:
                    if discovered_settings:
                        print_warning("Using " + " ".join(format_assignments(discovered_settings)))
                    mapper = create_mapper()
                    if not mapper.keyframes:
                        mapper.frame_id = pipeline.settings.map_frame
                added = pipeline.integrate_frame(mapper, frame)
                if not frame.is_late:
                    progress_bar.update()
                    if added:  # recorded before a correction can move its keyframe
                        trajectory.record_frame(mapper.keyframes, frame.stamp, frame.source, added)
                pipeline.apply_updates(mapper)
        report = pipeline.create_report(bag.topics)
    if mapper is None or not trajectory:
        reasons = [*report.missing_topics, *report.problems, "it has none"]
        raise InputError(f"no frame of {path} can be used: {reasons[0]}")
    pipeline.apply_updates(mapper)
    for consistency in pipeline.consistency_tests.values():
        consistency.update_findings()
    report = pipeline.create_report()
    for problem in report.problems:
        print_warning(problem)
    if report.drop_counts:
        print_warning(format_drop_counts(report.drop_counts))
    return mapper, trajectory


def _write_outputs(arguments: Namespace, mapper: Mapper, trajectory: FrameTrajectory) -> None:
    mapper.save(arguments.output, overwrite=arguments.overwrite)
    for message, frame_count in trajectory.conflicts.items():
        print_warning(f"{frame_count} {message}")
    for warning in mapper.status().warnings:
        if warning != mapper.pose_conflict:  # it was printed above, with its frame count
            print_warning(warning)
    print(
        f"Wrote {arguments.output}: {len(trajectory)} frames, "
        f"{len(mapper.keyframes)} keyframes, {len(mapper.classes)} classes."
    )
    if arguments.trajectory:
        trajectory.write_tum_file(arguments.trajectory, mapper.keyframes)
    if arguments.export:
        point_count = export_map(
            mapper, arguments.export, level=arguments.level, overwrite=arguments.overwrite
        )
        print(f"Wrote {arguments.export}: {point_count} points.")
