"""Time mapping and rendering against Open3D's TSDF, in alternating rounds of one run.

    scripts/run python benchmarks/speed.py SCENE [SCENE ...]

Every tenth frame is withheld, and its view is rendered. The depth error and coverage of those views
show that the two maps are equally usable. Open3D has no classes, and is told which blocks each view
needs before its clock starts.
"""

from pathlib import Path

import numpy as np
from common import create_parser, measure_call, measure_ms
from open3d_tsdf import Open3dTsdf, convert_images
from tabulate import tabulate

from sem_nerf_ros import Mapper
from sem_nerf_ros.datasets.directories import open_directory

ROUND_COUNT = 5
TEST_INTERVAL = 10
COLUMNS = ("A frame, ms", "A view, ms", "Median depth error, cm", "Coverage")


def time_mapper(dataset, train_frames, test_frames):
    """Return the mapping time in ms, and each test view's depth with its time in ms."""
    mapper = Mapper(device="cpu")

    def build_map():
        for pose, stamp, images in train_frames:
            mapper.add_frame(dataset.camera, pose, stamp, **vars(images))
        mapper.train(seconds=0)
        mapper.render(dataset.camera, dataset.poses[0])  # any deferred work counts as mapping

    def render_depth(pose):
        return mapper.render(dataset.camera, pose).depth

    mapping_ms = measure_ms(build_map)
    return mapping_ms, [measure_call(render_depth, pose) for pose, _, _ in test_frames]


def time_open3d(dataset, train_frames, test_frames):
    """As `time_mapper`."""
    tsdf = Open3dTsdf(dataset.camera)
    mapping_ms = 0.0
    for pose, _, images in train_frames:
        converted = convert_images(images.depth, images.color)
        mapping_ms += measure_ms(tsdf.add_frame, pose, *converted)
    views = []
    for pose, _, images in test_frames:
        depth, _ = convert_images(images.depth, images.color)
        views.append(measure_call(tsdf.render_depth, pose, tsdf.find_blocks(pose, depth)))
    return mapping_ms, views


def run_round(time_system, dataset, train_frames, test_frames):
    """Return one value for each of `COLUMNS`."""
    mapping_ms, views = time_system(dataset, train_frames, test_frames)
    depths, durations_ms = zip(*views)
    rendered = np.stack(depths)
    _, height, width = rendered.shape
    measured = np.stack([images.depth[:height, :width] for _, _, images in test_frames])
    is_compared = (rendered > 0) & (measured > 0)
    error_cm = 100 * np.median(np.abs(rendered - measured)[is_compared])
    coverage = is_compared.sum() / np.count_nonzero(measured)
    return mapping_ms / len(train_frames), np.median(durations_ms), error_cm, coverage


def compare_on_scene(directory):
    dataset = open_directory(directory)
    train_frames = list(zip(dataset.poses, dataset.stamps, dataset.read_ahead()))
    test_frames = train_frames[TEST_INTERVAL // 2 :: TEST_INTERVAL]
    del train_frames[TEST_INTERVAL // 2 :: TEST_INTERVAL]
    systems = time_mapper, time_open3d
    rounds = [
        [run_round(time_system, dataset, train_frames, test_frames) for time_system in systems]
        for _ in range(ROUND_COUNT)
    ]
    mapper_row, open3d_row = np.median(rounds, axis=0)
    rows = [
        ["Mapper", *mapper_row],
        ["Open3D", *open3d_row],
        ["Ratio", *(open3d_row[:2] / mapper_row[:2])],
    ]
    print(tabulate(rows, [directory.name, *COLUMNS], "github", floatfmt=".3g"), end="\n\n")


def main():
    parser = create_parser(__doc__)
    parser.add_argument("scenes", nargs="+", type=Path, metavar="SCENE")
    arguments = parser.parse_args()
    Mapper.warm_up("cpu")
    for directory in arguments.scenes:
        compare_on_scene(directory)


if __name__ == "__main__":
    main()
