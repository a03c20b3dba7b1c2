"""Measures mIoU against the number of clicks, for each curve."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
from tqdm import tqdm

from sem_nerf_ros.evaluation import operators, reports
from sem_nerf_ros.evaluation.curves import CURVES
from sem_nerf_ros.evaluation.runs import Budget, ExperimentRunner, Result

DEFAULT_MAPPING_S = 10.0


@dataclass(frozen=True)
class ClickSchedule:
    click_counts: list[int]  # at which the learner is scored, in ascending order
    mapping_budget: Budget
    training_per_click_s: float


def evaluate_clicks(
    runner: ExperimentRunner, curve_names: Sequence[str], schedule: ClickSchedule
) -> str:
    """Run the curves that are not cached, write the reports, and return the Markdown."""
    budget = schedule.mapping_budget.apply_default(DEFAULT_MAPPING_S)
    schedule = replace(schedule, mapping_budget=budget)
    images = runner.scene.select_click_images()
    curve_names = [name for name in CURVES if name in curve_names]
    jobs = list(product(curve_names, range(runner.seed_count)))
    clicks_per_job = schedule.click_counts[-1]
    results = []
    with tqdm(None, "Clicks", len(jobs) * clicks_per_job, unit="click", disable=None) as progress:
        for name, seed in jobs:
            cache_path = runner.get_cache_path(f"{name}_{seed}", schedule)
            run = partial(_run_curve, runner, images, name, seed, schedule, progress)
            results.append(runner.load_or_run(cache_path, run))
            progress.update(len(results) * clicks_per_job - progress.n)  # skips a cached job

    mious = {name: _collect_mious(results, name) for name in curve_names}
    curves = {CURVES[name].title: (schedule.click_counts, mious[name]) for name in curve_names}
    reports.plot_curves(runner.output_directory / "clicks.png", runner.scene.name, "Clicks", curves)
    return runner.write_report("clicks", {"runs": results}, _format_report(runner, schedule, mious))


def _run_curve(
    runner: ExperimentRunner,
    images: dict[str, np.ndarray],
    curve_name: str,
    seed: int,
    schedule: ClickSchedule,
    progress: tqdm,
) -> Result:
    curve = CURVES[curve_name]
    scene = runner.scene
    mapper = None
    learner: operators.Learner = operators.NearestClickLearner()
    if curve.config_overrides is not None:
        budget = schedule.mapping_budget
        mapper, _ = runner.build_map(images, seed, budget, **curve.config_overrides)
        learner = operators.MapLearner(mapper)
    rng = np.random.default_rng(seed)
    operator = operators.create_operator(curve.operator, learner, scene.train, rng)
    test_frames = scene.test.subsample(operators.SCORED_PIXEL_COUNT, operators.MAX_FRAME_COUNT)
    checkpoints = []
    for click_count in range(1, schedule.click_counts[-1] + 1):
        next(operator, None)  # training continues after the operator has finished
        if mapper is not None:
            mapper.train(seconds=schedule.training_per_click_s)
        if click_count in schedule.click_counts:
            confusion = operators.compute_confusion(learner, test_frames)
            ious = confusion.compute_ious()
            checkpoints.append({"clicks": click_count, **confusion.compute_scores(), "ious": ious})
        progress.update()
    return {"curve": curve_name, "seed": seed, "stops": checkpoints}


def _collect_mious(results: list[Result], curve_name: str) -> np.ndarray:
    """Return the (seeds, checkpoints) mIoUs of one curve."""
    runs = [result["stops"] for result in results if result["curve"] == curve_name]
    return np.array([[checkpoint["miou"] for checkpoint in run] for run in runs])


def _format_report(
    runner: ExperimentRunner, schedule: ClickSchedule, mious: dict[str, np.ndarray]
) -> str:
    rows = [[CURVES[name].title, *map(reports.format_mean, mious[name].T)] for name in mious]
    if {"correct", "no_features"} <= mious.keys():
        differences = mious["correct"] - mious["no_features"]
        cells = [reports.format_mean(column, sign="+") for column in differences.T]
        rows.append(["What learned features add", *cells])
    table = reports.format_table(["Clicks", *map(str, schedule.click_counts)], rows)
    scene = runner.scene
    supervision = "no label images" if scene.teacher_labels is None else "a segmenter's labels"
    return (
        f"# mIoU against clicks, on {reports.escape_markdown(scene.name)}\n\n"
        f"{runner.describe_setup()}. Mapping has {schedule.mapping_budget} and {supervision}, "
        f"and each click {schedule.training_per_click_s:g} s of training. "
        "Scored at the true surface points of the test frames.\n\n"
        f"{table}\n![mIoU against clicks](clicks.png)\n"
    )
