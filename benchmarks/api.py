"""Time each call of the Python API on small and large maps, beside Open3D's equivalent.

scripts/run python benchmarks/api.py --data DATA [SCENE ...]
"""

import subprocess
import sys

import numpy as np
from common import (
    click_and_query,
    create_parser,
    measure_ms,
    print_table,
    sample_surface,
    select_names,
)
from open3d_tsdf import Open3dTsdf, convert_images

from sem_nerf_ros import Mapper
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.datasets.room import create_room_dataset

STARTUP_COMMAND = [sys.executable, "-c", "from sem_nerf_ros import Mapper; Mapper.warm_up()"]
SCENE_NAMES = ("room", "office0", "apartment", "kitchen_kinect")
VIEW_INTERVAL = 10
QUERY_POINT_COUNT = 1_000_000
CLICK_COUNT = 20
CLASS_COUNT = 7
STEP_COUNT = 200


def time_open3d(dataset, frames):
    """Yield each call's name with its durations in milliseconds."""
    tsdf = Open3dTsdf(dataset.camera)
    converted = [convert_images(images.depth, images.color) for images in frames]
    posed = list(zip(dataset.poses, converted))
    yield "Open3D: add a frame", [measure_ms(tsdf.add_frame, pose, *pair) for pose, pair in posed]
    render_ms = [
        measure_ms(tsdf.render_depth, pose, tsdf.find_blocks(pose, depth))
        for pose, (depth, _) in posed[::VIEW_INTERVAL]
    ]
    yield "Open3D: render", render_ms
    yield "Open3D: cloud", measure_ms(tsdf.extract_cloud)
    yield "Open3D: mesh", measure_ms(tsdf.extract_mesh)


def time_mapper(dataset, frames):
    """As `time_open3d`."""
    mapper = Mapper()
    points = sample_surface(dataset, QUERY_POINT_COUNT)

    def time_views():
        poses = dataset.poses[::VIEW_INTERVAL]
        return [measure_ms(mapper.render, dataset.camera, pose) for pose in poses]

    def time_queries():
        return [measure_ms(mapper.query, points) for _ in range(3)]

    add_ms = [
        measure_ms(mapper.add_frame, dataset.camera, pose, stamp, **vars(images))
        for pose, stamp, images in zip(dataset.poses, dataset.stamps, frames)
    ]
    yield "Add a frame", add_ms
    yield "Render", time_views()
    yield "Query a million points", time_queries()
    mapper.train(seconds=3)
    yield "A step, with maintenance", measure_ms(mapper.train, steps=STEP_COUNT) / STEP_COUNT

    mapper.requests(1)  # completes the surface graph
    click_ms = []
    request_ms = []
    for index, point in enumerate(points[:: QUERY_POINT_COUNT // CLICK_COUNT]):
        click_ms.append(measure_ms(click_and_query, mapper, point, f"class {index % CLASS_COUNT}"))
        request_ms.append(measure_ms(mapper.requests, 1))
    yield "Click", click_ms
    yield "Request", request_ms
    yield "Render, with clicks", time_views()
    yield "Query a million, with clicks", time_queries()
    yield "Cloud", measure_ms(mapper.cloud)  # the first, so nothing is cached
    yield "Objects", measure_ms(mapper.find_objects)
    yield "Mesh", measure_ms(mapper.mesh)


def main():
    parser = create_parser(__doc__, data="required")
    parser.add_argument("names", nargs="*", metavar="SCENE", help=", ".join(SCENE_NAMES))
    options = parser.parse_args()
    names = select_names(parser, options.names, SCENE_NAMES)
    Mapper.warm_up()
    startup_ms = measure_ms(subprocess.check_call, STARTUP_COMMAND)
    print(f"Import and load the cached kernels: {startup_ms:.0f} ms\n")
    rows = {}
    for name in names:
        dataset = (
            create_room_dataset(20, 160) if name == "room" else open_directory(options.data / name)
        )
        frames = list(dataset.read_ahead())
        column = f"{name}, {len(dataset)} of {dataset.camera.width}x{dataset.camera.height}"
        for call, durations_ms in (*time_mapper(dataset, frames), *time_open3d(dataset, frames)):
            rows.setdefault(call, {"Mean ms": call})[column] = f"{np.mean(durations_ms):.1f}"
    print_table(rows.values())


if __name__ == "__main__":
    main()
