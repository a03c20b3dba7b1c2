"""Measure every figure of docs/gpu.md on a data set with depth, colour and true labels.

python benchmarks/gpu.py DATA/office0

It runs `sem-nerf gpu`, times the image encoder, and then trains the reference networks with their
papers' batches. It needs the packages of `sem-nerf gpu`, transformers and tabulate, and no network.
"""

import multiprocessing
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import add_frames, create_parser, print_table, score_views
from encoder import measure_encoders

from sem_nerf_ros import Config, Mapper
from sem_nerf_ros.cli import main as run_command
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.evaluation import operators
from sem_nerf_ros.evaluation.metrics import ConfusionMatrix
from sem_nerf_ros.evaluation.scene import Scene

CLICK_COUNT = 40
MAPPING_FRACTION = 0.3  # of a run's time, before the first click
SCORED_PIXEL_COUNT = 100_000
SCORED_FRAME_COUNT = 40
# By name: the input streams and the settings. A run without label images is taught by clicks.
ILABEL_RUNS = {
    "iLabel, label images": (("depth", "color", "labels"), {"backbone": "ilabel"}),
    f"iLabel, {CLICK_COUNT} clicks": (("depth", "color"), {"backbone": "ilabel"}),
}
NERF_RUNS = {
    "Semantic Is Enough": (("labels",), {"backbone": "nerf", "color_head": False}),
    "Semantic-NeRF": (("color", "labels"), {"backbone": "nerf"}),
}
RUNS = ILABEL_RUNS | NERF_RUNS


def score_clicks(mapper, scene, test, seconds):
    """Correct the map with clicks, training after each, and score it at the true surface points."""
    learner = operators.MapLearner(mapper)
    checked_frames = scene.train.subsample(SCORED_PIXEL_COUNT, SCORED_FRAME_COUNT)
    operator = operators.click_errors(learner, checked_frames, np.random.default_rng(0))
    mapper.train(seconds=MAPPING_FRACTION * seconds)
    for _ in range(CLICK_COUNT):
        next(operator, None)
        mapper.train(seconds=(1 - MAPPING_FRACTION) * seconds / CLICK_COUNT)
    is_scored = test.surface_labels > 0
    return ConfusionMatrix().add(
        test.labels[is_scored], learner.predict_labels(test.points[is_scored])
    )


def measure_network(options, name):
    """Return the table row of one of `RUNS`."""
    streams, settings = RUNS[name]
    scene = Scene.from_dataset(options.directory.name, open_directory(options.directory))
    mapper = Mapper(Config(**settings), device=options.device)
    add_frames(mapper, scene.train, streams)
    test = scene.test.subsample(SCORED_PIXEL_COUNT, SCORED_FRAME_COUNT)
    if "labels" in streams:
        mapper.train(seconds=options.seconds)
        scores = score_views(mapper, test)
    else:
        scores = score_clicks(mapper, scene, test, options.seconds).compute_scores()
    if mapper.failure:
        raise RuntimeError(f"{name}: {mapper.failure}")
    return {
        "Network": name,
        "Input": ", ".join(streams),
        "Steps": mapper.status().steps,
        "mIoU": f"{scores['miou']:.3f}",
        "Accuracy": f"{scores['total_accuracy']:.3f}",
    }


def main():
    parser = create_parser(__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seconds", type=float, default=60, help="of training for each network")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--networks-only", action="store_true", help="skip the other figures")
    options = parser.parse_args()
    start = time.monotonic()
    exit_status = 0
    if not options.networks_only:
        exit_status = run_command(["gpu", str(options.directory), "--device", options.device])
        print()
        print_table([measure_encoders(options.device)])
    rows = []
    # In separate groups, because iLabel's short kernels would wait behind NeRF's long ones.
    for group in (ILABEL_RUNS, NERF_RUNS):
        with multiprocessing.get_context("spawn").Pool(len(group)) as pool:
            rows += pool.map(partial(measure_network, options), group)
    print_table(rows)
    print(f"\nMeasured in {time.monotonic() - start:.0f} s.")
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
