"""Map ten copies of the apartment side by side, and time each call as the map grows.

scripts/run python benchmarks/scale.py --data DATA
"""

import numpy as np
import psutil
from common import click_and_query, create_parser, measure_ms, print_table, sample_surface

from sem_nerf_ros import Mapper
from sem_nerf_ros.datasets.directories import open_directory

COPY_COUNT = 10
REPORTED_COUNTS = (1, 5, 10)
COPIES_PER_ROW = 4
COPY_SPACING_M = 30.0
CLICK_COUNT = 20
CLASS_COUNT = 7
MAX_CLOUD_POINTS = 500_000


def time_calls(mapper, camera, poses, click_points):
    mapper.requests(1)  # completes the surface graph, as the node's training does meanwhile
    click_ms = [
        measure_ms(click_and_query, mapper, point, f"class {index % CLASS_COUNT}")
        for index, point in enumerate(click_points)
    ]
    render_ms = [measure_ms(mapper.render, camera, pose) for pose in poses[::5]]
    return {
        "Click, ms": f"{np.median(click_ms):.1f}",
        "Render, ms": f"{np.mean(render_ms):.1f}",
        "Request, ms": f"{measure_ms(mapper.requests, 1):.1f}",
        "Cloud, points": len(mapper.cloud(max_points=MAX_CLOUD_POINTS).points),
        "Field, GB": f"{mapper.status().field_bytes / 1e9:.1f}",
        "Process, GB": f"{psutil.Process().memory_info().rss / 1e9:.1f}",
    }


def main():
    options = create_parser(__doc__, data="required").parse_args()
    Mapper.warm_up()
    dataset = open_directory(options.data / "apartment")
    frames = list(dataset.read_ahead())
    click_points = sample_surface(dataset, CLICK_COUNT)
    mapper = Mapper()
    rows = []
    for copy_index in range(COPY_COUNT):
        row, column = divmod(copy_index, COPIES_PER_ROW)
        offset = np.array([column, row, 0]) * COPY_SPACING_M
        poses = dataset.poses.copy()
        poses[:, :3, 3] += offset
        stamps = copy_index * len(frames) + np.arange(len(frames))
        add_ms = [
            measure_ms(mapper.add_frame, dataset.camera, pose, stamp, **vars(images))
            for pose, stamp, images in zip(poses, stamps, frames)
        ]
        if copy_index + 1 in REPORTED_COUNTS:
            figures = {"Apartments": copy_index + 1, "Add a frame, ms": f"{np.mean(add_ms):.1f}"}
            rows.append(figures | time_calls(mapper, dataset.camera, poses, click_points + offset))
    print_table(rows)
    print(*mapper.status().warnings, sep="\n")


if __name__ == "__main__":
    main()
