"""What the benchmarks share: options, timing, feeding a mapper, scoring and tables."""

import argparse
import os
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.evaluation.metrics import ConfusionMatrix

DATA_VARIABLE = "SEM_NERF_DATA"


def create_parser(description, *, data=None):
    """Return a parser. `data` is "required" or "optional" to add --data, the scenes' directory."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if data:
        parser.add_argument(
            "--data",
            type=Path,
            default=os.environ.get(DATA_VARIABLE),
            required=data == "required" and DATA_VARIABLE not in os.environ,
            help=f"the directory of scenes (default: ${DATA_VARIABLE})",
        )
    return parser


def select_names(parser, requested, available):
    """Return `requested`, or all of `available` if it is empty. An unknown name is an error."""
    if unknown := sorted(set(requested) - set(available)):
        parser.error(f"unknown name {', '.join(unknown)}; choose from {', '.join(available)}")
    return list(requested or available)


def measure_call(function, *arguments, **options):
    """Return a call's result and its duration in milliseconds."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, (time.perf_counter() - start) * 1000


def measure_ms(function, *arguments, **options):
    return measure_call(function, *arguments, **options)[1]


def print_table(rows):
    """Print a Markdown table of dictionaries that share their keys."""
    print(tabulate(rows, "keys", "github", disable_numparse=True), end="\n\n", flush=True)


def add_dataset(mapper, dataset):
    for pose, stamp, images in zip(dataset.poses, dataset.stamps, dataset.read_ahead()):
        mapper.add_frame(dataset.camera, pose, stamp, **vars(images))


def add_frames(mapper, frames, streams, period_s=1.0):
    """Add the named streams of `SceneFrames`, with stamps `period_s` apart."""
    for index, pose in enumerate(frames.poses):
        images = {stream: frames.images[stream][index] for stream in streams}
        mapper.add_frame(frames.camera, pose, index * period_s, **images)


def score_views(mapper, frames, true_ids=None, level=None):
    """Score the rendered labels of `SceneFrames`. `true_ids` maps the mapper's ids to theirs."""
    confusion = ConfusionMatrix()
    for pose, expected in zip(frames.poses, frames.labels):
        labels = mapper.render(frames.camera, pose, level).labels
        confusion.add(expected, labels if true_ids is None else true_ids[labels])
    return confusion.compute_scores()


def sample_surface(dataset, point_count, max_depth_m=8.0):
    """Return (point_count, 3) measured points of every fourth frame, in image order."""
    dataset = dataset.select_streams("depth").subsample_frames(4)
    clouds = []
    for pose, images in zip(dataset.poses, dataset.read_ahead()):
        is_valid = (images.depth > 0) & (images.depth < max_depth_m)
        clouds.append(transform_points(pose, dataset.camera.unproject(images.depth)[is_valid]))
    points = np.vstack(clouds)
    return points[np.linspace(0, len(points) - 1, point_count).astype(int)]


def click_and_query(mapper, point, class_name):
    """Add a label and read its effect, so that deferred work is timed too."""
    mapper.query([mapper.add_label(point, class_name).point])
