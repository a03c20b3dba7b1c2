"""The options of the subcommands for a planner, from `sem-nerf grid` to `training-set`."""

from __future__ import annotations

import argparse
from typing import Any

from sem_nerf_ros.cli.common_arguments import (
    Subparsers,
    add_command,
    add_device_option,
    add_level_option,
    add_overwrite_option,
    add_settings_options,
    create_range_parser,
    parse_path,
)

POINT_OPTIONS: dict[str, Any] = {"type": float, "nargs": 3, "metavar": ("X", "Y", "Z")}


def add_navigation_commands(commands: Subparsers) -> None:
    _add_grid_command(commands)
    _add_zones_command(commands)
    _add_objects_command(commands)
    _add_rooms_command(commands)
    _add_scene_graph_command(commands)
    _add_goal_command(commands)
    _add_training_set_command(commands)


def _add_map_command(commands: Subparsers, name: str, summary: str) -> argparse.ArgumentParser:
    command = add_command(commands, name, f"navigation:run_{name.replace('-', '_')}", summary)
    command.add_argument("map", type=parse_path, metavar="MAP")
    add_device_option(command)
    return command


def _add_output_option(command: argparse.ArgumentParser, metavar: str, help_text: str) -> None:
    command.add_argument(
        "-o", "--output", type=parse_path, required=True, metavar=metavar, help=help_text
    )


def _add_length_option(command: argparse.ArgumentParser, name: str, help_text: str) -> None:
    command.add_argument(name, type=float, metavar="METRES", help=help_text)


def _add_json_option(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print JSON")


def _add_grid_command(commands: Subparsers) -> None:
    command = _add_map_command(commands, "grid", "Write a 2D grid for Nav2's map_server")
    _add_output_option(command, "FILE", "the .yaml file; a .pgm image is written beside it")
    command.add_argument(
        "--kind",
        choices=("obstacles", "keepout", "speed"),
        default="obstacles",
        help="(default: %(default)s)",
    )
    _add_length_option(command, "--resolution", "the side of a cell (default: 0.05)")
    _add_length_option(command, "--min-height", "above the ground (default: 0.1; -10 for a mask)")
    _add_length_option(command, "--max-height", "above the ground (default: 1.2; 1.8 for a mask)")
    _add_length_option(command, "--margin", "around the zones of a mask (default: 0.3)")
    add_overwrite_option(command, "FILE and its image")


def _add_zones_command(commands: Subparsers) -> None:
    command = _add_map_command(commands, "zones", "List or change keep-out and speed zones")
    command.add_argument(
        "--keep-out", action="append", default=[], metavar="CLASS", help="may be repeated"
    )
    command.add_argument(
        "--speed",
        action="append",
        nargs=2,
        default=[],
        metavar=("CLASS", "M/S"),
        help="a limit from 0.02 to 2; may be repeated",
    )
    command.add_argument(
        "--remove", action="append", default=[], metavar="CLASS", help="lift the class's zones"
    )
    _add_json_option(command)


def _add_objects_command(commands: Subparsers) -> None:
    command = _add_map_command(commands, "objects", "List the objects in a map")
    command.add_argument("--class", dest="class_name", metavar="CLASS", help="and those below it")
    command.add_argument("--near", **POINT_OPTIONS, help="sort by the distance from this point")
    add_level_option(command)
    _add_json_option(command)


def _add_rooms_command(commands: Subparsers) -> None:
    command = _add_map_command(commands, "rooms", "List or rename the rooms in a map")
    command.add_argument(
        "--rename",
        action="append",
        nargs=2,
        default=[],
        metavar=("ID", "NAME"),
        help='"" restores the suggested name; may be repeated',
    )
    _add_json_option(command)


def _add_scene_graph_command(commands: Subparsers) -> None:
    command = _add_map_command(commands, "scene-graph", "Write rooms, doorways and objects as JSON")
    _add_output_option(command, "FILE", "the JSON file")
    add_level_option(command)
    add_overwrite_option(command, "FILE")


def _add_goal_command(commands: Subparsers) -> None:
    command = _add_map_command(commands, "goal", "Print a reachable pose that faces an object")
    command.add_argument(
        "text", metavar="TEXT", help='a class, a room, an object id, or "the chair in the kitchen"'
    )
    command.add_argument("--start", **POINT_OPTIONS, help="(default: the newest keyframe)")
    _add_length_option(command, "--robot-radius", "(default: 0.3)")
    _add_json_option(command)


def _add_training_set_command(commands: Subparsers) -> None:
    summary = "Write images with instance masks and boxes, as COCO and YOLO"
    command = _add_map_command(commands, "training-set", summary)
    _add_output_option(command, "DIRECTORY", "a new or an empty directory")
    command.add_argument(
        "--recording",
        type=parse_path,
        metavar="INPUT",
        help="use every frame of this bag or dataset (default: the map's keyframes)",
    )
    command.add_argument(
        "--min-confidence",
        type=create_range_parser(float, 0, 1),
        help="pixels below it are in no mask (default: the map's setting)",
    )
    add_level_option(command)
    add_settings_options(command)
