"""The subcommands and their options. To keep `--help` fast, it imports no large library."""

from __future__ import annotations

import argparse
import pkgutil
from typing import NoReturn

from sem_nerf_ros.cli.common_arguments import (
    Subparsers,
    add_budget_options,
    add_command,
    add_device_option,
    add_level_option,
    add_overwrite_option,
    add_settings_options,
    add_stream_options,
    create_range_parser,
    parse_path,
)
from sem_nerf_ros.core.errors import InputError

# Functions that add further subcommands, as "module:function" relative to this package.
COMMAND_GROUPS = (
    "feature_arguments:add_feature_commands",
    "navigation_arguments:add_navigation_commands",
    "evaluation_arguments:add_evaluate_command",
)
INPUT_HELP = (
    "a bag (rosbag2 directory, .db3, .mcap or ROS 1 .bag) "
    "or a dataset directory (Replica, 7-Scenes, ScanNet or TUM)"
)


class Parser(argparse.ArgumentParser):
    """Raises InputError instead of printing the usage and exiting."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def create_parser() -> Parser:
    description = "Semantic maps from bags and datasets. Only play and a live check need ROS."
    parser = Parser(prog="sem-nerf", description=description)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _add_map_command(commands)
    _add_bag_command(commands)
    _add_play_command(commands)
    _add_check_command(commands)
    _add_render_command(commands)
    _add_export_command(commands)
    _add_copy_command(commands)
    _add_info_command(commands)
    for name in COMMAND_GROUPS:
        pkgutil.resolve_name(f"{__package__}.{name}")(commands)
    _add_gpu_command(commands)
    return parser


def _add_map_command(commands: Subparsers) -> None:
    command = add_command(
        commands, "map", "mapping:run_map", "Map a bag or a dataset, dropping no frame"
    )
    command.add_argument("input", type=parse_path, metavar="INPUT", help=INPUT_HELP)
    command.add_argument(
        "-o",
        "--output",
        type=parse_path,
        required=True,
        metavar="MAP",
        help="the map file to create",
    )
    command.add_argument(
        "--extend",
        type=parse_path,
        metavar="STORED_MAP",
        help="add INPUT to this map, in whatever world frame its poses are",
    )
    add_overwrite_option(command, "MAP with the labels in it, and the other outputs")
    command.add_argument(
        "--track", action="store_true", help="find the poses by tracking the camera"
    )
    add_stream_options(command)
    add_budget_options(
        command,
        "how long to train after the last frame (default: until it converges, within a limit)",
    )
    command.add_argument(
        "--classes", type=parse_path, metavar="FILE", help="recognise the classes of a classes file"
    )
    command.add_argument(
        "--export", type=parse_path, metavar="FILE", help="also write a labelled .ply or .pcd cloud"
    )
    add_level_option(command)
    command.add_argument(
        "--trajectory",
        type=parse_path,
        metavar="FILE",
        help="also write every frame's pose, in TUM's format",
    )
    command.add_argument(
        "--seed", type=create_range_parser(int, 0, 2**31), default=0, help="(default: 0)"
    )
    add_device_option(command)
    add_settings_options(command)


def _add_bag_command(commands: Subparsers) -> None:
    command = add_command(
        commands, "bag", "recordings:run_bag", "Turn a dataset into a rosbag2 recording"
    )
    command.add_argument(
        "input",
        type=parse_path,
        metavar="INPUT",
        help="a dataset directory (Replica, 7-Scenes, ScanNet or TUM)",
    )
    command.add_argument(
        "-o",
        "--output",
        type=parse_path,
        required=True,
        metavar="BAG",
        help="the directory to create",
    )
    command.add_argument(
        "--labels",
        choices=("all", "sparse", "none"),
        default="all",
        help="sparse: one small patch of each class on every 10th frame",
    )
    command.add_argument(
        "--rate",
        type=create_range_parser(float, 0.01, 500),
        metavar="HZ",
        help="frames per second (default: the dataset's)",
    )
    command.add_argument(
        "--compressed", action="store_true", help="JPEG colour, and PNG depth and labels"
    )
    command.add_argument(
        "--storage", choices=("sqlite3", "mcap"), default="sqlite3", help="(default: sqlite3)"
    )
    command.add_argument(
        "--track", action="store_true", help="leave the poses out, for a node that tracks"
    )
    add_stream_options(command)
    add_settings_options(command)


def _add_play_command(commands: Subparsers) -> None:
    command = add_command(
        commands, "play", "recordings:run_play", "Publish a bag, where ros2 bag is not installed"
    )
    command.add_argument("bag", type=parse_path, metavar="BAG")
    command.add_argument(
        "--rate",
        type=create_range_parser(float, 0.001, 1000),
        default=1.0,
        help="times the recorded speed (default: 1)",
    )
    command.add_argument("--loop", action="store_true", help="start again at the end")
    command.add_argument("--clock", action="store_true", help="publish /clock, for use_sim_time")
    command.add_argument(
        "--no-wait", dest="wait", action="store_false", help="start before anything subscribes"
    )


def _add_check_command(commands: Subparsers) -> None:
    command = add_command(
        commands,
        "check",
        "check:run_check",
        "Report an input's contents, its problems and the launch command for it",
    )
    command.add_argument(
        "input",
        type=parse_path,
        nargs="?",
        metavar="INPUT",
        help=f"{INPUT_HELP}; without it, the live ROS graph",
    )
    command.add_argument(
        "--seconds",
        type=create_range_parser(float, 0.1, 60),
        default=5.0,
        help="how long to listen live (default: 5)",
    )
    command.add_argument("--track", action="store_true", help="expect no poses")
    add_stream_options(command)
    add_settings_options(command)


def _add_render_command(commands: Subparsers) -> None:
    command = add_command(
        commands, "render", "maps:run_render", "Render a map from its keyframes or from other poses"
    )
    command.add_argument("map", type=parse_path, metavar="MAP")
    command.add_argument(
        "-o",
        "--output",
        type=parse_path,
        required=True,
        metavar="DIRECTORY",
        help="the output directory",
    )
    add_overwrite_option(command, "the images and classes.json")
    views = command.add_mutually_exclusive_group()
    views.add_argument("--keyframes", type=int, nargs="+", metavar="ID", help="(default: all)")
    views.add_argument(
        "--poses", type=parse_path, metavar="FILE", help="a 4x4 camera-to-world matrix on each line"
    )
    command.add_argument(
        "--width",
        type=create_range_parser(int, 1, 4096),
        help="in pixels (default: the keyframes')",
    )
    add_level_option(command)
    add_device_option(command)


def _add_export_command(commands: Subparsers) -> None:
    command = add_command(
        commands, "export", "maps:run_export", "Write a map as a labelled point cloud or mesh"
    )
    command.add_argument("map", type=parse_path, metavar="MAP")
    command.add_argument(
        "-o", "--output", type=parse_path, required=True, metavar="FILE", help="a .ply or .pcd file"
    )
    add_overwrite_option(command, "FILE and its .classes.json")
    geometry = command.add_mutually_exclusive_group()
    geometry.add_argument("--mesh", action="store_true", help="triangles, in a .ply file")
    geometry.add_argument(
        "--spacing",
        type=create_range_parser(float, 0.001, 10),
        metavar="METRES",
        help="between points",
    )
    command.add_argument(
        "--min-confidence",
        type=create_range_parser(float, 0, 1),
        metavar="P",
        help="leave less certain points unlabelled",
    )
    command.add_argument(
        "--photo", action="store_true", help="the camera's colours, not the classes'"
    )
    add_level_option(command)
    add_device_option(command)


def _add_copy_command(commands: Subparsers) -> None:
    summary = "Write a map and its journal as one file, with or without the camera images"
    command = add_command(commands, "copy", "maps:run_copy", summary)
    command.add_argument("map", type=parse_path, metavar="MAP")
    command.add_argument("-o", "--output", type=parse_path, required=True, metavar="COPY")
    command.add_argument(
        "--no-images",
        dest="images",
        action="store_false",
        help="leave out the colour images and the surface colours; depth and labels remain",
    )
    add_overwrite_option(command, "COPY with the labels in it")


def _add_info_command(commands: Subparsers) -> None:
    command = add_command(
        commands, "info", "info:run_info", "Print a map's size, settings and classes"
    )
    command.add_argument("map", type=parse_path, metavar="MAP")
    command.add_argument("--json", action="store_true", help="print JSON, with the keyframes")


def _add_gpu_command(commands: Subparsers) -> None:
    command = add_command(
        commands, "gpu", "gpu:run", "Check every kernel on the GPU against the CPU, and time both"
    )
    command.add_argument(
        "directory",
        type=parse_path,
        nargs="?",
        metavar="DIRECTORY",
        help="a dataset to time (default: a built-in scene)",
    )
    command.add_argument(
        "--seconds",
        type=create_range_parser(float, 0.1, 3600),
        default=2.0,
        help="of training (default: 2)",
    )
    command.add_argument("--device", default="cuda", help="cuda or cuda:N (default: cuda)")
