"""Compare geometry that was learned without depth with office0's true depth, at unseen poses.

scripts/run python benchmarks/inferred.py --data DATA
"""

import numpy as np
from common import add_frames, create_parser, print_table, score_views

from sem_nerf_ros import Mapper
from sem_nerf_ros.datasets.directories import open_directory
from sem_nerf_ros.evaluation.scene import Scene

STEP_COUNT = 1500


def measure_geometry(scene, streams):
    mapper = Mapper()
    add_frames(mapper, scene.train, streams)
    mapper.train(steps=STEP_COUNT)
    test = scene.test
    depths = np.stack([mapper.render(test.camera, pose).depth for pose in test.poses])
    errors_cm = 100 * np.abs(depths - test.images["depth"])
    has_depth = test.images["depth"] > 0
    labelled_errors_cm = errors_cm[has_depth & (test.labels > 0)]
    void_errors_cm = errors_cm[has_depth & (test.labels == 0)]
    return {
        "Input": " and ".join(streams),
        "mIoU": f"{score_views(mapper, test)['miou']:.3f}",
        "Depth error on labelled pixels, median cm": f"{np.median(labelled_errors_cm):.0f}",
        "90%": f"{np.percentile(labelled_errors_cm, 90):.0f}",
        "On void, median cm": f"{np.median(void_errors_cm):.0f}",
    }


def main():
    options = create_parser(__doc__, data="required").parse_args()
    scene = Scene.from_dataset("office0", open_directory(options.data / "office0"))
    print_table([measure_geometry(scene, streams) for streams in (["labels"], ["color", "labels"])])


if __name__ == "__main__":
    main()
