"""`sem-nerf bag` and `sem-nerf play`."""

from __future__ import annotations

from argparse import Namespace

from sem_nerf_ros.cli.inputs import is_bag, open_dataset, require_ros
from sem_nerf_ros.cli.options import read_settings
from sem_nerf_ros.cli.output import format_frame_errors, print_warning
from sem_nerf_ros.core.errors import InputError


def run_bag(arguments: Namespace) -> None:
    from sem_nerf_ros.datasets.recording import write_bag

    if is_bag(arguments.input):
        raise InputError(
            f"{arguments.input} is not a dataset directory; map, play and check read bags directly"
        )
    _, sensor_overrides = read_settings(arguments)
    dataset = open_dataset(arguments.input, sensor_overrides, arguments.label_folder)
    write_bag(
        dataset,
        arguments.output,
        arguments.labels,
        arguments.rate,
        arguments.compressed,
        arguments.storage,
        progress=True,
    )
    warnings = dataset.warnings[1:]  # the first entry describes the layout
    for warning in (*warnings, *format_frame_errors(dataset.frame_errors)):
        print_warning(warning)
    print(f"Wrote {arguments.output}: {len(dataset)} frames.")


def run_play(arguments: Namespace) -> None:
    with require_ros():
        from sem_nerf_ros.ros.tools import player

    player.play_bag(
        arguments.bag,
        rate=arguments.rate,
        loop=arguments.loop,
        clock=arguments.clock,
        wait=arguments.wait,
    )
