"""The options of `sem-nerf evaluate`."""

from __future__ import annotations

from argparse import ArgumentParser
from pathlib import Path

from sem_nerf_ros.cli.common_arguments import (
    Subparsers,
    add_budget_options,
    add_command,
    add_device_option,
    add_overwrite_option,
    add_settings_options,
    create_range_parser,
    parse_path,
)
from sem_nerf_ros.evaluation.curves import CURVES
from sem_nerf_ros.evaluation.paper_results import COLUMNS, EXPERIMENTS


def add_evaluate_command(commands: Subparsers) -> None:
    summary = "Run the paper's experiments or the click curves"
    command = commands.add_parser("evaluate", help=summary, description=summary)
    subcommands = command.add_subparsers(metavar="KIND", required=True)
    _add_paper_command(subcommands)
    _add_clicks_command(subcommands)


def _add_paper_command(commands: Subparsers) -> None:
    summary = "The five tables of Semantic Is Enough, and mIoU against time"
    command = add_command(commands, "paper", "evaluate:run_paper", summary)
    _add_run_options(command, "paper", seed_count=1)
    add_budget_options(
        command, "for each cell, adding frames included (default: 180, and 30 with depth)"
    )
    command.add_argument(
        "--experiments",
        nargs="*",
        choices=EXPERIMENTS,
        default=[*EXPERIMENTS],
        metavar="NAME",
        help="%(choices)s",
    )
    command.add_argument(
        "--columns",
        nargs="+",
        choices=COLUMNS,
        help="(default: all that the dataset has images for)",
    )
    command.add_argument(
        "--race",
        type=create_range_parser(float, 0, 1e7),
        metavar="SECONDS",
        help="for mIoU against time; 0 skips it (default: as a cell)",
    )


def _add_clicks_command(commands: Subparsers) -> None:
    summary = "mIoU against clicks, for each operator and request strategy"
    command = add_command(commands, "clicks", "evaluate:run_clicks", summary)
    _add_run_options(command, "clicks", seed_count=3)
    add_budget_options(command, "for mapping before the first click (default: 10)")
    command.add_argument(
        "--teacher",
        metavar="NAME",
        help="a subdirectory of a segmenter's labels, for the clicks to correct",
    )
    command.add_argument(
        "--curves", nargs="+", choices=CURVES, default=[*CURVES], metavar="NAME", help="%(choices)s"
    )
    command.add_argument(
        "--at",
        type=create_range_parser(int, 1, 10000),
        nargs="+",
        default=[10, 20, 40, 80, 120],
        metavar="CLICKS",
        help="%(default)s",
    )
    command.add_argument(
        "--pause",
        type=create_range_parser(float, 0, 600),
        default=0.2,
        metavar="SECONDS",
        help="of training after a click (default: 0.2)",
    )


def _add_run_options(command: ArgumentParser, kind: str, seed_count: int) -> None:
    command.add_argument(
        "directory", type=parse_path, metavar="DIRECTORY", help="a dataset with true labels"
    )
    command.add_argument(
        "-o",
        "--output",
        type=parse_path,
        default=Path("evaluation", kind),
        help="a run resumes there (default: %(default)s)",
    )
    add_overwrite_option(command, "the report and plots of a finished run")
    command.add_argument(
        "--seeds",
        type=create_range_parser(int, 1, 100),
        default=seed_count,
        help="how many seeds to run (default: %(default)s)",
    )
    command.add_argument(
        "--every",
        type=create_range_parser(int, 2, 1000),
        metavar="N",
        help="train on every Nth frame (default: 5, or 2 under 450 frames)",
    )
    add_device_option(command)
    add_settings_options(command)
