"""Print a hash of each output for fixed seeds and step counts, on two scenes.

    scripts/run python benchmarks/fingerprint.py --data DATA > before.txt

A refactoring must leave every line unchanged. Hashes are comparable only on one CPU model and one
set of library versions, since Numba compiles for the host's instruction set. Start both runs
from an empty kernel cache: the order of compilation can change a result's last bit.
"""

import dataclasses
import hashlib
import tempfile
from pathlib import Path

import numpy as np
from common import create_parser
from scipy.spatial.transform import Rotation

from sem_nerf_ros import Config, Mapper
from sem_nerf_ros.datasets.directories import open_directory

FRAME_COUNT = 10
STEP_COUNT = 48
CLICK_NAMES = ("floor", "furniture/chair", "furniture/table", "floor")


def update_digest(digest, value):
    if dataclasses.is_dataclass(value):
        value = list(vars(value).values())
    if isinstance(value, list | tuple):
        for item in value:
            update_digest(digest, item)
    else:
        digest.update(value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode())


def print_hash(title, *values):
    digest = hashlib.sha256()
    update_digest(digest, values)
    print(f"{digest.hexdigest()[:16]}  {title}", flush=True)


def print_map_hashes(title, mapper, dataset):
    cloud = mapper.cloud()
    print_hash(f"{title}: view", mapper.render(dataset.camera, dataset.poses[1]))
    print_hash(f"{title}: cloud", cloud)
    print_hash(f"{title}: query", mapper.query(cloud.points[::7] + 0.003, level=1))
    print_hash(f"{title}: keyframes", list(mapper.keyframes.values()))


def build_map(dataset, streams, config=None, is_tracked=False):
    mapper = Mapper(config, seed=1, device="cpu")
    dataset = dataset.select_streams(*streams)
    for pose, stamp, images in zip(dataset.poses, dataset.stamps, dataset.read_ahead()):
        has_pose = not (is_tracked and mapper.keyframes)
        mapper.add_frame(dataset.camera, pose if has_pose else None, stamp, **vars(images))
    mapper.train(steps=STEP_COUNT)
    return mapper


def teach_classes(title, mapper):
    points = mapper.cloud().points
    for index, name in enumerate(CLICK_NAMES):
        point = points[(index + 1) * len(points) // (len(CLICK_NAMES) + 1)]
        mapper.add_label(point, name, f"click {index}")
    for index in range(3):
        requests = mapper.requests(2)
        print_hash(
            f"{title}: questions", [dataclasses.replace(request, id="") for request in requests]
        )
        mapper.answer(requests[0].id, f"answer {index}" if index else None)
        mapper.train(steps=8)
    mapper.remove_label("click 0")


def close_loop(mapper, dataset):
    """Correct the path by up to 10 cm and 2 degrees, through every second pose."""
    fractions = np.linspace(0, 1, len(dataset))
    corrections = np.tile(np.eye(4), (len(dataset), 1, 1))
    corrections[:, :3, :3] = Rotation.from_euler("z", 2 * fractions[:, None], True).as_matrix()
    corrections[:, 0, 3] = 0.1 * fractions
    mapper.correct_poses(dataset.stamps[::2], (corrections @ dataset.poses)[::2])
    mapper.train(steps=STEP_COUNT)


def print_scene_hashes(name, dataset):
    mapper = build_map(dataset, ("depth", "color"))
    print_map_hashes(f"{name}, mapped", mapper, dataset)
    teach_classes(name, mapper)
    print_map_hashes(f"{name}, clicked", mapper, dataset)
    close_loop(mapper, dataset)
    print_map_hashes(f"{name}, after a loop closure", mapper, dataset)
    with tempfile.TemporaryDirectory() as directory:
        mapper.save(Path(directory, "scene.map"))
        loaded = Mapper.load(Path(directory, "scene.map"), device="cpu")
    print_map_hashes(f"{name}, loaded", loaded, dataset)
    loaded.train(steps=16)
    print_hash(f"{name}, loaded and trained: mesh", loaded.mesh())


def main():
    data_directory = create_parser(__doc__, data="required").parse_args().data
    office = open_directory(data_directory / "office0")
    office = office.select_frames(np.arange(FRAME_COUNT) * 3)
    kitchen = open_directory(data_directory / "kitchen_kinect").subsample_pixels(2)
    print_scene_hashes("office0", office)
    print_scene_hashes("kitchen", kitchen.select_frames(np.arange(FRAME_COUNT) * 8))
    for streams in (("depth", "color", "labels"), ("color", "labels")):
        print_map_hashes(f"office0 from {', '.join(streams)}", build_map(office, streams), office)
    mapper = build_map(office, ("depth", "color", "labels"), Config(keyframe_memory=3))
    close_loop(mapper, office)
    print_map_hashes("office0 at a full keyframe_memory", mapper, office)
    kitchen = kitchen.select_frames(np.arange(2 * FRAME_COUNT))
    mapper = build_map(kitchen, ("depth", "color"), is_tracked=True)
    print_map_hashes("kitchen, tracked", mapper, kitchen)


if __name__ == "__main__":
    main()
