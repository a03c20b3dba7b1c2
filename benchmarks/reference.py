"""Train each full-size reference network on a small scene, and score unseen views.

    scripts/run python benchmarks/reference.py

The networks, losses and learning rates are the papers'. Their batches take seconds a step on a CPU,
so by default a step has fewer rays and fewer samples; --full-batches keeps the papers' sizes. The
last column always times one step of the papers' size.
"""

from dataclasses import replace

import numpy as np
from common import add_dataset, create_parser, measure_call, print_table, score_views

from sem_nerf_ros import Config, Mapper
from sem_nerf_ros.backbones.mlp.ilabel import ILabelBackbone
from sem_nerf_ros.backbones.mlp.nerf import NerfBackbone
from sem_nerf_ros.datasets.boxes import create_boxes_dataset
from sem_nerf_ros.evaluation.scene import SceneFrames

# By name: the input streams and the settings.
NETWORKS = {
    "paper": (("labels",), {"backbone": "nerf", "color_head": False}),
    "semantic_nerf": (("color", "labels"), {"backbone": "nerf"}),
    "ilabel_flat": (("depth", "color", "labels"), {"backbone": "ilabel"}),
    "ilabel_tree": (("depth", "color", "labels"), {"backbone": "ilabel", "label_head": "tree"}),
}
BACKBONES = {"nerf": NerfBackbone, "ilabel": ILabelBackbone}
SMALL_BATCHES = {
    "nerf": {
        "keyframe_count": 8,
        "rays_per_keyframe": 12,
        "coarse_sample_count": 12,
        "fine_sample_count": 6,
    },
    "ilabel": {"rays_per_keyframe": 24, "coarse_sample_count": 16, "fine_sample_count": 8},
}
STEP_COUNTS = {"nerf": 1200, "ilabel": 400}


def time_training(mapper, step_count):
    """Return the seconds that `step_count` steps take."""
    completed_count, duration_ms = measure_call(mapper.train, steps=step_count)
    if completed_count < step_count:
        raise SystemExit(mapper.failure)
    return duration_ms / 1000


def measure_network(name, options):
    streams, settings = NETWORKS[name]
    backbone_name = settings["backbone"]
    mapper = Mapper(Config(max_depth=3.5, **settings), device=options.device)
    add_dataset(mapper, create_boxes_dataset(24, 80).select_streams(*streams))

    backbone_type = BACKBONES[backbone_name]
    paper_recipe = backbone_type.recipe
    if not options.full_batches:
        backbone_type.recipe = replace(paper_recipe, **SMALL_BATCHES[backbone_name])
    step_count = options.steps or STEP_COUNTS[backbone_name]
    training_s = time_training(mapper, step_count)

    test = SceneFrames.from_dataset(create_boxes_dataset(24, 48, start=0.5).subsample_frames(4))
    scores = score_views(mapper, test)
    depths = np.stack([mapper.render(test.camera, pose).depth for pose in test.poses])
    backbone_type.recipe = paper_recipe
    return {
        "Network": name,
        "Input": ", ".join(streams),
        "Steps": step_count,
        "Seconds": f"{training_s:.0f}",
        "mIoU": f"{scores['miou']:.3f}",
        "Accuracy": f"{scores['total_accuracy']:.3f}",
        "Median depth error, cm": f"{100 * np.median(np.abs(depths - test.images['depth'])):.1f}",
        "One full step, s": f"{time_training(mapper, 1):.2f}",
    }


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--runs", nargs="+", choices=NETWORKS, default=NETWORKS)
    parser.add_argument("--steps", type=int, help=f"for each run (default: {STEP_COUNTS})")
    parser.add_argument("--full-batches", action="store_true")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    print_table([measure_network(name, options) for name in options.runs])


if __name__ == "__main__":
    main()
