"""Measures mIoU against training time for the grid and the paper's MLP, from labels alone."""

from __future__ import annotations

import time
from functools import partial
from itertools import product

import numpy as np
from tqdm import tqdm

from sem_nerf_ros.evaluation import reports
from sem_nerf_ros.evaluation.runs import (
    Budget,
    ExperimentRunner,
    Result,
    compute_view_confusion,
    train_until,
)

BACKBONE_TITLES = {"grid": "Fast backbone", "nerf": "The paper's MLP"}
SCORED_PIXEL_COUNT = 4096  # on a CPU, the MLP takes minutes to render a whole view
SCORED_FRAME_COUNT = 12
CHECKPOINT_COUNT = 6  # each at twice the time of the previous one


def run_race(runner: ExperimentRunner, duration_s: float) -> list[Result]:
    """Return a result for each backbone and seed."""
    jobs = list(product(BACKBONE_TITLES, range(runner.seed_count)))
    results = []
    for backbone, seed in tqdm(jobs, "Race", disable=None):
        cache_path = runner.get_cache_path(f"race_{backbone}_{seed}", duration_s)
        run = partial(_run_backbone, runner, backbone, seed, duration_s)
        results.append(runner.load_or_run(cache_path, run))
    return results


def report_race(runner: ExperimentRunner, results: list[Result]) -> str:
    """Write the plot, and return the Markdown section."""
    curves = {}
    rows = []
    for backbone, title in BACKBONE_TITLES.items():
        runs = [result["stops"] for result in results if result["backbone"] == backbone]
        seconds = _collect_values(runs, "seconds").mean(axis=0)
        steps = _collect_values(runs, "steps").mean(axis=0)
        mious = _collect_values(runs, "miou")
        curves[title] = seconds, mious
        for elapsed_s, step_count, seed_mious in zip(seconds, steps, mious.T):
            miou = reports.format_mean(seed_mious)
            rows.append([title, f"{elapsed_s:.1f}", f"{step_count:.0f}", miou])
    plot_path = runner.output_directory / "time.png"
    plot_title = f"Labels only, on {runner.scene.name}"
    reports.plot_curves(plot_path, plot_title, "Seconds", curves, is_logarithmic=True)
    table = reports.format_table(["Backbone", "Seconds", "Steps", "mIoU"], rows)
    return (
        "\n## mIoU against time\n\n"
        f"Labels only, scored on the same {results[0]['pixels']} test pixels.\n\n"
        f"{table}\n![mIoU against time](time.png)\n"
    )


def _run_backbone(runner: ExperimentRunner, backbone: str, seed: int, duration_s: float) -> Result:
    """Train one backbone. The time spent on scoring is not counted."""
    test_frames = runner.scene.test.subsample(SCORED_PIXEL_COUNT, SCORED_FRAME_COUNT)
    images = {"labels": runner.scene.train.labels}
    mapper, elapsed_s = runner.build_map(images, seed, Budget(seconds=0), backbone=backbone)
    checkpoints = []
    scored_step_count = None
    for checkpoint_s in duration_s / 2.0 ** np.arange(CHECKPOINT_COUNT)[::-1]:
        start_s = time.monotonic()
        train_until(mapper, start_s + checkpoint_s - elapsed_s)
        elapsed_s += time.monotonic() - start_s
        step_count = mapper.status().steps
        if step_count != scored_step_count:
            scores = compute_view_confusion(mapper, test_frames).compute_scores()
            scored_step_count = step_count
        checkpoints.append({**scores, "seconds": elapsed_s, "steps": step_count})
    pixel_count = test_frames.labels.size
    return {"backbone": backbone, "seed": seed, "pixels": pixel_count, "stops": checkpoints}


def _collect_values(runs: list[list[Result]], key: str) -> np.ndarray:
    """Return one value of each checkpoint, as (seeds, checkpoints)."""
    return np.array([[checkpoint[key] for checkpoint in run] for run in runs])
