"""The subcommands for a planner. Only `zones` and `rooms` can change a map, and only on request."""

from __future__ import annotations

import json
import math
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sem_nerf_ros.cli.corrections import estimate_bag_corrections, open_corrected_dataset
from sem_nerf_ros.cli.inputs import discover_bag_settings, is_bag
from sem_nerf_ros.cli.maps import check_is_not_source, load_map
from sem_nerf_ros.cli.options import read_settings
from sem_nerf_ros.cli.output import create_progress_bar, print_warning
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.datasets.dataset_replay import DatasetReplay
from sem_nerf_ros.mapping.navigation_export import (
    PosedFrame,
    export_grid,
    export_scene_graph,
    export_training_set,
)
from sem_nerf_ros.navigation.results import encode_result
from sem_nerf_ros.sensors.settings import SensorSettings
from sem_nerf_ros.storage.files import check_outputs
from sem_nerf_ros.storage.map_file import check_writable
from sem_nerf_ros.storage.map_server import check_map_server_paths
from sem_nerf_ros.storage.training_set import check_empty_directory

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper

NO_POSES_MESSAGE = "{} has no poses; leave out --recording to export the map's keyframes"


def run_grid(arguments: Namespace) -> None:
    paths = check_map_server_paths(arguments.output, arguments.overwrite, "--overwrite")
    for path in paths:
        check_is_not_source(path, arguments.map)
    options = _get_given_options(arguments, "resolution", "min_height", "max_height", "margin")
    if arguments.kind == "obstacles" and "margin" in options:
        raise InputError("--margin needs --kind keepout or --kind speed")
    mapper = _load_finished_map(arguments)
    if arguments.kind == "obstacles":
        mask = mapper.compute_occupancy_grid(**options)
    else:
        is_speed = arguments.kind == "speed"
        mask = (mapper.compute_speed_mask if is_speed else mapper.compute_keepout_mask)(**options)
        _warn_of_unresolved_zones(mapper)
    export_grid(mask, arguments.output, arguments.overwrite)
    if not np.array_equal(mask.T_map_level, np.eye(4)):
        print_warning(
            "The map is tilted, so the grid is in the frame T_map_level of the YAML file."
        )
    height, width = mask.cells.shape
    print(f"Wrote {arguments.output} and {paths[1].name}: {width}x{height} cells.")


def run_zones(arguments: Namespace) -> None:
    limits = {name: _parse_speed(text) for name, text in arguments.speed}
    is_edit = bool(arguments.keep_out or limits or arguments.remove)
    if is_edit:
        check_writable(arguments.map, overwrite=True)  # rejects a map that a node is using
    mapper = load_map(arguments.map, arguments.device)
    for name in arguments.remove:
        _remove_zones(mapper, name)
    mapper.add_keepout_classes(arguments.keep_out)
    for name, limit in limits.items():
        mapper.set_speed_limit(name, limit)
    if is_edit:
        mapper.save(arguments.map)
    _warn_of_unresolved_zones(mapper)
    zones = {"keepout_classes": mapper.keepout_classes, "speed_limits": mapper.speed_limits}
    lines = [f"{name}: keep out" for name in mapper.keepout_classes]
    lines += [f"{name}: at most {limit:g} m/s" for name, limit in mapper.speed_limits.items()]
    _print_result(arguments, zones, lines or ["There are no zones."])


def run_objects(arguments: Namespace) -> None:
    scene = _load_finished_map(arguments).collect_scene(arguments.level)
    objects = scene.find_objects(arguments.class_name, arguments.near)
    locations = {room.id: f", in room {room.id} ({room.name})" for room in scene.find_rooms()}
    lines = [
        f"{item.id:>4}  {item.class_name} at {_format_vector(item.center)}, "
        f"size {_format_vector(item.size)}, confidence {item.confidence:.2f}"
        f"{locations.get(item.room_id or '', '')}"
        for item in objects
    ]
    _print_result(arguments, list(map(encode_result, objects)), lines or ["There are no objects."])


def run_rooms(arguments: Namespace) -> None:
    if arguments.rename:
        check_writable(arguments.map, overwrite=True)
    mapper = _load_finished_map(arguments)
    for room_id, name in arguments.rename:
        mapper.rename_room(room_id, name)
    rooms = mapper.find_rooms()
    if arguments.rename:
        mapper.save(arguments.map)
    lines = [
        f"{room.id:>4}  {room.name} at {_format_vector(room.center)}, {room.area:.1f} m2, "
        f"{len(room.object_ids)} objects, doorways to [{', '.join(room.neighbor_ids)}]"
        for room in rooms
    ]
    _print_result(arguments, list(map(encode_result, rooms)), lines or ["There are no rooms."])


def run_scene_graph(arguments: Namespace) -> None:
    check_is_not_source(arguments.output, arguments.map)
    check_outputs([arguments.output], arguments.overwrite)
    mapper = _load_finished_map(arguments)
    export_scene_graph(mapper, arguments.output, arguments.level, arguments.overwrite)
    graph = mapper.collect_scene(arguments.level).compute_scene_graph()
    print(
        f"Wrote {arguments.output}: {len(graph.rooms)} rooms, {len(graph.doorways)} doorways, "
        f"{len(graph.objects)} objects."
    )


def run_goal(arguments: Namespace) -> None:
    options = _get_given_options(arguments, "start", "robot_radius")
    goal = _load_finished_map(arguments).find_goal(arguments.text, **options)
    heading_deg = math.degrees(math.atan2(goal.pose[1, 0], goal.pose[0, 0]))
    lines = [f"Position {_format_vector(goal.pose[:3, 3])}, heading {heading_deg:.0f} degrees"]
    if goal.object:
        lines.append(f"Facing object {goal.object.id} ({goal.object.class_name})")
    if goal.room:
        lines.append(f"In room {goal.room.id} ({goal.room.name})")
    _print_result(arguments, encode_result(goal), lines)


def run_training_set(arguments: Namespace) -> None:
    check_empty_directory(arguments.output)
    _, sensor_overrides = read_settings(arguments)
    frames = None
    if path := arguments.recording:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        read_frames = _read_bag_frames if is_bag(path) else _read_dataset_frames
        frames = create_progress_bar(read_frames(path, sensor_overrides), "Exporting")
    mapper = _load_finished_map(arguments)
    image_count, mask_count = export_training_set(
        mapper,
        arguments.output,
        frames,
        arguments.level,
        arguments.min_confidence,
    )
    print(f"Wrote {arguments.output}: {image_count} images, {mask_count} instance masks.")


def _read_dataset_frames(path: Path, sensor_overrides: Mapping[str, Any]) -> Iterator[PosedFrame]:
    dataset, settings = open_corrected_dataset(path, sensor_overrides)
    if not dataset.has_poses:
        raise InputError(NO_POSES_MESSAGE.format(path))
    replay = DatasetReplay(dataset.select_streams("depth", "color"), settings)
    for stamp, pose, images in replay.read_frames():
        assert pose is not None
        yield PosedFrame(dataset.camera, pose, stamp, images)
    replay.check_error_count()
    for message in replay.frame_errors:
        print_warning(message)


def _read_bag_frames(path: Path, sensor_overrides: Mapping[str, Any]) -> Iterator[PosedFrame]:
    from sem_nerf_ros.datasets.bags import Bag
    from sem_nerf_ros.datasets.replay import BagReplay

    with Bag(path) as bag:
        discovered_settings, pose_problem = discover_bag_settings(bag, sensor_overrides)
        if pose_problem:
            raise InputError(f"{path} has {pose_problem}")
        values = {**discovered_settings, **sensor_overrides}
        settings = SensorSettings.from_dict(values | estimate_bag_corrections(bag, values))
        for frame in BagReplay(settings, bag.topics).read_frames(bag):
            if frame.pose is None:
                raise InputError(NO_POSES_MESSAGE.format(path))
            if not frame.is_late:
                yield PosedFrame(frame.camera, frame.pose, frame.stamp, frame.images, frame.source)


def _load_finished_map(arguments: Namespace) -> Mapper:
    """A node may have saved the map during a rebuild."""
    mapper = load_map(arguments.map, arguments.device)
    if mapper.is_rebuilding:
        mapper.train(seconds=0)
    return mapper


def _remove_zones(mapper: Mapper, name: str) -> None:
    old_limits = mapper.speed_limits
    mapper.set_speed_limit(name, None)
    try:
        mapper.remove_keepout_class(name)
    except InputError:
        if mapper.speed_limits == old_limits:
            raise InputError(f"{name!r} has neither a keep-out zone nor a speed limit") from None


def _warn_of_unresolved_zones(mapper: Mapper) -> None:
    for name in (*mapper.unresolved_keepout_classes, *mapper.unresolved_speed_classes):
        print_warning(f"The zone {name!r} has no class yet, so it covers nothing.")


def _parse_speed(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"--speed needs a class and a number in m/s, not {text!r}") from None


def _get_given_options(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _format_vector(vector: np.ndarray) -> str:
    return f"({', '.join(f'{value:.2f}' for value in vector)})"


def _print_result(arguments: Namespace, value: Any, lines: list[str]) -> None:
    print(json.dumps(value) if arguments.json else "\n".join(lines))
