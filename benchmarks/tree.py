"""Give office0 the same clicks as flat classes and as a two-level tree, and score both levels.

scripts/run python benchmarks/tree.py --data DATA
"""

from dataclasses import replace

import numpy as np
from common import add_frames, create_parser, print_table, score_views

from sem_nerf_ros import Mapper
from sem_nerf_ros.core.classes import ID_COUNT
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.evaluation.operators import MapLearner, click_errors
from sem_nerf_ros.evaluation.scene import Scene

CLICK_COUNT = 60
PARENT_IDS = {"structure": 1, "furniture": 2, "other": 3}
PARENT_NAMES = {
    **dict.fromkeys("wall floor ceiling door pillar blinds rug".split(), "structure"),
    **dict.fromkeys("chair sofa table plant-stand bin".split(), "furniture"),
}


def compute_miou(mapper, frames, true_ids_by_name, level=None):
    true_ids = np.zeros(ID_COUNT, int)
    for name, true_id in true_ids_by_name.items():
        true_ids[mapper.classes[name].id] = true_id
    return f"{score_views(mapper, frames, true_ids, level)['miou']:.3f}"


def main():
    options = create_parser(__doc__, data="required").parse_args()
    scene = Scene.from_dataset("office0", open_directory(options.data / "office0"))
    mapper = Mapper()
    add_frames(mapper, scene.train, ("depth", "color"))
    mapper.train(seconds=8)
    checked_frames = scene.train.subsample(500_000, 20)
    operator = click_errors(MapLearner(mapper), checked_frames, np.random.default_rng(0))
    for _ in range(CLICK_COUNT):
        next(operator)

    parent_names = {
        true_id: PARENT_NAMES.get(scene.class_names[true_id], "other")
        for true_id in scene.class_ids
    }
    parent_ids = np.zeros(ID_COUNT, int)
    parent_ids[scene.class_ids] = [PARENT_IDS[name] for name in parent_names.values()]
    parent_frames = replace(scene.test, images={"labels": parent_ids[scene.test.labels]})

    # MapLearner ends each class name with its true id.
    leaf_ids = {item.name: int(item.name.split()[-1]) for item in mapper.classes}
    grouped_ids = {name: parent_ids[true_id] for name, true_id in leaf_ids.items()}
    flat_row = {
        "Classes": "Flat, grouped afterwards",
        "Leaves, mIoU": compute_miou(mapper, scene.test, leaf_ids),
        "Parents, mIoU": compute_miou(mapper, parent_frames, grouped_ids),
    }

    nested_ids = {}
    for name, true_id in leaf_ids.items():
        nested_name = f"{parent_names[true_id]}/{name}"
        mapper.rename_class(name, nested_name)
        nested_ids[nested_name] = true_id
    nested_row = {
        "Classes": "Two levels",
        "Leaves, mIoU": compute_miou(mapper, scene.test, nested_ids),
        "Parents, mIoU": compute_miou(mapper, parent_frames, PARENT_IDS, level=1),
    }
    print_table([flat_row, nested_row])


if __name__ == "__main__":
    main()
