"""Searches for the fitted constants in `labels/parameters.py` and `segmentation/parameters.py`.

    python -m sem_nerf_ros.evaluation.tuning segmentation office0 apartment --trials 200

The objective is the mean mIoU on the test frames of the given data sets. Budgets are in training
steps, so a search is reproducible on one machine. It prints its result and changes no default.
"""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import optuna

from sem_nerf_ros.backbones.grid.grid_backbone import GridBackbone
from sem_nerf_ros.core.config import NO_FEATURE_MODEL, Config
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.evaluation import operators, reports
from sem_nerf_ros.evaluation.corruptions import corrupt_labels
from sem_nerf_ros.evaluation.curves import OperatorKind
from sem_nerf_ros.evaluation.runs import add_frames
from sem_nerf_ros.evaluation.scene import Scene
from sem_nerf_ros.labels.parameters import LabelParameters
from sem_nerf_ros.mapping.mapper import Mapper

# For each field of `LabelParameters`, the operator whose labels it affects. None is label images.
OPERATOR_BY_GROUP: dict[str, OperatorKind | None] = {
    "segmentation": "correct",
    "gain": "answer",
    "pseudo_label": None,
    "score": "correct",
    "blend": "correct",
    "question": "answer",
}
SEARCH_FACTOR = 2.0  # each constant ranges from its default / SEARCH_FACTOR to * SEARCH_FACTOR
LABEL_CORRUPTION = "area1"  # the label images of a scene without a teacher
FEATURE_GROUPS = ("score", "blend", "question")  # the others are fitted without features
DEFAULT_TRIAL_COUNT = 100
DEFAULT_CLICK_COUNT = 80
DEFAULT_STEP_COUNT = 500


@dataclass(frozen=True)
class SearchOptions:
    group: str  # a key of OPERATOR_BY_GROUP
    trial_count: int = DEFAULT_TRIAL_COUNT
    click_count: int = DEFAULT_CLICK_COUNT
    step_count: int = DEFAULT_STEP_COUNT
    seed: int = 0


def flatten_parameters(parameters: Any, prefix: str = "") -> dict[str, float]:
    """Return the floats of nested named tuples, by dotted name."""
    values = {}
    for name, value in parameters._asdict().items():
        if isinstance(value, tuple):
            values.update(flatten_parameters(value, f"{prefix}{name}."))
        else:
            values[prefix + name] = value
    return values


def replace_parameters(parameters: Any, values: Mapping[str, float], prefix: str = "") -> Any:
    """Return a copy of nested named tuples, with `values` by dotted name."""
    fields = {}
    for name, value in parameters._asdict().items():
        if isinstance(value, tuple):
            fields[name] = replace_parameters(value, values, f"{prefix}{name}.")
        else:
            fields[name] = values.get(prefix + name, value)
    return parameters._replace(**fields)


class SceneObjective:
    """Maps a scene once, and scores each set of parameters on a copy of that map."""

    def __init__(self, scene: Scene, options: SearchOptions) -> None:
        self._scene = scene
        self._options = options
        self._operator_kind = OPERATOR_BY_GROUP[options.group]
        self._test_frames = scene.test.subsample(
            operators.SCORED_PIXEL_COUNT, operators.MAX_FRAME_COUNT
        )
        images = scene.select_click_images()
        if self._operator_kind is None and "labels" not in images:
            rng = np.random.default_rng(options.seed)
            true_labels = scene.train.labels
            images["labels"] = corrupt_labels(LABEL_CORRUPTION, true_labels, scene.class_ids, rng)
        uses_features = options.group in FEATURE_GROUPS
        config = Config() if uses_features else Config(feature_model=NO_FEATURE_MODEL)
        mapper = Mapper(config, options.seed, "cpu")
        add_frames(mapper, scene.train, images)
        if self._operator_kind is not None:  # pseudo-labels affect training, so each trial trains
            mapper.train(steps=options.step_count)
        if uses_features:
            mapper.finish_encoding()
        self._snapshot = mapper.snapshot()

    def compute_miou(self, parameters: LabelParameters) -> float:
        mapper = Mapper.restore(self._snapshot, "cpu")
        backbone = mapper._backbone  # the constants are deliberately not in the public API
        assert isinstance(backbone, GridBackbone)
        backbone.propagator.set_parameters(parameters)
        learner = operators.MapLearner(mapper)
        if self._operator_kind is None:
            mapper.train(steps=self._options.step_count)
        else:
            rng = np.random.default_rng(self._options.seed)
            frames = self._scene.train
            operator = operators.create_operator(self._operator_kind, learner, frames, rng)
            list(islice(operator, self._options.click_count))
        return operators.compute_confusion(learner, self._test_frames).compute_scores()["miou"]


def search_parameters(scenes: Sequence[Scene], options: SearchOptions) -> optuna.Study:
    """Maximise the mean mIoU over one group of constants. The first trial has the defaults."""
    objectives = [SceneObjective(scene, options) for scene in scenes]
    group_defaults = getattr(LabelParameters(), options.group)
    defaults = flatten_parameters(group_defaults, f"{options.group}.")

    def run_trial(trial: optuna.Trial) -> float:
        values = {
            name: trial.suggest_float(
                name, *sorted((value / SEARCH_FACTOR, value * SEARCH_FACTOR)), log=value > 0
            )
            for name, value in defaults.items()
        }
        parameters = replace_parameters(LabelParameters(), values)
        return float(np.mean([objective.compute_miou(parameters) for objective in objectives]))

    sampler = optuna.samplers.TPESampler(seed=options.seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.enqueue_trial(defaults)
    study.optimize(run_trial, options.trial_count, show_progress_bar=True)
    return study


def format_study(study: optuna.Study) -> str:
    """Return a Markdown table that compares the best trial with the defaults."""
    default = study.trials[0]
    best = study.best_trial
    rows = [["mIoU", f"{default.value:.3f}", f"{best.value:.3f}"]]
    for name, value in default.params.items():
        rows.append([name, f"{value:.3g}", f"{best.params[name]:.3g}"])
    return reports.format_table(["", "Default", f"Best of {len(study.trials)} trials"], rows)


def load_scene(directory: Path, teacher: str | None) -> Scene:
    scene = Scene.from_dataset(directory.resolve().name, open_directory(directory))
    if teacher:
        return scene.attach_teacher(open_directory(directory, None, teacher))
    return scene


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("group", choices=OPERATOR_BY_GROUP, help="the constants to fit")
    parser.add_argument("directories", nargs="+", type=Path, help="data sets with true labels")
    parser.add_argument("--trials", type=int, default=DEFAULT_TRIAL_COUNT)
    parser.add_argument("--clicks", type=int, default=DEFAULT_CLICK_COUNT, help="for each trial")
    parser.add_argument("--steps", type=int, default=DEFAULT_STEP_COUNT, help="for each map")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--teacher", help="the subdirectory of a segmenter's label images")
    arguments = parser.parse_args(argv)
    if min(arguments.trials, arguments.clicks, arguments.steps) < 1 or arguments.seed < 0:
        parser.error("--trials, --clicks and --steps must be at least 1, and --seed at least 0")
    options = SearchOptions(
        arguments.group, arguments.trials, arguments.clicks, arguments.steps, arguments.seed
    )
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        scenes = [load_scene(directory, arguments.teacher) for directory in arguments.directories]
        print(format_study(search_parameters(scenes, options)))
    except InputError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
