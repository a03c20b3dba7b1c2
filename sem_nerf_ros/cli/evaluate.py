"""`sem-nerf evaluate`."""

from __future__ import annotations

from argparse import Namespace

from sem_nerf_ros.cli.inputs import open_dataset
from sem_nerf_ros.cli.options import read_settings
from sem_nerf_ros.evaluation.clicks import ClickSchedule, evaluate_clicks
from sem_nerf_ros.evaluation.paper import evaluate_paper
from sem_nerf_ros.evaluation.runs import Budget, ExperimentRunner
from sem_nerf_ros.evaluation.scene import Scene
from sem_nerf_ros.storage.files import check_outputs

# These are written last. If they are missing, the run resumes without --overwrite.
PAPER_REPORTS = ("paper.json", "paper.md")
CLICK_REPORTS = ("clicks.json", "clicks.md")


def run_paper(arguments: Namespace) -> None:
    check_outputs((arguments.output / name for name in PAPER_REPORTS), arguments.overwrite)
    runner = _create_runner(arguments)
    budget = Budget(arguments.seconds, arguments.steps)
    print(evaluate_paper(runner, arguments.experiments, arguments.columns, budget, arguments.race))


def run_clicks(arguments: Namespace) -> None:
    check_outputs((arguments.output / name for name in CLICK_REPORTS), arguments.overwrite)
    runner = _create_runner(arguments, arguments.teacher)
    budget = Budget(arguments.seconds, arguments.steps)
    schedule = ClickSchedule(sorted(set(arguments.at)), budget, arguments.pause)
    print(evaluate_clicks(runner, arguments.curves, schedule))


def _create_runner(arguments: Namespace, teacher_directory: str | None = None) -> ExperimentRunner:
    config, sensor_settings = read_settings(arguments)
    directory = arguments.directory
    dataset = open_dataset(directory, sensor_settings)
    scene = Scene.from_dataset(directory.resolve().name, dataset, arguments.every)
    if teacher_directory:
        predictions = open_dataset(directory, sensor_settings, teacher_directory)
        scene = scene.attach_teacher(predictions, arguments.every)
    return ExperimentRunner(scene, config, arguments.device, arguments.seeds, arguments.output)
