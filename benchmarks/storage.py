"""Time saving, loading and journalling, and check that a loaded map renders the same labels.

scripts/run python benchmarks/storage.py SCENE [SCENE ...]
"""

import os
import tempfile
from pathlib import Path

import numpy as np
from common import add_dataset, create_parser, measure_ms, print_table

from sem_nerf_ros import Mapper
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.storage.journal import append_edit

QUESTION_COUNT = 10


def measure_median_ms(function, *arguments, repeat_count=3):
    return np.median([measure_ms(function, *arguments) for _ in range(repeat_count)])


def write_and_sync(path, data):
    with open(path, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def render_labels(mapper, dataset):
    return np.stack([mapper.render(dataset.camera, pose).labels for pose in dataset.poses[::10]])


def measure_scene(scene, training_s, directory):
    dataset = open_directory(scene)
    mapper = Mapper()
    add_dataset(mapper, dataset)
    mapper.train(seconds=training_s)
    edits = []
    mapper.on_edit = edits.append
    for index, request in enumerate(mapper.requests(QUESTION_COUNT)):
        mapper.answer(request.id, f"answer {index}")

    path = directory / f"{scene.name}.map"
    scratch_path = directory / "scratch"

    def load_and_render():
        Mapper.load(path).render(dataset.camera, dataset.poses[0])

    save_ms = measure_median_ms(mapper.save, path)
    data = path.read_bytes()
    journal_ms = measure_median_ms(append_edit, scratch_path, "", [], edits[-1], repeat_count=50)
    is_different = render_labels(Mapper.load(path), dataset) != render_labels(mapper, dataset)
    return {
        "Scene": scene.name,
        "Keyframes": len(mapper.keyframes),
        "File, MB": f"{len(data) / 1e6:.1f}",
        "Save, ms": f"{save_ms:.0f}",
        "Disk alone, ms": f"{measure_median_ms(write_and_sync, scratch_path, data):.0f}",
        "Load, ms": f"{measure_median_ms(Mapper.load, path):.0f}",
        "Load and first view, ms": f"{measure_median_ms(load_and_render):.0f}",
        "Autosave pause, ms": f"{measure_median_ms(mapper.snapshot):.0f}",
        "Journal a label, ms": f"{journal_ms:.1f}",
        "Pixels that differ": np.count_nonzero(is_different),
    }


def main():
    parser = create_parser(__doc__)
    parser.add_argument("scenes", type=Path, nargs="+", metavar="SCENE")
    parser.add_argument("--seconds", type=float, default=10.0, help="of training")
    options = parser.parse_args()
    Mapper.warm_up()
    with tempfile.TemporaryDirectory() as directory:
        rows = [measure_scene(scene, options.seconds, Path(directory)) for scene in options.scenes]
    print_table(rows)


if __name__ == "__main__":
    main()
