"""The settings that `sem-nerf map` corrects by itself, from a test of the input's first views."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sem_nerf_ros.cli.inputs import open_dataset
from sem_nerf_ros.cli.output import format_assignments, print_warning
from sem_nerf_ros.datasets.dataset import Dataset
from sem_nerf_ros.datasets.dataset_replay import DatasetReplay
from sem_nerf_ros.datasets.layouts import DEFAULT_LABEL_DIRECTORY
from sem_nerf_ros.sensors.consistency import ConsistencyTest
from sem_nerf_ros.sensors.settings import SensorSettings

if TYPE_CHECKING:
    from sem_nerf_ros.datasets.bags import Bag

SAMPLE_VIEW_COUNT = 16
MAX_SAMPLE_FRAMES = 900  # of a bag, in which a robot may stand still


def open_corrected_dataset(
    path: Path, overrides: Mapping[str, Any], label_directory: str = DEFAULT_LABEL_DIRECTORY
) -> tuple[Dataset, SensorSettings]:
    dataset = open_dataset(path, overrides, label_directory)
    if corrections := estimate_dataset_corrections(dataset, overrides):
        overrides = {**overrides, **corrections}
        dataset = open_dataset(path, overrides, label_directory)
    return dataset, SensorSettings.from_dict(overrides)


def estimate_dataset_corrections(dataset: Dataset, overrides: Mapping[str, Any]) -> dict[str, Any]:
    replay = DatasetReplay(dataset, SensorSettings.from_dict(overrides))
    replay.sample_views(SAMPLE_VIEW_COUNT)
    return _select_corrections(replay.consistency, overrides)


def estimate_bag_corrections(bag: Bag, values: Mapping[str, Any]) -> dict[str, Any]:
    """Several cameras share one set of settings, so none is corrected for them."""
    from sem_nerf_ros.datasets.replay import BagReplay

    settings = SensorSettings.from_dict(values)
    if len(settings.cameras) > 1 or not settings.use_depth:
        return {}
    replay = BagReplay(settings, bag.topics)
    [consistency] = replay.pipeline.consistency_tests.values()
    for _ in islice(replay.read_frames(bag), MAX_SAMPLE_FRAMES):
        if consistency.view_count >= SAMPLE_VIEW_COUNT:
            break
    return _select_corrections(consistency, values)


def _select_corrections(
    consistency: ConsistencyTest, fixed_names: Collection[str]
) -> dict[str, Any]:
    """Print and return the certain corrections of the settings that are not in `fixed_names`."""
    corrections: dict[str, Any] = {}
    for finding in consistency.update_findings():
        if (
            finding.is_certain
            and finding.settings
            and finding.settings.keys().isdisjoint(fixed_names)
        ):
            cause, _, _ = finding.message.partition("; set ")
            print_warning(f"Using {' '.join(format_assignments(finding.settings))}, since {cause}")
            corrections |= finding.settings
    return corrections
