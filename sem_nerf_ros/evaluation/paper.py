"""Runs the experiments of "Semantic Is Enough" on any labelled data set.

A cell is one experiment (a label corruption) in one column (a set of input streams).
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import groupby, product
from operator import itemgetter
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.evaluation import reports
from sem_nerf_ros.evaluation.corruptions import corrupt_labels
from sem_nerf_ros.evaluation.metrics import METRIC_TITLES
from sem_nerf_ros.evaluation.paper_results import COLUMNS, EXPERIMENTS
from sem_nerf_ros.evaluation.race import report_race, run_race
from sem_nerf_ros.evaluation.runs import Budget, ExperimentRunner, Result, compute_view_confusion
from sem_nerf_ros.evaluation.scene import Scene
from sem_nerf_ros.sensors.codecs import write_png

SPARSE_FRAME_STRIDE = 10  # of the experiment frames10


def evaluate_paper(
    runner: ExperimentRunner,
    experiments: Sequence[str],
    columns: Sequence[str] | None,
    budget: Budget,
    race_s: float | None,
) -> str:
    """Run the cells that are not cached, write the reports, and return the Markdown."""
    columns = _select_columns(runner.scene, columns)
    experiments = [name for name in EXPERIMENTS if name in experiments]
    if race_s is None:
        race_s = budget.seconds or COLUMNS["labels"].default_budget_s
    if not experiments and not race_s:
        raise InputError("there is nothing to run: no experiments, and no time for the race")
    budgets = {column: budget.apply_default(COLUMNS[column].default_budget_s) for column in columns}

    cells = []
    image_paths: dict[tuple[str, str], Path] = {}  # of the first seed
    jobs = list(product(experiments, columns, range(runner.seed_count)))
    for experiment, column, seed in tqdm(jobs, "Experiments", disable=None):
        cache_path = runner.get_cache_path(f"{experiment}_{column}_{seed}", budgets[column])
        image_path = cache_path.with_suffix(".png")
        run = partial(_run_cell, runner, experiment, column, seed, budgets[column], image_path)
        cells.append(runner.load_or_run(cache_path, run))
        image_paths.setdefault((experiment, column), image_path)
    race_results = run_race(runner, race_s) if race_s else []

    markdown = _format_introduction(runner, list(budgets.values())) + _format_tables(cells)
    if cells:
        _plot_examples(runner, experiments, columns, image_paths)
        markdown += "\n## Pictures\n\n![Input, results and truth](sheet.png)\n"
    if race_results:
        markdown += report_race(runner, race_results)
    return runner.write_report("paper", {"cells": cells, "race": race_results}, markdown)


def _select_columns(scene: Scene, requested: Sequence[str] | None) -> list[str]:
    """Return the `requested` columns in table order, or all for which `scene` has the streams."""
    streams = scene.train.images.keys()
    available = [name for name, column in COLUMNS.items() if set(column.streams) <= streams]
    for name in requested or ():
        if name not in available:
            required = " and ".join(COLUMNS[name].streams)
            raise InputError(f"the column {name} needs {required} images, which {scene.name} lacks")
    return [name for name in available if not requested or name in requested]


def _run_cell(
    runner: ExperimentRunner,
    experiment: str,
    column: str,
    seed: int,
    budget: Budget,
    image_path: Path,
) -> Result:
    scene = runner.scene
    images = {stream: scene.train.images[stream] for stream in COLUMNS[column].streams}
    images["labels"] = _corrupt_training_labels(scene, experiment, seed)
    mapper, elapsed_s = runner.build_map(images, seed, budget)
    train_confusion = compute_view_confusion(mapper, scene.train)
    test_confusion = compute_view_confusion(mapper, scene.test)
    example_pose = scene.train.poses[_select_example_frame(scene)]
    write_png(image_path, mapper.render(scene.train.camera, example_pose).labels)
    published_scores = EXPERIMENTS[experiment].get_published_scores(column)
    return {
        "experiment": experiment,
        "column": column,
        "seed": seed,
        "seconds": elapsed_s,
        "steps": mapper.status().steps,
        "train": train_confusion.compute_scores(),
        "test": test_confusion.compute_scores(),
        "paper": dict(zip(METRIC_TITLES, published_scores)) if published_scores else None,
        "test_ious": [
            {"id": class_id, "name": scene.class_names.get(class_id), "iou": iou}
            for class_id, iou in test_confusion.compute_ious().items()
        ],
    }


def _corrupt_training_labels(scene: Scene, experiment: str, seed: int) -> np.ndarray:
    """The result depends only on the arguments, so all columns get the same labels."""
    rng = np.random.default_rng(seed)
    return corrupt_labels(experiment, scene.train.labels, scene.class_ids, rng)


def _select_example_frame(scene: Scene) -> int:
    """Return the training frame with the most classes, preferably one that frames10 unlabels."""

    def rank_frame(index: int) -> tuple[bool, int]:
        class_count = len(np.unique(scene.train.labels[index, ::4, ::4]))
        return index % SPARSE_FRAME_STRIDE > 0, class_count

    return max(range(len(scene.train)), key=rank_frame)


def _format_introduction(runner: ExperimentRunner, budgets: list[Budget]) -> str:
    distinct_budgets = dict.fromkeys(map(str, budgets))
    return (
        f"# Semantic is enough, on {reports.escape_markdown(runner.scene.name)}\n\n"
        f"{runner.describe_setup()}. "
        f"Each cell has {' or, with depth, '.join(distinct_budgets)}.\n\n"
        "The paper's figures are from Replica's room_0, Sequence_1, after 200,000 steps, and do "
        "not say which poses they score. On any other scene they are a guide and no comparison.\n"
    )


def _format_tables(cells: list[Result]) -> str:
    header = ["Labels", "Input"]
    for title in METRIC_TITLES.values():
        header += [f"{title}, test", f"{title}, train", f"{title}, paper"]
    rows_by_table: dict[str, list[list[str]]] = {}
    for (experiment, _), seed_cells in groupby(cells, itemgetter("experiment", "column")):
        rows = rows_by_table.setdefault(EXPERIMENTS[experiment].table_title, [])
        rows.append(_format_row(list(seed_cells)))
    return "".join(
        f"\n## {title}\n\n{reports.format_table(header, rows)}"
        for title, rows in rows_by_table.items()
    )


def _format_row(seed_cells: list[Result]) -> list[str]:
    first = seed_cells[0]
    row = [EXPERIMENTS[first["experiment"]].title, COLUMNS[first["column"]].title]
    for metric in METRIC_TITLES:
        for split in ("test", "train"):
            row.append(reports.format_mean([cell[split][metric] for cell in seed_cells]))
        row.append(reports.format_mean([first["paper"][metric]]) if first["paper"] else "")
    return row


def _plot_examples(
    runner: ExperimentRunner,
    experiments: list[str],
    columns: list[str],
    image_paths: dict[tuple[str, str], Path],
) -> None:
    scene = runner.scene
    frame_index = _select_example_frame(scene)
    palette = reports.create_palette(scene.class_ids)
    rows = {}
    for experiment in experiments:
        input_labels = _corrupt_training_labels(scene, experiment, seed=0)[frame_index]
        if experiment.startswith(("sparse", "click")):  # single pixels would be invisible
            input_labels = cv2.dilate(input_labels, np.ones((3, 3), np.uint8))
        predictions = [_read_label_image(image_paths[experiment, column]) for column in columns]
        images = [input_labels, *predictions, scene.train.labels[frame_index]]
        rows[EXPERIMENTS[experiment].title] = [palette[image] for image in images]
    titles = ["Input", *(COLUMNS[column].title for column in columns), "Truth"]
    reports.plot_image_grid(runner.output_directory / "sheet.png", titles, rows)


def _read_label_image(path: Path) -> np.ndarray:
    return np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED))
