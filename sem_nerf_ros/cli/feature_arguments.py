"""The options of `sem-nerf download-models`, `search` and `classes`."""

from __future__ import annotations

from sem_nerf_ros.cli.common_arguments import (
    Subparsers,
    add_command,
    add_device_option,
    add_overwrite_option,
    create_range_parser,
    parse_path,
)
from sem_nerf_ros.core.config import DEFAULT_FEATURE_MODEL


def add_feature_commands(commands: Subparsers) -> None:
    _add_search_command(commands)
    _add_classes_command(commands)
    _add_download_command(commands)


def _add_search_command(commands: Subparsers) -> None:
    summary = "List the objects in a map that fit a text best"
    command = add_command(commands, "search", "features:run_search", summary)
    command.add_argument("map", type=parse_path, metavar="MAP")
    command.add_argument("text", metavar="TEXT", help='such as "something to sit on"')
    command.add_argument(
        "--count", type=create_range_parser(int, 1, 100), default=5, help="(default: 5)"
    )
    command.add_argument("--json", action="store_true", help="print JSON")
    add_device_option(command)


def _add_classes_command(commands: Subparsers) -> None:
    summary = "Carry classes from one map to another"
    actions = commands.add_parser("classes", help=summary, description=f"{summary}.")
    action_commands = actions.add_subparsers(title="actions", metavar="ACTION", required=True)
    summaries = {
        "save": "Write a map's classes and their examples to a file, without any image",
        "load": "Add the classes of a file to a map",
    }
    for name, summary in summaries.items():
        command = add_command(action_commands, name, f"features:run_classes_{name}", summary)
        command.add_argument("map", type=parse_path, metavar="MAP")
        command.add_argument("file", type=parse_path, metavar="FILE")
        add_device_option(command)
        if name == "save":
            add_overwrite_option(command, "FILE")


def _add_download_command(commands: Subparsers) -> None:
    summary = "Download the models of the image features (1.6 GB)"
    command = add_command(commands, "download-models", "features:run_download_models", summary)
    command.add_argument(
        "directory",
        type=parse_path,
        nargs="?",
        metavar="DIRECTORY",
        help="also copy them here, as the feature_model of a robot without network access",
    )
    command.add_argument(
        "--model", default=DEFAULT_FEATURE_MODEL, metavar="NAME", help="(default: %(default)s)"
    )
    add_overwrite_option(command, "the models in DIRECTORY")
