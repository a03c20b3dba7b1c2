"""Options and argument types that several subcommands share."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

Subparsers: TypeAlias = "argparse._SubParsersAction[Any]"


def add_command(
    commands: Subparsers, name: str, handler: str, summary: str
) -> argparse.ArgumentParser:
    """Add a subcommand. `handler` is "module:function", relative to this package."""
    command = commands.add_parser(name, help=summary, description=f"{summary}.")
    command.set_defaults(handler=handler)
    return command


def add_overwrite_option(command: argparse.ArgumentParser, outputs: str) -> None:
    command.add_argument(
        "--overwrite", action="store_true", help=f"replace existing files: {outputs}"
    )


def add_stream_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--labels-only", action="store_true", help="use neither depth nor colour")
    command.add_argument(
        "--label-folder",
        default="semantic_class",
        metavar="NAME",
        help="in a dataset (default: %(default)s)",
    )


def add_budget_options(command: argparse.ArgumentParser, seconds_help: str) -> None:
    budget = command.add_mutually_exclusive_group()
    budget.add_argument("--seconds", type=create_range_parser(float, 0, 1e7), help=seconds_help)
    budget.add_argument(
        "--steps",
        type=create_range_parser(int, 0, 10**9),
        help="training steps instead, for a result that repeats exactly",
    )


def add_settings_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--params",
        type=parse_path,
        metavar="FILE",
        help="settings in YAML, flat or as a ROS parameter file",
    )
    command.add_argument(
        "--set",
        action="extend",
        nargs=1,
        default=[],
        metavar="NAME=VALUE",
        help="one setting; may be repeated",
    )


def add_level_option(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--level",
        type=create_range_parser(int, 1, 64),
        help="of the class tree: 1 is the top (default: the leaves)",
    )


def add_device_option(command: argparse.ArgumentParser) -> None:
    command.add_argument("--device", default="auto", help="auto, cpu or cuda (default: auto)")


def parse_path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def create_range_parser(number_type: type, minimum: float, maximum: float) -> Callable[[str], Any]:
    """Return an argparse type that accepts numbers from `minimum` to `maximum`."""

    def parse_number(text: str) -> Any:
        value = number_type(text)
        if not minimum <= value <= maximum:
            raise argparse.ArgumentTypeError(f"{text} is not from {minimum} to {maximum}")
        return value

    parse_number.__name__ = number_type.__name__  # argparse prints it in its error message
    return parse_number
